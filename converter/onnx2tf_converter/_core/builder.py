"""The graph under construction. Primitives add to the builder that is current, so lowerings need not pass it."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core, _graph, _limits
from onnx2tf_converter._core.dims import Atom, Dim, Expr, as_size, is_static
from onnx2tf_converter._core.tensor import F32, I32, I64, DType, Tensor, constant
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._graph import Array

_CURRENT: ContextVar[Builder] = ContextVar("builder")


class Support(Protocol):
    """What a target's kernel for a core operator gets right."""

    @property
    def dtypes(self) -> frozenset[DType]: ...
    @property
    def rank(self) -> int: ...


@dataclass(frozen=True)
class Target:
    """What the core graph must stay within."""

    kernels: Mapping[str, Support]
    max_rank: int | None = None
    grouped_conv: bool = True
    avoid: frozenset[str] = frozenset()
    """Operators of the target, by its own names, for which a primitive should pick another form if it has one."""
    gpu: bool = False
    """Whether to steer clear of the forms that LiteRT's GPU accelerator takes and gets wrong."""
    requantizes: bool = False
    """Whether the weights are to be rounded to integers. Lowerings then give a model's own as float constants."""
    integer_activations: DType | None = None
    """The dtype of the activations, if they are to be integers too. Lowerings then mark the model's own scales."""
    int32_indices: bool = False
    """Whether indices may be cut to int32 before they are checked, which the user allows by asking for int32 ports."""


class Builder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.graph = ir.Graph([], [], nodes=[])
        self.before: ir.Node | None = None
        """Where new nodes go: before this one, or else at the end of `graph`."""
        self.source: tuple[str, str] = ("", "")
        """The name and operator of the ONNX node that is being lowered."""
        self.notes: dict[str, None] = {}
        self.computed: ChainMap[object, Tensor] = ChainMap()
        """Run-time copies of symbolic sizes. A subgraph sees those of the graphs around it."""
        self.fold_budget = _limits.MAX_FOLDED_BYTES
        self.model_quantizes: set[str] = set()
        """What the model quantizes by itself: "weights", and activations by "static" or "dynamic" scales."""
        self.retraces = 0
        self.changing_axes: dict[object, set[tuple[int, int]]] = {}
        """For each loop that has been traced, the states and axes whose sizes its body changes."""
        self._symbols = itertools.count()
        self._nodes = 0

    @contextlib.contextmanager
    def active(self) -> Iterator[Builder]:
        token = _CURRENT.set(self)
        try:
            # Constants overflow and divide by zero as they would at run time.
            with np.errstate(all="ignore"):
                yield self
        finally:
            _CURRENT.reset(token)

    @contextlib.contextmanager
    def subgraph(self, graph: ir.Graph | None = None) -> Iterator[ir.Graph]:
        """Build a nested graph. It may read the tensors of enclosing graphs, but nothing outside may read its own."""
        outer = self.graph, self.before, self.computed
        self.graph = ir.Graph([], [], nodes=[]) if graph is None else graph
        self.before, self.computed = None, self.computed.new_child()
        try:
            yield self.graph
        finally:
            self.graph, self.before, self.computed = outer

    def count_node(self) -> None:
        self._nodes += 1
        check_node_count(self._nodes)

    def symbol(self, kind: str, tensor: Tensor, position: int, label: str = "") -> Expr:
        name = f"{label or kind}#{next(self._symbols)}"
        return Atom(kind, (tensor, position), kind == "size", name).dim()

    def runtime_tensor(self, shape: Sequence[Dim | None], dtype: DType, name: str | None = None) -> Tensor:
        """A tensor that awaits its producer. Each None in `shape` becomes a new symbol."""
        tensor = Tensor((), dtype)
        tensor.shape = tuple(
            self.symbol("size", tensor, axis, f"{name}[{axis}]" if name else "") if dim is None else as_size(dim)
            for axis, dim in enumerate(shape)
        )
        _check_shape(tensor.shape)
        sizes = [dim.name if isinstance(dim, Expr) else dim for dim in tensor.shape]
        tensor.value = _graph.new_value(sizes, _graph.ir_dtype(dtype), name)
        return tensor

    def add_node(
        self, op_type: str, inputs: Sequence[Tensor | None], outputs: Sequence[ir.Value], attributes: Mapping[str, Any]
    ) -> None:
        self.count_node()
        operands = [None if tensor is None else value_of(tensor) for tensor in inputs]
        attrs = [_graph.make_attr(name, value) for name, value in attributes.items()]
        node = ir.Node("", op_type, operands, attrs, outputs=outputs, name=self.source[0], doc_string=self.source[1])
        if self.before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self.before, node)

    def rewrite(self, node: ir.Node, expansion: Callable[..., Tensor]) -> None:
        """Replace a one-output node of a finished core graph by what `expansion` builds from its operands."""
        assert isinstance(node.graph, ir.Graph)
        with self.subgraph(node.graph):
            self.before, self.source = node, (node.name or "", node.doc_string or "")
            known: dict[object, Dim] = {}
            result = value_of(expansion(*(value and self.adopt(value, known) for value in node.inputs)))
        if result.producer() is not None and result not in node.inputs:
            result.shape = node.outputs[0].shape
        _graph.replace(node.outputs[0], result)
        _graph.remove(node)

    def adopt(self, value: ir.Value, known: dict[object, Dim]) -> Tensor:
        """A tensor for a value of the core graph. `known` has the symbol for each name of a size, and grows."""
        assert value.dtype is not None
        tensor = Tensor((), value.dtype.numpy(), _graph.const_of(value), value)
        tensor.shape = tuple(
            size if isinstance(size, int) else known.setdefault(size, self.symbol("size", tensor, axis))
            for axis, size in enumerate(_graph.shape_of(value))
        )
        return tensor


