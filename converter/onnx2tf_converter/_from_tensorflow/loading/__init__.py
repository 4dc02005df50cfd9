"""Open TensorFlow's files, of today and of earlier versions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnx2tf_converter._errors import ConversionError, ModelFileError
from onnx2tf_converter._from_tensorflow.formats import is_lfs_pointer, tensorflow_format
from onnx2tf_converter._from_tensorflow.loading import graphs, keras_files, saved_models

_LOADERS = {
    "saved_model": saved_models.load,
    "hdf5": keras_files.load_hdf5,
    "keras_archive": keras_files.load_archive,
    "frozen_graph": graphs.load_binary,
    "text_graph": graphs.load_text,
}


def load(path: Path) -> Any:
    """A Keras model, a loaded SavedModel, or a `SessionModel`."""
    if not path.exists():
        raise ModelFileError(f"{path} does not exist")
    kind = tensorflow_format(path)
    if kind is None:
        raise ModelFileError(f"{path} is not a Keras file, a frozen graph or a folder with a saved_model.pb")
    if kind == "checkpoint":
        raise ModelFileError(
            f"{path} is part of a TensorFlow checkpoint, which names no inputs or outputs",
            hint="Restore it in TensorFlow, and export a SavedModel.",
        )
    if is_lfs_pointer(path):
        raise ModelFileError(f"{path} is a Git LFS pointer, not the model", hint="Run `git lfs pull` to fetch it.")
    try:
        return _LOADERS[kind](path)
    except ModelFileError as error:
        raise ModelFileError(f"{path} cannot be loaded: {error.reason}", hint=error.hint) from error
    except ConversionError:
        raise
    except Exception as error:  # The loaders run the user's layers, and raise a dozen types for a damaged file.
        raise ModelFileError(f"{path} cannot be loaded: {summary(error)}") from error


def summary(error: BaseException) -> str:
    """Keras wraps an error once for each enclosing layer, and puts a whole configuration before the cause."""
    cause = str(error).rpartition("Exception encountered: ")[2]
    return f"{type(error).__name__}: {' '.join(cause.split())[:400]}"
