"""A green run means that everything was checked."""

import json
import re
import signal
import sys
from xml.etree import ElementTree

import pytest

from slow_runs import stop_while_hanging

PASSING_JUNIT = (
    '<testsuites><testsuite failures="0" errors="0" tests="1"><testcase name="old"><properties>'
    '<property name="onnx2tf.passed" value="true" /></properties></testcase></testsuite></testsuites>'
)


def report(project):
    return json.loads((project.path / "report.json").read_text())


def function_of(check):
    return check["name"].partition("::")[2].removesuffix("[net.onnx]")


def verdicts(project):
    return {function_of(check): check["verdict"] for check in report(project)["checks"]}


def junit_errors(project):
    suite = ElementTree.parse(project.path / "junit.xml").find("testsuite")
    assert int(suite.get("errors")) == len(suite.findall("testcase/error"))
    return int(suite.get("errors"))


@pytest.fixture
def earlier_pass(project):
    (project.path / "report.json").write_text('{"passed": true}')
    (project.path / "junit.xml").write_text(PASSING_JUNIT)


def test_whatever_stops_a_check_is_an_error_that_xfail_does_not_absorb(project):
    project.makepyfile(
        """
        import sys
        import pytest
        from pytest_onnx2tf import assert_parity

        pytestmark = pytest.mark.xfail

        def raises(error):
            def inputs():
                raise error
            return pytest.mark.onnx2tf("net.onnx", inputs=inputs)

        @raises(KeyError("image"))
        def test_exception(): ...

        @raises(MemoryError())
        def test_memory(): ...

        @raises(SystemExit(0))
        def test_exit(): ...

        @raises(pytest.fail.Exception("Timeout"))
        def test_timeout(): ...

        @pytest.fixture
        def exported():
            raise OSError("no checkpoint")

        @pytest.mark.onnx2tf("net.onnx")
        def test_fixture(exported): ...

        def test_call(onnx2tf_check):
            onnx2tf_check("net.onnx", inputs=lambda: sys.exit())

        def test_function():
            assert_parity("absent.onnx")

        @pytest.mark.onnx2tf("net.onnx", tflite="wrong.tflite", find_culprit=False)
        def test_known_fault(): ...
        """
    )
    result = project.runpytest("--onnx2tf-json=report.json")
    result.assert_outcomes(failed=6, errors=1, xfailed=1)
    stopped = ("test_exception", "test_memory", "test_exit", "test_timeout", "test_fixture", "test_call")
    assert verdicts(project) == dict.fromkeys(stopped, "error") | {"test_known_fault": "mismatch (expected)"}
    errors = {function_of(check): check["error"] for check in report(project)["checks"]}
    assert all("net.onnx" in errors[name] and len(errors[name]) < 500 for name in stopped[:3])


def test_the_bare_option_fails_if_it_finds_no_model(project):
    project.mkdir("tests").joinpath("test_plain.py").write_text("def test_plain(): pass")
    result = project.runpytest("tests", "--onnx2tf")
    assert result.ret != pytest.ExitCode.OK
    result.stdout.fnmatch_lines(["--onnx2tf: there is no .onnx file in *tests. Give it a path."])


@pytest.mark.parametrize("argument", ["models", "models/**/*.onnx"])
def test_the_option_and_the_marker_find_the_same_models_under_a_path_with_brackets(project, monkeypatch, argument):
    root = project.mkdir("work [old]")
    models = (project.path / "models").rename(root / "models")
    for name in ("C.ONNX", "v[2]/d.onnx", "env/pyvenv.cfg", "env/e.onnx"):
        (models / name).parent.mkdir(exist_ok=True)
        (models / name).touch()
    (models / "gone.onnx").symlink_to("not-pulled")
    (models / "again").symlink_to(".")
    (models / "back").symlink_to("..")
    (root / "pytest.ini").touch()
    (root / "test_marked.py").write_text(f"import pytest\n@pytest.mark.onnx2tf({argument!r})\ndef test_it(): ...")
    monkeypatch.chdir(root)
    output = project.runpytest("test_marked.py", "--onnx2tf", argument, "--collect-only", "-q").stdout.str()
    wanted = ["C.ONNX", "a.onnx", "b.onnx", "gone.onnx", "v[2]/d.onnx"]
    assert sorted(re.findall(r"(?m)^models/(.*)::parity$", output)) == wanted
    assert sorted(re.findall(r"(?m)::test_it\[models/(.*)\]$", output)) == wanted


@pytest.mark.parametrize("mistake", ["--onnx2tf=absent", "--onnx2tf-sead=1", "--onnx2tf-html=models", "absent.py"])
def test_a_usage_error_leaves_no_earlier_pass(project, earlier_pass, mistake):
    project.makeini("[pytest]\nonnx2tf_json = report.json")
    assert project.runpytest("--junitxml=junit.xml", mistake).ret == pytest.ExitCode.USAGE_ERROR
    assert (report(project)["passed"], junit_errors(project)) == (False, 1)


def test_listing_the_tests_leaves_the_reports_alone(project, earlier_pass):
    project.runpytest("--onnx2tf-json=report.json", "--onnx2tf=net.onnx", "--collect-only")
    assert report(project)["passed"]


def test_the_junit_file_of_a_run_with_no_checks_is_left_to_pytest(project):
    project.makepyfile("def test_stop(): raise KeyboardInterrupt")
    project.runpytest("--junitxml=junit.xml", no_reraise_ctrlc=True)
    assert junit_errors(project) == 0


@pytest.mark.parametrize("stop", ["raise KeyboardInterrupt", "pytest.exit('enough', returncode=0)"])
def test_a_run_that_is_cut_short_has_no_green_report(project, stop):
    project.makepyfile(
        f"""
        import pytest

        @pytest.mark.onnx2tf("net.onnx", tflite="good.tflite")
        def test_first(): ...

        def test_stop(): {stop}
        """
    )
    project.runpytest("--junitxml=junit.xml", "--onnx2tf-json=report.json", no_reraise_ctrlc=True)
    assert (report(project)["passed"], verdicts(project)) == (False, {"test_first": "pass"})
    assert junit_errors(project) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
def test_a_killed_run_leaves_no_earlier_pass(project, earlier_pass):
    command = (
        "pytest --onnx2tf=net.onnx --onnx2tf-converter=slow:always --onnx2tf-json=report.json --junitxml=junit.xml"
    )
    stop_while_hanging(project.path, command.split(), signal.SIGKILL)
    assert (report(project)["passed"], junit_errors(project)) == (False, 1)


def test_a_files_name_is_no_command_in_the_log(project, monkeypatch):
    monkeypatch.setenv("CI", "true")  # pytest then prints whole messages in its short summary.
    (project.path / "odd").mkdir()
    (project.path / "odd" / "a\n::error::b ##[error]c.onnx").touch()
    project.makepyfile("import pytest\n@pytest.mark.onnx2tf('odd')\ndef test_it(): ...")
    result = project.runpytest(".", "--onnx2tf=odd", "-v", "-ra")
    result.assert_outcomes(failed=2)
    assert not re.search(r"(?m)^\s*::|##\[", result.stdout.str())
