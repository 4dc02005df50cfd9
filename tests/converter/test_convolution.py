import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from converting import Graph, normal
from onnx2tf_converter import ConversionError, convert

SIZES = (9, 8, 7)
ranks = pytest.mark.parametrize("rank", [1, 2, 3])
fixed_and_open = pytest.mark.parametrize("dynamic", [(), (0, 2, 3, 4)], ids=["fixed", "open"])


@ranks
@pytest.mark.parametrize(("group", "channels", "filters"), [(1, 3, 4), (2, 4, 6), (3, 3, 3), (3, 3, 6)])
@pytest.mark.parametrize("stored", [True, False], ids=["stored", "run-time"])
def test_conv_with_groups_strides_and_dilations(rank, group, channels, filters, stored):
    g = Graph()
    x = g.input(normal(2, channels, *SIZES[:rank]))
    operands = [normal(filters, channels // group, *(3, 2, 2)[:rank]), normal(filters)]
    window = {"strides": (2, 3, 1)[:rank], "dilations": (3, 2, 2)[:rank], "pads": (2, 0, 1, 1, 3, 0)[: 2 * rank]}
    g.check(g.Conv(x, *(operands if stored else map(g.input, operands)), group=group, **window))


def test_dilated_volumes_avoid_the_kernel_that_old_runtimes_get_wrong():
    g = Graph()
    y = g.Conv(g.input(normal(1, 12, 4, 5, 5)), g.input(normal(3, 12, 2, 2, 2)), dilations=[2, 2, 2])
    assert "CONV_3D" not in g.check(y).operators


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("sizes", [(7, 8), (8, 9)])
def test_conv_pads_open_sizes(auto_pad, sizes):
    g = Graph()
    y = g.Conv(g.input(normal(1, 2, *sizes), (2, 3)), normal(3, 2, 3, 4), strides=[2, 3], auto_pad=auto_pad)
    operators = g.check(y, io_layout="channels_last").operators
    assert auto_pad == "SAME_LOWER" or operators == {"CONV_2D": 1}


@ranks
@fixed_and_open
@pytest.mark.parametrize(
    ("group", "kernel", "per_axis", "other"),
    [
        (1, 2, {"strides": 2}, {}),
        (1, 2, {"strides": 3, "output_padding": 2}, {}),
        (1, 3, {"strides": 2, "pads": 1, "output_padding": 1}, {}),
        (1, 4, {"strides": 2, "pads": 1}, {}),
        (1, 2, {"strides": 1, "pads": 2}, {}),
        (1, 3, {"strides": 2, "dilations": 2, "pads": 1}, {}),
        (1, 3, {"strides": 2, "output_shape": 8}, {}),
        (1, 3, {"strides": 2}, {"auto_pad": "SAME_UPPER"}),
        (1, 3, {"strides": 2}, {"auto_pad": "SAME_LOWER"}),
        (2, 3, {"strides": 2, "pads": 1}, {}),
        (4, 4, {"strides": 2, "pads": 1}, {}),
    ],
    ids=str,
)
def test_conv_transpose(rank, dynamic, group, kernel, per_axis, other):
    g = Graph()
    attributes = {name: [number] * rank * (2 if name == "pads" else 1) for name, number in per_axis.items()}
    x, weights = g.input(normal(2, 4, *(4, 5, 6)[:rank]), dynamic), normal(4, 2, *[kernel] * rank)
    g.check(g.ConvTranspose(x, weights, normal(2 * group), group=group, **attributes, **other))


@pytest.mark.parametrize("group", [1, 2, 4])
def test_conv_transpose_with_run_time_weights(group):
    g = Graph()
    x, weights, bias = map(g.input, (normal(1, 4, 3, 5), normal(4, 2, 3, 2), normal(2 * group)))
    g.check(g.ConvTranspose(x, weights, bias, group=group, strides=[2, 3], pads=[1, 0, 0, 1]))


def test_conv_transpose_is_one_builtin_unless_avoided():
    g = Graph()
    y = g.ConvTranspose(g.input(normal(1, 2, 5, 4)), normal(2, 3, 4, 4), normal(3), strides=[2, 2], pads=[1] * 4)
    assert g.check(y, io_layout="channels_last").operators == {"TRANSPOSE_CONV": 1}
    assert "TRANSPOSE_CONV" not in g.check(y, avoid=["TRANSPOSE_CONV"]).operators


@fixed_and_open
@pytest.mark.parametrize("kernel", [3, 4])
def test_transposed_volumes_with_run_time_weights(dynamic, kernel):
    g = Graph()
    x, weights = g.input(normal(2, 2, 3, 4, 5), dynamic), g.input(normal(2, 3, *[kernel] * 3))
    y = g.ConvTranspose(x, weights, normal(3), strides=[2] * 3, pads=[1] * 6, output_padding=[kernel % 2] * 3)
    assert "CONV_3D_TRANSPOSE" in g.check(y).operators


@ranks
@pytest.mark.parametrize("stored", [True, False], ids=["stored", "run-time"])
def test_col2im_sums_overlapping_blocks(rank, stored):
    g = Graph()
    image, block = np.array(SIZES[:rank]), np.array((3, 2, 2)[:rank])
    counts = (image + 2 - (2 * block - 1)) // 2 + 1
    x = g.input(normal(2, 2 * block.prod(), counts.prod()))
    window = {"strides": [2] * rank, "dilations": [2] * rank, "pads": [1] * 2 * rank}
    y = g.Col2Im(x, image if stored else g.input(image), block, **window)
    g.check(y, expected=ReferenceEvaluator(g.model(y)).run(None, g.feeds))


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("Conv", {"group": 3}, "3 groups"),
        ("Conv", {"kernel_shape": [2, 2]}, "kernel_shape"),
        ("Conv", {"dilations": [9, 1]}, "does not fit"),
        ("Conv", {"strides": [2**15, 1]}, "strides of at most"),
        ("Conv", {"pads": [2**40, 0, 0, 0]}, "too large"),
        ("ConvTranspose", {"pads": [9, 9, 9, 9]}, "pads leave"),
        ("ConvTranspose", {"output_padding": [1]}, "output_padding"),
    ],
)
def test_refusals(op_type, attributes, message):
    g = Graph()
    y = getattr(g, op_type)(g.input(normal(1, 2, 5, 5)), normal(2, 2, 3, 3), **attributes)
    with pytest.raises(ConversionError, match=message):
        convert(g.model(y))
