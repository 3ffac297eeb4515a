//! Barriers between the accesses that an instance's threads make to the caller's buffers.

use super::{Lowering, Team};
use crate::facts::is_single;
use crate::{Machine, Statement, Synchronisation};

impl Lowering<'_> {
    pub(super) fn barrier(&mut self) {
        if self.attempt.team != Team::Core {
            self.builder.barrier();
            self.touched.clear();
        }
    }

    pub(super) fn touch(&mut self, statement: &Statement) {
        let is_write = !matches!(statement, Statement::Load { .. });
        self.touched.extend(statement.access().map(|access| (access.buffer, is_write)));
    }

    /// Parts an access from earlier ones that other threads of the instance may have made to the same elements.
    pub(super) fn order(&mut self, statement: &Statement) {
        let (Some(access), Machine::Gpu { synchronisation, .. }) =
            (statement.access(), self.machine)
        else {
            return;
        };
        let (is_write, is_atomic) = (
            !matches!(statement, Statement::Load { .. }),
            matches!(statement, Statement::Atomic { .. }),
        );
        // One atomic element may be a lock, which guards every buffer.
        let is_lock = is_atomic
            && is_single(self.graph, access.offsets)
            && self.touched.iter().any(|own| own.1);
        let conflicts = |&(buffer, was_write): &(usize, bool)| {
            (buffer == access.buffer || self.variant.is_aliased) && (is_write || was_write)
        };
        let is_needed = match synchronisation {
            Synchronisation::WhereNeeded => is_lock || self.touched.iter().any(conflicts),
            Synchronisation::Own => false,
            Synchronisation::Everywhere => true,
        };
        if is_needed {
            self.barrier();
        }
        self.touch(statement);
    }
}
