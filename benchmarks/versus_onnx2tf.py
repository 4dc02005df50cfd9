"""Transposes, latency, conversion time and memory, beside onnx2tf's in the same run.

    python benchmarks/versus_onnx2tf.py --peer PEER/bin/python --models MODELS --small CASES

MODELS and CASES hold folders in the ONNX backend-test layout. Shapes are fixed to the first data set's, and inputs
and outputs are channels-last, which is what onnx2tf writes.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from case_folders import graph_of, stored_inputs, true_inputs

# Each converter's fastest way for a small graph, in a process that has converted it before.
WARM = """
import json, shutil, sys, time
if sys.argv[1] == "ours":
    from onnx2tf_converter import convert
    run = lambda: convert("model.onnx", io_layout="channels_last").save("model.tflite")
else:
    from onnx2tf import convert
    run = lambda: convert("model.onnx", output_folder_path="out", non_verbose=True, not_use_onnxsim=True)
times = []
for path in sys.argv[2:]:
    best = []
    for _ in range(4):
        shutil.copyfile(path, "model.onnx")
        start = time.process_time()
        run()
        best.append(time.process_time() - start)
    times.append(sorted(best[1:])[1])
print(json.dumps(times))
"""
# A child starts out with its parent's peak memory, so a small process in between does the measuring.
MEASURE = """
import json, resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([code, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]))
"""


def last_line(command, folder, python):
    # onnx2tf calls onnxsim from its own environment.
    path = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def read_inputs(case):
    feeds, infos = stored_inputs(case), true_inputs(graph_of(case))
    dynamic = any(dim.dim_value <= 0 for info in infos for dim in info.type.tensor_type.shape.dim)
    return feeds, [f"{name}:{','.join(map(str, a.shape))}" for name, a in feeds.items() if dynamic and a.ndim]


def loaded(file, feeds):
    interpreter = Interpreter(model_content=file.read_bytes(), num_threads=1)
    transposes = sum(op["op_name"] == "TRANSPOSE" for op in interpreter._get_ops_details())
    interpreter.allocate_tensors()
    for detail, by_position in zip(interpreter.get_input_details(), feeds.values()):
        array = feeds.get(detail["name"], by_position)
        array = array if tuple(detail["shape"]) == array.shape else np.moveaxis(array, 1, -1)
        interpreter.set_tensor(detail["index"], np.array(array, detail["dtype"], order="C"))
    interpreter.invoke()
    return interpreter, transposes


def latency_ratio(ours, theirs, seconds=3):
    """The median over alternating runs, so that both meet the same noise."""
    ratios, end = [], time.process_time() + seconds
    while len(ratios) < 9 or time.process_time() < end:
        start = time.process_time()
        ours.invoke()
        middle = time.process_time()
        theirs.invoke()
        ratios.append((middle - start) / (time.process_time() - middle))
    return statistics.median(ratios)


def measure_model(case, peer, folder):
    feeds, shapes = read_inputs(case)
    shutil.copyfile(case / "model.onnx", folder / "model.onnx")
    ours = [sys.executable, "-m", "pytest_onnx2tf", "convert", "model.onnx", "-o", "ours.tflite"]
    ours += ["--io-layout", "channels_last", *(f"--shape={shape}" for shape in shapes)]
    theirs = [peer, "-m", "onnx2tf", "-i", "model.onnx", "-o", "out", "-n", *(["-ois", *shapes] if shapes else [])]
    # Ours goes first, as onnx2tf overwrites its input.
    code, cpu, peak = last_line([sys.executable, "-c", MEASURE, *ours], folder, peer)
    _, peer_cpu, _ = last_line([sys.executable, "-c", MEASURE, *theirs], folder, peer)
    assert code == 0, f"{case.name} was refused"
    interpreter, transposes = loaded(folder / "ours.tflite", feeds)
    peer_interpreter, peer_transposes = loaded(folder / "out" / "model_float32.tflite", feeds)
    allowed = 250 + 3 * (case / "model.onnx").stat().st_size / 2**20
    return transposes, peer_transposes, latency_ratio(interpreter, peer_interpreter), peer_cpu / cpu, peak, allowed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", required=True, type=os.path.abspath, help="a Python that has onnx2tf")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--small", type=Path, help="cases for the warm conversion time")
    parser.add_argument("--skip", nargs="*", default=[], help="models for which onnx2tf writes no file that runs")
    args = parser.parse_args()
    if args.small:
        files = sorted(str(file.resolve()) for file in args.small.glob("*/model.onnx"))
        with tempfile.TemporaryDirectory() as folder:
            ours = last_line([sys.executable, "-c", WARM, "ours", *files], folder, args.peer)
            theirs = last_line([args.peer, "-c", WARM, "peer", *files], folder, args.peer)
        print(f"Warm: {sum(theirs) / sum(ours):.1f} times faster ({1e3 * statistics.mean(ours):.1f} ms a case)")
    if not args.models:
        return
    rows = []
    print("| Model | Transposes | onnx2tf's | Latency ratio | Times less CPU | Peak MB | 250 MB + 3 x size |")
    for case in sorted(file.parent for file in args.models.glob("*/model.onnx") if file.parent.name not in args.skip):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure_model(case, args.peer, Path(folder)))
        print("| {} | {} | {} | {:.2f} | {:.1f} | {:.0f} | {:.0f} |".format(case.name, *rows[-1]), flush=True)
    ours, theirs, latencies, speedups, *_ = zip(*rows)
    means = [statistics.geometric_mean(column) for column in (latencies, speedups)]
    print(f"| Sum, or geometric mean | {sum(ours)} | {sum(theirs)} | {means[0]:.2f} | {means[1]:.1f} | | |")


if __name__ == "__main__":
    main()
