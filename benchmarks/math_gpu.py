"""Times seamweld.math on a GPU beside cuBLAS, cuSOLVER and cuRAND, which the loader must be able to find."""

import ctypes
import math
import statistics
from collections.abc import Callable
from typing import Any

import harness
import torch
from seamweld import math as sm

PHILOX = 161
LETTERS = {torch.float32: "S", torch.float64: "D"}


def microseconds(work: Callable[[], object], restore: Callable[[], object] = lambda: None) -> float:
    """The card's time, with the launch hidden behind a delay."""
    start, end, times = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), []
    for _ in range(6):
        restore()
        torch.cuda._sleep(300_000)
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(1e3 * start.elapsed_time(end))
    return float(statistics.median(times[1:]))


def vendor(file: str, create: str, *arguments: int) -> Callable[..., None]:
    """Calls a library's functions by name, with a handle and with tensors' addresses."""
    library, handle = ctypes.CDLL(file), ctypes.c_void_p()
    assert getattr(library, create)(ctypes.byref(handle), *arguments) == 0

    def call(name: str, *values: Any) -> None:
        words = (ctypes.c_void_p(value.data_ptr()) if torch.is_tensor(value) else value for value in values)
        assert getattr(library, name)(handle, *words) == 0

    return call


def report(label: str, ours: float, theirs: float) -> float:
    print(f"{label:28} {ours:10.1f} {theirs:10.1f} {theirs / ours:6.2f}", flush=True)
    harness.record(f"Math on a GPU: {label}", theirs / ours)
    return theirs / ours


def batch(blas: Callable[..., None], solver: Callable[..., None], dtype: Any, n: int) -> list[float]:
    count, letter = min(200_000, 20_000_000 // n**2), LETTERS[dtype]
    general = torch.rand(count, n, n, dtype=dtype, device="cuda") - 0.5
    definite, c = general + n * torch.eye(n, device="cuda"), torch.empty_like(general)
    addresses = c.data_ptr() + torch.arange(count, device="cuda") * c[0].nbytes
    infos, pivots = (torch.empty(size, dtype=torch.int32, device="cuda") for size in (count, count * n))
    columns = c.mT
    cases = {
        "product": (general, lambda: sm.gemm(general, definite, c), lambda: torch.bmm(general, definite, out=c)),
        "Cholesky": (
            definite,
            lambda: sm.potrf(columns, infos=infos),
            lambda: solver(f"cusolverDn{letter}potrfBatched", 0, n, addresses, n, infos, count),
        ),
        "LU": (
            general,
            lambda: sm.getrf(columns, infos=infos),
            lambda: blas(f"cublas{letter}getrfBatched", n, addresses, n, pivots, infos, count),
        ),
    }
    return [
        report(f"{letter} {name} {n}", *(microseconds(work, lambda start=start: c.copy_(start)) for work in works))  # type: ignore[misc]
        for name, (start, *works) in cases.items()
    ]


def random_numbers() -> None:
    curand, generator = vendor("libcurand.so.10", "curandCreateGenerator", PHILOX), sm.Generator()
    length = ctypes.c_size_t(1 << 27)
    out, zero, one = torch.empty(length.value, device="cuda"), ctypes.c_float(0), ctypes.c_float(1)
    uniform = (lambda: generator.uniform(out), lambda: curand("curandGenerateUniform", out, length))
    gaussian = (lambda: generator.gaussian(out), lambda: curand("curandGenerateNormal", out, length, zero, one))
    report("uniform 2^27", *map(microseconds, uniform))
    report("Gaussian 2^27", *map(microseconds, gaussian))


def large(dtype: Any) -> None:
    a, b, c = (torch.rand(4096, 4096, dtype=dtype, device="cuda") / 4096 for _ in range(3))
    x, y, triangle = b.view(-1), c.view(-1), sm.triangular(a, unit=True)
    cases: dict[str, Callable[[sm.Queue], object]] = {
        "gemm": lambda queue: sm.gemm(a, b, c, queue=queue),
        "syrk": lambda queue: sm.syrk(a, c, queue=queue),
        "trsm": lambda queue: sm.trsm(triangle, c, queue=queue),
        "trsv": lambda queue: sm.trsv(triangle, c[0], queue=queue),
        "gemv": lambda queue: sm.gemv(a, b[0], c[0], queue=queue),
        "gemv transposed": lambda queue: sm.gemv(a.T, b[0], c[0], queue=queue),
        "axpy": lambda queue: sm.axpy(x, y, 0.5, queue=queue),
        "dot": lambda queue: sm.dot(x, y, queue=queue),
    }
    queues = [sm.Queue("cuda", backend) for backend in ("native", "vendor")]
    for name, work in cases.items():
        report(f"{LETTERS[dtype]} {name} 4096", *(microseconds(lambda: work(queue)) for queue in queues))  # noqa: B023


def narrow_product() -> None:
    a, b, c = (torch.rand(4096, 4096, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    report("bf16 gemm 4096", *map(microseconds, (lambda: sm.gemm(a, b, c), lambda: torch.mm(a, b, out=c))))


def main() -> None:
    blas, solver = vendor("libcublas.so.13", "cublasCreate_v2"), vendor("libcusolver.so.12", "cusolverDnCreate")
    print(f"{torch.cuda.get_device_name()}\n{'microseconds':28} {'Seamweld':>10} {'NVIDIA':>10}")
    random_numbers()
    ratios = [batch(blas, solver, dtype, n) for dtype in LETTERS for n in (4, 8, 12, 16, 24, 32)]
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    print("geometric means", *(f"{mean:.2f}" for mean in means), f"together {math.prod(means) ** (1 / 3):.2f}")
    for dtype in LETTERS:
        large(dtype)
    narrow_product()


if __name__ == "__main__":
    main()
