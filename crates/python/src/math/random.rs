//! The state of a generator.

use std::sync::{Mutex, MutexGuard, PoisonError};

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use seamweld_math::raw::Argument;
use seamweld_math::{Algorithm, Distribution, Element, Generator};

use super::operand::{Loans, Role};
use super::queue::{BRIEF, Queue};
use super::raise;
use crate::error::invalid;

/// Threads that share one take turns, so no two get the same values.
#[pyclass(frozen, module = "seamweld.math")]
pub struct State(Mutex<Generator>);

impl State {
    /// A generator changes only once a draw has succeeded.
    fn lock(&self) -> MutexGuard<'_, Generator> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn draw(
        &self,
        queue: Option<&Bound<Queue>>,
        distribution: Distribution,
        wants_integers: bool,
        out: &Bound<PyAny>,
    ) -> PyResult<()> {
        let queue = Queue::or_default(queue, out)?;
        let mut loans = Loans::on(queue.stream_for(out)?);
        let mut argument = Argument::BLANK;
        let role = Role::written("out", true);
        loans.describe(out, &role, &mut argument)?;
        // The library takes the type for the choice between `uniform` and `integers`.
        let (element, is_uniform) = (
            argument.element(),
            matches!(
                distribution,
                Distribution::Uniform { .. } | Distribution::UniformAccurate { .. }
            ),
        );
        if is_uniform && wants_integers != (element == Element::I32) {
            let wanted = if wants_integers { "i32" } else { "f32 or f64" };
            return Err(role.refuse(format!("holds {element}, but must hold {wanted}")));
        }
        // Another thread's draw may be long.
        let is_brief = argument.size() <= BRIEF && self.0.try_lock().is_ok();
        queue.submit(out.py(), &loans, is_brief, |queue| {
            queue.generate_into(&mut self.lock(), distribution, argument)
        })
    }
}

#[pymethods]
impl State {
    #[new]
    fn new(algorithm: &str, seed: Vec<u64>) -> PyResult<Self> {
        let algorithm = match algorithm {
            "philox4x32x10" => Algorithm::Philox4x32x10,
            "mrg32k3a" => Algorithm::Mrg32k3a,
            "mcg31m1" => Algorithm::Mcg31m1,
            "mcg59" => Algorithm::Mcg59,
            _ => {
                return Err(invalid(format!(
                    "`algorithm` must be philox4x32x10, mrg32k3a, mcg31m1 or mcg59, not '{algorithm}'"
                )));
            }
        };
        Ok(Self(Generator::from_words(algorithm, &seed).into()))
    }

    fn copy(&self, py: Python) -> Self {
        py.detach(|| Self((*self.lock()).into()))
    }

    fn skip_ahead(&self, py: Python, words: Vec<u64>) {
        py.detach(|| self.lock().skip_ahead_by_words(&words));
    }

    fn leapfrog(&self, py: Python, first: u64, stride: u64) -> PyResult<()> {
        py.detach(|| self.lock().leapfrog(first, stride)).map_err(raise)
    }

    #[pyo3(signature = (queue, out, dtype, name, parameters, /))]
    fn fill<'py>(
        &self,
        queue: Option<&Bound<'py, Queue>>,
        out: &Bound<'py, PyAny>,
        dtype: &Bound<'py, PyAny>,
        name: &str,
        parameters: &Bound<PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        use Distribution::*;
        let (mut numbers, count) = ([0.0; 4], parameters.len());
        for (number, value) in numbers.iter_mut().zip(parameters.iter_borrowed()) {
            *number = value.extract()?;
        }
        let distribution = match (name, &numbers[..count.min(4)]) {
            ("uniform" | "integers", &[low, high]) => Uniform { low, high },
            ("uniform accurate", &[low, high]) => UniformAccurate { low, high },
            ("gaussian box_muller", &[mean, deviation]) => Gaussian { mean, deviation },
            ("gaussian icdf", &[mean, deviation]) => GaussianIcdf { mean, deviation },
            ("lognormal box_muller", &[mean, deviation, shift, scale]) => {
                Lognormal { mean, deviation, shift, scale }
            }
            ("lognormal icdf", &[mean, deviation, shift, scale]) => {
                LognormalIcdf { mean, deviation, shift, scale }
            }
            ("exponential", &[shift, scale]) => Exponential { shift, scale },
            ("gamma", &[shape, shift, scale]) => Gamma { shape, shift, scale },
            ("beta", &[p, q, shift, scale]) => Beta { p, q, shift, scale },
            ("bernoulli", &[probability]) => Bernoulli { probability },
            ("geometric", &[probability]) => Geometric { probability },
            ("poisson", &[mean]) => Poisson { mean },
            ("bits", []) => Bits,
            ("uniform bits", []) => UniformBits,
            _ => return Err(unknown(name)),
        };
        let draw =
            |vector: &Bound<PyAny>| self.draw(queue, distribution, name == "integers", vector);
        if out.cast::<PyUntypedArray>().is_ok_and(|array| array.ndim() == 1) {
            return draw(out).map(|()| out.clone());
        }
        static TO_FILL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let to_fill = TO_FILL.import(out.py(), "seamweld.math._types", "to_fill")?;
        let (array, vector) = to_fill.call1((out, dtype))?.extract()?;
        draw(&vector).map(|()| array)
    }
}

#[cold]
fn unknown(name: &str) -> PyErr {
    invalid(match name.split_once(' ') {
        Some(("gaussian" | "lognormal", method)) => {
            format!("`method` must be 'box_muller' or 'icdf', not '{method}'")
        }
        _ => format!("there is no distribution '{name}'"),
    })
}
