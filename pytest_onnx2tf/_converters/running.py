"""Run a converter, in the worker."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pytest_onnx2tf._candidate.artifact import ConverterFailed
from pytest_onnx2tf._candidate.candidate import FORMATS, Candidate, describe
from pytest_onnx2tf._converters.base import Converter
from pytest_onnx2tf._converters.tensorflow_tools import as_onnx
from pytest_onnx2tf._source.model import StoredModel


def convert(converter: Converter, source: StoredModel, **request: Any) -> Candidate:
    """For the worker: convert the model, and describe the result."""
    artifact = converter.convert(source if converter.reads_tensorflow else as_onnx(source), **request)
    if artifact.kind not in FORMATS:
        raise ConverterFailed(f"The converter's result is of a kind that cannot be checked: {artifact.kind}.")
    candidate = describe(artifact)
    facts = replace(candidate.facts, transpose_reasons=artifact.transpose_reasons)
    return replace(candidate, facts=facts, versions=dict(converter.versions()))
