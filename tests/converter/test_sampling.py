import numpy as np
import pytest

from converting import Graph, normal

fixed_and_open = pytest.mark.parametrize("dynamic", [(), range(5)], ids=["fixed", "open"])
# As x1, y1, x2, y2: inside, across the border, outside, smaller than a pixel, and upside down.
BOXES = np.float32([[1, 2, 12, 9], [-4, -3, 7, 20], [30, 30, 35, 33], [3.2, 3.1, 3.6, 3.3], [9, 8, 2, 1]])
IMAGES = np.int64([1, 0, 1, 0, 1])


@pytest.mark.parametrize(("rank", "mode"), [(2, "nearest"), (2, "linear"), (2, "cubic"), (3, "nearest"), (3, "linear")])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("align_corners", "dynamic"), [(0, ()), (1, range(5))])
def test_grid_sample(rank, mode, padding_mode, align_corners, dynamic):
    g = Graph()
    x = g.input(normal(2, 3, *(4, 5, 1)[:rank]), dynamic)
    # Eighths fall on pixels, between them and on the borders, and reach several images outside.
    grid = g.input(np.round(normal(2, *(5, 6, 2)[:rank], rank) * 12) / 8, dynamic)
    g.check(g.GridSample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners))


def test_grid_sample_far_outside_is_zero():
    g = Graph(opset=16)
    y = g.GridSample(g.input(normal(1, 1, 3, 3)), g.input(np.float32([[[[1e30, 0], [0, -1e30]]]])), mode="bilinear")
    g.check(y, expected=[np.zeros((1, 1, 1, 2), np.float32)])


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("stored", [True, False], ids=["stored", "run-time"])
def test_affine_grid(rank, align_corners, stored):
    g = Graph()
    theta, size = g.input(normal(2, rank, rank + 1)), [2, 3, *(4, 5, 2)[:rank]]
    g.check(g.AffineGrid(theta, size if stored else g.input(size), align_corners=align_corners))


@fixed_and_open
def test_center_crop_pad(dynamic):
    g = Graph()
    g.check(g.CenterCropPad(g.input(normal(2, 7, 4), dynamic), [7, 4], axes=[-1, 1]))


@fixed_and_open
@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 2)])
def test_deform_conv(dynamic, group, offset_group):
    g = Graph(opset=22)
    x = g.input(normal(2, 4, 6, 7), dynamic)
    offset, mask = (g.input(normal(2, offset_group * 6 * count, 3, 6) * 2, dynamic) for count in (2, 1))
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1], "offset_group": offset_group}
    g.check(g.DeformConv(x, normal(6, 4 // group, 3, 2), offset, normal(6), mask, group=group, **attributes))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize(("opset", "count", "dynamic"), [(10, 5, ()), (16, 5, range(4)), (16, 0, (0,))])
def test_roi_align(mode, sampling_ratio, opset, count, dynamic):
    g = Graph(opset)
    operands = [g.input(data, dynamic) for data in (normal(2, 3, 7, 8), BOXES[:count], IMAGES[:count])]
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    g.check(g.RoiAlign(*operands, mode=mode, sampling_ratio=sampling_ratio, **bins))


@fixed_and_open
def test_max_roi_pool(dynamic):
    g = Graph()
    x, rois = g.input(normal(2, 3, 7, 8), dynamic), g.input(np.float32(np.c_[IMAGES, BOXES]), dynamic)
    g.check(g.MaxRoiPool(x, rois, pooled_shape=[2, 3], spatial_scale=0.5))
