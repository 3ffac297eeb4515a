//! Integers as affine forms.
//!
//! A form is taken at a point, whose coordinates are forms themselves: of the lane for one vector, or of every axis
//! for a whole block. Narrow integers wrap where they are widened or compared, but only as a whole form: one that
//! passes the end of its type within a block goes on counting.

use std::rc::Rc;

use seamweld_graph::{Binary, Comparison, Coordinate, DType, Op, Unary, Value};
use seamweld_kernel::{Scalar, Vector};

use super::{Home, Lowering};

/// The variable that counts a vector's lanes. The others are the axes of a block.
pub const LANE: usize = usize::MAX;
/// No stride of a valid access is longer, and sums of such strides cannot overflow.
const LONGEST_STEP: i64 = 1 << 38;

/// A base plus a step for each variable that it depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form {
    pub base: Scalar,
    pub steps: Vec<(usize, Scalar)>,
}

/// The elements of a value that one vector holds, or all those of a block.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Point {
    pub at: Vec<Form>,
    /// How many lanes count, if the coordinates depend on the lane.
    pub lanes: usize,
}

/// The number of a point.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Spot(usize);

impl Form {
    pub(super) fn uniform(base: Scalar) -> Self {
        Self { base, steps: Vec::new() }
    }

    pub(super) fn step(&self, variable: usize) -> Option<Scalar> {
        self.steps.iter().find(|(own, _)| *own == variable).map(|(_, step)| *step)
    }

    fn scalar(&self) -> Option<Scalar> {
        self.steps.is_empty().then_some(self.base)
    }
}

