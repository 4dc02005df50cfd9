"""Which of the candidate's inputs and outputs is which of the model's, and in what layout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._candidate.naming import Pairing, pair
from pytest_onnx2tf._candidate.precision import Storage
from pytest_onnx2tf._options.layout import IoLayout, Permutation, channels_last, identity, layout_name
from pytest_onnx2tf._record.record import Outcome, Port, Shape
from pytest_onnx2tf._source.model import Array, Declaration, Dimension, Model, Sample, is_float
from pytest_onnx2tf._text import shape_text


class InterfaceMismatch(Exception):
    """The candidate cannot be given the model's inputs."""

    def __init__(self, message: str, outcome: Outcome = "mismatch") -> None:
        super().__init__(message)
        self.outcome = outcome


def unpermuted(array: Array, perm: Permutation) -> Array:
    """Undo ``transpose(perm)``."""
    return array.transpose(np.argsort(perm)) if len(perm) == array.ndim and perm != identity(len(perm)) else array


@dataclass(frozen=True)
class Link:
    """A model's input or output, and the port that stands for it. The file holds ``array.transpose(perm)``."""

    spec: Declaration
    port: Port
    position: int
    perm: Permutation = ()
    stated: bool = False
    """Someone has said what the layout is: the user, the file or the converter."""
    other: Permutation | None = None
    """A second layout that fits the shapes just as well."""
    either: bool = False
    """The user accepts that one too."""
    inner: Port | None = None
    """What a float input becomes, if the file quantizes it first thing."""

    def flipped(self) -> Link:
        return self if self.other is None else replace(self, perm=self.other, other=self.perm)

    @property
    def quantized(self) -> bool:
        """The model has real numbers here, and the file has integers that stand for them."""
        return self.port.scale is not None and self.spec.dtype is not None and is_float(self.spec.dtype)

    @property
    def grid(self) -> Port | None:
        """The integers in which the file holds this input's real numbers, if it does."""
        if self.quantized:
            return self.port
        return self.inner if self.inner and self.inner.scale else None

    def to_file(self, array: Array) -> Array:
        """Lay out, quantize and cast an input as the file wants it."""
        if array.ndim == 0 and self.port.shape == (1,):
            array = array.reshape(1)
        elif array.ndim == len(self.perm):
            array = array.transpose(self.perm)
        if self.spec.dims is not None and not _fits(array.shape, self.port.shape):
            raise InterfaceMismatch(
                f"The file takes {self.spec.name!r} as {shape_text(self.port.shape)}, so it cannot be given "
                f"{shape_text(array.shape)}.",
                "runtime_error",
            )
        if self.quantized:
            limits = np.iinfo(self.port.dtype)
            array = np.clip(np.rint(array / np.float32(self.port.scale)) + self.port.zero_point, limits.min, limits.max)
        if array.dtype.kind in "OSU":
            return array
        cast = array.astype(self.port.dtype, order="C", copy=False)
        if cast.dtype != array.dtype and not is_float(cast.dtype) and not np.array_equal(cast, array):
            raise InterfaceMismatch(
                f"The file takes {self.spec.name!r} as {cast.dtype}, which cannot hold its {array.dtype} values."
            )
        return cast

    def from_file(self, array: Array, rank: int) -> Array:
        """Bring an output to real numbers in the model's layout, where it has ``rank`` axes."""
        if self.quantized:
            array = dequantized(self.port, array)
        if rank == 0 and array.shape == (1,) and not self.stated:
            return array.reshape(())  # Several converters cannot write a scalar.
        return unpermuted(array, self.perm)


def _fits(sizes: Sequence[Dimension], declared: Sequence[int]) -> bool:
    clashes = (isinstance(size, int) and wanted not in (-1, size) for size, wanted in zip(sizes, declared))
    return len(sizes) == len(declared) and not any(clashes)


def _could_hold(port: Port, spec: Declaration, shape: Shape) -> bool:
    """Whether a port of that ``shape`` fits a value of the model, in either layout."""
    dtype, sizes = spec.dtype, spec.dims
    holds_reals = port.scale is not None or "float" in port.dtype
    if dtype is not None and is_float(dtype) != holds_reals and port.dtype != dtype.name:
        return False
    return sizes is None or (not sizes and shape == (1,)) or bool(list(_fitting(sizes, shape)))


