"""Whether the files of each precision are right, or else refused, on the runtimes that devices have.

    python benchmarks/int8_targets.py MODELS [NAME ...] [--precisions P ...] [--runtimes R ...] [--npu NPU]

MODELS is the folder that models.py builds. A runtime is one that a check takes, such as micro or python:ENV.
Each cell is the mean SNR to the float model, on up to 20 inputs that did not calibrate. A file that is right on a
runtime has about the SNR that it has on XNNPACK.
"""

import argparse
import statistics
from pathlib import Path

from case_folders import find_cases, shapes_of
from int8_inputs import NAMES, Inputs

from onnx2tf_converter import convert
from pytest_onnx2tf import check_parity

PRECISIONS = ("float32", "float16", "dynamic_int8", "dynamic_int4", "int8", "int16")
CALIBRATING = 32


def file_of(case, precision):
    samples = Inputs(case, 0, unseen=False).take(CALIBRATING)
    return convert(
        case / "model.onnx",
        input_shapes=shapes_of(samples[0]),
        io_layout="channels_last",
        quantize=None if precision == "float32" else precision,
        calibration=samples if precision in ("int8", "int16") else None,
    ).tflite


def cell(record):
    if not record.outputs:
        return f"{record.outcome}: {' '.join(record.message.split())[:100]}"
    # One input's SNR moves by several dB when a kernel rounds a few values the other way.
    return f"{statistics.mean(sample.snr_db for sample in record.worst_samples):.1f} dB"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=["int8"])
    parser.add_argument("--runtimes", nargs="*", default=["micro"])
    parser.add_argument("--npu", help="also count what Vela leaves on the CPU beside this NPU, such as ethos-u55-128")
    parser.add_argument("--samples", type=int, default=8)
    args = parser.parse_args()
    runtimes = ["xnnpack", *args.runtimes]
    columns = ["Model", "Precision", *runtimes, *([args.npu] if args.npu else [])]
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for case in find_cases(args.models, args.names):
        inputs = Inputs(case, 0, unseen=True).take(args.samples)
        for precision in args.precisions:
            options = {"tflite": file_of(case, precision), "io_layout": "channels_last", "inputs": inputs}
            options |= {"depth": "outputs", "find_culprit": False, "timeout": 600}
            cells = [cell(check_parity(case / "model.onnx", runtime=runtime, **options)) for runtime in runtimes]
            if args.npu:
                record = check_parity(case / "model.onnx", npu=args.npu, **options)
                broken = [violation.message for violation in record.violations if violation.rule == "npu"]
                cells.append(broken[0].splitlines()[0] if broken else "all on the NPU")
            print(f"| {case.name} | {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
