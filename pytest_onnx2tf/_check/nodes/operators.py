"""What the node check needs to know about ONNX's operators, as data."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_onnx2tf._source.graph import SELECTING


def _named(text: str) -> frozenset[str]:
    return frozenset(text.split())


RANDOM = _named("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli")
CONTROL_FLOW = _named("If Loop Scan SequenceMap")
WEIGHTED = _named("Conv ConvTranspose Gemm MatMul")
RECURRENT = _named("LSTM GRU RNN")
ATTENDING = _named("Softmax Attention MultiHeadAttention GroupQueryAttention")

LINEAR = WEIGHTED | SELECTING | _named("Add Sub Mul BatchNormalization DequantizeLinear MatMulNBits")
ACTIVATIONS = _named("Relu Clip LeakyRelu PRelu HardSigmoid HardSwish Sigmoid Tanh Gelu Erf MaxPool Softmax")

DISCONTINUOUS = _named(
    """Less LessOrEqual Greater GreaterOrEqual Equal Round Floor Ceil Sign Cast CastLike ArgMax ArgMin Hardmax
    ThresholdedRelu Shrink Mod NonZero TopK"""
)
"""Their results jump at certain values, on which noise never lands."""

EXACT = (
    SELECTING
    | DISCONTINUOUS
    | _named(
        """Abs Neg Relu Clip Min Max Where Not And Or Xor MaxPool GlobalMaxPool ReduceMax ReduceMin OneHot Trilu
        Compress Unique DepthToSpace SpaceToDepth ScatterND ScatterElements ReverseSequence Shape Size"""
    )
)
"""They give the same bits in every implementation."""

TRANSCENDENTAL = _named(
    """Sigmoid Tanh Erf Softplus HardSigmoid LogSoftmax Elu Selu Celu LSTM GRU RNN Gelu Mish Swish Sinh Asinh Atanh
    Asin Acos Acosh Sin Cos Log ReduceLogSumExp FastGelu BiasGelu QuickGelu FusedGemm FusedConv"""
)
"""Kernels compute these to a fixed absolute error, however close to zero the result is."""

REQUANTIZING = _named(
    """QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul QLinearAdd QLinearMul QLinearSigmoid QGemm
    QLinearLeakyRelu QLinearConcat QLinearAveragePool QLinearGlobalAveragePool QLinearSoftmax QLinearWhere"""
)
"""They round a real number to an integer, and two right implementations may land one step apart."""

QUANTIZING_BY_RANGE = _named("DynamicQuantizeLinear DynamicQuantizeMatMul DynamicQuantizeLSTM")
"""They round their input to 255 steps of its own range, where a hybrid kernel has other steps."""

MULTIPLYING = _named("Pow ReduceProd CumProd ReduceSumSquare ReduceL2 MatMul Gemm Einsum BitShift")
"""Large integers would overflow in them."""

PICKING_AN_EXTREME = _named("MaxPool GlobalMaxPool ReduceMax ReduceMin MaxRoiPool")

DISPUTED_EPSILON = _named("MeanVarianceNormalization")
"""ONNX gives it one and ONNX Runtime does not, so very small values show nothing."""

POSITIVE_ONLY = _named("Log Sqrt Acosh ReduceLogSum")

INDEXING = _named("Gather GatherElements GatherBlockQuantized")
"""Their second input holds positions along one axis of the first."""

READING_ROWS = INDEXING | {"GatherND", "Slice"}

CLAMPING = _named("Clip Min Max")
COMPARING = _named("Less LessOrEqual Greater GreaterOrEqual Equal")
OVERFLOWING = _named("Exp Sinh Cosh")
ROLES_OF_CONSTANTS: Mapping[str, str] = {
    **dict.fromkeys(DISCONTINUOUS - {"TopK"} | {"NonMaxSuppression"}, "step"),
    **dict.fromkeys(CLAMPING, "clamp"),
    "Add": "addend",
}
ROLES_IN_FILE: Mapping[str, str] = {
    **dict.fromkeys(_named("LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL"), "step"),
    **dict.fromkeys(_named("MINIMUM MAXIMUM"), "clamp"),
    "ADD": "addend",
}

SIZES: Mapping[str, tuple[int, ...]] = {
    **dict.fromkeys(_named("Expand Tile Pad OneHot Upsample"), (1,)),
    "ConstantOfShape": (0,),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
}
"""The inputs whose values say how large the result is."""
SIZES_IN_FILE: Mapping[str, tuple[int, ...]] = {
    **dict.fromkeys(_named("BROADCAST_TO TILE PAD PADV2 ONE_HOT RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"), (1,)),
    "FILL": (0,),
    "RANGE": (0, 1, 2),
    "SCATTER_ND": (2,),
}
SIZING_IN_FILE: Mapping[str, tuple[int, ...]] = {
    **SIZES_IN_FILE,
    **dict.fromkeys(_named("RANDOM_STANDARD_NORMAL RANDOM_UNIFORM TRANSPOSE_CONV"), (0,)),
    **dict.fromkeys(_named("SLICE STRIDED_SLICE"), (1, 2)),
    "RESHAPE": (1,),
}
"""Also those that give a shape to what is there already."""
UNBOUNDED_IN_FILE = _named(
    """ADD SUB MUL DIV FLOOR_DIV NEG ABS CAST FLOOR CEIL ROUND MAXIMUM SUM REDUCE_MAX REDUCE_PROD CUMSUM RESHAPE
    SQUEEZE EXPAND_DIMS PACK CONCATENATION SLICE STRIDED_SLICE GATHER"""
)
"""Their results grow with their inputs."""

_REST = range(1, 32)
PARAMETERS: Mapping[str, range | tuple[int, ...]] = {
    **dict.fromkeys(
        _named(
            """Reshape Expand Tile Slice Split Squeeze Unsqueeze Resize Upsample TopK CumSum CumProd Trilu OneHot
            Dropout Clip Pow BitShift Compress GatherND ReverseSequence QuantizeLinear DequantizeLinear DFT STFT
            Col2Im CenterCropPad AffineGrid RoiAlign MaxRoiPool MaxUnpool SplitToSequence SequenceAt SequenceErase
            ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
            ReduceSumSquare NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss RotaryEmbedding QLinearConv Pad
            QLinearMatMul"""
        ),
        _REST,
    ),
    **dict.fromkeys(_named("Range ConstantOfShape HannWindow HammingWindow BlackmanWindow MelWeightMatrix"), range(5)),
    **dict.fromkeys(_named("NonMaxSuppression SequenceInsert TensorScatter MatMulInteger ConvInteger"), range(2, 5)),
    **dict.fromkeys(_named("LSTM GRU RNN BatchNormalization"), (4,)),
    # With a repeated index, ONNX leaves the result of a scatter open.
    **dict.fromkeys(_named("ScatterND ScatterElements Scatter"), (1,)),
    "Attention": (6,),
    "Loop": (0, 1),
}
"""The inputs that hold a size, an axis, a scale or the like, where most values would be invalid."""

LOWERABLE: Mapping[str, tuple[int, int]] = {
    **dict.fromkeys(_named("LSTM GRU RNN"), (4, 1)),
    "ReverseSequence": (1, 1),
    **dict.fromkeys(_named("GatherND ScatterND ScatterElements"), (1, 0)),
}
"""Those of the parameters that stay valid when they are made smaller: the position, and the least value."""