def real_range(port: Port) -> tuple[float, float]:
    """What a quantized port can hold."""
    limits = np.iinfo(port.dtype)
    low, high = dequantized(port, np.array([limits.min, limits.max]))
    return float(low), float(high)


def dequantized(port: Port, array: Array) -> Array:
    """The real numbers that a tensor stands for, in float32."""
    return (array.astype(np.float32) - (port.zero_point or 0)) * np.float32(port.scale or 1)


class Binding:
    """The links between a model and a candidate. Shapes decide a layout only where nobody has stated it."""

    def __init__(self, model: Model, candidate: Candidate, declared: IoLayout, samples: Sequence[Sample]) -> None:
        self._model, self._candidate, self._declared = model, candidate, declared
        ports, specs = candidate.facts.inputs, model.inputs
        self._input_pairing = _paired(specs, ports, candidate.input_aliases)
        self._output_pairing = _paired(model.outputs, candidate.facts.outputs, candidate.output_aliases)
        inputs = _links(specs, ports, self._input_pairing)
        if len(inputs) < len(ports):
            theirs = ", ".join(repr(port.name) for port in ports)
            raise InterfaceMismatch(f"The file's inputs are {theirs}; the model's are {', '.join(map(repr, specs))}.")
        inputs = [replace(link, inner=candidate.inner_ports.get(link.position)) for link in inputs]
        dims = [_best_known_sizes(link, samples) for link in inputs]
        self.inputs, self._inputs_last = self._laid_out(inputs, dims, [link.port.shape for link in inputs], None)
        for link in self.inputs:
            self._check_input(link)

    def outputs(self, expected: Mapping[str, Declaration], actual: Sequence[Array]) -> list[Link]:
        """The outputs' links. They follow from one run, since declared output shapes are often stale."""
        ports = self._candidate.facts.outputs
        self._output_pairing = self._output_pairing.by_shape(
            lambda name, at: _could_hold(ports[at], expected[name], actual[at].shape)
        )
        links = _links(self._model.outputs, ports, self._output_pairing)
        dims = [expected[link.spec.name].dims for link in links]
        shapes = [actual[link.position].shape for link in links]
        return self._laid_out(links, dims, shapes, self._inputs_last, outputs=True)[0]

    def state_kept_inside(self, feedback: Mapping[str, str]) -> list[str]:
        """The model's outputs that only feed its next step, where the file has variables in their place."""
        outputs, inputs = self._output_pairing.positions, self._input_pairing.positions
        absent = [output for output, to in feedback.items() if output not in outputs and to not in inputs]
        return absent if self._candidate.stateful and outputs else []

    @property
    def output_storages(self) -> dict[str, Storage]:
        """How coarsely the file computes each of the model's outputs."""
        storages = self._candidate.output_precisions
        return {name: storages[position] for name, position in self._output_pairing.positions.items() if storages}

    @property
    def notes(self) -> list[str]:
        """What there is to say about the pairing so far."""
        model, inputs, outputs = self._model, self._input_pairing, self._output_pairing
        ports = self._candidate.facts.outputs
        notes = [
            f"The file's {side} have other names than the model's, so they are paired {pairing.method}."
            for side, pairing in (("inputs", inputs), ("outputs", outputs))
            if pairing.guessed
        ]
        notes += [f"The file has no input {name!r}." for name in model.inputs if name not in inputs.positions]
        if len(outputs.positions) == len(model.outputs):
            notes += [
                f"The file's output {port.name!r} is not in the model, so it is not checked."
                for position, port in enumerate(ports)
                if position not in outputs.positions.values()
            ]
        return notes

    def _check_input(self, link: Link) -> None:
        dims, shape = link.spec.dims, link.port.shape
        if dims is None or (dims == () and shape == (1,) and not link.stated):
            return
        if len(dims) != len(link.perm) or not _fits([dims[axis] for axis in link.perm], shape):
            layout = f"the {layout_name(link.perm)} layout" if link.stated else "either layout"
            raise InterfaceMismatch(
                f"The input {link.spec.name!r} is {link.spec.shape_text} in the model and {shape_text(shape)} in the "
                f"file, which does not fit {layout}. If the file is meant to be so, say so with io_layout."
            )

    def _stated(self, name: str, rank: int) -> Permutation | None:
        recorded = (self._candidate.layouts or {}).get(name)
        claims = (
            self._declared.permutation(name, rank),
            recorded,
            self._candidate.artifact.layout.permutation(name, rank),
        )
        return next((perm for perm in claims if perm is not None), None)

    def _laid_out(
        self,
        links: Sequence[Link],
        dims: Sequence[Sequence[Dimension] | None],
        shapes: Sequence[Sequence[int]],
        inputs_last: bool | None,
        *,
        outputs: bool = False,
    ) -> tuple[list[Link], bool | None]:
        """Give each link its layout. Also say whether the unambiguous ones are channels-last, if there are any."""
        placed, evidence = [], set()
        for link, sizes, shape in zip(links, dims, shapes):
            rank = len(shape if sizes is None else sizes)
            either, stated = self._declared.accepts_either(link.spec.name), self._stated(link.spec.name, rank)
            # With inputs as in ONNX, a permuted output is a leftover transpose.
            follows_inputs = rank > 3 if inputs_last is None else inputs_last
            if stated is not None:
                perms = [stated]
            elif sizes is None or (outputs and not either and not follows_inputs):
                perms = [identity(rank)]
            else:
                perms = list(_fitting(sizes, shape))
            perm = perms[0] if perms else identity(rank)
            is_permuted = perm != identity(rank)
            # Converters leave many tensors of rank 3 alone, so one in ONNX's layout says nothing of the others.
            if len(perms) == 1 and len(_layouts(sizes or ())) == 2 and (rank > 3 or is_permuted):
                evidence.add(is_permuted)
            other = perms[1] if len(perms) > 1 else None
            placed.append(replace(link, perm=perm, stated=stated is not None, other=other, either=either))
        last = any(evidence) if evidence else inputs_last
        return [link.flipped() if last else link for link in placed], last


