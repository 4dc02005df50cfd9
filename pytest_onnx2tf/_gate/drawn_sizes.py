"""Draw inputs at several sizes for a model with symbolic dimensions."""

from __future__ import annotations

from typing import Any

import hypothesis

from pytest_onnx2tf.strategies import model_inputs


def draw_inputs(model: Any, count: int, seed: int) -> list[dict[str, Any]]:
    """Return up to ``count`` samples, the smallest first.

    They are drawn ahead of the check so that the model is converted once and the run gives one record. The order takes
    the place of shrinking: the first sample to fail is the smallest that does.
    """
    samples: list[dict[str, Any]] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(model_inputs(model))
    def collect(sample: dict[str, Any]) -> None:
        samples.append(sample)

    collect()
    return sorted(samples, key=lambda sample: sum(array.size for array in sample.values()))
