"""Criteria over all samples: agreement, labels and a metric, on files that `preprocess` reads."""

import hashlib

import numpy as np
import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import Record, UsageError, check_parity

CLASSES = [0, 0, 0, 0, 0, 0, 1, 1, 1, 2]
SAMPLES = [np.eye(3, dtype=np.float32)[[label]] + 0.1 for label in CLASSES]


def classifier(weights=(1, 1, 1), argmax=False):
    g = Graph()
    logits = g.Mul(g.input(normal(1, 3), dynamic=[0]), np.float32(weights))
    return g.model(g.ArgMax(logits, axis=1) if argmax else logits)


MODEL = classifier()
BLIND_TO_CLASS_2 = convert(classifier((1.1, 1, 0.01))).tflite


def check(**options):
    return check_parity(MODEL, **{"tflite": BLIND_TO_CLASS_2, "inputs": SAMPLES, **options})


@pytest.fixture
def photos(tmp_path):
    for number, (label, sample) in enumerate(zip(CLASSES, SAMPLES)):
        path = tmp_path / "photos" / ["ant", "bee", "cat"][label] / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, sample)
    return {"inputs": tmp_path / "photos", "preprocess": np.loadtxt}


@pytest.mark.parametrize("inputs", [SAMPLES, np.concatenate(SAMPLES)], ids=["batches of 1", "one batch"])
def test_agreement_counts_over_all_samples(inputs):
    assert check(inputs=inputs, min_agreement=0.9).passed
    record = check(inputs=inputs, min_agreement=0.91)
    assert (record.outcome, record.agreement) == ("mismatch", 0.9)
    assert "the top 1 differ in 1 of 10 rows: an agreement of 90.0%, below 91%" in str(record)


def test_the_agreement_of_whole_numbers_counts_over_all_samples_too():
    options = {"tflite": convert(classifier((1, 1, 0.01), argmax=True)).tflite, "inputs": SAMPLES}
    verdicts = [check_parity(classifier(argmax=True), min_agreement=least, **options).passed for least in (0.9, 0.91)]
    assert verdicts == [True, False]


def test_a_criterion_for_single_samples_holds_beside_the_agreement():
    assert not check(min_agreement=0.9, atol=0.5).passed
    assert not check(min_agreement=0.9, tflite=convert(classifier((1, 1, np.nan))).tflite).passed


def test_labels_allow_the_given_drop_and_no_more():
    record = check(labels=CLASSES, max_accuracy_drop=0.1)
    assert (record.passed, record.accuracy, record.reference_accuracy, record.agreement) == (True, 0.9, 1.0, 0.9)
    assert Record.from_dict(record.to_dict()) == record
    assert check(labels=CLASSES, max_accuracy_drop=0.09).outcome == "mismatch"
    assert check(labels=CLASSES).outcome == "mismatch"
    assert check(labels=np.array([*CLASSES[:-1], 1]), inputs=np.concatenate(SAMPLES)).passed


