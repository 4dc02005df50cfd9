"""How the time of `convert` and `optimize` grows from 2,000 to 20,000 nodes: python benchmarks/scaling.py"""

import gc
import random
import time
from statistics import mean, median

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnx2tf_converter import convert, optimize


def residual_blocks(add, x, rng):
    weights = np.random.default_rng(rng.getrandbits(32)).standard_normal((4, 4, 1, 1), np.float32)
    return add("Add", x, add("Relu", add("Mul", add("Conv", x, weights), weights[0])))


def transposes_that_cancel(add, x, rng):
    return add("Tanh", add("Transpose", x, perm=rng.sample(range(4), 4)))


def transposes_that_conflict(add, x, rng):
    return add("Add", x, add("Tanh", add("Transpose", x, perm=[0, *rng.sample(range(1, 4), 3)])))


def build(block, size):
    nodes, constants, rng = [], [], random.Random(0)

    def add(op_type, *operands, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                constants.append(numpy_helper.from_array(operand, f"c{len(constants)}"))
            names.append(operand if isinstance(operand, str) else constants[-1].name)
        nodes.append(helper.make_node(op_type, names, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    value = "x"
    while len(nodes) < size:
        value = block(add, value, rng)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 4, 4, 4])
    y = helper.make_tensor_value_info(value, TensorProto.FLOAT, [None] * 4)
    graph = helper.make_graph(nodes, "scaling", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def seconds(function, model):
    gc.collect()
    start = time.process_time()
    function(model)
    return time.process_time() - start


def main():
    for block in (residual_blocks, transposes_that_cancel, transposes_that_conflict):
        small, large = build(block, 2_000), build(block, 20_000)
        for function in (convert, optimize):
            # In turns, so that both sizes meet the same noise.
            rounds = [(mean(seconds(function, small) for _ in range(5)), seconds(function, large)) for _ in range(3)]
            before, after = map(median, zip(*rounds))
            print(f"{block.__name__}, {function.__name__}: {before:.2f} s to {after:.1f} s, {after / before:.1f} times")


if __name__ == "__main__":
    main()
