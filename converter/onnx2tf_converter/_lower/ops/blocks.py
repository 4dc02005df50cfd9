"""Operators that trade channels for square blocks of pixels."""

from __future__ import annotations

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError


def _check(x: Tensor, blocksize: int, mode: str, divided: slice, divisor: int) -> None:
    if mode not in ("DCR", "CRD"):
        raise InvalidModelError(f"{mode!r} is not a value of mode")
    if x.rank != 4 or blocksize < 1 or any(isinstance(size, int) and size % divisor for size in x.shape[divided]):
        raise InvalidModelError(f"a blocksize of {blocksize} does not fit an input of shape {list(x.shape)}")


def _interleave(x: Tensor, runs: c.Dim, length: c.Dim) -> Tensor:
    """Take the channels as `runs` runs, and deal them out: the first of each run, then the second of each."""
    if 1 in (runs, length):
        return x
    return c.gather(x, c.flatten(c.arange(length)[:, None] + c.arange(runs) * length), 1)


def DepthToSpace(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check(x, blocksize, mode, slice(1, 2), blocksize**2)
    if blocksize == 1:
        return x
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "CRD":
        x = _interleave(x, channels, blocksize**2)
    return c.emit("DepthToSpace", [x], [batch, channels, height * blocksize, width * blocksize], blocksize=blocksize)


def SpaceToDepth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check(x, blocksize, mode, slice(2, 4), blocksize)
    if blocksize == 1:
        return x
    batch, channels, height, width = x.shape
    shape = [batch, channels * blocksize**2, height // blocksize, width // blocksize]
    x = c.emit("SpaceToDepth", [x], shape, blocksize=blocksize)
    return _interleave(x, blocksize**2, channels) if mode == "CRD" else x
