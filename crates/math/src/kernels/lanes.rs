//! Vectors with operators. Complex numbers take two lanes each, so one formula serves every field.

use std::ops;

use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{Binary, Builder, Combiner, Comparison, DType, Literal, Unary, Vector};

use super::{Int, arguments, build, lanes};
use crate::Element;

/// A shuffle that does the same within each block of this size is one quick instruction, with no table of indices.
const BLOCK_BYTES: usize = 16;

/// A vector, and how its lanes are read.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub vector: Vector,
    pub dtype: DType,
    pub is_complex: bool,
}

/// What can stand beside a vector: another one, or a real number that takes its type.
pub trait Beside: Copy {
    fn beside(self, other: Lanes) -> Lanes;
}

impl Beside for Lanes {
    fn beside(self, _: Lanes) -> Lanes {
        self
    }
}

impl Beside for f64 {
    fn beside(self, other: Lanes) -> Lanes {
        Lanes::constant(Literal::from_f64(other.dtype, self))
    }
}

impl Beside for i64 {
    fn beside(self, other: Lanes) -> Lanes {
        Lanes::constant(Literal::from_i64(other.dtype, self))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Beside> ops::$name<T> for Lanes {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
operators!(Shl shl ShiftLeft, Shr shr ShiftRight);

impl<T: Beside> ops::Mul<T> for Lanes {
    type Output = Self;

    /// What depends on the second factor alone is worked out once, so that should be the one that repeats.
    fn mul(self, other: T) -> Self {
        let other = other.beside(self);
        if !other.is_complex {
            return self.binary(Binary::Mul, other);
        }
        self.swapped().mul_add(other.signed_imaginary(), self.binary(Binary::Mul, other.re()))
    }
}

impl<T: Beside> ops::Div<T> for Lanes {
    type Output = Self;

    /// A complex divisor is scaled first, so that its square cannot overflow.
    fn div(self, other: T) -> Self {
        let other = other.beside(self);
        if !other.is_complex {
            return self.binary(Binary::Div, other);
        }
        let scale = other.re().abs().max(other.im().abs());
        let scaled = other / scale;
        self * (scaled.conj() / scaled.norm_squared()) / scale
    }
}

impl ops::Neg for Lanes {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Lanes {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

impl Lanes {
    pub fn new(vector: Vector, element: Element) -> Self {
        Self { vector, dtype: element.dtype(), is_complex: element.is_complex() }
    }

    pub fn of(vector: Vector, dtype: DType) -> Self {
        Self { vector, dtype, is_complex: false }
    }

    pub fn constant(literal: Literal) -> Self {
        Self::of(build(|builder| builder.constant(literal)), literal.dtype)
    }

    pub fn zero(element: Element) -> Self {
        Self::new(Self::constant(Literal::from_i64(element.dtype(), 0)).vector, element)
    }

    /// The low bits of `int` in every lane, read as `dtype`.
    pub fn splat(dtype: DType, int: Int) -> Self {
        let integer = match dtype {
            DType::F32 => DType::U32,
            DType::F64 => DType::U64,
            _ => dtype,
        };
        Self::of(build(|builder| builder.splat(integer, int.0)), dtype)
    }

    /// 0, 1, 2, ... as integers.
    pub fn indices(dtype: DType) -> Self {
        Self::of(build(|builder| builder.lane_indices(dtype)), dtype)
    }

    /// The mask of `low <= lane < high`.
    pub fn between(low: impl Into<Int>, high: impl Into<Int>) -> Self {
        let (low, high) = (low.into(), high.into());
        Self::of(build(|builder| builder.lanes_between(low.0, high.0)), DType::Bool)
    }

    /// The call's next two arguments, as [`Element::bits`] wrote them.
    pub fn argument(element: Element) -> Self {
        let [re, im] = arguments().map(|bits| Self::splat(element.dtype(), bits));
        if element.is_complex() { Self::complex(re, im) } else { re }
    }

    pub fn vectors(all: &[Self]) -> Vec<Vector> {
        all.iter().map(|lanes| lanes.vector).collect()
    }

    pub fn like_each(patterns: &[Self], vectors: Vec<Vector>) -> Vec<Self> {
        patterns.iter().zip(vectors).map(|(pattern, vector)| pattern.like(vector)).collect()
    }

    pub fn like(self, vector: Vector) -> Self {
        Self { vector, ..self }
    }

    /// The same bits, read as `dtype`.
    pub fn read_as(self, dtype: DType) -> Self {
        Self::of(self.vector, dtype)
    }

    /// The same bits, read as signed integers.
    pub fn signed(self) -> Self {
        self.read_as(if self.dtype.bytes() == 8 { DType::I64 } else { DType::I32 })
    }

    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self;
        }
        let vector = build(|builder| builder.cast(self.dtype, dtype, self.vector));
        Self { vector, dtype, ..self }
    }

    pub fn unary(self, op: Unary) -> Self {
        self.like(build(|builder| builder.unary(op, self.dtype, self.vector)))
    }

    pub fn binary(self, op: Binary, other: impl Beside) -> Self {
        let other = other.beside(self).vector;
        self.like(build(|builder| builder.binary(op, self.dtype, self.vector, other)))
    }

    /// Of each part.
    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub fn recip(self) -> Self {
        1.0.beside(self).widened(self) / self
    }

    /// One where an element is zero.
    #[cfg(feature = "lapack")]
    pub fn or_one(self) -> Self {
        self.magnitude().equal(0.0).select(1.0.beside(self).widened(self), self)
    }

    pub fn min(self, other: impl Beside) -> Self {
        self.binary(Binary::Min, other)
    }

    pub fn max(self, other: impl Beside) -> Self {
        self.binary(Binary::Max, other)
    }

    /// The product of two `U64`s below `2^32`, which takes one instruction where any other takes several.
    pub fn mul_halves(self, other: impl Beside) -> Self {
        let operands = [self.vector, other.beside(self).vector];
        Self::of(
            build(|builder| builder.lanewise(LaneOp::MulHalves, DType::U64, &operands)),
            DType::U64,
        )
    }

    /// `addend + self * factor`. As with `*`, the factor should be what repeats.
    pub fn mul_add(self, factor: impl Beside, addend: impl Beside) -> Self {
        self.fused(Builder::multiply_add, factor.beside(self), addend.beside(self))
    }

    /// `self - a * factor`.
    pub fn sub_product(self, a: Self, factor: impl Beside) -> Self {
        a.fused(Builder::multiply_subtract, factor.beside(a), self)
    }

    fn fused(
        self,
        op: fn(&mut Builder, DType, Vector, Vector, Vector) -> Vector,
        factor: Self,
        addend: Self,
    ) -> Self {
        if factor.is_complex {
            let partial = self.fused(op, factor.re(), addend);
            return self.swapped().fused(op, factor.signed_imaginary(), partial);
        }
        self.like(build(|builder| {
            op(builder, self.dtype, self.vector, factor.vector, addend.vector)
        }))
    }

    fn compare(self, how: Comparison, other: impl Beside) -> Self {
        let other = other.beside(self).vector;
        Self::of(build(|builder| builder.compare(how, self.dtype, self.vector, other)), DType::Bool)
    }

    pub fn less(self, other: impl Beside) -> Self {
        self.compare(Comparison::Less, other)
    }

    pub fn greater(self, other: impl Beside) -> Self {
        other.beside(self).less(self)
    }

    pub fn equal(self, other: impl Beside) -> Self {
        self.compare(Comparison::Equal, other)
    }

    /// For a mask: `then` where it is set, else `otherwise`.
    pub fn select(self, then: Self, otherwise: impl Beside) -> Self {
        let otherwise = otherwise.beside(then).vector;
        then.like(build(|builder| builder.select(self.vector, then.vector, otherwise)))
    }

    /// This where `mask` is set or absent, else `otherwise`.
    pub fn within(self, mask: Option<Self>, otherwise: impl Beside) -> Self {
        mask.map_or(self, |mask| mask.select(self, otherwise))
    }

    /// For a mask: the condition that some lane is set.
    pub fn any(self) -> Int {
        Int(build(|builder| builder.any(self.vector)))
    }

    /// The first lane of integers.
    pub fn first(self) -> Int {
        Int(build(|builder| builder.first_lane(self.dtype, self.vector)))
    }

    /// Lane `i` is lane `source(i)` of this vector followed by `other`.
    pub fn shuffle(self, other: Self, source: impl Fn(usize) -> usize) -> Self {
        let pattern: Vec<u8> = (0..lanes()).map(|lane| source(lane) as u8).collect();
        self.like(build(|builder| builder.shuffle(self.vector, other.vector, &pattern)))
    }

    /// The first element of this vector and that of `other`, in a kernel of four lanes.
    pub fn beside_first(self, other: Self) -> Self {
        let pattern = match (self.is_complex, self.dtype.bytes()) {
            (true, _) => [0, 1, 4, 5],
            (false, 8) => [0, 4, 2, 6],
            (false, _) => [0, 4, 1, 5],
        };
        self.shuffle(other, |lane| pattern[lane])
    }

    /// Element number `index`, in the place of every element.
    pub fn broadcast(self, index: usize) -> Self {
        let parts = self.parts();
        self.shuffle(self, |lane| index * parts + lane % parts)
    }

    pub fn parts(self) -> usize {
        1 + usize::from(self.is_complex)
    }

    /// All the lanes of real numbers combined, in every lane.
    pub fn reduce(self, combiner: Combiner) -> Self {
        self.like(build(|builder| builder.reduce_lanes(combiner, self.dtype, self.vector)))
    }

    /// The sum of the elements of each vector, side by side and repeated. Their number is a power of two.
    pub fn sum_each(vectors: &[Self]) -> Self {
        let (mut vectors, width) = (vectors.to_vec(), lanes());
        let mut distance = vectors[0].parts();
        while distance < width {
            let pairs = vectors.chunks(2).map(|pair| {
                let (a, b) = (pair[0], pair[pair.len() - 1]);
                if distance * a.dtype.bytes() < BLOCK_BYTES {
                    return a.add_neighbours(b);
                }
                let side = |lane: usize| if lane & distance == 0 { 0 } else { width };
                a.shuffle(b, |lane| side(lane) + lane)
                    + a.shuffle(b, |lane| side(lane) + (lane ^ distance))
            });
            (vectors, distance) = (pairs.collect(), 2 * distance);
        }
        vectors[0]
    }

    /// In each block: the sums of this vector's pairs of neighbouring elements, and then those of `other`.
    pub fn add_neighbours(self, other: Self) -> Self {
        let (width, parts, block) = (lanes(), self.parts(), BLOCK_BYTES / self.dtype.bytes());
        let [even, odd] = [0, 1].map(|odd| {
            self.shuffle(other, |lane| {
                let within = lane % block;
                let source = (within / parts * 2 + odd) * parts + within % parts;
                source / block * width + (lane - within) + source % block
            })
        });
        even + odd
    }

    /// The columns of a square of elements.
    pub fn transpose(rows: &[Self]) -> Vec<Self> {
        if !rows[0].is_complex {
            return Self::like_each(rows, build(|builder| builder.transpose(&Self::vectors(rows))));
        }
        let (mut rows, width) = (rows.to_vec(), lanes());
        for distance in (0..rows.len().ilog2()).map(|level| 1 << level) {
            for upper in (0..rows.len()).filter(|row| row & distance == 0) {
                let (a, b, bit) = (rows[upper], rows[upper + distance], 2 * distance);
                let side = |lane: usize| if lane & bit == 0 { 0 } else { width };
                rows[upper] = a.shuffle(b, |lane| side(lane) + (lane & !bit));
                rows[upper + distance] = a.shuffle(b, |lane| side(lane) + (lane | bit));
            }
        }
        rows
    }

    /// Complex numbers from the even lanes of two vectors of real ones.
    pub fn complex(re: Self, im: Self) -> Self {
        let width = lanes();
        Self { is_complex: true, ..re.shuffle(im, |lane| lane % 2 * width + lane / 2 * 2) }
    }

    /// The real part, in all the lanes of each element.
    pub fn re(self) -> Self {
        let parts = self.parts();
        self.shuffle(self, |lane| lane / parts * parts).read_as(self.dtype)
    }

    /// The imaginary part of complex numbers, in both lanes.
    pub fn im(self) -> Self {
        self.shuffle(self, |lane| lane | 1).read_as(self.dtype)
    }

    /// Adds the products with each part of `factor` to a sum of its own. That needs no shuffle of `self`, and the two
    /// sums do not wait for each other.
    pub fn add_by_parts(self, factor: Self, sums: &mut [Self], mask: Option<Self>) {
        for (part, sum) in sums[..factor.parts()].iter_mut().enumerate() {
            let factor = if part == 0 { factor.re() } else { factor.im() };
            *sum = self.mul_add(factor, *sum).within(mask, *sum);
        }
    }

    /// The sum of products that such sums stand for, if the first factors are conjugated or not.
    pub fn join_parts(sums: &[Self], is_conjugated: bool) -> Self {
        let part = |part: usize| sums[part].conj_if(is_conjugated);
        if sums.len() == 1 { part(0) } else { part(0) + part(1).times_i() }
    }

    /// Real numbers in all the lanes of each element, as elements like `pattern`.
    pub fn widened(self, pattern: Self) -> Self {
        if pattern.is_complex { Self::complex(self, 0.0.beside(self)) } else { self }
    }

    pub fn conj(self) -> Self {
        if self.is_complex { self.negate_part(1) } else { self }
    }

    pub fn conj_if(self, condition: bool) -> Self {
        if condition { self.conj() } else { self }
    }

    /// Complex numbers times the imaginary unit.
    pub fn times_i(self) -> Self {
        self.swapped().negate_part(0)
    }

    /// The square of the absolute value, in all the lanes of each element.
    pub fn norm_squared(self) -> Self {
        self.binary(Binary::Mul, self).sum_of_parts()
    }

    /// The sum of the absolute values of the parts, in all the lanes of each element.
    pub fn magnitude(self) -> Self {
        self.abs().sum_of_parts()
    }

    fn sum_of_parts(self) -> Self {
        if self.is_complex { (self + self.swapped()).read_as(self.dtype) } else { self }
    }

    fn swapped(self) -> Self {
        self.shuffle(self, |lane| lane ^ 1)
    }

    fn signed_imaginary(self) -> Self {
        self.im().negate_part(0)
    }

    fn negate_part(self, part: usize) -> Self {
        let signs = [part == 0, part == 1].map(|flips| if flips { -0.0 } else { 0.0 }.beside(self));
        self ^ Self::complex(signs[0], signs[1])
    }
}
