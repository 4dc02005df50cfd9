"""Write regions of a TFLite file side by side as a file of their own, as they are or as a float32 twin."""

from __future__ import annotations

import copy
import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import pytest_onnx2tf._check.nodes.leeway as leeway
from onnx2tf_converter._for_plugin import OperatorEntry, TensorEntry, serialize
from pytest_onnx2tf._check.nodes.flow import Region
from pytest_onnx2tf._check.nodes.grids import TYPES, Grid, real_weights
from pytest_onnx2tf._check.nodes.noise import signs
from pytest_onnx2tf._check.nodes.tflite_graph import TfliteGraph, indices, subgraph_fields
from pytest_onnx2tf._source.model import Array

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_OPTIONS = {"DIV": "DivOptions", "SUB": "SubOptions"}


class Form(enum.Enum):
    """How an excerpt treats quantized and float16 tensors."""

    REAL = enum.auto()
    """As the file does."""
    TWIN = enum.auto()
    """As float32: weights have the values that the file stores, and activations are not rounded."""
    DITHERED = enum.auto()
    """The twin with each weight a step up or down, which shows how far rounding the weights moves a result."""
    ROUNDED = enum.auto()
    """The twin with activations rounded and saturated as in the file."""
    CLAMPED = enum.auto()
    """The twin with a clamp wherever a range ends at a usual bound, since it may stand in for one."""
    UNSATURATED = enum.auto()
    """The twin with constants at the end of a range moved far beyond it, which shows the results that they decide."""


class Dither(NamedTuple):
    """The pattern of ups and downs, and how many steps each is."""

    seed: int = 0
    steps: float = 1
    level: float = 0
    """The share of their range at which the inputs of integer layers lie. With it, their biases move too."""


class Excerpt:
    """A file under construction. With ``trips``, each of its loops raises an error after so many."""

    def __init__(self, file: TfliteGraph, form: Form, dither: Dither, trips: int | None = None) -> None:
        self.trips = trips
        self.file, self.form, self._steps = file, form, np.float32(dither.steps)
        self._rng = np.random.default_rng(dither.seed) if form is Form.DITHERED else None
        self._codes: dict[object, tuple[int, Any]] = {}
        self._weights: list[Array | None] = [None]
        self._buffers: dict[object, int] = {}
        self._subgraphs: list[Any] = [_empty_subgraph()]
        self._copied: dict[tuple[int, str], int] = {}
        self._level = dither.level
        self._bias_steps: dict[int, Array] = {}
        self._saturable: set[int] = set()

    def add(self, region: Region[int], like: Mapping[int, Array]) -> None:
        """Its inputs and outputs follow those of earlier regions. ``like`` has its inputs and frozen values."""
        main = self._subgraphs[0]
        copier = _Copier(self, self.file.main, main)
        main.inputs += [copier.declare(index, like[index].shape) for index in region.inputs]
        for index in region.frozen:
            frozen = copier.declare(index, like[index].shape)
            main.tensors[frozen].buffer = self.store(np.ascontiguousarray(like[index]))
        for step in region.steps:
            self._note_leeway(self.file.operators[step])
            copier.operator(self.file.operators[step])
        main.outputs += map(copier.tensor, region.outputs)

    def _note_leeway(self, operator: Any) -> None:
        if self.form is Form.UNSATURATED:
            self._saturable.update(map(id, leeway.saturable(self.file, operator)))
        elif self._level and (found := leeway.corrected_bias(self.file, operator, self._level)) is not None:
            self._bias_steps[id(found[0])] = found[1]

    def to_bytes(self) -> bytes:
        model = schema.ModelT()
        model.version, model.subgraphs = self.file.model.version, self._subgraphs
        model.operatorCodes = [code for _, code in self._codes.values()]
        return serialize(model, self._weights)

    def widens(self, tensor: Any) -> bool:
        return self.form is not Form.REAL and self.file.is_narrow(tensor)

    def code(self, source: int | str) -> int:
        """The index of one of the file's operator codes, or of a builtin's."""
        if source not in self._codes:
            code = self.file.model.operatorCodes[source] if isinstance(source, int) else _builtin(source)
            self._codes[source] = len(self._codes), code
        return self._codes[source][0]

    def buffer(self, tensor: Any, neighbours: list[Any]) -> int:
        content = self.file.content(tensor)
        widened = self.widens(tensor)
        key = id(tensor) if widened else ("stored", tensor.buffer)
        if content.size and key not in self._buffers:
            self._buffers[key] = self.store(self._widened(tensor, neighbours) if widened else content)
        return self._buffers.get(key, 0)

    def _widened(self, tensor: Any, neighbours: list[Any]) -> Array:
        weights, steps = real_weights(tensor, self.file.content, neighbours)
        if id(tensor) in self._saturable and (grid := Grid.of(tensor)) is not None:
            return leeway.unsaturated(weights, grid)
        if self._rng is not None:
            steps = steps + self._bias_steps.get(id(tensor), 0)
            weights += signs(weights.shape, self._rng) * (self._steps * steps)
        return weights

    def store(self, content: Array) -> int:
        if not content.size:
            return 0
        self._weights.append(content.ravel())
        return len(self._weights) - 1

    def subgraph(self, index: int, field: str) -> int:
        """``field`` is the option that names it."""
        if (index, field) not in self._copied:
            source, target = self.file.model.subgraphs[index], _empty_subgraph()
            self._copied[index, field] = len(self._subgraphs)
            self._subgraphs.append(target)
            copier = _Copier(self, source, target, keeps_tensors=True)
            target.inputs = list(map(copier.tensor, indices(source.inputs)))
            for operator in source.operators or ():
                copier.operator(operator)
            target.outputs = list(map(copier.tensor, indices(source.outputs)))
            if self.trips is not None and field in ("condSubgraphIndex", "bodySubgraphIndex"):
                copier.take_counter(counts=field == "bodySubgraphIndex")
        return self._copied[index, field]


