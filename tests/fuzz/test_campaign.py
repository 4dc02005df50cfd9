import json
import random

import onnx
import pytest

from pytest_onnx2tf._cli import main
from pytest_onnx2tf._fuzz import campaign
from pytest_onnx2tf._fuzz.cause import Cause
from pytest_onnx2tf._fuzz.steering import Steering, pairs_of
from pytest_onnx2tf._record.record import Comparison, Record

SMALL = ("--operators", "Add,Tanh,Neg,Erf,Transpose", "--dtypes", "float32", "--examples", "50", "--max-nodes", "5")


def test_the_bundled_converter_survives_a_short_campaign(fuzz, project):
    code, report = fuzz("--seed", "0", "--examples", "150")
    assert (code, report["findings"]) == (0, [])
    assert report["outcomes"]["pass"] >= 147
    varied = {name.partition("=")[0] for name in report["options"]}
    assert varied >= {"io_layout", "disable", "preset", "max_rank", "avoid", "quantize", "second size"}
    assert ["Conv", "Reshape"] in report["pairs"]
    assert not (project.path / "onnx2tf-findings").exists()


def test_a_campaign_goes_on_groups_by_cause_and_shrinks(fuzz, project, capsys):
    code, report = fuzz("--converter", "faulty:several", "--seed", "1", *SMALL)
    assert (code, report["examples"]) == (1, 50)
    found = {finding["kind"]: finding for finding in report["findings"]}
    assert len(report["findings"]) == 2
    assert (found["mismatch"]["operators"], found["conversion_error"]["operators"]) == (["Tanh"], ["Neg"])
    assert min(finding["count"] for finding in found.values()) > 1
    assert report["outcomes"]["refused"] == sum(report["refused"].values()) > 0
    assert report["uncovered"] == ["Erf", "Neg"]
    assert "pytest onnx2tf-findings --onnx2tf-converter=faulty:several" in capsys.readouterr().out

    folder = project.path / found["mismatch"]["path"]
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert "Tanh" in (folder / "model.txt").read_text()
    assert (folder / "test_data_set_0" / "input_0.pb").is_file()
    assert "onnxruntime" in json.loads((folder / "onnx2tf-finding.json").read_text())["versions"]


def test_an_error_that_names_its_node_is_shrunk_in_a_few_conversions(fuzz, project):
    large = ("--operators", "Neg,Abs,Add,Transpose", "--dtypes", "float32", "--static")
    _, report = fuzz("--converter", "faulty:counted", "--seed", "1", "--examples", "1", *large)
    first, *shrinking = map(int, (project.path / "nodes.txt").read_text().split())
    assert [finding["operators"] for finding in report["findings"]] == [["Neg"]]
    assert first > 2
    assert shrinking in ([1], [1, 1])


def test_two_faults_in_one_message_are_not_a_third(fuzz):
    _, report = fuzz("--converter", "faulty:lists_all", "--seed", "1", *SMALL)
    assert sorted(finding["operators"] for finding in report["findings"]) == [["Erf"], ["Neg"]]


def test_a_seed_gives_the_same_graphs_with_any_number_of_workers(fuzz):
    one, two = (fuzz("--converter", "faulty:several", "--seed", "2", "-j", n, *SMALL)[1] for n in "12")
    assert one | {"seconds": 0} == two | {"seconds": 0}


def test_runs_without_a_seed_differ_even_in_ci(fuzz, monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert len({fuzz("--converter", "faulty:same", "--examples", "1")[1]["seed"] for _ in range(2)}) == 2


def test_a_time_budget_ends_the_campaign(fuzz):
    _, report = fuzz("--converter", "faulty:same", "--seed", "0", "--time", "0.001s")
    assert 1 <= report["examples"] < 10


def test_a_campaign_that_checked_nothing_does_not_pass(fuzz, capsys):
    code, report = fuzz("--converter", "faulty:refuses", "--seed", "0", "--examples", "3")
    assert (code, report["findings"]) == (1, [])
    assert "shows nothing" in capsys.readouterr().out


def test_strict_makes_a_refusal_a_finding(fuzz):
    _, report = fuzz("--converter", "faulty:several", "--seed", "1", "--strict", *SMALL)
    assert [finding["operators"] for finding in report["findings"] if finding["kind"] == "refused"] == [["Erf"]]


def test_an_interrupted_campaign_keeps_what_it_has(project):
    def interrupt(report):
        if report.findings:
            raise KeyboardInterrupt

    plan = campaign.make_plan(1, {"converter": "faulty:wrong_tanh"}, {"operators": ["Tanh"]})
    report = campaign.run_campaign(plan, campaign.Budget(), project.path / "found", progress=interrupt)
    assert (report.interrupted, report.passed, len(list((project.path / "found").iterdir()))) == (True, False, 1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--operators", "Cnov"], "Did you mean 'Conv'"),
        (["--operators", "Conv", "--ranks", "1-2", "--opsets", "17"], "No graph of Conv fits"),
        (["--examples", "0"], "1 or more"),
        (["--workers", "0"], "1 or more"),
        (["--converter", "nonesuch"], "Unknown converter"),
        (["--converter", "faulty:absent"], "Cannot import"),
        (["--io-layout", "x=onnx"], "cannot name tensors"),
        (["--findings", "faulty.py"], "not a folder"),
    ],
)
def test_bad_usage_exits_with_2(project, capsys, arguments, complaint):
    assert main(["fuzz", *arguments]) == 2
    assert complaint in capsys.readouterr().err


