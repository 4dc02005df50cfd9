"""Plausible converter faults, injected from outside the converter's code.

A fault rewrites the ONNX model on its way in, or the TFLite file on its way out. Each acts only where a converter
with that fault would go wrong, so the generator has to reach the right operator, attribute and neighbours.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import Builder
from onnx import helper, numpy_helper

BINARY = ("Add", "Sub", "Mul", "Div")
POOLS = ("MaxPool", "AveragePool")
REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")


class Site:
    """One node of a model, with what a rewrite needs to read and edit it."""

    def __init__(self, model, node, shapes):
        self.graph, self.node, self.shapes = model.graph, node, shapes
        self.opset = model.opset_import[0].version

    def shape(self, index=0):
        return self.shapes.get(self.node.input[index], ())

    def producer(self, index=0):
        return next((node for node in self.graph.node if self.node.input[index] in node.output), None)

    def follows(self, *op_types, index=0):
        return getattr(self.producer(index), "op_type", None) in op_types

    def constant(self, index):
        name = self.node.input[index] if index < len(self.node.input) else ""
        return next((numpy_helper.to_array(t) for t in self.graph.initializer if t.name == name), None)

    def set_constant(self, index, array):
        name = f"{self.node.output[0]}_faulty{index}"
        self.graph.initializer.append(numpy_helper.from_array(np.array(array, order="C"), name))
        self.node.input[index] = name

    def _input_index(self, name):
        names = [formal.name for formal in onnx.defs.get_schema(self.node.op_type, self.opset).inputs]
        return names.index(name) if name in names else None

    def get(self, name, default=None):
        """Read a setting, whether this opset makes it an attribute or a constant input."""
        if (index := self._input_index(name)) is not None:
            return default if (value := self.constant(index)) is None else value.tolist()
        found = [helper.get_attribute_value(a) for a in self.node.attribute if a.name == name]
        return (found[0].decode() if isinstance(found[0], bytes) else found[0]) if found else default

    def set(self, name, value):
        if (index := self._input_index(name)) is not None:
            self.set_constant(index, np.array(value, self.constant(index).dtype))
        else:
            self.drop(name)
            self.node.attribute.append(helper.make_attribute(name, value))

    def drop(self, name):
        for attribute in [a for a in self.node.attribute if a.name == name]:
            self.node.attribute.remove(attribute)


@dataclass(frozen=True)
class Fault:
    name: str
    op_types: tuple[str, ...] = ()
    on_node: Callable[[Site], None] | None = None
    on_file: Callable[[schema.ModelT], None] | None = None
    costs_transposes: bool = False
    """The numbers stay right: only a budget of transposes can catch it."""

    def rewrite_model(self, model):
        """Return the model as the faulty converter understands it, or None if the fault plays no part."""
        if not any(node.op_type in self.op_types for node in model.graph.node):
            return None
        graph = onnx.shape_inference.infer_shapes(model).graph
        shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        for value in [*graph.input, *graph.value_info, *graph.output]:
            shapes[value.name] = tuple(dim.dim_value or None for dim in value.type.tensor_type.shape.dim)
        faulty = onnx.ModelProto.FromString(model.SerializeToString())
        for node in faulty.graph.node:
            if node.op_type in self.op_types:
                self.on_node(Site(faulty, node, shapes))
        if faulty == model:
            return None
        for output in faulty.graph.output:
            output.type.tensor_type.ClearField("shape")
        return faulty

    def rewrite_file(self, tflite):
        model = schema.ModelT.InitFromPackedBuf(bytearray(tflite), 0)
        self.on_file(model)
        builder = Builder(len(tflite))
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


FAULTS: dict[str, Fault] = {}


def fault(*op_types):
    def register(rewrite):
        FAULTS[rewrite.__name__] = Fault(rewrite.__name__, op_types, on_node=rewrite)
        return rewrite

    return register


def file_fault(costs_transposes=False):
    def register(rewrite):
        FAULTS[rewrite.__name__] = Fault(rewrite.__name__, on_file=rewrite, costs_transposes=costs_transposes)
        return rewrite

    return register


def ignored(attribute, *op_types):
    name = f"{op_types[0].lower()}_{attribute}_ignored"
    FAULTS[name] = Fault(name, op_types, on_node=lambda site: site.drop(attribute))


def axis_not_remapped(*op_types, setting="axis", default=None):
    """After a convolution the tensor is channels-last, and the operator still uses its channels-first axis."""

    def rewrite(site):
        rank, axes = len(site.shape()), site.get(setting, default)
        if site.follows("Conv") and axes is not None and rank:
            stored = [0, *range(2, rank), 1]
            site.set(setting, [stored[axis] for axis in axes] if isinstance(axes, list) else stored[axes])

    name = f"{op_types[0].lower()}_axis_not_remapped"
    FAULTS[name] = Fault(name, op_types, on_node=rewrite)


def channel_constant_on_last_axis(site, producer):
    for index in (0, 1):
        scale, rank = site.constant(index), len(site.shape(1 - index))
        if scale is not None and rank >= 3 and site.follows(producer, index=1 - index):
            shape = (1,) * (rank - scale.ndim) + scale.shape
            if shape[1] == scale.size > 1:
                site.set_constant(index, scale.reshape(-1))


# The faults behind the bundled suite.


@fault("Mul")
def channel_scale_broadcast_on_last_axis(site):
    channel_constant_on_last_axis(site, "Conv")


@fault("Mul")
def channel_scale_after_reshape_on_last_axis(site):
    channel_constant_on_last_axis(site, "Reshape")


@fault("PRelu")
def prelu_last_axis_slope_taken_per_channel(site):
    slope, shape = site.constant(1), site.shape()
    if slope is not None and slope.ndim == 1 and len(shape) >= 3 and shape[1] == slope.size:
        site.set_constant(1, slope.reshape(-1, *[1] * (len(shape) - 2)))


@fault("Conv")
def dilation_lost_under_stride(site):
    if max(site.get("strides", [1])) > 1:
        site.drop("dilations")


@fault("Split")
def split_axis_kept_when_transpose_moves(site):
    if site.follows("Transpose"):
        perm = [list(a.ints) for a in site.producer().attribute] or [list(range(len(site.shape())))[::-1]]
        site.set("axis", perm[0].index(site.get("axis", 0) % len(perm[0])))


@fault("Add")
def crash_on_scalar_bias_at_rank_5(site):
    for index in (0, 1):
        bias = site.constant(index)
        scalar = bias is not None and bias.ndim == 0
        if scalar and len(site.shape(1 - index)) == 5 and site.follows("Conv", "Transpose", index=1 - index):
            raise IndexError("tuple index out of range")


@file_fault(costs_transposes=True)
def needless_transpose_before_reshape(model):
    graph = model.subgraphs[0]
    for reshape in operators(model, "RESHAPE")[:1]:
        source = graph.tensors[reshape.inputs[0]]
        rank = 0 if source.shape is None else len(source.shape)
        if rank < 3:
            continue
        model.buffers.append(schema.BufferT(data=np.arange(rank, dtype=np.int32).view(np.uint8)))
        perm = schema.TensorT(shape=[rank], type=schema.TensorType.INT32, buffer=len(model.buffers) - 1, name="perm")
        copy = schema.TensorT(shape=source.shape, shapeSignature=source.shapeSignature, type=source.type, name="copy")
        copy.quantization = source.quantization
        graph.tensors += [perm, copy]
        code, last = schema.BuiltinOperator.TRANSPOSE, len(graph.tensors) - 1
        model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        transpose = schema.OperatorT(len(model.operatorCodes) - 1, [reshape.inputs[0], last - 1], [last])
        graph.operators.insert(graph.operators.index(reshape), transpose)
        reshape.inputs = [last, *reshape.inputs[1:]]


# Axes that were not remapped.

axis_not_remapped("Softmax", "LogSoftmax", default=-1)
axis_not_remapped("Concat")
axis_not_remapped("Split", default=0)
axis_not_remapped("Gather", default=0)
axis_not_remapped("ArgMax", "ArgMin", default=0)
axis_not_remapped(*REDUCTIONS, setting="axes")
axis_not_remapped("Slice", setting="axes")

# Ignored attributes.

ignored("alpha", "LeakyRelu")
ignored("alpha", "Elu")
ignored("beta", "HardSigmoid")
ignored("alpha", "Gemm")
ignored("beta", "Gemm")
ignored("ceil_mode", *POOLS)
ignored("count_include_pad", "AveragePool")
ignored("dilations", "MaxPool")
ignored("output_padding", "ConvTranspose")
ignored("epsilon", "BatchNormalization")
ignored("epsilon", "InstanceNormalization")
ignored("axis", "LayerNormalization")
ignored("mode", "DepthToSpace")
ignored("coordinate_transformation_mode", "Resize")
ignored("nearest_mode", "Resize")
ignored("exclusive", "CumSum")
ignored("keepdims", *REDUCTIONS)
ignored("largest", "TopK")

# Padding.


@fault("Conv")
def conv_pads_begin_and_end_swapped(site):
    if pads := site.get("pads"):
        site.set("pads", pads[len(pads) // 2 :] + pads[: len(pads) // 2])


@fault(*POOLS)
def pool_pads_read_as_pairs(site):
    if len(pads := site.get("pads", [])) == 4:
        site.set("pads", [pads[0], pads[2], pads[1], pads[3]])


@fault("Conv")
def same_lower_taken_as_same_upper(site):
    if site.get("auto_pad") == "SAME_LOWER":
        site.set("auto_pad", "SAME_UPPER")


@fault("Pad")
def reflect_padding_taken_as_edge(site):
    if site.get("mode") == "reflect":
        site.set("mode", "edge")


@fault("Pad")
def pad_value_taken_as_zero(site):
    site.drop("value")
    if site.constant(2) is not None:
        site.set_constant(2, np.zeros_like(site.constant(2)))


# Weights and operands.


@fault("Conv")
def conv_kernel_height_and_width_swapped(site):
    if (weights := site.constant(1)) is not None and weights.ndim == 4 and weights.shape[2] == weights.shape[3]:
        site.set_constant(1, weights.swapaxes(2, 3))


@fault("Conv")
def depthwise_multiplier_interleaved(site):
    weights, groups = site.constant(1), site.get("group", 1)
    if weights is not None and weights.shape[1] == 1 and 1 < groups < len(weights):
        site.set_constant(1, weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(0, 1).reshape(weights.shape))


@fault("Conv")
def grouped_conv_bias_dropped(site):
    if site.get("group", 1) > 1:
        del site.node.input[2:]


@fault("Conv")
def conv_strides_reversed(site):
    if strides := site.get("strides"):
        site.set("strides", strides[::-1])


@fault("ConvTranspose")
def transposed_conv_kernel_flipped(site):
    if (weights := site.constant(1)) is not None:
        site.set_constant(1, np.flip(weights, tuple(range(2, weights.ndim))))


@fault("Gemm")
def square_gemm_weights_not_transposed(site):
    if len(set(site.shape(1))) == 1:
        site.drop("transB")


@fault("Sub", "Div")
def constant_moved_to_the_right(site):
    if site.constant(0) is not None:
        site.node.input.reverse()


@fault(*BINARY)
def lower_rank_operand_aligned_left(site):
    constant, rank = site.constant(1), len(site.shape())
    if constant is not None and 0 < constant.ndim < rank:
        site.set_constant(1, constant.reshape(constant.shape + (1,) * (rank - constant.ndim)))


@fault("Transpose")
def permutation_inverted(site):
    if perm := site.get("perm"):
        site.set("perm", np.argsort(perm).tolist())


@fault("Transpose")
def two_transposes_taken_to_cancel(site):
    if site.follows("Transpose") and site.shape():
        site.node.input[0] = site.producer().input[0]
        site.set("perm", list(range(len(site.shape()))))


@fault("Concat")
def concat_inputs_deduplicated(site):
    site.node.input[:] = list(dict.fromkeys(site.node.input))


@fault("Gather")
def negative_indices_clamped(site):
    if (indices := site.constant(1)) is not None and indices.min(initial=0) < 0:
        site.set_constant(1, np.maximum(indices, 0))


@fault("Softmax")
def old_softmax_not_flattened(site):
    if site.opset < 13 and site.shape():
        site.set("axis", len(site.shape()) - 1)


@fault("Relu")
def activation_fused_into_shared_conv(site):
    if site.follows("Conv"):
        later = list(site.graph.node)[list(site.graph.node).index(site.node) + 1 :]
        for node in later:
            node.input[:] = [site.node.output[0] if name == site.node.input[0] else name for name in node.input]


@fault("Reshape")
def unknown_batch_frozen_to_one(site):
    target = site.get("shape")
    if site.shape()[:1] == (None,) and target and len(target) > 1 and target[0] in (0, -1):
        site.set("shape", [1, *target[1:-1], target[-1] if -1 in target[1:] else -1])


# Faults in the written file.


def operators(model, name):
    code = getattr(schema.BuiltinOperator, name)
    return [op for op in model.subgraphs[0].operators if model.operatorCodes[op.opcodeIndex].builtinCode == code]


@file_fault()
def fused_activation_lost(model):
    for operator in operators(model, "CONV_2D") + operators(model, "DEPTHWISE_CONV_2D"):
        operator.builtinOptions.fusedActivationFunction = schema.ActivationFunctionType.NONE


@file_fault()
def softmax_beta_left_at_zero(model):
    for operator in operators(model, "SOFTMAX"):
        operator.builtinOptions.beta = 0.0


@file_fault()
def mirror_padding_repeats_the_edge(model):
    for operator in operators(model, "MIRROR_PAD"):
        operator.builtinOptions.mode = schema.MirrorPadMode.SYMMETRIC


@file_fault()
def outputs_of_one_shape_swapped(model):
    graph = model.subgraphs[0]
    if len(graph.outputs) < 2:
        return
    first, second = (graph.tensors[index] for index in graph.outputs[:2])
    if first.type == second.type and np.array_equal(first.shape, second.shape):
        swap = {graph.outputs[0]: graph.outputs[1], graph.outputs[1]: graph.outputs[0]}
        for operator in graph.operators:
            operator.inputs = [swap.get(index, index) for index in operator.inputs]
            operator.outputs = [swap.get(index, index) for index in operator.outputs]
