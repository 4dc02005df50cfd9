"""Small graphs for the converter's tests, and a comparison that shares no code with the plugin's."""

import numpy as np
import onnx
import onnxruntime as ort
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import helper, numpy_helper

from onnx2tf_converter import convert

RESOLVERS = {"xnnpack": OpResolverType.AUTO, "plain": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}


def normal(*shape, seed=0):
    """Seeded float32 data. Different shapes get different values."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


class Graph:
    """Builds a model: `g = Graph(); x = g.input(normal(2, 3)); model = g.model(g.Relu(g.Mul(x, normal(3))))`.

    An operand is a value's name, None, or data for a constant (Python floats are float32). `g.feeds` has the inputs.
    """

    def __init__(self, opset=21):
        self.opset, self.feeds, self.domains = opset, {}, {}
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, data, dynamic=()):
        """`dynamic` lists the axes whose size is left open."""
        name = f"x{len(self.inputs)}"
        self.feeds[name] = data = np.asarray(data)
        shape = [f"{name}_{axis}" if axis in dynamic else size for axis, size in enumerate(data.shape)]
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(data.dtype), shape))
        return name

    def constant(self, data):
        array = np.asarray(data)
        if array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, op_type):
        def add(*operands, outputs=1, domain="", **attributes):
            name = f"{op_type.lower()}{len(self.nodes)}"
            inputs = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands]
            results = [f"{name}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op_type, inputs, results, name, domain=domain, **attributes))
            self.domains[domain] = 1
            return results[0] if outputs == 1 else results

        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return add

    def contrib(self, op_type, *operands, **attributes):
        """A node of ONNX Runtime's own domain."""
        return getattr(self, op_type)(*operands, domain="com.microsoft", **attributes)

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        imports = [helper.make_opsetid(*entry) for entry in (self.domains | {"": self.opset}).items()]
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        return onnx.shape_inference.infer_shapes(model)

    def check(self, *outputs, **options):
        """`assert_converts` on this graph and its feeds."""
        return assert_converts(self.model(*outputs), self.feeds, **options)


def run_onnx(model, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run_tflite(tflite, feeds, runtime="xnnpack"):
    interpreter = Interpreter(model_content=tflite, num_threads=1, experimental_op_resolver_type=RESOLVERS[runtime])
    inputs = interpreter.get_input_details()
    assert [detail["name"] for detail in inputs] == list(feeds)
    for detail, array in zip(inputs, feeds.values()):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
    interpreter.allocate_tensors()
    for detail, array in zip(inputs, feeds.values()):
        interpreter.set_tensor(detail["index"], np.array(array, order="C"))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_same(got, expected, tolerance=1e-5):
    """Equal shapes and dtypes; floats within `tolerance` of the value plus as much of the tensor's range."""
    assert len(got) == len(expected)
    for actual, wanted in zip(got, map(np.asarray, expected)):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(actual, wanted)


def assert_converts(model, feeds, *, expected=None, tolerance=1e-5, runtimes=tuple(RESOLVERS), **options):
    """Convert, and compare with `expected` (by default ONNX Runtime's outputs). Returns the conversion."""
    conversion = convert(model, **options)
    expected = run_onnx(model, feeds) if expected is None else expected
    if options.get("io_layout") == "channels_last":
        feeds = {name: _channels_last(array) for name, array in feeds.items()}
        expected = [_channels_last(array) for array in expected]
    for runtime in runtimes:
        assert_same(run_tflite(conversion.tflite, feeds, runtime), expected, tolerance)
    return conversion


def _channels_last(array):
    return np.moveaxis(array, 1, -1) if array.ndim in (4, 5) else array
