//! The BLAS and its extensions, at sizes on both sides of every blocking.

use seamweld_math::*;

use crate::support::*;

suite!(
    vectors,
    long_vectors,
    extreme_norms,
    first_extremes,
    matrix_and_vector,
    unstored_zeros,
    outer_products,
    products,
    structured_products,
    triangles_of_products,
    triangular_solves,
    copies,
    batches
);

const MIRRORS: [Structure; 2] = [Structure::Symmetric, Structure::Hermitian];
const DIAGONALS: [Structure; 2] = [Structure::Triangular, Structure::UnitTriangular];

fn vectors<T: Field>(bench: &Bench) {
    let (queue, (alpha, a), (beta, b)) =
        (&bench.queue, scalar::<T>(0.5, -2.0), scalar::<T>(-1.5, 0.25));
    for (length, steps) in pairs(
        bench.cases(3, &[0, 1, 531, 2, 3, 7, 8, 13, 16, 17, 37, 70_001]),
        [[1, 1], [-2, 3], [1, -1]],
    ) {
        let [x, y] = [(); 2].map(|()| Dense::random::<T>(length, 1));
        let (mut first, mut second) =
            (bench.vector::<T>(&x, steps[0]), bench.vector::<T>(&y, steps[1]));
        let one = |value: Number| Dense::new(1, 1, |_, _| value);
        let is_near = |actual: Number, expected: &Dense| {
            bench.assert_close::<T>(&one(actual), expected, length / 8)
        };
        is_near(queue.dot(first.get(), second.get()).unwrap().number(), &(&x.t() * &y));
        is_near(
            queue.dot(first.get().conj(), second.get()).unwrap().number(),
            &(&x.adjoint() * &y),
        );
        is_near(
            queue.nrm2(first.get()).unwrap().number(),
            &one((&x.adjoint() * &x).at(0, 0).sqrt()),
        );
        let magnitudes: Vec<_> = x.elements.iter().map(|x| x.l1_norm()).collect();
        is_near(
            queue.asum(first.get()).unwrap().number(),
            &one(magnitudes.iter().sum::<f64>().into()),
        );
        let extreme = |sign: f64| {
            (0..length)
                .min_by(|&i, &j| (sign * magnitudes[i]).total_cmp(&(sign * magnitudes[j])))
                .unwrap_or(0)
        };
        assert_eq!(
            [queue.iamax(first.get()).unwrap(), queue.iamin(first.get()).unwrap()],
            [extreme(-1.0), extreme(1.0)]
        );

        queue.swap(first.get_mut(), second.get_mut()).unwrap();
        queue
            .rot(first.get_mut(), second.get_mut(), Field::from_number(0.5.into()), alpha)
            .unwrap();
        let (x, y) = (combined(0.5.into(), &y, a, &x), combined(0.5.into(), &x, -a.conj(), &y));
        queue.axpy(alpha, first.get(), second.get_mut()).unwrap();
        queue.scal(beta, second.get_mut()).unwrap();
        queue.axpby(alpha, second.get(), beta, first.get_mut()).unwrap();
        let y = &combined(a, &x, Number::ONE, &y) * b;
        first.assert_is(&combined(a, &y, b, &x), 0);
        queue.copy(second.get(), first.get_mut()).unwrap();
        first.assert_is(&y, 0);
    }
}

/// Beyond the caches, from several places in a cache line. Small integers make the results exact.
fn long_vectors<T: Field>(bench: &Bench) {
    if bench.device != Device::Cpu {
        return;
    }
    let (length, number) =
        ((6 << 20) / size_of::<T>() + 37, |x: usize| T::from_number((x as f64).into()));
    let x: Vec<T> = (0..length).map(|at| number(at % 3)).collect();
    for skipped in [0, 1, 3] {
        let mut y = vec![number(1); skipped + length + 1];
        bench.queue.axpy(number(2), &x[..], &mut y[skipped..][..length]).unwrap();
        let expected = |at: usize| {
            if (skipped..skipped + length).contains(&at) { 1 + (at - skipped) % 3 * 2 } else { 1 }
        };
        assert!(y.iter().enumerate().all(|(at, y)| y.number() == number(expected(at)).number()));
        let sum: usize = (0..length).map(|at| at % 3 * expected(at + skipped)).sum();
        assert_eq!(
            bench.queue.dot(&x[..], &y[skipped..][..length]).unwrap().number(),
            number(sum).number()
        );
    }
}

