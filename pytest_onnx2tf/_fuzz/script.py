"""The files with which a finding shows its fault where this package is not installed."""

from __future__ import annotations

import pprint
from pathlib import Path
from typing import Any

from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._candidate.interface import Binding, InterfaceMismatch
from pytest_onnx2tf._candidate.naming import pair
from pytest_onnx2tf._converters.bundled import Bundled, BundledOptimizer
from pytest_onnx2tf._converters.command import Command
from pytest_onnx2tf._converters.function import Function
from pytest_onnx2tf._converters.onnx2tf import Onnx2tf
from pytest_onnx2tf._fuzz.trial import Trial
from pytest_onnx2tf._options.declaration import from_keywords
from pytest_onnx2tf._options.layout import AS_IN_ONNX, layout_name
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._source.model import Model
from pytest_onnx2tf._worker.functions import ImportedFunction

SCRIPT_NAME = "reproduce.py"
_TEMPLATE = Path(__file__).with_name("script_template.py")
_PLACEHOLDER = "FINDING: dict[str, Any] = {}"


def standalone_files(trial: Trial, record: Record) -> dict[str, bytes]:
    """By name: the script, and the file that the converter wrote, if it wrote one."""
    model, options = Model(trial.case.model), from_keywords(Options, trial.all_keywords)
    finding: dict[str, Any] = {
        "seen": str(record).splitlines(),
        "converter": _how_to_convert(trial, options),
        "xnnpack": options.runtime != "builtin",
    }
    files = {}
    candidate = next(iter(trial.conversions.values()), None) if record.facts else None
    if candidate and isinstance(candidate.artifact.data, bytes) and candidate.artifact.kind in ("tflite", "onnx"):
        finding["file"] = f"converted.{candidate.artifact.kind}"
        finding |= _ports(model, candidate, options, trial, record)
        files[f"converted.{candidate.artifact.kind}"] = candidate.artifact.data
    # Names and messages reach the script only as literals.
    data = f"FINDING: dict[str, Any] = {pprint.pformat(finding, width=110, sort_dicts=False)}"
    return files | {SCRIPT_NAME: _TEMPLATE.read_text(encoding="utf-8").replace(_PLACEHOLDER, data).encode()}


def _how_to_convert(trial: Trial, options: Options) -> dict[str, Any] | None:
    """None for a converter that has no name outside this process, or options that cannot be written down."""
    converter, given = options.converter, {**(trial.keywords.get("convert_options") or {}), **trial.options}
    if not all(isinstance(value, str | int | float | list | tuple | dict | None) for value in given.values()):
        return None
    if isinstance(converter, Onnx2tf):
        kept = {"keep_shape_absolutely_input_names": list(trial.case.inputs)} if options.layout == AS_IN_ONNX else {}
        return {"onnx2tf": {"non_verbose": True, **kept, **given}}
    if isinstance(converter, Command):
        return {"command": list(converter.line.words)}
    if isinstance(converter, Bundled):
        target = "onnx2tf_converter:convert"
    elif isinstance(converter, BundledOptimizer):
        target = "onnx2tf_converter:optimize"
    elif isinstance(converter, Function) and isinstance(converter.function, ImportedFunction):
        target = converter.function.target
    else:
        return None
    calibrates = "calibration" in (options.convert_options or {})
    return {"function": target, "options": given, "io_layout": options.layout.to_write(), "calibrates": calibrates}


def _ports(model: Model, candidate: Candidate, options: Options, trial: Trial, record: Record) -> dict[str, Any]:
    """For each input and output of the model, its position in the file and its layout there."""
    facts = record.facts or candidate.facts
    try:
        # Of two layouts that fit, the record has the one that the check settled on, if it got that far.
        inputs = {
            x.spec.name: (x.position, facts.inputs[x.position].layout if record.outputs else layout_name(x.perm))
            for x in Binding(model, candidate, options.layout, trial.samples).inputs
        }
    except InterfaceMismatch:
        inputs = {name: (position, "onnx") for position, name in enumerate(list(model.inputs)[: len(facts.inputs)])}
    outputs = pair(list(model.outputs), [port.name for port in facts.outputs], candidate.output_aliases).positions
    return {
        "inputs": inputs,
        "outputs": {name: (position, facts.outputs[position].layout) for name, position in outputs.items()},
    }
