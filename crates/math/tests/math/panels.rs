//! Factorisations that are large enough to go by panels or tiles. They are judged on a few vectors, which keeps the plain
//! loops short, and must have the same bits on any number of threads.

use seamweld_math::*;

use crate::lapack::lu_times;
use crate::support::*;

/// Whole panels and ragged ones, wide, tall, and with rows or columns left over after the last panel.
const SHAPES: [[usize; 2]; 5] = [[192, 192], [211, 211], [197, 390], [450, 193], [193, 900]];
/// Its panels are widened, and all threads update the first of them together.
const LARGE: [usize; 2] = [1603, 1603];

fn on_any_threads<R: PartialEq>(run: impl Fn(&Bench) -> R) -> R {
    let [one, two, seven] = [1, 2, 7].map(|threads| run(&Bench::on_threads(threads)));
    assert!(one == two && one == seven, "the threads changed the result");
    one
}

fn lu<T: Field>([rows, columns]: [usize; 2], order: Order) {
    let (a, x) = (Dense::random::<T>(rows, columns), Dense::random::<T>(columns, 2));
    let (factors, pivots) = on_any_threads(|bench| {
        let (mut factors, mut pivots) = (bench.matrix::<T>(&a, order), vec![0; rows.min(columns)]);
        bench.queue.getrf(factors.get_mut(), &mut pivots).unwrap();
        (factors.read(), pivots)
    });
    Bench::on_threads(1).assert_close::<T>(&lu_times(&factors, &pivots, &x), &(&a * &x), rows);
}

fn qr<T: Field>([rows, columns]: [usize; 2], order: Order) {
    let (a, x) = (Dense::random::<T>(rows, columns), Dense::random::<T>(columns, 2));
    let (rank, expected) = (rows.min(columns), &a * &x);
    on_any_threads(|bench| {
        let (mut factors, mut taus) = (bench.matrix::<T>(&a, order), bench.blank::<T>(rank));
        bench.queue.geqrf(factors.get_mut(), taus.get_mut()).unwrap();
        let (written, reflectors) = (factors.read(), factors.get().block(0..rows, 0..rank));
        let mut c = bench.matrix::<T>(&(&written.only(Triangle::Upper, 0.0) * &x), order);
        bench.queue.ormqr(Side::Left, Transpose::No, reflectors, taus.get(), c.get_mut()).unwrap();
        c.assert_is(&expected, rows);
        (written, taus.read())
    });
}

/// Also solves with the factor, on enough right-hand sides for strips.
fn cholesky<T: Field>(triangle: Triangle, order: Order) {
    const ORDER: usize = 331;
    let (a, b) = (Dense::definite::<T>(ORDER), Dense::random::<T>(ORDER, 257));
    let solution = on_any_threads(|bench| {
        let [mut factor, mut x] = [&a, &b].map(|own| bench.matrix::<T>(own, order));
        bench.queue.potrf(structured(factor.get_mut(), triangle, Structure::Hermitian)).unwrap();
        bench
            .queue
            .potrs(structured(factor.get(), triangle, Structure::Hermitian), x.get_mut())
            .unwrap();
        x.read()
    });
    let few = Dense::random::<T>(257, 2);
    Bench::on_threads(1).assert_close::<T>(&(&a * &(&solution * &few)), &(&b * &few), ORDER);
}

#[test]
fn tiles_and_strips() {
    for (triangle, order) in pairs(TRIANGLES, LAYOUTS) {
        cholesky::<f32>(triangle, order);
        cholesky::<Complex64>(triangle, order);
    }
}

#[test]
fn a_large_matrix_meets_a_vector_in_parts() {
    let (a, x) = (Dense::random::<f64>(1031, 2039), Dense::random::<f64>(2039, 1));
    on_any_threads(|bench| {
        let [matrix, vector] = [&a, &x].map(|own| bench.matrix::<f64>(own, Order::ColumnMajor));
        let mut y = bench.blank::<f64>(1031);
        bench.queue.gemv(1.0, matrix.get(), vector.get(), 0.0, y.get_mut()).unwrap();
        y.assert_is(&(&a * &x), 2039);
        y.read()
    });
}

#[test]
fn a_tile_that_is_not_definite_stops_all_threads() {
    let spoil = |row, column, x: Number| if (row, column) == (200, 200) { -x } else { x };
    let a = Dense::definite::<f32>(400).map(spoil);
    let outcome = on_any_threads(|bench| {
        let mut a = bench.matrix::<f32>(&a, Order::ColumnMajor);
        bench.queue.potrf(a.get_mut().symmetric(Triangle::Lower))
    });
    assert!(matches!(outcome, Err(Error::Indefinite { index: 200, .. })), "{outcome:?}");
}

fn check<T: Field>(shapes: &[[usize; 2]], orders: &[Order]) {
    for (shape, order) in pairs(shapes, orders) {
        lu::<T>(shape, order);
        qr::<T>(shape, order);
    }
}

#[test]
fn every_shape_and_layout() {
    check::<f32>(&SHAPES, &LAYOUTS);
    check::<f64>(&SHAPES, &LAYOUTS);
    check::<Complex32>(&SHAPES, &LAYOUTS);
    check::<Complex64>(&SHAPES, &LAYOUTS);
}

#[test]
fn wide_panels() {
    check::<f64>(&[LARGE], &[Order::ColumnMajor]);
}
