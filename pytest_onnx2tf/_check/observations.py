"""All that the rules of the verdict may look at."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._candidate.interface import Link
from pytest_onnx2tf._candidate.runtimes import Runtime
from pytest_onnx2tf._check.compared import ComparedValue
from pytest_onnx2tf._check.tally import Totals
from pytest_onnx2tf._compare.precision import Precision, coarsest_precision
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._source.model import Model, Sample
from pytest_onnx2tf._source.references import Reference
from pytest_onnx2tf._worker.client import Worker

Recheck = Callable[[bytes, Sample], Record]
"""Convert a smaller model, and check it on a sample."""


@dataclass(frozen=True)
class Observations:
    """The outcome of running both sides on every sample.

    Samples stream through a check, so only some are kept: the first few, then the worst. Rules speak of a sample by
    its position among those.
    """

    worker: Worker
    model: Model
    options: Options
    candidate: Candidate
    runtime: Runtime
    precisions: Mapping[str, Precision]
    """By output."""
    reference: Reference | None
    """What computes any value of the model. None where the reference gives only the outputs."""
    inputs: Sequence[Link]
    samples: Sequence[Sample]
    outputs: Sequence[ComparedValue]
    totals: Totals
    """What was counted over all samples."""
    recheck: Recheck | None = None
    """Set for a converter whose file says nothing of its intermediate values."""

    @property
    def precision(self) -> Precision:
        """That of the coarsest output."""
        return coarsest_precision(self.precisions.values())

    def precision_of(self, value: str) -> Precision:
        """That of an output. An intermediate value gets that of the coarsest output that is computed from it."""
        if value in self.precisions:
            return self.precisions[value]
        reached = self.model.graph.downstream([value], through_shapes=True)
        return coarsest_precision(self.precisions[name] for name in reached & self.precisions.keys())

    @property
    def output_links(self) -> list[Link]:
        return [output.link for output in self.outputs if output.link]
