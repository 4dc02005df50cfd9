"""Cut a graph down to the part between named values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx
from onnx.utils import Extractor

from pytest_onnx2tf._errors import UsageError, suggest


def fix_sizes(model: onnx.ModelProto, sizes: Mapping[str, Sequence[int | None]]) -> None:
    """Write the known ``sizes`` into the model's inputs, so that inference carries them to the cut."""
    for info in model.graph.input:
        dims = info.type.tensor_type.shape.dim
        for axis, size in enumerate(sizes.get(info.name, ())):
            dim = dims[axis] if axis < len(dims) else dims.add()
            if size is not None:
                dim.dim_value = size


def cut(model: onnx.ModelProto, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
    """Return the part of ``model`` from ``inputs`` to ``outputs``. Where either is empty, the model's own serve."""
    constants = {tensor.name for tensor in model.graph.initializer}
    own_inputs = [info.name for info in model.graph.input if info.name not in constants]
    values = [*own_inputs, *(name for node in model.graph.node for name in node.output)]
    for name in (*inputs, *outputs):
        if name not in values:
            raise UsageError(f"The model has no value {name!r} at which to cut. {suggest(name, values):.300}")
    try:
        extractor = Extractor(onnx.shape_inference.infer_shapes(model, data_prop=True))
        part = extractor.extract_model(
            list(dict.fromkeys([*inputs, *own_inputs])), list(outputs) or [info.name for info in model.graph.output]
        )
    except (ValueError, onnx.shape_inference.InferenceError) as error:
        raise UsageError(f"The model cannot be cut there, for want of a value's type: {error}") from None

    # The model's own inputs stay only if the part still reads them.
    read = {name for node in part.graph.node for name in node.input} | {info.name for info in part.graph.output}
    if unread := [name for name in inputs if name not in read]:
        raise UsageError(f"No output depends on {unread[0]!r}, so it cannot be an input.")
    for info in [info for info in part.graph.input if info.name not in read]:
        part.graph.input.remove(info)
    return part
