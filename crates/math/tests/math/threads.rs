//! A result has the same bits on any number of threads.

use seamweld_math::*;

use crate::support::*;

#[test]
fn the_threads_change_no_bit() {
    let ([left, right], square) =
        ([(); 2].map(|()| Dense::random::<f32>(500, 500)), Dense::definite::<f32>(500));
    let results = [1, 2, 7].map(|threads| {
        let bench = Bench::on_threads(threads);
        let [a, mut b, mut c] =
            [&left, &right, &square].map(|matrix| bench.matrix::<f32>(matrix, Order::ColumnMajor));
        let (queue, mut y) = (&bench.queue, bench.blank::<f32>(500));
        queue.potrf(c.get_mut().symmetric(Triangle::Lower)).unwrap();
        queue.gemm(1.0, a.get().t(), c.get(), 1.0, b.get_mut()).unwrap();
        queue.getrf(b.get_mut(), &mut [0; 500]).unwrap();
        queue
            .gemv(
                1.0,
                b.get().symmetric(Triangle::Upper),
                a.get().block(0..500, 0..1),
                0.0,
                y.get_mut(),
            )
            .unwrap();
        (b.read(), y.read(), queue.dot(&vec![0.1_f32; 500_000], &vec![0.3; 500_000]))
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
}

#[test]
fn the_threads_change_no_bit_where_they_share_few_rows() {
    fn check<T: Field>() {
        let (one, [square, wide]) =
            (scalar::<T>(1.0, 0.0).0, [Dense::definite::<T>(203), Dense::random::<T>(203, 900)]);
        let results = [1, 2, 7].map(|threads| {
            let bench = Bench::on_threads(threads);
            let [a, mut b, c] = [&square, &square, &wide]
                .map(|matrix| bench.matrix::<T>(matrix, Order::ColumnMajor));
            let (queue, mut y) = (&bench.queue, bench.blank::<T>(203));
            let triangle = |triangle| structured(a.get(), triangle, Structure::Triangular);
            queue.trmm(Side::Left, one, triangle(Triangle::Lower), b.get_mut()).unwrap();
            queue.trsm(Side::Right, one, triangle(Triangle::Upper), b.get_mut()).unwrap();
            queue
                .gemv(one, c.get(), c.get().t().block(0..900, 0..1), T::default(), y.get_mut())
                .unwrap();
            (b.read(), y.read())
        });
        assert!(results[0] == results[1] && results[0] == results[2]);
    }
    check::<f32>();
    check::<Complex64>();
}

#[test]
fn the_threads_change_no_bit_where_each_copies_the_terms() {
    fn check<T: Field>(depth: usize) {
        let (alpha, [a, b]) =
            (scalar::<T>(0.5, -2.0).0, [(); 2].map(|()| Dense::random::<T>(401, depth)));
        for (triangle, order) in pairs(TRIANGLES, LAYOUTS) {
            let results = [1, 2, 3].map(|threads| {
                let bench = Bench::on_threads(threads);
                let [a, b] = [&a, &b].map(|matrix| bench.matrix::<T>(matrix, order));
                let mut c = bench.matrix::<T>(&Dense::new(401, 401, |_, _| Number::ONE), order);
                let stored = structured(c.get_mut(), triangle, Structure::Hermitian);
                bench
                    .queue
                    .syr2k(alpha, a.get(), b.get(), scalar::<T>(3.0, 0.0).0, stored)
                    .unwrap();
                c.read()
            });
            assert!(results[0] == results[1] && results[0] == results[2]);
        }
    }
    check::<f32>(48);
    check::<Complex64>(5);
}
