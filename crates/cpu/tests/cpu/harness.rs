//! Runs kernels on every engine that this CPU has.

use seamweld_cpu::{Isa, compile};
use seamweld_kernel::*;

/// The interpreter, or an instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Engine(pub Option<Isa>);

impl Engine {
    pub fn all() -> impl Iterator<Item = Self> {
        std::iter::once(Self(None)).chain(Self::native())
    }

    pub fn native() -> impl Iterator<Item = Self> {
        Isa::available().into_iter().map(Some).map(Self)
    }

    pub fn target(self) -> Target {
        self.0.map_or(Target::AVX512, Isa::target)
    }

    /// Each engine with each number of lanes that it can run for these types.
    pub fn with_lanes(dtypes: &[DType]) -> Vec<(Self, usize)> {
        let pairs = Self::all().flat_map(|engine| [4, 8, 16].map(|lanes| (engine, lanes)));
        pairs.filter(|(engine, lanes)| *lanes <= engine.most_lanes(dtypes)).collect()
    }

    pub fn most_lanes(self, dtypes: &[DType]) -> usize {
        let lane_bytes = dtypes.iter().map(|dtype| dtype.bytes()).fold(4, usize::max);
        self.target().vector_bytes / lane_bytes
    }

    pub fn run(self, kernel: &Kernel, buffers: &[Span], arguments: &[i64]) -> Result<(), Fault> {
        #[repr(align(64))]
        struct Scratch([u8; 256]);
        let program: Box<dyn Program> = match self.0 {
            Some(isa) => Box::new(compile(kernel, isa).unwrap()),
            None => Box::new(Interpreter::new(kernel.clone())),
        };
        let mut scratch = Scratch([0; 256]);
        // SAFETY: the tests own their buffers, and the interpreter checks their kernels' accesses.
        unsafe { program.run(&Call { buffers, arguments }, 3, Span::of(&mut scratch.0)) }
    }

    /// Applies `body` to columns of equal length.
    pub fn map(
        self,
        lanes: usize,
        inputs: &[&[Literal]],
        output: DType,
        body: impl FnOnce(&mut Builder, &[Vector]) -> Vector,
    ) -> Vec<Literal> {
        let count = inputs[0].len();
        let mut builder = Builder::for_target(lanes, self.target());
        let (zero, end) = (builder.int(0), builder.int(count as i64));
        let (index, _) = builder.begin_loop(zero, end, lanes as i64, &[]);
        let left = builder.sub(end, index);
        let mask = Some(builder.lanes_between(zero, left));
        let addresses: Vec<_> =
            (0..=inputs.len()).map(|slot| at(builder.buffer(slot), index)).collect();
        let columns = inputs.iter().zip(&addresses);
        let loaded: Vec<_> = columns
            .map(|(column, &address)| builder.load(column[0].dtype, address, mask))
            .collect();
        let result = body(&mut builder, &loaded);
        builder.store(output, addresses[inputs.len()], result, mask);
        builder.end_loop(&[]);

        let mut buffers: Vec<_> = inputs.iter().map(|column| to_bytes(column)).collect();
        buffers.push(vec![0xaa; count * output.bytes()]);
        let spans: Vec<_> = buffers.iter_mut().map(|bytes| Span::of(bytes)).collect();
        self.run(&builder.finish(), &spans, &[]).unwrap();
        from_bytes(output, &buffers[inputs.len()])
    }
}

pub fn at(pointer: Pointer, index: Scalar) -> Address {
    Address { pointer, index: Some(index), offset: 0 }
}

pub fn to_bytes(column: &[Literal]) -> Vec<u8> {
    column
        .iter()
        .flat_map(|item| item.bits.to_le_bytes().into_iter().take(item.dtype.bytes()))
        .collect()
}

pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Vec<Literal> {
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(dtype.bytes()).map(|bytes| Literal { dtype, bits: bits(bytes) }).collect()
}

/// Any bits that `dtype` can hold.
pub fn random_literal(random: &mut fastrand::Rng, dtype: DType) -> Literal {
    let width = if dtype == DType::Bool { 1 } else { 8 * dtype.bytes() };
    Literal { dtype, bits: random.u64(..) >> (64 - width) }
}

/// Every pair of one item from each, as two columns.
pub fn pairs(left: &[Literal], right: &[Literal]) -> (Vec<Literal>, Vec<Literal>) {
    left.iter().flat_map(|&a| right.iter().map(move |&b| (a, b))).unzip()
}
