//! What the tests share with the fuzzer.

use seamweld_graph::Result;
use seamweld_mlir::{Entry, Function, Strictness};
use seamweld_triton::{Class, Machine, Proof, Synchronisation, Variant};

/// The graph or the kernels of `text`, printed. Open axes have the length 4.
pub fn import(text: impl Into<Vec<u8>>) -> Result<String> {
    let function = Function::parse("test.mlir", text.into(), &Entry::default())?;
    if function.is_kernel() {
        let program = function.program()?;
        let variant = Variant {
            classes: vec![Class::Any; program.parameters.len()],
            axes: 3,
            is_aliased: false,
            proof: Proof::Nothing,
            has_pieces: false,
            is_large: true,
        };
        let gpu = Machine::Gpu {
            shared_bytes: 48 << 10,
            warps: None,
            stages: None,
            synchronisation: Synchronisation::WhereNeeded,
            may_retry: true,
        };
        let machines = [Machine::Cpu(seamweld_kernel::Target::AVX2), gpu].into_iter();
        return machines
            .map(|machine| {
                Ok(seamweld_triton::lower(&program, machine, &variant)?.kernel.to_string())
            })
            .collect();
    }
    let [inputs, _] = function.ports()?;
    let shape = |port: seamweld_mlir::Declaration| {
        port.shape.into_iter().flatten().map(|axis| axis.fixed().unwrap_or(4)).collect()
    };
    let graph = function.graph(
        &Vec::from_iter(inputs.into_iter().map(shape)),
        Strictness::default(),
        None,
    )?;
    graph.verify().expect("an imported graph is well formed");
    Ok(graph.to_string())
}
