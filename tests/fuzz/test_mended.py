"""Graphs on which campaigns once found a fault of the converter, or a false alarm of the check."""

import numpy as np
import onnx
import pytest

from pytest_onnx2tf import check_parity

RNG = np.random.default_rng(0)


def uniform(*shape):
    return RNG.uniform(-2, 2, shape).astype(np.float32)


def graph(text, opset=18, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> found {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model


def assert_passes(model, inputs, **options):
    record = check_parity(model, inputs=inputs, **options)
    assert record.outcome == "pass", str(record)


def test_the_second_reference_is_asked_though_it_gets_another_node_wrong():
    model = graph(
        """(float[1,3,2,3] x, float[2,3] z) => (float[1,3,2,3] y, float[2,3] s) {
            y = MeanVarianceNormalization<axes=[2,3]>(x)
            s = Softmax<axis=0>(z)
        }""",
        opset=11,
    )
    assert_passes(model, {"x": uniform(1, 3, 2, 3), "z": uniform(2, 3)})


def test_a_sum_that_overflows_on_hard_values_is_no_fault():
    model = graph("(int32[2,40] x) => (int32[2,1] y) { y = ReduceSum(x, axes) }", axes=[1])
    assert_passes(model, {"x": RNG.integers(-9, 9, (2, 40), np.int32)})


@pytest.mark.parametrize("quantize", ["int8", "int16"])
def test_calibration_takes_an_empty_tensor_of_open_sizes(quantize):
    model = graph(
        """(float[n,3,h,w,7] x) => (float[n,0,h,w,7] y) {
            nothing = Slice<starts=[3], ends=[-3], axes=[1]>(x)
            y = Mul(nothing, c)
        }""",
        opset=7,
        c=uniform(7),
    )
    sample = {"x": uniform(1, 3, 2, 2, 7)}
    options = {"quantize": quantize, "calibration": [sample]}
    record = check_parity(model, inputs=sample, io_layout="channels_last", convert_options=options)
    assert record.outcome in ("pass", "inconclusive"), str(record)
