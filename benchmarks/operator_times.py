"""Where the converter's files spend their time, by operator.

    python benchmarks/operator_times.py MODELS [NAME ...] [--open] [--top N]

MODELS holds a folder for each model, with model.onnx and test_data_set_0. LiteRT's Python wheel has no profiler, so
each operator is timed in a file of its own, on one thread and on the values that reach it in the model. The sum is not
the whole file's time: alone, an operator finds its weights in the cache, and XNNPACK cannot merge it with others.
A star marks operators that XNNPACK leaves to LiteRT's own kernels. Loops, branches and empty tensors are left out.
"""

import argparse
import collections
import copy
import time
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from versus_onnx2tf import read_inputs

from onnx2tf_converter import convert

NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
ROUNDS = 3


def fed(content, arrays, **options):
    interpreter = Interpreter(model_content=content, num_threads=1, **options)
    indices = [detail["index"] for detail in interpreter.get_input_details()]
    for index, array in zip(indices, arrays):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in zip(indices, arrays):
        interpreter.set_tensor(index, np.array(array, order="C"))
    interpreter.invoke()
    return interpreter


def least_milliseconds(interpreter):
    times = []
    for _ in range(ROUNDS):
        start = time.thread_time()
        interpreter.invoke()
        times.append(time.thread_time() - start)
    return 1e3 * min(times)


def alone(model, operator, values):
    """A file with this operator only, and the arrays that it takes."""
    graph, buffers, arrays = schema.SubGraphT(), [schema.BufferT()], []
    graph.tensors, graph.inputs = [], []

    def keep(index, is_input):
        tensor = copy.copy(model.subgraphs[0].tensors[index])
        stored = model.buffers[tensor.buffer]
        tensor.buffer = 0
        if stored.data is not None:
            tensor.buffer = len(buffers)
            buffers.append(stored)
        elif is_input:
            graph.inputs.append(len(graph.tensors))
            arrays.append(values.get_tensor(index))
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    single = copy.copy(operator)
    single.inputs = [index if index < 0 else keep(index, True) for index in operator.inputs]
    single.outputs = graph.outputs = [keep(index, False) for index in operator.outputs]
    single.opcodeIndex, graph.operators = 0, [single]
    small = schema.ModelT()
    small.version, small.subgraphs, small.buffers = model.version, [graph], buffers
    small.operatorCodes = [model.operatorCodes[operator.opcodeIndex]]
    builder = flatbuffers.Builder()
    builder.Finish(small.Pack(builder), b"TFL3")
    return bytes(builder.Output()), arrays


def operator_times(content, arrays):
    """The count and the milliseconds of each kind of operator, by its name and its operands' shapes."""
    model = schema.ModelT.InitFromPackedBuf(content)
    values = fed(content, arrays, experimental_preserve_all_tensors=True)
    shapes = {detail["index"]: tuple(map(int, detail["shape"])) for detail in values.get_tensor_details()}
    tensors, counts, timed = model.subgraphs[0].tensors, collections.Counter(), {}
    for operator in model.subgraphs[0].operators:
        name = NAMES[model.operatorCodes[operator.opcodeIndex].builtinCode]
        if name in ("WHILE", "IF") or any(0 in shapes[index] for index in operator.inputs if index >= 0):
            continue
        if name == "DEQUANTIZE" and model.buffers[tensors[operator.inputs[0]].buffer].data is not None:
            # XNNPACK widens weights once, as the file loads.
            tensors[operator.outputs[0]].buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(values.get_tensor(operator.outputs[0]).reshape(-1).view(np.uint8)))
            continue
        operands = " ".join(str(list(shapes[index])) for index in operator.inputs[:2])
        kind = name, f"{operands} -> {list(shapes[operator.outputs[0]])}"
        counts[kind] += 1
        if kind not in timed:
            interpreter = fed(*alone(model, operator, values))
            delegated = interpreter._get_ops_details()[-1]["op_name"] == "DELEGATE"
            timed[kind] = name + ("" if delegated else "*"), least_milliseconds(interpreter)
    return {(timed[kind][0], kind[1]): (count, count * timed[kind][1]) for kind, count in counts.items()}


def report(case, open_sizes, top):
    feeds = read_inputs(case)[0]
    shapes = None if open_sizes else {name: array.shape for name, array in feeds.items()}
    content = convert(case / "model.onnx", io_layout="channels_last", input_shapes=shapes).tflite
    arrays = [np.moveaxis(array, 1, -1) if array.ndim in (4, 5) else array for array in feeds.values()]
    kinds, by_name = operator_times(content, arrays), collections.Counter()
    for (name, _), (_, milliseconds) in kinds.items():
        by_name[name] += milliseconds
    print(f"{case.name}: {least_milliseconds(fed(content, arrays)):.2f} ms, and {by_name.total():.2f} ms one by one")
    print("  " + ", ".join(f"{name} {milliseconds:.2f}" for name, milliseconds in by_name.most_common(top)))
    for (name, operands), (count, milliseconds) in sorted(kinds.items(), key=lambda item: -item[1][1])[:top]:
        print(f"  {milliseconds:7.2f} ms in {count} x {name} {operands}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--open", action="store_true", help="leave dynamic sizes dynamic")
    parser.add_argument("--top", type=int, default=10, help="how many of the slowest to list")
    args = parser.parse_args()
    for name in args.names or sorted(file.parent.name for file in args.models.glob("*/model.onnx")):
        report(args.models / name, args.open, args.top)


if __name__ == "__main__":
    main()
