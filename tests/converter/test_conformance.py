"""The installed onnx package's node cases. Each is right, or is on the strict list of refusals."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from converting import run_onnx, run_tflite
from node_cases import node_cases
from onnx2tf_converter import ConversionError, convert

SHARDS = 8
INTERFACE_TYPES = {
    getattr(TensorProto, name)
    for name in ["BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "FLOAT16", "FLOAT", "DOUBLE"]
} | {TensorProto.BFLOAT16}
# Cases by name, and what the refusal must say. Those with other types at their interface must be refused too.
REFUSED = {
    r"(adagrad|adam|momentum|nesterov|ai_onnx_ml|bitcast|dequantizepacked|image_decoder).*": "unsupported operators",
    r"flexattention(?!.*expanded).*": "unsupported operators",
    r"training_dropout(_default)?(_mask)?": "training mode",
    r"pow_types_float32_uint64": "element type uint64",
    r"maxunpool_export_with_output_shape": "runtimes disagree",
}
# They convert, and the conversion's notes must own up to the difference.
NOTED = {
    r"bernoulli.*": "random",
    r"log1p_near_negative_one_float64": "float32",
}
# ONNX Runtime and the stored outputs disagree on padding that only ceil_mode adds. Exporters follow the first.
BY_ONNX_RUNTIME = {"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# onnx 1.20 stores outputs for these that its later releases correct. Those releases' cases cover them.
CORRECTED_LATER = (
    r"l2normalization_axis_0|qlinearmatmul_.D_int8_.*|resize_downsample_scales_(cubic|linear)_align_corners"
    r"|attention_.*qk_matmul_(bias|softcap)(?!.*expanded).*"
)


@pytest.fixture(scope="session")
def cases():
    old = onnx.__version__.startswith("1.20.")
    return [case for case in node_cases() if not (old and re.fullmatch(CORRECTED_LATER, case.name))]


def listed(table, name):
    return next((text for pattern, text in table.items() if re.fullmatch(pattern, name)), None)


def agrees(got, wanted):
    if got.dtype.name == wanted.dtype.name == "bfloat16":
        # The reference rounds after every operator, to 8 bits.
        return agrees_within(got.astype(np.float32), wanted.astype(np.float32), 2e-2)
    return agrees_within(got, wanted, 1e-2 if wanted.dtype == np.float16 else 1e-4)


def agrees_within(got, wanted, share):
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype) or wanted.dtype.kind != "f":
        return got.dtype == wanted.dtype and np.array_equal(got, wanted)
    scale = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0)
    return np.allclose(got, wanted, rtol=1e-3, atol=share * scale + 2e-7, equal_nan=True)


def fault(case):
    model, feeds = case.bound()
    foreign = any(
        info.type.tensor_type.elem_type not in INTERFACE_TYPES for info in (*model.graph.input, *model.graph.output)
    )
    reason = "" if foreign else listed(REFUSED, case.name)
    try:
        conversion = convert(model)
    except ConversionError as error:
        return None if reason is not None and reason in error.reason else str(error)
    if reason is not None:
        return "converts, and is listed as refused"
    got = run_tflite(conversion.tflite, feeds)
    if (admission := listed(NOTED, case.name)) is not None:
        return None if admission in " ".join(conversion.notes).lower() else "has no note"
    wanted = run_onnx(model, feeds) if case.name in BY_ONNX_RUNTIME else case.outputs
    return None if len(got) == len(wanted) and all(map(agrees, got, wanted)) else "gives wrong values"


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(cases, shard):
    assert len(cases) > 1500
    assert {case.name: found for case in cases[shard::SHARDS] if (found := fault(case))} == {}
