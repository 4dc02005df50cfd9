"""The converter's passes on any ONNX model."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx
import onnx_ir as ir

from onnx2tf_converter import _passes
from onnx2tf_converter._collector import collecting_between_runs
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._graph import Dialect
from onnx2tf_converter._load import ModelSource, load_model
from onnx2tf_converter._lower.driver import default_opset
from onnx2tf_converter._lower.order import refuse_sparse
from onnx2tf_converter._optimize.editing import editable
from onnx2tf_converter._optimize.inference import infer


def optimize(model: ModelSource, *, disable: Iterable[str] = ()) -> onnx.ModelProto:
    """A model that computes the same with fewer nodes, and never more transposes.

    The opset, the inputs and outputs, and the operators that the passes do not know stay as they are.

    Args:
        model: A path, the bytes of a file, or a `ModelProto`. It is never changed.
        disable: Names of `PASSES` to leave out.
    """
    disabled = _passes.checked_names(disable)
    proto = load_model(model)
    refuse_sparse(proto.graph)
    dialect = Dialect(default_opset(proto.opset_import))
    try:
        with collecting_between_runs():
            loaded = ir.serde.deserialize_model(proto)
            with editable(loaded), np.errstate(all="ignore"):
                infer(loaded.graph, dialect.opset, fold=_passes.FOLD_CONSTANTS not in disabled)
                passes = (*_passes.BEFORE_LAYOUT, _passes.LAYOUT, *_passes.AFTER_LAYOUT)
                _passes.run(passes, loaded.graph, dialect, disabled)
            return ir.serde.serialize_model(loaded)
    except ir.serde.SerdeError as error:
        raise InvalidModelError(f"the model is malformed ({error.__cause__ or error})") from error
