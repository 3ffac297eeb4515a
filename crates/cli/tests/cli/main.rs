//! Tests of the built command. Those that need NumPy's files are in the Python suite, which runs the same code.

mod bandwidth;

use std::process::Command;

/// The exit status, standard output and standard error of a command line run in the repository's root.
fn seamweld(line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_seamweld"));
    let output = command
        .args(line.split_whitespace())
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn the_example_is_fused_checked_and_timed() {
    let (status, report, progress) =
        seamweld("run examples/block.onnx --verify --profile --repeat 3");
    assert_eq!(
        (status, progress.as_str()),
        (0, "no --inputs, so using random ones (seed 0): tokens=1x16\n")
    );
    for words in
        ["hidden: f32[1, 16, 32] = [", "verified: ", "kernels a call", "(median of 3,", "share"]
    {
        assert!(report.contains(words), "{report}");
    }
}

#[test]
fn either_target_can_be_printed_on_any_processor() {
    let assembly =
        |target| seamweld(&format!("compile examples/block.onnx --emit asm --target {target}")).1;
    assert!(assembly("avx512").contains("zmm"));
    let portable = assembly("portable");
    assert!(
        portable.contains(if cfg!(target_arch = "aarch64") { ".4s" } else { "xmm" })
            && !portable.contains("ymm")
    );
    assert!(assembly("avx2").contains("ymm") && !assembly("avx2").contains("zmm"));
}

#[test]
fn the_model_is_never_written_over() {
    let (folder, bytes) =
        (env!("CARGO_TARGET_TMPDIR"), include_bytes!("../../../../examples/block.onnx"));
    let model = format!("{folder}/kept.onnx");
    std::fs::write(&model, bytes).unwrap();
    for (command, option) in [("compile", "-o"), ("run", "--outputs")] {
        let output = Command::new(env!("CARGO_BIN_EXE_seamweld"))
            .args([command, &model, option, "kept.onnx"])
            .current_dir(folder)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_eq!(output.stderr, b"error: cannot write kept.onnx: it is the model\n");
        assert!(std::fs::read(&model).unwrap() == bytes);
    }
}

#[test]
fn bad_input_gives_1_and_bad_usage_2() {
    for (line, expected, words) in [
        ("run absent.onnx", 1, "cannot read absent.onnx"),
        ("run Cargo.toml", 1, "ONNX"),
        (
            "run examples/block.onnx --shape token=1x4",
            1,
            "no input 'token'; its inputs are 'tokens'",
        ),
        (
            "run examples/block.onnx --shape tokens=4",
            1,
            "must be i64[batch, sequence], but its shape is [4]",
        ),
        ("run examples/block.onnx --shape tokens=99999999x99999999", 1, "cannot allocate"),
        ("run examples/block.onnx --inputs Cargo.toml", 1, "not an .npz file"),
        (
            "compile examples/block.onnx -o absent/block.swm",
            1,
            "absent/block.swm: its folder does not exist",
        ),
        ("run examples/block.onnx --shape tokens", 2, "such as input_ids=1x128"),
        ("run examples/block.onnx --threads 0", 2, "--threads"),
        ("compile examples/block.onnx --emit all", 2, "asm, ptx, hfusion"),
        ("", 2, "Usage"),
    ] {
        let (status, result, error) = seamweld(line);
        assert!(
            status == expected && result.is_empty() && error.contains(words),
            "{line}: {status}, {error}"
        );
    }
}
