"""TopK, NonZero, Compress, Unique, TfIdfVectorizer and NonMaxSuppression."""

import numpy as np
import pytest

from converting import Graph, normal
from onnx2tf_converter import ConversionError, convert

both_sizes = pytest.mark.parametrize("dynamic", [(), range(8)], ids=["fixed", "dynamic"])


def with_ties(*shape, dtype=np.float32):
    return np.round(normal(*shape)).astype(int).astype(dtype)


@both_sizes
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("axis", "k"), [(0, 2), (1, 6), (-1, 3), (-1, 0)])
def test_top_k(axis, k, largest, dynamic):
    g = Graph()
    x, attributes = g.input(with_ties(3, 6, 5), dynamic), {"axis": axis, "largest": largest, "outputs": 2}
    g.check(*g.TopK(x, [k], **attributes), *g.TopK(x, g.input([k]), **attributes))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint8])
def test_smallest_integers_include_the_extremes(dtype):
    g = Graph(24)
    data = np.array([3, np.iinfo(dtype).max, np.iinfo(dtype).min, 3], dtype)
    order = np.array([2, 0, 3, 1])
    g.check(*g.TopK(g.input(data), [4], largest=0, outputs=2), expected=[data[order], order])


def test_top_k_of_an_axis_that_turns_out_empty():
    g = Graph()
    x = g.input(normal(0), [0])
    g.check(*g.TopK(x, g.Min(g.Shape(x), [5]), outputs=2), *g.TopK(g.input(normal(0, 3), [0]), [2], outputs=2))


def test_outputs_that_turn_out_empty_can_be_read():
    g = Graph()
    x, none = g.input(normal(3, 4)), g.input([0])
    found = g.Transpose(g.NonZero(g.Greater(x, 100.0)))
    g.check(found, g.Slice(x, [0], none), g.Tile(x, g.Concat(none, [1], axis=0)), g.ConstantOfShape(none))


def test_a_broadcast_to_a_size_that_turns_out_empty_is_a_tile():
    g = Graph()
    assert "BROADCAST_TO" not in g.check(g.Expand(g.input(normal(1, 1)), g.input([0, 3]))).operators


def test_top_k_of_constants_and_with_an_attribute():
    g = Graph(9)
    g.check(*g.TopK(g.input(with_ties(2, 7)), k=4, outputs=2), *g.TopK(with_ties(2, 7), k=4, outputs=2))


def test_top_k_past_the_axis_is_refused():
    g = Graph()
    with pytest.raises(ConversionError, match="has no 4 largest"):
        convert(g.model(*g.TopK(g.input(normal(3)), [4], outputs=2)))


@both_sizes
@pytest.mark.parametrize(
    "data",
    [with_ties(2, 3, 4), np.zeros((2, 3), bool), np.float32([np.nan, 0.5, -0.0]), np.int64([2**32, 0]), normal(0, 2)],
)
def test_non_zero(data, dynamic):
    g = Graph()
    g.check(g.NonZero(g.input(data, dynamic)), g.NonZero(data))


@both_sizes
@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("condition", [[1, 0, 1], [0, 0], [0, 1, 1, 0, 1, 1]])
def test_compress(condition, axis, dynamic):
    g = Graph()
    x, condition = g.input(normal(3, 4), dynamic), np.array(condition, bool)
    g.check(g.Compress(x, g.input(condition, dynamic), axis=axis), g.Compress(x, condition, axis=axis))


@pytest.mark.parametrize("ordered", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    ("shape", "axis", "dynamic"), [((4, 5), None, [0, 1]), ((0,), None, [0]), ((20, 2), 0, []), ((2, 20, 1), -2, [1])]
)
def test_unique(shape, axis, dynamic, dtype, ordered):
    g = Graph()
    g.check(*g.Unique(g.input(with_ties(*shape, dtype=dtype), dynamic), axis=axis, sorted=ordered, outputs=4))


@both_sizes
@pytest.mark.parametrize(("mode", "shortest", "skip"), [("TF", 1, 0), ("IDF", 2, 1), ("TFIDF", 1, 50)])
def test_tf_idf(mode, shortest, skip, dynamic):
    g = Graph()
    y = g.TfIdfVectorizer(
        g.input(with_ties(3, 9, dtype=np.int32), dynamic),
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=skip,
        pool_int64s=[0, 1, 0, 1, -1, 0, 0, 0, 1],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[1, 0, 2, 4, 3],
        weights=[0.5, 2.0, 3.0, 4.0, 5.0],
    )
    g.check(y)


@pytest.mark.parametrize(("batches", "classes", "dynamic"), [(1, 2, False), (2, 3, False), (1, 1, True)])
@pytest.mark.parametrize("center", [0, 1])
@pytest.mark.parametrize(
    ("count", "parameters"),
    [(40, [2**63 - 1, 0.25, 0.0]), (40, [3, 0.0]), (40, [50, 0.5, 9.0]), (40, [0, 0.5]), (9, [9, 1.0]), (0, [5, 0.5])],
)
def test_non_max_suppression(count, parameters, center, batches, classes, dynamic):
    g = Graph()
    boxes = g.input(np.round(normal(batches, count, 4) * 1.5), [0, 1] * dynamic)
    scores = g.input(with_ties(batches, classes, count), [0, 1, 2] * dynamic)
    fixed = [np.array([value], np.float32 if at else np.int64) for at, value in enumerate(parameters)]
    g.check(
        g.NonMaxSuppression(boxes, scores, *fixed, center_point_box=center),
        g.NonMaxSuppression(boxes, scores, *map(g.input, fixed), center_point_box=center),
    )


def test_an_overlap_equal_to_the_threshold_is_kept():
    g = Graph()
    boxes = g.input(np.float32([[[0, 0, 2, 2], [0, 0, 2, 1]]]))
    below = np.nextafter(np.float32([0.5]), 0)
    outputs = [g.NonMaxSuppression(boxes, [[[0.9, 0.8]]], [2], iou) for iou in ([0.5], below)]
    g.check(*outputs, expected=[np.array([[0, 0, 0], [0, 0, 1]]), np.array([[0, 0, 0]])])
