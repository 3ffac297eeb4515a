//! Verification must catch what only a broken compiler would do, so these tests break its results from inside.

use seamweld_graph::{Binary, DType, Tensor, Unary};
use seamweld_kernel::Target;
use seamweld_schedule::Schedule;

use super::*;

/// Two matrix products, so that there are two kernels, with `between` after the first.
fn two_products(between: Unary) -> Arc<Graph> {
    let mut graph = Graph::new();
    let x = graph.input("x", DType::F32, &[20.into(), 20.into()]).unwrap();
    let elements: Vec<f32> = (0..400).map(|index| (index % 7) as f32 / 40.0 - 0.07).collect();
    let weights = graph.constant(Tensor::from_slice(&[20, 20], &elements).unwrap()).unwrap();
    graph.set_origin("first".into());
    let first = graph.contract(x, weights, 0, 1).unwrap();
    let first = graph.unary(between, first).unwrap();
    graph.set_origin("second".into());
    let second = graph.contract(first, weights, 0, 1).unwrap();
    let second = graph.binary(Binary::Add, second, x).unwrap();
    graph.output("y", second);
    Arc::new(graph)
}

/// Verifies against `source` a plan that was scheduled from `scheduled` but has the kernels of `executed`.
fn verify([source, scheduled, executed]: [Unary; 3]) -> Result<Verified> {
    let compiler = Compiler::new(
        Source::Graph(two_products(source)),
        Backend::Interpreter(Target::AVX2),
        None,
        1,
    );
    let schedule =
        |between| schedule(&two_products(between), &[], &[0], compiler.machine()).unwrap();
    let mixed = Schedule { kernels: schedule(executed).kernels, ..schedule(scheduled) };
    let plan = compiler.workshop.build(mixed)?;
    let input: Vec<u8> =
        (0..400).flat_map(|index| (index as f32 / 100.0).sin().to_le_bytes()).collect();
    Prepared::planned(two_products(source), Vec::new(), plan, &[0], &compiler.workshop)?.verify(
        &[&input],
        &mut [&mut [0; 1600]],
        None,
    )
}

#[test]
fn verification_names_the_stage_at_fault() {
    use Unary::{Abs, Neg};
    assert!(verify([Abs, Abs, Abs]).unwrap().kernels >= 2);
    let kernel = verify([Abs, Abs, Neg]).unwrap_err().to_string();
    assert!(kernel.starts_with("launch 0 (") && kernel.contains("of node 'first'"), "{kernel}");
    let pass = verify([Abs, Neg, Neg]).unwrap_err().to_string();
    assert!(pass.contains("output 'y' differs from the source graph's"), "{pass}");
}
