//! What the native back ends of both devices share: every routine that is made of a few kinds of kernel.

use std::ops::{Deref, Range};

use crate::cpu::middle;
use crate::element::{ONE, ZERO};
use crate::kernels::Scale;
use crate::kernels::elementwise::Action;
use crate::kernels::reduce::{Measure, Reduction};
use crate::operand::{Band, Storage};
use crate::step::{Step, Tally};
use crate::{Element, Number, Operand, Structure, Triangle, View};

/// The ways to add the two terms of `syr2k`.
#[derive(Clone, Copy)]
pub enum Terms {
    /// A triangle of each, one after the other.
    Apart,
    /// One as a whole square on the side, which is the work of two triangles, but packs each factor once and wastes
    /// nothing on the diagonal.
    Mirrored,
    /// As one product of twice the depth, which goes over the result once.
    Joined,
}

impl Terms {
    /// A square of sums is worth making aside while it stays in the caches.
    #[inline]
    pub(crate) fn mirrored_if_cached([order, depth]: [usize; 2]) -> Self {
        if order <= 512.min(4 * depth) { Self::Mirrored } else { Self::Apart }
    }
}

/// A device's kernels, and the routines that need nothing else. Operands of the wrong shape panic.
pub trait Engine: Copy {
    /// A matrix of the device's own.
    type Temporary: Deref<Target = View>;

    /// How `alpha a bᵀ` and its mirror image are best added.
    #[doc(hidden)]
    fn terms_of(self, a: &View) -> Terms;

    /// Calls `work` on shares of the columns of `c`, to which it adds joined terms of twice this `depth`.
    #[doc(hidden)]
    fn share_joined(self, c: &Operand, _depth: usize, work: impl Fn(Self, Range<usize>) + Sync) {
        work(self, 0..c.view.columns);
    }

    /// A column-major matrix with unspecified elements.
    fn temporary(self, element: Element, shape: [usize; 2]) -> Self::Temporary;

    #[doc(hidden)]
    fn step(self, step: &Step);

    /// The vectors are not empty, and their conjugation is ignored.
    #[doc(hidden)]
    fn reduce(self, reduction: Reduction, vectors: [View; 2], factor: f64) -> Tally;

    /// As [`Self::multiply_in`], where nothing is empty and `alpha` is not zero.
    #[doc(hidden)]
    fn product(self, band: Band, alpha: Number, factors: [&Operand; 2], beta: Number, c: View);

    /// Whether [`Self::triangular_block`] takes `x`.
    #[doc(hidden)]
    fn is_block(self, solves: bool, x: View) -> bool;

    /// `x = x / a` if `solves`, and else `x = x a`, where `x` is not conjugated.
    #[doc(hidden)]
    fn triangular_block(self, solves: bool, a: &Operand, x: View);

    /// `y = alpha x + beta y` within `band`, converting to the type of `y`. What has a zero factor is not read.
    fn combine_in(self, band: Band, alpha: Number, x: View, beta: Number, y: View) {
        combine(self, band, alpha, x, beta, y);
    }

    /// `y = alpha x + beta y`.
    #[inline(always)]
    fn combine(self, alpha: Number, x: View, beta: Number, y: View) {
        combine(self, Band::ALL, alpha, x, beta, y);
    }

    /// `y = x` within `band`.
    fn copy_in(self, band: Band, x: View, y: View) {
        combine(self, band, ONE, x, ZERO, y);
    }

    /// `y = x`.
    fn copy(self, x: View, y: View) {
        self.combine(ONE, x, ZERO, y);
    }

    /// `x = beta x` within `band`, without reading `x` if `beta` is zero.
    #[inline(always)]
    fn scale_in(self, band: Band, beta: Number, x: View) {
        if beta != ONE {
            self.combine_in(band, ZERO, x, beta, x);
        }
    }

    /// `x = 0`.
    fn clear(self, x: View) {
        self.combine(ZERO, x, ZERO, x);
    }

    /// `x = alpha x`. A NaN stays one even if `alpha` is zero.
    #[inline(always)]
    fn scale(self, alpha: Number, x: View) {
        let scale = if alpha.im == 0.0 { Scale::Real } else { Scale::Complex };
        if !x.is_empty() && alpha != ONE {
            let action = (Action::Combine, [Scale::Zero, scale]);
            self.step(&Step::new(action, [ZERO, alpha, ZERO, ZERO], [x, x], Band::ALL));
        }
    }

    /// `y = x y`, element by element.
    fn multiply_each(self, x: View, y: View) {
        if !y.is_empty() {
            self.step(&Step::new(
                (Action::Multiply, [Scale::Zero; 2]),
                [ZERO; 4],
                [x, y],
                Band::ALL,
            ));
        }
    }

