"""Convert an ONNX model to TFLite or a SavedModel, or a TensorFlow model to ONNX or TFLite."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from pytest_onnx2tf._cli.console import PASSED, say, working
from pytest_onnx2tf._cli.outputs import check_output, graph_summary, serialized, write_tflite
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._files import write_file
from pytest_onnx2tf._options.paths import is_tensorflow_path
from pytest_onnx2tf._options.text_forms import read_layout, read_names, read_shapes
from pytest_onnx2tf._worker.functions import local_function

_TARGETS = {"tflite": ".tflite", "saved_model": "", "onnx": ".onnx"}
_PRECISIONS = ("float16", "dynamic_int8", "dynamic_int4", "int8", "int16")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an .onnx file, a Keras file, a SavedModel or a frozen graph")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="where to write the result")
    add("--to", choices=_TARGETS, help="what to write (default: onnx if FILE ends in .onnx, else tflite)")
    add("--why-transposes", action="store_true", help="say which two operators force each remaining transpose")

    add = parser.add_argument_group("inputs and outputs").add_argument
    add("--io-layout", action="append", metavar="[NAME=]LAYOUT", help="onnx (default) or channels_last")
    add("--shape", action="append", metavar="NAME:SIZES", help="fix an input's shape, in ONNX's order: x:1,3,224,224")
    add("--io-dtype", action="append", metavar="[NAME=]DTYPE", help="int8, uint8, int16 or float32; int32 for int64")
    add("--like", type=Path, metavar="OLD.tflite", help="give the file this one's layouts, order and dtypes")

    add = parser.add_argument_group("from TensorFlow").add_argument
    add("--signature", metavar="NAME", help="the SavedModel's signature (default: serving_default, or the only one)")
    add("--outputs", action="append", metavar="TENSOR[,TENSOR]", help="a frozen graph's outputs (default: its last)")

    add = parser.add_argument_group("device limits").add_argument
    add("--preset", metavar="NAME", help="a set of limits: gpu")
    add("--max-rank", type=int, metavar="N", help="the highest rank of any tensor")
    add("--no-grouped-conv", action="store_true", help="split each grouped convolution")
    add("--avoid", action="append", metavar="OP[,OP]", help="TFLite operators to do without, such as GELU")

    add = parser.add_argument_group("precision and passes").add_argument
    add("--quantize", choices=_PRECISIONS, help="reduce the precision")
    add("--calibration", type=Path, metavar="PATH", help="real inputs for int8: .npy, .npz, .pb, a folder or a glob")
    add("--preprocess", metavar="MODULE:FUNCTION", help="turns each file of the calibration into a sample")
    add("--keep-float", action="append", metavar="NODE[,NODE]", help="node names, globs or operators to leave in float")
    add("--min-snr", type=float, metavar="DB", help="leave the fewest layers in float that bring each output to this")
    add("--per-tensor", action="store_true", help="give each layer's weights one scale, and not one for each channel")
    add("--why-float", action="store_true", help="list the nodes left in float, and the layers that lose the most")
    add("--disable", action="append", metavar="PASS[,PASS]", help="passes to switch off; see optimize --list-passes")


def run(args: argparse.Namespace) -> int:
    from_tensorflow = is_tensorflow_path(args.model)
    target, keywords = _target(args, from_tensorflow), _keywords(args)
    if target == "onnx" and (keywords.keys() - {"input_shapes"} or args.why_transposes):
        raise UsageError(
            "ONNX is written with the model's own interface and precision, so it takes no options but --shape."
        )
    check_output(args.output, args.model, folder=target == "saved_model")

    import onnx2tf_converter

    with working(f"converting {args.model}"):
        model, notes = _imported(args) if from_tensorflow else args.model, []
        if args.like is not None:
            from pytest_onnx2tf._cli.like import read_interface

            like = read_interface(args.like, model, keywords.get("io_layout"), keywords.get("input_shapes", {}))
            model, keywords, notes = like.model, like.convert_keywords(keywords), like.notes
        conversion = None if target == "onnx" else onnx2tf_converter.convert(model, **keywords)
    if conversion is None:
        write_file(args.output, serialized(model))
        say(f"wrote {args.output}: {graph_summary(model)}")
        return PASSED
    if target == "tflite":
        write_tflite(args.output, conversion)
    else:
        conversion.save(args.output)
        say(f"wrote the SavedModel {args.output}")
    for note in (*conversion.notes, *notes):
        say(f"note: {note}", "yellow")
    for transpose in conversion.transposes if args.why_transposes else ():
        say(f"transpose: {transpose}")
    if args.why_float and target == "tflite":
        for operator in conversion.float_operators:
            say(f"float: {operator}")
        for layer in conversion.worst_layers:
            say(f"worst layer: {layer}")
    return PASSED


def _imported(args: argparse.Namespace) -> Any:
    from onnx2tf_converter import from_tensorflow

    outputs, shapes = args.outputs and read_names(args.outputs), args.shape and read_shapes(args.shape)
    return from_tensorflow(args.model, signature=args.signature, outputs=outputs, input_shapes=shapes)


def _target(args: argparse.Namespace, from_tensorflow: bool) -> str:
    suffix = args.output.suffix.lower()
    target = args.to or ("onnx" if suffix == ".onnx" else "tflite")
    if suffix in (".onnx", ".tflite", ".keras") and suffix != _TARGETS[target]:
        raise UsageError(f"{args.output} is no name for what would be written ({target}).")
    if args.like and (target != "tflite" or args.io_dtype):
        raise UsageError("--like is for writing a TFLite file, and takes the place of --io-dtype.")
    if (args.signature or args.outputs) and not from_tensorflow:
        raise UsageError(f"--signature and --outputs are for a TensorFlow model, and {args.model} is none.")
    if target == "onnx" and not from_tensorflow:
        raise UsageError(
            f"ONNX is written from a Keras file, a SavedModel or a frozen graph, and {args.model} is none of them. "
            "To tidy an ONNX model, use `pytest-onnx2tf optimize`."
        )
    return target


def _keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return just the keywords that were asked for, leaving the defaults to the converter."""
    if args.calibration is not None and args.quantize not in ("int8", "int16") and args.min_snr is None:
        raise UsageError("--calibration is used only by --quantize int8 or int16, and by --min-snr.")
    keywords = {
        "target": args.to if args.to == "saved_model" else None,
        "io_layout": args.io_layout and read_layout(args.io_layout),
        "input_shapes": args.shape and read_shapes(args.shape),
        "preset": args.preset,
        "max_rank": args.max_rank,
        "grouped_conv": False if args.no_grouped_conv else None,
        "avoid": args.avoid and read_names(args.avoid),
        "quantize": args.quantize,
        "calibration": args.calibration,
        "preprocess": args.preprocess and local_function(args.preprocess, "preprocess"),
        "io_dtype": args.io_dtype and _io_dtypes(args.io_dtype),
        "keep_float": args.keep_float and read_names(args.keep_float),
        "min_snr": args.min_snr,
        "per_channel": False if args.per_tensor else None,
        "disable": args.disable and read_names(args.disable),
    }
    return {name: value for name, value in keywords.items() if value is not None}


def _io_dtypes(texts: list[str]) -> list[str | dict[str, str]]:
    pairs = (text.rpartition("=") for text in read_names(texts))
    return [{name: dtype} if name else dtype for name, _, dtype in pairs]
