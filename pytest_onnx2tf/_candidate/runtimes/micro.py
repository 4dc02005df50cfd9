"""TFLite Micro's reference kernels, through its Python package."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence

import numpy as np

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from pytest_onnx2tf._candidate.quick_tables import root
from pytest_onnx2tf._candidate.runtimes.base import RuntimeFailed, RuntimeUnavailable
from pytest_onnx2tf._candidate.runtimes.limits import FIX_SIZES, require_fixed_sizes
from pytest_onnx2tf._source.model import Array
from pytest_onnx2tf._text import shape_text

# More than any microcontroller has. Only the pages that a model uses are ever touched.
_ARENA_BYTES = 1 << 30


class Micro:
    """A file in TFLite Micro's interpreter."""

    def __init__(self, data: bytes) -> None:
        try:
            from tflite_micro import runtime
        except ImportError:
            raise RuntimeUnavailable("it needs TFLite Micro: pip install 'pytest-onnx2tf[micro]'") from None
        self._facts = tflite_file.facts(data)
        require_fixed_sizes(self._facts.inputs, "TFLite Micro", open_batch=True)
        if _has_weights_outside(data):
            raise RuntimeFailed(
                "The file keeps weights after its FlatBuffer, as ai-edge-quantizer writes them. TFLite Micro does not "
                "read those, and would compute with other memory. The bundled converter keeps them inside."
            )
        self._interpreter = runtime.Interpreter.from_bytes(data, arena_size=_ARENA_BYTES)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        for position, (port, array) in enumerate(zip(self._facts.inputs, arrays)):
            if port.shape[:1] == (-1,) and len(array) != 1:
                shape = shape_text(array.shape)
                raise RuntimeFailed(f"TFLite Micro runs a batch of 1, and {port.name!r} is given {shape}. {FIX_SIZES}")
            self._interpreter.set_input(array, position)
        self._interpreter.invoke()
        return [np.array(self._interpreter.get_output(position)) for position in range(len(self._facts.outputs))]

    def arena_size(self) -> int:
        """How many bytes of the arena the file takes. Micro tells that only by printing it from native code."""
        log = os.dup(2)
        with tempfile.TemporaryFile() as printed:
            os.dup2(printed.fileno(), 2)
            try:
                self._interpreter.print_allocations()
            finally:
                os.dup2(log, 2)
                os.close(log)
            printed.seek(0)
            total = re.search(rb"Arena allocation total (\d+) bytes", printed.read())
        if total is None:
            raise RuntimeUnavailable("this release of tflite-micro does not report the size of its arena")
        return int(total[1])


def _has_weights_outside(data: bytes) -> bool:
    model = root(data)
    graphs = map(model.Subgraphs, range(model.SubgraphsLength()))
    tensors = (graph.Tensors(index) for graph in graphs for index in range(graph.TensorsLength()))
    return any(model.Buffers(tensor.Buffer()).Offset() > 1 for tensor in tensors)
