"""Trace a TensorFlow 1 graph again as a TensorFlow 2 function.

Variables take their values from the session. Branches (Switch to Merge), loops (Enter to Exit) and tensor arrays
become `tf.cond`, `tf.while_loop` and lists, so the translation has one form of each to read.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow.functions import STATE_HINT, copy_operator, origin
from onnx2tf_converter._from_tensorflow.loading.tensor_arrays import TensorArrays
from onnx2tf_converter._tf import tf

# The name of a predicate, and the value that it has.
Guard: TypeAlias = tuple[str, bool]

_SWITCHES, _MERGES = ("Switch", "RefSwitch"), ("Merge", "RefMerge")
_ENTERS, _EXITS = ("Enter", "RefEnter"), ("Exit", "RefExit")
_COPIES = ("Identity", "RefIdentity", "PlaceholderWithDefault")
_ASSIGNMENTS = ("Assign", "ResourceScatter", "ScatterAdd", "ScatterSub", "ScatterUpdate", "ScatterNdUpdate")


def upstream(last: Iterable[Any], cuts: Container[str] = ()) -> list[Any]:
    """These operators and what they depend on, short of the tensors `cuts`. Loops aside, each follows its inputs."""
    pending = [(op, False) for op in last]
    seen, ordered = set(), []
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            ordered.append(op)
        elif op not in seen:
            seen.add(op)
            before = [*(tensor.op for tensor in op.inputs if tensor.name not in cuts), *op.control_inputs]
            pending.append((op, True))
            for source in before:
                # The end of a loop's body waits until the rest is done.
                pending.insert(0 if source.type == "NextIteration" else len(pending), (source, False))
    return ordered


class Rebuilder:
    """Copies part of a session's graph, and owns the variables and the functions that the copy uses."""

    def __init__(self, session: Any, outputs: Sequence[Any]) -> None:
        from tensorflow.python.saved_model.function_deserialization import load_function_def_library

        self.session, self.outputs, self.arrays = session, outputs, TensorArrays()
        self.variables: dict[str, Any] = {}
        # This renames them. Functions of one name from two files would clash, and no public call avoids that.
        self._functions = load_function_def_library(session.graph.as_graph_def().library)
        self._guards: dict[Any, frozenset[Guard]] = {}
        for op in upstream(tensor.op for tensor in outputs):
            found = [self.guards(tensor) for tensor in op.inputs]
            if op.type in _MERGES and not _starts_loop(op):
                self._guards[op] = frozenset.intersection(*found)
            else:
                self._guards[op] = frozenset().union(*found, *(self._guards.get(x, ()) for x in op.control_inputs))

    def rebuild(self, fed: Mapping[str, Any]) -> list[Any]:
        """Compute the outputs in the function that is being traced, from its tensors for the old inputs' names."""
        scope = _Scope(self, None, fed)
        return [scope.value(tensor) for tensor in self.outputs]

    def copy(self, op: Any, inputs: Sequence[Any]) -> list[Any]:
        node_def = copy.deepcopy(op.node_def)
        for attribute in node_def.attr.values():
            for called in [attribute.func] if attribute.HasField("func") else attribute.list.func:
                function = self._functions[called.name]
                function.add_to_graph()
                called.name = function.name
        return copy_operator(node_def, inputs)

    def guards(self, tensor: Any) -> frozenset[Guard]:
        """The branches in which a tensor lies."""
        op = tensor.op
        outer = self._guards.get(op, frozenset())
        is_branch = op.type in _SWITCHES and op.inputs[1].op.type != "LoopCond"
        return outer | {_guard(tensor)} if is_branch else outer

    def stored(self, op: Any) -> Any:
        """The present value of a reference variable, or the handle of a new resource variable that has it."""
        tensor = op.outputs[0]
        if op.type == "VarHandleOp":
            with self.session.graph.as_default():
                tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=op.get_attr("dtype"))
        try:
            value = self.session.run(tensor)
        except tf.errors.OpError:
            raise ConversionError(
                "the file has no value for this variable", hint="Freeze the graph, or export a SavedModel."
            )._at(op.name, op.type) from None
        if op.type != "VarHandleOp":
            return tf.constant(value)
        # TensorFlow traces a second time when the first made variables, and then allows no more.
        if op.name not in self.variables:
            with tf.init_scope():
                self.variables[op.name] = tf.Variable(value)
        return self.variables[op.name].handle


