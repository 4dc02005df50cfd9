"""Convert a folder of cases with onnx2tf, for the benchmarks that take another converter's files.

    python benchmarks/onnx2tf_files.py PYTHON CASES FILES [NAME ...] [--onnx-layout] [--no-onnxsim]

PYTHON has onnx2tf installed. Shapes are fixed to the first data set's. Each case that converts gives
FILES/NAME_float32.tflite, and a file that is already there is kept, so a run can be resumed.
"""

import argparse
from pathlib import Path

from case_folders import find_cases, find_file, shapes_to_fix

from pytest_onnx2tf._candidate.artifact import ConverterFailed
from pytest_onnx2tf._converters import resolve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("cases", type=Path)
    parser.add_argument("files", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--onnx-layout", action="store_true", help="ask it to keep the layout of the inputs")
    parser.add_argument("--no-onnxsim", action="store_true", help="skip its simplifier, which is a process a case")
    args = parser.parse_args()
    onnx2tf, cases = resolve(f"onnx2tf:{args.python}"), find_cases(args.cases, args.names)
    args.files.mkdir(parents=True, exist_ok=True)
    for case in cases:
        if find_file(args.files, case):
            continue
        try:
            artifact = onnx2tf.convert(
                case / "model.onnx",
                io_layout="onnx" if args.onnx_layout else None,
                input_shapes=shapes_to_fix(case),
                options={"not_use_onnxsim": args.no_onnxsim},
            )
        except ConverterFailed as error:
            print(f"{case.name}: {' '.join(str(error).split())[:200]}", flush=True)
        else:
            (args.files / f"{case.name}_float32.tflite").write_bytes(artifact.data)
    print(f"{sum(find_file(args.files, case) is not None for case in cases)} of {len(cases)} cases have a file")


if __name__ == "__main__":
    main()
