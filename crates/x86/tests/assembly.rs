//! The hot loops must be what one would write by hand.

use seamweld_kernel::DType::F32;
use seamweld_kernel::*;
use seamweld_x86::disassemble;

fn at(pointer: Pointer, index: Scalar) -> Address {
    Address { pointer, index: Some(index), offset: 0 }
}

/// The instructions of each loop that holds no other jump.
fn inner_loops(kernel: &Kernel, target: Target) -> Vec<Vec<String>> {
    let text = disassemble(kernel, target);
    println!("{text}");
    let offset = |text: &str| u64::from_str_radix(text.rsplit("0x").next().unwrap(), 16).unwrap();
    let lines: Vec<_> = text.lines().filter_map(|line| line.split_once("  ")).collect();
    let loops = lines.iter().enumerate().filter(|(_, (_, code))| code.starts_with("jl ")).map(
        |(end, (_, jump))| {
            let start = lines.iter().position(|(at, _)| offset(at) == offset(jump)).unwrap();
            (offset(jump), &lines[start..=end])
        },
    );
    let inner = loops
        .filter(|(_, body)| body.iter().filter(|(_, code)| code.starts_with('j')).count() == 1);
    inner
        .map(|(start, body)| {
            assert_eq!(start % 32, 0, "an inner loop is aligned");
            body.iter().map(|(_, code)| code.to_string()).collect()
        })
        .collect()
}

fn count(body: &[String], text: &str) -> usize {
    body.iter().filter(|line| line.contains(text)).count()
}

/// `base + index * stride` bytes.
fn step(builder: &mut Builder, base: Pointer, index: Scalar, stride: Scalar) -> Pointer {
    let bytes = builder.mul(index, stride);
    builder.advance(base, bytes)
}

fn micro_kernel(builder: &mut Builder, [a, b, c]: [Pointer; 3], rows: usize, columns: usize) {
    let lanes = builder.lanes() as i64;
    let (zero, depth, row_bytes) = (builder.int(0), builder.argument(0), builder.argument(1));
    let row_of = |builder: &mut Builder, base, row: usize| {
        let row = builder.int(row as i64);
        step(builder, base, row, row_bytes)
    };
    let zeros = vec![builder.constant(Literal::from_f64(F32, 0.0)); rows * columns];
    let sums = builder.repeat(zero, depth, 1, &zeros, |builder, index, sums| {
        let panel_bytes = builder.int(4 * lanes * columns as i64);
        let panel = step(builder, b, index, panel_bytes);
        builder.prefetch(panel, 2048, Cache::First);
        let weights: Vec<_> = (0..columns as i64)
            .map(|column| builder.load(F32, Address::from(panel).plus(column * lanes), None))
            .collect();
        let mut next = Vec::new();
        for (row, sums) in sums.chunks(columns).enumerate() {
            let pointer = row_of(builder, a, row);
            let input = builder.load_splat(F32, at(pointer, index));
            next.extend(
                weights
                    .iter()
                    .zip(sums)
                    .map(|(&weight, &sum)| builder.multiply_add(F32, input, weight, sum)),
            );
        }
        next
    });
    for (index, sum) in sums.into_iter().enumerate() {
        let (pointer, result) =
            (row_of(builder, c, index / columns), builder.unary(Unary::Erf, F32, sum));
        builder.store(
            F32,
            Address::from(pointer).plus((index % columns) as i64 * lanes),
            result,
            None,
        );
    }
}

