use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use seamweld::{Axis, DType, Error, Model, Options, RunError, Stage, Target, Tensor, View};

use crate::models::{assert_fails, example, product, product_graph, run, tokens};

fn operands() -> [(&'static str, View<'static>); 2] {
    [
        ("y", View::new(&[2, 2], &[5.0_f32, 6.0, 7.0, 8.0])),
        ("x", View::new(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0])),
    ]
}

#[test]
fn a_model_describes_itself() {
    let model = example(&Options::default());
    let named = |name: &str| Axis::Named(name.to_owned());
    assert_eq!(model.inputs()[0].dtype, DType::I64);
    assert_eq!(model.outputs()[1].shape, Some(vec![named("batch"), Axis::Fixed(32)]));
    assert_eq!(model.metadata()["about"], "one transformer layer with random weights");
    assert_eq!(
        format!("{:?}", product()),
        "Model(x: f32[rows, 2], y: f32[rows, 2]) -> (product: f32[rows, 2], sums: f32[rows])"
    );
}

#[test]
fn a_call_chooses_its_outputs() {
    let (model, inputs) = (product(), operands());
    let chosen = |names| {
        model
            .call(&inputs)
            .outputs(names)
            .run()
            .unwrap()
            .iter()
            .map(Tensor::to_vec::<f32>)
            .collect::<Vec<_>>()
    };
    assert_eq!(chosen(&["sums"]), [[17.0, 53.0]]);
    assert_eq!(
        chosen(&["sums", "product", "sums"]),
        [&[17.0, 53.0][..], &[5.0, 12.0, 21.0, 32.0], &[17.0, 53.0]]
    );
    assert_fails(
        model.call(&inputs).outputs(&["sum"]).run(),
        "no output 'sum'; its outputs are 'product', 'sums'",
    );
}

#[test]
fn a_call_writes_into_unaligned_memory_of_the_callers() {
    let (model, inputs, mut memory) = (product(), operands(), [9; 10]);
    let call = model.call(&inputs).outputs(&["sums"]);
    call.run_into(&mut [&mut memory[1..9]]).unwrap();
    assert_eq!(memory[..], [&[9][..], &17_f32.to_le_bytes(), &53_f32.to_le_bytes(), &[9]].concat());
    assert_fails(call.run_into(&mut [&mut memory]), "need buffers of [8] bytes, not [10]");
}

#[test]
fn wrong_inputs_say_what_was_expected() {
    let (model, [y, x]) = (product(), operands());
    assert_fails(model.run(&[x]), "input 'y' is missing; it must be f32[rows, 2]");
    assert_fails(model.run(&[]), "inputs 'x', 'y' are missing");
    assert_fails(model.run(&[x, ("Y", y.1)]), "no input 'Y'; its inputs are 'x', 'y'");
    assert_fails(model.run(&[x, y, x]), "input 'x' is given twice");
    let with_y = |view| model.run(&[x, ("y", view)]);
    assert_fails(
        with_y(View::new(&[2, 2], &[0_i32; 4])),
        "must be f32[rows, 2], but its type is i32",
    );
    assert_fails(
        with_y(View::new(&[4], &[0_f32; 4])),
        "must be f32[rows, 2], but its shape is [4]",
    );
    assert_fails(with_y(View::new(&[2, 2], &[0_f32; 3])), "has 12 bytes, but f32[2, 2] takes 16");
    assert_fails(with_y(View::new(&[1, 2], &[0_f32; 2])), "assumes that 'y' has shape [rows, 2]");
    assert_fails(
        Model::from_graph(product_graph(), &Options { threads: Some(0), ..Options::default() }),
        "at least 1",
    );
}

#[test]
fn an_index_out_of_range_is_an_error_after_which_the_model_works() {
    let model = example(&Options::default());
    let outcome = run(&model, &Tensor::from_slice(&[1, 3], &[1_i64, 64, 2]).unwrap());
    assert!(
        matches!(outcome, Err(Error::Run(RunError::IndexOutOfRange { index: 64, ref place })) if place.contains("gather0")),
        "{outcome:?}"
    );
    assert_eq!(run(&model, &tokens(1, 3)), run(&example(&Options::default()), &tokens(1, 3)));
}

#[test]
fn a_flag_cancels_a_call() {
    let (model, inputs, flag) = (product(), operands(), AtomicBool::new(false));
    let call = model.call(&inputs).cancel_on(&flag);
    assert_eq!(call.run().unwrap().len(), 2);
    flag.store(true, Ordering::Relaxed);
    assert_eq!(call.run(), Err(RunError::Cancelled.into()));
}

#[test]
fn the_example_verifies_natively_and_in_the_interpreter() {
    let interpreted = [Target::AVX512, Target::AVX2].map(|target| Options {
        target: Some(target),
        interpret: true,
        ..Options::default()
    });
    for options in interpreted.into_iter().chain([Options::default()]) {
        let (model, tokens) = (example(&options), tokens(2, 5));
        let inputs = [("tokens", View::from(&tokens))];
        let (outputs, verified) = model.call(&inputs).verify().unwrap();
        assert_eq!(outputs[0].shape(), [2, 5, 32]);
        assert!(verified.kernels >= 5 && verified.error < 1e-5, "{verified:?}");
    }
}

#[test]
fn threads_change_no_bit() {
    let (alone, shared) = (
        example(&Options { threads: Some(1), ..Options::default() }),
        example(&Options::default()),
    );
    let cases = [tokens(1, 3), tokens(4, 40), tokens(16, 130)]
        .map(|tokens| (run(&alone, &tokens).unwrap(), tokens));
    thread::scope(|scope| {
        for first in 0..6 {
            let (shared, turns) = (&shared, cases.iter().cycle().skip(first).take(30));
            scope.spawn(move || {
                turns.for_each(|(expected, tokens)| {
                    assert!(run(shared, tokens).unwrap() == *expected)
                })
            });
        }
    });
}

#[test]
fn a_profile_and_each_stage_describe_the_same_plan() {
    let (model, inputs) = (product(), operands());
    let profile = model.call(&inputs).profile().unwrap();
    assert_eq!((profile.len(), model.call(&inputs).prepare().unwrap().kernel_count()), (1, 1));
    let emit = |stage| model.emit(&[&[2, 2], &[2, 2]], stage).unwrap();
    assert!(emit(Stage::Graph).contains("sums"));
    assert!(
        emit(Stage::Plan).contains("symbol rows = 2")
            && emit(Stage::Plan).contains(&profile[0].summary)
    );
    assert!(emit(Stage::Kernel).starts_with("; k0: "));
    assert!(emit(Stage::Asm).contains("vmulps"));
}