fn extreme_norms<T: Field>(bench: &Bench) {
    let reach = if T::ELEMENT.real() == Element::F32 { 1e36 } else { 1e300 };
    for scale in [reach, 1.0 / reach] {
        let x = bench.vector::<T>(&Dense::new(16, 1, |_, _| scale.into()), 1);
        let norm = bench.queue.nrm2(x.get()).unwrap().number().re;
        assert!((norm / scale - 4.0).abs() < 1e-5, "{}: {norm}", bench.backend);
    }
}

fn first_extremes<T: Field>(bench: &Bench) {
    if bench.device != Device::Cpu || bench.backend != "native" {
        return;
    }
    let spikes = [(0.0, f64::INFINITY), (f64::NAN, f64::NAN)];
    for ((first, step), (least, greatest)) in pairs(pairs([0, 77, 300, 697], [1, 3]), spikes) {
        let position = |spike: f64| {
            let is_spike = |row: usize| row >= first && (row - first).is_multiple_of(3);
            let x = Dense::new(700, 1, |row, _| if is_spike(row) { spike } else { 1.0 }.into());
            let x = bench.vector::<T>(&x, step);
            [bench.queue.iamin(x.get()).unwrap(), bench.queue.iamax(x.get()).unwrap()]
        };
        assert_eq!([position(least)[0], position(greatest)[1]], [first; 2]);
    }
}

/// What is outside a triangle passes on no NaN of the vector.
fn unstored_zeros<T: Field>(bench: &Bench) {
    if bench.device != Device::Cpu || bench.backend != "native" {
        return;
    }
    for (rows, (triangle, order)) in pairs([6, 12, 37, 300], pairs(TRIANGLES, LAYOUTS)) {
        let a = bench.matrix::<T>(&Dense::definite::<T>(rows), order);
        let start =
            Dense::new(rows, 1, |row, _| if row == rows / 2 { f64::NAN } else { 1.0 }.into());
        let mut x = bench.vector::<T>(&start, 1);
        bench.queue.trmv(a.get().triangular(triangle), x.get_mut()).unwrap();
        let is_reached =
            |row: usize| row == rows / 2 || (row > rows / 2) == (triangle == Triangle::Lower);
        assert!(x.read().elements.iter().enumerate().all(|(row, x)| x.is_nan() == is_reached(row)));
    }
}

/// The storage of a band of `a`, with NaN wherever nothing is stored.
fn bands<'a, T: Field>(
    bench: &'a Bench,
    a: &Dense,
    order: Order,
    [below, above]: [usize; 2],
) -> Placed<'a, T> {
    let (lines, before) =
        if order == Order::RowMajor { (a.t(), below) } else { (a.clone(), above) };
    let element = |slot: usize, line: usize| match (line + slot).checked_sub(before) {
        Some(at) if at < lines.shape[0] && slot <= below + above => lines.at(at, line),
        _ => f64::NAN.into(),
    };
    bench.batch(
        &[Dense::new(below + above + 2, lines.shape[1], element)],
        Order::ColumnMajor,
        false,
    )
}

fn packed(a: &Dense, order: Order, triangle: Triangle) -> Dense {
    let stored = a.only(triangle, f64::INFINITY);
    let mut elements = if order == Order::RowMajor { stored.t() } else { stored }.elements;
    elements.retain(|x| x.is_finite());
    Dense { shape: [elements.len(), 1], elements }
}

