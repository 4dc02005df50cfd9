"""Convert with onnx2tf's flags, its channels-last inputs and its file names."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytest_onnx2tf
from onnx2tf_converter import Conversion, ConversionError, OptionError, convert
from onnx2tf_converter._for_plugin import input_sizes, load_model
from pytest_onnx2tf._cli.console import PASSED, PROGRAM, say, working
from pytest_onnx2tf._cli.cut import cut, fix_sizes
from pytest_onnx2tf._cli.like import OldInterface, read_interface
from pytest_onnx2tf._cli.onnx2tf_flags import NOT_NEEDED, PSEUDO_OPERATORS, REFUSED, Parser, add_arguments, given
from pytest_onnx2tf._cli.onnx2tf_samples import read_samples
from pytest_onnx2tf._cli.outputs import check_output, tflite_summary
from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._files import write_file
from pytest_onnx2tf._options.layout import layout_name
from pytest_onnx2tf._options.text_forms import read_layout, read_shapes
from pytest_onnx2tf._source.model import Declaration, Model, Sample

__all__ = ["Parser", "add_arguments", "convert_as_asked", "run"]

_CHECKED_SAMPLES = 3


def run(args: argparse.Namespace) -> int:
    if args.version:
        say(f"{PROGRAM} {version('pytest-onnx2tf')}")
    else:
        convert_as_asked(args)
    return PASSED


@dataclass(frozen=True)
class _Console:
    verbosity: str

    def info(self, text: str) -> None:
        if self.verbosity in ("debug", "info"):
            say(text)

    def note(self, text: str) -> None:
        if self.verbosity != "error":
            say(f"note: {text}", "yellow")


@dataclass(frozen=True)
class _Job:
    """What every file of one run has in common."""

    args: argparse.Namespace
    console: _Console
    model: Model
    layouts: Mapping[str, Any]
    shapes: Mapping[str, Any]
    like: OldInterface | None
    samples: list[Sample] | None
    avoided: list[str]

    def convert(self, **keywords: Any) -> Any:
        common: dict[str, Any] = {"io_layout": self.layouts, "input_shapes": self.shapes}
        return convert(self.model.source, grouped_conv=not self.args.disable_group_convolution, **common, **keywords)

    def tflite(self, real_dtypes: Any = (), **keywords: Any) -> Conversion:
        preset = "gpu" if self.args.optimization_for_gpu_delegate else None
        dtypes = [dtype for dtype in (real_dtypes, self.like and self.like.integer_dtypes) if dtype]
        return self.convert(**{"avoid": self.avoided, "preset": preset, "io_dtype": dtypes or None} | keywords)


def convert_as_asked(args: argparse.Namespace, graph: Any = None) -> list[Path]:
    """Return what was written. ``graph`` is a model in memory, in place of ``-i``."""
    if refused := given(args, REFUSED):
        raise UsageError(" ".join(f"{flag.short} (--{flag.name}) is not supported: {flag.text}." for flag in refused))
    path, folder = args.input_onnx_file_path, args.output_folder_path
    if path is None and graph is None:
        raise UsageError("There is no model: give -i (--input_onnx_file_path).")
    stem = "model" if path is None else path.stem
    check_output(folder, path or folder / f"{stem}.onnx", folder=True)
    console = _Console("error" if args.non_verbose else args.verbosity)
    for flag in given(args, NOT_NEEDED):
        console.info(f"note: {flag.short} is not needed: {flag.text}.")
    job = _job(args, console, path if graph is None else graph)

    # Everything is converted and checked before anything is written, so a failed run leaves no mixture of files.
    with working(f"converting {path or 'the model'}"):
        files = _tflite_files(job)
        saved_model = _saved_model(job)
    _run_checks(job, files)
    written = []
    for suffix, conversion in () if args.disable_model_save else files.items():
        written.append(folder / f"{stem}_{suffix}.tflite")
        write_file(written[-1], conversion.tflite)
        console.info(f"wrote {written[-1]}: {tflite_summary(conversion)}")
    if saved_model is not None and not args.disable_model_save:
        saved_model.save(folder)
        written.append(folder / "saved_model.pb")
        console.info(f"wrote the SavedModel {folder}")
    notes = [note for conversion in files.values() for note in conversion.notes]
    for note in dict.fromkeys(notes + (job.like.notes if job.like else [])):
        console.note(note)
    console.info(_layout_summary(job.layouts))
    return written


def _job(args: argparse.Namespace, console: _Console, source: Any) -> _Job:
    model, shapes = _model(args, source)
    stated = read_layout(args.io_layout) if args.io_layout else {}
    if not isinstance(stated, dict):
        raise UsageError("--io-layout takes NAME=LAYOUT here.")
    layouts, like = _default_layouts(args, model), None
    if args.like is not None:
        kept = dict.fromkeys((*args.keep_ncw_or_nchw_or_ncdhw_input_names, *_unmoved(args)), "onnx")
        like = read_interface(args.like, model.source, kept | stated, shapes)
        if like.quantize is not None and not args.output_integer_quantized_tflite:
            raise UsageError(f"--like: {args.like} has quantized inputs or outputs, which need -oiqt.")
        model, layouts, shapes = Model(like.model), dict(like.layouts), dict(like.shapes)
    layouts |= stated
    entries = args.custom_input_op_name_np_data_path
    samples = read_samples(entries, model, layouts, shapes) if entries else None
    return _Job(args, console, model, layouts, shapes, like, samples, _avoided(args, console))


def _model(args: argparse.Namespace, source: Any) -> tuple[Model, dict[str, Any]]:
    """Return the model, cut if that is asked for, and the sizes still to be fixed in it."""
    if args.batch_size is not None and args.batch_size < 1:
        raise UsageError(f"-b must be 1 or more, not {args.batch_size}.")
    model = Model(source)
    shapes: dict[str, Any] = read_shapes(args.overwrite_input_shape)
    for name, spec in model.inputs.items():
        if args.batch_size and spec.dims and not isinstance(spec.dims[0], int):
            shapes.setdefault(name, (args.batch_size, *[None] * (len(spec.dims) - 1)))
    starts, ends = args.input_names_to_interrupt_model_conversion, args.output_names_to_interrupt_model_conversion
    if not (starts or ends):
        return model, shapes
    own = {name: shape for name, shape in shapes.items() if name in model.inputs}
    proto = load_model(model.source)
    fix_sizes(proto, input_sizes([info for info in proto.graph.input if info.name in own], own))
    part = cut(proto, starts, ends)
    part.graph.name = f"part of {model.label}"
    return Model(part), {name: shapes[name] for name in shapes.keys() - own.keys()}


def _rank(spec: Declaration) -> int:
    return len(spec.dims or ())


def _unmoved(args: argparse.Namespace) -> list[str]:
    """The inputs that are said not to be channels-first."""
    return [*args.keep_nwc_or_nhwc_or_ndhwc_input_names, *args.keep_shape_absolutely_input_names]


def _default_layouts(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    kept, unmoved = args.keep_ncw_or_nchw_or_ncdhw_input_names, _unmoved(args)
    for name in (*kept, *unmoved):
        if name not in model.inputs:
            raise UsageError(f"{name!r} is not an input, so it has no shape to keep. {suggest(name, model.inputs)}")
    spatial = [name for name, spec in model.inputs.items() if _rank(spec) in (3, 4, 5)]
    channels_first = [name for name in spatial if name in kept or name not in unmoved]
    moved = [name for name in channels_first if name not in kept]
    # onnx2tf leaves an output in whatever layout its last operator had. This rule gives that for the usual cases.
    moved += [name for name, spec in model.outputs.items() if channels_first and _rank(spec) in (4, 5)]
    return {name: "channels_last" if name in moved else "onnx" for name in (*model.inputs, *model.outputs)}


def _layout_summary(layouts: Mapping[str, Any]) -> str:
    names = {name: layout if isinstance(layout, str) else layout_name(layout) for name, layout in layouts.items()}
    moved = ", ".join(name for name, layout in names.items() if layout == "channels_last") or "nothing"
    others = [f"{name}: axes {layout}." for name, layout in names.items() if layout not in ("onnx", "channels_last")]
    return " ".join([f"channels-last: {moved}.", *others, "Other inputs and outputs keep their ONNX shapes."])


def _avoided(args: argparse.Namespace, console: _Console) -> list[str]:
    names = args.replace_to_pseudo_operators
    for name in names:
        if name.lower() not in PSEUDO_OPERATORS:
            raise UsageError(f"-rtpo does not know {name!r}. {suggest(name.lower(), PSEUDO_OPERATORS)}")
        if PSEUDO_OPERATORS[name.lower()] is None:
            console.info(f"note: -rtpo {name} is not needed: it never becomes a Flex or custom operator.")
    return [builtin for name in names if (builtin := PSEUDO_OPERATORS[name.lower()])]


def _tflite_files(job: _Job) -> dict[str, Conversion]:
    """Return the conversions, by the suffix that onnx2tf gives their files."""
    args = job.args
    per_channel = args.quant_type == "per-channel"
    files = {"float32": job.tflite()}
    # No flag asks for these by themselves, so a model that cannot have them still gets the rest.
    optional: dict[str, dict[str, Any]] = {"float16": {"quantize": "float16"}}
    if args.output_dynamic_range_quantized_tflite or args.output_integer_quantized_tflite:
        files["dynamic_range_quant"] = job.tflite(quantize="dynamic_int8", per_channel=per_channel)
    if args.output_integer_quantized_tflite:
        calibrated = {"calibration": job.samples, "per_channel": per_channel}
        try:
            files["integer_quant"] = job.tflite("float32", quantize="int8", **calibrated)
        except OptionError as error:
            if job.samples is not None:
                raise
            raise UsageError(
                "-oiqt needs real inputs to calibrate on: -cind NAME FILE.npy MEAN STD, for each input."
            ) from error
        files["full_integer_quant"] = job.tflite(_integer_ports(job, "int8"), quantize="int8", **calibrated)
        int16 = calibrated | {"quantize": "int16"}
        optional["integer_quant_with_int16_act"] = int16 | {"real_dtypes": "float32"}
        optional["full_integer_quant_with_int16_act"] = int16 | {"real_dtypes": _integer_ports(job, "int16")}
    for suffix, keywords in optional.items():
        try:
            files[suffix] = job.tflite(**keywords)
        except ConversionError as error:
            job.console.note(f"the {suffix} file is not written: {error}")
    return files


def _integer_ports(job: _Job, quantize: str) -> Mapping[str, str]:
    """The dtypes of a full-integer file's real inputs and outputs."""
    if job.like is not None and job.like.quantize == quantize:
        return job.like.real_dtypes
    sides = ((job.model.inputs, job.args.input_quant_dtype), (job.model.outputs, job.args.output_quant_dtype))
    asked = {name: dtype for specs, dtype in sides for name, spec in specs.items() if spec.dtype == "float32"}
    return {name: dtype for name, dtype in asked.items() if quantize == "int8" or dtype == "float32"}


