//! LAPACK, judged by residuals, in both layouts and past the blocking.

use seamweld_math::*;

use crate::support::*;

suite!(
    hard_singular_values,
    lu,
    cholesky,
    small_batches,
    indefinite,
    qr,
    extreme_reflectors,
    least_squares,
    tridiagonal,
    eigenvalues,
    hard_tiny_eigenvalues,
    bidiagonal,
    singular_values
);

const ORDERS: [usize; 7] = [7, 1, 2, 5, 6, 33, 150];
const SHAPES: [[usize; 2]; 10] = [
    [7, 7],
    [3, 3],
    [6, 6],
    [1, 4],
    [40, 19],
    [3, 70],
    [20, 450],
    [90, 150],
    [140, 131],
    [300, 70],
];

fn pivots(bench: &Bench, count: usize) -> Buffer<i32> {
    bench.queue.upload(&vec![0; count]).unwrap()
}

/// `p l u`.
fn rebuilt(factors: &Dense, pivots: &[i32]) -> Dense {
    lu_times(factors, pivots, &Dense::identity(factors.shape[1]))
}

/// `p l u x`.
pub fn lu_times(factors: &Dense, pivots: &[i32], x: &Dense) -> Dense {
    let ([rows, columns], steps) = (factors.shape, pivots.len());
    let unit = factors
        .leading(rows, steps)
        .only(Triangle::Lower, 0.0)
        .map(|row, column, x| if row == column { Number::ONE } else { x });
    assert!(unit.elements.iter().all(|x| x.norm() < 1.5), "a pivot was not the largest");
    let (product, mut order) = (
        &unit * &(&factors.leading(steps, columns).only(Triangle::Upper, 0.0) * x),
        (0..rows).collect::<Vec<_>>(),
    );
    pivots.iter().enumerate().rev().for_each(|(row, &pivot)| order.swap(row, pivot as usize - 1));
    product.map(|row, column, _| product.at(order[row], column))
}

/// `l lᴴ` or `uᴴ u`.
fn squared(factor: &Dense, triangle: Triangle) -> Dense {
    let factor = factor.only(triangle, 0.0);
    factor.beside(
        if triangle == Triangle::Lower { Side::Left } else { Side::Right },
        &factor.adjoint(),
    )
}

#[track_caller]
fn assert_orthonormal<T: Field>(bench: &Bench, q: &Dense) {
    bench.assert_close::<T>(&(&q.adjoint() * q), &Dense::identity(q.shape[1]), q.shape[0]);
}

fn lu<T: Field>(bench: &Bench) {
    let queue = &bench.queue;
    for ([rows, columns], order) in pairs(bench.cases(1, &SHAPES), LAYOUTS) {
        let (a, mut steps) = (Dense::random::<T>(rows, columns), pivots(bench, rows.min(columns)));
        let mut factors = bench.matrix::<T>(&a, order);
        queue.getrf(factors.get_mut(), &mut steps).unwrap();
        bench.assert_close::<T>(
            &rebuilt(&factors.read(), &queue.download(&steps).unwrap()),
            &a,
            rows,
        );
    }
    for (rows, order) in
        pairs(ORDERS, LAYOUTS).into_iter().filter(|_| bench.has::<T>(&[Routine::Getrs], 1))
    {
        let definite = Dense::definite::<T>(rows);
        let (a, b) = (
            definite.map(|row, column, _| definite.at((row + 3) % rows, column)),
            Dense::random::<T>(rows, 5),
        );
        let (mut factors, mut steps) = (bench.matrix::<T>(&a, order), pivots(bench, rows));
        queue.getrf(factors.get_mut(), &mut steps).unwrap();
        for (transpose, meant) in
            [(Transpose::No, a.clone()), (Transpose::Yes, a.t()), (Transpose::Adjoint, a.adjoint())]
        {
            let mut x = bench.matrix::<T>(&b, order);
            queue.getrs(transpose, factors.get(), &steps, x.get_mut()).unwrap();
            bench.assert_close::<T>(&(&meant * &x.read()), &b, rows);
        }
        if bench.has::<T>(&[Routine::Getri, Routine::Gesv], rows) {
            queue.getri(factors.get_mut(), &steps).unwrap();
            bench.assert_close::<T>(&(&factors.read() * &a), &Dense::identity(rows), rows);
            let mut x = bench.matrix::<T>(&b, order);
            queue.gesv(bench.matrix::<T>(&a, order).get_mut(), &mut steps, x.get_mut()).unwrap();
            bench.assert_close::<T>(&(&a * &x.read()), &b, rows);
        }
    }
}

