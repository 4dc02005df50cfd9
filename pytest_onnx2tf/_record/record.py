"""The one frozen record of a check. The terminal, JSON, JUnit and HTML are views of it."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT_VERSION = 1

Outcome = Literal["pass", "mismatch", "conversion_error", "runtime_error", "inconclusive"]
OUTCOMES: tuple[Outcome, ...] = typing.get_args(Outcome)
FilePrecision = Literal["float32", "float16", "dynamic_int8", "dynamic_int4", "int8", "int16"]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Comparison:
    """One output against the reference: the failing sample if there is one, else the one with the largest error.

    The figures are None where they have no meaning, as when the shapes differ.
    """

    name: str
    passed: bool
    expected_shape: Shape = ()
    actual_shape: Shape | None = None
    """In the model's layout. None if the candidate has no such output."""
    dtype: str = "float32"
    sample: int = 0
    criterion: str = ""
    """What was enforced, in words, such as ``atol=0.0001, rtol=0.001``."""
    problems: tuple[str, ...] = ()
    """One sentence for each criterion that failed."""
    total: int = 0
    wrong: int = 0
    """Values beyond the element-wise tolerance, of ``total`` compared."""
    max_abs_error: float | None = None
    relative_error: float | None = None
    """``max_abs_error`` over the reference's largest magnitude: the figure to compare across runs."""
    cosine: float | None = None
    snr_db: float | None = None
    worst_index: Shape | None = None
    worst_expected: float | None = None
    worst_actual: float | None = None
    cause: str = ""
    """What the pattern of the errors suggests, if anything."""
    difference_map: tuple[tuple[float, ...], ...] = ()
    """Rows of the largest absolute difference per cell, over the last two axes, at most 32 by 32. Only on failure."""
    sample_name: str = ""
    """The sample's file, or its place in what was given. Empty for a generated one."""


@dataclass(frozen=True)
class SampleResult:
    """One sample, or one step. Each figure is that of its worst output."""

    number: int
    name: str = ""
    passed: bool = True
    """It meets the criteria for single samples. It may still count against the agreement, accuracy or metric."""
    relative_error: float | None = None
    max_abs_error: float | None = None
    snr_db: float | None = None
    problem: str = ""
    """Why it fails, or how it counts against a figure of the data set."""

    @property
    def label(self) -> str:
        """Its name, or else its number."""
        return self.name or f"sample {self.number}"


@dataclass(frozen=True)
class Layer:
    """The error of one intermediate value. In graph order, these are the error along the graph."""

    node: str
    op_type: str
    value: str
    agrees: bool
    shape: Shape = ()
    dtype: str = "float32"
    """As the candidate stores it, such as ``int8``."""
    max_abs_error: float | None = None
    relative_error: float | None = None
    snr_db: float | None = None


@dataclass(frozen=True)
class Diagnosis:
    """Where a mismatch starts."""

    node: str | None
    """None when the evidence narrows it only to ``span``."""
    op_type: str = ""
    method: Literal["mapping", "reduction", "matching"] = "mapping"
    span: tuple[str, ...] = ()
    """The nodes between the last values that agree and the first that does not, in graph order."""
    value: str = ""
    expected_shape: Shape | None = None
    actual_shape: Shape | None = None
    cause: str = ""
    reproducer: str | None = None
    """The folder that holds a minimal model and its inputs."""


@dataclass(frozen=True)
class UncheckedNode:
    """A node that was not shown right."""

    node: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Coverage:
    """How many of the nodes that compute at run time were shown right, each by itself."""

    total: int = 0
    """The nodes whose results depend on the inputs' values, those of branches and loop bodies included."""
    unchecked: tuple[UncheckedNode, ...] = ()
    """In graph order. A node that was found wrong is among them, and comes last if only a whole sample showed it."""
    skipped: str = ""
    """Why no node was checked by itself, if none was."""

    @property
    def shown(self) -> int:
        """How many nodes were shown right."""
        return self.total - len(self.unchecked)

    @property
    def share(self) -> float:
        """From 0 to 1. A model with nothing to compute is covered whole."""
        if self.skipped:
            return 0.0
        return self.shown / self.total if self.total else 1.0

    @property
    def percent(self) -> str:
        """The share as text, rounded down so that only full coverage reads 100%."""
        return f"{math.floor(1000 * self.share + 1e-9) / 10:g}%"


@dataclass(frozen=True)
class Port:
    """An input or output as the candidate file declares it."""

    name: str
    shape: Shape
    """-1 for an unknown size."""
    dtype: str
    layout: str = "onnx"
    """``onnx``, ``channels_last``, or a permutation such as ``0,2,1,3``."""
    scale: float | None = None
    zero_point: int | None = None


@dataclass(frozen=True)
class FileFacts:
    """What the candidate file is, whatever it computes."""

    kind: str = "tflite"
    size: int = 0
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    operators: Mapping[str, int] = field(default_factory=dict)
    """Counts over all subgraphs, by TFLite name (``TRANSPOSE``); a custom operator goes by its own name."""
    custom_ops: tuple[str, ...] = ()
    flex_ops: tuple[str, ...] = ()
    max_rank: int = 0
    max_rank_tensor: str = ""
    precision: FilePrecision = "float32"
    """That of the coarsest output. A tensor that no output is computed from does not count."""
    transpose_reasons: tuple[str, ...] = ()
    """Why each transpose remains, where the converter says."""

    @property
    def transposes(self) -> int:
        """How many transposes the file holds."""
        return self.operators.get("TRANSPOSE", 0) + self.operators.get("Transpose", 0)


