"""Divide the user's criteria between single samples and the data set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_onnx2tf._check.scores.accuracy import Accuracy
from pytest_onnx2tf._check.scores.agreement import Agreement
from pytest_onnx2tf._check.scores.metric import MeanMetric
from pytest_onnx2tf._check.scores.score import Scorer
from pytest_onnx2tf._compare.criteria import criterion_for, holds_class_scores, setting_for
from pytest_onnx2tf._compare.measures import Criterion
from pytest_onnx2tf._compare.precision import FLOAT32, Precision
from pytest_onnx2tf._inputs.labels import Labels
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._source.model import Model, Sample, is_float
from pytest_onnx2tf._worker.functions import local_function


@dataclass(frozen=True)
class Criteria:
    by_output: Mapping[str, Criterion]
    """What each sample is held to."""
    scorers: Sequence[Scorer]

    @property
    def decide_on_one_sample(self) -> bool:
        return not any(criterion.over_data_set for criterion in self.by_output.values())


def plan_criteria(
    model: Model, options: Options, precisions: Mapping[str, Precision], labels: Labels | None, expected: Sample
) -> Criteria:
    """``expected`` holds the outputs that are to be compared, of any one sample."""
    by_output = {}
    scorers: list[Scorer] = []
    results = [name for name in expected if name not in (options.feedback or {})] or list(expected)
    labelled = _labelled_output(results, options) if labels else None
    for name in expected:
        own_options = options if name in results else _without_general_classes(options)
        criterion = criterion_for(model, name, expected[name].dtype, own_options, precisions[name])
        class_axis = setting_for(options, "class_axis", name, default=-1)
        if criterion.given and criterion.min_agreement < 1:
            scorers.append(Agreement(name, criterion.top_k, class_axis, criterion.min_agreement))
            criterion = _without_agreement(criterion)
        elif criterion.top_k is not None:
            scorers.append(Agreement(name, criterion.top_k, class_axis))
        elif name == labelled:
            scorers.append(Agreement(name, 1 if is_float(expected[name].dtype) else None, class_axis))
        if labels and name == labelled:
            drop = options.max_accuracy_drop or 0.0
            scorers.append(Accuracy(name, labels, drop, class_axis))
            criterion = _also_held_to(criterion, f"max_accuracy_drop={drop:g}")
        if options.min_metric is not None:
            criterion = _also_held_to(criterion, f"min_metric={options.min_metric:g}", any_shape=True)
        by_output[name] = criterion
    if not scorers:
        scorers += _top_class_reports(model, options, precisions, {name: expected[name] for name in results})
    if options.metric is not None:
        # A state shows in the later results, so a metric need not read it.
        to_be_read = [name for name in results if by_output[name].any_shape]
        function = local_function(options.metric, "metric")
        scorers.append(MeanMetric(function, list(expected), options.min_metric, unread=to_be_read))
    return Criteria(by_output, scorers)


def _top_class_reports(
    model: Model, options: Options, precisions: Mapping[str, Precision], expected: Sample
) -> Iterator[Agreement]:
    """A fair SNR says little of how often rounding changes the top class."""
    for name in (name for name in expected if precisions[name] != FLOAT32):
        shape, axis = expected[name].shape, setting_for(options, "class_axis", name, default=None)
        is_scores = axis is not None or (len(shape) <= 3 and holds_class_scores(model.graph, name))
        axis = -1 if axis is None else axis
        if is_scores and is_float(expected[name].dtype) and -len(shape) <= axis < len(shape) and shape[axis] > 1:
            yield Agreement(name, 1, axis)


def _labelled_output(results: Sequence[str], options: Options) -> str:
    """The output that ``class_axis`` names, or else the first."""
    named = options.class_axis if isinstance(options.class_axis, Mapping) else {}
    return next(iter([*named, *results]))


def _without_general_classes(options: Options) -> Options:
    """A state holds no classes, unless the user says so by its name."""
    general = [name for name in ("top_k", "min_agreement") if not isinstance(getattr(options, name), Mapping)]
    unset: dict[str, Any] = dict.fromkeys(general)
    return replace(options, **unset)


def _without_agreement(criterion: Criterion) -> Criterion:
    """What is left for each sample once the agreement is counted over all of them."""
    words = [f"min_agreement={criterion.min_agreement:g}"]
    if criterion.top_k is None:  # The agreement is of whole numbers, which atol=0 compares.
        return replace(criterion, atol=None, min_agreement=1.0, over_data_set=tuple(words))
    return replace(criterion, top_k=None, min_agreement=1.0, over_data_set=(f"top_k={criterion.top_k}", *words))


def _also_held_to(criterion: Criterion, words: str, *, any_shape: bool = False) -> Criterion:
    """Like any criterion that the user gives, this one replaces the default."""
    if criterion.given:
        return replace(criterion, over_data_set=(*criterion.over_data_set, words))
    return Criterion(given=True, over_data_set=(words,), any_shape=any_shape)