fn cholesky<T: Field>(bench: &Bench) {
    let queue = &bench.queue;
    for (rows, (triangle, order)) in pairs(bench.cases(2, &ORDERS), pairs(TRIANGLES, LAYOUTS)) {
        let (a, b) = (Dense::definite::<T>(rows), Dense::random::<T>(rows, 3));
        let (mut factor, mut x) =
            (bench.matrix::<T>(&a.only(triangle, 9.0), order), bench.matrix::<T>(&b, order));
        queue.potrf(factor.get_mut().hermitian(triangle)).unwrap();
        bench.assert_close::<T>(&squared(&factor.read(), triangle), &a, rows);
        factor.assert_is(&factor.read().only(triangle, 9.0), 0);
        if bench.has::<T>(&[Routine::Trtrs], rows) {
            let mut x = bench.matrix::<T>(&b, order);
            queue.trtrs(factor.get().triangular(triangle).adjoint(), x.get_mut()).unwrap();
            bench.assert_close::<T>(
                &(&factor.read().only(triangle, 0.0).adjoint() * &x.read()),
                &b,
                rows,
            );
        }
        if bench.has::<T>(&[Routine::Potrs, Routine::Potri], rows) {
            queue.potrs(factor.get().hermitian(triangle), x.get_mut()).unwrap();
            bench.assert_close::<T>(&(&a * &x.read()), &b, rows);
            queue.potri(factor.get_mut().hermitian(triangle)).unwrap();
            bench.assert_close::<T>(
                &(&factor.read().meant(triangle, Structure::Hermitian) * &a),
                &Dense::identity(rows),
                rows,
            );
        }
    }
}

fn small_batches<T: Field>(bench: &Bench) {
    let queue = &bench.queue;
    for ([count, rows], (triangle, order)) in pairs(
        bench.cases(2, &[[11, 3], [3, 8], [3, 1], [70, 4], [37, 16], [19, 23], [18, 32]]),
        pairs(TRIANGLES, LAYOUTS),
    ) {
        // Matrix 1 has a last column and row of zeros.
        let spoiled = |index: usize, a: Dense| {
            a.map(
                |row, column, x| {
                    if index == 1 && row.max(column) == rows - 1 { Number::ZERO } else { x }
                },
            )
        };
        let expected: Vec<_> =
            (0..count).map(|index| if index == 1 { rows as i32 } else { 0 }).collect();
        let (mut infos, mut steps) =
            (queue.upload(&vec![-1; count]).unwrap(), pivots(bench, count * rows));

        let matrices: Vec<_> =
            (0..count).map(|index| spoiled(index, Dense::definite::<T>(rows))).collect();
        let mut factors = bench.batch::<T>(&matrices, order, false);
        queue.potrf_batch(factors.get_mut().hermitian(triangle), &mut infos).unwrap();
        assert_eq!(queue.download(&infos).unwrap(), expected);
        for (index, factor) in factors.all().iter().enumerate().filter(|&(index, _)| index != 1) {
            bench.assert_close::<T>(&squared(factor, triangle), &matrices[index], rows);
        }

        let matrices: Vec<_> =
            (0..count).map(|index| spoiled(index, Dense::random::<T>(rows, rows))).collect();
        let mut factors = bench.batch::<T>(&matrices, order, triangle == Triangle::Upper);
        queue
            .getrf_batch(
                factors.get_mut(),
                MatrixMut::vector(&mut steps, rows, 1).batch(count, rows),
                &mut infos,
            )
            .unwrap();
        assert_eq!(queue.download(&infos).unwrap(), expected);
        for ((factor, steps), a) in
            factors.all().iter().zip(queue.download(&steps).unwrap().chunks(rows)).zip(&matrices)
        {
            bench.assert_close::<T>(&rebuilt(factor, steps), a, rows);
        }
    }
}

