//! The entry function: its calling convention, and what importing it gives.

use seamweld_graph::{DType, Error, Folder, Graph, Guard, Oracle, Result, Size, ensure};
use seamweld_triton::{Parameter, Program};

use super::pointer::Pointer;
use super::{Effects, Importer, Index, Item, unsupported};
use crate::syntax::{Attribute, DYNAMIC, Operation, Type};
use crate::{Function, Strictness};

/// What the launch itself passes for an argument of a kernel.
#[derive(Clone, Copy)]
pub enum Supplied {
    Count(usize),
    Id(usize),
    /// A lock, a workspace or a control address, none of which is needed here.
    Nothing,
}

/// The graph of a function on tensors. `symbols` numbers the open axes, and equal numbers share a symbol.
pub fn graph(
    function: &Function,
    strictness: Strictness,
    shapes: &[Vec<usize>],
    symbols: &[usize],
    oracle: Option<Oracle>,
) -> Result<Graph> {
    let mut importer = Importer::new(function, strictness, oracle);
    importer.within(function.operation(), |importer| {
        let mut sizes = Vec::<Size>::new();
        let mut values = Vec::new();
        for (index, (declared, lengths)) in function.inputs.iter().zip(shapes).enumerate() {
            let mut shape = Vec::new();
            for (axis, &length) in lengths.iter().enumerate() {
                if let Some(&fixed @ 0..) = declared.shape().and_then(|shape| shape.get(axis)) {
                    shape.push(fixed.into());
                    continue;
                }
                let same = symbols.get(sizes.len()).and_then(|first| sizes.get(*first)).cloned();
                sizes.push(same.unwrap_or_else(|| {
                    importer.graph.symbol(format!("arg{index}_{axis}"), length as i64)
                }));
                shape.extend(sizes.last().cloned());
            }
            let value = importer.graph.input(format!("arg{index}"), declared.dtype()?, &shape)?;
            values.push(match declared {
                Type::Other(_) => Item::Number(value),
                Type::Memref(_) => importer.local(value),
                // What the caller passes for a result is only room.
                _ if function.argument_kind(index) == Some("output") => {
                    importer.zeros(declared.dtype()?, &shape).map(Item::Empty)?
                }
                _ => Item::Tensor(value),
            });
        }
        for (index, item) in importer.run_entry(values)?.iter().enumerate() {
            let value = importer.whole(item)?;
            importer.graph.output(format!("out{index}"), value);
        }
        let buffers =
            function.inputs.iter().enumerate().filter(|(_, own)| matches!(own, Type::Memref(_)));
        for ((index, _), last) in buffers.zip(importer.locals.clone()) {
            importer.graph.output(format!("arg{index}"), last);
        }
        Ok(())
    })?;
    Ok(importer.graph)
}

/// For each symbol of the inputs, the first that the graph assumes to be equal to it.
pub fn equal_symbols(graph: &Graph) -> Vec<usize> {
    let mut firsts = Vec::from_iter(0..graph.input_symbols());
    for guard in graph.guards.recorded() {
        if let Guard::Equal(a, b) = guard
            && let [Some(&a), Some(&b)] = [a, b].map(|size| firsts.get(size.as_symbol()?))
        {
            firsts
                .iter_mut()
                .filter(|first| **first == a.max(b))
                .for_each(|first| *first = a.min(b));
        }
    }
    firsts
}

pub fn program(function: &Function) -> Result<Program> {
    let mut importer = Importer::new(function, Strictness::default(), None);
    let mut axes = |names: [&str; 3]| {
        names.map(|name| importer.graph.input(name, DType::I32, &[]).expect("the names differ"))
    };
    let (ids, counts) = (axes(["x", "y", "z"]), axes(["grid_x", "grid_y", "grid_z"]));
    importer.effects =
        Some(Effects { body: Vec::new(), sites: Vec::new(), ids, counts, allows_tf32: true });
    let mut parameters = Vec::new();
    importer.within(function.operation(), |importer| {
        let mut items = Vec::new();
        for (index, declared) in function.inputs.iter().enumerate() {
            items.push(match supplied(function, index) {
                Some(Supplied::Count(axis)) => Item::Tensor(counts[axis]),
                Some(Supplied::Id(axis)) => Item::Tensor(ids[axis]),
                Some(Supplied::Nothing) => Item::Tensor(importer.number(DType::I64, 0)?),
                None => {
                    match importer.parameter(format!("arg{index}"), declared, &mut parameters)? {
                        Item::Memref(memref) if matches!(declared, Type::Tensor(_)) => {
                            importer.read(&memref, None)?
                        }
                        item => item,
                    }
                }
            });
        }
        for (index, declared) in function.inputs.iter().enumerate() {
            if let (Type::Pointer(pointee), &Item::Pointer(pointer)) = (declared, &items[index])
                && let Some(block @ [_, ..]) = pointee.shape()
            {
                items[index] =
                    Item::Window(importer.descriptor(pointer, block, &items[index + 1..])?);
            }
        }
        let results = importer.run_entry(items)?;
        importer.deliver_results(&results, &mut parameters)
    })?;
    let Effects { body, sites, allows_tf32, .. } = importer.effects.expect("it was set above");
    let name = function.name().to_owned();
    Ok(Program { name, graph: importer.graph, parameters, ids, counts, body, sites, allows_tf32 })
}

