"""RNN, GRU and LSTM, with time as the first axis: ONNX Runtime has no kernels for `layout=1`."""

from __future__ import annotations

from functools import partial

from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import DrawnTensor, around_zero, is_static, require

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_OTHER_ACTIVATIONS = {"RNN": ["Sigmoid"], "GRU": ["Sigmoid", "Sigmoid"], "LSTM": ["Sigmoid", "Sigmoid", "Tanh"]}


def recurrent(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    steps, batch, width = x.shape
    require(is_static(width) and steps <= 40)
    direction = g.maybe("forward", "reverse", "bidirectional", "bidirectional")
    ways, hidden, is_lstm = 2 if direction == "bidirectional" else 1, min(g.side(1), 4), op_type == "LSTM"
    rows, state = _GATES[op_type] * hidden, (ways, batch, hidden)

    def optional(shape: tuple[int, ...], probability: float, run_time: float = 0.0) -> DrawnTensor | None:
        return g.operand(shape, x.dtype, (-1, 1), run_time) if g.chance(probability) else None

    outs = [x.computed((steps, *state), (-1, 1)), x.computed(state, (-1, 1))]
    if is_lstm:
        outs.append(x.computed(state, around_zero(steps + 1)))
    results = g.ops(
        op_type,
        x,
        g.weights([ways, rows, width], x.dtype, width, run_time=0),
        g.weights([ways, rows, hidden], x.dtype, hidden, run_time=0),
        outs=outs[: g.between(1, len(outs))],
        B=optional((ways, 2 * rows), 0.7),
        sequence_lens=g.operand([batch], "int32", (1, steps), run_time=0.7) if g.chance(0.2) else None,
        initial_h=optional(state, 0.5, 0.6),
        initial_c=optional(state, 0.5, 0.6) if is_lstm else None,
        P=optional((ways, 3 * hidden), 0.2) if is_lstm else None,
        hidden_size=hidden,
        direction=direction,
        activations=_OTHER_ACTIVATIONS[op_type] * ways if g.chance(0.15) else None,
        clip=0.75 if g.chance(0.15) else None,
        linear_before_reset=g.maybe(0, 1, 1) if op_type == "GRU" else None,
    )
    return results[0]


OPERATORS = [OperatorGenerator(name, partial(recurrent, name), ("float32",), (3,), 2) for name in _GATES]
