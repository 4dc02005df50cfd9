"""Each rewrite: the structure that it leaves, the numbers, and a near miss that it must leave alone."""

import math
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from converting import Graph, assert_same, normal, run_onnx
from onnx2tf_converter import PASSES, ConversionError, optimize


def optimized(g, *outputs, **options):
    """The operators left by `optimize`. Both its result and `convert`'s are checked against the model."""
    model = g.model(*outputs)
    result = optimize(model, **options)
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert result.opset_import == model.opset_import
    assert_same(run_onnx(result, g.feeds), run_onnx(model, g.feeds))
    g.check(*outputs, **options)
    return " ".join(node.op_type for node in result.graph.node)


def image(g):
    return g.input(normal(2, 4, 4, 4))


def channel(seed=0):
    return normal(4, 1, 1, seed=seed)


def batch_norm(g, x):
    return g.BatchNormalization(x, normal(4), normal(4, seed=1), normal(4, seed=2), abs(normal(4, seed=3)))


def gelu(g, x, root=2**0.5, half=0.5):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, root)), 1.0)), half)


def tanh_gelu(g, x, cubic=0.044715):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), cubic)), math.sqrt(2 / math.pi))
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))


def hard_swish(g, x, top=6.0):
    return g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, top)), 6.0)


def shuffle(g, x, perm=(0, 2, 1, 3, 4)):
    return g.Reshape(g.Transpose(g.Reshape(x, [2, 2, 3, 4, 4]), perm=perm), [2, 6, 4, 4])


