"""``--onnx2tf``: a test for each model, with no test code.

The models are found as the marker and the command find them, and are handed to the session. pytest's own walk would
drop dangling links and the folders ``build`` and ``dist``, and it cannot be given a path with brackets.
"""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._gate.variants import fan_out
from pytest_onnx2tf._options.layers import KeywordLayer, merge
from pytest_onnx2tf._options.paths import absolute, is_onnx_path, is_saved_model, models_under, relative
from pytest_onnx2tf._text import loggable, one_line

_OUTPUT_FOLDERS = ("build", "dist")


class ModelFile(pytest.File):
    """A model, with a test for each file and runtime that the run's settings name."""

    def __init__(self, *, layers: Sequence[KeywordLayer], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._layers = layers

    def collect(self) -> Iterator[pytest.Item]:
        for variant in fan_out(merge(self._layers, self.path), self.config.rootpath):
            item = ModelItem.from_parent(self, name=loggable(variant.named("parity")))
            item.variant = variant.label
            item.add_marker(pytest.mark.onnx2tf(self.path))
            yield item


class ModelItem(pytest.Item):
    """The test of a model that has no test code."""

    variant = ""
    """The label of the one variant that it checks."""

    def runtest(self) -> None:
        """Do nothing more: the marker has run the check, as it does before any test's body."""

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid.removesuffix("::parity")


class ModelFiles:
    """The hooks that collect the models in ``paths``. With no paths, pytest's own arguments are searched."""

    def __init__(self, config: pytest.Config, paths: Sequence[Path], layers: Sequence[KeywordLayer]) -> None:
        self._config, self._layers, self._paths = config, layers, list(dict.fromkeys(paths))
        self._here = config.invocation_params.dir
        if paths:
            self._add_arguments()

    def _add_arguments(self) -> None:
        """Let pytest visit the paths too, for the tests and the ``conftest.py`` files that lie among the models."""
        config = self._config
        # `pytest --onnx2tf models/` means those models alone, but the option in addopts must not hide the tests.
        typed = any(str(word).partition("=")[0] == "--onnx2tf" for word in config.invocation_params.args)
        if typed and config.args_source != pytest.Config.ArgsSource.ARGS:
            config.args = []
        present = {absolute(argument, self._here) for argument in config.args}
        if pytest.version_tuple < (9,):  # Given a folder and something inside it, these drop the rest of the folder.
            given = present | set(self._paths)
            present |= {path for path in self._paths if given.intersection(path.parents)}
        for path in self._paths:
            argument = relative(path, self._here)
            names_a_test = "[" in argument or "::" in argument
            if os.path.exists(path) and not (path in present or names_a_test or is_saved_model(path)):
                config.args.append(argument)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """pytest would follow a cycle of links for as long as the system lets it."""
        from onnx2tf_converter._for_plugin import is_skipped_folder

        return True if os.path.islink(collection_path) and is_skipped_folder(collection_path) else None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        """pytest insists on a collector for each file among its arguments."""
        if parent.session.isinitpath(file_path) and (file_path in self._paths or is_onnx_path(file_path)):
            return self._collector(file_path, parent)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not isinstance(collector, pytest.Session) or not report.passed:
            return report
        try:
            models = self._models(collector)
        except UsageError as error:
            message = loggable(f"--onnx2tf: {error}")
            collector.ihook.pytest_collectreport(report=pytest.CollectReport("--onnx2tf", "failed", message, None))
        else:
            report.result += [self._collector(path, collector) for path in models if not collector.isinitpath(path)]
        return report

    def _collector(self, path: Path, parent: pytest.Collector) -> ModelFile:
        # In an id, "::" would end the file's name.
        name = loggable(one_line(relative(path, self._config.rootpath))).replace("::", r":\:")
        return ModelFile.from_parent(parent, path=path, nodeid=name, layers=self._layers)

    def _models(self, session: pytest.Session) -> list[Path]:
        arguments = [absolute(argument.partition("::")[0], self._here) for argument in self._config.args]
        # A shell expands `--onnx2tf models/*.onnx` into one value and several plain arguments.
        models = [path for path in arguments if is_onnx_path(path) and not path.is_dir()]
        if not self._paths:
            models += [model for path in arguments if path.is_dir() for model in self._search(path, session)]
            if not models:
                raise UsageError(f"there is no .onnx file in {', '.join(map(str, arguments))}. Give it a path.")
        for path in self._paths:
            found = self._search(path, session) if path.is_dir() and not is_saved_model(path) else [path]
            if not found:
                raise UsageError(f"there is no .onnx file in {path}.")
            models += found
        return list(dict.fromkeys(models))

    def _search(self, folder: Path, session: pytest.Session) -> list[Path]:
        def is_ignored(model: Path) -> bool:
            way = [model, *model.parents[: model.parents.index(folder)]]
            return any(self._is_ignored(path, session) for path in way)

        return [model for model in models_under(folder) if not is_ignored(model)]

    def _is_ignored(self, path: Path, session: pytest.Session) -> bool:
        """Whether the user has told pytest to leave ``path`` out. That it skips a folder by name is not enough."""
        config = self._config
        entered = config.getini("norecursedirs") if self._paths else _OUTPUT_FOLDERS
        if not any(fnmatch.fnmatch(path.name, pattern) for pattern in entered):
            return bool(session.gethookproxy(path.parent).pytest_ignore_collect(collection_path=path, config=config))
        ignored = [absolute(text, self._here) for text in config.getoption("ignore") or ()]
        globs = [absolute(text, self._here) for text in config.getoption("ignore_glob") or ()]
        return path in ignored or any(fnmatch.fnmatch(str(path), str(glob)) for glob in globs)
