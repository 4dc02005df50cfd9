"""Read the real inputs from which quantization learns its ranges."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx

from onnx2tf_converter._graph import Array
from onnx2tf_converter._interface import InputShapes
from onnx2tf_converter._samples.declaration import Declaration, declared_inputs, with_fixed_batches
from onnx2tf_converter._samples.reader import SampleReader


def read_calibration(
    model: onnx.ModelProto,
    given: Any,
    input_shapes: InputShapes | None = None,
    preprocess: Callable[[Path], Any] | None = None,
) -> Iterator[dict[str, Array]]:
    """Stream samples in the model's layout, from anything that a check's ``inputs`` may be."""
    inputs = with_fixed_batches(declared_inputs(model.graph), input_shapes)
    outputs = {info.name: Declaration.of(info) for info in model.graph.output}
    return (sample.arrays for sample in SampleReader(given, inputs, "calibration", preprocess, outputs=outputs))
