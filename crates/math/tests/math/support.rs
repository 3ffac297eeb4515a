//! The queues under test, and a plain matrix to judge them by.

use std::ops::{Add, Mul, Sub};

use seamweld_math::*;

/// Defines tests that run a generic function on every queue, for all four types.
macro_rules! suite {
    ($($name:ident),* $(,)?) => {
        mod everywhere {
            use seamweld_math::{Complex32, Complex64};
            $(
                #[test]
                fn $name() {
                    for bench in crate::support::benches() {
                        super::$name::<f32>(&bench);
                        super::$name::<f64>(&bench);
                        super::$name::<Complex32>(&bench);
                        super::$name::<Complex64>(&bench);
                    }
                }
            )*
        }
    };
}

pub const LAYOUTS: [Order; 2] = [Order::ColumnMajor, Order::RowMajor];
pub const TRIANGLES: [Triangle; 2] = [Triangle::Lower, Triangle::Upper];
pub const SIDES: [Side; 2] = [Side::Left, Side::Right];

pub struct Bench {
    pub queue: Queue,
    pub device: Device,
    pub backend: String,
}

pub fn benches() -> Vec<Bench> {
    let open = |device, backend: &str| {
        Ok::<_, Error>(Bench {
            queue: Queue::open(device, backend)?,
            device,
            backend: backend.into(),
        })
    };
    let mut benches = vec![open(Device::Cpu, "native").unwrap()];
    benches.extend(open(Device::Cpu, "system"));
    let libraries = std::env::var("SEAMWELD_TEST_LIBRARIES").unwrap_or_default();
    benches.extend(
        libraries
            .split_terminator(';')
            .map(|paths| open(Device::Cpu, &format!("system:{paths}")).unwrap()),
    );
    match open(Device::Cuda(0), "native") {
        Ok(native) => benches.extend([native, open(Device::Cuda(0), "vendor").unwrap()]),
        Err(_) => benches.push(open(Device::Interpreted, "native").unwrap()),
    }
    benches
}

impl Bench {
    /// The CPU's own back end.
    pub fn on_threads(threads: usize) -> Self {
        let queue = Queue::open(Device::Cpu, "native").unwrap().on_threads(threads);
        Self { queue, device: Device::Cpu, backend: "native".into() }
    }

    /// The first `interpreted` of `cases` for the interpreter, and all of them for anything else.
    pub fn cases<T: Copy>(&self, interpreted: usize, cases: &[T]) -> Vec<T> {
        cases[..if self.device == Device::Interpreted { interpreted } else { cases.len() }].to_vec()
    }

    /// Whether the queue has all these routines. A CPU must.
    pub fn has<T: Field>(&self, routines: &[Routine], order: usize) -> bool {
        let has = routines
            .iter()
            .all(|&routine| self.queue.backend_of(routine, T::ELEMENT, order).is_ok());
        assert!(has || self.device != Device::Cpu);
        has
    }

    /// `matrices` as a batch on the device, with an odd gap of NaN after each line if `is_padded`.
    pub fn batch<T: Field>(
        &self,
        matrices: &[Dense],
        order: Order,
        is_padded: bool,
    ) -> Placed<'_, T> {
        let (shape, line) = (matrices[0].shape, usize::from(order == Order::RowMajor));
        let leading = shape[line] + if is_padded { 3 - shape[line] % 2 } else { 0 };
        let steps = if line == 0 { [1, leading] } else { [leading, 1] };
        self.strided(matrices, steps.map(|step| step as isize), leading * shape[1 - line])
    }

    pub fn matrix<T: Field>(&self, matrix: &Dense, order: Order) -> Placed<'_, T> {
        self.batch(std::slice::from_ref(matrix), order, true)
    }

    pub fn vector<T: Field>(&self, vector: &Dense, step: isize) -> Placed<'_, T> {
        self.strided(std::slice::from_ref(vector), [step, 0], vector.shape[0] * step.unsigned_abs())
    }

    /// A vector for a result.
    pub fn blank<T: Field>(&self, length: usize) -> Placed<'_, T> {
        self.vector(&Dense::nan(length, 1), 1)
    }

    pub fn strided<T: Field>(
        &self,
        matrices: &[Dense],
        steps: [isize; 2],
        each: usize,
    ) -> Placed<'_, T> {
        let layout = Layout { shape: matrices[0].shape, steps, each, count: matrices.len() };
        let mut elements = vec![T::from_number(f64::NAN.into()); each * matrices.len()];
        layout.visit(|place, matrix, at| {
            elements[place] = T::from_number(matrices[matrix].elements[at])
        });
        Placed { bench: self, buffer: self.queue.upload(&elements).unwrap(), layout }
    }

    /// The error allowed grows with `terms`, the length of the sums, and with the largest element expected.
    #[track_caller]
    pub fn assert_close<T: Field>(&self, actual: &Dense, expected: &Dense, terms: usize) {
        let epsilon =
            if T::ELEMENT.real() == Element::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let largest = expected
            .elements
            .iter()
            .map(|x| x.norm())
            .filter(|x| x.is_finite())
            .fold(1.0, f64::max);
        assert_eq!(actual.shape, expected.shape);
        for (at, (actual, wanted)) in actual.elements.iter().zip(&expected.elements).enumerate() {
            let is_close = (actual - wanted).norm() <= 4.0 * epsilon * largest * (terms + 4) as f64
                || actual.is_nan() && wanted.is_nan();
            assert!(
                is_close,
                "{:?} {} {}: element {at} of {:?} is {actual}, not {wanted}",
                self.device,
                self.backend,
                T::ELEMENT,
                expected.shape
            );
        }
    }
}

