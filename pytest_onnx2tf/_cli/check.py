"""Check that each ONNX model and its conversion agree, and hold them to budgets and baselines."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_onnx2tf._cli.console import BAD_USAGE, FAILED, PASSED, say, working
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._gate.job import Job, baseline_path, run_job
from pytest_onnx2tf._gate.store import DEFAULT_FOLDER, Store
from pytest_onnx2tf._options.layers import KeywordLayer, merge
from pytest_onnx2tf._options.paths import absolute, find_models, relative
from pytest_onnx2tf._options.settings import CHECK_SETTINGS, RUN_SETTINGS, UPDATE_HELP, Setting, read_settings
from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report.files import FORMATS, check_destinations, write_reports
from pytest_onnx2tf._report.terminal import summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [MODEL ...] [--tflite FILE] [--inputs PATH] [options]"
    parser.add_argument("models", nargs="+", metavar="MODEL", help="an .onnx file, a folder of them or a glob")
    parser.add_argument("-v", "--verbose", action="store_true", help="explain the checks that pass, too")
    for title, settings in (("the check", CHECK_SETTINGS), ("baselines and reports", RUN_SETTINGS)):
        group = parser.add_argument_group(title)
        for setting in settings:
            group.add_argument(f"--{setting.flag}", **setting.argparse_keywords())
    group.add_argument("--junit", metavar="FILE", help="write a JUnit XML file")
    group.add_argument("--baseline", metavar="NAME", help="the baseline's name (default: the model's path)")
    group.add_argument("--update", action="store_true", help=UPDATE_HELP)


def run(args: argparse.Namespace) -> int:
    here = Path.cwd()
    settings = _read(args, RUN_SETTINGS) | ({} if args.junit is None else {"junit": args.junit})
    reports = {kind: absolute(settings[kind], here) for kind in FORMATS if kind in settings}
    check_destinations(reports)
    folder = absolute(settings.get("baseline_dir", DEFAULT_FOLDER), here)
    store = Store(folder, here, args.update, settings.get("require_baselines", False), "--update")

    jobs: list[Job] = []
    results: list[Result] = []
    try:
        jobs = _jobs(args, store)
        for job in jobs:
            position = f"[{len(results) + 1}/{len(jobs)}] " if len(jobs) > 1 else ""
            with working(f"{position}checking {job.name}"):
                results.append(run_job(job, store))
            _show(results[-1], position, args.verbose)
    finally:
        # Even an interrupted run replaces the reports, so that an older pass is not taken for this run's.
        outcome = Run(tuple(results), 0 < len(results) == len(jobs), _stale(store, jobs))
        write_reports(outcome, reports)
    if len(jobs) > 1 or results[0].record is not None:
        say("")
        for line, colour in summary(outcome, complete=args.verbose):
            say(line, colour)
    if any(result.record is None for result in results):
        return BAD_USAGE
    return PASSED if outcome.passed else FAILED


def _read(args: argparse.Namespace, settings: Sequence[Setting]) -> dict[str, Any]:
    return read_settings(settings, lambda setting: getattr(args, setting.name), lambda setting: f"--{setting.flag}")


def _jobs(args: argparse.Namespace, store: Store) -> list[Job]:
    bases = (store.root,)
    layer = KeywordLayer(_read(args, CHECK_SETTINGS) | {"baseline": args.baseline}, bases)
    models = (path for text in args.models for path in find_models(text, bases) or [absolute(text, store.root)])
    jobs: list[Job] = []
    owners: dict[Path, Path] = {}
    for model in dict.fromkeys(models):
        keywords = merge([layer], model)
        baseline = baseline_path(store, model, keywords)
        jobs.append(Job(relative(model, store.root), model, keywords, baseline))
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
        say(f"{position}pass: {result.name}")


def _stale(store: Store, jobs: Sequence[Job]) -> tuple[str, ...]:
    """Return the baselines whose model is gone. Those of tests are for pytest to judge."""
    used = {job.baseline for job in jobs}
    return tuple(store.stale(lambda path, b: path in used or bool(b.test) or os.path.exists(store.root / b.model)))
