//! Grows a random graph, one step at a time. These are the steps that are primitives.
//!
//! A step may ask for something that the builders refuse, and is then skipped.

use seamweld::graph::{
    Binary, Border, Combiner, Comparison, Coordinate, DType, Error, Graph, Literal, Result, Size,
    Unary, Value,
};

use super::dice::{Contents, Dice};

pub type Step = fn(&mut Grower, Value) -> Result<Value>;

/// A kind of graph.
pub struct Family {
    /// The lengths that axes are drawn from.
    pub lengths: &'static [i64],
    /// The most elements in a value.
    pub most_elements: i64,
    /// The most element operations that the interpreter is given.
    pub interpreted_work: i64,
    /// One step in so many is a theme.
    pub theme_period: usize,
    /// The steps that graphs are built around.
    pub themes: &'static [Step],
    /// The numbers of steps that a graph may have.
    pub steps: &'static [usize],
}

pub struct Grower {
    pub graph: Graph,
    pub dice: Dice,
    pub contents: Contents,
    family: &'static Family,
    symbols: Vec<Size>,
    values: Vec<Value>,
}

pub const ELEMENTWISE: &[Step] = &[
    Grower::unary,
    Grower::binary,
    Grower::binary,
    Grower::binary,
    Grower::select,
    Grower::cast,
    Grower::function,
];

pub const MOVEMENTS: &[Step] = &[
    Grower::permute,
    Grower::slice,
    Grower::reshape,
    Grower::reshape,
    Grower::view,
    Grower::pad,
    Grower::concat,
    Grower::halves,
    Grower::gather,
    Grower::scatter,
    Grower::scatters,
];

pub const REDUCTIONS: &[Step] =
    &[Grower::reduce, Grower::reduce, Grower::centre, Grower::scan, Grower::normalize];

/// The graph of this seed, which has no outputs yet, and the values to make its outputs.
pub fn grow(family: &'static Family, seed: u64) -> (Grower, Vec<Value>) {
    let mut dice = Dice::new(seed);
    let contents = dice.pick(&[Contents::Integers, Contents::Dense, Contents::Special]);
    let contents = if dice.one_in(2) { contents } else { Contents::Integers };
    let mut grower =
        Grower { graph: Graph::new(), dice, contents, family, symbols: vec![], values: vec![] };
    for name in ["a", "b", "c"].into_iter().take(grower.dice.pick(&[0, 0, 0, 1, 2, 3])) {
        let symbol = grower.graph.symbol(name, grower.dice.pick(family.lengths).max(2));
        grower.graph.input(name, DType::U8, std::slice::from_ref(&symbol)).unwrap();
        grower.symbols.push(symbol);
    }
    let (dtype, rank) = (grower.dtype(), grower.dice.pick(&[0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5]));
    let shape = grower.shape(rank);
    let first = grower.input(dtype, &shape).unwrap();
    grower.values.push(first);
    for _ in 0..grower.dice.pick(family.steps) {
        let others = grower.dice.pick(&[ELEMENTWISE, MOVEMENTS, MOVEMENTS, REDUCTIONS]);
        let steps = if grower.dice.one_in(family.theme_period) { family.themes } else { others };
        let (step, x) = (grower.dice.pick(steps), grower.recent());
        let start = grower.graph.len();
        if let Ok(value) = step(&mut grower, x)
            && grower.graph.values().skip(start).all(|new| grower.is_affordable(new))
        {
            grower.values.push(value);
        }
    }
    let mut outputs = vec![grower.values[grower.values.len() - 1]];
    while grower.dice.one_in(3) {
        let any = grower.graph.values().filter(|value| grower.is_affordable(*value));
        let any: Vec<_> = any.collect();
        let choices = if grower.dice.one_in(3) { any } else { grower.values.clone() };
        outputs.push(grower.dice.pick(&choices));
    }
    (grower, outputs)
}

impl Grower {
    fn is_affordable(&self, value: Value) -> bool {
        self.elements(self.graph.shape(value)) <= 8 * self.family.most_elements
    }

    fn elements(&self, shape: &[Size]) -> i64 {
        self.graph.guards.hint(&shape.iter().product())
    }

