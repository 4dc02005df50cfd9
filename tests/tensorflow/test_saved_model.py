"""ONNX to TensorFlow: the kernels, the folder and the `onnx.backend` interface."""

import numpy as np
import onnx
import pytest

from converting import Graph, assert_same, normal, run_onnx
from onnx2tf_converter import OptionError, backend, convert, from_tensorflow
from onnx2tf_converter._tflite.kernels import KERNELS as TFLITE_KERNELS
from onnx2tf_converter._tflite.kernels.quantized import QUANTIZING_KERNELS
from tensorflow_models import run_imported, tf

X, IMAGE, VOLUME = normal(3, 4, 5), normal(2, 4, 9, 10), normal(2, 2, 6, 7, 5)
INTEGERS = np.array([[7, -7, 6, 0], [-9, 9, 1, -(2**40)]])


def each(g, names, *operands, **attributes):
    return [getattr(g, name)(*operands, **attributes) for name in names.split()]


def unary(g, x):
    plain = each(g, "Abs Ceil Cos Elu Erf Exp Floor Gelu HardSwish Neg Relu Round Sigmoid Sign Sin Tanh Atan", x)
    clips = [g.Clip(g.Mul(x, 9.0), low, high) for low, high in ((0.0, 6.0), (-1.0, 1.0), (-2.0, 3.0))]
    halved = g.Cast(g.Cast(x, to=onnx.TensorProto.FLOAT16), to=onnx.TensorProto.FLOAT)
    leaky = [g.LeakyRelu(x, alpha=alpha) for alpha in (0.2, -0.5, 3.0)]
    return [*plain, *clips, halved, *leaky, *each(g, "Log Sqrt", g.Abs(x)), g.Gelu(x, approximate="tanh")]


def binary(g, x):
    y = g.input(normal(4, 5))
    above, below = g.Greater(x, y), g.Less(x, 0.5)
    numbers = each(g, "Add Sub Mul Div Max Min PRelu Equal GreaterOrEqual LessOrEqual", x, y)
    return [*numbers, *each(g, "And Or", above, below), g.Not(above), g.Where(above, x, y), g.Pow(g.Abs(x), y)]


def integers(g, x):
    y = g.input(np.array([2, 2, -4, -3]))
    return [*each(g, "Div Mod BitwiseXor", x, y), *each(g, "Abs Sign", x), g.ArgMax(x, axis=1), g.ArgMin(x)]


def movement(g, x):
    pads = [g.Pad(x, [0, 1, 2, 0, 2, 0], fill, mode=mode) for mode, fill in (("constant", 2.0), ("reflect", None))]
    return [
        *pads,
        *g.Split(x, [2, 3], axis=2, outputs=2),
        g.Slice(x, [-1, 1], [-99, 99], [1, 2], [-2, 1]),
        g.Concat(x, g.Transpose(g.Tile(g.Transpose(x), [2, 1, 1])), axis=2),
        g.Gather(x, [3, -4], axis=2),
        g.Squeeze(g.Unsqueeze(x, [0, 2]), [0]),
        g.Expand(g.Reshape(x, [0, -1, 1]), [1, 1, 2]),
        g.Range(0, g.Size(x), 7),
    ]


def reductions(g, x):
    scans = [g.CumSum(x, np.int64(1), exclusive=1, reverse=1), g.Softmax(x), g.Softmax(x, axis=1)]
    products = [g.MatMul(x, normal(5, 2)), g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))]
    return [*each(g, "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", x, [0, 2]), *scans, *products]


def searching(g, x):
    rows = g.input(np.array([[2], [0], [2]]))
    scatters = [g.ScatterND(x, rows, g.Neg(x), reduction=kind) for kind in ("add", "mul", "max", "min")]
    return [*scatters, *g.TopK(x, [2], outputs=2), g.NonZero(g.Relu(x))]


