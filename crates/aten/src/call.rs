//! One call of an operator, and PyTorch's conventions for reading its arguments.

use seamweld_graph::{Binary, Combiner, DType, Error, Graph, Literal, Result, Size, Value, ensure};

use crate::program::{Argument, Instruction, Scope};

pub(crate) struct Call<'a> {
    pub graph: &'a mut Graph,
    pub scope: &'a Scope,
    pub instruction: &'a Instruction,
}

impl<'a> Call<'a> {
    pub fn argument(&self, position: usize) -> &'a Argument {
        self.instruction.arguments.get(position).unwrap_or(&Argument::None)
    }

    pub fn has(&self, position: usize) -> bool {
        !matches!(self.argument(position), Argument::None)
    }

    /// The type of the first result.
    pub fn dtype(&self) -> DType {
        self.instruction.results[0]
    }

    pub fn shape(&self, value: Value) -> Vec<Size> {
        self.graph.shape(value).to_vec()
    }

    fn expected(&self, position: usize, what: &str) -> Error {
        Error::unsupported(format!("argument {position} is not {what}"))
    }

    pub fn tensor(&self, position: usize) -> Result<Value> {
        self.optional_tensor(position)?.ok_or_else(|| self.expected(position, "a tensor"))
    }

    pub fn optional_tensor(&self, position: usize) -> Result<Option<Value>> {
        self.as_tensor(self.argument(position), position)
    }

    /// A list of tensors, in which some may be missing.
    pub fn tensors(&self, position: usize) -> Result<Vec<Option<Value>>> {
        self.list(position).iter().map(|item| self.as_tensor(item, position)).collect()
    }

    fn as_tensor(&self, argument: &Argument, position: usize) -> Result<Option<Value>> {
        match argument {
            Argument::None => Ok(None),
            Argument::Tensor(reference) => self.scope.tensor(*reference).map(Some),
            _ => Err(self.expected(position, "a tensor")),
        }
    }

    /// A tensor or a number, cast to `dtype`.
    pub fn operand(&mut self, position: usize, dtype: DType) -> Result<Value> {
        let value = match self.argument(position) {
            Argument::Bool(flag) => self.graph.literal(Literal::from_i64(dtype, (*flag).into()))?,
            Argument::Float(number) => self.graph.literal(Literal::from_f64(dtype, *number))?,
            Argument::Int(_) => self.graph.size(self.size(position)?)?,
            Argument::Number(reference) => self.scope.tensor(*reference)?,
            _ => self.tensor(position)?,
        };
        self.cast(value, dtype)
    }

    /// A cast that adds no rounding where the type is already right.
    pub fn cast(&mut self, value: Value, dtype: DType) -> Result<Value> {
        if self.graph.dtype(value) == dtype { Ok(value) } else { self.graph.cast(value, dtype) }
    }

    /// What `combiner` means for the result's type: booleans add by "or", and multiply by "and".
    pub fn combiner(&self, combiner: Combiner) -> Combiner {
        match (self.dtype(), combiner) {
            (DType::Bool, Combiner::Sum) => Combiner::Max,
            (DType::Bool, Combiner::Product) => Combiner::Min,
            _ => combiner,
        }
    }

    /// A key for random numbers that no other instruction has.
    pub fn random_key(&mut self) -> Result<Value> {
        let Some(Argument::Seed(seed)) = self.instruction.arguments.last() else {
            return Err(Error::unsupported("it has no seed"));
        };
        let seed = self.graph.bitcast(self.scope.tensor(*seed)?, DType::U64)?;
        let place =
            self.graph.literal(Literal::from_i64(DType::U64, self.scope.position() as i64))?;
        self.graph.binary(Binary::Philox, place, seed)
    }

    pub fn flag(&self, position: usize) -> bool {
        matches!(self.argument(position), Argument::Bool(true))
    }

    pub fn text(&self, position: usize) -> Option<&'a str> {
        if let Argument::Text(text) = self.argument(position) { Some(text) } else { None }
    }

    /// A number that is known now.
    pub fn number(&mut self, position: usize) -> Result<f64> {
        match self.argument(position) {
            Argument::Float(number) => Ok(*number),
            Argument::Bool(flag) => Ok(u8::from(*flag).into()),
            _ => self.int(position).map(|int| int as f64),
        }
    }

    pub fn int(&mut self, position: usize) -> Result<i64> {
        Ok(self.graph.guards.fix(&self.size(position)?))
    }

    pub fn size(&self, position: usize) -> Result<Size> {
        self.as_size(self.argument(position), position)
    }

    pub fn sizes(&self, position: usize) -> Result<Vec<Size>> {
        self.list(position).iter().map(|item| self.as_size(item, position)).collect()
    }

    fn as_size(&self, argument: &Argument, position: usize) -> Result<Size> {
        match argument {
            Argument::Int(expression) => self.scope.size(expression),
            _ => Err(self.expected(position, "an integer")),
        }
    }

    pub fn ints(&mut self, position: usize) -> Result<Vec<i64>> {
        Ok(self.sizes(position)?.iter().map(|size| self.graph.guards.fix(size)).collect())
    }

    pub fn floats(&self, position: usize) -> Vec<f64> {
        let float =
            |item: &Argument| if let Argument::Float(number) = item { Some(*number) } else { None };
        self.list(position).iter().filter_map(float).collect()
    }

    /// A list, for which one item may stand alone.
    fn list(&self, position: usize) -> &'a [Argument] {
        match self.argument(position) {
            Argument::List(items) => items,
            Argument::None => &[],
            item => std::slice::from_ref(item),
        }
    }

    /// One of `rank` axes. A tensor of rank 0 counts as having one.
    pub fn axis(&mut self, position: usize, rank: usize) -> Result<usize> {
        wrap(self.int(position)?, rank)
    }

    /// Some axes of a tensor of `rank`, in the order given. Those of a tensor of rank 0 are left out.
    pub fn axes(&mut self, position: usize, rank: usize) -> Result<Vec<usize>> {
        self.ints(position)?.into_iter().filter(|_| rank > 0).map(|axis| wrap(axis, rank)).collect()
    }

    /// The first argument with at least one axis, and the axis at `position`.
    pub fn along(&mut self, position: usize) -> Result<(Value, usize)> {
        let x = self.tensor(0)?;
        Ok((self.at_least_1d(x)?, self.axis(position, self.graph.rank(x))?))
    }

    pub fn at_least_1d(&mut self, x: Value) -> Result<Value> {
        if self.graph.rank(x) == 0 { self.graph.unsqueeze(x, &[0]) } else { Ok(x) }
    }

    /// The type in which the first two arguments are compared. Tensors with axes outrank those without,
    /// and those outrank numbers, except that a higher kind (bool, integer, float) always wins.
    pub fn common_type(&self) -> Result<DType> {
        let describe = |position: usize| match self.argument(position) {
            Argument::Bool(_) => Ok((DType::Bool, 0)),
            Argument::Int(_) => Ok((DType::I64, 0)),
            Argument::Float(_) => Ok((DType::F32, 0)),
            Argument::Number(reference) => match self.graph.dtype(self.scope.tensor(*reference)?) {
                DType::F64 => Ok((DType::F32, 0)),
                dtype => Ok((dtype, 0)),
            },
            _ => self
                .tensor(position)
                .map(|x| (self.graph.dtype(x), 1 + usize::from(self.graph.rank(x) > 0))),
        };
        let kind = |dtype: DType| u8::from(dtype.is_integer()) + 2 * u8::from(dtype.is_float());
        let mut pair = [describe(0)?, describe(1)?];
        pair.sort_by_key(|(dtype, standing)| (kind(*dtype), *standing, dtype.bytes()));
        let [(low, low_standing), (high, high_standing)] = pair;
        let is_tie =
            kind(low) == kind(high) && low_standing == high_standing && low.bytes() == high.bytes();
        Ok(match (low, high) {
            _ if !is_tie || low == high => high,
            (DType::F16 | DType::BF16, _) => DType::F32,
            (DType::I8 | DType::U8, _) => DType::I16,
            _ => return Err(Error::unsupported(format!("{low} and {high} have no common type"))),
        })
    }
}

fn wrap(axis: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    ensure!((-count..count).contains(&axis), "a tensor of rank {rank} has no axis {axis}");
    Ok(axis.rem_euclid(count) as usize)
}
