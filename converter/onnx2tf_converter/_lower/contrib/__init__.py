"""ONNX Runtime's own operators, of the domain com.microsoft: what its optimizers and quantizers write.

Where their description and ONNX Runtime's CPU kernels differ, the lowerings follow the kernels.
"""

from onnx2tf_converter._lower.contrib import attention, embeddings, fused, grouped_attention, norms, packed, quantized

FAMILIES = (attention, embeddings, fused, grouped_attention, norms, packed, quantized)

# These also have the attributes of a standard operator, as of this opset.
EXTENDED_OPSET = 13
EXTENDS = {
    "DynamicQuantizeLSTM": "LSTM",
    "FusedConv": "Conv",
    "FusedGemm": "Gemm",
    "NhwcConv": "Conv",
    "NhwcMaxPool": "MaxPool",
    "QLinearAveragePool": "AveragePool",
    "QLinearConv": "Conv",
}