def current() -> Builder:
    return _CURRENT.get()


def note(text: str) -> None:
    """Tell the user of a way in which the file differs from the model, such as lower precision."""
    current().notes[text] = None


def rank_limit(op_type: str) -> int:
    target = current().target
    return min(target.kernels[op_type].rank, target.max_rank or _limits.MAX_RANK)


def guards_empty_sizes() -> bool:
    """Whether to spend operators on a dynamic size that turns out 0. They would cost accelerators and integers more."""
    target = current().target
    return not (target.gpu or target.requantizes)


def check_node_count(count: int) -> None:
    if count > _limits.MAX_NODES:
        raise ConversionError(
            f"the model expands to more than {_limits.MAX_NODES:,} nodes", hint="Split it into smaller models."
        )


def _check_shape(shape: Sequence[Dim]) -> None:
    fixed = [dim for dim in shape if not isinstance(dim, Expr)]
    if min(fixed, default=0) < 0:
        raise InvalidModelError(f"a tensor would have the shape {list(shape)}")
    if len(shape) > _limits.MAX_RANK or math.prod(filter(None, fixed)) > _limits.MAX_ELEMENTS:
        raise ConversionError(
            f"a tensor of shape {list(shape[: _limits.MAX_RANK + 1])} is past the limit of "
            f"{_limits.MAX_ELEMENTS:,} elements and {_limits.MAX_RANK} axes",
            hint="Use smaller sizes.",
        )


def reserve(shape: Sequence[int], itemsize: int = 8) -> None:
    """Account for a constant before it is computed. A lowering that builds a table with NumPy calls this first."""
    _check_shape(shape)
    builder = current()
    builder.fold_budget -= math.prod(shape) * itemsize
    if builder.fold_budget < 0:
        raise ConversionError(
            f"its constants would pass the limit of {_limits.MAX_FOLDED_BYTES >> 20} MB on folded data",
            hint="Use smaller sizes, or store the result as an initializer.",
        )


