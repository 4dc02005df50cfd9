"""io_dtype="int32": what is computed in int32 as a result, and what must stay int64."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto

from converting import RESOLVERS, Graph, assert_same, normal, run_onnx, run_tflite
from onnx2tf_converter import convert

IDS = np.array([[3, -1, 0], [-5, 2, 1]])
LARGE = np.array([2**31 - 1, -(2**31), 70_000])


def narrowed(arrays):
    return [array.astype(np.int32) if array.dtype == np.int64 else array for array in arrays]


def check(model, feeds):
    """Returns the file, which gives ONNX Runtime's results, and its feeds."""
    tflite, fed = convert(model, io_dtype="int32").tflite, dict(zip(feeds, narrowed(feeds.values())))
    for runtime in RESOLVERS:
        assert_same(run_tflite(tflite, fed, runtime), narrowed(run_onnx(model, feeds)))
    return tflite, fed


def has_int64(tflite):
    return any(detail["dtype"] == np.int64 for detail in Interpreter(model_content=tflite).get_tensor_details())


@pytest.mark.parametrize("dynamic", [[], [0, 1]], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(
    "build",
    [
        lambda g, ids: g.Gather(normal(5, 4), ids),
        lambda g, ids: g.Gather(normal(9, 4), g.Sub(g.CumSum(g.Cast(g.Greater(ids, 0), to=TensorProto.INT64), 1), 1)),
        lambda g, ids: g.Cast(g.Unsqueeze(g.Concat(ids, ids, axis=1), [1]), to=TensorProto.FLOAT),
        lambda g, ids: g.Where(g.Equal(ids, 0), 7, g.Max(ids, -2)),
        lambda g, ids: g.Add(g.ArgMax(g.input(normal(2, 3)), axis=1), ids),
        lambda g, ids: g.Transpose(g.Cast(g.input(normal(2, 3) * 9), to=TensorProto.INT64)),
        lambda g, ids: g.Identity(ids),
    ],
    ids=["embedding", "positions", "mask", "padding", "arg_max", "from_float", "copy"],
)
def test_no_int64_is_left(build, dynamic):
    g = Graph()
    tflite, _ = check(g.model(build(g, g.input(IDS, dynamic))), g.feeds)
    assert not has_int64(tflite)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.Greater(g.Add(x, x), 0),
        lambda g, x: g.Cast(g.Mul(x, x), to=TensorProto.FLOAT),
        lambda g, x: g.Min(g.Mul(x, x), 5),
        lambda g, x: g.Less(x, 2**32),
        lambda g, x: g.Div(g.Mul(x, 6), 7),
        lambda g, x: g.Sub(g.Mul(x, 3), g.Add(x, x)),
        lambda g, x: g.Sub(g.Cast(g.input(np.float32([2**33])), to=TensorProto.INT64), 2**33 + 1),
    ],
    ids=["compared", "widened", "least", "large_constant", "divided", "cancelled", "from_float"],
)
def test_numbers_inside_may_still_pass_int32(build):
    g = Graph()
    check(g.model(build(g, g.input(LARGE))), g.feeds)


@pytest.mark.parametrize("first", [True, False])
def test_a_branch_reads_the_narrow_input(first):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (bool first, int64[2, 3] ids, float[5] table) => (float[2, 3] y) {
        y = If(first) <then_branch = t () => (float[2, 3] p) { p = Gather(table, ids) },
                       else_branch = e () => (float[2, 3] q) { q = Cast <to = 1> (ids) }> }""")
    tflite, _ = check(model, {"first": np.array(first), "ids": IDS, "table": normal(5)})
    assert not has_int64(tflite)


def test_micro_runs_an_embedding():
    runtime = pytest.importorskip("tflite_micro").runtime
    g, table = Graph(), normal(5, 4)
    tflite, fed = check(g.model(g.Gather(table, g.input(IDS))), g.feeds)
    interpreter = runtime.Interpreter.from_bytes(tflite)
    interpreter.set_input(fed["x0"], 0)
    interpreter.invoke()
    assert_same([interpreter.get_output(0)], [table[IDS]])