def suppression(g, x):
    # The second box overlaps the first by exactly the threshold, so it stays.
    boxes = g.input(np.array([[[0, 0, 1, 2], [0, 0, 1, 1], [0, 0, 1, 1.9], [5, 5, 6, 6]]], np.float32))
    return [g.NonMaxSuppression(boxes, x, [9], [0.5])]


def convolutions(g, x):
    weights = {1: normal(6, 4, 3, 2), 2: normal(6, 2, 3, 2), 4: normal(8, 1, 3, 2)}
    windows = [
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 1], "pads": [2, 0, 1, 1]},
        {"strides": [2, 3], "dilations": [3, 2], "pads": [1, 0, 2, 2]},
        {"strides": [1, 2], "auto_pad": "SAME_UPPER"},
    ]
    return [g.Relu(g.Conv(x, w, normal(len(w)), group=n, **window)) for n, w in weights.items() for window in windows]


def near_fusions(g, x):
    """What TensorFlow's graph optimizer could take for an activation that it fuses, but for one constant."""

    def conv():
        return g.Conv(x, normal(3, 4, 1, 1, seed=len(g.nodes)), normal(3))

    def hard_swish(y, shift, scale):
        return g.Mul(g.Mul(y, g.Clip(g.Add(y, shift), 0.0, 6.0)), scale)

    def leaky(y, slope):
        return g.Max(g.Mul(y, slope), y)

    def gelu(y, inner, outer):
        return g.Mul(g.Mul(g.Add(g.Erf(g.Mul(y, inner)), 1.0), outer), y)

    def dense():
        return g.Gemm(g.Flatten(x, axis=3), g.input(normal(10, 3, seed=len(g.nodes))), normal(3))

    scaled = [g.Mul(op(source()), 0.5) for op in (g.HardSwish, g.Gelu) for source in (conv, dense)]
    swishes = [hard_swish(conv(), 3.0, 0.3), hard_swish(conv(), 2.0, 1 / 6)]
    slopes = [leaky(source(), slope) for slope in (2.0, -0.5) for source in (conv, dense, lambda: g.Neg(x))]
    return [*scaled, *swishes, *slopes, gelu(dense(), 0.6, 0.5), gelu(dense(), 0.5**0.5, 0.4)]


def monotonic(g, x):
    """TensorFlow's graph optimizer moves a maximum through such functions, though some of them make ties."""

    def results():
        return [getattr(g, name)(g.Add(x, 0.01 * len(g.nodes))) for name in ("Floor", "Relu", "Neg")]

    pooled = [g.MaxPool(g.Transpose(y, perm=[0, 3, 1, 2]), kernel_shape=[2, 2]) for y in results()]
    extremes = [search(y, axis=1) for search in (g.ArgMax, g.ArgMin) for y in results()]
    return [*pooled, *extremes, *(g.ReduceMax(y, [1]) for y in results())]


def volumes(g, x):
    return [
        g.Conv(x, normal(3, 2, 2, 2, 2), normal(3), strides=[2, 1, 2], dilations=[2, 3, 1], pads=[1, 0, 0, 0, 1, 1]),
        g.Conv(x, g.input(normal(4, 1, 3, 3, 3)), group=2, auto_pad="SAME_UPPER"),
        g.ConvTranspose(x, normal(2, 3, 2, 3, 2), strides=[2, 2, 1], pads=[0, 1, 0, 1, 0, 0]),
    ]


def resampling(g, x):
    pools = each(g, "MaxPool AveragePool", x, kernel_shape=[3, 2], strides=[2, 2], pads=[2, 0, 1, 1])
    pools += each(g, "MaxPool AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER")
    resized = [
        g.Resize(x, None, [1.0, 1.0, 2.0, 3.0], mode=mode, coordinate_transformation_mode=grid, nearest_mode="floor")
        for mode, grid in (("nearest", "asymmetric"), ("linear", "half_pixel"), ("linear", "align_corners"))
    ]
    return [
        *pools,
        *resized,
        g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        g.ConvTranspose(x, normal(4, 3, 3, 3), normal(3), strides=[2, 3], pads=[1, 0, 1, 2], output_padding=[1, 2]),
        g.SpaceToDepth(g.Neg(g.DepthToSpace(x, blocksize=2)), blocksize=2),
    ]