def conv(g, x, filters=4, channels=4, **attributes):
    weights = normal(filters, channels // attributes.get("group", 1), 3, 3, seed=len(g.nodes))
    return g.Conv(x, weights, normal(filters), **attributes)


def widened(g, x):
    return g.Concat(x, g.Slice(x, [0], [2], [1]), axis=1)


SAME = {"pads": [1, 1, 1, 1]}
# The pass, a graph of an input [2, 4, 4, 4], and the operators that must remain.
REWRITES = [
    ("fold_constants", lambda g, x: g.Add(x, g.Cast(g.Neg(g.Shape(x)), to=1)), "Add"),
    ("remove_identities", lambda g, x: g.Tanh(g.Add(g.Mul(g.Identity(g.Cast(x, to=1)), 1.0), 0.0)), "Tanh"),
    ("merge_duplicates", lambda g, x: g.Add(g.Mul(x, 2.0), g.Mul(x, 2.0)), "Mul Add"),
    ("merge_reshapes", lambda g, x: g.Reshape(g.Unsqueeze(g.Flatten(x), [0]), [8, 16]), "Reshape"),
    ("recognise_gelu", gelu, "Gelu"),
    ("recognise_gelu", tanh_gelu, "Gelu"),
    ("recognise_hard_swish", hard_swish, "HardSwish"),
    ("recognise_hard_swish", lambda g, x: g.Mul(g.HardSigmoid(x, alpha=1 / 6), x), "HardSwish"),
    ("fold_padding", lambda g, x: conv(g, g.Pad(x, [0, 0, 1, 0, 0, 0, 2, 1]), **SAME), "Conv"),
    ("fold_affine", lambda g, x: g.Sub(g.Div(batch_norm(g, conv(g, x, group=2)), channel()), 2.0), "Conv"),
    ("fold_affine", lambda g, x: batch_norm(g, g.ConvTranspose(x, normal(4, 2, 2, 2), group=2)), "ConvTranspose"),
    ("fold_affine", lambda g, x: conv(g, batch_norm(g, x), group=2), "Conv"),
    ("fold_affine", lambda g, x: conv(g, g.Add(g.Mul(x, channel()), channel(1)), group=4, **SAME), "Add Conv"),
    ("fold_affine", lambda g, x: g.Add(g.MatMul(g.Flatten(x), normal(64, 2)), normal(2)), "Flatten Gemm"),
    ("fold_affine", lambda g, x: g.Mul(g.Transpose(g.MatMul(x, normal(4, 4))), normal(4, 1, 1, 1)), "MatMul Transpose"),
    ("reorder_channels", lambda g, x: shuffle(g, g.Relu(conv(g, x, 6, **SAME))), "Conv Relu"),
    ("reorder_channels", lambda g, x: conv(g, shuffle(g, widened(g, x)), 3, 6), "Slice Concat Conv"),
    ("layout", lambda g, x: g.Transpose(g.Relu(g.Transpose(x, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2]), "Relu"),
    ("layout", lambda g, x: g.MatMul(g.Transpose(flat := g.Flatten(x)), flat), "Flatten Gemm"),
]
NEAR_MISSES = {
    "tiny addend": lambda g, x: g.Log(g.Add(g.Abs(x), 1e-9)),
    "ones that broadcast": lambda g, x: g.Mul(x, np.ones((3, 1, 1, 1, 1), np.float32)),
    "other constant": lambda g, x: g.Add(g.Mul(x, 2.0), g.Mul(x, 2.000001)),
    "gelu with a rough root": lambda g, x: gelu(g, x, root=1.41421),
    "gelu with another scale": lambda g, x: gelu(g, x, half=0.500001),
    "gelu of something else": lambda g, x: g.Mul(g.Mul(g.Tanh(x), g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5),
    "tanh gelu with another cubic": lambda g, x: tanh_gelu(g, x, cubic=0.0447),
    "hard-swish with another top": lambda g, x: hard_swish(g, x, top=5.0),
    "hard-sigmoid with the default slope": lambda g, x: g.Mul(g.HardSigmoid(x), x),
    "padding with ones": lambda g, x: conv(g, g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], 1.0)),
    "padding of channels": lambda g, x: conv(g, g.Pad(x, [0, 1, 1, 1, 0, 0, 1, 1]), channels=5),
    "scale for each column": lambda g, x: g.Mul(conv(g, x, **SAME), normal(4)),
    "constant over a convolution": lambda g, x: g.Div(channel(), conv(g, x)),
    "convolution that is read twice": lambda g, x: g.Add(y := conv(g, x), g.Mul(y, channel())),
    "shift before padding": lambda g, x: conv(g, g.Add(x, channel()), **SAME),
    "addend for each row": lambda g, x: g.Add(g.MatMul(g.Flatten(x), normal(64, 2)), normal(2, 1)),
    "shared weights": lambda g, x: g.Add(
        g.Mul(g.Conv(x, w := g.constant(normal(40, 4, 3, 3))), 2.0), g.Conv(g.Neg(x), w)
    ),
    "shuffle into groups": lambda g, x: conv(g, shuffle(g, widened(g, x)), 4, 6, group=2),
    "shuffle of rows too": lambda g, x: shuffle(g, conv(g, x, 6, **SAME), perm=(0, 2, 3, 1, 4)),
}


@pytest.mark.parametrize(("name", "build", "left"), REWRITES)
def test_rewrite_and_its_switch(name, build, left):
    g = Graph()
    y = build(g, image(g))
    assert optimized(g, y) == left
    assert optimized(g, y, disable=[name]) != left


def test_every_pass_is_tested():
    assert set(PASSES) == {name for name, _, _ in REWRITES} | {
        "fuse_activations",
        "recognise_blocks",
        "recognise_lookup",
        "split_depthwise",
        "split_reflection",
        "widen_transposed",
    }


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_is_left_alone(name):
    g = Graph()
    y = NEAR_MISSES[name](g, image(g))
    assert Counter(optimized(g, y).split()) == Counter(node.op_type for node in g.nodes)
    assert not {"GELU", "HARD_SWISH"} & g.check(y).operators.keys()


def test_an_old_opset_gets_no_new_operator_but_the_tflite_file_does():
    g = Graph(11)
    y = hard_swish(g, gelu(g, image(g)))
    assert optimized(g, y) == "Div Erf Add Mul Mul Add Clip Mul Div"
    assert g.check(y).operators == {"GELU": 1, "HARD_SWISH": 1}


def test_activations_fuse_unless_the_plain_value_is_needed():
    g = Graph()
    x = image(g)
    plain = conv(g, g.Clip(g.Add(x, g.Relu(conv(g, x, **SAME))), 0.0, 6.0))
    assert g.check(g.Relu(plain), io_layout="channels_last").operators == {"CONV_2D": 2, "ADD": 1}
    assert g.check(g.Relu(plain), plain).operators["RELU"] == 1
    assert "RELU" in g.check(g.Relu(g.ConvTranspose(x, normal(4, 4, 2, 2), strides=[2, 2]))).operators
    assert g.check(g.Clip(plain, 0.0, 5.0)).operators["MINIMUM"] == 1
    assert g.check(g.Relu(plain), disable=["fuse_activations"]).operators["RELU"] == 2


def test_outputs_that_turn_out_equal_or_constant_keep_their_names():
    g = Graph()
    x = image(g)
    twice = g.Transpose(g.Transpose(y := g.Relu(x)))
    assert "Transpose" not in optimized(g, twice, y, g.Transpose(g.Transpose(x)), g.Shape(x), g.Transpose(normal(2, 3)))


def test_unknown_operators_stay_and_the_graph_behind_them_is_optimized():
    nodes = [
        helper.make_node("Transpose", ["x"], ["a"], perm=[0, 2, 1]),
        helper.make_node("Secret", ["a"], ["b"], domain="shop", level=3),
        helper.make_node("Transpose", ["b"], ["c"], perm=[0, 2, 1]),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("Transpose", ["d"], ["y"], perm=[0, 2, 1]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3, 3]) for name in "xy")
    imports = [helper.make_opsetid("", 13), helper.make_opsetid("shop", 1)]
    result = optimize(helper.make_model(helper.make_graph(nodes, "g", [x], [y]), opset_imports=imports))
    onnx.checker.check_model(result)
    assert [node.op_type for node in result.graph.node] == ["Transpose", "Secret", "Relu"]
    assert result.graph.node[1].attribute == nodes[1].attribute


