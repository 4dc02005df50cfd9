import json

import pytest

from pytest_onnx2tf._cli import main

FAULTY = """
import numpy as np
from onnx import helper, numpy_helper

from onnx2tf_converter import ConversionError, convert
from onnx2tf_converter._errors import InvalidModelError

def same(model):
    return model

def wrong_tanh(model):
    for node in model.graph.node:
        if node.op_type == "Tanh":
            node.op_type = "Sigmoid"
    return model

def several(model):
    for node in model.graph.node:
        if node.op_type == "Neg":
            raise KeyError(f"no kernel for {node.name!r} with {len(model.graph.node)} nodes")
        if node.op_type == "Erf":
            raise ConversionError("Erf is not supported", node=node.name, op_type="Erf")
    return wrong_tanh(model)

def counted(model):
    with open("nodes.txt", "a") as log:
        print(len(model.graph.node), file=log)
    return several(model)

def lists_all(model):
    if missing := sorted({node.op_type for node in model.graph.node} & {"Neg", "Erf"}):
        raise NotImplementedError(", ".join(missing))
    return model

def wrong_after_any_node(model):
    computed = {name for node in model.graph.node for name in node.output}
    for node in model.graph.node:
        if node.op_type == "Tanh" and node.input[0] in computed:
            node.op_type = "Sigmoid"
    return model

def wrong_on_large_values(model):
    for position, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Abs":
            limit = numpy_helper.from_array(np.float32(3), f"limit{position}")
            model.graph.initializer.append(limit)
            model.graph.node.insert(position, helper.make_node("Min", [node.input[0], limit.name], [f"cut{position}"]))
            model.graph.node[position + 1].input[0] = f"cut{position}"
    return model

def wrong_tflite(model, io_layout):
    return convert(wrong_tanh(model), io_layout=io_layout)

def calls_it_invalid(model):
    raise InvalidModelError("the shapes do not broadcast")

def refuses(model):
    raise ConversionError("not today")
"""


@pytest.fixture
def project(pytester):
    """A folder whose module `faulty` holds ONNX-to-ONNX converters with known faults."""
    pytester.makepyfile(faulty=FAULTY)
    pytester.syspathinsert()
    return pytester


@pytest.fixture
def fuzz(project):
    """Run a campaign in the project, and give its exit code and its JSON report."""

    def run(*arguments):
        code = main(["fuzz", "--json", "report.json", *arguments])
        return code, json.loads((project.path / "report.json").read_text())

    return run
