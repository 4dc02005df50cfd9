"""Inject single faults into quantized and foreign files of real models, and see what the default check makes of them.

    python benchmarks/node_faults.py MODELS [NAME ...] [--quantize int8 | --files FOLDER] [--faults 10] [--seed 0]

MODELS holds folders in ONNX's backend-test layout. The file is the bundled converter's, or with --files another
converter's NAME_float32.tflite. A fault changes the weights, a bias, a scale, a zero point or an option of one
operator. It counts if it changes that operator's result on the stored input by 5% or more, as a whole or in one
channel, measured without the check's code. The right node is one that the operator was made from: by the file's record,
or in a foreign file by its weights. A bias or an activation may also be that of a node folded into it.
"""

import argparse
import collections
import itertools
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from case_folders import stored_inputs

from onnx2tf_converter import convert
from onnx2tf_converter._origins import read_origins
from pytest_onnx2tf import check_parity
from pytest_onnx2tf._source.graph import Graph, attribute, name_of

NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
DTYPES = {getattr(schema.TensorType, name.upper()): name for name in ("float32", "float16", "int8", "int32", "int64")}
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
FOLDED = {"Add", "Mul", "BatchNormalization", "Relu", "Clip"}


class Site:
    """One operator of an editable copy of a file."""

    def __init__(self, data, position):
        self.model = schema.ModelT.InitFromPackedBuf(data, 0)
        self.tensors = self.model.subgraphs[0].tensors
        self.operator = self.model.subgraphs[0].operators[position]

    def stored(self, slot):
        """The constant behind an input, also where the file widens it first."""
        if slot >= len(self.operator.inputs) or self.operator.inputs[slot] < 0:
            return None
        index = self.operator.inputs[slot]
        writers = (other for other in self.model.subgraphs[0].operators if index in other.outputs)
        writer = next(writers, None)
        tensor = self.tensors[index if writer is None else writer.inputs[0]]
        return tensor if self.model.buffers[tensor.buffer].data is not None and tensor.type in DTYPES else None

    def values(self, tensor):
        return self.model.buffers[tensor.buffer].data.view(DTYPES[tensor.type]).reshape(tensor.shape).copy()

    def rewrite(self, slot, change):
        tensor = self.stored(slot)
        if tensor is not None:
            values = self.values(tensor)
            changed = np.ascontiguousarray(change(values), values.dtype)
            tensor.buffer = len(self.model.buffers)  # Equal constants share a buffer.
            self.model.buffers.append(schema.BufferT(data=changed.ravel().view(np.uint8)))

    def rescale(self, tensor, change):
        if tensor is not None and tensor.quantization is not None and tensor.quantization.scale is not None:
            tensor.quantization.scale = change(np.array(tensor.quantization.scale))

    @property
    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def with_item(array, index, value):
    array[index] = value
    return array


def channel_axis(site):
    return 3 if NAMES[site.model.operatorCodes[site.operator.opcodeIndex].builtinCode] == "DEPTHWISE_CONV_2D" else 0


def by_channel(change):
    def fault(site, rng):
        axis = channel_axis(site)
        site.rewrite(1, lambda w: np.moveaxis(change(np.moveaxis(w, axis, 0), rng), 0, axis))

    return fault


def swap_two(rows, rng):
    pair = rng.integers(len(rows), size=2)
    return with_item(rows, pair, rows[pair[::-1]])


def flip_activation(site, rng):
    options = site.operator.builtinOptions
    options.fusedActivationFunction = 0 if options.fusedActivationFunction else schema.ActivationFunctionType.RELU


FAULTS = {
    "channel zeroed": by_channel(lambda rows, rng: with_item(rows, rng.integers(len(rows)), 0)),
    "channels swapped": by_channel(swap_two),
    "weights negated": lambda site, rng: site.rewrite(1, np.negative),
    "weights times 0.9": lambda site, rng: site.rewrite(1, lambda w: w * 0.9),
    "kernel flipped": lambda site, rng: site.rewrite(1, lambda w: np.flip(w, 1)),
    "input channel zeroed": lambda site, rng: site.rewrite(
        1, lambda w: with_item(w, (..., rng.integers(w.shape[-1])), 0)
    ),
    "bias dropped": lambda site, rng: site.rewrite(2, np.zeros_like),
    "bias rolled": lambda site, rng: site.rewrite(2, lambda b: np.roll(b, 1)),
    "activation changed": flip_activation,
    "one scale doubled": lambda site, rng: site.rescale(
        site.stored(1), lambda s: s * np.where(np.arange(len(s)) == rng.integers(len(s)), 2, 1).astype("f")
    ),
    "scales rolled": lambda site, rng: site.rescale(site.stored(1), lambda s: np.roll(s, 1)),
    "input scale doubled": lambda site, rng: site.rescale(site.tensors[site.operator.inputs[0]], lambda s: s * 2),
}


