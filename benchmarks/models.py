"""Times whole models beside ONNX Runtime and OpenVINO."""

import harness
from engines import ENGINES
from model_cases import CASES


def main() -> None:
    parser = harness.options(__doc__, CASES, ["onnxruntime", "openvino"])
    parser.add_argument("--size", nargs="+", help="such as 1x128 for text and 4 for images (default: each model's own)")
    settings = parser.parse_args()
    names = [harness.OURS, *settings.peers]
    for threads in settings.threads:
        table = harness.Comparison(f"Models, threads: {threads} (ms a call)", settings.peers, 1e-3)
        for case in (CASES[name] for name in settings.case):
            sizes = [size for size in settings.size or case.sizes if ("x" in size) == ("x" in case.sizes[0])]
            if not sizes:
                continue
            path = case.onnx_file(settings.folder)
            sessions = {name: ENGINES[name]()(path, threads) for name in {*names, "onnxruntime"}}
            for size in sizes:
                feeds = case.feeds(size)
                expected = sessions["onnxruntime"](feeds)()
                calls = {name: sessions[name](feeds) for name in names}
                for name, call in calls.items():
                    harness.check(f"{name} on {case.name} {size}", call(), expected)
                table.add(f"{case.name} {size}", harness.race(calls, settings.rounds))
        table.finish()


if __name__ == "__main__":
    main()
