"""How far a quantized file is from the float graph, on the examples that calibration kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._graph import Array
from onnx2tf_converter._quantize.calibration import Example
from onnx2tf_converter._quantize.running import LoadedFile, RunFailure


def decibels(signal: float, noise: float) -> float:
    if noise <= 0:
        return math.inf
    return 10 * math.log10(signal / noise) if 0 < signal / noise < math.inf else -math.inf


@dataclass
class OutputError:
    """Sums over the examples. Of whole numbers, each is a signal of 1 and each wrong one a noise of 1."""

    is_real: bool
    count: int = 0
    signal: float = 0.0
    noise: float = 0.0
    unpaired: float = 0.0
    """The signal of the examples on which the size differs, as it may where it depends on the data."""
    size_error: int = 0
    """How many elements those have too many or too few."""
    by_axis: dict[tuple[int, int], Array] = field(default_factory=dict)
    """By an axis and its size: the signal and the noise of each of its entries."""
    by_example: list[Array] = field(default_factory=list)
    """The signal and the noise of each, for real numbers."""

    @property
    def standard_error(self) -> float:
        """In decibels: how far the SNR would move with as many other examples."""
        count = len(self.by_example)
        if count < 2 or not 0 < self.noise < math.inf or not self.signal:
            return 0.0
        signals, noises = np.transpose(self.by_example)
        variance = np.square(noises / self.noise - signals / self.signal).sum() * count / (count - 1)
        return 10 / math.log(10) * math.sqrt(variance)

    @property
    def snr(self) -> float:
        return decibels(self.signal, self.noise)

    def add(self, expected: Array, actual: Array, by_axis: bool) -> None:
        self.count += expected.size
        if expected.shape != actual.shape:
            self.size_error += abs(expected.size - actual.size)
            self.unpaired += np.square(expected[np.isfinite(expected)], dtype=np.float64).sum()
            return
        if not self.is_real:
            self.signal, self.noise = self.signal + expected.size, self.noise + np.count_nonzero(expected != actual)
            return
        finite = np.isfinite(expected)
        wanted = np.where(finite, expected, 0).astype(np.float64)
        errors = np.nan_to_num(np.where(finite, actual - wanted, 0), nan=1e30, posinf=1e30, neginf=1e30)
        energies = np.square([wanted, errors])
        self.signal, self.noise = self.signal + energies[0].sum(), self.noise + energies[1].sum()
        self.by_example.append(energies.reshape(2, -1).sum(1))
        for axis, size in enumerate(expected.shape if by_axis else ()):
            sums = energies.sum(tuple(other + 1 for other in range(expected.ndim) if other != axis))
            self.by_axis[axis, size] = self.by_axis.get((axis, size), 0) + sums


def measure(tflite: bytes, examples: Sequence[Example], *, by_axis: bool = False) -> list[OutputError]:
    errors = [OutputError(output.dtype.kind == "f") for output in examples[0].outputs]
    try:
        file = LoadedFile(tflite)
        for example in examples:
            for error, expected, actual in zip(errors, example.outputs, file.run(example.sample)):
                error.add(expected, actual, by_axis)
    except RunFailure as failure:
        raise ConversionError(
            "LiteRT runs the model in float32, and fails once it is quantized",
            hint=f"Name {'it' if failure.node else 'some layers'} in keep_float, or try another precision.",
            node=failure.node,
            op_type=failure.operator,
        ) from failure
    return errors


def lowest_snr(errors: Sequence[OutputError], caution: float = 0) -> float:
    """Over the real outputs that are not all zeros, each less `caution` standard errors.

    A result of another size counts as lost.
    """
    snrs = (
        decibels(error.signal + error.unpaired, error.noise + error.unpaired) - caution * error.standard_error
        for error in errors
        if error.is_real and error.signal + error.unpaired
    )
    return min(snrs, default=math.inf)


def relative_noise(errors: Sequence[OutputError]) -> float:
    """Summed over the outputs, so that each counts alike whatever its magnitude."""
    paired = sum(error.noise / error.signal for error in errors if error.signal)
    return paired + sum((error.size_error / error.count) ** 2 for error in errors if error.count)
