"""An ONNX to TFLite converter that is right by construction, or refuses."""

from onnx2tf_converter._convert import Conversion, convert
from onnx2tf_converter._errors import ConversionError, ModelFileError, OptionError
from onnx2tf_converter._from_tensorflow import from_tensorflow
from onnx2tf_converter._optimize import optimize
from onnx2tf_converter._passes import PASSES

__all__ = [
    "PASSES",
    "Conversion",
    "ConversionError",
    "ModelFileError",
    "OptionError",
    "convert",
    "from_tensorflow",
    "optimize",
]
