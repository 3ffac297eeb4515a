//! One node as its operator's function sees it: inputs, attributes, and the graph to add to.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use seamweld_graph::{
    Binary, DType, Elementwise, Error, Graph, Literal, MAX_RANK, Result, Size, Tensor, Value,
    ensure,
};

use crate::import::{Importer, Item};
use crate::program::{Attribute, Step};
use crate::weights::element_type;

/// A node being imported. It dereferences to the graph.
pub(crate) struct Call<'a, 'program> {
    importer: &'a mut Importer<'program>,
    step: &'program Step,
    inputs: Vec<Option<Item>>,
}

/// Defines a reader of the attributes of one type, which gives `None` for an absent one.
macro_rules! attribute_readers {
    ($($method:ident: $variant:ident($value:ident) => $read:expr, $type:ty;)*) => {$(
        pub fn $method(&self, name: &str) -> Result<Option<$type>> {
            match self.attribute(name) {
                Some(Attribute::$variant($value)) => Ok(Some($read)),
                Some(_) => Err(Error::invalid(format!("attribute '{name}' has the wrong type"))),
                None => Ok(None),
            }
        }
    )*};
}

impl<'a, 'program> Call<'a, 'program> {
    pub fn new(
        importer: &'a mut Importer<'program>,
        step: &'program Step,
        inputs: Vec<Option<Item>>,
    ) -> Self {
        Self { importer, step, inputs }
    }

    pub fn opset(&self) -> i64 {
        self.step.opset
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.step.outputs.len()
    }

    pub fn item(&self, position: usize) -> Option<&Item> {
        self.inputs.get(position)?.as_ref()
    }

    /// A tensor input that may be left out.
    pub fn optional(&self, position: usize) -> Result<Option<Value>> {
        match self.item(position) {
            Some(Item::Tensor(value)) => Ok(Some(*value)),
            Some(_) => Err(Error::invalid(format!("input {position} must be a tensor"))),
            None => Ok(None),
        }
    }

    pub fn operand(&self, position: usize) -> Result<Value> {
        self.optional(position)?
            .ok_or_else(|| Error::invalid(format!("input {position} is missing")))
    }

    /// The first inputs.
    pub fn operands<const COUNT: usize>(&self) -> Result<[Value; COUNT]> {
        let mut operands = [self.operand(0)?; COUNT];
        for (position, operand) in operands.iter_mut().enumerate() {
            *operand = self.operand(position)?;
        }
        Ok(operands)
    }

