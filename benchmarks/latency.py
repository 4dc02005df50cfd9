"""One-thread latency of the converter's files, as a ratio to ONNX Runtime's in the same run.

    python benchmarks/latency.py MODELS [NAME ...] [--without PASS ...]

MODELS holds a folder for each model, with model.onnx and test_data_set_0. Shapes are fixed to that data set's, and
inputs and outputs are channels-last. Times are the least CPU time of interleaved runs. With --without, a second file
is made with those passes disabled, which shows what they gain.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import onnxruntime
from versus_onnx2tf import loaded, read_inputs

from onnx2tf_converter import convert

ROUNDS = 5


def ratios(case, variants, scratch):
    feeds, options = read_inputs(case)[0], onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(case / "model.onnx", options)
    runs = [lambda: session.run(None, feeds)]
    shapes = {name: array.shape for name, array in feeds.items()}
    for number, disabled in enumerate(variants):
        file = scratch / f"{case.name}-{number}.tflite"
        convert(case / "model.onnx", io_layout="channels_last", input_shapes=shapes, disable=disabled).save(file)
        runs.append(loaded(file, feeds)[0].invoke)
    reference, *times = map(min, zip(*([cpu_time(run) for run in runs] for _ in range(ROUNDS))))
    return [seconds / reference for seconds in times]


def cpu_time(run):
    start = time.thread_time()
    run()
    return time.thread_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--without", nargs="+", metavar="PASS")
    args = parser.parse_args()
    names = args.names or sorted(file.parent.name for file in args.models.glob("*/model.onnx"))
    variants, rows = [(), args.without] if args.without else [()], []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(ratios(args.models / name, variants, Path(scratch)))
        print(f"{name:20}", *(f"{ratio:.2f}" for ratio in rows[-1]), flush=True)
    print(f"{'geometric mean':20}", *(f"{statistics.geometric_mean(column):.2f}" for column in zip(*rows)))


if __name__ == "__main__":
    main()
