"""Files as they go wrong, and the limits that keep a small file harmless."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from converting import Graph, assert_same, normal, run_onnx, run_tflite
from onnx2tf_converter import ConversionError, ModelFileError, OptionError, convert, optimize
from onnx2tf_converter._tflite import flatbuffer


@pytest.fixture
def dense():
    g = Graph()
    return g.model(g.MatMul(g.input(normal(2, 40), dynamic=[0]), normal(40, 30))), g.feeds


def save_external(model, path):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="weights.bin")
    return path


@pytest.mark.parametrize("load", [convert, optimize])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda model: None, "does not exist"),
        (lambda model: b"", "is empty"),
        (lambda model: model.SerializeToString()[:300], "truncated"),
        (lambda model: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (lambda model: convert(model).tflite, "a TFLite file"),
        (lambda model: b"PK\x03\x04" + bytes(40), "zip archive"),
        (lambda model: b"\x89HDF\r\n\x1a\n" + bytes(40), "an HDF5 file"),
        (lambda model: (20).to_bytes(8, "little") + b'{"w":{"dtype":"F32"}', "safetensors"),
        (lambda model: pickle.dumps({"weight": [1.0]}), "a pickle"),
        (lambda model: onnx.printer.to_text(model).encode(), "text syntax"),
        (lambda model: str(model).encode(), "text format"),
        (lambda model: b"\n\x1d\n\x01x\x12\x0bPlaceholder*\x0b\n\x05dtype\x12\x020\x01", "a TensorFlow graph"),
    ],
)
def test_unreadable_file_names_the_cause(tmp_path, dense, content, cause, load):
    path = tmp_path / "model.onnx"
    if (data := content(dense[0])) is not None:
        path.write_bytes(data)
    with pytest.raises(ModelFileError, match=cause) as caught:
        load(path)
    assert str(path) in str(caught.value)


def test_every_kind_of_source_gives_the_same_bytes_and_is_left_alone(tmp_path, dense):
    model, _ = dense
    before = model.SerializeToString()
    (tmp_path / "plain.onnx").write_bytes(before)
    external = save_external(model, tmp_path / "external.onnx")
    files = {convert(source).tflite for source in (model, before, tmp_path / "plain.onnx", str(external))}
    assert len(files) == 1
    assert model.SerializeToString() == before == (tmp_path / "plain.onnx").read_bytes()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.unlink(), "is missing"),
        (lambda file: file.write_bytes(bytes(100)), "is truncated"),
        (lambda file: file.write_bytes(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
    ],
)
def test_damaged_external_data(tmp_path, dense, damage, cause):
    path = save_external(dense[0], tmp_path / "model.onnx")
    damage(tmp_path / "weights.bin")
    with pytest.raises(ModelFileError, match=f"'weights.bin' of tensor 'c0' .*{cause}"):
        convert(path)


@pytest.mark.parametrize("route", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, dense, route):
    model = onnx.load(save_external(dense[0], tmp_path / "model.onnx"), load_external_data=False)
    (inner := tmp_path / "inner").mkdir()
    (inner / "link.bin").symlink_to(tmp_path / "weights.bin")
    locations = {"relative": "../weights.bin", "absolute": str(tmp_path / "weights.bin"), "link": "link.bin"}
    model.graph.initializer[0].external_data[0].value = locations[route]
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelFileError, match="outside the model's folder"):
        convert(inner / "model.onnx")


def test_model_and_data_linked_from_a_cache(tmp_path, dense):
    (blobs := tmp_path / "blobs").mkdir()
    save_external(dense[0], blobs / "model.onnx")
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to(blobs / name)
    assert convert(snapshot / "model.onnx").tflite == convert(dense[0]).tflite


def test_weights_past_the_flatbuffer_limit_follow_the_tables(monkeypatch, dense):
    model, feeds = dense
    inside = convert(model).tflite
    monkeypatch.setattr(flatbuffer, "_MAX_FLATBUFFER_BYTES", 100)
    outside = convert(model).tflite
    assert outside != inside
    assert_same(run_tflite(outside, feeds), run_onnx(model, feeds))


def test_all_unsupported_operators_are_listed():
    g = Graph()
    x = g.input(normal(2))
    nodes = [
        helper.make_node("First", [x], ["a"], "one", domain="shop"),
        helper.make_node("First", ["a"], ["b"], "two", domain="shop"),
        helper.make_node("Last", ["b"], ["y"], "three"),
        helper.make_node("Unread", [x], ["unread"], domain="shop"),
    ]
    model = helper.make_model(helper.make_graph(nodes, "g", g.inputs, [helper.make_empty_tensor_value_info("y")]))
    with pytest.raises(ConversionError) as caught:
        convert(model)
    assert "shop.First (node 'one' and 1 more), Last (node 'three')." in str(caught.value)
    assert "Unread" not in str(caught.value)


def test_refusal_names_node_operator_and_next_step_and_survives_pickling():
    g = Graph()
    model = g.model(g.ReduceSum(g.input(normal(2, 3)), g.input(np.int64([1]))))
    with pytest.raises(ConversionError) as caught:
        convert(model)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.node, error.op_type) == ("reducesum0", "ReduceSum")
    assert str(error).startswith("node 'reducesum0' (ReduceSum, opset 21): its axes must be constant. The values")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"io_layout": "channel_last"}, "Did you mean 'channels_last'"),
        ({"io_layout": {"x1": "onnx"}}, "'x1', which is no input or output"),
        ({"io_layout": {"x0": "channels_last"}}, "needs rank 3"),
        ({"input_shapes": {"x": (1, 40)}}, "Did you mean 'x0'"),
        ({"input_shapes": {"x0": (1, 41)}}, r"which is \[\?, 40\]"),
        ({"input_shapes": {"x0": "1,40"}}, "sequence of sizes"),
        ({"disable": ["layuot"]}, "Did you mean 'layout'"),
        ({"avoid": ["GELUU"]}, "Did you mean 'GELU'"),
        ({"max_rank": 3}, "4 or more"),
        ({"preset": "npu"}, "no preset"),
    ],
)
def test_bad_option(dense, options, message):
    with pytest.raises(OptionError, match=message):
        convert(dense[0], **options)


def test_nodes_out_of_order_are_sorted_and_a_cycle_is_refused():
    g = Graph()
    model = g.model(g.Neg(g.Exp(g.input(normal(3)))))
    expected = run_onnx(model, g.feeds)
    model.graph.node.reverse()
    assert_same(run_tflite(convert(model).tflite, g.feeds), expected)
    model.graph.node[1].input[0] = model.graph.node[0].output[0]
    with pytest.raises(ConversionError, match="depends on itself"):
        convert(model)


def test_huge_tensor_is_refused_and_a_large_one_is_left_to_run_time():
    g = Graph()
    x = g.input(normal(1))
    with pytest.raises(ConversionError, match="past the limit"):
        convert(g.model(g.Add(x, g.ConstantOfShape([10**6, 10**6]))))
    assert len(convert(g.model(g.Add(x, g.ConstantOfShape([10**4, 10**4])))).tflite) < 4096


def test_constants_that_keep_growing_hit_the_folding_limit():
    g = Graph()
    block = grown = g.ConstantOfShape([8000])
    for _ in range(300):
        grown = g.Concat(grown, block, axis=0)
    with pytest.raises(ConversionError, match="limit of 512 MB"):
        convert(g.model(g.Add(g.input(normal(1)), grown)))


def function_model(body, **attributes):
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    function = helper.make_function("local", "F", ["a"], ["b"], body, imports, attributes=["slope"])
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [5]) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node("F", ["x"], ["y"], "call", domain="local", **attributes)], "g", [x], [y]
    )
    return helper.make_model(graph, opset_imports=imports, functions=[function])


def test_local_function_takes_its_callers_attributes():
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    x = normal(5)
    assert_same(run_tflite(convert(function_model([leaky], slope=0.25)).tflite, {"x": x}), [np.maximum(x, x / 4)])


def test_function_that_calls_itself_hits_the_nesting_limit():
    with pytest.raises(ConversionError, match=r"node 'call' .* nest more than 32 deep"):
        convert(function_model([helper.make_node("F", ["a"], ["b"], domain="local")]))


@pytest.mark.parametrize(("depth", "calls", "reason"), [(2000, 1, "nest more than 32"), (30, 2, "500,000 nodes")])
def test_chain_of_functions_is_refused_before_it_is_inlined(depth, calls, reason):
    model = function_model([helper.make_node("F0", ["a"], ["b"], domain="local")])
    for level in range(depth):
        body = [helper.make_node(f"F{level + 1}", [f"v{at}"], [f"v{at + 1}"], domain="local") for at in range(calls)]
        model.functions.append(helper.make_function("local", f"F{level}", ["v0"], [f"v{calls}"], body, []))
    with pytest.raises(ConversionError, match=f"node 'call' .* {reason}"):
        convert(model)
