//! The program's own loops, and what they carry.

use seamweld_graph::{DType, Value};
use seamweld_kernel::{Pointer, Scalar, Vector};

use super::layout::Layout;
use super::{Home, Lowering, Team};
use crate::facts::is_single;
use crate::program::{Loop, flatten};

/// Kernels have only counted loops. One without a count is this many of them, nested, each of which skips its
/// body once the condition has failed. That allows 2^32 trips, and wastes at most 128.
const LEVELS: usize = 8;
const TRIPS_A_LEVEL: i64 = 16;

/// Takes the trip's number and what is carried, and gives what is carried on.
type Trip<'t, 'p> = &'t mut dyn FnMut(&mut Lowering<'p>, Scalar, Vec<Vector>) -> Vec<Vector>;

/// How a value gets from one trip to the next.
enum Carried {
    /// An `i64`, as two halves, since a wide vector would halve a CPU's lanes.
    Halves,
    Uniform,
    Registers(Layout),
    Memory(Pointer),
}

impl<'p> Lowering<'p> {
    pub(super) fn repeat(&mut self, inner: &'p Loop) {
        let nexts = Vec::from_iter(inner.carries.iter().map(|carry| carry.next));
        let (read, latest) =
            ([Self::read_by(&inner.body), nexts.clone()].concat(), self.facts[inner.trip].latest);
        self.prepare(&Vec::from_iter(
            inner.carries.iter().map(|carry| carry.initial).chain(inner.trips),
        ));
        self.prepare_before(&read, latest);
        self.stage_before(&read, latest);
        let (mut ways, mut initial) = (Vec::new(), Vec::new());
        for carry in &inner.carries {
            let way = match self.attempt.team {
                _ if is_single(self.graph, carry.inner)
                    && self.graph.dtype(carry.inner) == DType::I64 =>
                {
                    Carried::Halves
                }
                _ if is_single(self.graph, carry.inner) => Carried::Uniform,
                Team::Registers(_) => Carried::Registers(self.layout(&self.extents(carry.inner))),
                _ => Carried::Memory(self.allocate(carry.inner)),
            };
            initial.extend(self.pack(&way, carry.initial));
            ways.push(way);
        }
        flatten(&inner.body).into_iter().for_each(|statement| self.touch(statement));
        let touched = self.touched.clone();
        self.loops.push(inner);
        let mut trip = |own: &mut Self, number: Scalar, carried: Vec<Vector>| {
            own.settle(inner.trip, Home::Scalar(number));
            own.unpack(&ways, inner.carries.iter().map(|carry| carry.inner), &carried);
            own.statements(&inner.body);
            if own.obstacle.is_some() { carried } else { own.hand_on(inner, &ways, &nexts) }
        };
        let last = match inner.trips {
            Some(trips) => {
                let (zero, trips) = (self.int(0), self.scalar(trips));
                let (number, carried) = self.builder.begin_loop(zero, trips, 1, &initial);
                let next = self.scoped(|own| trip(own, number, carried));
                self.builder.end_loop(&next)
            }
            None => {
                let last = self.while_first(LEVELS, initial, &mut trip);
                let (goes_on, zero) = (self.builder.any(last[0]), self.int(0));
                let has_ended = self.not(goes_on);
                self.builder.check(has_ended, inner.site as u32, zero);
                last
            }
        };
        self.loops.pop();
        self.touched = touched;
        if self.products.team().is_some() {
            self.builder.await_dots(0);
        }
        self.unpack(&ways, inner.carries.iter().map(|carry| carry.result), &last);
    }

    fn while_first(
        &mut self,
        levels: usize,
        carried: Vec<Vector>,
        trip: Trip<'_, 'p>,
    ) -> Vec<Vector> {
        self.count([TRIPS_A_LEVEL, 1], false, carried, |own, number, carried| {
            let goes_on = own.builder.any(carried[0]);
            own.when(goes_on, &carried.clone(), |own| {
                if levels == 1 {
                    trip(own, number, carried)
                } else {
                    own.while_first(levels - 1, carried, trip)
                }
            })
        })
    }

