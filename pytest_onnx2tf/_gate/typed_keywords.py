"""Give a function the fields of an options class as its keywords, for editors, type checkers and ``help``."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, cast

from pytest_onnx2tf._record.record import Record

if TYPE_CHECKING:
    from pytest_onnx2tf._source.model import ModelLike

Keywords = ParamSpec("Keywords")


class TakesOptions(Protocol[Keywords]):
    """A function that checks a model."""

    def __call__(self, model: ModelLike, *args: Keywords.args, **options: Keywords.kwargs) -> Record: ...


def keywords_of(options: Callable[Keywords, object]) -> Callable[[Callable[..., Record]], TakesOptions[Keywords]]:
    """Decorate a function or a method that takes a model and ``**options``."""

    def decorate(function: Any) -> TakesOptions[Keywords]:
        signature = inspect.signature(function)
        *positional, _ = signature.parameters.values()
        keywords = inspect.signature(options).parameters.values()
        function.__signature__ = signature.replace(parameters=[*positional, *keywords])
        return cast("TakesOptions[Keywords]", function)

    return decorate
