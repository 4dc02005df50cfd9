import json
import shutil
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