#[derive(Clone, Copy)]
struct Layout {
    shape: [usize; 2],
    steps: [isize; 2],
    each: usize,
    count: usize,
}

impl Layout {
    /// Calls `action` with each element's place in memory, its matrix, and its place in that by columns.
    fn visit(&self, mut action: impl FnMut(usize, usize, usize)) {
        let offset = |axis: usize, at: usize| {
            self.steps[axis].unsigned_abs()
                * if self.steps[axis] < 0 { self.shape[axis] - 1 - at } else { at }
        };
        for (matrix, at) in (0..self.count)
            .flat_map(|matrix| (0..self.shape[0] * self.shape[1]).map(move |at| (matrix, at)))
        {
            action(
                matrix * self.each + offset(0, at % self.shape[0]) + offset(1, at / self.shape[0]),
                matrix,
                at,
            );
        }
    }

    fn apply<'a, T: Field, Access>(
        self,
        memory: impl Source<'a, T, Access>,
    ) -> Region<'a, T, Access> {
        let first = Region::strided(memory, self.shape, self.steps);
        if self.count > 1 { first.batch(self.count, self.each) } else { first }
    }
}

/// Matrices on a device.
pub struct Placed<'a, T> {
    bench: &'a Bench,
    pub buffer: Buffer<T>,
    layout: Layout,
}

impl<T: Field> Placed<'_, T> {
    pub fn get(&self) -> Matrix<'_, T> {
        self.layout.apply(&self.buffer)
    }

    pub fn get_mut(&mut self) -> MatrixMut<'_, T> {
        self.layout.apply(&mut self.buffer)
    }

    /// The matrices. The gaps must be untouched.
    pub fn all(&self) -> Vec<Dense> {
        let mut elements: Vec<_> =
            self.bench.queue.download(&self.buffer).unwrap().into_iter().map(T::number).collect();
        let mut matrices =
            vec![Dense::nan(self.layout.shape[0], self.layout.shape[1]); self.layout.count];
        self.layout.visit(|place, matrix, at| {
            matrices[matrix].elements[at] = std::mem::replace(&mut elements[place], f64::NAN.into())
        });
        assert!(
            elements.iter().all(|element| element.is_nan()),
            "{} wrote in a gap",
            self.bench.backend
        );
        matrices
    }

    pub fn read(&self) -> Dense {
        self.all().remove(0)
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Dense, terms: usize) {
        self.bench.assert_close::<T>(&self.read(), expected, terms);
    }
}

/// A column-major matrix of the widest type.
#[derive(Clone, Debug, PartialEq)]
pub struct Dense {
    pub shape: [usize; 2],
    pub elements: Vec<Number>,
}

/// A factor that is complex if `T` is.
pub fn scalar<T: Field>(re: f64, im: f64) -> (T, Number) {
    let typed = T::from_number(Number::new(re, im));
    (typed, typed.number())
}

impl Dense {
    pub fn new(rows: usize, columns: usize, element: impl Fn(usize, usize) -> Number) -> Self {
        Self {
            shape: [rows, columns],
            elements: (0..rows * columns).map(|at| element(at % rows, at / rows)).collect(),
        }
    }