impl Lowering<'_> {
    pub(super) fn spot(&mut self, mut point: Point) -> Spot {
        if point.at.iter().all(|form| form.step(LANE).is_none()) {
            point.lanes = self.attempt.lanes;
        }
        if let Some(spot) = self.spots.get(&point) {
            return *spot;
        }
        let (spot, point) = (Spot(self.points.len()), Rc::new(point));
        self.points.push(point.clone());
        self.spots.insert(point, spot);
        spot
    }

    pub(super) fn point(&self, spot: Spot) -> Rc<Point> {
        self.points[spot.0].clone()
    }

    pub(super) fn origin(&mut self, rank: usize) -> Spot {
        let at = vec![Form::uniform(self.int(0)); rank];
        self.spot(Point { at, lanes: 0 })
    }

    /// All the elements of a block.
    pub(super) fn everywhere(&mut self, extents: &[i64]) -> Spot {
        let (base, one) = (self.int(0), self.int(1));
        let along = |axis: usize| Form {
            base,
            steps: Vec::from_iter((extents[axis] > 1).then_some((axis, one))),
        };
        self.spot(Point { at: (0..extents.len()).map(along).collect(), lanes: 0 })
    }

    /// Where a view reads its operand.
    pub(super) fn through(&mut self, coordinates: &[Coordinate], spot: Spot) -> Spot {
        let point = self.point(spot);
        let along = |coordinate: &Coordinate| {
            let start = Form::uniform(self.int(coordinate.offset.as_constant().unwrap_or(0)));
            coordinate
                .terms
                .iter()
                .fold(start, |sum, &(axis, step)| self.plus_times(&sum, &point.at[axis], step))
        };
        let at = coordinates.iter().map(along).collect();
        self.spot(Point { at, lanes: point.lanes })
    }

    /// `a + b * factor`.
    pub(super) fn plus_scaled(&mut self, a: &Form, b: &Form, factor: Scalar) -> Form {
        let is_minus = self.builder.known(factor) == Some(-1);
        let zero = self.int(0);
        let mut combine = |a: Scalar, b: Scalar| match is_minus {
            true => self.builder.sub(a, b),
            false => {
                let product = self.builder.mul(b, factor);
                self.builder.add(a, product)
            }
        };
        let mut sum = Form { base: combine(a.base, b.base), steps: a.steps.clone() };
        for &(variable, step) in &b.steps {
            sum.steps.retain(|(own, _)| *own != variable);
            sum.steps.push((variable, combine(a.step(variable).unwrap_or(zero), step)));
        }
        sum.steps.retain(|(_, step)| *step != zero);
        sum
    }

    pub(super) fn plus_times(&mut self, a: &Form, b: &Form, factor: i64) -> Form {
        let factor = self.int(factor);
        self.plus_scaled(a, b, factor)
    }

    /// The row-major position of `at`.
    pub(super) fn flat(&mut self, at: &[Form], extents: &[i64]) -> Form {
        let (mut sum, mut stride) = (Form::uniform(self.int(0)), 1);
        for (form, extent) in at.iter().zip(extents).rev() {
            sum = self.plus_times(&sum, form, stride);
            stride *= extent;
        }
        sum
    }

    /// The row-major position of `point`, and which of its lanes count.
    pub(super) fn locate(&mut self, point: &Point, extents: &[i64]) -> (Form, Option<Vector>) {
        (self.flat(&point.at, extents), self.inside(None, point))
    }

    pub(super) fn offset(&mut self, scalar: Scalar, by: i64) -> Scalar {
        let by = self.int(by);
        self.builder.add(scalar, by)
    }

    pub(super) fn not(&mut self, condition: Scalar) -> Scalar {
        let zero = self.int(0);
        self.builder.equal(condition, zero)
    }

    pub(super) fn at_most(&mut self, a: Scalar, b: Scalar) -> Scalar {
        let is_above = self.builder.less(b, a);
        self.not(is_above)
    }

    /// The condition `0 <= x < end`.
    pub(super) fn is_within(&mut self, x: Scalar, end: Scalar) -> Scalar {
        let before = self.int(-1);
        let (above, below) = (self.builder.less(before, x), self.builder.less(x, end));
        self.builder.and(above, below)
    }

    /// `rest`, which is between zero and `limit` already. Saying so keeps its interval small.
    pub(super) fn confined(&mut self, rest: Scalar, limit: Scalar) -> Scalar {
        let zero = self.int(0);
        let raised = self.builder.max(rest, zero);
        self.builder.min(raised, limit)
    }

    /// The least and the greatest that `steps` add over `counts` positions each, or bounds beyond any buffer.
    pub(super) fn reach(
        &mut self,
        steps: impl IntoIterator<Item = (Scalar, Scalar)>,
    ) -> [Scalar; 2] {
        let [zero, lowest, highest] =
            [0, -LONGEST_STEP, LONGEST_STEP].map(|number| self.int(number));
        let mut reach = [zero; 2];
        for (step, count) in steps {
            let (raised, last) = (self.builder.max(step, lowest), self.offset(count, -1));
            let step = self.builder.min(raised, highest);
            let [down, up] = [self.builder.min(step, zero), self.builder.max(step, zero)];
            for (sum, step) in reach.iter_mut().zip([down, up]) {
                let span = self.builder.mul(step, last);
                *sum = self.builder.add(*sum, span);
            }
        }
        reach
    }

    /// The least and the greatest value of a form over a block.
    pub(super) fn extremes(&mut self, form: &Form, extents: &[i64]) -> [Scalar; 2] {
        let steps =
            Vec::from_iter(form.steps.iter().map(|&(axis, step)| (step, self.int(extents[axis]))));
        self.reach(steps).map(|reach| self.builder.add(form.base, reach))
    }

    pub(super) fn assume(&mut self, condition: Scalar) -> Option<()> {
        let assumed = self.assumption.filter(|_| self.builder.known(condition) != Some(0))?;
        self.assumption = Some(self.builder.and(assumed, condition));
        Some(())
    }

    /// The one element of `value`, an integer or a truth.
    pub(super) fn scalar(&mut self, value: Value) -> Scalar {
        let spot = self.origin(self.graph.rank(value));
        self.exact(value, spot).expect("one integer has a form").base
    }

    /// The form of `value` with its base in the range of its type.
    pub(super) fn exact(&mut self, value: Value, spot: Spot) -> Option<Form> {
        let (form, mut source) = (self.form(value, spot)?, value);
        while let (Op::View(_), None) = (&self.graph.node(source).op, self.home(source)) {
            source = self.graph.node(source).operands[0];
        }
        let may_leave = matches!(
            self.graph.node(source).op,
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::ShiftLeft) | Op::Unary(_)
        );
        Some(if may_leave { self.wrapped(form, value) } else { form })
    }

    fn wrapped(&mut self, form: Form, value: Value) -> Form {
        let dtype = self.graph.dtype(value);
        if dtype.bytes() == 8
            || dtype == DType::Bool
            || dtype == DType::I32 && self.narrow[value.index()]
        {
            return form;
        }
        let bits = 8 * dtype.bytes();
        let (half, all) = (i64::from(dtype.is_signed()) << (bits - 1), self.int((1 << bits) - 1));
        let raised = self.offset(form.base, half);
        let low = self.builder.and(raised, all);
        let lowered = self.offset(low, -half);
        // The builder would move the constant into the displacement of every access, where it does not fit.
        let least = self.int(-half);
        Form { base: self.builder.max(lowered, least), ..form }
    }

    pub(super) fn form(&mut self, value: Value, spot: Spot) -> Option<Form> {
        if self.graph.dtype(value).is_float() {
            return None;
        }
        if let Some(known) =
            self.scopes.iter().rev().find_map(|scope| scope.forms.get(&(value, spot)))
        {
            return known.clone();
        }
        let form = match self.home(value) {
            Some(&Home::Scalar(scalar)) => Some(Form::uniform(scalar)),
            Some(Home::Mask(_)) | None => self.derive(value, spot),
            Some(_) => None,
        };
        let form = form.or_else(|| {
            self.point(spot).at.iter().all(|own| own.steps.is_empty()).then(|| {
                let (assumption, dtype) = (self.assumption.take(), self.graph.dtype(value));
                let vector = self.vector(value, spot);
                self.assumption = assumption;
                if self.narrow[value.index()] && dtype != DType::Bool {
                    self.obstacle = Some("an index comes from a vector");
                }
                Form::uniform(if dtype == DType::Bool {
                    self.builder.any(vector)
                } else {
                    self.builder.first_lane(dtype, vector)
                })
            })
        });
        self.scope().forms.insert((value, spot), form.clone());
        form
    }

    pub(super) fn derive(&mut self, value: Value, spot: Spot) -> Option<Form> {
        let node = self.graph.node(value);
        let zero = Form::uniform(self.int(0));
        match (&node.op, &node.operands[..]) {
            (Op::Literal(literal), _) => Some(Form::uniform(self.int(literal.to_i64()))),
            (Op::Size(size), _) => Some(Form::uniform(self.int(size.as_constant()?))),
            (Op::Iota, _) => Some(self.point(spot).at[0].clone()),
            (Op::View(coordinates), &[source]) => {
                let inner = self.through(coordinates, spot);
                self.form(source, inner)
            }
            (Op::Cast | Op::Bitcast, &[source]) if node.dtype != DType::Bool => {
                let (from, form) = (self.graph.dtype(source), self.exact(source, spot)?);
                let is_kept = from.bytes() < node.dtype.bytes() && node.dtype.is_signed();
                // A short range would wrap within a block, which no form does.
                let is_long =
                    [from, node.dtype].iter().all(|own| own.is_signed() && own.bytes() >= 4);
                (form.steps.is_empty() || is_long)
                    .then(|| if is_kept { form } else { self.wrapped(form, value) })
            }
            (Op::Unary(Unary::Neg), &[x]) => {
                self.form(x, spot).map(|x| self.plus_times(&zero, &x, -1))
            }
            (Op::Unary(Unary::Not), &[x]) if node.dtype == DType::Bool => {
                self.form(x, spot)?.scalar().map(|x| Form::uniform(self.not(x)))
            }
            (
                Op::Binary(binary @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::ShiftLeft)),
                &[a, b],
            ) => {
                let (a, b) = (self.form(a, spot)?, self.form(b, spot)?);
                Some(match (binary, a.scalar(), b.scalar()) {
                    (Binary::Add, ..) => self.plus_times(&a, &b, 1),
                    (Binary::Sub, ..) => self.plus_times(&a, &b, -1),
                    (Binary::Mul, _, Some(factor)) => self.plus_scaled(&zero, &a, factor),
                    (Binary::Mul, Some(factor), _) => self.plus_scaled(&zero, &b, factor),
                    (Binary::ShiftLeft, _, Some(count))
                        if let Some(count @ 0..63) = self.builder.known(count) =>
                    {
                        self.plus_times(&zero, &a, 1 << count)
                    }
                    _ => return None,
                })
            }
            (Op::Binary(binary), &[a, b]) => {
                let (a, b) = (self.exact(a, spot)?, self.exact(b, spot)?.scalar()?);
                match a.scalar() {
                    Some(a) => self.combined(*binary, node.dtype, a, b).map(Form::uniform),
                    None => self.divided(*binary, a, b),
                }
            }
            (Op::Compare(comparison), &[a, b]) if self.graph.dtype(a) != DType::U64 => {
                let (a, b) = (self.exact(a, spot)?.scalar()?, self.exact(b, spot)?.scalar()?);
                let is_equal = self.builder.equal(a, b);
                Some(Form::uniform(match comparison {
                    Comparison::Equal => is_equal,
                    Comparison::NotEqual => self.not(is_equal),
                    Comparison::Less => self.builder.less(a, b),
                    Comparison::LessOrEqual => self.at_most(a, b),
                }))
            }
            (Op::Select, &[condition, a, b]) => self.chosen(condition, a, b, spot),
            _ => None,
        }
    }

    fn chosen(&mut self, condition: Value, a: Value, b: Value, spot: Spot) -> Option<Form> {
        let a = self.exact(a, spot)?;
        let Some(condition) = self.form(condition, spot).and_then(|own| own.scalar()) else {
            let mut bounds = self.assumption.map(|_| self.unbounded(self.block.clone()))?;
            self.narrow(&mut bounds, condition, spot, false)?;
            let is_whole = self.is_whole(&bounds);
            return self.assume(is_whole).map(|()| a);
        };
        let b = self.exact(b, spot).filter(|b| b.steps == a.steps)?;
        Some(Form { base: self.builder.choose(condition, a.base, b.base), ..a })
    }

    /// A quotient or a remainder, on the assumption that the whole block has one quotient.
    fn divided(&mut self, binary: Binary, a: Form, divisor: Scalar) -> Option<Form> {
        self.assumption.filter(|_| matches!(binary, Binary::Div | Binary::Rem))?;
        let (zero, spread) = (self.int(0), Form { base: self.int(0), ..a.clone() });
        let [down, up] = self.extremes(&spread, &self.block.clone());
        let width = self.builder.sub(up, down);
        let (has_room, is_positive) =
            (self.builder.less(width, divisor), self.at_most(zero, a.base));
        let [dividend, modulus] = [a.base, divisor].map(|own| self.builder.max(own, zero));
        let (quotient, rest) =
            (self.builder.div(dividend, modulus), self.builder.rem(dividend, modulus));
        let rest = self.confined(rest, modulus);
        for end in [down, up] {
            let end = self.builder.add(rest, end);
            let is_inside = self.is_within(end, divisor);
            self.assume(is_inside)?;
        }
        self.assume(has_room).and_then(|()| self.assume(is_positive))?;
        Some(if binary == Binary::Div { Form::uniform(quotient) } else { Form { base: rest, ..a } })
    }

    fn combined(&mut self, binary: Binary, dtype: DType, a: Scalar, b: Scalar) -> Option<Scalar> {
        let (builder, is_ordered) = (&mut self.builder, dtype != DType::U64);
        Some(match binary {
            Binary::And => builder.and(a, b),
            Binary::Or => builder.or(a, b),
            Binary::Xor => builder.xor(a, b),
            Binary::Min if is_ordered => builder.min(a, b),
            Binary::Max if is_ordered => builder.max(a, b),
            Binary::ShiftRight
                if !dtype.is_signed()
                    && let Some(count @ 0..63) = builder.known(b) =>
            {
                let power = builder.int(1 << count);
                builder.div(a, power)
            }
            Binary::Div | Binary::Rem if is_ordered => {
                let zero = builder.int(0);
                let [(a_sign, x), (b_sign, y)] = [a, b].map(|own| {
                    let (negated, raised) = (builder.sub(zero, own), builder.max(own, zero));
                    (builder.less(own, zero), builder.max(raised, negated))
                });
                let (magnitude, is_positive) = if binary == Binary::Div {
                    (builder.div(x, y), builder.equal(a_sign, b_sign))
                } else {
                    let rest = builder.rem(x, y);
                    (self.confined(rest, y), self.not(a_sign))
                };
                let negated = self.builder.sub(zero, magnitude);
                self.builder.choose(is_positive, magnitude, negated)
            }
            _ => return None,
        })
    }

    /// A form of the lane, as a vector.
    pub(super) fn ramp(&mut self, dtype: DType, form: &Form) -> Vector {
        let base = self.builder.splat(dtype, form.base);
        let Some(step) = form.step(LANE) else { return base };
        let (lanes, step) = (self.builder.lane_indices(dtype), self.builder.splat(dtype, step));
        self.builder.multiply_add(dtype, lanes, step, base)
    }
}
