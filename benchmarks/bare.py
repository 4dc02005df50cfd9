"""Runs and compares models with the runtimes and NumPy alone, so that a benchmark does not lean on what it measures."""

import multiprocessing
import os

import numpy as np
import onnx
import onnxruntime

UNOPTIMIZED = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL


class ChildError(Exception):
    """The function raised, or its process died or ran out of time."""


def onnx_session(model, level=UNOPTIMIZED, save_to="") -> onnxruntime.InferenceSession:
    """A silent session on one thread. The model is a path, bytes or a ModelProto."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, save_to
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def run_onnx(model, inputs) -> dict[str, np.ndarray]:
    session = onnx_session(model)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, dict(inputs))))


def is_close(actual: np.ndarray, expected: np.ndarray, share: float, rtol: float = 1e-3) -> bool:
    """Reals may be off by `rtol` of each value plus `share` of the largest one. Anything else must be equal."""
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    if expected.dtype == np.float16:
        share = max(share, 1e-2)  # References round to 11 bits after each operator.
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.allclose(actual, expected, rtol=rtol, atol=share * largest + 1e-7, equal_nan=True)


def count_transposes(graph: onnx.GraphProto) -> int:
    bodies = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    return sum(node.op_type == "Transpose" for node in graph.node) + sum(map(count_transposes, bodies))


def in_child(function, *arguments, seconds: float = 300):
    """The function's result, from a silent fork of this process: a faulty file can abort or hang its runtime."""

    def work():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            sender.send(function(*arguments))
        except Exception as error:
            sender.send(ChildError(f"{type(error).__name__}: {' '.join(str(error).split())}"))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    sender.close()
    try:
        result = receiver.recv() if receiver.poll(seconds) else ChildError(f"no result in {seconds:g} s")
    except EOFError:
        result = ChildError("the process died")
    finally:
        child.kill()
        child.join()
        receiver.close()
    if isinstance(result, ChildError):
        raise result
    return result
