//! Finds what decides whether the checks of a launch pass, so that a later launch like it needs none.

use crate::program::flatten;
use crate::{Access, Parameter, Program, Statement};

impl Program {
    /// For each value, whether it follows from the grid, the deciders and the numbers of trips alone.
    pub(crate) fn decided(&self) -> Vec<bool> {
        let mut decided = vec![false; self.graph.len()];
        let deciders =
            self.parameters.iter().zip(self.deciders().unwrap_or_default()).filter(|own| own.1);
        let trips = self.loops().map(|inner| inner.trip);
        for given in deciders.map(|own| own.0.value).chain(self.ids).chain(self.counts).chain(trips)
        {
            decided[given.index()] = true;
        }
        for value in self.graph.values().filter(|value| !self.graph.node(*value).op.is_given()) {
            decided[value.index()] =
                self.graph.node(value).operands.iter().all(|own| decided[own.index()]);
        }
        decided
    }

    /// For each parameter, whether its value or size has a part in which checks pass. If those and the grid are as
    /// in a launch that passed, so will this one. There is no answer if what is in memory has a part too.
    pub fn deciders(&self) -> Option<Vec<bool>> {
        let (statements, mut wanted) = (flatten(&self.body), Vec::new());
        for statement in &statements {
            match statement {
                Statement::Assert { condition, .. } => wanted.push(*condition),
                Statement::Loop(inner) => wanted.push(inner.trips?),
                _ => wanted.extend(statement.access().into_iter().flat_map(Access::operands)),
            }
        }

        let mut carries = Vec::from_iter(self.loops().flat_map(|inner| &inner.carries));
        let needed = loop {
            let (needed, count) = (self.graph.needed_for(&wanted, |_| false), wanted.len());
            let reached = carries
                .extract_if(.., |own| needed[own.inner.index()] || needed[own.result.index()]);
            wanted.extend(reached.flat_map(|own| [own.initial, own.next]));
            if wanted.len() == count {
                break needed;
            }
        };
        let is_read = |statement: &&Statement| match statement {
            Statement::Load { result, .. } | Statement::Atomic { result, .. } => {
                needed[result.index()]
            }
            _ => false,
        };
        let decides =
            |parameter: &Parameter| parameter.shape.is_some() || needed[parameter.value.index()];
        (!statements.iter().any(is_read)).then(|| self.parameters.iter().map(decides).collect())
    }
}
