//! Each way to sort, on the processor and on an interpreted GPU.

use seamweld::graph::{DType, Graph, Literal, Tensor};
use seamweld::{Device, Model, Options};

/// Few distinct values, so that ties are common, and all the special ones.
fn crowded(dtype: DType, shape: &[usize]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(shape[0] as u64);
    let special = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];
    let element = |_| match (dtype.is_float(), random.usize(0..60)) {
        (true, index @ 0..6) => Literal::from_f64(dtype, special[index]).bits,
        (true, _) => Literal::from_f64(dtype, f64::from(random.i32(-400..400)) / 8.0).bits,
        (false, 0) => Literal::from_i64(dtype, i64::MAX).bits,
        (false, _) => Literal::from_i64(dtype, random.i64(-100..100)).bits,
    };
    Tensor::from_bits(dtype, shape, (0..shape.iter().product::<usize>()).map(element)).unwrap()
}

fn check(dtype: DType, shape: &[usize], axis: usize, count: i64, options: &Options) {
    for is_descending in [false, true] {
        let mut graph = Graph::new();
        let mut sizes = Vec::from_iter(shape.iter().map(|length| (*length).into()));
        if is_descending {
            sizes[axis] = graph.symbol("length", shape[axis] as i64);
        }
        let x = graph.input("x", dtype, &sizes).unwrap();
        let positions = graph.sort(x, axis, is_descending, count.into()).unwrap();
        graph.output("positions", positions);
        let (model, x) = (Model::from_graph(graph, options).unwrap(), crowded(dtype, shape));
        let verified = model.call(&[("x", (&x).into())]).verify();
        verified.unwrap_or_else(|error| panic!("{count} of {x:?} along {axis}: {error}"));
    }
}

const WAYS: [(&[usize], usize, i64); 8] = [
    (&[3, 37], 1, 37),
    (&[20, 3, 2], 0, 7),
    (&[2, 1000], 1, 1),
    (&[2, 3001], 1, 9),
    (&[300, 2], 0, 300),
    (&[3, 600], 1, 23),
    (&[5, 0], 1, 0),
    (&[5, 1], 1, 1),
];

#[test]
fn every_type_sorts_stably_with_nan_highest() {
    for dtype in DType::ALL {
        WAYS.into_iter()
            .for_each(|(shape, axis, count)| check(dtype, shape, axis, count, &Options::default()));
    }
}

#[test]
fn long_rows_sort() {
    check(DType::F32, &[5000], 0, 5000, &Options::default());
    check(DType::F32, &[2, 50_257], 1, 700, &Options::default());
    check(DType::I64, &[3, 20_011], 1, 64, &Options::default());
}

#[test]
fn a_few_of_many_short_rows_are_found_by_groups() {
    check(DType::F32, &[130, 131], 1, 9, &Options::default());
}

#[test]
fn a_gpu_sorts_alike() {
    sort_on_gpu(true);
}

#[test]
#[ignore = "it needs a GPU"]
fn sorts_on_a_card() {
    sort_on_gpu(false);
}

fn sort_on_gpu(interpret: bool) {
    let options = Options { device: Device::Cuda(0), interpret, ..Options::default() };
    // Entries of 32, 64 and 96 bits.
    for dtype in [DType::BF16, DType::F32, DType::I64] {
        WAYS.into_iter()
            .for_each(|(shape, axis, count)| check(dtype, shape, axis, count, &options));
    }
    // The best of parts, and radix passes.
    check(DType::F64, &[2, 4200], 1, 3, &options);
    check(DType::F16, &[8200], 0, 4100, &options);
    if !interpret {
        // Through groups, and with several trips to sum the counts.
        check(DType::BF16, &[20, 128_256], 1, 50, &options);
        check(DType::F32, &[2_200_003], 0, 2_200_003, &options);
        check(DType::I64, &[30_011, 3], 0, 30_011, &options);
    }
}
