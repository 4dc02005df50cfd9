"""Run a TFLite file on an Android phone, as a runtime of pytest-onnx2tf.

Push TensorFlow Lite's `benchmark_model` for Android to the phone once:

    adb push android_aarch64_benchmark_model /data/local/tmp/benchmark_model
    adb shell chmod +x /data/local/tmp/benchmark_model

Then give this script as the runtime. Further arguments, such as `--use_gpu=true`, go to `benchmark_model`:

    pytest --onnx2tf-runtime='python on_phone.py {model} {input} {output}'

With several phones, set ANDROID_SERIAL. Each sample is a new run on the phone, so a file's variables do not last.
"""

import shlex
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

BENCHMARK = "/data/local/tmp/benchmark_model"
ONE_RUN = ["--num_runs=1", "--min_secs=0", "--warmup_runs=0", "--warmup_min_secs=0"]
UNAVAILABLE = 69


def adb(*words):
    # adb would pass our standard input on to the phone, and the check's requests arrive there.
    subprocess.run(["adb", *map(str, words)], stdin=subprocess.DEVNULL, check=True)


def shell(*words):
    adb("shell", shlex.join(words))


def require_phone():
    try:
        shell("test", "-x", BENCHMARK)
    except (FileNotFoundError, subprocess.CalledProcessError):
        print(f"it needs adb on PATH, and a phone that has {BENCHMARK}", file=sys.stderr)
        sys.exit(UNAVAILABLE)


def run_on_phone(remote, inputs, scratch, flags):
    """Return the bytes of all outputs, which benchmark_model writes one after the other."""
    for position, array in enumerate(inputs):
        array.tofile(scratch)
        adb("push", scratch, f"{remote}/in{position}")
    names = [f"in{position}" for position in range(len(inputs))]  # It matches inputs by their order.
    shell(
        BENCHMARK,
        f"--graph={remote}/model.tflite",
        "--input_layer=" + ",".join(names),
        "--input_layer_shape=" + ":".join(",".join(map(str, array.shape)) for array in inputs),
        "--input_layer_value_files=" + ",".join(f"{name}:{remote}/{name}" for name in names),
        f"--output_filepath={remote}/outputs",
        *ONE_RUN,
        *flags,
    )
    adb("pull", f"{remote}/outputs", scratch)
    shell("rm", f"{remote}/outputs")
    return scratch.read_bytes()


def split_outputs(content, model, inputs):
    """The phone gives no shapes or dtypes, so this machine's LiteRT works them out."""
    interpreter = Interpreter(model_path=str(model))
    for details, array in zip(interpreter.get_input_details(), inputs):
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    outputs = [np.empty(details["shape"], details["dtype"]) for details in interpreter.get_output_details()]
    if len(content) != sum(output.nbytes for output in outputs):
        sys.exit("The phone's outputs have other sizes than the file declares. Sizes must not depend on values.")
    start = 0
    for output in outputs:
        output.flat = np.frombuffer(content, output.dtype, output.size, start)
        start += output.nbytes
    return outputs


def main(model, input_folder, output_folder, *flags):
    require_phone()
    input_folder, output_folder = Path(input_folder), Path(output_folder)
    remote = f"/data/local/tmp/onnx2tf-{uuid.uuid4().hex}"
    shell("mkdir", remote)
    try:
        adb("push", model, f"{remote}/model.tflite")
        while True:
            files = sorted(input_folder.glob("*.npy"), key=lambda file: int(file.stem))
            inputs = [np.load(file) for file in files]
            content = run_on_phone(remote, inputs, output_folder / "scratch", flags)
            for position, output in enumerate(split_outputs(content, model, inputs)):
                np.save(output_folder / f"{position}.npy", output)
            print("onnx2tf:ready", flush=True)
            if not sys.stdin.readline():
                break
    finally:
        shell("rm", "-r", remote)


if __name__ == "__main__":
    main(*sys.argv[1:])
