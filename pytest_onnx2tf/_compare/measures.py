"""Compare two arrays. Nothing is broadcast, reshaped or permuted in search of a match."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._record.record import Comparison
from pytest_onnx2tf._source.model import Array, is_float
from pytest_onnx2tf._text import shape_text

_MAP_CELLS = 32
_LARGE = 1e4
# Fewer values than this have no offset to speak of.
_LEAST_FOR_OFFSET = 16
# Values that vary by less than this share of their size are a constant, with float32's rounding on top.
_CONSTANT = 1e-5
# Kernels flush smaller ones to 0, each at a limit of its own.
_LEAST_PROBABILITY = 1e-30
NEGLIGIBLE_LOGIT_ERROR = 1e-3


@dataclass(frozen=True)
class LogitCriterion:
    """A softmax hides all but its best classes. The logarithms of its results are the logits, less a constant."""

    min_snr: float
    least_probability: float = _LEAST_PROBABILITY
    """If the candidate rounds some probabilities to 0, those below this say nothing."""

    def difference(self, probabilities: Difference) -> Difference:
        floor = _LEAST_PROBABILITY if probabilities.actual.all() else self.least_probability
        expected, actual = (np.log(np.maximum(p, floor)) for p in (probabilities.expected, probabilities.actual))
        return Difference(expected, actual, probabilities.keep)


@dataclass(frozen=True)
class Criterion:
    """All of these that are set must hold. A value is close if its error is within ``atol + rtol * |expected|``."""

    atol: float | None = None
    rtol: float = 0.0
    share: float = 0.0
    """``atol`` is at least this share of the output's scale."""
    min_cosine: float | None = None
    min_snr: float | None = None
    negligible: float = 0.0
    """An error too small for ``min_snr`` to mind."""
    offset_share: float | None = None
    """The share of an offset that ``min_snr`` counts as signal. None is the plain SNR, which counts it all."""
    logits: LogitCriterion | None = None
    """For the result of a softmax, what its logits are held to."""
    top_k: int | None = None
    class_axis: int = -1
    min_agreement: float = 1.0
    """The share of rows for ``top_k``; without it, the share of values that must be close."""
    compare: Callable[[Array, Array], Any] | None = None
    given: bool = False
    """The user chose it, so nothing may overrule it."""
    over_data_set: tuple[str, ...] = ()
    """In words, what the output is also held to over all samples together."""
    any_shape: bool = False
    """A metric alone decides, so single samples are only measured."""


def scale_of(magnitudes: Array) -> float:
    """The largest finite magnitude, not counting a fill such as -1e9, beside which any error would look small."""
    top = float(magnitudes.max(initial=0))
    if not math.isfinite(top):
        magnitudes = magnitudes[np.isfinite(magnitudes)]
        top = float(magnitudes.max(initial=0))
    if top >= _LARGE:
        rest = float(magnitudes.max(initial=0, where=magnitudes < 0.9 * top))
        if 1e-2 <= rest <= 1e-2 * top:
            return rest
    return top


