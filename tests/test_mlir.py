"""Functions on tensors and kernels in MLIR, against NumPy."""

import numpy as np
import pytest
import seamweld
from mlir_support import AXPY, KERNELS, RMS_NORM, TENSORS, call, devices, launch
from support import assert_close, assert_same, command, normal


def function(name, **options):
    return seamweld.compile(TENSORS, entry=name, **options)


@devices
def test_hfusion_with_open_axes_is_one_kernel(device):
    model, weight = seamweld.compile(RMS_NORM.read_bytes(), **device), normal(256)
    for rows in (1, 5):
        x = normal(rows, 256)
        assert_close(call(model, x, weight), [x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * weight])
    assert model.prepare({"arg0": (5, 256), "arg1": (256,)}).kernels == 1


@devices
def test_a_host_function_calls_a_generic_product(device):
    a, b, c = normal(9, 20), normal(20, 33), normal(9, 33)
    assert_close(call(function("host", **device), a, b, c), [np.tanh(a @ b + c)])
    with pytest.raises(seamweld.InvalidError, match=r"(?s)linalg.generic: one loop .* 20 and 9.*model.py:12:3"):
        call(function("host", **device), a, c, c)


def test_generic_syntax_with_dense_and_resource_constants():
    x = normal(2, 3)
    limits = [[1, 2, 3], [-4, 0.5, np.inf]]
    assert_same(call(function("generic_syntax"), x), [x + np.arange(6, dtype=np.float32).reshape(2, 3), x < limits])


def test_movement():
    x = normal(4, 6)
    inserted, padded = x.copy(), np.pad(x, [(1, 0), (0, 2)], constant_values=0.5)
    inserted[:2, 3:] = x[1:3, ::2]
    expected = [x[1:3, ::2], inserted, padded, np.concatenate([x.T, x.reshape(6, 4)]), x[:, 1::2]]
    assert_same(call(function("movement"), x), expected)


def test_rounding_modes():
    even, away, down, up = call(function("rounding"), np.float32([0.5, 1.5, 2.5, -0.5, -2.5, 2049, -2049, 0.49999997]))
    assert even.tolist() == [0, 2, 2, 0, -2, 2049, -2049, 0]
    assert away.tolist() == [1, 2, 3, -1, -3, 2049, -2049, 0]
    assert down.tolist() == [0, 1, 2, -1, -3, 2049, -2049, 0]
    assert up.tolist() == [0.5, 1.5, 2.5, -0.5, -2.5, 2050, -2048, 0.5]


def test_loops_and_branches_follow_their_arguments():
    model, x = function("loops"), normal(5)
    for trips, is_negated in [(0, False), (3, True), (100, False), (40, True)]:
        assert_close(call(model, x, trips, is_negated), [(x + sum(range(trips))) * (-1 if is_negated else 1)])


def test_parallel_loops():
    x = normal(6, 8)
    expected = [np.concatenate([x[:2], np.exp(x[2:])]), np.asarray(x[:, 1:6:2].sum() + np.float32(0.5))]
    assert_close(call(function("parallel_loops"), x), expected)


def test_an_empty_destination_is_the_identity():
    x = normal(6, 7)
    assert_close(call(function("into_empty"), x), [x.prod(0), x.min(0), x.argmin(0).astype(np.int32)])


def test_convolution_and_pooling():
    x, weights = normal(1, 2, 7, 8), normal(3, 2, 3, 2)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 4), (2, 3))[:, :, ::2, ::2, :, ::3]
    expected = [np.einsum("nchwyx,fcyx->nfhw", windows, weights), x[:, :, :6].reshape(1, 2, 3, 2, 4, 2).max((3, 5))]
    assert_close(call(function("windows"), x, weights), expected)


def test_whole_buffers_of_open_sizes_are_inputs_and_outputs():
    x, y = normal(2, 3, 5)
    assert_same(function("whole_buffers").run(["arg1"], {"arg0": x, "arg1": y}), [x * y])


def test_the_torch_dialect():
    x, y = 5 * normal(3, 4), normal(3)
    assert_close(call(function("torch"), x, y), [(1 / (1 + np.exp(-x))).sum(1) - 2 * y, x.astype(np.int32)])


def test_the_torch_dialects_layers():
    x, weights, (scale, mean) = normal(2, 4, 5, 5), normal(2, 2, 3, 3), normal(2, 2)
    windows = np.lib.stride_tricks.sliding_window_view(x.reshape(2, 2, 2, 5, 5), (3, 3), (3, 4))[:, :, :, ::2, ::2]
    y = np.einsum("ngchwyx,gcyx->nghw", windows, weights)
    y = (y - mean[:, None, None]) * (scale / np.sqrt(np.exp(mean) + 0.5))[:, None, None] + mean[:, None, None]
    expected = [y.mean((2, 3), keepdims=True), y.var((2, 3), ddof=1, keepdims=True), np.asarray(y.std())]
    assert_close(call(function("torch_layers"), x, weights, scale, mean), expected)