def test_labels_that_the_reference_never_meets_prove_nothing():
    record = check(labels=[(label + 2) % 3 for label in CLASSES])
    assert (record.outcome, "The reference's own accuracy is 0.0%" in record.message) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"labels": CLASSES[:-1]}, r"none is left for inputs\[9\]"),
        ({"labels": [*CLASSES, 0]}, "has 11 labels, and the samples need 10"),
        ({"labels": [label + 1 for label in CLASSES]}, "the class 3, but classes count from 0 to 2"),
        ({"labels": ["ant"] * 9 + ["cat"]}, "2 class names.*the model has 3 classes"),
        ({"labels": {0: 1}}, "0 is no file's name"),
        ({"labels": np.array(0)}, "has 1 label, and none is left"),
        ({"inputs": ""}, "inputs is empty"),
        ({"inputs": iter(())}, "can be read only once"),
        ({"labels": "subfolders"}, "need inputs to be a folder"),
        ({"labels": CLASSES, "inputs": None}, "labels needs inputs"),
        ({"max_accuracy_drop": 0.1}, "max_accuracy_drop needs labels"),
        ({"min_metric": 0.1}, "min_metric needs metric"),
        ({"metric": lambda *_: None, "min_metric": 0}, r"must return a number, but on inputs\[0\]"),
        ({"metric": lambda *_: 1 / 0, "min_metric": 0}, r"metric failed on inputs\[0\]: ZeroDivisionError"),
        ({"preprocess": np.loadtxt, "inputs": None}, "preprocess needs inputs"),
    ],
)
def test_a_data_set_that_does_not_add_up_is_refused(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        check(**options)


def test_a_failure_names_the_files_of_a_labelled_folder(photos):
    record = check(labels="subfolders", **photos)
    assert (record.outcome, record.accuracy, record.outputs[0].sample) == ("mismatch", 0.9, 9)
    assert f"{photos['inputs'] / 'cat/9.txt'}: the file gives class 0, and the label and the reference 2" in str(record)
    assert check(labels="subfolders", preprocess="numpy:loadtxt", inputs=photos["inputs"] / "*/[0-8].txt").passed


def test_a_file_that_cannot_be_preprocessed_is_named(photos):
    (photos["inputs"] / "cat/notes.txt").write_text("a cat")
    with pytest.raises(UsageError, match=r"preprocess cannot read .*cat.notes\.txt: ValueError"):
        check(**photos)


ROWS = [(f"{number}.txt", label) for number, label in enumerate(CLASSES)][::-1]
NAMES = ["ant", "bee", "cat"]


def table(form, header="", end="\n"):
    return header + "".join(form.format(file=f, stem=f[:-4], label=n, name=NAMES[n]) + end for f, n in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        table("{file},{label}"),
        table("{file},{label}", "\ufefffile,label\r\n", "\r\n"),
        table("{file};{label},0;;", "sep=;\nLabels, December;;;\n;;;\nDatei;Klasse;;\n") + ";;;\n",
        table("{label}.0\t{stem}", "Label\tid\n"),
        table('"{name}\\{file}", {name}', "path, class\n"),
        table("{stem},{file},{name},{label}", ",image,class,class_id\n"),
        "\n".join(f"{label:.18e}" for label in CLASSES),
        "label\n" + "\n".join(map(str, CLASSES)),
        table("{file} {label}"),
        table("{file},{name}", "Datei,Tier\n"),
        table("{file},{name},7", "file,label,class_id\n"),
    ],
    ids=[
        "plain",
        "Excel",
        "German Excel",
        "tabs",
        "Windows paths",
        "pandas",
        "savetxt",
        "one column",
        "spaces",
        "unknown titles",
        "exact titles",
    ],
)
def test_a_table_gives_the_same_labels_however_it_was_saved(photos, text):
    path = photos["inputs"] / "labels.csv"
    path.write_bytes(text.encode())
    record = check(labels=path, **photos)
    assert (record.accuracy, record.reference_accuracy) == (0.9, 1.0)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (table("{file},{label}").partition("\n")[2], r"has no label for .*9\.txt"),
        (table("{file},{label}") + "9.txt,1", "two labels: 2 and 1"),
        (table("{file},{label}") + "10.txt,", "line 11: a row needs a file and its label"),
        (table("{file},{label}", "file,label\n10.txt,unsure\n"), "line 2: 'unsure' is no class number"),
        (table("{file},{label},7"), "cannot be told which columns"),
        (table("{file},{name},{stem}", "image,class,target\n"), "cannot be told which columns"),
        ("file,label\n", "holds no labels"),
    ],
)
def test_an_ambiguous_table_names_the_cause(photos, tmp_path, text, complaint):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        check(labels=tmp_path / "labels.csv", **photos)


def test_a_label_without_its_file_is_a_warning(photos):
    record = check(labels=dict([*ROWS, ("lost.txt", 1)]), max_accuracy_drop=0.1, **photos)
    assert "labels labels 1 file not among the inputs, such as lost.txt." in record.warnings