fn matrix_and_vector<T: Field>(bench: &Bench) {
    let (queue, (alpha, a), (beta, b)) =
        (&bench.queue, scalar::<T>(0.5, -2.0), scalar::<T>(-1.5, 0.25));
    let check = |operand: Matrix<T>, meant: &Dense, step: isize, is_triangular: bool| {
        for (operand, meant) in [(operand, meant.clone()), (operand.adjoint(), meant.adjoint())] {
            let [x, y] = [1, 0].map(|axis| Dense::random::<T>(meant.shape[axis], 1));
            let (mut vector, mut result) =
                (bench.vector::<T>(&x, step), bench.vector::<T>(&y, -step));
            queue.gemv(alpha, operand, vector.get(), beta, result.get_mut()).unwrap();
            result.assert_is(&combined(a, &(&meant * &x), b, &y), x.shape[0]);
            if is_triangular {
                queue.trmv(operand, vector.get_mut()).unwrap();
                vector.assert_is(&(&meant * &x), x.shape[0]);
                queue.trsv(operand, vector.get_mut()).unwrap();
                vector.assert_is(&x, x.shape[0]);
            }
        }
    };
    for shape in bench.cases(0, &[[7, 3001], [30, 1201], [2, 77], [29, 5003]]) {
        let wide = Dense::random::<T>(shape[0], shape[1]);
        let stored = bench.matrix::<T>(&wide, Order::ColumnMajor);
        check(stored.get(), &wide, 1, false);
        check(stored.get().adjoint(), &wide.adjoint(), 1, false);
    }
    let orders = [7, 1, 0, 3, 8, 11, 20, 32, 45, 58, 98, 531].map(|order| {
        let step = match order {
            7 => -1,
            45 => 2,
            _ => 1,
        };
        (order, step)
    });
    let has_bands = bench.has::<T>(&[Routine::Gbmv], 1);
    let in_band = |a: &Dense, [below, above]: [usize; 2]| {
        a.map(
            |row, column, x| {
                if row <= column + below && column <= row + above { x } else { Number::ZERO }
            },
        )
    };
    for ((rows, step), order) in pairs(bench.cases(1, &orders), LAYOUTS) {
        let general = Dense::random::<T>(rows, rows + 5);
        check(bench.matrix::<T>(&general, order).get(), &general, step, false);
        for diagonals in [[20, 3], [2, 1], [0, 37], [200, 90]].into_iter().filter(|_| has_bands) {
            let stored = bands::<T>(bench, &general, order, diagonals);
            let leading = diagonals[0] + diagonals[1] + 2;
            check(
                Matrix::banded(&stored.buffer, order, general.shape, diagonals, leading),
                &in_band(&general, diagonals),
                step,
                false,
            );
        }
        let square = Dense::definite::<T>(rows);
        for (triangle, structure) in pairs(TRIANGLES, [MIRRORS, DIAGONALS].concat()) {
            let (meant, solves) =
                (square.meant(triangle, structure), DIAGONALS.contains(&structure));
            check(
                structured(
                    bench.matrix::<T>(&square.only(triangle, f64::NAN), order).get(),
                    triangle,
                    structure,
                ),
                &meant,
                step,
                solves,
            );
            if bench.device == Device::Cpu
                || has_bands
                    && !solves
                    && (structure == Structure::Hermitian || !T::ELEMENT.is_complex())
            {
                if rows == 0 && bench.device != Device::Cpu {
                    continue;
                }
                for count in [0, 2, 8, 9, 19] {
                    let diagonals =
                        if triangle == Triangle::Lower { [count, 0] } else { [0, count] };
                    let stored = bands::<T>(bench, &square, order, diagonals);
                    let band =
                        Matrix::banded(&stored.buffer, order, square.shape, diagonals, count + 2);
                    check(
                        structured(band, triangle, structure),
                        &in_band(&meant, [count; 2]),
                        step,
                        solves,
                    );
                }
                let list = bench.vector::<T>(&packed(&square, order, triangle), 1);
                check(
                    Matrix::packed(&list.buffer, order, rows, triangle, structure),
                    &meant,
                    step,
                    solves,
                );
            }
        }
    }
}