    /// Exchanges the elements of `x` and `y`.
    #[inline(always)]
    fn swap(self, x: View, y: View) {
        if !y.is_empty() {
            self.step(&Step::new((Action::Swap, [Scale::Zero; 2]), [ZERO; 4], [x, y], Band::ALL));
        }
    }

    /// `x, y = h[0] x + h[1] y, h[2] x + h[3] y`, where `h[0]` and `h[3]` are real.
    #[inline(always)]
    fn rotate(self, h: [Number; 4], x: View, y: View) {
        assert!(!x.is_conjugated && !y.is_conjugated, "a rotation takes plain vectors");
        let sines = if h[1].im == 0.0 && h[2].im == 0.0 { Scale::Real } else { Scale::Complex };
        if !y.is_empty() {
            self.step(&Step::new((Action::Rotate, [Scale::Real, sines]), h, [x, y], Band::ALL));
        }
    }

    /// `x = value`.
    fn fill(self, value: Number, x: View) {
        if !x.is_empty() {
            self.step(&Step::new(
                (Action::Fill, [Scale::Complex; 2]),
                [value; 4],
                [x, x],
                Band::ALL,
            ));
        }
    }

    /// The sum of the products of two vectors, summed in `field`.
    #[inline(always)]
    fn dot_in(self, field: Element, x: View, y: View) -> Number {
        assert!(x.shape() == y.shape() && x.element == y.element, "a dot takes like vectors");
        if x.is_empty() {
            return ZERO;
        }
        let measure =
            if x.is_conjugated == y.is_conjugated { Measure::Dot } else { Measure::ConjugateDot };
        let sum = self.reduce(Reduction { measure, element: x.element, field }, [x, y], 1.0).sum;
        if y.is_conjugated { sum.conj() } else { sum }
    }

    /// The sum of the products of two vectors.
    #[inline(always)]
    fn dot(self, x: View, y: View) -> Number {
        self.dot_in(x.element, x, y)
    }

    #[doc(hidden)]
    #[inline(always)]
    fn measure(self, measure: Measure, x: View, factor: f64) -> Tally {
        if x.is_empty() {
            return Tally::default();
        }
        self.reduce(Reduction { measure, element: x.element, field: x.element }, [x, x], factor)
    }

    /// The sum of the absolute values of all the parts of a vector.
    #[inline(always)]
    fn magnitudes(self, x: View) -> f64 {
        let sum = self.measure(Measure::Magnitudes, x, 1.0).sum;
        sum.re + sum.im
    }

    /// The Euclidean norm of a vector. Nothing overflows or underflows on the way.
    #[inline(always)]
    fn norm(self, x: View) -> f64 {
        let plain = self.measure(Measure::Squares, x, 1.0).sum.l1_norm();
        // Squares that were flushed or rounded as denormals cannot matter to a sum this large.
        let is_small = plain < x.element.tiny() / x.element.epsilon();
        if is_small || plain == f64::INFINITY {
            scaled_norm(self, x, is_small)
        } else {
            plain.sqrt()
        }
    }

    /// The position of a vector's first NaN, or else of its first element of the greatest magnitude.
    #[inline(always)]
    fn greatest(self, x: View) -> usize {
        self.measure(Measure::Greatest, x, 1.0).position
    }

    /// The position of a vector's first NaN, or else of its first element of the least magnitude.
    #[inline(always)]
    fn least(self, x: View) -> usize {
        self.measure(Measure::Least, x, 1.0).position
    }

    /// `c = alpha a b + beta c` on the part of `c` that is within `band`. With a zero `beta`, `c` is not read.
    #[inline(always)]
    fn multiply_in(
        self,
        band: Band,
        alpha: Number,
        a: &Operand,
        b: &Operand,
        beta: Number,
        c: View,
    ) {
        let ([rows, depth], [b_rows, columns]) = (a.shape(), b.shape());
        assert!([rows, columns] == c.shape() && depth == b_rows, "shapes differ");
        if c.is_empty() || depth == 0 || alpha == ZERO {
            return self.scale_in(band, beta, c);
        }
        self.product(band, alpha, [a, b], beta, c);
    }

    /// `c = alpha a b + beta c`.
    fn multiply(self, alpha: Number, a: View, b: View, beta: Number, c: View) {
        self.multiply_in(Band::ALL, alpha, &a.into(), &b.into(), beta, c);
    }

