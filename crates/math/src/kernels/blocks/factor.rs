//! Cholesky's and LU factors of matrices whose rows fit the threads of a warp.

use seamweld_kernel::DType;
use seamweld_kernel::block::WARP;

use super::{Array, THREADS, block, exchange, join_threads, thread};
use crate::Element;
use crate::kernels::reduce::{better, rank};
use crate::kernels::{Beside, Int, Lanes, arguments, lanes};

/// Each thread keeps a row in registers. Pivoting moves no row: a thread only learns where its own belongs.
pub(super) fn write(element: Element, order: usize, has_pivots: bool) {
    let ([a, infos, pivots], [count]) =
        ([element, Element::I32, Element::I32].map(|element| Array::new(element, 1)), arguments());
    let (team, index) = (order.next_power_of_two(), block() * THREADS + thread());
    let (own, matrix, leader) = (index % team, index / team, thread() % WARP / team * team);
    let is_used = matrix.less(count) & own.less(order);
    let all_if = |condition: Int| Some(Lanes::between(0, condition * lanes()));
    let is_stored = |column: usize| {
        if has_pivots { is_used } else { is_used & Int::from(column).less(own + 1) }
    };
    let mut row: Vec<_> = (0..order)
        .map(|column| a.at(matrix, own, column).load(all_if(is_stored(column))))
        .collect();
    let word = |int: Int| Lanes::splat(DType::I32, int);
    let (mut position, mut own_pivot, mut info) = (word(own), word(own), word(0.into()));
    for step in 0..order {
        let (index, is_good) = (
            step as i64,
            if has_pivots {
                let is_candidate = position.greater(step as i64 - 1) & position.less(order as i64);
                let candidate = vec![
                    is_candidate.select(rank(row[step], false), -1),
                    position * WARP as i64 + word(own),
                ];
                let best = join_threads(team, candidate, better)[1];
                let (place, source) =
                    (best >> i64::from(WARP.ilog2()), leader + (best & (WARP as i64 - 1)).first());
                own_pivot = word(own).equal(step as i64).select(place + 1, own_pivot);
                position = position
                    .equal(place)
                    .select(word(step.into()), position.equal(step as i64).select(place, position));
                let (pivot, is_below) =
                    (exchange(row[step], source), position.greater(step as i64));
                let is_zero = pivot.magnitude().equal(0.0);
                row[step] = (is_below & !is_zero).select(row[step] / pivot, row[step]);
                (step + 1..order).for_each(|at| {
                    row[at] = is_below
                        .select(row[at].sub_product(row[step], exchange(row[at], source)), row[at])
                });
                !is_zero
            } else {
                let pivot = exchange(row[step].re(), leader + step);
                row[step] = position
                    .equal(step as i64)
                    .select(pivot.sqrt().widened(row[step]), row[step] * pivot.sqrt().recip());
                (step + 1..order).for_each(|at| {
                    row[at] =
                        row[at].sub_product(row[step], exchange(row[step], leader + at).conj())
                });
                pivot.greater(0.0)
            },
        );
        info = (info.equal(0) & !is_good).select((index + 1).beside(info), info);
    }
    row.iter().enumerate().for_each(|(column, &x)| {
        a.at(matrix, position.first(), column).store(x, all_if(is_stored(column)))
    });
    infos.at(0.into(), matrix, 0).store(info, Some(Lanes::between(0, is_used & own.equal(0))));
    if has_pivots {
        pivots.at(matrix, own, 0).store(own_pivot, Some(Lanes::between(0, is_used)));
    }
}
