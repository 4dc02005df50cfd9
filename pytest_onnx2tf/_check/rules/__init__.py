"""The rules that make the verdict. Each decides one thing, and maps one verdict to the next.

The first verdict holds the outputs, each compared under its own criterion.
"""

from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.rules.culprit import look_for_the_culprit, measure_the_layers
from pytest_onnx2tf._check.rules.data_set import hold_the_data_set_to_its_criteria
from pytest_onnx2tf._check.rules.defaults import name_the_default_criteria
from pytest_onnx2tf._check.rules.excuses import excuse_what_is_not_the_files_doing
from pytest_onnx2tf._check.rules.interface import (
    name_the_unchecked_signatures,
    say_that_the_file_has_state,
    warn_of_fixed_sizes,
    warn_of_narrower_types,
)
from pytest_onnx2tf._check.rules.nodes import check_node_by_node
from pytest_onnx2tf._check.rules.proof import (
    require_a_compared_number,
    require_a_second_step,
    require_every_failure_examined,
)
from pytest_onnx2tf._check.rules.rounding_cost import accept_what_rounding_costs
from pytest_onnx2tf._check.rules.small_parts import judge_small_parts_by_themselves
from pytest_onnx2tf._check.rules.weak_outputs import look_behind_weak_outputs
from pytest_onnx2tf._check.verdict import Rule, Verdict

RULES: tuple[Rule, ...] = (
    hold_the_data_set_to_its_criteria,
    judge_small_parts_by_themselves,
    look_behind_weak_outputs,
    check_node_by_node,
    excuse_what_is_not_the_files_doing,
    accept_what_rounding_costs,
    name_the_default_criteria,
    measure_the_layers,
    look_for_the_culprit,
    require_every_failure_examined,
    require_a_compared_number,
    require_a_second_step,
    name_the_unchecked_signatures,
    say_that_the_file_has_state,
    warn_of_fixed_sizes,
    warn_of_narrower_types,
)


def decide(observed: Observations) -> Verdict:
    """Apply the rules in order."""
    verdict = Verdict(tuple(observed.outputs))
    for rule in RULES:
        verdict = rule(observed, verdict)
    return verdict
