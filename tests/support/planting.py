"""Faults for the node-by-node check to find: the file of a model that is slightly wrong.

A case is a function `build(g, wrong)`. It adds nodes to the `Graph` and returns the output, or a tuple of them.
"""

import functools

import numpy as np
import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import assert_parity, check_parity
from tampering import Editable

either_origin = pytest.mark.parametrize("bare", [False, True], ids=["recorded", "bare"])
"""The file as the bundled converter writes it, and without its records of where each tensor comes from."""


def mild(*shape, seed=0):
    """Values within (-1, 1), which reach no clamp and no far threshold."""
    return np.tanh(normal(*shape, seed=seed))


def changed(array, index, value):
    copy = np.array(array)
    copy[index] = value
    return copy


def built(build, wrong=False):
    """The model, and one sample for it."""
    g = Graph()
    outputs = build(g, wrong)
    return g.model(*([outputs] if isinstance(outputs, str) else outputs)), g.feeds


@functools.cache
def file_of(build, wrong=False, bare=False, quantize=None):
    """With static quantization, both files are calibrated on the sample."""
    model, feeds = built(build, wrong)
    data = convert(model, quantize=quantize, calibration=[feeds] if quantize in ("int8", "int16") else None).tflite
    return Editable(data).foreign().bytes if bare else data


def checked(build, wrong=False, bare=False, quantize=None, **options):
    """The record of one of the case's files, against the right model and on its sample."""
    model, feeds = built(build)
    return check_parity(model, **{"tflite": file_of(build, wrong, bare, quantize), "inputs": feeds} | options)


def assert_covered(build, bare=False, quantize=None):
    """The right file passes, and each of its nodes is shown right."""
    model, feeds = built(build)
    record = assert_parity(model, tflite=file_of(build, False, bare, quantize), inputs=feeds)
    assert record.coverage.total > 0
    assert record.coverage.share == 1, str(record)
    return record


def assert_only_nodes_find(build, culprit, bare=False, quantize=None):
    """The outputs hide the fault, and the default check finds it.

    Where a bare file leaves several nodes to choose from, it may name none, but never another.
    """
    hidden = checked(build, True, bare, quantize, depth="outputs", find_culprit=False)
    assert hidden.outcome == "pass", str(hidden)
    record = checked(build, True, bare, quantize)
    assert record.outcome == "mismatch", str(record)
    assert culprit in record.diagnosis.span, str(record)
    assert record.culprit == culprit or (bare and record.culprit is None and len(record.diagnosis.span) > 1), str(
        record
    )
    assert culprit in [each.node for each in record.coverage.unchecked]
    return record


def assert_tells_apart(build, culprit, bare=False, quantize=None):
    """Returns the record of the wrong file."""
    assert_covered(build, bare, quantize)
    return assert_only_nodes_find(build, culprit, bare, quantize)
