"""Einsum, as diagonals, sums and matrix products."""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError

# A letter, or the place of an axis among those of the ellipsis, counted from the end.
_Label = str | int

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@dataclass(frozen=True)
class _Term:
    tensor: Tensor
    labels: Sequence[_Label]

    def size(self, label: _Label) -> c.Dim:
        return self.tensor.shape[self.labels.index(label)] if label in self.labels else 1

    def grouped(self, groups: Sequence[Sequence[_Label]]) -> Tensor:
        """The tensor with one axis for each group of labels. A label that it lacks has size 1."""
        perm = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        return c.reshape(c.transpose(self.tensor, perm), [c.product(map(self.size, group)) for group in groups])

    def stretched(self, other: _Term, labels: Collection[_Label]) -> _Term:
        """The term with `other`'s size for those of the labels whose own size may turn out to be 1."""
        sizes = [other.size(label) if label in labels else 1 for label in self.labels]
        return _Term(c.expand(self.tensor, sizes), self.labels)

    def summed(self, kept: Collection[_Label]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(c.reduce_sum(self.tensor, axes, keepdims=False), [label for label in self.labels if label in kept])


def Einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parse(equation.replace(" ", ""), [x.rank for x in operands])
    result, *waiting = (_diagonals(_Term(x, labels)) for x, labels in zip(operands, inputs))
    while waiting:
        # The operand with the most labels in common keeps the product small.
        shared = [len(set(term.labels).intersection(result.labels)) for term in waiting]
        other = waiting.pop(shared.index(max(shared)))
        result = _contract(result, other, [*output, *(label for term in waiting for label in term.labels)])
    return result.summed(output).grouped([[label] for label in output])


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[_Label]], list[_Label]]:
    """The labels of each operand's axes, and of the result's."""
    invalid = InvalidModelError(f"the equation {equation!r} does not fit operands of ranks {list(ranks)}")

    def labels(term: str, unnamed: int) -> list[_Label]:
        if (match := _TERM.fullmatch(term)) is None:
            raise invalid
        return [*match[1], *range(-unnamed if match[2] else 0, 0), *match[3]]

    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    inputs = [labels(term, rank - len(term.replace("...", ""))) for term, rank in zip(terms, ranks)]
    counts = collections.Counter(label for term in inputs for label in term)
    if not arrow:
        right = "..." + "".join(sorted(label for label in counts if isinstance(label, str) and counts[label] == 1))
    output = labels(right, sum(isinstance(label, int) for label in counts))
    if len(terms) != len(ranks) or list(map(len, inputs)) != ranks or len(counts.keys() & output) != len(output):
        raise invalid
    return inputs, output


def _diagonals(term: _Term) -> _Term:
    """The same term with each label once."""
    for label in term.labels:
        while term.labels.count(label) > 1:
            first, second = [axis for axis, own in enumerate(term.labels) if own == label][:2]
            shape = term.tensor.shape
            size = c.same_size(shape[first], shape[second])
            paired = c.move_axis(term.tensor, second, first + 1)
            merged = c.reshape(paired, [*shape[:first], size * size, *paired.shape[first + 2 :]])
            diagonal = c.gather(merged, c.arange(size) * (size + 1), first)
            term = _Term(diagonal, [*term.labels[:second], *term.labels[second + 1 :]])
    return term


def _contract(a: _Term, b: _Term, wanted: Sequence[_Label]) -> _Term:
    """The product of two terms, summed over the labels that are not wanted."""
    # Where one side has a single entry, the sum is the other side's alone.
    inner = [label for label in a.labels if label not in wanted and 1 not in (a.size(label), b.size(label))]
    a, b = a.summed([*wanted, *inner]), b.summed([*wanted, *inner])
    labels = [label for label in dict.fromkeys(wanted) if label in a.labels or label in b.labels]
    if not inner:
        axes = [[label] for label in labels]
        return _Term(a.grouped(axes) * b.grouped(axes), labels)
    a, b = a.stretched(b, inner), b.stretched(a, inner)
    batch = [label for label in labels if label in a.labels and label in b.labels]
    free = [label for label in labels if label not in batch]
    # Weights go on the right, as in a dense layer. Otherwise the order that is wanted saves a transpose.
    if b.tensor.const is None and (a.tensor.const is not None or (free and free[0] in b.labels)):
        a, b = b, a
    rows, columns = ([label for label in free if label in term.labels] for term in (a, b))
    axes = [[label] for label in batch]
    product = a.grouped([*axes, rows, inner]) @ b.grouped([*axes, inner, columns])
    shape = [*product.shape[:-2], *map(a.size, rows), *map(b.size, columns)]
    return _Term(c.reshape(product, shape), [*batch, *rows, *columns])
