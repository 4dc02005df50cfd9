"""Fourier transforms, against NumPy's; windows and mel filters."""

import numpy as np
import pytest

from converting import Graph, normal

both_sizes = pytest.mark.parametrize("dynamic", [(), [0, 1]], ids=["fixed", "dynamic"])


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_pairs(z):
    return np.float32(np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None])


@both_sizes
@pytest.mark.parametrize(("size", "length"), [(2, None), (10, 7), (10, 16), (400, None), (131, None)])
@pytest.mark.parametrize(
    ("transform", "parts"), [("fft", 1), ("fft", 2), ("rfft", 1), ("ifft", 1), ("ifft", 2), ("irfft", 2)]
)
def test_dft(transform, parts, size, length, dynamic):
    g = Graph()
    data = normal(2, size, 3, parts)
    y = g.DFT(g.input(data, dynamic), length, 1, inverse=int("i" in transform), onesided=int("r" in transform))
    g.check(y, expected=[as_pairs(getattr(np.fft, transform)(as_complex(data), length, axis=1))])


@pytest.mark.parametrize("opset", [17, 20])
def test_default_axis_and_run_time_length(opset):
    g = Graph(opset)
    g.check(g.DFT(g.input(normal(2, 4, 6, 1)), g.input(8)))


@both_sizes
def test_a_long_signal_makes_a_small_file(dynamic):
    g = Graph()
    data = normal(1, 48_000, 1)
    conversion = g.check(g.DFT(g.input(data, dynamic)), expected=[as_pairs(np.fft.fft(data[..., 0]))])
    assert len(conversion.tflite) < 50_000


@both_sizes
@pytest.mark.parametrize(("length", "step", "parts"), [(16, 5, 1), (16, 5, 2), (400, 160, 1), (2048, 512, 1)])
def test_stft(length, step, parts, dynamic):
    g = Graph()
    data, window = normal(2, 3 * length + 1, parts), normal(length)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(data), length, 1)[:, ::step]
    spectrum = (np.fft.rfft if parts == 1 else np.fft.fft)(frames * window)
    y = g.STFT(g.input(data, dynamic), step, window, onesided=int(parts == 1))
    assert len(g.check(y, expected=[as_pairs(spectrum)]).tflite) < 100_000


def test_stft_with_run_time_parameters():
    g = Graph()
    g.check(g.STFT(g.input(normal(2, 50, 1)), g.input(3), None, g.input(12)))


@pytest.mark.parametrize("op_type", ["BlackmanWindow", "HammingWindow", "HannWindow"])
def test_windows(op_type):
    g = Graph()
    g.check(getattr(g, op_type)(g.input(9)), getattr(g, op_type)(12, periodic=0))


@pytest.mark.parametrize("parameters", [(8, 16, 8192, 0.0, 4096.0), (80, 400, 16000, 20.0, 7600.0)])
def test_mel_weight_matrix(parameters):
    g = Graph()
    conversion = g.check(g.MelWeightMatrix(*parameters), g.MelWeightMatrix(g.input(parameters[0]), *parameters[1:]))
    assert ["MelWeightMatrix" in note for note in conversion.notes] == [True]
