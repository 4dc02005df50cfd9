"""Each slack of a baseline, with a case just inside it and one just outside."""

import pytest

from gate_records import covered, measured, passing
from pytest_onnx2tf._gate.store import Store
from pytest_onnx2tf._record.record import Port


def quantized(scale=0.1, zero_point=0):
    return passing(outputs=(Port("y", (1, 4), "int8", scale=scale, zero_point=zero_point),))


def half(error):
    return passing(error, outputs=(Port("y", (1, 4), "float16"),))


def over(samples):
    return lambda agreement: measured(samples=samples, agreement=agreement)


SLACKS = {
    # A function of one figure; the pinned value, one that holds, and one that does not.
    "error factor": (passing, 0.01, 0.0299, 0.0302),
    "error floor": (passing, 0.0, 0.99e-5, 1.01e-5),
    "float16 error floor": (half, 0.0, 1.99e-3, 2.01e-3),
    "absolute floor": (lambda error: passing(error, scale=1e-6), 0.001, 0.49, 0.51),
    "SNR": (lambda snr: passing(0.01, snr), 40.0, 37.1, 36.9),
    "highest SNR that is held": (lambda snr: passing(0.01, snr), 69.9, 67.0, 66.8),
    "size factor": (lambda size: passing(size=size), 10_000_000, 10_101_000, 10_101_100),
    "size slack": (lambda size: passing(size=size), 100, 1125, 1126),
    "scale": (quantized, 0.1, 0.10009, 0.10011),
    "zero point": (lambda zero_point: quantized(zero_point=zero_point), 0, -1, -2),
    "coverage": (lambda unchecked: measured(coverage=covered(unchecked)), 10, 20, 21),
    "agreement": (over(1000), 0.9, 0.89, 0.889),
    "one sample of a small set": (over(40), 1.0, 39 / 40, 0.974),
    "no sample of a tiny set": (over(39), 1.0, 0.99, 38 / 39),
    "accuracy": (lambda accuracy: measured(accuracy=accuracy), 0.8, 0.79, 0.789),
    "metric": (lambda metric: measured(metric=metric), 50.0, 49.51, 49.49),
    "negative metric": (lambda metric: measured(metric=metric), -50.0, -50.49, -50.51),
    "metric floor": (lambda metric: measured(metric=metric), 0.0, -0.99e-6, -1.01e-6),
}


def status(folder, pinned, later):
    path = folder / "net.json"
    Store(folder, folder, update=True).judge(pinned, path, model="net.onnx", test="")
    return Store(folder, folder).judge(later, path, model="net.onnx", test="")[1]


@pytest.mark.parametrize(("record", "pinned", "inside", "outside"), SLACKS.values(), ids=SLACKS)
def test_a_slack_ends_where_it_is_said_to(tmp_path, record, pinned, inside, outside):
    assert status(tmp_path, record(pinned), record(inside)) == "holds"
    assert status(tmp_path, record(pinned), record(outside)) == "changed"


def test_the_snr_of_a_file_that_is_all_but_exact_is_not_held(tmp_path):
    assert status(tmp_path, passing(0.01, 70.0), passing(0.01, 50.0)) == "holds"


def test_a_better_figure_is_an_improvement(tmp_path):
    assert status(tmp_path, measured(), measured(accuracy=0.82)) == "improved"


def test_on_another_runtime_only_the_coverage_is_held(tmp_path):
    assert status(tmp_path, measured(), measured(runtime="fp16", agreement=0.1, metric=0.1)) == "holds"
    assert status(tmp_path, measured(), measured(runtime="fp16", coverage=covered(500))) == "changed"