fn outer_products<T: Field>(bench: &Bench) {
    let (queue, (alpha, a), (real, r)) =
        (&bench.queue, scalar::<T>(0.5, -2.0), scalar::<T>(-1.5, 0.0));
    for (rows, order) in pairs(bench.cases(1, &[5, 1, 8, 9, 67, 323]), LAYOUTS) {
        let ([x, y], start) =
            ([(); 2].map(|()| Dense::random::<T>(rows, 1)), Dense::definite::<T>(rows));
        let (first, second, mut matrix) =
            (bench.vector::<T>(&x, -1), bench.vector::<T>(&y, 2), bench.matrix::<T>(&start, order));
        queue.ger(alpha, first.get(), second.get(), matrix.get_mut()).unwrap();
        queue.ger(alpha, first.get(), second.get().conj(), matrix.get_mut()).unwrap();
        matrix.assert_is(&combined(a, &(&x * &(&y.t() + &y.adjoint())), Number::ONE, &start), 0);
        for (triangle, structure) in pairs(TRIANGLES, MIRRORS) {
            let mirror = |matrix: &Dense| {
                if structure == Structure::Hermitian { matrix.adjoint() } else { matrix.t() }
            };
            let half = &(&x * &mirror(&y)) * a;
            let expected =
                &combined(r, &(&x * &mirror(&x)), Number::ONE, &start) + &(&half + &mirror(&half));
            let update = |mut operand: MatrixMut<T>| {
                queue
                    .syr(real, first.get(), &mut operand)
                    .and(queue.syr2(alpha, first.get(), second.get(), &mut operand))
                    .unwrap();
            };
            let mut full = bench.matrix::<T>(&start.only(triangle, f64::NAN), order);
            update(structured(full.get_mut(), triangle, structure));
            full.assert_is(&expected.only(triangle, f64::NAN), 0);
            if bench.has::<T>(
                &[if structure == Structure::Hermitian && T::ELEMENT.is_complex() {
                    Routine::Hpr
                } else {
                    Routine::Spr
                }],
                rows,
            ) {
                let mut list = bench.vector::<T>(&packed(&start, order, triangle), 1);
                update(MatrixMut::packed(&mut list.buffer, order, rows, triangle, structure));
                list.assert_is(&packed(&expected, order, triangle), 0);
            }
        }
    }
}

fn products<T: Field>(bench: &Bench) {
    let (queue, (alpha, a), (beta, b)) =
        (&bench.queue, scalar::<T>(0.5, -2.0), scalar::<T>(-1.5, 0.25));
    let shapes = [
        [3, 0, 2],
        [4, 5, 0],
        [8, 12, 5],
        [35, 3, 9],
        [8, 1, 75],
        [1, 70, 90],
        [67, 29, 41],
        [700, 9, 300],
        [130, 141, 530],
        [3, 2, 2500],
        [301, 3, 70],
        [5, 6, 4],
        [3, 150, 20],
        [75, 7, 37],
        [37, 37, 37],
        [1100, 70, 33],
        [400, 390, 50],
    ];
    for [rows, columns, depth] in bench.cases(5, &shapes) {
        let (left, right, start) = (
            Dense::random::<T>(rows, depth),
            Dense::random::<T>(depth, columns),
            Dense::random::<T>(rows, columns),
        );
        let product = &left * &right;
        for ((left_order, right_order), order) in pairs(pairs(LAYOUTS, LAYOUTS), LAYOUTS) {
            let (first, second) = (
                bench.matrix::<T>(&left.conj(), left_order),
                bench.matrix::<T>(&right, right_order),
            );
            let mut result = bench.matrix::<T>(&start, order);
            queue.gemm(alpha, first.get().conj(), second.get(), beta, result.get_mut()).unwrap();
            result.assert_is(&combined(a, &product, b, &start), depth);
            let (first, second) = (
                bench.batch::<T>(std::slice::from_ref(&left), left_order, false),
                bench.batch::<T>(&[right.conj()], right_order, false),
            );
            let mut result = bench.batch::<T>(&[Dense::nan(rows, columns)], order, false);
            queue
                .gemm(
                    scalar(1.0, 0.0).0,
                    first.get(),
                    second.get().conj(),
                    T::default(),
                    result.get_mut(),
                )
                .unwrap();
            result.assert_is(&product, depth);
        }
        let scattered = |matrix: &Dense| {
            bench.strided::<T>(
                std::slice::from_ref(matrix),
                [-2, -2 * matrix.shape[0] as isize - 1],
                3 * matrix.elements.len() + matrix.shape[1],
            )
        };
        let mut result = scattered(&start);
        queue
            .gemm(alpha, scattered(&left).get(), scattered(&right).get(), beta, result.get_mut())
            .unwrap();
        result.assert_is(&combined(a, &product, b, &start), depth);
    }
}

