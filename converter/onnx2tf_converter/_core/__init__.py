"""The core: the few primitives that every operator is lowered to, and that every target implements.

A primitive checks its operands, works out the result's shape, folds constants, and otherwise adds a core node that
is within the target's ranks and dtypes. Core nodes are ONNX operators with the restrictions that docs/design.md lists.
"""

from onnx2tf_converter._core.arithmetic import (
    avoids,
    cast,
    ceil,
    clip,
    cos,
    elementwise,
    equal,
    exp,
    floor,
    is_nan,
    is_splat,
    log,
    maximum,
    minimum,
    relu,
    round_even,
    sigmoid,
    sign,
    sin,
    sqrt,
    tanh,
    where,
)
from onnx2tf_converter._core.branches import cond
from onnx2tf_converter._core.builder import (
    Builder,
    Target,
    current,
    emit,
    emit_many,
    fold,
    guards_empty_sizes,
    note,
    rank_limit,
    reserve,
    value_of,
)
from onnx2tf_converter._core.dims import (
    CONSTANT_HINT,
    STATIC_HINT,
    Dim,
    Expr,
    Shape,
    as_size,
    broadcast,
    ceil_div,
    is_nonnegative,
    is_static,
    max_dim,
    may_be_empty,
    min_dim,
    product,
    same_size,
)
from onnx2tf_converter._core.indexing import argsort, argwhere, mirrored, put, scan, segment, top_k, true_positions
from onnx2tf_converter._core.linear import dense, matmul
from onnx2tf_converter._core.loops import Iteration, repeat, while_loop
from onnx2tf_converter._core.reductions import (
    arg_extreme,
    cumsum,
    highest,
    lowest,
    reduce,
    reduce_max,
    reduce_mean,
    reduce_sum,
    softmax,
)
from onnx2tf_converter._core.selection import flip, gather, narrow, pad, slice_axes, wrap_negative
from onnx2tf_converter._core.shaping import (
    along,
    arange,
    around,
    concat,
    expand,
    flatten,
    full,
    move_axis,
    range_size,
    reshape,
    split,
    squeeze,
    stack,
    tile,
    transpose,
    unsqueeze,
    with_shape,
)
from onnx2tf_converter._core.sizes import compute_sizes, dim_of, dims_of, int_of, ints_of, vector
from onnx2tf_converter._core.tensor import (
    BOOL,
    F32,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    DType,
    Operand,
    Tensor,
    as_tensor,
    constant,
    normal_axes,
    normal_axis,
)
