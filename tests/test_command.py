"""The `seamweld` command that the package installs, with NumPy's own files."""

import json
import os
import platform
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import seamweld
from support import ARITHMETIC, EXAMPLE, assert_same, normal, parse, save_text, tokens


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words, status=0, **options):
    program = Path(sys.executable).with_name("seamweld")
    finished = subprocess.run([program, *words], capture_output=True, text=True, **options)
    assert finished.returncode == status, finished.stderr
    return finished


def run(model, *words, **options):
    return command("run", model, "--repeat", "1", *words, **options)


def results(model, *words):
    run(model, "--outputs", "out.npz", *words)
    with np.load("out.npz") as arrays:
        return list(arrays.values())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_every_form_of_npz_reads_alike(save, order, dtype):
    x = normal(5, 7)
    save("in.npz", y=x, x=x.astype(dtype, order))
    assert_same(results(save_text(ARITHMETIC, "model.onnx"), "--inputs", "in.npz"), [x + x, x.T])


@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (2, 3, 4)])
@pytest.mark.parametrize(("name", "dtype"), [("bool", bool), ("int16", np.int16), ("bfloat16", ml_dtypes.bfloat16)])
def test_types_and_ranks_pass_through_files(shape, name, dtype):
    tensor = name + (str(list(shape)) if shape else "")
    x = np.asarray(normal(*shape) * 3).astype(dtype, "F")
    np.savez("in.npz", x=x)
    [y] = results(save_text(f"({tensor} x) => ({tensor} y) {{ y = Identity(x) }}", "model.onnx"), "--inputs", "in.npz")
    with np.load("in.npz") as saved:
        assert (y.dtype, y.shape, y.tobytes()) == (saved["x"].dtype, shape, x.tobytes())


def test_bad_npz_files():
    np.savez("text.npz", tokens=np.array(["a"]))
    np.savez("pickled.npz", tokens=np.array([None]))
    np.savez("unnamed.npz", tokens(1, 4)["tokens"])
    np.savez("narrow.npz", tokens=np.zeros((1, 4), np.int32))
    np.savez("good.npz", tokens=np.full((1, 4), 33))
    whole = Path("good.npz").read_bytes()
    Path("truncated.npz").write_bytes(whole[:-30])
    Path("damaged.npz").write_bytes(whole.replace(np.int64(33).tobytes(), np.int64(34).tobytes()))
    for name, words in {
        "text": "array 'tokens': its type '<U1'",
        "pickled": "array 'tokens': its type '|O'",
        "unnamed": "no input 'arr_0'",
        "narrow": "must be i64[batch, sequence], but its type is i32",
        "truncated": "not an .npz file",
        "damaged": "checksum",
    }.items():
        assert words in run(EXAMPLE, "--inputs", f"{name}.npz", status=1).stderr


def test_random_inputs_are_seeded_and_share_named_axes():
    model = save_text(ARITHMETIC, "model.onnx")
    first = results(model, "--shape", "y=3x5")
    assert first[1].shape == (5, 3)
    assert_same(results(model, "--shape", "x=3,5"), first)
    assert not np.array_equal(results(model, "--shape", "y=3x5", "--seed", "1")[0], first[0])


def test_the_json_report():
    report = json.loads(run(EXAMPLE, "--json", "--verify", "--profile", "--threads", "1", "--device", "cpu").stdout)
    assert report["outputs"][1] == {"name": "pooled", "dtype": "f32", "shape": [1, 32]}
    assert (report["threads"], report["calls"], len(report["profile"])) == (1, 1, report["kernels"])
    assert report["verified"]["relative_error"] < 1e-5


def test_a_saved_model_runs_as_its_source_does():
    np.savez("in.npz", **tokens(3, 7))
    command("compile", EXAMPLE, "-o", "block.swm")
    assert_same(results("block.swm", "--inputs", "in.npz"), seamweld.compile(EXAMPLE).run(None, tokens(3, 7)))


@pytest.mark.parametrize("words", [["run", EXAMPLE, "--outputs"], ["compile", EXAMPLE, "-o"]])
def test_a_failed_write_leaves_the_old_file(words):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    Path("old").write_text("precious")
    error = command(*words, "old", status=1, preexec_fn=limit_file_size).stderr
    assert error.lower().splitlines()[1].startswith("error: cannot write old: file too large")
    assert (os.listdir(), Path("old").read_text()) == (["old"], "precious")


