"""Arrays as people save them, and folders from which nothing is dropped."""

import io
import zipfile

import numpy as np
import onnx
import pytest

from converting import Graph, normal
from onnx2tf_converter import OptionError, convert
from onnx2tf_converter._samples.declaration import Declaration
from onnx2tf_converter._samples.reader import SampleReader
from onnx2tf_converter._samples.stored import MAX_SAMPLE_BYTES, check_size
from pytest_onnx2tf import UsageError, check_parity
from tampering import unary

IMAGES = normal(2, 3, 4, 5)
BATCHES = [IMAGES[:1], IMAGES[1:]]


def declared(dtype="float32", **dims):
    return {name: Declaration(name, np.dtype(dtype), sizes) for name, sizes in dims.items()}


def read(given, inputs=None, **options):
    return [sample.arrays for sample in SampleReader(given, inputs or declared(x=(1, 3, 4, 5)), **options)]


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.save(file, np.asarray(array))


def save_pb(path, array, name=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(array), name), path)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize(
    ("array", "samples"),
    [
        (IMAGES, BATCHES),
        (IMAGES[:, None], BATCHES),
        (IMAGES[0], BATCHES[:1]),
        (np.moveaxis(IMAGES, 1, -1), BATCHES),
        (np.moveaxis(IMAGES[0], 0, -1), BATCHES[:1]),
        (IMAGES.astype(np.float64), BATCHES),
        (IMAGES.astype(">f4"), BATCHES),
        (np.asfortranarray(IMAGES), BATCHES),
    ],
    ids=["joined", "stacked", "no batch", "channels last", "one photo", "float64", "big-endian", "fortran"],
)
def test_a_saved_array_gives_the_same_samples_as_a_clean_one(tmp_path, suffix, array, samples):
    path = tmp_path / f"saved{suffix}"
    np.save(path, array) if suffix == ".npy" else np.savez_compressed(path, x=array, label=3, names=[{}])
    found = [sample["x"] for sample in read(path)]
    np.testing.assert_equal(found, samples)
    assert all(array.dtype == np.dtype("float32") and array.flags.c_contiguous for array in found)


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.int32([1, 2]), "int64"),
        (np.int64([1, 2]), "int8"),
        (np.float64([1, 0]), "bool"),
        (np.int64([1, 0]), "float32"),
    ],
)
def test_another_dtype_is_taken_if_nothing_is_lost(array, dtype):
    (sample,) = read(array, declared(dtype, x=(2,)))
    assert (sample["x"].dtype, sample["x"].tolist()) == (dtype, array.tolist())


@pytest.mark.parametrize(
    ("array", "dtype", "why"),
    [
        (np.int64([1, 300]), "int8", "cannot hold its value 300"),
        (np.int64([1, -1]), "uint8", "cannot hold its value -1"),
        (np.float64([1, 1e300]), "float32", r"cannot hold its value 1e\+300"),
        (np.float32([1, 0.5]), "int64", "cannot hold its value 0.5"),
        (np.int64([0, 2]), "bool", "cannot hold its value 2"),
        (np.uint8([0, 255]), "float32", "expects scaled"),
        (np.array(["a", "b"]), "float32", "has dtype str"),
    ],
)
def test_a_cast_that_loses_something_or_is_ambiguous_says_why(array, dtype, why):
    with pytest.raises(OptionError, match=why):
        read(array, declared(dtype, x=(2,)))


def test_stacks_of_several_inputs_are_split_together():
    inputs = declared(x=(1, 3, 4, 5), mask=(1, 2), rate=())
    samples = read({"x": IMAGES, "mask": [[1, 0], [0, 1]], "rate": 8.0}, inputs)
    assert [(sample["mask"].tolist(), sample["rate"].item()) for sample in samples] == [([[1, 0]], 8), ([[0, 1]], 8)]
    with pytest.raises(OptionError, match="2 of 'x', 1 of 'mask'"):
        read({"x": IMAGES, "mask": [[1, 0]], "rate": 8.0}, inputs)


def test_every_sample_of_a_folder_is_read(tmp_path):
    for number, name in enumerate(["a.npy", "b.NPY", "cat/2.npy", "cat/10.npy", "dog/deep/0.npy"]):
        save(tmp_path / name, [float(number)])
    save(tmp_path / ".ipynb_checkpoints/a.npy", [9.0])
    assert [sample["x"].item() for sample in read(tmp_path, declared(x=(1,)))] == [0, 1, 2, 3, 4]
    assert [sample["x"].item() for sample in read(tmp_path / "cat/*.npy", declared(x=(1,)))] == [2, 3]
    assert len(read([tmp_path / "cat", tmp_path / "dog"], declared(x=(1,)))) == 3
    (tmp_path / "cat/3.npy").symlink_to("not pulled")
    with pytest.raises(OptionError, match=r"3\.npy cannot be read"):
        read(tmp_path, declared(x=(1,)))


