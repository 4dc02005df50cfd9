"""Detection, signal, quantization, resizing and the rarer operators, each against TensorFlow itself."""

import itertools

import numpy as np
import pytest

from converting import assert_converts, normal
from onnx2tf_converter import ConversionError, from_tensorflow
from tensorflow_models import assert_imports, op_types, spec, tf

image, math, raw, signal, quantization = tf.image, tf.math, tf.raw_ops, tf.signal, tf.quantization
RANDOM = np.random.default_rng(0)
X, IMAGE, SOUND = normal(3, 4, 5), normal(2, 7, 9, 3), normal(2, 100)
COLOURS = RANDOM.random((2, 3, 4, 3), np.float32).round(1)
BOXES = RANDOM.uniform(-0.1, 1.1, (2, 20, 3, 4)).astype(np.float32)
SCORES = RANDOM.uniform(-0.5, 1, (2, 20, 3)).astype(np.float32)
ONE_CLASS = BOXES[0, :, 0], SCORES[0, :, 0]
CROPS = np.array([[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.3], [-0.2, 0.3, 0.7, 1.4]], np.float32)
IDS, SEGMENTS = np.array([4, 1, 4, 0, 1, 4], np.int32), np.array([0, 0, 2], np.int32)
WARPS = [[0.91, 0.23, -3.1, -0.27, 1.43, -2.2, 0, 0], [2.1, 0, -9.3, 0.13, 0.8, 1.1, 0.011, -0.02]]
FILL_MODES = ["CONSTANT", "REFLECT", "NEAREST", "WRAP"]
GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
BANDS = list(zip([(-1, 2), (-2, 1), (1, 2), (-2, -1)], ["RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"]))
KERNELS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]


def parts(*numbers):
    return [[math.real(z), math.imag(z)] for z in numbers]


def as_complex(x):
    return tf.complex(x, x[::-1] + 1)


def complex_arithmetic(x):
    z = as_complex(x)
    results = z * z[0] + 2j, z / z[1], tf.exp(z), tf.sqrt(z), tf.square(z), math.conj(z), tf.cast(x, tf.complex64) - z
    results += math.log(z), z**2, tf.einsum("abc,abd->acd", z, z * z)
    moved = tf.transpose(z, conjugate=True), signal.fftshift(z), tf.concat([z, -z], 1), tf.reduce_mean(z, 1)
    return parts(*results, *moved, tf.matmul(z, z, adjoint_b=True)), tf.abs(z), math.angle(z), tf.cast(z, tf.float32)


def mfcc(x):
    mel = tf.abs(signal.stft(x, 30, 10)) @ signal.linear_to_mel_weight_matrix(6, 17, 8000, 80, 3800)
    return signal.mfccs_from_log_mel_spectrograms(math.log(mel + 0.1))


def keyword_spotter(x):
    power = raw.AudioSpectrogram(input=tf.transpose(x), window_size=50, stride=20, magnitude_squared=True)
    return power, raw.Mfcc(spectrogram=power, sample_rate=16000, filterbank_channel_count=5, dct_coefficient_count=4)


def diagonals(x):
    fixed = tf.ensure_shape(x, X.shape)  # TensorFlow's own shape inference fails on set_diag otherwise.
    results = []
    for k, align in [(0, "RIGHT_LEFT"), (-1, "RIGHT_LEFT"), *BANDS]:
        band = tf.linalg.diag_part(x, k=k, padding_value=9, align=align)
        results += [band, tf.linalg.diag(band, k=k, align=align)]
        results.append(tf.linalg.set_diag(-fixed, tf.linalg.diag_part(fixed, k=k), k=k, align=align))
    return results


def running(function):
    flags = list(itertools.product([False, True], repeat=2))
    return lambda x: [function(x, axis, *chosen) for axis, chosen in zip((0, 1, -1, 1), flags)]


