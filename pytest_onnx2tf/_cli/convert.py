"""Convert an ONNX model to TFLite or a SavedModel, or a Keras file or a SavedModel to ONNX or TFLite."""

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

_TARGETS = {"tflite": ".tflite", "saved_model": "", "onnx": ".onnx"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an .onnx file, a .keras file or a SavedModel folder")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="where to write the result")
    add("--to", choices=_TARGETS, help="what to write (default: onnx if FILE ends in .onnx, else tflite)")
    add("--why-transposes", action="store_true", help="say which two operators force each remaining transpose")

    add = parser.add_argument_group("inputs and outputs").add_argument
    add("--io-layout", action="append", metavar="[NAME=]LAYOUT", help="onnx (default) or channels_last")
    add("--shape", action="append", metavar="NAME:SIZES", help="fix an input's shape, in ONNX's order: x:1,3,224,224")

    add = parser.add_argument_group("device limits").add_argument
    add("--preset", metavar="NAME", help="a set of limits: gpu")
    add("--max-rank", type=int, metavar="N", help="the highest rank of any tensor")
    add("--no-grouped-conv", action="store_true", help="split each grouped convolution")
    add("--avoid", action="append", metavar="OP[,OP]", help="TFLite operators to do without, such as GELU")

    add = parser.add_argument_group("precision and passes").add_argument
    add("--quantize", choices=("float16", "dynamic_int8", "int8"), help="reduce the precision (the quantize extra)")
    add("--calibration", type=Path, metavar="PATH", help="real inputs for int8: .npy, .npz, .pb or a folder of them")
    add("--disable", action="append", metavar="PASS[,PASS]", help="passes to switch off; see optimize --list-passes")


def run(args: argparse.Namespace) -> int:
    from_tensorflow = is_tensorflow_path(args.model)
    target, keywords = _target(args, from_tensorflow), _keywords(args)
    if target == "onnx" and (keywords or args.why_transposes):
        raise UsageError("ONNX is written with the model's own interface and precision, so it takes no options.")
    check_output(args.output, args.model, folder=target == "saved_model")

    import onnx2tf_converter

    with working(f"converting {args.model}"):
        model = onnx2tf_converter.from_tensorflow(args.model) if from_tensorflow else args.model
        if args.calibration is not None:
            from onnx2tf_converter._for_plugin import load_model, read_calibration

            keywords["calibration"] = list(
                read_calibration(load_model(model, weights=False), args.calibration, keywords.get("input_shapes"))
            )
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
    for note in conversion.notes:
        say(f"note: {note}", "yellow")
    for transpose in conversion.transposes if args.why_transposes else ():
        say(f"transpose: {transpose}")
    return PASSED


def _target(args: argparse.Namespace, from_tensorflow: bool) -> str:
    suffix = args.output.suffix.lower()
    target = args.to or ("onnx" if suffix == ".onnx" else "tflite")
    if suffix in (".onnx", ".tflite", ".keras") and suffix != _TARGETS[target]:
        raise UsageError(f"{args.output} is no name for what would be written ({target}).")
    if target == "onnx" and not from_tensorflow:
        raise UsageError(
            f"ONNX is written from a .keras file or a SavedModel folder, and {args.model} is neither. "
            "To tidy an ONNX model, use `pytest-onnx2tf optimize`."
        )
    return target


def _keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return just the keywords that were asked for, leaving the defaults to the converter."""
    if args.quantize == "int8" and args.calibration is None:
        raise UsageError(
            "--quantize int8 needs --calibration PATH: real inputs from which to learn each value's range."
        )
    if args.quantize != "int8" and args.calibration is not None:
        raise UsageError("--calibration is used only by --quantize int8.")
    keywords = {
        "target": args.to if args.to == "saved_model" else None,
        "io_layout": args.io_layout and read_layout(args.io_layout),
        "input_shapes": args.shape and read_shapes(args.shape),
        "preset": args.preset,
        "max_rank": args.max_rank,
        "grouped_conv": False if args.no_grouped_conv else None,
        "avoid": args.avoid and read_names(args.avoid),
        "quantize": args.quantize,
        "disable": args.disable and read_names(args.disable),
    }
    return {name: value for name, value in keywords.items() if value is not None}
