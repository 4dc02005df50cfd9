"""What the right answer is: ONNX Runtime, or else ONNX's own reference implementation."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._source.graph import Graph, attribute
from pytest_onnx2tf._source.model import Sample, StoredModel
from pytest_onnx2tf._source.old_opsets import OLDEST_OPSET, upgraded

Evaluator = Callable[[Sample], Sample]


class ReferenceFailed(Exception):
    """A reference cannot load the model, or cannot run it on these inputs."""


def _ort_errors() -> tuple[type[Exception], ...]:
    """ONNX Runtime's exceptions share no base class."""
    from onnxruntime.capi import onnxruntime_pybind11_state as state

    own = (kind for kind in vars(state).values() if isinstance(kind, type) and issubclass(kind, Exception))
    return (RuntimeError, ValueError, *own)


def _ort_session(source: StoredModel) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    # Its optimizations change results, and its thread pools cost more than a small graph does.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    model = source if isinstance(source, bytes) else str(source)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)


def _made_loadable(source: StoredModel, complaint: str) -> bytes | None:
    """The same model within the IR versions and the opsets that ONNX Runtime supports."""
    ir_version = re.search(r"max supported IR version: (\d+)", complaint)
    opset = re.search(r"for domain (?:ai\.onnx)? is till opset (\d+)", complaint)
    if ir_version:
        model = load_model(source)
        model.ir_version = int(ir_version[1])
    elif opset:
        model = _at_opset(load_model(source), int(opset[1]))
    elif 0 < Graph(load_model(source, weights=False)).opset < OLDEST_OPSET:
        model = upgraded(load_model(source))
    else:
        return None
    changed = model.SerializeToString()
    return None if changed == source else changed


def _at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    graph = Graph(model)
    standard = {node.op_type for node in graph.every_node if node.domain in ("", "ai.onnx")}
    if graph.opset > onnx.defs.onnx_opset_version():
        raise ValueError(f"opset {graph.opset} is newer than the installed onnx package")
    if any(onnx.defs.has(op) and onnx.defs.get_schema(op, graph.opset).since_version > opset for op in standard):
        return onnx.version_converter.convert_version(model, opset)
    for owner in (model, *model.functions):  # No operator changed in between, so the number is only a label.
        for entry in owner.opset_import:
            if entry.domain in ("", "ai.onnx"):
                entry.version = opset
    return model


def _load_in_ort(source: StoredModel) -> Any:
    try:
        return _ort_session(source)
    except _ort_errors() as error:
        try:
            changed = _made_loadable(source, str(error))
        except (RuntimeError, ValueError, onnx.version_converter.ConvertError):
            changed = None
        if changed is None:
            raise ReferenceFailed(_gist(error)) from None
    return _load_in_ort(changed)


def onnxruntime(source: StoredModel) -> Evaluator:
    """Load the model in ONNX Runtime."""
    session = _load_in_ort(source)
    names = [output.name for output in session.get_outputs()]

    def evaluate(sample: Sample) -> Sample:
        try:
            return dict(zip(names, session.run(None, sample)))
        except _ort_errors() as error:
            raise ReferenceFailed(_gist(error)) from None

    return evaluate


def onnx_reference(source: StoredModel) -> Evaluator:
    """Load the model in ``onnx.reference``, which is slow but follows the specification's newest operators."""
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(load_model(source))

    def evaluate(sample: Sample) -> Sample:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            results = evaluator.run(None, sample)
        assert isinstance(results, list)
        return {n: np.asarray(r) if isinstance(r, np.generic) else r for n, r in zip(evaluator.output_names, results)}

    return evaluate


def _gist(error: Exception) -> str:
    """ONNX Runtime's message without its status code and C++ locations."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"\S+\.(?:cc|h):\d+ (?:[\w:<>&*, ]+\([^()]*\)(?: const)?(?: \[with [^\]]*\])? )?", "", text)
    return " ".join(text.split())[:500]


def _onnxruntime_faults(graph: Graph) -> Iterator[str]:
    for node in graph.every_node:
        if node.op_type in ("MaxPool", "AveragePool", "LpPool"):
            dilated = any(dilation > 1 for dilation in attribute(node, "dilations", []))
            if dilated and attribute(node, "auto_pad", b"").startswith(b"SAME"):
                yield f"{node.op_type} with dilations and SAME padding"
        elif node.op_type == "Resize" and attribute(node, "axes"):
            crops = attribute(node, "coordinate_transformation_mode") == b"tf_crop_and_resize"
            if crops and node.input[1] not in graph.initializers:
                yield "Resize with axes and a computed region"


def _onnx_reference_faults(graph: Graph) -> Iterator[str]:
    for node in graph.every_node:
        op = node.op_type
        pads = attribute(node, "pads", []) if op == "MaxPool" else []
        if op in ("Softmax", "LogSoftmax", "Hardmax") and graph.opset < 13 and attribute(node, "axis") != -1:
            yield f"{op} before opset 13"
        elif graph.opset < OLDEST_OPSET and (op == "PRelu" or (attribute(node, "broadcast") and op != "Gemm")):
            yield f"{op}'s broadcasting before opset {OLDEST_OPSET}"
        elif op == "BatchNormalization" and graph.opset < 14:
            yield f"{op} before opset 14"
        elif op == "MaxPool" and attribute(node, "auto_pad") == b"SAME_LOWER":
            yield f"{op} with SAME_LOWER"
        elif pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
            yield f"{op} with asymmetric pads"
        elif op == "AveragePool" and attribute(node, "ceil_mode") and attribute(node, "count_include_pad"):
            yield f"{op} with ceil_mode and count_include_pad"
        elif op == "ConvTranspose" and attribute(node, "group", 1) > 1:
            yield f"{op} with groups"
        elif op in ("LSTM", "GRU", "RNN") and (attribute(node, "clip") or any(node.input[4:5])):
            yield f"{op} with clip or sequence_lens"
        elif op in ("LSTM", "GRU") and attribute(node, "activations"):
            yield f"{op} with its own activations"


@dataclass(frozen=True)
class Reference:
    """A way to compute what a model should give."""

    name: str
    load: Callable[[StoredModel], Evaluator]
    known_faults: Callable[[Graph], Iterator[str]] | None = None

    def objection(self, graph: Graph) -> str | None:
        """Why it must not be believed about this model, if there is a reason."""
        fault = next(self.known_faults(graph), None) if self.known_faults else None
        return fault and f"it is known to get {fault} wrong"

    def run(self, source: StoredModel, samples: Sequence[Sample]) -> list[Sample | str]:
        """For the worker: each sample's outputs, or the reason why the model does not accept it."""
        evaluate = self.load(source)
        results: list[Sample | str] = []
        for sample in samples:
            try:
                results.append(evaluate(sample))
            except ReferenceFailed as error:
                results.append(str(error))
        return results

    def evaluate(self, model: onnx.ModelProto, sample: Sample) -> Sample:
        """Run a model once, and keep those of its outputs that are tensors."""
        results = self.load(model.SerializeToString())(sample)
        return {name: value for name, value in results.items() if isinstance(value, np.ndarray)}


ONNXRUNTIME = Reference("ONNX Runtime", onnxruntime, _onnxruntime_faults)
ONNX_REFERENCE = Reference("onnx.reference", onnx_reference, _onnx_reference_faults)
REFERENCES = (ONNXRUNTIME, ONNX_REFERENCE)
"""In order of preference."""
