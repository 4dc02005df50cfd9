import numpy as np
import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import BoxAgreement, UsageError, check_parity

CAT, DOG, FAR = [0, 0, 10, 10, 0.9, 1], [20, 20, 30, 30, 0.8, 2], [50, 50, 60, 60]


def outputs(*rows):
    table = np.float32(rows).reshape(-1, 6)
    return {"boxes": table[:, :4], "scores": table[:, 4], "classes": table[:, 5]}


@pytest.mark.parametrize(
    ("actual", "share"),
    [
        ([DOG, CAT], 1),
        ([CAT, DOG, [*FAR, 0.549, 1]], 1),
        ([CAT, DOG, [*FAR, 0.551, 1]], 4 / 5),
        ([CAT, [*DOG[:4], 0.451, 2]], 1),
        ([CAT, [*DOG[:4], 0.449, 2]], 2 / 3),
        ([CAT, [*DOG[:5], 1]], 2 / 4),
        ([[0, 0, 10, 5.01, 0.9, 1], DOG], 1),
        ([[0, 0, 10, 4.99, 0.9, 1], DOG], 2 / 4),
        ([CAT, CAT, DOG], 4 / 5),
        ([], 0),
        ([CAT, DOG, [*FAR, np.nan, 1]], 0),
    ],
)
def test_boxes_match_as_a_set_by_class_and_overlap(actual, share):
    assert BoxAgreement(classes="classes")({}, outputs(CAT, DOG), outputs(*actual)) == pytest.approx(share)


@pytest.mark.parametrize(("box_format", "share"), [("xyxy", 1), ("xywh", 0), ("cxcywh", 0)])
def test_the_format_decides_what_overlaps(box_format, share):
    assert BoxAgreement(box_format=box_format)({}, outputs([9, 9, 1, 1, 1, 0]), outputs([8, 8, 1, 1, 1, 0])) == share


def test_classes_come_from_the_scores_and_each_image_is_matched_alone():
    metric = BoxAgreement(scores=lambda side: side["logits"] > 0)
    boxes, logits = np.float32([[CAT[:4]], [DOG[:4]]]), np.float32([[[3, -3]], [[-3, 3]]])
    side = {"boxes": boxes, "logits": logits}
    assert metric({}, side, side) == 1
    assert metric({}, side, {"boxes": boxes, "logits": logits[..., ::-1]}) == 0
    assert metric({}, side, {"boxes": boxes[::-1], "logits": logits[::-1]}) == 0
    with pytest.raises(UsageError, match="no output 'scores'"):
        BoxAgreement()({}, side, side)


def test_a_data_set_without_a_detection_proves_nothing():
    g = Graph()
    model = g.model(g.Abs(g.input(normal(5, 4))), g.Sigmoid(g.input(normal(5))))
    options = {"metric": BoxAgreement(boxes="abs0_0", scores="sigmoid1_0"), "min_metric": 1}
    nothing = {"x0": normal(5, 4), "x1": np.full(5, -3.0)}
    assert check_parity(model, inputs=nothing, **options).outcome == "inconclusive"
    assert check_parity(model, inputs=[nothing, nothing | {"x1": np.full(5, 3.0)}], **options).passed


def test_samples_without_a_detection_do_not_hide_those_with_one():
    def detector(shift):
        g = Graph()
        return g.model(g.Add(g.input(normal(1, 4)), shift), g.Sigmoid(g.input(normal(1))))

    nothing = {"x0": np.float32([[0, 0, 1, 1]]), "x1": np.float32([-3])}
    record = check_parity(
        detector(1.0),
        tflite=convert(detector(9.0)).tflite,
        inputs=[*[nothing] * 19, nothing | {"x1": np.float32([3])}],
        metric=BoxAgreement(boxes="add0_0", scores="sigmoid1_0"),
        min_metric=0.9,
    )
    assert (record.outcome, record.metric) == ("mismatch", 0)