    /// All the inputs, of which there is at least one.
    pub fn all_operands(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.operand(position)).collect()
    }

    /// An input of one element as a scalar, if it is given.
    pub fn scalar(&mut self, position: usize) -> Result<Option<Value>> {
        let scalar = self.optional(position)?.map(|value| self.reshape(value, &[])).transpose();
        scalar.map_err(|_| Error::invalid(format!("input {position} must have one element")))
    }

    pub fn sequence(&self, position: usize) -> Result<Rc<[Value]>> {
        match self.item(position) {
            Some(Item::Sequence(values)) => Ok(values.clone()),
            _ => Err(Error::invalid(format!("input {position} must be a sequence"))),
        }
    }

    /// Whether `value` depends on no input's contents.
    pub fn is_static(&mut self, value: Value) -> bool {
        self.importer.folder.is_static(&self.importer.graph, value)
    }

    /// The elements of an input that must be known at import, which may stay symbolic.
    pub fn known_sizes(&mut self, position: usize) -> Result<Vec<Size>> {
        let value = self.operand(position)?;
        self.fold_sizes(value).map_err(|error| error.within(format_args!("input {position}")))
    }

    /// The elements of any value that must be known at import.
    pub fn fold_sizes(&mut self, value: Value) -> Result<Vec<Size>> {
        self.importer.folder.sizes(&mut self.importer.graph, value)
    }

    /// Whether a truth value holds, which the graph then assumes.
    pub fn decide(&mut self, truth: Value) -> Result<bool> {
        let truths = self.fold_sizes(truth)?;
        ensure!(truths.len() == 1, "a condition must have one element");
        Ok(!self.guards.equal(&truths[0], &Size::ZERO))
    }

    /// How many elements of a vector are true.
    pub fn count(&mut self, truths: Value) -> Result<Size> {
        let count = self.sum(truths.cast(DType::I64), &[0])?;
        if self.shape(truths)[0].as_constant().is_none() {
            self.importer.folder.measure(&mut self.importer.graph, count)?;
        }
        Ok(self.fold_sizes(count)?.remove(0))
    }

    /// A key for random numbers that no other call, trip or unseeded node has.
    pub fn random_key(&mut self) -> Result<Value> {
        let seed = match self.attribute("seed") {
            Some(Attribute::Float(seed)) => seed.to_bits().into(),
            Some(Attribute::Int(seed)) => *seed as u64,
            _ => self.importer.fresh_seed(),
        };
        let mut key = self.literal(Literal { dtype: DType::U64, bits: seed })?;
        for counter in [vec![self.call_number()?], self.importer.trips.clone()].concat() {
            key = self
                .bitcast(counter, DType::U64)
                .and_then(|counter| self.binary(Binary::Philox, counter, key))?;
        }
        Ok(key)
    }

    /// The one element of an input that must be known at import.
    pub fn known_size(&mut self, position: usize) -> Result<Size> {
        let mut sizes = self.known_sizes(position)?;
        ensure!(sizes.len() == 1, "input {position} must have one element");
        Ok(sizes.remove(0))
    }

    /// The elements of an input that must be known at import, or none if it is left out.
    pub fn known_floats(&mut self, position: usize) -> Result<Vec<f64>> {
        let Some(value) = self.optional(position)? else { return Ok(Vec::new()) };
        let tensor = self.importer.folder.tensor(&mut self.importer.graph, value);
        Ok(tensor.map_err(|error| error.within(format_args!("input {position}")))?.to_vec())
    }

    /// A list that older opsets give as the attribute `name`, and newer ones as an input.
    pub fn list(&mut self, name: &str, position: usize) -> Result<Option<Vec<Size>>> {
        match self.ints(name)? {
            Some(ints) => Ok(Some(ints.iter().map(|&int| int.into()).collect())),
            None => self.item(position).is_some().then(|| self.known_sizes(position)).transpose(),
        }
    }

    /// The attribute `axes` or that input, as distinct axes of this rank.
    pub fn axes(&mut self, position: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        self.list("axes", position)?.map(|list| self.distinct_axes(&list, rank)).transpose()
    }

    /// The attribute `axes` of an operator that never takes them as an input.
    pub fn attribute_axes(&mut self, rank: usize) -> Result<Option<Vec<usize>>> {
        self.axes(self.inputs.len(), rank)
    }

    pub fn distinct_axes(&mut self, list: &[Size], rank: usize) -> Result<Vec<usize>> {
        ensure!(rank <= MAX_RANK, "a tensor can have at most {MAX_RANK} axes");
        let mut axes = Vec::new();
        for size in list {
            let axis = resolve_axis(self.guards.fix(size), rank)?;
            ensure!(!axes.contains(&axis), "axis {axis} is given twice");
            axes.push(axis);
        }
        Ok(axes)
    }

    /// The attribute `axis` as an axis of `x`.
    pub fn axis(&self, default: i64, x: Value) -> Result<usize> {
        resolve_axis(self.int("axis", default)?, self.rank(x))
    }

    attribute_readers! {
        optional_int: Int(value) => *value, i64;
        optional_float: Float(value) => (*value).into(), f64;
        text: Text(value) => value, &'program str;
        tensor: Tensor(value) => value.clone(), Tensor;
        ints: Ints(value) => value, &'program [i64];
        floats: Floats(value) => value, &'program [f32];
        texts: Texts(value) => value, &'program [String];
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.optional_int(name)?.ok_or_else(|| missing(name))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    /// The element type that an attribute names. The number 0 names none.
    pub fn element_type(&self, name: &str) -> Result<Option<DType>> {
        self.optional_int(name)?.filter(|&code| code != 0).map(element_type).transpose()
    }

    /// What a text attribute chooses. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.text(name)?.unwrap_or(choices[0].0);
        let chosen = choices.iter().find(|(text, _)| *text == given).map(|&(_, choice)| choice);
        chosen.ok_or_else(|| Error::invalid(format!("{name} cannot be '{given}' in this opset")))
    }

    /// Imports the subgraph in an attribute.
    pub fn inline(&mut self, name: &str, arguments: Vec<Item>) -> Result<Vec<Item>> {
        match self.attribute(name) {
            Some(Attribute::Body(body)) => self.importer.body(body, arguments),
            _ => Err(missing(name)),
        }
    }

    /// Imports the attribute `body` for the trip with this `i64` number.
    pub fn inline_trip(&mut self, number: Value, arguments: Vec<Item>) -> Result<Vec<Item>> {
        self.importer.trips.push(number);
        let results = self.inline("body", arguments);
        self.importer.trips.pop();
        self.importer.graph.set_origin(self.step.name.clone());
        results
    }

    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    fn attribute(&self, name: &str) -> Option<&'program Attribute> {
        self.step.attributes.iter().find(|(key, _)| *key == name).map(|(_, attribute)| attribute)
    }
}

impl Deref for Call<'_, '_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.importer.graph
    }
}

impl DerefMut for Call<'_, '_> {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.importer.graph
    }
}

/// An axis that may count from the end.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "a tensor of rank {rank} has no axis {axis}");
    Ok(axis.rem_euclid(rank) as usize)
}

/// The error for a required attribute that is absent.
pub(crate) fn missing(name: &str) -> Error {
    Error::invalid(format!("attribute '{name}' is missing"))
}
