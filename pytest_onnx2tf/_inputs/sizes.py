"""Sizes to try for the dimensions that a model leaves open."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.model import Declaration, Dimension

# Sizes for the first, the second and any further unknown dimension. They differ, so that swapped axes show, and
# divide by 32, as strided networks need. Models with a hidden constraint find theirs further down.
_IMAGE_SIZES = ((64, 96, 32), (48, 96, 32), (32, 64, 96), (224, 224, 224), (256, 256, 256))
_SEQUENCE_SIZES = ((24, 10, 6), (64, 32, 16), (512, 256, 128), (4096, 80, 40))
_EQUAL_SIZES = tuple((size,) * 3 for size in (32, 28, 8, 128, 640, 3, 2))
_MOST_ELEMENTS = 1 << 24
_MOST_RELATIONS = 16
_UNKNOWN_RANK: tuple[Dimension, ...] = (None, None)
_CACHE = re.compile(r"past|cache|(^|[\W_])kv", re.IGNORECASE)

Dims = Mapping[str, Sequence[Dimension]]
Shapes = dict[str, Shape]
Axis = tuple[str, int]
"""An input's name, and one of its axes."""


@dataclass(frozen=True)
class _Relation:
    """A guess that the size of an axis is the sum of those of two others, or a multiple of that of one."""

    target: Axis
    terms: tuple[Axis, ...]
    factor: float = 1


