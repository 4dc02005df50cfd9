"""Check right files of real models: the outcome, the coverage, and the cost beside that of depth="outputs".

    python benchmarks/node_checks.py MODELS [NAME ...] [--quantize MODE | --files FOLDER] [--seeds 1] [--stored]

MODELS holds folders in ONNX's backend-test layout. The file is the bundled converter's, or with --files another
converter's NAME_float32.tflite. Inputs are generated, or with --stored the model's own. CPU time is that of this
process and of a worker that has already started, for the first seed. It leaves the conversion out. The peak is the
worker's, and is shown on Linux only.
"""

import argparse
import re
import statistics
import time
from pathlib import Path

from case_folders import find_cases, stored_inputs

from onnx2tf_converter import convert
from pytest_onnx2tf import check_parity
from pytest_onnx2tf._worker.client import Worker, shut_down

STATUS = Path("/proc/self/status")


def in_worker(function):
    with Worker(timeout=60) as worker:
        return worker.call(function)


def timed_check(model, **options):
    """The record, and the CPU seconds that it took."""
    before = in_worker(time.process_time) + time.process_time()
    record = check_parity(model, timeout=1200, **options)
    return record, in_worker(time.process_time) + time.process_time() - before


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", in_worker(STATUS.read_text))[1]) / 1024 if STATUS.exists() else 0


def file_of(case, args):
    if args.files:
        return (args.files / f"{case.name}_float32.tflite").read_bytes()
    calibration = [stored_inputs(case)] if args.quantize in ("int8", "int16") else None
    return convert(case / "model.onnx", quantize=args.quantize, calibration=calibration).tflite


def measure(case, args):
    """Print the model's row, and return whether all seeds pass, the coverage and the ratio of the costs."""
    model = case / "model.onnx"
    options = {"tflite": file_of(case, args), "inputs": stored_inputs(case) if args.stored else None}
    shut_down()
    outputs, base = timed_check(model, depth="outputs", **options)
    runs = [timed_check(model, seed=seed, **options) for seed in range(args.seeds)]
    records, cpu = [record for record, _ in runs], runs[0][1]
    share = min(record.coverage.share if record.coverage else 0 for record in records)
    size = sum(file.stat().st_size for file in case.glob("model.onnx*")) / 2**20
    cells = [case.name, " ".join(record.outcome for record in records), outputs.outcome, f"{share:.1%}"]
    cells += [f"{cpu:.2f}", f"{base:.2f}", f"{cpu / base:.1f}", f"{peak_megabytes():.0f}", f"{500 + 6 * size:.0f}"]
    print("| " + " | ".join(cells) + " |", flush=True)
    for record in records if args.verbose else ():
        if not record.passed or share < 1:
            print(record, *(record.coverage.unchecked[:8] if record.coverage else ()), sep="\n", flush=True)
    return all(record.passed for record in records), share, cpu / base


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--quantize")
    parser.add_argument("--files", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--stored", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="explain each failure and each gap in the coverage")
    args = parser.parse_args()
    cases = find_cases(args.models, args.names)
    if args.files:
        cases = [case for case in cases if (args.files / f"{case.name}_float32.tflite").exists()]
    print("| Model | Outcomes | By outputs | Coverage | CPU s | By outputs | Ratio | Peak MB | 500 MB + 6 x size |")
    passed, shares, ratios = zip(*(measure(case, args) for case in cases))
    print(
        f"{sum(passed)} of {len(cases)} pass; coverage {min(shares):.1%} at least, {statistics.mean(shares):.1%} on "
        f"average; {statistics.geometric_mean(ratios):.1f} times the CPU (geometric mean)"
    )


if __name__ == "__main__":
    main()
