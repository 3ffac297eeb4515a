//! One vector of a value.

use std::f64::consts::{LN_2, LOG2_E};

use seamweld_graph::{Binary, Comparison, DType, Literal, Op, Pick, Size, Tensor, Unary, Value};
use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{Address, Pointer, Vector};

use super::index::{Form, LANE, Point, Spot};
use super::layout::Layout;
use super::{Home, Lowering, Team, held};
use crate::facts::is_single;

/// The most elements of a constant, each of which takes a store.
const LARGEST_TABLE: usize = 1 << 12;

pub fn address(pointer: Pointer, form: &Form) -> Address {
    Address { pointer, index: Some(form.base), offset: 0 }
}

impl Lowering<'_> {
    pub(super) fn vector(&mut self, value: Value, spot: Spot) -> Vector {
        if let Some(vector) =
            self.scopes.iter().rev().find_map(|scope| scope.vectors.get(&(value, spot)))
        {
            return *vector;
        }
        let (dtype, point) = (self.graph.dtype(value), self.point(spot));
        let vector = match self.home(value).cloned() {
            None => self.compute(value, spot),
            Some(Home::Scalar(scalar)) => self.builder.splat(dtype, scalar),
            Some(Home::Uniform(vector)) => vector,
            Some(Home::Buffer(strided)) => self.read_buffer(&strided, &point),
            Some(Home::Mask(bounds)) => {
                let inside = self.inside(Some(&*bounds).filter(|_| !self.is_whole), &point);
                inside.unwrap_or_else(|| self.number(dtype, 1.0))
            }
            Some(Home::Memory(_) | Home::Registers) => {
                let (position, mask) = self.locate(&point, &self.extents(value));
                self.read_kept(value, &position, mask)
            }
        };
        self.scope().vectors.insert((value, spot), vector);
        vector
    }

    /// This thread's share of `value`.
    pub(super) fn vectors(&mut self, value: Value, layout: &Layout) -> Vec<Vector> {
        layout.spots.iter().map(|spot| self.vector(value, *spot)).collect()
    }

    /// What may stand for `value` where it is rounded to its type anyway: the operand of its cast to 16 bits.
    pub(super) fn unrounded(&self, value: Value) -> Value {
        let node = self.graph.node(value);
        let is_rounding = node.op == Op::Cast
            && held(node.dtype) == DType::F32
            && self.graph.dtype(node.operands[0]) == DType::F32;
        if is_rounding && self.home(value).is_none() { node.operands[0] } else { value }
    }

    pub(super) fn number(&mut self, dtype: DType, number: f64) -> Vector {
        self.builder.constant(Literal::from_f64(dtype, number))
    }

    /// The memory that holds `value`, which is kept. If it is only in registers, the next attempt will have some.
    pub(super) fn memory(&mut self, value: Value) -> Pointer {
        match self.home(value) {
            Some(&Home::Memory(memory)) => memory,
            _ => {
                self.attempt.exchanged.insert(value);
                self.builder.buffer(0)
            }
        }
    }

    /// Gives `value` memory, wherever it is now.
    pub(super) fn spill(&mut self, value: Value) {
        if matches!(self.home(value), Some(Home::Memory(_) | Home::Registers)) {
            return;
        }
        let memory = self.allocate(value);
        if let Team::Registers(_) = self.attempt.team {
            let layout = self.layout(&self.extents(value));
            let vectors = self.vectors(value, &layout);
            self.publish(value, memory, &layout, &vectors);
        } else {
            self.fill_memory(value, memory, &[value], &mut |own, spot| own.vector(value, spot));
        }
        self.settle(value, Home::Memory(memory));
    }

    pub(super) fn read_kept(
        &mut self,
        value: Value,
        position: &Form,
        mask: Option<Vector>,
    ) -> Vector {
        let dtype = self.graph.dtype(value);
        if is_single(self.graph, value) && !matches!(self.home(value), Some(Home::Memory(_))) {
            let (spot, zero) = (self.origin(self.graph.rank(value)), self.number(dtype, 0.0));
            let vector = self.vector(value, spot);
            return mask.map_or(vector, |mask| self.builder.select(mask, vector, zero));
        }
        let memory = self.memory(value);
        self.read_held(memory, dtype, position, mask)
    }

    /// Elements of `dtype` from scratch memory, which has them as their [`held`] type.
    pub(super) fn read_held(
        &mut self,
        memory: Pointer,
        dtype: DType,
        position: &Form,
        mask: Option<Vector>,
    ) -> Vector {
        let vector = self.read(memory, held(dtype), position, mask);
        self.restored(dtype, vector)
    }

    /// A truth is held as a number, and every other type in the lanes that it is computed in.
    fn restored(&mut self, dtype: DType, held: Vector) -> Vector {
        if dtype == DType::Bool { self.builder.cast(DType::I32, dtype, held) } else { held }
    }

    fn write_held(
        &mut self,
        memory: Pointer,
        dtype: DType,
        position: &Form,
        vector: Vector,
        mask: Option<Vector>,
    ) {
        let vector = if dtype == DType::Bool {
            self.builder.cast(dtype, DType::I32, vector)
        } else {
            vector
        };
        self.write(memory, held(dtype), position, vector, mask);
    }

    /// Writes the lanes of `spot` to the memory of `value`.
    pub(super) fn write_kept(&mut self, value: Value, memory: Pointer, spot: Spot, vector: Vector) {
        let (dtype, point) = (self.graph.dtype(value), self.point(spot));
        let (position, mask) = self.locate(&point, &self.extents(value));
        self.write_held(memory, dtype, &position, vector, mask);
    }

    pub(super) fn read(
        &mut self,
        pointer: Pointer,
        dtype: DType,
        position: &Form,
        mask: Option<Vector>,
    ) -> Vector {
        let at = address(pointer, position);
        match (position.step(LANE), mask) {
            (Some(step), _) => self.builder.load_strided(dtype, at, step, mask),
            (None, None) => self.builder.load_splat(dtype, at),
            (None, Some(mask)) => {
                let (is_read, zero) = (self.builder.any(mask), self.number(dtype, 0.0));
                let vector =
                    self.when(is_read, &[zero], |own| vec![own.builder.load_splat(dtype, at)])[0];
                self.builder.select(mask, vector, zero)
            }
        }
    }

    /// Lanes that share one position must hold one element.
    pub(super) fn write(
        &mut self,
        pointer: Pointer,
        dtype: DType,
        position: &Form,
        vector: Vector,
        mask: Option<Vector>,
    ) {
        let (at, zero, one) = (address(pointer, position), self.int(0), self.int(1));
        match (position.step(LANE), mask) {
            (Some(step), _) => self.builder.store_strided(dtype, at, step, vector, mask),
            (None, Some(_)) => self.builder.store_strided(dtype, at, zero, vector, mask),
            (None, None) => {
                let first = self.builder.lanes_between(zero, one);
                self.builder.store(dtype, at, vector, Some(first));
            }
        }
    }

    pub(super) fn tabulate(&mut self, value: Value, tensor: &Tensor) {
        if tensor.len() > LARGEST_TABLE {
            self.obstacle = Some("a constant has over 4096 elements that are not all equal");
        }
        let (memory, dtype) = (self.allocate(value), tensor.dtype());
        self.alone(|own| {
            for (index, element) in tensor.iter().take(LARGEST_TABLE).enumerate() {
                let (position, vector) =
                    (Form::uniform(own.int(index as i64)), own.builder.constant(element));
                own.write_held(memory, dtype, &position, vector, None);
            }
        });
        self.meet();
        self.settle(value, Home::Memory(memory));
    }

    fn compute(&mut self, value: Value, spot: Spot) -> Vector {
        let (node, point) = (self.graph.node(value), self.point(spot));
        let dtype = node.dtype;
        // Scalars divide sooner, and have room for wide integers.
        let is_wide = |own: &Value| self.graph.dtype(*own).bytes() == 8;
        if (matches!(node.op, Op::Binary(Binary::Div | Binary::Rem))
            || node.operands.iter().any(is_wide))
            && !dtype.is_float()
            && let Some(form) = self.derive(value, spot)
        {
            return self.ramp(dtype, &form);
        }
        match (&node.op, &node.operands[..]) {
            (Op::Literal(literal), _) => self.builder.constant(*literal),
            (Op::Size(size), _) => {
                self.builder.constant(Literal::from_i64(dtype, size.as_constant().unwrap_or(0)))
            }
            (Op::Iota, _) => self.ramp(dtype, &point.at[0]),
            (Op::View(coordinates), &[source]) => {
                let inner = self.through(coordinates, spot);
                self.vector(source, inner)
            }
            (Op::Unary(unary), &[x]) => {
                let x = self.vector(x, spot);
                self.unary(*unary, dtype, x)
            }
            (Op::Binary(Binary::Pow), &[base, x])
                if held(dtype) == DType::F32
                    && self.graph.as_literal(base).is_some_and(|own| own.to_f64() == 2.0) =>
            {
                let x = self.vector(x, spot);
                self.power_of_two(x)
            }
            (Op::Binary(binary), &[a, b]) => {
                let (a, b) = (self.vector(a, spot), self.vector(b, spot));
                self.builder.binary(*binary, dtype, a, b)
            }
            (Op::Compare(comparison), &[a, b]) => self.compare(*comparison, a, b, spot),
            (Op::Select, &[condition, a, b]) => {
                let [condition, a, b] = [condition, a, b].map(|operand| self.vector(operand, spot));
                self.builder.select(condition, a, b)
            }
            (Op::Cast, &[x])
                if let Some([a, b]) =
                    self.high_product(x).filter(|_| dtype.is_integer() && dtype.bytes() == 4) =>
            {
                let factors = [self.vector(a, spot), self.vector(b, spot)];
                self.builder.lanewise(LaneOp::MulHigh, DType::U32, &factors)
            }
            (Op::Cast | Op::Bitcast, &[source]) => {
                let (from, x) = (self.graph.dtype(source), self.vector(source, spot));
                if node.op == Op::Cast {
                    self.builder.cast(from, dtype, x)
                } else {
                    self.builder.bitcast(from, dtype, x)
                }
            }
            (Op::Reshape, &[source]) => {
                let (position, mask) = self.locate(&point, &self.extents(value));
                self.read_kept(source, &position, mask)
            }
            (Op::Pad { before, fill }, &[source]) => {
                let fill = self.builder.constant(*fill);
                self.overlay(source, before, &point, fill)
            }
            (Op::Concat { axis }, parts) => self.concatenated(parts, *axis, &point),
            (Op::Gather(picks), &[source, ref indices @ ..]) => {
                self.gather(source, picks, indices, spot)
            }
            (op, _) => unreachable!("{op:?} has a home by now"),
        }
    }

    fn unary(&mut self, unary: Unary, dtype: DType, x: Vector) -> Vector {
        if unary != Unary::Exp || held(dtype) != DType::F32 || self.attempt.team == Team::Core {
            return self.builder.unary(unary, dtype, x);
        }
        // Triton's own exponential on a GPU is this one.
        let factor = self.number(DType::F32, LOG2_E);
        let scaled = self.builder.binary(Binary::Mul, DType::F32, x, factor);
        self.builder.exp2(scaled)
    }

    fn power_of_two(&mut self, x: Vector) -> Vector {
        if self.attempt.team != Team::Core {
            return self.builder.exp2(x);
        }
        let [low, high, factor] =
            [-250.0, 250.0, LN_2].map(|number| self.number(DType::F32, number));
        let builder = &mut self.builder;
        let x = builder.binary(Binary::Max, DType::F32, x, low);
        let x = builder.binary(Binary::Min, DType::F32, x, high);
        let whole = builder.unary(Unary::Round, DType::F32, x);
        let fraction = builder.binary(Binary::Sub, DType::F32, x, whole);
        let exponent = builder.binary(Binary::Mul, DType::F32, fraction, factor);
        let near_one = builder.unary(Unary::Exp, DType::F32, exponent);
        builder.lanewise(LaneOp::Scale, DType::F32, &[near_one, whole])
    }

    /// The factors, if `value` is the high half of the product of two `u32`s.
    fn high_product(&self, value: Value) -> Option<[Value; 2]> {
        let operands = |value: Value, op: Op| {
            let node = self.graph.node(value);
            (node.op == op && self.home(value).is_none()).then_some(&node.operands[..])
        };
        let shift = operands(value, Op::Binary(Binary::ShiftRight))?;
        self.graph.as_literal(shift[1]).filter(|count| count.bits == 32)?;
        let factors = operands(shift[0], Op::Binary(Binary::Mul))?;
        let narrow = |factor| {
            Some(operands(factor, Op::Cast)?[0]).filter(|own| self.graph.dtype(*own) == DType::U32)
        };
        Some([narrow(factors[0])?, narrow(factors[1])?])
    }

    fn compare(&mut self, comparison: Comparison, a: Value, b: Value, spot: Spot) -> Vector {
        let dtype = self.graph.dtype(a);
        if dtype == DType::I64
            && let Some(slack) = self.slack(a, b, comparison == Comparison::Less, spot)
            && slack
                .step(LANE)
                .and_then(|step| self.builder.known(step))
                .is_some_and(|step| step.abs() < 1 << 20)
        {
            let [least, most] = [-1 << 30, 1 << 30].map(|limit| self.int(limit));
            let base = self.builder.max(slack.base, least);
            let slack = Form { base: self.builder.min(base, most), ..slack };
            let (slack, zero) = (self.ramp(DType::I32, &slack), self.number(DType::I32, 0.0));
            let comparison =
                if comparison == Comparison::Less { Comparison::LessOrEqual } else { comparison };
            return self.builder.compare(comparison, DType::I32, zero, slack);
        }
        let (a, b) = (self.vector(a, spot), self.vector(b, spot));
        self.builder.compare(comparison, dtype, a, b)
    }

    /// The elements of `source` at `point`, and which of those it has.
    fn read_within(&mut self, source: Value, point: &Point) -> (Vector, Option<Vector>) {
        let mut bounds = self.unbounded(self.extents(source));
        bounds.ranges =
            (0..point.at.len()).map(|axis| self.range(&bounds, axis).map(Some)).collect();
        let (position, mask) =
            (self.flat(&point.at, &bounds.extents), self.inside(Some(&bounds), point));
        (self.read_kept(source, &position, mask), mask)
    }

    /// `source`, placed after `before`, on top of `under`.
    fn overlay(&mut self, source: Value, before: &[Size], point: &Point, under: Vector) -> Vector {
        let shifted = |(form, before): (&Form, &Size)| Form {
            base: self.offset(form.base, -before.as_constant().unwrap_or(0)),
            ..form.clone()
        };
        let at = point.at.iter().zip(before).map(shifted).collect();
        let (vector, mask) = self.read_within(source, &Point { at, lanes: point.lanes });
        mask.map_or(vector, |mask| self.builder.select(mask, vector, under))
    }

    fn concatenated(&mut self, parts: &[Value], axis: usize, point: &Point) -> Vector {
        let mut before = vec![Size::ZERO; point.at.len()];
        let zero = self.number(self.graph.dtype(parts[0]), 0.0);
        parts.iter().fold(zero, |under, part| {
            let vector = self.overlay(*part, &before, point, under);
            before[axis] = &before[axis] + &self.graph.shape(*part)[axis];
            vector
        })
    }

    /// An index outside the source gives zero.
    fn gather(&mut self, source: Value, picks: &[Pick], indices: &[Value], spot: Spot) -> Vector {
        let (point, dtype, one) = (self.point(spot), self.graph.dtype(source), self.int(1));
        let mut form = |pick: &Pick| match *pick {
            Pick::Axis(axis) => Some(point.at[axis].clone()),
            Pick::Index(index) => self
                .exact(indices[index], spot)
                .filter(|form| form.steps.iter().all(|step| step.1 == one)),
        };
        if let Some(at) = picks.iter().map(&mut form).collect() {
            return self.read_within(source, &Point { at, lanes: point.lanes }).0;
        }
        let (mut position, mut mask) = (self.number(DType::I32, 0.0), self.inside(None, &point));
        for (pick, extent) in picks.iter().zip(self.extents(source)) {
            let index = match *pick {
                Pick::Axis(axis) => self.ramp(DType::I32, &point.at[axis]),
                Pick::Index(index) => {
                    let own = self.vector(indices[index], spot);
                    self.builder.cast(self.graph.dtype(indices[index]), DType::I32, own)
                }
            };
            let extent = self.number(DType::I32, extent as f64);
            let is_inside = self.builder.compare(Comparison::Less, DType::U32, index, extent);
            mask = self.both(mask, Some(is_inside));
            position = self.builder.multiply_add(DType::I32, position, extent, index);
        }
        if is_single(self.graph, source) {
            let first = Form::uniform(self.int(0));
            return self.read_kept(source, &first, mask);
        }
        let memory = self.memory(source);
        let vector = self.builder.gather(held(dtype), memory, position, mask);
        self.restored(dtype, vector)
    }
}
