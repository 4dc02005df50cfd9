"""RNN, GRU and LSTM: one cell each, and the loop over time that they share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower.ops import activations as unary
from onnx2tf_converter._lower.ops import legacy

_Activation: TypeAlias = Callable[[Tensor], Tensor]
# From one time step of the projected input and the state, to the next state. Its first tensor is the output.
_Cell: TypeAlias = Callable[[Tensor, list[Tensor]], list[Tensor]]
# `x @ weights.T`
_Product: TypeAlias = Callable[[Tensor, Tensor], Tensor]

# Up to this many steps are written out: accelerators take no WHILE, and so few cost little room.
_UNROLLED_STEPS = 4
# For each pass over the sequence, whether it runs backwards.
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# Each with the defaults of the parameters that it takes: alpha, then beta. None where the specification and
# ONNX Runtime disagree on the default.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float | None, ...]]] = {
    "affine": (legacy.Affine, (None, 0.0)),
    "elu": (unary.Elu, (1.0,)),
    "hardsigmoid": (unary.HardSigmoid, (0.2, 0.5)),
    "leakyrelu": (unary.LeakyRelu, (0.01,)),
    "relu": (c.relu, ()),
    "scaledtanh": (legacy.ScaledTanh, (None, None)),
    "sigmoid": (c.sigmoid, ()),
    "softplus": (unary.Softplus, ()),
    "softsign": (unary.Softsign, ()),
    "tanh": (c.tanh, ()),
    "thresholdedrelu": (unary.ThresholdedRelu, (None,)),
}


def _times(x: Tensor, weights: Tensor) -> Tensor:
    return x @ c.transpose(weights, (1, 0))


@dataclass(frozen=True)
class _Pass:
    """What one direction has of a layer's parameters."""

    index: int
    recurrence: Tensor
    """[gates * hidden, hidden]"""
    input_bias: Tensor
    recurrent_bias: Tensor
    activations: Sequence[_Activation]
    clip: float | None
    times: _Product

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else c.clip(x, -self.clip, self.clip))


def _plus(x: Tensor, bias: Tensor) -> Tensor:
    return x if c.is_splat(bias, 0) else x + bias


