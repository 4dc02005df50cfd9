"""Arrays in .npy, .npz and .pb files. Their shapes are known before any is loaded, and a stack is read in parts."""

from __future__ import annotations

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.lib import format as npy

from onnx2tf_converter._errors import OptionError
from onnx2tf_converter._graph import Array

SUFFIXES = (".npy", ".npz", ".pb")
MAX_SAMPLE_BYTES = 1 << 30
"""A batch of 64 colour images of 1024 by 1024 in float32 is within it."""

# All that NumPy, zipfile and protobuf raise over a damaged or an encrypted file.
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, KeyError, RuntimeError, SyntaxError, tokenize.TokenError),
    *(DecodeError, onnx.checker.ValidationError, zipfile.BadZipFile, zlib.error),
)


def check_size(size: int, what: str, hint: str) -> None:
    """Refuse a sample past the limit, before it is allocated."""
    if size > MAX_SAMPLE_BYTES:
        limit = f"the limit for one sample is {MAX_SAMPLE_BYTES / 2**30:g} GiB"
        raise OptionError(f"{what} would take {size / 2**30:.1f} GiB, and {limit}", hint=hint)


@dataclass(frozen=True)
class LazyArray:
    """An array that may still be in its file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    parts: Callable[[int], Iterator[Array]]
    """Given a count, yields the values in that many equal parts, each flat and a new array."""

    @classmethod
    def of(cls, array: Array) -> LazyArray:
        # Copies, since a generator may yield one buffer again and again.
        return cls(array.shape, array.dtype, lambda count: map(np.array, array.reshape(count, array.size // count)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OptionError:
        raise
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or str(error) or "it is damaged"
        raise OptionError(f"{path} cannot be read: {reason}") from None


def read_file(path: Path) -> dict[str, LazyArray]:
    """The arrays of a file, by the names that it gives them. The name of an array that has none is empty."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise OptionError(f"{path} is not an .npy, .npz or .pb file", hint="To read other files, give preprocess.")
    with _reading(path):
        with path.open("rb") as stream:
            head = stream.read(32)
        if head.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer. Run `git lfs pull`")
        if suffix == ".pb":
            return _read_tensor(path)
        if head.startswith(b"PK"):
            return _read_archive(path)
        array = _read_array(path, lambda: path.open("rb"))
        _refuse_objects(array.dtype)
        return {"": array}


def _read_tensor(path: Path) -> dict[str, LazyArray]:
    check_size(path.stat().st_size, str(path), "Save each sample in a file of its own.")
    tensor = onnx.TensorProto.FromString(path.read_bytes())
    return {tensor.name: LazyArray.of(onnx.numpy_helper.to_array(tensor, base_dir=str(path.parent)))}


def _read_archive(path: Path) -> dict[str, LazyArray]:
    def opener(member: str) -> Callable[[], IO[bytes]]:
        def open_member() -> IO[bytes]:
            with zipfile.ZipFile(path) as archive:  # The file stays open until the member is closed.
                return archive.open(member)

        return open_member

    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    return {member.removesuffix(".npy"): _read_array(path, opener(member)) for member in members}


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if stream.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        raise ValueError("it is not a NumPy file of plain arrays")
    read = npy.read_array_header_1_0 if stream.read(2) == b"\x01\x00" else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(stream)
    if min(shape, default=0) < 0:
        raise ValueError("its header is damaged")
    return shape, fortran_order, dtype


def _read_array(path: Path, open_stream: Callable[[], IO[bytes]]) -> LazyArray:
    with open_stream() as stream:
        shape, fortran_order, dtype = _read_header(stream)
        start = stream.tell()
    size = math.prod(shape)

    def parts(count: int) -> Iterator[Array]:
        with _reading(path), open_stream() as stream:
            # Only now, since an archive may hold such an array beside the inputs, where it does no harm.
            _refuse_objects(dtype)
            stream.read(start)
            if fortran_order:  # The samples of such a stack are interleaved.
                check_size(size * dtype.itemsize, str(path), "Save it with np.ascontiguousarray.")
                yield from LazyArray.of(_read_values(stream, dtype, size).reshape(shape, order="F")).parts(count)
            else:
                yield from (_read_values(stream, dtype, size // count) for _ in range(count))

    return LazyArray(shape, dtype, parts)


def _refuse_objects(dtype: np.dtype[Any]) -> None:
    """They are pickled, and loading a pickle runs code."""
    if dtype.hasobject:
        raise ValueError("it is not a NumPy file of plain arrays")


def _read_values(stream: Any, dtype: np.dtype[Any], count: int) -> Array:
    values = np.empty(count, dtype)
    if stream.readinto(values.view(np.uint8)) != values.nbytes:
        raise ValueError("it is cut short")
    return values
