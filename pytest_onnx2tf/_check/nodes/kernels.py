"""Hold each integer kernel of a quantized file to its own float32 twin.

The twin shows that the file's weights are the model's. It cannot show that the scales and zero points of the
activations fit together, since it does not use them. This does, on the values of a real run.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pytest_onnx2tf._check.nodes.excerpt import Form
from pytest_onnx2tf._check.nodes.file_side import Tensors
from pytest_onnx2tf._check.nodes.flow import Region
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.values import CannotRun, Values

# As shares of the output's range: a little over one step of int8, and three for the kernels that use tables.
_ROUNDED_ONCE, _APPROXIMATED = 0.0045, 0.012
_ROUNDING_ONCE = frozenset({"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "QUANTIZE"})


def wrong_kernels(subject: Subject) -> Iterator[tuple[int, str]]:
    """The operators whose integers do not stand for what their inputs' do, each with the evidence."""
    real = subject.file.in_form(Form.REAL)
    flow = real.flow
    regions = [
        _region(subject, step, index)
        for step in range(len(flow.steps))
        for index in flow.steps[step].writes
        if index in flow.live
        and real.grid(index)
        and real.graph.kind(real.graph.operators[step]) not in ("IF", "WHILE")
    ]
    if not regions:
        return
    values = Values(real, subject.interface.feed(subject.sample, real))
    for batch in values.batches(regions, lambda r: (*r.inputs, *r.frozen, *r.outputs), lambda r: r.steps):
        yield from _compared(subject, batch, values.known)


def _region(subject: Subject, step: int, output: int) -> Region[int]:
    flow = subject.file.flow
    return flow.region(output, {index for index in flow.steps[step].reads if index in flow.live})


def _compared(subject: Subject, regions: Sequence[Region[int]], known: Tensors) -> Iterator[tuple[int, str]]:
    twin = subject.file
    feeds = [{index: _real(subject, index, known) for index in (*r.inputs, *r.frozen)} for r in regions]
    try:
        results = twin.load(regions, feeds)(feeds)
    except CannotRun:  # An operator that has no float32 kernel has no twin either.
        for region in regions if len(regions) > 1 else ():
            yield from _compared(subject, [region], known)
        return
    for result in results:
        ((index, expected),) = result.items()
        grid, step = twin.grid(index), twin.flow.producer[index]
        assert grid is not None
        kind = twin.graph.kind(twin.graph.operators[step])
        error = np.abs(np.clip(expected, grid.low, grid.high) - grid.real(known[index]))
        worst = float(error.max(initial=0, where=np.isfinite(expected)))
        if worst > (_ROUNDED_ONCE if kind in _ROUNDING_ONCE else _APPROXIMATED) * (grid.high - grid.low):
            yield step, f"the {grid.dtype} {kind} is up to {worst / grid.step:.0f} steps from what its scales call for"


def _real(subject: Subject, index: int, known: Tensors) -> np.ndarray:
    grid = subject.file.grid(index)
    return np.asarray(known[index] if grid is None else grid.real(known[index]), subject.file.dtype(index))
