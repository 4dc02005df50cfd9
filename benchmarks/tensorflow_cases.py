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
import onnx
import onnxruntime as ort

from onnx2tf_converter import ConversionError, convert, from_tensorflow
from onnx2tf_converter._tf import quiet, tf


def read(folder, kind):
    files = sorted(folder.glob(f"{kind}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def run_onnx(model, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    session = ort.InferenceSession(model, options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds)))


def is_close(actual, expected, share):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    share = max(share, 1e-2) if expected.dtype == np.float16 else share
    scale = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
    return np.allclose(actual, expected, rtol=1e-3, atol=share * scale + 1e-7, equal_nan=True)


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
    share = float((case / "tolerance").read_text()) if (case / "tolerance").exists() else 1e-4
    with tempfile.TemporaryDirectory() as folder, quiet():
        conversion.save(folder)
        run = runner(folder, args.round_trip)
        for data in sorted(case.glob("test_data_set_*")):
            feeds = dict(zip(conversion.input_names, read(data, "input")))
            stored = dict(zip(conversion.output_names, read(data, "output")))
            actual = run({name: laid_out(array) for name, array in feeds.items()})
            for name, expected in (stored or run_onnx(case / "model.onnx", feeds)).items():
                if not is_close(np.asarray(actual[name]), laid_out(expected), share):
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
        for case in sorted(file.parent for file in folder.glob("*/model.onnx")):
            outcome, reason = verdict(case, args)
            counts[outcome] += 1
            if outcome != "pass":
                print(f"{case.name}: {outcome} {reason[:320]}", flush=True)
        print(f"{folder.name}:", ", ".join(f"{count} {outcome}" for outcome, count in counts.items()), flush=True)
        failed = failed or bool(counts["crash"] + counts["wrong"])
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