class _Copier:
    """Copies operators from one subgraph to another, with the tensors that they use."""

    def __init__(self, excerpt: Excerpt, source: Any, target: Any, *, keeps_tensors: bool = False) -> None:
        self._excerpt, self._source, self._target = excerpt, source, target
        self._keeps_tensors = keeps_tensors
        self._places: dict[int, int] = {-1: -1}

    def tensor(self, index: int) -> int:
        return self._places[index] if index in self._places else self.declare(index)

    def declare(self, index: int, shape: Sequence[int] | None = None) -> int:
        original = self._source.tensors[index]
        tensor = _copy_as(TensorEntry, original)
        tensor.name, tensor.buffer = None, self._excerpt.buffer(original, self._source.tensors)
        if shape is not None:
            tensor.shape, tensor.shapeSignature = list(shape), None
        if self._excerpt.widens(original):
            tensor.type, tensor.quantization = TYPES.FLOAT32, None
        elif tensor.quantization is not None and tensor.quantization.details is not None:
            tensor.quantization = self._with_block_scales(tensor.quantization)
        self._places[index] = self._append(tensor)
        return self._places[index]

    def _with_block_scales(self, original: Any) -> Any:
        quantization = copy.copy(original)
        blocks = quantization.details = copy.copy(original.details)
        blocks.scales, blocks.zeroPoints = self.tensor(blocks.scales), self.tensor(blocks.zeroPoints)
        return quantization

    def _append(self, tensor: Any) -> int:
        self._target.tensors.append(tensor)
        return len(self._target.tensors) - 1

    def operator(self, original: Any) -> None:
        excerpt = self._excerpt
        inputs, outputs = list(map(self.tensor, indices(original.inputs))), indices(original.outputs)
        if excerpt.form is not Form.REAL and self._converts_reals(original):
            self._pass_on(inputs[0], outputs[0])
        else:
            operator = _copy_as(OperatorEntry, original)
            operator.opcodeIndex, operator.debugMetadataIndex = excerpt.code(original.opcodeIndex), -1
            operator.inputs, operator.outputs = inputs, [self.declare(index) for index in outputs]
            operator.intermediates = list(map(self.tensor, indices(original.intermediates))) or None
            operator.builtinOptions = self._options(original.builtinOptions)
            operator.builtinOptions2 = self._options(original.builtinOptions2)
            if excerpt.trips is not None and excerpt.file.kind(original) == "WHILE":
                operator.inputs.append(self._counter(excerpt.store(np.array([excerpt.trips], np.int32))))
                operator.outputs.append(self._counter())
            self._target.operators.append(operator)
        for index in outputs:
            if excerpt.form is Form.ROUNDED:
                self._round(index)
            elif excerpt.form is Form.CLAMPED:
                self._clamp(index)

    def _converts_reals(self, operator: Any) -> bool:
        file = self._excerpt.file
        ends = (self._source.tensors[index] for index in indices(operator.inputs) + indices(operator.outputs))
        return file.kind(operator) in _CONVERSIONS and not any(map(file.holds_plain_integers, ends))

    def take_counter(self, *, counts: bool) -> None:
        """Add the trips that are left to a loop's state. With none left, the body divides by zero, which raises."""
        left = self._counter()
        self._target.inputs.append(left)
        if counts:
            one, fewer = self._counter(), self._counter()
            self._emit("DIV", [left, left], one)
            self._emit("SUB", [left, one], fewer)
            self._target.outputs.append(fewer)

    def _counter(self, buffer: int = 0) -> int:
        tensor = TensorEntry()
        tensor.shape, tensor.type, tensor.buffer = [1], TYPES.INT32, buffer
        return self._append(tensor)

    def _pass_on(self, place: int, index: int) -> None:
        """In a twin there is nothing to convert. Yet each output of a subgraph needs a tensor of its own."""
        if self._keeps_tensors and index in indices(self._source.outputs):
            self._emit("CAST", [place], self.declare(index))
        else:
            self._places[index] = place

    def _options(self, original: Any) -> Any:
        fields = subgraph_fields(original)
        options = copy.copy(original) if fields else original
        for field in fields:
            setattr(options, field, self._excerpt.subgraph(getattr(original, field), field))
        return options

    def _round(self, index: int) -> None:
        original = self._source.tensors[index]
        grid = self._excerpt.file.grid(original)
        if grid is not None and grid.dtype.itemsize <= 2:
            integers = copy.copy(original)
            integers.buffer = 0
            place = self._append(integers)
            self._emit("QUANTIZE", [self._places[index]], place)
            self._emit("DEQUANTIZE", [place], self.declare(index))

    def _clamp(self, index: int) -> None:
        for kind, bound in leeway.implied_clamps(self._excerpt.file.grid(self._source.tensors[index])):
            constant = TensorEntry()
            constant.shape, constant.type = [], TYPES.FLOAT32
            constant.buffer = self._excerpt.store(np.array([bound], np.float32))
            self._emit(kind, [self._places[index], self._append(constant)], self.declare(index))

    def _emit(self, kind: str, sources: list[int], result: int) -> None:
        operator = schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = self._excerpt.code(kind), sources, [result]
        if kind in _OPTIONS:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, _OPTIONS[kind])
            operator.builtinOptions = getattr(schema, f"{_OPTIONS[kind]}T")()
        self._target.operators.append(operator)


def _copy_as(kind: type, original: Any) -> Any:
    entry = kind()
    vars(entry).update(vars(original))
    return entry


def _empty_subgraph() -> Any:
    graph = schema.SubGraphT()
    graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [], []
    return graph


def _builtin(name: str) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
    return code
