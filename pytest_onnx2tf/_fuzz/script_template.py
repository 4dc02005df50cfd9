"""Shows a converter's fault on the model beside this file. It exits with 1 while the fault is there.

    python reproduce.py            runs the file that the converter wrote when the fault was found
    python reproduce.py --convert  converts the model again first

It needs numpy, onnx and onnxruntime, ai-edge-litert for a TFLite file, and the converter to convert.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

FINDING: dict[str, Any] = {}

FOLDER = Path(__file__).resolve().parent
MODEL = FOLDER / "model.onnx"


def read_samples() -> list[dict[str, Any]]:
    data_sets = [map(onnx.load_tensor, folder.glob("input_*.pb")) for folder in sorted(FOLDER.glob("test_data_set_*"))]
    return [{tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors} for tensors in data_sets]


def convert(scratch: Path) -> bytes:
    how = FINDING["converter"]
    if how is None:
        sys.exit("This script cannot start the converter. Give it model.onnx yourself.")
    copy, output = shutil.copy(MODEL, scratch), scratch / "output"
    output.mkdir()
    if "onnx2tf" in how:
        onnx2tf = importlib.import_module("onnx2tf")
        onnx2tf.convert(input_onnx_file_path=copy, output_folder_path=str(output), **how["onnx2tf"])
        return next(output.glob("*_float32.tflite")).read_bytes()
    if "command" in how:
        words = [word.replace("{input}", copy) for word in how["command"]]
        subprocess.run([word.replace("{output}", str(output / "converted.tflite")) for word in words], check=True)
        return min(path for path in output.rglob("*") if path.suffix in (".tflite", ".onnx")).read_bytes()
    sys.path.append(str(Path.cwd()))
    function, options = pkgutil.resolve_name(how["function"]), dict(how["options"])
    if "io_layout" in inspect.signature(function).parameters:
        options["io_layout"] = how["io_layout"]
    if how["calibrates"]:
        options["calibration"] = read_samples()
    result = function(onnx.load(MODEL), **options)
    if isinstance(result, onnx.ModelProto):
        return result.SerializeToString()
    return Path(result).read_bytes() if isinstance(result, str | Path) else bytes(getattr(result, "tflite", result))


def run_onnx(model: bytes, sample: dict[str, Any]) -> dict[str, Any]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    results = session.run(None, {x.name: sample[x.name] for x in session.get_inputs()})
    return {y.name: result for y, result in zip(session.get_outputs(), results)}


def axes(layout: str, rank: int) -> list[int]:
    """The file holds `array.transpose(axes)`."""
    if layout == "channels_last" and rank >= 3:
        return [0, *range(2, rank), 1]
    return [int(axis) for axis in layout.split(",")] if "," in layout else list(range(rank))


def run_tflite(model: bytes, sample: dict[str, Any]) -> dict[str, Any]:
    litert = importlib.import_module("ai_edge_litert.interpreter")
    resolver = litert.OpResolverType["AUTO" if FINDING["xnnpack"] else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]
    interpreter = litert.Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    arrays = {}
    for name, (position, layout) in FINDING["inputs"].items():
        port, array = interpreter.get_input_details()[position], sample[name]
        array = array.transpose(axes(layout, array.ndim)) if array.ndim else array.reshape(port["shape"])
        scale, zero_point = port["quantization"]
        if scale and array.dtype.kind == "f":
            limits = np.iinfo(port["dtype"])
            array = np.clip(np.rint(array / scale) + zero_point, limits.min, limits.max)
        interpreter.resize_tensor_input(port["index"], array.shape, strict=True)
        arrays[port["index"]] = np.array(array, port["dtype"], order="C")
    interpreter.allocate_tensors()
    for index, array in arrays.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    results = {}
    for name, (position, layout) in FINDING["outputs"].items():
        port = interpreter.get_output_details()[position]
        array, (scale, zero_point) = interpreter.get_tensor(port["index"]), port["quantization"]
        array = (array.astype(np.float32) - zero_point) * scale if scale else array
        results[name] = array.transpose(np.argsort(axes(layout, array.ndim)))
    return results


def difference(expected: Any, actual: Any) -> str | None:
    if actual is None:
        return "it is missing"
    if actual.shape != expected.shape and (expected.shape, actual.shape) != ((), (1,)):
        return f"its shape is {actual.shape}, not {expected.shape}"
    expected, actual = expected.ravel(), actual.ravel()
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(actual, expected, rtol=1e-3, atol=1e-4 * float(scale), equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    return f"{wrong.sum()} of {wrong.size} values are wrong, such as {actual[wrong][:4]} for {expected[wrong][:4]}"


def main() -> int:
    print("When it was found:", *FINDING["seen"], "\nNow:", sep="\n", flush=True)
    if "file" in FINDING and "--convert" not in sys.argv:
        converted = (FOLDER / FINDING["file"]).read_bytes()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            converted = convert(Path(scratch))
    if "file" not in FINDING:
        print("The model is converted without an error. The result was not run.")
        return 0
    run = run_onnx if FINDING["file"].endswith(".onnx") else run_tflite
    problems = []
    for sample in read_samples():
        actual = run(converted, sample)
        for name, expected in run_onnx(MODEL.read_bytes(), sample).items():
            if problem := difference(expected, actual.get(name)):
                problems.append(f"Output {name!r} differs from ONNX Runtime's: {problem}.")
    print("\n".join(problems) or "Every output agrees with ONNX Runtime.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
