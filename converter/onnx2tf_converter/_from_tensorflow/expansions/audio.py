"""The audio front end of TensorFlow's keyword spotters."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow.expansions.common import Tensor, known
from onnx2tf_converter._tf import tf


def AudioSpectrogram(samples: Tensor, *, window_size: int, stride: int, magnitude_squared: bool) -> Tensor:
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size) / window_size)
    frames = tf.signal.frame(tf.transpose(samples), window_size, stride) * window
    spectrum = tf.signal.rfft(frames, [1 << (window_size - 1).bit_length()])
    power = tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2
    return power if magnitude_squared else tf.sqrt(power)


def _mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


def Mfcc(
    power: Tensor,
    sample_rate: Tensor,
    *,
    lower_frequency_limit: float,
    upper_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Tensor:
    if power.shape[-1] is None:
        raise ConversionError("the number of its frequencies is unknown", hint="Set it with tf.ensure_shape.")
    bins, bands = np.arange(power.shape[-1])[:, None], filterbank_channel_count
    bin_width = known(sample_rate, "sample rate") / 2 / (len(bins) - 1)
    edges, band_width = np.linspace(_mel(lower_frequency_limit), _mel(upper_frequency_limit), bands + 2, retstep=True)
    triangles = np.maximum(1 - np.abs(_mel(bins * bin_width) - edges[1:-1]) / band_width, 0)
    used = (bins >= int(1.5 + lower_frequency_limit / bin_width)) & (bins <= int(upper_frequency_limit / bin_width))
    energies = tf.sqrt(power) @ np.where(used, triangles, 0).astype(np.float32)
    cosines = np.cos(np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands)
    return tf.math.log(tf.maximum(energies, 1e-12)) @ (cosines * np.sqrt(2 / bands)).astype(np.float32)
