//! Checks the scopes that a user wants as super kernels against a graph.

use seamweld_graph::{Graph, Op};

use crate::staged::Course;
use crate::{Error, Result, Scope, Weaving};

pub(crate) fn check_names(graph: &Graph, weaving: &Weaving) -> Result<()> {
    match weaving
        .scopes
        .iter()
        .find(|scope| !graph.values().any(|value| scope.holds(&graph.node(value).origin)))
    {
        Some(scope) => {
            Err(Error::invalid(format!("the scope '{}' holds no node of the model", scope.name)))
        }
        None => Ok(()),
    }
}

pub(crate) fn check_unsplit(course: &Course, weaving: &Weaving) -> Result<()> {
    // Stages share their constants and views, which launch nothing.
    let works_in = |graph: &Graph, scope: &Scope| {
        let mut nodes = graph.values().map(|value| graph.node(value));
        nodes.any(|node| {
            scope.holds(&node.origin)
                && !node.operands.is_empty()
                && !matches!(node.op, Op::View(_) | Op::Reshape)
        })
    };
    let is_split = |scope: &&Scope| {
        course.units(0).iter().filter(|unit| works_in(&unit.graph, scope)).count() > 1
    };
    match weaving.scopes.iter().filter(|scope| scope.is_strict).find(is_split) {
        Some(Scope { name, .. }) => Err(Error::invalid(format!(
            "the strict scope '{name}' has to be split: it holds a loop, or a shape or branch that depends on data"
        ))),
        None => Ok(()),
    }
}
