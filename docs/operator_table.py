"""Writes the table in operators.md from the converter's own registry: python docs/operator_table.py"""

from pathlib import Path

import onnx

from onnx2tf_converter._lower import registry

PAGE = Path(__file__).with_name("operators.md")
MARKER = "<!-- operator_table.py writes the rest of this page. -->"
OLDEST_OPSET = 7


def table():
    names = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
    lines, missing = ["| Operator | Opsets | Lowered by | Attributes that are refused |", "|---|---|---|---|"], []
    for name in names:
        found = {opset: registry.find(name, opset) for opset in range(OLDEST_OPSET, registry.NEWEST_OPSET + 1)}
        found = {opset: operator for opset, operator in found.items() if operator is not None}
        if not found:
            missing.append(name)
            continue
        lowering = registry.LOWERINGS.get(name)
        refused = {a for op in found.values() for a in op.attribute_types if lowering and a not in op.parameters}
        family = next((module for module in registry.FAMILIES if name in vars(module) and lowering), None)
        how = "its function body" if family is None else f"`{family.__name__.rpartition('.')[2]}.py`"
        lines.append(f"| {name} | {min(found)} to {max(found)} | {how} | {', '.join(sorted(refused))} |")
    return "\n".join([*lines, "", f"Refused: {', '.join(missing)}, and every operator of another domain.", ""])


def page():
    return f"{PAGE.read_text(encoding='utf-8').partition(MARKER)[0]}{MARKER}\n\n{table()}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
