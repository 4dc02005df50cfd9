"""Cut a model down to a few nodes that a converter still gets wrong, with real intermediate values as inputs."""

from __future__ import annotations

import bisect
import functools
import hashlib
import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from onnx2tf_converter._for_plugin import load_model, write_atomically
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._options.options import FilePath
from pytest_onnx2tf._record.record import Diagnosis, Record
from pytest_onnx2tf._source.graph import Graph, describe, name_of, reads
from pytest_onnx2tf._source.model import Sample, StoredModel
from pytest_onnx2tf._source.references import Reference
from pytest_onnx2tf._worker.client import TaskFailed

Nodes = tuple[int, ...]

_MOST_TO_THIN = 12


@dataclass(frozen=True)
class Part:
    """Some nodes as a model of their own, with the values that they see in the whole."""

    model: bytes
    inputs: Sample
    outputs: Sample


def _extract(reference: Reference, source: StoredModel, sample: Sample, nodes: Nodes) -> Part:
    """For the worker."""
    graph = Graph(load_model(source))
    made = [name for index in nodes for name in graph.nodes[index].output if name]
    read = list(dict.fromkeys(name for index in nodes for name in reads(graph.nodes[index])))
    dependent = graph.downstream(graph.inputs, through_shapes=True)
    outside = [name for name in read if name in dependent and name not in made]
    elsewhere = {name for i, node in enumerate(graph.nodes) if i not in nodes for name in reads(node)}
    elsewhere |= {info.name for info in graph.proto.graph.output}
    results = [name for name in made if name in elsewhere]
    wanted = [name for name in (*outside, *results) if name not in sample]
    values = sample | reference.evaluate(graph.cut(sample, wanted), sample)
    inputs = {name: values[name] for name in outside if name in graph.live}
    # What follows from shapes alone is constant for this sample, and converters often need it to be.
    frozen = {name: values[name] for name in outside if name not in graph.live}
    outputs = {name: values[name] for name in results}
    body = [graph.nodes[index] for index in graph.upstream(outputs, set(outside))]
    model = graph.build(body, inputs, [describe(name, array) for name, array in outputs.items()], frozen)
    return Part(model.SerializeToString(), inputs, outputs)


class _Search:
    def __init__(self, observed: Observations, sample: Sample) -> None:
        assert observed.recheck is not None
        assert observed.reference is not None
        self._observed, self._sample = observed, sample
        self._recheck, self._reference = observed.recheck, observed.reference
        self._deadline = time.monotonic() + observed.options.timeout
        self._records: dict[Nodes, Record | None] = {}
        self.smallest: tuple[Nodes, Part, Record] | None = None

    def outcome(self, nodes: Nodes) -> str | None:
        if nodes not in self._records and time.monotonic() < self._deadline:
            self._records[nodes] = self._try(nodes)
        record = self._records.get(nodes)
        return None if record is None else record.outcome

    def fails(self, nodes: Nodes) -> bool:
        return self.outcome(nodes) == "mismatch"

    def _try(self, nodes: Nodes) -> Record | None:
        observed = self._observed
        try:
            part = observed.worker.call(_extract, self._reference, observed.model.source, self._sample, nodes)
        except TaskFailed:  # The cut goes through something that is no tensor.
            return None
        record = self._recheck(part.model, part.inputs)
        if record.outcome == "mismatch" and (self.smallest is None or len(nodes) <= len(self.smallest[0])):
            self.smallest = nodes, part, record
        return record

    def earliest(self, nodes: Nodes) -> bool:
        """Shrink from the end, then from the start. Say whether all before the last node is known to be right."""
        graph = self._observed.model.graph
        end = 1 + bisect.bisect_left(range(1, len(nodes)), True, key=lambda count: self.fails(nodes[:count]))
        if not self.fails(nodes[:end]):
            return False
        if not self.fails(nodes[end - 1 : end]):
            feeding = tuple(graph.upstream(graph.nodes[nodes[end - 1]].output, live_only=True))
            kept = feeding if self.fails(feeding) else nodes[:end]
            size = 1 + bisect.bisect_left(range(1, len(kept)), True, key=lambda count: self.fails(kept[-count:]))
            self._thin(kept[-size:])
        return end == 1 or self.outcome(nodes[: end - 1]) == "pass"

    def _thin(self, nodes: Nodes) -> None:
        for index in nodes[:-1] if len(nodes) <= _MOST_TO_THIN else ():
            fewer = tuple(other for other in nodes if other != index)
            nodes = fewer if self.fails(fewer) else nodes


def reduce(observed: Observations, sample: Sample, failing: Sequence[str], hint: Diagnosis | None) -> Diagnosis | None:
    """Improve on ``hint``, which comes from looking inside the file, and save a reproducer."""
    graph = observed.model.graph
    nodes = tuple(graph.upstream(failing, live_only=True))
    search = _Search(observed, sample)
    hinted = tuple(index for index in nodes if hint and name_of(graph.nodes[index]) in hint.span)
    sure = bool(nodes) and search.earliest(hinted if hinted and search.fails(hinted) else nodes)
    if search.smallest is None:
        return hint
    kept, part, record = search.smallest
    span = tuple(name_of(graph.nodes[index]) for index in kept)
    if hint and hint.node and (hint.node == span[-1] or hint.method == "mapping" or not sure):
        folder = _save(part, hint.node, observed.options.reproducer_dir) if hint.node in span else None
        return replace(hint, reproducer=folder)
    last, wrong = graph.nodes[kept[-1]], next(output for output in record.outputs if not output.passed)
    return Diagnosis(
        node=name_of(last) if sure else None,
        op_type=last.op_type if sure else "",
        method="reduction",
        span=span,
        value=wrong.name,
        expected_shape=wrong.expected_shape,
        actual_shape=wrong.actual_shape,
        cause=wrong.cause,
        reproducer=_save(part, name_of(last), observed.options.reproducer_dir),
    )


@functools.cache
def _temporary_root() -> str:
    """It outlives the process, so that the reproducers can be looked at."""
    return tempfile.mkdtemp(prefix="pytest-onnx2tf-reproducers-")


def _save(part: Part, node: str, root: FilePath | None) -> str:
    """Write the part in ONNX's backend-test layout, under a name that follows from its content."""
    stem = re.sub(r"\W+", "_", node, flags=re.ASCII).strip("_")[-60:] or "node"
    folder = Path(root or _temporary_root(), f"{stem}-{hashlib.sha256(part.model).hexdigest()[:8]}")
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    for side, arrays in (("input", part.inputs), ("output", part.outputs)):
        for number, (name, array) in enumerate(arrays.items()):
            write_atomically(
                data / f"{side}_{number}.pb", onnx.numpy_helper.from_array(array, name).SerializeToString()
            )
    write_atomically(folder / "model.onnx", part.model)
    return str(folder)