#[test]
fn gemm_loops_neither_spill_nor_move_however_deep_they_lie() {
    for (target, columns) in [(Target::AVX512, 4), (Target::AVX2, 2)] {
        let mut builder = Builder::new(target.vector_bytes / 4);
        let mut pointers = [0, 1, 2].map(|slot| builder.buffer(slot));
        for level in 1..=4 {
            let (zero, end) = (builder.int(0), builder.argument(4 * level));
            let (index, _) = builder.begin_loop(zero, end, 1, &[]);
            for (slot, pointer) in (4 * level + 1..).zip(&mut pointers) {
                let (stride, tile) = (builder.argument(slot), builder.tile());
                let stride = builder.mul(stride, tile);
                *pointer = step(&mut builder, *pointer, index, stride);
            }
        }
        let row_counts = [6, 5, 4];
        for rows in row_counts {
            let (left, wanted) = (builder.argument(2), builder.int(rows as i64));
            let is_chosen = builder.equal(left, wanted);
            builder.begin_if(is_chosen, &[]);
            micro_kernel(&mut builder, pointers, rows, columns);
            builder.end_if(&[]);
        }
        (0..4).for_each(|_| _ = builder.end_loop(&[]));

        let loops = inner_loops(&builder.finish(), target);
        assert_eq!(loops.len(), row_counts.len());
        for (body, rows) in loops.iter().zip(row_counts) {
            assert_eq!(count(body, "vfmadd231ps"), rows * columns);
            assert_eq!(count(body, "rsp") + count(body, "vmovaps"), 0, "{body:#?}");
            // Beside the arithmetic and its loads: two for the pointer, the prefetch, and three to loop.
            assert_eq!(body.len(), rows * columns + rows + columns + 6, "{body:#?}");
        }
    }
}

/// The loop of `output[i] = body(input[i])`, without its three instructions to loop.
fn elementwise_loop(
    target: Target,
    body: impl FnOnce(&mut Builder, Vector) -> Vector,
) -> Vec<String> {
    let mut builder = Builder::new(target.vector_bytes / 4);
    let (zero, end, input, output) =
        (builder.int(0), builder.argument(0), builder.buffer(0), builder.buffer(1));
    let (index, _) = builder.begin_loop(zero, end, builder.lanes() as i64, &[]);
    let loaded = builder.load(F32, at(input, index), None);
    let result = body(&mut builder, loaded);
    builder.store(F32, at(output, index), result, None);
    builder.end_loop(&[]);
    let mut body = inner_loops(&builder.finish(), target).remove(0);
    body.truncate(body.len() - 3);
    body
}

#[test]
fn relu_is_one_instruction_and_a_store() {
    for target in [Target::AVX512, Target::AVX2] {
        let body = elementwise_loop(target, |builder, x| {
            let zero = builder.constant(Literal::from_f64(F32, 0.0));
            builder.binary(Binary::Max, F32, x, zero)
        });
        assert_eq!((body.len(), count(&body, "vmaxps")), (2, 1), "{body:#?}");
    }
}

#[test]
fn hot_math_is_short_and_keeps_its_constants_in_registers() {
    for (op, most) in [(Unary::Exp, 15), (Unary::Sigmoid, 17), (Unary::Tanh, 17), (Unary::Erf, 19)]
    {
        let body = elementwise_loop(Target::AVX512, |builder, x| builder.unary(op, F32, x));
        assert!(body.len() <= most, "{op:?}: {body:#?}");
        assert_eq!(count(&body, "["), 2, "only the input and the output are in memory: {body:#?}");
    }
}

#[test]
fn choosing_between_compared_floats_is_one_instruction() {
    for (target, form) in [(Target::AVX512, "vminps"), (Target::AVX2, "vmaxps")] {
        let body = elementwise_loop(target, |builder, x| {
            let square = builder.binary(Binary::Mul, F32, x, x);
            let [a, b] = if form == "vminps" { [x, square] } else { [square, x] };
            let is_less = builder.compare(Comparison::Less, F32, a, b);
            builder.select(is_less, x, square)
        });
        assert_eq!((body.len(), count(&body, form)), (4, 1), "{body:#?}");
    }
}

#[test]
fn masks_of_64_bit_lanes_are_not_narrowed_in_between() {
    let mut builder = Builder::new(4);
    let (zero, count, place) = (builder.int(0), builder.argument(0), builder.buffer(0).into());
    let mask = builder.lanes_between(zero, count);
    let x = builder.load(DType::F64, place, Some(mask));
    let one = builder.constant(Literal::from_f64(DType::F64, 1.0));
    let is_small = builder.compare(Comparison::Less, DType::F64, x, one);
    builder.store(DType::F64, place, one, Some(is_small));
    let text = disassemble(&builder.finish(), Target::AVX2);
    assert!(
        text.contains("vcmp") && !text.contains("vpmovsx") && !text.contains("vshuf"),
        "{text}"
    );
}