def test_an_initializer_that_can_be_overridden_is_not_folded():
    g = Graph()
    scale = g.input(np.float32([1]))
    model = g.model(g.Mul(image(g), scale))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1]), scale))
    feeds = g.feeds | {scale: np.float32([3])}
    assert_same(run_onnx(optimize(model), feeds), run_onnx(model, feeds))


def test_a_value_that_a_subgraph_captures_keeps_its_layout():
    g = Graph()
    inner = g.Relu(g.Transpose(g.input(normal(2, 3, 4)), perm=[0, 2, 1]))
    branches = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(op_type, [inner], [side])], side, [], [helper.make_tensor_value_info(side, 1, None)]
        )
        for side, op_type in (("then", "Neg"), ("else", "Exp"))
    }
    left = optimized(g, g.If(g.input(True), **branches), g.Transpose(inner, perm=[0, 2, 1]))
    assert left == "Relu Transpose If"


def test_invalid_graph_is_refused():
    g = Graph()
    with pytest.raises(ConversionError, match="node 'transpose0'"):
        optimize(g.model(g.Transpose(image(g), perm=[0, 0, 9, 1])))


@pytest.mark.parametrize(
    ("shape", "operator"),
    [((2, 4, 3, 5, 3, 2), "SPACE_TO_DEPTH"), ((2, 4, 5, 3, 3, 2), "DEPTH_TO_SPACE"), ((2, 4, 3, 5, 2, 3), "TRANSPOSE")],
)
def test_only_square_blocks_are_recognised(shape, operator):
    g = Graph()
    y = g.Transpose(g.input(normal(*shape), dynamic=[0]), perm=[0, 1, 3, 2, 4, 5])
    assert g.check(y).operators.keys() - {"RESHAPE"} == {operator}
    assert g.check(y, disable=["recognise_blocks"]).operators == {"TRANSPOSE": 1}


