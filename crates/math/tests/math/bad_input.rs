//! Mistakes are errors that name their cause, and nothing is written.

use seamweld_math::*;

use crate::support::*;

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().expect("an error").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_wrong_operand_is_named_before_anything_is_written() {
    let (queue, data, mut out) = (Queue::cpu().unwrap(), [1.0_f32; 12], [7.0_f32; 12]);
    let a = Matrix::row_major(&data, 3, 4);
    let mut product = |b: Matrix<f32>, shape: [usize; 2], leading| {
        queue.gemm(1.0, a, b, 0.0, MatrixMut::new(&mut out, Order::RowMajor, shape, leading))
    };
    assert_fails(product(a, [3, 4], 4), "gemm: `b` is 3 by 4, but must be 4 by 4");
    assert_fails(product(a.t(), [3, 2], 2), "`c` is 3 by 2, but must be 3 by 3");
    assert_fails(product(a.t(), [3, 3], 2), "`c` has a leading dimension that is shorter");
    assert_fails(product(a.t(), [3, 3], 5), "`c` needs 13 elements, but its memory has 12");
    assert_fails(
        product(Matrix::strided(&data, [usize::MAX, 3], [isize::MIN, 1]), [3, 3], 3),
        "`b` needs",
    );
    assert_fails(product(a.t().batch(2, 1), [3, 3], 3), "`b` needs 13 elements");
    assert_fails(product(a.t().batch(2, 0), [3, 3], 3), "`c` must be a batch of 2");
    assert_fails(
        product(a.t().symmetric(Triangle::Lower), [3, 3], 3),
        "`b` has a structure, but is not square",
    );
    assert_fails(product(a.t().block(0..5, 0..3), [3, 3], 3), "`b` is a block that lies outside");
    assert_fails(
        queue.copy(&data[..3], MatrixMut::vector(&mut out, 3, 0)),
        "`y` has elements that overlap",
    );
    assert_fails(
        queue.scal(2.0, MatrixMut::row_major(&mut out, 2, 2).batch(3, 3)),
        "`x` has elements that overlap",
    );
    assert_fails(queue.potrf(MatrixMut::row_major(&mut out, 3, 3)), "potrf: `a` must be Hermitian");
    assert_fails(
        queue.getrf(MatrixMut::row_major(&mut out, 3, 4), &mut [0; 4]),
        "`pivots` is 4 by 1, but must be 3 by 1",
    );
    assert_fails(queue.getri(MatrixMut::row_major(&mut out, 3, 3), &[1, 4, 3]), "`pivots` holds 4");
    assert_fails(
        queue.imatcopy(1.0, MatrixMut::row_major(&mut out, 3, 4), Order::RowMajor, 5),
        "`result` needs 14 elements",
    );
    assert_fails(
        queue.gemm_mixed(1.0, Matrix::row_major(&[1_i8], 1, 1), &data[..1], 0.0, &mut out[..1]),
        "`b` must hold bytes",
    );
    let mut generator = Generator::new(Algorithm::Mcg31m1, 1);
    assert_fails(
        queue.generate(
            &mut generator,
            Distribution::Gaussian { mean: 0.0, deviation: f64::NAN },
            &mut out,
        ),
        "`deviation` must be positive",
    );
    assert_fails(
        queue.generate(&mut generator, Distribution::Poisson { mean: 1.0 }, &mut out),
        "`out` must hold i32",
    );
    assert_eq!((out, generator), ([7.0; 12], Generator::new(Algorithm::Mcg31m1, 1)));
}

#[test]
fn a_singular_or_indefinite_matrix_gives_its_index() {
    for bench in benches() {
        let rows = bench.cases(1, &[9, 200]).pop().unwrap();
        let a = Dense::definite::<f64>(rows).map(|row, column, x| {
            if row == rows - 4 || column == rows - 4 { Number::ZERO } else { x }
        });
        let (index, mut pivots) = (rows - 4, bench.queue.upload(&vec![0; rows]).unwrap());
        let mut batch =
            bench.batch::<f64>(&[Dense::identity(rows), a.clone()], Order::RowMajor, true);
        assert_eq!(
            bench.queue.potrf(batch.get_mut().symmetric(Triangle::Upper)),
            Err(Error::Indefinite { routine: "potrf", matrix: Some(1), index })
        );
        let outcome =
            bench.queue.getrf(bench.matrix::<f64>(&a, Order::ColumnMajor).get_mut(), &mut pivots);
        assert_eq!(outcome, Err(Error::Singular { routine: "getrf", matrix: None, index }));
    }
}

#[test]
fn nan_ends_every_iteration() {
    let bench = benches().remove(0);
    for poison in [f64::NAN, f64::INFINITY] {
        let a = Dense::definite::<Complex32>(70)
            .map(|row, column, x| if (row, column) == (9, 3) { poison.into() } else { x });
        let (queue, matrix, mut values) = (
            &bench.queue,
            || bench.matrix::<Complex32>(&a, Order::ColumnMajor),
            bench.blank::<f32>(70),
        );
        assert_fails(
            queue.syevd(matrix().get_mut().hermitian(Triangle::Lower), values.get_mut(), true),
            "heevd: the iteration did not converge",
        );
        let mut tiny = [1.0, poison, poison, 1.0];
        let tiny = MatrixMut::row_major(&mut tiny, 2, 2).symmetric(Triangle::Lower);
        assert_fails(queue.syevd(tiny, &mut [0.0; 2], true), "did not converge");
        assert_fails(
            queue.gesvd(matrix().get_mut(), values.get_mut(), None, None),
            "did not converge",
        );
        assert_fails(
            queue.potrf(matrix().get_mut().hermitian(Triangle::Lower)),
            "not positive definite: pivot 9",
        );
        let (mut factors, mut pivots) = (matrix(), [0; 70]);
        queue.geqrf(factors.get_mut(), bench.blank::<Complex32>(70).get_mut()).unwrap();
        assert!(factors.read().at(69, 69).is_nan());
        _ = queue.sytrf(matrix().get_mut().hermitian(Triangle::Lower), &mut pivots);
        assert!(pivots.iter().all(|pivot: &i32| (1..=70).contains(&pivot.abs())));
    }
}

#[test]
fn back_ends_say_what_they_lack() {
    assert_fails(
        System::open(["libnothing.so.7"]),
        "cannot load libnothing.so.7: libnothing.so.7: cannot open shared object file",
    );
    assert_fails(System::open(["libm.so.6"]), "it is no BLAS");
    assert_fails(Queue::open(Device::Cpu, "vendor"), "there is no back end `vendor` here");
    assert_fails("dgemm".parse::<Routine>(), "there is no routine `dgemm`");
    let gpu = Queue::with(Device::Interpreted, Native).unwrap();
    assert_eq!(gpu.backend_of(Routine::Potrf, Element::F32, 32), Ok("native"));
    assert_fails(
        gpu.backend_of(Routine::Potrf, Element::F32, 33),
        "no back end of this queue (native) has potrf of f32 and order 33",
    );
    for bench in benches().iter().filter(|bench| bench.backend != "native") {
        assert_ne!(bench.queue.backend_of(Routine::Gemm, Element::C64, 9), Ok("native"));
        assert_eq!(bench.queue.backend_of(Routine::GemmBias, Element::I8, 9), Ok("native"));
    }
}
