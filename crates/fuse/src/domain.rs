//! The loop variables of a group while it grows.
//!
//! A reshape is never a division in a kernel. Where a coordinate has to be taken apart, the variables
//! in it are split into an outer and an inner one, so every address stays affine; where that cannot be
//! done, the caller stores the reshape's operand instead.

use seamweld_graph::{Guards, Size};

use crate::{Affine, Variable, Variables};

/// Splits and lookups stop here, which leaves room for the axes of a few more nodes.
const VARIABLE_BUDGET: usize = 48;

#[derive(Clone, Copy)]
enum Kind {
    Loop,
    /// Replaced by `outer × extent(inner) + inner`.
    Split {
        outer: Variable,
        inner: Variable,
    },
    /// A position read from a tensor, which varies with these loop variables.
    Lookup(Variables),
}

#[derive(Clone, Default)]
pub(crate) struct Domain {
    extents: Vec<Size>,
    kinds: Vec<Kind>,
}

impl Domain {
    /// New variables for the axes of `shape`, with the coordinates that they give. An axis of one
    /// element needs no variable.
    pub fn axes(&mut self, shape: &[Size]) -> (Vec<Variable>, Vec<Affine>) {
        let mut variables = Vec::new();
        let mut coordinates = vec![Affine::default(); shape.len()];
        for (extent, coordinate) in
            shape.iter().zip(&mut coordinates).filter(|(extent, _)| !extent.is(1))
        {
            let variable = self.add(extent.clone(), Kind::Loop);
            variables.push(variable);
            *coordinate = variable.into();
        }
        (variables, coordinates)
    }

    /// A variable for a position below `extent` that is read from a tensor at `at`.
    pub fn lookup(&mut self, extent: Size, at: &[Affine]) -> Variable {
        self.add(extent, Kind::Lookup(self.loops_in(at)))
    }

    fn add(&mut self, extent: Size, kind: Kind) -> Variable {
        self.extents.push(extent);
        self.kinds.push(kind);
        Variable(self.kinds.len() - 1)
    }

    pub fn has_room(&self) -> bool {
        self.kinds.len() < VARIABLE_BUDGET
    }

    pub fn extents(&self) -> &[Size] {
        &self.extents
    }

    pub fn count(&self, variables: Variables) -> Size {
        variables.iter().map(|variable| &self.extents[variable.0]).product()
    }

    pub fn is_lookup(&self, variable: Variable) -> bool {
        matches!(self.kinds[variable.0], Kind::Lookup(_))
    }

    pub fn has_lookups(&self, at: &[Affine]) -> bool {
        at.iter().flat_map(Affine::steps).any(|(variable, _)| self.is_lookup(*variable))
    }

    /// `variables` with each split one replaced, in place, by its parts.
    pub fn leaves(&self, variables: &[Variable]) -> Vec<Variable> {
        let mut leaves = Vec::new();
        let mut pending: Vec<_> = variables.iter().rev().copied().collect();
        while let Some(variable) = pending.pop() {
            match self.kinds[variable.0] {
                Kind::Split { outer, inner } => pending.extend([inner, outer]),
                _ => leaves.push(variable),
            }
        }
        leaves
    }

    /// The unsplit loop variables that `at` varies with, directly or through lookups.
    pub fn loops_in(&self, at: &[Affine]) -> Variables {
        at.iter().flat_map(Affine::steps).map(|(variable, _)| self.loops_of(*variable)).collect()
    }

    pub fn loops_of(&self, variable: Variable) -> Variables {
        match self.kinds[variable.0] {
            Kind::Loop => variable.into(),
            Kind::Split { outer, inner } => self.loops_of(outer) | self.loops_of(inner),
            Kind::Lookup(sources) => sources.iter().map(|source| self.loops_of(source)).collect(),
        }
    }

    /// Rewrites `affine` in terms of unsplit variables.
    pub fn resolve(&self, affine: &mut Affine) {
        let first_split = |affine: &Affine| {
            affine.steps().iter().find_map(|(variable, step)| match self.kinds[variable.0] {
                Kind::Split { outer, inner } => Some((*variable, step.clone(), outer, inner)),
                _ => None,
            })
        };
        while let Some((variable, step, outer, inner)) = first_split(affine) {
            affine.add_step(variable, -step.clone());
            affine.add_step(outer, &step * &self.extents[inner.0]);
            affine.add_step(inner, step);
        }
    }

    /// The lowest and highest values of `affine`.
    pub fn range(&self, affine: &Affine, guards: &mut Guards) -> (Size, Size) {
        let (mut lowest, mut highest) = (affine.offset.clone(), affine.offset.clone());
        for (variable, step) in affine.steps() {
            let end = if guards.less(step, &Size::ZERO) { &mut lowest } else { &mut highest };
            *end = &*end + step * (&self.extents[variable.0] - 1);
        }
        (lowest, highest)
    }

    /// Whether `at` visits every element of `shape` exactly once, given that it stays in range.
    pub fn covers(&self, at: &[Affine], shape: &[Size]) -> bool {
        self.dense_shape(at).is_some_and(|own| own == shape)
    }