@pytest.mark.parametrize(("classes", "operator"), [([0, 1, 2, 3], "GATHER"), ([0, 1, 1, 3], "FULLY_CONNECTED")])
def test_one_hot_product_is_a_lookup_that_gives_zeros_for_unknown_ids(classes, operator):
    g = Graph()
    ids = g.input(np.int64([[3, -1, 0], [4, 1, 2**32 + 1]]), dynamic=[0])
    y = g.Add(g.MatMul(g.Cast(g.Equal(g.Unsqueeze(ids, [2]), classes), to=1), normal(4, 5)), normal(5))
    assert g.check(y).operators.keys() & {"GATHER", "FULLY_CONNECTED"} == {operator}
    assert "FULLY_CONNECTED" in g.check(y, disable=["recognise_lookup"]).operators


@pytest.mark.parametrize(
    "layer",
    [
        lambda g, x: g.Resize(x, None, [1.0, 1.0, 0.7, 0.9]),
        lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
        lambda g, x: g.ConvTranspose(
            x, normal(1, 1, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER", output_padding=[1, 1]
        ),
    ],
    ids=["resize", "pool", "transposed"],
)
def test_sizes_that_inference_rounds_differently_are_not_folded(layer):
    g = Graph(17)
    model = g.model(g.Shape(layer(g, g.input(normal(1, 1, 10, 5)))))
    assert_same(run_onnx(optimize(model), g.feeds), run_onnx(model, g.feeds))
    g = Graph(17)
    assert optimized(g, g.Shape(g.Resize(g.input(normal(1, 1, 10, 5)), None, [1.0, 1.0, 2.0, 2.0]))) == "Identity"


def test_node_that_only_inference_rejects_is_kept():
    g = Graph(18)
    model = g.model(g.STFT(g.input(normal(2, 32)), 4, normal(8), 8))
    assert_same(run_onnx(optimize(model), g.feeds), run_onnx(model, g.feeds))


def test_float64_hard_swish_stays_spelt_out():
    g = Graph()
    x = g.input(normal(4).astype(np.float64))
    zero, three, six = np.float64([0, 3, 6])
    assert optimized(g, g.Div(g.Mul(x, g.Clip(g.Add(x, three), zero, six)), six)) == "Add Clip Mul Div"


@pytest.mark.parametrize("dynamic", [(), (0, 2)])
@pytest.mark.parametrize(("ending", "gathers"), [("layers", 0), ("softmax", 1)])
def test_shuffles_are_carried_to_the_next_weights(dynamic, ending, gathers):
    g = Graph()
    x = conv(g, g.input(normal(2, 4, 4, 4), dynamic), 12, **SAME)
    for _ in range(3):
        kept, changed = g.Split(x, [6, 6], axis=1, outputs=2)
        joined = g.Concat(kept, g.Relu(conv(g, changed, 6, 6, **SAME)), axis=1)
        groups = g.Reshape(joined, g.Concat(g.Shape(joined, end=1), [2, 6], g.Shape(joined, start=2), axis=0))
        x = g.Reshape(g.Transpose(groups, perm=[0, 2, 1, 3, 4]), g.Shape(joined))
    if ending == "layers":
        pooled = g.MaxPool(g.Tanh(conv(g, x, 12, 12, group=12, **SAME)), kernel_shape=[1, 2], strides=[1, 2])
        outputs = [conv(g, x, 3, 12), conv(g, pooled, 2, 12, **SAME)]
    else:
        outputs = [g.Softmax(x, axis=1)]
    operators = g.check(*outputs, io_layout="channels_last").operators
    assert "TRANSPOSE" not in operators
    assert dynamic or operators.get("GATHER", 0) == gathers
