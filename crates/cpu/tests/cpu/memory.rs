//! Every kind of access on every type, right against pages that may not be touched.

use std::ops::Range;

use memmap2::MmapMut;
use seamweld_kernel::DType::*;
use seamweld_kernel::*;

use crate::harness::{Engine, at, from_bytes, to_bytes};

/// One page between two that fault.
struct Fenced {
    pages: MmapMut,
}

const PAGE: usize = 4096;

impl Fenced {
    fn new() -> Self {
        let mut pages = MmapMut::map_anon(3 * PAGE).unwrap();
        for fence in [0, 2 * PAGE] {
            // SAFETY: the page is ours, and only `inside` reads the mapping from here on.
            let status = unsafe {
                libc::mprotect(pages[fence..].as_mut_ptr().cast(), PAGE, libc::PROT_NONE)
            };
            assert_eq!(status, 0);
        }
        Self { pages }
    }

    fn inside(&mut self) -> &mut [u8] {
        &mut self.pages[PAGE..2 * PAGE]
    }
}

fn element(dtype: DType, index: i64) -> Literal {
    Literal::from_i64(dtype, if dtype == Bool { (index % 3 != 0).into() } else { index % 199 - 99 })
}

#[derive(Clone, Copy, Debug)]
enum Way {
    ConstantStride,
    VariableStride,
    Gather(DType),
}

#[derive(Debug)]
struct Case {
    dtype: DType,
    way: Way,
    stride: i64,
    /// The element of lane 0.
    first: i64,
    active: Range<i64>,
}

impl Case {
    /// Loads from buffer 0 to buffer 1, and then stores buffer 2 to the same places.
    fn kernel(&self, lanes: usize) -> Kernel {
        let dtype = self.dtype;
        let mut builder = Builder::new(lanes);
        let [first, stride, low, high] = [0, 1, 2, 3].map(|slot| builder.argument(slot));
        let [page, loaded, stored] = [0, 1, 2].map(|slot| builder.buffer(slot));
        let mask = (self.active != (0..lanes as i64)).then(|| builder.lanes_between(low, high));
        let stride =
            if matches!(self.way, Way::ConstantStride) { builder.int(self.stride) } else { stride };
        let vector = if let Way::Gather(index_type) = self.way {
            let [first, stride] = [first, stride].map(|scalar| builder.splat(index_type, scalar));
            let steps = builder.lane_indices(index_type);
            let indices = builder.multiply_add(index_type, steps, stride, first);
            builder.gather(dtype, page, indices, mask)
        } else {
            builder.load_strided(dtype, at(page, first), stride, mask)
        };
        builder.store(dtype, loaded.into(), vector, None);
        let vector = builder.load(dtype, stored.into(), None);
        builder.store_strided(dtype, at(page, first), stride, vector, mask);
        builder.finish()
    }

    fn check(&self, engine: Engine, lanes: usize, page: &mut [u8], contents: &[u8]) {
        let (dtype, size) = (self.dtype, self.dtype.bytes());
        page.copy_from_slice(contents);
        let mut loaded = vec![0xaa_u8; lanes * size];
        let mut stored = to_bytes(
            &(0..lanes as i64).map(|lane| element(dtype, 7 * lane + 1)).collect::<Vec<_>>(),
        );
        let spans = [Span::of(page), Span::of(&mut loaded), Span::of(&mut stored)];
        let arguments = [self.first, self.stride, self.active.start, self.active.end];
        engine.run(&self.kernel(lanes), &spans, &arguments).unwrap();

        let mut expected_page = contents.to_vec();
        for (lane, actual) in (0..).zip(from_bytes(dtype, &loaded)) {
            let mut expected = Literal { dtype, bits: 0 };
            if self.active.contains(&lane) {
                let index = self.first + lane * self.stride;
                expected = element(dtype, index);
                expected_page[index as usize * size..][..size]
                    .copy_from_slice(&stored[lane as usize * size..][..size]);
            }
            assert_eq!(actual, expected, "lane {lane} of {self:?} on {engine:?} x {lanes}");
        }
        assert!(page == expected_page, "the store of {self:?} on {engine:?} x {lanes}");
    }
}

#[test]
fn accesses_touch_only_their_active_lanes() {
    let mut fenced = Fenced::new();
    let ways = [Way::ConstantStride, Way::VariableStride, Way::Gather(I32), Way::Gather(I64)];
    for (dtype, way) in DType::ALL.into_iter().flat_map(|dtype| ways.map(|way| (dtype, way))) {
        let count = (PAGE / dtype.bytes()) as i64;
        let contents = to_bytes(&(0..count).map(|index| element(dtype, index)).collect::<Vec<_>>());
        let index_type = if let Way::Gather(index_type) = way { index_type } else { I32 };
        for (engine, lanes) in Engine::with_lanes(&[dtype, index_type]) {
            let all = lanes as i64;
            for stride in [-3, -1, 0, 1, 2, 3, 4, 9, 1 << 40] {
                let actives = if stride < count {
                    vec![0..all, 0..all - 1, 1..all, 2..3, 0..0]
                } else {
                    vec![0..1, 2..3]
                };
                for active in actives {
                    let ends = [active.start * stride, (active.end - 1) * stride];
                    for first in [-ends[0].min(ends[1]), count - 1 - ends[0].max(ends[1])] {
                        let case = Case { dtype, way, stride, first, active: active.clone() };
                        case.check(engine, lanes, fenced.inside(), &contents);
                    }
                }
            }
        }
    }
}

#[test]
fn splats_read_one_element_and_streams_need_no_alignment() {
    let mut fenced = Fenced::new();
    for dtype in DType::ALL {
        for (engine, lanes) in Engine::with_lanes(&[dtype]) {
            for start in [0, 1] {
                let (count, size) = (PAGE / dtype.bytes(), dtype.bytes());
                let mut builder = Builder::new(lanes);
                let page = Address::from(builder.buffer(0));
                builder.prefetch(page.pointer, -64, Cache::First);
                let vector = builder.load_splat(dtype, page.plus(count as i64 - 1));
                builder.store_streaming(dtype, page.plus(start as i64), vector);
                let item = to_bytes(&[element(dtype, 1)]);
                fenced.inside().fill(0);
                fenced.inside()[PAGE - size..].copy_from_slice(&item);
                let mut expected = fenced.inside().to_vec();
                expected[start * size..][..lanes * size].copy_from_slice(&item.repeat(lanes));
                engine.run(&builder.finish(), &[Span::of(fenced.inside())], &[]).unwrap();
                assert!(fenced.inside() == expected, "{dtype} on {engine:?} x {lanes}");
            }
        }
    }
}

#[test]
fn a_comparison_takes_unaligned_operands() {
    let mut fenced = Fenced::new();
    for (dtype, how) in [F32, F64].into_iter().zip([Comparison::Less, Comparison::Equal]) {
        for (engine, lanes) in Engine::with_lanes(&[dtype]) {
            let mut builder = Builder::new(lanes);
            let page = Address::from(builder.buffer(0));
            let [a, b] = [17, 33].map(|start| builder.load(dtype, page.plus(start), None));
            let mask = builder.compare(how, dtype, a, b);
            builder.store(Bool, page, mask, None);
            engine.run(&builder.finish(), &[Span::of(fenced.inside())], &[]).unwrap();
            assert_eq!(fenced.inside()[..lanes], vec![u8::from(how == Comparison::Equal); lanes]);
        }
    }
}
