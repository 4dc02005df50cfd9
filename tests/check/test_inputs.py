import numpy as np
import onnx
import pytest

from converting import Graph, normal
from onnx2tf_converter._samples.reader import SampleReader
from pytest_onnx2tf import UsageError, assert_parity, check_parity
from pytest_onnx2tf._inputs.generating import generate
from pytest_onnx2tf._inputs.sizes import shape_choices
from pytest_onnx2tf._source.converter_errors import as_usage_errors
from pytest_onnx2tf._source.model import Model
from tampering import Editable, foreign, net


def read_samples(given, specs):
    with as_usage_errors():
        return [sample.arrays for sample in SampleReader(given, specs)]


A, B = normal(1, 3, 4, 5), np.array([1, 2])


@pytest.fixture(scope="module")
def specs():
    g = Graph()
    return Model(g.model(g.Gather(g.input(A), g.input(B), axis=1))).inputs


def save_pb(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(array), path)


def test_every_form_of_inputs_gives_the_same_samples(specs, tmp_path):
    for folder in ("npz", "npy"):
        (tmp_path / folder).mkdir()
    np.savez(tmp_path / "npz/a.npz", x1=B, x0=A)
    np.savez(tmp_path / "npz/b.npz", A, B)
    np.save(tmp_path / "npy/x0.npy", A)
    np.save(tmp_path / "npy/x1.npy", B)
    for name, array in {"input_0": A, "input_1": B, "output_0": A}.items():
        for number in range(2):
            save_pb(tmp_path / f"case/test_data_set_{number}/{name}.pb", array)
    forms = [
        ({"x1": B, "x0": A}, 1),
        ({"x0": np.moveaxis(A, 1, -1), "x1": [1, 2]}, 1),
        ({"x0": tmp_path / "npy/x0.npy", "x1": B}, 1),
        ([A, B], 1),
        ([{"x0": A, "x1": B}] * 2, 2),
        (lambda: ({"x0": A, "x1": B} for _ in range(4)), 4),
        (lambda rng: [A, B], 3),
        (str(tmp_path / "npz/a.npz"), 1),
        *(
            (tmp_path / name, count)
            for name, count in [("npz", 2), ("npy", 1), ("case", 2), ("case/test_data_set_1", 1)]
        ),
    ]
    for given, count in forms:
        np.testing.assert_equal(read_samples(given, specs), [{"x0": A, "x1": B}] * count)


def test_files_of_a_single_input_are_samples_in_natural_order(tmp_path):
    for number in (10, 2):
        np.save(tmp_path / f"photo{number}.npy", np.full((1, 4, 6, 8), number, np.float32))
    assert [sample["x0"].max() for sample in read_samples(tmp_path, Model(net()).inputs)] == [2, 10]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"x0": A, "x_1": B}, "'x_1', which is not an input of the model. Did you mean 'x1'"),
        ({"x0": A}, "lacks the model's input 'x1'"),
        ({"x0": A[0, 0], "x1": B}, r"'x0' has shape \[4,5\], but the model takes \[1,3,4,5\]"),
        ({"x0": A.astype(np.uint8), "x1": B}, "'x0' has dtype uint8, but the model takes float32"),
        ({"x0": A, "x1": [0.5, 1]}, "'x1' has dtype float64"),
        (A, "holds 1 array.*takes 2"),
        ([], "no sample"),
        (3, "must be arrays by name"),
        ("no/such.npz", "do not exist"),
    ],
)
def test_bad_inputs_are_named(specs, given, complaint):
    with pytest.raises(UsageError, match=complaint):
        read_samples(given, specs)


def test_unreadable_files_are_named_and_pickles_are_never_loaded(specs, tmp_path):
    with pytest.raises(UsageError, match="holds no inputs"):
        read_samples(tmp_path, specs)
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    for name, content in {"empty.npy": b"", "cut.npz": b"PK\x03\x04", "noise.pb": b"\xff\xff"}.items():
        (tmp_path / name).write_bytes(content)
    for file in tmp_path.iterdir():
        with pytest.raises(UsageError, match=f"{file.name} cannot be read"):
            read_samples(file, specs)