    /// The box that `at` runs through, if it visits each point of one exactly once.
    pub fn dense_shape(&self, at: &[Affine]) -> Option<Vec<Size>> {
        let mut seen = Variables::default();
        let count = |coordinate: &Affine| {
            let is_fresh = !seen.meets(coordinate.variables());
            seen = seen | coordinate.variables();
            self.dense_count(coordinate).filter(|_| is_fresh)
        };
        if self.has_lookups(at) { None } else { at.iter().map(count).collect() }
    }

    /// The number of values of `coordinate`, if its steps are the place values of a mixed radix.
    fn dense_count(&self, coordinate: &Affine) -> Option<Size> {
        let mut count = Size::ONE;
        let mut remaining = coordinate.steps().to_vec();
        while !remaining.is_empty() {
            let next =
                remaining.iter().position(|(_, step)| *step == count || (step + &count).is(0))?;
            count = count * &self.extents[remaining.swap_remove(next).0.0];
        }
        Some(count)
    }

    /// The coordinates in shape `to` of the element that has coordinates `at` in shape `from`.
    pub fn reshape(
        &mut self,
        at: &[Affine],
        from: &[Size],
        to: &[Size],
        guards: &mut Guards,
    ) -> Option<Vec<Affine>> {
        let mut coordinates = vec![Affine::default(); to.len()];
        let (mut from_axes, mut to_axes) = (wide_axes(from), wide_axes(to));
        // Runs of axes with equal products are independent. Taking them one at a time keeps an axis that
        // is merely carried over from needing a range, which it may not have inside a pad.
        while let Some(first) = to_axes.pop() {
            let mut run = vec![first];
            let (mut position, mut from_count, mut to_count) =
                (Affine::default(), Size::ONE, to[first].clone());
            while from_count != to_count || to_axes.is_empty() {
                let from_is_ahead =
                    from_count != to_count && from_count.exact_div(&to_count).is_some();
                if let Some(axis) = from_axes.pop_if(|_| !from_is_ahead || to_axes.is_empty()) {
                    position.add_scaled(&at[axis], &from_count);
                    from_count = from_count * &from[axis];
                } else if let Some(axis) = to_axes.pop() {
                    to_count = to_count * &to[axis];
                    run.push(axis);
                } else {
                    break;
                }
            }
            let outermost = run.pop()?;
            for axis in run {
                (position, coordinates[axis]) = self.divide(position, &to[axis], guards)?;
            }
            coordinates[outermost] = position;
        }
        coordinates.iter_mut().for_each(|coordinate| self.resolve(coordinate));
        Some(coordinates)
    }

    /// The quotient and remainder of `position` by `divisor`, if splitting variables makes both affine.
    fn divide(
        &mut self,
        mut position: Affine,
        divisor: &Size,
        guards: &mut Guards,
    ) -> Option<(Affine, Affine)> {
        self.resolve(&mut position);
        for (variable, step) in position.clone().steps() {
            // The sign of a step such as `length - 1` shows only in the guards.
            let magnitude =
                if guards.less(step, &Size::ZERO) { -step.clone() } else { step.clone() };
            self.split_at_multiple(*variable, &magnitude, divisor);
        }
        self.resolve(&mut position);
        let whole = match (position.offset.as_constant(), divisor.as_constant()) {
            (Some(offset), Some(divisor)) => offset.div_euclid(divisor).into(),
            _ => position.offset.exact_div(divisor).unwrap_or_default(),
        };
        let mut remainder = Affine::constant(&position.offset - &whole * divisor);
        let mut quotient = Affine::constant(whole);
        for (variable, step) in position.steps() {
            match step.exact_div(divisor) {
                Some(step) => quotient.add_step(*variable, step),
                None => remainder.add_step(*variable, step.clone()),
            }
        }
        let (lowest, highest) = self.range(&remainder, guards);
        (guards.at_most(&Size::ZERO, &lowest) && guards.less(&highest, divisor))
            .then_some((quotient, remainder))
    }

    /// Splits `variable` where `variable × step` reaches `divisor`, if that falls on a factor of its extent.
    fn split_at_multiple(&mut self, variable: Variable, step: &Size, divisor: &Size) {
        if matches!(self.kinds[variable.0], Kind::Loop)
            && self.has_room()
            && let Some(inner_extent) = divisor.exact_div(step).filter(|extent| !extent.is(1))
            && let Some(outer_extent) =
                self.extents[variable.0].exact_div(&inner_extent).filter(|extent| !extent.is(1))
        {
            let (outer, inner) =
                (self.add(outer_extent, Kind::Loop), self.add(inner_extent, Kind::Loop));
            self.kinds[variable.0] = Kind::Split { outer, inner };
        }
    }
}

/// The axes that may hold more than one element.
pub(crate) fn wide_axes(shape: &[Size]) -> Vec<usize> {
    (0..shape.len()).filter(|&axis| !shape[axis].is(1)).collect()
}
