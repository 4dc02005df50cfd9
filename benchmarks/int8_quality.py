"""The accuracy, latency, size and cost of quantized files, beside those of ONNX Runtime's quantizer.

    python benchmarks/int8_quality.py MODELS [NAME ...] [--seed N] [--files LABEL ...]

MODELS is the folder that models.py builds. 32 inputs calibrate, and 64 others are compared with the float model's
results. Latency is the median CPU time on one thread, in turns with the float32 file, and as a share of that file's.
"""

import argparse
import contextlib
import functools
import io
import logging
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from bare import onnx_session
from case_folders import find_cases, shapes_of
from int8_inputs import NAMES, Inputs, agreement
from onnxruntime import quantization

from onnx2tf_converter import ConversionError, convert

CALIBRATING, UNSEEN, TIMED_RUNS = 32, 64, 25
FILES = ("dynamic_int8", "int8", "int8_float_io", "int8_min_snr", "onnxruntime", "int8_from_qdq")


class LiteRt:
    def __init__(self, tflite):
        self.interpreter = Interpreter(model_content=tflite, num_threads=1)
        self.interpreter.allocate_tensors()
        self.invoke = self.interpreter.invoke

    def __call__(self, sample):
        for port in self.interpreter.get_input_details():
            array, (scale, zero_point) = sample[port["name"]], port["quantization"]
            if scale:
                array = np.clip(np.rint(array / scale) + zero_point, -128, 127)
            self.interpreter.set_tensor(port["index"], array.astype(port["dtype"]))
        self.invoke()
        port = self.interpreter.get_output_details()[0]
        scale, zero_point = port["quantization"]
        return (self.interpreter.get_tensor(port["index"]) - np.float32(zero_point)) * np.float32(scale or 1)


class OnnxRuntime:
    def __init__(self, model):
        self.session = onnx_session(model, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL)

    def __call__(self, sample):
        self.invoke = functools.partial(self.session.run, None, sample)
        return self.invoke()[0]


class Files:
    """Has a method for each label, which makes that file."""

    def __init__(self, model, samples):
        self.model, self.samples, self._qdq = model, samples, None
        self.convert = functools.partial(convert, input_shapes=shapes_of(samples[0]))

    def float32(self):
        return self.convert(self.model).tflite

    def dynamic_int8(self):
        return self.convert(self.model, quantize="dynamic_int8").tflite

    def int8(self, **options):
        return self.convert(self.model, quantize="int8", calibration=self.samples, **options).tflite

    def int8_float_io(self):
        return self.int8(io_dtype="float32")

    def int8_min_snr(self):
        return self.int8(io_dtype="float32", min_snr=20)

    def int8_from_qdq(self):
        return self.convert(self._qdq or self.onnxruntime(), quantize="int8", io_dtype="float32").tflite

    def onnxruntime(self):
        """Percentile calibration with scales by channel, which is the best of its methods on most of these models."""
        reader = argparse.Namespace(get_next=functools.partial(next, iter(self.samples), None))
        method = quantization.CalibrationMethod.Percentile
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            folded, result = f"{folder}/folded.onnx", Path(folder, "qdq.onnx")
            onnx_session(self._at_fixed_sizes(), onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC, folded)
            quantization.quantize_static(folded, result, reader, per_channel=True, calibrate_method=method)
            self._qdq = result.read_bytes()
        return self._qdq

    def _at_fixed_sizes(self):
        model = onnx.load(self.model)
        for info in model.graph.input:
            for dim, size in zip(info.type.tensor_type.shape.dim, self.samples[0][info.name].shape):
                dim.dim_value = size
        model.graph.ClearField("value_info")
        for info in model.graph.output:
            info.type.tensor_type.ClearField("shape")
        has_scales_by_channel = model.opset_import[0].version >= 13
        return model if has_scales_by_channel else onnx.version_converter.convert_version(model, 13)


def snr(expected, actual):
    signal, noise = (np.square(array, dtype=np.float64).sum() for array in (expected, actual - expected))
    return 10 * np.log10(signal / noise)


def latency_ratio(ours, theirs):
    """Each timed run follows an untimed one, which brings its weights back into the cache."""

    def seconds(runner):
        runner.invoke()
        start = time.thread_time()
        runner.invoke()
        return time.thread_time() - start

    return statistics.median(seconds(ours) / seconds(theirs) for _ in range(TIMED_RUNS))


def rows(case, seed, labels):
    files = Files(case / "model.onnx", Inputs(case, seed, unseen=False).take(CALIBRATING))
    unseen, full = Inputs(case, seed, unseen=True).take(UNSEEN), LiteRt(files.float32())
    expected = np.concatenate(list(map(OnnxRuntime(files.model), unseen)))
    full(unseen[0])
    for label in labels:
        start = time.process_time()
        try:
            file = getattr(files, label)()
        except ConversionError as error:
            yield f"{label} | refused: {error} | | | |"
            continue
        cost = f"{len(file) / 1e6:.1f} | {time.process_time() - start:.1f}"
        runner = OnnxRuntime(file) if label == "onnxruntime" else LiteRt(file)
        actual = np.concatenate(list(map(runner, unseen)))
        accuracy = f"{snr(expected, actual):.1f} | {agreement(case.name, expected, actual):.3f}"
        yield f"{label} | {accuracy} | {latency_ratio(runner, full):.2f} | {cost}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--files", nargs="+", choices=FILES, default=FILES)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Model | File | SNR, dB | Agreement | Latency | MB | CPU seconds to make |\n" + "|---" * 7 + "|")
    for case in find_cases(args.models, args.names):
        for row in rows(case, args.seed, args.files):
            print(f"| {case.name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