fn structured_products<T: Field>(bench: &Bench) {
    let (queue, (alpha, a)) = (&bench.queue, scalar::<T>(0.5, -2.0));
    for (([rows, others], side), (triangle, structure)) in pairs(
        pairs(bench.cases(1, &[[6, 3], [37, 21], [290, 75], [801, 3]]), SIDES),
        pairs(TRIANGLES, MIRRORS),
    ) {
        let (square, other) = (
            Dense::random::<T>(rows, rows).only(triangle, f64::NAN),
            Dense::random::<T>(rows, others),
        );
        let other = if side == Side::Left { other } else { other.t() };
        let expected = &square.meant(triangle, structure).beside(side, &other) * a;
        for order in LAYOUTS {
            let (stored, general) =
                (bench.matrix::<T>(&square, order), bench.matrix::<T>(&other, order));
            let mut factors = [structured(stored.get(), triangle, structure), general.get()];
            factors.rotate_left(usize::from(side == Side::Right));
            let mut result = bench.matrix::<T>(&Dense::nan(other.shape[0], other.shape[1]), order);
            queue.gemm(alpha, factors[0], factors[1], T::default(), result.get_mut()).unwrap();
            result.assert_is(&expected, rows);
        }
    }
}

fn triangles_of_products<T: Field>(bench: &Bench) {
    let (queue, (alpha, a), (real, r)) =
        (&bench.queue, scalar::<T>(0.5, -2.0), scalar::<T>(-1.5, 0.0));
    for ([rows, depth], structure) in pairs(
        bench.cases(1, &[[5, 3], [3, 1100], [37, 5], [128, 20], [70, 280], [610, 7]]),
        MIRRORS,
    ) {
        let [left, right] = [(); 2].map(|()| Dense::random::<T>(rows, depth));
        let mirror = |matrix: &Dense| {
            if structure == Structure::Hermitian { matrix.adjoint() } else { matrix.t() }
        };
        let (square, half) = (&(&left * &mirror(&left)) * r, &(&left * &mirror(&right)) * a);
        let (updated, general) = (
            combined(r, &square, Number::ONE, &(&half + &mirror(&half))),
            &(&left * &right.t()) * a,
        );
        for (triangle, (order, inner)) in pairs(TRIANGLES, pairs(LAYOUTS, LAYOUTS)) {
            let (first, second, mut result) = (
                bench.matrix::<T>(&left, inner),
                bench.matrix::<T>(&right, order),
                bench.matrix::<T>(&Dense::nan(rows, rows), order),
            );
            queue
                .syrk(
                    real,
                    first.get(),
                    T::default(),
                    structured(result.get_mut(), triangle, structure),
                )
                .unwrap();
            queue
                .syr2k(
                    alpha,
                    first.get(),
                    second.get(),
                    real,
                    structured(result.get_mut(), triangle, structure),
                )
                .unwrap();
            result.assert_is(&updated.only(triangle, f64::NAN), depth);
            queue
                .gemmt(
                    alpha,
                    first.get(),
                    second.get().t(),
                    T::default(),
                    result.get_mut().symmetric(triangle),
                )
                .unwrap();
            result.assert_is(&general.only(triangle, f64::NAN), depth);
        }
    }
}

