"""The file that makes a folder a finding. Every pytest run that meets one reads it: only the standard library here."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.declaration import Tag, tagged
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._options.runtime_spec import BUILT_IN

FILE_NAME = "onnx2tf-finding.json"
FORMAT_VERSION = 1
MODEL_NAME = "model.onnx"
INPUTS_NAME, SECOND_INPUTS_NAME = "test_data_set_0", "test_data_set_1"
DEFAULT_FOLDER = "onnx2tf-findings"

REPLAYED = tagged(Options, Tag.REPLAYED)
"""The keywords that a finding may set for its test. The converter is not among them: data must not name a program."""
DRAWN_OPTIONS = ("disable", "preset", "max_rank", "grouped_conv", "avoid", "quantize", "io_dtype", "per_channel")
"""The converter's options that a campaign draws, and that a finding may therefore set."""
CALIBRATED = ("int8", "int16")
"""The precisions that are calibrated, on the graph's own samples."""


def replayed(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a check's keywords that a finding may set. A runtime that is not built in names a program too."""
    kept = {name: keywords[name] for name in REPLAYED if keywords.get(name) is not None}
    if kept.get("runtime") not in BUILT_IN:
        kept.pop("runtime", None)
    return kept


@dataclass(frozen=True)
class Manifest:
    """What is read back. The rest of the file is for people."""

    cause: str
    check: Mapping[str, Any]
    expected_to_fail: str
    """Why the test is expected to fail, or empty."""
    operators: tuple[str, ...]
    drawn_options: Mapping[str, Any]
    """What the campaign drew for the bundled converter or optimizer."""
    drawn_for: str
    """Which of the two."""

    @property
    def is_calibrated(self) -> bool:
        return self.drawn_options.get("quantize") in CALIBRATED

    @classmethod
    def read(cls, path: Path) -> Manifest:
        try:
            data = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise UsageError(f"{path} cannot be read as JSON: {error}.") from None
        version = data.get("format_version") if isinstance(data, dict) else None
        if version != FORMAT_VERSION:
            raise UsageError(f"{path} has format version {version!r}, and this release reads {FORMAT_VERSION}.")
        check, reason = data.get("check", {}), data.get("expected_to_fail")
        if not isinstance(check, dict) or not set(check) <= set(REPLAYED):
            raise UsageError(f'{path}: "check" may set only {", ".join(REPLAYED)}.')
        if check.get("runtime") != replayed(check).get("runtime"):
            raise UsageError(
                f'{path}: a finding is data, so its "runtime" may only be one of {", ".join(BUILT_IN)}. '
                "Give any other with --onnx2tf-runtime, or in the ini file."
            )
        if not isinstance(reason, str | bool | None):
            raise UsageError(f'{path}: "expected_to_fail" must be a reason in quotes, or null.')
        operators, drawn = data.get("operators", []), data.get("drawn_options", {})
        if not isinstance(drawn, dict) or not set(drawn) <= set(DRAWN_OPTIONS):
            raise UsageError(f'{path}: "drawn_options" may set only {", ".join(DRAWN_OPTIONS)}.')
        return cls(
            str(data.get("cause")),
            check,
            "a known fault" if reason is True else reason or "",
            tuple(map(str, operators)) if isinstance(operators, list) else (),
            drawn,
            str(data.get("drawn_for")),
        )
