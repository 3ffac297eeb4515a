//! The operands of a call, and whether their elements overlap.

use std::ops::Range;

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
    /// A stand-in, which has no elements.
    pub const BLANK: Self = Self::empty(Element::F32, [0; 2]);

    /// `operand`, or a batch of `count` of them, in the host's memory or on a card.
    #[inline]
    pub const fn new(operand: Operand, count: Option<usize>, card: Option<usize>) -> Self {
        Self { operand, count, card, flaw: None }
    }

    /// A matrix of no elements.
    #[inline]
    pub const fn empty(element: Element, shape: [usize; 2]) -> Self {
        assert!(shape[0] == 0 || shape[1] == 0, "it must be empty");
        // SAFETY: it has no elements.
        let view = unsafe { View::new(std::ptr::null_mut(), element, shape, [1, 1]) };
        Self::new(Operand::general(view), None, None)
    }

    /// The type of its elements.
    #[inline]
    pub fn element(&self) -> Element {
        self.operand.view.element
    }

    /// The rows times the columns, of the whole batch.
    #[inline]
    pub fn size(&self) -> usize {
        let [rows, columns] = self.operand.shape();
        rows.saturating_mul(columns).saturating_mul(self.count.unwrap_or(1))
    }

    /// The addresses from its lowest byte to its highest. Operands whose spans are apart cannot overlap.
    #[inline(always)]
    pub fn span(&self) -> Range<isize> {
        let view = self.operand.memory();
        let (start, reach) = (view.start.addr() as isize, view.reach(self.count.unwrap_or(1)));
        start + reach.start..start + reach.end
    }

    /// Whether it may share memory with `other`. Blocks and interleaved parts of one array are told apart.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let views =
            [self, other].map(|argument| (argument.operand.memory(), argument.count.unwrap_or(1)));
        let (first, second) = (self.span(), other.span());
        if self.card != other.card
            || views.iter().any(|(view, count)| view.is_empty() || *count == 0)
            || first.end <= second.start
            || second.end <= first.start
        {
            return false;
        }
        let gap = second.start - first.start;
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

    /// Whether two of its elements share a place.
    #[inline(always)]
    pub(super) fn overlaps(&self) -> bool {
        let View { rows, columns, row_step, column_step, .. } = self.operand.memory();
        let is_plain = row_step == 1 && (columns == 1 || column_step >= rows as isize)
            || column_step == 1 && row_step >= columns as isize;
        (self.count.is_some() || !is_plain) && self.axes_overlap()
    }

    /// Each axis must step over all the shorter steps.
    fn axes_overlap(&self) -> bool {
        let View { rows, columns, row_step, column_step, batch_step, .. } = self.operand.memory();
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
