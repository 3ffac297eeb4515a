//! Atomic updates of the caller's buffers.

use seamweld_graph::{Binary, Comparison, DType, Value};
use seamweld_kernel::block::Atomic;
use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{Address, Pointer, Vector};

use super::{Lowering, Team};
use crate::facts::is_single;
use crate::program::{Access, Update};

impl Lowering<'_> {
    pub(super) fn atomic(&mut self, access: Access, update: Update, value: Value, result: Value) {
        let (dtype, is_alone) = (self.graph.dtype(value), is_single(self.graph, value));
        let memory = (self.facts[result].uses > 0).then(|| self.allocate(result));
        let values = if let Update::Compare(expected) = update {
            vec![value, expected]
        } else {
            vec![value]
        };
        self.visit(&values, None, &mut |own, spot, vectors| {
            let lanes = own.lanes(access, dtype, spot);
            let mut old = own.number(dtype, 0.0);
            if lanes.indices.is_none() && own.attempt.team == Team::Core {
                old = own.update_in_turn(lanes.pointer.into(), dtype, update, vectors, lanes.mask);
            } else {
                for lane in 0..own.counted_lanes(spot) {
                    let (pointer, mask) = own.lane(&lanes, dtype, lane);
                    let found = match own.attempt.team {
                        Team::Core => own.update_in_turn(
                            Address::from(pointer).plus(-(lane as i64)),
                            dtype,
                            update,
                            vectors,
                            Some(mask),
                        ),
                        _ => own.update_at_once(
                            (pointer, mask, lane),
                            dtype,
                            update,
                            vectors,
                            is_alone,
                        ),
                    };
                    old = own.builder.select(mask, found, old);
                }
            }
            memory.into_iter().for_each(|memory| own.write_kept(result, memory, spot, old));
        });
        memory.into_iter().for_each(|memory| self.settle_memory(result, memory));
    }

    /// An update on a CPU, where a program that has one runs an instance at a time.
    fn update_in_turn(
        &mut self,
        at: Address,
        dtype: DType,
        update: Update,
        vectors: &[Vector],
        mask: Option<Vector>,
    ) -> Vector {
        let old = self.builder.load(dtype, at, mask);
        let new = match update {
            Update::Combine(binary) => self.builder.binary(binary, dtype, old, vectors[0]),
            Update::Exchange => vectors[0],
            Update::Compare(_) => {
                let bits = if dtype.bytes() == 8 { DType::I64 } else { DType::I32 };
                let is_expected = self.builder.compare(
                    Comparison::Equal,
                    if dtype == DType::Bool { dtype } else { bits },
                    old,
                    vectors[1],
                );
                self.builder.select(is_expected, vectors[0], old)
            }
        };
        self.builder.store(dtype, at, new, mask);
        old
    }

    fn update_at_once(
        &mut self,
        (pointer, mask, lane): (Pointer, Vector, usize),
        dtype: DType,
        update: Update,
        vectors: &[Vector],
        is_ordered: bool,
    ) -> Vector {
        let is_word = dtype.bytes() >= 4;
        let (combine, is_known) = match update {
            Update::Combine(Binary::Add) => (Some(LaneOp::Add), is_word || dtype == DType::F16),
            Update::Combine(binary) => {
                let ops = [
                    (Binary::Min, LaneOp::Min),
                    (Binary::Max, LaneOp::Max),
                    (Binary::And, LaneOp::And),
                    (Binary::Or, LaneOp::Or),
                    (Binary::Xor, LaneOp::Xor),
                ];
                let op = ops.into_iter().find(|own| own.0 == binary).map(|own| own.1);
                (op, op.is_some() && is_word && dtype.is_integer())
            }
            _ => (None, is_word),
        };
        let (is_touched, zero) = (self.builder.any(mask), self.number(dtype, 0.0));
        if !is_known {
            self.obstacle = Some("a GPU has no such atomic operation on this type");
            return zero;
        }
        self.when(is_touched, &[zero], |own| {
            let moved = Vec::from_iter(vectors.iter().map(|vector| own.repeated(*vector, lane)));
            vec![own.builder.atomic(
                Atomic { dtype, combine, is_ordered },
                pointer,
                moved[0],
                moved.get(1).copied(),
            )]
        })[0]
    }
}
