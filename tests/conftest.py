"""pytester forgets the modules that an inline run imported first, and the check's worker finds its tasks by module."""

import pytest_onnx2tf._check.stages  # noqa: F401