def test_the_entry_is_chosen_and_named():
    with pytest.warns(UserWarning, match="taking 'host'; the other entries are generic_syntax, movement"):
        seamweld.compile(TENSORS)
    assert seamweld.compile(TENSORS, split=3).get_inputs()[0].shape == [8]
    with pytest.raises(seamweld.InvalidError, match="has no function 'absent'; its entries are: host, "):
        function("absent")
    with pytest.raises(seamweld.InvalidError, match="open it as a Kernel"):
        seamweld.compile(AXPY)


@devices
def test_ttir(device):
    x, y = normal(700), normal(701)
    expected = np.append(y[:700] + 3 * x, y[700])
    launch(seamweld.Kernel(AXPY, **device), device, [3], x, y, 3.0, 700)
    assert_close([y], [expected])


@devices
def test_the_adapters_output(device):
    kernel, x, sums = seamweld.Kernel(KERNELS, entry="adapted", **device), normal(150), np.ones(4, np.float32)
    assert [port.name for port in kernel.get_inputs()] == ["arg2", "arg3", "arg4"]
    launch(kernel, device, [4], x, sums, 150)
    assert_close([sums], [np.pad(x, (0, 106)).reshape(4, 64).sum(1)])
    with pytest.raises(seamweld.OutOfRangeError, match=r"memref.copy: element 150 is outside argument 'arg2'"):
        launch(kernel, device, [4], x, sums, 151)


@devices
def test_hivm_vectors_on_each_block(device):
    kernel, x = seamweld.Kernel(KERNELS, entry="vector", block_dim=4, **device), normal(4, 8, 32)
    expected = np.exp(x) / np.exp(x).sum(2, keepdims=True)
    launch(kernel, device, None, x)
    assert_close([x], [expected])
    with pytest.raises(seamweld.OutOfRangeError, match="outside argument 'arg0', which has 1024"):
        launch(kernel, device, [5], x)


@devices
def test_hivm_reads_what_it_wrote(device):
    x, y = np.arange(256, dtype=np.int32), np.zeros(256, np.int32)
    launch(seamweld.Kernel(KERNELS, entry="synchronised", **device), device, None, x, y)
    assert_same([x, y], [2 * y[::-1], np.arange(256, dtype=np.int32)])


@devices
def test_hivm_matrices(device):
    a, b, c = normal(64, 256).astype(np.float16), normal(256, 64).astype(np.float16), np.zeros((64, 64), np.float16)
    launch(seamweld.Kernel(KERNELS, entry="matrix", **device), device, None, a, b, c)
    np.testing.assert_allclose(c, np.maximum(a.astype(np.float32) @ b.astype(np.float32), 0), rtol=1e-3, atol=1e-3)


def test_a_launch_checks_its_arguments():
    kernel, x = seamweld.Kernel(AXPY), normal(8)
    for arguments, words in [
        ((x, x, 1.0), "takes 4 arguments, not 3"),
        ((x, x.astype(np.float64), 1.0, 8), "'arg1' must be of f32, not f64"),
        ((x, x, 1.0, 2**40), "'arg3' is i32, which cannot hold"),
        ((x, x, 1.0, 1.5), "'arg3' is i32, which cannot hold"),
        ((1.0, x, 1.0, 8), "'arg0' must be a tensor"),
    ]:
        with pytest.raises(seamweld.InvalidError, match=words):
            kernel.launch([1], *arguments)


def test_the_command_runs_a_saved_kernel(tmp_path):
    saved, inputs, outputs, x = tmp_path / "sums.swm", tmp_path / "in.npz", tmp_path / "out.npz", normal(128)
    assert command("compile", KERNELS, "--entry", "adapted", "-block-dim=2", "-o", saved)[0] == 0
    np.savez(inputs, arg2=x, arg3=np.zeros(2, np.float32))
    status, _, text = command("run", saved, "--inputs", inputs, "--value", "arg4=128", "--outputs", outputs, "--verify")
    assert status == 0, text
    assert_close([np.load(outputs)["arg3"]], [x.reshape(2, 64).sum(1)])
    status, _, text = command("run", saved, "--inputs", inputs, "--value", "arg4=128", "--grid", "3")
    assert (status, "element 2 is outside argument 'arg3'" in text) == (1, True)
    assert "input 'arg4' is missing" in command("run", saved, "--inputs", inputs)[2]


def test_the_saved_kernel_of_version_2_still_opens():
    y = np.ones(3, np.float32)
    seamweld.Kernel(TENSORS.with_name("version2.swm")).launch(None, np.float32([1, 2, 3]), y, 2.0, 3)
    assert y.tolist() == [3, 5, 7]
