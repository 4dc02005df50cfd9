"""Keras models, control flow, and each kind of source that `from_tensorflow` takes."""

import numpy as np
import pytest

from converting import assert_converts, assert_same, normal
from onnx2tf_converter import ConversionError, ModelFileError, OptionError, from_tensorflow
from tensorflow_models import assert_imports, keras, op_types, run_imported, seeded, spec, tf

layers = keras.layers
TOKENS = np.array([[3, 1, 4, 0, 0], [2, 7, 1, 8, 2]], np.int32)
SEQUENCE, IMAGE = normal(2, 6, 4), normal(2, 8, 9, 4)


def attention(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    return layers.Dense(4)(layers.Dropout(0.5)(layers.Dense(8, "gelu")(x)))


MODELS = {
    "conv1d": (
        SEQUENCE,
        lambda: [
            layers.Conv1D(4, 3, dilation_rate=2, padding="causal"),
            layers.DepthwiseConv1D(2),
            layers.Conv1DTranspose(3, 3, 2),
            layers.MaxPooling1D(),
            layers.UpSampling1D(),
            layers.GlobalAveragePooling1D(),
        ],
    ),
    "conv2d": (
        IMAGE,
        lambda: [
            layers.Conv2D(4, 3, 2, "same", activation="hard_swish"),
            layers.BatchNormalization(),
            layers.SeparableConv2D(4, 3, dilation_rate=2, padding="same"),
            layers.UpSampling2D(),
            layers.GroupNormalization(2),
            layers.PReLU(shared_axes=[1, 2]),
            layers.Conv2DTranspose(2, 3, 2, "same"),
        ],
    ),
    "conv3d": (
        normal(2, 4, 6, 4, 2),
        lambda: [layers.Conv3D(3, 3, padding="same"), layers.MaxPooling3D(), layers.Conv3DTranspose(2, 2, 2)],
    ),
    "lstm": (
        SEQUENCE,
        lambda: [layers.LSTM(3, return_sequences=True), layers.GRU(3, dropout=0.2), layers.Dense(2, "softmax")],
    ),
    "masked": (
        TOKENS,
        lambda: [layers.Embedding(9, 4, mask_zero=True), layers.Bidirectional(layers.LSTM(3, return_sequences=True))],
    ),
    "masked_last": (TOKENS, lambda: [layers.Embedding(9, 4, mask_zero=True), layers.SimpleRNN(3)]),
    "attention": (SEQUENCE, lambda: [attention]),
}


def build(name, dynamic):
    data, steps = MODELS[name]
    x = start = keras.Input(batch_shape=spec(data, dynamic).shape, dtype=data.dtype.name, name="data")
    for step in steps():
        x = step(x)
    return seeded(keras.Model(start, x)), data


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("dynamic", [(0,), (0, 1)], ids=["batch", "batch_and_length"])
@pytest.mark.parametrize("name", MODELS)
def test_keras_models_match(name, dynamic):
    model, data = build(name, dynamic)
    imported = from_tensorflow(model)
    for batch in (data, data[:1, : 4 if 1 in dynamic else None]):
        assert_same(run_imported(imported, batch), [np.asarray(model(batch))], 1e-4)


@pytest.mark.parametrize("name", ["conv2d", "conv3d"])
def test_transposes_remain_only_at_the_ends(name):
    assert op_types(from_tensorflow(build(name, [0])[0])).count("Transpose") == 2


@pytest.mark.parametrize("name", ["conv2d", "lstm", "attention"])
def test_an_imported_model_goes_on_to_tflite(name):
    model, data = build(name, [0])
    assert_converts(from_tensorflow(model), {"data": data}, expected=[np.asarray(model(data))], tolerance=1e-4)


def names(infos):
    return [info.name for info in infos]


@pytest.fixture(scope="module")
def two_headed():
    inputs = {"b": keras.Input((3,), name="b"), "a": keras.Input((4,), name="a")}
    joined = layers.Concatenate()([inputs["a"], inputs["b"]])
    model = seeded(keras.Model(inputs, {"score": layers.Dense(1)(joined), "code": layers.Dense(2)(joined)}))
    data = {"a": normal(2, 4), "b": normal(2, 3)}
    return model, data, {name: np.asarray(result) for name, result in model(data).items()}


@pytest.mark.parametrize("form", ["model", "keras_file", "saved_model", "loaded"])
def test_every_form_of_a_model_keeps_its_names(form, two_headed, tmp_path):
    source, data, expected = two_headed
    if form == "keras_file":
        source.save(source := tmp_path / "model.keras")
    elif form != "model":
        source.export(tmp_path, verbose=False)
        source = tf.saved_model.load(tmp_path) if form == "loaded" else str(tmp_path)
    model = from_tensorflow(source)
    assert (sorted(names(model.graph.input)), names(model.graph.output)) == (["a", "b"], ["code", "score"])
    assert_same(run_imported(model, *map(data.get, names(model.graph.input))), [expected["code"], expected["score"]])


def test_a_recurrent_saved_model_with_a_fixed_batch(tmp_path):
    source, data = build("lstm", [0])
    source.export(tmp_path, verbose=False)
    model = from_tensorflow(tmp_path, input_signature=[spec(data)])
    assert [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim] == [2, 6, 4]
    assert_same(run_imported(model, data), [np.asarray(source(data))])


def test_constant_and_non_tensor_arguments():
    scale, offset = tf.Variable(normal(4)), tf.constant(normal(6, 1))

    @tf.function
    def function(x, factor, y, mode, missing=None):
        return (x * scale + offset) * factor + (y if mode == "add" else -y), None

    model = from_tensorflow(function.get_concrete_function(spec(SEQUENCE), 3.0, tf.constant(normal(4)), mode="sub"))
    assert (names(model.graph.input), names(model.graph.output)) == (["x", "y"], ["output_0"])
    expected = function(SEQUENCE, 3.0, normal(4, seed=1), "sub")[0]
    assert_same(run_imported(model, SEQUENCE, normal(4, seed=1)), [np.asarray(expected)])
    assert from_tensorflow(function, input_signature=[spec(SEQUENCE), 3.0, spec(normal(4)), "sub"]) == model


def test_a_function_with_its_own_signature_and_an_output_named_like_its_input():
    function = tf.function(lambda x: {"x": x, "n": 2}, input_signature=[tf.TensorSpec([None], name="x")])
    model = from_tensorflow(function)
    assert names(model.graph.output) == ["n", "x_output"]
    assert_same(run_imported(model, normal(3)), [np.int32(2), normal(3)])


def test_a_module_with_python_control_flow_and_an_assertion():
    class Module(tf.Module):
        scale = tf.Variable(normal(3))

        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def __call__(self, x):
            tf.debugging.assert_positive(tf.size(x))
            for _ in tf.range(3):
                x = x * self.scale
            return -x if tf.reduce_sum(x) > 0 else x

    assert_same(run_imported(from_tensorflow(Module()), normal(2, 3)), [np.asarray(Module()(normal(2, 3)))])


def halve_until_small(x):
    return tf.while_loop(lambda i, x: tf.reduce_max(x) > 0.1, lambda i, x: (i + 1, x / 2), (0, x))


def collect(x, size, index, count, **options):
    def step(i, items):
        return i + 1, items.write(index(i), x[i] * 2)

    return tf.while_loop(lambda i, _: i < count, step, (0, tf.TensorArray(tf.float32, size, **options)))[1].stack()


def running_sum(x):
    def step(i, items):
        return i + 1, items.write(i, items.read(i - 1) + x[i])

    items = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).write(0, x[0])
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (1, items))[1].stack()


