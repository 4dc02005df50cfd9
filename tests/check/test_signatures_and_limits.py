import copy

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from converting import Graph, normal
from pytest_onnx2tf import UsageError, assert_parity, check_parity
from tampering import Editable, foreign, net, unary

TANH, _ = unary("Tanh", normal(2, 4))
SIN, _ = unary("Sin", normal(2, 4))


def with_signatures(**models):
    """One file with a subgraph for each of these models of one operator."""
    files = [Editable.of(model).foreign() for model in models.values()]
    whole = copy.deepcopy(files[0])
    whole.model.subgraphs, whole.model.signatureDefs, whole.model.operatorCodes = [], [], []
    for index, (name, file) in enumerate(zip(models, files)):
        (signature,), (operator,) = file.model.signatureDefs, file.graph.operators
        signature.signatureKey, signature.subgraphIndex, operator.opcodeIndex = name, index, index
        whole.model.subgraphs.append(file.graph)
        whole.model.signatureDefs.append(signature)
        whole.model.operatorCodes += file.model.operatorCodes
    return whole.bytes


@pytest.mark.parametrize("runtime", ["xnnpack", "builtin"])
def test_the_default_signature_is_run_wherever_it_is_and_the_others_are_named(runtime):
    file = with_signatures(decode=SIN, serving_default=TANH)
    record = assert_parity(TANH, tflite=file, runtime=runtime)
    assert "'decode'" in record.warnings[0]
    assert record.facts.size == len(file)
    assert check_parity(SIN, tflite=file, runtime=runtime).outcome == "mismatch"


def test_another_signature_is_run_by_name():
    file = with_signatures(serving_default=TANH, decode=SIN)
    record = assert_parity(SIN, tflite=file, signature="decode")
    assert (record.warnings, record.facts.outputs[0].name) == ((), "sin0_0")
    assert "'serving_default'" in str(record)
    assert check_parity(TANH, tflite=file, signature="decode").outcome == "mismatch"
    with pytest.raises(UsageError, match="Did you mean 'decode'"):
        check_parity(SIN, tflite=file, signature="decoder")


def test_without_a_default_signature_the_names_decide_or_the_user_must():
    assert_parity(SIN, tflite=with_signatures(encode=TANH, decode=SIN))
    assert assert_parity(SIN, tflite=with_signatures(only=SIN)).warnings == ()
    with pytest.raises(UsageError, match=r"'one', 'other'.*signature="):
        check_parity(SIN, tflite=with_signatures(one=SIN, other=SIN))


def recurrent():
    """A file whose RNN operator keeps its state in a variable, and the model of its first step."""
    g = Graph()
    weights = normal(4, 4)
    model = g.model(g.Tanh(g.Gemm(g.input(normal(1, 4)), weights, normal(4), transB=1)))
    file = Editable.of(model).foreign()
    dense = file.operators("FULLY_CONNECTED")[0]
    file.graph.tensors.append(schema.TensorT([1, 4], schema.TensorType.FLOAT32, 0, "state", isVariable=True))
    x, matrix, bias = dense.inputs
    dense.inputs, dense.outputs = [x, matrix, matrix, bias, len(file.graph.tensors) - 1], file.graph.outputs
    dense.builtinOptionsType = schema.BuiltinOptions.RNNOptions
    dense.builtinOptions = schema.RNNOptionsT(schema.ActivationFunctionType.TANH)
    code = file.model.operatorCodes[dense.opcodeIndex]
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.RNN
    code.version, file.graph.operators = 1, [dense]
    return model, file.bytes


def test_a_files_state_is_reset_for_each_sample_and_mentioned():
    model, file = recurrent()
    assert "has state" in assert_parity(model, tflite=file, samples=5).warnings[0]


def test_with_feedback_a_files_variables_carry_on_in_the_place_of_the_models_state():
    g = Graph()
    x, state = g.input(normal(1, 4)), g.input(normal(1, 4))
    total = g.Add(g.Gemm(x, normal(4, 4), normal(4), transB=1), g.Gemm(state, normal(4, 4), transB=1))
    y, wrong = g.Tanh(total), g.Sigmoid(total)
    g.nodes[-2].output[0] = y = "tanh1_0"  # As in the file.
    steps, (_, file) = [{x: normal(1, 4, seed=step)} for step in range(5)], recurrent()
    next_state = g.Identity(y)
    record = assert_parity(g.model(y, next_state), tflite=file, inputs=steps, feedback={next_state: state})
    assert "carry on" in str(record)
    record = check_parity(g.model(y, wrong), tflite=file, inputs=steps, feedback={wrong: state})
    assert (record.outcome, record.first_failing_step) == ("mismatch", 1)
    options = {"tflite": file, "inputs": steps, "feedback": {next_state: state}}
    assert check_parity(g.model(y, next_state), metric=lambda *_: 0, min_metric=1, **options).outcome == "mismatch"


def test_a_size_that_the_file_fixes_is_pointed_out_unless_it_was_asked_for():
    model, shapes = net(dynamic=(0, 2)), {"x0": (1, 4, -1, 8)}
    file = foreign(model, input_shapes=shapes, io_layout="channels_last")
    (warning,) = assert_parity(model, tflite=file).warnings
    assert "'x0'" in warning
    assert "axis 0 at 1" in warning
    assert "axis 2" not in warning
    assert assert_parity(model, input_shapes={"x0": (1, 4, 6, 8)}).warnings == ()


def through(kind, ending=lambda g, x: g.Add(x, 1)):
    g = Graph()
    x = g.input(np.ones(8, np.int64))
    if kind is not None:
        x = g.Cast(g.Neg(g.Cast(x, to=kind)), to=onnx.TensorProto.INT64)
    return g.model(ending(g, x if kind else g.Neg(x)))


@pytest.mark.parametrize(("kind", "name"), [(onnx.TensorProto.FLOAT, "float32"), (onnx.TensorProto.INT32, "int32")])
def test_integers_that_go_through_a_narrower_type_are_pointed_out(kind, name):
    record = check_parity(through(None), tflite=foreign(through(kind)))
    assert any(f"'x0' in {name}" in warning for warning in record.warnings)
    assert assert_parity(through(kind)).warnings == ()


def test_an_index_may_be_narrowed():
    g = Graph()
    model = g.model(g.Gather(normal(9, 2), g.input(np.ones(8, np.int64))))
    other = Graph()
    narrowed = other.Add(other.Cast(other.input(np.ones(8, np.int64)), to=onnx.TensorProto.INT32), np.int32(0))
    assert assert_parity(model, tflite=foreign(other.model(other.Gather(normal(9, 2), narrowed)))).warnings == ()
