"""The page of `explain`, in headless Chromium."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import seamweld
from mlir_support import AXPY
from support import EXAMPLE, LOOP, compile_text, normal, tokens

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

# These follow the page's own script, and act as a user does.
HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const press = (label) => all("button").find((button) => button.textContent === label).click();
const key = (key) => document.dispatchEvent(new KeyboardEvent("keydown", { key }));
const chosen = () => texts("aside h2")[0];
const find = (text) => Object.assign(all("#search")[0], { value: text }).dispatchEvent(new Event("input"));
const scroll = (top) => Object.assign(all("#list")[0], { scrollTop: top }).dispatchEvent(new Event("scroll"));
const pixels = (id) => all(id)[0].toDataURL();
const point = (id, Kind, type, across, more) => {
  const { left, top, width } = all(id)[0].getBoundingClientRect();
  all(id)[0].dispatchEvent(new Kind(type, { clientX: left + 64 + across * (width - 64), clientY: top + 4, ...more }));
};
const visit = () => {
  for (const tab of ["Kernels", "Not fused", "Limits and method", "Graph"]) press(tab);
  all("#list .row").forEach((row) => row.click());
};
"""


@pytest.fixture
def browse(tmp_path):
    def browse(page, script, address=""):
        """What `script` returns in the page. No script may have thrown, and nothing may have been fetched."""
        watch = """<script>problems = []; onerror = (text) => problems.push(text);
            onsecuritypolicyviolation = (event) => problems.push(event.blockedURI)</script>"""
        act = f"""<script>{{ {HELPERS} const found = (() => {{ {script} }})();
            setTimeout(() => document.documentElement.dataset.found = JSON.stringify([problems, found])) }}</script>"""
        path = tmp_path / "page.html"
        path.write_text(page.replace("<header>", watch + "<header>", 1) + act)
        # It is kept from every host, its maker's too.
        options = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--no-proxy-server",
        ]
        options += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1400,900", "--virtual-time-budget=1000"]
        words = [CHROMIUM, *options, "--enable-logging=stderr", "--dump-dom", path.as_uri() + address]
        done = subprocess.run(words, capture_output=True, text=True, timeout=300)
        found = re.search(r'<html[^>]* data-found="([^"]*)"', done.stdout)
        assert found, done.stderr
        problems, result = json.loads(html.unescape(found[1]))
        assert not problems
        return result

    return browse


def chain(names):
    """A model in which each of `names` ends a kernel, and every tenth also reads the first."""
    nodes, make = [], onnx.helper.make_node
    for index, name in enumerate(names):
        other = "x" if index % 10 < 9 else "v1"
        nodes += [make("Add", [f"v{index}" if index else "x", other], [f"s{index}"], name)]
        nodes += [
            make("Tanh", [f"s{index}"], [f"t{index}"], name),
            make("CumSum", [f"t{index}", "axis"], [f"v{index + 1}"], name),
        ]
    ports = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [64])] for name in ("x", f"v{len(names)}")
    ]
    graph = onnx.helper.make_graph(nodes, "chain", *ports, [onnx.numpy_helper.from_array(np.array(0), "axis")])
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 20)])
    return seamweld.compile(model.SerializeToString())


