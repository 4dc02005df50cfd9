"""Stands in for adb. The phone's /data/local/tmp is the folder PHONE, and its benchmark_model is LiteRT here."""

import os
import shlex
import shutil
import subprocess
import sys


def benchmark_model(arguments):
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    flags = dict(argument.removeprefix("--").split("=") for argument in arguments)
    files = dict(pair.split(":") for pair in flags["input_layer_value_files"].split(","))
    interpreter = Interpreter(flags["graph"])
    inputs = interpreter.get_input_details()
    shapes = [[int(size) for size in shape.split(",")] for shape in flags["input_layer_shape"].split(":")]
    for details, shape in zip(inputs, shapes, strict=True):
        interpreter.resize_tensor_input(details["index"], shape)
    interpreter.allocate_tensors()
    for details, shape, name in zip(inputs, shapes, flags["input_layer"].split(","), strict=True):
        interpreter.set_tensor(details["index"], np.fromfile(files[name], details["dtype"]).reshape(shape))
    interpreter.invoke()
    with open(flags["output_filepath"], "wb") as output:
        output.writelines(interpreter.get_tensor(d["index"]).tobytes() for d in interpreter.get_output_details())


def on_phone(word):
    return word.replace("/data/local/tmp", os.environ["PHONE"])


def main(command, *words):
    with open(os.environ["ADB_LOG"], "a") as log:
        print(command, *words, file=log)
    if command == "push":
        shutil.copy(words[0], on_phone(words[1]))
    elif command == "pull":
        shutil.copy(on_phone(words[0]), words[1])
    else:
        program, *arguments = map(on_phone, shlex.split(" ".join(words)))
        if program.endswith("/benchmark_model"):
            return benchmark_model(arguments)
        return subprocess.call([program, *arguments])
    print("1 file copied")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
