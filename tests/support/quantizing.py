"""Quantize small graphs, run them on real numbers beside ONNX Runtime, and read what their files hold."""

from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from converting import RESOLVERS, normal, run_onnx, run_tflite
from onnx2tf_converter import convert

MODES = ("float16", "dynamic_int8", "dynamic_int4", "int8", "int16")
CALIBRATED = ("int8", "int16")

_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def weights(*shape, seed=0):
    """For a Conv, or a Gemm with transB: they keep the magnitude of the layer's input."""
    return normal(*shape, seed=seed + 100) / np.float32(np.sqrt(np.prod(shape[1:])))


def shuffled(feeds, count, seed=0):
    """Other samples with the same values, each in a new order."""
    rng = np.random.default_rng(seed)
    return [
        {name: rng.permutation(array.ravel()).reshape(array.shape) for name, array in feeds.items()}
        for _ in range(count)
    ]


def ports(tflite):
    """LiteRT's details of the inputs and outputs, by name."""
    interpreter = Interpreter(model_content=tflite)
    return {port["name"]: port for port in interpreter.get_input_details() + interpreter.get_output_details()}


def port_dtypes(tflite):
    return [port["dtype"].__name__ for port in ports(tflite).values()]


def run_on_reals(tflite, feeds, runtime="xnnpack"):
    """As an app would: quantize the inputs and dequantize the outputs by the file's own scales."""
    interpreter = Interpreter(model_content=tflite)
    feeds = dict(feeds)
    for port in interpreter.get_input_details():
        scale, zero_point = port["quantization"]
        if scale and feeds[port["name"]].dtype.kind == "f":
            levels, limits = np.rint(feeds[port["name"]] / scale) + zero_point, np.iinfo(port["dtype"])
            feeds[port["name"]] = np.clip(levels, limits.min, limits.max).astype(port["dtype"])
    results = []
    for port, result in zip(interpreter.get_output_details(), run_tflite(tflite, feeds, runtime)):
        scale, zero_point = port["quantization"]
        results.append((result.astype(np.float32) - zero_point) * np.float32(scale) if scale else result)
    return results


def snr(actual, expected):
    """In dB."""
    assert actual.shape == expected.shape
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    assert np.isfinite(actual).all()
    return 10 * np.log10(np.square(expected).sum() / max(np.square(actual - expected).sum(), 1e-200))


def lowest_snr(tflite, model, feeds):
    """Over the outputs, with XNNPACK and without."""
    expected = run_onnx(model, feeds)
    results = [run_on_reals(tflite, feeds, runtime) for runtime in RESOLVERS]
    return min(snr(*pair) for actual in results for pair in zip(actual, expected, strict=True))


def assert_quantizes(g, *outputs, mode="int8", db=30, **options):
    """Convert, and hold each output to `db` on the graph's feeds. Returns the conversion.

    Unless told otherwise it calibrates on those feeds, so that nothing is clipped and all of the error is rounding.
    """
    model = g.model(*outputs)
    options.setdefault("calibration", [g.feeds] if mode in CALIBRATED else None)
    conversion = convert(model, quantize=mode, **options)
    reached = lowest_snr(conversion.tflite, model, g.feeds)
    assert reached >= db, f"{reached:.1f} dB, with {conversion.operators}"
    return conversion


def left_in_float(conversion):
    """The reasons, by node."""
    return {operator.node: operator.reason for operator in conversion.float_operators}


class Tensor(NamedTuple):
    dtype: str
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]

    @property
    def range(self):
        limits = np.iinfo(self.dtype)
        return tuple((level - self.zero_points[0]) * self.scales[0] for level in (limits.min, limits.max))


class Kernel(NamedTuple):
    name: str
    version: int
    inputs: list[Tensor]
    output: Tensor

    @property
    def dtypes(self):
        return {tensor.dtype for tensor in (*self.inputs, self.output)}


def read(tflite):
    return schema.ModelT.InitFromPackedBuf(tflite, 0)


def kernels(tflite, name=None):
    """The operators of every subgraph in order, or those of one name."""
    model, found = read(tflite), []
    for graph in model.subgraphs:
        for operator in graph.operators or ():
            code = model.operatorCodes[operator.opcodeIndex]
            inputs = [_tensor(graph.tensors[index]) for index in operator.inputs if index >= 0]
            output = _tensor(graph.tensors[operator.outputs[0]])
            found.append(Kernel(_OPERATORS[code.builtinCode], code.version, inputs, output))
    return [kernel for kernel in found if name in (None, kernel.name)]


def float_kernels(tflite):
    """The names of the operators that compute in float32."""
    names = {kernel.name for kernel in kernels(tflite) if "float32" in kernel.dtypes}
    return names - {"QUANTIZE", "DEQUANTIZE"}


def _tensor(tensor):
    grid = tensor.quantization
    if grid is None or grid.scale is None:
        return Tensor(_DTYPES[tensor.type], (), ())
    return Tensor(_DTYPES[tensor.type], tuple(grid.scale.tolist()), tuple(grid.zeroPoint.tolist()))