    /// `c = alpha (a - offsets[0]) (b - offsets[1]) + beta c + bias` for bytes. The product is exact, and an
    /// integer result is rounded once and saturates.
    fn multiply_bytes(
        self,
        alpha: Number,
        factors: [View; 2],
        offsets: [Number; 2],
        (beta, bias): (Number, Option<View>),
        c: View,
    ) {
        if c.prefers_rows() {
            let (factors, offsets) = ([factors[1].t(), factors[0].t()], [offsets[1], offsets[0]]);
            return self.multiply_bytes(alpha, factors, offsets, (beta, bias.map(View::t)), c.t());
        }
        let sums = self.temporary(Element::F64, c.shape());
        self.combine(beta, c, ZERO, *sums);
        bias.inspect(|&bias| self.combine(ONE, bias, ONE, *sums));
        self.add_product_of_bytes(alpha, factors, offsets, *sums);
        self.copy(*sums, c);
    }

    /// `sums += alpha (a - offsets[0]) (b - offsets[1])`, where `sums` holds `f64` in contiguous columns.
    #[doc(hidden)]
    fn add_product_of_bytes(
        self,
        alpha: Number,
        factors: [View; 2],
        offsets: [Number; 2],
        sums: View,
    );

    /// `c = alpha a aᵀ + beta c`, or with `b`, `c = alpha a bᵀ + alpha b aᵀ + beta c`, on the stored triangle. If `c`
    /// is Hermitian, the transposes and the second `alpha` are conjugated.
    fn update(self, alpha: Number, a: View, b: Option<View>, beta: Number, c: &Operand) {
        let is_hermitian = c.structure == Structure::Hermitian;
        let add = |alpha, left: View, right: View, beta| {
            self.multiply_in(
                c.band,
                alpha,
                &left.into(),
                &right.t().conj_if(is_hermitian).into(),
                beta,
                c.view,
            );
        };
        match b.map(|b| (b, if alpha == ZERO { Terms::Apart } else { self.terms_of(&a) })) {
            None => add(alpha, a, a, beta),
            Some((b, Terms::Apart)) => {
                add(alpha, a, b, beta);
                add(if is_hermitian { alpha.conj() } else { alpha }, b, a, ONE);
            }
            Some((b, Terms::Mirrored)) => {
                let term = self.temporary(c.view.element, c.shape());
                self.multiply(alpha, a, b.t().conj_if(is_hermitian), ZERO, *term);
                self.combine_in(c.band, ONE, *term, beta, c.view);
                self.combine_in(c.band, ONE, term.t().conj_if(is_hermitian), ONE, c.view);
            }
            Some((b, Terms::Joined)) => self.share_joined(c, a.columns, |engine, columns| {
                // `[alpha a, b]` and `[b, alpha a]` share their `b`.
                let (all, depth) =
                    (engine.temporary(a.element, [a.rows, 3 * a.columns]), a.columns);
                let part = |first: usize, count: usize| {
                    all.columns(first * depth..(first + count) * depth)
                };
                engine.combine(alpha, a, ZERO, part(0, 1));
                engine.copy(b, part(1, 1));
                engine.copy(part(0, 1), part(2, 1));
                let right = part(1, 2).rows(columns.clone()).t().conj_if(is_hermitian).into();
                let (band, own) = (c.band.from(0, columns.start), c.view.columns(columns));
                engine.multiply_in(band, ONE, &part(0, 2).into(), &right, beta, own);
            }),
        }
        if is_hermitian && (beta != ONE || alpha != ZERO && !a.is_empty()) {
            self.make_real(c.view.diagonal());
        }
    }

    /// `b = alpha a b` for a triangular `a`.
    fn multiply_in_place(self, alpha: Number, a: &Operand, b: View) {
        triangular(self, false, alpha, a, b);
    }

    /// Solves `a x = alpha b` for a triangular `a`, and leaves `x` in `b`.
    fn solve(self, alpha: Number, a: &Operand, b: View) {
        triangular(self, true, alpha, a, b);
    }

    /// Writes out the block of `a` that starts at `corner` and has the shape of `target`, with what is not stored.
    fn expand(self, a: &Operand, [row, column]: [usize; 2], target: View) {
        assert!(a.storage == Storage::Full, "only a full matrix has blocks");
        let block = a.view.block(row..row + target.rows, column..column + target.columns);
        if a.is_general() {
            return self.copy(block, target);
        }
        self.copy_in(a.band.from(row, column), block, target);
        self.complete(a, [row, column], target);
    }

