"""Between symbolic sizes and the integer tensors that hold them at run time."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from onnx2tf_converter import _core
from onnx2tf_converter._core.builder import current, emit
from onnx2tf_converter._core.dims import Atom, Dim, Expr, magnitude
from onnx2tf_converter._core.tensor import I32, I64, DType, Tensor, constant
from onnx2tf_converter._errors import ConversionError, InvalidModelError

_INT32_MAX = 2**31 - 1
_MAX_ENTRIES = 4096


def vector(dims: Sequence[Dim], dtype: DType = I32) -> Tensor:
    """Sizes as a 1-D tensor."""
    array = np.empty(len(dims), object)
    array[:] = [dim if isinstance(dim, Expr) else int(dim) for dim in dims]
    if dtype == I32 and any(not isinstance(dim, Expr) and abs(dim) > _INT32_MAX for dim in dims):
        raise ConversionError(f"{list(dims)} is past the limit of {_INT32_MAX:,} on a size", hint="Use smaller sizes.")
    return constant(array, dtype)


def dims_of(source: Tensor | Sequence[int]) -> list[Dim]:
    """The entries of a short integer tensor or attribute, with a new symbol for each that only run time knows."""
    if not isinstance(source, Tensor):
        return list(source)
    if source.dtype.kind not in "iu" or source.size > _MAX_ENTRIES:
        raise InvalidModelError(f"{source} cannot be a list of sizes")
    if source.data is not None:
        return source.data.reshape(-1).tolist()
    return [current().symbol("value", source, position) for position in range(source.size)]


def dim_of(source: Tensor | int, what: str) -> Dim:
    """The one entry of an integer tensor, or an attribute as it is."""
    entries = dims_of(source if isinstance(source, Tensor) else [source])
    if len(entries) != 1:
        raise InvalidModelError(f"its {what} has {len(entries)} entries, not one")
    return entries[0]


def int_of(source: Tensor | int, what: str) -> int:
    """The same, of an input that must be constant."""
    if isinstance(source, Tensor):
        source.require_const(what)
    return int(dim_of(source, what))


def ints_of(source: Tensor | Sequence[int], what: str) -> list[int]:
    """The entries of an attribute, or of an input that must be constant."""
    if isinstance(source, Tensor):
        source.require_const(what)
    return [int(dim) for dim in dims_of(source)]


def compute_sizes(tensor: Tensor) -> Tensor:
    """The run-time tensor that equals one with symbolic entries."""
    assert tensor.data is not None
    computed = current().computed
    key = (tensor.shape, tensor.dtype, *tensor.data.flat)
    if key not in computed:
        # An int32 result may wrap on the way, and is right all the same.
        wraps = tensor.dtype == I32 and all(map(_has_int32_factors, tensor.data.flat))
        dtype = I32 if wraps else _dtype_for(tensor.data.flat)
        parts = []
        for symbolic, run in itertools.groupby(tensor.data.flat, lambda dim: isinstance(dim, Expr)):
            dims = list(run)
            parts += [_compute(dim, dtype) for dim in dims] if symbolic else [constant(dims, dtype)]
        computed[key] = _core.cast(_core.reshape(_core.concat(parts, 0), tensor.shape), tensor.dtype)
    return computed[key]


def _has_int32_factors(dim: Dim) -> bool:
    return max(map(abs, dim.terms.values() if isinstance(dim, Expr) else [dim])) <= _INT32_MAX


def _dtype_for(dims: Iterable[Dim]) -> DType:
    """Shape arithmetic is int32, as in TFLite's own kernels, unless a number in it may need more."""
    return I32 if max(map(magnitude, dims)) <= _INT32_MAX else I64


def _compute(dim: Dim, dtype: DType) -> Tensor:
    if not isinstance(dim, Expr):
        return constant([dim], dtype)
    computed = current().computed
    if (dim, dtype) not in computed:
        terms = []
        for atoms, factor in dim.terms.items():
            factors = [_compute_atom(atom, dtype) for atom in atoms]
            factors += [constant([factor], dtype)] * (factor != 1 or not atoms)
            terms.append(functools.reduce(operator.mul, factors))
        computed[dim, dtype] = functools.reduce(operator.add, terms)
    return computed[dim, dtype]


def _compute_atom(atom: Atom, dtype: DType) -> Tensor:
    computed = current().computed
    # Each layer of a model may nest its size in the last one's, which is too deep for recursion.
    pending = [atom]
    while pending:
        nested = [arg for arg in pending[-1].args if isinstance(arg, Expr)]
        missing = [part for arg in nested for atoms in arg.terms for part in atoms if part not in computed]
        if missing:
            pending += missing
        elif (ready := pending.pop()) not in computed:
            computed[ready] = _evaluate(ready)
    if (atom, dtype) not in computed:
        computed[atom, dtype] = _core.cast(computed[atom], dtype)
    return computed[atom, dtype]


def _evaluate(atom: Atom) -> Tensor:
    if atom.kind == "size":
        return emit("Dim", [atom.args[0]], (1,), I32, data=(), axis=atom.args[1])
    if atom.kind == "value":
        source, position = atom.args
        return _core.reshape(source, [source.size])[position : position + 1]
    args = [_compute(arg, _dtype_for(atom.args)) for arg in atom.args]
    if atom.kind == "floordiv":
        top, bottom = args
        return (top if atom.nonnegative else top - top % bottom) / bottom
    if atom.kind == "broadcast":
        return functools.reduce(lambda a, b: _core.where(_core.equal(a, 1), b, a), args)
    return _core.elementwise({"min": "Min", "max": "Max"}[atom.kind], *args)
