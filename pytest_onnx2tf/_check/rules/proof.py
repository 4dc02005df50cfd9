"""Withhold a pass that nothing has earned."""

from __future__ import annotations

from dataclasses import replace

from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.tally import has_number
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._text import counted


def require_every_failure_examined(observed: Observations, verdict: Verdict) -> Verdict:
    """A rule that clears a failure has seen only the samples that were kept."""
    unexamined = observed.totals.failures_not_kept
    if verdict.outcome != "pass" or not unexamined:
        return verdict
    doubt = (
        f"The differences on the worst samples are harmless, but {counted(unexamined, 'more sample')} could not be "
        "examined. Check fewer at a time, or give a criterion such as min_agreement or metric."
    )
    return replace(verdict, doubt=doubt)


def require_a_second_step(observed: Observations, verdict: Verdict) -> Verdict:
    """The first step's state is given, so nothing has been fed back yet."""
    if verdict.outcome != "pass" or not observed.options.feedback or observed.totals.samples > 1:
        return verdict
    doubt = "There is only one step, so no state was fed back. Give a sample for each step, or a stack of them."
    return replace(verdict, doubt=doubt)


def require_a_compared_number(observed: Observations, verdict: Verdict) -> Verdict:
    """Outputs that are empty or NaN are the same whatever the file computes."""
    if verdict.outcome != "pass" or observed.totals.compared_a_number:
        return verdict
    model = observed.model
    if all(0 in (output.dims or ()) for output in model.outputs.values()):
        return verdict  # The model can give no number, so the shapes are all that there is to agree on.
    fed_a_number = any(has_number(array) for sample in observed.samples for array in sample.values())
    if verdict.compared_inside and fed_a_number:
        return verdict
    doubt = "No number was compared: every output is empty or NaN on every sample. Give inputs that it responds to."
    return replace(verdict, doubt=doubt)
