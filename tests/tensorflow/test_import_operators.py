"""Each TensorFlow operator against TensorFlow itself, with fixed sizes and with dynamic ones."""

import numpy as np
import pytest

from converting import normal
from onnx2tf_converter import ConversionError, from_tensorflow
from tensorflow_models import assert_imports, op_types, spec, tf

X, Y = normal(3, 4, 5), normal(4, 5)
IMAGE, VOLUME, SIGNAL = normal(2, 7, 8, 4), normal(2, 4, 5, 6, 3), normal(2, 9, 4)
A, B = np.array([[7, -7, 6, 0], [-9, 9, 1, -1]], np.int32), np.array([2, 2, -4, -3], np.int32)
SPECIAL = np.array([0.0, -0.0, 1e-9, -1e-9, 0.3, -2.5, 2.5, 30, np.inf, -np.inf], np.float32)
POINTS = np.array([[0, 1], [2, 3], [0, 1]], np.int32)
nn, math, raw = tf.nn, tf.math, tf.raw_ops


def each(*functions):
    return lambda *operands: [function(*operands) for function in functions]


def padded(function):
    return lambda x: [function(x, padding) for padding in ("SAME", "VALID")]


def resizes(method):
    flags = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    return lambda x: [method(images=x, size=size, **chosen) for size in ([14, 4], [5, 11], [1, 1]) for chosen in flags]


def transposed(x, weights, stride, padding, spare):
    extent = (weights.shape[0] if padding == "VALID" else stride) + spare
    sizes = [(tf.shape(x)[axis] - 1) * stride + extent for axis in range(1, len(x.shape) - 1)]
    return nn.conv_transpose(x, weights, tf.stack([tf.shape(x)[0], *sizes, weights.shape[-2]]), stride, padding)


