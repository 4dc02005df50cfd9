"""Inject single faults into converted real models, and see what the check makes of them with its default inputs.

    python benchmarks/injected_faults.py MODELS [NAME ...] [--faults 12] [--seed 0] [--bare | --before-folding]

MODELS holds folders in ONNX's backend-test layout. A fault changes one weight tensor, one axis or one option of one
operator. It counts if the file still runs and an output on the stored real inputs moves by more than 0.1% plus
1e-3 of its range, measured here without the check's code. The right node is the one that the converter recorded for
the operator, or for a fused bias or activation, a node fused into it. --bare drops that record from the file first.
--before-folding changes one constant of the ONNX model and converts that; only the node that reads it is then right.
"""

import argparse
import collections
import itertools
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from bare import ChildError, in_child
from case_folders import stored_inputs

from onnx2tf_converter import convert
from onnx2tf_converter._origins import read_origins
from pytest_onnx2tf import check_parity
from pytest_onnx2tf._source.graph import Graph, name_of

NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
MODELS = "resnet18 mobilenetv3 convnext_atto fastvit_mci0 ppocr_cls ppocr_det ppocr_rec magika minilm unet3d"

WEIGHT_FAULTS = {
    "scaled by 1.05": lambda w, rng: w * 1.05,
    "negated": lambda w, rng: -w,
    "zeroed": lambda w, rng: np.zeros_like(w),
    "noisy": lambda w, rng: w + rng.normal(0, 0.1 * np.abs(w).mean(), w.shape),
    "axes reversed": lambda w, rng: w.T.reshape(w.shape),
    "flipped": lambda w, rng: np.flip(w, int(np.argmax(w.shape))) if w.ndim else -w,
    "one slice zeroed": lambda w, rng: w * (np.arange(w.shape[-1]) != rng.integers(w.shape[-1])) if w.ndim else w * 0,
}
OPTION_FAULTS = {
    "fusedActivationFunction": lambda value: 0 if value else schema.ActivationFunctionType.RELU,
    "dilationHFactor": lambda value: value + 1,
    "filterWidth": lambda value: value + 1,
    "beta": lambda value: value * 1.5,
    "alpha": lambda value: value + 0.1,
    "axis": lambda value: value - 1,
    **dict.fromkeys(("approximate", "halfPixelCenters", "adjX", "adjY"), lambda value: not value),
}
# The input that holds axes, or pads by axis, and how to get it wrong.
AXIS_FAULTS = {
    "TRANSPOSE": lambda perm: np.concatenate([perm[:-3], perm[-3:][[1, 0, 2]]]) if len(perm) > 2 else perm[::-1],
    "PAD": lambda pads: np.stack([pads.sum(1), 0 * pads[:, 1]], 1),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX"), lambda axes: axes - 1),
}


def replace_constant(model, operator, position, change, dtype):
    """Give this operator alone a changed copy, since constants are shared."""
    tensors = model.subgraphs[0].tensors
    old = tensors[operator.inputs[position]]
    values = model.buffers[old.buffer].data.view(dtype).reshape(() if old.shape is None else old.shape)
    tensor, buffer = schema.TensorT(), schema.BufferT()
    vars(tensor).update(vars(old), buffer=len(model.buffers))
    buffer.data = np.frombuffer(np.asarray(change(values), dtype).tobytes(), np.uint8)
    operator.inputs = np.array(operator.inputs)
    operator.inputs[position] = len(tensors)
    tensors.append(tensor)
    model.buffers.append(buffer)


def sites(model):
    """Every place for a fault, by kind: (operator's index, input's position or option's name)."""
    found, graph = collections.defaultdict(list), model.subgraphs[0]
    for index, operator in enumerate(graph.operators):
        name = NAMES[model.operatorCodes[operator.opcodeIndex].builtinCode]
        for position, tensor in ((p, graph.tensors[t]) for p, t in enumerate(operator.inputs) if t >= 0):
            if model.buffers[tensor.buffer].data is None:
                continue
            if tensor.type == schema.TensorType.FLOAT32:
                found["weight"].append((index, position))
            elif position == 1 and name in AXIS_FAULTS:
                found["axis"].append((index, position))
        found["option"] += [(index, option) for option in OPTION_FAULTS if hasattr(operator.builtinOptions, option)]
    return {kind: places for kind, places in found.items() if places}


