//! Spares the masks of padding and concatenation where they are not needed, which is nearly everywhere. Computing
//! one takes longer than the load that it guards.

use seamweld_fuse::{Affine, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::{Scalar, Vector};

use super::Tile;
use crate::axes;

/// Variables that are yet to move from where they are bound, each with how many positions it takes.
pub(super) type Reach<'r> = &'r [(Variable, Size)];

impl Tile<'_> {
    /// The conditions under `roots` that are likely to stay settled throughout `reach`, each in the sense that it has
    /// in the middle of the work.
    pub(super) fn usual_conditions(&self, roots: &[TermId], reach: Reach) -> Vec<Affine> {
        /// Along an axis of fewer steps than this, too many touch a border.
        const FEWEST_STEPS: i64 = 3;
        let (body, symbols) = (self.body, vec![257; self.symbol_count]);
        let extent = |variable: Variable| body.extents[variable.0].evaluate(&symbols);
        let has_room = |condition: &&Affine| {
            condition.variables().iter().any(|variable| {
                let step = reach.iter().find(|(own, _)| *own == variable);
                extent(variable) / FEWEST_STEPS
                    >= step.map_or(1, |(_, step)| step.evaluate(&symbols))
            })
        };
        let as_in_the_middle = |condition: &Affine| {
            let moves =
                condition.steps().iter().map(|(variable, step)| step * (extent(*variable) / 2));
            let holds = (moves.sum::<Size>() + &condition.offset).evaluate(&symbols) >= 0;
            if holds { condition.clone() } else { condition.opposite() }
        };
        self.conditions_under(roots).iter().filter(has_room).map(as_in_the_middle).collect()
    }

    pub(super) fn conditions_under(&self, roots: &[TermId]) -> Vec<Affine> {
        self.conditions_of_each(roots).concat()
    }

    /// The conditions of each term under `roots`.
    pub(super) fn conditions_of_each(&self, roots: &[TermId]) -> Vec<&[Affine]> {
        let terms = axes::nest_terms(self.body, roots.iter().copied());
        let unknown = terms.into_iter().filter(|id| self.scope.homes[id.0].is_none());
        unknown.map(|id| self.body.term(id).operation.conditions()).collect()
    }

    /// From here to the end of the scope, `conditions` hold in every lane.
    pub(super) fn presume(&mut self, conditions: &[Affine]) {
        self.scope.holding = [&self.scope.holding[..], conditions].concat().into();
    }

    /// Runs `body` if `is_so`, which shows that `conditions` hold.
    pub(super) fn presuming(
        &mut self,
        conditions: &[Affine],
        is_so: Scalar,
        carried: Vec<Vector>,
        body: impl FnOnce(&mut Self, Vec<Vector>) -> Vec<Vector>,
    ) -> Vec<Vector> {
        self.builder.begin_if(is_so, &carried);
        let next = self.scoped(|tile| {
            tile.presume(conditions);
            body(tile, carried)
        });
        self.builder.end_if(&next)
    }

    /// Writes `body` twice: for where `is_clear` says that `conditions` hold, and for elsewhere.
    pub(super) fn split_by(
        &mut self,
        conditions: &[Affine],
        is_clear: Scalar,
        carried: Vec<Vector>,
        mut body: impl FnMut(&mut Self, Vec<Vector>) -> Vec<Vector>,
    ) -> Vec<Vector> {
        if conditions.is_empty() {
            return body(self, carried);
        }
        let one = self.builder.int(1);
        let is_unclear = self.builder.less(is_clear, one);
        let carried = self.presuming(conditions, is_clear, carried, &mut body);
        self.presuming(&[], is_unclear, carried, body)
    }

    pub(super) fn hold_throughout(&mut self, conditions: &[Affine], reach: Reach) -> Scalar {
        let at_worst = |condition: &Affine| {
            let falls = reach
                .iter()
                .map(|(variable, length)| condition.step(*variable).minimum(0) * (length - 1));
            condition.shifted(&falls.sum())
        };
        let mut strictest: Vec<Affine> = Vec::new();
        let implies =
            |a: &Affine, b: &Affine| a.steps() == b.steps() && a.offset.is_at_most(&b.offset);
        for condition in conditions.iter().map(at_worst) {
            if !strictest.iter().any(|own| implies(own, &condition)) {
                strictest.retain(|own| !implies(&condition, own));
                strictest.push(condition);
            }
        }
        self.holds(&strictest)
    }
}