    /// Ends a trip. What reads a block that is about to be overwritten is set aside first.
    fn hand_on(&mut self, inner: &Loop, ways: &[Carried], nexts: &[Value]) -> Vec<Vector> {
        self.prepare(nexts);
        let in_memory = Vec::from_iter(
            inner
                .carries
                .iter()
                .zip(ways)
                .filter(|(_, way)| matches!(way, Carried::Memory(_)))
                .map(|own| own.0),
        );
        let vectors = ways.iter().zip(nexts).filter(|(way, _)| !matches!(way, Carried::Memory(_)));
        let vectors = Vec::from_iter(vectors.flat_map(|(way, next)| self.pack(way, *next)));
        self.meet();
        let mut sources = Vec::new();
        for carry in &in_memory {
            let is_at_risk = |&(leaf, is_moved): &(Value, bool)| {
                in_memory.iter().any(|other| {
                    self.shares_memory(leaf, other.inner)
                        && (other.inner != carry.inner || is_moved)
                })
            };
            let copy = self
                .leaves(&[carry.next])
                .iter()
                .any(is_at_risk)
                .then(|| self.allocate(carry.next));
            copy.into_iter().for_each(|copy| {
                self.fill_memory(carry.next, copy, &[carry.next], &mut |own, spot| {
                    own.vector(carry.next, spot)
                })
            });
            sources.push(copy);
        }
        for (carry, source) in in_memory.iter().zip(sources) {
            let way = Carried::Memory(self.memory(carry.inner));
            self.scoped(|own| {
                source.into_iter().for_each(|copy| own.settle(carry.next, Home::Memory(copy)));
                own.pack(&way, carry.next)
            });
        }
        vectors
    }

    fn shares_memory(&self, a: Value, b: Value) -> bool {
        matches!((self.home(a), self.home(b)), (Some(Home::Memory(a)), Some(Home::Memory(b))) if a == b)
    }

    /// The vectors that carry `value`, or none once it is in the memory that does.
    fn pack(&mut self, way: &Carried, value: Value) -> Vec<Vector> {
        match way {
            Carried::Halves => {
                let (whole, base) = (self.scalar(value), self.int(1 << 32));
                let high = self.builder.div(whole, base);
                vec![self.builder.splat(DType::U32, whole), self.builder.splat(DType::U32, high)]
            }
            Carried::Uniform => {
                let spot = self.origin(self.graph.rank(value));
                vec![self.vector(value, spot)]
            }
            Carried::Registers(layout) => self.vectors(value, layout),
            Carried::Memory(memory) => {
                if !matches!(self.home(value), Some(Home::Memory(own)) if own == memory) {
                    self.fill_memory(value, *memory, &[value], &mut |own, spot| {
                        own.vector(value, spot)
                    });
                }
                Vec::new()
            }
        }
    }

    fn unpack(
        &mut self,
        ways: &[Carried],
        values: impl Iterator<Item = Value>,
        mut vectors: &[Vector],
    ) {
        for (way, value) in ways.iter().zip(values) {
            let mut take = |count: usize| vectors.split_off(..count).expect("each was packed");
            match way {
                Carried::Halves => {
                    let (halves, base) = (take(2), self.int(1 << 32));
                    let [low, high] =
                        [0, 1].map(|half| self.builder.first_lane(DType::U32, halves[half]));
                    let high = self.builder.mul(high, base);
                    let whole = self.builder.add(high, low);
                    self.settle(value, Home::Scalar(whole));
                }
                Carried::Uniform => self.settle(value, Home::Uniform(take(1)[0])),
                Carried::Registers(layout) => self.hold(value, layout, take(layout.spots.len())),
                Carried::Memory(memory) => self.settle(value, Home::Memory(*memory)),
            }
        }
    }
}