fn triangular_solves<T: Field>(bench: &Bench) {
    let (queue, (alpha, a), (inverse, _)) =
        (&bench.queue, scalar::<T>(2.0, 0.0), scalar::<T>(0.5, 0.0));
    for (([rows, others], side), (triangle, structure)) in pairs(
        pairs(bench.cases(1, &[[34, 2], [3, 1], [5, 6], [7, 901], [40, 1025], [270, 71]]), SIDES),
        pairs(TRIANGLES, DIAGONALS),
    ) {
        let (square, other) =
            (Dense::definite::<T>(rows).only(triangle, f64::NAN), Dense::random::<T>(rows, others));
        let other = if side == Side::Left { other } else { other.t() };
        let expected = &square.meant(triangle, structure).adjoint().beside(side, &other) * a;
        for (inner, order) in bench.cases(1, &pairs(LAYOUTS, LAYOUTS)) {
            let (stored, mut result) =
                (bench.matrix::<T>(&square, inner), bench.matrix::<T>(&other, order));
            let operand = structured(stored.get(), triangle, structure).adjoint();
            queue.trmm(side, alpha, operand, result.get_mut()).unwrap();
            result.assert_is(&expected, rows);
            queue.trsm(side, inverse, operand, result.get_mut()).unwrap();
            result.assert_is(&other, rows);
        }
    }
}

fn copies<T: Field>(bench: &Bench) {
    let (queue, (alpha, a), (beta, b)) =
        (&bench.queue, scalar::<T>(0.5, -2.0), scalar::<T>(-1.5, 0.25));
    for ([rows, columns], (inner, order)) in
        pairs(bench.cases(2, &[[1, 3], [19, 17], [401, 260]]), pairs(LAYOUTS, LAYOUTS))
    {
        let [x, y] = [(); 2].map(|()| Dense::random::<T>(rows, columns));
        let (first, second, mut result) = (
            bench.matrix::<T>(&x, inner),
            bench.matrix::<T>(&y, order),
            bench.matrix::<T>(&Dense::nan(rows, columns), order),
        );
        queue.omatcopy(alpha, first.get().conj(), result.get_mut()).unwrap();
        result.assert_is(&(&x.conj() * a), 0);
        queue.omatadd(alpha, first.get(), beta, second.get(), result.get_mut()).unwrap();
        result.assert_is(&combined(a, &x, b, &y), 0);
        for (side, length) in SIDES.into_iter().zip(x.shape) {
            let diagonal = Dense::random::<T>(length, 1);
            queue
                .dgmm(side, bench.vector::<T>(&diagonal, -1).get(), first.get(), result.get_mut())
                .unwrap();
            result.assert_is(
                &x.map(|row, column, x| {
                    x * diagonal.at(if side == Side::Left { row } else { column }, 0)
                }),
                0,
            );
        }
        let mut own = bench.batch::<T>(std::slice::from_ref(&x), order, false);
        queue
            .imatcopy(
                alpha,
                own.get_mut().t(),
                order,
                if order == Order::RowMajor { rows } else { columns },
            )
            .unwrap();
        let memory = if order == Order::RowMajor { own.read().t() } else { own.read() };
        let expected = &if order == Order::RowMajor { x } else { x.t() } * a;
        bench.assert_close::<T>(&Dense { shape: expected.shape, ..memory }, &expected, 0);
    }
}

