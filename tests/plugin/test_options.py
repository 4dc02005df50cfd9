import json
import sys

import pytest

SEEDS = """
    import pytest

    @pytest.mark.onnx2tf("net.onnx", seed=1)
    def test_marker(): pass

    @pytest.mark.onnx2tf("net.onnx")
    def test_plain(): pass
"""


def records(project, *arguments):
    project.runpytest("--onnx2tf-json=report.json", *arguments)
    return [check["record"] for check in json.loads((project.path / "report.json").read_text())["checks"]]


def test_the_marker_outranks_the_option_which_outranks_the_ini_file(project):
    project.makepyfile(SEEDS)
    project.makeini("[pytest]\nonnx2tf_seed = 3\nonnx2tf_samples = 2")
    assert [(r["seed"], r["samples"]) for r in records(project)] == [(1, 2), (3, 2)]
    assert [(r["seed"], r["samples"]) for r in records(project, "--onnx2tf-seed", "2")] == [(1, 2), (2, 2)]


INI = "[pytest]\nonnx2tf_seed = 4\nonnx2tf_atol = y=0.25\nonnx2tf_forbid_ops =\n  GELU\n  TANH\n"
TOML = "onnx2tf_seed = 4\nonnx2tf_atol = 'y=0.25'\nonnx2tf_forbid_ops = ['GELU', 'TANH']\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", INI.replace("\n", "\r\n")),
        ("pytest.ini", "\ufeff" + INI),
        ("pytest.ini", "[pytest]\nonnx2tf_forbid_ops: TANH, GELU \nonnx2tf_atol=y = 25e-2\n\nonnx2tf_seed\t=\t4"),
        ("pyproject.toml", f"[tool.pytest.ini_options]\n{TOML}"),
        pytest.param(
            "pyproject.toml",
            f"[tool.pytest]\n{TOML}",
            marks=pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest reads [tool.pytest] from version 9"),
        ),
    ],
    ids=["crlf", "bom", "reordered", "toml", "native-toml"],
)
def test_an_ini_file_reads_the_same_however_it_was_saved(project, name, text):
    (project.path / name).write_bytes(text.encode())
    (record,) = records(project, "--onnx2tf=net.onnx")
    assert record["seed"] == 4
    assert "atol=0.25" in record["outputs"][0]["criterion"]
    assert [violation["message"] for violation in record["violations"]] == ["the file has 1 TANH"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--onnx2tf-runtime=gpuu"], "ERROR: --onnx2tf-runtime: runtime cannot be 'gpuu'. Did you mean 'gpu'?*"),
        (["-o", "onnx2tf_atol=tiny"], "ERROR: onnx2tf_atol in the ini file: 'tiny' is not a number.*"),
        (["--onnx2tf=absent"], "ERROR: --onnx2tf: there is no file or folder *absent."),
        (["--onnx2tf=*.pb"], "ERROR: '[*].pb' matches no file in *"),
        (["--onnx2tf-html", "net.onnx"], "ERROR: The html report would be written to *"),
    ],
)
def test_a_bad_setting_stops_the_run_before_it_starts(project, arguments, message):
    result = project.runpytest(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


@pytest.mark.parametrize(
    ("arguments", "tests"),
    [
        (["--onnx2tf", "models/"], ["models/a.onnx::parity", "models/b.onnx::parity"]),
        (["--onnx2tf", "models/a.onnx", "net.onnx"], ["models/a.onnx::parity", "net.onnx::parity"]),
        (["--onnx2tf=models/b*.onnx"], ["models/b.onnx::parity"]),
        (["models", "--onnx2tf"], ["models/a.onnx::parity", "models/b.onnx::parity"]),
        (["test_code.py", "--onnx2tf=net.onnx"], ["net.onnx::parity", "test_code.py::test_code"]),
        (["-o", "addopts=--onnx2tf=net.onnx"], ["net.onnx::parity", "test_code.py::test_code"]),
        ([], ["test_code.py::test_code"]),
    ],
)
def test_models_are_collected_with_no_test_code(project, arguments, tests):
    project.makepyfile(test_code="def test_code(): pass")
    lines = project.runpytest("--collect-only", "-q", *arguments).stdout.lines
    assert sorted(line for line in lines if "::" in line) == tests


def test_collected_models_are_checked_with_the_options(project):
    (project.path / "models" / "a.tflite").write_bytes((project.path / "wrong.tflite").read_bytes())
    result = project.runpytest("--onnx2tf", "models", "--onnx2tf-tflite={folder}/{stem}.tflite")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["models/a.onnx  mismatch *", "models/b.onnx  error"])


def test_a_folder_with_no_model_is_an_error_even_beside_tests_that_pass(project):
    project.mkdir("empty")
    project.makepyfile(test_code="def test_code(): pass")
    result = project.runpytest("test_code.py", "--onnx2tf=empty")
    assert result.ret != pytest.ExitCode.OK
    result.stdout.fnmatch_lines(["--onnx2tf: there is no .onnx file in *empty."])


def test_the_converter_option_reaches_the_marker(project):
    project.makepyfile(copier="import shutil, sys; shutil.copy(sys.argv[1], sys.argv[2])")
    command = (
        f"'{sys.executable}' '{project.path / 'copier.py'}' '{project.path / 'wrong.tflite'}' {{output}} {{input}}"
    )
    (record,) = records(project, "--onnx2tf=net.onnx", f"--onnx2tf-converter={command}", "--onnx2tf-atol=1000")
    assert record["passed"]
    assert record["outputs"][0]["max_abs_error"] > 0.1


def test_a_run_that_does_not_use_the_plugin_imports_nothing_heavy_and_prints_nothing(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_light(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("onnx2tf")
        """
    )
    pytester.makeconftest(
        """
        import sys

        def pytest_unconfigure():
            heavy = {"numpy", "onnx", "onnx_ir", "onnxruntime", "ai_edge_litert", "onnx2tf_converter", "tqdm"}
            print("heavy:", sorted(heavy & sys.modules.keys()))
        """
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["heavy: []"])
    result.stdout.no_fnmatch_line("*= onnx2tf =*")


def test_models_in_folders_that_pytest_skips_are_collected(project):
    model = (project.path / "net.onnx").read_bytes()
    for folder in ("build/v2", "dist", "dist/old", ".cache", "venv", "build/.git"):
        (project.path / "models" / folder).mkdir(parents=True)
        (project.path / "models" / folder / "c.onnx").write_bytes(model)
    (project.path / "models/venv/pyvenv.cfg").touch()
    (project.path / "models/build/test_copy.py").write_text("def test_copy(): pass")
    lines = project.runpytest("--onnx2tf", "models", "--ignore=models/dist/old", "--collect-only", "-q").outlines
    found = sorted(line.removeprefix("models/").removesuffix("::parity") for line in lines if "::" in line)
    assert found == ["a.onnx", "b.onnx", "build/v2/c.onnx", "dist/c.onnx"]
