"""Write small cases for the other benchmarks, in ONNX's backend-test layout.

    python benchmarks/write_cases.py conformance FOLDER
    python benchmarks/write_cases.py suite FOLDER

conformance   ONNX's node conformance cases, from the wheel of onnx 1.20.1, which pip downloads. The release is fixed so
              that counts can be compared over time. A case is kept if it is repeatable, and has only standard operators
              and types that TFLite has. All inputs but the first become constants, as an export's weights and axes are.
suite         The graphs of the bundled suite, with their inputs.
"""

import argparse
import re
import tempfile
from pathlib import Path

import onnx
from case_folders import FIRST_DATA_SET, read_arrays, write_arrays
from wheels import open_wheel

from onnx2tf_fixtures import variants

ONNX_RELEASE, NODE_CASES = "1.20.1", "onnx/backend/test/data/node/"
TFLITE_TYPES = {
    onnx.TensorProto.DataType.Value(name)
    for name in ("BOOL", "UINT8", "INT8", "INT16", "INT32", "INT64", "FLOAT16", "FLOAT", "DOUBLE")
}
RANDOM_OR_DECODED = r".*(bernoulli|dropout_random|image_decoder|training).*"
# ONNX Runtime 1.32 gives other outputs than the stored ones, so no converter can be called right or wrong on these.
DISPUTED = (
    r"attention_3d_with_past_and_present_qk_matmul_(bias|softcap)",
    r"attention_4d_with_past_and_present_qk_matmul_bias(_[34]d_mask(_causal)?)?",
    r"attention_4d_with_qk_matmul_(bias|softcap)",
    r"l2normalization_axis_0",
    r"maxunpool_export_with_output_shape",
    r"qlinearmatmul_[23]D_int8_float(16|32)",
    r"resize_downsample_scales_(cubic|linear)_align_corners",
)


def is_kept(name: str, graph: onnx.GraphProto) -> bool:
    if not graph.input or any(re.fullmatch(pattern, name) for pattern in (RANDOM_OR_DECODED, *DISPUTED)):
        return False
    types = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    return types <= TFLITE_TYPES and {node.domain for node in graph.node} <= {"", "ai.onnx"}


def write_case(case: Path, model: onnx.ModelProto, inputs, outputs) -> None:
    write_arrays(case / FIRST_DATA_SET, "input", inputs)
    write_arrays(case / FIRST_DATA_SET, "output", outputs)
    onnx.save(model, case / "model.onnx")


def write_with_one_input(case: Path, model: onnx.ModelProto, data_set: Path) -> None:
    first, *others = read_arrays(data_set, "input", model.graph.input).items()
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in others)
    del model.graph.input[1:]
    model.ir_version = max(model.ir_version, 4)  # Before that, every initializer had to be an input too.
    write_case(case, model, dict([first]), read_arrays(data_set, "output", model.graph.output))


def conformance(folder: Path) -> int:
    written = 0
    with tempfile.TemporaryDirectory() as scratch, open_wheel("onnx", ONNX_RELEASE, Path(scratch)) as wheel:
        wheel.extractall(scratch, [member for member in wheel.namelist() if member.startswith(NODE_CASES)])
        for source in Path(scratch, NODE_CASES).iterdir():
            name, model = source.name.removeprefix("test_"), onnx.load(source / "model.onnx")
            if is_kept(name, model.graph):
                write_with_one_input(folder / name, model, source / FIRST_DATA_SET)
                written += 1
    return written


def suite(folder: Path) -> int:
    for variant in variants():
        case = variant.build()
        write_case(folder / variant.id, case.model, case.inputs, {})
    return len(variants())


def main() -> None:
    writers = {"conformance": conformance, "suite": suite}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=writers)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    print(f"{writers[args.kind](args.folder)} cases in {args.folder}")


if __name__ == "__main__":
    main()