def shape_choices(specs: Mapping[str, Declaration], fixed: Mapping[str, Sequence[int]]) -> Iterator[list[Shapes]]:
    """Yield sets of input shapes to try in turn: each with a batch of 1, then other sizes if any are free.

    ``fixed`` holds sizes that are settled, with -1 for those that are not.
    """
    dims = _settled(specs, fixed)
    masks = list(_cache_masks(dims))
    spatial = not masks and any(len(sizes) >= 4 for sizes in dims.values())
    ladder = (*(_IMAGE_SIZES if spatial else _SEQUENCE_SIZES), *_EQUAL_SIZES)
    attempts = itertools.chain(
        [(ladder[0], False, masks)],
        ((sizes, False, []) for sizes in ladder),
        ((ladder[0], False, [relation]) for relation in itertools.islice(_guesses(dims), _MOST_RELATIONS)),
        # These come last, since a size of 1 broadcasts to any other, and so shows little.
        ((sizes, True, []) for sizes in ladder),
        [((1, 1, 1), False, [])],
    )
    seen: list[Shapes] = []
    for sizes, late_batch, relations in attempts:
        longer = [sizes[0], *(2 * size for size in sizes[1:])] if spatial else [size + size // 2 for size in sizes]
        choices: list[Shapes] = []
        for batch, each in ((1, sizes), (2, longer), (2, sizes), (1, longer)):
            shapes = _related(dims, _shapes(dims, batch, each, late_batch), relations)
            if shapes not in choices:
                choices.append(shapes)
        too_large = any(math.prod(shape) > _MOST_ELEMENTS for shape in choices[0].values())
        if not seen or (choices[0] not in seen and not too_large):
            seen.append(choices[0])
            yield choices


def _settled(specs: Mapping[str, Declaration], fixed: Mapping[str, Sequence[int]]) -> Dims:
    """The declared dimensions, with the fixed sizes put in, also wherever their symbols recur or are summed."""
    dims: dict[str, list[Dimension]] = {}
    symbols: dict[Dimension, int] = {}
    for name, spec in specs.items():
        sizes = fixed.get(name)
        dims[name] = list(spec.dims if spec.dims is not None else [None] * len(sizes or _UNKNOWN_RANK))
        for axis, (dim, size) in enumerate(zip(dims[name], sizes or ())):
            if size >= 0 and not isinstance(dim, int):
                dims[name][axis] = size
                symbols |= {dim: size} if dim else {}
    return {name: [symbols.get(dim) or _evaluated(dim, symbols) or dim for dim in dims[name]] for name in dims}


def _shapes(dims: Dims, batch: int, sizes: Sequence[int], late_batch: bool) -> Shapes:
    """With ``late_batch``, an unknown inner axis of a later input is the batch, as in a recurrent state."""
    leading = [declared[0] for declared in dims.values() if len(declared) > 1 and not isinstance(declared[0], int)]
    symbols: dict[Dimension, int] = {dim: batch for dim in leading if dim}
    shapes = {}
    for number, (name, declared) in enumerate(dims.items()):
        unused = itertools.chain(sizes, itertools.repeat(sizes[-1]))
        shape = []
        for axis, dim in enumerate(declared):
            if isinstance(dim, int):
                shape.append(dim)
                continue
            is_first = axis == 0 and (len(declared) > 1 or (bool(leading) and dim is None))
            is_inner = late_batch and number > 0 and axis < len(declared) - 1
            size = batch if is_first or is_inner else next(unused)
            shape.append(size if dim is None else symbols.setdefault(dim, size))
        shapes[name] = shape
    return {
        name: tuple(_evaluated(dim, symbols) or size for dim, size in zip(dims[name], shape))
        for name, shape in shapes.items()
    }


def _evaluated(dim: Dimension, symbols: Mapping[Dimension, int]) -> int | None:
    """The size of a dimension that the exporter wrote as a formula of others, such as ``past + 1``."""
    if not isinstance(dim, str) or not re.search(r"[-+*/]", dim):
        return None
    from onnx_ir import SymbolicDim  # Slow to import, and rarely needed.

    try:
        size = SymbolicDim(dim).evaluate({name: size for name, size in symbols.items() if isinstance(name, str)})
    except ValueError:
        return None
    return size if isinstance(size, int) and size > 0 else None


def _related(dims: Dims, shapes: Shapes, relations: Sequence[_Relation]) -> Shapes:
    changed = {name: list(shape) for name, shape in shapes.items()}
    for relation in relations:
        size = max(1, int(relation.factor * sum(shapes[name][axis] for name, axis in relation.terms)))
        symbol = dims[relation.target[0]][relation.target[1]]
        for name, axis in _open_axes(dims):
            if (name, axis) == relation.target or (symbol is not None and dims[name][axis] == symbol):
                changed[name][axis] = size
    return {name: tuple(shape) for name, shape in changed.items()}


def _open_axes(dims: Dims) -> list[Axis]:
    return [(name, axis) for name in dims for axis, dim in enumerate(dims[name]) if not isinstance(dim, int)]


def _cache_masks(dims: Dims) -> Iterator[_Relation]:
    """A decoder's mask covers its cache and its new tokens. Names suggest this, and the reference confirms it."""
    inner = [(name, axis) for name, axis in _open_axes(dims) if axis > 0]
    caches = [(name, axis) for name, axis in inner if _CACHE.search(name) and len(dims[name]) > 2]
    tokens = [name for name in dims if len(dims[name]) in (2, 3) and not _CACHE.search(name) and "mask" not in name]
    if not caches or not tokens:
        return
    terms = (caches[0], (tokens[0], 1))
    taken = {dims[name][axis] for name, axis in (*caches, *terms)} - {None}
    for name, axis in inner:
        is_decoders = "mask" in name.lower() and "encoder" not in name.lower()
        if is_decoders and axis == len(dims[name]) - 1 and dims[name][axis] not in taken:
            yield _Relation((name, axis), terms)


def _guesses(dims: Dims) -> Iterator[_Relation]:
    """Ways in which one open size may follow from the sizes of other inputs."""
    # One axis stands for all that share its symbol.
    inner = (axis for axis in _open_axes(dims) if axis[1] > 0 or len(dims[axis[0]]) == 1)
    distinct = list({dims[name][axis] or (name, axis): (name, axis) for name, axis in inner}.values())
    steps = [(name, 1) for name in dims if len(dims[name]) > 1 and isinstance(dims[name][1], int)][:1]
    for target in distinct:
        others = [axis for axis in distinct if axis[0] != target[0]]
        for terms in itertools.combinations([*others, *steps], 2):
            yield _Relation(target, terms)
    for factor in (2, 0.5):
        for source, target in itertools.combinations(distinct, 2):
            yield _Relation(target, (source,), factor)
