"""Collection: a test for each model of a marker, the jobs of each test, and the baselines that they claim."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._gate.baseline import Baseline
from pytest_onnx2tf._gate.job import Job, baseline_path
from pytest_onnx2tf._gate.variants import Variant, fan_out
from pytest_onnx2tf._options.layers import KeywordLayer, merge
from pytest_onnx2tf._options.paths import absolute, relative
from pytest_onnx2tf._plugin import markers
from pytest_onnx2tf._plugin.configuration import Configuration
from pytest_onnx2tf._plugin.model_files import ModelItem

_NODE_ID: pytest.StashKey[str] = pytest.StashKey()


def node_id(item: pytest.Item) -> str:
    """Return the id that ``item`` was collected with: xdist appends the name of its group later."""
    return item.stash.get(_NODE_ID, item.nodeid)


class Collection:
    """The hooks of collection, and what they learn."""

    def __init__(self, config: pytest.Config, configuration: Configuration) -> None:
        self._config = config
        self._configuration = configuration
        self._claims: dict[Path, str] = {}
        self._files: set[Path] = set()
        self._direct_checkers: set[str] = set()

    @property
    def has_checks(self) -> bool:
        """Whether any test that this process has collected asks for a check."""
        return bool(self._claims or self._direct_checkers)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        test = metafunc.definition
        if cases := [case for marked in markers.cases(test) for case in self._one_for_each_variant(test, marked)]:
            metafunc.fixturenames.append(markers.CASE_FIXTURE)
            metafunc.parametrize(markers.CASE_FIXTURE, cases, ids=[case.id for case in cases], indirect=True)

    def _one_for_each_variant(self, item: pytest.Item, case: markers.MarkedModel) -> list[markers.MarkedModel]:
        try:
            bases = markers.bases(item)
            variants = self._variants(item, markers.located(case.model, bases), KeywordLayer(case.keywords, bases))
        except UsageError:  # The test reports it when it runs.
            return [case]
        return [dataclasses.replace(case, variant=variant.label) for variant in variants]

    def _variants(self, item: pytest.Item, model: Any, own: KeywordLayer) -> list[Variant]:
        layers = [*self._configuration.layers, *markers.defaults(item), own]
        return fan_out(merge(layers, model if isinstance(model, Path) else None), self._config.rootpath)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # This comes before deselection, so `-k` makes no baseline stale.
        self._files.add(item.path)
        if "onnx2tf_check" in getattr(item, "fixturenames", ()):
            item.stash[_NODE_ID] = item.nodeid
            self._direct_checkers.add(item.nodeid)
        if item.get_closest_marker(markers.MARKER):
            item.stash[_NODE_ID] = item.nodeid
            with contextlib.suppress(UsageError):  # The test reports it when it runs.
                list(self.marker_jobs(item))

    def marker_jobs(self, item: pytest.Item) -> Iterator[Job]:
        """Settle what the markers of ``item`` ask for, and claim the baselines. Raises ``UsageError``.

        A test that could not be given a parameter for each variant, such as a unittest method, has a job for each.
        """
        if (case := markers.case_of(item)) is None:
            return
        if case.error:
            raise UsageError(case.error)
        store, bases = self._configuration.store, markers.bases(item)
        model = markers.located(case.model, bases)
        variants = self._variants(item, model, KeywordLayer(case.keywords, bases))
        test, label = ("", item.variant) if isinstance(item, ModelItem) else (node_id(item), case.variant)
        # A baseline's name starts with its model's and ends with its variant's, which need not be said again.
        plain_test = _with_parameter(test, case.id, "" if isinstance(model, Path) else case.name)
        # The cases of one marker hold the same dictionary, which tells them from those of a marker stacked on it.
        family = (plain_test, case.name, id(case.keywords)) if test else item.path
        for variant in [variant for variant in variants if variant.label == label] or variants:
            if not test:
                name = variant.named(relative(item.path, store.root))
            else:
                name = test if variant.label == label else variant.named(test)
            baseline = baseline_path(store, model, variant, plain_test)
            yield self._claimed(Job(name, model, variant, baseline, test, family), item)

    def direct_jobs(self, item: pytest.Item, name: str, model: Any, options: dict[str, Any]) -> Iterator[Job]:
        """The same for a call of ``onnx2tf_check``, which has a baseline only if it names one."""
        bases = (Path.cwd(), *markers.bases(item))
        model, family = markers.located(model, bases), object()
        for variant in self._variants(item, model, KeywordLayer(options, bases)):
            is_pinned = variant.keywords.get("baseline")
            baseline = baseline_path(self._configuration.store, model, variant) if is_pinned else None
            yield self._claimed(Job(variant.named(name), model, variant, baseline, node_id(item), family), item)

    def _claimed(self, job: Job, item: pytest.Item) -> Job:
        """Reserve the baseline of ``job``. Two checks that shared one would overwrite each other's."""
        if job.baseline is None:
            return job
        store = self._configuration.store
        owner = self._claims.setdefault(job.baseline, node_id(item))
        if owner != node_id(item) and store.consults(job.baseline) and not store.is_borrowed(job.baseline, job.variant):
            raise UsageError(
                f"{relative(job.baseline, store.root)} is also the baseline of {owner}. "
                "Give each check its own with baseline='NAME', which may hold {stem}."
            )
        return job

    def stale_baselines(self) -> list[str]:
        """Return the baselines whose test or model is gone. One that this run cannot judge is not stale."""
        config = self._config
        picked = {absolute(a.partition("::")[0], config.invocation_params.dir) for a in config.args if "::" in a}
        seen_whole = set() if config.getoption("lf", False) else self._files - picked

        def is_used(path: Path, baseline: Baseline) -> bool:
            if path in self._claims or baseline.test in self._direct_checkers:
                return True
            source = absolute(baseline.test.partition("::")[0] or baseline.model, config.rootpath)
            return os.path.exists(source) and not (baseline.test and source in seen_whole)

        return list(self._configuration.store.stale(is_used))


def _with_parameter(test: str, parameter: str, replacement: str) -> str:
    """Replace the first parameter in a test's id, or remove it."""
    escaped = re.escape(parameter)
    if replacement:
        return re.sub(rf"(?<=\[){escaped}(?=[]-])", replacement, test)
    return re.sub(rf"\[{escaped}\]$|(?<=\[){escaped}-", "", test)
