"""A list of files or of runtimes gives a test for each."""

import json

import pytest

COUNTING = """
    import onnx2tf_converter

    def convert(model):
        with open("conversions", "a") as log:
            log.write("x")
        return onnx2tf_converter.convert(model).tflite
"""


def checks(project, *arguments):
    project.runpytest("--onnx2tf-json=report.json", *arguments)
    report = json.loads((project.path / "report.json").read_text())
    return {check["name"].rpartition("::")[2]: (check["verdict"], check["baseline"]) for check in report["checks"]}


def baselines(project):
    return sorted(path.name for path in (project.path / "onnx2tf-baselines").iterdir())


def test_runtimes_have_a_test_and_a_baseline_each_and_share_a_conversion(project):
    project.makepyfile(
        counting=COUNTING,
        test_a="""
        import pytest

        @pytest.mark.onnx2tf("net.onnx", converter="counting:convert", runtime=["xnnpack", "builtin"])
        def test_b(parity, request):
            assert ("without" in parity.runtime) == ("builtin" in request.node.name)
        """,
    )
    project.syspathinsert()
    written = ("pass", "written")
    assert checks(project, "--onnx2tf-update") == {
        "test_b[net.onnx-builtin]": written,
        "test_b[net.onnx-xnnpack]": written,
    }
    assert baselines(project) == ["net.test_a.test_b@builtin.json", "net.test_a.test_b@xnnpack.json"]
    assert (project.path / "conversions").read_text() == "x"


def test_stacked_markers_do_not_share_a_conversion(project):
    project.makepyfile(
        """
        import pytest

        @pytest.mark.onnx2tf("net.onnx", runtime=["xnnpack", "gpu"], io_layout="channels_last")
        @pytest.mark.onnx2tf("net.onnx", runtime=["builtin", "fp16"])
        def test_it(parity, request):
            assert (parity.facts.inputs[0].layout == "onnx") == ("builtin" in request.node.name)
        """
    )
    project.runpytest("-k", "xnnpack or builtin").assert_outcomes(passed=2, deselected=2)


@pytest.mark.parametrize(
    ("ini", "arguments"),
    [
        ("onnx2tf_tflite =\n  wrong.tflite\n  good.tflite", []),
        ("", ["--onnx2tf-tflite=wrong.tflite", "--onnx2tf-tflite=good.tflite", "--onnx2tf-tflite=./good.tflite"]),
    ],
)
def test_each_file_is_checked(project, ini, arguments):
    project.makeini(f"[pytest]\n{ini}")
    assert checks(project, "--onnx2tf=net.onnx", *arguments) == {
        "net.onnx[good.tflite]": ("pass", ""),
        "net.onnx[wrong.tflite]": ("mismatch", ""),
    }


def test_where_a_test_cannot_be_multiplied_it_runs_every_check(project):
    project.makepyfile(
        """
        import unittest
        import pytest

        FILES = {"tflite": ["good.tflite", "wrong.tflite"], "find_culprit": False}

        class Case(unittest.TestCase):
            @pytest.mark.onnx2tf("net.onnx", **FILES)
            def test_method(self): ...

        def test_call(onnx2tf_check):
            onnx2tf_check("net.onnx", **FILES)
        """
    )
    assert {name: verdict for name, (verdict, _) in checks(project).items()} == {
        "test_method[good.tflite]": "pass",
        "test_method[wrong.tflite]": "mismatch",
        "test_call[good.tflite]": "pass",
        "test_call[wrong.tflite]": "mismatch",
    }


def test_a_longer_or_a_shorter_list_does_not_switch_a_baseline_off(project):
    model, both = ["--onnx2tf=net.onnx"], ["--onnx2tf-runtime=xnnpack", "--onnx2tf-runtime=builtin"]
    checks(project, *model, "--onnx2tf-update")
    assert set(checks(project, *model, *both).values()) == {("pass", "holds")}
    folder = project.path / "onnx2tf-baselines"
    (folder / "net.json").rename(folder / "net@xnnpack.json")
    assert checks(project, *model) == {"net.onnx": ("pass", "holds")}
