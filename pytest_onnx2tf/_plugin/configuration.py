"""The plugin's command-line options and ini keys."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._gate.store import DEFAULT_FOLDER, Store
from pytest_onnx2tf._options.layers import KeywordLayer, validate
from pytest_onnx2tf._options.paths import absolute, find_models
from pytest_onnx2tf._options.settings import CHECK_SETTINGS, RUN_SETTINGS, UPDATE_HELP, Setting, read_settings
from pytest_onnx2tf._plugin import ini
from pytest_onnx2tf._report.files import FORMATS, check_destinations


@dataclass(frozen=True)
class Configuration:
    """What the ini file and the command line ask of this run."""

    layers: tuple[KeywordLayer, ...]
    """The keywords for every check, from the weaker source to the stronger."""
    store: Store
    reports: dict[str, Path]
    model_paths: tuple[Path, ...] | None
    """The files and folders of ``--onnx2tf``; empty if it was given bare, and None if it was not given."""


def add_options(parser: pytest.Parser) -> None:
    """Declare ``--onnx2tf``, and an option and an ini key for each setting."""
    group = parser.getgroup("onnx2tf", "ONNX to TFLite parity")
    group.addoption(
        "--onnx2tf",
        action="append",
        nargs="?",
        metavar="PATH",
        help="check the .onnx files in this file, folder or glob, with no test code",
    )
    group.addoption("--onnx2tf-update", action="store_true", help=UPDATE_HELP)
    for setting in (*CHECK_SETTINGS, *RUN_SETTINGS):
        group.addoption(f"--onnx2tf-{setting.flag}", **setting.argparse_keywords())
        parser.addini(ini.PREFIX + setting.name, setting.help, default=None)


def read_configuration(config: pytest.Config) -> Configuration:
    """Read and validate the settings, so that a bad one stops the run before it starts."""
    try:
        return _read(config)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def _read(config: pytest.Config) -> Configuration:
    def from_ini(settings: Sequence[Setting]) -> dict[str, Any]:
        return read_settings(
            settings, lambda s: ini.ini_texts(config, s), lambda s: f"onnx2tf_{s.name} in the ini file"
        )

    def from_options(settings: Sequence[Setting]) -> dict[str, Any]:
        return read_settings(settings, lambda s: config.getoption(f"onnx2tf_{s.name}"), lambda s: f"--onnx2tf-{s.flag}")

    ini.check_spelling(config, (*CHECK_SETTINGS, *RUN_SETTINGS))
    here = config.invocation_params.dir
    layers: list[KeywordLayer] = []
    run: dict[str, Any] = {}
    for read, base in ((from_ini, _ini_folder(config)), (from_options, here)):
        layers.append(KeywordLayer(read(CHECK_SETTINGS), (base,)))
        validate(layers[-1].keywords)
        run |= {name: absolute(v, base) if isinstance(v, str) else v for name, v in read(RUN_SETTINGS).items()}
    store = Store(
        folder=run.get("baseline_dir", config.rootpath / DEFAULT_FOLDER),
        root=config.rootpath,
        update=config.getoption("onnx2tf_update"),
        require=run.get("require_baselines", False),
        is_named="baseline_dir" in run,
    )
    reports = {kind: run[kind] for kind in FORMATS if kind in run}
    check_destinations(reports)
    patterns = config.getoption("onnx2tf")
    paths = patterns and [path for text in patterns if text is not None for path in _model_paths(text, here)]
    return Configuration(tuple(layers), store, reports, None if paths is None else tuple(paths))


def report_paths(config: pytest.Config) -> dict[str, Path]:
    """Return where the reports go, as far as can be told before the options are validated."""
    paths = {}
    for setting in RUN_SETTINGS:
        if setting.name not in FORMATS:
            continue
        with contextlib.suppress(UsageError):
            if texts := getattr(config.known_args_namespace, ini.PREFIX + setting.name, None):
                paths[setting.name] = absolute(texts[-1].strip(), config.invocation_params.dir)
            elif texts := ini.ini_texts(config, setting):
                paths[setting.name] = absolute(texts[-1], _ini_folder(config))
    return paths


def _ini_folder(config: pytest.Config) -> Path:
    return config.inipath.parent if config.inipath else config.invocation_params.dir


def _model_paths(pattern: str, here: Path) -> list[Path]:
    path = absolute(pattern, here)
    if pattern and os.path.lexists(path):
        return [path]
    if pattern and not glob.has_magic(pattern):
        raise UsageError(f"--onnx2tf: there is no file or folder {path}.")
    return find_models(pattern, (here,)) or []
