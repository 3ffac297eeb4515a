"""Shows how time and memory grow with a graph's size, for a whole `seamweld run` of each format."""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

WIDTH = 16
TYPE = f"tensor<{WIDTH}x{WIDTH}xf32>"
# An operator, and the numbers of its operands. The input is 0, and a weight is `None`.
Node = tuple[str, Sequence[int | None]]
IN_MLIR = {"Add": "arith.addf", "Mul": "arith.mulf", "Tanh": "math.tanh", "Sin": "math.sin"}


def chain(count: int) -> Iterator[Node]:
    for last in range(count):
        yield ("Tanh", [last]) if last % 2 else ("Add", [last, None])


def ladder(count: int) -> Iterator[Node]:
    """Each value has two users."""
    for last in range(count):
        yield ("Sin", [last]) if last % 2 else ("Add", [last, max(last - 1, 0)])


def turns(count: int) -> Iterator[Node]:
    for last in range(count):
        yield ("Transpose", [last]) if last % 3 else ("Add", [last, 0])


def tree(count: int) -> Iterator[Node]:
    """Half of the nodes read the input, and the rest sum those in pairs."""
    leaves = count // 2
    yield from [("Mul", [0, None])] * leaves
    yield from (("Add", [2 * pair + 1, 2 * pair + 2]) for pair in range(leaves - 1))


def layers(count: int) -> Iterator[Node]:
    for last in range(0, count, 4):
        yield "MatMul", [last, None]
        yield "Add", [last + 1, None]
        yield "Add", [last + 2, last]
        yield "Tanh", [last + 3]


GRAPHS: dict[str, Callable[[int], Iterator[Node]]] = {own.__name__: own for own in (chain, ladder, turns, tree, layers)}


def weight(number: int) -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(number).normal(0, 1 / WIDTH, (WIDTH, WIDTH)).astype(np.float32)


def write_onnx(nodes: list[Node], path: Path) -> None:
    steps, weights = [], []
    for number, (operator, operands) in enumerate(nodes, 1):
        names = [f"w{number}" if own is None else f"v{own}" for own in operands]
        steps.append(helper.make_node(operator, names, [f"v{number}"]))
        if None in operands:
            weights.append(numpy_helper.from_array(weight(number), f"w{number}"))
    x, y = (helper.make_tensor_value_info(f"v{own}", TensorProto.FLOAT, [WIDTH, WIDTH]) for own in (0, len(nodes)))
    graph = helper.make_graph(steps, "large", [x], [y], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)


def write_mlir(nodes: list[Node], path: Path) -> None:
    lines = [f"func.func @main(%v0: {TYPE}) -> {TYPE} {{", f"%zero = arith.constant dense<0.0> : {TYPE}"]
    for number, (operator, operands) in enumerate(nodes, 1):
        names = ", ".join(f"%w{number}" if own is None else f"%v{own}" for own in operands)
        if None in operands:
            lines.append(f'%w{number} = arith.constant dense<"0x{weight(number).tobytes().hex()}"> : {TYPE}')
        structured = f"ins({names} : {', '.join([TYPE] * len(operands))}) outs(%zero : {TYPE})"
        spellings = {
            "MatMul": f"linalg.matmul {structured} -> {TYPE}",
            "Transpose": f"linalg.transpose {structured} permutation = [1, 0]",
        }
        lines.append(f"%v{number} = {spellings.get(operator) or f'{IN_MLIR[operator]} {names} : {TYPE}'}")
    path.write_text("\n".join([*lines, f"return %v{len(nodes)} : {TYPE}", "}"]))


def write(name: str, count: int, path: Path) -> None:
    (write_onnx if path.suffix == ".onnx" else write_mlir)(list(GRAPHS[name](count)), path)


def measure(*words: str | Path) -> str:
    start, process = time.perf_counter(), subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return "failed" if status else f"{time.perf_counter() - start:.2f} s, {usage.ru_maxrss >> 10} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", nargs="+", choices=list(GRAPHS), default=list(GRAPHS))
    parser.add_argument("--nodes", nargs="+", type=int, default=[25_000, 100_000])
    parser.add_argument("--command", default=shutil.which("target/release/seamweld") or "seamweld")
    options = parser.parse_args()
    print("| Graph | Nodes | ONNX | MLIR | `.swm` |\n|---|---:|---:|---:|---:|")
    # A child's peak memory starts from its parent's, so another process writes the files.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(2) as writers:
        onnx, mlir, swm = paths = [Path(folder, f"large.{ending}") for ending in ("onnx", "mlir", "swm")]
        for name in options.graph:
            for count in options.nodes:
                for written in [writers.submit(write, name, count, own) for own in (onnx, mlir)]:
                    written.result()
                subprocess.run([options.command, "compile", onnx, "-o", swm], check=True, capture_output=True)
                print(
                    f"| {name} | {count:,} |",
                    *(f"{measure(options.command, 'run', own, '--repeat=1')} |" for own in paths),
                )


if __name__ == "__main__":
    main()
