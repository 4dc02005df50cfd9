"""RNN, GRU and LSTM, with time as the first axis: ONNX Runtime has no kernels for `layout=1`."""

from __future__ import annotations

from functools import partial
from typing import Any

from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import DrawnTensor, around_zero, is_static, require

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_GATING, _SQUASHING = ("Sigmoid", "HardSigmoid"), ("Tanh", "Sigmoid", "Softsign")
_ACTIVATIONS: dict[str, list[tuple[str, ...]]] = {
    "RNN": [_SQUASHING],
    "GRU": [_GATING, _SQUASHING],
    "LSTM": [_GATING, _SQUASHING, _SQUASHING],
}


def _other_activations(op_type: str, g: Sketch, directions: int) -> dict[str, Any]:
    """Each direction has its own, and only those that take parameters use any up."""
    names = [g.one_of(options) for options in _ACTIVATIONS[op_type] * directions]
    alphas, betas = ([g.one_of(ns) for name in names if name == "HardSigmoid"] for ns in ((0.2, 0.5), (0.5, 0.3)))
    return {"activations": names, "activation_alpha": alphas or None, "activation_beta": betas or None}


def recurrent(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    steps, batch, width = x.shape
    require(is_static(width) and steps <= 40)
    direction = g.maybe("forward", "reverse", "bidirectional", "bidirectional")
    ways, is_lstm = 2 if direction == "bidirectional" else 1, op_type == "LSTM"
    hidden = g.count(min(g.side(1), 4), rarely=(9, 17), odds=0.1)
    rows, state = _GATES[op_type] * hidden, (ways, batch, hidden)

    def optional(shape: tuple[int, ...], probability: float, run_time: float = 0.0) -> DrawnTensor | None:
        return g.operand(shape, x.dtype, (-1, 1), run_time) if g.chance(probability) else None

    activations, bounds = _other_activations(op_type, g, ways) if g.chance(0.25) else {}, (-1.0, 1.0)
    if op_type == "RNN" and g.chance(0.3) and is_static(steps) and steps <= 4 and hidden <= 4:
        # Nothing squashes the state, so each step may multiply it by the sum of a row of weights.
        activations, bounds = {"activations": ["Relu"] * ways}, (0, (2 * width * x.magnitude + 6) * 4.0**steps)
    outs = [x.computed((steps, *state), bounds), x.computed(state, bounds)]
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
        clip=0.75 if g.chance(0.15) else None,
        linear_before_reset=g.maybe(0, 1, 1) if op_type == "GRU" else None,
        **activations,
    )
    return results[0]


OPERATORS = [OperatorGenerator(name, partial(recurrent, name), ("float32",), (3,), 2) for name in _GATES]
