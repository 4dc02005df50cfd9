"""Small models, each with a fault that three samples of noise do not show.

A builder takes a graph and `pick`, and `pick(right, wrong)` gives one or the other.
"""

import numpy as np
from onnx import TensorProto

from converting import Graph, normal
from nesting import branch, loop
from onnx2tf_converter import convert
from tampering import Editable

FAULTS = {}


def fault(*precisions):
    def register(build):
        for precision in precisions or [None]:
            FAULTS[f"{build.__name__}-{precision}" if precision else build.__name__] = build, precision
        return build

    return register


def built(build, wrong=False):
    g = Graph(18)
    return g.model(build(g, lambda *choices: choices[wrong])), g.feeds


def file_of(build, precision, *, wrong, bare):
    model, feeds = built(build, wrong)
    calibration = [feeds] if precision in ("int8", "int16") else None
    data = convert(model, quantize=precision, calibration=calibration).tflite
    return Editable(data).foreign().bytes if bare else data


def dense(g, x, size=32, out=32, seed=0):
    return g.Add(g.MatMul(x, normal(size, out, seed=seed) / size**0.5), normal(out, seed=seed) / 10)


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


def same(x):
    return x


@fault(None, "float16", "dynamic_int8")
def attention_window(g, pick):
    x = g.input(normal(1, 12, 32), [1])
    steps = g.Range(0, g.Gather(g.Shape(x), 1), 1)
    far = g.Greater(g.Abs(g.Sub(g.Unsqueeze(steps, [1]), steps)), pick(256, 257))
    scores = g.MatMul(dense(g, x), g.Transpose(dense(g, x, seed=1), perm=[0, 2, 1]))
    attended = g.MatMul(g.Softmax(g.Where(far, -1e4, g.Div(scores, 32.0))), dense(g, x, seed=2))
    return g.ReduceMean(dense(g, g.Add(x, attended), seed=3), [1])


@fault()
def wide_window(g, pick):
    x = g.input(normal(1, 12, 8), [1])
    steps = g.Range(0, g.Gather(g.Shape(x), 1), 1)
    return g.Mul(g.Tanh(x), g.Unsqueeze(g.Cast(g.Min(steps, pick(1024, 1020)), to=TensorProto.FLOAT), [1]))


@fault()
def slice_end_in_an_image(g, pick):
    x = g.Relu(g.Conv(g.input(normal(1, 3, 32, 32), [2, 3]), normal(4, 3, 3, 3), strides=[2, 2]))
    return g.GlobalAveragePool(g.Slice(x, [1], pick([2**31 - 1], [160]), [3]))


@fault()
def slice_end_after_strides(g, pick):
    x = g.Relu(g.Conv(g.input(normal(1, 2, 64), [2]), normal(4, 2, 4), strides=[4]))
    return g.ReduceMean(g.Slice(x, [1], pick([2**31 - 1], [160]), [2]), [2])


def detections(g, overlap, least):
    x = g.input(normal(1, 200, 16))
    boxes = g.Concat(g.Mul(g.Sigmoid(dense(g, x, 16, 2)), 100.0), g.Mul(g.Sigmoid(dense(g, x, 16, 2, 1)), 40.0), axis=2)
    scores = g.Transpose(g.Sigmoid(dense(g, x, 16, 1)), perm=[0, 2, 1])
    return g.NonMaxSuppression(boxes, scores, [10], [overlap], [least], center_point_box=1)


@fault()
def score_threshold_raised(g, pick):
    return detections(g, 0.5, pick(0.25, 0.3))


@fault()
def score_threshold_lowered(g, pick):
    return detections(g, 0.5, pick(0.05, 0.01))


@fault()
def overlap_threshold(g, pick):
    return detections(g, pick(0.7, 0.75), 0.25)


