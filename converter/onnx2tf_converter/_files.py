"""Writing outputs so that a reader sees the old file or the whole new one."""

from __future__ import annotations

import os
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    # Renaming over a link would replace the link, and over a device or a pipe would destroy it.
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{os.fspath(path)} is not a regular file, so it is not replaced")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile, whose files are private to the user whatever the umask says.
    partial = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
