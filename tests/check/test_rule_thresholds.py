"""Each threshold of the rules just inside and just outside. The figures are written out, as in test_tolerances."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from converting import Graph, normal
from pytest_onnx2tf import assert_parity, check_parity
from pytest_onnx2tf._candidate.runtimes import RUNTIMES
from pytest_onnx2tf._check.compared import ComparedValue
from pytest_onnx2tf._check.diagnose.inspection import Inspection
from pytest_onnx2tf._check.rules import excuses
from pytest_onnx2tf._check.rules.rounding_cost import accept_what_rounding_costs
from pytest_onnx2tf._check.rules.small_parts import judge_small_parts_by_themselves
from pytest_onnx2tf._check.rules.weak_outputs import weakness
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.criteria import default_criterion
from pytest_onnx2tf._compare.precision import precision_of_value
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._source.model import Model
from pytest_onnx2tf._source.references import ONNXRUNTIME
from tampering import foreign
from thresholds import NOISE, SIGNS, amplitude, assert_limit, chain

IN_PROCESS = SimpleNamespace(
    call=lambda task, *arguments: task(*arguments), call_within=lambda _, task, *arguments: task(*arguments)
)


def decided(rule, expected, actual, stored="float32", model=None, feeds=None, coverage=None, **given):
    """The verdict of one rule on a model's only output. `expected` and `actual` have an array for each sample."""
    model = Model(model or chain("Neg"))
    (name,) = model.outputs
    precision = precision_of_value(model.graph, name, stored)
    value = ComparedValue.of(name, expected, actual, default_criterion(model.graph, name, expected[0].dtype, precision))
    observed = SimpleNamespace(
        worker=IN_PROCESS,
        model=model,
        candidate=SimpleNamespace(facts=SimpleNamespace(precision=stored)),
        options=Options(**{"inputs": [feeds]} | given),
        runtime=RUNTIMES[given.get("runtime", "xnnpack")],
        reference=ONNXRUNTIME,
        samples=[feeds],
        precisions={name: precision},
        precision_of=lambda _: precision,
        totals=SimpleNamespace(samples=len(expected), failures_not_kept=0),
    )
    inspection = coverage and Inspection(SimpleNamespace(share=coverage), (), "", (), recorded=True)
    return rule(observed, Verdict((value,), inspection=inspection))


def costs_pass(errors, stored="int8", coverage=1.0, **given):
    actual = [SIGNS + error * NOISE for error in errors]
    verdict = decided(accept_what_rounding_costs, [SIGNS] * len(errors), actual, stored, coverage=coverage, **given)
    assert verdict.outcome != "pass" or "costs" in verdict.warnings[0]
    return verdict.outcome == "pass"


@pytest.mark.parametrize(
    ("stored", "decibels"), [("float16", 6), ("float16_arithmetic", 6), ("int16", 6), ("int8", 6), ("dynamic_int4", 3)]
)
def test_in_a_file_whose_nodes_are_right_an_output_passes_until_it_is_lost(stored, decibels):
    assert_limit(amplitude(decibels), lambda error: costs_pass([error], stored))


def test_only_the_nodes_can_show_that_rounding_is_the_cause():
    assert costs_pass([0.3], coverage=0.95)
    assert not costs_pass([0.3], coverage=0.94)
    assert not costs_pass([0.3], coverage=None)
    assert not costs_pass([0.3], runtime="micro")
    assert not costs_pass([0.3], feedback={"neg0_0": "x0"})
    assert not costs_pass([0.3], "float32")
    assert not costs_pass([0.3, 0.3, np.nan])


def test_an_output_is_lost_on_most_given_samples_or_on_all_generated_ones():
    assert costs_pass([0.3, 0.3, 1, 1])
    assert not costs_pass([0.3, 0.3, 1, 1, 1])
    assert costs_pass([0.3, 1, 1], inputs=None)
    assert not costs_pass([1, 1, 1], inputs=None)


def test_integers_are_lost_when_under_half_are_equal():
    def passes_with(share):
        zeros = np.zeros(1000, int)
        actual = [zeros + (np.arange(1000) < 1000 * share)]
        return decided(accept_what_rounding_costs, [zeros], actual, "int8", coverage=1.0).outcome == "pass"

    assert_limit(0.5, passes_with)


def channel_passes(size, error=1.0, stored="int8", count=40, channels=2, awake=1.0, model=None):
    """Beside channels of size 1, the first has `size`, and is off by the share `error`."""
    expected = np.tile(SIGNS[:count, None], (1, channels))
    expected[:, 0] *= size * (np.arange(count) < awake * count)
    actual = expected.copy()
    actual[:, 0] *= 1 - error
    return decided(judge_small_parts_by_themselves, [expected], [actual], stored, model).outcome == "pass"


@pytest.mark.parametrize(
    ("stored", "model", "decibels"),
    [
        ("float32", None, 20),
        ("float32", chain("Neg", dtype=np.float16), 6),
        ("float32", chain("QDQ"), 6),
        ("int8", None, 6),
    ],
    ids=["float32", "float16 model", "quantized model", "int8"],
)
def test_a_small_channel_must_not_be_lost(stored, model, decibels):
    assert_limit(amplitude(decibels), lambda error: channel_passes(5e-4, error, stored, model=model))


