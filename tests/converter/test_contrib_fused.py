"""ONNX Runtime's fused operators, and the default domain's that ONNX does not define, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from converting import Graph, assert_converts, normal, run_onnx
from onnx2tf_converter import ConversionError, convert

dynamic_or_not = pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
@pytest.mark.parametrize("residual", [False, True])
def test_fused_conv(activation, parameters, residual):
    g = Graph(13)
    x = g.input(normal(2, 4, 7, 6), [0, 2])
    addend = g.input(normal(2, 6, 4, 3)) if residual else None
    window = {"group": 2, "strides": [2, 2], "pads": [1, 1, 1, 1]}
    operands = x, normal(6, 2, 3, 3), normal(6), addend
    g.check(g.contrib("FusedConv", *operands, activation=activation, activation_params=parameters, **window))


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("Softsign", {}),
        ("Softplus", {}),
        ("Elu", {"alpha": 0.7}),
        ("ThresholdedRelu", {"alpha": 0.4}),
        ("Selu", {"alpha": 1.5, "gamma": 1.1}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.6}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.6}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.6}),
    ],
)
def test_fused_gemm(activation, parameters):
    g = Graph(13)
    named = {f"activation_{key}": value for key, value in parameters.items()}
    operands = g.input(normal(5, 3)), normal(4, 5), normal(4)
    g.check(g.contrib("FusedGemm", *operands, transA=1, transB=1, alpha=0.5, beta=2.0, activation=activation, **named))


@pytest.mark.parametrize(
    ("left", "right", "flags"),
    [
        ((2, 5, 3), (4, 5), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 5), (2, 6, 5, 4), {"transBatchA": 1}),
        ((5, 2, 6, 3), (4, 2, 6, 5), {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1}),
        ((5,), (2, 5, 4), {"transA": 1}),
    ],
)
def test_fused_matmul(left, right, flags):
    g = Graph(13)
    g.check(g.contrib("FusedMatMul", g.input(normal(*left)), g.input(normal(*right)), alpha=0.3, **flags))


@pytest.mark.parametrize(
    ("op_type", "biased", "attributes"),
    [
        ("Gelu", 0, {}),
        ("BiasGelu", 1, {}),
        ("FastGelu", 0, {}),
        ("FastGelu", 1, {}),
        ("QuickGelu", 0, {}),
        ("QuickGelu", 0, {"alpha": 1.0}),
    ],
)
def test_gelus(op_type, biased, attributes):
    g = Graph(13)
    g.check(g.contrib(op_type, g.input(3 * normal(2, 3, 8), [0, 1]), *[normal(8)] * biased, **attributes))


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize(
    ("op_type", "vectors"),
    [("SkipLayerNormalization", 1), ("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)],
)
def test_skip_norms_and_their_sum(op_type, vectors, skip):
    g = Graph(13)
    operands = (
        g.input(normal(2, 3, 8), [0, 1]),
        g.input(normal(*skip, seed=9)),
        *(normal(8, seed=at) for at in range(vectors)),
    )
    result, _, _, total = g.contrib(op_type, *operands, epsilon=1e-3, outputs=4)
    g.nodes[-1].output[1:3] = ["", ""]
    g.check(result, total)


def _group_norm(g, x):
    normalized = g.GroupNormalization(g.Transpose(x, perm=[0, 3, 1, 2]), normal(6), normal(6, seed=1), num_groups=2)
    return g.Transpose(g.Mul(normalized, g.Sigmoid(normalized)), perm=[0, 2, 3, 1])


def _gated_gelu(g, x):
    value, gate = g.Split(g.Add(x, normal(6)), axis=-1, num_outputs=2, outputs=2)
    return g.Mul(value, g.Gelu(gate))


# ONNX Runtime has these only for GPUs, so each is compared with the standard operators that it replaces.
_GPU_ONLY = {
    "GroupNorm": ([normal(6), normal(6, seed=1)], {"groups": 2, "activation": 1}, _group_norm),
    "SkipGroupNorm": (
        [normal(6), normal(6, seed=1), normal(2, 6), normal(6, seed=2)],
        {"groups": 2, "activation": 1},
        lambda g, x: _group_norm(g, g.Add(x, normal(2, 6)[:, None, None] + normal(6, seed=2))),
    ),
    "NhwcConv": (
        [normal(5, 3, 2, 6)],
        {"strides": [1, 2]},
        lambda g, x: g.Transpose(
            g.Conv(g.Transpose(x, perm=[0, 3, 1, 2]), normal(5, 3, 2, 6).transpose(0, 3, 1, 2), strides=[1, 2]),
            perm=[0, 2, 3, 1],
        ),
    ),
    "BiasSplitGelu": ([normal(6)], {}, _gated_gelu),
    "BiasAdd": (
        [normal(6), normal(2, 4, 5, 6, seed=1)],
        {},
        lambda g, x: g.Add(x, normal(6) + normal(2, 4, 5, 6, seed=1)),
    ),
    "GemmFastGelu": (
        [normal(6, 3), normal(3)],
        {},
        lambda g, x: g.Gelu(g.Add(g.MatMul(x, normal(6, 3)), normal(3)), approximate="tanh"),
    ),
}


@pytest.mark.parametrize("op_type", _GPU_ONLY)
def test_fusions_for_gpus(op_type):
    operands, attributes, spelt_out = _GPU_ONLY[op_type]
    plain, g = Graph(), Graph()
    expected = run_onnx(plain.model(spelt_out(plain, plain.input(normal(2, 4, 5, 6)))), plain.feeds)
    g.check(g.contrib(op_type, g.input(normal(2, 4, 5, 6)), *operands, **attributes), expected=expected)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("GatherND", [[[1, 2], [0, 0]]], {}),
        ("Trilu", [np.int64(1)], {"upper": 0}),
        ("GridSample", [normal(2, 3, 3, 2)], {"padding_mode": "border"}),
    ],
)
def test_other_names_for_standard_operators(op_type, operands, attributes):
    g = Graph(13)
    g.check(g.contrib(op_type, g.input(normal(2, 3, 4, 5)), *operands, **attributes))


def test_expand_dims_and_range():
    g = Graph(13)
    row = g.contrib("ExpandDims", g.contrib("Range", np.int32(1), g.input(np.int32(4))), np.int32(0))
    g.check(row, expected=[np.int32([[1, 2, 3]])])


@dynamic_or_not
@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [], {"scale": 3.0}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [[1, -3], [2, 100], [0, 3]], {}),
        ("ThresholdedRelu", [], {"alpha": 0.3}),
        ("MeanVarianceNormalization", [], {}),
        ("MeanVarianceNormalization", [], {"across_channels": 1, "normalize_variance": 0}),
        ("LayerNormalization", [normal(5, 6), normal(5, 6, seed=1)], {"axis": 2}),
        ("SimplifiedLayerNormalization", [normal(5, 6)], {"axis": -2, "epsilon": 0.1}),
    ],
)
def test_operators_that_opset_8_does_not_have(op_type, operands, attributes, dynamic):
    g = Graph(8)
    g.check(getattr(g, op_type)(g.input(normal(2, 3, 5, 6), [0, 2, 3] * dynamic), *operands, **attributes))


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "expected"),
    [
        ("Upsample", [], {"height_scale": 2.0, "width_scale": 3.0}, lambda x: x.repeat(2, 2).repeat(3, 3)),
        ("Pad", [], {"paddings": [0, 0, 1, 0, 0, 0, 0, 2]}, lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)])),
        ("Tile", [2.0, 1.0], {}, lambda x: np.tile(x, [1, 2, 1, 1])),
        ("Cast", [], {"to": "INT32"}, lambda x: x.astype(np.int32)),
        ("Selu", [], {}, lambda x: 1.0507 * np.where(x > 0, x, 1.6732 * np.expm1(x))),
        ("ConstantFill", [], {"value": 2.0, "extra_shape": [2]}, lambda x: np.full((*x.shape, 2), 2, np.float32)),
    ],
)
def test_opset_1(op_type, operands, attributes, expected):
    g = Graph(1)
    x = 3 * normal(1, 2, 3, 4)
    g.check(getattr(g, op_type)(g.input(x), *operands, **attributes), expected=[expected(x)])


def test_an_operator_from_a_later_opset_is_noted():
    g = Graph(13)
    (note,) = convert(g.model(g.Mish(g.input(normal(3))))).notes
    assert note == "Opset 13 has no Mish, so it is read as in opset 18."


def test_what_onnx_runtimes_optimizer_writes(tmp_path):
    g = Graph(13)
    image = g.Relu(g.Conv(g.input(normal(1, 3, 6, 6)), normal(4, 3, 3, 3), normal(4)))
    hidden = g.LeakyRelu(g.Gemm(g.Flatten(image), normal(64, 8), normal(8)), alpha=0.1)
    model = g.model(g.Mul(g.MatMul(g.Transpose(hidden), g.Mul(hidden, g.Sigmoid(hidden))), 0.5))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    fused = onnx.load(tmp_path / "fused.onnx")
    assert {"FusedConv", "FusedGemm", "FusedMatMul"} <= {node.op_type for node in fused.graph.node}
    assert_converts(fused, g.feeds)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.contrib("QuickGelu", x, beta=1.0), "its attribute 'beta' is not supported"),
        (lambda g, x: g.contrib("QuickGelu", x, alpha=1), "its attribute 'alpha' has the wrong type"),
        (lambda g, x: g.contrib("Gelu", x, x), "takes at most 1"),
        (lambda g, x: g.contrib("BiasGelu", x), "its input 'bias' is missing"),
        (lambda g, x: g.contrib("BiasGelu", x, normal(5)), r"its input bias has the shape \[5\], not \[3\]"),
        (lambda g, x: g.contrib("FusedGemm", x, normal(3, 3), activation="Mish"), "'Mish' is not supported"),
        (lambda g, x: g.contrib("FusedGemm", x, normal(3, 3), activation="Elu"), "needs the parameters alpha"),
        (lambda g, x: g.contrib("MoE", x), r"com.microsoft.MoE .* convert\(functions="),
        (lambda g, x: g.ReorderInput(x, domain="com.microsoft.nchwc"), "ORT_ENABLE_EXTENDED"),
        (lambda g, x: g.Scaler(x, domain="ai.onnx.ml"), "Classical machine learning"),
    ],
)
def test_refusals(build, message):
    g = Graph(13)
    with pytest.raises(ConversionError, match=message):
        convert(g.model(build(g, g.input(normal(2, 3)))))
