//! Products of 16-bit floats and of bytes.

use seamweld_math::*;

use crate::support::*;

/// Multiplies small integers, which every type here holds and sums exactly.
fn exact_product<A: Stored, C: Stored + Into<f64>>(
    bench: &Bench,
    convert: impl Fn(i32) -> A,
    spread: i32,
    [rows, columns, depth]: [usize; 3],
) {
    let (queue, mut dice) = (&bench.queue, fastrand::Rng::with_seed(1));
    let [left, right] = [rows, columns]
        .map(|length| (0..length * depth).map(|_| dice.i32(-spread..spread)).collect::<Vec<_>>());
    let [first, second] = [&left, &right].map(|values| {
        queue.upload(&values.iter().map(|&x| convert(x)).collect::<Vec<_>>()).unwrap()
    });
    for order in LAYOUTS {
        let mut result = queue.upload(&vec![C::default(); rows * columns]).unwrap();
        let (a, b) =
            (Matrix::row_major(&first, rows, depth), Matrix::row_major(&second, depth, columns));
        let steps = if order == Order::RowMajor { [columns, 1] } else { [1, rows] };
        for beta in [0.0, 1.0] {
            queue
                .gemm_mixed(
                    1.0,
                    a,
                    b,
                    beta,
                    MatrixMut::new(&mut result, order, [rows, columns], steps[0].max(steps[1])),
                )
                .unwrap();
        }
        let result = queue.download(&result).unwrap();
        for (row, column) in (0..rows * columns).map(|at| (at / columns, at % columns)) {
            let sum: i32 = (0..depth)
                .map(|step| left[row * depth + step] * right[step * columns + column])
                .sum();
            assert_eq!(
                result[row * steps[0] + column * steps[1]].into(),
                f64::from(2 * sum),
                "{} {} to {}",
                bench.backend,
                A::ELEMENT,
                C::ELEMENT
            );
        }
    }
}

#[test]
fn low_precision_products_are_summed_widely() {
    for bench in benches() {
        for shape in bench.cases(1, &[[5, 9, 21], [70, 1, 33], [130, 45, 1203]]) {
            exact_product::<f16, f32>(&bench, |x| f16::from_f32(x as f32), 60, shape);
            exact_product::<bf16, f32>(&bench, |x| bf16::from_f32(x as f32), 60, shape);
            exact_product::<f16, f16>(&bench, |x| f16::from_f32(x as f32), 2, shape);
            exact_product::<i8, i32>(&bench, |x| x as i8, 128, shape);
            exact_product::<i8, f32>(&bench, |x| x as i8, 60, shape);
        }
    }
}

#[test]
fn gemm_bias_is_exact_past_the_integers_of_f32() {
    for (bench, bias_shape) in
        benches().iter().flat_map(|bench| [[1, 1], [2, 1], [1, 3]].map(|shape| (bench, shape)))
    {
        let (queue, depth) = (&bench.queue, 301);
        let (a, b) = (
            queue.upload(&vec![255_u8; 2 * depth]).unwrap(),
            queue.upload(&vec![-128_i8; 3 * depth]).unwrap(),
        );
        let (mut c, bias) = (queue.upload(&[10; 6]).unwrap(), queue.upload(&[1, 2, 3]).unwrap());
        let (a, b) = ((Matrix::row_major(&a, 2, depth), 2), (Matrix::row_major(&b, depth, 3), 127));
        queue
            .gemm_bias(
                1.0,
                a,
                b,
                0.5,
                MatrixMut::row_major(&mut c, 2, 3),
                Matrix::row_major(&bias, bias_shape[0], bias_shape[1]),
            )
            .unwrap();
        let expected = (0..6).map(|at| {
            -253 * 255 * depth as i32
                + 5
                + 1
                + (at / 3 % bias_shape[0] + at % 3 % bias_shape[1]) as i32
        });
        assert_eq!(queue.download(&c).unwrap(), expected.collect::<Vec<_>>());
    }
}
