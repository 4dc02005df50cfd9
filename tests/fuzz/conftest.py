import pytest

FAULTY = """
from onnx2tf_converter import ConversionError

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

def lists_all(model):
    if missing := sorted({node.op_type for node in model.graph.node} & {"Neg", "Erf"}):
        raise NotImplementedError(", ".join(missing))
    return model

def refuses(model):
    raise ConversionError("not today")
"""


@pytest.fixture
def project(pytester):
    """A folder whose module `faulty` holds ONNX-to-ONNX converters with known faults."""
    pytester.makepyfile(faulty=FAULTY)
    pytester.syspathinsert()
    return pytester
