"""onnx2tf's flags, as one table for the command line and for Python. The long flag is also the keyword."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_onnx2tf._errors import UsageError, suggest


@dataclass(frozen=True)
class Flag:
    short: str
    name: str
    parsing: Mapping[str, Any]
    """The keywords of ``add_argument``."""
    text: str
    """What it does, why it is not needed, or why it is refused."""


def _value(kind: Any = str, default: Any = None, metavar: str = "VALUE") -> dict[str, Any]:
    return {"type": kind, "default": default, "metavar": metavar}


def _choice(*choices: str) -> dict[str, Any]:
    """The first is the default."""
    return {"choices": choices, "default": choices[0]}


def _list(metavar: str = "NAME", count: str = "+") -> dict[str, Any]:
    return {"nargs": count, "action": "extend", "default": [], "metavar": metavar}


_SWITCH: dict[str, Any] = {"action": "store_true"}
_ANY = _value()
_DATA = {"nargs": "+", "action": "append", "default": [], "metavar": ("NAME FILE", "MEAN STD")}
_INT8 = ("dynamic_range_quant", "integer_quant", "full_integer_quant")
_INT16 = ("integer_quant_with_int16_act", "full_integer_quant_with_int16_act")

WORKING = (
    Flag("-i", "input_onnx_file_path", _value(Path, None, "MODEL"), "the .onnx file"),
    Flag(
        "-o", "output_folder_path", _value(Path, Path("saved_model"), "FOLDER"), "where to write (default: saved_model)"
    ),
    Flag("-b", "batch_size", _value(int, None, "N"), "fix each input's first size where it is dynamic"),
    Flag("-ois", "overwrite_input_shape", _list("NAME:SIZES"), "fix these inputs' shapes"),
    Flag("-k", "keep_ncw_or_nchw_or_ncdhw_input_names", _list(), "inputs that stay channels-first"),
    Flag("-kt", "keep_nwc_or_nhwc_or_ndhwc_input_names", _list(), "inputs that are channels-last already"),
    Flag("-kat", "keep_shape_absolutely_input_names", _list(), "inputs that keep their shape"),
    Flag("-inimc", "input_names_to_interrupt_model_conversion", _list(), "start the graph at these values"),
    Flag("-onimc", "output_names_to_interrupt_model_conversion", _list(), "end the graph at these values"),
    Flag("-osd", "output_signaturedefs", _SWITCH, "also write a SavedModel, if TensorFlow is installed"),
    Flag("-fdosm", "flatbuffer_direct_output_saved_model", _SWITCH, "the same as -osd"),
    Flag("-coion", "copy_onnx_input_output_names_to_tflite", _SWITCH, "no effect: names are always kept"),
    Flag("-odrqt", "output_dynamic_range_quantized_tflite", _SWITCH, "also write a file with int8 weights"),
    Flag("-oiqt", "output_integer_quantized_tflite", _SWITCH, "also write the int8 and int16 files; needs -cind"),
    Flag("-cind", "custom_input_op_name_np_data_path", _DATA, "an input's .npy data, for -oiqt and the checks"),
    Flag("-qt", "quant_type", _choice("per-channel", "per-tensor"), "how many scales a layer's weights have"),
    Flag("-iqd", "input_quant_dtype", _choice("int8", "uint8", "float32"), "the full-integer file's inputs"),
    Flag("-oqd", "output_quant_dtype", _choice("int8", "uint8", "float32"), "the full-integer file's outputs"),
    Flag("-dgc", "disable_group_convolution", _SWITCH, "split each grouped convolution"),
    Flag("-rtpo", "replace_to_pseudo_operators", _list("OP", "*"), "operators to do without"),
    Flag("-ofgd", "optimization_for_gpu_delegate", _SWITCH, "keep to what the GPU accelerator takes"),
    Flag("-cgdc", "check_gpu_delegate_compatibility", _SWITCH, "say whether -ofgd can convert the model"),
    Flag("-cotof", "check_onnx_tf_outputs_elementwise_close_full", _SWITCH, "check the float32 file; a mismatch fails"),
    Flag("-coto", "check_onnx_tf_outputs_elementwise_close", _SWITCH, "the same as -cotof"),
    Flag("-cotoa", "check_onnx_tf_outputs_elementwise_close_atol", _value(float), "that check's atol"),
    Flag("-cotor", "check_onnx_tf_outputs_elementwise_close_rtol", _value(float), "that check's rtol"),
    Flag("-ewo", "eval_with_onnx", _SWITCH, "check the file that -ett names, and print the result"),
    Flag("-ett", "eval_target_tflite", _choice("float32", "float16", *_INT8, *_INT16), "the file for -ewo"),
    Flag("-ens", "eval_num_samples", _value(int, 10, "N"), "how many samples -ewo checks (default: 10)"),
    Flag("-eat", "eval_atol", _value(float), "the atol of -ewo"),
    Flag("-ert", "eval_rtol", _value(float), "the rtol of -ewo"),
    Flag("-efot", "eval_fail_on_threshold", _SWITCH, "fail if -ewo finds a mismatch"),
    Flag("-sh", "shape_hints", _list("NAME:SIZES"), "the shapes at which the checks run dynamic inputs"),
    Flag("-dms", "disable_model_save", _SWITCH, "convert and check, and write nothing"),
    Flag("-v", "verbosity", _choice("debug", "info", "warn", "error"), "warn prints only notes, and error only errors"),
    Flag("-n", "non_verbose", _SWITCH, "the same as -v error"),
    Flag("-V", "version", _SWITCH, "show the version and exit"),
)

_NO_FLEX = "no Flex operator is ever written, and axes are merged wherever a kernel needs a lower rank"
_ARGMAX = "ArgMax becomes the builtin ARG_MAX, at full resolution, and its indices keep the model's type (int64)"
_RECORDED = "layout is recorded, not guessed, so there is nothing to correct"
_NO_TRIAL = "a conversion does not run the model to find its layouts"
_NO_CUSTOM = "no custom operator is written; convert(functions=...) defines one in terms of others"
_NO_DOWNLOAD = "no sample images are downloaded; -cind takes a mean and a deviation for your own"
_OWN_INPUTS = "a check runs on the -cind data, or else on values that it draws to suit each input"
_ONE_FILE = "a model is written as one file, whatever its size"
_NO_PYTORCH = "no PyTorch code is generated"
_NO_KERAS = "no Keras model is built; -osd writes a SavedModel"

NOT_NEEDED = (
    Flag("-prf", "param_replacement_file", _ANY, "layout is recorded, not guessed, so the file is not read"),
    Flag("-agj", "auto_generate_json", _SWITCH, _RECORDED),
    Flag("-agje", "auto_generate_json_on_error", _SWITCH, _RECORDED),
    Flag("-dsm", "disable_strict_mode", _SWITCH, _NO_TRIAL),
    Flag("-doem", "disable_onnxruntime_output_memmap", _SWITCH, _NO_TRIAL),
    Flag("-oemd", "onnxruntime_output_memmap_dir", _ANY, _NO_TRIAL),
    Flag("-tb", "tflite_backend", _ANY, "there is one backend, which writes the file without TensorFlow"),
    Flag("-nuo", "not_use_onnxsim", _SWITCH, "onnxsim is never run, and the model's file is never rewritten"),
    Flag("-nuonag", "not_use_opname_auto_generate", _SWITCH, "nodes need no names, and the model keeps its own"),
    Flag("-nlt", "no_large_tensor", _SWITCH, "a constant that would swell the file is always computed at run time"),
    Flag("-nodafc", "", _ANY, _NO_FLEX),
    Flag("-nodaftc", "number_of_dimensions_after_flextranspose_compression", _ANY, _NO_FLEX),
    Flag("-nodafsc", "number_of_dimensions_after_flexstridedslice_compression", _ANY, _NO_FLEX),
    Flag("-dsft", "disable_suppression_flextranspose", _SWITCH, _NO_FLEX),
    Flag("-dsfs", "disable_suppression_flexstridedslice", _SWITCH, _NO_FLEX),
    Flag("-rari64", "replace_argmax_to_reducemax_and_indices_is_int64", _SWITCH, _ARGMAX),
    Flag("-rarf32", "replace_argmax_to_reducemax_and_indices_is_float32", _SWITCH, _ARGMAX),
    Flag("-rafi64", "replace_argmax_to_fused_argmax_and_indices_is_int64", _SWITCH, _ARGMAX),
    Flag("-raff32", "replace_argmax_to_fused_argmax_and_indices_is_float32", _SWITCH, _ARGMAX),
    Flag("-fasr", "fused_argmax_scale_ratio", _ANY, _ARGMAX),
    Flag("-ebu", "enable_batchmatmul_unfold", _SWITCH, "BATCH_MATMUL is a builtin; -ofgd suits the file to the GPU"),
    Flag("-eru", "enable_rnn_unroll", _SWITCH, "recurrent layers are always written with builtin operators"),
    Flag("-eatfp16", "enable_accumulation_type_float16", _SWITCH, "the app can ask XNNPACK for float16 with any file"),
    Flag("-onwdt", "output_nms_with_dynamic_tensor", _SWITCH, "NonMaxSuppression always gives just the boxes kept"),
    Flag("-snms", "switch_nms_version", _ANY, "NonMaxSuppression has one form, which gives ONNX's result"),
    Flag("-me", "mvn_epsilon", _ANY, "MeanVarianceNormalization has the epsilon that ONNX defines"),
    Flag("-fdaco", "flatbuffer_direct_allow_custom_ops", _SWITCH, _NO_CUSTOM),
    Flag("-fdcoa", "flatbuffer_direct_custom_op_allowlist", _ANY, _NO_CUSTOM),
    Flag("-roc", "report_op_coverage", _SWITCH, "a refusal names what cannot be converted, and no report is written"),
    Flag("-qnm", "quant_norm_mean", _ANY, _NO_DOWNLOAD),
    Flag("-qns", "quant_norm_std", _ANY, _NO_DOWNLOAD),
    Flag("-vh", "value_hints", _list("NAME:VALUE"), _OWN_INPUTS),
    Flag("-tdnp", "test_data_nhwc_path", _ANY, _OWN_INPUTS),
    Flag("-coton", "check_onnx_tf_outputs_sample_data_normalization", _ANY, _OWN_INPUTS),
    Flag("-ecm", "eval_compare_mode", _ANY, "quantized outputs are always compared as the real numbers they stand for"),
    Flag("-tsmb", "tflite_split_max_bytes", _ANY, _ONE_FILE),
    Flag("-tstb", "tflite_split_target_bytes", _ANY, _ONE_FILE),
    Flag("-asms", "auto_split_max_size", _ANY, _ONE_FILE),
    Flag("-asmmb", "auto_split_max_size_mb", _ANY, _ONE_FILE),
    Flag("-esfot", "eval_split_fail_on_threshold", _SWITCH, _ONE_FILE),
    Flag("-npgts", "native_pytorch_generation_timeout_sec", _ANY, _NO_PYTORCH),
)

REFUSED = (
    Flag("-it", "input_tflite_file_path", _ANY, "only ONNX is converted; give the model that the file was made from"),
    Flag("-oh5", "output_h5", _SWITCH, _NO_KERAS),
    Flag("-okv3", "output_keras_v3", _SWITCH, _NO_KERAS),
    Flag("-ow", "output_weights", _SWITCH, _NO_KERAS),
    Flag("-otfv1pb", "output_tfv1_pb", _SWITCH, "no frozen graph is written; -osd writes a SavedModel"),
    Flag("-fdopt", "flatbuffer_direct_output_pytorch", _SWITCH, _NO_PYTORCH),
    Flag("-fdots", "flatbuffer_direct_output_torchscript", _SWITCH, _NO_PYTORCH),
    Flag("-fdodo", "flatbuffer_direct_output_dynamo_onnx", _SWITCH, _NO_PYTORCH),
    Flag("-fdoep", "flatbuffer_direct_output_exported_program", _SWITCH, _NO_PYTORCH),
    Flag("-easm", "enable_auto_split_model", _SWITCH, f"{_ONE_FILE}; -inimc and -onimc cut it where you choose"),
    Flag("-esm", "eval_split_models", _ANY, f"{_ONE_FILE}; -ewo checks that"),
    Flag("-onwa", "output_nms_with_argmax", _SWITCH, "it changes which boxes the model keeps; export the model so"),
)

ADDED = (
    Flag("--like", "like", _value(Path, None, "OLD.tflite"), "give the files this one's layouts, order and dtypes"),
    Flag(
        "--io-layout",
        "io_layout",
        {"action": "append", "default": [], "metavar": "NAME=LAYOUT"},
        "set one input or output to onnx or channels_last",
    ),
)

_GROUPS = {
    "onnx2tf's flags": WORKING,
    "flags that onnx2tf does not have": ADDED,
    "accepted and not needed": NOT_NEEDED,
    "refused": REFUSED,
}
_ALL = [flag for flags in _GROUPS.values() for flag in flags]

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


def _spellings(flag: Flag) -> list[str]:
    has_long_form = flag.name and flag not in ADDED
    return [flag.short, f"--{flag.name}"] if has_long_form else [flag.short]


def _key(flag: Flag) -> str:
    return flag.name or flag.short.lstrip("-")


def given(args: argparse.Namespace, flags: tuple[Flag, ...]) -> list[Flag]:
    """Those of ``flags`` that are set."""
    return [flag for flag in flags if getattr(args, _key(flag))]


class Parser(argparse.ArgumentParser):
    """Takes flags only as they are spelt. Left to itself, argparse would read ``-oh6`` as ``-o h6``."""

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        known = ["-h", "--help", *(spelling for flag in _ALL for spelling in _spellings(flag))]
        flags = [word.partition("=")[0] for word in args or () if re.match(r"--?[A-Za-z]", word)]
        if unknown := [flag for flag in flags if flag not in known]:
            self.error(f"not supported: {' '.join(unknown)}. --help lists the flags that are.")
        return super().parse_intermixed_args(args, namespace)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -i MODEL [-o FOLDER] [flags]"
    for title, flags in _GROUPS.items():
        group = parser.add_argument_group(title)
        for flag in flags:
            group.add_argument(*_spellings(flag), dest=_key(flag), help=flag.text, **flag.parsing)


def from_keywords(keywords: Mapping[str, Any]) -> argparse.Namespace:
    """What the parser would make of the flags that these keywords stand for."""
    flags = {_key(flag): flag for flag in _ALL}
    args = argparse.Namespace(**{key: flag.parsing.get("default") for key, flag in flags.items()})
    for key, value in keywords.items():
        if key not in flags:
            raise TypeError(f"convert() got an unexpected keyword argument {key!r}. {suggest(key, flags)}")
        if value is not None and not (isinstance(value, str) and not value):
            setattr(args, key, _from_python(flags[key], value))
    return args


def _from_python(flag: Flag, value: Any) -> Any:
    choices = flag.parsing.get("choices")
    if choices and value not in choices:
        raise UsageError(f"{flag.name} cannot be {value!r}. {suggest(value, choices)}")
    try:
        if isinstance(flag.parsing.get("default"), list):
            return [value] if isinstance(value, str) else list(value)
        return value if flag.parsing is _ANY or "type" not in flag.parsing else flag.parsing["type"](value)
    except (TypeError, ValueError):
        raise UsageError(f"{flag.name} cannot be {value!r}: it is {flag.text}.") from None
