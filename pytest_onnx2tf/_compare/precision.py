"""The classes of arithmetic, their default criteria, and which class a value belongs to."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import onnx

from pytest_onnx2tf._candidate.precision import Storage
from pytest_onnx2tf._compare.measures import Criterion, LogitCriterion
from pytest_onnx2tf._source.graph import Graph, attribute, reads, walk


@dataclass(frozen=True)
class Precision:
    """The default criteria for one class of arithmetic."""

    name: str
    real: Criterion
    resolution: float
    """The absolute error to expect of a value between 0 and 1."""
    lost_below: float
    """The SNR in dB under which an output or a channel is of no use, whatever the cause."""
    integer_agreement: float = 1.0
    """Indices and flags flip where the real numbers behind them are close."""
    reduced: bool = False
    """The candidate is meant to be coarser than the model, so its rounding is what is being judged."""
    logits: LogitCriterion | None = None
    """For a softmax. A model that rounds its own logits or probabilities leaves nothing finer to compare."""
    is_the_models_own: bool = False
    """It allows for the model's own quantizing alone."""


# A float16 value is rounded relative to its size, offset and all, so a share of the offset has to count.
_HALF_OFFSET = 0.05

FLOAT32 = Precision(
    "float32", Criterion(atol=0.0, share=1e-4, rtol=1e-3), resolution=5e-7, lost_below=20.0, logits=LogitCriterion(50.0)
)
FLOAT16 = Precision("float16", Criterion(atol=0.0, share=1e-2, rtol=1e-2), resolution=1e-3, lost_below=6.0)
FLOAT16_WEIGHTS = Precision(
    "float16 weights",
    Criterion(atol=0.0, share=5e-2, min_agreement=0.999, min_snr=30.0, offset_share=_HALF_OFFSET),
    resolution=1e-3,
    lost_below=6.0,
    integer_agreement=0.98,
    reduced=True,
    logits=LogitCriterion(30.0),
)
FLOAT16_ARITHMETIC = Precision(
    "float16 arithmetic",
    Criterion(min_snr=25.0, offset_share=_HALF_OFFSET),
    resolution=2e-3,
    lost_below=6.0,
    integer_agreement=0.95,
    reduced=True,
    logits=LogitCriterion(20.0, least_probability=1e-3),
)


def _quantized_file(name: str, min_snr: float, lost_below: float, integer_agreement: float) -> Precision:
    real = Criterion(min_snr=min_snr, offset_share=0.0)
    # The logits of unlikely classes are never fitted closely, so rounding moves them most.
    logits = LogitCriterion(lost_below, least_probability=4 / 256)
    return Precision(name, real, 1 / 256, lost_below, integer_agreement, reduced=True, logits=logits)


INT16 = _quantized_file("int16", min_snr=20.0, lost_below=6.0, integer_agreement=0.95)
INT8 = _quantized_file("int8", min_snr=15.0, lost_below=6.0, integer_agreement=0.9)
INT4 = _quantized_file("int4 weights", min_snr=10.0, lost_below=3.0, integer_agreement=0.75)

_OF_STORAGE: Mapping[Storage, Precision] = {
    "float32": FLOAT32,
    "float16": FLOAT16_WEIGHTS,
    "float16_arithmetic": FLOAT16_ARITHMETIC,
    "int8_weights": INT8,
    "dynamic_int8": INT8,
    "int16": INT16,
    "int8": INT8,
    "int4_weights": INT4,
    "dynamic_int4": INT4,
}
_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_ROUNDING_PREFIXES = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention")
_BLOCK_QUANTIZED_OPS = frozenset({"MatMulNBits", "MatMulBnb4", "GatherBlockQuantized"})


def precision_of_value(graph: Graph, value: str, stored: Storage, float16_runtime: bool = False) -> Precision:
    """The coarsest arithmetic on the way to a value, not counting what the file only took over from the model."""
    own = _own_rounding(graph).get(value, _OwnRounding())
    if own.quantizers:
        return _quantized_model(own.quantizers.bit_count())
    if stored in ("int8_weights", "int4_weights") and own.dequantizes:
        return _quantized_model(1)
    if _OF_STORAGE[stored] is INT4 and own.block_weights:  # The file may still round other values to 8 bits.
        return INT8
    if _OF_STORAGE[stored] in (INT16, INT8, INT4):
        return _OF_STORAGE[stored]
    if float16_runtime:
        return FLOAT16_ARITHMETIC
    return FLOAT16 if own.half else _OF_STORAGE[stored]


def coarsest_precision(precisions: Iterable[Precision]) -> Precision:
    """The one whose default allows the largest errors."""

    def decibels(precision: Precision) -> float:
        return precision.real.min_snr or -20 * math.log10(precision.real.share)

    return min(precisions, key=decibels, default=FLOAT32)


def _quantized_model(roundings: int) -> Precision:
    """A value at a tie lands one step apart in two right implementations, and each later rounding spreads that."""
    share = min(0.1, 0.01 * roundings)
    min_snr = max(15.0, 46.0 - 6 * roundings.bit_length())
    real = Criterion(atol=0.0, share=share, min_snr=min_snr)
    return Precision("a quantized model", real, resolution=1 / 256, lost_below=6.0, is_the_models_own=True)


@dataclass(frozen=True)
class _OwnRounding:
    """What the model itself does on the way to a value."""

    quantizers: int = 0
    """A set of the operators that round to integers, one bit for each."""
    half: bool = False
    dequantizes: bool = False
    block_weights: bool = False

    def __or__(self, other: _OwnRounding) -> _OwnRounding:
        return _OwnRounding(
            self.quantizers | other.quantizers,
            self.half or other.half,
            self.dequantizes or other.dequantizes,
            self.block_weights or other.block_weights,
        )


_KNOWN: weakref.WeakKeyDictionary[Graph, dict[str, _OwnRounding]] = weakref.WeakKeyDictionary()


def _own_rounding(graph: Graph) -> Mapping[str, _OwnRounding]:
    """By value, for those that have any. One pass serves every value of a graph."""
    if graph in _KNOWN:
        return _KNOWN[graph]
    declared = (*graph.proto.graph.input, *graph.proto.graph.output)
    found = {info.name: _OwnRounding(half=True) for info in declared if info.type.tensor_type.elem_type in _HALF_TYPES}
    quantizers = 0
    for node in graph.nodes:
        inner = _with_bodies(graph, node)
        op_types = {each.op_type for each in inner}
        count = sum(each.op_type.startswith(_ROUNDING_PREFIXES) for each in inner)
        own = _OwnRounding(
            quantizers=(2**count - 1) << quantizers,
            half=any(each.op_type == "Cast" and attribute(each, "to") in _HALF_TYPES for each in inner),
            dequantizes="DequantizeLinear" in op_types,
            block_weights=not op_types.isdisjoint(_BLOCK_QUANTIZED_OPS),
        )
        quantizers += count
        for name in (*reads(node), *node.output):
            if name in found and node.op_type != "Shape":
                own |= found[name]
        if own != _OwnRounding():
            found.update(dict.fromkeys(filter(None, node.output), own))
    _KNOWN[graph] = found
    return found


def _with_bodies(graph: Graph, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The node, and the nodes of its subgraphs and of the functions that it calls."""
    bodies = {(function.domain, function.name): function.node for function in graph.proto.functions}
    nodes = list(walk([node]))
    for each in nodes:
        nodes += walk(bodies.pop((each.domain, each.op_type), ()))
    return nodes