    fn recent(&mut self) -> Value {
        let back = if self.dice.one_in(5) { self.dice.below(self.values.len()) } else { 0 };
        self.values[self.values.len() - 1 - back]
    }

    pub fn dtype(&mut self) -> DType {
        if self.dice.one_in(2) { self.dice.pick(&DType::ALL) } else { DType::F32 }
    }

    pub fn length(&mut self) -> Size {
        match self.symbols.is_empty() || self.dice.one_in(2) {
            true if self.dice.one_in(150) => Size::ZERO,
            true => self.dice.pick(self.family.lengths).into(),
            false => self.dice.pick(&self.symbols),
        }
    }

    pub fn shape(&mut self, rank: usize) -> Vec<Size> {
        let mut shape: Vec<_> = (0..rank).map(|_| self.length()).collect();
        while self.elements(&shape) > self.family.most_elements {
            shape[self.dice.below(rank)] = self.dice.between(1, 4).into();
        }
        shape
    }

    pub fn axis(&mut self, x: Value) -> Result<(usize, Size)> {
        let axis = self.dice.below(self.graph.rank(x));
        Ok((axis, self.graph.length(x, axis)?))
    }

    pub fn axes(&mut self, x: Value) -> Vec<usize> {
        let rank = self.graph.rank(x);
        if self.dice.one_in(3) {
            return (rank.saturating_sub(1)..rank).collect();
        }
        let mut axes = self.dice.order(rank);
        axes.truncate(self.dice.pick(&[1, 1, 2, 2, 3, 5]));
        axes.sort_unstable();
        axes
    }

    /// A new input, repeated along the axes whose lengths no input can have.
    pub fn input(&mut self, dtype: DType, shape: &[Size]) -> Result<Value> {
        let is_plain = |size: &Size| size.as_constant().is_some() || self.symbols.contains(size);
        let own = shape.iter().map(|size| if is_plain(size) { size.clone() } else { Size::ONE });
        let own = self.affordable(own.collect())?;
        let input = self.graph.input(format!("x{}", self.graph.inputs().len()), dtype, &own)?;
        self.graph.broadcast(input, shape)
    }

    /// A new constant, repeated along the symbolic axes.
    pub fn constant(&mut self, dtype: DType, shape: &[Size]) -> Result<Value> {
        let own = shape.iter().map(|size| size.as_constant().unwrap_or(1).into());
        let own = self.affordable(own.collect())?;
        let own: Vec<_> = own.iter().map(|size| self.graph.guards.hint(size) as usize).collect();
        let constant = self.graph.constant(self.dice.tensor(dtype, &own, self.contents))?;
        self.graph.broadcast(constant, shape)
    }

    fn affordable(&self, shape: Vec<Size>) -> Result<Vec<Size>> {
        let is_valid = shape.iter().all(|size| self.graph.guards.hint(size) >= 0);
        let fits = is_valid && self.elements(&shape) <= 8 * self.family.most_elements;
        fits.then_some(shape).ok_or_else(|| Error::invalid("it is too large"))
    }

    /// Something of this type and shape: an earlier value, a new one, or a new one in disguise.
    pub fn operand(&mut self, dtype: DType, shape: &[Size]) -> Result<Value> {
        let count = |shape: &[Size]| shape.iter().product::<Size>();
        let mut earlier = self.values.clone();
        earlier.retain(|value| count(self.graph.shape(*value)) == count(shape));
        match self.dice.below(10) {
            0..4 if !earlier.is_empty() => {
                let reshaped = self.graph.reshape(self.dice.pick(&earlier), shape)?;
                self.graph.cast(reshaped, dtype)
            }
            4 => {
                let order = self.dice.order(shape.len());
                let mut own = shape.to_vec();
                order.iter().zip(shape).for_each(|(axis, size)| own[*axis] = size.clone());
                let permuted = self.operand(dtype, &own)?;
                self.graph.permute(permuted, &order)
            }
            5 if !shape.is_empty() => {
                let axis = self.dice.below(shape.len());
                let positions = self.graph.positions(&shape[axis], axis, shape.len())?;
                let positions = self.graph.cast(positions, dtype)?;
                self.graph.broadcast(positions, shape)
            }
            0 | 6 | 7 => self.constant(dtype, shape),
            _ => self.input(dtype, shape),
        }
    }

