"""TensorFlow as the reference, the candidate, the converter and the runtime of a check."""

import importlib.util

import numpy as np
import onnx
import pytest

import onnx2tf_fixtures
from converting import Graph, normal
from onnx2tf_converter import ModelFileError, convert, from_tensorflow
from pytest_onnx2tf import assert_parity, check_parity
from tensorflow_models import keras, seeded, tf

needs_tf2onnx = pytest.mark.skipif(importlib.util.find_spec("tf2onnx") is None, reason="needs tf2onnx")


def network(seed=0):
    g = Graph(opset=17)
    features = g.Conv(
        g.input(normal(2, 4, 7, 8), [0]), normal(6, 2, 3, 3, seed=seed), normal(6), group=2, strides=[2, 1]
    )
    return g.model(g.Tanh(g.Mul(features, 0.1)))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    steps = [keras.Input((5,), dtype="int32", name="ids"), keras.layers.Embedding(3, 4), keras.layers.Conv1D(2, 3)]
    model, path = seeded(keras.Sequential(steps)), tmp_path_factory.mktemp("keras") / "model.keras"
    model.save(path)
    return model, path


@pytest.mark.parametrize(
    ("converter", "kind"),
    [
        ("saved_model", "saved_model"),
        ("from_tensorflow", "onnx"),
        ("tflite_converter", "tflite"),
        pytest.param("tf2onnx", "onnx", marks=needs_tf2onnx),
    ],
)
def test_converters_that_go_through_a_saved_model(converter, kind, capfd):
    record = assert_parity(network(), converter=converter, io_layout="channels_last")
    assert (record.facts.kind, record.versions["tensorflow"]) == (kind, tf.__version__)
    assert record.facts.inputs[0].shape == (-1, 7, 8, 4)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("converter", ["saved_model", "from_tensorflow"])
def test_the_layout_of_rank_3_is_recorded_and_not_guessed(converter):
    g = Graph()
    model = g.model(g.ReduceMax(g.input(normal(1, 3, 3, 3)), [3], keepdims=0))
    assert_parity(model, converter=converter, io_layout="channels_last")


@needs_tf2onnx
def test_tf2onnx_optimizer():
    g = Graph(opset=17)
    model = g.model(g.Transpose(g.Relu(g.Transpose(g.input(normal(1, 2, 3, 4)), perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2]))
    assert assert_parity(model, converter="tf2onnx_optimizer").facts.transposes == 0


def test_a_saved_model_on_disk_is_held_to_budgets_and_to_the_numbers(tmp_path):
    convert(network(), target="saved_model").save(tmp_path)
    assert assert_parity(network(), tflite=tmp_path, max_transposes=2).runtime == "TensorFlow"
    assert not check_parity(network(), tflite=tmp_path, max_transposes=1).passed
    assert check_parity(network(seed=1), tflite=tmp_path).outcome == "mismatch"


@pytest.mark.parametrize("variant", onnx2tf_fixtures.variants()[::40], ids=lambda variant: variant.id)
def test_the_fixture_suite_on_a_saved_model(variant):
    case = variant.build()
    assert_parity(case.model, inputs=case.inputs, converter="saved_model")


def test_the_interpreter_of_tensorflow_is_a_runtime():
    assert assert_parity(network(), runtime="tensorflow").runtime == "tf.lite.Interpreter"


def test_a_keras_file_is_the_reference_for_its_conversions(classifier):
    for converter in ("bundled", "from_tensorflow"):
        assert assert_parity(classifier[1], converter=converter).reference == "TensorFlow"


def test_a_model_in_memory_is_the_reference_for_finished_files(classifier, tmp_path):
    model, imported = classifier[0], from_tensorflow(classifier[0])
    onnx.save(imported, tmp_path / "right.onnx")
    assert_parity(model, tflite=tmp_path / "right.onnx")
    weights = max(imported.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = (np.frombuffer(weights.raw_data, np.float32) * 1.01).tobytes()
    assert check_parity(model, tflite=convert(imported).tflite).outcome == "mismatch"


def test_a_model_that_cannot_be_imported_is_still_a_reference(tmp_path):
    function = tf.function(lambda x: tf.math.zeta(x * 0 + 2, x * 0 + 1) * x, [tf.TensorSpec([None, 3], name="x0")])
    g = Graph()
    onnx.save(g.model(g.Mul(g.input(normal(2, 3), [0]), np.pi**2 / 6)), tmp_path / "model.onnx")
    assert_parity(function, tflite=tmp_path / "model.onnx")
    record = check_parity(function)
    assert (record.outcome, record.refused) == ("conversion_error", True)
    assert "Zeta" in record.message


def test_a_missing_keras_file_is_an_error_of_usage(tmp_path):
    with pytest.raises(ModelFileError, match="does not exist"):
        check_parity(tmp_path / "none.keras")


def test_the_marker_takes_tensorflow_on_both_sides(pytester, classifier):
    onnx.save(network(), pytester.path / "model.onnx")
    pytester.makepyfile(
        f"""
        import pytest

        @pytest.mark.onnx2tf("model.onnx", converter="saved_model")
        def test_to_tensorflow(): ...

        @pytest.mark.onnx2tf({str(classifier[1])!r})
        def test_from_tensorflow(): ...
        """
    )
    pytester.runpytest_inprocess().assert_outcomes(passed=2)


def test_a_signature_is_chosen_in_the_source_and_in_the_file(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable([1.0, -2.0, 3.0])
    specs = [tf.TensorSpec([2, 3], name="x")]
    scale, shift = (tf.function(lambda x, f=f: {"y": f(x, module.weight)}, specs) for f in (tf.multiply, tf.add))
    tf.saved_model.save(module, tmp_path, {"serving_default": scale, "shift": shift})
    both = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    scaling = convert(from_tensorflow(tmp_path)).tflite
    assert check_parity(tmp_path, signature="shift").passed
    assert check_parity(tf.saved_model.load(tmp_path), signature="shift", tflite=both).passed
    assert check_parity(tmp_path, signature="shift", tflite=scaling).outcome == "mismatch"
