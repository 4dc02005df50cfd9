"""``--like``: read from an earlier TFLite file the interface that an app was written against."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx2tf_converter import convert
from onnx2tf_converter._for_plugin import declared_inputs, input_sizes, io_permutations, load_model
from pytest_onnx2tf._candidate import tflite_file
from pytest_onnx2tf._candidate.candidate import Candidate, open_tflite
from pytest_onnx2tf._candidate.naming import pair
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.layout import Permutation, channels_last, identity, layout_name
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import Port
from pytest_onnx2tf._text import shape_text
from pytest_onnx2tf._worker.client import Worker

_DYNAMIC = -1
_MAX_SEARCHED_RANK = 6
_QUANTIZE_FOR = {"int8": "int8", "uint8": "int8", "int16": "int16"}


@dataclass(frozen=True)
class OldInterface:
    """How to convert a model so that its file can take the old one's place."""

    old: Path
    model: Any
    """The model, with its inputs and outputs in the old file's order."""
    layouts: Mapping[str, Permutation]
    shapes: Mapping[str, Sequence[int | None]]
    real_dtypes: Mapping[str, str]
    """What the old file has for each float32 input and output."""
    integer_dtypes: Mapping[str, str]
    """The int64 ones that it has as int32."""

    @property
    def quantize(self) -> str | None:
        """The precision that the old file's dtypes call for."""
        return next((_QUANTIZE_FOR[dtype] for dtype in self.real_dtypes.values() if dtype in _QUANTIZE_FOR), None)

    def convert_keywords(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords of ``convert`` that were ``asked`` for, with this interface."""
        if self.quantize not in (None, asked.get("quantize")):
            raise UsageError(
                f"--like: {self.old} has quantized inputs or outputs, which need --quantize {self.quantize}."
            )
        dtypes = {**self.real_dtypes, **self.integer_dtypes}
        return {**asked, "io_layout": self.layouts, "input_shapes": self.shapes, "io_dtype": dtypes}

    @property
    def notes(self) -> list[str]:
        layouts = ", ".join(f"{name!r} is {layout_name(order)}" for name, order in self.layouts.items())
        notes = [f"The order, dtypes and layouts are those of {self.old}: {layouts}."]
        if self.quantize is not None:
            notes.append("The scales and zero points are new, so the app must read them from the file.")
        return notes


def read_interface(old: Path, source: Any, stated: Any, shapes: Mapping[str, Any]) -> OldInterface:
    """``stated`` is an ``io_layout``, and outranks the file. So do ``shapes``."""
    with Worker(Options.timeout) as worker:
        file = _OldFile(old, open_tflite(worker, old), stated)
    graph = load_model(source, weights=False).graph
    declared = declared_inputs(graph)
    sizes = input_sizes([info for info in graph.input if info.name in declared], shapes)
    own_inputs = [
        Port(name, tuple(_DYNAMIC if size is None else size for size in sizes[name]), str(spec.dtype))
        for name, spec in declared.items()
    ]
    inputs = file.match("input", own_inputs, file.candidate.facts.inputs, file.candidate.input_aliases)
    fixed = {match.own.name: match.sizes for match in inputs}
    # Declared output shapes are often symbolic or stale. A conversion works out the true ones.
    own_outputs = tflite_file.facts(convert(source, input_shapes=fixed).tflite).outputs
    outputs = file.match("output", own_outputs, file.candidate.facts.outputs, file.candidate.output_aliases)

    matches = [*inputs, *outputs]
    if isinstance(stated, Mapping):
        io_permutations(stated, {match.own.name: len(match.perm) for match in matches})  # It refuses unknown names.
    for match in matches:
        file.check_dtype(match)
    order = [[match.own.name for match in side] for side in (inputs, outputs)]
    is_in_order = order == [list(declared), [port.name for port in own_outputs]]
    return OldInterface(
        old,
        source if is_in_order else _reordered(source, *order),
        {match.own.name: match.perm for match in matches},
        fixed,
        {match.own.name: match.old.dtype for match in matches if match.own.dtype == "float32"},
        {match.own.name: "int32" for match in matches if (match.own.dtype, match.old.dtype) == ("int64", "int32")},
    )


@dataclass(frozen=True)
class _Match:
    """An input or output of the model, and the old file's, which holds ``own.transpose(perm)``."""

    own: Port
    old: Port
    perm: Permutation

    @property
    def sizes(self) -> list[int | None]:
        """The model's sizes, and the old file's where the model leaves them open."""
        theirs = [self.old.shape[self.perm.index(axis)] for axis in range(len(self.perm))]
        known = [old if own == _DYNAMIC else own for own, old in zip(self.own.shape, theirs)]
        return [None if size == _DYNAMIC else size for size in known]


@dataclass(frozen=True)
class _OldFile:
    path: Path
    candidate: Candidate
    stated: Any

    def match(self, side: str, own: Sequence[Port], old: Sequence[Port], aliases: Sequence[str | None]) -> list[_Match]:
        """In the old file's order."""
        if len(own) != len(old):
            theirs, ours = (", ".join(repr(port.name) for port in ports) for ports in (old, own))
            raise UsageError(f"--like: the {side}s of {self.path} are {theirs}, and the model's are {ours}.")
        by_name = {port.name: port for port in own}
        pairing = pair(list(by_name), [port.name for port in old], aliases)
        positions = dict(pairing.positions)
        if pairing.method == "in order":
            positions |= self._by_shape(side, [by_name[name] for name in pairing.guessed], old, positions)
        ordered = sorted(positions, key=positions.__getitem__)
        return [_Match(by_name[name], port, self._layout(by_name[name], port)) for name, port in zip(ordered, old)]

    def _by_shape(
        self, side: str, unnamed: Sequence[Port], old: Sequence[Port], positions: Mapping[str, int]
    ) -> dict[str, int]:
        """TensorFlow's converter renames and reorders, so the order says nothing."""
        free = [positions[port.name] for port in unnamed]
        fitting = {port.name: [place for place in free if _layouts(port, old[place])] for port in unnamed}
        found: dict[str, int] = {}
        for name in sorted(fitting, key=lambda name: len(fitting[name])):
            left = [place for place in fitting[name] if place not in found.values()]
            if len(left) != 1:
                raise UsageError(
                    f"--like: neither names nor shapes tell which {side} of {self.path} is {name!r}. "
                    f"Give the model's {side}s the file's names: {', '.join(repr(old[place].name) for place in free)}."
                )
            found[name] = left[0]
        return found

    def _layout(self, own: Port, old: Port) -> Permutation:
        stated = self._stated(own)
        recorded = (self.candidate.layouts or {}).get(own.name)
        if stated is not None and len(stated) == len(old.shape):
            return stated
        fitting = [recorded] if recorded is not None and _fits(own, old, recorded) else _layouts(own, old)
        if len(fitting) == 1:
            return fitting[0]
        shapes = f"{own.name!r} is {shape_text(own.shape)} in the model and {shape_text(old.shape)} in {self.path}"
        if not fitting:
            raise UsageError(f"--like: {shapes}, which fits no layout. Is it a file of this model?")
        raise UsageError(
            f"--like: {shapes}, which fits more than one layout. "
            f"Say which with --io-layout {own.name}=onnx or {own.name}=channels_last."
        )

    def _stated(self, own: Port) -> Permutation | None:
        rank = len(own.shape)
        if isinstance(self.stated, str):
            return io_permutations(self.stated, {own.name: rank})[own.name]
        if own.name not in (self.stated or {}):
            return None
        return io_permutations({own.name: self.stated[own.name]}, {own.name: rank})[own.name]

    def check_dtype(self, match: _Match) -> None:
        own, old = match.own.dtype, match.old.dtype
        is_quantized = own == "float32" and old in _QUANTIZE_FOR and match.old.scale is not None
        if own != old and not is_quantized and (own, old) != ("int64", "int32"):
            raise UsageError(
                f"--like: {match.own.name!r} is {own} in the model and {old} in {self.path}, and a conversion makes no "
                f"such change. Export the model with that dtype, or give another of the old files."
            )


def _fits(own: Port, old: Port, perm: Permutation) -> bool:
    if not len(own.shape) == len(old.shape) == len(perm):
        return False
    return all(_DYNAMIC in (own.shape[axis], size) or own.shape[axis] == size for axis, size in zip(perm, old.shape))


def _layouts(own: Port, old: Port) -> list[Permutation]:
    """The layouts that fit and differ in memory: of the two usual ones, or if neither fits, of all."""
    rank = len(own.shape)
    fitting = [perm for perm in (identity(rank), channels_last(rank)) if _fits(own, old, perm)]
    if not fitting and 2 < rank <= _MAX_SEARCHED_RANK:
        fitting = [perm for perm in itertools.permutations(range(rank)) if _fits(own, old, perm)]
    # A size that the model fixes is fixed in any file of it, unless the converter lost track.
    exact = [
        perm for perm in fitting if all(own.shape[axis] in (_DYNAMIC, size) for axis, size in zip(perm, old.shape))
    ]
    distinct: dict[Permutation, Permutation] = {}
    for perm in exact or fitting:
        distinct.setdefault(tuple(axis for axis in perm if own.shape[axis] != 1), perm)
    return list(distinct.values())


def _reordered(source: Any, inputs: list[str], outputs: list[str]) -> Any:
    model = load_model(source)
    # Old models list their weights as inputs too.
    model.graph.input.sort(key=lambda info: inputs.index(info.name) if info.name in inputs else len(inputs))
    model.graph.output.sort(key=lambda info: outputs.index(info.name))
    return model
