"""The options of quantization, checked before any time goes into converting."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx2tf_converter._core import I8, I16, DType, Target
from onnx2tf_converter._errors import OptionError, suggest

MODES = ("float16", "dynamic_int8", "dynamic_int4", "int8", "int16")
_ACTIVATIONS = {"int8": I8, "int16": I16}


@dataclass(frozen=True)
class QuantizeRequest:
    mode: str
    calibration: object
    preprocess: Callable[[Path], Any] | None
    keep_float: tuple[str, ...]
    min_snr: float | None
    per_channel: bool

    @property
    def activations(self) -> DType | None:
        """The dtype of the activations, where they are integers."""
        return _ACTIVATIONS.get(self.mode)

    def applied_to(self, target: Target) -> Target:
        # XNNPACK takes no int8 HARD_SWISH, and does take the operators that spell it out.
        avoid = target.avoid if self.activations is None else target.avoid | {"HARD_SWISH"}
        return replace(target, avoid=avoid, requantizes=self.mode != "float16", integer_activations=self.activations)


def read_request(
    mode: str | None,
    calibration: object,
    preprocess: Callable[[Path], Any] | None,
    keep_float: str | Iterable[str],
    min_snr: float | None,
    per_channel: bool,
) -> QuantizeRequest | None:
    """None if the file is to stay in float32."""
    patterns = _patterns(keep_float)
    if not isinstance(per_channel, bool):
        raise OptionError(f"per_channel must be True or False, not {per_channel!r}")
    if preprocess is not None and not callable(preprocess):
        raise OptionError(f"preprocess must be a function that takes a file's path, not {preprocess!r:.60}")
    if preprocess is not None and calibration is None:
        raise OptionError("preprocess needs calibration: the folder or the glob of the files to read")
    if mode is None:
        _refuse_without_mode(calibration, patterns, min_snr, per_channel)
        return None
    if mode not in MODES:
        raise OptionError(f"{mode!r} is not a precision to quantize to", hint=suggest(mode, MODES))
    if min_snr is not None:
        _check_min_snr(min_snr, calibration)
    elif calibration is not None and mode not in _ACTIVATIONS:
        raise OptionError(
            f"{mode} has no use for calibration samples", hint="Leave them out, use int8, or give min_snr."
        )
    if not per_channel and mode in ("float16", "dynamic_int4"):
        raise OptionError(f"{mode} has no scales by channel to do without", hint="Leave per_channel out.")
    return QuantizeRequest(mode, calibration, preprocess, patterns, min_snr, per_channel)


def _patterns(keep_float: str | Iterable[str]) -> tuple[str, ...]:
    many = isinstance(keep_float, Iterable) and not isinstance(keep_float, str)
    patterns = tuple(keep_float) if many else (keep_float,)
    if keep_float is None:
        return ()
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise OptionError(f"keep_float takes node names, globs and operator types, not {keep_float!r}")
    return patterns  # type: ignore[return-value]


def _refuse_without_mode(
    calibration: object, keep_float: tuple[str, ...], min_snr: float | None, per_channel: bool
) -> None:
    given = {
        "calibration": calibration is not None,
        "keep_float": bool(keep_float),
        "min_snr": min_snr is not None,
        "per_channel": not per_channel,
    }
    if names := [name for name, is_given in given.items() if is_given]:
        raise OptionError(f"{names[0]} is used only with quantize", hint="Add quantize='int8', or leave it out.")


def _check_min_snr(min_snr: object, calibration: object) -> None:
    if isinstance(min_snr, bool) or not isinstance(min_snr, numbers.Real) or not 0 < float(min_snr) < math.inf:
        raise OptionError(f"min_snr must be a positive number of decibels, not {min_snr!r}")
    if calibration is None:
        raise OptionError("min_snr needs calibration samples to measure on", hint="Give some real inputs.")
