//! Loads and stores. No access needs alignment, and a masked-off lane touches no memory.

use super::{Builder, Pointer, Scalar, Vector};
use crate::ir::{Access, Cache, Instruction, Kind, LaneOp, Layout, Op, Value};
use crate::{Comparison, DType};

/// The element at `pointer + (index + offset) * element size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// Where counting starts.
    pub pointer: Pointer,
    /// Elements, known at run time.
    pub index: Option<Scalar>,
    /// Elements, known now.
    pub offset: i64,
}

impl From<Pointer> for Address {
    fn from(pointer: Pointer) -> Self {
        Self { pointer, index: None, offset: 0 }
    }
}

impl Address {
    /// The address that lies `elements` further on.
    pub fn plus(self, elements: i64) -> Self {
        Self { offset: self.offset.wrapping_add(elements), ..self }
    }
}

/// The type that the IR moves to and from memory for `dtype`.
fn stored_type(dtype: DType) -> DType {
    match dtype {
        DType::BF16 => DType::U16,
        DType::Bool => DType::U8,
        _ => dtype,
    }
}

/// An access that lacks only its mask and its value.
struct Place {
    access: Access,
    pointer: Pointer,
    index: Option<Value>,
}

impl Builder {
    /// One integer.
    pub fn load_scalar(&mut self, dtype: DType, address: Address) -> Scalar {
        assert!(dtype.is_integer(), "scalars are integers");
        let Place { access, pointer, index } = self.locate(dtype, Layout::Scalar, address);
        let operands = [Some(pointer.0), index, None, None];
        Scalar(self.pinned(Instruction { op: Op::Load(access), kind: Kind::Scalar, operands }))
    }

    /// Consecutive elements. Masked-off lanes are zero.
    pub fn load(&mut self, dtype: DType, address: Address, mask: Option<Vector>) -> Vector {
        let place = self.locate(dtype, Layout::Contiguous, address);
        let stored = self.read(place, mask);
        self.decode(dtype, stored)
    }

    /// Consecutive elements that will not be read again soon. Only a GPU takes the hint.
    pub fn load_streaming(&mut self, dtype: DType, address: Address) -> Vector {
        let place = self.locate(dtype, Layout::Streaming, address);
        let stored = self.read(place, None);
        self.decode(dtype, stored)
    }

    /// One element in every lane.
    pub fn load_splat(&mut self, dtype: DType, address: Address) -> Vector {
        let place = self.locate(dtype, Layout::Splat, address);
        let stored = self.read(place, None);
        self.decode(dtype, stored)
    }

    /// Elements that lie `stride` apart. With no mask and a constant stride up to 4, what lies
    /// between them is read too.
    pub fn load_strided(
        &mut self,
        dtype: DType,
        address: Address,
        stride: Scalar,
        mask: Option<Vector>,
    ) -> Vector {
        let mask = mask.filter(|&mask| self.known_mask(mask) != Some(true));
        let stored = match self.known(stride) {
            Some(0) if mask.is_none() => return self.load_splat(dtype, address),
            Some(1) => return self.load(dtype, address, mask),
            Some(-1) => {
                let (address, mask) = self.reversed_access(address, mask);
                let backwards = self.load(stored_type(dtype), address, mask);
                self.reversed(backwards)
            }
            Some(stride @ 2..=4) if stride < self.lanes as i64 => {
                self.load_and_pick(stored_type(dtype), address, stride as usize, mask)
            }
            _ => {
                let place = self.locate_strided(dtype, address, stride);
                self.read(place, mask)
            }
        };
        self.decode(dtype, stored)
    }

    /// The elements at `indices`, which are signed and 32 or 64 bits wide.
    pub fn gather(
        &mut self,
        dtype: DType,
        pointer: Pointer,
        indices: Vector,
        mask: Option<Vector>,
    ) -> Vector {
        let place = self.locate(dtype, Layout::Indexed, pointer.into());
        let stored = self.read(Place { index: Some(indices.0), ..place }, mask);
        self.decode(dtype, stored)
    }

    /// Stores consecutive elements, rounding or truncating them to `dtype`.
    pub fn store(&mut self, dtype: DType, address: Address, vector: Vector, mask: Option<Vector>) {
        let place = self.locate(dtype, Layout::Contiguous, address);
        let stored = self.encode(dtype, vector);
        self.write(place, stored, mask);
    }

    /// Stores elements `stride` apart, in the order of their lanes.
    pub fn store_strided(
        &mut self,
        dtype: DType,
        address: Address,
        stride: Scalar,
        vector: Vector,
        mask: Option<Vector>,
    ) {
        let stored = self.encode(dtype, vector);
        match self.known(stride) {
            Some(1) => self.store(stored_type(dtype), address, stored, mask),
            Some(-1) => {
                let (address, mask) = self.reversed_access(address, mask);
                let backwards = self.reversed(stored);
                self.store(stored_type(dtype), address, backwards, mask);
            }
            _ => {
                let place = self.locate_strided(dtype, address, stride);
                self.write(place, stored, mask);
            }
        }
    }

    /// Stores consecutive elements past the caches if the address turns out to be aligned, and
    /// plainly if not. Other threads see them once the tile has ended.
    pub fn store_streaming(&mut self, dtype: DType, address: Address, vector: Vector) {
        let place = self.locate(dtype, Layout::Streaming, address);
        let stored = self.encode(dtype, vector);
        self.write(place, stored, None);
    }

    /// Hints that the line at `pointer + byte_offset`, which may be any address, is needed soon.
    pub fn prefetch(&mut self, pointer: Pointer, byte_offset: i64, cache: Cache) {
        let (pointer, offset) = self.displace(pointer, byte_offset);
        self.pinned(Instruction::new(Op::Prefetch(offset, cache), Kind::Nothing, &[pointer.0]));
    }

