"""The limits that a user sets for a device, as a target for the core."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter._core import Target
from onnx2tf_converter._errors import OptionError, suggest
from onnx2tf_converter._tflite.kernels import KERNELS

# Convolutions have rank 4, and so has the smallest transpose that every other can be made of.
_LOWEST_MAX_RANK = 4

# What the accelerator refuses in any form.
_NOT_ON_THE_GPU = frozenset({"BROADCAST_TO", "GATHER_ND", "IF", "SCATTER_ND", "WHILE"})
_PRESETS = {"gpu": Target(KERNELS, max_rank=4, avoid=_NOT_ON_THE_GPU, gpu=True)}


def tflite_target(preset: str | None, max_rank: int | None, grouped_conv: bool, avoid: str | Iterable[str]) -> Target:
    """A preset and the single options together: the stricter of the two holds."""
    if preset is not None and preset not in _PRESETS:
        raise OptionError(f"there is no preset named {preset!r}", hint=suggest(preset, _PRESETS))
    if max_rank is not None and (not isinstance(max_rank, int) or max_rank < _LOWEST_MAX_RANK):
        raise OptionError(f"max_rank must be {_LOWEST_MAX_RANK} or more, not {max_rank!r}")
    names = {str(name).upper() for name in ([avoid] if isinstance(avoid, str) else avoid)}
    for name in sorted(names):
        if not hasattr(schema.BuiltinOperator, name):
            known = filter(str.isupper, vars(schema.BuiltinOperator))
            raise OptionError(f"{name!r}, in avoid, is not a TFLite builtin operator", hint=suggest(name, known))
    base = Target(KERNELS) if preset is None else _PRESETS[preset]
    ranks = [rank for rank in (max_rank, base.max_rank) if rank is not None]
    return replace(base, max_rank=min(ranks, default=None), grouped_conv=grouped_conv, avoid=base.avoid | names)
