"""Compare a TFLite file with its model value by value. Runs in the worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._candidate.candidate import content
from pytest_onnx2tf._candidate.interface import feed
from pytest_onnx2tf._check.diagnose.pairing import FileTensors
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._options.runtime_spec import RuntimeSpec
from pytest_onnx2tf._source.model import Array, Sample, StoredModel
from pytest_onnx2tf._source.references import Reference

_FLOAT32_NOISE, _PLAINLY_WRONG = 2e-5, 1e-3
_CLAMPED_INFINITY = 1e37


@dataclass(frozen=True)
class Probe:
    """One sample on which to look inside the model and the file."""

    reference: Reference
    source: StoredModel
    artifact: Artifact
    runtime: RuntimeSpec
    sample: Sample
    arrays: Sequence[Array]
    """The sample as the file takes it."""

    def insides(self) -> FileTensors:
        return FileTensors(content(self.artifact), self.arrays, self.runtime)


def probes(observed: Observations, positions: Sequence[int]) -> list[Probe]:
    """For the parent: what the worker needs to look inside the model and the file on these of the kept samples."""
    assert observed.reference is not None
    runtime = "builtin" if observed.options.runtime == "builtin" else "xnnpack"
    common = observed.reference, observed.model.source, observed.candidate.artifact, runtime
    samples = (observed.samples[position] for position in positions)
    return [Probe(*common, sample, feed(observed.inputs, sample)) for sample in samples]
