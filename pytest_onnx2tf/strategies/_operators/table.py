"""All the operators, and the weighted choice among them."""

from __future__ import annotations

import enum
import functools
import itertools

from pytest_onnx2tf.strategies._operators import (
    attention,
    binary,
    contrib,
    control_flow,
    convolution,
    indexing,
    linear,
    movement,
    normalization,
    parameters,
    quantized,
    recurrent,
    reduction,
    resampling,
    shape_arithmetic,
    signal,
    unary,
    uncommon,
)
from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator
from pytest_onnx2tf.strategies._schema import signature
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._space import Focus, Space
from pytest_onnx2tf.strategies._tensor import DrawnTensor, require

__all__ = ["CHANGE_LAYOUT", "OPERATORS", "OP_TYPES", "Moment", "OperatorGenerator", "apply", "draw", "named", "rare"]

OPERATORS: tuple[OperatorGenerator, ...] = (
    *unary.OPERATORS,
    *binary.OPERATORS,
    *movement.OPERATORS,
    *shape_arithmetic.OPERATORS,
    *indexing.OPERATORS,
    *reduction.OPERATORS,
    *convolution.OPERATORS,
    *resampling.OPERATORS,
    *linear.OPERATORS,
    *attention.OPERATORS,
    *normalization.OPERATORS,
    *recurrent.OPERATORS,
    *control_flow.OPERATORS,
    *quantized.OPERATORS,
    *signal.OPERATORS,
    *parameters.OPERATORS,
    *uncommon.OPERATORS,
    *contrib.OPERATORS,
)
OP_TYPES = tuple(sorted({operator.op_type for operator in OPERATORS}))

CHANGE_LAYOUT = frozenset({"Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "Transpose", "Reshape"})
"""After these, what a converter holds is likely to be in another order of axes than the model's."""

_COMMON_WEIGHT = 2


class Moment(enum.Enum):
    FIRST = enum.auto()
    AFTER_LAYOUT_CHANGE = enum.auto()
    ANY = enum.auto()


def draw(g: Sketch, rank: int | None, dtype: str, moment: Moment) -> OperatorGenerator:
    """An operator that takes a tensor of this rank, or of some rank, and of this dtype."""
    operators, weights = _menu(g.space.operators, g.space.focus, g.opset, rank, dtype, moment)
    require(operators)
    return g.rng.choices(operators, cum_weights=weights)[0]


def named(op_type: str, g: Sketch, rank: int | None, dtype: str) -> OperatorGenerator:
    """Like `draw`, among the generators of one operator."""
    operators, weights = _menu(g.space.operators & {op_type}, "layout", g.opset, rank, dtype, Moment.ANY)
    require(operators)
    return g.rng.choices(operators, cum_weights=weights)[0]


def apply(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    return named(op_type, g, x.rank, x.dtype).generate(g, x)


def rare(g: Sketch) -> OperatorGenerator:
    """An operator that `draw` seldom gives, since few models, few dtypes or few opsets have it."""
    operators, weights = _rare_menu(g.space, g.opset)
    require(operators)
    return g.rng.choices(operators, cum_weights=weights)[0]


@functools.lru_cache(maxsize=256)
def _rare_menu(space: Space, opset: int) -> tuple[list[OperatorGenerator], list[float]]:
    operators, weights = [], []
    for operator in OPERATORS:
        if operator.op_type not in space.operators or not _is_in(operator, opset):
            continue
        share_of_opsets = sum(_is_in(operator, other) for other in space.opset_menu) / len(space.opset_menu)
        is_common = "float32" in operator.dtypes and operator.weight * share_of_opsets >= _COMMON_WEIGHT
        if not is_common:
            operators.append(operator)
            weights.append(1 / share_of_opsets)
    return operators, list(itertools.accumulate(weights))


def _is_in(operator: OperatorGenerator, opset: int) -> bool:
    return opset <= operator.last_opset and signature(operator.op_type, opset) is not None


@functools.lru_cache(maxsize=16384)
def _menu(
    allowed: frozenset[str], focus: Focus, opset: int, rank: int | None, dtype: str, moment: Moment
) -> tuple[list[OperatorGenerator], list[float]]:
    operators = [
        operator
        for operator in OPERATORS
        if operator.op_type in allowed
        and dtype in operator.dtypes
        and (rank is None or rank in operator.ranks)
        and _is_in(operator, opset)
    ]
    return operators, list(itertools.accumulate(_weight(operator, focus, moment) for operator in operators))


def _weight(operator: OperatorGenerator, focus: Focus, moment: Moment) -> float:
    if focus == "uniform":
        return 1.0
    if moment is Moment.FIRST and operator.op_type == "Conv":
        return operator.weight * 5
    if moment is Moment.AFTER_LAYOUT_CHANGE and operator.names_axes:
        return operator.weight * 4
    return operator.weight
