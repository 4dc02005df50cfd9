"""A core graph as a TFLite file: the interface, the signature and the record of origins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter._core import Target, note
from onnx2tf_converter._lower.model import CoreModel
from onnx2tf_converter._origins import METADATA_NAME, Origins
from onnx2tf_converter._tflite import versions
from onnx2tf_converter._tflite.flatbuffer import serialize
from onnx2tf_converter._tflite.kernels import KERNELS
from onnx2tf_converter._tflite.writer import ModelWriter

_SCHEMA_VERSION = 3


def write_tflite(core: CoreModel, target: Target) -> tuple[bytes, Counter[str]]:
    """The file, and how many of each operator it has."""
    writer = ModelWriter(KERNELS, target, core.half_weights)
    writer.names.update(core.input_names, core.output_names)
    # An output may be listed twice, or be an input. A name stands for one tensor either way.
    made = {name: value for name, value in zip(core.output_names, core.graph.outputs) if name not in core.input_names}
    writer.add_subgraph(core.graph, core.graph.inputs, list(made.values()))
    main = writer.subgraphs[0]
    indices = dict(zip((*core.input_names, *made), (*main.table.inputs, *main.table.outputs)))
    main.table.outputs = [indices[name] for name in core.output_names]
    tensors: dict[int, tuple[str, tuple[int, ...]]] = dict(main.origins)
    for name, index in indices.items():
        main.table.tensors[index].name = name
        tensors[index] = (name, core.layouts[name])

    signature = schema.SignatureDefT()
    signature.signatureKey = "serving_default"
    signature.inputs = _tensor_maps(core.input_names, indices)
    signature.outputs = _tensor_maps(core.output_names, indices)
    origins = Origins(core.layouts, tensors, [(node and node.name) or "" for _, node in main.operators])
    metadata = [
        _metadata(writer, METADATA_NAME, origins.to_bytes()),
        _metadata(writer, versions.METADATA_NAME, _oldest_runtime(writer)),
    ]

    model = schema.ModelT()
    model.version, model.description = _SCHEMA_VERSION, "pytest-onnx2tf"
    model.operatorCodes = writer.operator_codes()
    model.subgraphs = [subgraph.table for subgraph in writer.subgraphs]
    model.signatureDefs, model.metadata = [signature], metadata
    if target.gpu:
        _note_gpu_obstacles([tensor for subgraph in model.subgraphs for tensor in subgraph.tensors])
    counts = Counter(name for subgraph in writer.subgraphs for name, _ in subgraph.operators)
    return serialize(model, writer.weights), counts


def _metadata(writer: ModelWriter, name: str, data: bytes) -> Any:
    entry = schema.MetadataT()
    entry.name, entry.buffer = name, writer.buffer(np.frombuffer(data, np.uint8))
    return entry


def _oldest_runtime(writer: ModelWriter) -> bytes:
    """As TensorFlow's converter writes it: such as "2.14.0", in 16 bytes."""
    releases = filter(None, (versions.oldest_release(*code) for code in writer.opcodes))
    major, minor = max(releases, default=(1, 5))
    return f"{major}.{minor}.0".encode().ljust(16, b"\0")


def _note_gpu_obstacles(tensors: Sequence[Any]) -> None:
    """Not errors, as an app can still run most of such a file on the GPU."""
    if wide := [tensor.name for tensor in tensors if tensor.type == schema.TensorType.INT64]:
        note(f"The GPU accelerator takes no int64, so the operators around {wide[0]!r} will need the CPU.")
    if any(tensor.shapeSignature for tensor in tensors):
        note("The GPU accelerator needs fixed sizes: set them with input_shapes (--shape), or before compiling.")


def count_operators(tflite: bytes) -> Counter[str]:
    model = schema.Model.GetRootAs(tflite)
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    codes = list(map(model.OperatorCodes, range(model.OperatorCodesLength())))
    return Counter(
        names[codes[subgraph.Operators(index).OpcodeIndex()].BuiltinCode()]
        for subgraph in map(model.Subgraphs, range(model.SubgraphsLength()))
        for index in range(subgraph.OperatorsLength())
    )


def _tensor_maps(names: Sequence[str], indices: dict[str, int]) -> list[Any]:
    entries = []
    for name in dict.fromkeys(names):
        entry = schema.TensorMapT()
        entry.name, entry.tensorIndex = name, indices[name]
        entries.append(entry)
    return entries
