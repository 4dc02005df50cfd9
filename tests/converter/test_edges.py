"""Sizes that turn out 0 or 1, rows that a mask hides, integers past float32, and 16-bit floats."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from converting import Graph, assert_converts, assert_same, normal, run_onnx, run_tflite
from onnx2tf_converter import ConversionError, OptionError, convert, optimize


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("ij,jk->ik", (2, 1), (4, 3)),
        ("ij,jk->ik", (2, 4), (1, 3)),
        ("ijk,ijk->", (1, 4, 2), (4, 1, 2)),
        ("bij,bjk->bik", (1, 2, 3), (4, 3, 2)),
        ("...j,...j->...", (3, 1), (1, 5)),
    ],
)
def test_einsum_broadcasts_a_dynamic_size_of_one(equation, left, right):
    g = Graph()
    a, b = normal(*left), normal(*right, seed=1)
    g.check(
        g.Einsum(g.input(a, range(3)), g.input(b, range(3)), equation=equation), expected=[np.einsum(equation, a, b)]
    )


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("axis", ["rows", "depth", "columns"])
def test_a_product_with_one_size_that_may_be_empty(axis, size):
    g = Graph()
    rows, depth, columns = (size if name == axis else 4 for name in ("rows", "depth", "columns"))
    a, b = normal(2, rows, depth), normal(2, depth, columns, seed=1)
    left, right = {"rows": ([1], []), "depth": ([2], [1]), "columns": ([], [2])}[axis]
    g.check(g.MatMul(g.input(a, left), g.input(b, right)), expected=[a @ b])


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize(("op_type", "of_nothing"), [("ReduceMean", 0), ("ReduceSum", 0), ("ReduceProd", 1)])
def test_a_reduction_over_an_axis_that_may_be_empty(op_type, of_nothing, dtype, size):
    g = Graph()
    result = getattr(g, op_type)(g.input((normal(size, 2) * 5).astype(dtype), [0]), [0], keepdims=0)
    g.check(result, expected=None if size else [np.full(2, of_nothing, dtype)])


@pytest.mark.parametrize("size", [0, 3])
def test_hardmax_of_an_axis_that_may_be_empty(size):
    g = Graph()
    g.check(g.Hardmax(g.input(normal(size, 2), [0]), axis=0))


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrence_of_no_steps_ends_in_zeros(op_type, gates):
    g = Graph()
    operands = g.input(normal(0, 1, 3), [0]), normal(1, 2 * gates, 3), normal(1, 2 * gates, 2), None, None
    _, last = getattr(g, op_type)(*operands, g.input(normal(1, 1, 2)), hidden_size=2, outputs=2)
    g.check(last, expected=[np.zeros((1, 1, 2), np.float32)])


@pytest.mark.parametrize(("count", "axes"), [(1, None), (2, None), (1, [1])])
def test_slice_bounds_whose_number_is_known_only_at_run_time(count, axes):
    g = Graph()
    table, first = g.input([1, 0, 4, 2]), g.input([0])
    starts, ends = (g.Slice(table, g.Add(first, [at]), g.Add(first, [at + count])) for at in (0, 2))
    g.check(g.Slice(g.input(normal(6, 5)), starts, ends, axes))


def test_a_scalar_beside_a_constant_of_one_element_gains_its_rank():
    g = Graph()
    g.check(g.Abs(g.Min([0.5], g.input(np.float32(-2)))))


@pytest.mark.parametrize(("mode", "expected"), [("round_prefer_floor", 6), ("round_prefer_ceil", 7)])
def test_a_tie_in_a_nearest_resize_that_float32_misses(mode, expected):
    g = Graph()
    model = g.model(g.Resize(g.input(np.arange(14, dtype=np.float32)), None, None, [19], nearest_mode=mode))
    assert run_tflite(convert(model).tflite, g.feeds)[0][9] == expected


@pytest.mark.parametrize(
    ("build", "dynamic", "words"),
    [
        (lambda g, x: g.MaxPool(x, kernel_shape=[2, 2]), [0], "batch must not be empty"),
        (lambda g, x: g.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]), [2], "window must fit"),
        (lambda g, x: g.Resize(x, None, [1.0, 1.0, 2.0, 2.0]), [2], "image must not be empty"),
        (lambda g, x: g.Tan(x), [], "near its poles"),
    ],
)
def test_a_limit_of_the_runtime_is_noted_only_where_it_can_be_met(build, dynamic, words):
    g = Graph()
    model = g.model(build(g, g.input(normal(1, 2, 4, 4), dynamic)))
    assert [note for note in convert(model).notes if words in note]
    assert not (dynamic and convert(model, input_shapes={"x0": (1, 2, 4, 4)}).notes)


LOWEST = float(np.finfo(np.float32).min)
KEPT = np.array([[False, False, False], [True, False, True]])


@pytest.mark.parametrize("dynamic", [[], [0, 1, 2]], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(
    "masked",
    [
        lambda g, x, keep: g.Add(x, g.Where(keep, 0.0, -np.inf)),
        lambda g, x, keep: g.Where(keep, x, -np.inf),
        lambda g, x, keep: g.Div(g.Add(g.Add(g.Where(keep, 0.0, -np.inf), normal(3)), x), 2.0),
        lambda g, x, keep: g.Reshape(g.Add(g.Where(keep, 0.0, -np.inf), x), [1, -1, 3]),
        lambda g, x, keep: g.Add(x, g.input(np.where(KEPT, 0, -np.inf).astype(np.float32))),
        lambda g, x, keep: g.Add(x, g.Where(keep, 0.0, LOWEST)),
    ],
    ids=["added", "filled", "summed_and_scaled", "reshaped", "given", "finite"],
)
def test_a_fully_masked_row_is_found_by_its_nan(masked, dynamic):
    g = Graph()
    weights = g.Softmax(masked(g, g.input(normal(4, 2, 3), dynamic), g.input(KEPT, dynamic)))
    g.check(g.Where(g.IsNaN(weights), 0.0, weights))


@pytest.mark.parametrize("hidden", [False, -np.inf, LOWEST])
def test_causal_attention_on_a_sequence_with_left_padding(hidden):
    """A mask of the lowest float is no -Inf: the first query then sees its own key, and none that follows."""
    g = Graph(23)
    q, k, v = (normal(1, 1, 3, 4, seed=seed) for seed in range(3))
    keep = np.array([[False, True, True]] * 3)
    mask = keep if hidden is False else np.where(keep, 0, hidden).astype(np.float32)
    weights = np.exp(q[0, 0, 2] @ k[0, 0, 1:].T / 2)
    rows = [v[0, 0, 0] * (hidden == LOWEST), v[0, 0, 1], weights @ v[0, 0, 1:] / weights.sum()]
    g.check(g.Attention(*map(g.input, (q, k, v, mask)), is_causal=1), expected=[np.float32([[rows]])])


def test_integers_past_float32():
    g = Graph()
    large = np.array([[0, 20_000_001], [3 * 10**8 + 3, 4 * 10**8 + 4], [1, 2**31], [0, 2**40]])
    x, exponents = g.input(large), g.input(np.float32([1, 2]))
    results = g.ReduceL2(x, [1], keepdims=0), g.Pow(g.input(large[:2]), exponents), g.Pow(g.input(large[1] ** 2), 0.5)
    g.check(*results, expected=[np.array([20_000_001, 5 * 10**8 + 5, 2**31, 2**40]), large[:2] ** [1, 2], large[1]])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_gemm_truncates_once(dtype):
    g = Graph()
    a, addend = np.array([[40_000_003], [-7], [1]], dtype), np.array([[2], [1], [2]], dtype)
    result = g.Gemm(g.input(a), np.ones((1, 1), dtype), g.input(addend), alpha=0.5, beta=0.25)
    g.check(result, expected=[np.array([[20_000_002], [-3], [1]], dtype)])


@pytest.mark.parametrize(("bias", "lambd"), [(0.5, 1.5), (2.0, 0.0), (-1.5, 1.0), (3.5, 0.5)])
@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_integer_shrink(dtype, bias, lambd):
    g = Graph()
    g.check(g.Shrink(g.input(np.arange(-5, 6, dtype=dtype)), bias=bias, lambd=lambd))


def test_bernoulli_gives_one_with_the_given_probability():
    g = Graph()
    model = g.model(g.Bernoulli(g.input(np.float32([[0], [0.2], [1]]).repeat(2000, 1)), seed=1.0))
    (drawn,) = run_tflite(convert(model).tflite, g.feeds)
    assert drawn.mean(1) == pytest.approx([0, 0.2, 1], abs=0.04)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "like", [lambda g, x: x, lambda g, x: g.Neg(g.Add(x, x)), lambda g, x: g.Where(g.IsNaN(x), x, x)]
)
def test_cast_like_rounds_to_the_type_of_a_run_time_tensor(like, half):
    g = Graph()
    x, other = g.input(normal(8)), g.input(normal(8).astype(half))
    widened = g.Cast(other, to=TensorProto.FLOAT)
    results = g.Cast(g.CastLike(x, like(g, other)), to=TensorProto.FLOAT), g.CastLike(x, widened)
    g.check(*results, expected=[normal(8).astype(half).astype(np.float32), normal(8)], tolerance=0)


def test_a_bfloat16_model_keeps_its_interface():
    g = Graph()
    x, weights = (normal(*shape).astype(ml_dtypes.bfloat16) for shape in [(2, 3), (3, 4)])
    expected = (x.astype(np.float32) @ weights.astype(np.float32)).astype(ml_dtypes.bfloat16)
    g.check(g.MatMul(g.input(x), weights), expected=[expected])


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
def test_the_last_of_two_imports_of_an_opset_holds(versions):
    g = Graph(versions[0])
    model = g.model(g.Softmax(g.input(normal(2, 3, 4))))
    model.opset_import.append(helper.make_opsetid("ai.onnx", versions[1]))
    assert_converts(model, g.feeds)


@pytest.mark.parametrize("dynamic", [[], [0]])
def test_fixed_sizes_are_advised_only_where_they_would_help(dynamic):
    g = Graph()
    x = g.input(normal(2, 3, 4), dynamic)
    with pytest.raises(ConversionError, match="values of an input decide it"):
        convert(g.model(g.ReduceSum(x, g.Add(g.input([0]), [1]))))
    by_size = g.model(g.ReduceSum(x, g.Shape(x, end=1)))
    if dynamic:
        with pytest.raises(ConversionError, match="input_shapes"):
            convert(by_size)
    assert convert(by_size, input_shapes={"x0": (2, 3, 4)}).operators == {"SUM": 1}


SCALED = """<domain: "acme", opset_import: ["": 18]>
Scaled <factor: float = 2.0> (x) => (y) { k = Constant <value_float: float = @factor> ()  y = Mul(x, k) }"""


@pytest.mark.parametrize(("attributes", "factor"), [({}, 2), ({"factor": 5.0}, 5)])
def test_a_user_defines_a_custom_operator(attributes, factor):
    g = Graph()
    model = g.model(g.Scaled(g.input(normal(3)), domain="acme", **attributes))
    before = model.SerializeToString()
    with pytest.raises(ConversionError, match=r"acme\.Scaled .* convert\(functions="):
        convert(model)
    assert_converts(model, g.feeds, expected=[normal(3) * factor], functions=[onnx.parser.parse_function(SCALED)])
    assert model.SerializeToString() == before
    with pytest.raises(OptionError, match="has a str"):
        convert(model, functions=[SCALED])


@pytest.mark.parametrize(
    "taken",
    [
        "q = Identity(x)",
        "q = Constant <value = float[1, 2] {1, 2}> ()",
        """n = Neg(x)  q = If(no) <then_branch = a () => (float[] u) { u = Reshape(n, shape) },
                                   else_branch = b () => (float[] v) { v = Abs(n) }>""",
    ],
)
def test_optimize_drops_a_branch_that_a_constant_rules_out(taken):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17]> g (float[3, 2] x) => (float[?, ?] y) {{
        shape = Shape(x)  rank = Size(shape)  one = Constant <value_int = 1> ()  no = Less(rank, one)
        y = If(no) <then_branch = t () => (float[] p) {{
            front = Constant <value_ints = [7]> ()  longer = Concat <axis = 0> (front, shape)  p = Reshape(x, longer)
        }}, else_branch = e () => (float[] q) {{ {taken} }}> }}""")
    optimized, feeds = optimize(model), {"x": normal(3, 2)}
    assert "If" not in {node.op_type for node in optimized.graph.node}
    assert_same(run_onnx(optimized, feeds), run_onnx(model, feeds))


def test_optimize_states_no_shape_that_a_dead_branch_does_not_fit():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17]>
        g (float[3] x, bool flat) => (float[?] y) {
        parts = SequenceConstruct(x, x)
        y = If(flat) <then_branch = t () => (float[?] p) { p = ConcatFromSequence <axis = 0> (parts) },
                      else_branch = e () => (float[] q) { q = ConcatFromSequence <axis = 1> (parts) }> }""")
    feeds = {"x": normal(3), "flat": np.array(True)}
    assert_same(run_onnx(optimize(model), feeds), run_onnx(model, feeds))


@pytest.mark.parametrize("trips", [0, 2])
def test_a_loop_of_no_trips_gives_its_rows_their_declared_sizes(trips):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17]>
        g (int64 n, float[5] x) => (float[?, 1] y) {
        yes = Constant <value = bool {1}> ()
        y = Loop(n, yes) <body = b (int64 i, bool go) => (bool on, float[1] row) {
            on = Identity(go)  zero = Constant <value_ints = [0]> ()  one = Constant <value_ints = [1]> ()
            start = Add(i, zero)  end = Add(i, one)  row = Slice(x, start, end)
        }> }""")
    assert_converts(model, {"n": np.array(trips), "x": normal(5)})
