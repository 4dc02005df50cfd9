"""Score TFLite files against ONNX with LiteRT, ONNX Runtime and NumPy alone: none of the plugin's code takes part.

    python benchmarks/score.py CASES [NAME ...] [--channels-last] [--static] [--builtin] [--verbose]
    python benchmarks/score.py CASES [NAME ...] --files FILES

Each case is converted with the bundled converter, or read from FILES/NAME_float32.tflite or FILES/NAME.tflite. It runs
on each data set, and is compared with the stored outputs, or else with ONNX Runtime's. A real value may be off by 0.1%
plus 1e-4 of its output's largest value, or the share in the case's `tolerance` file.

    pass      every output agrees
    refused   the converter raised ConversionError, or FILES has no such file
    crash     the converter raised something else, or the file does not load or run
    wrong     the file runs and gives other values

The bundled converter is held to the layout that was asked of it. A file in FILES gets the benefit of the doubt: each
input and output may be channels-first or channels-last, a scalar may be [1], and a type may be another.
Exits 1 unless every case passes.
"""

import argparse
import collections
import itertools
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from bare import ChildError, in_child, is_close, run_onnx
from case_folders import data_sets, find_cases, find_file, shapes_of, tolerance_of

from onnx2tf_converter import ConversionError, convert

VERDICTS = ("pass", "refused", "crash", "wrong")
MOST_LAYOUT_GUESSES = 8


@dataclass(frozen=True)
class File:
    """A TFLite file, and how to read it. `layout` is "onnx", "channels_last" or, for a foreign file, "either"."""

    content: bytes
    layout: str
    builtin: bool = False

    def interpreter(self) -> Interpreter:
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if self.builtin else OpResolverType.AUTO
        return Interpreter(model_content=self.content, num_threads=1, experimental_op_resolver_type=kernels)

    def forms(self, array: np.ndarray) -> list[np.ndarray]:
        """How the file may hold an array of the model's."""
        if self.layout == "channels_last" and array.ndim in (4, 5):
            return [np.moveaxis(array, 1, -1)]
        if self.layout != "either":
            return [array]
        if array.size == 1:
            return [array.reshape((1,) * rank) for rank in range(max(array.ndim, 1) + 1)]
        return [array, np.moveaxis(array, 1, -1)] if array.ndim > 2 else [array]

    def run(self, inputs: dict[str, np.ndarray], output_names) -> list[np.ndarray]:
        interpreter = self.interpreter()
        slots = list(zip(in_order_of(inputs, interpreter.get_input_details()), inputs.values()))
        for tensor, array in slots:
            if tuple(tensor["shape"]) != array.shape:
                interpreter.resize_tensor_input(tensor["index"], array.shape)
        interpreter.allocate_tensors()
        for tensor, array in slots:
            interpreter.set_tensor(tensor["index"], np.array(array, tensor["dtype"], order="C"))
        interpreter.invoke()
        tensors = in_order_of(output_names, interpreter.get_output_details())
        return [interpreter.get_tensor(tensor["index"]) for tensor in tensors]


def in_order_of(names, tensors: list[dict]) -> list[dict]:
    """The file's tensors by the model's names: as they are, or as converters respell them, or else by position."""

    def letters(name):
        return re.sub(r"^serving_default_|:0$|[\W_]", "", name)

    for spelling in (str, letters):
        by_name = {spelling(tensor["name"]): tensor for tensor in tensors}
        if len(by_name) == len(tensors) and by_name.keys() >= set(map(spelling, names)):
            return [by_name[spelling(name)] for name in names]
    return tensors


def takes(tensor: dict, array: np.ndarray) -> bool:
    declared = tensor["shape_signature"]
    return len(declared) == array.ndim and all(size in (-1, actual) for size, actual in zip(declared, array.shape))


def ways_to_feed(file: File, inputs: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    tensors = in_order_of(inputs, file.interpreter().get_input_details())
    choices = []
    for (name, array), tensor in zip(inputs.items(), tensors):
        choices.append([form for form in file.forms(array) if takes(tensor, form)])
        if not choices[-1]:
            raise ValueError(f"input {name!r} is {list(array.shape)}, and the file takes {tensor['shape_signature']}")
    return [dict(zip(inputs, arrays)) for arrays in itertools.islice(itertools.product(*choices), MOST_LAYOUT_GUESSES)]


def agrees(file: File, inputs, expected, share: float) -> bool:
    def output_agrees(actual, wanted):
        right_type = file.layout == "either" or actual.dtype == wanted.dtype
        return right_type and any(is_close(actual, form, share) for form in file.forms(wanted))

    for arranged in ways_to_feed(file, inputs):
        outputs = file.run(arranged, expected)
        if len(outputs) == len(expected) and all(map(output_agrees, outputs, expected.values())):
            return True
    return False


def judge(case: Path, files, layout, static, builtin) -> tuple[str, str]:
    sets = data_sets(case)[: 1 if static else None]
    if not sets:
        raise FileNotFoundError("the case has no test_data_set_N")
    if files:
        if (path := find_file(files, case)) is None:
            return "refused", "no file"
        file = File(path.read_bytes(), "either", builtin)
    else:
        shapes = shapes_of(sets[0][0]) if static else None
        try:
            file = File(convert(case / "model.onnx", io_layout=layout, input_shapes=shapes).tflite, layout, builtin)
        except ConversionError as error:
            return "refused", str(error)
    for number, (inputs, stored) in enumerate(sets):
        if not agrees(file, inputs, stored or run_onnx(case / "model.onnx", inputs), tolerance_of(case)):
            return "wrong", f"on data set {number}"
    operators = [operator["op_name"] for operator in file.interpreter()._get_ops_details()]
    size = len(file.content) / (case / "model.onnx").stat().st_size
    return "pass", f"{len(operators)} operators, {operators.count('TRANSPOSE')} transposes, {size:.2f} of the size"


def score(case: Path, files: Path | None = None, layout="onnx", static=False, builtin=False) -> tuple[str, str]:
    """One of VERDICTS, and a remark."""
    try:
        return in_child(judge, case, files, layout, static, builtin)
    except ChildError as error:
        return "crash", str(error)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--files", type=Path, help="score these files, and convert nothing")
    parser.add_argument("--channels-last", dest="layout", action="store_const", const="channels_last", default="onnx")
    parser.add_argument("--static", action="store_true", help="fix the shapes to the first data set's")
    parser.add_argument("--builtin", action="store_true", help="run without XNNPACK")
    parser.add_argument("--verbose", action="store_true", help="list the cases that pass too")
    args = parser.parse_args()
    if args.files and not args.files.is_dir():
        parser.error(f"{args.files} is not a folder")
    counts = collections.Counter()
    for case in find_cases(args.cases, args.names):
        verdict, remark = score(case, args.files, args.layout, args.static, args.builtin)
        counts[verdict] += 1
        if args.verbose or verdict != "pass":
            print(f"{case.name}: {verdict}: {remark[:200]}", flush=True)
    print(f"{counts.total()} cases:", ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    return int(counts["pass"] < counts.total())


if __name__ == "__main__":
    sys.exit(main())
