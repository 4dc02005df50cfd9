"""What a check of a large data set costs: its memory beside that of a small one, and its CPU time beside a bare loop.

    python benchmarks/data_sets.py memory MODEL.onnx [--samples 1000]
    python benchmarks/data_sets.py cpu MODEL.onnx [--samples 10000]

The model has one float input of a fixed shape. The samples are .npy files: links to 50 different ones. The bare loop
loads each file, and runs it in ONNX Runtime and in LiteRT, all in one process. Each measurement has a new process.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

DISTINCT = 50


def write_samples(model: Path, folder: Path, count: int) -> Path:
    import onnx

    dims = onnx.load(model).graph.input[0].type.tensor_type.shape.dim
    shape = [dim.dim_value or 1 for dim in dims]
    folder.mkdir()
    for number in range(count):
        if number < DISTINCT:
            np.save(folder / f"{number}.npy", np.random.default_rng(number).standard_normal(shape, np.float32))
        else:
            os.link(folder / f"{number % DISTINCT}.npy", folder / f"{number}.npy")
    return folder


def checked(model: str, tflite: str, folder: str) -> None:
    from pytest_onnx2tf import assert_parity
    from pytest_onnx2tf._worker.client import shut_down

    assert assert_parity(model, tflite=tflite, inputs=folder).samples == len(os.listdir(folder))
    shut_down()  # A child's usage is known only once it has ended.


def bare(model: str, tflite: str, folder: str) -> None:
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    runner = Interpreter(tflite, num_threads=1).get_signature_runner()
    name = session.get_inputs()[0].name
    for file in Path(folder).iterdir():
        sample = {name: np.load(file)}
        session.run(None, sample)
        runner(**sample)


def usage(work: str, *paths: Path) -> dict[str, float]:
    environment = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
    command = [sys.executable, __file__, "--child", work, *map(str, paths)]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def child(work: str, *paths: str) -> None:
    {"checked": checked, "bare": bare}[work](*paths)
    own, worker = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = own.ru_utime + own.ru_stime + worker.ru_utime + worker.ru_stime
    print(json.dumps({"seconds": seconds, "megabytes": (own.ru_maxrss + worker.ru_maxrss) / 1024}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figure", choices=("memory", "cpu"))
    parser.add_argument("model", type=Path)
    parser.add_argument("--samples", type=int)
    args = parser.parse_args()
    count = args.samples or {"memory": 1000, "cpu": 10_000}[args.figure]
    with tempfile.TemporaryDirectory() as scratch:
        tflite = Path(scratch, "model.tflite")
        subprocess.run([sys.executable, "-m", "pytest_onnx2tf", "convert", args.model, "-o", tflite], check=True)
        many = write_samples(args.model, Path(scratch, "many"), count)
        large = usage("checked", args.model, tflite, many)
        small = usage("checked", args.model, tflite, write_samples(args.model, Path(scratch, "few"), 10))
        print(f"peak memory of both processes: {large['megabytes']:.0f} MB for {count} samples,", end=" ")
        print(f"{small['megabytes']:.0f} MB for 10; ratio {large['megabytes'] / small['megabytes']:.2f}")
        if args.figure == "cpu":
            direct = usage("bare", args.model, tflite, many)["seconds"]
            print(f"CPU: {large['seconds']:.1f} s checked, {direct:.1f} s bare; ratio {large['seconds'] / direct:.2f}")


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
