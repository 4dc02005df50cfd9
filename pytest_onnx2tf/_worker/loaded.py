"""Keep a loaded model in the worker, so that many batches of samples pay for one load."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeVar

from pytest_onnx2tf._worker.client import TaskFailed, Worker

Argument = TypeVar("Argument")
Returned = TypeVar("Returned")

_keys = itertools.count()
_functions: dict[int, Callable[[Any], Any]] = {}
"""In the worker: what is loaded, by key."""


class Loaded(Generic[Argument, Returned]):
    """The function that ``load(*args)`` returns in the worker, for the length of a ``with`` block.

    Entering the block and ``map`` raise ``TaskFailed``. If the worker dies in between, the function is loaded again.
    """

    def __init__(self, worker: Worker, load: Callable[..., Callable[[Argument], Returned]], *args: object) -> None:
        self._worker, self._load, self._args = worker, load, args
        self._key = next(_keys)
        self._holder: int | None = None

    def __enter__(self) -> Self:
        self._worker.call(_keep, self._key, self._load, self._args)
        self._holder = self._worker.process_id
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_loaded:
            with contextlib.suppress(TaskFailed):  # A worker that dies has let go too.
                self._worker.call(_drop, self._key)

    def map(self, arguments: Sequence[Argument]) -> list[Returned]:
        """Call the function on each argument, in one round trip."""
        if not self._is_loaded:
            self.__enter__()
        return self._worker.call(_map, self._key, arguments)

    @property
    def _is_loaded(self) -> bool:
        return self._holder is not None and self._holder == self._worker.process_id


def _keep(key: int, load: Callable[..., Callable[[Any], Any]], args: Sequence[object]) -> None:
    _functions[key] = load(*args)


def _map(key: int, arguments: Sequence[Any]) -> list[Any]:
    return [_functions[key](argument) for argument in arguments]


def _drop(key: int) -> None:
    del _functions[key]