@dataclass(frozen=True)
class Latency:
    """Time per run of the candidate and of an earlier file, interleaved on the same inputs."""

    seconds: float
    earlier_seconds: float
    earlier: str

    @property
    def ratio(self) -> float:
        """Above 1 when the candidate is the slower."""
        return self.seconds / self.earlier_seconds


@dataclass(frozen=True)
class TargetNeeds:
    """What the file needs of its target. Each figure is measured only for the budget that asks for it."""

    arena: int | None = None
    """Bytes of TFLite Micro's arena, for ``max_arena``."""
    cpu_operators: tuple[str, ...] | None = None
    """For ``npu``: a line for each operator that Vela leaves on the CPU, with its node and the reason."""
    releases: Mapping[str, tuple[int, ...] | None] | None = None
    """For ``oldest_runtime``: the first release of TensorFlow Lite with each version of an operator, if known."""
    unmeasured: Mapping[str, str] = field(default_factory=dict)
    """By budget, why it could not be measured."""


@dataclass(frozen=True)
class Violation:
    """A budget or a baseline that is not met."""

    rule: str
    """The option's name, such as ``max_transposes``, or ``baseline``."""
    message: str


@dataclass(frozen=True, repr=False)
class Record:
    """The result of one check. ``str(record)`` explains it."""

    outcome: Outcome
    """About the numbers alone: a model over its budget has the outcome ``pass``, yet has not ``passed``."""
    model: str = ""
    candidate: str = ""
    """The file that was given, or the converter's name."""
    reference: str = ""
    runtime: str = ""
    message: str = ""
    """Why the outcome is an error or inconclusive."""
    refused: bool = False
    """The conversion error was the converter's own orderly refusal, not a crash."""
    outputs: tuple[Comparison, ...] = ()
    diagnosis: Diagnosis | None = None
    layers: tuple[Layer, ...] = ()
    """Filled on a mismatch, for a quantized file, and with ``layers=True``."""
    facts: FileFacts | None = None
    latency: Latency | None = None
    target: TargetNeeds | None = None
    violations: tuple[Violation, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Reasons why a pass proves less than it seems to."""
    seed: int | None = None
    """None when the user gave every input."""
    samples: int = 0
    input_shapes: tuple[Mapping[str, Shape], ...] = ()
    """The distinct sets of input shapes that were run."""
    seconds: float = 0.0
    versions: Mapping[str, str] = field(default_factory=dict)
    coverage: Coverage | None = None
    """None if the check ended before it compared anything."""
    model_sha256: str = ""
    candidate_sha256: str = ""
    """Of the file that was given, or that the converter wrote."""
    failed_samples: int = 0
    """How many of the ``samples`` fail a criterion for single samples."""
    worst_samples: tuple[SampleResult, ...] = ()
    """Up to 20, the worst first."""
    steps: tuple[SampleResult, ...] = ()
    """With ``feedback``, every step in order."""
    agreement: float | None = None
    """The share of all rows whose top classes agree. Of several outputs, the lowest."""
    accuracy: float | None = None
    reference_accuracy: float | None = None
    """With ``labels``: the top-1 accuracy of the file, and of the reference."""
    metric: float | None = None
    """The mean of ``metric`` over the samples."""

    @property
    def passed(self) -> bool:
        """The candidate agrees with the reference, and meets every budget and baseline."""
        return self.outcome == "pass" and not self.violations

    @property
    def culprit(self) -> str | None:
        """The name of the first wrong ONNX node. An unnamed node goes by its first output's name."""
        return self.diagnosis.node if self.diagnosis else None

    @property
    def relative_error(self) -> float | None:
        """The largest relative error of any output."""
        return max((c.relative_error for c in self.outputs if c.relative_error is not None), default=None)

    @property
    def first_failing_step(self) -> int | None:
        """With ``feedback``, the number of the first step that fails, counting from 0.

        Where only a figure over all steps falls short, it is the first step that counts against a figure.
        """
        failing = [step for step in self.steps if not step.passed]
        harmful = [step for step in self.steps if step.problem and self.outcome == "mismatch"]
        return next((step.number for step in failing or harmful), None)

    def with_violations(self, violations: Iterable[Violation]) -> Record:
        """Return a copy that also fails on ``violations``."""
        return dataclasses.replace(self, violations=(*self.violations, *violations))

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON data: a float that is not finite becomes ``"nan"``, ``"inf"`` or ``"-inf"``."""
        data = {"format_version": FORMAT_VERSION, "passed": self.passed, "culprit": self.culprit, **_encode(self)}
        if self.coverage is not None:
            data["coverage"]["share"] = self.coverage.share
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Record:
        """Invert ``to_dict``."""
        if data.get("format_version") != FORMAT_VERSION:
            raise ValueError(f"the record has format version {data.get('format_version')!r}, not {FORMAT_VERSION}")
        return _decode(cls, data)

    def __bool__(self) -> bool:
        # Without this, `assert check_parity(...)` could never fail.
        return self.passed

    def __str__(self) -> str:
        from pytest_onnx2tf._record.explain import explain

        return explain(self)

    def __repr__(self) -> str:
        return f"Record(model={self.model!r}, outcome={self.outcome!r}, passed={self.passed}, culprit={self.culprit!r})"


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: _encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


_field_types = functools.cache(typing.get_type_hints)


def _decode(kind: Any, data: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if data is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return _decode(arguments[0], data)
    if origin is tuple:
        return tuple(_decode(arguments[0], item) for item in data)
    if origin is Mapping:
        return {key: _decode(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _decode(hint, data[name]) for name, hint in _field_types(kind).items() if name in data})
    return float(data) if kind is float else data
