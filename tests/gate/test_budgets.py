import dataclasses

import pytest

from gate_records import passing
from pytest_onnx2tf._gate.budgets import violations
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import Latency, Record

FOREIGN = {"operators": {"FlexErf": 2, "Warp": 1}, "flex_ops": ("FlexErf",), "custom_ops": ("Warp",)}


def broken(record, **budgets):
    return {violation.rule: violation.message for violation in violations(Options(**budgets), record)}


def test_a_budget_that_is_met_exactly_holds():
    budgets = {"max_transposes": 1, "max_size": "100kB", "max_rank": 4, "builtin_only": True}
    assert broken(passing(), forbid_ops=["GELU", "FlexErf", "Warp*"], **budgets) == {}


def test_every_broken_budget_is_named_with_its_figures():
    assert broken(passing(), max_transposes=0, max_size=99_999, max_rank=3) == {
        "max_transposes": "the file has 1, and the budget is 0\n  between 'conv' and 'flatten'",
        "max_size": "the file has 100,000 bytes, and the budget is 99,999",
        "max_rank": "tensor 'image' has rank 4, and the budget is 3",
    }


@pytest.mark.parametrize("name", ["CONV_2D", "conv2d", "CONV*"])
def test_a_forbidden_operator_is_found_however_it_is_spelt(name):
    assert broken(passing(), forbid_ops=name) == {"forbid_ops": "the file has 3 CONV_2D"}


@pytest.mark.parametrize(("name", "advice"), [("TRANSPOES", "Did you mean 'TRANSPOSE'?"), ("Xyzzy", "'Xyzzy*'")])
def test_forbidding_an_operator_that_does_not_exist_is_no_pass(name, advice):
    assert advice in broken(passing(), forbid_ops=name)["forbid_ops"]


def test_builtin_only_names_flex_and_custom_operators():
    assert broken(passing(**FOREIGN)) == {}
    assert broken(passing(**FOREIGN), builtin_only=True)["builtin_only"].endswith("2 FlexErf, 1 Warp")


@pytest.mark.parametrize(("seconds", "rules"), [(0.012, []), (0.013, ["max_latency_ratio"])])
def test_latency_is_a_ratio_to_the_earlier_file(seconds, rules):
    record = dataclasses.replace(passing(), latency=Latency(seconds, 0.010, "old.tflite"))
    assert list(broken(record, latency_against="old.tflite")) == rules


def test_a_budget_that_could_not_be_measured_is_not_met():
    budgets = {"max_transposes": 0, "latency_against": "old.tflite"}
    assert list(broken(Record("pass"), **budgets)) == ["max_transposes", "latency_against"]
    assert broken(Record("conversion_error"), **budgets) == {}
