//! Random kernels, crowded enough to spill, must do exactly what the interpreter does.

use fastrand::Rng;
use seamweld_kernel::DType::*;

use seamweld_kernel::*;

use crate::elements::exact_binaries;
use crate::harness::{Engine, at, random_literal};

const INPUT_BYTES: usize = 4096;
/// Each store has its own place, with room for a stride.
const STORE_BYTES: usize = 256;

#[derive(Clone, Default)]
struct Pool {
    vectors: Vec<(DType, Vector)>,
    scalars: Vec<Scalar>,
}

struct Generator {
    random: Rng,
    builder: Builder,
    dtypes: Vec<DType>,
    pool: Pool,
    stores: usize,
    depth: usize,
}

impl Generator {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())]
    }

    fn dtype(&mut self) -> DType {
        self.dtypes[self.random.usize(..self.dtypes.len())]
    }

    fn scalar(&mut self) -> Scalar {
        match self.random.u8(..8) {
            0 => self.builder.int(self.random.i64(-2..9)),
            1 => self.builder.int(self.random.i64(..) >> self.random.u8(..64)),
            _ => self.pool.scalars[self.random.usize(..self.pool.scalars.len())],
        }
    }

    /// A scalar from zero to `mask`.
    fn bounded(&mut self, mask: i64) -> Scalar {
        let (scalar, mask) = (self.scalar(), self.builder.int(mask));
        self.builder.and(scalar, mask)
    }

    fn vector(&mut self, dtype: DType) -> Vector {
        let known: Vec<_> = self.pool.vectors.iter().filter(|(other, _)| *other == dtype).collect();
        match self.random.u8(..10) {
            0 => self.builder.constant(random_literal(&mut self.random, dtype)),
            1 => self.builder.constant(Literal::from_i64(dtype, self.random.i64(-1..3))),
            2..9 if !known.is_empty() => known[self.random.usize(..known.len())].1,
            _ => self.load(dtype),
        }
    }

    fn mask(&mut self) -> Option<Vector> {
        let (low, high) = (self.bounded(3), self.bounded(31));
        match self.random.u8(..6) {
            0 => Some(self.builder.lanes_between(low, high)),
            1 => self.pool.vectors.iter().rfind(|(dtype, _)| *dtype == Bool).map(|&(_, mask)| mask),
            _ => None,
        }
    }

    fn load(&mut self, dtype: DType) -> Vector {
        let (input, bytes, factor) = (self.builder.buffer(0), self.bounded(7), self.pick(&[8, 24]));
        let factor = self.builder.int(factor);
        let bytes = self.builder.mul(bytes, factor);
        let pointer = self.builder.advance(input, bytes);
        let address = at(pointer, self.bounded(63)).plus(self.random.i64(16..64));
        let (mask, stride) = (self.mask(), self.bounded(7));
        match self.random.u8(..8) {
            0 | 1 => self.builder.load_splat(dtype, address),
            2 => self.builder.load_strided(dtype, address, stride, mask),
            3 => {
                let indices = self.builder.load(U8, address, None);
                self.builder.gather(dtype, pointer, indices, mask)
            }
            _ => self.builder.load(dtype, address, mask),
        }
    }

    /// The bits of a NaN are unspecified, so none may reach the output.
    fn without_nan(&mut self, dtype: DType, vector: Vector) -> Vector {
        if !dtype.is_float() {
            return vector;
        }
        let is_number = self.builder.compare(Comparison::Equal, dtype, vector, vector);
        let marker = self.builder.constant(Literal::from_f64(dtype, 77.0));
        self.builder.select(is_number, vector, marker)
    }

    fn store(&mut self, dtype: DType, vector: Vector) {
        let vector = self.without_nan(dtype, vector);
        let place = Address::from(self.builder.buffer(1))
            .plus((self.stores * STORE_BYTES / dtype.bytes()) as i64);
        self.stores += 1;
        let (mask, stride) = (self.mask(), self.bounded(3));
        match self.random.u8(..8) {
            0 => self.builder.store_strided(dtype, place, stride, vector, mask),
            1 => self.builder.store_streaming(dtype, place, vector),
            _ => self.builder.store(dtype, Address { index: Some(stride), ..place }, vector, mask),
        }
    }

    fn scalar_step(&mut self) {
        let (a, b, c) = (self.scalar(), self.scalar(), self.scalar());
        let dtype = self.dtype();
        let ops = [
            Builder::add,
            Builder::add,
            Builder::sub,
            Builder::mul,
            Builder::div,
            Builder::rem,
            Builder::min,
            Builder::max,
            Builder::and,
            Builder::or,
            Builder::less,
            Builder::equal,
        ];
        let result = match self.random.u8(..10) {
            0 => {
                let condition = self.condition();
                self.builder.choose(condition, b, c)
            }
            1 if dtype.is_integer() => {
                let vector = self.vector(dtype);
                self.builder.first_lane(dtype, vector)
            }
            2 if dtype.is_integer() => {
                let address = at(self.builder.buffer(0), self.bounded(63));
                self.builder.load_scalar(dtype, address)
            }
            _ => self.pick(&ops)(&mut self.builder, a, b),
        };
        self.pool.scalars.push(result);
    }

    fn condition(&mut self) -> Scalar {
        let (a, b) = (self.scalar(), self.scalar());
        match self.random.u8(..4) {
            0 => {
                let mask = self.vector(Bool);
                self.builder.any(mask)
            }
            1 => self.builder.less(a, b),
            _ => self.bounded(1),
        }
    }

    fn vector_step(&mut self) -> (DType, Vector) {
        use {Comparison::*, Unary::*};
        let (dtype, other) = (self.dtype(), self.dtype());
        let [a, b, c] = [(); 3].map(|()| self.vector(dtype));
        let lanes = self.builder.lanes();
        let result = match self.random.u8(..16) {
            0 => return (other, self.builder.cast(dtype, other, a)),
            1 | 2 => {
                let comparison = self.pick(&[Equal, NotEqual, Less, LessOrEqual]);
                return (Bool, self.builder.compare(comparison, dtype, a, b));
            }
            3 | 4 => {
                let mask = self.vector(Bool);
                self.builder.select(mask, a, b)
            }
            5 if dtype.is_float() => {
                let op = self.pick(&[
                    Neg, Abs, Floor, Sqrt, Exp, ExpM1, Log, Log1p, Sin, Atan, Tanh, Erf, Sigmoid,
                ]);
                self.builder.unary(op, dtype, a)
            }
            5 | 6 if !dtype.is_float() => {
                let scalar = self.scalar();
                self.builder.splat(dtype, scalar)
            }
            7 if dtype != Bool => {
                let pattern: Vec<_> =
                    (0..lanes).map(|_| self.random.u8(..2 * lanes as u8)).collect();
                self.builder.shuffle(a, b, &pattern)
            }
            8 => self.builder.reduce_lanes(Combiner::Max, dtype, a),
            9..12 if dtype != Bool => self.builder.multiply_add(dtype, a, b, c),
            _ => {
                let op = self.pick(exact_binaries(dtype));
                self.builder.binary(op, dtype, a, b)
            }
        };
        (dtype, result)
    }

    fn region(&mut self) {
        let count = self.pick(&[0, 1, 2, 3, 8, 14, 40]);
        let dtypes: Vec<_> = (0..count).map(|_| self.dtype()).collect();
        let initial: Vec<_> = dtypes.iter().map(|&dtype| self.vector(dtype)).collect();
        let (start, end, condition) = (self.bounded(1), self.bounded(3), self.condition());
        let outside = self.pool.clone();
        let is_loop = self.random.u8(..3) > 0;
        let mut current = initial.clone();
        if is_loop {
            let step = self.pick(&[1, 1, 2]);
            let index;
            (index, current) = self.builder.begin_loop(start, end, step, &initial);
            self.pool.scalars.extend([index; 4]);
        } else {
            self.builder.begin_if(condition, &initial);
        }
        self.pool.vectors.extend(dtypes.iter().copied().zip(current.iter().copied()));
        self.depth += 1;
        self.block();
        self.depth -= 1;
        let mut next = Vec::new();
        for (slot, &dtype) in dtypes.iter().enumerate() {
            let (other, operand) = (self.random.usize(..count), self.vector(dtype));
            next.push(match self.random.u8(..3) {
                0 if dtypes[other] == dtype => current[other],
                1 => self.builder.binary(exact_binaries(dtype)[0], dtype, current[slot], operand),
                _ => operand,
            });
        }
        let results =
            if is_loop { self.builder.end_loop(&next) } else { self.builder.end_if(&next) };
        self.pool = outside;
        self.pool.vectors.extend(dtypes.into_iter().zip(results));
    }

    fn block(&mut self) {
        let (vectors, scalars) = (self.pool.vectors.len(), self.pool.scalars.len());
        for _ in 0..self.random.usize(..60 >> self.depth) {
            match self.random.u16(..1000) {
                0..100 if self.depth < 4 => self.region(),
                100..400 => self.scalar_step(),
                400..420 => {
                    let (a, detail) = (self.bounded(255), self.scalar());
                    let limit = self.builder.int(254);
                    let ok = self.builder.less(a, limit);
                    self.builder.check(ok, self.random.u32(..), detail);
                }
                420..480 => {
                    let (dtype, vector) = self.vector_step();
                    self.store(dtype, vector);
                }
                _ => {
                    let step = self.vector_step();
                    self.pool.vectors.push(step);
                }
            }
        }
        // Storing only now keeps everything alive until the end of the block.
        for &scalar in &self.pool.scalars[scalars..] {
            let dtype = if self.dtypes.contains(&I64) { I64 } else { I32 };
            let vector = self.builder.splat(dtype, scalar);
            self.pool.vectors.push((dtype, vector));
        }
        for index in vectors..self.pool.vectors.len() {
            let (dtype, vector) = self.pool.vectors[index];
            if self.random.u8(..4) > 0 {
                self.store(dtype, vector);
            }
        }
    }
}

