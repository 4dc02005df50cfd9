"""Score folders of ONNX cases on TensorFlow: convert each to a SavedModel, load it with TensorFlow alone, and run it.

    python benchmarks/tensorflow_cases.py CASES... [--channels-last] [--round-trip]

A case is a folder in the ONNX backend-test layout. Floats may differ by 0.1% plus 1e-4 of the output's range, or the
share that the case's `tolerance` file gives. With --round-trip, the SavedModel goes back to ONNX and runs there.
"""

import argparse
import collections
import sys
import tempfile
from pathlib import Path

import numpy as np
from bare import is_close, run_onnx
from case_folders import data_sets, find_cases, tolerance_of

from onnx2tf_converter import ConversionError, convert, from_tensorflow
from onnx2tf_converter._tf import quiet, tf


def runner(folder, round_trip):
    if round_trip:
        model = from_tensorflow(folder).SerializeToString()
        return lambda feeds: run_onnx(model, feeds)
    signature = tf.saved_model.load(folder).signatures["serving_default"]
    return lambda feeds: signature(**{name: tf.constant(array) for name, array in feeds.items()})


def agrees(case, args):
    def laid_out(array):
        return np.moveaxis(array, 1, -1).copy() if args.channels_last and array.ndim in (4, 5) else array

    layout = "channels_last" if args.channels_last else "onnx"
    conversion = convert(case / "model.onnx", target="saved_model", io_layout=layout)
    share = tolerance_of(case)
    with tempfile.TemporaryDirectory() as folder, quiet():
        conversion.save(folder)
        run = runner(folder, args.round_trip)
        for feeds, stored in data_sets(case):
            actual = run({name: laid_out(array) for name, array in feeds.items()})
            for name, expected in (stored or run_onnx(case / "model.onnx", feeds)).items():
                result = np.asarray(actual[name])
                if result.dtype != expected.dtype or not is_close(result, laid_out(expected), share):
                    return False
    return True


def verdict(case, args):
    try:
        return ("pass" if agrees(case, args) else "wrong"), ""
    except ConversionError as error:
        return "refused", str(error)
    except Exception as error:  # One case must not end the measurement.
        return "crash", f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--round-trip", action="store_true")
    args = parser.parse_args()
    failed = False
    for folder in args.cases:
        counts = collections.Counter(dict.fromkeys(("pass", "refused", "crash", "wrong"), 0))
        for case in find_cases(folder):
            outcome, reason = verdict(case, args)
            counts[outcome] += 1
            if outcome != "pass":
                print(f"{case.name}: {outcome} {reason[:320]}", flush=True)
        print(f"{folder.name}:", ", ".join(f"{count} {outcome}" for outcome, count in counts.items()), flush=True)
        failed = failed or bool(counts["crash"] + counts["wrong"])
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
