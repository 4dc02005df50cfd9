"""Records written by hand, for the tests of what reads them: budgets, baselines and reports."""

import dataclasses

from pytest_onnx2tf._record.record import Comparison, Coverage, Diagnosis, FileFacts, Layer, Port, Record, UncheckedNode

FACTS = FileFacts(
    size=100_000,
    inputs=(Port("image", (1, 8, 8, 3), "float32", "channels_last"), Port("mask", (-1, 8), "int64")),
    outputs=(Port("y", (1, 4), "float32"),),
    operators={"CONV_2D": 3, "RESHAPE": 2, "TRANSPOSE": 1},
    max_rank=4,
    max_rank_tensor="image",
    transpose_reasons=("between 'conv' and 'flatten'",),
)


def passing(error=2e-7, snr=130.0, *, scale=10, runtime="xnnpack", versions=None, **facts):
    """A record that passes, with the given error on an output of the given `scale`, and with `facts` changed."""
    figures = {"max_abs_error": error * scale, "relative_error": error, "snr_db": snr}
    return Record(
        "pass",
        model="models/net.onnx",
        candidate="bundled",
        runtime=runtime,
        outputs=(Comparison("y", True, (1, 4), (1, 4), total=4, **figures),),
        facts=dataclasses.replace(FACTS, **facts),
        seed=0,
        samples=1,
        versions=versions or {"ai-edge-litert": "2.4.1", "onnx": "1.24.0"},
    )


def covered(unchecked, total=1000):
    """The coverage of a graph in which the first nodes were not shown right."""
    return Coverage(total, tuple(UncheckedNode(f"nms_{i}", "NMS", "it is fused away") for i in range(unchecked)))


def measured(**fields):
    """A record that passes over a data set, with every figure that a baseline pins, and with `fields` changed."""
    figures = {"coverage": covered(10), "agreement": 0.9, "accuracy": 0.8, "reference_accuracy": 0.81, "metric": 0.5}
    return dataclasses.replace(passing(), **{"samples": 1000, **figures, **fields})


def failing(name="scale"):
    """A mismatch in which every piece of text that comes from the model is `name`."""
    comparison = Comparison(
        name,
        False,
        (2, 2),
        (2, 2),
        problems=("1 of 4 values is off",),
        total=4,
        wrong=1,
        relative_error=0.5,
        snr_db=float("-inf"),
        worst_index=(1, 0),
        worst_expected=1.0,
        worst_actual=float("nan"),
        difference_map=((0.0, 0.0), (2.0, 0.5)),
    )
    port = Port(name, (2, 2), "float32")
    return Record(
        "mismatch",
        model=name,
        candidate=name,
        outputs=(comparison,),
        diagnosis=Diagnosis(name, "Mul", value=name, cause=name),
        layers=(
            Layer("conv", "Conv", "c", True, relative_error=0.0),
            Layer(name, "Mul", name, False, relative_error=0.5),
            Layer("relu", "Relu", "r", False, relative_error=float("nan")),
        ),
        facts=FileFacts(size=900, inputs=(port,), outputs=(port,), operators={name: 1}, transpose_reasons=(name,)),
        warnings=(name,),
        samples=1,
        versions={name: name},
    )
