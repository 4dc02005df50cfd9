"""Seeded corruptions of valid models, through the command line, under a cap on time and memory.

    python benchmarks/corruptions.py CASES [CASES ...] --count 2000

Each must give a file, or exit 1 or 2 with a message of ours. Half have bytes changed, and half have a field changed,
which gets past the parser. Each runs in a fork of this process, which saves the imports.
"""

import argparse
import os
import random
import resource
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import onnx

import onnx2tf_converter  # noqa: F401  (imported once, before the forks)
import pytest_onnx2tf._cli.convert
import pytest_onnx2tf._gate.job  # noqa: F401
from pytest_onnx2tf._cli import main as command

SECONDS, MEMORY = 20, 4 * 2**30
INTEGERS = [0, 1, -1, 2, 3, 7, -5, 64, 1000, 10**6, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63)]


def corrupt_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, kind = rng.randrange(len(data)), rng.random()
        if kind < 0.8:
            data[at] = rng.randrange(256) if kind < 0.4 else data[at] ^ 1 << rng.randrange(8)
        elif kind < 0.95:
            data[at : at + rng.randrange(4)] = rng.randbytes(rng.randrange(1, 4))
        else:
            del data[at + 1 :]
    return bytes(data)


def fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.type == field.TYPE_MESSAGE:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from fields(inner)


def corrupt_field(data, rng):
    model = onnx.ModelProto.FromString(data)
    message, field = rng.choice(list(fields(model)))
    value = getattr(message, field.name)
    words = [name for node in model.graph.node for name in (node.op_type, *node.input, *node.output)]
    words += ["", rng.choice(onnx.defs.get_all_schemas()).name]
    numbers = INTEGERS if field.type in (field.TYPE_INT64, field.TYPE_FLOAT) else range(12)
    new = rng.choice(words if field.type == field.TYPE_STRING else numbers)
    if field.type == field.TYPE_BYTES and isinstance(value, bytes):
        at = rng.randrange(len(value) // 8 + 1) * 8
        number = rng.choice(INTEGERS).to_bytes(8, "little", signed=True)
        setattr(message, field.name, (value[:at] + number + value[at + 8 :])[: len(value)])
    elif field.type in (field.TYPE_MESSAGE, field.TYPE_BYTES) or rng.random() < 0.15:
        message.ClearField(field.name) if hasattr(value, "ListFields") or not hasattr(value, "pop") else value.pop()
    elif hasattr(value, "append"):
        value[rng.randrange(len(value))] = new
    else:
        setattr(message, field.name, new)
    return model.SerializeToString()


def outcome(folder, subcommand):
    log, output = folder / "log", folder / ("out.tflite" if subcommand == "convert" else "out.onnx")
    output.unlink(missing_ok=True)
    sys.stdout.flush()
    if (pid := os.fork()) == 0:
        with log.open("w") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
        code = command([subcommand, str(folder / "model.onnx"), "-o", str(output)])
        sys.stdout.flush()
        os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    text = log.read_text(errors="replace")
    if code < 0:
        return "FAILED", signal.Signals(-code).name
    if any(sign in text for sign in ("Traceback", "internal error", "out of memory")) or output.exists() != (code == 0):
        return "FAILED", text
    return {0: "converted", 1: "refused", 2: "unreadable"}[code], text


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--command", choices=["convert", "optimize"], default="convert")
    parser.add_argument("--save", type=Path, help="a folder for the files that fail")
    args = parser.parse_args()
    groups, counts = [sorted(folder.glob("*/model.onnx")) for folder in args.cases], Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(args.seed, args.seed + args.count):
            rng = random.Random(seed)
            file = rng.choice(rng.choice(groups))
            data = (corrupt_field if seed % 2 else corrupt_bytes)(file.read_bytes(), rng)
            Path(scratch, "model.onnx").write_bytes(data)
            verdict, text = outcome(Path(scratch), args.command)
            counts[verdict] += 1
            if verdict == "FAILED":
                print(f"seed {seed}, {file.parent.name}: {text.strip()[:200]}")
                if args.save:
                    args.save.mkdir(parents=True, exist_ok=True)
                    (args.save / f"{seed}.onnx").write_bytes(data)
    print(dict(counts))
    sys.exit(bool(counts["FAILED"]))


if __name__ == "__main__":
    main()
