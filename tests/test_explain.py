"""`explain`: its data, its table and its command. The page has its own tests."""

import json
import re

import numpy as np
import pytest
import seamweld
from mlir_support import AXPY, KERNELS, RMS_NORM, devices
from support import EXAMPLE, LOOP, command, compile_text, normal, tokens

LAYER = (
    """(float[m, 256] x, float[256, 512] w) => (float[m, 512] y) { p = MatMul(x, w)  q = Relu(p)  y = Softmax(q) }"""
)


def explain_layer(rows=64, **options):
    return compile_text(LAYER, **options).explain(None, {"x": normal(rows, 256), "w": normal(256, 512)})


def test_work_is_counted_as_by_hand():
    data = explain_layer().data
    product, softmax = data["launches"]
    assert (product["kind"], softmax["kind"]) == ("product", "reduction")
    assert product["summary"].startswith("product [1 x 64 x 512] of depth 256")
    assert 0 <= product["operations"] - 2 * 64 * 256 * 512 <= 2 * 64 * 512
    assert product["bytes"] == 4 * (64 * 256 + 256 * 512 + 64 * 512)
    assert softmax["bytes"] == 2 * 4 * 64 * 512
    assert {"exp", "reduce max", "reduce sum"} <= {node["operation"] for node in softmax["nodes"]}
    (between,) = (data["buffers"][number] for number in product["writes"])
    assert product["writes"] == softmax["reads"]
    assert (between["tensor"], between["home"], between["offset"]) == ("f32[64, 512]", "arena", 0)
    assert f"is stored: {between['reason']}" in compile_text(LAYER).emit("plan", {"x": (64, 256), "w": (256, 512)})


def test_a_gather_counts_only_the_rows_that_it_reads():
    model = compile_text("(float[1000, 64] table, int64[n] ids) => (float[n, 64] rows) { rows = Gather(table, ids) }")
    (launch,) = model.explain(None, {"table": normal(1000, 64), "ids": np.arange(5)}).data["launches"]
    assert launch["bytes"] == 5 * 8 + 2 * 5 * 64 * 4


def test_a_share_is_the_time_at_the_limit_over_the_time_taken():
    data = explain_layer().data
    product, ((unit, rate),) = data["launches"][0], data["limits"]["arithmetic"]
    assert unit == "f32"
    assert product["arithmetic_share"] == pytest.approx(product["operations"] / rate / product["seconds"])
    bandwidths = data["limits"]["bandwidths"]
    rate = [rate for size, rate in bandwidths if size <= product["bytes"]][-1]
    assert product["memory_share"] == pytest.approx(product["bytes"] / rate / product["seconds"])
    assert [rate for _, rate in bandwidths] == sorted((rate for _, rate in bandwidths), reverse=True)


@devices
def test_every_device_is_explained(device):
    model, feed = seamweld.compile(EXAMPLE, **device), tokens(1, 8)
    explanation = model.explain(None, feed)
    data, plan = explanation.data, model.prepare({"tokens": (1, 8)})
    assert (len(data["launches"]), data["stages"][0]["arena_bytes"]) == (plan.kernels, plan.arena_bytes)
    assert all(launch["seconds"] > 0 and launch["tiles"] > 0 for launch in data["launches"])
    assert {launch["memory_share"] is None for launch in data["launches"]} == {"interpret" in device}
    assert all((".entry" in kernel["assembly"]) == bool(device) and kernel["ir"] for kernel in data["kernels"])
    assert "attention" in {launch["kind"] for launch in data["launches"]}
    traced = {event["args"]["launch"] for event in json.loads(explanation.trace)["traceEvents"]}
    assert traced == set(range(plan.kernels))
    assert repr(explanation).count("\n    k") + repr(explanation).count("\n   k1") == len(data["kernels"])


