"""The commutation laws, the search, and the transposes that remain."""

import itertools
import random

import numpy as np
import onnx
import pytest

from converting import Graph, assert_same, normal, run_onnx, run_tflite
from onnx2tf_converter import convert, optimize
from onnx2tf_converter._layout import apply, search
from onnx2tf_converter._layout.mincut import Cut
from onnx2tf_converter._layout.regrouping import axis_groups


def transposes(model):
    return sum(node.op_type == "Transpose" for node in model.graph.node)


# Each gets the tensor to work on and its shape, and keeps its rank.
CLASSES = {
    "unary": lambda g, x, s: g.Clip(x, -0.5, 0.75),
    "broadcast constant": lambda g, x, s: g.Sub(normal(s[1], *[1] * (len(s) - 2)), g.Mul(x, normal(s[-1]))),
    "broadcast run-time": lambda g, x, s: g.Where(g.Less(x, 0.0), g.input(normal(s[-1])), x),
    "prelu": lambda g, x, s: g.PRelu(x, normal(s[-2], 1)),
    "concat": lambda g, x, s: g.Concat(x, normal(*s), axis=-2),
    "split": lambda g, x, s: g.Split(x, [1, s[1] - 1], axis=1, outputs=2)[1],
    "slice": lambda g, x, s: g.Slice(x, [1, -1], [9, 0], [0, -1], [1, -1]),
    "slice without axes": lambda g, x, s: g.Slice(x, [1, 0], [9, 2]),
    "pad": lambda g, x, s: g.Pad(x, [1, *[0] * (len(s) - 1), *range(len(s))]),
    "pad with axes": lambda g, x, s: g.Pad(x, [1, 1], None, [1], mode="reflect"),
    "tile": lambda g, x, s: g.Tile(x, list(range(1, len(s) + 1))),
    "expand": lambda g, x, s: g.Expand(g.ReduceMax(x, [-2]), [5, 1]),
    "gather": lambda g, x, s: g.Gather(x, [1, 0, 0], axis=0),
    "reduce and unsqueeze": lambda g, x, s: g.Unsqueeze(g.ReduceSum(x, [1], keepdims=0), [1]),
    "argmax": lambda g, x, s: g.ArgMax(x, axis=1),
    "cumsum": lambda g, x, s: g.CumSum(x, 1, reverse=1),
    "shape": lambda g, x, s: g.Mul(x, g.Cast(g.Shape(x, start=1, end=2), to=1)),
}
# Not every permutation passes through these, or not in both dialects.
PARTLY = {
    "softmax": lambda g, x, s: g.Softmax(x, axis=1),
    "layer norm": lambda g, x, s: g.LayerNormalization(x, normal(*s[-2:]), axis=-2),
    "dense": lambda g, x, s: g.MatMul(x, normal(s[-1], 5)),
    "matmul": lambda g, x, s: g.MatMul(x, g.input(normal(*s[1:-2], s[-1], 5))),
    "reshape": lambda g, x, s: g.Reshape(g.Tanh(g.Reshape(x, [*s[:-2], -1])), [*s[:-2], s[-1], s[-2]]),
}


def sandwich(build, shape, perm, dynamic=()):
    g = Graph()
    x = g.Transpose(g.input(normal(*np.take(shape, np.argsort(perm))), dynamic), perm=perm)
    return g, g.model(g.Transpose(build(g, x, shape), perm=np.argsort(perm).tolist()))


@pytest.mark.parametrize("name", [*CLASSES, *PARTLY])
@pytest.mark.parametrize("shape", [(2, 3, 4), (3, 3, 3, 3), (2, 3, 4, 2, 5)], ids=str)
def test_each_class_commutes_with_every_permutation(name, shape):
    perms = list(itertools.permutations(range(len(shape))))
    for index, perm in enumerate(perms if len(shape) < 5 else random.Random(0).sample(perms, 6)):
        g, model = sandwich((CLASSES | PARTLY)[name], shape, perm, dynamic=[0, 2] * (index % 3 == 1))
        expected = run_onnx(model, g.feeds)
        conversion, optimized = convert(model), optimize(model)
        assert_same(run_tflite(conversion.tflite, g.feeds), expected)
        assert_same(run_onnx(optimized, g.feeds), expected)
        if name in CLASSES:
            assert (conversion.operators.get("TRANSPOSE", 0), transposes(optimized)) == (0, 0)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (3, 3, 1, 3)], ids=str)
