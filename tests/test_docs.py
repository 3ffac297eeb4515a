"""The manual's examples run, and its Rust is a doctest.

A line of an `sh` block runs if it is the `seamweld` command. Any other must install, build, test or benchmark, which
takes minutes or the network. Of those, we check that the files and the scripts' options that they name exist.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import chart
import pytest
from llm_support import save_model
from support import ROOT, why_no_card
from transfer_support import eventually

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
SLOW_COMMANDS = re.compile(r"(\w+=\S+ )?(cargo|pip install|mkdir|scripts/\S+|python (benchmarks/\S+|my_\S+))(\s|$)")
MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def can_run(example):
    libraries = re.findall(r"^import (torch|triton)$", example, re.MULTILINE)
    needs_card = re.search(r'device="cuda|G0->', example)
    return all(map(importlib.util.find_spec, libraries)) and not (needs_card and why_no_card())


@pytest.fixture(autouse=True)
def like_a_checkout(tmp_path, monkeypatch):
    """A folder with the examples, and a cache of the hub in which tiny models have the manual's names."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for name in MODELS:
        entry, commit = tmp_path / "hub" / f"models--{name.replace('/', '--')}", "0" * 40
        for part in ("refs", "snapshots"):
            (entry / part).mkdir(parents=True)
        (entry / "refs" / "main").write_text(commit)
        save_model(entry / "snapshots" / commit)
    variables = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(tmp_path), **MPI}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_runs(page):
    runnable = list(filter(can_run, blocks(page, "python")))
    if not runnable:
        pytest.skip("it needs PyTorch or a GPU")
    Path("page.py").write_text("\n".join(runnable))
    subprocess.run([sys.executable, "page.py"], check=True, timeout=300)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")])
def test_the_commands_run(page, request):
    for line in filter(can_run, re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)):
        if line.endswith("&"):
            server = subprocess.Popen(f"exec {line.removesuffix('&')}", shell=True)
            request.addfinalizer(server.wait)
            request.addfinalizer(server.kill)
            eventually(Path("ticket").exists)
        elif not line.startswith("bishengir-compile") or shutil.which("bishengir-compile"):
            subprocess.run(line, shell=True, check=True, timeout=300)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_the_shell_blocks_run_or_name_what_exists(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        command = line.replace("cargo run --release --", "seamweld")
        if command.startswith("seamweld "):
            subprocess.run(command, shell=True, check=True, timeout=300)
            continue
        assert SLOW_COMMANDS.match(line), line
        for name in re.findall(r"\b(?:benchmarks|examples|scripts|tests)/\S+", line):
            assert any(ROOT.glob(name)), line
            if name.startswith(("benchmarks", "scripts")):
                sources = "".join(path.read_text() for path in (ROOT / name).parent.iterdir() if path.is_file())
                assert all(option in sources for option in re.findall(r"--[\w-]+", line)), line


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    prose = re.sub(r"```.*?```|`[^`]*`", "", PAGES[page], flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = folder / (name or page)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), (name, anchor)


def test_the_front_page_lists_every_page_and_its_chart_is_current():
    assert [page for page in PAGES if page != "README.md" and f"(docs/{page})" not in PAGES["README.md"]] == []
    assert chart.drawing(PAGES["README.md"]) == chart.PATH.read_text(), "run benchmarks/chart.py"
