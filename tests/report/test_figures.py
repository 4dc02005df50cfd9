"""The figures that decided, the coverage, and the page's evidence."""

import json
import re
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import pytest

from gate_records import covered, failing, measured, passing
from pytest_onnx2tf._record.record import Comparison, Coverage, Diagnosis, Layer, Port, SampleResult
from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report import charts, html, junit, markdown, terminal
from pytest_onnx2tf._report.markup import breakable
from pytest_onnx2tf._report.table import FIGURES, cells

VIEWS = {
    "terminal": lambda run: "\n".join(line for line, _ in terminal.summary(run)),
    "json": lambda run: json.dumps(run.to_dict()),
    "junit": junit.render,
    "markdown": markdown.render,
    "html": html.render,
}


def run_of(record):
    return Run((Result("net", record),))


def figures(record):
    row = cells(Result("net", record))
    return {column: row[column] for column in FIGURES if row[column]}


def rows(record):
    """The text of each row of each table on the page."""
    page = html.render(run_of(record)).replace("</td>", "|")
    return [unescape(re.sub(r"<.*?>", "", row)) for row in re.findall(r"<tr>(.*?)</tr>", page)]


def output(name, passed, snr, criterion="min_snr=15, by default"):
    return Comparison(name, passed, criterion=criterion, snr_db=snr, total=1000)


def test_the_table_shows_the_figures_of_a_data_set():
    assert figures(measured()) == {
        "Rel. error": "2.0e-07",
        "Agreement": "90.0%",
        "Accuracy": "80.0% (ref. 81.0%)",
        "Metric": "0.5",
        "Coverage": "99%",
    }


def test_an_agreement_that_was_only_noted_on_noise_is_not_shown():
    assert "Agreement" not in figures(measured(accuracy=None))
    assert figures(measured(accuracy=None, seed=None))["Agreement"] == "90.0%"
    assert figures(measured(accuracy=None, outputs=(output("y", True, 9.0, "top_k=1"),)))["Agreement"] == "90.0%"


def test_the_table_shows_the_snr_that_decided():
    outputs = (output("a", True, 20.0), output("b", True, 3.0, "top_k=1"), output("c", True, 30.0))
    assert figures(replace(passing(), outputs=outputs)) == {"SNR": "20.0 dB"}
    assert figures(replace(passing(), outputs=(*outputs, output("d", False, 35.0, "min_snr=40")))) == {"SNR": "35.0 dB"}


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_gives_the_coverage_and_the_unchecked_nodes(view):
    text = VIEWS[view](run_of(measured(coverage=covered(2, 8))))
    assert re.search(r"75%|0\.75", text)
    assert all(word in text for word in ("nms_0", "nms_1", "it is fused away"))
    assert "the model is not ONNX" in VIEWS[view](run_of(measured(coverage=Coverage(skipped="the model is not ONNX"))))


def test_junit_holds_the_figures_as_numbers():
    listed = ElementTree.fromstring(junit.render(run_of(measured(metric=0.0))).encode()).iter("property")
    values = {item.get("name").removeprefix("onnx2tf."): item.get("value") for item in listed}
    assert [values[name] for name in ("coverage", "agreement", "accuracy", "metric")] == ["0.99", "0.9", "0.8", "0.0"]


def test_the_page_lists_the_worst_samples():
    worst = (SampleResult(7, "cat/7.jpg", False, 0.5, 2.0, 3.0, "the top class differs"), SampleResult(2))
    assert "cat/7.jpg|2.0e+00|5.0e-01|3.0 dB|the top class differs|" in rows(measured(worst_samples=worst))


def test_the_page_marks_the_first_failing_step():
    steps = tuple(SampleResult(number, passed=number < 3, max_abs_error=10.0 ** (number - 5)) for number in range(5))
    page = html.render(run_of(measured(steps=steps)))
    dots = re.findall(r'<circle cx="([\d.]+)" cy="([\d.]+)" r="4" class="(\w+)"', page)
    assert [kind for _, _, kind in dots] == ["good"] * 3 + ["bad"] * 2
    assert sorted({float(y) for _, y, _ in dots}, reverse=True) == [float(y) for _, y, _ in dots]
    assert re.search(rf'<line x1="{dots[3][0]}"[^>]*></line><text[^>]*>first failing step: 3<', page)


def test_the_page_gives_a_scale_and_a_zero_point_of_zero():
    record = passing(inputs=(Port("image", (1, 3), "uint8", scale=1 / 255, zero_point=0),))
    assert "input|image|[1,3]|uint8|onnx|0.00392156863|0|" in rows(record)


def test_a_failure_under_an_snr_counts_no_values():
    record = replace(failing(), outputs=(replace(output("y", False, 3.0), problems=("the SNR is 3 dB",)),))
    assert "y|[]|min_snr=15, by default|3.0 dB|the SNR is 3 dB|" in rows(record)


def test_the_wrong_node_is_never_a_green_dot():
    layers = [Layer(name, "Mul", name, True, relative_error=1e-7) for name in "abc"]
    chart = charts.error_along_graph(layers, Diagnosis("b", "Mul", value="b"))
    assert re.findall(r'<circle[^>]*class="(\w+)"', chart) == ["good", "bad", "good"]


def test_a_name_wraps_only_between_its_words():
    pieces = breakable("tests/test_a.py::test_b[v1.25/det]").split("<wbr>")
    assert pieces == ["tests/", "test_a.py::", "test_b", "[v1.25/", "det]"]


def test_a_page_of_300_large_failures_is_small_and_explains_each():
    name = "/backbone/stages.3/blocks.11/attention/MatMul_output_0"
    difference = tuple(tuple(float(x * y % 17) for x in range(32)) for y in range(32))
    record = replace(
        failing(name),
        outputs=(replace(failing(name).outputs[0], difference_map=difference),) * 12,
        layers=tuple(Layer(f"{name}{i}", "Add", "v", i < 900, relative_error=1e-3) for i in range(2000)),
        steps=tuple(SampleResult(number, name, max_abs_error=0.1) for number in range(2000)),
        coverage=covered(1000),
        warnings=("'<>'" * 5000,),
    )
    page = html.render(Run((Result(name, record),) * 300))
    assert len(page.encode()) < 5_000_000
    assert page.count("<pre>mismatch") == 300
