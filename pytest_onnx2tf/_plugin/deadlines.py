"""Lift Hypothesis's default deadline from tests that run checks.

It is 200 ms, and the first check starts a process, so such a test would fail as flaky with nothing wrong.
"""

from __future__ import annotations

from types import FunctionType, ModuleType

import pytest

# Hypothesis has no public way to change one test's settings. Its own pytest plugin replaces this attribute too.
_SETTINGS = "_hypothesis_internal_use_settings"


def pytest_runtest_setup(item: pytest.Item) -> None:
    test = getattr(item, "function", None)
    if hasattr(test, _SETTINGS) and _may_check(item):
        from hypothesis import settings

        current = getattr(test, _SETTINGS)
        if current.deadline == settings.get_profile("default").deadline:
            setattr(test, _SETTINGS, settings(current, deadline=None))


def _may_check(item: pytest.Item) -> bool:
    """Whether the test takes the fixture, or its module imports this package or one of its functions."""
    names = vars(item.module).values() if isinstance(item, pytest.Function) and item.module else ()
    homes = [value.__name__ for value in names if type(value) is ModuleType]
    homes += [str(value.__module__) for value in names if type(value) is FunctionType]
    imported = any(home.partition(".")[0] == "pytest_onnx2tf" for home in homes)
    return imported or "onnx2tf_check" in getattr(item, "fixturenames", ())
