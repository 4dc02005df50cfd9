"""The converter's errors for bad arguments, as a check raises them: each is also a ``UsageError``."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from onnx2tf_converter import ModelFileError, OptionError
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._text import hanging, one_line


class UnreadableModelError(ModelFileError, UsageError):
    """The model of a check cannot be read."""


class ConvertOptionError(OptionError, UsageError):
    """An argument that a check hands to the converter is wrong."""


class MissingExtraError(ConvertOptionError, ImportError):
    """An argument asks for an extra that is not installed."""


BAD_ARGUMENTS = (UsageError, ModelFileError, OptionError)


@contextlib.contextmanager
def as_usage_errors() -> Iterator[None]:
    """The converter stands alone, so its own errors cannot derive from ``UsageError``."""
    __tracebackhide__ = True
    try:
        yield
    except UsageError:
        raise
    except (ModelFileError, OptionError) as error:
        place = {"node": error.node, "op_type": error.op_type and one_line(error.op_type)}
        raise _kind_for(error)(hanging(error.reason), hint=error.hint, opset=error.opset, **place) from None


def _kind_for(error: ModelFileError | OptionError) -> type[UnreadableModelError | ConvertOptionError]:
    if isinstance(error, ModelFileError):
        return UnreadableModelError
    return MissingExtraError if isinstance(error, ImportError) else ConvertOptionError
