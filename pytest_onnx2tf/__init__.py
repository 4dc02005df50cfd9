"""Prove that a TFLite file computes what its ONNX model computes.

pytest imports this package in every run, so the names below load only when they are first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_onnx2tf._compare.boxes import BoxAgreement
    from pytest_onnx2tf._errors import UsageError
    from pytest_onnx2tf._gate.parity import CheckFixture, assert_parity, check_parity
    from pytest_onnx2tf._record.record import (
        Comparison,
        Coverage,
        Diagnosis,
        FileFacts,
        Latency,
        Layer,
        Outcome,
        Port,
        Record,
        SampleResult,
        TargetNeeds,
        UncheckedNode,
        Violation,
    )

__all__ = [
    "BoxAgreement",
    "CheckFixture",
    "Comparison",
    "Coverage",
    "Diagnosis",
    "FileFacts",
    "Latency",
    "Layer",
    "Outcome",
    "Port",
    "Record",
    "SampleResult",
    "TargetNeeds",
    "UncheckedNode",
    "UsageError",
    "Violation",
    "assert_parity",
    "check_parity",
]

_HOMES = dict.fromkeys(__all__, "_record.record") | {
    "BoxAgreement": "_compare.boxes",
    "CheckFixture": "_gate.parity",
    "UsageError": "_errors",
    "assert_parity": "_gate.parity",
    "check_parity": "_gate.parity",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
