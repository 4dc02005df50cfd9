"""Read the plugin's keys from pytest's configuration file, as the texts that its options would be given."""

from __future__ import annotations

import ast
import contextlib
import json
import os
import re
from collections.abc import Collection, Iterable
from typing import Any

import pytest

from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._options.settings import Setting

PREFIX = "onnx2tf_"
# Quoted text is matched so that it is passed over: a command may hold either sign.
_QUOTED_OR_COMMENT = re.compile(r"""(?P<quoted>"[^"]*"|'[^']*')|(?:^|\s+)[#;].*|[#;]\s.*""")


def ini_texts(config: pytest.Config, setting: Setting) -> list[str]:
    """Return a text for each line or list item of the key of ``setting``, and none if the key is absent."""
    value = _with_tables(_raw_value(config, PREFIX + setting.name))
    if value is None or (value == [] and setting.form == "list"):
        return []
    if isinstance(value, dict):
        texts = _table_texts(value, setting)
    elif isinstance(value, list):
        texts = [" ".join(_table_texts(item, setting)) if isinstance(item, dict) else str(item) for item in value]
    else:
        texts = [line.strip() for line in str(value).splitlines() if line.strip()]
        if config.inipath is not None and config.inipath.suffix != ".toml":
            texts = [text for line in texts if (text := _bare(line, setting, config))]
    if len(texts) > 1 and setting.form in ("value", "flag"):
        raise UsageError(f"It takes one value, and has {len(texts)}: {texts}.")
    return texts or [""]


def check_spelling(config: pytest.Config, settings: Collection[Setting]) -> None:
    """pytest only warns of an unknown key, and a misspelt budget would never be enforced."""
    known = [PREFIX + setting.name for setting in settings]
    for key in sorted(config._get_unknown_ini_keys()):
        if re.match(r"(--)?onnx2tf[_-]", key, re.IGNORECASE):
            raise UsageError(f"There is no ini key {key!r}. {suggest(key.lower(), known)}")


def _raw_value(config: pytest.Config, key: str) -> Any:
    if pytest.version_tuple < (9,):
        return config.getini(key)
    # From here on getini holds a key to one declared type, and most of these take a number, a text or a list.
    entries: Any = config._inicfg if hasattr(config, "_inicfg") else config.inicfg
    return entries[key].value if key in entries else None


def _with_tables(value: Any) -> Any:
    """Under ``[tool.pytest.ini_options]``, pytest turns a TOML table into the text of a Python dict."""
    if isinstance(value, str) and value.startswith("{'"):
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval(value)
    return value


def _table_texts(table: dict[str, Any], setting: Setting) -> list[str]:
    """Spell a TOML table as ``NAME=VALUE``, or as ``NAME:SIZES`` for shapes."""

    def joined(sizes: Any) -> str:
        return ",".join(map(str, sizes)) if isinstance(sizes, Iterable) and not isinstance(sizes, str) else str(sizes)

    if "NAME:SIZES" in setting.option.kind.metavar:
        return [f"{name}:{joined(sizes)}" for name, sizes in table.items()]
    if setting.keyword == "convert_options":
        return [f"{name}={json.dumps(value, default=str)}" for name, value in table.items()]
    return [f"{name}={joined(value)}" for name, value in table.items()]


def _bare(line: str, setting: Setting, config: pytest.Config) -> str:
    """Drop a comment after the value, and quotes around it. pytest would take both for a part of it."""
    assert config.inipath is not None
    if os.path.lexists(config.inipath.parent / line):
        return line
    comment = next((match for match in _QUOTED_OR_COMMENT.finditer(line) if not match["quoted"]), None)
    if comment is not None:
        if setting.form in ("values", "list") and re.fullmatch(r"\s*;\s*\S+(\s*;.*)?", comment[0]):
            raise UsageError(f"In {line!r}, ';' may start a comment or another value. Use '#', or a line for each.")
        line = line[: comment.start()]
    is_quoted = re.fullmatch(r""""[^"]*"|'[^']*'""", line)
    return line[1:-1] if is_quoted else line
