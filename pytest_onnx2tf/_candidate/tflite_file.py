"""Read the facts of a TFLite file without running it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ai_edge_litert import schema_py_generated as schema

from pytest_onnx2tf._candidate.precision import Storage, builtin_code, coarsest, tensor_precisions
from pytest_onnx2tf._candidate.quick_tables import root
from pytest_onnx2tf._record.record import FileFacts, FilePrecision, Port

_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def facts(data: bytes, precisions: Sequence[Storage] = ()) -> FileFacts:
    """Describe the file. A damaged one raises whatever reading it runs into.

    A caller that has its ``output_precisions`` can spare finding them again.
    """
    model = root(data)
    graphs = [model.Subgraphs(index) for index in range(model.SubgraphsLength())]
    names = operator_names(model)
    operators = Counter(names[g.Operators(i).OpcodeIndex()] for g in graphs for i in range(g.OperatorsLength()))
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    custom = sorted({name for name, code in zip(names, codes) if _is_custom(code)} & operators.keys())
    tensors = [graph.Tensors(index) for graph in graphs for index in range(graph.TensorsLength())]
    widest = max(tensors, key=lambda tensor: tensor.ShapeLength())
    inputs, outputs = io_indices(model)
    storage = coarsest(precisions or output_precisions(data))
    return FileFacts(
        size=len(data),
        inputs=tuple(_port(tensors[index]) for index in inputs),
        outputs=tuple(_port(tensors[index]) for index in outputs),
        operators=dict(sorted(operators.items())),
        custom_ops=tuple(name for name in custom if not name.startswith("Flex")),
        flex_ops=tuple(name for name in custom if name.startswith("Flex")),
        max_rank=widest.ShapeLength(),
        max_rank_tensor=text(widest.Name()),
        precision=_file_precision(storage),
    )


def _file_precision(storage: Storage) -> FilePrecision:
    """The record's names are those of ``convert(quantize=...)``."""
    match storage:
        case "float16_arithmetic":
            return "float16"
        case "int8_weights":
            return "dynamic_int8"
        case "int4_weights":
            return "dynamic_int4"
    return storage


def output_precisions(data: bytes) -> list[Storage]:
    """In the file's order."""
    found = tensor_precisions(data)
    return [found[index] for index in io_indices(root(data))[1]]


def io_indices(model: Any) -> tuple[list[int], list[int]]:
    """The tensors that are the inputs and the outputs, in the file's order."""
    graph = model.Subgraphs(0)
    inputs = [graph.Inputs(index) for index in range(graph.InputsLength())]
    return inputs, [graph.Outputs(index) for index in range(graph.OutputsLength())]


def signature_names(data: bytes) -> tuple[list[str | None], list[str | None]]:
    """What the main graph's signature calls each input and each output."""
    model = root(data)
    inputs, outputs = io_indices(model)
    signatures = (model.SignatureDefs(index) for index in range(model.SignatureDefsLength()))
    signature = next((s for s in signatures if s.SubgraphIndex() == 0), None)
    if signature is None:
        return [None] * len(inputs), [None] * len(outputs)
    return (
        list(_names_of(inputs, [signature.Inputs(index) for index in range(signature.InputsLength())])),
        list(_names_of(outputs, [signature.Outputs(index) for index in range(signature.OutputsLength())])),
    )


def _names_of(tensors: list[int], entries: list[Any]) -> Iterator[str | None]:
    unused = [(entry.TensorIndex(), text(entry.Name())) for entry in entries]
    for tensor in tensors:  # One tensor may be several outputs, each under a name of its own.
        found = next((position for position, (index, _) in enumerate(unused) if index == tensor), None)
        yield None if found is None else unused.pop(found)[1]


def quantized_at_once(data: bytes) -> dict[int, Port]:
    """By position, the float inputs that only QUANTIZE reads, each as the tensor that it becomes."""
    model = root(data)
    graph, inputs = model.Subgraphs(0), io_indices(model)[0]
    kinds = operator_names(model)
    if "QUANTIZE" not in kinds:
        return {}
    readers: dict[int, list[Any]] = {index: [] for index in inputs}
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        for index in set(map(operator.Inputs, range(operator.InputsLength()))) & readers.keys():
            readers[index].append(operator)
    return {
        position: _port(graph.Tensors(readers[index][0].Outputs(0)))
        for position, index in enumerate(inputs)
        if [kinds[operator.OpcodeIndex()] for operator in readers[index]] == ["QUANTIZE"]
    }


def operator_outputs(data: bytes) -> list[list[int]]:
    """The tensors that each operator of the main graph writes."""
    graph = root(data).Subgraphs(0)
    operators = (graph.Operators(index) for index in range(graph.OperatorsLength()))
    return [[operator.Outputs(index) for index in range(operator.OutputsLength())] for operator in operators]


def ports(data: bytes, tensors: Iterable[int]) -> list[Port]:
    """Describe these tensors of the main graph."""
    graph = root(data).Subgraphs(0)
    return [_port(graph.Tensors(index)) for index in tensors]


def has_state(data: bytes) -> bool:
    """Whether a run may depend on the runs before it."""
    model = root(data)
    graph = model.Subgraphs(0)
    variables = (graph.Tensors(index).IsVariable() for index in range(graph.TensorsLength()))
    return "ASSIGN_VARIABLE" in operator_names(model) or any(variables)


def operator_names(model: Any) -> list[str]:
    """By opcode index. A custom operator goes by its own name."""
    return [_operator_name(model.OperatorCodes(index)) for index in range(model.OperatorCodesLength())]


class NamedOperator(NamedTuple):
    name: str
    output: str
    """The name of the first tensor that it writes, if any."""


def named_operators(data: bytes) -> list[list[NamedOperator]]:
    """The operators of each subgraph."""
    model = root(data)
    names = operator_names(model)

    def named(graph: Any, operator: Any) -> NamedOperator:
        output = text(graph.Tensors(operator.Outputs(0)).Name()) if operator.OutputsLength() else ""
        return NamedOperator(names[operator.OpcodeIndex()], output)

    graphs = map(model.Subgraphs, range(model.SubgraphsLength()))
    return [[named(graph, graph.Operators(index)) for index in range(graph.OperatorsLength())] for graph in graphs]


def dtype_name(tensor: Any) -> str:
    return _DTYPE_NAMES[tensor.Type()]


def _operator_name(code: Any) -> str:
    number = builtin_code(code)
    return text(code.CustomCode()) if _is_custom(code) else _OPERATOR_NAMES.get(number, f"BUILTIN_{number}")


def _is_custom(code: Any) -> bool:
    return builtin_code(code) == schema.BuiltinOperator.CUSTOM


def _scales(tensor: Any) -> int:
    quantization = tensor.Quantization()
    return 0 if quantization is None else quantization.ScaleLength()


def _port(tensor: Any) -> Port:
    shape = tuple(tensor.ShapeSignature(axis) for axis in range(tensor.ShapeSignatureLength())) or tuple(
        tensor.Shape(axis) for axis in range(tensor.ShapeLength())
    )
    name, dtype = text(tensor.Name()), dtype_name(tensor)
    if "int" not in dtype or _scales(tensor) != 1 or not tensor.Quantization().Scale(0):
        return Port(name, shape, dtype)
    quantization = tensor.Quantization()
    zero_point = quantization.ZeroPoint(0) if quantization.ZeroPointLength() else 0
    return Port(name, shape, dtype, scale=quantization.Scale(0), zero_point=zero_point)
