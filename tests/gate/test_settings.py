import re
from pathlib import Path

import pytest

from pytest_onnx2tf import UsageError
from pytest_onnx2tf._options.layers import KeywordLayer, merge
from pytest_onnx2tf._options.paths import find_models
from pytest_onnx2tf._options.settings import CHECK_SETTINGS, read_settings


def read(name, *texts):
    return read_settings(CHECK_SETTINGS, lambda setting: texts if setting.name == name else None, lambda s: s.name)


@pytest.mark.parametrize(
    ("name", "texts", "keywords"),
    [
        ("atol", ["1", "1e-3"], {"atol": 0.001}),
        ("atol", ["a=b = 0.1", "in:0=2"], {"atol": {"a=b": 0.1, "in:0": 2.0}}),
        ("io_layout", ["x=channels_last", "y=0,2,1"], {"io_layout": {"x": "channels_last", "y": (0, 2, 1)}}),
        ("shape", ["in:0:1, 3,8", "b:2x4", "c:"], {"input_shapes": {"in:0": (1, 3, 8), "b": (2, 4), "c": ()}}),
        ("run_at", ["a:1, 2 b:3", "a:4,5"], {"shapes": [{"a": (1, 2), "b": (3,)}, {"a": (4, 5)}]}),
        ("forbid_ops", ["GELU, POW", "Flex*"], {"forbid_ops": ("GELU", "POW", "Flex*")}),
        ("convert_option", ["a=int8", "b=4", "c=False"], {"convert_options": {"a": "int8", "b": 4, "c": False}}),
    ],
)
def test_texts_become_keywords(name, texts, keywords):
    assert read(name, *texts) == keywords


@pytest.mark.parametrize(
    ("name", "texts", "message"),
    [
        ("atol", ["0,001"], "atol: '0,001' is not a number"),
        ("atol", ["nan"], "atol must be a number of 0 or more"),
        ("atol", ["1", "y=2"], "but not both"),
        ("seed", ["1.5"], "'1.5' is not an integer"),
        ("shape", ["1,3,8,8"], "Write NAME:SIZES"),
        ("shape", ["x:1", "x:2"], "two different shapes"),
        ("runtime", ["xnpack"], "Did you mean 'xnnpack'?"),
        ("tflite", [""], "tflite: The value is empty."),
        ("fuzz_shapes", ["-1"], "fuzz_shapes must be an integer of 0 or more"),
    ],
)
def test_a_bad_text_names_the_setting_and_the_cause(name, texts, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read(name, *texts)


def merged(*keywords):
    return merge([KeywordLayer(layer, (Path("/project"),)) for layer in keywords], Path("/project/models/det.onnx"))


def test_the_stronger_layer_wins_and_displaces_what_it_excludes():
    assert merged({"seed": 1, "atol": 1}, {"seed": 2}) == {"seed": 2, "atol": 1}
    assert merged({"converter": "onnx2tf"}, {"tflite": b"TFL"}) == {"tflite": b"TFL"}
    assert merged({"tflite": b"TFL"}, {"converter": "onnx2tf"}) == {"converter": "onnx2tf"}
    assert merged({"fuzz_shapes": 5}, {"inputs": {}}) == {"inputs": {}}
    with pytest.raises(UsageError, match="cannot be combined with inputs"):
        merged({"fuzz_shapes": 5, "inputs": {}})


def test_paths_may_be_named_after_the_model():
    assert merged({"tflite": "dist/{stem}.tflite", "inputs": {"x": "{folder}/x.npy"}, "baseline": "v2/{stem}"}) == {
        "tflite": Path("/project/dist/det.tflite"),
        "inputs": {"x": Path("/project/models/x.npy")},
        "baseline": "v2/det",
    }


def test_globs_and_folders_give_their_models_from_the_first_base_that_has_any(tmp_path):
    root = tmp_path / "repo[1]"
    for name in ("models/b.onnx", "models/a.onnx", "models/deep/c.onnx", "models/notes.txt", "tests/odd[1].onnx"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    bases = (root / "tests", root)
    assert [path.stem for path in find_models("models/*.onnx", bases)] == ["a", "b"]
    assert [path.stem for path in find_models("models", bases)] == ["a", "b", "c"]
    assert find_models("odd[1].onnx", bases) is None
    with pytest.raises(UsageError, match="matches no file"):
        find_models("*.tflite", bases)


def test_a_default_latency_ratio_applies_only_where_there_is_an_earlier_file():
    assert merged({"max_latency_ratio": 2}, {}) == {}
    assert merged({"max_latency_ratio": 2}, {"latency_against": "old.tflite"})["max_latency_ratio"] == 2