def inject(data, rng, bare):
    """A file with one fault, the operator's index, a description, and whether a fused node may be the one to blame."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    places = sites(model)
    kind = rng.choice([*places, "weight"])
    index, where = places[kind][rng.integers(len(places[kind]))]
    operator = model.subgraphs[0].operators[index]
    name = NAMES[model.operatorCodes[operator.opcodeIndex].builtinCode]
    if kind == "weight":
        how = rng.choice(list(WEIGHT_FAULTS))
        replace_constant(model, operator, where, lambda w: WEIGHT_FAULTS[how](w, rng), np.float32)
    elif kind == "axis":
        how = "axes"
        replace_constant(model, operator, where, AXIS_FAULTS[name], np.int32)
    else:
        how = "changed"
        setattr(operator.builtinOptions, where, OPTION_FAULTS[where](getattr(operator.builtinOptions, where)))
    fused = where in (3 if name == "TRANSPOSE_CONV" else 2, "fusedActivationFunction")
    if bare:
        model.metadata = None
    builder = flatbuffers.Builder(len(data) * 2)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output()), index, f"{name} {where} {how}", fused


def outputs(data, sample):
    """None if the file does not run."""
    try:
        return in_child(lambda: Interpreter(model_content=data, num_threads=1).get_signature_runner()(**sample))
    except ChildError:
        return None


def moved(right, wrong):
    close = lambda a, b: a.shape == b.shape and np.allclose(b, a, 1e-3, 1e-3 * np.abs(a).max())  # noqa: E731
    return wrong is not None and not all(close(right[name], wrong[name]) for name in right)


def faults_in_file(data, rng, bare):
    """Yield files, each with a description, the node at fault and whether one fused with it would do as well."""
    nodes = read_origins(data).operators
    while True:
        faulty, index, description, fused = inject(data, rng, bare)
        yield faulty, description, nodes[index], fused


def faults_in_model(path, shapes, rng):
    """The same, by converting a model with one wrong constant, so that the right node is known exactly."""
    model = onnx.load(path)
    graph = Graph(model)
    stored = graph.initializers | {n.output[0]: n.attribute[0].t for n in graph.nodes if n.op_type == "Constant"}
    owned = [
        (tensor, readers[0][0])
        for name, tensor in stored.items()
        if tensor.data_type == onnx.TensorProto.FLOAT and len(readers := graph.consumers[name]) == 1
        if readers[0][0].output[0] in graph.live and readers[0][0].op_type != "Resize"
    ]
    while True:
        tensor, node = owned[rng.integers(len(owned))]
        how, right = rng.choice(list(WEIGHT_FAULTS)), onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32(WEIGHT_FAULTS[how](right, rng)), tensor.name))
        with np.errstate(all="ignore"):
            faulty = convert(model, input_shapes=shapes).tflite
        tensor.CopyFrom(onnx.numpy_helper.from_array(right, tensor.name))
        yield faulty, f"{node.op_type} {tensor.name} {how}", name_of(node), False


def campaign(case, rng, args):
    sample, path = stored_inputs(case), case / "model.onnx"
    shapes = {name: array.shape for name, array in sample.items()}
    data = convert(path, input_shapes=shapes).tflite
    right = outputs(data, sample)
    counts = collections.Counter({"false alarms": int(not check_parity(path, tflite=data))})
    faults = faults_in_model(path, shapes, rng) if args.before_folding else faults_in_file(data, rng, args.bare)
    effective = (fault for fault in faults if moved(right, outputs(fault[0], sample)))
    for faulty, description, node, fused in itertools.islice(effective, args.faults):
        record = check_parity(path, tflite=faulty)
        span = record.diagnosis.span if record.diagnosis else ()
        named = record.culprit == node or (fused and node in span and record.culprit in span)
        counts.update(faults=1, caught=record.outcome == "mismatch", named=named, in_span=node in span)
        counts.update(misnamed=record.culprit is not None and not named)
        if not named:
            print(f"  {case.name}: {description} in {node}: {record.outcome}, {record.culprit}, {span[:6]}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS.split())
    parser.add_argument("--faults", type=int, default=12, help="for each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bare", action="store_true")
    parser.add_argument("--before-folding", action="store_true")
    args = parser.parse_args()
    total = collections.Counter()
    for name in args.names:
        counts = campaign(args.models / name, np.random.default_rng([args.seed, *name.encode()]), args)
        total.update(counts)
        print(f"{name}: {dict(counts)}", flush=True)
    print(f"in all: {dict(total)}")


if __name__ == "__main__":
    main()