    /// Something that broadcasts to `x`.
    pub fn partner(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let mut shape = self.graph.shape(x).to_vec();
        match self.dice.below(8) {
            0 => shape.clear(),
            1 if !self.symbols.is_empty() => {
                let size = self.graph.size(self.dice.pick(&self.symbols))?;
                return self.graph.cast(size, dtype);
            }
            1..4 => shape.iter_mut().filter(|_| self.dice.one_in(2)).for_each(|s| *s = Size::ONE),
            _ => {}
        }
        self.operand(dtype, &shape)
    }

    pub fn combiner(&mut self, x: Value) -> Combiner {
        use Combiner::*;
        let all = [Min, Max, Max, Sum, Sum, Sum, Sum, Product];
        self.dice.pick(&all[..if self.graph.dtype(x) == DType::Bool { 2 } else { all.len() }])
    }

    pub fn unary(&mut self, x: Value) -> Result<Value> {
        use Unary::*;
        let all = [
            Not, Neg, Abs, Floor, Ceil, Round, Trunc, Sqrt, Exp, ExpM1, Log, Log1p, Sin, Cos, Atan,
            Tanh, Erf, Sigmoid,
        ];
        let choices = if self.graph.dtype(x).is_float() { &all[1..] } else { &all[..3] };
        let unary = self.dice.pick(choices);
        let needs_sign = matches!(unary, Sqrt | Log | Log1p) && !self.dice.one_in(4);
        let x = if needs_sign { self.graph.unary(Abs, x)? } else { x };
        self.graph.unary(unary, x)
    }

    pub fn binary(&mut self, x: Value) -> Result<Value> {
        use Binary::*;
        let dtype = self.graph.dtype(x);
        let binary = self.dice.pick(match dtype {
            DType::Bool => &[Min, Max, And, Or, Xor][..],
            _ if dtype.is_float() => &[Add, Add, Add, Sub, Mul, Mul, Mul, Div, Min, Max, Rem, Pow],
            _ => {
                &[Add, Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight]
            }
        });
        let other = if self.dice.one_in(5) {
            let number = self.dice.pick(&[0.0, 1.0, 2.0, 3.0, 4.0, -1.0, 0.5, -0.5]);
            self.graph.literal(Literal::from_f64(dtype, number))?
        } else {
            self.partner(x, dtype)?
        };
        let [left, right] = if self.dice.one_in(3) { [other, x] } else { [x, other] };
        self.graph.binary(binary, left, right)
    }

    pub fn select(&mut self, x: Value) -> Result<Value> {
        use Comparison::*;
        let dtype = self.graph.dtype(x);
        let tested = if self.dice.one_in(2) { x } else { self.partner(x, DType::I64)? };
        let limit = self.partner(x, self.graph.dtype(tested))?;
        let comparison = self.dice.pick(&[Equal, NotEqual, Less, LessOrEqual]);
        let condition = self.graph.compare(comparison, tested, limit)?;
        let other = self.partner(x, dtype)?;
        self.graph.select(condition, x, other)
    }

    pub fn cast(&mut self, x: Value) -> Result<Value> {
        let dtype = self.dtype();
        if self.dice.one_in(8) { self.graph.bitcast(x, dtype) } else { self.graph.cast(x, dtype) }
    }

    pub fn permute(&mut self, x: Value) -> Result<Value> {
        self.graph.permute(x, &self.dice.order(self.graph.rank(x)))
    }

    pub fn slice(&mut self, x: Value) -> Result<Value> {
        let (axis, length) = self.axis(x)?;
        let (start, end) = (Size::from(self.dice.between(0, 2)), &length - self.dice.between(0, 2));
        match self.dice.below(6) {
            0 => self.graph.flip(x, axis),
            1 => self.graph.at(x, axis, self.dice.between(-2, 1)),
            2 => self.graph.slice(x, axis, &(end - 1), &start, self.dice.pick(&[-1, -2, -3])),
            _ => self.graph.slice(x, axis, &start, &end, self.dice.pick(&[1, 1, 1, 2, 3, 5])),
        }
    }

