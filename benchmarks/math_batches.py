"""Times batches of small matrices through the Rust API, by building and running the math crate's example `small`.

python benchmarks/math_batches.py libopenblas.so libmkl_rt.so
"""

import math
import re
import subprocess
import sys
from pathlib import Path

import harness

ROUTINES = ("gemm", "potrf", "getrf")


def main() -> None:
    if not (libraries := sys.argv[1:]):
        return harness.record_absent("another LAPACK, for math_batches.py")
    manifest = Path(__file__).parent.parent / "crates" / "math" / "Cargo.toml"
    command = ["cargo", "run", "--quiet", "--release", f"--manifest-path={manifest}", "--example=small", "--"]
    output = subprocess.run([*command, *libraries], stdout=subprocess.PIPE, text=True, check=True).stdout
    table = harness.Comparison("Batches from Rust (ns a matrix)", ["best peer"], 1)
    for letter, order, cells in re.findall(r"^([sd]) (\d+) (.*)x$", output, re.MULTILINE):
        for routine, cell in zip(ROUTINES, cells.split("x"), strict=True):
            ours, best = map(float, cell.split()[:2])
            if math.isinf(best):
                raise SystemExit("none of these libraries has LAPACK")
            table.add(f"{letter}{routine} {order}", {harness.OURS: ours, "best peer": best})
    table.finish()


if __name__ == "__main__":
    main()
