//! Masks as boxes, so that an access is checked at its corners and most of its vectors need no mask.

use seamweld_graph::{Binary, Comparison, DType, Op, Unary, Value};
use seamweld_kernel::{Scalar, Vector};

use super::index::{Form, LANE, Point, Spot};
use super::{Home, Lowering};

/// A mask that is true within a box.
#[derive(Clone)]
pub struct Bounds {
    /// A condition on the whole box.
    pub is_on: Scalar,
    /// For each axis, the first position and the one after the last, where those are not its ends.
    pub ranges: Vec<[Option<Scalar>; 2]>,
    pub extents: Vec<i64>,
}

impl Lowering<'_> {
    pub(super) fn unbounded(&mut self, extents: Vec<i64>) -> Bounds {
        Bounds { is_on: self.int(1), ranges: vec![[None; 2]; extents.len()], extents }
    }

    /// Narrows `bounds` to where `mask` is true, or false if `is_negated`. It fails if that is no box.
    pub(super) fn narrow(
        &mut self,
        bounds: &mut Bounds,
        mask: Value,
        spot: Spot,
        is_negated: bool,
    ) -> Option<()> {
        if let Some(Form { base, .. }) = self.form(mask, spot) {
            let condition = if is_negated { self.not(base) } else { base };
            bounds.is_on = self.builder.and(bounds.is_on, condition);
            return Some(());
        }
        let node = self.graph.node(mask);
        match (&node.op, &node.operands[..]) {
            _ if !matches!(self.home(mask), None | Some(Home::Mask(_))) => None,
            (Op::View(coordinates), &[source]) => {
                let inner = self.through(coordinates, spot);
                self.narrow(bounds, source, inner, is_negated)
            }
            (Op::Unary(Unary::Not), &[x]) => self.narrow(bounds, x, spot, !is_negated),
            (Op::Binary(binary), &[a, b])
                if *binary == if is_negated { Binary::Or } else { Binary::And } =>
            {
                self.narrow(bounds, a, spot, is_negated)
                    .and_then(|()| self.narrow(bounds, b, spot, is_negated))
            }
            (Op::Compare(order @ (Comparison::Less | Comparison::LessOrEqual)), &[a, b])
                if self.graph.dtype(a).is_signed() =>
            {
                let (low, high) = if is_negated { (b, a) } else { (a, b) };
                let slack =
                    self.slack(low, high, (*order == Comparison::Less) != is_negated, spot)?;
                self.constrain(bounds, &slack)
            }
            _ => None,
        }
    }

    /// A form that is not negative just where `low` is below `high`, or equal unless `is_strict`.
    pub(super) fn slack(
        &mut self,
        low: Value,
        high: Value,
        is_strict: bool,
        spot: Spot,
    ) -> Option<Form> {
        let is_narrow = self.narrow[low.index()] && self.narrow[high.index()];
        let [low, high] = [self.exact(low, spot)?, self.exact(high, spot)?].map(|form| {
            // Far beyond any position, so that a comparison with the greatest integer does not overflow.
            let [least, most] = [-1 << 61, 1 << 61].map(|limit| self.int(limit));
            let raised = if form.steps.is_empty() && !is_narrow {
                self.builder.max(form.base, least)
            } else {
                return form;
            };
            Form::uniform(self.builder.min(raised, most))
        });
        let slack = self.plus_times(&high, &low, -1);
        Some(Form { base: self.offset(slack.base, -i64::from(is_strict)), ..slack })
    }

    fn constrain(&mut self, bounds: &mut Bounds, slack: &Form) -> Option<()> {
        let (zero, side) = (self.int(0), |step| i64::from(step < 0) as usize);
        let [(axis, step)] = slack.steps[..] else {
            return self.assume_everywhere(slack, &bounds.extents);
        };
        let Some(step @ (1 | -1)) = self.builder.known(step) else {
            return self.assume_everywhere(slack, &bounds.extents);
        };
        let (range, extent) = (&mut bounds.ranges[axis], self.int(bounds.extents[axis]));
        let limit = if step < 0 {
            let end = self.offset(slack.base, 1);
            let end = self.builder.max(end, zero);
            self.builder.min(end, range[1].unwrap_or(extent))
        } else {
            let start = self.builder.sub(zero, slack.base);
            let start = self.builder.min(start, extent);
            self.builder.max(start, range[0].unwrap_or(zero))
        };
        range[side(step)] = Some(limit).filter(|limit| *limit != [zero, extent][side(step)]);
        Some(())
    }

    fn assume_everywhere(&mut self, slack: &Form, extents: &[i64]) -> Option<()> {
        let ([least, _], zero) = (self.extremes(slack, extents), self.int(0));
        let holds = self.at_most(zero, least);
        self.assume(holds)
    }

    /// The first position of an axis of `bounds`, and the one after the last.
    pub(super) fn range(&mut self, bounds: &Bounds, axis: usize) -> [Scalar; 2] {
        let [start, end] = bounds.ranges[axis];
        [
            start.unwrap_or_else(|| self.int(0)),
            end.unwrap_or_else(|| self.int(bounds.extents[axis])),
        ]
    }

    pub(super) fn is_whole(&mut self, bounds: &Bounds) -> Scalar {
        (0..bounds.extents.len()).fold(bounds.is_on, |all, axis| {
            let ([start, end], extent) = (self.range(bounds, axis), self.int(bounds.extents[axis]));
            let length = self.builder.sub(end, start);
            let is_full = self.builder.equal(length, extent);
            self.builder.and(all, is_full)
        })
    }

    /// The lanes of `point` that count and are within `bounds`, unless that is all.
    pub(super) fn inside(&mut self, bounds: Option<&Bounds>, point: &Point) -> Option<Vector> {
        let [zero, one, all] = [0, 1, self.attempt.lanes as i64].map(|number| self.int(number));
        let (mut first, mut end) = (zero, self.int(point.lanes as i64));
        let (mut is_on, mut others) = (bounds.map_or(one, |bounds| bounds.is_on), None);
        for (form, range) in point.at.iter().zip(bounds.iter().flat_map(|bounds| &bounds.ranges)) {
            for (is_end, limit) in [(false, range[0]), (true, range[1])] {
                let Some(limit) = limit else { continue };
                let distance = self.builder.sub(limit, form.base);
                match form.step(LANE) {
                    None => {
                        let holds = if is_end {
                            self.builder.less(form.base, limit)
                        } else {
                            self.at_most(limit, form.base)
                        };
                        is_on = self.builder.and(is_on, holds);
                    }
                    Some(step) if step == one && is_end => {
                        end = if end == all { distance } else { self.builder.min(end, distance) }
                    }
                    Some(step) if step == one => {
                        first =
                            if first == zero { distance } else { self.builder.max(first, distance) }
                    }
                    Some(_) => {
                        let (at, limit) =
                            (self.ramp(DType::I32, form), self.builder.splat(DType::I32, limit));
                        let holds = match is_end {
                            true => self.builder.compare(Comparison::Less, DType::I32, at, limit),
                            false => {
                                self.builder.compare(Comparison::LessOrEqual, DType::I32, limit, at)
                            }
                        };
                        others = self.both(others, Some(holds));
                    }
                }
            }
        }
        let end = self.builder.choose(is_on, end, zero);
        let run = ((first, end) != (zero, all)).then(|| self.builder.lanes_between(first, end));
        self.both(run, others)
    }

    pub(super) fn both(&mut self, a: Option<Vector>, b: Option<Vector>) -> Option<Vector> {
        a.zip(b).map(|(a, b)| self.builder.binary(Binary::And, DType::Bool, a, b)).or(a).or(b)
    }
}
