"""The fuzzer inside pytest: saved findings as regression tests, and campaigns as tests that xdist can spread."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._fuzz.manifest import (
    DEFAULT_FOLDER,
    FILE_NAME,
    INPUTS_NAME,
    MODEL_NAME,
    SECOND_INPUTS_NAME,
    Manifest,
)
from pytest_onnx2tf._gate.variants import fan_out
from pytest_onnx2tf._options.paths import locate, relative
from pytest_onnx2tf._plugin.checks import CheckFailed
from pytest_onnx2tf._plugin.collection import node_id
from pytest_onnx2tf._plugin.configuration import read_configuration
from pytest_onnx2tf._plugin.markers import bases
from pytest_onnx2tf._plugin.model_files import ModelItem

if TYPE_CHECKING:
    from pytest_onnx2tf._converters import Converter
    from pytest_onnx2tf._source.model import ModelLike

_LAYOUT_ARGUMENT = "onnx2tf_io_layout"


class FindingFile(pytest.File):
    """A finding's manifest. Its test checks the run's converter on the model and the inputs beside it."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            manifest = Manifest.read(self.path)
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        # Left to the test, a broken set-up would fail it, and so satisfy expected_to_fail.
        model, inputs = self.path.with_name(MODEL_NAME), self.path.with_name(INPUTS_NAME)
        for part in (model, inputs):
            if not part.exists():
                raise self.CollectError(f"The finding is not complete: {part} does not exist.")
        keywords = {"inputs": inputs, **manifest.check}
        if (second := self.path.with_name(SECOND_INPUTS_NAME)).exists():
            keywords["inputs"] = second.parent
        if manifest.drawn_for == _converter(self.config).name:
            calibration = {"calibration": keywords["inputs"]} if manifest.is_calibrated else {}
            keywords["convert_options"] = {**manifest.drawn_options, **calibration}
        item = ModelItem.from_parent(self, name="parity")
        item.add_marker(pytest.mark.onnx2tf(model, baseline=False, **keywords))
        if manifest.expected_to_fail:
            item.add_marker(pytest.mark.xfail(reason=manifest.expected_to_fail, strict=True, raises=AssertionError))
        yield item


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name != FILE_NAME:
        return None
    return FindingFile.from_parent(parent, path=file_path, nodeid=relative(file_path, parent.config.rootpath))


def _settings(config: pytest.Config) -> dict[str, Any]:
    return {name: value for layer in read_configuration(config).layers for name, value in layer.keywords.items()}


def _converter(config: pytest.Config) -> Converter:
    from pytest_onnx2tf._converters import ConverterSpecError, resolve

    try:
        return resolve(_settings(config).get("converter"))
    except ConverterSpecError as error:
        raise pytest.Collector.CollectError(str(error)) from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Give the argument `onnx2tf_io_layout` the run's layout, or else each that the run's converter can be held to."""
    if _LAYOUT_ARGUMENT in metafunc.fixturenames:
        layout = _settings(metafunc.config).get("io_layout")
        metafunc.parametrize(_LAYOUT_ARGUMENT, [layout] if layout else _converter(metafunc.config).layouts)


@pytest.fixture
def onnx2tf_fuzz(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Run a campaign with this run's settings, and fail on its findings. Each test draws graphs of its own.

    Given a model, it cuts the graphs from that.
    """

    def fuzz(
        model: ModelLike | None = None,
        *,
        examples: int | None = None,
        seconds: float | None = None,
        findings: str | os.PathLike[str] = DEFAULT_FOLDER,
        strict: bool = False,
        **options: Any,
    ) -> None:
        __tracebackhide__ = True
        from pytest_onnx2tf._fuzz import campaign

        settings = _settings(request.config) | options
        run_seed = campaign.fresh_seed() if settings.get("seed") is None else settings["seed"]
        test_seed = run_seed << 32 | zlib.crc32(node_id(request.node).partition("@")[0].encode())
        keywords = {name: value for name, value in settings.items() if name in campaign.CHECK_KEYWORDS}
        restrictions = {name: value for name, value in options.items() if name not in (*keywords, "seed")}
        source = locate(os.fspath(model), bases(request.node)) if isinstance(model, str | os.PathLike) else model
        root = request.config.rootpath
        for variant in fan_out(keywords, root):
            plan = campaign.make_plan(test_seed, variant.keywords, restrictions, strict, source)
            report = campaign.run_campaign(plan, campaign.Budget(examples, seconds), root / findings)
            if report.interrupted:
                raise KeyboardInterrupt
            text = f"On {variant.label}: {report}" if variant.label else str(report)
            if not report.passed:
                raise CheckFailed(f"{text}\n\nTo repeat this campaign, add --onnx2tf-seed={run_seed}.")
            print(text)

    return fuzz
