"""Convert real models to reduced precisions, and check the files on the models' own inputs.

    python benchmarks/precisions.py MODELS [NAME ...] [--precisions P ...] [--depth outputs] [--verbose]

MODELS is the folder that models.py builds. The stored input also calibrates int8 and int16, so those figures flatter;
int8_quality.py measures on unseen inputs. A model that is quantized itself gets no calibration.
"""

import argparse
from pathlib import Path

from case_folders import find_cases, graph_of, shapes_of, stored_inputs

from onnx2tf_converter import ConversionError, convert
from onnx2tf_converter._quantize import MODES
from pytest_onnx2tf import check_parity


def row(case, mode, depth, verbose):
    model, sample = case / "model.onnx", stored_inputs(case)
    has_scales = any(node.op_type == "QuantizeLinear" for node in graph_of(case).node)
    calibration = [sample] if mode in ("int8", "int16") and not has_scales else None
    try:
        conversion = convert(model, input_shapes=shapes_of(sample), quantize=mode, calibration=calibration)
    except ConversionError as error:
        return f"| | | | refused: {error}"
    record = check_parity(model, tflite=conversion.tflite, inputs=sample, depth=depth, find_culprit=verbose)
    if verbose:
        print(dict(conversion.operators), *conversion.notes, "" if record.passed else record, sep="\n")
    size = f"{len(conversion.tflite) / 1e6:.1f} | {len(conversion.float_operators)}"
    reals = [output for output in record.outputs if output.snr_db is not None]
    if not reals:
        return f"{size} | | | {record.outcome}"
    first, worst = reals[0], min(output.snr_db for output in reals)
    return f"{size} | {first.snr_db:.1f}, {worst:.1f} | {first.cosine:.4f} | {record.outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=["resnet18", "mobilenetv3", "ppocr_det"])
    parser.add_argument("--precisions", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--depth", choices=("nodes", "outputs"), default="nodes")
    parser.add_argument("--verbose", action="store_true", help="show the operators and notes, and explain each failure")
    args = parser.parse_args()
    columns = (
        "Model",
        "Precision",
        "MB",
        "Nodes in float",
        "SNR of the first and the worst output",
        "Cosine",
        "Outcome",
    )
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for case in find_cases(args.models, args.names):
        for mode in args.precisions:
            print(f"| {case.name} | {mode} | {row(case, mode, args.depth, args.verbose)} |", flush=True)


if __name__ == "__main__":
    main()
