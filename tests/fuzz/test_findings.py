import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_onnx2tf._cli import main

SAMPLE = Path(__file__).parent / "data" / "version-1"
FAULTY = "--onnx2tf-converter=faulty:wrong_tanh"
FIND_TANH = ["fuzz", "--converter", "faulty:wrong_tanh", "--operators", "Tanh", "--seed", "0", "--examples", "2"]
SHARDS = """
import pytest

@pytest.mark.parametrize("shard", range(2))
def test_fuzz(shard, onnx2tf_fuzz):
    onnx2tf_fuzz(examples=4, operators=["Tanh", "Abs"], dtypes=["float32"])
"""


def edit(manifest, **changes):
    """As an editor on Windows would leave it."""
    text = json.dumps(json.loads(manifest.read_bytes()) | changes, indent=1).replace("\n", "\r\n")
    manifest.write_bytes(text.encode("utf-8-sig"))


@pytest.fixture
def manifest(project):
    """A finding in the first format, in which the converter took Tanh for Sigmoid."""
    return shutil.copytree(SAMPLE, project.path / "onnx2tf-findings" / "tanh") / "onnx2tf-finding.json"


def test_a_new_finding_is_a_test_that_fails_until_the_fault_is_fixed(project):
    assert main(FIND_TANH) == 1
    result = project.runpytest(FAULTY)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*mismatch*"])
    project.runpytest().assert_outcomes(passed=1)


@pytest.mark.parametrize(("runtime", "stored"), [("builtin", "builtin"), (f"python:{sys.executable}", None)])
def test_a_finding_stores_only_a_built_in_runtime(project, runtime, stored):
    project.makepyfile(
        blunt="from onnx2tf_converter import convert\nfrom faulty import wrong_tanh\n"
        "def run(model): return convert(wrong_tanh(model))"
    )
    assert main([*FIND_TANH, "--converter", "blunt:run", "--runtime", runtime]) == 1
    (manifest,) = project.path.glob("onnx2tf-findings/*/onnx2tf-finding.json")
    assert json.loads(manifest.read_bytes())["check"].get("runtime") == stored


def test_a_known_fault_is_strictly_expected_to_fail(project, manifest):
    edit(manifest, expected_to_fail="reported upstream")
    project.runpytest(FAULTY).assert_outcomes(xfailed=1)
    project.runpytest().assert_outcomes(failed=1)


def test_a_campaign_leaves_a_known_finding_alone_and_passes(manifest, capsys):
    edit(manifest, expected_to_fail="reported upstream")
    before = manifest.read_bytes()
    assert main(FIND_TANH) == 0
    assert "[expected: reported upstream]" in capsys.readouterr().out
    assert (manifest.read_bytes(), len(list(manifest.parents[1].iterdir()))) == (before, 1)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"format_version": 2}, "*has format version 2*"),
        ({"check": {"converter": "rm {input} {output}"}}, '*"check" may set only*'),
        ({"check": {"runtime": "true {model} {input} {output}"}}, '*"runtime" may only be one of*'),
        ({"check": {"runtime": ["xnnpack", "faulty:same"]}}, '*"runtime" may only be one of*'),
        ({"drawn_options": {"calibration": "secrets/"}}, '*"drawn_options" may set only*'),
        ({"expected_to_fail": ["x"]}, "*must be a reason*"),
    ],
)
def test_a_bad_manifest_is_a_collection_error(project, manifest, changes, complaint):
    edit(manifest, **changes)
    result = project.runpytest()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([complaint])


def test_a_broken_set_up_does_not_count_as_the_expected_failure(project, manifest):
    edit(manifest, expected_to_fail="reported upstream")
    project.runpytest("--onnx2tf-converter=nonesuch").assert_outcomes(errors=1)
    manifest.with_name("model.onnx").unlink()
    project.runpytest().assert_outcomes(errors=1)


def test_shards_run_under_xdist_with_graphs_of_their_own(project):
    pytest.importorskip("xdist")
    project.makepyfile(SHARDS)
    result = project.runpytest_subprocess("-n", "2", FAULTY, "--onnx2tf-seed=5")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*add --onnx2tf-seed=5*"])
    assert len({line.split("with seed ")[1].split(":")[0] for line in result.outlines if "with seed " in line}) == 2
    assert len(list((project.path / "onnx2tf-findings").iterdir())) == 1


def run_script(folder, *arguments):
    """With this package out of reach."""
    code = "import runpy, sys; sys.modules['pytest_onnx2tf'] = None; runpy.run_path(sys.argv[1], {}, '__main__')"
    command = [sys.executable, "-c", code, folder / "reproduce.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_a_findings_script_shows_the_fault_until_the_converter_is_mended(project):
    project.makepyfile(mendable="from faulty import wrong_tflite as run")
    layout = ("--io-layout", "channels_last", "--ranks", "4", "--dtypes", "float32")
    assert main([*FIND_TANH, "--converter", "mendable:run", *layout]) == 1
    (folder,) = project.path.glob("onnx2tf-findings/*")
    shown = run_script(folder)
    assert (shown.returncode, "values are wrong" in shown.stdout) == (1, True)
    project.makepyfile(mendable="from onnx2tf_converter import convert as run")
    mended = run_script(folder, "--convert")
    assert (mended.returncode, mended.stdout.splitlines()[-1]) == (0, "Every output agrees with ONNX Runtime.")


def test_the_script_of_a_conversion_error_converts(project):
    assert main([*FIND_TANH, "--converter", "faulty:lists_all", "--operators", "Neg", "--exclude", "Tanh"]) == 1
    shown = run_script(next(project.path.glob("onnx2tf-findings/*")))
    assert (shown.returncode, shown.stderr.splitlines()[-1]) == (1, "NotImplementedError: Neg")


def test_a_findings_test_uses_the_options_that_were_drawn_for_the_same_converter(project, manifest):
    edit(manifest, drawn_options={"disable": ["no_such_pass"]}, drawn_for="bundled")
    project.runpytest("--onnx2tf-converter=faulty:same").assert_outcomes(passed=1)
    project.runpytest().stdout.fnmatch_lines(["*no pass named*"])


def test_a_fault_at_a_second_size_is_saved_with_both_samples(project):
    project.makepyfile(
        short="""
        import numpy as np
        from onnx import helper, numpy_helper

        def run(model):
            # Right only while an open first axis is short.
            dims = model.graph.input[0].type.tensor_type.shape.dim
            if dims[0].dim_param:
                model.graph.initializer.extend(numpy_helper.from_array(np.array([n]), f"at{n}") for n in (0, 2))
                cut = helper.make_node("Slice", [model.graph.input[0].name, "at0", "at2"], ["cut"])
                model.graph.node.insert(0, cut)
                model.graph.node[1].input[0] = "cut"
            return model
        """
    )
    only = ("--ranks", "4", "--opsets", "17", "--dtypes", "float32", "--max-nodes", "1", "--max-side", "3")
    assert main([*FIND_TANH, "--converter", "short:run", "--examples", "25", *only]) == 1
    assert len(list(project.path.glob("onnx2tf-findings/*/test_data_set_*"))) == 2
    project.runpytest("--onnx2tf-converter=short:run").assert_outcomes(failed=1)