def recurrent(g, x):
    return g.LSTM(x, normal(1, 8, 5), normal(1, 8, 2), hidden_size=2, outputs=2)


def branches(g, x):
    def branch(op_type):
        node = onnx.helper.make_node(op_type, [x], [op_type])
        return onnx.helper.make_graph([node], op_type, [], [onnx.helper.make_empty_tensor_value_info(op_type)])

    total = g.ReduceSum(x, keepdims=0)
    options = {"then_branch": branch("Exp"), "else_branch": branch("Neg")}
    return [g.If(test, **options) for test in each(g, "Less Greater", total, 0.0)]


def quantized(g, x):
    levels = (normal(5, 3) * 40).astype(np.int8)
    return [g.MatMul(x, g.DequantizeLinear(levels, [0.1, 0.2, 0.3], np.array([0, 1, -2], np.int8), axis=1))]


CASES = [
    *((build, X) for build in (unary, binary, movement, reductions, searching, recurrent, branches, quantized)),
    *((integers, INTEGERS), (suppression, np.array([[[0.9, 0.8, 0.7, 0.6]]], np.float32))),
    *((convolutions, IMAGE), (near_fusions, IMAGE), (monotonic, IMAGE), (volumes, VOLUME), (resampling, IMAGE)),
]


def case_model(build, data, is_dynamic):
    g = Graph()
    dynamic = {0, *range(2, data.ndim)} if data.ndim > 3 else {0}
    return g.model(*build(g, g.input(data, dynamic if is_dynamic and build is not suppression else ()))), g.feeds


def call(folder, feeds):
    signature = tf.saved_model.load(str(folder)).signatures["serving_default"]
    return {key: x.numpy() for key, x in signature(**{name: tf.constant(x) for name, x in feeds.items()}).items()}


def test_every_core_operator_has_a_kernel():
    from onnx2tf_converter._saved_model.kernels import KERNELS

    assert set(KERNELS) == set(TFLITE_KERNELS) - set(QUANTIZING_KERNELS)


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(("build", "data"), CASES, ids=[build.__name__ for build, _ in CASES])
def test_kernels_match_onnx_runtime_there_and_back(build, data, is_dynamic, tmp_path):
    model, feeds = case_model(build, data, is_dynamic)
    names = [info.name for info in model.graph.output]
    expected = dict(zip(names, run_onnx(model, feeds)))
    convert(model, target="saved_model").save(tmp_path)
    assert_same(list(map(call(tmp_path, feeds).get, names)), list(expected.values()))
    back = from_tensorflow(tmp_path)
    arrays = [feeds[info.name] for info in back.graph.input]
    assert_same(run_imported(back, *arrays), [expected[info.name] for info in back.graph.output])


def test_random_numbers_have_their_distribution():
    g = Graph()
    x = g.input(normal(4000))
    model = g.model(
        g.RandomNormalLike(x, mean=3.0, scale=2.0, seed=1.0), g.RandomUniformLike(x, low=1.0, high=3.0, seed=1.0)
    )
    bell, flat = backend.run_model(model, g.feeds)
    np.testing.assert_allclose([bell.mean(), bell.std(), flat.min(), flat.max()], [3, 2, 1, 3], atol=0.1)


def renamed(inputs, output):
    infos = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 2]) for name in (*inputs, output)]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Sub", inputs, [output])], "g", infos[:2], infos[2:])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (["z/in:0", "0"], ("z/in:0", "0")),
        (["input.1", "Mask é"], ("input.1", "Mask é")),
        (["in", "self"], ("in_", "self_")),
        (["a.b", "a_b"], ("a.b", "a_b_")),
    ],
)
def test_the_signature_has_the_onnx_names_and_dynamic_sizes(names, keys, tmp_path):
    conversion = convert(renamed(names, "onnx::Sub 7"), target="saved_model")
    conversion.save(tmp_path)
    assert conversion.input_names == keys
    assert len(conversion.notes) == len(set(keys) - set(names))
    for rows in (1, 3):
        a, b = normal(rows, 2), normal(rows, 2, seed=1)
        assert_same([call(tmp_path, dict(zip(keys, (a, b))))["onnx::Sub 7"]], [a - b])