def test_any_choice_of_orders_is_right(monkeypatch, seed, shape):
    rng = random.Random(seed)

    def shuffle(problem):
        for unit in problem.units.values():
            unit.order = (unit.law.repair or tuple)(tuple(rng.sample(unit.order, len(unit.order))))
            for port in unit.ports:
                port.layout = port.layout_in(unit.order)

    monkeypatch.setattr(apply, "search", shuffle)
    g = Graph()
    x = g.Transpose(g.input(normal(*shape[::-1])))
    flat = g.MatMul(g.Flatten(x), normal(int(np.prod(shape[1:])), 2))
    gemm = g.Gemm(flat, g.input(normal(7, 2)), normal(7), transB=1)
    model = g.model(gemm, *(build(g, x, shape) for build in (CLASSES | PARTLY).values()))
    expected = run_onnx(model, g.feeds)
    assert_same(run_tflite(convert(model).tflite, g.feeds), expected)
    optimized = optimize(model)
    onnx.checker.check_model(optimized, full_check=True)
    assert_same(run_onnx(optimized, g.feeds), expected)


def test_search_is_exact_for_two_layouts(monkeypatch):
    gaps = []

    def compare(problem):
        search.search(problem)
        units = list(problem.units.values())
        chosen, costs = [unit.order for unit in units], []
        for orders in (*itertools.product([(0, 1), (1, 0)], repeat=len(units)), chosen):
            for unit, unit.order in zip(units, orders):
                for port in unit.ports:
                    port.layout = port.layout_in(unit.order)
            costs.append(sum(len(net.layouts()) - 1 for net in problem.nets.values()))
        gaps.append(costs[-1] - min(costs))

    monkeypatch.setattr(apply, "search", compare)
    for seed in range(40):
        rng, g = random.Random(seed), Graph()
        # Each tensor is the same matrix or its transpose, and each node works on one of the two.
        values = [(g.input(normal(3, 4)), False), (g.input(normal(4, 3)), True)]
        for _ in range(7):
            turned = rng.random() < 0.5
            operands = [x if own == turned else g.Transpose(x) for x, own in (values[-1], rng.choice(values))]
            values.append((g.Add(*operands), turned))
        optimize(g.model(g.Transpose(values[-1][0]), values[4][0]))
    assert gaps == [0] * 40


def test_cut_is_the_cheapest_choice():
    rng = random.Random(0)
    for _ in range(200):
        terms = [(rng.random() < 0.5, rng.sample(range(5), rng.randint(1, 3)), rng.randint(1, 9)) for _ in range(8)]
        cut = Cut(5)
        for switches, variables, cost in terms:
            (cut.pay_if_any_switches if switches else cut.pay_if_any_keeps)(variables, cost)
        subsets = [list(chosen) for size in range(6) for chosen in itertools.combinations(range(5), size)]
        costs = [sum(c for s, vs, c in terms if any((v in chosen) == s for v in vs)) for chosen in subsets]
        assert cut.solve() == subsets[costs.index(min(costs))]


@pytest.mark.parametrize(
    ("old", "new", "groups"),
    [
        ((1, 6, 4, 5), (2, 3, 20), [([1], [0, 1]), ([2, 3], [2])]),
        (("n", "h", "w", 8), ("n", "hw", 2, 4), [([0], [0]), ([1, 2], [1]), ([3], [2, 3])]),
        ((None, 4), (None, 4), [([0], [0]), ([1], [1])]),
        ((4, 6), (6, 4), [([0, 1], [0, 1])]),
        (("n", 4), (4,), None),
    ],
)
def test_axis_groups(old, new, groups):
    assert axis_groups(old, new) == groups


def conv(g, channels=4, dynamic=()):
    return g.Conv(g.input(normal(2, 3, 6, 5), dynamic), normal(channels, 3, 1, 1))


