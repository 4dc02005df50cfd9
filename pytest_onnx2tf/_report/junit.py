"""JUnit: the properties that a check adds to its test case, and a whole file for runs without pytest."""

from __future__ import annotations

from xml.etree import ElementTree

from pytest_onnx2tf._record.figures import deciding_snr
from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report.unchecked import unchecked_lines
from pytest_onnx2tf._text import one_line

_OF_THE_DATA_SET = ("agreement", "accuracy", "reference_accuracy", "metric", "first_failing_step")
_DIGESTS = ("model_sha256", "candidate_sha256")
_NODES = 20


def properties(result: Result) -> list[tuple[str, str]]:
    """Return the figures worth plotting from one run to the next."""
    values: dict[str, object] = {"passed": str(result.passed).lower(), "baseline": result.baseline}
    if (record := result.record) is not None:
        names = ("outcome", "model", "candidate", "runtime", "seed", "relative_error", "culprit")
        values |= {name: getattr(record, name) for name in (*names, *_OF_THE_DATA_SET, *_DIGESTS)}
        values["snr_db"] = deciding_snr(record)
        if record.coverage is not None:
            values |= {"coverage": record.coverage.share, "unchecked": "; ".join(unchecked_lines(result, _NODES))}
        values["violations"] = ",".join(violation.rule for violation in record.violations)
        if (facts := record.facts) is not None:
            values |= {"size": facts.size, "operators": sum(facts.operators.values()), "transposes": facts.transposes}
        if record.latency is not None:
            values["latency_ratio"] = record.latency.ratio
    return [(f"onnx2tf.{name}", one_line(str(value))) for name, value in values.items() if value not in (None, "")]


def render(run: Run) -> str:
    """Return a JUnit file with one test case for each check."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="pytest-onnx2tf", tests=str(len(run.results)))
    for result in run.results:
        case = ElementTree.SubElement(suite, "testcase", classname="onnx2tf", name=one_line(result.name))
        case.set("time", f"{0 if result.record is None else result.record.seconds:.3f}")
        listed = ElementTree.SubElement(case, "properties")
        for name, value in properties(result):
            ElementTree.SubElement(listed, "property", name=name, value=value)
        if result.failed:
            tag = "error" if result.record is None else "failure"
            ElementTree.SubElement(case, tag, message=result.verdict).text = result.explanation
    for tag in ("failure", "error"):
        suite.set(f"{tag}s", str(len(suite.findall(f"testcase/{tag}"))))
    if not run.passed:
        _add_error_if_green(suite)
    return _text(root)


def with_error(document: bytes) -> str:
    """Return pytest's own JUnit file for a run that did not succeed, with an error if no test case shows that."""
    root = ElementTree.fromstring(document)
    _add_error_if_green(next(root.iter("testsuite")))
    return _text(root)


def _add_error_if_green(suite: ElementTree.Element) -> None:
    """JUnit has no verdict on a run as a whole, so a test case stands for it."""
    if suite.get("failures") == suite.get("errors") == "0":
        case = ElementTree.SubElement(suite, "testcase", classname="onnx2tf", name="the run", time="0")
        ElementTree.SubElement(case, "error", message="The run failed or was cut short, so not every check has run.")
        suite.attrib |= {"errors": "1", "tests": str(int(suite.attrib["tests"]) + 1)}


def _text(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
