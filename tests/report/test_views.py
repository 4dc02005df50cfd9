import json
import re
from html import unescape
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gate_records import failing, passing
from pytest_onnx2tf import UsageError
from pytest_onnx2tf._record.record import Diagnosis, Layer, Violation
from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report import charts, html, junit, markdown, terminal
from pytest_onnx2tf._report.files import check_destinations, write_reports

HOSTILE = "</pre><img src=x onerror=\"alert('1')\"> | `a` ``` **b** [c](d) &amp; @e ]]> \\"
GOOD, BAD = Result("good", passing(), baseline="holds"), Result("bad", failing())
HOSTILE_RUN = Run((Result(HOSTILE, failing(HOSTILE)),), stale_baselines=(HOSTILE,))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.text = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)

    def structure(self):
        return [(tag, list(attributes)) for tag, attributes in self.elements if tag != "wbr"]

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]


def lines(run, **keywords):
    return [line for line, _ in terminal.summary(run, **keywords)]


@pytest.mark.parametrize(
    ("run", "passed", "headline"),
    [
        (Run((GOOD,)), True, "1 check: 1 pass"),
        (Run((GOOD, BAD)), False, "2 checks: 1 mismatch, 1 pass"),
        (Run((Result("x", failing(), expected=True),)), True, "1 check: 1 mismatch (expected)"),
        (Run((Result("x", None, "no such file"),)), False, "1 check: 1 error"),
        (Run((Result("x", passing(), "assert 1 == 2"),)), False, "1 check: 1 test failed"),
        (Run((Result("x", passing().with_violations([Violation("max_size", "")])),)), False, "1 check: 1 over budget"),
        (Run((GOOD,), succeeded=False), False, "1 check: 1 pass; the run itself failed or was cut short"),
        (Run(()), False, "No check ran"),
    ],
)
def test_every_view_gives_the_same_verdict(run, passed, headline):
    assert (run.to_dict()["passed"], run.to_dict()["summary"]) == (passed, headline)
    assert lines(run)[-1] == headline
    assert markdown.render(run).startswith(f"## Conversion parity: {'passed' if passed else 'FAILED'}\n\n{headline}.")
    assert f"Conversion parity: {'passed' if passed else 'failed'}" in Page(html.render(run)).text


def test_the_table_puts_failures_first():
    assert lines(Run((GOOD, BAD)))[:3] == [
        "Check  Result    Rel. error  Operators  Transposes      Size  Baseline  First wrong node",
        "bad    mismatch     5.0e-01          1           0     900 B            scale",
        "good   pass         2.0e-07          6           1  100.0 kB  holds",
    ]


def test_a_long_table_is_cut_short_but_keeps_every_failure():
    run = Run((GOOD,) * 40 + (BAD,) * 30)
    assert sum(line.startswith("bad") for line in lines(run)) == 30
    assert "... and 40 more; -v lists them all" in lines(run)
    assert sum(line.startswith("good") for line in lines(run, complete=True)) == 40


def test_the_json_report_is_strict_and_a_version_1_report_still_opens(tmp_path):
    write_reports(Run((GOOD, BAD)), {"json": tmp_path / "new" / "report.json"})
    for path in (tmp_path / "new" / "report.json", Path(__file__).parent / "data" / "report-v1.json"):
        run = Run.from_dict(json.loads(path.read_text(), parse_constant=pytest.fail))
        assert run.results[0] == GOOD
        assert run.results[1].record.culprit == "scale"


def test_markup_in_names_stays_text_in_html():
    page, plain = Page(html.render(HOSTILE_RUN)), Page(html.render(Run((BAD,), stale_baselines=("x",))))
    assert page.structure() == plain.structure()
    assert HOSTILE in page.text


def test_markup_in_names_stays_text_in_markdown():
    text = markdown.render(HOSTILE_RUN)
    outside_fences = re.sub(r"(?ms)^(`{4,})text\n.*?\n\1$", "", text)
    assert not re.search(r"<img|</pre|\*\*b|\[c]|@e|`", outside_fences)
    header, _, row = (line for line in outside_fences.splitlines() if line.startswith("|"))
    assert row.count("|") == header.count("|")
    assert unescape(row.split(" | ")[0]) == f"| <code>{HOSTILE}</code>"


def test_markup_in_names_stays_text_in_junit():
    suite = ElementTree.fromstring(junit.render(HOSTILE_RUN).encode()).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("1", "1", "0")
    assert suite.find(".//property[@name='onnx2tf.culprit']").get("value") == HOSTILE


def test_control_characters_reach_no_view():
    name = "a\x1b[2J\x00\r\ud800\nb"
    run = Run((Result(name, failing(name)),))
    for text in ("".join(lines(run)), markdown.render(run), html.render(run), junit.render(run)):
        assert "a\\x1b[2J\\x00\\r\\ud800" in unescape(text)
        assert not re.search("[\x1b\x00\r\ud800]", text)


def test_the_page_stands_alone_and_draws_the_culprit_and_the_difference():
    text = html.render(Run((GOOD, BAD)))
    page = Page(text)
    assert not re.search(r"<script|<link|src=|url\(|@import|https?:", text)
    assert [circle["class"] for circle in page.all("circle")] == ["good", "bad", "bad"]
    assert page.all("line")[-1]["x1"] == page.all("circle")[1]["cx"]
    assert "scale (Mul)" in page.text
    assert [(path["d"], path["opacity"]) for path in page.all("path")] == [("M0 1h1", "1"), ("M1 1h1", "0.25")]


@pytest.mark.parametrize(("node", "label"), [("fused", "fused (Conv)"), (None, "one of 2 nodes")])
def test_a_culprit_with_no_value_of_its_own_is_marked_where_it_shows(node, label):
    page = Page(charts.error_along_graph(failing().layers, Diagnosis(node, "Conv", span=("fused", "relu"))))
    assert page.all("line")[-1]["x1"] == page.all("circle")[2]["cx"]
    assert label in page.text


def test_a_long_graph_is_thinned_without_losing_its_one_spike():
    layers = [Layer(f"n{i}", "Add", "v", i != 4321, relative_error=1.0 if i == 4321 else 1e-7) for i in range(9000)]
    kinds = [circle["class"] for circle in Page(charts.error_along_graph(layers, None)).all("circle")]
    assert len(kinds) <= 400
    assert kinds.count("bad") == 1


@pytest.mark.parametrize(
    ("names", "message"),
    [(["."], "is a folder"), (["test_models.py"], "no name for a report"), (["out", "out"], "the same file")],
)
def test_a_destination_that_would_lose_something_is_refused(tmp_path, names, message):
    with pytest.raises(UsageError, match=message):
        check_destinations({kind: tmp_path / name for kind, name in zip(("json", "html"), names)})
