"""The result of a conversion to TensorFlow."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from onnx2tf_converter._errors import OptionError
from onnx2tf_converter._files import write_atomically

if TYPE_CHECKING:
    from onnx2tf_converter._convert import RemainingTranspose

# What TensorFlow writes beside a graph, and would no longer belong to the graph that replaces it.
_COMPANIONS = ("fingerprint.pb", "keras_metadata.pb", "variables/variables.index", "variables/variables.data-*")


@dataclass(frozen=True)
class SavedModelConversion:
    """A model converted to a SavedModel, whose one signature is "serving_default"."""

    saved_model_pb: bytes = field(repr=False)
    """The only file of the folder: the weights are constants in the graph."""
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    """The signature's keys in the ONNX model's order, which a signature does not keep."""
    layouts: Mapping[str, tuple[int, ...]]
    """By ONNX name, the permutation that turns each input and output into the signature's."""
    operators: Mapping[str, int]
    """How many of each TensorFlow operator the graph has."""
    transposes: tuple[RemainingTranspose, ...]
    notes: tuple[str, ...]
    """The ways in which the SavedModel differs from the model, such as lower precision."""

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the SavedModel atomically. An earlier one in the folder is replaced, and all other files stay."""
        path = Path(folder)
        if path.exists() and not path.is_dir():
            raise OptionError(f"{path} is a file, and a SavedModel is a folder")
        replaces = (path / "saved_model.pb").is_file()
        write_atomically(path / "saved_model.pb", self.saved_model_pb)
        for stale in (file for pattern in _COMPANIONS if replaces for file in path.glob(pattern)):
            stale.unlink()
