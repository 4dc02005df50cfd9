"""onnx2tf's flags, as a table."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

_SWITCH: dict[str, Any] = {"action": "store_true"}
_NAMES: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
_VALUE: dict[str, Any] = {"metavar": "VALUE"}

# Short flag: (long flag, how it is parsed, help). The short one, without its dash, names the parsed value.
FLAGS: dict[str, tuple[str, dict[str, Any], str]] = {
    "-i": ("--input_onnx_file_path", {"type": Path, "required": True, "metavar": "MODEL"}, "the .onnx file"),
    "-o": (
        "--output_folder_path",
        {"type": Path, "default": Path("saved_model"), "metavar": "FOLDER"},
        "where to write (default: saved_model)",
    ),
    "-b": ("--batch_size", {"type": int, "metavar": "N"}, "fix each input's first size where it is dynamic"),
    "-ois": ("--overwrite_input_shape", _NAMES | {"metavar": "NAME:SIZES"}, "fix these inputs' shapes"),
    "-k": ("--keep_ncw_or_nchw_or_ncdhw_input_names", _NAMES, "inputs that stay channels-first"),
    "-kt": ("--keep_nwc_or_nhwc_or_ndhwc_input_names", _NAMES, "inputs that are channels-last already"),
    "-kat": ("--keep_shape_absolutely_input_names", _NAMES, "inputs that keep their shape"),
    "-osd": ("--output_signaturedefs", _SWITCH, "also write a SavedModel (the tensorflow extra)"),
    "-coion": ("--copy_onnx_input_output_names_to_tflite", _SWITCH, "no effect: names are always kept"),
    "-cotof": ("--check_onnx_tf_outputs_elementwise_close_full", _SWITCH, "check the float32 file; a mismatch fails"),
    "-odrqt": ("--output_dynamic_range_quantized_tflite", _SWITCH, "also write a file with int8 weights"),
    "-oiqt": ("--output_integer_quantized_tflite", _SWITCH, "also write calibrated int8 files; needs -cind"),
    "-cind": (
        "--custom_input_op_name_np_data_path",
        {"nargs": "+", "action": "append", "default": [], "metavar": ("NAME FILE", "MEAN STD")},
        "an input's .npy data, for -oiqt and -cotof",
    ),
    "-dgc": ("--disable_group_convolution", _SWITCH, "split each grouped convolution"),
    "-rtpo": ("--replace_to_pseudo_operators", _NAMES | {"nargs": "*", "metavar": "OP"}, "operators to do without"),
    "-ofgd": ("--optimization_for_gpu_delegate", _SWITCH, "keep to what the GPU accelerator takes"),
    "-onimc": ("--output_names_to_interrupt_model_conversion", _NAMES, "end the graph at these values"),
    "-inimc": ("--input_names_to_interrupt_model_conversion", _NAMES, "start the graph at these values"),
}

_NO_FLEX = "no Flex operator is ever written, and axes are merged wherever a kernel needs a lower rank"
_ARGMAX = "ArgMax becomes the builtin ARG_MAX, at full resolution, and its indices keep the model's type (int64)"

# The same, with what is done instead in place of the help.
WORKAROUNDS: dict[str, tuple[str, dict[str, Any], str]] = {
    "-prf": ("--param_replacement_file", _VALUE, "layout is recorded, not guessed, so the file is not read"),
    "-nuo": ("--not_use_onnxsim", _SWITCH, "onnxsim is never run, and the model's file is never rewritten"),
    "-nodafc": ("", _VALUE, _NO_FLEX),
    "-nodaftc": ("--number_of_dimensions_after_flextranspose_compression", _VALUE, _NO_FLEX),
    "-nodafsc": ("--number_of_dimensions_after_flexstridedslice_compression", _VALUE, _NO_FLEX),
    "-dsft": ("--disable_suppression_flextranspose", _SWITCH, _NO_FLEX),
    "-dsfs": ("--disable_suppression_flexstridedslice", _SWITCH, _NO_FLEX),
    "-rari64": ("--replace_argmax_to_reducemax_and_indices_is_int64", _SWITCH, _ARGMAX),
    "-rarf32": ("--replace_argmax_to_reducemax_and_indices_is_float32", _SWITCH, _ARGMAX),
    "-rafi64": ("--replace_argmax_to_fused_argmax_and_indices_is_int64", _SWITCH, _ARGMAX),
    "-raff32": ("--replace_argmax_to_fused_argmax_and_indices_is_float32", _SWITCH, _ARGMAX),
    "-fasr": ("--fused_argmax_scale_ratio", _VALUE, _ARGMAX),
}

# The operators of -rtpo, and the builtin that each asks to avoid. None: it is built from plain builtins in any case.
PSEUDO_OPERATORS = {
    "abs": "ABS",
    "acos": None,
    "asin": None,
    "atan": None,
    "erf": None,
    "gathernd": "GATHER_ND",
    "gelu": "GELU",
    "hardswish": "HARD_SWISH",
    "inverse": None,
    "leakyrelu": "LEAKY_RELU",
    "matmulinteger": None,
    "neg": "NEG",
    "pow": "POW",
    "power": "POW",
    "prelu": "PRELU",
}


class Parser(argparse.ArgumentParser):
    """Takes flags only as they are spelt. Left to itself, argparse would read ``-oh5`` as ``-o h5``."""

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        known = {"-h", "--help", "--io-layout"}
        known.update(flag for short, (long, _, _) in (FLAGS | WORKAROUNDS).items() for flag in (short, long))
        flags = [word.partition("=")[0] for word in args or () if re.match(r"--?[A-Za-z]", word)]
        if unknown := [flag for flag in flags if flag not in known]:
            self.error(f"not supported: {' '.join(unknown)}. --help lists the flags that are.")
        return super().parse_intermixed_args(args, namespace)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -i MODEL [-o FOLDER] [flags]"
    for title, flags in (("onnx2tf's flags", FLAGS), ("workarounds that are accepted and not needed", WORKAROUNDS)):
        group = parser.add_argument_group(title)
        for short, (long, keywords, text) in flags.items():
            group.add_argument(*filter(None, (short, long)), dest=short[1:], help=text, **keywords)
    parser.add_argument(
        "--io-layout", action="append", metavar="NAME=LAYOUT", help="set one input or output to onnx or channels_last"
    )
