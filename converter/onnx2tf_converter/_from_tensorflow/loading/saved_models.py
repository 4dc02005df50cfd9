"""SavedModels of TensorFlow 1 and 2."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from onnx2tf_converter._errors import ModelFileError
from onnx2tf_converter._from_tensorflow.loading.graphs import Endpoints, SessionModel, new_session
from onnx2tf_converter._tf import saved_model_message, tf


def load(path: Path) -> Any:
    folder = path if path.is_dir() else path.parent
    message = _read(folder)
    if not message.meta_graphs:
        raise ModelFileError("it holds no graph")
    objects = message.meta_graphs[0].object_graph_def.nodes
    if not objects:
        return _load_version_1(folder, message)
    if any(node.HasField("variable") for node in objects):
        _require_variables(folder)
    optimizers = [node for node in objects if node.slot_variables or node.user_object.identifier == "optimizer"]
    if not optimizers:
        return tf.saved_model.load(str(folder))
    # Only Keras 2 can revive its optimizers, and inference needs none. A copy has them as plain objects.
    for node in optimizers:
        node.ClearField("slot_variables")
        node.user_object.identifier = "_generic_user_object"
    with tempfile.TemporaryDirectory() as copy:
        for part in ("variables", "assets"):
            if (folder / part).is_dir():
                shutil.copytree(folder / part, Path(copy, part))
        Path(copy, "saved_model.pb").write_bytes(message.SerializeToString())
        return tf.saved_model.load(copy, options=tf.saved_model.LoadOptions(allow_partial_checkpoint=True))


def _read(folder: Path) -> Any:
    if (folder / "saved_model.pb").is_file():
        return saved_model_message.FromString((folder / "saved_model.pb").read_bytes())
    return text_format.Parse((folder / "saved_model.pbtxt").read_bytes(), saved_model_message())


def _require_variables(folder: Path) -> None:
    if not (folder / "variables" / "variables.index").is_file():
        raise ModelFileError("its weights are missing", hint="Copy the folder `variables` beside saved_model.pb.")


def _load_version_1(folder: Path, message: Any) -> SessionModel:
    """In a session: TensorFlow 2's loader would share reference variables of one name between models."""
    # The graph for serving on a CPU has that one tag.
    meta_graph = min(message.meta_graphs, key=lambda graph: (not _serves(graph), len(graph.meta_info_def.tags)))
    if meta_graph.saver_def.restore_op_name:
        _require_variables(folder)
    session = new_session()
    with session.graph.as_default():
        tf.compat.v1.saved_model.load(session, list(meta_graph.meta_info_def.tags), str(folder), clear_devices=True)
    signatures = {
        name: Endpoints(_tensor_names(signature.inputs), _tensor_names(signature.outputs))
        for name, signature in meta_graph.signature_def.items()
        if not name.startswith("__saved_model_")
    }
    return SessionModel(session, signatures)


def _serves(meta_graph: Any) -> bool:
    return tf.saved_model.SERVING in meta_graph.meta_info_def.tags


def _tensor_names(infos: Any) -> dict[str, str]:
    return {key: infos[key].name for key in sorted(infos)}
