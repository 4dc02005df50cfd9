"""A function, an earlier file or stored outputs in the place of the model's own reference."""

import numpy as np
import onnx
import pytest

from converting import Graph, normal, run_onnx
from onnx2tf_converter import convert
from pytest_onnx2tf import UsageError, check_parity
from tampering import Editable, foreign, net

X = normal(1, 4)


def scaled(factor):
    g = Graph()
    return g.model(g.Mul(g.input(X), factor))


class NeedsDetaching:
    def __init__(self, array):
        self.detach = lambda: array

    def __array__(self, *args, **kwargs):
        raise RuntimeError("it requires grad")


@pytest.mark.parametrize(
    "wrap",
    [lambda y: {"mul0_0": y, "more": 1}, lambda y: [y], lambda y: y, lambda y: y[0], np.ndarray.tolist, NeedsDetaching],
)
def test_a_function_is_believed_over_the_model(wrap):
    def tripled(inputs):
        return wrap(3 * inputs["x0"])

    record = check_parity(scaled(2.0), tflite=convert(scaled(3.0)).tflite, reference=tripled, samples=5)
    assert (record.passed, record.reference, record.samples) == (True, "tripled", 5)
    assert check_parity(scaled(2.0), reference=tripled).outcome == "mismatch"


@pytest.mark.parametrize(
    ("reference", "complaint"),
    [
        (lambda inputs: inputs["y"], "reference failed on generated inputs: KeyError"),
        (lambda inputs: [X, X], "returned 2 value"),
        (lambda inputs: {"y": X}, "no output 'mul0_0'"),
        (lambda inputs: None, "no output 'mul0_0'"),
        (lambda inputs: "done", "not numbers"),
        ("stored", "needs inputs"),
        ("absent.tflite", "does not exist"),
        ("absent.module:f", "needs a module 'absent'"),
    ],
)
def test_a_reference_that_gives_no_outputs_is_a_bad_argument(reference, complaint):
    with pytest.raises(UsageError, match=complaint):
        check_parity(scaled(2.0), reference=reference)


@pytest.mark.parametrize("layout", ["onnx", "channels_last"])
def test_an_earlier_file_is_the_reference_in_its_own_layout(tmp_path, layout):
    (tmp_path / "same.tflite").write_bytes(foreign(net(), io_layout=layout))
    assert check_parity(net(), reference=tmp_path / "same.tflite").passed
    other = Editable.of(net(), io_layout=layout).scale_weights(1).bytes
    assert check_parity(net(), reference=other, io_layout="onnx").outcome == "mismatch"
    assert check_parity(net(), reference=other, tflite=other).passed


def test_an_earlier_file_keeps_its_own_precision_and_layout():
    assert check_parity(net(), reference=convert(net(), quantize="dynamic_int8").tflite).passed
    assert check_parity(net(), reference=foreign(net(), io_layout="onnx"), io_layout="channels_last").passed


def test_an_earlier_file_of_another_model_is_no_reference():
    record = check_parity(net(), reference=convert(scaled(2.0)).tflite)
    assert (record.outcome, "cannot be the reference" in record.message) == ("inconclusive", True)


@pytest.mark.parametrize("form", ["pb", "npy", "npz"])
def test_stored_outputs_are_the_reference(tmp_path, form):
    (y,) = run_onnx(scaled(3.0), {"x0": X})
    if form == "pb":
        (tmp_path / "test_data_set_0").mkdir()
        for name, array in {"input_0": X, "output_0": y}.items():
            onnx.save_tensor(onnx.numpy_helper.from_array(array), tmp_path / f"test_data_set_0/{name}.pb")
    elif form == "npy":
        np.save(tmp_path / "x0.npy", X)
        np.save(tmp_path / "mul0_0.npy", y)
    else:
        np.savez(tmp_path / "stack.npz", x0=np.concatenate([X, -X]), mul0_0=np.concatenate([y, -y]))
    assert check_parity(scaled(3.0), inputs=tmp_path, reference="stored").passed
    assert check_parity(scaled(2.0), inputs=tmp_path, reference="stored").outcome == "mismatch"
    assert check_parity(scaled(2.0), inputs=tmp_path).passed


def test_a_sample_without_stored_outputs_is_named(tmp_path):
    np.save(tmp_path / "photo.npy", X)
    with pytest.raises(UsageError, match=r"photo\.npy has no stored output 'mul0_0'"):
        check_parity(scaled(2.0), inputs=tmp_path, reference="stored")


def test_a_named_input_file_has_its_stored_output_beside_it(tmp_path):
    np.save(tmp_path / "x0.npy", X)
    np.save(tmp_path / "mul0_0.npy", 3 * X)
    assert check_parity(scaled(2.0), inputs=tmp_path / "x0.npy", reference="stored").outcome == "mismatch"