def test_a_user_can_reach_every_part(browse):
    explanation = seamweld.compile(EXAMPLE).explain(None, tokens(4, 100))
    launches = explanation.data["launches"]
    found = browse(
        explanation.html,
        """
        const found = { first: chosen(), rows: all("#list .row").length, edges: all("#list path").length };
        found.inspector = texts("aside")[0];
        key("ArrowDown"); found.next = chosen();
        all("aside .buffer button")[0].click(); found.neighbour = chosen();
        press("Kernel IR"); found.ir = texts("aside pre")[0];
        find("GELU"); found.matches = texts("#list .path"); find("");
        press("Kernels"); found.kernels = all("#list .row").length;
        press("Not fused"); all("#list .row")[0].click(); found.reason = all("#search")[0].value;
        press("Limits and method"); found.method = texts("#list p");
        const before = [pixels("#timeline"), pixels("#arena")];
        point("#timeline", WheelEvent, "wheel", 0.5, { deltaY: -400 });
        found.zoomed = [pixels("#timeline") !== before[0], pixels("#arena") !== before[1]];
        point("#timeline", MouseEvent, "dblclick", 0.5); found.restored = pixels("#timeline") === before[0];
        point("#arena", PointerEvent, "pointermove", 0.01); found.tip = texts("#tip")[0];
        point("#arena", MouseEvent, "click", 0.01); found.clicked = chosen();
        return found;
        """,
        "#Graph/2",
    )
    assert (found["first"], found["rows"]) == (f"#2 {launches[2]['name']}", len(launches))
    assert found["edges"] >= len(launches) - 1
    for words in (
        launches[2]["summary"],
        "Arithmetic",
        "not fused: ",
        explanation.data["kernels"][2]["assembly"][:200],
    ):
        assert words in found["inspector"]
    assert [found[key][:2] for key in ("next", "neighbour")] == ["#3", "#2"]
    assert found["ir"].startswith(explanation.data["kernels"][2]["ir"][:200])
    assert found["matches"] == [launch["name"] for launch in launches if "gelu" in launch["name"]]
    assert found["kernels"] == len(explanation.data["kernels"])
    assert found["reason"] in {buffer["reason"] for buffer in explanation.data["buffers"]}
    assert set(explanation.data["method"]) <= set(found["method"])
    assert (found["zoomed"], found["restored"]) == ([True, True], True)
    assert "Stored because" in found["tip"]
    assert found["clicked"].split()[1] == found["tip"].splitlines()[0]


def test_names_stay_text(browse):
    names = [
        "</script><script>problems.push(1)</script>",
        "<img src=x onerror=problems.push(2)>",
        "<!--<script>",
        "a&amp;\"'\u2028\nb\x1b[2J",
    ]
    explanation = chain(names).explain(None, {"x": normal(64)}, title=f"</title>{names[1]}")
    script = """visit();
        return [texts("#list .path"), document.title, texts("h1")[0], all("img").length, all("script").length]"""
    shown, *rest = browse(explanation.html, script)
    assert set(shown) == set(names)
    assert rest == [f"</title>{names[1]}", f"</title>{names[1]}", 0, 4]
    assert "\x1b" not in explanation.table
    assert "\nb" not in explanation.table


def test_thousands_of_nodes_make_a_light_page(browse):
    explanation = chain([f"/layer.{number}/scan" for number in range(3000)]).explain(None, {"x": normal(64)})
    count = len(explanation.data["launches"])
    assert count >= 3000
    assert len(explanation.table.splitlines()) < 40
    script = """scroll(1e9); const last = texts("#list .path").at(-1), elements = all("*").length;
        find("layer.1234/"); return [last, elements, texts("#list .path")]"""
    last, elements, matches = browse(explanation.html, script)
    assert last == "/layer.2999/scan"
    assert elements < 1500
    assert set(matches) == {"/layer.1234/scan"}


def test_stages_a_kernel_and_an_empty_call_are_shown(browse):
    script = 'visit(); return [texts("#list .stage"), texts("body > :not(script)").join()]'
    staged = compile_text(LOOP, device="cuda", interpret=True).explain(None, {"trips": np.array(7), "x": normal(9)})
    kernel = seamweld.Kernel(AXPY).explain((1,), normal(9), normal(9), 2.0, 9)
    empty = compile_text("(float[n] x) => (float[n] y) { y = Neg(x) }").explain(None, {"x": normal(0)})
    results = [browse(explanation.html, script) for explanation in (staged, kernel, empty)]
    assert any("in a loop" in stage and "7 trips" in stage for stage in results[0][0])
    assert "grid [1, 1, 1]" in results[1][1]
    assert not any(re.search("NaN|undefined|Infinity|null|object", text) for _, text in results)
