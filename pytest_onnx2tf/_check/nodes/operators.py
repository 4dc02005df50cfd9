"""What the node check needs to know about ONNX's operators, as data."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_onnx2tf._source.graph import SELECTING


def _named(text: str) -> frozenset[str]:
    return frozenset(text.split())


RANDOM = _named("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli")
CONTROL_FLOW = _named("If Loop Scan SequenceMap")
WEIGHTED = _named("Conv ConvTranspose Gemm MatMul")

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
    Asin Acos Acosh Sin Cos Log ReduceLogSumExp FastGelu BiasGelu"""
)
"""Kernels compute these to a fixed absolute error, however close to zero the result is."""

REQUANTIZING = _named(
    """QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul QLinearAdd QLinearMul QLinearSigmoid QGemm
    QLinearLeakyRelu QLinearConcat QLinearAveragePool QLinearGlobalAveragePool QLinearSoftmax QLinearWhere"""
)
"""They round a real number to an integer, and two right implementations may land one step apart."""

MULTIPLYING = _named("Pow ReduceProd CumProd ReduceSumSquare ReduceL2 MatMul Gemm Einsum BitShift")
"""Large integers would overflow in them."""

POSITIVE_ONLY = _named("Log Sqrt Acosh ReduceLogSum")

INDEXING = _named("Gather GatherElements GatherBlockQuantized")
"""Their second input holds positions along one axis of the first."""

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