/// The matrix whose lower factorisation by `sytrf` this is.
fn unfactored(factors: &Dense, pivots: &[i32], structure: Structure) -> Dense {
    let (order, mut starts) = (pivots.len(), vec![0]);
    while let Some(&pivot) = pivots.get(starts[starts.len() - 1]) {
        starts.push(starts[starts.len() - 1] + if pivot < 0 { 2 } else { 1 });
    }
    let (mut l, mut d) = (Dense::identity(order), Dense::new(order, order, |_, _| Number::ZERO));
    for block in starts.windows(2).map(|edges| edges[0]..edges[1]) {
        let rows = [block.end - 1, pivots[block.start].unsigned_abs() as usize - 1];
        (0..order).for_each(|row| l.elements.swap(rows[0] * order + row, rows[1] * order + row));
        for (row, column) in
            pairs((0..order).collect::<Vec<_>>(), block.clone().collect::<Vec<_>>())
        {
            let sum =
                (block.end..order).map(|at| l.at(row, at) * factors.at(at, column)).sum::<Number>();
            l.elements[column * order + row] += sum;
            d.elements[column * order + row] =
                if block.contains(&row) { factors.at(row, column) } else { Number::ZERO };
        }
    }
    &(&l * &d.meant(Triangle::Lower, structure))
        * &if structure == Structure::Hermitian { l.adjoint() } else { l.t() }
}

fn indefinite<T: Field>(bench: &Bench) {
    for ((rows, structure), (triangle, order)) in pairs(
        pairs([7, 1, 110], [Structure::Symmetric, Structure::Hermitian]),
        pairs(TRIANGLES, LAYOUTS),
    ) {
        if !bench.has::<T>(
            &[if structure == Structure::Hermitian { Routine::Hetrf } else { Routine::Sytrf }],
            rows,
        ) {
            continue;
        }
        let (a, mut steps) =
            (Dense::random::<T>(rows, rows).meant(triangle, structure), pivots(bench, rows));
        let mut factors = bench.matrix::<T>(&a, order);
        bench.queue.sytrf(structured(factors.get_mut(), triangle, structure), &mut steps).unwrap();
        let (mut factors, mut steps, mut a) =
            (factors.read(), bench.queue.download(&steps).unwrap(), a);
        if triangle == Triangle::Upper {
            [&mut factors, &mut a].into_iter().for_each(|matrix| matrix.elements.reverse());
            steps = steps
                .iter()
                .rev()
                .map(|pivot| pivot.signum() * (rows as i32 + 1) - pivot)
                .collect();
        }
        bench.assert_close::<T>(&unfactored(&factors, &steps, structure), &a, 2 * rows);
    }
}

fn qr<T: Field>(bench: &Bench) {
    let queue = &bench.queue;
    for ([rows, columns], order) in
        pairs(SHAPES, LAYOUTS).into_iter().filter(|_| bench.has::<T>(&[Routine::Geqrf], 1))
    {
        let (a, rank) = (Dense::random::<T>(rows, columns), rows.min(columns));
        let (mut factors, mut taus) = (bench.matrix::<T>(&a, order), bench.blank::<T>(rank));
        queue.geqrf(factors.get_mut(), taus.get_mut()).unwrap();
        let (r, reflectors) =
            (factors.read().only(Triangle::Upper, 0.0), factors.get().block(0..rows, 0..rank));
        for (side, transpose, start, expected) in [
            (Side::Left, Transpose::No, &r, &a),
            (Side::Right, Transpose::No, &a.adjoint(), &r.adjoint()),
        ] {
            let mut c = bench.matrix::<T>(start, order);
            queue.ormqr(side, transpose, reflectors, taus.get(), c.get_mut()).unwrap();
            c.assert_is(expected, rows);
        }
        queue.orgqr(factors.get_mut().block(0..rows, 0..rank), taus.get()).unwrap();
        let q = factors.read().leading(rows, rank);
        assert_orthonormal::<T>(bench, &q);
        bench.assert_close::<T>(&(&q * &r.leading(rank, columns)), &a, rows);
        if bench.has::<T>(&[Routine::Gerqf], rows) {
            let (mut factors, mut c) = (bench.matrix::<T>(&a, order), bench.matrix::<T>(&a, order));
            queue.gerqf(factors.get_mut(), taus.get_mut()).unwrap();
            queue
                .ormrq(
                    Side::Right,
                    Transpose::Adjoint,
                    factors.get().block(rows - rank..rows, 0..columns),
                    taus.get(),
                    c.get_mut(),
                )
                .unwrap();
            c.assert_is(
                &factors.read().map(
                    |row, column, x| if row + columns <= column + rows { x } else { Number::ZERO },
                ),
                columns,
            );
        }
    }
}

