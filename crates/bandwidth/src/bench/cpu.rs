//! Executor `C`: a generated loop on threads that each keep to one processor.

use std::ops::Range;
use std::sync::Arc;

use seamweld_cpu::{Code, Isa};
use seamweld_kernel::{
    Binary, Builder, Cache, Call, DType, Kernel, Literal, Program, Route, Scalar, Span, Streaming,
    Vector,
};

use super::Buffer;
use super::crew::{Job, Reading};
use super::data::wrapping_sum;
use crate::pattern::FILL;
use crate::{Error, Result, Transfer};

const LINE_WORDS: usize = 16;
/// The vectors of each array that one step of the loop moves.
const STEP_VECTORS: usize = 8;
/// Each stream of a step then writes whole lines, with AVX2 too.
const STREAMS: usize = 4;
/// On a Xeon, prefetching 1 to 4 KiB ahead made copies 5 to 20% faster.
const AHEAD_BYTES: usize = 2048;

/// The code for `transfer`. If the Test `outgrows_caches`, it prefetches and streams its stores.
pub(super) fn compile(transfer: &Transfer, outgrows_caches: bool) -> Result<Arc<Code>> {
    let isa = Isa::detect().map_err(Error::new)?;
    let ends = [transfer.sources.len(), transfer.destinations.len()];
    let kernel = kernel(isa.target().vector_bytes / 4, ends, outgrows_caches);
    Ok(Arc::new(seamweld_cpu::compile(&kernel, isa).map_err(Error::new)?))
}

/// Its buffers are the sources, the destinations and a vector for the checksum. Its arguments are the number of words
/// and of repeats.
fn kernel(lanes: usize, [sources, destinations]: [usize; 2], outgrows_caches: bool) -> Kernel {
    let mut builder = Builder::new(lanes);
    let route = Route {
        sources: (0..sources).map(|slot| builder.buffer(slot)).collect(),
        destinations: (0..destinations).map(|slot| builder.buffer(sources + slot)).collect(),
        fill: Literal { dtype: DType::F32, bits: FILL.into() },
        streaming: Streaming { loads: false, stores: outgrows_caches },
    };
    let streams = if outgrows_caches { STREAMS } else { 1 };
    let run = STEP_VECTORS / streams * lanes;
    let (zero, words, repeats) = (builder.int(0), builder.argument(0), builder.argument(1));
    let [step, run_words, stream_count] =
        [STEP_VECTORS * lanes, run, streams].map(|it| builder.int(it as i64));
    let steps = builder.div(words, step);
    let stream_words = builder.mul(steps, run_words);
    let body_words = builder.mul(stream_words, stream_count);
    let nothing = builder.constant(Literal::from_i64(DType::U32, 0));
    let checksum = builder.repeat(zero, repeats, 1, &[nothing], |builder, _, checksum| {
        let checksum =
            builder.repeat(zero, stream_words, run as i64, checksum, |builder, index, checksum| {
                let mut places = Vec::new();
                for stream in 0..streams {
                    let stream = builder.int(stream as i64);
                    let start = builder.mul(stream, stream_words);
                    let start = builder.add(start, index);
                    if outgrows_caches {
                        prefetch(builder, &route, start, run);
                    }
                    for offset in (0..run).step_by(lanes) {
                        let offset = builder.int(offset as i64);
                        places.push((builder.add(start, offset), None));
                    }
                }
                vec![copy_and_sum(builder, &route, &places, checksum[0])]
            });
        builder.repeat(body_words, words, lanes as i64, &checksum, |builder, index, checksum| {
            let left = builder.sub(words, index);
            let mask = builder.lanes_between(zero, left);
            vec![copy_and_sum(builder, &route, &[(index, Some(mask))], checksum[0])]
        })
    });
    let result = builder.buffer(sources + destinations);
    builder.store(DType::U32, result.into(), checksum[0], None);
    builder.finish()
}

fn prefetch(builder: &mut Builder, route: &Route, start: Scalar, words: usize) {
    let word_bytes = builder.int(4);
    let bytes = builder.mul(start, word_bytes);
    for &source in &route.sources {
        let here = builder.advance(source, bytes);
        for line in (0..words).step_by(LINE_WORDS) {
            builder.prefetch(here, (AHEAD_BYTES + 4 * line) as i64, Cache::Second);
        }
    }
}

/// One step of a copy. Without a destination it adds the words to `checksum`, which proves that they were read.
pub(super) fn copy_and_sum(
    builder: &mut Builder,
    route: &Route,
    places: &[(Scalar, Option<Vector>)],
    checksum: Vector,
) -> Vector {
    let loaded = builder.copy_vectors(route, places);
    if !route.destinations.is_empty() {
        return checksum;
    }
    let mut terms: Vec<_> =
        loaded.iter().map(|&it| builder.bitcast(DType::F32, DType::U32, it)).collect();
    // In pairs, so that only the last addition waits for the step before.
    while terms.len() > 1 {
        let add = |pair: &[Vector]| {
            pair[1..].iter().fold(pair[0], |a, &b| builder.binary(Binary::Add, DType::U32, a, b))
        };
        terms = terms.chunks(2).map(add).collect();
    }
    builder.binary(Binary::Add, DType::U32, checksum, terms[0])
}

/// One thread's range of a Transfer.
pub(super) struct Part {
    transfer: usize,
    code: Arc<Code>,
    spans: Vec<Span>,
    arguments: [i64; 2],
    checksum: [u32; LINE_WORDS],
    processor: [usize; 1],
    _buffers: Vec<Buffer>,
}

impl Part {
    /// `buffers` are the host's, and the ends of the Transfer that `code` is for.
    pub fn new(
        (transfer, code): (usize, Arc<Code>),
        buffers: &[Buffer],
        range: Range<usize>,
        repeats: i64,
        processor: usize,
    ) -> Self {
        let span = |buffer: &Buffer| Span {
            start: buffer.start(range.start, range.len()),
            bytes: range.len(),
        };
        Self {
            transfer,
            code,
            spans: buffers.iter().map(span).chain([Span::EMPTY]).collect(),
            arguments: [range.len() as i64 / 4, repeats],
            checksum: [0; LINE_WORDS],
            processor: [processor],
            _buffers: buffers.to_vec(),
        }
    }
}

impl Job for Part {
    fn run(&mut self) -> Result<()> {
        *self.spans.last_mut().expect("the checksum has a slot") = Span::of(&mut self.checksum);
        let call = Call { buffers: &self.spans, arguments: &self.arguments };
        // SAFETY: the kernel keeps within the spans, which this part alone uses and keeps alive.
        unsafe { self.code.run(&call, 0, Span::EMPTY) }.expect("the kernel checks nothing");
        Ok(())
    }

    fn readings(&mut self) -> Result<Vec<Reading>> {
        Ok(vec![Reading {
            transfer: self.transfer,
            checksum: wrapping_sum(self.checksum),
            ..Reading::default()
        }])
    }

    fn processors(&self) -> &[usize] {
        &self.processor
    }
}
