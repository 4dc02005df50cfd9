"""Tell TensorFlow's kinds of file apart, without importing it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal, TypeAlias

Format: TypeAlias = Literal["saved_model", "hdf5", "keras_archive", "frozen_graph", "text_graph", "checkpoint"]

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_HDF5 = b"\x89HDF\r\n\x1a\n"
# A GraphDef opens with its first node. An ONNX model, which may be named .pb too, opens with its IR version.
_FIRST_NODE = b"\x0a"
_CHECKPOINT_PART = re.compile(r"\.(index|meta|data-\d+-of-\d+)")
_BY_SUFFIX: dict[str, Format] = {".h5": "hdf5", ".hdf5": "hdf5", ".keras": "keras_archive", ".pbtxt": "text_graph"}


def tensorflow_format(path: Path) -> Format | None:
    """The kind of TensorFlow model at `path`. None for anything else."""
    if path.name in SAVED_MODEL_FILES or any(os.path.isfile(path / name) for name in SAVED_MODEL_FILES):
        return "saved_model"
    head, suffix = _head(path), path.suffix.lower()
    # Keras 2 wrote HDF5 under any name, .keras included.
    if head.startswith(_HDF5):
        return "hdf5"
    if suffix in (".pb", ".graphdef") and head.startswith(_FIRST_NODE):
        return "frozen_graph"
    if head and _CHECKPOINT_PART.fullmatch(suffix) and os.path.isfile(path.with_suffix(".index")):
        return "checkpoint"
    return _BY_SUFFIX.get(suffix)


def is_lfs_pointer(path: Path) -> bool:
    return _head(path).startswith(b"version https://git-lfs")


def _head(path: Path) -> bytes:
    """Empty for what is no readable file. Whoever goes on to load it says why."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as file:
        return file.read(64)
