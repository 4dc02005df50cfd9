"""The quick readers and writers of FlatBuffer tables give what the generated ones do."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter import convert
from onnx2tf_converter._for_plugin import OperatorEntry, TensorEntry
from onnx2tf_fixtures import channels_last_conv
from pytest_onnx2tf._candidate.quick_tables import root


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder))
    return bytes(builder.Output())


def generated(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_reading(quantize):
    case = channels_last_conv(symbolic_batch=True)
    data = convert(case.model, quantize=quantize, calibration=[case.inputs] if quantize else None).tflite
    assert packed(schema.ModelT.InitFromObj(root(data))) == packed(generated(data))


def test_writing_keeps_the_rare_fields():
    model = generated(convert(channels_last_conv().model).tflite)
    graph = model.subgraphs[0]
    graph.tensors[0].isVariable, graph.operators[0].intermediates = True, np.int32([0, 1])
    expected = packed(model)
    for entries, kind in ((graph.tensors, TensorEntry), (graph.operators, OperatorEntry)):
        for entry in entries:
            entry.__class__ = kind
    assert packed(generated(packed(model))) == expected