FLOWS = {
    "branch": lambda x: [tf.cond(tf.reduce_sum(x) * sign > 0, lambda: x[1:], lambda: -x) for sign in (1, -1)],
    "uncounted": halve_until_small,
    "no_iterations": lambda x: halve_until_small(x * 0),
    "growing": lambda x: tf.while_loop(
        lambda y: tf.shape(y)[0] < 9, lambda y: [tf.concat([y, x], 0)], [x], [tf.TensorShape([None] * 3)]
    ),
    "nested": lambda x: tf.map_fn(lambda row: tf.scan(tf.add, row), x),
    "partly_filled": lambda x: collect(x, 5, lambda i: i, 2),
    "dynamic_size": lambda x: collect(x, 0, lambda i: i, 3, dynamic_size=True),
    "out_of_order": lambda x: collect(x, 3, lambda i: 2 - i, 3),
    "read_back": running_sum,
}


@pytest.mark.parametrize("dynamic", [(), (0, 1)], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", FLOWS)
def test_control_flow_matches(name, dynamic):
    assert_imports(FLOWS[name], normal(3, 2, 4), dynamic=dynamic)


def test_a_model_that_changes_its_variables_is_refused():
    model = keras.Sequential([keras.Input(batch_shape=(2, 6, 4)), layers.SimpleRNN(3, stateful=True)])
    with pytest.raises(ConversionError, match="a variable that the model changes"):
        from_tensorflow(model)


def test_an_assignment_in_a_called_function_is_noticed():
    total = tf.Variable(0.0)
    add = tf.function(lambda x: tf.cond(x > 0, lambda: total.assign_add(x), lambda: x))
    with pytest.raises(ConversionError, match="a variable that the model changes"):
        from_tensorflow(lambda x: [add(x), total * x][1], input_signature=tf.TensorSpec([]))


def test_bad_sources(tmp_path):
    (tmp_path / "cut.keras").write_bytes(b"PK")
    (tmp_path / "saved_model.pb").write_bytes(b"\xff\xff")
    for path, reason in [("none", "does not exist"), ("cut.keras", "cannot be loaded"), (".", "cannot be loaded")]:
        with pytest.raises(ModelFileError, match=reason):
            from_tensorflow(tmp_path / path)
    with pytest.raises(OptionError, match="not a TensorFlow model"):
        from_tensorflow(b"bytes")
    with pytest.raises(OptionError, match="Give input_signature"):
        from_tensorflow(tf.function(lambda x: x))
    with pytest.raises(OptionError, match="does not fit"):
        from_tensorflow(tf.function(tf.abs).get_concrete_function(spec(IMAGE)), input_signature=spec(SEQUENCE))
    with pytest.raises(ConversionError, match="'x' is string"):
        from_tensorflow(lambda x: x, input_signature=tf.TensorSpec([2], tf.string))
    with pytest.raises(ConversionError, match="no declared rank"):
        from_tensorflow(lambda x: x, input_signature=tf.TensorSpec(None))
