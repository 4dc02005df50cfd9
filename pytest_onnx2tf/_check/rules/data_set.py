"""Apply the criteria that speak of all samples together: agreement, accuracy and a metric."""

from __future__ import annotations

from dataclasses import replace

from pytest_onnx2tf._check.compared import ComparedValue
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.scores.score import Score
from pytest_onnx2tf._check.verdict import Verdict


def hold_the_data_set_to_its_criteria(observed: Observations, verdict: Verdict) -> Verdict:
    for score, worst_position in observed.totals.scores:
        for warning in score.warnings:
            verdict = verdict.with_warning(warning)
        if score.doubt and verdict.outcome == "pass":
            verdict = replace(verdict, doubt=score.doubt)
        if score.shortfall:
            verdict = replace(verdict, doubt="")
            for value in verdict.values:
                if value.name in score.outputs:
                    verdict = verdict.with_value(_falling_short(value, score, worst_position))
    return verdict


def _falling_short(value: ComparedValue, score: Score, position: int) -> ComparedValue:
    """The sample that did the most harm stands for the data set, so that the culprit is looked for on that."""
    comparisons = list(value.comparisons)
    problems = (*comparisons[position].problems, score.shortfall)
    comparisons[position] = replace(comparisons[position], passed=False, problems=problems)
    return replace(value, comparisons=comparisons)
