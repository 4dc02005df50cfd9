"""Small named models for the check's tests, and ways to spoil their TFLite files."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from converting import Graph, normal
from onnx2tf_converter import convert


def net(size=(6, 8), channels=4, dynamic=()):
    """Input `x0`; nodes `conv0`, `relu1`, `conv2`, `tanh3`, `conv4`; output `conv4_0`."""
    g = Graph()
    x = g.input(normal(1, channels, *size), dynamic)
    for layer, after in enumerate((g.Relu, g.Tanh, str)):
        weights = normal(channels, channels, 3, 3, seed=layer) / 6
        x = after(g.Conv(x, weights, normal(channels, seed=layer), pads=[1, 1, 1, 1]))
    return g.model(x)


def unary(op_type, data, **attributes):
    """A model of one node, named like `relu0`, and inputs for it."""
    g = Graph()
    return g.model(getattr(g, op_type)(g.input(data), **attributes)), g.feeds


class Editable:
    """A TFLite file as objects."""

    def __init__(self, data):
        self.model = schema.ModelT.InitFromPackedBuf(bytearray(data), 0)
        self.graph = self.model.subgraphs[0]

    @classmethod
    def of(cls, model, **options):
        return cls(convert(model, **options).tflite)

    def operators(self, name):
        code, codes = getattr(schema.BuiltinOperator, name), self.model.operatorCodes
        return [operator for operator in self.graph.operators if codes[operator.opcodeIndex].builtinCode == code]

    def constant(self, operator, position, dtype=np.float32):
        """A writable view of an operator's constant input."""
        tensor = self.graph.tensors[operator.inputs[position]]
        return self.model.buffers[tensor.buffer].data.view(dtype).reshape(tensor.shape)

    def scale_weights(self, convolution, factor=1.5):
        self.constant(self.operators("CONV_2D")[convolution], 1)[...] *= factor
        return self

    def foreign(self, *, names=True):
        """Drop what the bundled converter records, and optionally every name too."""
        self.model.metadata = None
        if not names:
            self.model.signatureDefs = None
            for index, tensor in enumerate(self.graph.tensors):
                tensor.name = f"t{index}"
        return self

    @property
    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def foreign(model, **options):
    """The model's file as another converter might have written it."""
    return Editable.of(model, **options).foreign().bytes
