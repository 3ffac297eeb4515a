//! Tensors of known contents: weights, and the reference evaluator's values.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use half::{bf16, f16};

use crate::evaluate::offsets;
use crate::{DType, Error, ErrorKind, Literal, MappedFile, Result, ensure};

/// An immutable, dense, row-major tensor that is cheap to clone.
///
/// Its bytes may be unaligned, and may belong to a mapped file or any other owner. Tensors compare
/// and hash by the identity of their bytes, never by reading them.
#[derive(Clone)]
pub struct Tensor(Arc<Contents>);

#[derive(Clone)]
struct Contents {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
    file: Option<MappedFile>,
}

impl Tensor {
    /// A tensor that shares `bytes`, which must be exactly its little-endian elements.
    pub fn new(dtype: DType, shape: Vec<usize>, bytes: Bytes) -> Result<Self> {
        let (expected, found) = (byte_count(dtype, &shape)?, bytes.len());
        ensure!(
            expected == found,
            "{dtype}{shape:?} takes {expected} bytes, but {found} are given"
        );
        Ok(Self(Arc::new(Contents { dtype, shape, bytes, file: None })))
    }

    /// A tensor with a copy of `elements`.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bits(T::DTYPE, shape, elements.iter().map(|element| element.to_literal().bits))
    }

    /// A tensor whose elements have these bits, as in [`Literal::bits`].
    pub fn from_bits(
        dtype: DType,
        shape: &[usize],
        elements: impl IntoIterator<Item = u64>,
    ) -> Result<Self> {
        fn write<const WIDTH: usize>(bytes: &mut Vec<u8>, elements: impl Iterator<Item = u64>) {
            elements.for_each(|bits| bytes.extend_from_slice(&bits.to_le_bytes()[..WIDTH]));
        }
        let mut bytes = reserve(byte_count(dtype, shape)?)?;
        match dtype.bytes() {
            1 => write::<1>(&mut bytes, elements.into_iter()),
            2 => write::<2>(&mut bytes, elements.into_iter()),
            4 => write::<4>(&mut bytes, elements.into_iter()),
            _ => write::<8>(&mut bytes, elements.into_iter()),
        }
        Self::new(dtype, shape.to_vec(), bytes.into())
    }

    /// A row-major copy of the elements that `strides`, which count elements, pick from `bytes`.
    ///
    /// # Panics
    /// If an element lies outside `bytes`.
    pub fn from_strided(
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
        bytes: &[u8],
    ) -> Result<Self> {
        let (width, mut dense) = (dtype.bytes(), reserve(byte_count(dtype, shape)?)?);
        for offset in offsets(shape, 0, strides.iter().map(|stride| *stride as i64).collect()) {
            dense.extend_from_slice(&bytes[offset * width..][..width]);
        }
        Self::new(dtype, shape.to_vec(), dense.into())
    }

    /// Notes that the bytes lie in `file`, which lets [`Tensor::release_pages`] drop them.
    pub fn mapped_from(mut self, file: &MappedFile) -> Self {
        Arc::make_mut(&mut self.0).file = Some(file.clone());
        self
    }

    /// The same bytes under another shape with as many elements.
    pub fn reshaped(&self, shape: Vec<usize>) -> Result<Self> {
        let tensor = Self::new(self.dtype(), shape, self.0.bytes.clone())?;
        Ok(self.0.file.iter().fold(tensor, Self::mapped_from))
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The elements as they are in memory.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes().len() / self.dtype().bytes()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes().is_empty()
    }

    /// The element at a row-major position. Panics if there is none.
    #[inline]
    pub fn get(&self, flat_index: usize) -> Literal {
        let (dtype, bytes) = (self.dtype(), self.bytes());
        let bits = match dtype.bytes() {
            1 if dtype == DType::Bool => (bytes[flat_index] != 0).into(),
            1 => bytes[flat_index].into(),
            2 => u16::from_le_bytes(bytes.as_chunks().0[flat_index]).into(),
            4 => u32::from_le_bytes(bytes.as_chunks().0[flat_index]).into(),
            _ => u64::from_le_bytes(bytes.as_chunks().0[flat_index]),
        };
        Literal { dtype, bits }
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Literal> + Clone + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    /// A copy of the elements, cast to `T` if they have another type.
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.iter().map(T::from_literal).collect()
    }

    /// Drops the resident pages of a file-mapped tensor. They come back when it is next read.
    pub fn release_pages(&self) {
        if let Some(file) = &self.0.file {
            file.release(self.bytes());
        }
    }

    fn identity(&self) -> (DType, &[usize], *const u8) {
        (self.dtype(), self.shape(), self.bytes().as_ptr())
    }
}

/// The bytes that a tensor of this type and shape takes, if an address space could hold them.
pub fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    // The other axes of an empty tensor must fit too, so that its strides do.
    let mut lengths = shape.iter().map(|&length| length.max(1));
    match lengths.try_fold(dtype.bytes(), usize::checked_mul) {
        Some(bytes) if bytes < isize::MAX as usize => {
            Ok(if shape.contains(&0) { 0 } else { bytes })
        }
        _ => Err(Error::new(ErrorKind::TooLarge, format!("{dtype}{shape:?} cannot be allocated"))),
    }
}

/// An empty vector with room for `count` items.
pub(crate) fn reserve<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| {
        let bytes = count as u128 * size_of::<T>() as u128;
        Error::new(ErrorKind::TooLarge, format!("{bytes} bytes cannot be allocated"))
    })?;
    Ok(items)
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{:?}", self.dtype(), self.shape())
    }
}

/// A Rust type that is one of the element types.
pub trait Element: Copy {
    /// The element type that this is.
    const DTYPE: DType;

    /// This element with its type.
    fn to_literal(self) -> Literal;

    /// `literal` cast to this type.
    fn from_literal(literal: Literal) -> Self;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident, $to_bits:expr, $from_bits:expr;)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_literal(self) -> Literal {
                Literal { dtype: Self::DTYPE, bits: $to_bits(self).into() }
            }

            #[inline]
            fn from_literal(literal: Literal) -> Self {
                $from_bits(crate::evaluate::cast(literal, Self::DTYPE).bits as _)
            }
        }
    )*};
}

elements! {
    f64: F64, f64::to_bits, f64::from_bits;
    f32: F32, f32::to_bits, f32::from_bits;
    f16: F16, f16::to_bits, f16::from_bits;
    bf16: BF16, bf16::to_bits, bf16::from_bits;
    i64: I64, i64::cast_unsigned, u64::cast_signed;
    i32: I32, i32::cast_unsigned, u32::cast_signed;
    i16: I16, i16::cast_unsigned, u16::cast_signed;
    i8: I8, i8::cast_unsigned, u8::cast_signed;
    u64: U64, u64::from, std::convert::identity::<u64>;
    u32: U32, u64::from, std::convert::identity::<u32>;
    u16: U16, u64::from, std::convert::identity::<u16>;
    u8: U8, u64::from, std::convert::identity::<u8>;
    bool: Bool, u64::from, (|bits: u64| bits != 0);
}