CASES = {
    "bicubic": (lambda x: [raw.ResizeBicubic(images=x, size=[15, 4], **grid) for grid in GRIDS], IMAGE),
    "area": (lambda x: [raw.ResizeArea(images=x, size=[3, 14], **grid) for grid in GRIDS[:2]], IMAGE),
    "kernels": (
        lambda x: [
            raw.ScaleAndTranslate(images=x, size=[4, 13], scale=[0.45, 1.3], translation=[0.7, -2], kernel_type=kernel)
            for kernel in KERNELS
        ],
        IMAGE,
    ),
    "resize": (
        lambda x: [
            image.resize(x, [3, 12], "lanczos3"),
            image.resize(x, tf.shape(x)[1:3] // 2, "bilinear", antialias=True),
            image.resize(tf.cast(x * x * 9, tf.uint8), [1, 5], "bicubic"),
        ],
        IMAGE,
    ),
    "crops": (
        lambda x, boxes: [
            image.crop_and_resize(x, boxes, [1, 0, 1], size, method, -3.0)
            for size, method in (([4, 5], "bilinear"), ([1, 6], "bilinear"), ([5, 3], "nearest"))
        ],
        IMAGE,
        CROPS,
    ),
    "warps": (
        lambda x: [
            raw.ImageProjectiveTransformV3(
                images=x, transforms=WARPS, output_shape=[9, 12], fill_value=2.0, interpolation=method, fill_mode=mode
            )
            for method, mode in zip(["BILINEAR", "BILINEAR", "NEAREST", "BILINEAR"], FILL_MODES)
        ],
        IMAGE,
    ),
    "lists_and_cases": (
        lambda x: [
            tf.TensorArray(tf.float32, 3).unstack(x).gather([2, 0]),
            tf.TensorArray(tf.float32, 3).unstack(x).concat(),
            [tf.switch_case(tf.size(x) - n, [lambda: x, lambda: -x, lambda: x[1:]]) for n in (60, 59, 70)],
        ],
        X,
    ),
    "suppression": (
        lambda boxes, scores: [
            raw.NonMaxSuppression(boxes=boxes, scores=scores, max_output_size=9, iou_threshold=0.2),
            raw.NonMaxSuppressionV2(boxes=boxes, scores=scores, max_output_size=30, iou_threshold=0.3),
            *raw.NonMaxSuppressionV4(
                boxes=boxes,
                scores=scores,
                max_output_size=25,
                iou_threshold=0.3,
                score_threshold=0.2,
                pad_to_max_output_size=True,
            ),
            image.non_max_suppression_overlaps(tf.abs(boxes @ tf.transpose(boxes[::-1])), scores, 7, 1.2),
        ],
        *ONE_CLASS,
    ),
    "soft_suppression": (
        lambda boxes, scores: [
            image.non_max_suppression_with_scores(boxes, scores, 18, 0.3, floor, sigma)
            for floor, sigma in ((0.1, 0.0), (0.1, 0.2), (-np.inf, 0.5), (2.0, 0.5), (0.0, scores[0] * 0))
        ],
        *ONE_CLASS,
    ),
    "combined_suppression": (
        lambda boxes, scores: [
            image.combined_non_max_suppression(boxes[:, :, :1], scores, 4, 10, 0.3),
            image.combined_non_max_suppression(boxes, scores, 30, 70, 0.2, 0.4, clip_boxes=False),
            image.combined_non_max_suppression(boxes, scores, 2, 9, 0.5, 0.9, pad_per_class=True),
        ],
        BOXES,
        SCORES,
    ),
    "real_transforms": (
        lambda x: parts(signal.rfft(x), signal.rfft(x, [8]), signal.rfft2d(x, [3, 4]), signal.rfft3d(x)),
        X,
    ),
    "complex_transforms": (lambda x: parts(*(f(as_complex(x)) for f in (signal.fft, signal.ifft2d, signal.fft3d))), X),
    "inverse_transforms": (
        lambda x: [*(signal.irfft(as_complex(x), n) for n in (None, [5], [9])), signal.irfft2d(signal.rfft2d(x))],
        X,
    ),
    "complex_arithmetic": (complex_arithmetic, X),
    "spectra": (lambda x: [mfcc(x), signal.inverse_stft(signal.stft(x, 32, 8), 32, 8), signal.idct(x)], SOUND),
    "keyword_spotter": (keyword_spotter, SOUND),
    "fake_quantization": (
        lambda x: [
            quantization.fake_quant_with_min_max_args(x, -1.0, 2.0),
            quantization.fake_quant_with_min_max_vars(x, 0.3, 1.0, 4, True),
            quantization.fake_quant_with_min_max_vars(x, -1.0, 1.1, 12),
            quantization.fake_quant_with_min_max_vars(x, 0.0, 0.0),
            quantization.fake_quant_with_min_max_vars(x, tf.reduce_min(x), tf.reduce_max(x)),
            quantization.fake_quant_with_min_max_vars_per_channel(x, [-1.0, 0, -2], [1.0, 0, -0.5], narrow_range=True),
            x + quantization.fake_quant_with_min_max_vars_per_channel(IMAGE[0], [-1.0, -3, -2], [1.0, 3, 1]),
        ],
        IMAGE,
    ),
    "quantize_and_dequantize": (
        lambda x: [
            quantization.quantize_and_dequantize_v2(x, -1.0, 2.0, range_given=True),
            quantization.quantize_and_dequantize_v2(x, 0.0, 2.0, False, 5, True, "HALF_UP"),
            raw.QuantizeAndDequantizeV3(input=x, input_min=[-1.0, -2], input_max=[1.0, 3], num_bits=8, axis=0),
            quantization.quantize_and_dequantize_v2(x, 0.0, 0.0, narrow_range=True),
            quantization.quantize_and_dequantize_v2(x, 0.0, 0.0, signed_input=False),
            raw.QuantizeAndDequantizeV3(input=x, input_min=-1.0, input_max=1.0, num_bits=6),
        ],
        IMAGE,
    ),
    "cumprod": (running(math.cumprod), X),
    "logsumexp": (running(math.cumulative_logsumexp), X),
    "diagonals": (diagonals, X),
    "more_diagonals": (
        lambda x: [
            tf.linalg.diag(x, k=1, num_cols=6, padding_value=2),
            tf.linalg.diag(x, num_rows=7),
            tf.linalg.tensor_diag_part(tf.linalg.tensor_diag(x[0])),
            raw.MatrixSetDiag(input=raw.MatrixDiag(diagonal=x) + 1, diagonal=x),
            tf.linalg.trace(x),
            tf.linalg.det(x[..., :4]),
            tf.eye(tf.shape(x)[0]),
        ],
        X,
    ),
    "windows": (
        lambda x: [
            tf.nn.lrn(x, 1, 2.0, 0.3, 0.75),
            tf.nn.lrn(x),
            tf.nn.depthwise_conv2d_backprop_input([2, 14, 18, 3], normal(3, 3, 3, 1), x, [1, 2, 2, 1], "SAME"),
            tf.compat.v1.nn.fused_batch_norm(x, X[0, 0, :3], X[0, 1, :3])[0],
            tf.nn.dilation2d(x, X[:2, :3, :3], [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
            tf.nn.erosion2d(x, X[:2, :2, :3], [1, 1, 2, 1], "VALID", "NHWC", [1] * 4),
            tf.nn.max_pool_with_argmax(x, 3, 2, "SAME"),
            tf.nn.max_pool_with_argmax(x, 2, 2, "VALID", include_batch_in_index=True),
            raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 2, 1, 1], padding="SAME"),
            raw.SpaceToBatch(input=x, paddings=[[1, 0], [0, 1]], block_size=2),
            raw.BatchToSpace(input=tf.concat([x, -x], 0), crops=[[1, 0], [0, 1]], block_size=2),
        ],
        IMAGE,
    ),
    "colours": (
        lambda x: [
            image.rgb_to_hsv(x),
            image.hsv_to_rgb(x),
            image.adjust_hue(x, -0.3),
            image.adjust_saturation(x, 1.7),
            image.adjust_contrast(x, 0.4),
        ],
        COLOURS,
    ),
    "arithmetic": (
        lambda x: [
            [f(tf.nn.relu(x), tf.abs(x[0])) for f in (math.xlogy, math.xlog1py, math.xdivy)],
            [tf.nn.l2_loss(x), math.reduce_euclidean_norm(x, 1), raw.Inv(x=x), tf.linalg.cross(x[..., :3], x[..., 2:])],
            [raw.ApproximateEqual(x=x, y=x * x, tolerance=0.2), raw.LinSpace(start=x[0, 0, 0], stop=2.0, num=4)],
            tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(-x), x),
            tf.nn.sparse_softmax_cross_entropy_with_logits(SEGMENTS, x[:, 0]),
        ],
        X,
    ),
    "shifts": (
        lambda x: [
            shift(tf.cast(x * 37 - 50, dtype), tf.cast(x, dtype))
            for shift in (tf.bitwise.left_shift, tf.bitwise.right_shift)
            for dtype in (tf.int32, tf.uint8, tf.int64)
        ],
        IDS,
    ),
    "searches": (
        lambda x: [
            [tf.searchsorted(tf.sort(x[0]), x[0] * tf.sign(x[1]), side, tf.int64) for side in ("left", "right")],
            [raw.Bucketize(input=x, boundaries=[-1, 0, 0.5]), math.in_top_k(SEGMENTS, x[:, 0], 2)],
            raw.TensorStridedSliceUpdate(input=x, begin=[0, 3], end=[2, 0], strides=[1, -2], value=-x[1:, :2]),
            tf.histogram_fixed_width(x, [-1.0, 1.5], 6),
            [raw.NthElement(input=x, n=1), tf.reverse_sequence(x, [1, 3, 0, 2, 3], 0, 2)],
        ],
        X,
    ),
    "counts": (
        lambda x: [
            [
                tf.unique(x),
                tf.unique_with_counts(tf.cast(x, tf.float32), tf.int64),
                math.invert_permutation(tf.argsort(x)),
            ],
            [math.bincount(x), math.bincount(x, tf.cast(x, tf.float32), maxlength=3), tf.unravel_index(x, [2, 3])],
            math.bincount(tf.reshape(x, [2, 3]), axis=-1, binary_output=True),
            raw.ListDiff(x=x, y=[4, 7]),
            raw.SparseToDense(sparse_indices=x[3:5], output_shape=[4], sparse_values=7, default_value=1),
        ],
        IDS,
    ),
    "groups": (
        lambda x, ids: [
            [getattr(math, f"segment_{name}")(x, ids) for name in ("sum", "mean", "max", "min", "prod")],
            [getattr(tf.sparse, f"segment_{name}")(x, [2, 0, 1], ids) for name in ("sum", "mean", "sqrt_n")],
            [tf.sparse.segment_sum(x, [2, 0, 1], ids, num_segments=5), tf.dynamic_partition(x, ids, 3)],
            [tf.dynamic_stitch([ids, 1], [x, -x[0]]), tf.tensor_scatter_nd_sub(x, ids[:, None], x)],
        ],
        X,
        SEGMENTS,
    ),
}


