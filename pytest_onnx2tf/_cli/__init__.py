"""The ``pytest-onnx2tf`` command.

Each subcommand is a module of this package with ``add_arguments(parser)`` and ``run(args) -> int``. Only the one that
was asked for is imported, so ``convert`` never pays for pytest, Hypothesis or ONNX Runtime.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from pytest_onnx2tf._cli.console import BAD_USAGE, FAILED, PROGRAM, say
from pytest_onnx2tf._errors import TRACEBACK_VARIABLE
from pytest_onnx2tf._signals import Terminated, interrupt_on_termination

_COMMANDS = {
    "convert": "convert ONNX to TFLite or a SavedModel, or TensorFlow to ONNX or TFLite",
    "check": "check that a conversion computes what its ONNX model computes",
    "fuzz": "search for graphs that a converter gets wrong",
    "optimize": "remove transposes and other waste from an ONNX model",
    "onnx2tf": "convert with onnx2tf's flags, layout and file names",
}
_EXIT_CODES = "Exit 0: passed. 1: a check failed or the model was refused. 2: bad usage or an unreadable file."
_SIGNALLED = 128
"""A shell reports a process that a signal ended as this plus the signal's number."""


def run_process() -> int:
    """`main`, for a process that exists only to run it."""
    # Imports and graphs make many objects that last. Scanning them again and again, and once more at exit,
    # would take a third of a small conversion's time.
    gc.set_threshold(200_000)
    code = main()
    gc.freeze()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A tensor's name need not fit the terminal's encoding.
    try:
        with interrupt_on_termination():
            return _dispatch(words)
    except Terminated as termination:
        say(f"terminated by {termination}", error=True)
        return _SIGNALLED + termination.number
    except KeyboardInterrupt:
        say("interrupted", error=True)
        return _SIGNALLED + signal.SIGINT
    except Exception as error:  # The process boundary.
        if os.environ.get(TRACEBACK_VARIABLE):
            raise
        return _explain(error)


def _dispatch(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Convert ONNX models to TFLite, and prove that both compute the same.",
        epilog=_EXIT_CODES,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        subparsers.add_parser(name, help=summary, add_help=False)
    # Only the first word is read here, so that a subcommand's own parser sees all of its options.
    first = parser.parse_args(words[:1])
    if first.version:
        from importlib.metadata import version

        say(f"{PROGRAM} {version('pytest-onnx2tf')}")
        return 0
    if first.command is None:
        parser.print_help(sys.stderr)
        return BAD_USAGE

    command = importlib.import_module(f"{__name__}.{first.command}")
    parser = getattr(command, "Parser", argparse.ArgumentParser)(
        prog=f"{PROGRAM} {first.command}", description=command.__doc__, epilog=_EXIT_CODES, allow_abbrev=False
    )
    command.add_arguments(parser)
    return command.run(parser.parse_intermixed_args(words[1:]))


def _explain(error: Exception) -> int:
    from onnx2tf_converter import ConversionError
    from pytest_onnx2tf._source.converter_errors import BAD_ARGUMENTS

    if isinstance(error, BrokenPipeError):
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    if isinstance(error, (*BAD_ARGUMENTS, OSError)):
        say(f"error: {error}", error=True)
        return BAD_USAGE
    if isinstance(error, ConversionError):
        say(f"refused: {error}", error=True)
    elif isinstance(error, MemoryError):
        say("error: out of memory.", error=True)
    else:
        say(f"internal error: {type(error).__name__}: {error}", error=True)
        for note in getattr(error, "__notes__", ()):
            say(f"  {note}", error=True)
        say(f"This is a fault in {PROGRAM}. Set {TRACEBACK_VARIABLE}=1 to see where.", error=True)
    return FAILED