def _guard(switched: Any) -> Guard:
    return origin(switched.op.inputs[1]).name, switched.value_index == 1


def _starts_loop(merge: Any) -> bool:
    return any(tensor.op.type == "NextIteration" for tensor in merge.inputs)


def _unstructured(op: Any) -> ConversionError:
    return ConversionError("it is no part of a whole tf.cond or tf.while_loop", node=op.name, op_type=op.type)


class _Scope:
    """The function, or a branch or a loop in it, with the new tensor for each old one."""

    def __init__(
        self, source: Rebuilder, outer: _Scope | None, values: Mapping[str, Any], guard: Guard | None = None
    ) -> None:
        self.source, self.outer, self.values, self.guard = source, outer, dict(values), guard
        self.graph = tf.compat.v1.get_default_graph()

    def value(self, wanted: Any) -> Any:
        pending = [wanted]
        with self.graph.as_default():
            while pending:
                tensor = pending[-1]
                if tensor.name in self.values:
                    pending.pop()
                elif missing := [x for x in self._operands(tensor.op) if x.name not in self.values]:
                    pending += missing
                else:
                    self._make(tensor)
        return self.values[wanted.name]

    def _operands(self, op: Any) -> Sequence[Any]:
        """What must be there first. Listing what a branch or a loop reads keeps the recursion shallow."""
        if op.type in _EXITS:
            return [variable.initial for variable in _loop_variables(op)]
        if op.type in _MERGES and not _starts_loop(op):
            return [self._predicate(op), *self._read_by_branches(op)]
        if op.type in (*_SWITCHES, *_MERGES, *_ENTERS) or _is_stored(op):
            return []
        return list(op.inputs)

    def _make(self, tensor: Any) -> None:
        op = tensor.op
        _refuse_assignments(op)
        if op.type in _SWITCHES:
            self.values[tensor.name] = self._outside(op, _guard(tensor)).value(op.inputs[0])
        elif op.type in _ENTERS:
            self.values[tensor.name] = self._outside(op, None).value(op.inputs[0])
        elif op.type in _MERGES:
            self.values[tensor.name] = self._branch(tensor)
        elif op.type in _EXITS:
            self._loop(op)
        elif _is_stored(op):
            self.values[tensor.name] = self.source.stored(op)
        else:
            for old, new in zip(op.outputs, self._copy(op, [self.values[x.name] for x in op.inputs])):
                self.values.setdefault(old.name, new)

    def _copy(self, op: Any, inputs: list[Any]) -> Sequence[Any]:
        if op.type == "Placeholder":
            raise ConversionError("the outputs need it, and it is not among the inputs", hint="")._at(op.name, op.type)
        if op.type in _COPIES:
            return inputs
        if op.type.startswith("TensorArray"):
            return self.source.arrays.as_list_operator(op, inputs)
        return self.source.copy(op, inputs)

    def _outside(self, op: Any, guard: Guard | None) -> _Scope:
        """The scope around the nearest branch with this guard, or with None around the nearest loop."""
        scope = self
        while scope.outer is not None:
            if scope.guard == guard:
                return scope.outer
            scope = scope.outer
        raise _unstructured(op)

    def _predicate(self, merge: Any) -> Any:
        if len(merge.inputs) == 2:
            first, second = map(self.source.guards, merge.inputs)
            for name, taken in sorted(first):
                if (name, not taken) in second:
                    return merge.graph.get_tensor_by_name(name)
        raise _unstructured(merge)

    def _read_by_branches(self, merge: Any) -> list[Any]:
        name = self._predicate(merge).name
        pending, seen, read = list(merge.inputs), set(), []
        while pending:
            tensor = pending.pop()
            if tensor.op.type in _SWITCHES and _guard(tensor)[0] == name:
                read.append(tensor.op.inputs[0])
            elif tensor.op not in seen and any(guard[0] == name for guard in self.source.guards(tensor)):
                seen.add(tensor.op)
                pending += tensor.op.inputs
        return read

    def _branch(self, merged: Any) -> Any:
        merge = merged.op
        predicate = self._predicate(merge)

        def branch(taken: bool) -> Any:
            guard = (predicate.name, taken)
            index = next(i for i, tensor in enumerate(merge.inputs) if guard in self.source.guards(tensor))
            if merged.value_index == 1:
                return tf.constant(index)
            return _Scope(self.source, self, {}, guard).value(merge.inputs[index])

        condition = self.values[predicate.name]
        # A branch that is never taken may well train the model.
        if (known := tf.get_static_value(condition)) is not None:
            return branch(bool(known))
        return tf.cond(condition, lambda: branch(True), lambda: branch(False))

    def _loop(self, exit_op: Any) -> None:
        variables = _loop_variables(exit_op)
        test = exit_op.inputs[0].op.inputs[1].op.inputs[0]

        def evaluate(wanted: Sequence[Any], *state: Any) -> list[Any]:
            values = {name: x for variable, x in zip(variables, state) for name in variable.names}
            scope = _Scope(self.source, self, values)
            return [scope.value(tensor) for tensor in wanted]

        body = functools.partial(evaluate, [variable.following for variable in variables])
        initial = [self.values[variable.initial.name] for variable in variables]
        final = tf.while_loop(lambda *state: evaluate([test], *state)[0], body, initial, _invariants(body, initial))
        for variable, x in zip(variables, final):
            self.values.update((op.outputs[0].name, x) for op in variable.switch.outputs[0].consumers())


