"""Send a user's function to the worker: the object itself, or the name under which the worker imports it."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from types import ModuleType
from typing import Any, TypeAlias

import cloudpickle

from pytest_onnx2tf._worker.role import Role

_OWN_PACKAGES = ("pytest_onnx2tf", "onnx2tf_converter", "onnx2tf_fixtures")


@dataclass(frozen=True)
class PickledFunction:
    """A callable object. Lambdas, closures and functions of test modules travel to the worker by value."""

    name: str
    pickled: bytes = field(repr=False)
    search_path: tuple[str, ...] = field(repr=False)

    @classmethod
    def wrap(cls, function: Callable[..., Any], role: Role) -> PickledFunction:
        name = getattr(function, "__name__", type(function).__name__)
        try:
            with _pickling_by_value(function):
                return cls(name, cloudpickle.dumps(function), _search_path())
        except (pickle.PicklingError, TypeError, ValueError) as error:
            raise role.error(
                f"The {role.noun} {name} runs in a worker process, and cannot be sent there: {error}. "
                "Create that object inside the function, or name the function as 'package.module:function'."
            ) from None

    def load(self) -> Callable[..., Any]:
        """For the worker."""
        _extend_path(self.search_path)
        return _unpickle(self.pickled)


@dataclass(frozen=True)
class ImportedFunction:
    """`package.module:function`. Only the worker imports it, so a heavy or crashing import stays there."""

    name: str
    target: str
    role: Role = field(repr=False)
    search_path: tuple[str, ...] = field(repr=False)

    @classmethod
    def locate(cls, target: str, role: Role, name: str | None = None) -> ImportedFunction:
        module, _, attribute = target.partition(":")
        if not all(part.isidentifier() for part in [*module.split("."), *attribute.split(".")]):
            raise role.error(f"The {role.noun} {target!r} is not of the form 'package.module:function'.")
        package, path = module.partition(".")[0], (*_search_path(), os.getcwd())
        if not (package in sys.modules or _findable(package, path)):
            raise role.error(f"The {role.noun} {target!r} needs a module {package!r}, which was not found.")
        return cls(name or target, target, role, path)

    def load(self) -> Callable[..., Any]:
        """For the worker."""
        _extend_path(self.search_path)
        try:
            function = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError) as error:
            raise self.role.error(f"Cannot import the {self.role.noun} {self.target!r}: {error}.") from None
        except Exception as error:  # Importing runs the user's module.
            reason = f"{type(error).__name__}: {error}"
            raise self.role.error(f"Cannot import the {self.role.noun} {self.target!r}: {reason}") from error
        if not callable(function):
            raise self.role.error(f"The {self.role.noun} {self.target!r} is not callable.")
        return function


UserFunction: TypeAlias = PickledFunction | ImportedFunction


def local_function(given: Callable[..., Any] | str, noun: str) -> Callable[..., Any]:
    """A function that runs in this process, given as itself or as ``package.module:function``."""
    return ImportedFunction.locate(given, Role(noun)).load() if isinstance(given, str) else given


def entry_points(group: str) -> dict[str, str]:
    """The functions that installed packages offer in ``group``, by name, each as ``package.module:function``."""
    return {point.name: f"{point.module}:{point.attr}" for point in metadata.entry_points(group=group)}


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