def test_channels_last_leaves_no_transpose_and_the_bytes_repeat():
    model, _ = case_model(convolutions, IMAGE, is_dynamic=False)
    first, second = (convert(model, target="saved_model", io_layout="channels_last") for _ in range(2))
    assert "Transpose" not in first.operators
    assert first.saved_model_pb == second.saved_model_pb


def test_a_grouped_convolution_keeps_clear_of_the_fused_kernel():
    g = Graph()
    model = g.model(g.Conv(g.input(IMAGE), normal(6, 2, 1, 1), normal(6), group=2))
    assert convert(model, target="saved_model").operators == {"Transpose": 2, "Conv2D": 1, "AddV2": 1}


def test_saving_replaces_a_saved_model_and_nothing_else(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(1.0)
    tf.saved_model.save(module, str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    conversion = convert(renamed(["a", "b"], "y"), target="saved_model")
    conversion.save(tmp_path)
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"notes.txt", "saved_model.pb"}
    assert call(tmp_path, {"a": normal(1, 2), "b": normal(1, 2)})["y"].tolist() == [[0, 0]]
    with pytest.raises(OptionError, match="is a file"):
        conversion.save(tmp_path / "notes.txt")


def test_options_for_tflite_and_unknown_targets_are_refused():
    with pytest.raises(OptionError, match="preset is an option for TFLite"):
        convert(renamed(["a", "b"], "y"), target="saved_model", preset="gpu")
    with pytest.raises(OptionError, match="Did you mean 'saved_model'"):
        convert(renamed(["a", "b"], "y"), target="savedmodel")


def test_the_backend_takes_and_gives_what_onnx_tensorflow_does(tmp_path):
    a, b = normal(3, 2), normal(3, 2, seed=1)
    prepared = backend.prepare(renamed(["in", "a"], "y"), device="CPU", strict=False, logging_level="INFO")
    assert (prepared.inputs, prepared.outputs) == (["in", "a"], ["y"])
    results = [prepared.run([a, b])[0], prepared.run({"a": b, "in": a}).y, prepared.run((a.tolist(), b))["y"]]
    assert_same(results, [a - b] * 3)
    prepared.export_graph(tmp_path / "exported")
    assert_same([call(tmp_path / "exported", {"in_": a, "a": b})["y"]], [a - b])
    for inputs, reason in [([a], "one array for each"), ({"b": b}, "no input 'b'"), ([a, b.T], "must have the shape")]:
        with pytest.raises(OptionError, match=reason):
            prepared.run(inputs)


def test_the_backend_casts_across_kinds_only_when_asked():
    g = Graph()
    model = g.model(g.Neg(g.input(INTEGERS)))
    with pytest.raises(OptionError, match="must be int64"):
        backend.run_model(model, INTEGERS * 1.0)
    assert_same(backend.run_model(model, INTEGERS * 1.0, auto_cast=True), [-INTEGERS])


def test_the_backend_runs_single_nodes_on_the_cpu():
    assert_same(backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [X]), [np.maximum(X, 0)])
    squeeze = onnx.helper.make_node("Squeeze", ["x", "axes"], ["y"])
    assert_same(backend.run_node(squeeze, [X[:, :1], np.array([1])], opset_version=13), [X[:, 0]])
    assert (backend.supports_device("CPU"), backend.supports_device("CUDA")) == (True, False)
    with pytest.raises(OptionError, match="not supported"):
        backend.prepare(renamed(["a", "b"], "y"), "CUDA")
