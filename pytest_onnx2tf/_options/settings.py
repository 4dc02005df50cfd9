"""The options as text, for ``pytest --onnx2tf-NAME``, the ini key ``onnx2tf_NAME`` and the commands' ``--NAME``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options import kinds
from pytest_onnx2tf._options.declaration import Option, Tag, declarations
from pytest_onnx2tf._options.layers import validate
from pytest_onnx2tf._options.options import GateOptions


@dataclass(frozen=True)
class Setting:
    """An option under the name that it has in text."""

    keyword: str
    option: Option

    @property
    def name(self) -> str:
        return self.option.text_name or self.keyword

    @property
    def flag(self) -> str:
        return self.name.replace("_", "-")

    @property
    def form(self) -> kinds.TextForm:
        return self.option.kind.form

    @property
    def help(self) -> str:
        default = self.option.default_text
        return f"{self.option.help} (default: {default})" if default else self.option.help

    def argparse_keywords(self) -> dict[str, Any]:
        """Describe a flag that collects its texts, for ``read_settings`` to interpret."""
        if self.form == "flag":
            return {"action": "append_const", "const": "true", "help": self.help}
        return {"action": "append", "metavar": self.option.kind.metavar, "help": self.help}


CHECK_SETTINGS = tuple(
    Setting(keyword, declared)
    for keyword, declared in declarations(GateOptions).items()
    if Tag.ONE_CHECK_ONLY not in declared.tags
)
"""These are keywords of a check, so a marker can set them too."""

RUN_SETTINGS = (
    Setting("baseline_dir", Option(kinds.PATH, "the folder of the baselines, if not onnx2tf-baselines")),
    Setting("require_baselines", Option(kinds.FLAG, "fail a check that has no baseline")),
    Setting("json", Option(kinds.PATH, "write every record as JSON")),
    Setting("markdown", Option(kinds.PATH, "write a Markdown summary")),
    Setting("html", Option(kinds.PATH, "write a self-contained HTML report")),
)
"""These belong to the run as a whole."""

UPDATE_HELP = "write the baselines of the checks that pass"


def read_settings(
    settings: Sequence[Setting], texts: Callable[[Setting], Sequence[str] | None], label: Callable[[Setting], str]
) -> dict[str, Any]:
    """Return the values of the ``settings`` that have ``texts``. An error starts with the setting's ``label``."""
    values = {}
    for setting in settings:
        try:
            if not (given := texts(setting)):
                continue
            # An unset variable in a CI script must not turn "check this file" into "convert afresh".
            if not all(text.strip() for text in given):
                raise UsageError("The value is empty.")
            value = {setting.keyword: setting.option.kind.read([text.strip() for text in given])}
            if setting in CHECK_SETTINGS:
                validate(value)
        except UsageError as error:
            raise UsageError(f"{label(setting)}: {error}") from None
        values.update(value)
    return values
