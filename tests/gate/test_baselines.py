import dataclasses
import json
import os
from pathlib import Path

import pytest

from gate_records import FACTS, failing, measured, passing
from pytest_onnx2tf import UsageError
from pytest_onnx2tf._gate.baseline import read_baseline
from pytest_onnx2tf._gate.store import Store
from pytest_onnx2tf._record.record import Coverage, Port, Violation

SAMPLE = Path(__file__).parent / "data" / "baseline-v1.json"
TEXT = SAMPLE.read_text()
IMAGE, MASK = FACTS.inputs


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.json"


@pytest.fixture
def judge(path):
    """Judge a record against the one baseline; return its status and what failed."""

    def run(record, **mode):
        store = Store(path.parent, path.parent, **mode)
        judged, status = store.judge(record, path, model="models/net.onnx", test="")
        return status, "\n".join(violation.message for violation in judged.violations)

    return run


def test_an_update_writes_the_version_2_format(judge, path):
    assert judge(measured(), update=True) == ("written", "")
    assert path.read_text() == SAMPLE.with_name("baseline-v2.json").read_text()


def test_version_1_opens_whole_as_a_baseline_with_no_figures():
    figures = dict.fromkeys(("samples", "coverage", "agreement", "accuracy", "metric"))
    second = read_baseline(SAMPLE.with_name("baseline-v2.json"))
    assert read_baseline(SAMPLE) == dataclasses.replace(second, **figures)


def test_version_1_is_rewritten_only_for_a_figure_that_the_user_has_asked_for(judge, path):
    path.write_text(TEXT)
    assert judge(measured()) == judge(measured(accuracy=None, metric=None), update=True) == ("holds", "")
    assert path.read_text() == TEXT
    assert judge(measured(), update=True) == ("written", "")
    assert read_baseline(path).metric == 0.5


@pytest.mark.parametrize("name", ["coverage", "agreement", "accuracy", "metric"])
def test_a_pinned_figure_must_go_on_being_measured(judge, name):
    judge(measured(), update=True)
    assert f"the {name} is pinned, and was not measured" in judge(measured(**{name: None}))[1]
    assert judge(measured(**{name: None}), update=True) == ("written", "")
    assert judge(measured()) == ("holds", "")
    assert judge(measured(), update=True) == ("written", "")


def test_a_check_of_the_outputs_alone_does_not_hold_a_pinned_coverage(judge):
    judge(measured(), update=True)
    assert "the coverage fell from 99.0% to 0.0%" in judge(measured(coverage=Coverage(skipped="depth")))[1]


def test_nothing_is_written_without_an_update(judge, path):
    assert judge(passing()) == ("", "")
    assert judge(passing(), require=True) == ("missing", "net.json is missing. Write it with --onnx2tf-update.")
    assert not path.exists()


@pytest.mark.parametrize("record", [failing(), passing().with_violations([Violation("max_size", "too large")])])
def test_a_failure_is_never_pinned(judge, path, record):
    judge(record, update=True)
    assert not path.exists()


def test_an_interrupted_update_leaves_the_old_baseline(judge, path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    path.write_text(TEXT)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        judge(passing(size=500_000), update=True)
    assert [file.read_text() for file in path.parent.iterdir()] == [TEXT]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (passing(inputs=(MASK, IMAGE)), "the order of the inputs changed from ['image', 'mask'] to ['mask', 'image']"),
        (passing(outputs=(Port("z", (1, 4), "float32"),)), "the outputs changed from ['y'] to ['z']"),
        (
            passing(inputs=(IMAGE, Port("mask", (1, 8), "int64"))),
            "shape of input 'mask' changed from [-1, 8] to [1, 8]",
        ),
        (passing(inputs=(IMAGE, Port("mask", (-1, 8), "int32"))), "dtype of input 'mask' changed from int64 to int32"),
        (passing(inputs=(dataclasses.replace(IMAGE, layout="onnx"), MASK)), "changed from channels_last to onnx"),
        (passing(outputs=(Port("y", (1, 4), "float32", scale=0.1),)), "the scale of output 'y' changed"),
        (passing(precision="float16"), "the precision changed from float32 to float16"),
        (passing(size=103_000), "the size grew from 100,000 to 103,000 bytes"),
        (passing(operators={"CONV_2D": 3, "TRANSPOSE": 2}), "the count of TRANSPOSE grew from 1 to 2"),
        (passing(operators={**FACTS.operators, "RESHAPE": 3}), "the count of RESHAPE grew from 2 to 3"),
        (passing(operators={"CONV_2D": 3, "FlexErf": 1}), "the file now needs FlexErf (1)"),
        (passing(5e-5), "the relative error of 'y' grew from 2e-07 to 5e-05"),
        (passing(float("nan")), "the relative error of 'y' grew from 2e-07 to inf"),
    ],
)
def test_a_changed_contract_or_a_worsening_fails(judge, path, record, message):
    path.write_text(TEXT)
    status, problems = judge(record)
    assert status == "changed"
    assert message in problems
    assert path.read_text() == TEXT


def test_a_failure_says_which_packages_changed(judge, path):
    path.write_text(TEXT)
    _, problems = judge(passing(1e-3, versions={"ai-edge-litert": "2.5.0", "onnx": "1.24.0"}))
    assert "Changed since the baseline: ai-edge-litert 2.4.1 -> 2.5.0." in problems


