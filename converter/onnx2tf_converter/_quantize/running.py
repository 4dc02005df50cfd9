"""Run the files that quantization writes along the way, on real numbers."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onnx2tf_converter._graph import Array
from onnx2tf_converter._origins import read_origins
from onnx2tf_converter._tflite.quantization import Quantization

Sample: TypeAlias = Mapping[str, Array]
"""Arrays by input name, in the file's order and layout."""

_T = TypeVar("_T")
_SECONDS_BEFORE_PROGRESS = 2


class RunFailure(Exception):
    """LiteRT could not load or run a file."""

    def __init__(self, node: str | None, operator: str | None) -> None:
        super().__init__(node, operator)
        self.node, self.operator = node, operator
        """The ONNX node and the TFLite operator that failed, if LiteRT says which it was."""


class LoadedFile:
    def __init__(self, tflite: bytes) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._tflite = tflite
        with self._failures_named():
            self._interpreter = Interpreter(model_content=tflite)
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, sample: Sample) -> Iterator[Array]:
        """The outputs in order, dequantized, one at a time."""
        with self._failures_named():
            self._allocate([array.shape for array in sample.values()])
            for port, array in zip(self._inputs, sample.values(), strict=True):
                quantization = _quantization(port)
                levels = array if quantization is None else quantization.quantize(array)
                self._interpreter.set_tensor(port["index"], levels.astype(port["dtype"], copy=False))
            self._interpreter.invoke()
        return map(self._output, self._outputs)

    def _allocate(self, shapes: list[tuple[int, ...]]) -> None:
        if shapes == self._shapes:
            return
        for port, shape in zip(self._inputs, shapes):
            if self._shapes is not None or shape != tuple(port["shape"]):
                self._interpreter.resize_tensor_input(port["index"], shape)
        with _without_native_logs():
            self._interpreter.allocate_tensors()
        self._shapes = shapes

    def _output(self, port: Mapping[str, Any]) -> Array:
        array, quantization = self._tensor(port["index"]), _quantization(port)
        return np.asarray(array if quantization is None else quantization.dequantize(array))

    def _tensor(self, index: int) -> Array:
        try:
            return self._interpreter.get_tensor(index)
        except ValueError:
            # An empty tensor may have no memory, which LiteRT takes for an error.
            port = next(port for port in self._interpreter.get_output_details() if port["index"] == index)
            if all(port["shape"]):
                raise
            return np.empty(port["shape"], port["dtype"])

    @contextlib.contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            # The operator of the main subgraph is named last.
            named, origins = re.findall(r"Node number (\d+) \((\w+)\)", str(error)), read_origins(self._tflite)
            if origins is None or not named or int(named[-1][0]) >= len(origins.operators):
                raise RunFailure(None, None) from error
            number, operator = named[-1]
            raise RunFailure(origins.operators[int(number)], operator) from error


def _quantization(port: Mapping[str, Any]) -> Quantization | None:
    scale, zero_point = port["quantization"]
    return Quantization(np.dtype(port["dtype"]), scale, zero_point) if scale else None


@contextlib.contextmanager
def _without_native_logs() -> Iterator[None]:
    """LiteRT announces its delegate straight to the process's standard error."""
    if sys.__stderr__ is None:
        yield
        return
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def with_progress(items: Iterable[_T], action: str, unit: str) -> Iterable[_T]:
    """Shows a bar on a terminal, once the work has taken a while."""
    from tqdm import tqdm

    return tqdm(items, action, unit=f" {unit}", delay=_SECONDS_BEFORE_PROGRESS, leave=False, disable=None)