def generated(proto, seed=0):
    model = Model(proto)
    return generate(model, next(shape_choices(model.inputs, {}))[0], seed, range(3), {})


def test_default_inputs_are_seeded_signed_and_varied():
    first, second, _ = (sample["x0"] for sample in generated(net()))
    assert first.min() < -1 < 1 < first.max()
    assert len(np.unique(second)) > 0.99 * second.size
    np.testing.assert_equal(generated(net()), generated(net()))
    assert not np.array_equal(generated(net(), seed=1)[0]["x0"], first)


INTEGERS = np.zeros((2, 64), np.int64)


@pytest.mark.parametrize(
    ("build", "low", "high"),
    [
        (lambda g, x: g.Gather(normal(1000, 2), g.Reshape(x, [-1])), 0, 999),
        (lambda g, x: g.Gather(g.Transpose(normal(3, 500)), g.Cast(x, to=onnx.TensorProto.INT32)), 0, 499),
        (lambda g, x: g.Gather(normal(50, 2), g.Add(x, 2)), -2, 47),
        (lambda g, x: g.Add(g.Gather(normal(50), x), g.Gather(normal(20), x)), 0, 19),
        (lambda g, x: g.OneHot(x, 7, [0.0, 1.0]), 0, 6),
        (lambda g, x: g.Equal(g.Unsqueeze(x, [-1]), np.arange(257)), 0, 256),
        (lambda g, x: g.Div(100, x), 1, 7),
        (lambda g, x: g.Cast(x, to=onnx.TensorProto.BOOL), 0, 1),
        (lambda g, x: g.Sub(1.0, g.Cast(x, to=onnx.TensorProto.FLOAT)), 0, 1),
        (lambda g, x: g.Neg(x), -8, 8),
    ],
)
def test_integers_cover_what_their_readers_allow(build, low, high):
    g = Graph()
    values = np.stack([sample["x0"] for sample in generated(g.model(build(g, g.input(INTEGERS))))])
    assert (values.min(), values.max()) == (low, high)
    assert len(np.unique(values)) >= min(high - low, 128)


def test_lengths_reach_the_sequence_and_no_further():
    g = Graph()
    data, lengths = g.input(normal(3, 9)), g.input(np.ones(3, np.int64))
    model = g.model(data, g.Less(g.Range(0, 9, 1), g.Unsqueeze(lengths, [1])))
    assert all(1 <= sample["x1"].min() <= sample["x1"].max() == 9 for sample in generated(model))


def test_an_embedding_table_with_one_row_left_is_caught():
    g = Graph()
    model = g.model(g.Gather(normal(3000, 4), g.input(np.zeros((1, 8), np.int64))))
    file = Editable.of(model)
    file.constant(file.operators("GATHER")[0], 0)[1:] = 0
    assert check_parity(model, tflite=file.bytes).culprit == "gather0"


@pytest.mark.parametrize("build", [lambda g, x: g.Log(x), lambda g, x: g.Sqrt(g.Mul(x, 2.0))])
def test_real_inputs_stay_in_their_domain(build):
    g, seen = Graph(), []
    assert_parity(g.model(build(g, g.input(normal(40)))), compare=lambda expected, actual: seen.append(expected))
    assert np.isfinite(seen).all()


def test_a_dynamic_model_is_run_at_two_sizes_or_at_those_given():
    model = net(dynamic=(0, 2, 3))
    assert assert_parity(model).input_shapes == ({"x0": (1, 4, 64, 96)}, {"x0": (2, 4, 64, 192)})
    shapes = [{"x0": (1, 4, 3, 5)}, {"x0": (3, 4, 7, 2)}]
    record = assert_parity(model, shapes=shapes, samples=2)
    assert (record.input_shapes, record.samples) == (tuple(shapes), 4)


def test_sizes_are_found_for_a_model_with_a_hidden_constraint():
    g = Graph()
    model = g.model(g.Add(g.input(normal(1, 2, 28, 28), dynamic=(2, 3)), normal(28, 28)))
    assert assert_parity(model, tflite=foreign(model)).input_shapes == ({"x0": (1, 2, 28, 28)},)
