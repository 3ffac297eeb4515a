"""Pretrained models and the fusion cases, as PyTorch exports them. SEAMWELD_MODELS chooses where they are kept."""

import numpy as np
import onnx
import pytest
import seamweld
from harness import default_folder
from model_cases import CASES, TEXT_SIZES
from support import assert_close, compile_text, normal, onnxruntime_session, parse

pytestmark = pytest.mark.full


@pytest.mark.parametrize("name", CASES)
def test_exported_models_agree_with_onnxruntime(name):
    case = CASES[name]
    path = case.onnx_file(default_folder())
    model, reference = seamweld.compile(path), onnxruntime_session(path)
    for size in [*case.sizes, *(["3x37", "1x1"] if case.sizes is TEXT_SIZES else ["3"])]:
        assert_close(model.run(None, case.feeds(size)), reference(case.feeds(size)))


def test_the_hubs_own_minilm_agrees_with_onnxruntime():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, reference = seamweld.compile(path), onnxruntime_session(path)
    for size in [*TEXT_SIZES, "3x37"]:
        feeds = CASES["minilm"].feeds(size)
        feeds["token_type_ids"] = feeds["input_ids"] % 2
        assert_close(model.run(None, feeds), reference(feeds))


@pytest.mark.parametrize("name", ["minilm-int8", "piper"])
def test_public_models_agree_with_onnxruntime(name):
    import public_models

    case = public_models.CASES[name]
    model, reference = seamweld.compile(case.path()), onnxruntime_session(case.path())
    for feeds in map(case.feeds, case.sizes):
        assert public_models.cosine(model.run(None, feeds)[0], reference(feeds)[0]) >= case.least_cosine


def test_a_table_of_over_two_gigabytes_is_read_to_its_end(tmp_path):
    rows, last = 2**19 + 1, normal(1024)
    with open(tmp_path / "table.bin", "wb") as sparse:
        sparse.seek((rows - 1) * last.nbytes)
        sparse.write(last.tobytes())
    model = parse("(int64[n] i) => (float[n, 1024] y) { y = Gather(table, i) }")
    table = model.graph.initializer.add(name="table", dims=[rows, 1024], data_type=onnx.TensorProto.FLOAT)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    (tmp_path / "large.onnx").write_bytes(model.SerializeToString())
    (found,) = seamweld.compile(tmp_path / "large.onnx").run(None, {"i": np.array([rows - 1, 0])})
    np.testing.assert_array_equal(found, [last, np.zeros_like(last)])


@pytest.mark.parametrize("size", ["small", "medium", "large"])
def test_fusion_cases_are_right_and_one_kernel(size, subtests):
    import fusion_cases

    for name, case in fusion_cases.CASES.items():
        with subtests.test(name):
            model, tensors = seamweld.compile(case.onnx_file(size, default_folder())), case.arguments(size)
            assert_close(model.run(None, tensors), [exact.float().numpy() for exact in case.exact_results(size)])
            # These two reduce over rows, which threads may share.
            limit = 2 if name in ("cross_entropy", "column_norm") else 1
            assert model.prepare({key: tensor.shape for key, tensor in tensors.items()}).kernels <= limit


def test_pytorchs_bf16_tensors_go_in_and_out():
    import torch

    model = compile_text("(bfloat16[m, n] x) => (bfloat16[m, n] y) { y = Add(x, x) }")
    x, out = torch.randn(5, 3).bfloat16().t(), torch.zeros(3, 5, dtype=torch.bfloat16)
    model.run(None, {"x": x}, out=[out])
    assert torch.equal(out, x + x)
    np.testing.assert_array_equal(model.run(None, {"x": x})[0].astype(np.float32), out.float().numpy())