@pytest.mark.parametrize("super_kernel", ["off", "on"])
def test_buffers_that_are_live_together_are_apart_in_the_arena(super_kernel):
    data = seamweld.compile(EXAMPLE, super_kernel=super_kernel).explain(None, tokens(2, 50)).data
    users = {}
    for index, launch in enumerate(data["launches"]):
        for number in launch["reads"] + launch["writes"]:
            users.setdefault(number, []).append(index)
    stored = [(buffer, users[number]) for number, buffer in enumerate(data["buffers"]) if buffer["home"] == "arena"]
    assert len(stored) > 5
    for index in range(len(data["launches"])):
        live = sorted((own["offset"], own["bytes"]) for own, (first, *_, last) in stored if first <= index <= last)
        ends = [offset for offset, _ in live[1:]] + [data["stages"][0]["arena_bytes"]]
        assert all(offset + size <= end for (offset, size), end in zip(live, ends, strict=False))


@devices
def test_stages_say_why_they_are_apart(device):
    data = compile_text(LOOP, **device).explain(None, {"trips": np.array(7), "x": normal(100)}).data
    (loop,) = (number for number, stage in enumerate(data["stages"]) if stage["role"].startswith("in a loop"))
    assert data["stages"][loop]["runs"] == 7
    assert "sin" in {node["operation"] for own in data["launches"] if own["stage"] == loop for node in own["nodes"]}
    assert any(stage["role"].endswith("gives a size or a branch") for stage in data["stages"][loop:])
    assert data["stages"][-1]["role"] == "up to the results"
    writers = {number: launch["stage"] for launch in data["launches"] for number in launch["writes"]}
    read = [data["buffers"][number] for own in data["launches"] if own["stage"] == loop + 1 for number in own["reads"]]
    assert [(own["name"], writers[own["source"]]) for own in read if own["home"] == "input"] == [("t", loop)]


def test_the_table_names_no_node_for_a_plain_copy():
    model = compile_text("(float[4] x) => (float[4] y) { y = Identity(x) }")
    table = model.explain(None, {"x": normal(4)}).table
    assert "elementwise [4]" in table
    assert "for ''" not in table


def test_a_kernel_is_explained_and_its_buffers_are_left_alone():
    x, y = normal(5000), normal(5000) + 1
    before = y.copy()
    data = seamweld.Kernel(AXPY).explain((20,), x, y, 2.0, 5000).data
    np.testing.assert_array_equal(y, before)
    (launch,) = data["launches"]
    assert (launch["kind"], launch["tiles"], launch["bytes"]) == ("kernel", 20, 60_000)
    assert [buffer["home"] for buffer in data["buffers"]] == ["input", "output"]
    with pytest.raises(seamweld.OutOfRangeError):
        seamweld.Kernel(AXPY).explain((24,), x, y, 2.0, 6000)


@pytest.mark.parametrize("words", [[RMS_NORM], [AXPY, "--grid=2"], [KERNELS, "--split=3"], ["saved.swm"]], ids=str)
@pytest.mark.parametrize("device", [[], ["--device=cuda", "--interpret"]], ids=["cpu", "interpreted gpu"])
def test_the_command_takes_every_kind_of_file(words, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seamweld.compile(EXAMPLE).save("saved.swm", {"tokens": (1, 4)})
    status, table, notes = command("explain", *words, *device, "-o", "page.html", "--trace", "trace.json")
    assert status == 0, notes
    assert re.search(r"^ +k0 +1 ", table, re.MULTILINE)
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert f"<title>{tmp_path.joinpath(words[0]).name}</title>" in (tmp_path / "page.html").read_text()


def test_the_command_refuses_to_lose_a_file(tmp_path):
    model = tmp_path / "model.onnx"
    model.write_bytes(EXAMPLE.read_bytes())
    assert "it is the model" in command("explain", model, "-o", model)[2]
    assert "both name" in command("explain", model, "-o", tmp_path / "one", "--trace", tmp_path / "one")[2]
    assert model.read_bytes() == EXAMPLE.read_bytes()
