"""libseamweld_blas.so as a C program meets it. scripts/test-blas runs Netlib's testers and NumPy's and SciPy's."""

import ctypes
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import headers
import numpy as np
import pytest
from support import ROOT

ROW_MAJOR, NO_TRANSPOSE = 101, 111


@pytest.fixture(scope="module")
def path():
    subprocess.run(["cargo", "build", "--quiet", "--package", "seamweld-blas"], cwd=ROOT, check=True)
    return str(ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "libseamweld_blas.so")


def by_reference(*values):
    return [ctypes.c_void_p(value.ctypes.data) for value in values]


def run_python(path, code, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", f"import ctypes, os, numpy as np; library = ctypes.CDLL({path!r})\n{code}"]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, check=True, timeout=60)


@pytest.mark.parametrize(
    ("name", "integer"), [("dgesv_", np.int32), ("scipy_dgesv_", np.int32), ("scipy_dgesv_64_", np.int64)]
)
def test_each_name_takes_its_integers(path, name, integer):
    a, b = np.array([[0.0, 2], [4, 1]], order="F"), np.array([6.0, 7])
    order, one, pivots, info = (
        np.array(2, integer),
        np.array(1, integer),
        np.full(2, -1, integer),
        np.array(-9, integer),
    )
    getattr(ctypes.CDLL(path), name)(*by_reference(order, one, a, order, pivots, b, order, info))
    assert (b.tolist(), pivots.tolist(), info) == ([1, 3], [2, 2], 0)


def test_a_wrong_argument_is_named_and_nothing_is_written(path, capfd):
    a, c = np.ones((3, 3), np.float32), np.full((3, 3), 7, np.float32)
    one, [a_address, c_address] = ctypes.c_float(1), by_reference(a, c)
    arguments = NO_TRANSPOSE, NO_TRANSPOSE, 3, 3, 3, one, a_address, 3, a_address, 2, one, c_address, 3
    ctypes.CDLL(path).cblas_sgemm(ROW_MAJOR, *arguments)
    assert "cblas_sgemm: argument 11 (`ldb`)" in capfd.readouterr().err
    assert (c == 7).all()


def test_concurrent_callers_get_their_own_results(path):
    gemm = ctypes.CDLL(path).cblas_dgemm

    def is_right(order):
        a, c = np.random.default_rng(order).random((order, order)), np.full((order, order), np.nan)
        one, zero, [a_address, c_address] = ctypes.c_double(1), ctypes.c_double(0), by_reference(a, c)
        sizes = NO_TRANSPOSE, NO_TRANSPOSE, order, order, order
        gemm(ROW_MAJOR, *sizes, one, a_address, order, a_address, order, zero, c_address, order)
        return np.allclose(c, a @ a)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(1, 300, 7)))


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"])
def test_the_usual_variables_limit_the_threads(path, variable):
    assert run_python(path, "print(library.seamweld_get_num_threads())", **{variable: "1"}).stdout == "1\n"


def test_preloaded_numpy_uses_it_across_a_fork(path):
    code = """
a = np.random.default_rng(0).random((400, 400))
def is_right(): return np.allclose(np.linalg.solve(a, a @ a), a)
assert is_right()
child = os.fork()
if child == 0: os._exit(not is_right())
assert os.waitpid(child, 0)[1] == 0
"""
    bindings = run_python(path, code, LD_PRELOAD=path, LD_DEBUG="bindings").stderr.splitlines()
    assert any("dgesv_" in line and f"to {path}" in line for line in bindings)


def test_the_headers_are_current_and_declare_every_routine(path):
    include = ROOT / "crates" / "blas" / "include"
    assert {file.name: file.read_text() for file in include.iterdir()} == headers.headers()
    subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Werror", *include.iterdir()], check=True)
    declared = set(re.findall(r"(\w+)\(", "".join(headers.headers().values())))
    exported = subprocess.check_output(["nm", "-D", "--defined-only", "--format=just-symbols", path], text=True).split()
    auxiliary = re.compile("scipy_.*|.*cabs1_?|lsame_|xerbla_array_|RowMajorStrg")
    assert declared == {name for name in exported if not auxiliary.fullmatch(name)}