    pub fn nan(rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, |_, _| f64::NAN.into())
    }

    pub fn identity(order: usize) -> Self {
        Self::new(order, order, |row, column| f64::from(row == column).into())
    }

    /// Elements that `T` holds exactly. Each thread draws the same sequence of matrices on every run.
    pub fn random<T: Field>(rows: usize, columns: usize) -> Self {
        thread_local!(static DICE: std::cell::RefCell<fastrand::Rng> = fastrand::Rng::with_seed(7).into());
        let part = || DICE.with_borrow_mut(|dice| 2.0 * dice.f64() - 1.0);
        Self::new(rows, columns, |_, _| scalar::<T>(part(), part()).1)
    }

    /// Hermitian, positive definite and well conditioned, as are its triangles.
    pub fn definite<T: Field>(order: usize) -> Self {
        let (random, scale) = (Self::random::<T>(order, order), 0.125 / (order as f64).sqrt());
        (&(&(&random + &random.adjoint()) * Number::from(scale)) + &Self::identity(order))
            .map(|_, _, x| scalar::<T>(x.re, x.im).1)
    }

    pub fn at(&self, row: usize, column: usize) -> Number {
        self.elements[column * self.shape[0] + row]
    }

    pub fn map(&self, change: impl Fn(usize, usize, Number) -> Number) -> Self {
        Self::new(self.shape[0], self.shape[1], |row, column| {
            change(row, column, self.at(row, column))
        })
    }

    pub fn t(&self) -> Self {
        Self::new(self.shape[1], self.shape[0], |row, column| self.at(column, row))
    }

    pub fn conj(&self) -> Self {
        self.map(|_, _, x| x.conj())
    }

    pub fn adjoint(&self) -> Self {
        self.t().conj()
    }

    pub fn leading(&self, rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, |row, column| self.at(row, column))
    }

    /// A matrix of `shape` with this vector on the diagonal that starts at `corner`.
    pub fn on_diagonal(&self, shape: [usize; 2], corner: [usize; 2]) -> Self {
        let is_on = |row: usize, column: usize| {
            row + corner[1] == column + corner[0]
                && row >= corner[0]
                && row - corner[0] < self.shape[0]
        };
        Self::new(shape[0], shape[1], |row, column| {
            if is_on(row, column) { self.at(row - corner[0], 0) } else { Number::ZERO }
        })
    }

    /// One triangle, and `filler` in the other.
    pub fn only(&self, triangle: Triangle, filler: f64) -> Self {
        self.map(|row, column, x| {
            if row == column || (row > column) == (triangle == Triangle::Lower) {
                x
            } else {
                filler.into()
            }
        })
    }

    /// The matrix that one triangle stands for.
    pub fn meant(&self, triangle: Triangle, structure: Structure) -> Self {
        let own = self.only(triangle, 0.0);
        own.map(|row, column, x| match structure {
            Structure::Hermitian if row == column => x.re.into(),
            Structure::UnitTriangular if row == column => Number::ONE,
            Structure::Hermitian => x + own.at(column, row).conj(),
            Structure::Symmetric if row != column => x + own.at(column, row),
            _ => x,
        })
    }

    /// `self other` on the left, and `other self` on the right.
    pub fn beside(&self, side: Side, other: &Self) -> Self {
        if side == Side::Left { self * other } else { other * self }
    }
}

impl Mul for &Dense {
    type Output = Dense;

    fn mul(self, other: Self) -> Dense {
        let (rows, depth) = (self.t(), self.shape[1]);
        assert_eq!(depth, other.shape[0]);
        Dense::new(self.shape[0], other.shape[1], |row, column| {
            rows.elements[row * depth..][..depth]
                .iter()
                .zip(&other.elements[column * depth..])
                .map(|(x, y)| x * y)
                .sum()
        })
    }
}

impl Mul<Number> for &Dense {
    type Output = Dense;

    fn mul(self, factor: Number) -> Dense {
        self.map(|_, _, x| x * factor)
    }
}

impl Add for &Dense {
    type Output = Dense;

    fn add(self, other: Self) -> Dense {
        self.map(|row, column, x| x + other.at(row, column))
    }
}

impl Sub for &Dense {
    type Output = Dense;

    fn sub(self, other: Self) -> Dense {
        self.map(|row, column, x| x - other.at(row, column))
    }
}

/// `alpha x + beta y`.
pub fn combined(alpha: Number, x: &Dense, beta: Number, y: &Dense) -> Dense {
    &(x * alpha) + &(y * beta)
}

pub fn structured<T: Field, Access>(
    matrix: Region<T, Access>,
    triangle: Triangle,
    structure: Structure,
) -> Region<T, Access> {
    match structure {
        Structure::General => matrix,
        Structure::Symmetric => matrix.symmetric(triangle),
        Structure::Hermitian => matrix.hermitian(triangle),
        Structure::Triangular => matrix.triangular(triangle),
        Structure::UnitTriangular => matrix.unit_triangular(triangle),
    }
}

/// Every choice of one from each of two lists.
pub fn pairs<A: Copy, B: Copy>(first: impl AsRef<[A]>, second: impl AsRef<[B]>) -> Vec<(A, B)> {
    first.as_ref().iter().flat_map(|&a| second.as_ref().iter().map(move |&b| (a, b))).collect()
}