def result_of(data, sample, index):
    """One tensor's real values on the sample, or None if the file does not run."""
    try:
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        lite = Interpreter(
            model_content=data, experimental_op_resolver_type=plain, experimental_preserve_all_tensors=True
        )
        lite.allocate_tensors()
        for port, array in zip(lite.get_input_details(), sample.values()):
            array = sample.get(port["name"], array)
            array = array if array.shape == tuple(port["shape"]) else np.moveaxis(array, 1, -1)
            step, zero = port["quantization"]
            array = np.clip(np.rint(array / step) + zero, -128, 127) if step else array
            lite.set_tensor(port["index"], np.asarray(array, port["dtype"], order="C"))
        lite.invoke()
    except RuntimeError:
        return None
    step, zero = next(d for d in lite.get_tensor_details() if d["index"] == index)["quantization"]
    return (lite.get_tensor(index).astype("f") - zero) * (step or 1)


def matters(right, wrong):
    if wrong is None:
        return False
    error, signal = (np.square(array).reshape(-1, right.shape[-1]).sum(0) for array in (wrong - right, right))
    return error.sum() > 0.05**2 * signal.sum() or (error > 0.05**2 * np.maximum(signal, 16 * signal.mean())).any()


def first_channel(weights, axis):
    """The weights of one output channel, whatever their order and scale."""
    ordered = np.sort(np.abs(np.take(weights, 0, axis).astype(float)), None)
    return ordered / (np.linalg.norm(ordered) or 1)


def node_with_weights(graph, site):
    tensor = site.stored(1)
    if tensor is None:
        return None
    ours = first_channel(site.values(tensor), channel_axis(site))
    stored = graph.initializers | {n.output[0]: n.attribute[0].t for n in graph.nodes if n.op_type == "Constant"}
    found = []
    for node in graph.nodes:
        if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in stored:
            by_column = node.op_type != "Conv" and not attribute(node, "transB")
            theirs = first_channel(onnx.numpy_helper.to_array(stored[node.input[1]]), -1 if by_column else 0)
            found += [node] if theirs.shape == ours.shape and np.allclose(theirs, ours, atol=1e-4) else []
    return found[0] if len(found) == 1 else None


def right_nodes(graph, data, site, position):
    if origins := read_origins(data):
        node = next(node for node in graph.nodes if name_of(node) == origins.operators[position])
    else:
        node = node_with_weights(graph, site)
    while node is not None and node.op_type in FOLDED:
        node = graph.node_behind(next(name for name in node.input if name in graph.live))
    chain = [] if node is None else [node]
    while chain and len(readers := graph.consumers[chain[-1].output[0]]) == 1 and readers[0][0].op_type in FOLDED:
        chain.append(readers[0][0])
    return [name_of(node) for node in chain]


def faults(data, sample, graph, rng):
    whole = schema.ModelT.InitFromPackedBuf(data, 0)
    kinds = [NAMES[whole.operatorCodes[operator.opcodeIndex].builtinCode] for operator in whole.subgraphs[0].operators]
    positions = [position for position, kind in enumerate(kinds) if kind in WEIGHTED]
    while True:
        position, how = rng.choice(positions), rng.choice(list(FAULTS))
        site = Site(data, position)
        before, nodes = site.bytes, right_nodes(graph, data, site, position)
        FAULTS[how](site, rng)
        faulty, index = site.bytes, site.operator.outputs[0]
        if nodes and faulty != before and matters(result_of(data, sample, index), result_of(faulty, sample, index)):
            # Only a bias or an activation can have come from a node after the first.
            yield faulty, f"{kinds[position]} {how}", nodes if how.startswith(("bias", "activation")) else nodes[:1]


def campaign(case, args):
    sample, path = stored_inputs(case), case / "model.onnx"
    calibrated = args.quantize in ("int8", "int16")
    if args.files:
        data = (args.files / f"{case.name}_float32.tflite").read_bytes()
    else:
        shapes = {name: array.shape for name, array in sample.items()}
        calibration = [sample] if calibrated else None
        data = convert(path, input_shapes=shapes, quantize=args.quantize, calibration=calibration).tflite
    inputs = sample if calibrated else None
    counts = collections.Counter({"false alarms": int(not check_parity(path, tflite=data, inputs=inputs))})
    rng = np.random.default_rng([args.seed, *case.name.encode()])
    for faulty, description, nodes in itertools.islice(faults(data, sample, Graph(onnx.load(path)), rng), args.faults):
        record = check_parity(path, tflite=faulty, inputs=inputs)
        named = record.culprit in nodes
        counts.update(faults=1, caught=record.outcome == "mismatch", named=named)
        counts.update(misnamed=record.culprit is not None and not named)
        if not named:
            span = record.diagnosis.span[:6] if record.diagnosis else ()
            print(f"  {case.name}: {description} in {nodes}: {record.outcome}, {record.culprit}, {span}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=["ppocr_cls", "mobilenetv3", "resnet18", "ppocr_rec"])
    parser.add_argument("--quantize")
    parser.add_argument("--files", type=Path)
    parser.add_argument("--faults", type=int, default=10, help="for each model")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    total = collections.Counter()
    for name in args.names:
        counts = campaign(args.models / name, args)
        total.update(counts)
        print(f"{name}: {dict(counts)}", flush=True)
    print(f"in all: {dict(total)}")


if __name__ == "__main__":
    main()
