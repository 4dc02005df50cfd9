"""Frozen graphs, and those of TensorFlow 1 SavedModels. A session holds each, and runs it as the reference."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from onnx2tf_converter._errors import ConversionError, ModelFileError, OptionError, suggest
from onnx2tf_converter._from_tensorflow.loading.rebuilding import upstream
from onnx2tf_converter._tf import tf

# Nothing reads these, and yet they are no results: leftovers of freezing, and the loose ends of branches and loops.
_NO_RESULTS = frozenset({"Const", "Placeholder", "PlaceholderWithDefault", "Switch", "Exit", "Enter"})


@dataclass(frozen=True)
class Endpoints:
    """The names of the graph's tensors, by the names that the model gives them."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


@dataclass(frozen=True)
class SessionModel:
    session: Any
    signatures: Mapping[str, Endpoints]
    """Empty for a frozen graph."""

    def tensor(self, name: str) -> Any:
        graph = self.session.graph
        try:
            return graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
        except (KeyError, ValueError):
            hint = suggest(name, (op.name for op in graph.get_operations() if op.outputs))
            raise OptionError(f"the graph has no tensor {name!r}", hint=hint) from None

    def endpoints(self, cuts: Sequence[str], outputs: Sequence[str] | None) -> Endpoints:
        """From the tensors `cuts` and the placeholders to `outputs`, which by default are what nothing reads."""
        results = self._unread() if outputs is None else [self.tensor(name) for name in outputs]
        if not results:
            raise ConversionError("the graph computes nothing from an input", hint="Name its outputs.")
        given = [self.tensor(name) for name in cuts]
        needed = set(upstream([tensor.op for tensor in results], {tensor.name for tensor in given}))
        placeholders = [op for op in self.session.graph.get_operations() if op in needed and op.type == "Placeholder"]
        return Endpoints(_by_short_name([*given, *(op.outputs[0] for op in placeholders)]), _by_short_name(results))

    def _unread(self) -> list[Any]:
        operators = self.session.graph.get_operations()
        read = {tensor.op for op in operators for tensor in op.inputs}
        read.update(control for op in operators for control in op.control_inputs)
        varying: set[Any] = set()
        pending = [op for op in operators if op.type.startswith("Placeholder")]
        while pending:
            if (op := pending.pop()) not in varying:
                varying.add(op)
                pending += [reader for tensor in op.outputs for reader in tensor.consumers()]
        last = [op for op in operators if op in varying and op not in read and not _is_loose_end(op)]
        return [tensor for op in last for tensor in op.outputs]


def _is_loose_end(op: Any) -> bool:
    is_pivot = op.type == "Identity" and op.inputs[0].op.type == "Switch"
    return op.type in _NO_RESULTS or is_pivot


def _by_short_name(tensors: Sequence[Any]) -> dict[str, str]:
    return {tensor.name.removesuffix(":0"): tensor.name for tensor in tensors}


def new_session() -> Any:
    return tf.compat.v1.Session(graph=tf.Graph())


def load_binary(path: Path) -> SessionModel:
    return _frozen(tf.compat.v1.GraphDef.FromString(path.read_bytes()))


def load_text(path: Path) -> SessionModel:
    return _frozen(text_format.Parse(path.read_bytes(), tf.compat.v1.GraphDef()))


def _frozen(graph_def: Any) -> SessionModel:
    for node in graph_def.node:
        node.ClearField("device")
    session = new_session()
    try:
        with session.graph.as_default():
            tf.graph_util.import_graph_def(graph_def, name="")
    except tf.errors.NotFoundError as error:
        unknown = re.search(r"Op type not registered '(\w+)'", error.message)
        if unknown is None:
            raise
        raise ModelFileError(
            f"this TensorFlow has no operator {unknown[1]}", hint="Export the graph without it."
        ) from None
    return SessionModel(session, {})
