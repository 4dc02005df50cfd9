"""``python -m pytest_onnx2tf`` is the ``pytest-onnx2tf`` command."""

import sys

from pytest_onnx2tf._cli import run_process

if __name__ == "__main__":
    sys.exit(run_process())
