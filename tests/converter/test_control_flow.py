"""If, Loop and Scan."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from converting import RESOLVERS, Graph, assert_same, normal, run_onnx, run_tflite
from nesting import branch, loop, subgraph
from onnx2tf_converter import ConversionError, convert

both_ways = pytest.mark.parametrize("flag", [True, False])
fixed_and_dynamic = pytest.mark.parametrize("dynamic", [(), (0,)], ids=["fixed", "dynamic"])


def size_is(g, x, axis, size):
    return g.Equal(g.Gather(g.Shape(x), [axis]), [size])


def squeeze_if_one(g, x, axis):
    return branch(g, size_is(g, x, axis, 1), lambda: [g.Squeeze(x, [axis])], lambda: [x])


def assert_fails_to_run(tflite, feeds):
    for runtime in RESOLVERS:
        with pytest.raises(RuntimeError):
            run_tflite(tflite, feeds, runtime)


@both_ways
@fixed_and_dynamic
def test_if_captures_values_and_gives_different_sizes(flag, dynamic):
    g = Graph()
    x, condition = g.input(normal(2, 3), dynamic), g.input([flag])
    y = g.Relu(x)
    a, b = branch(g, condition, lambda: [g.Concat(x, y, axis=0), y], lambda: [g.Neg(y), g.constant(normal(4, 3))], 2)
    assert g.check(g.Add(a, 1.0), g.Shape(a), b).operators["IF"] == 1


@both_ways
def test_known_condition_is_inlined(flag):
    g = Graph()
    x = g.input(normal(2, 3))
    assert "IF" not in g.check(branch(g, size_is(g, x, 0, 1 + flag), lambda: [g.Neg(x)], lambda: [x])).operators


@pytest.mark.parametrize("width", [4, 6])
def test_branch_not_taken_need_not_fit_the_sizes(width):
    g = Graph()
    x = g.input(normal(2, width), (1,))
    then, otherwise = (lambda n=n: [g.MatMul(g.Add(x, normal(n)), normal(n, 3))] for n in (4, 6))
    g.check(g.Relu(branch(g, size_is(g, x, 1, 4), then, otherwise)))


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 1, 3), (1, 2, 3), (2, 2, 3)])
def test_branches_of_different_rank_take_in_what_follows(shape):
    g = Graph()
    x = g.input(normal(*shape), (0, 1))
    y = squeeze_if_one(g, squeeze_if_one(g, x, 1), 0)
    g.check(g.Reshape(g.Softmax(y, axis=0), [-1]), g.Shape(y))


@both_ways
@pytest.mark.parametrize("rows", [1, 2])
def test_different_ranks_pass_through_an_enclosing_if(flag, rows):
    g = Graph()
    x = g.input(normal(rows, 3), (0,))
    y = branch(g, g.input(flag), lambda: [squeeze_if_one(g, x, 0)], lambda: [g.Neg(x)])
    g.check(g.Reshape(g.Softmax(y, axis=0), [-1]))


@both_ways
def test_condition_is_known_inside_its_branches(flag):
    g = Graph()
    x, condition = g.input(normal(2, 3)), g.input(flag)
    y = branch(g, condition, lambda: [g.Unsqueeze(x, [0])], lambda: [x])
    g.check(branch(g, condition, lambda: [g.Squeeze(g.Neg(y), [0])], lambda: [y]))


def test_invalid_branch_is_a_noted_failure_at_run_time():
    g = Graph()
    x = g.input(normal(2, 3, 1), (2,))
    conversion = g.check(g.Gemm(squeeze_if_one(g, x, 2), normal(3, 4)))
    assert "fails at run time" in conversion.notes[0]
    assert_fails_to_run(conversion.tflite, {"x0": normal(2, 3, 2)})


def test_invalid_branch_fails_even_where_the_other_could_run():
    g = Graph()
    x = g.input(normal(2, 3))
    y = branch(g, g.input(True), lambda: [x], lambda: [g.Unsqueeze(x, [0])])
    assert_fails_to_run(g.check(g.Gemm(y, normal(3, 4))).tflite, g.feeds | {"x1": np.array(False)})


def test_output_of_unknown_rank_is_refused():
    g = Graph()
    y = squeeze_if_one(g, g.input(normal(1, 3), (0,)), 0)
    with pytest.raises(ConversionError, match="differ in rank") as raised:
        convert(g.model(g.Relu(y)))
    assert raised.value.op_type == "If"


def test_copies_of_the_graph_are_capped():
    g = Graph()
    y = g.input(normal(2))
    for _ in range(20):
        y = branch(g, g.input(True), lambda y=y: [y], lambda y=y: [g.Unsqueeze(y, [0])])
    with pytest.raises(ConversionError, match="copies"):
        convert(g.model(g.Size(y)))


@pytest.mark.parametrize("trips", [0, 1, 5, -2])
@pytest.mark.parametrize("known", [True, False])
@fixed_and_dynamic
def test_counted_loop(trips, known, dynamic):
    g = Graph()
    x = g.input(normal(2, 3), dynamic)

    def body(i, go, total):
        return [go, g.Add(g.Tanh(total), x), g.Mul(x, g.Cast(i, to=1)), i, g.Less(i, 2)]

    outputs = loop(g, trips if known else g.input(trips), None, [x], body, 4)
    total, steps = g.feeds[x], np.arange(max(trips, 0))
    for _ in steps:
        total = np.tanh(total) + g.feeds[x]
    g.check(*outputs, expected=[total, g.feeds[x] * np.float32(steps)[:, None, None], steps, steps < 2])


@pytest.mark.parametrize("trips", [None, 3, 2**63 - 1])
@both_ways
def test_loop_with_a_condition(trips, flag):
    g = Graph()
    x = g.input(np.float32([1, 2]))

    def body(i, go, value):
        doubled = g.Mul(value, 2.0)
        return [g.Less(g.ReduceSum(doubled, keepdims=0), 100.0), doubled, value]

    count = flag * (3 if trips == 3 else 6)
    powers = np.float32([1, 2]) * np.float32(2.0 ** np.arange(count + 1))[:, None]
    g.check(*loop(g, trips, g.input(flag), [x], body, 2), expected=[powers[-1], powers[:-1]])


@pytest.mark.parametrize("trips", [0, 1, 4])
@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("stored", [True, False])
def test_growing_state(trips, rows, stored):
    g = Graph()
    x = g.input(normal(2, 3))

    def body(i, go, grown, lagging):
        length = g.Cast(g.Gather(g.Shape(grown), 0), to=1)
        return [go, g.Concat(grown, g.Add(x, length), axis=0), g.Neg(grown)]

    start = (g.constant if stored else g.input)(normal(rows, 3))
    grown, lagging = loop(g, g.input(trips), None, [start, start], body, 2)
    g.check(g.Relu(grown), g.Shape(grown), lagging)


def test_vector_that_grows_from_nothing_by_one():
    g = Graph()
    outputs = loop(g, g.input(3), g.input(True), [g.input(normal())], lambda i, go, x: [go, g.Sin(x), x], 2)
    g.check(*outputs)


def test_scan_output_whose_size_only_the_body_knows():
    g = Graph()
    x, sizes = g.input(normal(4, 3)), g.input([2, 2, 2])
    y = loop(g, g.input(3), None, [], lambda i, go: [go, g.Slice(x, [0], g.Gather(sizes, g.Unsqueeze(i, [0])))])
    assert_fails_to_run(g.check(y).tflite, g.feeds | {sizes: np.array([1, 3, 2])})


def test_branch_with_a_constant_result_runs_repeatedly():
    g = Graph()
    flag = g.input(True)

    def body(i, go, x):
        return [go, branch(g, flag, lambda: [g.constant(normal(2, 3, seed=1))], lambda: [g.Neg(x)]), x]

    g.check(*loop(g, g.input(3), None, [g.input(normal(2, 3))], body, 2))


def test_nested_loops_and_branches():
    g = Graph()
    x, trips = g.input(normal(2, 3), (0,)), g.input(4)

    def inner(j, go, value):
        even = g.Equal(g.Mod(j, 2), 0)
        return [go, branch(g, even, lambda: [g.Add(value, x)], lambda: [g.Sin(value)])]

    def outer(i, go, value):
        result = loop(g, i, None, [value], inner)
        return [go, result, result]

    g.check(*loop(g, trips, None, [x], outer, 2))


def test_nested_growing_loops_do_not_take_exponential_time():
    g = Graph()
    x, trips = g.input(normal(1)), g.input(1)

    def nest(depth):
        if not depth:
            return x
        return loop(g, trips, None, [x], lambda i, go, grown: [go, g.Concat(grown, nest(depth - 1), axis=0)])

    assert convert(g.model(nest(22))).operators["WHILE"] == 22


def test_loop_whose_body_needs_constants_is_unrolled():
    g = Graph()
    y = loop(g, 3, None, [g.input(normal(2))], lambda i, go, x: [go, g.Unsqueeze(x, g.Unsqueeze(i, [0]))])
    g.check(y, expected=[normal(2).reshape(1, 1, 1, 2)])


def test_state_that_changes_rank_is_refused():
    g = Graph()
    y = loop(g, g.input(3), None, [g.input(normal(2))], lambda i, go, x: [go, g.Unsqueeze(x, [0])])
    with pytest.raises(ConversionError, match="enters its body"):
        convert(g.model(y))


def test_loop_is_unrolled_to_avoid_while():
    g = Graph()
    outputs = loop(g, 6, True, [g.input(normal(2))], lambda i, go, x: [g.Less(i, 3), g.Sin(x), x], 2)
    g.check(*outputs, avoid=["WHILE"])


def test_convolution_in_a_loop():
    g = Graph()
    x = g.Conv(g.input(normal(1, 3, 5, 4)), normal(3, 3, 1, 1))
    y = loop(g, 3, None, [x], lambda i, go, y: [go, g.Add(g.Conv(y, normal(3, 3, 3, 3), pads=[1] * 4), x)])
    g.check(y, io_layout="channels_last", tolerance=1e-4)


@pytest.mark.parametrize("dynamic", [(), (0, 1, 2)], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("backwards", [0, 1])
def test_scan(dynamic, backwards):
    g = Graph()
    inputs = g.input(normal(2, 3)), g.input(normal(2, 5, 3), dynamic), g.input(normal(3, 5))
    body = subgraph(g, lambda s, a, b: [g.Add(g.Tanh(s), a), g.Mul(s, b), a], *[np.float32] * 3)
    outputs = g.Scan(
        *inputs,
        body=body,
        num_scan_inputs=2,
        scan_input_axes=[1, -1],
        scan_input_directions=[backwards, 1],
        scan_output_axes=[-1, 1],
        scan_output_directions=[0, backwards],
        outputs=3,
    )
    g.check(*outputs)


def test_scan_of_opset_8_has_a_batch_axis():
    g = Graph(opset=8)
    body = subgraph(g, lambda s, a: [g.Add(s, a), g.Mul(s, a)], np.float32, np.float32)
    inputs = g.input(normal(3, 2)), g.input(normal(3, 4, 2))
    g.check(*g.Scan(None, *inputs, body=body, num_scan_inputs=1, directions=[1], outputs=2))


@pytest.mark.parametrize("runtime", RESOLVERS)
def test_one_interpreter_runs_again_at_other_sizes(runtime):
    g = Graph()
    x, trips = g.input(normal(2, 3), (0,)), g.input(3)

    def body(i, go, grown):
        row = branch(g, size_is(g, x, 0, 2), lambda: [g.Add(x, normal(2, 3))], lambda: [g.Neg(x)])
        return [go, g.Concat(grown, row, axis=0), g.Add(x, g.Cast(g.Size(grown), to=1))]

    model = g.model(*loop(g, trips, None, [x], body, 2))
    interpreter = Interpreter(model_content=convert(model).tflite, experimental_op_resolver_type=RESOLVERS[runtime])
    run = interpreter.get_signature_runner()
    for rows, count in [(2, 3), (2, 3), (5, 1), (1, 6), (2, 2)]:
        feeds = {x: normal(rows, 3), trips: np.array(count)}
        results = run(**feeds)
        assert_same([results[info.name] for info in model.graph.output], run_onnx(model, feeds))


@both_ways
def test_branch_normalizes_groups_that_were_formed_outside(flag):
    g = Graph()
    groups = g.Reshape(g.Tanh(g.input(normal(2, 6, 3, 5))), [0, 3, -1])
    scale, bias = normal(3), normal(3, seed=1)
    g.check(branch(g, g.input(flag), lambda: [g.InstanceNormalization(groups, scale, bias)], lambda: [g.Neg(groups)]))