class Difference:
    """Two arrays of one shape, and the measures of how far apart they are."""

    def __init__(self, expected: Array, actual: Array, keep: Array | None = None) -> None:
        if keep is not None:
            expected, actual = np.where(keep, expected, 0), np.where(keep, actual, 0)
        self.keep = keep
        self.expected, self.actual = np.atleast_1d(expected.astype(np.float64), actual.astype(np.float64))
        with np.errstate(invalid="ignore", over="ignore"):
            self.error = self.actual - self.expected
            np.abs(self.error, out=self.error)
        self.largest = float(self.error.max(initial=0))
        self._finite = math.isfinite(self.largest)
        if not self._finite:  # A NaN or an infinity is right only where the model has the same.
            same = (self.actual == self.expected) | (np.isnan(self.actual) & np.isnan(self.expected))
            self.error = np.where(same, 0, np.where(np.isnan(self.error), np.inf, self.error))
        elif expected.dtype.kind in "iu" and actual.dtype.kind in "iu":  # float64 cannot tell large integers apart.
            self.error = np.maximum(self.error, np.atleast_1d(expected != actual))
        self.largest = float(self.error.max(initial=0))
        self.scale = scale_of(np.abs(self.expected))

    @property
    def relative(self) -> float:
        return self.largest / self.scale if self.scale else self.largest

    def allowance(self, atol: float, rtol: float) -> Array:
        return atol + rtol * np.abs(self.expected if self._finite else np.nan_to_num(self.expected, posinf=0, neginf=0))

    @functools.cached_property
    def _energies(self) -> tuple[float, float, float]:
        """Of the expected values, the actual ones and the error, where all are finite."""
        arrays = (self.expected, self.actual, self.error)
        finite = None if self._finite else np.isfinite(self.expected) & np.isfinite(self.actual)
        vectors = [array.ravel() if finite is None else array[finite] for array in arrays]
        if self.scale > 1e100 or self.largest > 1e100:  # Their squares would overflow.
            vectors = [vector / 1e200 for vector in vectors]
        expected, actual, error = (float(vector @ vector) for vector in vectors)
        return expected, actual, error

    @property
    def snr_db(self) -> float:
        signal, _, noise = self._energies
        return -math.inf if math.isinf(self.largest) else _decibels(signal, noise)

    def snr_without_offset(self, offset_share: float) -> float:
        """The lowest of the plain SNR, that about the mean, and that of the rows about their own means.

        Logits often lie around -100, each row elsewhere. Only the differences within a row say anything.
        """
        counted = np.isfinite(self.expected) & np.isfinite(self.actual)
        if self.keep is not None:
            counted &= self.keep
        if np.count_nonzero(counted) < _LEAST_FOR_OFFSET or self.scale > 1e100 or self.largest > 1e100:
            return self.snr_db
        expected, actual = (
            side if counted.all() else np.where(counted, side, 0) for side in (self.expected, self.actual)
        )
        pairs = [(_energy_about_mean(expected, counted, axis=None), self._energies[2])]
        if expected.ndim > 1 and counted.sum(axis=-1).max() >= _LEAST_FOR_OFFSET:
            pairs.append(
                (_energy_about_mean(expected, counted, -1), _energy_about_mean(actual - expected, counted, -1))
            )
        whole = self._energies[0]
        ratios = [
            _decibels(max(signal, offset_share**2 * whole), noise)
            for signal, noise in pairs
            if signal > _CONSTANT**2 * whole
        ]
        return min([self.snr_db, *ratios])

    def snr_for(self, criterion: Criterion) -> float:
        """The SNR that the criterion's ``min_snr`` speaks of."""
        return self.snr_db if criterion.offset_share is None else self.snr_without_offset(criterion.offset_share)

    @property
    def cosine(self) -> float:
        expected, actual, error = self._energies
        if not error or not expected or not actual:
            return float(not self.largest)
        return max(-1.0, min(1.0, (expected + actual - error) / (2 * math.sqrt(expected) * math.sqrt(actual))))

    def absolute_tolerance(self, criterion: Criterion) -> float:
        return max(criterion.atol or 0, criterion.share * self.scale)

    def excess(self, criterion: Criterion) -> Array:
        """By how much each value is beyond the tolerance: above 0 where it is wrong."""
        with np.errstate(invalid="ignore"):
            excess = self.error - self.allowance(self.absolute_tolerance(criterion), criterion.rtol)
        return excess if self._finite else np.where(np.isinf(self.error), np.inf, excess)


def _decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * (math.log10(signal) - math.log10(noise)) if signal else -math.inf


def _energy_about_mean(values: Array, counted: Array, axis: int | None) -> float:
    """``values`` are 0 where they are not ``counted``."""
    mean = values.sum(axis, keepdims=True) / np.maximum(counted.sum(axis, keepdims=True), 1)
    deviations = values - mean
    return float(np.square(deviations, out=deviations).sum(where=counted))


