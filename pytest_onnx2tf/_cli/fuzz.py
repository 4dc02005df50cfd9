"""Check a converter on generated graphs or pieces of a model. Each distinct failure is shrunk and saved as a test."""

from __future__ import annotations

import argparse
import json
import re
import shlex
import sys
import typing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from onnx2tf_converter._for_plugin import write_atomically
from pytest_onnx2tf._cli.console import FAILED, PASSED, say
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._fuzz.campaign import CHECK_KEYWORDS, DEFAULT_EXAMPLES, Budget, fresh_seed, make_plan, run_campaign
from pytest_onnx2tf._fuzz.manifest import DEFAULT_FOLDER
from pytest_onnx2tf._fuzz.report import Report
from pytest_onnx2tf._options.settings import CHECK_SETTINGS, read_settings
from pytest_onnx2tf._options.text_forms import read_names
from pytest_onnx2tf._report.files import check_destinations
from pytest_onnx2tf.strategies._space import Focus

_SETTINGS = tuple(setting for setting in CHECK_SETTINGS if setting.keyword in CHECK_KEYWORDS)
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}
_SECONDS_BETWEEN_LOG_LINES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the campaign")
    group.add_argument("--examples", type=int, metavar="N", help=f"stop after N graphs (default: {DEFAULT_EXAMPLES})")
    group.add_argument("--time", type=_duration, metavar="T", help="stop after this long, as in 90s, 30m or 8h")
    group.add_argument("--seed", type=int, metavar="N", help="repeat an earlier campaign (default: a new seed)")
    group.add_argument("-j", "--workers", type=int, default=1, metavar="N", help="check N graphs at a time")
    group.add_argument("--findings", type=Path, default=DEFAULT_FOLDER, metavar="FOLDER", help="default: %(default)s")
    group.add_argument("--strict", action="store_true", help="shrink and save refusals too, and fail on them")
    group.add_argument("--json", type=Path, metavar="FILE", help="write the counts, the findings and the coverage")
    group = parser.add_argument_group("the graphs")
    group.add_argument("--from", dest="model", type=Path, metavar="MODEL", help="cut the graphs from this ONNX model")
    group.add_argument("--operators", action="append", metavar="OP[,OP]", help="draw only these")
    group.add_argument("--exclude", action="append", metavar="OP[,OP]", help="never draw these")
    group.add_argument("--dtypes", action="append", metavar="NAME[,NAME]", help="such as float32,int64")
    group.add_argument("--ranks", type=_integers, metavar="LIST", help="such as 3,4 or 1-5")
    group.add_argument("--opsets", type=_integers, metavar="LIST", help="such as 17 or 11-18")
    group.add_argument("--max-nodes", type=int, metavar="N", help="default: 30, or 8 with --from")
    group.add_argument("--max-side", type=int, metavar="N", help="the largest size drawn for an axis")
    group.add_argument("--static", action="store_true", help="no symbolic dimensions")
    group.add_argument("--focus", choices=typing.get_args(Focus), help="what to draw most of (default: layout)")
    group = parser.add_argument_group("the check")
    for setting in _SETTINGS:
        group.add_argument(f"--{setting.flag}", **setting.argparse_keywords())


def run(args: argparse.Namespace) -> int:
    if args.workers < 1:
        raise UsageError(f"--workers must be 1 or more, not {args.workers}.")
    check_destinations({"json": args.json.absolute()} if args.json else {})
    if args.json:  # If this campaign is killed, an earlier one's pass must not be taken for its result.
        args.json.resolve().unlink(missing_ok=True)
    budget = Budget(args.examples, args.time)
    keywords = read_settings(_SETTINGS, lambda s: getattr(args, s.name), lambda s: f"--{s.flag}")
    seed = fresh_seed() if args.seed is None else args.seed
    plan = make_plan(seed, keywords, _restrictions(args), args.strict, args.model)
    say(f"fuzzing {plan.keywords['converter'].name} with --seed {plan.seed}", error=True)
    with _Progress(budget) as progress:
        report = run_campaign(plan, budget, args.findings, args.workers, progress.show)
    say(str(report))
    if report.findings:
        say(f"\nTo run the findings as tests: {_replay_command(args)}")
    if args.json:
        write_atomically(args.json, json.dumps(report.to_dict(), indent=1).encode() + b"\n")
    if report.interrupted:
        raise KeyboardInterrupt
    return PASSED if report.passed else FAILED


def _duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smh]?)", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90s, 30m or 8h")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def _integers(text: str) -> list[int]:
    if not re.fullmatch(r"\d{1,3}(-\d{1,3})?(,\d{1,3}(-\d{1,3})?)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 3,4 or 11-18")
    ends = [part.split("-") for part in text.split(",")]
    return [number for pair in ends for number in range(int(pair[0]), int(pair[-1]) + 1)]


def _restrictions(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in ("ranks", "opsets", "max_nodes", "max_side", "focus")}
    given |= {name: read_names(texts) for name in ("operators", "exclude", "dtypes") if (texts := getattr(args, name))}
    if args.static and args.model is None:  # Pieces have fixed sizes anyway.
        given["symbolic"] = False
    return {name: value for name, value in given.items() if value is not None}


def _replay_command(args: argparse.Namespace) -> str:
    options = [f"--onnx2tf-converter={text}" for text in args.converter or ()]
    options += [f"--onnx2tf-convert-option={text}" for text in args.convert_option or ()]
    return shlex.join(["pytest", str(args.findings), *options])


class _Progress:
    """A bar on a terminal, and now and then a line in a log."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._logged = budget, 0.0
        layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining} {desc}"
        self._bar = tqdm(total=1.0, bar_format=layout, leave=False, disable=None, smoothing=0)

    def __enter__(self) -> _Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def show(self, report: Report) -> None:
        status = f"{report.examples} graphs, {len(report.findings)} findings"
        shares = [(report.examples, self._budget.examples), (report.seconds, self._budget.seconds)]
        done = min(1.0, max(spent / limit for spent, limit in shares if limit))
        if not self._bar.disable:
            self._bar.set_description_str(status, refresh=False)
            self._bar.update(done - self._bar.n)
        elif report.seconds - self._logged >= _SECONDS_BETWEEN_LOG_LINES:
            self._logged = report.seconds
            print(f"{done:.0%} after {report.seconds:.0f} s: {status}", file=sys.stderr, flush=True)
