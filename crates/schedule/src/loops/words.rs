//! Moves narrow elements a word at a time. Each would otherwise take a lane of 32 bits.

use seamweld_fuse::{Access, Affine, Body, Nest, Operation, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::{DType, Literal};

use crate::terms::stored_terms;

const WORD: DType = DType::U32;

/// How a group's elements make words: so many neighbours along one variable.
struct Words {
    along: Variable,
    elements: i64,
}

/// `body` in words, if it only moves elements and never parts those of one word.
pub(super) fn in_words(body: &Body) -> Option<Body> {
    let (Nest::Rows { outer, inner }, first) = (&body.nest, body.stores.first()?) else {
        return None;
    };
    let dtype = body.term(first.value).dtype;
    if !inner.is_empty() || dtype.bytes() >= WORD.bytes() || dtype == DType::Bool {
        return None;
    }
    let along = *outer.iter().find(|variable| first.access.at.step(**variable).is(1))?;
    let words = Words { along, elements: (WORD.bytes() / dtype.bytes()) as i64 };
    let is_choice = |id: TermId| body.term(id).operation == Operation::Select;
    let moved = body.reachable(body.stores.iter().map(|store| store.value), is_choice);
    let is_apart = |id: &TermId| {
        let term = body.term(*id);
        !term.variables.contains(along) && !term.operands.iter().any(|own| moved.contains(own))
    };
    if !stored_terms(body).iter().all(|id| moved.contains(id) || is_apart(id)) {
        return None;
    }

    let mut body = body.clone();
    body.extents[along.0] = words.count(&body.extents[along.0])?;
    for id in moved {
        let term = &mut body.terms[id.0];
        match &mut term.operation {
            Operation::Within(conditions) => {
                words.rewrite_conditions(conditions)?;
                continue;
            }
            _ if term.dtype != dtype => return None,
            Operation::Load { access, conditions, .. } => {
                words.rewrite_access(access)?;
                words.rewrite_conditions(conditions)?;
            }
            Operation::Literal(literal) => *literal = repeated(*literal),
            Operation::Select => {}
            _ => return None,
        }
        term.dtype = WORD;
    }
    for store in &mut body.stores {
        words.rewrite_access(&mut store.access).filter(|()| store.combiner.is_none())?;
    }
    Some(body)
}

fn repeated(element: Literal) -> Literal {
    let shifts = (0..WORD.bytes()).step_by(element.dtype.bytes());
    Literal { dtype: WORD, bits: shifts.map(|bytes| element.bits << (8 * bytes)).sum() }
}

impl Words {
    fn count(&self, elements: &Size) -> Option<Size> {
        elements.exact_div(&self.elements.into())
    }

    /// `at` in words, if it starts one wherever the variable does.
    fn position(&self, at: &Affine) -> Option<Affine> {
        let mut words = Affine::constant(self.count(&at.offset)?);
        for (variable, step) in at.steps() {
            let step = if *variable == self.along { step.clone() } else { self.count(step)? };
            words.add_step(*variable, step);
        }
        at.step(self.along).is(1).then_some(words)
    }

    fn rewrite_access(&self, access: &mut Access) -> Option<()> {
        access.at = self.position(&access.at)?;
        access.lookups.iter_mut().try_for_each(|(_, step)| self.count(step).map(|own| *step = own))
    }

    fn rewrite_conditions(&self, conditions: &mut [Affine]) -> Option<()> {
        for condition in conditions.iter_mut().filter(|own| !own.step(self.along).is(0)) {
            // One that falls along the variable is the opposite of one that rises.
            let falling = || self.position(&condition.opposite()).map(|own| own.opposite());
            *condition = self.position(condition).or_else(falling)?;
        }
        Some(())
    }
}
