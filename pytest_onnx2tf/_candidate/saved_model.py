"""A SavedModel as the candidate. TensorFlow is imported inside the functions, which run in the worker."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_onnx2tf._candidate.runtimes import Runner
from pytest_onnx2tf._record.record import FileFacts, Port
from pytest_onnx2tf._source.tensorflow import dtype_of

if TYPE_CHECKING:
    from onnx2tf_converter._for_plugin import Traced


def _traced(saved: bytes | Path) -> Traced:
    """``saved`` is a SavedModel's folder, or the ``saved_model.pb`` of one that has no other file."""
    from onnx2tf_converter._for_plugin import trace

    if isinstance(saved, Path):
        return trace(saved)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "saved_model.pb").write_bytes(saved)
        return trace(folder)


def saved_model_facts(saved: bytes | Path) -> FileFacts:
    from onnx2tf_converter._for_plugin import operator_counts

    def ports(specs: Mapping[str, Any]) -> tuple[Port, ...]:
        shapes = {name: () if spec.shape.rank is None else spec.shape for name, spec in specs.items()}
        return tuple(
            Port(name, tuple(-1 if size is None else size for size in shapes[name]), dtype_of(spec).name)
            for name, spec in specs.items()
        )

    traced = _traced(saved)
    graph = traced.function.graph
    files = [] if isinstance(saved, bytes) else [saved / "saved_model.pb", *saved.glob("variables/*")]
    size = len(saved) if isinstance(saved, bytes) else sum(file.stat().st_size for file in files)
    operators = dict(sorted(operator_counts(graph.as_graph_def()).items()))
    rank, widest = max((tensor.shape.rank or 0, tensor.name) for op in graph.get_operations() for tensor in op.outputs)
    interface = ports(traced.inputs), ports(traced.output_specs)
    return FileFacts("saved_model", size, *interface, operators, max_rank=rank, max_rank_tensor=widest)


def load_saved_model(saved: bytes | Path) -> Runner:
    traced = _traced(saved)
    return lambda arrays: list(traced.run(dict(zip(traced.inputs, arrays))).values())