def _paired(specs: Mapping[str, Declaration], ports: Sequence[Port], aliases: Sequence[str | None]) -> Pairing:
    """By what both sides declare."""
    return pair(list(specs), [port.name for port in ports], aliases).by_shape(
        lambda name, at: _could_hold(ports[at], specs[name], ports[at].shape)
    )


def _links(specs: Mapping[str, Declaration], ports: Sequence[Port], pairing: Pairing) -> list[Link]:
    positions = pairing.positions
    return [Link(specs[name], ports[positions[name]], positions[name]) for name in specs if name in positions]


def _best_known_sizes(link: Link, samples: Sequence[Sample]) -> Sequence[Dimension] | None:
    """The first of the samples' sizes and the declared ones that fits just one layout, or else that fits at all."""
    shapes = [sample[link.spec.name].shape for sample in samples if link.spec.dtype is not None]
    known = [sizes for sizes in (*shapes, link.spec.dims) if sizes is not None]
    counts = [len(list(_fitting(sizes, link.port.shape))) for sizes in known]
    return next((known[counts.index(count)] for count in (1, 2) if count in counts), link.spec.dims)


def _layouts(sizes: Sequence[Dimension]) -> list[Permutation]:
    """``onnx``, and ``channels_last`` unless it is the very same array."""
    rank = len(sizes)
    same = rank < 3 or all(size == 1 for size in sizes[1:])
    return [identity(rank)] if same else [identity(rank), channels_last(rank)]


def _fitting(sizes: Sequence[Dimension], shape: Sequence[int]) -> Iterator[Permutation]:
    """The layouts that fit. One that fits by unknown sizes alone yields to one in which known sizes line up."""
    fits = {p: [sizes[axis] for axis in p] for p in _layouts(sizes) if _fits([sizes[axis] for axis in p], shape)}
    scores = {perm: sum(size == wanted for size, wanted in zip(moved, shape)) for perm, moved in fits.items()}
    return (perm for perm, score in scores.items() if score == max(scores.values()))


def feed(links: Sequence[Link], sample: Sample) -> list[Array]:
    """A sample as the file takes it."""
    return [link.to_file(sample[link.spec.name]) for link in sorted(links, key=lambda link: link.position)]
