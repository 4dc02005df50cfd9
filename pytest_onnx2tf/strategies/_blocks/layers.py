"""Convolutions and dense layers, with the neighbours that converters fold into them."""

from __future__ import annotations

import math

from pytest_onnx2tf.strategies._blocks import activations
from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.writer import Miss, Writer
from pytest_onnx2tf.strategies._operators import convolution, indexing, linear, normalization, reduction, resampling
from pytest_onnx2tf.strategies._tensor import (
    DrawnTensor,
    around_zero,
    derived,
    is_static,
    require,
    resized,
    scaled,
    span,
)

_MAPS = (4, 4, 4, 4, 4, 3, 3, 5)


def conv(b: Writer, x: DrawnTensor, filters: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> DrawnTensor:
    """Padded to keep the size, unless it cuts the image into patches."""
    require(x.rank > 2)
    g, (batch, channels, *sides) = b.g, x.shape
    require(is_static(channels, filters) and channels % groups == 0)
    count = len(sides)
    pads = [0 if stride == kernel else kernel // 2] * count
    frame = convolution.DrawnWindow([kernel] * count, [stride] * count, [1] * count, pads, pads, None)
    fan_in = channels // groups * kernel**count
    weights = g.weights([filters, channels // groups, *frame.kernel], x.dtype, fan_in, run_time=0)
    bias, out = convolution.weighted(g, x, weights, fan_in, (batch, filters, *frame.output(sides)))
    return g.op("Conv", x, weights, bias, out=out, group=groups, **frame.attributes())


def dense(b: Writer, x: DrawnTensor, width: int) -> DrawnTensor:
    """PyTorch stores the weights transposed, and some exports leave the Transpose in."""
    depth = x.shape[-1]
    if b.g.chance(0.25):
        weights = b.transpose(b.g.weights([width, depth], x.dtype, depth, run_time=0), 1, 0)
    else:
        weights = b.g.weights([depth, width], x.dtype, depth, run_time=0)
    product = b.matmul(x, weights)
    return b.add(product, b.along(product, -1)) if b.g.chance(0.8) else product


def _any_layer(b: Writer, x: DrawnTensor) -> tuple[DrawnTensor, int]:
    """A layer with weights, and the axis of its features."""
    if x.rank == 2 and b.g.chance(0.7):
        return linear.gemm(b.g, x), 1
    if x.rank == 2 or (x.rank == 3 and b.g.chance(0.4)):
        return b.matmul(x, b.g.weights([x.shape[-1], b.g.choose(x.shape[-2], b.g.side())], x.dtype, x.shape[-1])), -1
    return (convolution.conv if b.g.chance(0.8) else convolution.conv_transpose)(b.g, x), 1


def _affine(b: Writer, x: DrawnTensor, axis: int) -> DrawnTensor:
    """A batch norm, whole or frozen into a scale and a shift, or a part of one."""
    kind = b.g.choose(*["batch norm"] * 4, "scale, shift", "shift, scale", "centre, divide", "scale", "shift", "number")
    if kind == "batch norm":
        return normalization.batch_norm(b.g, x)
    if kind == "number":
        return b.binary(b.g.choose("Mul", "Div", "Add", "Sub"), x, b.g.choose(0.5, 3.0, -2.0))
    for step in kind.split(", "):
        op_type = {"scale": "Mul", "shift": "Add", "centre": "Sub", "divide": "Div"}[step]
        x = b.binary(op_type, x, b.along(x, axis, (0.5, 2) if step == "divide" else (-1.5, 1.5)))
    return x


def layer_then_norm(b: Writer, x: DrawnTensor) -> DrawnTensor:
    y = _affine(b, *_any_layer(b, x))
    return activations.any_activation(b, y) if b.g.chance(0.7) else y


def layer_then_activation(b: Writer, x: DrawnTensor) -> DrawnTensor:
    y, axis = _any_layer(b, x)
    if b.g.chance(0.3):
        y = b.add(y, b.along(y, axis))
    return activations.any_activation(b, y)


def activation_then_norm(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """What follows an activation cannot be folded into the layer, and a second activation must not replace it."""
    y, axis = _any_layer(b, x)
    y = activations.any_activation(b, y)
    return _affine(b, y, axis) if b.g.chance(0.6) else activations.any_activation(b, y)


def norm_then_layer(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A shift can be folded into the layer after it only where that layer does not pad."""
    return _any_layer(b, _affine(b, x, 1))[0]


def padded_window(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Zero padding is a convolution's own padding, but not a pool's."""
    g = b.g
    widths = [(0, 0), (0, 0), *((g.between(0, 2), g.between(0, 2)) for _ in x.shape[2:])]
    if b.misses(Miss.AXIS):
        widths[g.choose(0, 1, 1)] = (g.between(0, 1), 1)
    if b.misses(Miss.ORDER):
        widths[-1] = (-1, g.between(0, 1))
    mode = g.choose("reflect", "edge") if b.misses(Miss.OPERATOR) else g.maybe("constant")
    require(mode != "reflect" or all(max(pair) < size for pair, size in zip(widths, x.shape)))
    value = b.usually(0.0) or g.maybe(0.0)
    shape = [derived(size + sum(pair), size) if any(pair) else size for size, pair in zip(x.shape, widths)]
    padded = g.op(
        "Pad",
        x,
        out=x.moved(shape, DrawnTensor((), x.dtype, span([value or 0]))),
        pads=[pair[end] for end in (0, 1) for pair in widths],
        mode=mode,
        value=value if g.opset < 11 else None,
        constant_value=value if g.opset >= 11 else None,
    )
    op_type = g.choose("Conv", "Conv", "Conv", "MaxPool", "MaxPool", "AveragePool", "AveragePool", "ConvTranspose")
    if op_type.endswith("Pool"):
        return convolution.pool(op_type, g, padded)
    return (convolution.conv if op_type == "Conv" else convolution.conv_transpose)(g, padded)


def pool_over_a_fill(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Only a fill below every value is a max pool's own padding. Negated on both sides, it is a min pool."""
    g, count = b.g, x.rank - 2
    require(g.opset >= 11)
    is_negated, kernel = g.chance(0.3), g.choose(2, 3)
    x = b.neg(x) if is_negated else x
    fill = -0.5 if b.misses(Miss.CONSTANT) else g.choose(-math.inf, -3e38, -1e4)
    begins, ends = [g.between(0, kernel - 2)] * count, [kernel - 1] * count
    sides = [derived(side + begin + end, side) for side, begin, end in zip(x.shape[2:], begins, ends)]
    # Every window holds some data, so only the near miss's fill can come out.
    out = x.moved((*x.shape[:2], *sides), DrawnTensor((), x.dtype, (-0.5, -0.5)))
    padded = g.op("Pad", x, out=out, pads=[0, 0, *begins, 0, 0, *ends], constant_value=fill)
    b.hidden.append(padded)
    strides, no_pads = [g.choose(1, 2)] * count, [0] * count
    frame = convolution.DrawnWindow([kernel] * count, strides, [1] * count, no_pads, no_pads, None)
    pooled = g.op("MaxPool", padded, out=padded.moved((*x.shape[:2], *frame.output(sides))), **frame.attributes())
    return b.neg(pooled) if is_negated else pooled


def computed_weights(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Weights that are scaled, centred or corrected in the graph, as by weight norm, pruning or a low-rank adapter."""
    g, channels, filters = b.g, x.shape[1], b.g.side()
    require(is_static(channels))
    ones = [1] * (x.rank - 2)
    stored = g.weights([filters, channels, *ones], x.dtype, channels, run_time=0)
    kind = g.choose("scaled", "centred", "corrected")
    if kind == "scaled":
        weights = b.mul(stored, b.along(stored, g.choose(0, 0, 1)))
    elif kind == "centred":
        weights = b.sub(stored, b.reduce("ReduceMean", stored, range(1, x.rank)))
    else:
        factors = g.weights([filters, 2], x.dtype, 2, run_time=0), g.weights([2, channels], x.dtype, 2, run_time=0)
        weights = b.add(stored, b.reshape(b.matmul(*factors), *stored.shape))
    require(weights.shape == stored.shape)
    bias, out = convolution.weighted(g, x, weights, channels, (x.shape[0], filters, *x.shape[2:]))
    out.spread = False
    return g.op("Conv", x, weights, bias, out=out, kernel_shape=ones)


def resampled_layer(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A converter may take a resize for a transposed convolution's stride, and a pool or a slice for a stride."""
    g, filters = b.g, b.g.side()
    kind = g.choose("resize, conv", "pool, conv", "conv, pool", "slice, conv", "conv, slice")
    for step in kind.split(", "):
        if step == "conv":
            x = conv(b, x, filters, g.choose(1, 1, 3))
        elif step == "resize":
            x = resampling.resize(g, x)
        elif step == "pool":
            x = convolution.pool(g.choose("AveragePool", "MaxPool"), g, x)
        else:
            x = b.slice(x, {axis: slice(g.choose(0, 0, 1), None, 2) for axis in range(2, x.rank)})
    return x


def residual(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A shortcut around a convolution, or parallel ones that a converter may merge."""
    channels = x.shape[1]
    y = conv(b, x, channels, 3, groups=b.g.choose(1, 1, channels))
    if b.g.chance(0.5):
        y = b.relu(y) if b.g.chance(0.5) else normalization.batch_norm(b.g, y)
    total = b.add(y, x if b.g.chance(0.6) else conv(b, x, channels, b.g.choose(1, 3)))
    return activations.any_activation(b, total) if b.g.chance(0.7) else total


def separable(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Two layers with nothing between them."""
    channels, kernel = x.shape[1], b.g.choose(1, 3, 3, 5, 7)
    if b.g.chance(0.5):
        return conv(b, conv(b, x, channels, kernel, b.g.choose(1, 2), groups=channels), b.g.side())
    return conv(b, conv(b, x, b.g.side()), b.g.side(), kernel)


def _pooled(b: Writer, x: DrawnTensor, *, keep: bool = True) -> DrawnTensor:
    spelling, sides = b.g.choose("global", "mean", "window"), x.shape[2:]
    if spelling == "mean":
        mean = b.reduce("ReduceMean", x, range(2, x.rank), keep=keep)
        require(mean.rank >= 2)
        return mean
    if spelling == "global":
        pooled = convolution.global_pool("GlobalAveragePool", b.g, x)
    else:
        # A window as large as the image. In the near miss it leaves the last column out.
        require(is_static(*sides))
        kernel = [*sides[:-1], max(sides[-1] - 1, 1)] if b.misses(Miss.CONSTANT) else list(sides)
        out = x.computed([*x.shape[:2], *(side // size for side, size in zip(sides, kernel))], x.bounds)
        pooled = b.g.op(b.g.choose("AveragePool", "MaxPool"), x, out=out, kernel_shape=kernel, strides=kernel)
    return pooled if keep else _flattened(b, pooled)


def _flattened(b: Writer, x: DrawnTensor) -> DrawnTensor:
    require(is_static(*x.shape[1:]))
    shape = (x.shape[0], math.prod(x.shape[1:]))
    return b.g.op("Flatten", x, out=x.moved(shape)) if b.g.chance(0.5) else b.reshape(x, *shape)


def squeeze_and_excite(b: Writer, x: DrawnTensor) -> DrawnTensor:
    channels, by_convolutions = x.shape[1], b.g.chance(0.6)
    layer = conv if by_convolutions else dense
    excited = layer(b, b.relu(layer(b, _pooled(b, x, keep=by_convolutions), b.g.side())), channels)
    gate = b.curve("Sigmoid", excited) if b.g.chance(0.6) else activations.hard_sigmoid(b, excited)
    return b.mul(x, gate if by_convolutions else b.reshape(gate, *x.shape[:2], *[1] * (x.rank - 2)))


def classifier(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Flattening a whole map ties the weights to the order of its axes."""
    g = b.g
    if g.chance(0.5):
        features = _pooled(b, x, keep=False)
    else:
        x = conv(b, x, g.side())
        features = _flattened(b, b.transpose(x, 0, *range(2, x.rank), 1) if g.chance(0.3) else x)
    logits = linear.gemm(g, features) if g.chance(0.6) else dense(b, features, g.side())
    return b.softmax(logits, -1) if g.chance(0.4) else logits


def ranked_scores(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A converter may drop a rising function before a ranking, though only one that keeps the order along that axis."""
    g = b.g
    # A softmax of one value would leave nothing but ties.
    x = b.fresh(*(g.between(2, 4) for _ in range(min(x.rank, 3))))
    kind = g.choose("softmax", "softmax", "sigmoid", "scale", "neg")
    if kind == "softmax":
        scores = b.softmax(x, g.axis(x))
    elif kind == "sigmoid":
        scores = b.curve("Sigmoid", x)
    else:
        scores = b.neg(x) if kind == "neg" else b.mul(x, g.choose(2.0, -0.5))
    scores.spread = True
    if g.chance(0.3):
        return indexing.top_k(g, scores)
    return reduction.arg_extreme(g.choose("ArgMax", "ArgMax", "ArgMin"), g, scores)


def feature_pyramid(b: Writer, x: DrawnTensor) -> DrawnTensor:
    require(is_static(*x.shape[2:]))
    coarse = conv(b, x, b.g.side())
    if b.g.chance(0.6):
        finer = resampling.resize(b.g, coarse)
    else:
        batch, channels, height, width = coarse.shape
        spread = b.reshape(coarse, batch, channels, height, 1, width, 1)
        repeats = [1, 1, 1, 2, 1, 2]
        copies = b.g.op("Tile", spread, out=spread.moved(scaled(spread.shape, repeats)), repeats=repeats)
        finer = b.reshape(copies, batch, channels, 2 * height, 2 * width)
    lateral = b.g.input(finer.shape, x.dtype)
    return b.add(finer, lateral) if b.g.chance(0.5) else b.concat([finer, lateral], 1)


def joined_branches(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Inception's branches, or a pyramid of pools, and then one activation or norm over all of them."""
    g, kernel = b.g, b.g.choose(3, 5)
    if g.chance(0.6):
        parts = [conv(b, x, g.side(1), g.choose(1, 3)) for _ in range(2)]
        parts[0] = b.relu(parts[0]) if g.chance(0.5) else parts[0]
    else:
        parts, window = [x], {"kernel_shape": [kernel] * (x.rank - 2), "pads": [kernel // 2] * 2 * (x.rank - 2)}
        for _ in range(2):
            parts.append(g.op("MaxPool", parts[-1], out=x.moved(x.shape), final=False, **window))
    joined = b.concat(parts, 1)
    return activations.any_activation(b, joined) if g.chance(0.5) else _affine(b, joined, 1)


def several_reaches(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Pools, or convolutions with one kernel, side by side. They differ in nothing but how far their windows reach."""
    g, axes = b.g, x.rank - 2
    op_type, fan_in = g.choose("MaxPool", "MaxPool", "AveragePool", "Conv"), x.shape[1] * 3**axes
    kernel = g.weights([2, x.shape[1], *[3] * axes], x.dtype, fan_in) if op_type == "Conv" else None

    def window(reach: int) -> DrawnTensor:
        pads = [reach] * 2 * axes
        if kernel is None:
            out = x.moved(x.shape) if op_type == "MaxPool" else x.computed(x.shape, x.bounds)
            return g.op(op_type, x, out=out, kernel_shape=[2 * reach + 1] * axes, pads=pads)
        out = x.computed(resized(x.shape, 1, 2), around_zero(fan_in * kernel.magnitude * x.magnitude))
        return g.op("Conv", x, kernel, out=out, dilations=[reach] * axes, pads=pads)

    return b.concat([window(reach) for reach in g.shuffled([1, 2, 4])[: g.between(2, 3)]], 1)


def anchor_head(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Boxes as offsets from a grid and as multiples of anchors."""
    g, (batch, _, height, width) = b.g, x.shape
    anchors, fields = g.choose(1, 2, 3), g.choose(5, 6)
    cells = b.reshape(conv(b, x, anchors * fields), batch, anchors, fields, height, width)
    centre, size, scores = b.split(b.curve("Sigmoid", b.transpose(cells, 0, 1, 3, 4, 2)), 4, 2, 2, fields - 4)
    centre = b.mul(b.add(centre, g.constant([1, 1, height, width, 2], x.dtype, (0, 8))), 8.0)
    size = b.mul(b.power(size, 2), g.constant([1, anchors, 1, 1, 2], x.dtype, (4, 32)))
    return b.reshape(b.concat([centre, size, scores], 4), batch, anchors * height * width, fields)


def distribution_head(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Each side of a box as the mean of a distribution over bins."""
    g, (batch, _, height, width) = b.g, x.shape
    bins, cells = g.choose(2, 4), height * width
    sides = b.reshape(conv(b, x, 4 * bins), batch, 4, bins, cells)
    shares = b.softmax(b.transpose(sides, 0, 2, 1, 3), 1)
    require(is_static(shares.shape[1]))
    steps = g.literal([[[[step]] for step in range(shares.shape[1])]], x.dtype)
    out = x.computed((shares.shape[0], 1, *shares.shape[2:]), around_zero(steps.size**2 * shares.magnitude))
    near, far = b.split(b.reshape(g.op("Conv", shares, steps, out=out), batch, 4, cells), 1, 2, 2)
    points = g.constant([1, 2, cells], x.dtype, (0, 8))
    return b.concat([b.sub(points, near), b.add(points, far)], 1)


BLOCKS = [
    Block(layer_then_norm, (*_MAPS, 2, 2, 3), 16),
    Block(layer_then_activation, (*_MAPS, 2, 2, 2, 2, 3), 7),
    Block(activation_then_norm, (*_MAPS, 2, 2), 3),
    Block(norm_then_layer, (*_MAPS, 2, 2), 4),
    Block(padded_window, _MAPS, 8),
    Block(several_reaches, (4, 4, 3), 1.2),
    Block(pool_over_a_fill, _MAPS, 1.2),
    Block(computed_weights, _MAPS, 1.5),
    Block(resampled_layer, _MAPS, 2.5),
    Block(residual, _MAPS, 3),
    Block(separable, _MAPS, 1.5),
    Block(squeeze_and_excite, (4, 4, 3), 2),
    Block(classifier, _MAPS, 2.5),
    Block(ranked_scores, weight=2),
    Block(feature_pyramid, (4,)),
    Block(joined_branches, _MAPS, 1.5),
    Block(anchor_head, (4,), 0.5),
    Block(distribution_head, (4,), 0.5),
]