    /// A product and a few steps after it, of which only a part is used.
    pub fn cropped_product(&mut self, x: Value) -> Result<Value> {
        const PRODUCTS: &[Step] =
            &[Grower::matmul, Grower::contract, Grower::convolution, Grower::attention];
        const OTHERS: &[Step] =
            &[Grower::permute, Grower::reshape, Grower::view, Grower::halves, Grower::matmul];
        let mut value = self.dice.pick(PRODUCTS)(self, x)?;
        for _ in 0..self.dice.below(4) {
            let steps = self.dice.pick(&[ELEMENTWISE, REDUCTIONS, OTHERS]);
            value = self.dice.pick(steps)(self, value).unwrap_or(value);
        }
        for _ in 0..self.dice.between(1, 3) {
            value = self.slice(value).unwrap_or(value);
        }
        Ok(value)
    }

    /// Joins some axes, and perhaps cuts them again where they were not cut before.
    pub fn reshape(&mut self, x: Value) -> Result<Value> {
        let (first, _) = self.axis(x)?;
        let end = self.dice.between(first as i64 + 1, self.graph.rank(x) as i64) as usize;
        let mut rest: Size = self.graph.shape(x)[first..end].iter().product();
        let mut factors: Vec<Size> = [2, 2, 3, 4, 5, 7, 8, 16].map(Size::from).into();
        factors.extend_from_slice(&self.graph.shape(x)[first..end]);
        let mut lengths = Vec::new();
        for _ in 0..self.dice.below(5) {
            let factor = self.dice.pick(&factors);
            if let Some(quotient) = rest.exact_div(&factor) {
                lengths.push(factor);
                rest = quotient;
            }
        }
        lengths.insert(self.dice.below(lengths.len() + 1), rest);
        self.graph.reshape_axes(x, first..end, &lengths)
    }

    /// A sliding window, a diagonal, a new axis or a repetition.
    pub fn view(&mut self, x: Value) -> Result<Value> {
        let (axis, length) = self.axis(x)?;
        let mut shape = self.graph.shape(x).to_vec();
        let mut coordinates: Vec<_> = (0..shape.len()).map(Coordinate::axis).collect();
        let [count, stride, dilation] = [4, 3, 2].map(|most| self.dice.between(1, most));
        match self.dice.below(6) {
            0 | 1 => {
                coordinates[axis].terms = vec![(axis, stride), (shape.len(), dilation)];
                shape[axis] = (length - (count - 1) * dilation - 1).floor_div(stride) + 1;
                shape.push(count.into());
            }
            2 => {
                let (other, _) = self.axis(x)?;
                coordinates[other] = Coordinate::axis(axis);
                shape[other] = Size::ONE;
                shape[axis] = length.minimum(self.graph.length(x, other)?);
            }
            3 => shape.push(self.length()),
            4 => return self.graph.tile(x, axis, &count.into()),
            _ => return self.graph.repeat_each(x, axis, &count.into()),
        }
        self.graph.view(x, coordinates, &shape)
    }

    pub fn pad(&mut self, x: Value) -> Result<Value> {
        let mut widths = vec![[Size::ZERO, Size::ZERO]; self.graph.rank(x)];
        for axis in self.axes(x) {
            widths[axis] = [(); 2].map(|_| match self.dice.below(12) {
                0 => self.length(),
                _ => self.dice.between(-1, 3).into(),
            });
        }
        let fill = self.dice.element(self.graph.dtype(x), self.contents);
        let zero = Border::Fill(Literal::from_i64(fill.dtype, 0));
        let borders = [zero, zero, Border::Fill(fill), Border::Edge, Border::Reflect, Border::Wrap];
        self.graph.border(x, &widths, self.dice.pick(&borders))
    }

    pub fn concat(&mut self, x: Value) -> Result<Value> {
        let (axis, _) = self.axis(x)?;
        let mut parts = vec![x];
        for _ in 1..self.dice.pick(&[2, 2, 2, 2, 3, 3, 4, 5, 9, 20]) {
            let mut shape = self.graph.shape(x).to_vec();
            if self.dice.one_in(2) {
                shape[axis] = self.length();
            }
            let part = match self.dice.below(4) {
                0 => self.dice.pick(ELEMENTWISE)(self, x).unwrap_or(x),
                _ => self.operand(self.graph.dtype(x), &shape)?,
            };
            let part = self.graph.cast(part, self.graph.dtype(x))?;
            parts.insert(self.dice.below(parts.len() + 1), part);
        }
        self.graph.concat(&parts, axis)
    }

