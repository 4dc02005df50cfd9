"""Convert with onnx2tf's flags, its channels-last inputs and its file names."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import pytest_onnx2tf
from onnx2tf_converter import Conversion, ConversionError, convert
from onnx2tf_converter._for_plugin import (
    count_operators,
    input_sizes,
    io_permutations,
    load_model,
    read_calibration,
    read_whole,
)
from pytest_onnx2tf._cli.console import FAILED, PASSED, say, working
from pytest_onnx2tf._cli.cut import cut, fix_sizes
from pytest_onnx2tf._cli.float_interface import with_float_interface
from pytest_onnx2tf._cli.onnx2tf_flags import PSEUDO_OPERATORS, WORKAROUNDS, Parser, add_arguments
from pytest_onnx2tf._cli.outputs import check_output, write_tflite
from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._options.text_forms import read_layout, read_shapes
from pytest_onnx2tf._source.model import Declaration, Model, Sample

__all__ = ["Parser", "add_arguments", "run"]

_CHECKED_SAMPLES = 3


def run(args: argparse.Namespace) -> int:
    check_output(args.o, args.i, folder=True)
    for flag, (_, _, instead) in WORKAROUNDS.items():
        if getattr(args, flag[1:]):
            say(f"note: {flag} is not needed: {instead}.")
    model, shapes = _model(args)
    layouts = _layouts(args, model)
    interface: dict[str, Any] = {"io_layout": layouts, "input_shapes": shapes}
    limits = {"grouped_conv": not args.dgc, "avoid": _avoided(args.rtpo), "preset": "gpu" if args.ofgd else None}
    samples = _samples(args, model, layouts, shapes)

    # Everything is converted and checked before anything is written, so a failed run leaves no mixture of files.
    with working(f"converting {args.i}"):
        files = _tflite_files(args, model, samples, interface | limits)
        saved_model = (
            convert(model.source, target="saved_model", grouped_conv=not args.dgc, **interface) if args.osd else None
        )
    if args.cotof and not _agrees(model, files["float32"], samples, layouts):
        say("The float32 file does not pass the check. Nothing was written.", "red", error=True)
        return FAILED
    for suffix, conversion in files.items():
        write_tflite(args.o / f"{args.i.stem}_{suffix}.tflite", conversion)
    if saved_model is not None:
        saved_model.save(args.o)
        say(f"wrote the SavedModel {args.o}")
    for note in dict.fromkeys(note for conversion in files.values() for note in conversion.notes):
        say(f"note: {note}", "yellow")
    moved = [name for name, layout in layouts.items() if layout == "channels_last"]
    say(f"channels-last: {', '.join(moved) or 'nothing'}. Other inputs and outputs keep their ONNX shapes.")
    return PASSED


def _model(args: argparse.Namespace) -> tuple[Model, dict[str, Any]]:
    """Return the model, cut if that is asked for, and the sizes still to be fixed in it."""
    if args.b is not None and args.b < 1:
        raise UsageError(f"-b must be 1 or more, not {args.b}.")
    model = Model(args.i)
    shapes: dict[str, Any] = read_shapes(args.ois)
    for name, spec in model.inputs.items():
        if args.b and spec.dims and not isinstance(spec.dims[0], int):
            shapes.setdefault(name, (args.b, *[None] * (len(spec.dims) - 1)))
    if not (args.inimc or args.onimc):
        return model, shapes
    own = {name: shape for name, shape in shapes.items() if name in model.inputs}
    proto = load_model(args.i)
    fix_sizes(proto, input_sizes([info for info in proto.graph.input if info.name in own], own))
    part = cut(proto, args.inimc, args.onimc)
    part.graph.name = f"part of {args.i.name}"
    return Model(part), {name: shapes[name] for name in shapes.keys() - own.keys()}


def _rank(spec: Declaration) -> int:
    return len(spec.dims or ())


def _layouts(args: argparse.Namespace, model: Model) -> dict[str, str]:
    for name in (*args.k, *args.kt, *args.kat):
        if name not in model.inputs:
            raise UsageError(f"{name!r} is not an input, so it has no shape to keep. {suggest(name, model.inputs)}")
    spatial = [name for name, spec in model.inputs.items() if _rank(spec) in (3, 4, 5)]
    channels_first = [name for name in spatial if name in args.k or name not in (*args.kt, *args.kat)]
    moved = [name for name in channels_first if name not in args.k]
    # onnx2tf leaves an output in whatever layout its last operator had. This rule gives that for the usual cases.
    moved += [name for name, spec in model.outputs.items() if channels_first and _rank(spec) in (4, 5)]
    given = read_layout(args.io_layout) if args.io_layout else {}
    if not isinstance(given, dict):
        raise UsageError("--io-layout takes NAME=LAYOUT here.")
    return {name: "channels_last" if name in moved else "onnx" for name in (*model.inputs, *model.outputs)} | given


def _avoided(names: list[str]) -> list[str]:
    for name in names:
        if name.lower() not in PSEUDO_OPERATORS:
            raise UsageError(f"-rtpo does not know {name!r}. {suggest(name.lower(), PSEUDO_OPERATORS)}")
        if PSEUDO_OPERATORS[name.lower()] is None:
            say(f"note: -rtpo {name} is not needed: it never becomes a Flex or custom operator.")
    return [builtin for name in names if (builtin := PSEUDO_OPERATORS[name.lower()])]


def _samples(
    args: argparse.Namespace, model: Model, layouts: Mapping[str, str], shapes: Mapping[str, Any]
) -> list[Sample] | None:
    """Return the data of ``-cind``, normalised and in the model's layout."""
    if not args.cind:
        if args.oiqt:
            raise UsageError("-oiqt needs real inputs to calibrate on: -cind NAME FILE.npy MEAN STD, for each input.")
        return None
    arrays = {}
    for words in args.cind:
        if len(words) not in (2, 4):
            raise UsageError(f"-cind takes NAME FILE, or NAME FILE MEAN STD, not {' '.join(words)!r}.")
        if words[0] not in model.inputs:
            raise UsageError(f"-cind names {words[0]!r}, which is not an input. {suggest(words[0], model.inputs)}")
        arrays[words[0]] = _array(model.inputs[words[0]], layouts[words[0]], *words[1:])
    return list(read_calibration(model.proto, arrays, shapes))