class _LoopVariable:
    def __init__(self, switch: Any) -> None:
        merge = switch.inputs[0].op
        sources = {tensor.op.type.removeprefix("Ref"): tensor.op.inputs[0] for tensor in merge.inputs}
        self.switch, self.initial, self.following = switch, sources["Enter"], sources["NextIteration"]
        self.names = (merge.outputs[0].name, switch.outputs[1].name)
        """Of its tensors in the condition and in the body."""


def _loop_variables(exit_op: Any) -> list[_LoopVariable]:
    switches = (op for op in exit_op.inputs[0].op.inputs[1].consumers() if op.type in _SWITCHES)
    return [_LoopVariable(op) for op in sorted(switches, key=lambda op: op.name)]


def _invariants(body: Callable[..., list[Any]], initial: Sequence[Any]) -> list[Any]:
    """The shapes that hold in every iteration, which a TensorFlow 1 graph does not record."""
    shapes = [x.shape for x in initial]
    while True:
        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, initial)]
        results = tf.function(body, autograph=False).get_concrete_function(*specs).outputs
        relaxed = [shape.most_specific_compatible_shape(x.shape) for shape, x in zip(shapes, results)]
        if relaxed == shapes:
            return shapes
        shapes = relaxed


def _is_stored(op: Any) -> bool:
    """Whether it is a variable, or weights that were rounded to 8 bits to make the file smaller."""
    is_packed = op.type == "Dequantize" and all(tensor.op.type == "Const" for tensor in op.inputs)
    return is_packed or op.type in ("Variable", "VariableV2", "VarHandleOp")


def _refuse_assignments(op: Any) -> None:
    """Refuse an operator that assigns to a variable, or that waits for one that does."""
    pending, seen = [op], set()
    while pending:
        other = pending.pop()
        if other.type.startswith(_ASSIGNMENTS):
            raise ConversionError("it changes a variable, and ONNX models have no state", hint=STATE_HINT)._at(
                other.name, other.type
            )
        seen.add(other)
        pending += [control for control in other.control_inputs if control not in seen]
