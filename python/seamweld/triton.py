"""Runs unchanged `@triton.jit` functions on CPU or CUDA tensors.

    seamweld.triton.jit(add_kernel)[grid](x, y, out, n, BLOCK=1024)

Triton's front end turns the function into TTIR, which needs no GPU. Seamweld does all the rest.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import Autotuner, Heuristics, JITFunction

from seamweld._native import Kernel
from seamweld._types import InvalidError

__all__ = ["Function", "jit"]

Grid = Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

_TYPES = {
    "bool": "i1",
    "bfloat16": "bf16",
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}
# Triton's options for a launch. Those after the first three steer only its own back end.
_OPTIONS = {"num_warps", "num_stages", "debug", "num_ctas", "maxnreg", "enable_fp_fusion", "launch_cooperative_grid"}
_TARGET = GPUTarget("cuda", 90, 32)


def jit(function: Any, **options: Any) -> "Function":
    """Takes a `@triton.jit` function, or a plain one. `options` are those of `seamweld.Kernel`.

    The device is that of a launch's tensors, unless `options` names one.
    """
    return Function(function, options)


class Function:
    """A Triton function that is compiled for each set of types and constants that it meets."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._wrappers = []
        while isinstance(function, Autotuner | Heuristics):
            self._wrappers.append(function)
            function = function.fn
        self._function = (
            function if isinstance(function, JITFunction) else JITFunction(getattr(function, "fn", function))
        )
        self._options = options
        self._names = self._function.arg_names
        self._constant = [parameter.is_constexpr for parameter in self._function.params]
        parameters = inspect.signature(self._function.fn).parameters.values()
        self._defaults = {own.name: own.default for own in parameters if own.default is not own.empty}
        self._kernels: dict[tuple[Any, ...], Kernel] = {}

    def __getitem__(self, grid: Grid) -> Callable[..., Kernel]:
        """A function that launches this grid, and returns the kernel that it used."""
        return functools.partial(self._launch, grid)

    def __call__(self, *_positional: Any, **_named: Any) -> NoReturn:
        raise TypeError(f"a launch needs a grid: {self._function.__name__}[grid](...)")

    def _launch(self, grid: Grid, /, *positional: Any, **named: Any) -> Kernel:
        if self._wrappers:
            self._configure(positional, named)
        given = {**self._defaults, **named}
        try:
            values = (*positional, *[given.pop(name) for name in self._names[len(positional) :]])
        except KeyError as missing:
            raise TypeError(f"{self._function.__name__} is missing the argument {missing}") from None
        key = [given.get("num_warps"), given.get("num_stages"), given.get("debug"), *named]
        passed: list[Any] = []
        for value, is_constant in zip(values, self._constant, strict=True):
            key.append((type(value), value) if is_constant else _describe(value, passed))
        try:
            kernel = self._kernels.get(tuple(key))
        except TypeError as error:
            raise TypeError(f"{self._function.__name__} takes tensors, numbers and constants ({error})") from None
        if kernel is None:
            self._check_names(len(positional), named)
            kernel = self._kernels[tuple(key)] = self._compile(values, given)
        kernel.launch(grid(dict(zip(self._names, values, strict=True))) if callable(grid) else grid, *passed)
        return kernel

    def _configure(self, positional: Sequence[Any], named: dict[str, Any]) -> None:
        """Adds what the decorators choose. An autotuner gives its first configuration, and nothing is timed."""
        for wrapper in self._wrappers:
            arguments = dict(zip(self._names, positional, strict=False))
            if isinstance(wrapper, Heuristics):
                for name, choose in wrapper.values.items():
                    named[name] = choose(arguments | named)
                continue
            prune = wrapper.early_config_prune
            config = (prune(wrapper.configs, arguments, **named) if prune else wrapper.configs)[0]
            named.update(config.kwargs, num_warps=config.num_warps, num_stages=config.num_stages)
            if config.pre_hook:
                config.pre_hook(arguments | named)

    def _check_names(self, positional: int, named: dict[str, Any]) -> None:
        for name in named.keys() - self._names[positional:] - _OPTIONS:
            raise TypeError(f"{self._function.__name__} got an unexpected or repeated argument '{name}'")

    def _compile(self, values: Sequence[Any], given: dict[str, Any]) -> Kernel:
        signature, names = {}, []
        constants: dict[tuple[int, ...], Any] = {}
        devices: set[str] = set()
        for position, (parameter, value) in enumerate(zip(self._function.params, values, strict=True)):
            passed: list[Any] = []
            if parameter.is_constexpr:
                signature[parameter.name], constants[position,] = "constexpr", value
                continue
            kind = _signature(_describe(value, passed), (position,), constants, devices)
            signature[parameter.name] = parameter.annotation_type or kind if isinstance(value, int | float) else kind
            names += [parameter.name] * len(passed)
        if len(devices) > 1:
            raise InvalidError(f"a launch's tensors must be on one device, not on {' and '.join(sorted(devices))}")
        text = _ttir(ASTSource(self._function, signature, constants), bool(given.get("debug") or self._function.debug))
        options: dict[str, Any] = {
            "device": min(devices, default="cpu"),
            **{key: given.get(key) for key in ("num_warps", "num_stages")},
        }
        return Kernel(text.encode(), names=names, **options | self._options)


def _describe(value: Any, passed: list[Any]) -> Any:
    """What a kernel must know of an argument: a type's name, a tensor's type and device, or a list of those.

    What the launch passes for it goes to `passed`.
    """
    kind = type(value)
    if kind is int:
        passed.append(value)
        return "i32" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64"
    if kind is float or kind is bool:
        passed.append(value)
        return "fp32" if kind is float else "i1"
    if isinstance(value, np.generic):
        return _describe(value.item(), passed)
    if hasattr(value, "dtype"):
        passed.append(value)
        return "*", value.dtype, getattr(value, "device", "cpu")
    if isinstance(value, tuple):
        return "tuple", *[_describe(part, passed) for part in value]
    if hasattr(value, "block_shape"):
        described = _describe(value.base, passed)
        passed += [*value.shape, *value.strides]
        return "tensordesc", described, tuple(value.block_shape), getattr(value, "padding", "zero")
    return "constexpr", value


def _signature(described: Any, path: tuple[int, ...], constants: dict[tuple[int, ...], Any], devices: set[str]) -> Any:
    """Triton's name for what `_describe` gave. It collects the constants and the devices."""
    match described:
        case "*", dtype, device:
            name = str(dtype).removeprefix("torch.")
            if name not in _TYPES:
                raise InvalidError(f"a kernel cannot take a tensor of {name}")
            devices.add(str(device))
            return f"*{_TYPES[name]}"
        case "tuple", *parts:
            return tuple(_signature(part, (*path, index), constants, devices) for index, part in enumerate(parts))
        case "tensordesc", base, block, padding:
            if padding != "zero":
                raise InvalidError("a descriptor from the host can be padded only with zeros")
            return f"tensordesc<{_signature(base, path, constants, devices)[1:]}{list(block)}>"
        case "constexpr", value:
            constants[path] = value
            return "constexpr"
    return described


def _ttir(source: ASTSource, has_assertions: bool) -> str:
    backend, context = make_backend(_TARGET), ir.context()
    options = backend.parse_options({"debug": has_assertions, "sanitize_overflow": False, "enable_fp_fusion": True})
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = source.make_ir(
        _TARGET, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    return str(backend.make_ttir(module, {}, options, _TARGET.arch))