    /// The two halves of an axis, multiplied as in a gate or exchanged as in a rotation.
    pub fn halves(&mut self, x: Value) -> Result<Value> {
        let (axis, length) = self.axis(x)?;
        let half = length.floor_div(2);
        let low = self.graph.slice_axis(x, axis, Size::ZERO, half.clone(), 1)?;
        let high = self.graph.slice_axis(x, axis, half.clone(), half, 1)?;
        let high = self.unary(high)?;
        if self.dice.one_in(2) {
            self.graph.build(low * high)
        } else {
            self.graph.concat(&[high, low], axis)
        }
    }

    /// Indices into an axis of `length`, in range whatever they are computed from.
    pub fn indices(&mut self, shape: &[Size], length: &Size) -> Result<Value> {
        use DType::*;
        let dtype = self.dice.pick(&[I64, I64, I64, I32, I32, U32, U64]);
        let numbers = self.operand(dtype, shape)?;
        let spread = self.dice.pick(&[1, 7, 37]);
        let limit = self.graph.size(length)?;
        let limit = self.graph.cast(limit, dtype)?;
        let numbers = self.graph.build(numbers * spread)?;
        let indices = self.graph.binary(Binary::Rem, numbers, limit)?;
        let is_short = length.as_constant().is_some_and(|length| length < 128);
        let narrow = if dtype.is_signed() { [I8, I16] } else { [U8, U16] };
        let narrows = is_short && self.dice.one_in(4);
        let indices =
            if narrows { self.graph.cast(indices, self.dice.pick(&narrow))? } else { indices };
        // An index into nothing is an error, so the graph must not be run at such sizes.
        let has_elements = self.graph.guards.less(&Size::ZERO, length);
        has_elements.then_some(indices).ok_or_else(|| Error::invalid("the axis is empty"))
    }

    pub fn gather(&mut self, x: Value) -> Result<Value> {
        let (axis, length) = self.axis(x)?;
        if self.dice.one_in(2) {
            let rank = self.dice.below(3);
            let shape = self.shape(rank);
            let indices = self.indices(&shape, &length)?;
            return self.graph.take(x, axis, indices);
        }
        let mut shape = self.graph.shape(x).to_vec();
        shape[axis] = if self.dice.one_in(2) { Size::ONE } else { self.length() };
        let indices = self.indices(&shape, &length)?;
        self.graph.take_along(x, axis, indices)
    }

    pub fn scatter(&mut self, x: Value) -> Result<Value> {
        let (axis, length) = self.axis(x)?;
        let combiner = self.dice.one_in(2).then(|| self.combiner(x));
        let mut shape = self.graph.shape(x).to_vec();
        if self.dice.one_in(2) {
            shape[axis] = self.length();
        }
        let mut varying = shape.clone();
        varying.iter_mut().filter(|_| self.dice.one_in(2)).for_each(|size| *size = Size::ONE);
        let indices = self.indices(&varying, &length)?;
        let indices = self.graph.broadcast(indices, &shape)?;
        let updates = self.operand(self.graph.dtype(x), &shape)?;
        self.graph.put_along(x, axis, indices, updates, combiner)
    }

    pub fn reduce(&mut self, x: Value) -> Result<Value> {
        let (axes, combiner) = (self.axes(x), self.combiner(x));
        self.graph.reduce(x, combiner, &axes)
    }

    /// `x` less a reduction of itself.
    pub fn centre(&mut self, x: Value) -> Result<Value> {
        let (axes, combiner) = (self.axes(x), self.combiner(x));
        let reduced = self.graph.reduce(x, combiner, &axes)?;
        self.values.push(reduced);
        let spread = self.graph.spread_like(reduced, &axes, x)?;
        self.graph.build(x - spread)
    }

    pub fn scan(&mut self, x: Value) -> Result<Value> {
        let ((axis, _), combiner) = (self.axis(x)?, self.combiner(x));
        self.graph.scan(x, combiner, axis)
    }
}
