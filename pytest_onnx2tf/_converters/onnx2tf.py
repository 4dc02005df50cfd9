"""The adapter for onnx2tf, which pins its dependencies and so lives in an interpreter of its own."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from pytest_onnx2tf._candidate.artifact import Artifact, ConverterFailed
from pytest_onnx2tf._converters import files
from pytest_onnx2tf._converters.base import Converter, ConverterSpecError, Request
from pytest_onnx2tf._options.layout import AS_IN_ONNX
from pytest_onnx2tf._worker.programs import find_python, foreign_python_environment

_SERVER_SCRIPT = Path(__file__).with_name("onnx2tf_server.py")


@dataclass(frozen=True)
class Onnx2tf(Converter):
    python: str

    @classmethod
    def in_interpreter(cls, python: str) -> Onnx2tf:
        """`python` is an interpreter or a virtual environment; empty means this interpreter."""
        found = find_python(python or sys.executable)
        if found is None:
            raise ConverterSpecError(f"There is no Python interpreter at {python!r}. Write onnx2tf:PATH/TO/python.")
        return cls(found)

    @property
    def name(self) -> str:
        return "onnx2tf"

    def versions(self) -> Mapping[str, str]:
        return _server(self.python).versions

    def _convert(self, request: Request) -> Artifact:
        server = _server(self.python)
        with tempfile.TemporaryDirectory(dir=server.folder) as scratch:
            model, output = files.copy_model(request.model, Path(scratch)), Path(scratch, "converted")
            paths = {"input_onnx_file_path": str(model), "output_folder_path": str(output)}
            server.convert({"non_verbose": True, **_arguments(request, model), **request.options, **paths})
            artifact = files.from_path(output)
        # onnx2tf settles the layout of each output by itself, whatever is asked of the inputs.
        return Artifact(artifact.kind, artifact.data)


def _arguments(request: Request, model: Path) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    if request.input_shapes:
        arguments["overwrite_input_shape"] = [
            f"{name}:{','.join(map(str, shape))}" for name, shape in request.input_shapes.items() if len(shape)
        ]
    if request.layout == AS_IN_ONNX:
        graph = onnx.load(model, load_external_data=False).graph
        weights = {tensor.name for tensor in graph.initializer}
        arguments["keep_shape_absolutely_input_names"] = [i.name for i in graph.input if i.name not in weights]
    return arguments


class _Server:
    """One process that has imported onnx2tf, and converts model after model. It ends when this process does."""

    def __init__(self, python: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="pytest-onnx2tf-"))
        self._log = self.folder / "log"
        environment = foreign_python_environment()
        # onnx2tf starts onnxsim by name.
        environment["PATH"] = os.pathsep.join([os.path.dirname(python), environment.get("PATH", os.defpath)])
        with self._log.open("ab") as log:
            # Run as a file, the script would find this module under the name onnx2tf.
            self._process = subprocess.Popen(
                [python, "-c", _SERVER_SCRIPT.read_text(encoding="utf-8")],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        reply = self._reply()
        if "error" in reply:
            self.close()
            raise ConverterSpecError(f"{python} cannot import onnx2tf: {reply['error']}")
        self.versions: dict[str, str] = reply["versions"]

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def convert(self, arguments: Mapping[str, Any]) -> None:
        assert self._process.stdin is not None
        self._log.write_bytes(b"")
        self._process.stdin.write(json.dumps(arguments, default=os.path.abspath).encode() + b"\n")
        self._process.stdin.flush()
        reply = self._reply()
        if "unknown" in reply:
            raise ConverterSpecError(f"onnx2tf.convert has no option {', '.join(reply['unknown'])}.")
        if "error" in reply:
            raise ConverterFailed(f"onnx2tf: {reply['error']}")

    def close(self) -> None:
        self._process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _reply(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        if line := self._process.stdout.readline():
            return json.loads(line)
        code = self._process.wait()
        return {"error": f"the process ended with code {code}.\n{files.log_tail(self._log.read_bytes())}".strip()}


_servers: dict[str, _Server] = {}


def _server(python: str) -> _Server:
    if python in _servers and not _servers[python].alive:
        _servers.pop(python).close()
    if python not in _servers:
        _servers[python] = _Server(python)
    return _servers[python]
