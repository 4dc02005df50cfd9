"""The files that TensorFlow 1 and Keras 2 left behind."""

import json

import numpy as np
import onnx
import pytest

from converting import assert_same, normal
from onnx2tf_converter import ConversionError, ModelFileError, OptionError, from_tensorflow
from onnx2tf_converter._for_plugin import tensorflow_format, trace
from pytest_onnx2tf._cli import main
from tensorflow_models import keras, run_imported, seeded, tf

h5py = pytest.importorskip("h5py")
v1 = tf.compat.v1
X, KERNEL = normal(6, 5, 4), normal(4, 4, seed=1)


def names(infos):
    return [info.name for info in infos]


def save_version_1(build, folder):
    """Write a SavedModel and a frozen graph, with Switch and Merge for control flow. Returns the result for X."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, 5, 4], name="x")
            y = tf.identity(build(x), name="y")
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(folder / "saved"), {"x": x}, {"y": y})
            frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
            (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
            return session.run(y, {x: X})
    finally:
        v1.enable_control_flow_v2()


def dense(x, resource=False):
    return tf.tanh(tf.matmul(x, v1.Variable(KERNEL, use_resource=resource), name="logits"))


def with_training_switch(x):
    training = v1.placeholder_with_default(False, [])
    return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * 2)


def nested_flow(x):
    def by_sign(row):
        return tf.cond(tf.reduce_sum(row) > 0, lambda: tf.scan(tf.add, row), lambda: -row)

    return tf.map_fn(by_sign, x)


def growing(x):
    start = tf.ones([1, 5, 4])
    return tf.while_loop(
        lambda i, y: i < 2, lambda i, y: (i + 1, tf.concat([y, x], 0)), (0, start), (tf.TensorShape([]), x.shape)
    )[1]


@pytest.mark.parametrize("build", [dense, lambda x: dense(x, True), with_training_switch, nested_flow, growing])
def test_version_1_graphs_match_their_session(build, tmp_path):
    expected = save_version_1(build, tmp_path)
    for path in ("saved", "saved/saved_model.pb", "frozen.pb"):
        model = from_tensorflow(tmp_path / path)
        assert (names(model.graph.input), names(model.graph.output)) == (["x"], ["y"])
        assert_same(run_imported(model, X), [expected])
    assert_same(list(trace(tmp_path / "saved").run({"x": X}).values()), [expected])


def test_a_frozen_graph_is_cut_at_named_tensors(tmp_path):
    save_version_1(dense, tmp_path)
    path = tmp_path / "frozen.pb"
    assert_same(run_imported(from_tensorflow(path, outputs=["logits"]), X), [X @ KERNEL])
    tail = from_tensorflow(path, input_signature=[tf.TensorSpec(X.shape, name="logits")])
    assert_same(run_imported(tail, X), [np.tanh(X)])
    with pytest.raises(OptionError, match="Did you mean 'logits'"):
        from_tensorflow(path, outputs=["logit"])


def test_the_command_gives_a_shapeless_placeholder_its_shape(tmp_path, capsys):
    with tf.Graph().as_default() as graph:
        tf.reduce_sum(v1.placeholder(tf.float32, name="x"), -1, name="y")
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    words = ["convert", str(tmp_path / "frozen.pb"), "-o", str(tmp_path / "model.onnx")]
    assert (main(words), "--shape" in capsys.readouterr().err) == (1, True)
    assert main([*words, "--shape", "x:6,5,4", "--outputs", "y"]) == 0
    assert_same(run_imported(onnx.load(tmp_path / "model.onnx"), X), [X.sum(-1)])


def test_a_graph_that_changes_or_lacks_its_variables_is_refused(tmp_path):
    with tf.Graph().as_default() as graph:
        total = v1.Variable(0.0, use_resource=False, name="total")
        x = v1.placeholder(tf.float32, [], name="x")
        tf.multiply(x, total, name="product")
        with tf.control_dependencies([v1.assign_add(total, x)]):
            tf.negative(x, name="counted")
    (tmp_path / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    for output, reason in [("product", "no value for this variable"), ("counted", "it changes a variable")]:
        with pytest.raises(ConversionError, match=reason):
            from_tensorflow(tmp_path / "graph.pbtxt", outputs=[output])


def test_an_onnx_model_named_pb_is_no_frozen_graph(tmp_path):
    onnx.save(from_tensorflow(lambda x: -x, input_signature=tf.TensorSpec([2])), tmp_path / "model.pb")
    assert tensorflow_format(tmp_path / "model.pb") is None


def test_a_checkpoint_is_called_one(tmp_path, capsys):
    tf.train.Checkpoint(weight=tf.Variable(KERNEL)).write(str(tmp_path / "model.ckpt"))
    for path in tmp_path.glob("model.ckpt.*"):
        assert main(["convert", str(path), "-o", str(tmp_path / "model.tflite")]) == 2
    assert capsys.readouterr().err.count("part of a TensorFlow checkpoint") == 2


class Keras2Optimizer(tf.Module):
    _object_identifier = "optimizer"

    def __init__(self, weight):
        slot = tf.Variable(tf.zeros_like(weight))
        self.get_slot = lambda variable, name: slot if variable is weight else None

    def get_slot_names(self):
        return ["momentum"]


def test_a_trained_saved_model_and_its_signatures(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(KERNEL)
    module.optimizer = Keras2Optimizer(module.weight)
    specs = [tf.TensorSpec(X.shape, name="x")]
    encode, decode = tf.function(lambda x: x @ module.weight, specs), tf.function(lambda x: x + module.weight[0], specs)
    tf.saved_model.save(module, tmp_path, {"encode": encode, "decode": decode})
    assert_same(run_imported(from_tensorflow(tmp_path, signature="encode"), X), [X @ KERNEL])
    assert_same(run_imported(from_tensorflow(tmp_path, signature="decode"), X), [X + KERNEL[0]])
    with pytest.raises(OptionError, match="one of 'decode', 'encode'"):
        from_tensorflow(tmp_path)
    (tmp_path / "variables" / "variables.index").unlink()
    with pytest.raises(ModelFileError, match="weights are missing"):
        from_tensorflow(tmp_path, signature="encode")


def layer(kind, name, *calls, **config):
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": list(calls)}


def functional(name, shape, layers, last):
    start = layer("InputLayer", "x", batch_input_shape=[None, *shape], dtype="float32")
    return {"name": name, "layers": [start, *layers], "input_layers": [["x", 0, 0]], "output_layers": [last]}


def write_keras_2(path, config, weights):
    with h5py.File(path, "w") as file:
        file.attrs.update(
            keras_version="2.4.0", model_config=json.dumps({"class_name": "Functional", "config": config})
        )
        for name, arrays in weights.items():
            group = file.create_group(f"model_weights/{name}")
            group.attrs["weight_names"] = [f"w{index}" for index in range(len(arrays))]
            for index, array in enumerate(arrays):
                group[f"w{index}"] = array
    return path


def test_a_keras_2_model_with_a_nested_one_and_tensorflow_functions(tmp_path):
    frozen = layer("Dense", "base/a", [["x", 0, 0, {}]], units=4, use_bias=False, trainable=False)
    tuned = layer("Dense", "b", [["base/a", 0, 0, {}]], units=4, use_bias=False, activation="hard_sigmoid")
    inner = functional("inner", [5, 4], [frozen, tuned], ["b", 0, 0])
    tail = [{"class_name": "__ellipsis__"}, {"start": 1, "stop": None, "step": None}]
    layers = [
        {**layer("Functional", "inner", [["x", 0, 0, {}]], [["inner", 1, 0, {}]]), "config": inner},
        layer("TFOpLambda", "sum", ["inner", 2, 0, {"y": ["x", 0, 0]}], function="__operators__.add"),
        layer("TFOpLambda", "rest", ["_CONSTANT_VALUE", -1, 1.0, {"y": ["sum", 0, 0]}], function="math.subtract"),
        layer("SlicingOpLambda", "cut", ["rest", 0, 0, {"slice_spec": {"class_name": "__tuple__", "items": tail}}]),
        layer(
            "TensorFlowOpLayer",
            "scaled",
            [["cut", 0, 0, {}]],
            node_def={"name": "Mul", "op": "Mul", "attr": {"T": {"type": "DT_FLOAT"}}},
            constants={"1": 3.0},
        ),
    ]
    config = functional("outer", [5, 4], layers, ["scaled", 0, 0])
    # The trainable weights come first.
    model = from_tensorflow(write_keras_2(tmp_path / "old.model", config, {"inner": [KERNEL.T, KERNEL]}))

    def nested(x):
        return np.clip(x @ KERNEL @ KERNEL.T * 0.2 + 0.5, 0, 1)

    assert_same(run_imported(model, X), [(1 - (nested(nested(X)) + X))[..., 1:] * 3])


def test_keras_2_passes_a_mask_through_recurrent_and_merging_layers(tmp_path):
    layers = [
        layer("Masking", "mask", [["x", 0, 0, {}]]),
        layer(
            "SimpleRNN", "rnn", [["mask", 0, 0, {}]], units=4, use_bias=False, return_sequences=True, time_major=False
        ),
        layer("Add", "sum", [["rnn", 0, 0, {}], ["x", 0, 0, {}]]),
        layer("GlobalAveragePooling1D", "mean", [["sum", 0, 0, {}]]),
    ]
    config = functional("masked", [None, 4], layers, ["mean", 0, 0])
    model = from_tensorflow(write_keras_2(tmp_path / "old.h5", config, {"rnn": [KERNEL, KERNEL]}))
    assert_same(run_imported(model, np.pad(X, [(0, 0), (0, 3), (0, 0)])), run_imported(model, X))


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (layer("Attend", "y", [["x", 0, 0, {}]]), "uses 'Attend'.*Load it yourself"),
        (layer("Lambda", "y", [["x", 0, 0, {}]]), "Lambda layer"),
        (layer("TFOpLambda", "y", ["x", 0, 0, {}], function="get_logger"), "uses 'tf.get_logger'"),
        (layer("LSTM", "y", [["x", 0, 0, {}]], units=2, time_major=True), "LSTM layer 'y'.*time_major"),
        (layer("Dense", "y", [["x", 0, 0, {}]], units=3), r"weights of shapes \[\(4, 4\)\]"),
    ],
)
def test_what_keras_3_cannot_build_is_named(entry, reason, tmp_path):
    path = write_keras_2(tmp_path / "old.h5", functional("model", [5, 4], [entry], ["y", 0, 0]), {"y": [KERNEL]})
    with pytest.raises(ModelFileError, match=reason):
        from_tensorflow(path)


def test_hdf5_files_of_keras_3(tmp_path):
    source = seeded(keras.Sequential([keras.Input((5, 4)), keras.layers.Dense(2, "hard_sigmoid")]))
    source.save(tmp_path / "model.h5")
    path = (tmp_path / "model.h5").rename(tmp_path / "MODEL.HDF5")
    assert_same(run_imported(from_tensorflow(path), X), [np.asarray(source(X))])
    source.save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(ModelFileError, match=r"no model.*load_weights"):
        from_tensorflow(tmp_path / "model.weights.h5")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ModelFileError, match="truncated") as refusal:
        from_tensorflow(path)
    assert not refusal.value.hint