def same_class(inputs, expected, actual):
    return expected["mul0_0"].argmax() == actual["mul0_0"].argmax() == inputs["x0"].argmax()


def test_the_mean_of_a_metric_replaces_the_default():
    record = check(metric=same_class, min_metric=0.9)
    assert (record.passed, record.metric) == (True, 0.9)
    record = check(metric=same_class, min_metric=0.91)
    assert (record.outcome, record.worst_samples[0].name) == ("mismatch", "inputs[9]")
    assert check(metric=lambda *_: float("nan"), min_metric=0).outcome == "mismatch"


def test_a_metric_without_a_threshold_leaves_the_default_in_force():
    record = check(metric=same_class)
    assert (record.outcome, record.metric) == ("mismatch", 0.9)


def test_a_metric_takes_outputs_of_any_shape():
    def above(threshold):
        g = Graph()
        return g.model(g.NonZero(g.Greater(g.input(normal(1, 3)), threshold)))

    def share(inputs, expected, actual):
        return expected["nonzero1_0"].size / actual["nonzero1_0"].size

    options = {"tflite": convert(above(0.0)).tflite, "inputs": SAMPLES, "metric": share}
    assert [check_parity(above(0.5), min_metric=least, **options).passed for least in (0.33, 0.34)] == [True, False]


def test_the_record_holds_the_hashes_of_the_model_and_the_file(tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    record = check_parity(tmp_path / "m.onnx", tflite=BLIND_TO_CLASS_2)
    hashes = [hashlib.sha256(data).hexdigest() for data in (MODEL.SerializeToString(), BLIND_TO_CLASS_2)]
    assert [record.model_sha256, record.candidate_sha256] == hashes


def test_a_perfect_sample_does_not_hide_the_others_from_a_metric():
    values = iter([np.inf, *[10.0] * 9])
    record = check(metric=lambda *_: next(values), min_metric=20)
    assert (record.outcome, record.metric) == ("mismatch", 10)


def test_a_metric_cannot_pass_over_nan():
    record = check(tflite=convert(classifier((np.nan, 1, 1))).tflite, metric=same_class, min_metric=0.5)
    assert (record.outcome, "gives NaN where the reference does not" in str(record)) == ("mismatch", True)


@pytest.mark.parametrize(
    ("read", "unread"),
    [
        (lambda actual: actual["relu0_0"], ["'tanh1_0'"]),
        (lambda actual: actual.get("tanh1_0"), ["'relu0_0'"]),
        (lambda actual: list(actual.values()), []),
        (lambda actual: dict(**actual), []),
    ],
)
def test_an_output_that_the_metric_never_reads_is_pointed_out(read, unread):
    g = Graph()
    x = g.input(normal(1, 3))
    record = check_parity(g.model(g.Relu(x), g.Tanh(x)), metric=lambda _, e, a: read(a) is not None, min_metric=1)
    assert [warning.split()[6].strip(",") for warning in record.warnings] == unread


def test_labels_that_are_no_better_than_guessing_cannot_clear_a_file_that_differs():
    labels = [0, 0, 0, 1, 1, 1, 2, 2, 2, 0]
    swapped = Graph()
    swapped = swapped.model(swapped.Gather(swapped.input(normal(1, 3), dynamic=[0]), np.int64([1, 0, 2]), axis=1))
    assert check(labels=labels, tflite=convert(swapped).tflite).outcome == "inconclusive"
    record = check(labels=labels, tflite=convert(MODEL).tflite)
    assert (record.passed, "little better than guessing" in record.warnings[0]) == (True, True)


def test_rows_that_are_nan_on_both_sides_do_not_count_as_agreeing():
    record = check(inputs=[np.full((90, 3), np.nan, np.float32), *SAMPLES], min_agreement=0.95)
    assert (record.outcome, record.agreement) == ("mismatch", 0.9)
