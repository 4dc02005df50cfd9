"""The options of the bundled converter and optimizer that a campaign draws along with each graph."""

from __future__ import annotations

import random
from typing import Any

from onnx2tf_converter import PASSES
from pytest_onnx2tf._converters import Converter
from pytest_onnx2tf._converters.bundled import Bundled, BundledOptimizer
from pytest_onnx2tf._fuzz.manifest import CALIBRATED

_VARIED, _ODDS_OF_EACH = 0.4, 0.3
# Those that the converter can spell out with others.
_AVOIDABLE = ("ABS", "ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "NEG", "POW", "PRELU", "RELU")
_PRECISIONS = ("float16", "dynamic_int8", "dynamic_int4", "int8", "int8", "int16")


def draw_options(converter: Converter, rng: random.Random) -> dict[str, Any]:
    """Most often none. Nothing is known of another converter's options."""
    if not isinstance(converter, Bundled | BundledOptimizer) or rng.random() >= _VARIED:
        return {}
    disabled = {"disable": sorted(rng.sample(sorted(PASSES), rng.choice((1, 1, 2, len(PASSES)))))}
    if isinstance(converter, BundledOptimizer):
        return disabled
    groups: list[dict[str, Any]] = [
        disabled,
        rng.choice(({"preset": "gpu"}, {"max_rank": 4}, {"max_rank": 5})),
        {"grouped_conv": False, "avoid": sorted(rng.sample(_AVOIDABLE, rng.randint(0, len(_AVOIDABLE))))},
        _precision(rng),
    ]
    chosen = [group for group in groups if rng.random() < _ODDS_OF_EACH] or [rng.choice(groups)]
    return {name: value for group in chosen for name, value in group.items()}


def _precision(rng: random.Random) -> dict[str, Any]:
    options: dict[str, Any] = {"quantize": rng.choice(_PRECISIONS)}
    if options["quantize"] == "int8":
        options["io_dtype"] = rng.choice(("int8", "uint8", "float32"))
    if options["quantize"] in CALIBRATED and rng.random() < 0.3:
        options["per_channel"] = False
    return options