def _saved_model(job: _Job) -> Any:
    if not (job.args.output_signaturedefs or job.args.flatbuffer_direct_output_saved_model):
        return None
    try:
        return job.convert(target="saved_model")
    except ImportError as error:  # Most who pass the flag want only the TFLite file's signature, which it always has.
        job.console.note(f"the SavedModel is not written: {error}")
        return None


def _run_checks(job: _Job, files: Mapping[str, Conversion]) -> None:
    args = job.args
    if args.check_onnx_tf_outputs_elementwise_close_full or args.check_onnx_tf_outputs_elementwise_close:
        atol, rtol = (
            args.check_onnx_tf_outputs_elementwise_close_atol,
            args.check_onnx_tf_outputs_elementwise_close_rtol,
        )
        _check(job, files, "float32", _CHECKED_SAMPLES, must_pass=True, atol=atol, rtol=rtol)
    if args.eval_with_onnx:
        must_pass, tolerances = args.eval_fail_on_threshold, {"atol": args.eval_atol, "rtol": args.eval_rtol}
        _check(job, files, args.eval_target_tflite, args.eval_num_samples, must_pass=must_pass, **tolerances)
    if args.check_gpu_delegate_compatibility and not args.optimization_for_gpu_delegate:
        try:
            job.tflite(preset="gpu")
            job.console.info("With -ofgd, the model keeps to what the GPU accelerator takes.")
        except ConversionError as error:
            job.console.note(f"the model does not suit the GPU accelerator: {error}")


def _check(
    job: _Job, files: Mapping[str, Conversion], suffix: str, count: int, *, must_pass: bool, **tolerances: float | None
) -> None:
    if suffix not in files:
        raise UsageError(f"-ett names the {suffix} file, which this run does not make.")
    options: dict[str, Any] = {name: value for name, value in tolerances.items() if value is not None}
    if job.samples:
        options["inputs"] = job.samples[:count]
    else:
        options |= {"samples": count, "shapes": read_shapes(job.args.shape_hints) or None}
    with working(f"checking the {suffix} file"):
        record = pytest_onnx2tf.check_parity(
            job.model.source, tflite=files[suffix].tflite, io_layout=job.layouts, **options
        )
    if record.passed:
        job.console.info(str(record))
        return
    say(str(record))
    if must_pass:
        raise ConversionError(f"the {suffix} file does not pass the check", hint="Nothing was written.")
