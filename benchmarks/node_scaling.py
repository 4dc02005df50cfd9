"""How the CPU time of a check grows from 300 to 3,000 nodes, and what a quantized language model's costs.

    python benchmarks/node_scaling.py [MODELS]

All tensors have one size, which is the worst case for pairing those of a foreign file with the model's values. With
MODELS, the folder that models.py builds, one step of smollm2_kv is also checked in float32 and in dynamic_int8.
"""

import argparse
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from case_folders import stored_inputs
from node_checks import timed_check
from scaling import build

from onnx2tf_converter import convert


def gated_layers(add, x, rng):
    weights = np.random.default_rng(rng.getrandbits(32)).standard_normal((4, 4, 1, 1), np.float32)
    return add("Tanh", add("Add", x, add("Sin", add("Conv", x, weights / 20))))


def without_origins(tflite):
    model, builder = schema.ModelT.InitFromPackedBuf(tflite, 0), flatbuffers.Builder()
    model.metadata = None
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def report(label, checks):
    (first, before), (second, after) = checks
    outcomes = ", ".join(f"{record.outcome} at {record.coverage.share:.0%}" for record in (first, second))
    print(f"{label}: {before:.1f} s to {after:.1f} s, {after / before:.1f} times ({outcomes})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="?")
    args = parser.parse_args()
    models = [build(gated_layers, size) for size in (300, 3000)]
    files = [convert(model).tflite for model in models]
    timed_check(models[0], tflite=files[0])  # The worker imports what it needs.
    report("with origins", (timed_check(model, tflite=file) for model, file in zip(models, files)))
    report("foreign", (timed_check(model, tflite=without_origins(file)) for model, file in zip(models, files)))
    if args.models:
        case = args.models / "extra" / "smollm2_kv"
        files = (convert(case / "model.onnx", quantize=mode).tflite for mode in (None, "dynamic_int8"))
        checks = (timed_check(case / "model.onnx", tflite=file, inputs=stored_inputs(case)) for file in files)
        report("smollm2_kv, float32 to dynamic_int8", checks)


if __name__ == "__main__":
    main()
