"""Tell a real change since the baseline from the noise between machines."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from pytest_onnx2tf._gate.baseline import FIGURES, Baseline, PinnedError
from pytest_onnx2tf._record.record import Port

# Another CPU sums in another order, which moves rounding errors by a small factor. Below the floor, an error is a few
# units in the last place, and the ratio of two such errors means nothing.
_ERROR_FACTOR = 3
_ERROR_FLOOR = 1e-5
_FLOAT16_ERROR_FLOOR = 2e-3
# A saturated sigmoid is all but zero, yet rounds like a number near 1, so its relative error is arbitrary.
_ABSOLUTE_FLOOR = 5e-7
# Below this SNR the error comes from reduced precision. Its energy is much steadier than its maximum.
_LOSSY_BELOW_DB = 70
_SNR_SLACK_DB = 3
# Names and metadata move the size a little.
_SIZE_FACTOR = 1.01
_SIZE_SLACK = 1024
# Calibration runs the float model, so an input's or output's scale and zero point carry its rounding noise.
_SCALE_SLACK = 1e-3
_ZERO_POINT_SLACK = 1
# Another CPU may tip a near tie. In a small data set one sample is more than the usual slack, and is allowed for
# up to the widest: beyond that, a real loss would hide behind it.
_SHARE_SLACK = 0.01
_WIDEST_SHARE_SLACK = 0.025
_METRIC_FLOOR = 1e-6
# Figures are pinned to four digits, and a loss of exactly the slack must pass.
_PINNED_ROUNDING = 1e-4


def contract_changes(old: Baseline, new: Baseline) -> list[str]:
    """Return what an app that loads the file would have to be told."""
    changes = [*_side_changes("input", old.inputs, new.inputs), *_side_changes("output", old.outputs, new.outputs)]
    if old.precision != new.precision:
        changes.append(f"the precision changed from {old.precision} to {new.precision}")
    return changes


def worsenings(old: Baseline, new: Baseline) -> list[str]:
    """Return how ``new`` is costlier or less exact than ``old``, beyond noise."""
    found = list(_operator_worsenings(old, new))
    if new.size > old.size * _SIZE_FACTOR + _SIZE_SLACK:
        found.append(f"the size grew from {old.size:,} to {new.size:,} bytes")
    found += _share_worsenings("coverage", old.coverage, new.coverage, _SHARE_SLACK)
    if old.seed is None and new.seed is None and 0 < (new.samples or 0) < (old.samples or 0):
        found.append(f"the given samples went from {old.samples:,} down to {new.samples:,}")
    if old.runtime == new.runtime:
        found += _data_set_worsenings(old, new)
        half = any(port.dtype == "float16" for port in new.outputs)
        for name, error in new.errors.items():
            if name in old.errors:
                found += _error_worsenings(name, old.errors[name], error, half=half)
    return found


def unmeasured(old: Baseline, new: Baseline) -> list[str]:
    """Return the figures that ``old`` has and ``new`` lacks."""
    return [name for name in FIGURES if getattr(old, name) is not None and getattr(new, name) is None]


def circumstances(old: Baseline, new: Baseline) -> str:
    """Say what else differs between the two runs, as the first place to look for a cause."""
    before, after = ({**baseline.versions, "seed": baseline.seed} for baseline in (old, new))
    if old.samples is not None:
        before["samples"], after["samples"] = old.samples, new.samples
    names = [name for name in sorted(before | after) if before.get(name) != after.get(name)]
    changes = [f"{name} {before.get(name, 'absent')} -> {after.get(name, 'absent')}" for name in names]
    return f"Changed since the baseline: {', '.join(changes)}." if changes else "No package version has changed."


def _side_changes(side: str, old: Sequence[Port], new: Sequence[Port]) -> Iterator[str]:
    old_names, new_names = [port.name for port in old], [port.name for port in new]
    if old_names != new_names:
        what = f"order of the {side}s" if sorted(old_names) == sorted(new_names) else f"{side}s"
        yield f"the {what} changed from {old_names} to {new_names}"
        new = [new[new_names.index(name)] for name in old_names if name in new_names]
        old = [port for port in old if port.name in new_names]
    for before, after in zip(old, new):
        for what, was, now in _port_changes(before, after):
            yield f"the {what} of {side} {before.name!r} changed from {was} to {now}"


def _port_changes(old: Port, new: Port) -> Iterator[tuple[str, object, object]]:
    if old.shape != new.shape:
        yield "shape", list(old.shape), list(new.shape)
    if old.dtype != new.dtype:
        yield "dtype", old.dtype, new.dtype
    if old.layout != new.layout:
        yield "layout", old.layout, new.layout
    if not math.isclose(old.scale or 0, new.scale or 0, rel_tol=_SCALE_SLACK):
        yield "scale", old.scale, new.scale
    if abs((old.zero_point or 0) - (new.zero_point or 0)) > _ZERO_POINT_SLACK:
        yield "zero point", old.zero_point, new.zero_point


def _operator_worsenings(old: Baseline, new: Baseline) -> Iterator[str]:
    before = {name: old.operators.get(name, 0) for name in new.operators}
    grown = {name: count for name, count in new.operators.items() if count > before[name]}
    more_in_all = sum(new.operators.values()) > sum(old.operators.values())
    # Trading one operator for another that was already in use is neutral, unless it is a transpose.
    for name, count in grown.items():
        if not before[name]:
            yield f"the file now needs {name} ({count})"
        elif more_in_all or name.upper() == "TRANSPOSE":
            yield f"the count of {name} grew from {before[name]} to {count}"


def _data_set_worsenings(old: Baseline, new: Baseline) -> Iterator[str]:
    one_sample = 1 / (old.samples or 1)
    slack = max(one_sample, _SHARE_SLACK) if one_sample <= _WIDEST_SHARE_SLACK else _SHARE_SLACK
    yield from _share_worsenings("agreement", old.agreement, new.agreement, slack)
    yield from _share_worsenings("accuracy", old.accuracy, new.accuracy, slack)
    if old.metric is None or new.metric is None:
        return
    # A metric has no known scale, so its slack is a share of its own size.
    if new.metric < old.metric - slack * abs(old.metric) - _METRIC_FLOOR:
        yield f"the metric fell from {old.metric:g} to {new.metric:g}"


def _share_worsenings(name: str, old: float | None, new: float | None, slack: float) -> Iterator[str]:
    if old is not None and new is not None and new < old - slack - _PINNED_ROUNDING:
        yield f"the {name} fell from {old:.1%} to {new:.1%}"


def _error_worsenings(name: str, old: PinnedError, new: PinnedError, *, half: bool) -> Iterator[str]:
    floor = _FLOAT16_ERROR_FLOOR if half else _ERROR_FLOOR
    if old.relative_error is None or (new.max_abs_error is not None and new.max_abs_error <= _ABSOLUTE_FLOOR):
        return
    error = math.inf if new.relative_error is None else new.relative_error
    if error > old.relative_error * _ERROR_FACTOR + floor:
        yield f"the relative error of {name!r} grew from {old.relative_error:.3g} to {error:.3g}"
        return
    if error <= floor or old.snr_db is None or new.snr_db is None:
        return
    if old.snr_db < _LOSSY_BELOW_DB and new.snr_db < old.snr_db - _SNR_SLACK_DB:
        yield f"the SNR of {name!r} fell from {old.snr_db:.3g} to {new.snr_db:.3g} dB"
