"""The CPU time of one check of a small graph, beside that of the work that it cannot avoid.

    python benchmarks/check_overhead.py [--rounds 300]

The bare figure converts the graph, and runs it in ONNX Runtime and in LiteRT, all in this process.
"""

import argparse
import os
import time

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from onnx2tf_converter import convert
from pytest_onnx2tf import assert_parity
from pytest_onnx2tf._worker.client import shut_down

GRAPH = """<ir_version: 10, opset_import: ["" : 21]> small (float[1,2,6,5] x) => (float[1,30] y) {
    w = Constant <value = float[2,2,1,1] {0.5, -1, 2, 0.25}> ()
    a = Conv(x, w)
    b = Relu(a)
    c = Add(b, x)
    d = Transpose <perm = [0, 2, 3, 1]> (c)
    e = Tanh(d)
    f = Mul(e, d)
    k = Constant <value = int64[1] {3}> ()
    g = ReduceMean(f, k)
    y = Flatten(g)
}"""


def bare(model: bytes, x: np.ndarray) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(model, options).run(None, {"x": x})
    Interpreter(model_content=convert(model).tflite).get_signature_runner()(x=x)


def cpu_seconds(work, rounds: int) -> float:
    """Of this process and its worker, whose time is known only once it has ended."""
    shut_down()
    children, own = sum(os.times()[2:4]), time.process_time()
    for _ in range(rounds):
        work()
    shut_down()
    return time.process_time() - own + sum(os.times()[2:4]) - children


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=300)
    rounds = parser.parse_args().rounds
    model = onnx.parser.parse_model(GRAPH).SerializeToString()
    x = np.random.default_rng(0).standard_normal((1, 2, 6, 5), np.float32)
    bare(model, x)
    assert_parity(model, inputs=x)
    start = cpu_seconds(lambda: assert_parity(model, inputs=x), 1)
    checked = (cpu_seconds(lambda: assert_parity(model, inputs=x), rounds + 1) - start) / rounds
    unavoidable = cpu_seconds(lambda: bare(model, x), rounds) / rounds
    print(f"starting the worker: {start:.2f} s")
    print(f"check: {checked * 1e3:.1f} ms; bare: {unavoidable * 1e3:.1f} ms; ratio {checked / unavoidable:.2f}")


if __name__ == "__main__":
    main()
