"""Say when the default criteria are looser than those for float32."""

from __future__ import annotations

from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.precision import FLOAT32


def name_the_default_criteria(observed: Observations, verdict: Verdict) -> Verdict:
    if observed.precision == FLOAT32 or all(value.criterion.given for value in verdict.values):
        return verdict
    return verdict.with_note(f"The default criteria are those for {observed.precision.name}.")
