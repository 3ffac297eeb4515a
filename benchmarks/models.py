"""Times whole models beside ONNX Runtime and OpenVINO."""

from functools import partial

import harness
from engines import ENGINES, seamweld_loader
from model_cases import CASES

# Each product rounds its operands by up to 2^-8, and a model has dozens in a row.
BF16_TOLERANCE = 5e-2


def main() -> None:
    parser = harness.options(__doc__, CASES, ["onnxruntime", "openvino"])
    parser.add_argument("--size", nargs="+", help="such as 1x128 for text and 4 for images (default: each model's own)")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32", help="ours; the peers stay in f32")
    settings = parser.parse_args()
    names = [harness.OURS, *settings.peers]
    loaders = ENGINES | {harness.OURS: partial(seamweld_loader, settings.precision)}
    tolerances = {harness.OURS: BF16_TOLERANCE} if settings.precision == "bf16" else {}
    for threads in settings.threads:
        table = harness.Comparison(
            f"Models in {settings.precision}, threads: {threads} (ms a call)", settings.peers, 1e-3
        )
        for case in (CASES[name] for name in settings.case):
            sizes = [size for size in settings.size or case.sizes if ("x" in size) == ("x" in case.sizes[0])]
            if not sizes:
                continue
            path = case.onnx_file(settings.folder)
            sessions = {name: loaders[name]()(path, threads) for name in {*names, "onnxruntime"}}
            for size in sizes:
                feeds = case.feeds(size)
                expected = sessions["onnxruntime"](feeds)()
                calls = {name: sessions[name](feeds) for name in names}
                for name, call in calls.items():
                    harness.check(
                        f"{name} on {case.name} {size}", call(), expected, tolerances.get(name, harness.TOLERANCE)
                    )
                table.add(f"{case.name} {size}", harness.race(calls, settings.rounds))
        table.finish()


if __name__ == "__main__":
    main()
