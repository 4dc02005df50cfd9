"""Write a file whole or not at all."""

from __future__ import annotations

import os
from pathlib import Path

from pytest_onnx2tf._errors import UsageError


def check_replaceable(path: Path) -> None:
    """Refuse what is no regular file: an atomic write would put one in the place of a device or a pipe."""
    if os.path.exists(path) and not os.path.isfile(path):
        what = "a folder" if os.path.isdir(path) else "a device or a pipe"
        raise UsageError(f"{path} is {what}, and the output is a file. Give another name.")


def write_file(path: Path, data: bytes) -> None:
    """Write all of ``data`` or nothing, making the folders on the way."""
    from onnx2tf_converter._for_plugin import write_atomically

    check_replaceable(path)
    try:
        write_atomically(os.path.realpath(path), data)  # A link stays a link.
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