def test_which_channels_are_small():
    assert_limit(1 / 20, lambda size: not channel_passes(size))
    assert_limit(1e-5, channel_passes)
    assert (channel_passes(0.01, count=7), channel_passes(0.01, count=8)) == (True, False)
    assert (channel_passes(0.01, channels=33), channel_passes(0.01, channels=32)) == (True, False)
    assert (channel_passes(0.01, awake=0.5), channel_passes(0.01, awake=0.52)) == (True, False)
    assert channel_passes(0.01, model=chain("Sigmoid"))


def part_verdict(size, error, stored, whole_error=0.0):
    g = Graph()
    x = g.input(SIGNS[:400].astype(np.float32))
    model = g.model(g.Concat(x, g.Mul(x, size), axis=0))
    expected = np.r_[SIGNS[:400], size * SIGNS[:400]]
    actual = expected + np.r_[whole_error * NOISE[:400], size * error * NOISE[:400]]
    return decided(judge_small_parts_by_themselves, [expected], [actual], stored, model, g.feeds)


@pytest.mark.parametrize(("stored", "error", "ratio"), [("float32", 5e-3, 100), ("int8", 0.5, 10)])
def test_which_parts_are_small(stored, error, ratio):
    assert_limit(1 / ratio, lambda size: part_verdict(size, error, stored).outcome == "mismatch")


def test_a_lost_part_is_found_in_an_output_that_rounding_blurs():
    assert "far smaller" in part_verdict(0.01, 1.0, "int8", whole_error=0.3).notes[0]
    assert not part_verdict(0.01, 0.3, "int8", whole_error=0.3).notes


def test_a_channel_in_a_unit_of_its_own_is_checked_end_to_end():
    def depth_and_doubt(gain):
        g = Graph()
        weights = normal(2, 8, 1, 1) * np.float32([2000, gain]).reshape(2, 1, 1, 1)
        return g.model(g.Conv(g.input(normal(1, 8, 6, 6)), weights))

    assert_parity(depth_and_doubt(0.015))
    record = check_parity(depth_and_doubt(0.015), tflite=foreign(depth_and_doubt(0)))
    assert "channel 1 of axis 1" in str(record)


def is_weak(op_type, *arrays):
    model = Model(chain(op_type))
    return weakness(model.graph, *model.outputs, list(map(np.asarray, arrays)), len(arrays) > 1) is not None


def test_an_output_is_weak_if_it_moves_by_a_thousandth_or_less():
    assert_limit(1e-3, lambda change: is_weak("Neg", [1, 1 - change]))
    assert_limit(1e-3, lambda change: is_weak("Neg", [1.0, 0], [1, change]))


def test_an_output_is_weak_if_it_is_saturated():
    assert_limit(1e-2, lambda rest: is_weak("Softmax", [1 - rest, rest]))
    assert_limit(0.5, lambda share: is_weak("Softmax", [[0.5, 0.5] if n < 100 * share else [1, 0] for n in range(100)]))
    assert_limit(1e-3, lambda distance: is_weak("Tanh", [distance - 1, 1 - distance]))
    assert_limit(0.1, lambda share: is_weak("Sigmoid", np.where(np.arange(1000) < 1000 * share, 0.5, 1)))


@pytest.mark.parametrize(
    ("op_type", "dtype", "value", "error"),
    [
        ("Mul", np.float32, 1.0, 2.0**-22),
        ("Mul", np.float64, 1.0, 2.0**-22),
        ("Mul", np.float16, 1.0, 2.0**-10),
        ("Sigmoid", np.float32, -40.0, 0.5 * 2.0**-22),
    ],
)
def test_the_rounding_that_excuses_is_that_of_the_last_bits(op_type, dtype, value, error):
    g = Graph()
    x = g.input(np.full(2000, value, dtype))
    y = g.Mul(x, x) if op_type == "Mul" else g.Sigmoid(x)
    model = g.model(y)
    spread = excuses._spread(model.SerializeToString(), g.feeds, ONNXRUNTIME.evaluate(model, g.feeds), 4)[y]
    assert spread.max() == pytest.approx(error, rel=0.03)


def test_rounding_excuses_four_times_its_own_effect():
    g = Graph()
    # A last bit of the sum is 1/128, and the noise is two of them.
    model = g.model(g.Sub(g.Add(g.input(np.zeros(1, np.float32)), 65536.0), 65536.0))

    def excused(error):
        rule = excuses.excuse_what_is_not_the_files_doing
        return decided(rule, [np.float32([0])], [np.float32([error])], model=model, feeds=g.feeds).doubt

    assert_limit(4 * 2 / 128, excused)


def test_a_fill_adds_nothing_to_the_rounding_of_its_neighbours():
    def spread_beside(fill):
        g = Graph()
        model = g.model(y := g.Sum(g.input(np.float32([fill, 0])), [0.0, 0.0]))
        return excuses._spread(model.SerializeToString(), g.feeds, {y: g.feeds["x0"]}, 4)[y][1]

    assert_limit(1e4, spread_beside)


def test_a_seed_does_not_make_random_numbers_comparable():
    g = Graph(18)
    model = g.model(g.Bernoulli(g.input(np.full(50, 0.5, np.float32)), seed=1.0, dtype=onnx.TensorProto.FLOAT))
    verdict = decided(
        excuses.excuse_what_is_not_the_files_doing, [np.zeros(50)], [np.ones(50)], "float32", model, g.feeds
    )
    assert "random numbers" in verdict.doubt
