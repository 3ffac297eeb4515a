//! The state of a generator.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use seamweld_math::{Algorithm, Distribution, Generator};
use smallvec::SmallVec;

use super::operand::Borrowed;
use super::queue::Queue;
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

    fn fill<'py>(
        &self,
        queue: Option<Bound<'py, Queue>>,
        out: &Bound<'py, PyAny>,
        name: &str,
        parameters: &Bound<PyTuple>,
    ) -> PyResult<()> {
        use Distribution::*;
        let parameters = parameters
            .iter()
            .map(|value| value.extract())
            .collect::<PyResult<SmallVec<[f64; 4]>>>()?;
        let distribution = match (name, &parameters[..]) {
            ("uniform", &[low, high]) => Uniform { low, high },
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
            _ => return Err(invalid(format!("there is no distribution and method '{name}'"))),
        };
        let queue = Queue::or_default(queue, out)?;
        let stream = queue.get().stream_for(out)?;
        let (argument, memory) = Borrowed::argument(out, ("out", true), true, stream)?;
        queue.get().submit(out.py(), stream, &[memory], |queue| {
            queue.generate_into(&mut self.lock(), distribution, argument)
        })
    }
}