def _parts(x: Tensor, count: int) -> list[Tensor]:
    return c.split(x, [x.shape[-1] // count] * count, -1)


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[_Activation]:
    """The functions that take a parameter consume the values in order."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    found: list[_Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise InvalidModelError(f"{name!r} is not an activation of recurrent operators")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(values, default) for (key, values), default in zip(given.items(), defaults)}
        if None in parameters.values():
            raise ConversionError(
                f"runtimes disagree on the default parameters of its activation {name}",
                hint="Set activation_alpha and activation_beta.",
            )
        found.append(functools.partial(function, **parameters))
    return found


def _over_time(
    cell: _Cell, projected: Tensor, state: list[Tensor], lengths: Tensor | None, backwards: bool
) -> list[Tensor]:
    """The output of every step, and the last state. Steps past a sequence's length give 0 and keep the state."""
    steps = projected.shape[0]
    starts_from_zero = all(c.is_splat(x, 0) for x in state)

    def step(index: Tensor, before: list[Tensor]) -> c.Iteration:
        time = steps - 1 - index if backwards else index
        after = cell(c.gather(projected, time, 0), before)
        if lengths is None:
            return c.Iteration(after, after[:1])
        active = time < lengths
        return c.Iteration([c.where(active, *pair) for pair in zip(after, before)], [c.where(active, after[0], 0)])

    state, (outputs,) = c.repeat(step, state, steps, _UNROLLED_STEPS)
    # The specification leaves the state of an empty sequence open. ONNX Runtime gives 0.
    if lengths is not None:
        state = [c.where(lengths > 0, x, 0) for x in state]
    elif not c.is_nonnegative(steps - 1) and not starts_from_zero:
        state = [c.where(c.as_tensor(steps, c.I32) > 0, x, 0) for x in state]
    return [c.flip(outputs, 0) if backwards else outputs, *state]


@dataclass(frozen=True)
class _Layer:
    """The attributes that the three operators share."""

    gates: int
    default_activations: Sequence[str]
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0
    output_sequence: int = 0
    """Before opset 7, a hint that the first output is wanted."""
    times: _Product = _times
    """No attribute: ONNX Runtime's quantized LSTM multiplies in its own way."""

    def passes(self, recurrence: Tensor, bias: Tensor | None) -> list[_Pass]:
        if self.direction not in _DIRECTIONS:
            raise InvalidModelError(f"{self.direction!r} is not a direction")
        count, each = len(_DIRECTIONS[self.direction]), len(self.default_activations)
        hidden = self.hidden_size or int(recurrence.shape[-1])
        recurrence = c.with_shape(recurrence, [count, self.gates * hidden, hidden], "R")
        biases = [count, 2 * self.gates * hidden]
        bias = c.full(biases, 0) if bias is None else c.with_shape(bias, biases, "B")
        names = self.activations or [*self.default_activations] * count
        if len(names) < count * each:
            raise InvalidModelError(f"it has {len(names)} activations, and needs {count * each}")
        functions = _activations(names, self.activation_alpha, self.activation_beta)
        halves = _parts(bias, 2)
        own = [functions[i * each : (i + 1) * each] for i in range(count)]
        return [
            _Pass(i, recurrence[i], halves[0][i], halves[1][i], own[i], self.clip, self.times) for i in range(count)
        ]

    def run(
        self,
        cells: Sequence[tuple[_Cell, Tensor]],
        x: Tensor,
        weights: Tensor,
        lengths: Tensor | None,
        initial: Sequence[Tensor | None],
    ) -> list[Tensor]:
        """`cells` has, for each direction, the cell and the bias to add to the input's projection."""
        if x.rank != 3:
            raise InvalidModelError(f"its input X has rank {x.rank}, not 3")
        x = c.move_axis(x, self.layout, 0)
        (width,) = cells[0][1].shape
        weights = c.with_shape(weights, [len(cells), width, c.same_size(weights.shape[-1], x.shape[2])], "W")
        shape = [len(cells), x.shape[1], width // self.gates]
        states = [
            c.full(shape, 0)
            if given is None
            else c.with_shape(c.move_axis(given, self.layout, 0), shape, "initial state")
            for given in initial
        ]
        if lengths is not None:
            lengths = None if c.is_static(x.shape[:1]) and c.is_splat(lengths, int(x.shape[0])) else lengths
        if lengths is not None:
            lengths = c.cast(c.with_shape(lengths, shape[1:2], "sequence_lens"), c.I32)[:, None]
        results = [
            _over_time(cell, _plus(self.times(x, weights[i]), bias), [state[i] for state in states], lengths, backwards)
            for i, ((cell, bias), backwards) in enumerate(zip(cells, _DIRECTIONS[self.direction]))
        ]
        outputs, *last = zip(*results)
        y = c.move_axis(c.stack(outputs, 1), 2, 0) if self.layout else c.stack(outputs, 1)
        return [y, *(c.stack(state, self.layout) for state in last)]


def _rnn_cell(own: _Pass) -> tuple[_Cell, Tensor]:
    def cell(x: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [own.activate(0, x + own.times(state[0], own.recurrence))]

    return cell, own.input_bias + own.recurrent_bias


def _gru_cell(own: _Pass, linear_before_reset: int) -> tuple[_Cell, Tensor]:
    hidden = own.recurrence.shape[1]
    sizes = [2 * hidden, hidden]
    gate_weights, candidate_weights = c.split(own.recurrence, sizes, 0)
    gate_bias, candidate_bias = c.split(own.recurrent_bias, sizes, 0)

    def cell(x: Tensor, state: list[Tensor]) -> list[Tensor]:
        (h,) = state
        gates, candidate = c.split(x, sizes, 1)
        update, reset = _parts(own.activate(0, gates + own.times(h, gate_weights)), 2)
        if linear_before_reset:
            candidate += reset * _plus(own.times(h, candidate_weights), candidate_bias)
        else:
            candidate += own.times(reset * h, candidate_weights)
        return [(1 - update) * own.activate(1, candidate) + update * h]

    hoisted = c.concat([gate_bias, c.full([hidden], 0)], 0) if linear_before_reset else own.recurrent_bias
    return cell, own.input_bias + hoisted


def _lstm_cell(own: _Pass, peepholes: Tensor | None, input_forget: int) -> tuple[_Cell, Tensor]:
    peeps = None
    if peepholes is not None:
        peeps = _parts(c.with_shape(peepholes[own.index], [3 * own.recurrence.shape[1]], "P"), 3)

    def cell(x: Tensor, state: list[Tensor]) -> list[Tensor]:
        h, memory = state
        # The weights' order: input, output, forget, candidate.
        sums = _parts(x + own.times(h, own.recurrence), 4)

        def gate(which: int, seen: Tensor) -> Tensor:
            return own.activate(0, sums[which] if peeps is None else sums[which] + peeps[which] * seen)

        admit = gate(0, memory)
        keep = 1 - admit if input_forget else gate(2, memory)
        memory = keep * memory + admit * own.activate(1, sums[3])
        # ONNX Runtime clips the gates' sums, and not the memory.
        return [gate(1, memory) * own.activations[2](memory), memory]

    return cell, own.input_bias + own.recurrent_bias


def RNN(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **shared: Any,
) -> list[Tensor]:
    layer = _Layer(1, ["Tanh"], **shared)
    return layer.run([_rnn_cell(own) for own in layer.passes(recurrence, bias)], x, weights, lengths, [initial_h])


def GRU(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **shared: Any,
) -> list[Tensor]:
    layer = _Layer(3, ["Sigmoid", "Tanh"], **shared)
    cells = [_gru_cell(own, linear_before_reset) for own in layer.passes(recurrence, bias)]
    return layer.run(cells, x, weights, lengths, [initial_h])


def LSTM(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **shared: Any,
) -> list[Tensor]:
    layer = _Layer(4, ["Sigmoid", "Tanh", "Tanh"], **shared)
    cells = [_lstm_cell(own, peepholes, input_forget) for own in layer.passes(recurrence, bias)]
    return layer.run(cells, x, weights, lengths, [initial_h, initial_c])
