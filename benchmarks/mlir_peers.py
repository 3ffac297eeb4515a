"""The vendor's compiler and IREE, as peers and as oracles. They come from `ascendnpu-ir` and `iree-base-*`."""

import re
import subprocess
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
]


def vendor_tool(name: str) -> str:
    return str(files("ascendnpuir") / "bin" / name)


def lower_to_hivm(path: Path, folder: Path) -> Path:
    """The file that `bishengir-compile` hands to `hivmc`. It then fails for want of that, whatever it was given."""
    flags = ["--enable-hfusion-compile", "--enable-tuning-mode", f"--save-temps={folder}", "-o", f"{folder}/kernel.o"]
    done = subprocess.run([vendor_tool("bishengir-compile"), path, *flags], capture_output=True, text=True)
    if not (lowered := folder / "module.hivm.opt.mlir").exists():
        raise RuntimeError(f"bishengir-compile ended with {done.returncode}: {done.stderr[:2000]}")
    return lowered


def upstream(text: str) -> str:
    """HFusion in the dialects that IREE reads."""
    command = [vendor_tool("bishengir-opt"), "--execution-engine-convert-hfusion-to-upstream"]
    command += ["--linalg-generalize-named-ops"]
    text = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    return re.sub(r" (attributes )?\{(hacc|hfusion|debug_instruction_number)\b[^{}]*\}", "", text)


def iree_function(text: str, name: str, driver: str = "local-task") -> Callable[[Sequence[Any]], Callable[[], Any]]:
    """Compiles `text`. The result takes arrays, and gives a call that copies nothing."""
    import iree.compiler
    import iree.runtime

    compiled = iree.compiler.compile_str(text, extra_args=IREE_FLAGS)
    config = iree.runtime.Config(driver)
    module = iree.runtime.load_vm_module(iree.runtime.VmModule.copy_buffer(config.vm_instance, compiled), config)

    def bind(arrays: Sequence[Any]) -> Callable[[], Any]:
        function = module[name]
        placed = [
            own if isinstance(own, int | float) else iree.runtime.asdevicearray(config.device, own) for own in arrays
        ]
        return lambda: function(*placed)

    return bind