pub fn supplied(function: &Function, index: usize) -> Option<Supplied> {
    let op = function.operation();
    let kind = function.argument_kind(index);
    let is_indexed = ["SyncBlockLockArgIdx", "WorkspaceArgIdx"]
        .iter()
        .any(|name| op.attribute(name).and_then(Attribute::int) == Some(index as i64));
    if is_indexed || matches!(kind, Some("workspace" | "sync_block_lock" | "ffts_base_address")) {
        // A kernel that has been planned already keeps its own values there, so the caller must bring the memory.
        let (argument, mut is_used) = (op.regions[0][0].arguments.get(index), false);
        op.walk(&mut |inner| {
            let is_planning = inner.name.ends_with("alloc_workspace")
                || inner.name.contains("sync_block")
                || inner.name.contains("ffts");
            is_used |= !is_planning && argument.is_some_and(|own| inner.operands.contains(own));
        });
        return (!is_used).then_some(Supplied::Nothing);
    }
    let trailing =
        function.inputs.iter().rev().take_while(|own| **own == Type::Scalar(DType::I32)).count();
    // The vendor's compiler drops the ids, and marks the function so.
    let count = match function.kind() {
        _ if op.name == "tt.func" => 0,
        _ if op.flag("func_dyn_memref_args") => 3,
        crate::Kind::Triton => 6,
        _ => 0,
    };
    let place = (index + count).checked_sub(function.inputs.len()).filter(|_| trailing >= count)?;
    Some(if place < 3 { Supplied::Count(place) } else { Supplied::Id(place - 3) })
}

impl<'a> Importer<'a> {
    fn new(function: &'a Function, strictness: Strictness, oracle: Option<Oracle<'a>>) -> Self {
        Self {
            function,
            strictness,
            graph: Graph::new(),
            folder: Folder::new(oracle),
            items: <_>::default(),
            locals: Vec::new(),
            addresses: <_>::default(),
            effects: None,
            domain: None,
            stack: Vec::new(),
            steps: 0,
            is_error_placed: false,
        }
    }

    fn run_entry(&mut self, arguments: Vec<Item>) -> Result<Vec<Item>> {
        let (function, op): (_, &Operation) = (self.function, self.function.operation());
        let results = self.run_from(&op.regions[0], &op.regions[0][0], arguments)?;
        let (count, wanted) = (results.len(), function.outputs.len());
        ensure!(count == wanted, "it returns {count} values, but declares {wanted}");
        for (result, declared) in results.iter().zip(&function.outputs) {
            self.check(result, declared, "a result")?;
        }
        Ok(results)
    }

    /// Gives each result of a kernel that is no buffer already a parameter to be stored in.
    fn deliver_results(&mut self, results: &[Item], parameters: &mut Vec<Parameter>) -> Result<()> {
        for (index, result) in results.iter().enumerate() {
            if let (Item::Memref(_), Type::Memref(_)) = (result, &self.function.outputs[index]) {
                continue;
            }
            let value = self.whole(result)?;
            let shape = self.static_shape(&Item::Tensor(value))?;
            let element = Type::Scalar(self.graph.dtype(value));
            let declared = Type::Memref(
                crate::syntax::Shaped { shape: Some(shape), element, layout: None }.into(),
            );
            let destination = self.parameter(format!("out{index}"), &declared, parameters)?;
            self.deliver(&destination, value)?;
        }
        Ok(())
    }

    /// Adds a parameter of a kernel, and gives what its argument stands for.
    fn parameter(
        &mut self,
        name: String,
        declared: &Type,
        parameters: &mut Vec<Parameter>,
    ) -> Result<Item> {
        let (dtype, buffer) = (declared.dtype()?, parameters.len());
        if let Type::Scalar(_) = declared {
            let value = self.graph.input(&name, dtype, &[])?;
            parameters.push(Parameter { name, dtype, value, shape: None });
            return Ok(Item::Tensor(value));
        }
        let (value, zero) =
            (self.graph.input(&name, DType::I64, &[])?, self.number(DType::I64, 0)?);
        let axes =
            declared.shaped().and_then(|shaped| shaped.shape.clone()).unwrap_or(vec![DYNAMIC]);
        let layout = declared.shaped().and_then(|shaped| shaped.layout.clone());
        let shape = match layout {
            Some(_) => vec![None],
            None => axes.iter().map(|length| usize::try_from(*length).ok()).collect(),
        };
        parameters.push(Parameter { name, dtype, value, shape: Some(shape) });
        match declared {
            Type::Pointer(_) => return Ok(Item::Pointer(Pointer { buffer, dtype, offsets: zero })),
            Type::Memref(_) | Type::Tensor(_) if matches!(declared.element(), Type::Scalar(_)) => {}
            _ => return unsupported(format_args!("an argument of type {declared}")),
        }
        if axes.iter().filter(|length| **length == DYNAMIC).count() > 1 {
            return unsupported("a kernel's argument with two open axes");
        }
        let known = axes
            .iter()
            .filter(|length| **length != DYNAMIC)
            .fold(1_i64, |all, own| all.saturating_mul(*own));
        let open = Index::Late(self.graph.build(value / known)?);
        let lengths = Vec::from_iter(
            axes.iter()
                .map(|&own| if own == DYNAMIC { open.clone() } else { Index::Known(own.into()) }),
        );
        let (mut strides, mut offset) = (self.dense_strides(&lengths)?, zero);
        if let Some((given, start)) = layout {
            if given.len() != strides.len() {
                return Err(Error::invalid(format!(
                    "the strides of {declared} do not fit its axes"
                )));
            }
            let known = strides.iter_mut().zip(given).filter(|(_, own)| *own != DYNAMIC);
            known.for_each(|(stride, own)| *stride = Index::Known(own.into()));
            offset = self.number(DType::I64, start.max(0))?;
        }
        Ok(Item::Memref(self.global(buffer, dtype, offset, lengths, strides)))
    }
}
