import numpy as np
import pytest

from converting import Graph, normal
from onnx2tf_converter import ConversionError, convert

SIZES = (8, 7, 9)
WINDOWS = [
    {"kernel_shape": 2, "strides": 2},
    {"kernel_shape": 1, "strides": 2},
    {"kernel_shape": 3, "strides": 1, "pads": 1},
    {"kernel_shape": 3, "strides": 2, "pads": 1},
    {"kernel_shape": 2, "strides": 2, "ceil_mode": 1},
    {"kernel_shape": 3, "strides": 2, "pads": 1, "ceil_mode": 1},
    # The last window would start in the padding, and is dropped.
    {"kernel_shape": 2, "strides": 4, "pads": 1, "ceil_mode": 1},
    {"kernel_shape": 3, "strides": 2, "dilations": 2, "pads": 2, "ceil_mode": 1},
    {"kernel_shape": 4, "strides": 2, "auto_pad": "SAME_UPPER"},
    {"kernel_shape": 4, "strides": 2, "auto_pad": "SAME_LOWER"},
]


def spread(window, rank):
    lengths = {"kernel_shape": rank, "strides": rank, "dilations": rank, "pads": 2 * rank}
    return {name: [value] * lengths[name] if name in lengths else value for name, value in window.items()}


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("dynamic", [(), (0, 2, 3, 4)], ids=["fixed", "open"])
def test_pools(window, rank, dynamic):
    g = Graph()
    # Mostly negative, so that padding with zeros would show in the maximum.
    x, attributes = g.input(normal(2, 2, *SIZES[:rank]) - 2, dynamic), spread(window, rank)
    means = [g.AveragePool(x, count_include_pad=include, **attributes) for include in (0, 1)]
    g.check(g.MaxPool(x, **attributes), *means, g.LpPool(x, p=rank, **attributes))


@pytest.mark.parametrize(
    ("op_type", "window", "dynamic", "builtin"),
    [
        ("MaxPool", WINDOWS[2], (), "MAX_POOL_2D"),
        ("MaxPool", WINDOWS[4], (2, 3), "MAX_POOL_2D"),
        ("AveragePool", WINDOWS[2], (2, 3), "AVERAGE_POOL_2D"),
        ("AveragePool", WINDOWS[4], (), "AVERAGE_POOL_2D"),
        ("AveragePool", WINDOWS[8], (2, 3), "AVERAGE_POOL_2D"),
    ],
)
def test_same_padding_is_one_builtin(op_type, window, dynamic, builtin):
    g = Graph()
    y = getattr(g, op_type)(g.input(normal(1, 2, 8, 7), dynamic), **spread(window, 2))
    assert g.check(y, io_layout="channels_last").operators == {builtin: 1}


def test_max_pool_pads_with_zeros_after_a_rectifier():
    g = Graph()
    y = g.MaxPool(g.Relu(g.input(normal(1, 2, 8, 8))), **spread(WINDOWS[3], 2))
    assert "PADV2" not in g.check(y, io_layout="channels_last").operators


def test_same_padding_that_would_be_negative_is_refused():
    g = Graph()
    y = g.AveragePool(g.input(normal(1, 1, 10)), kernel_shape=[1], strides=[5], auto_pad="SAME_UPPER")
    with pytest.raises(ConversionError, match="negative pads"):
        convert(g.model(y))


def test_volumes_need_no_transpose():
    g = Graph()
    y = g.MaxPool(g.input(normal(2, 3, *SIZES)), **spread(WINDOWS[0], 3))
    assert not g.check(y, io_layout="channels_last").transposes


@pytest.mark.parametrize(("rank", "dynamic"), [(1, ()), (2, ()), (2, (0, 2, 3)), (3, ())])
@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
def test_indices_point_to_the_first_of_equal_elements(rank, dynamic, storage_order, dtype):
    g = Graph()
    x = g.input(normal(2, 2, *SIZES[:rank]).astype(np.int8).astype(dtype), dynamic)
    g.check(*g.MaxPool(x, outputs=2, storage_order=storage_order, **spread(WINDOWS[5], rank)))


@pytest.mark.parametrize("kernel", [2, 4], ids=["apart", "overlapping"])
def test_max_unpool(kernel):
    g = Graph()
    window = spread({"kernel_shape": kernel, "strides": 2}, 2)
    pooled = g.MaxPool(g.input(normal(2, 2, 8, 6), (0,)), outputs=2, **window)
    g.check(g.MaxUnpool(*pooled, **window))


def test_max_unpool_refuses_an_ambiguous_output_shape():
    g = Graph()
    window = spread(WINDOWS[0], 2)
    y = g.MaxUnpool(*g.MaxPool(g.input(normal(1, 1, 5, 5)), outputs=2, **window), [1, 1, 5, 5], **window)
    with pytest.raises(ConversionError, match="disagree"):
        convert(g.model(y))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_global_lp_pool(p):
    g = Graph()
    g.check(g.GlobalLpPool(g.input(normal(2, 3, 4, 5), (2,)), p=p))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_lrn(size):
    g = Graph()
    data = normal(2, 4, 3, 2)
    sums = np.stack([(data[:, max(at - (size - 1) // 2, 0) : at + size // 2 + 1] ** 2).sum(1) for at in range(4)], 1)
    y = g.LRN(g.input(data), size=size, alpha=0.5, beta=0.6, bias=2.0)
    g.check(y, expected=[data / (2 + 0.5 / size * sums) ** 0.6])


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64, bool])
@pytest.mark.parametrize("dynamic", [(), (0, 1, 2, 3)], ids=["fixed", "open"])
def test_blocks(mode, dtype, dynamic):
    g = Graph(opset=28)
    data = (normal(2, 12, 2, 3) * 3).astype(np.int8).astype(dtype)
    split, order = ((2, 2, 3), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((3, 2, 2), (0, 1, 4, 2, 5, 3))
    image = data.reshape(2, *split, 2, 3).transpose(order).reshape(2, 3, 4, 6)
    spaced = g.DepthToSpace(g.input(data, dynamic), blocksize=2, mode=mode)
    g.check(spaced, g.SpaceToDepth(g.input(image, dynamic), blocksize=2, mode=mode), expected=[image, data])


@pytest.mark.parametrize("op_type", ["DepthToSpace", "SpaceToDepth"])
def test_blocks_must_divide_the_input(op_type):
    g = Graph()
    with pytest.raises(ConversionError, match="blocksize of 2"):
        convert(g.model(getattr(g, op_type)(g.input(normal(1, 6, 3, 4)), blocksize=2)))


def test_ceil_mode_on_an_open_size_that_is_known_to_be_even():
    g = Graph()
    x = g.input(normal(2, 3, 5), dynamic=[2])
    g.check(g.AveragePool(g.Concat(x, x, axis=2), kernel_shape=[3], strides=[2], ceil_mode=1))
