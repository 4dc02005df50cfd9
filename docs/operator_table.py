"""Writes the table in operators.md from the converter's own registry: python docs/operator_table.py"""

from pathlib import Path

import onnx

from onnx2tf_converter._lower import contrib, registry
from onnx2tf_converter._lower.ops import legacy

PAGE = Path(__file__).with_name("operators.md")
MARKER = "<!-- operator_table.py writes the rest of this page. -->"


def table():
    names = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
    lines, missing = ["| Operator | Opsets | Lowered by | Attributes that are refused |", "|---|---|---|---|"], []
    for name in names:
        opsets = [opset for opset in range(1, registry.NEWEST_OPSET + 1) if onnx.defs.has(name, opset)]
        found = {opset: registry.find(name, opset) for opset in opsets}
        found = {opset: operator for opset, operator in found.items() if operator is not None}
        if not found:
            missing.append(name)
            continue
        lowering = registry.LOWERINGS.get(name)
        refused = {a for op in found.values() for a in op.attribute_types if lowering and a not in op.parameters}
        # A hint of opset 1, which changes no result.
        refused.discard("consumed_inputs")
        family = next((module for module in registry.FAMILIES if name in vars(module) and lowering), None)
        how = "its function body" if family is None else f"`{family.__name__.rpartition('.')[2]}.py`"
        lines.append(f"| {name} | {min(found)} to {max(found)} | {how} | {', '.join(sorted(refused))} |")
    return "\n".join(
        [
            *lines,
            "",
            f"Refused: {', '.join(missing)}.",
            "",
            "## Operators that ONNX does not define",
            "",
            "| Domain | Lowered by | Operators |",
            "|---|---|---|",
            row("default", legacy, registry.LEGACY_LOWERINGS),
            *(row(registry.CONTRIB_DOMAIN, family, registry.CONTRIB_LOWERINGS) for family in contrib.FAMILIES),
            "",
        ]
    )


def row(domain, family, lowerings):
    names = sorted(name for name in lowerings if name in vars(family))
    return f"| {domain} | `{'/'.join(family.__name__.split('.')[-2:])}.py` | {', '.join(names)} |"


def page():
    return f"{PAGE.read_text(encoding='utf-8').partition(MARKER)[0]}{MARKER}\n\n{table()}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
