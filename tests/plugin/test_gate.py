import json
from xml.etree import ElementTree

import pytest

TESTS = """
    import pytest

    @pytest.mark.onnx2tf("models/*.onnx")
    def test_all(): pass

    def test_direct(onnx2tf_check):
        onnx2tf_check("net.onnx", baseline="direct")
        onnx2tf_check("net.onnx")
"""
PINNED = ["direct.json", "models/a.test_it.test_all.json", "models/b.test_it.test_all.json"]


def baselines(project):
    folder = project.path / "onnx2tf-baselines"
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def stale(result):
    return [line.rpartition("onnx2tf-baselines/")[2] for line in result.stdout.lines if line.startswith("stale")]


@pytest.fixture
def pinned(project):
    project.makepyfile(test_it=TESTS)
    project.runpytest("--onnx2tf-update").assert_outcomes(passed=3)
    return project


def test_a_required_baseline_must_exist(project):
    project.makepyfile(test_it=TESTS)
    result = project.runpytest("-o", "onnx2tf_require_baselines=true")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["*models/a.test_it.test_all.json is missing. Write it with --onnx2tf-update."])
    assert baselines(project) == []


def test_baselines_hold_until_the_contract_changes(pinned):
    assert baselines(pinned) == PINNED
    pinned.runpytest("--onnx2tf-require-baselines").assert_outcomes(passed=3)
    result = pinned.runpytest("--onnx2tf-io-layout=channels_last")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["*the layout of input 'x' changed from onnx to channels_last"])


def test_a_baseline_is_stale_when_its_model_or_test_is_gone_but_not_when_it_is_deselected(pinned):
    assert stale(pinned.runpytest("-k", "a.onnx")) == []
    assert stale(pinned.runpytest("test_it.py::test_direct")) == []
    (pinned.path / "models" / "b.onnx").unlink()
    assert stale(pinned.runpytest("-k", "nothing")) == [PINNED[2]]
    (pinned.path / "test_it.py").unlink()
    assert stale(pinned.runpytest("--onnx2tf-update")) == PINNED == baselines(pinned)


def test_two_checks_cannot_share_a_baseline(project):
    project.makepyfile("import pytest\n@pytest.mark.onnx2tf('models/*.onnx', baseline='one')\ndef test_it(): pass")
    result = project.runpytest("--onnx2tf-update")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*one.json is also the baseline of *a.onnx*"])


def test_a_report_does_not_pass_when_the_run_fails_elsewhere(project):
    project.makepyfile(test_code="def test_code(): assert False")
    project.runpytest("test_code.py", "--onnx2tf=net.onnx", "--onnx2tf-json=report.json")
    report = json.loads((project.path / "report.json").read_text())
    assert [report["passed"], report["checks"][0]["passed"]] == [False, True]


def test_a_report_that_cannot_be_written_fails_the_run(project):
    result = project.runpytest("--onnx2tf=net.onnx", "--onnx2tf-json=good.tflite/report.json")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["ERROR: Cannot write *report.json*"])


def test_everything_reaches_the_controller_under_xdist(pinned):
    pytest.importorskip("xdist")
    (pinned.path / "models" / "b.onnx").rename(pinned.path / "models" / "c.onnx")
    pinned.makepyfile(
        test_wrong="import pytest\n@pytest.mark.onnx2tf('net.onnx', tflite='wrong.tflite')\ndef test_wrong(): pass"
    )
    reports = ["--onnx2tf-json=r.json", "--onnx2tf-markdown=r.md", "--onnx2tf-html=r.html", "--junitxml=r.xml"]
    arguments = ["test_it.py", "test_wrong.py", "--onnx2tf=net.onnx", "--onnx2tf-update", *reports]
    result = pinned.runpytest_subprocess("-p", "xdist", "-n", "2", *arguments)

    result.assert_outcomes(passed=4, failed=1)
    assert stale(result) == [PINNED[2]]
    assert baselines(pinned) == [*PINNED, "models/c.test_it.test_all.json", "net.json"]
    for text in (result.stdout.str(), *((pinned.path / f"r.{s}").read_text() for s in ("json", "md", "html"))):
        assert "6 checks: 1 mismatch, 5 pass" in text
    case = ElementTree.parse(pinned.path / "r.xml").find(".//testcase[@name='test_wrong[net.onnx]']")
    properties = {element.get("name"): element.get("value") for element in case.iter("property")}
    assert (properties["onnx2tf.outcome"], properties["onnx2tf.culprit"]) == ("mismatch", "scaled")


def test_a_baseline_that_is_named_and_missing_gets_a_warning(project):
    project.makepyfile("import pytest\n@pytest.mark.onnx2tf('net.onnx', baseline='one')\ndef test_it(): pass")
    project.runpytest().stdout.fnmatch_lines(["*There is no baseline onnx2tf-baselines/one.json*"])