fn check(seed: u64, engine: Engine) {
    let mut random = Rng::with_seed(seed);
    let dtypes: Vec<_> =
        (0..random.usize(1..6)).map(|_| DType::ALL[random.usize(..DType::ALL.len())]).collect();
    let lanes = (engine.most_lanes(&dtypes) >> random.usize(..4).saturating_sub(2)).max(4);
    let mut builder = Builder::for_target(lanes, engine.target());
    let mut scalars: Vec<_> = (0..6).map(|slot| builder.argument(slot)).collect();
    scalars.push(builder.tile());
    let arguments: Vec<_> = (0..6).map(|_| random.i64(..) >> random.u8(..64)).collect();
    let mut input: Vec<_> = (0..INPUT_BYTES)
        .map(|_| [random.u8(..), random.u8(0x3c..0x44), 0][random.usize(..3)])
        .collect();
    let pool = Pool { vectors: Vec::new(), scalars };
    let mut generator = Generator { random, builder, dtypes, pool, stores: 0, depth: 0 };
    generator.block();
    let kernel = generator.builder.finish();

    let [expected, actual] = [Engine(None), engine].map(|engine| {
        let mut output = vec![0x55_u8; (generator.stores + 2) * STORE_BYTES];
        (engine.run(&kernel, &[Span::of(&mut input), Span::of(&mut output)], &arguments), output)
    });
    assert_eq!(actual.0, expected.0, "seed {seed} on {engine:?}");
    let difference = actual.1.iter().zip(&expected.1).position(|(a, b)| a != b);
    assert_eq!(difference, None, "a byte differs for seed {seed} on {engine:?}");
}

#[test]
fn random_kernels_agree_with_the_interpreter() {
    for engine in Engine::native() {
        (0..1000).for_each(|seed| check(seed, engine));
    }
}
