"""The ini keys, as people type them."""

from pathlib import Path

import pytest

from pytest_onnx2tf._plugin.configuration import read_configuration

NATIVE_TOML = pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest reads [tool.pytest] from version 9")


def settings(project, name, text):
    (project.path / name).write_text(text)
    configuration = read_configuration(project.parseconfig("-c", name, "-W", "error"))
    return {"baseline_dir": configuration.store.folder.name, **configuration.layers[0].keywords}


@pytest.mark.parametrize(
    "text", ["pins  # reviewed", "pins ; it's reviewed", "pins# a", '"pins"', "'pins' #a", "\n pins"]
)
def test_a_comment_or_quotes_are_no_part_of_a_value(project, text):
    assert settings(project, "pytest.ini", f"[pytest]\nonnx2tf_baseline_dir = {text}")["baseline_dir"] == "pins"


def test_a_sign_within_a_path_or_a_command_starts_no_comment(project):
    Path("take #2").mkdir()
    command = "sh -c 'cd /srv ; convert # all' {input} {output}"
    text = f"[pytest]\nonnx2tf_baseline_dir = take #2\nonnx2tf_converter = {command} # ours"
    assert settings(project, "pytest.ini", text) == {"baseline_dir": "take #2", "converter": command}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("onnx2tf_tflite =", "onnx2tf_tflite in the ini file: The value is empty."),
        ("onnx2tf_max_size = # 1MB", "onnx2tf_max_size in the ini file: The value is empty."),
        ("onnx2tf_forbid_ops =", "The value is empty."),
        ("onnx2tf_require_baselines =", "The value is empty."),
        ("onnx2tf_forbid_ops = WHILE ; TANH", "';' may start a comment or another value"),
        ("onnx2tf_baseline_dir = pins\n  onnx2tf_max_size = 1MB", "It takes one value, and has 2"),
        ("onnx2tf_max_sise = 1MB", "Did you mean 'onnx2tf_max_size'?"),
        ("onnx2tf-max-size = 1MB", "Did you mean 'onnx2tf_max_size'?"),
    ],
)
def test_a_slip_does_not_switch_a_gate_off(project, line, message):
    with pytest.raises(pytest.UsageError) as raised:
        settings(project, "pytest.ini", f"[pytest]\n{line}")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("table", "line", "keywords"),
    [
        (".ini_options", "atol = ['y=1e-3', 'z=1']", {"atol": {"y": 1e-3, "z": 1}}),
        (".ini_options", "atol = { y = 1e-3 }", {"atol": {"y": 1e-3}}),
        (".ini_options", "shape = { x = [1, 3] }", {"input_shapes": {"x": (1, 3)}}),
        (".ini_options", "builtin_only = true", {"builtin_only": True}),
        *(
            pytest.param("", line, keywords, marks=NATIVE_TOML)
            for line, keywords in [
                ("atol = ['y=1e-3']", {"atol": {"y": 1e-3}}),
                ("atol = { y = 1e-3 }", {"atol": {"y": 1e-3}}),
                ("atol = 1e-3", {"atol": 1e-3}),
                ("max_size = 1_000", {"max_size": "1000"}),
                ("forbid_ops = 'TANH, GELU'", {"forbid_ops": ("TANH", "GELU")}),
                ("forbid_ops = []", {}),
                ("runtime = ['xnnpack', 'builtin']", {"runtime": ["xnnpack", "builtin"]}),
                ("shape = { x = [1, 3] }", {"input_shapes": {"x": (1, 3)}}),
                ("run_at = [{ x = [1, 3], y = [2] }]", {"shapes": [{"x": (1, 3), "y": (2,)}]}),
                ("convert_option = { a = 'int8', b = false }", {"convert_options": {"a": "int8", "b": False}}),
            ]
        ),
    ],
)
def test_toml_takes_its_own_types(project, table, line, keywords):
    found = settings(project, "pyproject.toml", f"[tool.pytest{table}]\nonnx2tf_{line}")
    assert found == {"baseline_dir": "onnx2tf-baselines", **keywords}