def _array(spec: Declaration, layout: str, file: str, mean: str | None = None, std: str | None = None) -> Any:
    array = read_whole(Path(file))
    if mean is not None and std is not None:
        try:
            with np.errstate(divide="raise", invalid="raise"):
                array = ((array - np.float64(json.loads(mean))) / np.float64(json.loads(std))).astype(spec.dtype)
        except (ValueError, TypeError, FloatingPointError) as error:
            raise UsageError(f"-cind {spec.name}: cannot normalise by {mean} and {std}: {error}") from None
    if layout != "channels_last" or array.ndim != _rank(spec):
        return array
    # The data is in the converted file's layout, as onnx2tf documents, unless only the model's own fits.
    (perm,) = io_permutations({spec.name: layout}, {spec.name: array.ndim}).values()
    moved = array.transpose(np.argsort(perm))
    return moved if spec.with_batch(None).accepts(moved.shape) else array


def _tflite_files(
    args: argparse.Namespace, model: Model, samples: list[Sample] | None, keywords: dict[str, Any]
) -> dict[str, Conversion]:
    """Return the conversions, by the suffix that onnx2tf gives their files."""
    files = {"float32": convert(model.source, **keywords)}
    if args.odrqt or args.oiqt:
        files["dynamic_range_quant"] = convert(model.source, quantize="dynamic_int8", **keywords)
    if args.oiqt:
        full = files["full_integer_quant"] = convert(model.source, quantize="int8", calibration=samples, **keywords)
        wrapped = with_float_interface(full.tflite)
        files["integer_quant"] = replace(full, tflite=wrapped, operators=count_operators(wrapped))
    try:
        files["float16"] = convert(model.source, quantize="float16", **keywords)
    except ConversionError as error:  # No flag asked for this one, and it needs an extra.
        say(f"note: the float16 file is not written: {error}", "yellow")
    return files


def _agrees(model: Model, file: Conversion, samples: list[Sample] | None, layouts: Mapping[str, str]) -> bool:
    with working("checking the float32 file"):
        record = pytest_onnx2tf.check_parity(
            model.source,
            tflite=file.tflite,
            inputs=samples and samples[:_CHECKED_SAMPLES],
            io_layout=layouts,
        )
    say(str(record))
    return record.passed