def test_a_cause_keeps_the_kernel_and_drops_the_names_and_sizes():
    def cause(message):
        return Cause.of(Record("runtime_error", message=message))

    first = cause("tensor 'conv_3' of [1, 2, 3] (5 != 6) in Add_4: Node number 3 (CONV_2D) failed")
    assert first == cause("tensor 'x0' of [7] (12 != 1) in Mul_11: Node number 10 (CONV_2D) failed")
    assert first != cause("tensor 'conv_3' of [1, 2, 3] (5 != 6) in Add_4: Node number 3 (CONV_3D) failed")
    assert first.located(["Conv"]) == first.located(["Add"])


def test_a_failure_without_a_telling_message_is_known_by_its_operators():
    crash = Cause.of(Record("runtime_error", message="the process crashed with SIGABRT"))
    wrong = Cause.of(Record("mismatch", outputs=(Comparison("y", False, (2,), (2,)),)))
    for cause in (crash, wrong):
        assert cause.located(["Conv", "Add"]) == cause.located(["Add", "Conv"]) != cause.located(["Add"])


def test_a_fault_that_needs_some_neighbour_counts_once_whichever_it_is(fuzz):
    operators = "Tanh,Transpose,Softmax,Abs,Pad,Concat"
    _, report = fuzz("--converter", "faulty:wrong_after_any_node", "--seed", "0", *SMALL, "--operators", operators)
    (finding,) = report["findings"]
    assert (finding["operators"][1:], finding["count"] > 2) == (["Tanh"], True)


def test_a_node_that_only_supplies_the_values_is_left_out(fuzz):
    only = ("--operators", "Abs,Exp,Mul,Tile", "--dtypes", "float32", "--opsets", "17", "--max-nodes", "4")
    _, report = fuzz("--converter", "faulty:wrong_on_large_values", "--seed", "0", "--examples", "40", *only)
    assert [finding["operators"] for finding in report["findings"]] == [["Abs"]]


def test_neighbours_of_one_role_and_both_kinds_of_wrong_result_are_one_fault():
    values, shape = (Cause.of(Record("mismatch", outputs=(Comparison("y", False, (2,), (n,)),))) for n in (2, 3))
    assert values.located(["Conv", "Add"]) == shape.located(["MaxPool", "Mul"]) != values.located(["Conv", "Split"])
    assert values.located(["Add"]) != values.located(["Mul"])


def test_a_finding_of_the_first_release_is_known_as_the_same_fault():
    stored = Cause("mismatch", "wrong shape", ("Add", "Conv")).digest
    wrong = Cause("mismatch", "wrong values")
    assert wrong.located(["MaxPool", "Mul"]).was_stored_as(stored, ["Conv", "Add"])
    assert not wrong.located(["Conv", "Split"]).was_stored_as(stored, ["Conv", "Add"])


def test_calling_a_drawn_graph_invalid_is_a_fault(fuzz):
    code, report = fuzz("--converter", "faulty:calls_it_invalid", "--seed", "0", "--examples", "1")
    assert (code, [finding["kind"] for finding in report["findings"]]) == (1, ["conversion_error"])


@pytest.mark.parametrize("given", [("--convert-option", "grouped_conv=true"), ("--max-rank", "9"), ("--atol", "1")])
def test_settings_that_the_user_gives_are_not_varied(fuzz, given):
    _, report = fuzz("--seed", "0", "--examples", "12", "--operators", "Relu", "--static", *given)
    assert set(report["options"]) == {"io_layout=onnx", "io_layout=channels_last"}


def test_steering_compares_more_pairs_than_chance_does():
    source = campaign.make_plan(0, {}, {"max_nodes": 12}).source
    steering, rng, steered, by_chance = Steering(source, 0), random.Random(0), set(), set()
    for number in range(150):
        steered |= pairs_of(source.nodes(steering.choose(number)))
        steering.record(number, Cause("pass", ""))
        by_chance |= pairs_of(source.nodes(source.recipe(rng)))
    assert len(steered) > 1.15 * len(by_chance)


def test_graphs_get_smaller_while_most_of_them_fail():
    source = campaign.make_plan(0, {}, {}).source

    def nodes_drawn(failed):
        steering, total = Steering(source, 0), 0
        for number in range(40):
            total += len(source.nodes(steering.choose(number)))
            steering.record(number, Cause("runtime_error" if failed else "pass", ""))
        return total

    assert nodes_drawn(failed=True) < nodes_drawn(failed=False) / 2
