"""The table from core operators to TFLite's builtin kernels.

Its ranks and dtypes are those that LiteRT 2.1.2 and TensorFlow 2.16 get right, with XNNPACK and without: phones run
older runtimes, and outside these limits kernels abort or give wrong numbers. The core's primitives stay within them.
"""

from onnx2tf_converter._tflite.kernels import (
    control,
    elementwise,
    indexing,
    linear,
    movement,
    quantized,
    reductions,
    spatial,
)
from onnx2tf_converter._tflite.writer import Kernel

KERNELS: dict[str, Kernel] = {
    **control.KERNELS,
    **elementwise.KERNELS,
    **indexing.KERNELS,
    **linear.KERNELS,
    **movement.KERNELS,
    **quantized.KERNELS,
    **reductions.KERNELS,
    **spatial.KERNELS,
}
