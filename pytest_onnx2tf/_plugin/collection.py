"""Collection: a test for each model of a marker or of ``--onnx2tf``, and the baselines that the tests claim."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._gate.baseline import Baseline
from pytest_onnx2tf._gate.job import Job, baseline_path
from pytest_onnx2tf._options.layers import KeywordLayer, merge
from pytest_onnx2tf._options.paths import absolute, relative
from pytest_onnx2tf._plugin import markers
from pytest_onnx2tf._plugin.configuration import Configuration

_NODE_ID: pytest.StashKey[str] = pytest.StashKey()


class ModelFile(pytest.File):
    """An ``.onnx`` file."""

    def collect(self) -> Iterator[pytest.Item]:
        item = ModelItem.from_parent(self, name="parity")
        item.add_marker(pytest.mark.onnx2tf(self.path))
        yield item


class ModelItem(pytest.Item):
    """The test of a model that has no test code."""

    def runtest(self) -> None:
        """Do nothing more: the marker has run the check, as it does before any test's body."""

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, relative(self.path, self.config.rootpath)


def node_id(item: pytest.Item) -> str:
    """Return the id that ``item`` was collected with: xdist appends the name of its group later."""
    return item.stash.get(_NODE_ID, item.nodeid)


def _is_tooling(folder: Path) -> bool:
    """Whether a folder is hidden or holds installed packages, whose models are not the user's."""
    is_environment = (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()
    return is_environment or folder.name.startswith(".") or folder.name == "node_modules"


class Collection:
    """The hooks of collection, and what they learn."""

    def __init__(self, config: pytest.Config, configuration: Configuration) -> None:
        self._config = config
        self._configuration = configuration
        self._claims: dict[Path, str] = {}
        self._files: set[Path] = set()
        self._direct_checkers: set[str] = set()
        self._barren = set(configuration.model_paths or ())
        self._add_arguments()

    def _add_arguments(self) -> None:
        config, paths = self._config, self._configuration.model_paths
        if not paths:
            return
        # `pytest --onnx2tf models/` means those models alone, but the option in addopts must not hide the tests.
        typed = any(str(word).partition("=")[0] == "--onnx2tf" for word in config.invocation_params.args)
        if typed and config.args_source != pytest.Config.ArgsSource.ARGS:
            config.args = []
        present = {absolute(argument, config.invocation_params.dir) for argument in config.args}
        if pytest.version_tuple < (9,):  # Given a folder and something inside it, these drop the rest of the folder.
            present |= {path for path in paths if (present | set(paths)).intersection(path.parents)}
        config.args += [str(path) for path in dict.fromkeys(paths) if path not in present]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Look for models, and nothing else, in the folders that pytest skips by name, such as build and dist."""
        if not (paths := self._configuration.model_paths):
            return None
        for root in set(paths).intersection(collection_path.parents):
            is_folder = collection_path.is_dir()
            folders = collection_path.relative_to(root).parts[: None if is_folder else -1]
            if any(fnmatch.filter(folders, pattern) for pattern in self._config.getini("norecursedirs")):
                unwanted = _is_tooling(collection_path) if is_folder else collection_path.suffix.lower() != ".onnx"
                return unwanted or self._is_ignored(collection_path)
        return None

    def _is_ignored(self, path: Path) -> bool:
        def named(option: str) -> list[Path]:
            return [absolute(text, self._config.invocation_params.dir) for text in self._config.getoption(option) or ()]

        return path in named("ignore") or any(fnmatch.fnmatch(str(path), str(glob)) for glob in named("ignore_glob"))

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        paths = self._configuration.model_paths
        if paths is None:
            return None
        holders = {path for path in (file_path, *file_path.parents) if path in paths}
        is_onnx = file_path.suffix.lower() == ".onnx"
        # A shell expands `--onnx2tf models/*.onnx` into one value and several plain arguments.
        if file_path in holders or (is_onnx and (holders or not paths or parent.session.isinitpath(file_path))):
            self._barren -= holders
            return ModelFile.from_parent(parent, path=file_path, nodeid=relative(file_path, self._config.rootpath))
        return None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if cases := markers.cases(metafunc.definition):
            metafunc.fixturenames.append(markers.CASE_FIXTURE)
            metafunc.parametrize(markers.CASE_FIXTURE, cases, ids=[case.id for case in cases], indirect=True)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # This comes before deselection, so `-k` makes no baseline stale.
        self._files.add(item.path)
        if "onnx2tf_check" in getattr(item, "fixturenames", ()):
            item.stash[_NODE_ID] = item.nodeid
            self._direct_checkers.add(item.nodeid)
        if item.get_closest_marker(markers.MARKER):
            item.stash[_NODE_ID] = item.nodeid
            with contextlib.suppress(UsageError):  # The test reports it when it runs.
                self.job_for(item)

    def pytest_collection_modifyitems(self, session: pytest.Session) -> None:
        if self._barren and not self._config.getoption("lf", False):
            message = f"--onnx2tf: there is no .onnx file in {', '.join(sorted(map(str, self._barren)))}."
            session.ihook.pytest_collectreport(report=pytest.CollectReport("--onnx2tf", "failed", message, None))

    def job_for(self, item: pytest.Item) -> Job | None:
        """Settle what the markers of ``item`` ask for, and claim its baseline. Raises ``UsageError``."""
        if (case := markers.case_of(item)) is None:
            return None
        if case.error:
            raise UsageError(case.error)
        store, bases = self._configuration.store, markers.bases(item)
        model = markers.located(case.model, bases)
        path = model if isinstance(model, Path) else None
        keywords = merge(
            [*self._configuration.layers, *markers.defaults(item), KeywordLayer(case.keywords, bases)], path
        )
        test = "" if isinstance(item, ModelItem) else node_id(item)
        # A baseline's name starts with its model's, which need not be said again.
        label = re.sub(rf"\[{re.escape(case.id)}\]$|(?<=\[){re.escape(case.id)}-", "", test) if path else test
        baseline = baseline_path(store, model, keywords, label)
        if baseline is not None:
            self.claim(baseline, item)
        return Job(test or relative(item.path, store.root), model, keywords, baseline, test)

    def claim(self, baseline: Path, item: pytest.Item) -> None:
        """Reserve a baseline for ``item``. Two checks that shared one would overwrite each other's."""
        owner = self._claims.setdefault(baseline, node_id(item))
        store = self._configuration.store
        if owner != node_id(item) and store.consults(baseline):
            raise UsageError(
                f"{relative(baseline, store.root)} is also the baseline of {owner}. "
                "Give each check its own with baseline='NAME', which may hold {stem}."
            )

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
