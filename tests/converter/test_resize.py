import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from converting import Graph, normal
from onnx2tf_converter import ConversionError, convert

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
METHODS = [
    *({"nearest_mode": mode} for mode in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1, "antialias": 1},
]


def check_by_reference(g, y):
    """ONNX Runtime resizes only some combinations of axes."""
    return g.check(y, expected=ReferenceEvaluator(g.model(y)).run(None, g.feeds))


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)], ids=["fixed", "open"])
def test_images(method, transform, dynamic):
    g = Graph()
    x, attributes = g.input(normal(2, 2, 5, 6), dynamic), {"coordinate_transformation_mode": transform, **method}
    scaled = [g.Resize(x, None, scales, axes=[2, 3], **attributes) for scales in ([2.0, 3.0], [0.5, 1.7])]
    # Nine of five puts every other element on a tie, and a single element is a case of its own in two transforms.
    g.check(*scaled, g.Resize(x, None, None, [9, 1], axes=[2, 3], **attributes))


@pytest.mark.parametrize("method", METHODS[3:], ids=str)
@pytest.mark.parametrize("sizes", [[1, 2, 3, 11], [1, 2, 1, 4]])
def test_run_time_scales_and_sizes(method, sizes):
    g = Graph()
    x, attributes = g.input(normal(1, 2, 5, 6)), {"coordinate_transformation_mode": "pytorch_half_pixel", **method}
    scaled = g.Resize(x, None, g.input(np.float32([1, 1, 0.7, 2.5])), **attributes)
    g.check(scaled, g.Resize(x, None, None, g.input(sizes), **attributes))


def test_constant_scales_joined_to_computed_ones_leave_their_axes_alone():
    g = Graph()
    x = g.input(normal(2, 3, 4, 5))
    joined = g.Resize(x, None, g.Concat([1.0, 1.0], g.input(np.float32([1.5, 2])), axis=0))
    assert g.check(joined).operators["GATHER"] == 2


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((5,), (7,)),
        ((2, 3, 5), (2, 3, 10)),
        ((2, 3, 4, 2), (2, 6, 7, 2)),
        ((2, 3, 4, 2), (4, 2, 7, 5)),
        ((2, 2, 3, 4, 5), (2, 2, 6, 7, 3)),
        ((2, 1, 2, 3, 2, 2), (2, 1, 4, 3, 5, 2)),
    ],
)
def test_any_rank_and_axes(mode, shape, sizes):
    g = Graph()
    check_by_reference(g, g.Resize(g.input(normal(*shape)), None, None, sizes, mode=mode))


def test_the_middle_of_a_symmetric_resize_is_a_tie():
    g = Graph()
    attributes = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": "round_prefer_ceil"}
    # ONNX Runtime 1.25 misses the tie, and rounds the middle down.
    expected = normal(6)[[0, 0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5]]
    g.check(g.Resize(g.input(normal(6)), None, [2.3], **attributes), expected=[expected])


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("dynamic", [(), (2, 3)], ids=["fixed", "open"])
def test_keep_aspect_ratio(policy, dynamic):
    g = Graph()
    x = g.input(normal(1, 2, 5, 7), dynamic)
    g.check(g.Resize(x, None, None, [9, 8], axes=[3, 2], mode="linear", keep_aspect_ratio_policy=policy))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("stored", [True, False], ids=["stored", "run-time"])
def test_crop_and_resize(mode, stored):
    g = Graph()
    # No position is a tie, where the reference and ONNX Runtime round differently.
    x, roi = g.input(normal(1, 2, 5, 7)), np.float32([-0.2, 0.3, 0.95, 1.3])
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0, "mode": mode}
    check_by_reference(g, g.Resize(x, roi if stored else g.input(roi), None, [5, 4], axes=[2, 3], **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("opset", [7, 9, 10])
def test_old_opsets(mode, opset):
    g = Graph(opset)
    x, scales = g.input(normal(1, 2, 5, 4)), [1.0, 1.0, 0.7 if opset == 10 else 1.5, 2.0]
    if opset == 7:
        g.check(g.Upsample(x, scales=scales, mode=mode))
    else:
        g.check((g.Upsample if opset == 9 else g.Resize)(x, scales, mode=mode))


@pytest.mark.parametrize(
    ("mode", "transform", "builtin"),
    [
        ("nearest", "asymmetric", "RESIZE_NEAREST_NEIGHBOR"),
        ("linear", "pytorch_half_pixel", "RESIZE_BILINEAR"),
        ("linear", "align_corners", "RESIZE_BILINEAR"),
    ],
)
def test_common_exports_are_one_builtin_unless_avoided(mode, transform, builtin):
    g = Graph()
    attributes = {"mode": mode, "coordinate_transformation_mode": transform, "nearest_mode": "floor"}
    y = g.Resize(g.input(normal(1, 2, 5, 4)), None, [1.0, 1.0, 2.0, 3.0], **attributes)
    assert g.check(y, io_layout="channels_last").operators == {builtin: 1}
    assert builtin not in g.check(y, avoid=[builtin]).operators


def test_integers_are_picked_but_not_blended():
    g = Graph()
    x = g.input(np.arange(12, dtype=np.int32).reshape(1, 1, 3, 4) + 2**30)
    g.check(g.Resize(x, None, [1.0, 1.0, 2.0, 1.5]))
    with pytest.raises(ConversionError, match="rounded"):
        convert(g.model(g.Resize(x, None, [1.0, 1.0, 2.0, 1.5], mode="linear")))


@pytest.mark.parametrize(
    ("operands", "attributes", "message"),
    [
        ([], {}, "either scales or sizes"),
        ([[1.0, 2.0], [3, 8]], {}, "either scales or sizes"),
        ([[2.0]], {}, "each of 2 axes"),
        ([[1.0, -2.0]], {}, "not a scale"),
        ([None, [3, -1]], {}, "cannot be resized"),
        ([[1.0, 2.0]], {"mode": "area"}, "value of mode"),
        ([[1.0, 2.0]], {"coordinate_transformation_mode": "centre"}, "coordinate_transformation_mode"),
    ],
)
def test_refusals(operands, attributes, message):
    g = Graph()
    with pytest.raises(ConversionError, match=message):
        convert(g.model(g.Resize(g.input(normal(3, 4)), None, *operands, **attributes)))


def test_a_long_axis_with_a_scale_of_one_at_run_time_is_copied():
    g = Graph()
    x, scales = g.input(normal(1, 9000, 2) * 3), g.input(np.float32([1, 1, 2]))
    g.check(g.Resize(x, "", scales, mode="linear", coordinate_transformation_mode="align_corners"))
