"""Optimize an ONNX model, keeping its opset and interface, and verify the result against the original."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx2tf_converter
import pytest_onnx2tf
from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._cli.console import FAILED, PASSED, say, working
from pytest_onnx2tf._cli.outputs import check_output, graph_summary, serialized
from pytest_onnx2tf._converters.base import Converter, Request
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._files import write_file
from pytest_onnx2tf._options.layout import AS_IN_ONNX
from pytest_onnx2tf._options.settings import CHECK_SETTINGS, read_settings
from pytest_onnx2tf._options.text_forms import read_names
from pytest_onnx2tf._record.record import Record

_SETTINGS = [s for s in CHECK_SETTINGS if s.name in ("inputs", "seed", "samples", "run_at", "atol", "rtol", "timeout")]


@dataclass(frozen=True)
class _Finished(Converter):
    """Hands the check the very bytes that would be written."""

    data: bytes = field(repr=False)

    @property
    def name(self) -> str:
        return "the optimized model"

    def _convert(self, request: Request) -> Artifact:
        return Artifact("onnx", self.data, layout=AS_IN_ONNX)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", type=Path, metavar="MODEL", help="an .onnx file")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="where to write the result")
    parser.add_argument("--list-passes", action="store_true", help="list the passes and exit")
    parser.add_argument("--disable", action="append", default=[], metavar="PASS[,PASS]", help="passes to switch off")
    group = parser.add_argument_group("verification")
    group.add_argument("--no-verify", action="store_true", help="write the result without running it")
    for setting in _SETTINGS:
        group.add_argument(f"--{setting.flag}", **setting.argparse_keywords())


def run(args: argparse.Namespace) -> int:
    if args.list_passes:
        width = max(map(len, onnx2tf_converter.PASSES))
        say("\n".join(f"{name:{width}}  {text}" for name, text in onnx2tf_converter.PASSES.items()))
        return PASSED
    if args.model is None or args.output is None:
        raise UsageError("Give a model and where to write it: pytest-onnx2tf optimize MODEL -o FILE.")
    check_output(args.output, args.model)
    options = read_settings(_SETTINGS, lambda setting: getattr(args, setting.name), lambda s: f"--{s.flag}")
    disabled = read_names(args.disable)

    with working(f"optimizing {args.model}"):
        before = graph_summary(load_model(args.model, weights=False))
        optimized = onnx2tf_converter.optimize(args.model, disable=disabled)
        data = serialized(optimized)
    if not args.no_verify:
        with working("verifying the result"):
            record = _verify(args.model, data, options)
        if not record.passed:
            say(str(record))
            say(f"{_blame(record, args.model, disabled, options)} Nothing was written.", "red", error=True)
            return FAILED
        for warning in record.warnings:
            say(f"warning: {warning}", "yellow")
    write_file(args.output, data)
    verified = "not verified" if args.no_verify else "verified against the original"
    say(f"wrote {args.output}: {graph_summary(optimized)} (before: {before}); {verified}")
    return PASSED


def _verify(model: Path, data: bytes, options: dict[str, Any]) -> Record:
    return pytest_onnx2tf.check_parity(model, converter=_Finished(data), find_culprit=False, **options)


def _blame(record: Record, model: Path, disabled: Sequence[str], options: dict[str, Any]) -> str:
    """Switch the passes on one by one, and name each with which the model stops agreeing."""
    if record.outcome == "inconclusive":
        return "The result could not be verified. Give --inputs, or take it on trust with --no-verify."

    def agrees_without(names: Sequence[str]) -> bool:
        optimized = onnx2tf_converter.optimize(model, disable=[*disabled, *names])
        return _verify(model, serialized(optimized), options).passed

    passes = [name for name in onnx2tf_converter.PASSES if name not in disabled]
    guilty: list[str] = []
    with working("looking for the pass at fault"):
        if not agrees_without(passes):
            return "It disagrees even with every pass off: the model may be random, or the tolerance too tight."
        for index, name in enumerate(passes):
            if not agrees_without([*guilty, *passes[index + 1 :]]):
                guilty.append(name)
    if not guilty:
        return "It agreed when it was run again, so the model may be random."
    subject = f"The pass {guilty[0]} breaks" if len(guilty) == 1 else f"The passes {', '.join(guilty)} break"
    return f"{subject} this model. Run again with --disable {','.join(guilty)}."
