"""The one commutation law that every operator class is an instance of.

Each axis of a node's tensors carries a label, as in einsum. A node may run with its labels in any order that its law
allows. Every tensor then has its axes in the order of their labels; axes that share a label stay together, in order.
The node's parameters are rewritten to match. Labels are numbered so that the sorted order is the node as it stands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnx2tf_converter._graph import Perm, inverse

Labels: TypeAlias = Sequence[int]
Order: TypeAlias = tuple[int, ...]

# Costs. One transpose outweighs any number of elements and of reshapes, so sizes only break ties.
TRANSPOSE = 1 << 56
RESHAPE = 4


@dataclass(frozen=True)
class Law:
    size: int
    """The number of labels."""
    inputs: Sequence[Labels | None]
    """None, as for inputs past the end of the list, where the operand must stay as it is."""
    outputs: Sequence[Labels | None]
    rewrite: Callable[[Order], None] | None = None
    """Adapts the node, after its operands and the shapes of its results are permuted."""
    repair: Callable[[Order], Order] | None = None
    """The nearest allowed order, if not all are."""
    penalty: Callable[[Order], int] | None = None
    reshapes: bool = False
    """Whether the node can move axes of size 1 at no cost."""


def perm_of(labels: Labels, order: Order) -> Perm:
    """How a tensor with these labels is transposed when its node runs in `order`."""
    position = inverse(order)
    return tuple(sorted(range(len(labels)), key=[position[label] for label in labels].__getitem__))


def ending_with(last: Sequence[int]) -> Callable[[Order], Order]:
    """A `repair` that keeps some labels at the end, in whatever order they have."""
    return lambda order: tuple(sorted(order, key=last.__contains__))
