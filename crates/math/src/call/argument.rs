//! The operands of a call, and whether their elements overlap.

use crate::{Element, Operand, View};

/// An operand of a call, or a batch of them.
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    pub(crate) operand: Operand,
    /// `None` if it is not a batch.
    pub(crate) count: Option<usize>,
    /// The number of the card that it is on, if it is on one.
    pub(crate) card: Option<usize>,
    /// What was wrong with the way it was described. The call that uses it reports that, under the operand's name.
    pub(crate) flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Flaw {
    Short { needed: usize, length: usize },
    Overlaps,
    Described(&'static str),
}

impl Argument {
    /// `operand`, or a batch of `count` of them, in the host's memory or on a card.
    pub fn new(operand: Operand, count: Option<usize>, card: Option<usize>) -> Self {
        Self { operand, count, card, flaw: None }
    }

    /// A matrix of no elements.
    pub fn empty(element: Element, shape: [usize; 2]) -> Self {
        assert!(shape.contains(&0), "it must be empty");
        // SAFETY: it has no elements.
        Self::new(
            unsafe { View::new(std::ptr::null_mut(), element, shape, [1, 1]) }.into(),
            None,
            None,
        )
    }

    /// Whether it may share memory with `other`. Blocks and interleaved parts of one array are told apart.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let views =
            [self, other].map(|argument| (argument.operand.memory(), argument.count.unwrap_or(1)));
        if self.card != other.card
            || views.iter().any(|(view, count)| view.is_empty() || *count == 0)
        {
            return false;
        }
        let [first, second] =
            views.map(|(view, count)| (view.start.addr() as isize, view.reach(count)));
        let gap = (second.0 + second.1.start) - (first.0 + first.1.start);
        if gap >= first.1.len() as isize || -gap >= second.1.len() as isize {
            return false;
        }
        let axes = views.map(|(view, count)| {
            [(view.rows, view.row_step), (view.columns, view.column_step), (count, view.batch_step)]
                .map(|(length, step)| {
                    (length as isize - 1, step.abs() * view.element.bytes() as isize)
                })
        });
        // Modulo a step, each lies within a window. If the windows are apart, so are they.
        let are_apart_by = |period: isize| {
            let [own, others] = [0, 1].map(|side| {
                let reaches = axes[side]
                    .iter()
                    .filter(|(_, step)| step % period != 0)
                    .map(|(last, step)| last * step);
                reaches.sum::<isize>() + views[side].0.element.bytes() as isize
            });
            (own..=period - others).contains(&gap.rem_euclid(period))
        };
        let mut steps = axes.as_flattened().iter().map(|&(_, step)| step).filter(|&step| step > 0);
        !steps.any(are_apart_by)
    }

    /// Whether two of its elements share a place. Each axis must step over all the shorter steps.
    pub(super) fn overlaps(&self) -> bool {
        let View { rows, columns, row_step, column_step, batch_step, .. } = self.operand.memory();
        if self.count.is_none() && row_step == 1 && (columns == 1 || column_step >= rows as isize) {
            return false;
        }
        let mut axes =
            [(row_step, rows), (column_step, columns), (batch_step, self.count.unwrap_or(1))];
        axes.sort_unstable_by_key(|(step, _)| step.unsigned_abs());
        let reach = |reach: usize, &(step, length): &(isize, usize)| {
            (length == 1 || step.unsigned_abs() > reach)
                .then(|| reach + step.unsigned_abs() * (length - 1))
        };
        axes.iter().all(|&(_, length)| length > 0) && axes.iter().try_fold(0, reach).is_none()
    }
}