/// Columns whose squares overflow, underflow, or are zero below the diagonal.
fn extreme_reflectors<T: Field>(bench: &Bench) {
    if bench.device != Device::Cpu || bench.backend != "native" {
        return;
    }
    let reach = 2_f64.powi(if T::ELEMENT.real() == Element::F32 { 110 } else { 1000 });
    let plain = Dense::random::<T>(40, 6)
        .map(|row, column, x| if column == 0 && row > 0 { Number::ZERO } else { x });
    let factored = |scale: f64| {
        let (mut a, mut taus) = (
            bench.matrix::<T>(&(&plain * Number::from(scale)), Order::ColumnMajor),
            bench.blank::<T>(6),
        );
        bench.queue.geqrf(a.get_mut(), taus.get_mut()).unwrap();
        [a.read().map(|row, column, x| if row <= column { x / scale } else { x }), taus.read()]
    };
    let expected = factored(1.0);
    assert_eq!(expected[1].at(0, 0) == Number::ZERO, !T::ELEMENT.is_complex());
    for (actual, expected) in
        [reach, reach.recip()].into_iter().flat_map(factored).zip(expected.iter().cycle())
    {
        bench.assert_close::<T>(&actual, expected, 40);
    }
}

fn least_squares<T: Field>(bench: &Bench) {
    for ([rows, columns], transpose) in
        pairs([[9, 4], [30, 170], [200, 70]], [Transpose::No, Transpose::Adjoint])
    {
        if !bench.has::<T>(&[Routine::Gels], rows) {
            continue;
        }
        let (a, b) = (Dense::random::<T>(rows, columns), Dense::random::<T>(rows.max(columns), 2));
        let (meant, mut x) = (
            if transpose == Transpose::No { a.clone() } else { a.adjoint() },
            bench.matrix::<T>(&b, Order::RowMajor),
        );
        bench
            .queue
            .gels(transpose, bench.matrix::<T>(&a, Order::RowMajor).get_mut(), x.get_mut())
            .unwrap();
        let fitted = &meant * &x.read().leading(meant.shape[1], 2);
        bench.assert_close::<T>(
            &(&meant.adjoint() * &fitted),
            &(&meant.adjoint() * &b.leading(meant.shape[0], 2)),
            rows + columns,
        );
    }
}

fn tridiagonal<T: Field>(bench: &Bench) {
    let queue = &bench.queue;
    for (rows, (triangle, order)) in pairs([7, 2, 80, 241], pairs(TRIANGLES, LAYOUTS))
        .into_iter()
        .filter(|_| bench.has::<T>(&[Routine::Sytrd], 1))
    {
        let a = Dense::random::<T>(rows, rows).meant(triangle, Structure::Hermitian);
        let (mut reduced, mut taus, mut applied) = (
            bench.matrix::<T>(&a, order),
            bench.blank::<T>(rows - 1),
            bench.matrix::<T>(&Dense::identity(rows), order),
        );
        let [mut d, mut e] = [rows, rows - 1].map(|length| bench.blank::<T::Real>(length));
        queue
            .sytrd(reduced.get_mut().hermitian(triangle), d.get_mut(), e.get_mut(), taus.get_mut())
            .unwrap();
        queue
            .ormtr(
                Side::Right,
                Transpose::Adjoint,
                reduced.get().hermitian(triangle),
                taus.get(),
                applied.get_mut(),
            )
            .unwrap();
        queue.orgtr(reduced.get_mut().hermitian(triangle), taus.get()).unwrap();
        let (q, t) = (
            reduced.read(),
            &d.read().on_diagonal(a.shape, [0, 0]) + &e.read().on_diagonal(a.shape, [1, 0]),
        );
        bench.assert_close::<T>(
            &(&(&q * &t.meant(Triangle::Lower, Structure::Symmetric)) * &applied.read()),
            &a,
            rows,
        );
        assert_orthonormal::<T>(bench, &q);
    }
}

