"""The `onnx.backend` interface on TensorFlow's CPU kernels, as users of onnx-tensorflow call it.

from onnx2tf_converter.backend import prepare

outputs = prepare(model).run(inputs)
prepare(model).export_graph("saved_model")
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnx2tf_converter._convert import convert
from onnx2tf_converter._errors import ConversionError, OptionError, suggest
from onnx2tf_converter._graph import Array
from onnx2tf_converter._load import ModelSource, load_model
from onnx2tf_converter._saved_model.conversion import SavedModelConversion

__all__ = ["TensorflowBackend", "TensorflowRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_CONVERT_OPTIONS = ("disable", "grouped_conv", "input_shapes", "io_layout")


class TensorflowRep(base.BackendRep):
    """A converted model, ready to run or to save."""

    def __init__(self, conversion: SavedModelConversion, inputs: Sequence[str], auto_cast: bool) -> None:
        # TensorFlow is imported on first use, so that importing this module is free.
        from onnx2tf_converter._saved_model.session import Session

        self.inputs = list(inputs)
        """The names of the inputs, in the order that `run` takes them."""
        self.outputs = list(conversion.output_names)
        self.notes = conversion.notes
        """The ways in which the conversion differs from the model, such as lower precision."""
        self._conversion, self._auto_cast = conversion, auto_cast
        self._session = Session(conversion.saved_model_pb)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on arrays by name, a list of them, or the only one. The result is indexed by position or by name."""
        given = self._by_name(inputs)
        feeds = {
            key: self._fitted(name, key, given[name]) for name, key in zip(self.inputs, self._conversion.input_names)
        }
        results = self._session.run(feeds)
        return base.namedtupledict("Outputs", self.outputs)(*(results[name] for name in self.outputs))

    def export_graph(self, path: str | os.PathLike[str]) -> None:
        """Write a SavedModel into the folder `path`."""
        self._conversion.save(path)

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            for name in (name for name in inputs if name not in self.inputs):
                raise OptionError(f"the model has no input {name!r}", hint=suggest(name, self.inputs))
        else:
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip(self.inputs, arrays)) if len(arrays) == len(self.inputs) else {}
        if len(inputs) < len(self.inputs):
            raise OptionError(f"the model takes one array for each of {', '.join(map(repr, self.inputs))}")
        return inputs

    def _fitted(self, name: str, key: str, value: Any) -> Array:
        array, (dtype, shape) = np.asarray(value), self._session.input_spec(key)
        if not self._auto_cast and not np.can_cast(array.dtype, dtype, "same_kind"):
            raise OptionError(
                f"the input {name!r} must be {dtype}, not {array.dtype}", hint="Cast it, or set auto_cast."
            )
        if array.ndim != len(shape) or any(size not in (None, actual) for size, actual in zip(shape, array.shape)):
            raise OptionError(f"the input {name!r} must have the shape {shape}, not {list(array.shape)}")
        return array.astype(dtype, copy=False)


class TensorflowBackend(base.Backend):
    @classmethod
    def prepare(
        cls,
        model: ModelSource,
        device: str = "CPU",
        strict: bool = True,
        logging_level: str | int | None = None,
        auto_cast: bool = False,
        **options: Any,
    ) -> TensorflowRep:
        """Convert a model, or raise `ConversionError`.

        Args:
            model: A `ModelProto`, a path, or the bytes of a file.
            device: Only "CPU".
            strict: Has no effect: ONNX's meaning is always kept.
            logging_level: Has no effect: nothing is logged.
            auto_cast: Cast inputs of any dtype. Without it, only those of the same kind, such as float64 to float32.
            **options: `io_layout`, `input_shapes`, `disable` and `grouped_conv`, as for `convert`. ONNX's test runner
                passes keywords of its own, such as `rtol`, and those are left alone.
        """
        if not cls.supports_device(device):
            raise OptionError(
                f"the device {device!r} is not supported", hint="Use 'CPU', and export for other devices."
            )
        chosen = {name: value for name, value in options.items() if name in _CONVERT_OPTIONS}
        for name in options.keys() - {*chosen, "rtol", "atol"}:
            raise OptionError(f"prepare has no option {name!r}", hint=suggest(name, _CONVERT_OPTIONS))
        conversion = convert(model, target="saved_model", **chosen)
        graph = load_model(model, weights=False).graph
        stored = {tensor.name for tensor in graph.initializer}
        return TensorflowRep(conversion, [info.name for info in graph.input if info.name not in stored], auto_cast)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """Run one node, at the opset `opset_version` or else the newest."""
        opset = options.pop("opset_version", onnx.defs.onnx_opset_version())
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise OptionError(f"the node has {len(names)} inputs, and {len(inputs)} arrays were given")
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        try:
            fed, prepared = arrays, cls.prepare(_model_of(node, arrays, list(arrays), opset), device, **options)
        except ConversionError:
            # Some parameters, such as axes, must be constant.
            fed = {name: arrays[name] for name in list(arrays)[:1]}
            prepared = cls.prepare(_model_of(node, arrays, list(fed), opset), device, **options)
        return prepared.run(fed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper().partition(":")[0] == "CPU"


def _model_of(node: onnx.NodeProto, arrays: Mapping[str, Array], fed: Sequence[str], opset: int) -> onnx.ModelProto:
    helper = onnx.helper
    types = {name: helper.np_dtype_to_tensor_dtype(arrays[name].dtype) for name in fed}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_tensor_value_info(name, types[name], arrays[name].shape) for name in fed],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in fed],
    )
    # Inference gives the outputs their dtypes.
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]))


is_compatible = TensorflowBackend.is_compatible
prepare = TensorflowBackend.prepare
run_model = TensorflowBackend.run_model
run_node = TensorflowBackend.run_node
supports_device = TensorflowBackend.supports_device
