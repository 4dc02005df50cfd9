"""Default inputs: seeded, signed and varied, at sizes that the model is likely to accept."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pytest_onnx2tf._inputs.domains import Domain, Domains
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.model import Array, Declaration, Dimension, Model, Sample, is_float

# Sizes for the first, the second and any further unknown dimension. They differ, so that swapped axes show, and
# divide by 32, as strided networks need. Models with a hidden constraint find theirs further down.
_IMAGE_SIZES = ((64, 96, 32), (48, 96, 32), (32, 64, 96), (224, 224, 224), (256, 256, 256))
_SEQUENCE_SIZES = ((24, 10, 6), (64, 32, 16), (512, 256, 128), (4096, 80, 40))
_EQUAL_SIZES = tuple((size,) * 3 for size in (32, 28, 8, 128, 640, 3, 2, 1))
# The strength of fine noise and of patches, by sample: plain noise, something like a photograph, and a loud one.
_TEXTURES = ((1.0, 0.0), (0.15, 0.45), (1.0, 1.2))
_MOST_ELEMENTS = 1 << 24
_UNKNOWN_RANK: tuple[Dimension, ...] = (None, None)


class CannotGenerate(Exception):
    """The model has an input for which there are no default values."""


def shape_choices(
    specs: Mapping[str, Declaration], fixed: Mapping[str, Sequence[int]]
) -> Iterator[list[dict[str, Shape]]]:
    """Yield sets of input shapes to try in turn: each with a batch of 1, then other sizes if any are free.

    ``fixed`` holds sizes that are settled, with -1 for those that are not.
    """
    dims = _settled(specs, fixed)
    spatial = any(len(sizes) >= 4 for sizes in dims.values())
    ladder = (*_IMAGE_SIZES, *_EQUAL_SIZES) if spatial else (*_SEQUENCE_SIZES, *_EQUAL_SIZES)
    seen: list[dict[str, Shape]] = []
    for late_batch in (False, True):
        for sizes in ladder:
            first = _shapes(dims, 1, sizes, late_batch)
            if first not in seen and (not seen or max(map(math.prod, first.values())) <= _MOST_ELEMENTS):
                seen.append(first)
                longer = (sizes[0], *(2 * size for size in sizes[1:])) if spatial else [s + s // 2 for s in sizes]
                others = (_shapes(dims, batch, s, late_batch) for batch, s in ((2, longer), (2, sizes), (1, longer)))
                yield [first, *(s for s in _distinct(others) if s != first)]


def _distinct(shape_sets: Iterator[dict[str, Shape]]) -> list[dict[str, Shape]]:
    return list({tuple(shapes.values()): shapes for shapes in shape_sets}.values())


def _settled(specs: Mapping[str, Declaration], fixed: Mapping[str, Sequence[int]]) -> dict[str, list[Dimension]]:
    """The declared dimensions, with the fixed sizes put in, also wherever their symbols recur."""
    dims: dict[str, list[Dimension]] = {}
    symbols: dict[Dimension, int] = {}
    for name, spec in specs.items():
        sizes = fixed.get(name)
        dims[name] = list(spec.dims if spec.dims is not None else [None] * len(sizes or _UNKNOWN_RANK))
        for axis, (dim, size) in enumerate(zip(dims[name], sizes or ())):
            if size >= 0 and not isinstance(dim, int):
                dims[name][axis] = size
                symbols |= {dim: size} if dim else {}
    return {name: [symbols.get(dim, dim) for dim in sizes] for name, sizes in dims.items()}


def _shapes(
    dims: Mapping[str, Sequence[Dimension]], batch: int, sizes: Sequence[int], late_batch: bool
) -> dict[str, Shape]:
    """With ``late_batch``, an unknown inner axis of a later input is the batch, as in a recurrent state."""
    symbols: dict[Dimension, int] = {sizes_[0]: batch for sizes_ in dims.values() if len(sizes_) > 1 and sizes_[0]}
    batched = any(len(declared) > 1 and not isinstance(declared[0], int) for declared in dims.values())
    shapes = {}
    for number, (name, declared) in enumerate(dims.items()):
        shape, unknowns = [], 0
        for axis, dim in enumerate(declared):
            if not isinstance(dim, int):
                leading = axis == 0 and (len(declared) > 1 or (batched and dim is None))
                is_batch = leading or (late_batch and number > 0 and axis < len(declared) - 1)
                size = batch if is_batch else sizes[min(unknowns, len(sizes) - 1)]
                unknowns += not is_batch
                dim = size if dim is None else symbols.setdefault(dim, size)
            shape.append(dim)
        shapes[name] = tuple(shape)
    return shapes


def generate(
    model: Model,
    shapes: Mapping[str, Shape],
    seed: int,
    numbers: Sequence[int],
    ranges: Mapping[str, tuple[float, float]],
) -> list[Sample]:
    """Draw one sample for each of ``numbers``. ``ranges`` confines the real inputs that it names."""
    samples: list[Sample] = [{} for _ in numbers]
    domains = Domains(model.graph, shapes)
    for name, spec in model.inputs.items():
        if spec.dtype is None or spec.dtype.kind in "OSUc":
            raise CannotGenerate(f"There are no default values for the input {name!r}, which is no tensor of numbers.")
        domain = domains.of(spec)
        for sample, number in zip(samples, numbers):
            rng = np.random.default_rng([seed, number, zlib.crc32(name.encode())])
            values = _draw(rng, domain, shapes[name], is_float(spec.dtype), number)
            if name in ranges and domain.kind == "signed":
                low, high = ranges[name]
                values = np.clip((low + high) / 2 + values * (high - low) / 6, low, high)
            sample[name] = np.asarray(values).astype(spec.dtype, order="C")
    return samples


def _draw(rng: np.random.Generator, domain: Domain, shape: Shape, real: bool, number: int) -> Array:
    if not math.prod(shape):
        return np.zeros(shape)
    if domain.kind == "signed":
        return _signed(rng, shape, *_TEXTURES[number % len(_TEXTURES)])
    if domain.kind == "mask":
        if not shape:
            return np.array(1 - number % 2)
        # The first sample has no padding, so that every position counts at least once.
        lengths = rng.integers((shape[-1] + 1) // 2, max(shape[-1], 2), (*shape[:-1], 1)) if number else shape[-1]
        return np.broadcast_to(np.arange(shape[-1]) < lengths, shape)
    if real:
        return rng.uniform(domain.low, domain.high, shape)
    low, high = int(domain.low), int(domain.high)
    if domain.kind == "length":
        lengths = rng.integers(max(low, high // 2), high, shape, endpoint=True)
        lengths.flat[0] = high  # A batch is padded to its longest member.
        return lengths
    return _covering(rng, low, high, shape, number)


def _covering(rng: np.random.Generator, low: int, high: int, shape: Shape, number: int) -> Array:
    """Integers from every part of the range, its two ends among them."""
    count, span = math.prod(shape), high - low + 1
    if count < 3:
        return low + (np.arange(count).reshape(shape) + span - 1 - number * max(1, span // 3)) % span
    values = low + ((np.arange(count) + rng.random(count)) * span / count).astype(np.int64)
    values[0], values[-1] = low, high
    return rng.permutation(values).reshape(shape)


def _signed(rng: np.random.Generator, shape: Shape, grain: float, patches: float) -> Array:
    """Noise, with patches at several scales. Pooling averages fine noise away, so deep layers barely see it."""
    total = grain * rng.standard_normal(shape, np.float32)
    for patch in (4, 16, 256) if patches else ():
        steps = [patch if size > 4 else 1 for size in shape]
        coarse = rng.standard_normal([-(-size // step) for size, step in zip(shape, steps)], np.float32)
        total += patches * coarse[np.ix_(*(np.arange(size) // step for size, step in zip(shape, steps)))]
    return total