def compare(
    name: str, expected: Array, actual: Array | None, criterion: Criterion, keep: Array | None = None
) -> Comparison:
    """Judge one output of one sample. ``keep`` marks the values that count."""
    shape = None if actual is None else actual.shape
    base = Comparison(name, False, expected.shape, shape, expected.dtype.name, total=expected.size)
    if actual is None:
        return replace(base, problems=("the file has no such output",))
    if problem := _incomparable(expected, actual):
        return replace(base, passed=True) if criterion.any_shape else replace(base, problems=(problem,))
    if expected.dtype.kind in "OSU":
        wrong = int(np.count_nonzero(expected.astype(str) != actual.astype(str)))
        return replace(base, passed=not wrong, wrong=wrong, problems=(f"{wrong} strings differ",) if wrong else ())
    if expected.dtype.kind == "c":
        expected, actual = (np.stack([array.real, array.imag], axis=-1) for array in (expected, actual))
    difference = Difference(expected, actual, keep)
    excess = difference.error if criterion.atol is None else difference.excess(criterion)
    wrong = int(np.count_nonzero(np.isinf(excess) if criterion.atol is None else excess > 0))
    total = expected.size if keep is None else int(np.count_nonzero(keep))
    problems = [] if criterion.any_shape else list(_problems(difference, criterion, wrong, total, keep))
    if criterion.compare is not None:
        problems += _users_verdict(criterion.compare, expected, actual, keep)
    negligible = difference.largest <= criterion.negligible
    comparison = replace(
        base,
        passed=not problems,
        criterion=_in_words(criterion, difference),
        problems=tuple(problems),
        total=total,
        wrong=wrong,
        max_abs_error=difference.largest,
        # Beside an output that is all but zero, an error that is negligible must not look large to a baseline.
        relative_error=min(difference.relative, difference.largest) if negligible else difference.relative,
        cosine=difference.cosine,
        snr_db=difference.snr_db,
    )
    return _with_worst(comparison, difference, excess) if problems and difference.largest else comparison


def _incomparable(expected: Array, actual: Array) -> str | None:
    if expected.shape != actual.shape:
        return f"the shape is {shape_text(actual.shape)}, not {shape_text(expected.shape)}"
    kinds = {"real" if is_float(a.dtype) else "text" if a.dtype.kind in "OSU" else "whole" for a in (expected, actual)}
    return f"the dtype is {actual.dtype}, not {expected.dtype}" if len(kinds) > 1 else None


def _problems(
    difference: Difference, criterion: Criterion, wrong: int, total: int, keep: Array | None
) -> Iterator[str]:
    if math.isinf(difference.largest) and criterion.compare is None:
        unmatched = np.isinf(difference.error)
        nans = np.count_nonzero(unmatched & np.isnan(difference.actual))
        yield f"{nans} NaN where the model has a number" if nans else "NaN or infinity on one side only"
    allowed = 0 if criterion.top_k else (1 - criterion.min_agreement) * total
    if criterion.atol is not None and wrong > allowed:
        yield f"{wrong} of {total} values are off ({wrong / total:.1%})"
    if criterion.min_cosine is not None and difference.cosine < criterion.min_cosine:
        yield f"the cosine similarity is {difference.cosine:.6g}, below {criterion.min_cosine:g}"
    noticeable = difference.largest > criterion.negligible
    if criterion.min_snr is not None and noticeable and (snr := difference.snr_for(criterion)) < criterion.min_snr:
        without = "" if difference.snr_db < criterion.min_snr else " without the offset"
        shown = snr if without else difference.snr_db
        shown = min(shown, criterion.min_snr - 0.1)  # Rounded up, it would read as enough.
        yield f"the signal-to-noise ratio{without} is {shown:.1f} dB, below {criterion.min_snr:g} dB"
    if criterion.logits is not None and math.isfinite(difference.largest):
        yield from _logit_problems(criterion.logits, difference)
    if criterion.top_k is not None and total:
        agreeing = top_k_agreement(difference, criterion.top_k, criterion.class_axis, keep)
        if agreeing.mean() < criterion.min_agreement:
            yield f"the top {criterion.top_k} differ in {np.count_nonzero(~agreeing)} of {agreeing.size} rows"


