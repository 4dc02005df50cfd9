"""Check that each ONNX model and its conversion agree, and hold them to budgets and baselines."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from pytest_onnx2tf._cli.console import BAD_USAGE, FAILED, PASSED, say, working
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._gate.job import Job, JobRunner, baseline_path
from pytest_onnx2tf._gate.store import DEFAULT_FOLDER, Store
from pytest_onnx2tf._gate.variants import fan_out
from pytest_onnx2tf._options import kinds
from pytest_onnx2tf._options.declaration import Option
from pytest_onnx2tf._options.layers import KeywordLayer, merge
from pytest_onnx2tf._options.paths import absolute, find_models, relative
from pytest_onnx2tf._options.settings import CHECK_SETTINGS, RUN_SETTINGS, UPDATE_HELP, Setting, read_settings
from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report.files import FORMATS, check_destinations, void_reports, write_reports
from pytest_onnx2tf._report.terminal import summary
from pytest_onnx2tf._text import hanging, one_line

_RUN_SETTINGS = (*RUN_SETTINGS, Setting("junit", Option(kinds.PATH, "write a JUnit XML file")))


class Parser(argparse.ArgumentParser):
    """A command line that cannot be parsed must not leave an earlier run's passing reports either."""

    _words: Sequence[str] = ()

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._words = args
        return super().parse_intermixed_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        lenient = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for kind in FORMATS:
            lenient.add_argument(f"--{kind}", action="append", nargs="?")
        void_reports(_report_paths(lenient.parse_known_args(self._words)[0]))
        super().error(hanging(message))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [MODEL ...] [--tflite FILE] [--inputs PATH] [options]"
    parser.add_argument("models", nargs="+", metavar="MODEL", help="an .onnx file, a folder of them or a glob")
    parser.add_argument("-v", "--verbose", action="store_true", help="explain the checks that pass, too")
    for title, settings in (("the check", CHECK_SETTINGS), ("baselines and reports", _RUN_SETTINGS)):
        group = parser.add_argument_group(title)
        for setting in settings:
            group.add_argument(f"--{setting.flag}", **setting.argparse_keywords())
    group.add_argument("--baseline", metavar="NAME", help="the baseline's name (default: the model's path)")
    group.add_argument("--update", action="store_true", help=UPDATE_HELP)


def run(args: argparse.Namespace) -> int:
    here = Path.cwd()
    reports = _report_paths(args)
    void_reports(reports)
    settings = _read(args, _RUN_SETTINGS)
    check_destinations(reports)
    store = Store(
        folder=absolute(settings.get("baseline_dir", DEFAULT_FOLDER), here),
        root=here,
        update=args.update,
        require=settings.get("require_baselines", False),
        update_flag="--update",
        is_named="baseline_dir" in settings,
    )

    runner = JobRunner(store)
    jobs: list[Job] = []
    results: list[Result] = []
    try:
        jobs = _jobs(args, store)
        for job in jobs:
            position = f"[{len(results) + 1}/{len(jobs)}] " if len(jobs) > 1 else ""
            with working(f"{position}checking {job.name}"):
                results.append(runner.run(job))
            _show(results[-1], position, args.verbose)
    finally:
        # An interrupted run still reports the checks that it finished.
        outcome = Run(tuple(results), 0 < len(results) == len(jobs), _stale(store, jobs))
        write_reports(outcome, reports)
    if len(jobs) > 1 or results[0].record is not None:
        say("")
        for line, colour in summary(outcome, complete=args.verbose):
            say(line, colour)
    if any(result.record is None for result in results):
        return BAD_USAGE
    return PASSED if outcome.passed else FAILED


def _report_paths(args: argparse.Namespace) -> dict[str, Path]:
    texts = {kind: given[-1] for kind in FORMATS if (given := getattr(args, kind))}
    return {kind: absolute(text.strip(), Path.cwd()) for kind, text in texts.items() if text}


def _read(args: argparse.Namespace, settings: Sequence[Setting]) -> dict[str, Any]:
    for setting in settings:
        texts = getattr(args, setting.name) or []
        if setting.form == "value" and len(set(texts)) > 1:
            say(f"warning: --{setting.flag} takes one value, so only {texts[-1]!r} counts.", "yellow", error=True)
    return read_settings(settings, lambda setting: getattr(args, setting.name), lambda setting: f"--{setting.flag}")


def _jobs(args: argparse.Namespace, store: Store) -> list[Job]:
    bases = (store.root,)
    layer = KeywordLayer(_read(args, CHECK_SETTINGS) | {"baseline": args.baseline}, bases)
    models = (path for text in args.models for path in find_models(text, bases) or [absolute(text, store.root)])
    jobs: list[Job] = []
    owners: dict[Path, Path] = {}
    for model in dict.fromkeys(models):
        for variant in fan_out(merge([layer], model), store.root):
            baseline = baseline_path(store, model, variant)
            jobs.append(Job(variant.named(relative(model, store.root)), model, variant, baseline, family=model))
            if baseline is not None and owners.setdefault(baseline, model) != model and store.consults(baseline):
                raise UsageError(
                    f"{owners[baseline]} and {model} would share the baseline {baseline}. "
                    "Check them one at a time, or put {stem} in --baseline."
                )
    return jobs


def _show(result: Result, position: str, verbose: bool) -> None:
    if result.record is None:
        say(f"{position}error: {result.error}", "red", error=True)
    elif result.failed or verbose or not position:
        say(f"{position}{result.explanation}")
    else:
        say(f"{position}pass: {one_line(result.name)}")


def _stale(store: Store, jobs: Sequence[Job]) -> tuple[str, ...]:
    """Return the baselines whose model is gone. Those of tests are for pytest to judge."""
    used = {job.baseline for job in jobs}
    return tuple(store.stale(lambda path, b: path in used or bool(b.test) or os.path.exists(store.root / b.model)))
