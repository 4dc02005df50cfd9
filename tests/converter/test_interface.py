"""Names, order, dtypes, layouts and sizes at a file's inputs and outputs, and the mapping back to the model."""

import gc
import os
import weakref

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper

import onnx2tf_converter
from converting import Graph, assert_converts, assert_same, normal, run_onnx, run_tflite
from onnx2tf_converter import ConversionError, _collector, convert
from onnx2tf_converter._origins import read_origins
from onnx2tf_converter._tflite import tables


def test_public_names():
    assert sorted(onnx2tf_converter.__all__) == [
        "Conversion",
        "ConversionError",
        "ModelFileError",
        "OptionError",
        "PASSES",
        "convert",
        "from_tensorflow",
        "optimize",
    ]


def test_outputs_that_are_inputs_constants_or_equal_keep_their_names_and_order():
    g = Graph()
    x, _unused = g.input(normal(2, 3)), g.input(normal(4))
    outputs = [g.Identity(g.Relu(x)), x, g.Identity(x), g.Identity(normal(2)), g.Relu(x), g.Shape(x)]
    interpreter = Interpreter(model_content=g.check(*outputs).tflite)
    assert [detail["name"] for detail in interpreter.get_output_details()] == outputs
    by_signature = interpreter.get_signature_runner("serving_default")(**g.feeds)
    assert_same([by_signature[name] for name in outputs], run_onnx(g.model(*outputs), g.feeds))


def test_layout_by_name_covers_rank_3():
    g = Graph()
    x = g.input(normal(2, 3, 3))
    y = g.Conv(x, normal(3, 3, 1))
    conversion = convert(g.model(y), io_layout={x: "channels_last", y: "channels_last"})
    got = run_tflite(conversion.tflite, {x: g.feeds[x].transpose(0, 2, 1)})
    assert_same(got, [run_onnx(g.model(y), g.feeds)[0].transpose(0, 2, 1)])
    assert "TRANSPOSE" not in conversion.operators


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16", "float32", "float64"]
)
def test_dtypes_are_kept(dtype):
    g = Graph()
    x = g.input((abs(normal(2, 3, 4, 5)) * 9).astype(dtype))
    notes = g.check(g.Concat(x, g.Tile(x, [1, 2, 1, 1]), axis=1), io_layout="channels_last").notes
    assert any("float64" in note for note in notes) == (dtype == "float64")


def test_float16_weights_stay_float16():
    g = Graph()
    weights = normal(200, 100).astype(np.float16)
    y = g.Mul(g.MatMul(g.input(normal(2, 200).astype(np.float16)), weights), np.float16(0.3))
    assert len(g.check(y, tolerance=2e-3).tflite) < 1.1 * weights.nbytes