fn batches<T: Field>(bench: &Bench) {
    let (queue, (alpha, a), (beta, b)) =
        (&bench.queue, scalar::<T>(0.5, -2.0), scalar::<T>(-1.5, 0.25));
    for (([count, rows], is_padded), order) in
        pairs(pairs(bench.cases(2, &[[5, 4], [2, 33], [300, 7], [70, 32]]), [false, true]), LAYOUTS)
    {
        let [lefts, rights] = [(); 2]
            .map(|()| (0..count).map(|_| Dense::random::<T>(rows, rows)).collect::<Vec<_>>());
        let (first, second, shared) = (
            bench.batch::<T>(&lefts, order, is_padded),
            bench.batch::<T>(&rights, order, is_padded),
            Dense::definite::<T>(rows),
        );
        let (mut results, triangle) =
            (bench.batch::<T>(&lefts, order, is_padded), bench.matrix::<T>(&shared, order));
        queue.gemm(alpha, first.get(), second.get(), beta, results.get_mut()).unwrap();
        queue
            .trsm(Side::Left, alpha, triangle.get().triangular(Triangle::Lower), results.get_mut())
            .unwrap();
        for ((left, right), result) in lefts.iter().zip(&rights).zip(results.all()) {
            bench.assert_close::<T>(
                &(&shared.only(Triangle::Lower, 0.0) * &result),
                &(&combined(a, &(left * right), b, left) * a),
                rows,
            );
        }
    }
}

#[test]
fn a_large_triangle_is_cut_into_strips() {
    for (bench, triangle) in benches()
        .iter()
        .filter(|bench| bench.device != Device::Interpreted)
        .zip(TRIANGLES.into_iter().cycle())
    {
        let a = Dense::random::<f32>(2100, 2);
        let mut c = bench.matrix::<f32>(&Dense::nan(2100, 2100), Order::ColumnMajor);
        bench
            .queue
            .syrk(
                1.0,
                bench.matrix::<f32>(&a, Order::RowMajor).get(),
                0.0,
                c.get_mut().symmetric(triangle),
            )
            .unwrap();
        c.assert_is(&(&a * &a.t()).only(triangle, f64::NAN), 2);
    }
}

#[test]
fn a_group_holds_problems_of_any_sizes() {
    for bench in benches() {
        let factors: Vec<_> = [2, 9, 0, 5].map(|rows| Dense::random::<f64>(rows, 3)).into();
        let mut results: Vec<_> = factors
            .iter()
            .map(|a| bench.matrix::<f64>(&Dense::nan(a.shape[0], a.shape[0]), Order::RowMajor))
            .collect();
        let placed: Vec<_> =
            factors.iter().map(|a| bench.matrix::<f64>(a, Order::ColumnMajor)).collect();
        let problems = placed.iter().map(Placed::get).zip(results.iter_mut().map(Placed::get_mut));
        assert_eq!(
            bench.queue.group(problems, |queue, (a, c)| queue.gemm(1.0, a, a.t(), 0.0, c)),
            vec![Ok(()); 4]
        );
        factors.iter().zip(&results).for_each(|(a, result)| result.assert_is(&(a * &a.t()), 3));
    }
}

#[test]
fn rotations_zero_the_second_element() {
    let queue = Queue::cpu().unwrap();
    let (length, c, s) = rotg(Complex64::new(3.0, 1.0), Complex64::new(-2.0, 5.0));
    let (mut x, mut y) = ([Complex64::new(3.0, 1.0)], [Complex64::new(-2.0, 5.0)]);
    queue.rot(&mut x, &mut y, c, s).unwrap();
    assert!((x[0] - length).norm() < 1e-14 && y[0].norm() < 1e-14);
    for weights in [[2.0, 3.0], [3.0, 0.1], [1e-10, 1e9]] {
        let (([_, _, first], parameters), mut x, mut y) =
            (rotmg(weights[0], weights[1], 4.0, 5.0_f64), [4.0], [5.0]);
        queue.rotm(&mut x, &mut y, parameters).unwrap();
        assert!((x[0] / first - 1.0).abs() < 1e-14 && y[0].abs() < 1e-14);
    }
    assert_eq!(queue.sdsdot(0.5, &[1e8, 1.0, -1e8], &[1.0; 3]), Ok(1.5));
    assert_eq!(queue.iamax(&[1.0, f32::INFINITY, f32::NAN, f32::NAN]), Ok(2));
}
