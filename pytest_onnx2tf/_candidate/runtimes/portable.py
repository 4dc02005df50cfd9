"""Drive LiteRT's two Python interfaces. This file is also the program that another environment's Python runs.

So it imports nothing of this package, and keeps to what Python 3.8 and NumPy 1 have.
"""

from __future__ import annotations

import functools
import importlib.util
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from pytest_onnx2tf._source.model import Array

READY = "onnx2tf:ready"
"""The line by which a command says that it has written the outputs, and waits for the next sample."""
UNAVAILABLE = 69
"""The exit status by which a command says that its runtime is missing: ``EX_UNAVAILABLE`` of ``sysexits.h``."""

_XNNPACK_FORCE_FP16 = 4


def _give_up(reason: str) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(UNAVAILABLE)


try:
    import numpy as np
except ImportError as error:
    _give_up(f"{error}. Install ai-edge-litert or tflite-runtime in that environment")


class InterpreterRunner:
    """A file in an ``Interpreter``, which ``create`` makes anew for each set of shapes."""

    def __init__(self, create: Callable[[], Any]) -> None:
        self._create = create
        self._shapes: list[tuple[int, ...]] | None = None
        self.interpreter: Any = None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        shapes = [array.shape for array in arrays]
        if shapes != self._shapes:
            self._allocate(shapes)
        for index, array in zip(self._inputs, arrays):
            if array.size:
                self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        return [self.tensor(index) for index in self._outputs]

    def _allocate(self, shapes: list[tuple[int, ...]]) -> None:
        self.interpreter = self._create()
        inputs = self.interpreter.get_input_details()
        for detail, shape in zip(inputs, shapes):
            if tuple(detail["shape"]) != shape:
                self.interpreter.resize_tensor_input(detail["index"], shape)
        self.interpreter.allocate_tensors()
        self._inputs = [detail["index"] for detail in inputs]
        self._outputs = [detail["index"] for detail in self.interpreter.get_output_details()]
        self._shapes = shapes

    def tensor(self, index: int) -> Array:
        """A copy of one tensor after a run."""
        try:
            return np.asarray(self.interpreter.get_tensor(index))
        except ValueError:
            # An empty tensor may have no memory, which LiteRT takes for an error.
            detail = next((d for d in self.interpreter.get_output_details() if d["index"] == index), None)
            if detail is None or all(detail["shape"]):
                raise
            return np.empty(detail["shape"], detail["dtype"])


class CompiledRunner:
    """A file of fixed shapes in a ``CompiledModel``, the only way to the GPU and to float16 arithmetic.

    Its Python buffers know few dtypes and check none, so all data goes through them as bytes.
    """

    def __init__(self, data: bytes, *, gpu: bool, float16: bool) -> None:
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.hardware_accelerator import HardwareAccelerator
        from ai_edge_litert.options import CpuOptions, GpuOptions, Options

        if gpu:  # The GPU alone: with the CPU beside it, refused operators would silently run there.
            options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not float16))
        else:
            options = Options(cpu_options=CpuOptions(num_threads=1, xnnpack_flags=_XNNPACK_FORCE_FP16))
        self._data = data  # The model borrows the bytes, so they must outlive it.
        self._model = CompiledModel.from_buffer(data, options=options)
        self._inputs = self._model.create_input_buffers(0)
        self._outputs = self._model.create_output_buffers(0)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        for buffer, array in zip(self._inputs, arrays):
            buffer.write(array.ravel().view(np.int8))
        self._model.run_by_index(0, self._inputs, self._outputs)
        return [_read(buffer) for buffer in self._outputs]


def _read(buffer: Any) -> Array:
    details = buffer.get_tensor_details()
    dtype, shape = np.dtype(details["dtype"]), details["shape"]
    content = buffer.read(math.prod(shape) * dtype.itemsize, np.int8)
    return np.asarray(content, np.int8).view(dtype).reshape(shape)


def _load(data: bytes, precision: str) -> Callable[[Sequence[Array]], list[Array]]:
    if precision == "float16":
        try:
            return CompiledRunner(data, gpu=False, float16=True)
        except ImportError as error:
            _give_up(f"{error}. Install ai-edge-litert 2.3.0 or later in that environment")
    package = "tflite_runtime" if importlib.util.find_spec("tflite_runtime") else "ai_edge_litert"
    try:
        interpreter = importlib.import_module(f"{package}.interpreter").Interpreter
    except ImportError as error:
        _give_up(f"{error}. Install ai-edge-litert, or tflite-runtime with 'numpy<2', in that environment")
    return InterpreterRunner(functools.partial(interpreter, model_content=data, num_threads=1))


def _serve(model: str, inputs: str, outputs: str, precision: str) -> None:
    """Answer sample after sample, by the protocol of commands."""
    run = _load(Path(model).read_bytes(), precision)
    while True:
        count = len(list(Path(inputs).iterdir()))
        arrays = [np.load(Path(inputs, f"{position}.npy")) for position in range(count)]
        for position, array in enumerate(run(arrays)):
            np.save(Path(outputs, f"{position}.npy"), array)
        print(READY, flush=True)
        if not sys.stdin.readline():
            return


if __name__ == "__main__":
    _serve(*sys.argv[1:])
