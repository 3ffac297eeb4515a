"""Scripts for ONNX Runtime and for ONNX's back-end interface."""

import numpy as np
import onnxruntime
import pytest
import seamweld.ort
from onnx import helper
from seamweld import onnx_backend
from support import ARITHMETIC, EXAMPLE, assert_close, assert_same, normal, parse, tokens


def script(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_mem_pattern = 1, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(str(EXAMPLE), sess_options=options, providers=[("CPUExecutionProvider", {})])
    ports = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]
    meta, feed = session.get_modelmeta(), tokens(2, 5)
    binding, pooled = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([2, 32], np.float32)
    binding.bind_ortvalue_input("tokens", ort.OrtValue.ortvalue_from_numpy(feed["tokens"]))
    binding.bind_ortvalue_output("pooled", pooled)
    binding.bind_output("hidden")
    session.run_with_iobinding(binding)
    stopped = ort.RunOptions()
    stopped.terminate = True
    with pytest.raises(Exception, match=r"terminate|cancelled"):
        session.run(None, feed, stopped)
    facts = (
        ports,
        session.get_providers(),
        meta.graph_name,
        meta.custom_metadata_map,
        pooled.shape(),
        pooled.data_type(),
    )
    return facts, [
        *session.run(None, feed),
        *session.run(["pooled"], feed),
        *binding.copy_outputs_to_cpu(),
        pooled.numpy(),
    ]


def test_a_script_for_onnx_runtime_changes_only_its_import():
    ours, theirs = script(seamweld.ort), script(onnxruntime)
    assert ours[0] == theirs[0]
    assert_close(ours[1], theirs[1])


def test_the_back_end_runs_models_and_nodes():
    x, model = normal(2, 3), parse(ARITHMETIC)
    results = onnx_backend.run_model(model, [x, x])
    assert_same([results["sum"], results[1]], [x + x, x.T])
    assert_same(onnx_backend.prepare(model, threads=1).run({"x": x, "y": x}), results)
    assert_same(
        onnx_backend.run_node(helper.make_node("NonZero", ["x"], ["y"]), [x > 0]), [np.stack(np.nonzero(x > 0))]
    )
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:99")
    assert not onnx_backend.is_compatible(parse("(uint8[n] x) => (uint8[n] y) { y = ImageDecoder(x) }"))
