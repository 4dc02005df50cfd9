"""Convert real models to each reduced precision, and check the files on the models' own inputs.

    python benchmarks/precisions.py MODELS [NAME ...]

MODELS holds folders in ONNX's backend-test layout. The stored inputs also calibrate int8.
"""

import argparse
from pathlib import Path

from case_folders import stored_inputs

from onnx2tf_converter import convert
from onnx2tf_converter._quantize import MODES
from pytest_onnx2tf import check_parity


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=["resnet18", "mobilenetv3", "ppocr_det"])
    parser.add_argument("--verbose", action="store_true", help="explain each failure")
    args = parser.parse_args()
    print("| Model | Precision | Size | SNR | Cosine | Top class | Outcome | Culprit |\n" + "|---" * 8 + "|")
    for name in args.names:
        model, sample = args.models / name / "model.onnx", stored_inputs(args.models / name)
        shapes = {key: array.shape for key, array in sample.items()}
        full = convert(model, input_shapes=shapes).tflite
        for mode in MODES:
            calibration = [sample] if mode in ("int8", "int16") else None
            file = convert(model, input_shapes=shapes, quantize=mode, calibration=calibration).tflite
            record = check_parity(model, tflite=file, inputs=sample)
            if not record.outputs:
                print(record)
                continue
            output, top = record.outputs[0], ""
            if len(output.expected_shape) == 2:
                top = "kept" if check_parity(model, tflite=file, inputs=sample, top_k=1, find_culprit=False) else "lost"
            figures = f"{len(file) / len(full):.0%} | {output.snr_db:.1f} dB | {output.cosine:.4f}"
            print(f"| {name} | {mode} | {figures} | {top} | {record.outcome} | {record.culprit or ''} |", flush=True)
            if args.verbose and not record.passed:
                print(record, *sorted(record.layers, key=lambda layer: layer.snr_db or 0)[:3], sep="\n")


if __name__ == "__main__":
    main()