fn eigenvalues<T: Field>(bench: &Bench) {
    let queue = &bench.queue;
    for (rows, (triangle, order)) in
        pairs(ORDERS, TRIANGLES.into_iter().zip(LAYOUTS).collect::<Vec<_>>())
            .into_iter()
            .filter(|_| bench.has::<T>(&[Routine::Syevd], 1))
    {
        let random = Dense::random::<T>(rows, rows).meant(triangle, Structure::Hermitian);
        // Wilkinson's matrix has pairs of nearly equal eigenvalues, and the matrix of ones has one many times over.
        let wilkinson = random.map(|row, column, _| {
            (if row == column {
                row.abs_diff(rows / 2)
            } else {
                usize::from(row.abs_diff(column) == 1)
            } as f64)
                .into()
        });
        for a in [&random, &wilkinson, &random.map(|_, _, _| Number::ONE)] {
            let (mut vectors, [mut values, mut alone]) =
                (bench.matrix::<T>(a, order), [(); 2].map(|()| bench.blank::<T::Real>(rows)));
            queue.syevd(vectors.get_mut().hermitian(triangle), values.get_mut(), true).unwrap();
            queue
                .syevd(
                    bench.matrix::<T>(a, order).get_mut().hermitian(triangle),
                    alone.get_mut(),
                    false,
                )
                .unwrap();
            let (vectors, values) = (vectors.read(), values.read());
            assert_orthonormal::<T>(bench, &vectors);
            bench.assert_close::<T>(
                &(a * &vectors),
                &(&vectors * &values.on_diagonal(a.shape, [0, 0])),
                rows,
            );
            assert!(values.elements.is_sorted_by_key(|value| value.re));
            alone.assert_is(&values, rows);
        }
        let b = Dense::definite::<T>(rows);
        for (pencil, left, right) in [
            (Pencil::AxLambdaBx, &random, &b),
            (Pencil::AbxLambdaX, &(&random * &b), &Dense::identity(rows)),
            (Pencil::BaxLambdaX, &(&b * &random), &Dense::identity(rows)),
        ] {
            let (mut vectors, mut factor, mut values) = (
                bench.matrix::<T>(&random, order),
                bench.matrix::<T>(&b, order),
                bench.blank::<T::Real>(rows),
            );
            queue
                .sygvd(
                    pencil,
                    vectors.get_mut().hermitian(triangle),
                    factor.get_mut().hermitian(triangle),
                    values.get_mut(),
                    true,
                )
                .unwrap();
            bench.assert_close::<T>(
                &(left * &vectors.read()),
                &(&(right * &vectors.read()) * &values.read().on_diagonal(b.shape, [0, 0])),
                rows,
            );
        }
    }
}

/// Around the orders that are solved on the stack, with sizes whose squares leave the range, and with columns that are
/// empty or nearly so.
fn hard_tiny_eigenvalues<T: Field>(bench: &Bench) {
    if bench.device != Device::Cpu || bench.backend != "native" {
        return;
    }
    let far = 2_f64.powi(if size_of::<T::Real>() == 4 { 100 } else { 900 });
    let weights: [fn(i32, i32) -> f64; 5] = [
        |_, _| 1.0,
        |_, _| 0.0,
        |row, column| f64::from((row - column).abs() != 1),
        |row, column| f64::from((row - column).abs() <= 1),
        |row, column| if row.min(column) == 0 { 1e-155 } else { 1.0 },
    ];
    let orders = pairs((1..=9).collect::<Vec<usize>>(), TRIANGLES);
    for ((rows, triangle), (weight, size)) in pairs(orders, pairs(weights, [1.0, far, 1.0 / far])) {
        let random = Dense::random::<T>(rows, rows).meant(triangle, Structure::Hermitian);
        let a = random.map(|row, column, x| x * weight(row as i32, column as i32));
        let stored = (&a * Number::from(size)).only(triangle, f64::NAN);
        let (mut vectors, mut values) =
            (bench.matrix::<T>(&stored, Order::RowMajor), bench.blank::<T::Real>(rows));
        bench.queue.syevd(vectors.get_mut().hermitian(triangle), values.get_mut(), true).unwrap();
        let (vectors, values) = (vectors.read(), &values.read() * Number::from(1.0 / size));
        assert_orthonormal::<T>(bench, &vectors);
        let scaled = &vectors * &values.on_diagonal(a.shape, [0, 0]);
        bench.assert_close::<T>(&(&a * &vectors), &scaled, rows);
        assert!(values.elements.is_sorted_by_key(|value| value.re));
    }
}

fn bidiagonal<T: Field>(bench: &Bench) {
    let queue = &bench.queue;
    for ([rows, columns], order) in
        pairs([[7, 7], [70, 45], [45, 70], [330, 170], [150, 301]], LAYOUTS)
            .into_iter()
            .filter(|_| bench.has::<T>(&[Routine::Gebrd], 1))
    {
        let (a, rank) = (Dense::random::<T>(rows, columns), rows.min(columns));
        let (mut left, [mut q_taus, mut p_taus]) =
            (bench.matrix::<T>(&a, order), [(); 2].map(|()| bench.blank::<T>(rank)));
        let [mut d, mut e] = [rank, rank - 1].map(|length| bench.blank::<T::Real>(length));
        queue
            .gebrd(left.get_mut(), (d.get_mut(), e.get_mut()), (q_taus.get_mut(), p_taus.get_mut()))
            .unwrap();
        let mut right = bench.matrix::<T>(&left.read(), order);
        queue
            .orgbr(Side::Left, left.get_mut().block(0..rows, 0..rank), q_taus.get(), columns)
            .unwrap();
        queue
            .orgbr(Side::Right, right.get_mut().block(0..rank, 0..columns), p_taus.get(), rows)
            .unwrap();
        let b = &d.read().on_diagonal([rank; 2], [0, 0])
            + &e.read().on_diagonal([rank; 2], if rows < columns { [1, 0] } else { [0, 1] });
        bench.assert_close::<T>(
            &(&(&left.read().leading(rows, rank) * &b) * &right.read().leading(rank, columns)),
            &a,
            rows + columns,
        );
    }
}

