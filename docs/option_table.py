"""Writes the table in options.md from the declarations: python docs/option_table.py"""

from pathlib import Path

from pytest_onnx2tf._options.declaration import Tag, declarations
from pytest_onnx2tf._options.options import GateOptions
from pytest_onnx2tf._options.settings import Setting

PAGE = Path(__file__).with_name("options.md")
MARKER = "<!-- option_table.py writes the rest of this page. -->"


def row(setting: Setting) -> str:
    option = setting.option
    flag = f"--{setting.flag} {option.kind.metavar}".strip()
    default = f"`{option.default_text}`" if option.default_text else ""
    meaning = f"{option.help[0].upper()}{option.help[1:]}."
    cells = (f"`{setting.keyword}`", f"`{flag}`", default, "yes" if Tag.FUZZED in option.tags else "", meaning)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def page() -> str:
    rows = [row(Setting(keyword, option)) for keyword, option in declarations(GateOptions).items()]
    table = "\n".join(["| Keyword | Flag | Default | `fuzz` | Meaning |", "|---|---|---|---|---|", *rows])
    return f"{PAGE.read_text(encoding='utf-8').partition(MARKER)[0]}{MARKER}\n\n{table}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
