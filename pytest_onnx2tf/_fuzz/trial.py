"""A graph with its samples and options, and the check of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx2tf_fixtures import Case
from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._fuzz.cause import SILENT, Cause
from pytest_onnx2tf._fuzz.manifest import CALIBRATED
from pytest_onnx2tf._gate.parity import run_check
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._source.model import Sample


@dataclass(frozen=True)
class Trial:
    case: Case
    keywords: Mapping[str, Any]
    """For `check_parity`."""
    second_sample: Sample | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those that the campaign drew for the converter."""
    conversions: dict[str, Candidate] = field(default_factory=dict, init=False, compare=False)
    """After the check, what the converter made of the graph, if anything."""

    @property
    def samples(self) -> list[Sample]:
        return [self.case.inputs] if self.second_sample is None else [self.case.inputs, self.second_sample]

    @property
    def all_keywords(self) -> dict[str, Any]:
        keywords = {**self.keywords, "inputs": self.samples, "find_culprit": False}
        if "quantize" in self.options:
            keywords["depth"] = "nodes"
        if self.options:
            calibration = {"calibration": self.samples} if self.options.get("quantize") in CALIBRATED else {}
            keywords["convert_options"] = {**self.options, **calibration}
        return keywords

    def check(self) -> Record | None:
        """None if the drawn options do not suit the graph, as calibration does not suit an input that holds NaN."""
        try:
            return run_check(self.case.model, self.all_keywords, self.conversions)
        except UsageError:
            if self.options:
                return None
            raise

    def cause(self, record: Record) -> Cause:
        """What a drawn precision costs a random graph says nothing, nor how many results its rounding lets through.

        That file must run, and its nodes be right.
        """
        cause = Cause.of(record)
        if "quantize" in self.options and cause.kind == SILENT and not record.message:
            was_judged = record.coverage is not None and record.coverage.shown > 0
            return Cause("pass", "") if was_judged else Cause("inconclusive", "No node could be checked by itself.")
        return cause
