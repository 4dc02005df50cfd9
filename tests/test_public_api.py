"""The whole public surface, pinned. A released line may never go; a new one is a promise to keep.

To accept a change, run this file with Python.
"""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

from pytest_onnx2tf._options.settings import CHECK_SETTINGS, RUN_SETTINGS

PINNED = Path(__file__).with_name("public_api.txt")
PACKAGES = ("pytest_onnx2tf", "onnx2tf_converter", "onnx2tf_fixtures")
# pytest loads these. Users do not import them.
FOR_PYTEST = ("pytest_onnx2tf.plugin", "onnx2tf_fixtures.fixtures", "onnx2tf_fixtures.test_suite")


def public_modules():
    for package in map(importlib.import_module, PACKAGES):
        yield package
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if "._" not in module.name and module.name not in FOR_PYTEST:
                yield importlib.import_module(module.name)


def members(thing):
    if inspect.isclass(thing):
        fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        return [f".{name}" for name in {*fields, *vars(thing)} if not name.startswith("_")]
    if inspect.isfunction(thing):
        return [f"({name})" for name in inspect.signature(thing).parameters]
    return []


def surface():
    lines = [f"--{setting.flag}" for setting in (*CHECK_SETTINGS, *RUN_SETTINGS)]
    for module in public_modules():
        for name in module.__all__:
            lines += [f"{module.__name__}.{name}{member}" for member in ["", *members(getattr(module, name))]]
    return sorted(lines)


def test_the_public_surface_is_the_pinned_one():
    assert surface() == PINNED.read_text().splitlines()


def test_every_type_in_a_record_is_exported():
    import pytest_onnx2tf
    from pytest_onnx2tf._record import record

    types = [name for name, value in vars(record).items() if dataclasses.is_dataclass(value)]
    assert set(types) <= set(pytest_onnx2tf.__all__)


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
