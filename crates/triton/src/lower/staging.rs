//! Brings the operands of tensor cores into shared memory.
//!
//! One that is loaded goes straight there by asynchronous copies, some trips ahead if its loop allows. One that is
//! computed is written there from registers.

use std::rc::Rc;

use seamweld_graph::{Op, Value};
use seamweld_kernel::block::{LINE_BYTES, PANEL_LINES, PIECE_BYTES};
use seamweld_kernel::{Pointer, Scalar, Vector};

use super::Lowering;
use super::access::Strided;
use super::index::{Form, LANE, Point, Spot};
use super::tensor_cores::Side;
use crate::facts::element_count;
use crate::program::Access;
use crate::{Class, MULTIPLE, Note, Proof, slot};

/// How many vectors a thread loads before it stores them, where an operand passes through registers. Measured on an
/// H100: twice as many spill.
const RUNS_IN_FLIGHT: i64 = 8;

/// A matrix in shared memory, whose lines run along one of its axes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Operand {
    value: Value,
    pub depth_axis: usize,
    pub line_axis: usize,
}

/// What one asynchronous copy moves.
struct Piece {
    /// Where it goes in its operand.
    offset: Scalar,
    source: Pointer,
    is_read: Scalar,
    /// Whether it is contiguous, aligned, inside its buffer, and masked as a whole if at all.
    can_copy: Scalar,
}

