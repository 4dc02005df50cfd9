"""What a user's function or program is for."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_onnx2tf._errors import UsageError


@dataclass(frozen=True)
class Role:
    """How messages call it, and what is raised when it cannot be found or started."""

    noun: str
    error: type[ValueError] = UsageError
