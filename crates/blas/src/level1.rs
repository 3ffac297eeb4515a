//! Vectors.

use seamweld_math::raw::{self, Engine, View};
use seamweld_math::{Element, Number};

use crate::call::Call;
use crate::export::{Array, Int};

impl Call {
    /// Two vectors of one length. If both run backwards, their elements pair up as well forwards.
    #[inline(always)]
    fn pair(&self, n: Int, x: Array, incx: Int, y: Array, incy: Int) -> [View; 2] {
        let sign = if incx < 0 && incy < 0 { -1 } else { 1 };
        [self.vector(x, n, sign * incx), self.vector(y, n, sign * incy)]
    }

    /// A vector that is empty unless its step is positive.
    #[inline(always)]
    fn forward(&self, n: Int, x: Array, incx: Int) -> View {
        self.vector(x, if incx > 0 { n } else { 0 }, incx)
    }

    #[inline(always)]
    fn dot(&self, [x, y]: [View; 2]) -> Number {
        self.cpu().dot(x.conj_if(self.stem().starts_with("dotc")), y)
    }

    #[inline(always)]
    fn reals(&self, array: Array, length: usize) -> View {
        self.vector_of(self.symbol.element.real(), array, length, 1)
    }
}

routine! {
    #[inline(always)]
    [fortran c] [s d c z] axpy(call, n: Int, alpha: Scalar, x: Array, incx: Int, y: Array, incy: Int) {
        let [x, y] = call.pair(n, x, incx, y, incy);
        call.cpu().combine(alpha, x, Number::ONE, y);
        Ok(())
    }

    #[inline(always)]
    [fortran c] [s d c z] axpby(call, n: Int, alpha: Scalar, x: Array, incx: Int, beta: Scalar, y: Array, incy: Int) {
        let [x, y] = call.pair(n, x, incx, y, incy);
        call.cpu().combine(alpha, x, beta, y);
        Ok(())
    }

    #[inline(always)]
    [fortran c] [s d c z] copy | [s d c z] swap(call, n: Int, x: Array, incx: Int, y: Array, incy: Int) {
        let [x, y] = call.pair(n, x, incx, y, incy);
        if call.stem() == "copy" { call.cpu().combine(Number::ONE, x, Number::ZERO, y) } else { call.cpu().swap(x, y) }
        Ok(())
    }

    #[inline(always)]
    [fortran c] [s d c z] scal(call, n: Int, alpha: Scalar, x: Array, incx: Int) {
        call.cpu().scale(alpha, call.forward(n, x, incx));
        Ok(())
    }

    #[inline(always)]
    [fortran c] [cs zd] scal(call, n: Int, alpha: Real, x: Array, incx: Int) {
        call.cpu().scale(alpha.into(), call.forward(n, x, incx));
        Ok(())
    }

    #[inline(always)]
    [fortran c] [s d] dot(call, n: Int, x: Array, incx: Int, y: Array, incy: Int) -> Scalar {
        let [x, y] = call.pair(n, x, incx, y, incy);
        Ok(call.cpu().dot(x, y))
    }

    #[inline(always)]
    [fortran] [c z] dotu | [c z] dotc(call, n: Int, x: Array, incx: Int, y: Array, incy: Int) -> Scalar {
        Ok(call.dot(call.pair(n, x, incx, y, incy)))
    }

    #[inline(always)]
    [c] [c z] dotu_sub | [c z] dotc_sub(call, n: Int, x: Array, incx: Int, y: Array, incy: Int, dot: Array) {
        call.vector(dot, 1, 1).set(0, 0, call.dot(call.pair(n, x, incx, y, incy)));
        Ok(())
    }

    #[inline(always)]
    [fortran c] [ds] dot(call, n: Int, x: Array, incx: Int, y: Array, incy: Int) -> f64 {
        let [x, y] = call.pair(n, x, incx, y, incy);
        Ok(call.cpu().dot_in(Element::F64, x, y).re)
    }

    #[inline(always)]
    [fortran c] [sds] dot(call, n: Int, bias: Real, x: Array, incx: Int, y: Array, incy: Int) -> Real {
        let [x, y] = call.pair(n, x, incx, y, incy);
        Ok(bias + call.cpu().dot_in(Element::F64, x, y).re)
    }

    #[inline(always)]
    [fortran c] [s d sc dz] nrm2(call, n: Int, x: Array, incx: Int) -> Real {
        Ok(call.cpu().norm(call.vector(x, n, incx.abs())))
    }

    #[inline(always)]
    [fortran c] [s d sc dz] asum(call, n: Int, x: Array, incx: Int) -> Real {
        Ok(call.cpu().magnitudes(call.forward(n, x, incx)))
    }

    #[inline(always)]
    [fortran c] [is id ic iz] amax | [is id ic iz] amin(call, n: Int, x: Array, incx: Int) -> Index {
        let x = call.forward(n, x, incx);
        let position = if call.stem() == "amax" { call.cpu().greatest(x) } else { call.cpu().least(x) };
        Ok(if x.is_empty() { 0 } else { position + 1 })
    }

    #[inline(always)]
    [fortran c] [s d cs zd] rot(call, n: Int, x: Array, incx: Int, y: Array, incy: Int, c: Real, s: Real) {
        let [x, y] = call.pair(n, x, incx, y, incy);
        call.cpu().rotate(raw::givens_matrix(c, s.into()), x, y);
        Ok(())
    }

    #[inline(always)]
    [fortran c] [s d] rotm(call, n: Int, x: Array, incx: Int, y: Array, incy: Int, parameters: Array) {
        let ([x, y], parameters) = (call.pair(n, x, incx, y, incy), call.reals(parameters, 5));
        let read = [parameters.get(0, 0), parameters.get(1, 0), parameters.get(2, 0), parameters.get(3, 0), parameters.get(4, 0)];
        if let Some(matrix) = raw::modified_matrix(read.map(|number| number.re)) {
            call.cpu().rotate(matrix, x, y);
        }
        Ok(())
    }

    #[inline(always)]
    [fortran c] [s d] rotg(call, a: Array, b: Array, c: Array, s: Array) {
        let places = [a, b, c, s].map(|place| call.reals(place, 1));
        let values = raw::real_givens(places[0].get(0, 0).re, places[1].get(0, 0).re);
        places.iter().zip(values).for_each(|(place, value)| place.set(0, 0, value));
        Ok(())
    }

    #[inline(always)]
    [fortran c] [c z] rotg(call, a: Array, b: Array, c: Array, s: Array) {
        let [a, b, s] = [a, b, s].map(|place| call.vector(place, 1, 1));
        let (length, cosine, sine) = raw::complex_givens(a.get(0, 0), b.get(0, 0));
        a.set(0, 0, length);
        call.reals(c, 1).set(0, 0, cosine);
        s.set(0, 0, sine);
        Ok(())
    }

    #[inline(always)]
    [fortran c] [s d] rotmg(call, d1: Array, d2: Array, x1: Array, y1: Real, parameters: Array) {
        let (d1, d2, x1, parameters) = (call.reals(d1, 1), call.reals(d2, 1), call.reals(x1, 1), call.reals(parameters, 5));
        let (values, all) = raw::modified_givens([d1.get(0, 0).re, d2.get(0, 0).re, x1.get(0, 0).re], y1);
        d1.set(0, 0, values[0]);
        d2.set(0, 0, values[1]);
        x1.set(0, 0, values[2]);
        // What the flag implies is left as it was.
        let (has_diagonal, has_corners) = (all[0].abs() == 1.0, matches!(all[0], 0.0 | -1.0));
        let is_stored = [true, has_diagonal, has_corners, has_corners, has_diagonal];
        for at in 0..5 {
            if is_stored[at] {
                parameters.set(at, 0, all[at]);
            }
        }
        Ok(())
    }
}
