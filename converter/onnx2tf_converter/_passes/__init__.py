"""The optimizer: named passes that serve core graphs and any ONNX graph alike."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._errors import OptionError, suggest
from onnx2tf_converter._layout import place_transposes
from onnx2tf_converter._passes import (
    activations,
    affine,
    blocks,
    channels,
    cleanup,
    depthwise,
    lookup,
    padding,
    reflection,
    upsampling,
)


@dataclass(frozen=True)
class Pass:
    name: str
    description: str
    run: Callable[[ir.Graph, _graph.Dialect], None]
    """Edits one graph, and not its subgraphs."""


_DUPLICATES = Pass("merge_duplicates", "Compute once what several nodes compute.", cleanup.merge_duplicates)
_RESHAPES = Pass("merge_reshapes", "Turn a chain of reshapes into one, or none.", cleanup.merge_reshapes)
_CHANNELS = Pass("reorder_channels", "Fold channel shuffles into weights.", channels.reorder_channels)

# Spatial operators are still channels-first for these. Activations go first, while their scales are still there.
BEFORE_LAYOUT: Sequence[Pass] = (
    Pass("remove_identities", "Remove nodes that give back their input.", cleanup.remove_identities),
    _DUPLICATES,
    _RESHAPES,
    Pass("recognise_gelu", "Replace spelt-out GELU, exact or by tanh.", activations.recognise_gelu),
    Pass("recognise_hard_swish", "Replace spelt-out hard-swish.", activations.recognise_hard_swish),
    Pass("fold_padding", "Fold zero padding into convolutions.", padding.fold_padding),
    Pass("fold_affine", "Fold batch norm, scales and shifts into the layers beside them.", affine.fold_affine),
    Pass("recognise_lookup", "Replace a one-hot product by a gather (`convert` only).", lookup.recognise_lookup),
    _CHANNELS,
)
# For float32 files on a CPU. Integers would be rounded more often, and an accelerator, which the gpu preset or a list
# of operators to avoid stands for, has kernels of its own.
FOR_XNNPACK: Sequence[Pass] = (
    # 3-D convolutions that read one volume have each cut it into the same images.
    _DUPLICATES,
    Pass(
        "split_depthwise",
        "Split large depthwise kernels into bands, which run faster on a CPU (`convert` only).",
        depthwise.split_depthwise,
    ),
    Pass(
        "widen_transposed",
        "Write a strided transposed convolution as a plain one, which runs faster on a CPU (`convert` only).",
        upsampling.widen_transposed,
    ),
    Pass(
        "split_reflection",
        "Write reflecting padding as slices and a concatenation, which run faster on a CPU (`convert` only).",
        reflection.split_reflection,
    ),
    _CHANNELS,
)
LAYOUT = Pass("layout", "Move and cancel transposes, by cost over the whole graph.", place_transposes)
AFTER_LAYOUT: Sequence[Pass] = (
    Pass(
        "recognise_blocks",
        "Replace a rank-6 transpose that cuts an image into blocks (`convert` only).",
        blocks.recognise_blocks,
    ),
    _RESHAPES,
    Pass(
        "fuse_activations",
        "Fuse ReLU and ReLU6 into the operator before (`convert` only).",
        activations.fuse_activations,
    ),
)
# It runs while `optimize` infers shapes. For `convert`, lowering folds constants, and cannot do without.
FOLD_CONSTANTS = "fold_constants"

PASSES = MappingProxyType(
    {FOLD_CONSTANTS: "Compute what depends only on constants and fixed sizes (`convert` always does)."}
    | {step.name: step.description for step in (*BEFORE_LAYOUT, *FOR_XNNPACK, LAYOUT, *AFTER_LAYOUT)}
)


def checked_names(disable: str | Iterable[str]) -> frozenset[str]:
    names = frozenset([disable] if isinstance(disable, str) else disable)
    for name in sorted(names.difference(PASSES), key=str):
        raise OptionError(f"there is no pass named {name!r}", hint=suggest(name, PASSES))
    return names


def run(passes: Iterable[Pass], graph: ir.Graph, dialect: _graph.Dialect, disabled: Collection[str]) -> None:
    """Each pass sees a graph without dead nodes, so that it can trust the number of a value's readers."""
    steps = [step for step in passes if step.name not in disabled]
    # Inner graphs go first: what they stop reading may then be dead outside.
    for inner in list(_graph.all_graphs(graph))[::-1]:
        cleanup.remove_unused(inner)
        for step in steps:
            step.run(inner, dialect)
            cleanup.remove_unused(inner)
