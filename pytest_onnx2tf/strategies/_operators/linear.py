"""Matrix products."""

from __future__ import annotations

import math

from pytest_onnx2tf.strategies._operators.binary import broadcasting_shape
from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    FLOAT,
    NUMBER,
    REAL,
    Bounds,
    DrawnShape,
    DrawnTensor,
    Unfit,
    around_zero,
    broadcast,
    is_static,
    same,
)

_WIDE_LAYERS = (10, 17, 33, 65, 130, 300)
# As models write them: products with a transposed side, heads, a diagonal, a chain, and an ellipsis.
_EQUATIONS = (
    *("bhqd,bhkd->bhqk", "bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd", "bchw,bnc->bnhw", "bij,bkj->bik", "bji,bjk->bik"),
    *("ij,kj->ik", "ij,jk->ki", "i,j->ij", "ii->i", "bii->b", "bi,ij,bj->b", "...ij,...jk->...ik", "...i,ji->...j"),
)


def _factor(g: Sketch, shape: DrawnShape, dtype: str, depth: int) -> DrawnTensor:
    return g.weights(shape, dtype, depth, run_time=0.25) if dtype in REAL else g.operand(shape, dtype)


def _product_shape(a: DrawnShape, b: DrawnShape) -> DrawnShape | None:
    if not a or not b or not same(a[-1], b[-2:][0]):
        return None
    batch = broadcast(a[:-2], b[:-2])
    return None if batch is None else (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def matmul(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    found = g.existing(lambda y: y.dtype == x.dtype and _product_shape(x.shape, y.shape) is not None)
    batch = broadcasting_shape(g, x.shape[:-2]) if g.chance(0.3) else ()
    free = () if g.chance(0.1) and not batch else (g.count(g.side(1), g.side(), rarely=_WIDE_LAYERS),)
    if g.chance(0.3) and found:
        a, b = x, found
    elif g.chance(0.25):
        depth = x.shape[-2:][0]
        a, b = _factor(g, (*batch, *free, depth), x.dtype, depth), x
    else:
        a, b = x, _factor(g, (*batch, x.shape[-1], *free), x.dtype, x.shape[-1])
    return multiplied(g, a, b)


def multiplied(g: Sketch, a: DrawnTensor, b: DrawnTensor, bounds: Bounds | None = None) -> DrawnTensor:
    shape = _product_shape(a.shape, b.shape)
    if shape is None:
        raise Unfit
    bounds = bounds or around_zero(a.shape[-1] * a.magnitude * b.magnitude)
    spread = a.spread and b.spread and (a.constant or b.constant)
    return g.op("MatMul", a, b, out=a.computed(shape, bounds, spread=spread))


def gemm(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    if x.rank != 2:
        # The classifier at the end of a convolutional network.
        rows, columns = x.shape[0], math.prod(x.shape[1:])
        if not is_static(*x.shape[1:]):
            raise Unfit
        x = g.op("Flatten", x, out=x.moved([rows, columns]))
    flip_a, flip_b = g.maybe(0, 0, 1), g.maybe(1, 1, 0)
    rows, depth = x.shape[::-1] if flip_a else x.shape
    columns = g.count(g.side(1), depth if is_static(depth) and 0 < depth <= 8 else g.side(), rarely=_WIDE_LAYERS)
    weights = _factor(g, (columns, depth) if flip_b else (depth, columns), x.dtype, depth)
    shape = g.choose((columns,), (columns,), (1, columns), (rows, 1), (rows, columns), ())
    bias = g.operand(shape, x.dtype) if g.chance(0.8) or g.opset < 11 else None
    out = x.computed((rows, columns), around_zero(2 * depth * x.magnitude * weights.magnitude + 4), spread=x.spread)
    alpha, beta = g.maybe(0.5, 2.0, 1.0, -1.0), g.maybe(0.5, -2.0, 1.0, 0.0)
    return g.op("Gemm", x, weights, bias, out=out, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)


def einsum(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    sizes = dict(zip("abcdef", x.shape))
    terms, operands = ["".join(sizes)], [x]
    if g.chance(0.8):
        shared = g.some(sizes)[:3]
        sizes |= {letter: g.side() for letter in "mn"[: g.choose(0, 1, 1, 2)]}
        terms.append("".join(g.shuffled([*shared, *list(sizes)[x.rank :]])))
        operands.append(_factor(g, tuple(sizes[letter] for letter in terms[1]), x.dtype, 4))
    shared_letters = set(terms[0]) & set(terms[-1])
    kept = g.shuffled(letter for letter in sizes if g.chance(0.5 if letter in shared_letters else 0.95))
    equation = f"{','.join(terms)}->{''.join(kept)}"
    if g.chance(0.15):
        equation, kept = ",".join(terms), [letter for letter in sorted(sizes) if "".join(terms).count(letter) == 1]
    summed = math.prod(size for letter, size in sizes.items() if letter not in kept)
    bounds = around_zero(summed * math.prod(operand.magnitude for operand in operands))
    return g.op("Einsum", *operands, out=x.computed((sizes[letter] for letter in kept), bounds), equation=equation)


def common_einsum(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    written = g.one_of(_EQUATIONS)
    inputs, output = written.replace("...", "yz"[: g.between(0, 2)]).split("->")
    first, *others = inputs.split(",")
    # Equal sizes let the wrong pair of axes be contracted without an error.
    equal = g.maybe(g.side())
    sizes = {letter: equal or min(g.side(), 4) for letter in sorted(set(inputs) - {","})}
    if len(first) == len(set(first)) == x.rank:
        sizes |= zip(first, x.shape)
    else:
        x = g.input([sizes[letter] for letter in first], x.dtype)
    operands = [x, *(_factor(g, tuple(sizes[letter] for letter in term), x.dtype, 4) for term in others)]
    summed = math.prod(size for letter, size in sizes.items() if letter not in output)
    bounds = around_zero(summed * math.prod(operand.magnitude for operand in operands))
    return g.op("Einsum", *operands, out=x.computed((sizes[letter] for letter in output), bounds), equation=written)


OPERATORS = [
    OperatorGenerator("MatMul", matmul, NUMBER, from_rank(1), 5, names_axes=True),
    OperatorGenerator("Gemm", gemm, REAL, (2,), 20),
    OperatorGenerator("Gemm", gemm, FLOAT, (3, 4, 5), 2, names_axes=True),
    OperatorGenerator("Einsum", einsum, ("float32",), from_rank(1), 1.2, names_axes=True),
    OperatorGenerator("Einsum", common_einsum, ("float32",), from_rank(1), 0.8, names_axes=True),
]
