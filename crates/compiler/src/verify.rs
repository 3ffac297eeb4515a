//! Checks a plan against the reference evaluator, one kernel at a time.
//!
//! The evaluator is given the values that earlier kernels stored, so errors do not add up, and the first kernel that
//! differs is the one at fault. A last comparison with the source graph covers the passes before the kernels.

use std::collections::HashMap;

use seamweld_graph::{DType, Graph, Op, Tensor, Value, evaluate};
use seamweld_runtime::{Finished, Interrupt};

use crate::{Error, Layout, Precision, Prepared, Result, compare, tolerance};

/// What a successful verification compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verified {
    /// How many launches had their results compared, those that pack weights included.
    pub kernels: usize,
    /// The largest error of an output: the norm of the difference over the norm.
    pub error: f64,
}

impl Prepared {
    /// Computes the outputs as [`Self::run`] does, and checks every kernel on the way. This is slow.
    pub fn verify(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
    ) -> Result<Verified> {
        let mut all = Verified { kernels: 0, error: 0.0 };
        self.for_each_plan(inputs, outputs, interrupt, &mut |stage, inputs, outputs| {
            let Verified { kernels, error } = stage.verify_plan(inputs, outputs, interrupt)?;
            all = Verified { kernels: all.kernels + kernels, error: all.error.max(error) };
            Ok(())
        })?;
        Ok(all)
    }

    fn verify_plan(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
    ) -> Result<Verified> {
        let (binding, precision) = (self.binding(), self.precision());
        let copy = |layout: &Layout, bytes: &[u8]| {
            Tensor::new(layout.dtype, layout.shape.clone(), bytes.to_vec().into())
        };
        let tensors = self
            .inputs()
            .iter()
            .zip(inputs)
            .enumerate()
            .map(|(position, (layout, bytes))| {
                copy(layout, self.updated_by(position).map_or(bytes, |output| outputs[output]))
            })
            .collect::<Result<Vec<_>, _>>()?;
        let given = |graph: &Graph| {
            graph.inputs().iter().map(|input| input.value).zip(tensors.clone()).collect()
        };

        let plan = binding.plan();
        let graph = &plan.schedule().graph;
        let mut checker = Checker {
            graph,
            symbols: &self.symbols,
            precision,
            known: given(graph),
            kernels: 0,
            outcome: Ok(()),
        };
        let mut numbers = 0..;
        plan.replay_setup(&mut |finished| checker.observe("setup", &mut numbers, &finished))?;
        let mut numbers = 0..;
        let ran = self.run_observed(inputs, outputs, interrupt, |finished| {
            checker.observe("launch", &mut numbers, &finished)
        });
        let Checker { kernels, outcome, known, .. } = checker;
        drop(known);
        outcome.and(ran)?;

        let ports: Vec<_> =
            self.positions.iter().map(|&position| &self.graph.outputs()[position]).collect();
        let wanted: Vec<Value> = ports.iter().map(|port| port.value).collect();
        let expected = evaluate(&self.graph, &self.symbols, &given(&self.graph), &wanted)?;
        let coarsest =
            coarsest_tolerance(&self.graph, &self.graph.needed_for(&wanted, |_| false), precision);
        let mut error = 0_f64;
        for (index, expected) in expected.iter().enumerate() {
            let actual = copy(&self.outputs()[index], outputs[index])?;
            error = error.max(compare(&actual, expected, coarsest).map_err(|difference| {
                Error::Differs(format!("each kernel agrees with the reference evaluator, but output '{}' differs from the source graph's: {difference}", ports[index].name))
            })?);
        }
        Ok(Verified { kernels, error })
    }
}

struct Checker<'a> {
    graph: &'a Graph,
    symbols: &'a [i64],
    precision: Precision,
    known: HashMap<Value, Tensor>,
    kernels: usize,
    outcome: Result<()>,
}

impl Checker<'_> {
    fn observe(
        &mut self,
        phase: &str,
        numbers: &mut std::ops::RangeFrom<usize>,
        finished: &Finished,
    ) {
        let number = numbers.next().unwrap_or_default();
        if self.outcome.is_ok() && !finished.launch.completes.is_empty() {
            let launch = finished.launch;
            self.outcome = self.check(
                finished,
                &format!("{phase} {number} (k{}, {})", launch.kernel, launch.summary),
            );
            self.kernels += 1;
        }
    }

    fn check(&mut self, finished: &Finished, label: &str) -> Result<()> {
        let stored = &finished.launch.completes;
        let wanted: Vec<Value> = stored.iter().map(|stored| stored.value).collect();
        let expected = evaluate(self.graph, self.symbols, &self.known, &wanted)?;
        let coarsest = coarsest_tolerance(
            self.graph,
            &self.graph.needed_for(&wanted, |value| self.known.contains_key(&value)),
            self.precision,
        );
        for (stored, expected) in stored.iter().zip(expected) {
            let Some(bytes) = finished.contents(stored.buffer) else { continue };
            let strides: Vec<usize> = stored
                .strides
                .iter()
                .map(|stride| stride.evaluate(self.symbols) as usize)
                .collect();
            let actual =
                Tensor::from_strided(expected.dtype(), expected.shape(), &strides, &bytes)?;
            compare(&actual, &expected, coarsest).map_err(|difference| {
                let (value, origin) = (stored.value, &self.graph.node(stored.value).origin);
                Error::Differs(format!("{label} is the first kernel that differs from the reference evaluator, in {value} of node '{origin}': {difference}"))
            })?;
            self.known.insert(stored.value, actual);
        }
        Ok(())
    }
}

/// The relative error allowed of a computation that passes through the marked values. The evaluator rounds after
/// every node and a kernel need not, so the narrowest float on the way decides.
fn coarsest_tolerance(graph: &Graph, used: &[bool], precision: Precision) -> f64 {
    let narrowest = |value: Value| match (&graph.node(value).op, graph.dtype(value), precision) {
        (Op::Contract { .. }, DType::F32, Precision::BF16) => DType::BF16,
        (Op::Contract { .. }, DType::F32, Precision::Tf32) => DType::F16,
        (_, dtype, _) => dtype,
    };
    graph
        .values()
        .filter(|value| used[value.index()])
        .map(narrowest)
        .map(tolerance)
        .fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare_floats(actual: &[f32], expected: &[f32]) -> Result<f64, String> {
        let tensor = |elements: &[f32]| Tensor::from_slice(&[elements.len()], elements).unwrap();
        compare(&tensor(actual), &tensor(expected), 1e-4)
    }

    #[test]
    fn rounding_passes_and_mistakes_are_named() {
        let special = [f32::NAN, f32::INFINITY, f32::MIN, 1.0];
        assert_eq!(compare_floats(&special, &special), Ok(0.0));
        assert!(compare_floats(&[1.000001, -0.0], &[1.0, 0.0]).is_ok());
        assert!(
            compare_floats(&[f32::MIN, 1.5], &[f32::MIN, 1.0])
                .unwrap_err()
                .ends_with("element 1 of f32[2] is 1.5, not 1.0")
        );
        assert_eq!(
            compare_floats(&[f32::NAN], &[1.0]).unwrap_err(),
            "element 0 of f32[1] is NaN, not 1.0"
        );
        assert!(compare_floats(&[1e-9], &[0.0]).is_err());
        let integer = |element: i64| Tensor::from_slice(&[], &[element]).unwrap();
        assert!(compare(&integer(i64::MAX), &integer(i64::MAX - 1), 1e-4).is_err());
    }
}