    /// The second half of [`Self::expand`]: writes only what is not stored of an `a` that has a structure.
    fn complete(self, a: &Operand, [row, column]: [usize; 2], target: View) {
        let block =
            |view: View| view.block(row..row + target.rows, column..column + target.columns);
        let rest = a.band.t().strict().from(row, column);
        let is_mirrored = a.structure.is_mirrored();
        let mirror = block(a.view.t().conj_if(a.structure == Structure::Hermitian));
        self.combine_in(rest, if is_mirrored { ONE } else { ZERO }, mirror, ZERO, target);
        let skipped = [
            column.saturating_sub(row).min(target.rows),
            row.saturating_sub(column).min(target.columns),
        ];
        let diagonal = target.from(skipped[0], skipped[1]).diagonal();
        match a.structure {
            Structure::Hermitian => self.make_real(diagonal),
            Structure::UnitTriangular => self.fill(ONE, diagonal),
            _ => {}
        }
    }

    /// All of `a`, with what is not stored.
    #[inline(always)]
    fn expanded(self, a: &Operand) -> Self::Temporary {
        let whole = self.temporary(a.view.element, a.shape());
        self.expand(a, [0, 0], *whole);
        whole
    }

    /// Zeroes the imaginary parts, if there are any.
    #[inline(always)]
    fn make_real(self, x: View) {
        if x.element.is_complex() {
            self.clear(x.part(1));
        }
    }

    /// A column-major copy of `x`, with elements of type `element`.
    #[inline(always)]
    fn copied_as(self, element: Element, x: View) -> Self::Temporary {
        let copy = self.temporary(element, x.shape());
        self.copy(x, *copy);
        copy
    }

    /// A column-major copy of `x`.
    #[inline(always)]
    fn copied(self, x: View) -> Self::Temporary {
        self.copied_as(x.element, x)
    }

    /// Calls `action` on `x`, or on a copy if `x` is conjugated or its columns are not contiguous.
    #[inline(always)]
    fn reading<T>(self, x: View, action: impl FnOnce(View) -> T) -> T {
        let copy = (!x.is_plain()).then(|| self.copied(x));
        action(copy.as_deref().copied().unwrap_or(x))
    }

    /// As [`Self::reading`], and copies back.
    #[inline(always)]
    fn updating<T>(self, x: View, action: impl FnOnce(View) -> T) -> T {
        let copy = (!x.is_plain()).then(|| self.copied(x));
        let outcome = action(copy.as_deref().copied().unwrap_or(x));
        copy.inspect(|copy| self.copy(**copy, x));
        outcome
    }
}

/// The norm of a vector whose squares are too small or too large.
#[cold]
fn scaled_norm(engine: impl Engine, x: View, is_small: bool) -> f64 {
    let reach = if x.element.real() == Element::F32 { 90 } else { 600 };
    let factor = 2_f64.powi(if is_small { reach } else { -reach });
    engine.measure(Measure::ScaledSquares, x, factor).sum.l1_norm().sqrt() / factor
}

/// Inlined, so that what a caller knows of the type, the shape and the factors costs nothing.
#[inline(always)]
fn combine(engine: impl Engine, band: Band, alpha: Number, x: View, beta: Number, y: View) {
    let scales = [Scale::of(alpha), Scale::of(beta)];
    if !y.is_empty() && scales != [Scale::Zero, Scale::One] && !band.misses(y.shape()) {
        engine.step(&Step::new((Action::Combine, scales), [alpha, beta, ZERO, ZERO], [x, y], band));
    }
}

#[inline(always)]
fn triangular(engine: impl Engine, solves: bool, alpha: Number, a: &Operand, b: View) {
    assert!(
        a.shape() == [b.rows; 2] && a.view.element == b.element && b.element.is_field(),
        "operands differ"
    );
    engine.scale_in(Band::ALL, alpha, b);
    if !b.is_empty() && alpha != ZERO {
        halve(engine, solves, &a.t().conj_if(b.is_conjugated), b.t().conj_if(b.is_conjugated));
    }
}

/// `x = x / a` or `x = x a`, by recursion on the halves of `a`, between which lies a product.
fn halve(engine: impl Engine, solves: bool, a: &Operand, x: View) {
    if engine.is_block(solves, x) {
        return engine.triangular_block(solves, a, x);
    }
    let halves = [0..middle(x.columns), middle(x.columns)..x.columns];
    let [source, target] =
        if a.stored() == Triangle::Upper { [0, 1] } else { [1, 0] }.map(|half| &halves[half]);
    let on = |half: &Range<usize>| {
        let view = a.view.block(half.clone(), half.clone());
        halve(engine, solves, &Operand { view, ..*a }, x.columns(half.clone()));
    };
    on(if solves { source } else { target });
    let (sign, coupling) =
        (if solves { -ONE } else { ONE }, a.view.block(source.clone(), target.clone()));
    engine.multiply(sign, x.columns(source.clone()), coupling, ONE, x.columns(target.clone()));
    on(if solves { target } else { source });
}