def test_what_is_not_read_is_named(tmp_path):
    model, _ = unary("Relu", normal(1, 4))
    np.savez(tmp_path / "a.npz", x0=normal(1, 4), label=1)
    (tmp_path / "photo.jpg").touch()
    (tmp_path / "README.md").touch()
    record = check_parity(model, inputs=tmp_path)
    assert [warning.rpartition(": ")[2] for warning in record.warnings] == ["photo.jpg."]
    assert "The inputs also hold 'label', which the model does not take." in record.notes


@pytest.mark.parametrize(
    ("names", "inner"),
    [(("a", "b"), ("b", "a")), (("input_2", "input_1"), ("", "")), (("input_1", "input_2"), ("input_2", "input_1"))],
)
def test_the_names_inside_pb_files_outrank_their_numbers(tmp_path, names, inner):
    for number, name in enumerate(inner):
        save_pb(tmp_path / f"input_{number}.pb", [number], name)
    (sample,) = read(tmp_path, declared(**dict.fromkeys(names, (1,))))
    assert [sample[name].item() for name in (inner if inner[0] else names)] == [0, 1]


def damaged_archives():
    stream = io.BytesIO()
    np.savez_compressed(stream, x=IMAGES)
    whole = stream.getvalue()
    yield from (whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :] for at in range(0, len(whole), 3))
    yield from (whole[:at] for at in range(0, len(whole), 40))


def test_a_damaged_archive_is_read_rightly_or_named(tmp_path):
    refused = 0
    for content in damaged_archives():
        (tmp_path / "bad.npz").write_bytes(content)
        try:
            np.testing.assert_equal([sample["x"] for sample in read(tmp_path / "bad.npz")], BATCHES)
        except OptionError as error:
            assert "bad.npz" in str(error)  # noqa: PT017  (either outcome is right)
            refused += 1
    assert refused > 150


def test_a_sample_past_the_limit_is_refused_before_it_is_allocated(tmp_path):
    check_size(MAX_SAMPLE_BYTES, "it", "")
    with pytest.raises(OptionError, match="the limit for one sample is 1 GiB"):
        check_size(2**30 + 1, "it", "")
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (1, 2**40)})
    with pytest.raises(OptionError, match=r"huge\.npz would take 4096.0 GiB"):
        read(tmp_path / "huge.npz", declared(x=(1, None)))
    model, _ = unary("Relu", normal(1, 1))
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[1].dim_value = 2**29
    with pytest.raises(UsageError, match=r"a sample for the model 'test' would take 2\.0 GiB"):
        check_parity(model)


def test_a_function_that_raises_is_a_bad_argument():
    def failing_later():
        yield from [normal(1, 4)] * 5
        raise KeyError("no more")

    with pytest.raises(UsageError, match="inputs could not be read: KeyError: 'no more'"):
        check_parity(unary("Relu", normal(1, 4))[0], inputs=failing_later)


@pytest.mark.parametrize("criterion", [{}, {"atol": 1.0}])
@pytest.mark.parametrize("sample", [np.zeros((0, 4), np.float32), np.full((1, 4), np.nan, np.float32)])
def test_a_check_that_compared_no_number_does_not_pass(sample, criterion):
    g = Graph()
    model = g.model(g.Mul(g.input(normal(1, 4), dynamic=[0]), 2.0))
    record = check_parity(model, inputs=sample, **criterion)
    assert (record.outcome, record.message[:22]) == ("inconclusive", "No number was compared")
    assert check_parity(model, inputs=[sample, normal(1, 4)], **criterion).passed


def test_a_model_that_declares_an_empty_output_passes_on_its_shape():
    g = Graph()
    assert check_parity(g.model(g.Slice(g.input(normal(3, 4)), [9], [9], [1]))).passed


def test_one_wrong_sample_among_many_is_found_and_named(tmp_path):
    model, _ = unary("Relu", normal(1, 4))
    for number in range(200):
        save(tmp_path / f"{number}.npy", np.float32([[1, 2, 3, -4 if number == 150 else 4]]))
    record = check_parity(model, tflite=convert(unary("Abs", normal(1, 4))[0]).tflite, inputs=tmp_path)
    assert (record.outcome, record.samples, record.failed_samples) == ("mismatch", 200, 1)
    assert (record.outputs[0].sample, record.outputs[0].sample_name) == (150, str(tmp_path / "150.npy"))
    assert f"1 of 200 samples fail; the worst samples:\n    {tmp_path / '150.npy'}: 1 of 4" in str(record)


def test_samples_are_compared_as_they_come():
    model, _ = unary("Relu", normal(1, 50_000))
    made, ahead = [], []

    def samples():
        for number in range(60):
            made.append(number)
            yield normal(1, 50_000)

    record = check_parity(model, inputs=samples, compare=lambda *_: ahead.append(len(made) - len(ahead)))
    assert (record.passed, record.samples) == (True, 60)
    assert max(ahead) < 10