CASES = {
    "unary": (each(tf.abs, tf.negative, tf.sign, tf.square, tf.exp, tf.sin, tf.cos, tf.tan, tf.atan, tf.sinh), X),
    "more_unary": (each(tf.cosh, tf.asinh, math.erf, math.erfc, math.reciprocal, tf.stop_gradient), X),
    "bounded": (lambda x: each(tf.asin, tf.acos, tf.atanh, math.log1p)(tf.tanh(x) * 0.9), X),
    "positive": (lambda x: each(tf.sqrt, math.rsqrt, math.log, tf.acosh)(x * x + 1), X),
    "rounding": (each(tf.floor, math.ceil, tf.round, math.rint), SPECIAL),
    "activations": (each(nn.relu, nn.relu6, nn.elu, nn.selu, nn.softplus, nn.softsign, nn.leaky_relu, nn.silu), X * 4),
    "gelu": (each(nn.gelu, lambda x: nn.gelu(x, approximate=True)), X * 2),
    "near_zero": (each(math.log1p, math.expm1), normal(6) * np.float32(1e-9)),
    "classes": (lambda x: each(math.is_nan, math.is_inf, math.is_finite)(x / x[1:2]), SPECIAL),
    "binary": (
        each(tf.add, tf.subtract, tf.multiply, tf.divide, tf.maximum, tf.minimum, math.squared_difference),
        X,
        Y,
    ),
    "float_division": (each(math.floordiv, math.floormod, tf.truncatediv, tf.truncatemod), X, Y),
    "integer_division": (each(math.floordiv, math.floormod, tf.truncatediv, tf.truncatemod), A, B),
    "small_integers": (
        each(tf.add, tf.multiply, tf.maximum, math.floordiv),
        (A * 14).astype(np.int8),
        B.astype(np.int8),
    ),
    "no_nan": (lambda x, y: each(math.divide_no_nan, math.multiply_no_nan)(x, nn.relu(y)), X, Y),
    "atan2": (lambda x: tf.atan2(x[:, None], x), SPECIAL),
    "pow": (lambda x, y: [tf.pow(tf.abs(x), y), x**3, tf.add_n([x, x, -x]), tf.clip_by_value(x, -0.5, y * y)], X, Y),
    "comparisons": (each(tf.equal, tf.not_equal, tf.less, tf.less_equal, tf.greater, tf.greater_equal), A, B),
    "logic": (lambda a, b: [a & b, a | ~b, tf.where(a, b, ~b), tf.reduce_all(a, 0), tf.reduce_any(a, 1)], A > 0, B > 0),
    "bits": (lambda a, b: [a & b, a | b, a ^ b, ~a], A, B),
    "select": (lambda x: [raw.Select(condition=x[:, 0, 0] > 0, x=x, y=-x), tf.where(x > 0)], X),
    "casts": (lambda x: [tf.cast(x, dtype) for dtype in (tf.int32, tf.int64, tf.bool, tf.float16, tf.float64)], X * 3),
    "reductions": (
        lambda x: [
            reduce(x, axes, keepdims=axes == 1)
            for reduce in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod)
            for axes in (None, 1, [0, -1], [])
        ],
        X,
    ),
    "orderings": (lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), *math.top_k(x, 2)], X),
    "scans": (lambda x: [tf.cumsum(x, 1), tf.cumsum(x, -1, True, True), nn.softmax(x, 1), nn.log_softmax(x)], X),
    "products": (
        lambda x, y: [tf.matmul(x, y, transpose_b=True), tf.matmul(y, y, True), tf.tensordot(x, y, [[1], [0]])],
        X,
        Y,
    ),
    "einsum": (lambda x, y: [tf.einsum("aBb,Bb->ab", x, y), tf.einsum("...j,kj->...k", x, y)], X, Y),
    "shapes": (lambda x: [tf.shape(x), tf.size(x), tf.rank(x), *tf.shape_n([x, x[0]]), tf.ones_like(x)], X),
    "reshapes": (
        lambda x: [tf.reshape(x, [tf.shape(x)[0], -1, 2]), tf.squeeze(x[:1, None], [0, -3]), tf.transpose(x)],
        X,
    ),
    "joins": (lambda x: [tf.concat([x, -x], -2), tf.stack([x, -x], -1), *tf.unstack(x, 4, 1)], X),
    "splits": (lambda x: [*tf.split(x, 2, 1), *tf.split(x, [1, -1, 2], -1), *tf.split(x, [tf.shape(x)[0], -1], 2)], X),
    "repeats": (lambda x: [tf.tile(x, [2, 1, 3]), tf.repeat(x, 2, 1), tf.broadcast_to(x[:1], tf.shape(x))], X),
    "broadcast_shapes": (lambda x, y: tf.broadcast_dynamic_shape(tf.shape(x[:, :1]), tf.shape(y)), X, Y),
    "ranges": (lambda x: [tf.range(tf.shape(x)[1], 0, -2), tf.range(x[0, 0, 0], 9.0, 0.7)], X),
    "pads": (
        lambda x: [tf.pad(x, [[0, 0], [1, 3], [2, 0]], mode, 2) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
        X,
    ),
    "slices": (
        lambda x: [x[1], x[-1, ::-1], x[..., None, 1:-1:2], x[None, :, -1, None], x[:, 3:0:-2], x[:, -9::-1], x[5:]],
        X,
    ),
    "run_time_slices": (
        lambda x, i: [x[i], x[:, i:], x[:, i::-1], x[:, 3 * i :: -1], tf.slice(x, [0, -i, 1], [2, i // 2, -1])],
        X,
        np.int32(-2),
    ),
    "turns": (lambda x, i: [tf.reverse(x, [0, -1]), tf.roll(x, [2, -7], [1, 2]), tf.roll(x, i, 0)], X, np.int32(-4)),
    "gathers": (
        lambda x, i: [
            tf.gather(x, i, axis=1),
            tf.gather(x, i, batch_dims=1),
            tf.gather(x, i, axis=2, batch_dims=1),
            tf.gather_nd(x, tf.ensure_shape(i, [None, 2])),
        ],
        X,
        POINTS,
    ),
    "scatters": (
        lambda x, i: [
            tf.scatter_nd(i, x[:, 0], tf.shape(x)),
            tf.tensor_scatter_nd_update(x, i[:2], x[:2, 0]),
            *each(tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_min)(x, i, x[:, 0]),
        ],
        X,
        POINTS,
    ),
    "segments": (
        lambda x, i: [getattr(math, f"unsorted_segment_{name}")(x, i, 4) for name in ("sum", "prod", "max", "min")],
        X,
        np.array([2, -1, 2], np.int32),
    ),
    "suppression": (lambda x: tf.image.non_max_suppression(x[:, :4], x[:, 4], 9, 0.1, -1.0), normal(20, 5)),
    "one_hot": (lambda a: [tf.one_hot(a, 8), tf.one_hot(a, 7, 3, -1, axis=1)], A),
    "bands": (lambda x: [tf.linalg.band_part(x, *band) for band in ((-1, 0), (0, -1), (1, 2))], X),
    "conv1d": (padded(lambda x, padding: nn.conv1d(x, normal(3, 4, 2), 2, padding)), SIGNAL),
    "conv2d": (padded(lambda x, padding: nn.conv2d(x, normal(3, 2, 4, 5), [2, 3], padding)), IMAGE),
    "conv3d": (padded(lambda x, padding: nn.conv3d(x, normal(2, 3, 2, 3, 4), [1, 2, 1, 2, 1], padding)), VOLUME),
    "explicit_padding": (lambda x: nn.conv2d(x, normal(3, 3, 4, 2), 2, [[0, 0], [2, 0], [1, 3], [0, 0]]), IMAGE),
    "depthwise": (padded(lambda x, padding: nn.depthwise_conv2d(x, normal(3, 3, 4, 2), [1, 2, 2, 1], padding)), IMAGE),
    "dilated1d": (padded(lambda x, padding: nn.convolution(x, normal(3, 4, 2), 1, padding, dilations=2)), SIGNAL),
    "dilated2d": (padded(lambda x, padding: nn.atrous_conv2d(x, normal(2, 3, 4, 2), 3, padding)), IMAGE),
    "transposed2d": (
        padded(lambda x, pad: transposed(x, normal(3, 3, 2, 4), 2, pad, 1 if pad == "VALID" else -1)),
        IMAGE,
    ),
    "transposed3d": (padded(lambda x, padding: transposed(x, normal(2, 2, 2, 2, 3), 3, padding, 0)), VOLUME),
    "pools": (padded(lambda x, padding: each(nn.max_pool, nn.avg_pool)(x, 3, 2, padding)), IMAGE),
    "pools3d": (padded(lambda x, padding: each(nn.max_pool, nn.avg_pool)(x, 2, 2, padding)), VOLUME),
    "sparse_pool": (lambda x: nn.max_pool(x, 2, 3, "SAME"), IMAGE),
    "batch_norm": (lambda x: tf.compat.v1.nn.fused_batch_norm(x, *Y.T[:3], Y.T[3] ** 2, is_training=False)[0], IMAGE),
    "bilinear": (resizes(raw.ResizeBilinear), IMAGE),
    "nearest": (resizes(raw.ResizeNearestNeighbor), IMAGE),
    "blocks": (lambda x: [nn.depth_to_space(x, 2), nn.space_to_depth(x[:, 1:], 2)], IMAGE),
    "batches": (
        lambda x: [tf.space_to_batch(x, [2, 3], [[1, 0], [0, 1]]), tf.batch_to_space(x, [2], [[1, 2]])],
        IMAGE,
    ),
    "patches": (
        padded(lambda x, padding: tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 3, 1], [1, 2, 1, 1], padding)),
        IMAGE,
    ),
}


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_operators_match_tensorflow(name, is_dynamic):
    function, *arrays = CASES[name]
    all_but_channels = range(max(arrays[0].ndim - 1, 1))
    assert_imports(function, *arrays, dynamic=all_but_channels if is_dynamic else ())


def test_a_dilated_convolution_becomes_one_node():
    model = assert_imports(lambda x: nn.atrous_conv2d(x, normal(3, 3, 4, 2), 2, "SAME"), IMAGE[:, 1:], dynamic=[0])
    assert op_types(model) == ["Transpose", "Conv", "Transpose"]


@pytest.mark.parametrize("shape", [(1, 1, 1, 1, 1), (2, 3, 4, 5, 6)])
def test_a_scalar_bias_after_a_3d_convolution(shape):
    weights = normal(3, 3, 3, shape[-1], shape[-1] + (shape[-1] > 1))
    model = assert_imports(
        lambda x: tf.sigmoid(nn.conv3d(x, weights, [1] * 5, "SAME") + 0.25), normal(*shape), dynamic=[0]
    )
    assert op_types(model).count("Transpose") <= 2
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param


def test_any_operator_on_constants_is_computed():
    model = assert_imports(lambda x: x * tf.linalg.inv(tf.constant(normal(5, 5)))[0], X)
    assert op_types(model) == ["Mul"]


def test_unsupported_operators_are_listed_at_once():
    def function(x):
        return math.lgamma(math.digamma(x)) + math.digamma(-x) + tf.random.normal([5])

    with pytest.raises(ConversionError) as refusal:
        from_tensorflow(function, input_signature=[spec(X)])
    assert "Digamma (node 'Digamma' and 1 more), Lgamma (node 'Lgamma'), RandomStandardNormal" in str(refusal.value)
    assert (refusal.value.node, refusal.value.op_type) == ("Digamma", "Digamma")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: tf.reduce_sum(x, tf.cast(x[0, 0, 0], tf.int32)), "axes must be constant"),
        (lambda x: raw.Cast(x=x, DstT=tf.float16, Truncate=True), "attribute Truncate"),
        (lambda x: tf.squeeze(x), "depends on a dynamic size"),
        (lambda x: tf.cast(x, tf.complex64), "only booleans, integers"),
        (lambda x: nn.max_pool2d(x[None], [1, 1, 1, 5], [1, 1, 1, 5], "VALID"), "over the batch or the channels"),
    ],
)
def test_what_onnx_cannot_express_is_refused(function, reason):
    with pytest.raises(ConversionError, match=reason) as refusal:
        from_tensorflow(function, input_signature=[spec(X, [0])])
    assert refusal.value.node
