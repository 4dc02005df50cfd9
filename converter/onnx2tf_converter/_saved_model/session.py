"""Run a converted model from the very bytes that are saved, without a folder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx2tf_converter._graph import Array
from onnx2tf_converter._tf import SIGNATURE, native_log_off, quiet, saved_model_message, tf


class Session:
    def __init__(self, saved_model_pb: bytes) -> None:
        (meta,) = saved_model_message.FromString(saved_model_pb).meta_graphs
        signature = meta.signature_def[SIGNATURE]
        with quiet(), tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(meta.graph_def, name="")
            nothing = tf.no_op()
        self._inputs, self._outputs = (
            {key: graph.get_tensor_by_name(info.name) for key, info in entries.items()}
            for entries in (signature.inputs, signature.outputs)
        )
        self._session = tf.compat.v1.Session(graph=graph, config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))
        with native_log_off():  # TensorFlow 2.20 logs a line when a session first runs something.
            self._session.run(nothing)

    def input_spec(self, key: str) -> tuple[np.dtype[Any], list[int | None]]:
        tensor = self._inputs[key]
        return np.dtype(tensor.dtype.as_numpy_dtype), tensor.shape.as_list()

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        results = self._session.run(self._outputs, {self._inputs[key]: array for key, array in feeds.items()})
        return {key: np.asarray(result) for key, result in results.items()}
