"""A converter that is a Python callable, given as an object or by name."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.machinery
import importlib.util
import inspect
import os
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import onnx

from pytest_onnx2tf._candidate.artifact import Artifact, ConverterFailed
from pytest_onnx2tf._converters import files
from pytest_onnx2tf._converters.base import BOTH_LAYOUTS, Converter, ConverterSpecError, Request

_OWN_PACKAGES = ("pytest_onnx2tf", "onnx2tf_converter", "onnx2tf_fixtures")


@dataclass(frozen=True)
class Function(Converter):
    """A callable object. Lambdas, closures and functions of test modules travel to the worker by value."""

    label: str
    takes_layout: bool
    pickled: bytes = dataclasses.field(repr=False)
    search_path: tuple[str, ...] = dataclasses.field(repr=False)

    @classmethod
    def wrap(cls, function: Callable[..., Any]) -> Function:
        label = getattr(function, "__name__", type(function).__name__)
        try:
            with _pickling_by_value(function):
                return cls(label, "io_layout" in _parameters(function), cloudpickle.dumps(function), _search_path())
        except (pickle.PicklingError, TypeError, ValueError) as error:
            raise ConverterSpecError(
                f"The converter {label} runs in a worker process, and cannot be sent there: {error}. "
                "Create that object inside the function, or name the function as 'package.module:function'."
            ) from None

    @property
    def name(self) -> str:
        return self.label

    @property
    def layouts(self) -> tuple[str, ...]:
        return BOTH_LAYOUTS if self.takes_layout else super().layouts

    def _convert(self, request: Request) -> Artifact:
        _extend_path(self.search_path)
        return _call(_unpickle(self.pickled), request)


@dataclass(frozen=True)
class Imported(Converter):
    """`package.module:function`. Only the worker imports it, so a heavy or crashing import stays there."""

    label: str
    target: str
    search_path: tuple[str, ...] = dataclasses.field(repr=False)

    @classmethod
    def locate(cls, target: str, name: str | None = None) -> Imported:
        module, _, attribute = target.partition(":")
        if not all(part.isidentifier() for part in [*module.split("."), *attribute.split(".")]):
            raise ConverterSpecError(f"The converter {target!r} is not of the form 'package.module:function'.")
        package, path = module.partition(".")[0], (*_search_path(), os.getcwd())
        if not (package in sys.modules or _findable(package, path)):
            raise ConverterSpecError(f"The converter {target!r} needs a module {package!r}, which was not found.")
        return cls(name or target, target, path)

    @property
    def name(self) -> str:
        return self.label

    def _convert(self, request: Request) -> Artifact:
        _extend_path(self.search_path)
        try:
            function = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError) as error:
            raise ConverterSpecError(f"Cannot import the converter {self.target!r}: {error}.") from None
        if not callable(function):
            raise ConverterSpecError(f"The converter {self.target!r} is not callable.")
        return _call(function, request)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Functions of extension modules may have no signature.
        return {}


def _call(function: Callable[..., Any], request: Request) -> Artifact:
    """Call with a copy of the model, and with those of `io_layout` and `input_shapes` that the function names."""
    parameters = _parameters(function)
    offered = {"io_layout": request.chosen_layout, "input_shapes": request.input_shapes}
    given = {name: value for name, value in offered.items() if name in parameters}
    # Left alone, a function keeps its own default, or what functools.partial has bound.
    if request.io_layout is None and "io_layout" in given:
        default = parameters["io_layout"].default
        given["io_layout"] = given["io_layout"] if default in (None, inspect.Parameter.empty) else default
    artifact = _as_artifact(function(files.read_model(request.model), **given, **request.options))
    return dataclasses.replace(artifact, layout=artifact.layout or given.get("io_layout"))


def _as_artifact(result: object) -> Artifact:
    if isinstance(result, bytes | bytearray | memoryview):
        return files.from_bytes(bytes(result))
    if isinstance(result, onnx.ModelProto):
        return Artifact("onnx", result.SerializeToString(), layout="onnx")
    if isinstance(result, str | os.PathLike):
        return files.from_path(Path(result))
    if isinstance(saved := getattr(result, "saved_model_pb", None), bytes):
        return Artifact("saved_model", saved, tuple(getattr(result, "notes", ())), getattr(result, "layouts", None))
    if isinstance(tflite := getattr(result, "tflite", None), bytes):
        return dataclasses.replace(files.from_bytes(tflite), notes=tuple(getattr(result, "notes", ())))
    raise ConverterFailed(
        f"The converter returned {type(result).__name__}. "
        "It must return a model's bytes, its path, a ModelProto, or an object with a .tflite attribute."
    )


@functools.lru_cache(maxsize=16)
def _unpickle(pickled: bytes) -> Callable[..., Any]:
    return pickle.loads(pickled)


def _search_path() -> tuple[str, ...]:
    return tuple(os.path.abspath(entry) for entry in sys.path)


def _extend_path(entries: tuple[str, ...]) -> None:
    # pytest adds folders to sys.path as it collects, which may be after the worker has started.
    sys.path.extend([entry for entry in entries if entry not in sys.path])


def _findable(package: str, path: tuple[str, ...]) -> bool:
    if importlib.machinery.PathFinder.find_spec(package, path):
        return True
    return package not in sys.modules and importlib.util.find_spec(package) is not None


def _is_test_module(module: ModuleType) -> bool:
    """Whether pytest loaded it as a test module or a conftest.py, whose names mean nothing in another process."""
    members = vars(module)
    return (
        type(members.get("__loader__")).__name__ == "AssertionRewritingHook"
        and not members["__name__"].startswith(_OWN_PACKAGES)
        and "site-packages" not in (members.get("__file__") or "")
    )


@contextlib.contextmanager
def _pickling_by_value(function: Callable[..., Any]) -> Iterator[None]:
    modules = {module for module in list(sys.modules.values()) if type(module) is ModuleType}
    local = {module for module in modules if _is_test_module(module)}
    home = sys.modules.get(getattr(function, "__module__", None) or "")
    if home is not None and getattr(home, "__file__", None) and not home.__name__.startswith(_OWN_PACKAGES):
        local |= set() if _findable(home.__name__.partition(".")[0], _search_path()) else {home}
    registered = cloudpickle.list_registry_pickle_by_value()
    local = {module for module in local if module.__name__ in sys.modules and module.__name__ not in registered}
    for module in local:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in local:
            cloudpickle.unregister_pickle_by_value(module)
