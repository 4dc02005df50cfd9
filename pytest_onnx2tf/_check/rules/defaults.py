"""Say when the default criteria are looser than those for float32."""

from __future__ import annotations

from collections import defaultdict

from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.precision import FLOAT32


def name_the_default_criteria(observed: Observations, verdict: Verdict) -> Verdict:
    by_default = [value.name for value in observed.outputs if not value.criterion.given]
    outputs = defaultdict(list)
    for name in by_default:
        if observed.precisions[name] != FLOAT32:
            outputs[observed.precisions[name].name].append(name)
    for precision, names in outputs.items():
        some = "" if len(names) == len(by_default) else f" of {', '.join(map(repr, names))}"
        verdict = verdict.with_note(f"The default criteria{some} are those for {precision}.")
    return verdict
