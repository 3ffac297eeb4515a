//! The steps of a random graph that are whole operators: norms, products, windows and attention.

use seamweld::graph::{
    Attention, Combiner, DType, Elementwise, Function, Literal, Pooling, Result, Size, Value,
    Window,
};

use super::grow::{ELEMENTWISE, Grower, MOVEMENTS};

impl Grower {
    fn float(&mut self, x: Value) -> Result<Value> {
        if self.graph.dtype(x).is_float() { Ok(x) } else { self.graph.cast(x, DType::F32) }
    }

    /// `x` if it has this rank, and otherwise something new of its type.
    fn of_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        if self.graph.rank(x) == rank {
            return Ok(x);
        }
        let shape = self.shape(rank);
        self.input(self.graph.dtype(x), &shape)
    }

    /// `x`, or now and then something of its type and shape that is computed from it.
    fn disturbed(&mut self, x: Value) -> Result<Value> {
        if !self.dice.one_in(4) {
            return Ok(x);
        }
        let steps = self.dice.pick(&[ELEMENTWISE, ELEMENTWISE, MOVEMENTS, &[Self::centre]]);
        match self.dice.pick(steps)(self, x) {
            Ok(y) if self.graph.shape(y) == self.graph.shape(x) => {
                self.graph.cast(y, self.graph.dtype(x))
            }
            _ => Ok(x),
        }
    }

    /// A sum of scatters into zeros that are alike, and perhaps of `x`.
    pub fn scatters(&mut self, x: Value) -> Result<Value> {
        let ((axis, length), dtype) = (self.axis(x)?, self.graph.dtype(x));
        let shape = self.graph.shape(x).to_vec();
        let zeros = self.graph.full(&shape, Literal::from_i64(dtype, 0))?;
        let mut varying = shape.clone();
        varying.iter_mut().filter(|_| self.dice.one_in(2)).for_each(|size| *size = Size::ONE);
        let mut total = self.dice.one_in(2).then_some(x);
        for _ in 0..2 + self.dice.below(3) {
            let indices = self.indices(&varying, &length)?;
            let indices = self.graph.cast(indices, DType::I64)?;
            let (indices, updates) = (self.graph.broadcast(indices, &shape)?, self.disturbed(x)?);
            let term = self.graph.put_along(zeros, axis, indices, updates, Some(Combiner::Sum))?;
            total = Some(total.map_or(Ok(term), |total| self.graph.build(total + term))?);
        }
        Ok(total.expect("there are terms"))
    }

    fn weights(&mut self, like: Value, shape: &[Size]) -> Result<Value> {
        let dtype = self.graph.dtype(like);
        let is_constant = self.dice.one_in(2);
        let weights =
            if is_constant { self.constant(dtype, shape) } else { self.operand(dtype, shape) };
        self.disturbed(weights?)
    }

    pub fn function(&mut self, x: Value) -> Result<Value> {
        use Function::*;
        let functions =
            [Relu, Relu, Gelu, GeluTanh, Swish { alpha: 1.0 }, HardSwish, Softplus, Sign];
        self.graph.apply(self.dice.pick(&functions), x)
    }

    /// A cheap step that keeps the number of elements, and mostly keeps them exact, so that hundreds can follow.
    pub fn shuffle(&mut self, x: Value) -> Result<Value> {
        let ((axis, length), dtype) = (self.axis(x)?, self.graph.dtype(x));
        match self.dice.below(12) {
            0..3 => self.permute(x),
            3..6 => self.reshape(x),
            6 => self.graph.flip(x, axis),
            7 => {
                let parts = self.graph.split(x, axis, &[Size::ONE, length - 1])?;
                self.graph.concat(&[parts[1], parts[0]], axis)
            }
            8 => {
                let indices = self.indices(std::slice::from_ref(&length), &length)?;
                self.graph.take(x, axis, indices)
            }
            9 => {
                let largest = self.graph.reduce(x, Combiner::Max, &[axis])?;
                let largest = self.graph.spread_like(largest, &[axis], x)?;
                self.graph.build(largest - x)
            }
            _ => self.partner(x, dtype).and_then(|other| self.graph.build(x + other)),
        }
    }

    pub fn normalize(&mut self, x: Value) -> Result<Value> {
        let (axes, (axis, _)) = (self.axes(x), self.axis(x)?);
        if self.dice.one_in(6) {
            return self.graph.arg_extreme(x, Combiner::Max, axis, self.dice.one_in(2));
        }
        let x = self.float(x)?;
        let dtype = self.graph.dtype(x);
        let (scale, bias) = (self.partner(x, dtype).ok(), self.partner(x, dtype).ok());
        match self.dice.below(7) {
            0 | 1 => self.graph.softmax(x, &axes),
            2 => self.graph.log_softmax(x, &axes),
            3 => self.graph.layer_norm(x, &axes, scale, bias, 1e-2),
            4 => self.graph.rms_norm(x, &axes, scale, 1e-2),
            5 => self.graph.group_norm(x, &self.dice.between(1, 4).into(), None, None, 1e-2),
            _ => self.graph.log_sum_exp(x, &axes),
        }
    }

    pub fn matmul(&mut self, x: Value) -> Result<Value> {
        let (own, is_left) = (self.graph.shape(x).to_vec(), !self.dice.one_in(4));
        let depth = self.graph.length(x, own.len().saturating_sub(if is_left { 1 } else { 2 }))?;
        let mut shape = own[..own.len().saturating_sub(2)].to_vec();
        shape.iter_mut().filter(|_| self.dice.one_in(4)).for_each(|size| *size = Size::ONE);
        if self.dice.one_in(2) {
            shape.clear();
        }
        let width = self.length();
        shape.extend(if is_left { [depth, width] } else { [width, depth] });
        let other = self.weights(x, &shape)?;
        if is_left { self.graph.matmul(x, other) } else { self.graph.matmul(other, x) }
    }

    /// A contraction with any number of axes in each role.
    pub fn contract(&mut self, x: Value) -> Result<Value> {
        let own = self.graph.shape(x).to_vec();
        let depth = self.dice.between(1, 2).min(own.len() as i64) as usize;
        let batch = self.dice.below(own.len() - depth + 1);
        let rank = self.dice.below(3);
        let shape = [&own[..batch], &own[own.len() - depth..], &self.shape(rank)].concat();
        let other = self.weights(x, &shape)?;
        self.graph.contract(x, other, batch, depth)
    }

    fn windows(&mut self, count: usize) -> Vec<Window> {
        let window = |_| Window {
            size: self.dice.pick(&[1, 1, 2, 3, 3, 3, 5]),
            stride: self.dice.pick(&[1, 1, 1, 2, 2, 3]),
            dilation: self.dice.pick(&[1, 1, 1, 1, 2, 3]),
            padding: [(); 2].map(|_| self.dice.pick(&[0, 0, 1, 1, 2, 3]).into()),
        };
        (0..count).map(window).collect()
    }

    fn image(&mut self, x: Value) -> Result<Value> {
        let rank = self.graph.rank(x);
        let rank = if (3..=5).contains(&rank) { rank } else { self.dice.pick(&[3, 4, 4, 4, 5]) };
        self.of_rank(x, rank)
    }

    pub fn convolution(&mut self, x: Value) -> Result<Value> {
        let x = self.image(x)?;
        let windows = self.windows(self.graph.rank(x) - 2);
        let channels = self.graph.length(x, 1)?;
        let channels = self.graph.guards.fix(&channels).max(1);
        let groups = self.dice.pick(&[1, 1, 1, 2, 3, 4, channels, channels]);
        let groups = if channels % groups == 0 { groups } else { 1 };
        let widths: &[i64] = if groups > 4 { &[1, 1, 2, 4] } else { &[1, 3, 4, 8, 16, 19, 40] };
        let (outputs, is_transposed) = (groups * self.dice.pick(widths), self.dice.one_in(6));
        let first =
            if is_transposed { [channels, outputs / groups] } else { [outputs, channels / groups] };
        let shape = first.into_iter().chain(windows.iter().map(|window| window.size));
        let weights = self.weights(x, &shape.map(Size::from).collect::<Vec<_>>())?;
        let bias = self.weights(x, &[outputs.into()]).ok().filter(|_| self.dice.one_in(2));
        if is_transposed {
            self.graph.transposed_convolution(x, weights, bias, &windows, groups)
        } else {
            self.graph.convolution(x, weights, bias, &windows, groups)
        }
    }

    /// The convolution of a residual network: 3 by 3, with many channels and constant weights.
    pub fn wide_convolution(&mut self, mut x: Value) -> Result<Value> {
        let is_wide = |size: &Size| size.as_constant().is_some_and(|size| size >= 32);
        if !matches!(self.graph.shape(x), [_, channels, _, _] if is_wide(channels)) {
            let channels = self.dice.pick(&[32, 40, 64, 64, 67, 128, 128]).into();
            let shape = [self.dice.between(1, 2).into(), channels, self.length(), self.length()];
            x = self.input(DType::F32, &shape)?;
        }
        let outputs = Size::from(self.dice.pick(&[32, 48, 64, 64, 67, 128, 128]));
        let shape = [outputs.clone(), self.graph.length(x, 1)?, 3.into(), 3.into()];
        let weights = self.constant(self.graph.dtype(x), &shape)?;
        let bias = self.weights(x, &[outputs]).ok();
        let windows = [(); 2].map(|_| Window {
            padding: self.dice.pick(&[[1, 1], [1, 1], [1, 1], [0, 0], [2, 0]]).map(Size::from),
            ..Window::new(3)
        });
        self.graph.convolution(x, weights, bias, &windows, 1)
    }

    pub fn pool(&mut self, x: Value) -> Result<Value> {
        let x = self.image(x)?;
        let windows = self.windows(self.graph.rank(x) - 2);
        let pooling = Pooling { windows, round_up: self.dice.one_in(3) };
        if self.dice.one_in(2) {
            self.graph.pool(x, Combiner::Max, &pooling)
        } else {
            self.graph.average_pool(x, &pooling, self.dice.one_in(2))
        }
    }

    /// Heads that are projections of one sequence, attend to each other, and are joined again.
    pub fn self_attention(&mut self, x: Value) -> Result<Value> {
        let x = self.of_rank(x, 3).and_then(|x| self.float(x))?;
        let (shared_heads, size) = (self.dice.between(1, 3), self.dice.pick(&[4, 8, 16, 20]));
        let mut heads = [x; 3];
        for (head, group) in heads.iter_mut().zip([self.dice.pick(&[1, 1, 2]), 1, 1]) {
            let shape = [self.graph.length(x, 2)?, (shared_heads * group * size).into()];
            let weights = self.constant(self.graph.dtype(x), &shape)?;
            let projected = self.graph.matmul(x, weights)?;
            let scaled = self.graph.build(projected * 0.125)?;
            let scaled = self.disturbed(scaled)?;
            let split = self.graph.unflatten(scaled, 2, shared_heads * group)?;
            *head = self.graph.transpose(split, 1, 2)?;
        }
        let attended = self.attend(heads)?;
        let attended = self.graph.transpose(attended, 1, 2)?;
        self.graph.flatten(attended, 2..4)
    }

    pub fn attention(&mut self, x: Value) -> Result<Value> {
        let rank = self.graph.rank(x).clamp(2, 4);
        let query = self.of_rank(x, rank).and_then(|x| self.float(x))?;
        let mut shape = self.graph.shape(query).to_vec();
        if rank > 2 && self.dice.one_in(3) {
            shape[rank - 3] = shape[rank - 3].exact_div(&2.into()).unwrap_or(Size::ONE);
        }
        shape[rank - 2] = self.length();
        let key = self.operand(self.graph.dtype(query), &shape).and_then(|x| self.disturbed(x))?;
        shape[rank - 1] = self.length();
        let value =
            self.operand(self.graph.dtype(query), &shape).and_then(|x| self.disturbed(x))?;
        self.attend([query, key, value])
    }

    /// A linear layer of 16-bit floats, mostly in whole pieces, with several tiles and steps.
    pub fn half_layer(&mut self, _: Value) -> Result<Value> {
        let (dtype, rows) =
            (self.dice.pick(&[DType::F16, DType::BF16]), self.dice.pick(&[5, 20, 130, 264]));
        let [depth, columns] =
            [&[24, 136, 328][..], &[6, 40, 200, 264]].map(|lengths| self.dice.pick(lengths));
        let x = self.input(dtype, &[rows, depth].map(Size::from))?;
        let weights = self.operand(dtype, &[depth, columns].map(Size::from))?;
        let product = self.graph.matmul(x, weights)?;
        let addend = self.partner(product, dtype)?;
        self.graph.build(product + addend)
    }

    /// Attention over enough keys for its masks to be summarised.
    pub fn half_attention(&mut self, _: Value) -> Result<Value> {
        let (dtype, head) =
            (self.dice.pick(&[DType::F16, DType::BF16]), self.dice.pick(&[16, 72, 72]));
        let [queries, keys] = [[130, 140], [256, 300]].map(|lengths| self.dice.pick(&lengths));
        let mut input =
            |heads: i64, length: i64| self.input(dtype, &[heads, length, head].map(Size::from));
        let operands = [input(2, queries)?, input(1, keys)?, input(1, keys)?];
        self.attend(operands)
    }

    /// A step of decoding: a few queries, whose heads may share keys, and whose keys may be gathered.
    pub fn few_queries(&mut self, _: Value) -> Result<Value> {
        // Mostly `F32`, whose bounds are the tightest.
        let half = self.dice.pick(&[DType::F16, DType::BF16]);
        let dtype = if self.dice.one_in(3) { half } else { DType::F32 };
        let [heads, queries, keys] = [&[1, 2, 3, 7][..], &[1, 1, 2, 5], &[1, 9, 64, 130, 300, 700]]
            .map(|lengths| self.dice.pick(lengths));
        let [depth, columns] = [(); 2].map(|_| self.dice.pick(&[1, 6, 16, 37, 64, 64, 136]));
        let is_gathered = self.dice.one_in(3);
        // So many sequences get the tensor cores.
        let batch = if dtype != DType::F32 && keys * depth.max(columns) < 4500 { 44 } else { 1 };
        let query = self.input(dtype, &[batch, heads, queries, depth].map(Size::from))?;
        let mut memory = |width: i64| {
            let all = self.input(dtype, &[batch, 1, keys, width].map(Size::from))?;
            let places = self.graph.iota(keys)?;
            let places = self.graph.build((places * 2).minimum(keys - 1))?;
            if is_gathered { self.graph.take(all, 2, places) } else { Ok(all) }
        };
        let operands = [query, memory(depth)?, memory(columns)?];
        self.attend(operands)
    }

    /// Which keys each query sees: those up to it, those near it, those before some padding, or any.
    fn mask(&mut self, scores: Value) -> Result<Value> {
        let rank = self.graph.rank(scores);
        let [queries, keys] = [rank - 2, rank - 1]
            .map(|axis| self.graph.positions(self.graph.length(scores, axis)?, axis, rank));
        let (queries, keys, reach) = (queries?, keys?, self.dice.pick(&[1, 1, 0, 5, 40]));
        match self.dice.below(5) {
            0 | 1 => self.graph.build(keys.less(queries + reach)),
            2 => self.graph.build((keys - queries).abs().less(reach + 1)),
            3 => {
                let mut shape = self.graph.shape(scores).to_vec();
                shape[rank - 2..].fill(Size::ONE);
                let filled = self.input(DType::I64, &shape)?;
                self.graph.build(keys.less(filled.abs() * 23 + reach))
            }
            _ => self.partner(scores, DType::Bool),
        }
    }

    /// The standard attention, or two products with anything between them.
    fn attend(&mut self, [query, key, value]: [Value; 3]) -> Result<Value> {
        let (dtype, last) = (self.graph.dtype(query), self.graph.rank(query) - 1);
        let plain = self.graph.attention([query, key, value], Attention::default())?;
        if !self.dice.one_in(3) {
            let visible = self.mask(plain.scores).ok().filter(|_| !self.dice.one_in(4));
            let hidden = self.dice.pick(&[f64::NEG_INFINITY, f32::MIN.into(), -1e4]);
            let penalty =
                self.mask(plain.scores).and_then(|mask| self.graph.build(mask.select(0, hidden)));
            let biases = [None, None, penalty.ok(), self.partner(plain.scores, dtype).ok()];
            let options = Attention {
                scale: self.dice.one_in(3).then_some(0.25),
                cap: self.dice.one_in(6).then_some(8.0),
                bias: self.dice.pick(&biases),
                visible,
            };
            return Ok(self.graph.attention([query, key, value], options)?.output);
        }
        let mut weights = self.dice.pick(&[plain.scores, plain.weights]);
        for _ in 0..4 {
            weights = self.disturbed(weights)?;
        }
        if self.dice.one_in(3) {
            weights = self.graph.softmax(weights, &[last - usize::from(self.dice.one_in(4))])?;
        }
        let weights = self.graph.cast(weights, dtype)?;
        self.graph.matmul(weights, value)
    }
}
