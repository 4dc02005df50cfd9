import numpy as np
import onnx
import pytest

from converting import Graph, normal, run_onnx
from pytest_onnx2tf import assert_parity
from pytest_onnx2tf._inputs.generating import generate
from pytest_onnx2tf._inputs.sizes import shape_choices
from pytest_onnx2tf._source.model import Model
from tampering import foreign


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {text}')


def samples_of(proto):
    model = Model(proto)
    return generate(model, next(shape_choices(model.inputs, {}))[0], 0, range(3), {})


def whole(*shape):
    return np.zeros(shape, np.int64)


INT64, UINT8 = onnx.TensorProto.INT64, onnx.TensorProto.UINT8
STEERED = {
    "scales": lambda g, x: g.Resize(x, None, g.input(normal(4))),
    "part of the scales": lambda g, x: g.Resize(x, None, g.Concat([1.0, 1.0], g.input(normal(2)), axis=0)),
    "sizes": lambda g, x: g.Resize(x, None, None, g.input(whole(4)), mode="linear"),
    "ratio of the sizes": lambda g, x: g.Resize(
        x, None, None, g.Concat([1, 3], g.Cast(g.Mul([4.0, 5.0], g.input(normal(1))), to=INT64), axis=0)
    ),
    "pads": lambda g, x: g.Pad(x, g.input(whole(8))),
    "reflection": lambda g, x: g.Pad(x, g.input(whole(8)), mode="reflect"),
    "shape": lambda g, x: g.Reshape(x, g.input(whole(3))),
    "expansion": lambda g, x: g.Expand(x, g.input(whole(5))),
    "reduced axes": lambda g, x: g.ReduceSum(x, g.input(whole(2))),
    "squeezed axis": lambda g, x: g.Squeeze(x, g.input(whole(1))),
    "new axes": lambda g, x: g.Unsqueeze(x, g.input(whole(2))),
    "slice": lambda g, x: g.Slice(x, g.input(whole(1)), g.input(whole(1)), [3], g.input(whole(1))),
    "split": lambda g, x: g.Split(x, g.input(whole(2)), axis=3, outputs=2)[1],
    "k": lambda g, x: g.TopK(g.Slice(x, [0], [2], [3]), g.input(whole(1)), outputs=2)[0],
    "range": lambda g, x: g.Range(g.input(normal()), g.input(normal()), g.input(normal())),
    "falling range": lambda g, x: g.Range(g.input(whole()), 6, -3),
    "labels": lambda g, x: g.SoftmaxCrossEntropyLoss(x, g.input(whole(1, 4, 5))),
}


@pytest.mark.parametrize("build", STEERED.values(), ids=STEERED)
def test_an_input_that_steers_an_operator_is_valid(build):
    g = Graph(18)
    model = g.model(build(g, g.input(normal(1, 3, 4, 5))))
    for sample in samples_of(model):
        assert run_onnx(model, sample)[0].size


def test_integer_powers_and_products_do_not_overflow():
    g = Graph()
    x, exponent, base, factors = g.input(whole(64)), g.input(normal(64)), g.input(whole(64)), g.input(whole(200))
    for sample in samples_of(g.model(g.Pow(x, exponent), g.Pow(base, 20), g.ReduceProd(factors))):
        assert set(sample[exponent]) == {0, 1, 2, 3}
        assert np.abs(sample[base]).max() == 2
        assert 1 < abs(sample[factors].astype(float).prod()) < 2**31


def test_what_is_cast_to_uint8_is_within_its_range():
    g = Graph()
    pixels = g.Mul(g.Add(g.input(normal(500)), 1.0), 127.5)
    values = samples_of(g.model(g.Cast(g.Round(pixels), to=UINT8)))[0]["x0"]
    assert -1 <= values.min() < -0.9 < 0.9 < values.max() <= 1


@pytest.mark.parametrize(
    ("cache", "step", "total"),
    [
        ("past_keys", "seq", "total"),
        ("past_keys", "1", "total"),
        ("memory", "seq", "total"),
        ("memory", "1", "n + 1"),
    ],
)
def test_a_mask_covers_the_cache_and_the_new_tokens(cache, step, total):
    model = parsed(f"""(float[1,{step},4] x, float[1,total,1] mask, float[1,n,4] {cache}) => (float[1,?,4] y) {{
        keys = Concat<axis=1>({cache}, x)  y = Mul(keys, mask) }}""")
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = total
    for shapes in assert_parity(model, tflite=foreign(model)).input_shapes:
        assert shapes["mask"][1] == shapes[cache][1] + shapes["x"][1] > 2


def test_the_numbers_that_scale_a_models_noise_are_zero():
    g = Graph()
    x, settings, level = g.input(normal(4, 8)), g.input(normal(3)), g.input(np.float32(1))
    noise = g.Mul(g.Mul(g.RandomNormalLike(x), g.Exp(x)), g.Gather(settings, 2))
    model = g.model(g.Sum(g.Mul(x, g.Gather(settings, 1)), noise, g.Mul(level, g.RandomUniformLike(x))))
    for sample in samples_of(model):
        assert (sample[settings] == 0).tolist() == [False, False, True]
        assert sample[level] == 0
    assert {node.op_type for node in assert_parity(model).coverage.unchecked} == {
        "RandomNormalLike",
        "RandomUniformLike",
    }


def test_a_number_that_scales_the_signal_too_is_not_zero():
    g = Graph()
    x, gain = g.input(normal(4, 8)), g.input(np.float32([0.5]))
    assert all(sample[gain] != 0 for sample in samples_of(g.model(g.Mul(x, gain), g.Mul(g.RandomNormalLike(x), gain))))