def test_cast_to_float16_rounds():
    g = Graph()
    x = np.float32([1.0001, 2049, 1e5])
    y = g.Cast(g.Cast(g.input(x), to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    g.check(y, expected=[np.float32([1, 2048, np.inf])], tolerance=0)


def test_tied_and_repeated_weights_are_stored_once():
    g = Graph()
    table = g.constant(normal(300, 40))
    hidden = g.Add(g.Gather(table, g.input(np.int64([3, 7]))), g.Gather(normal(300, 40), g.input(np.int64([1, 2]))))
    logits = g.MatMul(g.Mul(hidden, normal(40)), g.Transpose(table))
    assert len(g.check(logits).tflite) < 1.2 * normal(300, 40).nbytes


@pytest.mark.parametrize("unknown", [-1, "?", None])
def test_unknown_sizes_are_independent_however_they_are_written_and_annotations_are_not_trusted(unknown):
    g = Graph()
    y = g.Relu(g.Flatten(g.Transpose(g.input(normal(2, 3, 5)), perm=[2, 1, 0]), axis=2))
    model = g.model(y)
    expected = run_onnx(model, g.feeds)
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x0", TensorProto.FLOAT, [unknown, 3, unknown]))
    model.graph.value_info[0].type.tensor_type.shape.dim[0].dim_value = 99
    tflite = assert_converts(model, g.feeds, expected=expected).tflite
    assert Interpreter(model_content=tflite).get_input_details()[0]["shape_signature"].tolist() == [-1, 3, -1]
    partly = convert(model, input_shapes={"x0": (2, 3, None)}).tflite
    assert Interpreter(model_content=partly).get_input_details()[0]["shape_signature"].tolist() == [2, 3, -1]


def test_input_without_a_rank_needs_a_shape():
    g = Graph()
    model = g.model(g.Relu(g.input(normal(2, 3))))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(ConversionError, match=r"no declared rank.*--shape"):
        convert(model)
    assert_converts(model, g.feeds, input_shapes={"x0": (2, 3)})


def test_every_recorded_tensor_is_its_onnx_value_in_the_recorded_layout():
    g = Graph()
    x = g.Mul(g.Conv(g.input(normal(1, 3, 3, 3)), normal(3, 3, 1, 1)), normal(3, 1, 1))
    rows = g.Reshape(g.Sigmoid(g.Relu(x)), [1, 3, 9])
    y = g.Tanh(g.Add(g.MatMul(g.Add(g.Transpose(rows, perm=[0, 2, 1]), normal(3)), normal(3, 3)), normal(3)))
    tflite = g.check(y, g.MatMul(g.Flatten(g.Tanh(g.Conv("x0", normal(4, 3, 1, 1)))), normal(36, 2))).tflite
    origins = read_origins(tflite)
    names = sorted({name for name, _ in origins.tensors.values()} - {"x0"})
    values = dict(zip(names, run_onnx(g.model(*names), g.feeds))) | g.feeds
    interpreter = Interpreter(model_content=tflite, experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, g.feeds["x0"])
    interpreter.invoke()
    assert len(names) >= 5
    for index, (name, perm) in origins.tensors.items():
        assert_same([interpreter.get_tensor(index)], [values[name].transpose(perm)])
    assert "conv0" in origins.operators


def test_a_remaining_transpose_is_recorded_as_the_models_own():
    g = Graph()
    heads = g.Transpose(g.Tanh(g.input(normal(2, 3, 4, 5))), perm=[0, 2, 1, 3])
    origins = read_origins(g.check(g.MatMul(heads, g.input(normal(2, 4, 5, 3)))).tflite)
    assert "transpose1" in origins.operators


def test_save_replaces_the_file_whole(tmp_path):
    g = Graph()
    conversion = g.check(g.Relu(g.input(normal(2))))
    (tmp_path / "model.tflite").write_bytes(b"old")
    conversion.save(tmp_path / "model.tflite")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [conversion.tflite]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_save_leaves_what_is_not_a_regular_file(tmp_path):
    g = Graph()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        g.check(g.Relu(g.input(normal(2)))).save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_tables_read_back_as_the_schemas_own(monkeypatch):
    def repacked(model):
        builder = flatbuffers.Builder()
        builder.Finish(schema.ModelT.InitFromPackedBuf(convert(model).tflite, 0).Pack(builder))
        return builder.Output()

    g = Graph()
    y = g.Tanh(g.Conv(g.input(normal(2, 3, 4, 5), dynamic=[0]), normal(2, 3, 3, 3)))
    model = g.model(y, g.ReduceSum(y, keepdims=0))
    model.graph.input[0].name = model.graph.node[0].input[0] = "größe"
    ours = repacked(model)
    monkeypatch.setattr(tables, "TensorEntry", schema.TensorT)
    monkeypatch.setattr(tables, "OperatorEntry", schema.OperatorT)
    assert repacked(model) == ours


def test_finished_graphs_are_freed_and_the_collector_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(_collector, "_SECONDS_BETWEEN", -1)
    g, before = Graph(), gc.get_threshold()
    x = g.input(normal(2, 3))
    convert(g.model(g.Relu(x)))
    garbage = Graph()
    garbage.cycle, watch = garbage, weakref.ref(garbage)
    gc.collect()  # It is now in the oldest generation, as a finished graph is.
    del garbage
    with pytest.raises(ConversionError):
        convert(g.model(g.Reshape(x, [5])))
    assert (watch(), gc.get_threshold()) == (None, before)
