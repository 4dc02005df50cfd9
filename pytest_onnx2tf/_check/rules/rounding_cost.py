"""Tell an output that rounding has blurred from one that it has lost.

The default of a reduced precision stands in for two questions: is the file this model, and is the output of any use?
Once the nodes have answered the first, only the second is left.
"""

from __future__ import annotations

import math

from pytest_onnx2tf._check.compared import ComparedValue, severity
from pytest_onnx2tf._check.diagnose.misfits import find_misfits
from pytest_onnx2tf._check.nodes.subject import SubjectSpec
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.rules.nodes import nodes_are_right
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.measures import Criterion, compare
from pytest_onnx2tf._compare.precision import INT8, Precision
from pytest_onnx2tf._source.model import is_float
from pytest_onnx2tf._worker.client import TaskFailed

_LEAST_EQUAL = 0.5
_ADVICE = "Judge it on real inputs by a criterion such as min_agreement or metric, or keep its worst layers in float."


def accept_what_rounding_costs(observed: Observations, verdict: Verdict) -> Verdict:
    if not verdict.failures or not nodes_are_right(observed, verdict):
        return verdict
    for value in verdict.failures:
        precision = observed.precision_of(value.name)
        if precision.is_the_models_own and verdict.inspection is not None and verdict.inspection.adds_rounding:
            precision = INT8
        if value.criterion.given or not precision.reduced:
            continue
        is_guess = observed.options.inputs is None and _is_calibrated(observed)
        caveat = "The generated inputs may lie outside the ranges that it was calibrated for. " if is_guess else ""
        if is_lost(observed, value):
            verdict = verdict.with_note(
                f"The file's nodes are right, but rounding to {precision.name} loses {value.name!r}. {caveat}{_ADVICE}"
            )
            continue
        misfit = _misfit_behind(observed, verdict, value)
        if misfit and not is_guess:
            verdict = verdict.with_note(
                f"One range alone makes {value.name!r} fail, which is more than rounding: {misfit}. "
                "Calibrate on samples like these, or keep that layer in float."
            )
            continue
        caveat += f"One range alone explains it: {misfit}. " if misfit else ""
        worst = value.worst
        accepted = value.held_to(Criterion(over_data_set=("not lost to rounding",)))
        verdict = verdict.with_value(accepted).with_warning(
            f"The file's nodes are right, but rounding to {precision.name} costs {value.name!r} much: "
            f"{worst.problems[0]}. {caveat}{_ADVICE}"
        )
    return verdict


def _is_calibrated(observed: Observations) -> bool:
    return observed.candidate.facts.precision in ("int8", "int16")


def _misfit_behind(observed: Observations, verdict: Verdict, value: ComparedValue) -> str:
    """It must show on most samples, since a few may be outliers, and on the mildest of those."""
    failed = [at for at, comparison in enumerate(value.comparisons) if not comparison.passed]
    cuts = verdict.inspection.cuts if verdict.inspection else ()
    if not cuts or not _is_calibrated(observed) or len(failed) <= _samples_seen(observed) / 2:
        return ""
    at = min(failed, key=lambda position: severity(value.comparisons[position]))
    arguments = SubjectSpec.of(observed), observed.samples[at], cuts, value.name
    try:
        misfits = observed.worker.call(find_misfits, *arguments)
    except TaskFailed:
        return ""
    judged = (
        (each, compare(value.name, value.expected[at], each.result, value.criterion, value.keep[at]))
        for each in misfits
    )
    return next((misfit.description for misfit, comparison in judged if not comparison.passed), "")


def _samples_seen(observed: Observations) -> int:
    """Without the failures that were too many to keep."""
    return observed.totals.samples - observed.totals.failures_not_kept


def is_lost(observed: Observations, value: ComparedValue) -> bool:
    """On most of the given samples. Generated ones are far from what the network knows, so there on all."""
    if any(each.max_abs_error is None or math.isinf(each.max_abs_error) for each in value.comparisons):
        return True  # Rounding explains neither another shape nor a NaN.
    leniently = value.held_to(_least_of_use(value, observed.precision_of(value.name)))
    lost = sum(not comparison.passed for comparison in leniently.comparisons)
    samples = _samples_seen(observed)
    return lost == samples if observed.options.inputs is None else lost > samples / 2


def _least_of_use(value: ComparedValue, precision: Precision) -> Criterion:
    """The criterion below which a value is lost."""
    if not is_float(value.expected[0].dtype):
        return Criterion(atol=0.0, min_agreement=_LEAST_EQUAL)
    own = value.criterion
    return Criterion(min_snr=precision.lost_below, negligible=own.negligible, offset_share=own.offset_share)