impl Lowering<'_> {
    /// How `side` is laid out, if it is contiguous along `axis`. Only whole panels of 16 bits can be transposed.
    pub(super) fn operand(&self, side: Side, axis: usize) -> Operand {
        let width = self.extents(side.value)[1 - side.depth_axis];
        let can_turn = self.graph.dtype(side.value).bytes() == 2 && width % PANEL_LINES as i64 == 0;
        Operand {
            value: side.value,
            depth_axis: side.depth_axis,
            line_axis: if can_turn { axis } else { side.depth_axis },
        }
    }

    /// The steps of depth that one dot takes at most, and the bytes that those take.
    pub(super) fn slab(&self, operand: Operand) -> (i64, i64) {
        let steps = (LINE_BYTES / self.graph.dtype(operand.value).bytes()) as i64;
        (steps, self.extents(operand.value)[1 - operand.depth_axis] * LINE_BYTES as i64)
    }

    fn operand_bytes(&self, operand: Operand) -> usize {
        let ((steps, bytes), depth) =
            (self.slab(operand), self.extents(operand.value)[operand.depth_axis]);
        ((depth + steps - 1) / steps * bytes) as usize
    }

    /// The byte offset of the element at `at`: see [`seamweld_kernel::block::Dot::offset`].
    fn swizzled(&mut self, operand: Operand, at: &[Form]) -> Scalar {
        let (size, (steps, slab_bytes)) =
            (self.graph.dtype(operand.value).bytes() as i64, self.slab(operand));
        let mut divide = |axis: usize, by: i64| {
            let by = self.int(by);
            (self.builder.div(at[axis].base, by), self.builder.rem(at[axis].base, by))
        };
        let (outer_axis, (slab, step)) =
            (1 - operand.depth_axis, divide(operand.depth_axis, steps));
        let (panel, column) = divide(outer_axis, steps);
        let (panel, line, element) = if operand.line_axis == outer_axis {
            (panel, step, column)
        } else {
            (self.int(0), at[outer_axis].base, step)
        };
        let [size, eight, piece] = [size, 8, PIECE_BYTES as i64].map(|number| self.int(number));
        let (byte, turn) = (self.builder.mul(element, size), self.builder.rem(line, eight));
        let turn = self.builder.mul(turn, piece);
        let start = Form::uniform(self.builder.xor(byte, turn));
        let terms = [
            (line, LINE_BYTES as i64),
            (panel, (PANEL_LINES * LINE_BYTES) as i64),
            (slab, slab_bytes),
        ];
        terms
            .into_iter()
            .fold(start, |sum, (term, bytes)| self.plus_times(&sum, &Form::uniform(term), bytes))
            .base
    }

    fn write_operand(&mut self, operand: Operand, memory: Pointer, spot: Spot, vector: Vector) {
        let offset = self.swizzled(operand, &self.point(spot).at);
        let pointer = self.builder.advance(memory, offset);
        self.builder.store(self.graph.dtype(operand.value), pointer.into(), vector, None);
    }

    /// The first element of each run of `run` elements that this thread moves on `trip`, and whether it has one.
    fn share(&mut self, operand: Operand, run: i64, trip: Scalar) -> (Vec<Form>, Scalar) {
        let (extents, threads) = (self.extents(operand.value), self.threads());
        let (runs, lines) = (extents[operand.line_axis] / run, extents[1 - operand.line_axis]);
        let across = runs.min(threads);
        let (column, line, trips_a_line) =
            (self.field(1, across), self.field(across, threads / across), self.int(runs / across));
        let (down, along) =
            (self.builder.div(trip, trips_a_line), self.builder.rem(trip, trips_a_line));
        let zero = Form::uniform(self.int(0));
        let column = self.plus_times(&Form::uniform(column), &Form::uniform(along), across);
        let mut at =
            vec![self.plus_times(&Form::uniform(line), &Form::uniform(down), threads / across); 2];
        at[operand.line_axis] = self.plus_times(&zero, &column, run);
        let limit = self.int(lines);
        (at, if runs * lines < threads { self.builder.less(line, limit) } else { self.int(1) })
    }

    fn trips(&self, operand: Operand, run: i64) -> i64 {
        (element_count(self.graph, operand.value) as i64 / run / self.threads()).max(1)
    }

    /// Loads `result` as the operands that products want. Returns whether nothing else needs it.
    pub(super) fn stage_load(
        &mut self,
        access: Access,
        result: Value,
        found: &Option<(Rc<Strided>, Scalar)>,
    ) -> bool {
        let mut sides = Vec::from_iter(
            self.products.sides.values().flatten().filter(|side| side.value == result).copied(),
        );
        sides.sort_by_key(|side| side.depth_axis);
        let one = self.int(1);
        let is_contiguous = |axis| {
            found.as_ref().is_some_and(|(strided, _)| strided.offsets.step(axis) == Some(one))
        };
        for &side in &sides {
            let operand = self.operand(side, usize::from(!is_contiguous(0)));
            if self.scope().staged.contains_key(&operand) {
                continue;
            }
            let is_early = |inner: &crate::Loop| {
                let is_counted =
                    |value: Value| self.facts[value].latest <= self.facts[inner.trip].latest;
                inner.trips.is_some()
                    && is_counted(access.offsets)
                    && access.mask.is_none_or(is_counted)
            };
            let runs_ahead = self.attempt.stages > 1
                && self.is_constant(access)
                && matches!(self.loops[..], [inner] if is_early(inner));
            let bytes = self.operand_bytes(operand);
            let memory = if runs_ahead {
                self.builder.begin_stage(bytes, self.attempt.stages)
            } else {
                self.reserve(bytes)
            };
            self.fetch(access, operand, memory, found);
            if runs_ahead {
                self.builder.end_stage();
                self.ahead.push(result);
            }
            self.scope().staged.insert(operand, memory);
        }
        let is_done = sides.len() == 1 && self.feeds_only_a_product(result);
        if is_done {
            self.settle(result, super::Home::Registers);
        }
        is_done
    }

    /// Whether the only use of `value` is a product, perhaps by way of casts and views that have no other use.
    fn feeds_only_a_product(&self, mut value: Value) -> bool {
        let graph = self.graph;
        while self.facts[value].uses == 1
            && let Some(user) =
                graph.values().find(|user| graph.node(*user).operands.contains(&value))
        {
            if !matches!(graph.node(user).op, Op::Cast | Op::View(_)) {
                return self.products.has(user);
            }
            value = user;
        }
        false
    }

    /// Copies whole pieces if the access turns out to allow that, and otherwise moves it through registers.
    fn fetch(
        &mut self,
        access: Access,
        operand: Operand,
        memory: Pointer,
        found: &Option<(Rc<Strided>, Scalar)>,
    ) {
        let (dtype, one) = (self.graph.dtype(operand.value), self.int(1));
        let (mut is_copied, mut could_copy) = (self.int(0), false);
        let run = self.piece_length(access, operand, found.as_ref().map(|(strided, _)| &**strided));
        let may_scatter = found.as_ref().is_none_or(|(_, condition)| *condition != one);
        if let (Some(run), Some((strided, condition))) = (run, found)
            && !(may_scatter && self.variant.has_pieces)
            && strided.offsets.step(operand.line_axis) == Some(one)
        {
            let is_aligned = self.has_whole_pieces(strided, operand.line_axis, run);
            is_copied = self.builder.and(*condition, is_aligned);
            (is_copied, could_copy) = (self.granted(is_copied), true);
            self.only_if(is_copied, |own| {
                own.check(access, strided);
                own.copy_pieces(operand, memory, strided, run);
            });
        }
        let is_left = self.not(is_copied);
        self.only_if(is_left, |own| {
            if let Some(run) = run.filter(|_| may_scatter)
                && own.gather_pieces(access, operand, memory, run).is_some()
            {
                return own.note(Note::Pieces);
            }
            if could_copy {
                own.note(Note::SlowPath);
            }
            // Through registers, a box gains too little to be a way of its own.
            let is_gathered = may_scatter && run.is_none();
            if is_gathered {
                own.note(Note::Pieces);
            }
            // A way that is seldom taken should not claim registers.
            let shares = [own.attempt.lanes as i64, if could_copy { 1 } else { RUNS_IN_FLIGHT }];
            own.either(
                access,
                found.clone().filter(|_| !is_gathered),
                Vec::new(),
                &mut |own, strided| {
                    own.move_runs(operand, memory, shares, &|own, spot| {
                        own.read_either(access, dtype, strided, spot)
                    })
                },
            );
        });
    }

    /// How many elements one copy moves. `None` if the lines are known to lie so that none can.
    fn piece_length(
        &mut self,
        access: Access,
        operand: Operand,
        strided: Option<&Strided>,
    ) -> Option<i64> {
        let size = self.graph.dtype(operand.value).bytes() as i64;
        let pitch = strided.and_then(|strided| strided.offsets.step(1 - operand.line_axis));
        let multiple = pitch.and_then(|pitch| self.known_multiple(pitch)).unwrap_or(MULTIPLE);
        let run = multiple.min(PIECE_BYTES as i64 / size);
        let is_aligned = self.variant.classes[access.buffer] == Class::Multiple(MULTIPLE);
        (is_aligned && run >= self.attempt.lanes as i64).then_some(run)
    }

    /// The power of two that `number` is a multiple of in this variant, if it is a constant or a parameter.
    fn known_multiple(&mut self, number: Scalar) -> Option<i64> {
        if let Some(constant) = self.builder.known(number) {
            return Some(1 << (constant | MULTIPLE).trailing_zeros());
        }
        let classes = &self.variant.classes;
        let index = (0..classes.len())
            .find(|index| self.builder.argument(slot::parameter(*index)) == number)?;
        Some(if let Class::Multiple(multiple) = classes[index] { multiple } else { 1 })
    }

    /// Whether each line of a matrix, which runs along `axis`, is made of aligned runs of `run` elements.
    pub(super) fn has_whole_pieces(&mut self, strided: &Strided, axis: usize, run: i64) -> Scalar {
        let edges =
            self.range(&strided.bounds, axis).into_iter().chain(strided.offsets.step(1 - axis));
        let bits = edges.fold(strided.offsets.base, |bits, own| self.builder.or(bits, own));
        self.is_multiple(bits, run)
    }

    fn is_multiple(&mut self, number: Scalar, power_of_two: i64) -> Scalar {
        let low = self.int(power_of_two - 1);
        let rest = self.builder.and(number, low);
        self.not(rest)
    }

    /// Moves this thread's runs of `run` elements through registers, so many `together` that they wait for memory once.
    fn move_runs(
        &mut self,
        operand: Operand,
        memory: Pointer,
        [run, together]: [i64; 2],
        read: &dyn Fn(&mut Self, Spot) -> Vector,
    ) -> Vec<Vector> {
        let (lanes, trips) = (self.attempt.lanes, self.trips(operand, run));
        let together = together.min(trips);
        self.count([trips, together], false, Vec::new(), |own, start, none| {
            let (_, has_any) = own.share(operand, run, start);
            own.only_if(has_any, |own| {
                let mut loaded = Vec::new();
                for copy in 0..together {
                    let trip =
                        if together == trips { own.int(copy) } else { own.offset(start, copy) };
                    let (first, _) = own.share(operand, run, trip);
                    for skipped in (0..run).step_by(lanes) {
                        let mut at = first.clone();
                        at[operand.line_axis] = Form {
                            base: own.offset(at[operand.line_axis].base, skipped),
                            steps: vec![(LANE, own.int(1))],
                        };
                        let spot = own.spot(Point { at, lanes });
                        loaded.push((spot, read(own, spot)));
                    }
                }
                for (spot, vector) in loaded {
                    own.write_operand(operand, memory, spot, vector);
                }
            });
            none
        })
    }

    /// Copies pieces that each have an address of their own, as when rows are gathered or wrap around.
    fn gather_pieces(
        &mut self,
        access: Access,
        operand: Operand,
        memory: Pointer,
        run: i64,
    ) -> Option<()> {
        let (dtype, zero) = (self.graph.dtype(operand.value), self.int(0));
        // A thread without a share would look up a row that is not there.
        let (_, has_any) = self.share(operand, run, zero);
        self.builder.known(has_any)?;
        let pieces = (0..self.trips(operand, run))
            .map(|trip| self.piece(access, operand, [run, trip]))
            .collect::<Option<Vec<_>>>()?;
        let can_copy =
            pieces.iter().fold(has_any, |all, piece| self.builder.and(all, piece.can_copy));
        let can_copy = self.granted(can_copy);
        self.only_if(can_copy, |own| {
            for Piece { offset, source, is_read, .. } in pieces {
                let destination = own.builder.advance(memory, offset);
                own.builder.copy(run as usize * dtype.bytes(), destination, source, is_read);
            }
        });
        self.unless(can_copy, &[], |own| {
            own.move_runs(operand, memory, [run, 1], &|own, spot| {
                own.read_checked(access, dtype, spot)
            })
        });
        Some(())
    }

    fn piece(&mut self, access: Access, operand: Operand, [run, trip]: [i64; 2]) -> Option<Piece> {
        let dtype = self.graph.dtype(operand.value);
        let [trip, one] = [trip, 1].map(|number| self.int(number));
        let (mut at, _) = self.share(operand, run, trip);
        let offset = self.swizzled(operand, &at);
        at[operand.line_axis].steps.push((0, one));
        let spot = self.spot(Point { at, lanes: 0 });
        let (Strided { pointer, offsets, bounds, .. }, condition) = self
            .strided_part(access, dtype, spot, vec![run])
            .filter(|(own, _)| own.offsets.step(0) == Some(one))?;
        let (is_read, [start, end]) = (self.is_whole(&bounds), self.range(&bounds, 0));
        let bits =
            [start, end].into_iter().fold(offsets.base, |bits, own| self.builder.or(bits, own));
        let is_aligned = self.is_multiple(bits, run);
        let mut can_copy = self.builder.and(condition, is_aligned);
        if self.variant.proof == Proof::Nothing {
            let length = self.length(access.buffer, dtype);
            let end = self.offset(length, 1 - run);
            let (is_inside, is_idle) = (self.is_within(offsets.base, end), self.not(is_read));
            let is_safe = self.builder.or(is_inside, is_idle);
            can_copy = self.builder.and(can_copy, is_safe);
        }
        Some(Piece {
            offset,
            source: self.advance(pointer, offsets.base, dtype.bytes()),
            is_read,
            can_copy,
        })
    }

    fn copy_pieces(&mut self, operand: Operand, memory: Pointer, strided: &Strided, run: i64) {
        let (size, zero) = (strided.dtype.bytes(), self.int(0));
        let (first, has_any) = self.share(operand, run, zero);
        let (offset, position) = (
            self.swizzled(operand, &first),
            self.position(strided, &Point { at: first.clone(), lanes: 1 }),
        );
        let (destination, source) = (
            self.builder.advance(memory, offset),
            self.advance(strided.pointer, position.base, size),
        );
        self.only_if(has_any, |own| {
            for trip in 0..own.trips(operand, run) {
                // A later trip moves by a constant in shared memory, and by a multiple of the stride in the buffer.
                let trip = own.int(trip);
                let (at, _) = own.share(operand, run, trip);
                let moved = Vec::from_iter(
                    at.iter().zip(&first).map(|(at, first)| own.plus_times(at, first, -1)),
                );
                let is_regular = moved.iter().all(|form| {
                    own.builder.known(form.base).is_some_and(|distance| distance % 8 == 0)
                });
                let (from, place) = if is_regular { (destination, &moved) } else { (memory, &at) };
                let offset = own.swizzled(operand, place);
                let destination = own.builder.advance(from, offset);
                let distance = own.position(strided, &Point { at: moved, lanes: 1 });
                let distance = own.builder.sub(distance.base, strided.offsets.base);
                let (source, mut is_read) =
                    (own.advance(source, distance, size), strided.bounds.is_on);
                for (form, [start, end]) in at.iter().zip(strided.bounds.ranges.iter().copied()) {
                    let conditions = [
                        start.map(|start| own.at_most(start, form.base)),
                        end.map(|end| own.builder.less(form.base, end)),
                    ];
                    is_read = conditions
                        .into_iter()
                        .flatten()
                        .fold(is_read, |all, holds| own.builder.and(all, holds));
                }
                own.builder.copy(run as usize * size, destination, source, is_read);
            }
        });
    }

    /// `side` in shared memory, where it is put now unless it is there.
    pub(super) fn staged(&mut self, side: Side) -> (Operand, Pointer) {
        for operand in [1, 0].map(|axis| self.operand(side, axis)) {
            if let Some(memory) =
                self.scopes.iter().rev().find_map(|scope| scope.staged.get(&operand))
            {
                return (operand, *memory);
            }
        }
        let (operand, extents) = (self.operand(side, 1), self.extents(side.value));
        let layout = if operand.line_axis == 1 {
            self.layout(&extents)
        } else {
            self.dense_layout(&extents, Some(0))
        };
        let vectors = self.vectors(side.value, &layout);
        let memory = self.reserve(self.operand_bytes(operand));
        self.only_if(layout.is_owner, |own| {
            layout
                .spots
                .iter()
                .zip(vectors)
                .for_each(|(spot, vector)| own.write_operand(operand, memory, *spot, vector));
        });
        self.scope().staged.insert(operand, memory);
        (operand, memory)
    }

    /// Puts the operands that a loop does not change into shared memory before it.
    pub(super) fn stage_before(&mut self, values: &[Value], latest: usize) {
        let products = self
            .homeless(values)
            .into_iter()
            .map(|value| self.facts.accumulations.get(&value).map_or(value, |pair| pair[1]));
        for side in Vec::from_iter(
            products.filter_map(|product| self.products.sides.get(&product)).flatten().copied(),
        ) {
            if self.facts[side.value].latest < latest {
                self.staged(side);
            }
        }
    }
}
