"""The public ways to run a check."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pytest_onnx2tf._gate.budgets import violations
from pytest_onnx2tf._gate.typed_keywords import keywords_of
from pytest_onnx2tf._options.declaration import from_keywords
from pytest_onnx2tf._options.options import GateOptions, Options
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._worker.client import Worker

if TYPE_CHECKING:
    from pytest_onnx2tf._candidate.candidate import Candidate
    from pytest_onnx2tf._source.model import ModelLike


@keywords_of(Options)
def check_parity(model: ModelLike, **options: Any) -> Record:
    """Check that a converted model computes what ``model`` computes, and return the record.

    Args:
        model: The ONNX model: a path, its bytes or a ``ModelProto``. Or a TensorFlow model (``docs/tensorflow.md``).
        **options: The file or the converter (``tflite``, ``converter``), the samples (``inputs``), criteria (``atol``,
            ``top_k``), budgets (``max_size``) and the rest of ``docs/options.md``. None means the default.

    A wrong result, a crash and a hang are outcomes in the record. A bad argument or an unreadable file raises
    ``UsageError``.
    """
    __tracebackhide__ = True
    return run_check(model, options, {})


def run_check(model: ModelLike, options: Mapping[str, Any], conversions: dict[str, Candidate]) -> Record:
    """``check_parity``, for a caller that shares ``conversions`` among checks that differ only in their runtime."""
    __tracebackhide__ = True
    settings = from_keywords(Options, options)
    with Worker(settings.timeout) as worker:
        # Only now, so that this process and a new worker load NumPy and ONNX side by side.
        from pytest_onnx2tf._check.stages import run

        record = run(worker, model, settings, conversions)
    return record.with_violations(violations(settings, record))


@keywords_of(Options)
def assert_parity(model: ModelLike, **options: Any) -> Record:
    """Like ``check_parity``, but raise ``AssertionError`` with the explanation unless the check passes."""
    __tracebackhide__ = True
    record = check_parity(model, **options)
    if not record.passed:
        raise AssertionError(str(record))
    return record


class CheckFixture:
    """The ``onnx2tf_check`` fixture. Annotate it with this type for an editor to complete its keywords."""

    def __init__(self, check: Callable[..., Record]) -> None:
        self._check = check

    @keywords_of(GateOptions)
    def __call__(self, model: ModelLike, **options: Any) -> Record:
        """``assert_parity`` with the run's settings applied, and its record added to the summary and the reports."""
        __tracebackhide__ = True
        return self._check(model, **options)