def heat_map(g, x):
    flat = g.Reshape(x, [0, 4, -1])
    return g.ReduceSum(g.Mul(g.Softmax(g.Sub(flat, g.ReduceMax(flat, [-1]))), normal(30)), [-1], keepdims=0)


def tokens(g, x):
    mixed = g.MatMul(g.Transpose(g.Reshape(x, [0, 4, 30]), perm=[0, 2, 1]), normal(4, 4))
    return g.Add(x, g.Mul(normal(4, 1, 1), g.Reshape(g.Transpose(mixed, perm=[0, 2, 1]), [0, 4, 6, 5])))


HEADS = {
    "heat map": heat_map,
    "tokens": tokens,
    "flatten into weights": lambda g, x: g.Gemm(g.Flatten(g.Relu(x)), normal(7, 120), transB=1),
    "pool then flatten": lambda g, x: g.Flatten(g.GlobalAveragePool(x)),
    "gram matrix": lambda g, x: g.MatMul(rows := g.Reshape(x, [0, 4, 30]), g.Transpose(rows, perm=[0, 2, 1])),
    "group norm": lambda g, x: g.GroupNormalization(x, normal(4), normal(4), num_groups=2),
}


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_no_transpose_remains(name, dynamic):
    g = Graph()
    conversion = g.check(HEADS[name](g, conv(g, dynamic=dynamic)), io_layout="channels_last")
    assert (conversion.operators.get("TRANSPOSE", 0), conversion.transposes) == (0, ())


def exported_group_norm(g, x, groups, shape=None):
    """As PyTorch writes it, but with a scale and a bias that matter."""
    normalized = g.InstanceNormalization(g.Reshape(x, shape or [0, groups, -1]), normal(groups), normal(groups, seed=1))
    return g.Reshape(normalized, g.Shape(x))


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("dynamic", [(), (0,), (0, 2, 3)])
def test_group_norm_keeps_the_layout(groups, dynamic):
    g = Graph()
    x = conv(g, 6, dynamic)
    own = g.GroupNormalization(x, normal(6), normal(6, seed=1), num_groups=groups)
    y = g.Conv(g.Add(exported_group_norm(g, x, groups), own), normal(2, 6, 1, 1))
    assert "TRANSPOSE" not in g.check(y, io_layout="channels_last").operators


@pytest.mark.parametrize("shape", [[2, 4, 45], [2, 12, 15], [1, 2, 180], [4, 3, 30]])
def test_groups_that_split_channels_or_samples_are_no_group_norm(shape):
    g = Graph()
    g.check(exported_group_norm(g, conv(g, 6), shape[1], shape), io_layout="channels_last")


def test_each_remaining_transpose_names_what_forces_it():
    g = Graph()
    conversion = g.check(g.Reshape(g.Tanh(conv(g)), [2, 120]))
    assert list(map(str, conversion.transposes)) == [
        "TRANSPOSE [0, 2, 3, 1] between the input 'x0' and Conv 'conv0'",
        "TRANSPOSE [0, 3, 1, 2] between Conv 'conv0' and Reshape 'reshape2'",
    ]


def test_without_the_layout_pass_the_file_is_still_right():
    g = Graph()
    y = g.Conv(g.Tanh(conv(g)), normal(2, 4, 3, 3))
    assert g.check(y, disable=["layout"]).operators["TRANSPOSE"] == 4
    assert g.check(y).operators["TRANSPOSE"] == 2


def test_flattened_addend_leaves_the_weights_alone():
    g = Graph()
    addend = g.Flatten(g.Transpose(g.input(normal(1, 2, 2, 3)), perm=[0, 3, 1, 2]))
    model = g.model(g.Gemm(g.input(normal(1, 12)), normal(12, 12), addend))
    assert_same(run_onnx(optimize(model), g.feeds), run_onnx(model, g.feeds))


def test_hardmax_over_several_axes_keeps_its_ties():
    g = Graph(11)
    x = g.Transpose(g.input(np.float32([[[0, 1], [1, 0]]])), perm=[0, 2, 1])
    model = g.model(g.Transpose(g.Hardmax(x), perm=[0, 2, 1]))
    assert_same(run_onnx(optimize(model), g.feeds), run_onnx(model, g.feeds))