    /// `pointer + bytes` as a pointer and a 32-bit offset.
    fn displace(&mut self, pointer: Pointer, bytes: i64) -> (Pointer, i32) {
        let (base, offset) = self.split_pointer(pointer);
        let offset = offset.wrapping_add(bytes);
        match i32::try_from(offset) {
            Ok(offset) => (base, offset),
            Err(_) => (self.join_pointer(base, offset), 0),
        }
    }

    fn locate(&mut self, dtype: DType, layout: Layout, address: Address) -> Place {
        let (index, constant) = address.index.map_or((None, 0), |index| self.split(index));
        let bytes = address.offset.wrapping_add(constant).wrapping_mul(dtype.bytes() as i64);
        let (pointer, offset) = self.displace(address.pointer, bytes);
        let access = Access { dtype: stored_type(dtype), layout, offset };
        Place { access, pointer, index: index.map(|index| index.0) }
    }

    fn locate_strided(&mut self, dtype: DType, mut address: Address, stride: Scalar) -> Place {
        if let Some(index) = address.index.take() {
            let bytes = self.times(index, dtype.bytes() as i64);
            address.pointer = self.advance(address.pointer, bytes);
        }
        Place { index: Some(stride.0), ..self.locate(dtype, Layout::Strided, address) }
    }

    fn read(&mut self, place: Place, mask: Option<Vector>) -> Vector {
        let kind = Kind::of(place.access.dtype);
        match self.access(Op::Load(place.access), kind, place, mask, None) {
            Some(value) => Vector(value),
            None => self.bits(kind, 0),
        }
    }

    fn write(&mut self, place: Place, vector: Vector, mask: Option<Vector>) {
        self.access(Op::Store(place.access), Kind::Nothing, place, mask, Some(vector.0));
    }

    /// Appends the access, unless its mask is known to be empty.
    fn access(
        &mut self,
        op: Op,
        kind: Kind,
        place: Place,
        mask: Option<Vector>,
        value: Option<Value>,
    ) -> Option<Value> {
        let mask = match mask.and_then(|mask| self.known_mask(mask)) {
            Some(false) => return None,
            Some(true) => None,
            None => mask.map(|mask| mask.0),
        };
        let operands = [Some(place.pointer.0), place.index, mask, value];
        Some(self.pinned(Instruction { op, kind, operands }))
    }

    fn decode(&mut self, dtype: DType, stored: Vector) -> Vector {
        match dtype {
            DType::BF16 => self.bitcast(DType::U16, dtype, stored),
            DType::Bool => self.cast(DType::U8, dtype, stored),
            _ => stored,
        }
    }

    fn encode(&mut self, dtype: DType, vector: Vector) -> Vector {
        match dtype {
            DType::BF16 => self.bitcast(dtype, DType::U16, vector),
            DType::Bool => self.cast(dtype, DType::U8, vector),
            _ => vector,
        }
    }

    fn reversed(&mut self, vector: Vector) -> Vector {
        let last = self.lanes - 1;
        self.shuffle_by(vector, vector, |lane| last - lane)
    }

    /// The forward access that touches the same elements as a backward one.
    fn reversed_access(
        &mut self,
        address: Address,
        mask: Option<Vector>,
    ) -> (Address, Option<Vector>) {
        let last = self.lanes - 1;
        let mask = mask.map(|mask| self.shuffle_mask(mask, |lane| Some(last - lane)));
        (address.plus(-(last as i64)), mask)
    }

    /// A short stride as `stride` whole loads, the last moved back to end on the last element.
    fn load_and_pick(
        &mut self,
        dtype: DType,
        address: Address,
        stride: usize,
        mask: Option<Vector>,
    ) -> Vector {
        let lanes = self.lanes;
        let mut picked = None;
        for part in 0..stride {
            let start = (part * lanes).min((lanes - 1) * (stride - 1));
            let owner = |lane: usize| {
                (start + lane).is_multiple_of(stride).then(|| (start + lane) / stride)
            };
            let mask = mask.map(|mask| self.shuffle_mask(mask, owner));
            let loaded = self.load(dtype, address.plus(start as i64), mask);
            picked = Some(picked.map_or(loaded, |earlier| {
                self.shuffle_by(earlier, loaded, |lane| match lane * stride {
                    element if (start..start + lanes).contains(&element) => lanes + element - start,
                    // The first part is still as it was loaded; later ones are already in place.
                    element if part == 1 && element < lanes => element,
                    _ => lane,
                })
            }));
        }
        picked.expect("the stride is positive")
    }

    /// The mask whose lane `i` is lane `source(i)` of `mask`, or unset where there is no source.
    fn shuffle_mask(&mut self, mask: Vector, source: impl Fn(usize) -> Option<usize>) -> Vector {
        let lanes = self.lanes;
        let moved = |bits: u64| {
            (0..lanes).filter_map(|lane| Some((bits >> source(lane)? & 1) << lane)).sum::<u64>()
        };
        if let Some(bits) = self.known_bits(mask) {
            return self.bits(Kind::Mask, moved(bits));
        }
        let (ones, zeros) = (self.bits(Kind::Bits32, u64::MAX), self.bits(Kind::Bits32, 0));
        let flags = self.select(mask, ones, zeros);
        let flags = self.shuffle_by(flags, flags, |lane| source(lane).unwrap_or(lane));
        let set = self.compare_lanes(Comparison::Less, DType::I32, flags, zeros);
        let sourced = self.bits(Kind::Mask, moved(u64::MAX));
        self.lanewise(LaneOp::And, DType::Bool, &[set, sourced])
    }
}
