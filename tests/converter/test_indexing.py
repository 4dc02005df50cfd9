"""Gathers, scatters and OneHot."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx.reference import ReferenceEvaluator

from converting import Graph, normal
from onnx2tf_converter import ConversionError, convert

both_sizes = pytest.mark.parametrize("dynamic", [(), range(8)], ids=["fixed", "dynamic"])


def indices(size, *shape):
    return np.random.default_rng([size, *shape]).integers(-size, size, shape)


def reference(g, *outputs):
    with np.errstate(over="ignore"):
        return ReferenceEvaluator(g.model(*outputs)).run(None, g.feeds)


@both_sizes
@pytest.mark.parametrize(
    ("shape", "picked", "axis"),
    [((5,), (7,), 0), ((3, 4, 5), (2, 6, 3), 1), ((3, 4), (0, 2), -1), ((2, 3, 2, 2, 3, 2, 2), (2,) * 7, -3)],
)
def test_gather_elements(shape, picked, axis, dynamic):
    g = Graph()
    x, chosen = g.input(normal(*shape), dynamic), indices(shape[axis], *picked)
    g.check(g.GatherElements(x, g.input(chosen, dynamic), axis=axis), g.GatherElements(x, chosen, axis=axis))


@both_sizes
@pytest.mark.parametrize(
    ("picked", "batch_dims"), [((2,), 0), ((5, 2, 4), 0), ((0, 1), 0), ((3, 5, 2), 1), ((3, 4, 1), 2)]
)
def test_gather_nd(picked, batch_dims, dynamic):
    g = Graph()
    chosen = g.input(indices(3, *picked), range(len(picked) - 1) if dynamic else ())
    g.check(g.GatherND(g.input(normal(3, 4, 5, 3), dynamic), chosen, batch_dims=batch_dims))


@both_sizes
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64, np.uint8])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_combine_duplicates(reduction, dtype, dynamic):
    def data(*shape):
        return g.input((normal(*shape) * 9).astype(int).astype(dtype), dynamic)

    g = Graph()
    x = data(3, 4, 2)
    tuples = g.input(indices(3, 9, 2), [0] if dynamic else ())
    outputs = (
        g.ScatterElements(x, g.input(indices(4, 2, 7, 2), dynamic), data(2, 7, 2), axis=1, reduction=reduction),
        g.ScatterND(x, tuples, data(9, 2), reduction=reduction),
    )
    g.check(*outputs, expected=reference(g, *outputs))


@pytest.mark.parametrize(
    ("reduction", "combine"),
    [
        ("none", lambda old, new: new),
        ("add", np.add),
        ("mul", np.multiply),
        ("max", np.maximum),
        ("min", np.minimum),
        ("mean", lambda old, new: (old + new) / 2),
    ],
)
def test_scatter_keeps_infinities_and_nan(reduction, combine):
    g = Graph(29)
    data = np.float32([np.inf, -np.inf, np.nan, np.inf, -np.inf, np.nan, 1, 2, 3])
    updates = np.float32([np.inf, -np.inf, 4, np.nan, -np.inf, np.inf])
    y = g.ScatterElements(g.input(data), np.arange(3, 9), g.input(updates), reduction=reduction)
    g.check(y, expected=[np.concatenate([data[:3], combine(data[3:], updates)])])


def test_integer_mean_rounds_down_without_overflow():
    g = Graph(29)
    y = g.ScatterElements(g.input(np.int8([127, -4, 9])), [0, 0, 1], np.int8([127, 126, 1]), reduction="mean")
    g.check(y, expected=[np.int8([126, -2, 9])])


@both_sizes
def test_scatter_of_nothing_keeps_the_data(dynamic):
    g = Graph()
    tuples = g.input(np.zeros((0, 1), np.int64), [0] if dynamic else ())
    g.check(g.ScatterND(g.input(normal(3, 2), dynamic), tuples, g.input(normal(0, 2), dynamic)))


def test_masked_assignment_as_pytorch_exports_it():
    for shift in (0, -100):
        g = Graph()
        x = g.input(normal(2, 3, 4) + shift, range(3))
        tuples = g.Transpose(g.NonZero(g.Greater(x, 0.0)))
        g.check(g.ScatterND(x, tuples, g.Exp(g.GatherND(x, tuples))))


def test_old_scatter_with_constant_operands():
    g = Graph(9)
    g.check(g.Add(g.input(normal(2, 3)), g.Scatter(normal(2, 3), [[2, 0], [1, 1]], normal(2, 2), axis=1)))


@both_sizes
@pytest.mark.parametrize(("mode", "starts"), [("linear", None), ("linear", [3, 0]), ("circular", [4, 11])])
def test_tensor_scatter(mode, starts, dynamic):
    g = Graph(24)
    cache, update = g.input(normal(2, 3, 5, 4), dynamic), g.input(normal(2, 3, 2, 4), dynamic)
    y = g.TensorScatter(cache, update, starts and g.input(starts), mode=mode)
    g.check(y, expected=reference(g, y))


@both_sizes
@pytest.mark.parametrize("time_axis", [0, 1])
def test_reverse_sequence(time_axis, dynamic):
    g = Graph()
    x, lengths = g.input(normal(4, 4, 2), dynamic), g.input([4, 1, 3, 2], dynamic)
    g.check(g.ReverseSequence(x, lengths, time_axis=time_axis, batch_axis=1 - time_axis))


@both_sizes
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(axis, dynamic):
    g = Graph()
    classes, values = g.input(indices(6, 3, 4), dynamic), np.float32([-np.inf, 2])
    g.check(g.OneHot(classes, 4, values, axis=axis), g.OneHot(classes, g.input(5), g.input(values), axis=axis))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.GatherElements(x, [[0, 3]], axis=1), "out of range"),
        (lambda g, x: g.GatherElements(x, [[0]] * 3, axis=1), "do not fit"),
        (lambda g, x: g.GatherND(x, [[0, 0, 0]]), "do not fit"),
        (lambda g, x: g.ScatterND(x, [[0]], normal(1, 2)), "must be equal"),
        (lambda g, x: g.ScatterND(x, [[0]], normal(1, 3), reduction="xor"), "not a reduction"),
        (lambda g, x: g.OneHot(x, 0, [0, 1]), "positive depth"),
    ],
)
def test_invalid_nodes_are_refused(build, message):
    g = Graph()
    with pytest.raises(ConversionError, match=message):
        convert(g.model(build(g, g.input(normal(2, 3)))))


@pytest.mark.parametrize(("axes", "rank"), [([2], 3), ([0], 2), ([3, 4], 3), ([0, 2], 4), ([1, 3], 5)])
@pytest.mark.parametrize(("start", "end", "step"), [(1, 99, 2), (-1, -99, -1), (2, 0, -1)])
def test_a_strided_slice_of_a_volume_merges_the_axes_that_stay_whole(start, end, step, axes, rank):
    """TFLite Micro's kernel stops at rank 4."""
    g = Graph()
    starts, ends, steps = ([bound] * len(axes) for bound in (start, end, step))
    tflite = g.check(g.Slice(g.input(normal(4, 5, 4, 6, 5)), starts, ends, axes, steps)).tflite
    tensors = Interpreter(model_content=tflite).get_tensor_details()
    assert min(len(tensor["shape"]) for tensor in tensors if tensor["dtype"] == np.float32) == rank