def _logit_problems(criterion: LogitCriterion, probabilities: Difference) -> Iterator[str]:
    logits = criterion.difference(probabilities)
    if logits.largest > NEGLIGIBLE_LOGIT_ERROR and (snr := logits.snr_without_offset(0.0)) < criterion.min_snr:
        yield f"the logits behind it have a signal-to-noise ratio of {snr:.1f} dB, below {criterion.min_snr:g} dB"


def top_k_agreement(difference: Difference, k: int, axis: int, keep: Array | None) -> Array:
    """For each row, whether the candidate's k best classes are k best ones of the model, which may have ties."""
    shape = difference.expected.shape
    if not -len(shape) <= axis < len(shape) or k >= shape[axis]:
        raise UsageError(
            f"top_k={k} says nothing about axis {axis} of an output of shape {shape_text(shape)}. "
            "Set class_axis, or give top_k as a mapping by output name."
        )
    counts = np.ones(shape, bool) if keep is None else keep.reshape(shape)
    expected, actual = (np.where(counts, array, -np.inf) for array in (difference.expected, difference.actual))
    chosen = np.argsort(-actual, axis, kind="stable").take(range(k), axis)
    threshold = np.sort(expected, axis).take([-k], axis)
    return np.asarray((np.take_along_axis(expected, chosen, axis) >= threshold).all(axis))[counts.any(axis)]


def _users_verdict(function: Callable[..., Any], expected: Array, actual: Array, keep: Array | None) -> list[str]:
    label = getattr(function, "__name__", "compare")
    if keep is not None:
        expected, actual = expected * keep, actual * keep
    try:
        verdict = function(expected.copy(), actual.copy())
    except AssertionError as error:
        return [f"{label} failed: {str(error).strip() or 'an assertion is false'}"]
    if verdict is not None and np.asarray(verdict).dtype != bool:
        raise UsageError(f"compare must return True or False, or assert, but {label} returned {verdict!r:.60}.")
    return [] if verdict is None or np.all(verdict) else [f"{label} returned False"]


def _in_words(criterion: Criterion, difference: Difference) -> str:
    parts = []
    if criterion.atol is not None:
        atol = difference.absolute_tolerance(criterion)
        parts.append(f"atol={atol:.3g}, rtol={criterion.rtol:.3g}" if atol or criterion.rtol else "exact")
    for keyword in ("min_cosine", "min_snr", "top_k"):
        if (value := getattr(criterion, keyword)) is not None:
            parts.append(f"{keyword}={value:g}")
    if criterion.min_agreement < 1:
        parts.append(f"min_agreement={criterion.min_agreement:g}")
    if criterion.compare is not None:
        parts.append(f"compare={getattr(criterion.compare, '__name__', 'a function')}")
    return ", ".join([*parts, *criterion.over_data_set]) + ("" if criterion.given else ", by default")


def _with_worst(comparison: Comparison, difference: Difference, excess: Array) -> Comparison:
    worst = np.unravel_index(np.argmax(excess if excess.max() > 0 else difference.error), excess.shape)
    return replace(
        comparison,
        worst_index=tuple(map(int, worst))[: len(comparison.expected_shape)],
        worst_expected=float(difference.expected[worst]),
        worst_actual=float(difference.actual[worst]),
        difference_map=_difference_map(difference.error),
    )


def _difference_map(error: Array) -> tuple[tuple[float, ...], ...]:
    plane = np.atleast_2d(error.squeeze())
    plane = plane.reshape(-1, *plane.shape[-2:]).max(axis=0)
    for axis, size in enumerate(plane.shape):
        cells = min(size, _MAP_CELLS)
        plane = np.maximum.reduceat(plane, np.arange(cells) * size // cells, axis)
    plane = np.minimum(plane, plane.max(initial=0, where=np.isfinite(plane)) or 1)
    return tuple(tuple(float(f"{cell:.3g}") for cell in row) for row in plane.tolist())
