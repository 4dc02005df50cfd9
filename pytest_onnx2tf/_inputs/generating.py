"""Default inputs: seeded, signed and varied, within what the model can take."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from pytest_onnx2tf._inputs.domains import Domain, Domains
from pytest_onnx2tf._inputs.noise_levels import noise_levels
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.model import Array, Model, Sample, is_float

# The strength of fine noise and of patches, by sample: plain noise, something like a photograph, and a loud one.
_TEXTURES = ((1.0, 0.0), (0.15, 0.45), (1.0, 1.2))
_MOST_FACTORS = 8


class CannotGenerate(Exception):
    """The model has an input for which there are no default values."""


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
    for name, position in noise_levels(model.graph, shapes):
        for sample in samples:
            sample[name].flat[position] = 0
    return samples


def _draw(rng: np.random.Generator, domain: Domain, shape: Shape, real: bool, number: int) -> Array:
    if not math.prod(shape):
        return np.zeros(shape)
    if examples := [example for example in domain.examples if len(example) == math.prod(shape)]:
        return np.reshape(examples[number % len(examples)], shape)
    if domain.kind == "signed":
        return _signed(rng, shape, *_TEXTURES[number % len(_TEXTURES)])
    if domain.kind == "mask":
        if not shape:
            return np.array(1 - number % 2)
        # The first sample has no padding, so that every position counts at least once.
        lengths = rng.integers((shape[-1] + 1) // 2, max(shape[-1], 2), (*shape[:-1], 1)) if number else shape[-1]
        return np.broadcast_to(np.arange(shape[-1]) < lengths, shape)
    if real and domain.kind != "whole":
        return rng.uniform(domain.low, domain.high, shape)
    low = math.ceil(domain.low)
    high = max(low, math.floor(domain.high))
    if domain.kind == "factors":
        factors = rng.choice([max(low, -1), 1], shape)
        factors.flat[rng.integers(factors.size, size=_MOST_FACTORS)] *= rng.integers(2, 4, _MOST_FACTORS)
        return factors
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