# With fixed sizes these take other paths, or have their tables folded.
FIXED_TOO = ["resize", "crops", "soft_suppression", "combined_suppression", "spectra", "cumprod", "more_diagonals"]


@pytest.mark.parametrize("name", CASES)
def test_operators_match_tensorflow_at_dynamic_sizes(name):
    function, *arrays = CASES[name]
    all_but_channels = range(max(arrays[0].ndim - 1, 1))
    assert_imports(function, *arrays, dynamic=all_but_channels, tolerance=2e-5)


@pytest.mark.parametrize("name", FIXED_TOO)
def test_at_fixed_sizes_they_match_and_go_on_to_tflite(name):
    function, *arrays = CASES[name]
    model = assert_imports(function, *arrays, tolerance=2e-5)
    assert_converts(model, {info.name: array for info, array in zip(model.graph.input, arrays)}, tolerance=1e-4)


def test_quantization_aware_training_gives_int8_weights_between_quantized_activations():
    weights = normal(3, 3, 3, 4)
    bound = np.abs(weights).max((0, 1, 2))

    def layer(x):
        kernel = quantization.fake_quant_with_min_max_vars_per_channel(weights, -bound, bound, narrow_range=True)
        y = tf.nn.conv2d(quantization.fake_quant_with_min_max_vars(x, -3.0, 4.0), kernel, 1, "SAME")
        return quantization.fake_quant_with_min_max_vars(tf.nn.relu(y), 0.0, 6.0)

    model = assert_imports(layer, IMAGE)
    kinds = op_types(model)
    assert (kinds.count("QuantizeLinear"), kinds.count("DequantizeLinear")) == (2, 3)
    makers = {node.output[0]: node.op_type for node in model.graph.node}
    (conv,) = (node for node in model.graph.node if node.op_type == "Conv")
    assert makers[conv.input[1]] == "DequantizeLinear"


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (signal.rfft, "output 'output_0' is complex"),
        (lambda x: tf.abs(tf.tanh(signal.rfft(x))), r"\(Tanh\): it cannot be converted on complex numbers"),
        (
            lambda x: math.cumprod(x, tf.argmax(x[0, 0], output_type=tf.int32)),
            r"\(Cumprod\): its axis must be constant",
        ),
    ],
)
def test_refusals_name_the_users_node(function, reason):
    with pytest.raises(ConversionError, match=reason):
        from_tensorflow(lambda x: function(x), input_signature=[spec(X)])
