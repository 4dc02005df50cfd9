"""Keep the file of pytest's own ``--junitxml`` from showing a pass for a run that did not finish its checks."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import pytest

from pytest_onnx2tf._options.paths import absolute


def junit_path(config: pytest.Config) -> Path | None:
    """Return where pytest writes it, if it does."""
    text = getattr(config.known_args_namespace, "xmlpath", None)
    return absolute(os.path.expandvars(text), config.invocation_params.dir) if text else None


def holds_checks(path: Path) -> bool:
    """Whether the file is from a run with checks. Any other is no business of this plugin's."""
    with contextlib.suppress(OSError):
        return os.path.isfile(path) and b'name="onnx2tf' in path.read_bytes()
    return False
