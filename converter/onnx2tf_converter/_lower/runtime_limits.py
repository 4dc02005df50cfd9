"""Notes on the inputs for which LiteRT's kernels fail or go wrong, where no equal form is cheap."""

from __future__ import annotations

import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._graph import attr, shape_of

_POOLS = ("AveragePool", "MaxPool")
_ON_IMAGES = ("Conv", "ConvTranspose", "DepthToSpace", "Resize", "SpaceToDepth", *_POOLS)


def note_runtime_limits(graph: ir.Graph) -> None:
    """Of a core graph whose images are still channels-first."""
    for node in (node for inner in _graph.all_graphs(graph) for node in inner):
        if (limit := _limit_of(node)) is not None:
            c.note(limit)
        is_reflection = node.op_type == "Pad" and attr(node, "mode") == "reflect"
        if (node.op_type in _ON_IMAGES or is_reflection) and not isinstance(shape_of(node.inputs[0])[0], int):
            c.note("The batch must not be empty: LiteRT's kernels for images fail on one, or give a wrong shape.")


def _limit_of(node: ir.Node) -> str | None:
    if node.op_type in ("Sin", "Cos") and node.doc_string in ("Sin", "Cos", "Tan"):
        return "On XNNPACK, Sin and Cos lose accuracy past arguments of about 1e6, and Tan does near its poles."
    if node.op_type == "Resize" and _graph.const_of(node.inputs[1]) is None:
        return "A resized image must not be empty: LiteRT's kernels fail on a size of 0."
    if node.op_type in _POOLS and _may_overhang(node):
        return "A pool's window must fit its padded input. Otherwise the result is empty, and not ONNX Runtime's."
    return None


def _may_overhang(pool: ir.Node) -> bool:
    """ONNX Runtime still gives one window where that reaches past the input by less than a stride."""
    pads = attr(pool, "pads", [0] * 4)
    axes = zip(shape_of(pool.inputs[0])[2:], attr(pool, "kernel_shape"), attr(pool, "strides"), pads[:2], pads[2:])
    return attr(pool, "auto_pad") is None and any(
        not isinstance(size, int) and stride > 1 and extent > 1 + before + after
        for size, extent, stride, before, after in axes
    )
