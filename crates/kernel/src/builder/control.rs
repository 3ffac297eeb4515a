//! Loops, conditions, checks and the order of instructions.

use super::{Builder, Scalar, Vector};
use crate::ir::{Instruction, Kind, Op, Value};

/// A loop or an `if` that has begun and not ended.
#[derive(Debug)]
pub(super) struct Region {
    is_loop: bool,
    trips: Trips,
    initial: Vec<Vector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trips {
    /// The body gets a scope, which is dropped.
    Never,
    /// The body goes straight into the enclosing scope.
    Once,
    Unknown,
}

impl Builder {
    /// `for index in (start..end).step_by(step)`. The body receives the index and the carried vectors
    /// and returns their next values; the result is their last.
    pub fn repeat(
        &mut self,
        start: Scalar,
        end: Scalar,
        step: i64,
        carried: &[Vector],
        body: impl FnOnce(&mut Builder, Scalar, &[Vector]) -> Vec<Vector>,
    ) -> Vec<Vector> {
        let (index, carried) = self.begin_loop(start, end, step, carried);
        let next = body(self, index, &carried);
        self.end_loop(&next)
    }

    /// The first half of [`repeat`](Self::repeat): returns the index and the carried vectors.
    /// A loop that is known to run once is inlined, and one that is known not to run vanishes.
    pub fn begin_loop(
        &mut self,
        start: Scalar,
        end: Scalar,
        step: i64,
        carried: &[Vector],
    ) -> (Scalar, Vec<Vector>) {
        assert!(step > 0, "a loop's step must be positive");
        let trips = match self.known_gap(start, end) {
            Some(..=0) => Trips::Never,
            Some(length) if length <= step => Trips::Once,
            _ => Trips::Unknown,
        };
        self.regions.push(Region { is_loop: true, trips, initial: carried.to_vec() });
        if trips == Trips::Once {
            return (start, carried.to_vec());
        }
        let step = i32::try_from(step).expect("a loop's step fits 32 bits");
        let head = Instruction::new(Op::Loop { step }, Kind::Scalar, &[start.0, end.0]);
        let index = self.open_region(head, carried);
        let carries = index.index() - carried.len()..index.index();
        (Scalar(index), carries.map(|position| Vector(Value::at(position))).collect())
    }

    /// The second half of [`repeat`](Self::repeat).
    pub fn end_loop(&mut self, next: &[Vector]) -> Vec<Vector> {
        self.close_region(true, next)
    }

    /// Starts a body that runs if the condition is not zero. If it does not run,
    /// [`end_if`](Self::end_if) returns `otherwise`.
    pub fn begin_if(&mut self, condition: Scalar, otherwise: &[Vector]) {
        let trips = match self.known(condition) {
            Some(0) => Trips::Never,
            Some(_) => Trips::Once,
            None => Trips::Unknown,
        };
        self.regions.push(Region { is_loop: false, trips, initial: otherwise.to_vec() });
        if trips != Trips::Once {
            self.open_region(Instruction::new(Op::If, Kind::Nothing, &[condition.0]), otherwise);
        }
    }

    /// Ends the body of an `if`, and returns `values` if it ran.
    pub fn end_if(&mut self, values: &[Vector]) -> Vec<Vector> {
        self.close_region(false, values)
    }

    /// If `ok` is zero, ends the tile with a [`Fault`](crate::Fault).
    pub fn check(&mut self, ok: Scalar, code: u32, detail: Scalar) {
        if matches!(self.known(ok), None | Some(0)) {
            self.pinned(Instruction::new(Op::Check(code), Kind::Nothing, &[ok.0, detail.0]));
        }
    }

    /// Builds `count` independent computations and takes their instructions in turns, so that one
    /// hides the latency of another. If any has a loop or an `if`, they stay one after the other.
    pub fn interleave(
        &mut self,
        count: usize,
        mut body: impl FnMut(&mut Builder, usize) -> Vector,
    ) -> Vec<Vector> {
        let first_value = self.instructions.len();
        let start = self.innermost().body.len();
        let mut streams = Vec::with_capacity(count);
        let results = (0..count).map(|stream| {
            let from = self.innermost().body.len() - start;
            let result = body(self, stream);
            streams.push(from..self.innermost().body.len() - start);
            result
        });
        let results = results.collect();
        let written = self.innermost().body.split_off(start);
        if written.iter().any(|&value| self.instruction(value).op.is_head()) {
            self.innermost().body.extend(written);
            return results;
        }
        // A later stream may share a value of an earlier one, and then has to wait for it.
        let mut pending = vec![false; self.instructions.len() - first_value];
        written.iter().for_each(|value| pending[value.index() - first_value] = true);
        while streams.iter().any(|stream| !stream.is_empty()) {
            for stream in streams.iter_mut().filter(|stream| stream.start < stream.end) {
                let value = written[stream.start];
                let waits = |input: Value| {
                    input.index().checked_sub(first_value).is_some_and(|index| pending[index])
                };
                if !self.instruction(value).inputs().any(waits) {
                    pending[value.index() - first_value] = false;
                    self.innermost().body.push(value);
                    stream.start += 1;
                }
            }
        }
        results
    }

    fn open_region(&mut self, head: Instruction, initial: &[Vector]) -> Value {
        self.open_scope(head.op != Op::If);
        for &vector in initial {
            self.pinned(Instruction::new(Op::Carry, self.kind(vector), &[vector.0]));
        }
        self.pinned(head)
    }

    fn close_region(&mut self, is_loop: bool, next: &[Vector]) -> Vec<Vector> {
        let region = self.regions.pop().filter(|region| region.is_loop == is_loop);
        let Region { trips, initial: mut results, .. } = region.expect("loops and ifs nest");
        assert_eq!(results.len(), next.len(), "a region returns as many vectors as it carries");
        match trips {
            Trips::Once => results.copy_from_slice(next),
            Trips::Never => drop(self.scopes.pop()),
            Trips::Unknown => {
                let outside = self.scopes[self.scopes.len() - 2].id;
                for (slot, (result, next)) in results.iter_mut().zip(next).enumerate() {
                    let carry = self.innermost().body[slot];
                    let kind = self.kind(*result);
                    let last = self.pinned(Instruction::new(Op::Yield, kind, &[carry, next.0]));
                    self.homes[last.index()] = outside;
                    if next.0 != carry && next != result {
                        *result = Vector(last);
                    }
                }
                self.pinned(Instruction::new(Op::End, Kind::Nothing, &[]));
                let scope = self.scopes.pop().expect("the region has a scope");
                self.innermost().body.extend(scope.body);
            }
        }
        results
    }
}
