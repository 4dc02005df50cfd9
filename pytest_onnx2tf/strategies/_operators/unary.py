"""Element-wise operators of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pytest_onnx2tf.strategies._export import element_type
from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    ANY,
    BOOL,
    FLOAT,
    FULL_LIMITS,
    INTEGER,
    NUMBER,
    REAL,
    Bounds,
    DrawnTensor,
    around_zero,
    require,
    span,
)
from pytest_onnx2tf.strategies._values import Fill

Image = Callable[[float, float], Bounds]


@dataclass(frozen=True)
class Curve:
    """A continuous function: where it is well conditioned, and bounds on its result at any of the attributes."""

    image: Image
    domain: Bounds | None = None
    attributes: Mapping[str, tuple[float | str, ...]] = field(default_factory=dict)
    dtypes: tuple[str, ...] = FLOAT
    weight: float = 0.3


def _monotonic(function: Callable[[float], float]) -> Image:
    return lambda low, high: span([function(low), function(high)])


def _fixed(low: float, high: float) -> Image:
    return lambda _low, _high: (low, high)


def _rectified(floor: float, gain: float = 1.0) -> Image:
    return lambda _low, high: (floor, gain * max(high, 0))


CURVES = {
    "Sigmoid": Curve(_monotonic(lambda x: 0.5 + 0.5 * math.tanh(x / 2)), dtypes=REAL, weight=3),
    "Tanh": Curve(_monotonic(math.tanh), dtypes=REAL, weight=1.5),
    "LeakyRelu": Curve(
        lambda lo, hi: (1.5 * min(lo, 0), max(hi, -lo)), None, {"alpha": (0.2, 0.5, 1.5, 0.0, -0.5)}, weight=2
    ),
    "Elu": Curve(_rectified(-2), None, {"alpha": (0.5, 2.0)}, weight=1),
    "Celu": Curve(_rectified(-2), None, {"alpha": (0.5, 2.0)}, ("float32",)),
    "Selu": Curve(_rectified(-4, 2), None, {"alpha": (0.5, 2.0), "gamma": (0.5, 2.0)}),
    "HardSigmoid": Curve(_fixed(0, 1), None, {"alpha": (1 / 6, 0.5), "beta": (0.25, 0.6)}, weight=1),
    "HardSwish": Curve(_rectified(-0.4), weight=1),
    "Gelu": Curve(_rectified(-0.2), None, {"approximate": ("tanh", "none")}, weight=1.5),
    "Mish": Curve(_rectified(-0.4), (-20, 20)),
    "Swish": Curve(_rectified(-0.6), None, {"alpha": (0.5, 2.0)}, ("float32",), 2),
    "Softplus": Curve(lambda _, high: (0, max(high, 0) + 0.7), (-20, 20)),
    "Softsign": Curve(_fixed(-1, 1)),
    "Erf": Curve(_monotonic(math.erf), weight=1),
    "Exp": Curve(_monotonic(math.exp), (-4, 4), dtypes=REAL, weight=1),
    "Log": Curve(_monotonic(math.log), (0.125, 64), dtypes=REAL, weight=0.6),
    "Sqrt": Curve(_monotonic(math.sqrt), (0.125, 64), dtypes=REAL, weight=0.6),
    "Reciprocal": Curve(_monotonic(lambda x: 1 / x), (0.125, 64), dtypes=REAL),
    "Sin": Curve(_fixed(-1, 1), (-16, 16), dtypes=REAL),
    "Cos": Curve(_fixed(-1, 1), (-16, 16)),
    "Tan": Curve(_monotonic(math.tan), (-1.25, 1.25), weight=0.2),
    "Asin": Curve(_monotonic(math.asin), (-0.875, 0.875), weight=0.2),
    "Acos": Curve(_monotonic(math.acos), (-0.875, 0.875), weight=0.2),
    "Atan": Curve(_monotonic(math.atan), weight=0.2),
    "Sinh": Curve(_monotonic(math.sinh), (-4, 4), weight=0.2),
    "Cosh": Curve(lambda lo, hi: (1, math.cosh(max(-lo, hi))), (-4, 4), weight=0.2),
    "Asinh": Curve(_monotonic(math.asinh), weight=0.2),
    "Acosh": Curve(_monotonic(math.acosh), (1.125, 64), weight=0.2),
    "Atanh": Curve(_monotonic(math.atanh), (-0.875, 0.875), weight=0.2),
}

# An input carries no rounding error that a curve could magnify, so it may go much further.
_INPUT_DOMAINS: dict[str, Bounds] = {
    **dict.fromkeys(("Mish", "Softplus"), (-1e4, 1e4)),
    **dict.fromkeys(("Exp", "Sinh", "Cosh"), (-80, 80)),
    **dict.fromkeys(("Log", "Sqrt", "Reciprocal"), (1e-12, 1e12)),
    **dict.fromkeys(("Sin", "Cos"), (-300, 300)),
    **dict.fromkeys(("Asin", "Acos"), (-1, 1)),
    "Acosh": (1.01, 1e12),
    "Atanh": (-0.999, 0.999),
}


def curve(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    shape = CURVES[op_type]
    domain = _INPUT_DOMAINS.get(op_type, shape.domain) if x.fill is Fill.MAGNITUDES else shape.domain
    if domain and op_type == "Reciprocal" and x.fill is not Fill.MAGNITUDES and g.chance(0.4):
        domain = (-domain[1], -domain[0])
    x = g.within(x, *domain) if domain else x
    attributes = {name: g.maybe(*values) for name, values in shape.attributes.items()}
    return g.op(op_type, x, out=x.computed(x.shape, shape.image(*x.bounds)), final=False, **attributes)


def without_rounding(op_type: str, image: Image, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    return g.op(op_type, x, out=DrawnTensor(x.shape, x.dtype, image(*x.bounds), x.exact, spread=False))


def identity(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    return g.op("Identity", x, out=x.moved(x.shape))


_LARGEST_FLOAT = float(np.finfo(np.float32).max)
# The first three are activations that TFLite can fuse. The others differ from one of them at one end.
_CLIP_LIMITS = (
    *((0.0, 6.0), (-1.0, 1.0), (0.0, None)),
    *((0.0, 1.0), (-2.0, 3.0), (-1.0, 6.0), (1.0, 6.0), (-1.0, 0.0), (-1.0, None), (None, 1.0), (None, None)),
    *((0.0, 3.0), (0.0, 20.0), (-6.0, 6.0), (None, 0.0), (None, 6.0)),
    (1.0, -1.0),  # The spec lets the upper limit win.
)


def clip(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.dtype in FLOAT or g.opset >= 12)
    low, high = g.one_of(_CLIP_LIMITS if g.opset >= 13 else _CLIP_LIMITS[:-1])
    if g.opset >= 11 and g.chance(0.1):
        ends = [None if end is None else g.literal(end, x.dtype, run_time=0.7) for end in (low, high)]
        return g.op("Clip", x, *ends, out=_clipped(x, low, high))
    if x.dtype == "float32" and g.chance(0.3):
        # Some exporters write out the end that is open.
        far = g.choose(math.inf, _LARGEST_FLOAT)
        low, high = -far if low is None else low, far if high is None else high
    return clip_to(g, x, low, high)


def clip_to(g: Sketch, x: DrawnTensor, low: float | None, high: float | None) -> DrawnTensor:
    return g.op("Clip", x, out=_clipped(x, low, high), min=low, max=high)


def _clipped(x: DrawnTensor, low: float | None, high: float | None) -> DrawnTensor:
    floor, ceiling = -math.inf if low is None else low, math.inf if high is None else high
    return DrawnTensor(x.shape, x.dtype, span(min(max(end, floor), ceiling) for end in x.bounds), x.exact, spread=False)


def step(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.clear_of_steps)
    bounds = (-1, 1) if op_type == "Sign" else (math.floor(x.bounds[0]), math.ceil(x.bounds[1]))
    return g.op(op_type, x, out=DrawnTensor(x.shape, x.dtype, bounds, spread=False))


def thresholded_relu(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.clear_of_steps)
    out = DrawnTensor(x.shape, x.dtype, (0, max(x.bounds[1], 0)), x.exact, spread=False)
    return g.op("ThresholdedRelu", x, out=out, alpha=g.maybe(0.25, 1.5))


def shrink(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.clear_of_steps)
    out = x.computed(x.shape, around_zero(x.magnitude + 1))
    return g.op("Shrink", x, out=out, bias=g.maybe(0.25, 1.0), lambd=g.maybe(0.25, 1.0))


def is_inf(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    out = DrawnTensor(x.shape, "bool", (0, 1))
    return g.op("IsInf", x, out=out, detect_negative=g.maybe(0, 1), detect_positive=g.maybe(0, 1))


def dropout(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    if g.opset < 12 or g.chance(0.5):
        return g.op("Dropout", x, out=x.moved(x.shape), ratio=g.maybe(0.25, 0.5))
    outs = [x.moved(x.shape), DrawnTensor(x.shape, "bool", (0, 1))][: g.between(1, 2)]
    return g.ops("Dropout", x, outs=outs, ratio=0.5, training_mode=g.literal(False, "bool"))[0]


def predicate(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    return g.op(op_type, x, out=DrawnTensor(x.shape, "bool", (0, 1)))


def cast(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    dtype = g.dtype if x.dtype != g.dtype and g.chance(0.7) else g.one_of(g.space.dtypes)
    return cast_to(g, x, dtype, op_type)


def cast_to(g: Sketch, x: DrawnTensor, dtype: str, op_type: str = "Cast") -> DrawnTensor:
    if dtype not in REAL:
        require(x.clear_of_steps)
        out = DrawnTensor(x.shape, dtype, (0, 1) if dtype == "bool" else span(map(math.trunc, x.bounds)))
        low, high = FULL_LIMITS[dtype]
        if x.dtype in INTEGER and not low <= out.bounds[0] <= out.bounds[1] <= high:
            out.bounds = (low, high)  # The higher bits are discarded.
    else:
        # An error that is ordinary in float16 would be held to the wider type's tolerance.
        require(x.exact or x.dtype != "float16" or dtype == "float16")
        rounds = dtype == "float16" and x.dtype != dtype and (x.dtype in REAL or x.magnitude > 2048)
        out = DrawnTensor(x.shape, dtype, x.bounds, x.exact and not rounds, x.spread and x.dtype in REAL and not rounds)
    if op_type == "CastLike":
        return g.op(op_type, x, g.constant((1,), dtype), out=out)
    return g.op(op_type, x, out=out, to=element_type(dtype))


_SIGNED = (*NUMBER, "int8")

OPERATORS = [
    *(OperatorGenerator(name, partial(curve, name), row.dtypes, weight=row.weight) for name, row in CURVES.items()),
    # Converters fuse an activation into the convolution before it, which is a way to go wrong there too.
    OperatorGenerator(
        "Relu",
        partial(without_rounding, "Relu", _monotonic(lambda x: max(x, 0))),
        (*REAL, "int32", "int8"),
        weight=5,
        names_axes=True,
    ),
    OperatorGenerator(
        "Abs", partial(without_rounding, "Abs", lambda lo, hi: (max(lo, -hi, 0), max(-lo, hi))), REAL + INTEGER
    ),
    OperatorGenerator("Neg", partial(without_rounding, "Neg", _monotonic(lambda x: -x)), _SIGNED),
    OperatorGenerator("BitwiseNot", partial(without_rounding, "BitwiseNot", _monotonic(lambda x: -1 - x)), INTEGER),
    OperatorGenerator("Clip", clip, _SIGNED, weight=2),
    OperatorGenerator("Identity", identity, ANY, weight=0.5),
    OperatorGenerator("Dropout", dropout, weight=0.2),
    *(OperatorGenerator(name, partial(step, name), weight=0.4) for name in ("Floor", "Ceil", "Round")),
    OperatorGenerator("Sign", partial(step, "Sign"), NUMBER, weight=0.4),
    OperatorGenerator("ThresholdedRelu", thresholded_relu, weight=0.3),
    OperatorGenerator("Shrink", shrink, ("float32",), weight=0.3),
    OperatorGenerator("Not", partial(predicate, "Not"), BOOL, weight=4),
    OperatorGenerator("IsNaN", partial(predicate, "IsNaN"), ("float32",), weight=0.1),
    OperatorGenerator("IsInf", is_inf, ("float32",), weight=0.1),
    OperatorGenerator("Cast", partial(cast, "Cast"), ANY, weight=2),
    OperatorGenerator("Cast", partial(cast, "Cast"), (*INTEGER, *BOOL), weight=10),
    OperatorGenerator("CastLike", partial(cast, "CastLike"), ANY, weight=0.3),
]
