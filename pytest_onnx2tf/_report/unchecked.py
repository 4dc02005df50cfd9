"""What a check did not show right, in the words that every view uses."""

from __future__ import annotations

from collections import defaultdict

from pytest_onnx2tf._record.results import Result
from pytest_onnx2tf._text import first_few, one_line


def unchecked_lines(result: Result, most_nodes: int) -> list[str]:
    """Return a line for each reason, with the first of the nodes that it applies to."""
    if result.record is None or (coverage := result.record.coverage) is None:
        return []
    if coverage.skipped:
        return [one_line(f"every node, since {coverage.skipped}")]
    by_reason = defaultdict(list)
    for unchecked in coverage.unchecked:
        by_reason[unchecked.reason].append(f"{unchecked.node} ({unchecked.op_type})")
    return [one_line(f"{', '.join(first_few(nodes, most_nodes))}: {reason}") for reason, nodes in by_reason.items()]
