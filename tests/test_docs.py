"""The manual's examples run, its links lead somewhere, and its generated table is current."""

import importlib.util
import re
import runpy
import shlex
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from converting import Graph, normal
from onnx2tf_converter import PASSES, convert
from onnx2tf_converter._lower import registry
from pytest_onnx2tf._cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# An example that mentions the first needs the second installed.
EXTRAS = {r"tensorflow|saved_model|keras|\.backend|-osd": "tensorflow"}

OUTSIDE_TOOLS = r"onnx2tf:|onnxsim|tf2onnx"


def blocks(language):
    for page in PAGES:
        found = re.findall(
            rf"^ *```{language}\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
        )
        yield from (pytest.param(textwrap.dedent(code), id=f"{page.stem}-{index}") for index, code in enumerate(found))


def skip_without_extras(code):
    for pattern, module in EXTRAS.items():
        if re.search(pattern, code) and importlib.util.find_spec(module) is None:
            pytest.skip(f"needs {module}")


@pytest.fixture(scope="session")
def _tensorflow():
    """pytester forgets the modules that a test imports, and a second import of TensorFlow aborts the process."""
    if importlib.util.find_spec("tensorflow") is not None:
        importlib.import_module("onnx2tf_converter._tf")
        importlib.import_module("keras")


@pytest.fixture
def project(_tensorflow, pytester):
    """The files that the examples name."""
    g = Graph(17)
    pooled = g.GlobalMaxPool(g.Relu(g.Conv(g.input(normal(1, 3, 8, 8), dynamic=[0]), normal(4, 3, 3, 3))))
    model = g.model(g.Flatten(pooled))
    model.graph.input[0].name = model.graph.node[0].input[0] = "x"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    model.graph.output[0].name = model.graph.node[-1].output[0] = "y"
    for folder in ("models", "photos", "samples"):
        pytester.mkdir(folder)
    for name in ("model.onnx", "models/det.onnx", "models/rec.onnx"):
        onnx.save(model, pytester.path / name)
    convert(model).save(pytester.path / "model.tflite")
    for name in ("dist/det.tflite", "dist/rec.tflite"):
        convert(model, io_layout="channels_last").save(pytester.path / name)
    for index in range(2):
        pixels = np.random.default_rng(index).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(pytester.path / "photos" / f"{index}.png")
        np.savez(pytester.path / "samples" / f"{index}.npz", x=normal(1, 3, 8, 8, seed=index))
    return pytester


@pytest.mark.parametrize("code", list(blocks("python")))
def test_python_example(project, code):
    skip_without_extras(code)
    if "def test_" in code:
        project.makepyfile(test_example=code)
        assert project.runpytest_subprocess("-p", "no:cacheprovider").ret == pytest.ExitCode.OK
    else:
        runpy.run_path(str(project.makepyfile(example=code)), run_name="__main__")


@pytest.mark.parametrize("script", list(blocks("sh")))
def test_commands(project, script):
    """Ours, in order, and cut short where they would take minutes."""
    skip_without_extras(script)
    lines = [line for line in script.splitlines() if line.startswith("pytest") and not re.search(OUTSIDE_TOOLS, line)]
    if not lines:
        pytest.skip("installs packages, or needs another converter")
    project.makepyfile(**{"tests/test_model": "import pytest\n@pytest.mark.onnx2tf('model.onnx')\ndef test(): ..."})
    if "model.keras" in script:
        keras = pytest.importorskip("keras")
        keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save("model.keras")
    for line in lines:
        program, *words = shlex.split(line, comments=True)
        if program == "pytest":
            few = ["-k", "prelu and rank4"] if "--pyargs" in words and "-k" not in words else []
            assert project.runpytest_subprocess(*words, *few).ret == pytest.ExitCode.OK, line
        else:
            assert main(words + ["--examples", "3", "--seed", "0"] * (words[0] == "fuzz")) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_pass_is_documented():
    assert re.findall(
        r"^\| `(\w+)` \|", (ROOT / "docs/optimizer.md").read_text(encoding="utf-8"), re.MULTILINE
    ) == list(PASSES)


def test_option_table_is_current():
    script = runpy.run_path(str(ROOT / "docs/option_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run: python docs/option_table.py"


@pytest.mark.skipif(onnx.defs.onnx_opset_version() != registry.NEWEST_OPSET, reason="the table is for the newest opset")
def test_operator_table_is_current():
    script = runpy.run_path(str(ROOT / "docs/operator_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run: python docs/operator_table.py"
