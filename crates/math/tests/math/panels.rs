//! Factorisations that are large enough to go by panels. They are judged on a few vectors, which keeps the plain loops
//! short, and must have the same bits on any number of threads.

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