def fold(
    compute: Callable[..., Any], inputs: Sequence[Tensor], shape: Sequence[Dim], dtype: DType, *, symbolic: bool = False
) -> Tensor | None:
    """`compute` on the inputs' data, if that is known and the result is worth storing.

    With `symbolic`, `compute` also takes arrays of symbolic sizes, and may return None for them.
    """
    if 0 in shape and is_static(shape):
        _check_shape(shape)
        return constant(np.zeros(tuple(map(int, shape)), dtype))
    arrays = [tensor.data for tensor in inputs if (tensor.data if symbolic else tensor.const) is not None]
    if len(arrays) < len(inputs) or not is_static(shape):
        return None
    sizes = tuple(map(int, shape))
    _check_shape(sizes)
    stored = sum({id(array): array.nbytes for array in arrays if array is not None}.values())
    if math.prod(sizes) * dtype.itemsize > stored + _limits.MAX_FOLD_GROWTH:
        return None
    reserve(sizes, dtype.itemsize)
    result = compute(*arrays)
    if result is None:
        return None
    result = np.asarray(result)
    if result.dtype == np.float64 and any(array is not None and array.dtype == np.float64 for array in arrays):
        return Tensor(sizes, dtype, result if dtype == F32 else result.astype(dtype))
    return constant(result, dtype)


def value_of(tensor: Tensor) -> ir.Value:
    """The graph value behind a tensor. Constants and symbolic sizes get one only when a node needs it."""
    if tensor.value is not None:
        return tensor.value
    if (array := tensor.const) is None:
        return value_of(_core.compute_sizes(tensor))
    tensor.value = _graph.constant(_narrow(array) if array.dtype == np.float64 else array)
    return tensor.value


def _narrow(array: Array) -> Array:
    narrow = array.astype(F32)
    if np.any(np.isinf(narrow) & (np.abs(array) < np.finfo(np.float64).max)):
        raise ConversionError(
            "a float64 constant is beyond float32, and TFLite has no float64 arithmetic", hint="Rescale the model."
        )
    note("float64 arithmetic is done in float32: TFLite has no float64 kernels.")
    return narrow


def carrier(op_type: str, dtype: DType) -> DType | None:
    """The dtype in which the target runs an operator on `dtype` data: that one, or a wider one that holds it."""
    supported = current().target.kernels[op_type].dtypes
    if dtype in supported:
        return dtype
    return next((wide for wide in (I32, I64) if wide in supported and np.can_cast(dtype, wide)), None)


def emit_many(
    op_type: str,
    inputs: Sequence[Tensor | None],
    results: Sequence[tuple[Sequence[Dim | None], DType | None]],
    /,
    *,
    data: Sequence[int] = (0,),
    **attributes: Any,
) -> list[Tensor]:
    """Add a core node, given the shape and dtype of each result. A size of None is one that depends on the data.

    The operands at the positions `data` share one dtype, as do the results whose dtype is None. Where the kernel
    lacks that dtype they are widened, and those results narrowed again, which wraps as ONNX's integers do.
    """
    builder = current()
    operands = list(inputs)
    dtypes = {tensor.dtype for tensor in map(operands.__getitem__, data) if tensor is not None} or {F32}
    if len(dtypes) > 1:
        raise InvalidModelError(f"its operands mix {' and '.join(sorted(map(str, dtypes)))}")
    (dtype,) = dtypes
    wide = carrier(op_type, dtype) if data else dtype
    if wide is None:
        raise ConversionError(
            f"the target has no {op_type} kernel for {dtype}", hint="Cast the operands to float32 or int32 first."
        )
    for position in data:
        if (tensor := operands[position]) is not None:
            operands[position] = _core.cast(tensor, wide)
    outputs = [builder.runtime_tensor(shape, own or wide) for shape, own in results]
    builder.add_node(op_type, operands, [value_of(tensor) for tensor in outputs], attributes)
    return [tensor if own else _core.cast(tensor, dtype) for tensor, (_, own) in zip(outputs, results)]


def emit(
    op_type: str,
    inputs: Sequence[Tensor | None],
    shape: Sequence[Dim | None],
    dtype: DType | None = None,
    /,
    **attributes: Any,
) -> Tensor:
    """`emit_many` for a node with one result."""
    return emit_many(op_type, inputs, [(shape, dtype)], **attributes)[0]