def test_names_from_a_model_cannot_drive_the_terminal():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = "\x1b[2Jy"
    onnx.save(model, "model.onnx")
    assert run("model.onnx").stdout.startswith("\ufffd[2Jy: f32[2]")


def test_a_name_stays_in_its_row():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = "first\nsecond"
    onnx.save(model, "model.onnx")
    for text in (run("model.onnx", "--profile").stdout, command("compile", "model.onnx").stdout):
        assert "for 'first\ufffdsecond'" in text
        assert "\nsecond" not in text


def test_a_launch_without_a_node_names_none():
    save_text("(float[2] x) => (float[2] y) { y = Identity(x) }", "model.onnx")
    plan = command("compile", "model.onnx").stdout
    assert "launch 0" in plan
    assert "''" not in plan


@pytest.mark.parametrize("words", [["explain", "-o"], ["explain", "--trace"], ["run", "--outputs"], ["compile", "-o"]])
def test_a_missing_folder_is_found_before_any_work(words):
    finished = command(words[0], EXAMPLE, words[1], "missing/file", status=1)
    assert (finished.stdout, finished.stderr) == ("", "error: cannot write missing/file: its folder does not exist\n")


def test_options_that_conflict_are_refused():
    assert "both name" in run(EXAMPLE, "--outputs", "same", "--trace", "./same", status=1).stderr
    assert "needs the device cpu" in run(EXAMPLE, "--device", "cuda", "--target", "avx2", status=1).stderr


def test_an_unknown_instruction_set():
    assert "SEAMWELD_ISA" in run(EXAMPLE, status=1, env={**os.environ, "SEAMWELD_ISA": "mmx"}).stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 can lack FMA")
def test_without_fma_the_limit_is_not_that_of_its_emulation():
    report = command("explain", EXAMPLE, "--json", env=os.environ | {"SEAMWELD_ISA": "sse4"}).stdout
    assert json.loads(report)["target"] == "portable"
    # Against the emulated instruction, products seem to run at over thirty times the limit.
    assert 0 < max(launch["arithmetic_share"] or 0 for launch in json.loads(report)["launches"]) < 10


def test_the_doctor_passes_here_and_notices_what_is_set_wrongly(tmp_path):
    lines = command("doctor").stdout.splitlines()
    assert all(line.split()[0] in ("PASS", "WARNING", "->") for line in lines)
    assert any(line.startswith("PASS") and "transport tls" in line for line in lines)
    Path("file").touch()
    wrong = os.environ | {"SEAMWELD_ISA": "sse", "SEAMWELD_CACHE": str(tmp_path / "file")}
    report = command("doctor", status=1, env=wrong).stdout
    assert re.search(r"ERROR +processor .*`sse`.*\n +-> Unset SEAMWELD_ISA", report)
    assert re.search(r"WARNING +tuning cache .*\n +-> Set SEAMWELD_CACHE", report)


def test_the_doctor_notices_a_tuning_cache_that_is_no_file(tuning_cache):
    tuning_cache.parent.mkdir()
    os.mkfifo(tuning_cache)
    assert re.search(r"WARNING +tuning cache .*not a regular file", command("doctor").stdout)


def test_bash_completes_commands_and_their_options():
    def complete(*words):
        script = f"""{command("completions", "bash").stdout}
            COMP_WORDS=(seamweld {" ".join(words)}) COMP_CWORD={len(words)}
            _seamweld seamweld {words[-1]} {("seamweld", *words)[-2]}; echo "${{COMPREPLY[@]}}" """
        return subprocess.check_output(["bash"], input=script, text=True).split()

    assert complete("ex") == ["explain"]
    assert complete("run", "--tu") == ["--tune"]
    assert complete("compile", "--emit", "p") == ["plan", "ptx"]
    assert complete("run", "--precision", "b") == ["bf16"]
    assert complete("explain", "--super-kernel", "o") == ["on", "off"]
    assert all("tune" in command("completions", shell).stdout for shell in ("zsh", "fish"))