@pytest.mark.parametrize("record", [passing(0.0, float("inf")), passing(3e-6, 110.0), passing(size=100_600)])
def test_noise_neither_fails_nor_rewrites(judge, path, record):
    path.write_text(TEXT)
    assert judge(record) == judge(record, update=True) == ("holds", "")
    assert path.read_text() == TEXT


@pytest.mark.parametrize(("snr", "status"), [(38.0, "holds"), (36.0, "changed"), (45.0, "improved")])
def test_a_quantized_file_is_held_to_its_snr(judge, snr, status):
    judge(passing(0.02, 40.0), update=True)
    assert judge(passing(0.025, snr))[0] == status


def test_the_relative_error_of_an_output_that_is_all_but_zero_is_noise(judge):
    judge(passing(0.05, 20.0, scale=1e-6), update=True)
    assert judge(passing(0.35, 6.0, scale=2e-7)) == ("holds", "")


def test_an_improvement_passes_and_can_be_pinned(judge, path):
    path.write_text(TEXT)
    better = passing(operators={"CONV_2D": 3, "RESHAPE": 3})
    assert judge(better) == ("improved", "")
    assert judge(better, update=True) == ("written", "")
    assert judge(passing())[0] == "changed"


def test_a_data_set_that_has_lost_samples_does_not_hold(judge):
    judge(measured(seed=None), update=True)
    assert "went from 1,000 down to 3" in judge(measured(seed=None, samples=3))[1]
    assert judge(measured(seed=None, samples=1001)) == ("improved", "")


def test_the_error_on_another_runtime_is_not_compared_and_a_warning_says_so(path):
    path.write_text(TEXT)
    record, _ = Store(path.parent, path.parent).judge(passing(1e-3, runtime="fp16"), path, model="", test="")
    assert record.passed
    assert record.warnings == ("The baseline's error came from xnnpack, and could not be compared on fp16.",)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(json.loads(TEXT), sort_keys=True, indent="\t").encode(),
        TEXT.replace("130.0", "130").replace("100000", "1e5").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "reordered", "respelt-numbers"],
)
def test_an_edited_baseline_reads_the_same(path, content):
    path.write_bytes(content)
    assert read_baseline(path) == read_baseline(SAMPLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is not JSON"),
        (TEXT[:200], "it is not JSON"),
        ("[]", "its format_version is None"),
        (TEXT.replace('"format_version": 1', '"format_version": 3'), "its format_version is 3"),
        (TEXT.replace('  "size"', '<<<<<<< HEAD\n  "size"'), "it holds a merge conflict, at line 13"),
        (TEXT.replace('"size"', '"sise"'), "unknown key 'sise'. Did you mean 'size'?"),
        (TEXT.replace('  "size": 100000,\n', ""), "the file lacks the key 'size'"),
        (TEXT.replace("100000", '"100 kB"'), 'size must be an integer, not "100 kB"'),
        (TEXT.replace("2e-07", "NaN"), "errors.y.relative_error must be a number, not NaN"),
        (TEXT.replace('"RESHAPE"', '"TRANSPOSE"'), "it gives 'TRANSPOSE' two different values"),
    ],
    ids=lambda value: "file" if "\n" in value else None,
)
def test_an_unreadable_baseline_fails_with_its_cause(judge, path, content, message):
    path.write_text(content)
    status, problems = judge(passing())
    assert status == "unreadable"
    assert message in problems


@pytest.mark.parametrize(
    "content",
    [
        '{"labels": ["cat", "dog"]}',
        '// labels\n["cat"]',
        json.dumps(passing().to_dict()),
        TEXT.replace('"format_version": 1', '"format_version": 9'),
    ],
    ids=["labels", "not-json", "record", "later-version"],
)
def test_an_update_never_replaces_a_file_that_is_no_baseline_of_this_release(judge, path, content):
    path.write_text(content)
    with pytest.raises(UsageError, match=r"--onnx2tf-update does not replace net\.json"):
        judge(passing(), update=True)
    assert "update" not in judge(passing())[1]
    assert path.read_text() == content


@pytest.mark.parametrize("content", ["", TEXT[:200], f"<<<<<<< HEAD\n{TEXT}"], ids=["empty", "cut", "conflict"])
def test_an_update_replaces_a_damaged_baseline(judge, path, content):
    path.write_text(content, encoding="utf-16" if content else "utf-8")
    assert judge(passing(), update=True) == ("written", "")


def test_a_named_folder_that_does_not_exist_is_not_passed_over_in_silence(tmp_path):
    store = Store(tmp_path / "pnis", tmp_path, is_named=True)
    record, _ = store.judge(passing(), store.path("net"), model="", test="")
    assert record.warnings == (f"No baseline was read: there is no folder {store.folder}.",)


def test_baselines_are_named_after_the_model_and_the_test(tmp_path):
    store = Store(tmp_path / "pins", tmp_path)

    def name(model, test=""):
        return store.default_path(model and tmp_path / model, test).relative_to(store.folder).as_posix()

    assert name("models/det.v2.onnx") == "models/det.v2.json"
    assert name("det.onnx", "tests/test_a.py::TestB::test_c[int8]") == "det.test_a.TestB.test_c[int8].json"
    assert name("/cache/models/det.onnx") == "_outside/models/det.json"
    assert name(None, "test_a.py::test_c") == "test_a.test_c.json"
    awkward = {name("det.onnx", f"test_a.py::test_c[{text}]") for text in ("a/b", "a:b", "a_b", "x" * 300)}
    assert len(awkward) == 4
    assert all("/" not in file and ":" not in file and len(file) < 150 for file in awkward)
    with pytest.raises(UsageError, match="lies outside"):
        store.path("../package")