fn singular_values<T: Field>(bench: &Bench) {
    for ([rows, columns], order) in
        pairs(SHAPES, LAYOUTS).into_iter().filter(|_| bench.has::<T>(&[Routine::Gesvd], 1))
    {
        let (rank, is_full) = (rows.min(columns), order == Order::RowMajor);
        let a = Dense::random::<T>(rows, columns)
            .map(|_, column, x| if is_full && column % 3 == 1 { Number::ZERO } else { x });
        let inner = if is_full { a.shape } else { [rank; 2] };
        let (mut u, mut vt) = (
            bench.matrix::<T>(&Dense::nan(rows, inner[0]), order),
            bench.matrix::<T>(&Dense::nan(inner[1], columns), order),
        );
        let [mut values, mut alone] = [(); 2].map(|()| bench.blank::<T::Real>(rank));
        bench
            .queue
            .gesvd(
                bench.matrix::<T>(&a, order).get_mut(),
                values.get_mut(),
                Some(u.get_mut()),
                Some(vt.get_mut()),
            )
            .unwrap();
        bench
            .queue
            .gesvd(bench.matrix::<T>(&a, order).get_mut(), alone.get_mut(), None, None)
            .unwrap();
        [u.read(), vt.read().adjoint()]
            .iter()
            .for_each(|vectors| assert_orthonormal::<T>(bench, vectors));
        bench.assert_close::<T>(
            &(&(&u.read() * &values.read().on_diagonal(inner, [0, 0])) * &vt.read()),
            &a,
            rows + columns,
        );
        assert!(values.read().elements.is_sorted_by_key(|value| -value.re));
        alone.assert_is(&values.read(), rank);
    }
}

/// Bidiagonal matrices whose halves have equal, tiny or zero values, or hardly touch.
fn hard_singular_values<T: Field>(bench: &Bench) {
    if bench.device != Device::Cpu || bench.backend != "native" {
        return;
    }
    let patterns: [fn(f64) -> [f64; 2]; 8] = [
        |_| [0.0, 0.0],
        |_| [1.0, 0.0],
        |_| [0.0, 1.0],
        |_| [1.0, 1.0],
        |_| [1.0, 1e-7],
        |at| [0.4_f64.powf(at), 0.4_f64.powf(at)],
        |at| [at % 3.0, at % 5.0],
        |at| [(at % 21.0 - 10.0).abs(), if at % 21.0 == 20.0 { 1e-9 } else { 1.0 }],
    ];
    for (rows, pattern) in pairs([33, 147], patterns) {
        let a = Dense::new(rows, rows, |row, column| {
            pattern(row as f64).get(column.wrapping_sub(row)).copied().unwrap_or(0.0).into()
        });
        let placed = |matrix: &Dense| bench.matrix::<T>(matrix, Order::ColumnMajor);
        let [mut u, mut vt, mut u_alone] = [(); 3].map(|()| placed(&Dense::nan(rows, rows)));
        let mut values = bench.blank::<T::Real>(rows);
        bench
            .queue
            .gesvd(placed(&a).get_mut(), values.get_mut(), Some(u_alone.get_mut()), None)
            .unwrap();
        bench
            .queue
            .gesvd(placed(&a).get_mut(), values.get_mut(), Some(u.get_mut()), Some(vt.get_mut()))
            .unwrap();
        let (u, vt, values) = (u.read(), vt.read(), values.read());
        [&u, &vt].into_iter().for_each(|vectors| assert_orthonormal::<T>(bench, vectors));
        bench.assert_close::<T>(&(&(&u * &values.on_diagonal(a.shape, [0, 0])) * &vt), &a, 16);
        assert!(values.elements.is_sorted_by_key(|value| -value.re));
        u_alone.assert_is(&u, 0);
    }
}
