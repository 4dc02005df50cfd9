"""Symbolic sizes: integer polynomials over run-time quantities, in a canonical form.

Equal expressions are equal sizes. Unequal ones may still be equal at run time, so `a != b` proves nothing.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, TypeAlias

from onnx2tf_converter._errors import ConversionError, InvalidModelError

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
_Terms: TypeAlias = "dict[tuple[Atom, ...], int]"

STATIC_HINT = "Fix the input sizes with input_shapes (--shape), or export the model with this value constant."
CONSTANT_HINT = "The values of an input decide it: export the model with this value constant."
_MAX_FACTORS = 512
# The size of an axis for which arithmetic on it is checked against int32.
_LARGE_SIZE = 2**24
_INT64_BOUND = 2**63


class Atom:
    """What a polynomial cannot express.

    `size` is an axis of a tensor and `value` an element of one: `args` are the tensor and the position.
    `floordiv`, `min`, `max` and `broadcast` have sizes as `args`.
    """

    __slots__ = ("args", "kind", "magnitude", "name", "nonnegative")

    def __init__(self, kind: str, args: tuple[Any, ...], nonnegative: bool, name: str | None = None) -> None:
        self.kind, self.args, self.nonnegative = kind, args, nonnegative
        name = name or f"{kind}({', '.join(map(str, args))})"
        # Names of nested atoms would otherwise double in length at each level.
        self.name = name if len(name) < 120 else f"{kind}#{hashlib.sha256(name.encode()).hexdigest()[:24]}"
        # Worked out once, here: atoms share their arguments, so a walk through them takes exponential time.
        self.magnitude: int = _LARGE_SIZE
        if kind == "value":
            self.magnitude = 2 ** (8 * args[0].dtype.itemsize)
        elif kind == "floordiv" and isinstance(args[1], int):
            self.magnitude = magnitude(args[0]) // abs(args[1]) + 1
        elif kind != "size":
            self.magnitude = max(map(magnitude, args))

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.name == other.name

    def __lt__(self, other: Atom) -> bool:
        return self.name < other.name

    def dim(self) -> Expr:
        return Expr({(self,): 1})


class Expr:
    """A size that is known only at run time. Code that needs a number from it refuses the model."""

    __slots__ = ("name", "nonnegative", "terms")

    def __init__(self, terms: _Terms, nonnegative: bool = False) -> None:
        if sum(map(len, terms)) > _MAX_FACTORS:
            raise ConversionError("the shape arithmetic is too deep to follow", hint=STATIC_HINT)
        self.terms = dict(sorted(terms.items()))
        self.nonnegative = nonnegative or all(
            factor > 0 and all(atom.nonnegative for atom in atoms) for atoms, factor in terms.items()
        )
        self.name = " + ".join(
            "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.name for atom in atoms])
            for atoms, factor in self.terms.items()
        )

    def __repr__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.name == other.name

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        terms = dict(self.terms)
        for atoms, factor in _terms(other).items():
            terms[atoms] = terms.get(atoms, 0) + factor
        return _from_terms(terms, self.nonnegative and is_nonnegative(other))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        terms: _Terms = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                atoms = tuple(sorted(left + right))
                terms[atoms] = terms.get(atoms, 0) + a * b
        return _from_terms(terms, self.nonnegative and is_nonnegative(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        rest = self - self // other * other
        return as_size(rest) if is_nonnegative(other) else rest

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def _refuse(self, *_: object) -> NoReturn:
        raise ConversionError(f"it needs a fixed size, and {self} is known only at run time", hint=STATIC_HINT)

    __index__ = __int__ = __float__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __truediv__ = __rtruediv__ = _refuse


def _terms(dim: Dim) -> _Terms:
    return dim.terms if isinstance(dim, Expr) else {(): int(dim)}


def _from_terms(terms: _Terms, nonnegative: bool = False) -> Dim:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Expr(terms, nonnegative) if any(terms) else terms.get((), 0)


def _sole_atom(dim: Dim, kind: str) -> Atom | None:
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        ((atoms, factor),) = dim.terms.items()
        if factor == 1 and len(atoms) == 1 and atoms[0].kind == kind:
            return atoms[0]
    return None


def _floordiv(top: Dim, bottom: Dim) -> Dim:
    if bottom == 0:
        raise InvalidModelError("a size is divided by zero")
    if top == bottom:
        return 1
    whole: _Terms = {}
    rest = _terms(top)
    if len(_terms(bottom)) == 1:
        ((divisors, divisor),) = _terms(bottom).items()
        rest = {}
        for atoms, factor in _terms(top).items():
            if factor % divisor == 0 and all(atoms.count(atom) >= divisors.count(atom) for atom in divisors):
                left = list(atoms)
                for atom in divisors:
                    left.remove(atom)
                whole[tuple(left)] = factor // divisor
            elif not atoms and not divisors:
                whole[()], rest[()] = divmod(factor, divisor)
            else:
                rest[atoms] = factor
    remainder = _from_terms(rest)
    quotient = _from_terms(whole)
    if remainder != 0 and not (isinstance(remainder, int) and isinstance(bottom, int)):
        nonnegative = is_nonnegative(remainder) and is_nonnegative(bottom)
        quotient += Atom("floordiv", (remainder, bottom), nonnegative).dim()
    return as_size(quotient) if is_nonnegative(top) and is_nonnegative(bottom) else quotient


def magnitude(dim: Dim) -> int:
    """How far from 0 it can be when the axes behind it are large."""
    terms = (abs(factor) * math.prod(atom.magnitude for atom in atoms) for atoms, factor in _terms(dim).items())
    return min(sum(terms), _INT64_BOUND)


def is_nonnegative(dim: Dim) -> bool:
    """True where that is certain."""
    return dim.nonnegative if isinstance(dim, Expr) else dim >= 0


def may_be_empty(size: Dim) -> bool:
    """Whether a size is symbolic, and not known to be positive."""
    return isinstance(size, Expr) and not is_nonnegative(size - 1)


def as_size(dim: Dim) -> Dim:
    """The same number, now known to be the size of an axis, and so not negative."""
    if isinstance(dim, Expr):
        return dim if dim.nonnegative else Expr(dim.terms, nonnegative=True)
    return int(dim)


def is_static(dims: Iterable[Dim]) -> bool:
    return not any(isinstance(dim, Expr) for dim in dims)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def ceil_div(top: Dim, bottom: Dim) -> Dim:
    return (top + (bottom - 1)) // bottom


def _at_most(a: Dim, b: Dim) -> bool:
    return is_nonnegative(b - a) or (isinstance(a, int) and a <= 0 and is_nonnegative(b))


def min_dim(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b) or _at_most(b, a):
        return a if _at_most(a, b) else b
    return Atom("min", tuple(sorted((a, b), key=str)), is_nonnegative(a) and is_nonnegative(b)).dim()


def max_dim(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b) or _at_most(b, a):
        return b if _at_most(a, b) else a
    return Atom("max", tuple(sorted((a, b), key=str)), is_nonnegative(a) or is_nonnegative(b)).dim()


def broadcast(*shapes: Sequence[Dim]) -> Shape:
    """The shape that NumPy-style broadcasting gives."""
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for axis in range(-rank, 0):
        found = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        fixed = [dim for dim in found if not isinstance(dim, Expr)]
        if len(fixed) > 1:
            raise InvalidModelError(f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
        if fixed or len(found) <= 1:
            result.append(next(iter(fixed or found), 1))
        else:
            # Any of them may be 1 at run time, so none of them is the result.
            parts = {part for dim in found for part in getattr(_sole_atom(dim, "broadcast"), "args", [dim])}
            result.append(Atom("broadcast", tuple(sorted(parts, key=str)), nonnegative=True).dim())
    return tuple(result)


def same_size(*dims: Dim) -> Dim:
    """The size of axes that the specification requires to be equal: a number, if any of them is one."""
    fixed = {dim for dim in dims if not isinstance(dim, Expr)}
    if len(fixed) > 1:
        raise InvalidModelError(f"the sizes {' and '.join(map(str, sorted(fixed)))} must be equal")
    return next(iter(fixed), dims[0])