@fault(None, "float16", "dynamic_int8")
def softplus_capped(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    return dense(g, g.Softplus(pick(same, lambda x: g.Min(x, 20.0))(x)), seed=1)


@fault()
def written_out_softplus_capped(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    return dense(g, g.Log(g.Add(g.Exp(pick(same, lambda x: g.Min(x, 20.0))(x)), 1.0)), seed=1)


@fault()
def softplus_that_overflows(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    return pick(g.Softplus, lambda x: g.Log(g.Add(g.Exp(x), 1.0)))(x)


@fault()
def clamp_far_out(g, pick):
    return pick(same, lambda x: g.Clip(x, -65504.0, 65504.0))(g.Mul(dense(g, g.input(normal(4, 32))), 3.0))


@fault()
def clamp_far_out_dropped(g, pick):
    return g.Add(pick(lambda x: g.Min(x, 5e4), same)(dense(g, g.input(normal(4, 32)))), 1.0)


@fault()
def repeated_indices(g, pick):
    data, at, updates = g.input(normal(50, 4)), g.input(np.int64([[3], [7], [9]])), g.input(normal(3, 4))
    if pick(True, False):
        return g.ScatterND(data, at, updates, reduction="add")
    return g.ScatterND(data, at, g.Add(g.GatherND(data, at), updates))


@fault("float16")
def constant_saturated(g, pick):
    return g.Tanh(g.Div(g.Min(dense(g, g.input(normal(4, 32))), pick(1e5, 65504.0)), 1e5))


@fault(None, "float16")
def constant_flushed(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    return g.Log(g.Add(g.Mul(x, x), np.full(32, pick(1e-8, 0), np.float32)))


def recurrent(g, kind, gates, spoil=None, steps=6):
    tensors = {"W": normal(1, gates * 48, 32) / 6, "R": normal(1, gates * 48, 48) / 7, "B": normal(1, gates * 96) / 4}
    if spoil:
        tensors[spoil[0]] = changed(tensors[spoil[0]], *spoil[1:])
    states = getattr(g, kind)(g.input(normal(steps, 1, 32)), *tensors.values(), hidden_size=48)
    return dense(g, states, 48)


@fault(None, "float16", "dynamic_int8")
def forget_bias_of_one_unit(g, pick):
    return recurrent(g, "LSTM", 4, pick(None, ("B", (0, 101), 1.0)))


@fault(None, "float16", "dynamic_int8")
def recurrent_row(g, pick):
    return recurrent(g, "LSTM", 4, pick(None, ("R", (0, 101), 0.0)))


@fault("float16", "dynamic_int8")
def recurrent_row_of_a_gru(g, pick):
    return recurrent(g, "GRU", 3, pick(None, ("R", (0, 53), 0.0)), steps=30)


@fault()
def index_clamp_dropped(g, pick):
    ids = g.input(np.int64([[1, 5, 7, 20]]))
    return dense(g, g.Gather(normal(100, 32), pick(lambda ids: g.Clip(ids, 0, 99), same)(ids)))


@fault()
def index_clamp_too_low(g, pick):
    return dense(g, g.Gather(normal(100, 32), g.Min(g.Abs(g.input(np.int64([[1, 5, 7, 20]]))), pick(99, 98))))


@fault()
def bucket_clamp_too_low(g, pick):
    buckets = g.Cast(g.Mul(g.Abs(g.input(normal(2, 6))), 4.0), to=TensorProto.INT64)
    return dense(g, g.Gather(normal(64, 32), g.Clip(buckets, 0, pick(63, 62))))


@fault()
def ties_rounded_up(g, pick):
    x = g.Mul(g.input(normal(4, 32)), 4.0)
    return dense(g, g.Div(pick(g.Round, lambda x: g.Floor(g.Add(x, 0.5)))(x), 4.0), seed=1)


@fault()
def floor_before_log(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    return dense(g, g.Log(g.Max(g.Mul(x, x), pick(1e-10, 1e-7))), seed=1)


@fault()
def floor_before_log_dropped(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    power = g.MatMul(g.Mul(x, x), np.abs(normal(32, 32)))
    return dense(g, g.Log(pick(lambda x: g.Max(x, 1e-12), same)(power)), seed=1)


@fault()
def floor_of_a_norm(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    return g.Div(x, pick(lambda norm: g.Max(norm, 1e-12), same)(g.ReduceL2(x, [1])))


@fault(None, "float16")
def bias_of_a_dead_channel(g, pick):
    x = g.Relu(g.Conv(g.input(normal(1, 3, 12, 12)), normal(8, 3, 3, 3) / 5))
    x = g.Relu(g.Conv(x, normal(8, 8, 3, 3) / 8, changed(normal(8) / 10, 3, pick(-8.0, -9.0))))
    return g.GlobalAveragePool(g.Conv(x, normal(8, 8, 1, 1) / 3))


@fault()
def nested_branch(g, pick):
    x = dense(g, g.input(normal(4, 32)))

    def inner():
        loud = g.Greater(g.ReduceMean(x, keepdims=0), 3.0)
        return [branch(g, loud, lambda: [g.Mul(x, pick(0.5, 0.25))], lambda: [g.Neg(x)])]

    return branch(g, g.Greater(g.ReduceMin(x, keepdims=0), -0.1), inner, lambda: [g.Tanh(x)])


@fault()
def nested_branch_on_flags(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    first, second = g.Equal(g.input(np.int64(1)), 700), g.Greater(g.input(np.float32(0)), 50.0)

    def inner():
        return [branch(g, second, lambda: [g.Mul(x, pick(0.5, 0.25))], lambda: [g.Neg(x)])]

    return branch(g, first, inner, lambda: [g.Tanh(x)])


@fault()
def counted_loop_with_a_clamp(g, pick):
    x, trips = g.input(normal(4, 32)), g.input(np.int64(3))

    def step(_, condition, state):
        return [condition, g.Clip(g.Add(g.Mul(state, 1.1), x), -50.0, pick(50.0, 40.0))]

    return loop(g, trips, True, [x], step)


@fault()
def open_loop_with_a_clamp(g, pick):
    x = g.Add(g.Abs(g.input(normal(4, 32))), 0.1)

    def step(_, condition, state):
        state = g.Min(g.Mul(state, 2.0), pick(500.0, 400.0))
        return [g.Less(g.ReduceMax(state, keepdims=0), 20.0), state]

    return loop(g, None, True, [x], step)


@fault()
def sequence_lengths_ignored(g, pick):
    x, lengths = g.input(normal(5, 1, 8)), g.input(np.int32([5]))
    lengths = pick(same, lambda lengths: g.Max(lengths, np.int32([5])))(lengths)
    return g.GRU(x, normal(1, 24, 8) / 3, normal(1, 24, 8, seed=1) / 3, None, lengths, hidden_size=8, outputs=2)[1]


@fault()
def gate_on_a_mean(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    return g.Where(g.Greater(g.ReduceMean(x), pick(300.0, 400.0)), g.Neg(x), x)


@fault()
def softmax_without_its_shift(g, pick):
    def plain(x):
        powers = g.Exp(x)
        return g.Div(powers, g.ReduceSum(powers, [1]))

    return pick(g.Softmax, plain)(dense(g, g.input(normal(4, 32))))


@fault()
def gelu_approximated(g, pick):
    x = dense(g, g.input(normal(4, 32)))
    gate = pick(lambda: g.Mul(g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0), 0.5), lambda: g.Sigmoid(g.Mul(x, 1.702)))()
    return dense(g, g.Mul(x, gate), seed=1)


@fault()
def remainder_of_negatives(g, pick):
    return g.Mod(g.Add(g.input(np.int64([3, 40, 500])), 20), 7, fmod=pick(0, 1))


@fault()
def last_of_equal_maxima(g, pick):
    return g.ArgMax(g.Clip(dense(g, g.input(normal(4, 32))), 0.0, 6.0), axis=1, select_last_index=pick(0, 1))


@fault("int8")
def clamp_too_low(g, pick):
    x = g.Clip(g.Conv(g.input(normal(1, 3, 12, 12)), normal(8, 3, 3, 3)), 0.0, pick(6.0, 3.5))
    return g.Conv(x, normal(8, 8, 1, 1) / 3)
