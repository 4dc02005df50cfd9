"""Read a table of labels as spreadsheets save it."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from pytest_onnx2tf._errors import UsageError

_DELIMITERS = ",;\t|"
_FILE_TITLE = re.compile(
    r"(image|img|photo|audio|sample)?[ _-]?(file|path|file[ _-]?(name|path)|name|image|photo|sample|id)s?"
)
_LABEL_TITLE = re.compile(r"(label|class|category|target|y)(e?s)?([ _-]?(id|idx|index|number|name))?")
_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")
_FILE_AND_NUMBER = re.compile(r"(.*\.[A-Za-z]\w*) +([0-9]+)")

Row = Sequence[str]


def whole_number(text: str) -> int | None:
    """Spreadsheets write 3 as 3.0 or 3,00, and NumPy as 3.000e+00. Whether 3.000 is 3 or 3000 cannot be told."""
    if not re.fullmatch(r"[+-]?[0-9]+([.,]0{1,2}|([.,][0-9]+)?[eE][+-]?[0-9]{1,2})?", text.strip()):
        return None
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else None


def read_table(path: Path) -> list[tuple[str, str]]:
    """Each row's file and label. In a table of one column the files are empty, and the labels go in order."""
    numbered = _rows(path)
    width = 2 if any(_filled(row) > 1 for _, row in numbered) else 1
    # A title, or a line such as "sep=;", may stand above the table.
    while width > 1 and _filled(numbered[0][1]) == 1:
        del numbered[0]
    titled = [at for at, (_, row) in enumerate(numbered) if any(_LABEL_TITLE.fullmatch(cell.lower()) for cell in row)]
    has_numbers = bool(numbered) and any(whole_number(cell) is not None for cell in numbered[-1][1])
    first_has_none = bool(numbered) and all(whole_number(cell) is None for cell in numbered[0][1])
    header: Row = ()
    if titled and (titled[0] == 0 or has_numbers):
        header, numbered = numbered[titled[0]][1], numbered[titled[0] + 1 :]
    elif (has_numbers and first_has_none and not any("." in cell for cell in numbered[0][1])) or _lacks_a_file(
        numbered
    ):
        header, numbered = numbered[0][1], numbered[1:]
    if not numbered:
        raise UsageError(f"{path} holds no labels.")
    file_column, label_column = _columns(path, header, [row for _, row in numbered])
    pairs = []
    for line, row in numbered:
        file = "" if file_column is None else row[file_column]
        if not row[label_column] or (file_column is not None and not file):
            raise UsageError(f"{path}, line {line}: a row needs a file and its label, and has only {_shown(row)}.")
        pairs.append((file, row[label_column]))
    _check_alike(path, [(line, row[label_column]) for line, row in numbered])
    return pairs


def _lacks_a_file(numbered: Sequence[tuple[int, Row]]) -> bool:
    """Whether every row but the first names a file, which makes the first a header in whatever language."""
    names_a_file = [any(map(_SUFFIX.search, row)) for _, row in numbered]
    return len(numbered) > 1 and not names_a_file[0] and all(names_a_file[1:])


def _rows(path: Path) -> list[tuple[int, Row]]:
    """Those that are not empty, with their line numbers, all as wide as the widest."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        tables = [list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)) for delimiter in _DELIMITERS]
    except OSError as error:
        raise UsageError(f"The labels {path} cannot be read: {error.strerror}.") from None
    except (UnicodeDecodeError, csv.Error):
        raise UsageError(f"The labels {path} are not CSV in UTF-8. Save them as 'CSV UTF-8'.") from None
    # Beside a semicolon or a tab, a comma is a decimal one. So of two that split as many rows, the later wins.
    table = max(reversed(tables), key=lambda rows: sum(len(row) > 1 for row in rows))
    spaced = [_FILE_AND_NUMBER.fullmatch(line.strip()) for line in lines]
    if all(match or not line.strip() for match, line in zip(spaced, lines)) and all(len(row) < 2 for row in table):
        table = [list(match.groups()) if match else [] for match in spaced]  # As in ImageNet's val.txt.
    width = max(map(len, table), default=0)
    padded = ([cell.strip() for cell in row] + [""] * (width - len(row)) for row in table)
    return [(line, row) for line, row in enumerate(padded, 1) if any(row) and not row[0].startswith("sep=")]


def _filled(row: Row) -> int:
    return sum(1 for cell in row if cell)


def _shown(row: Row) -> str:
    return ", ".join(repr(cell) for cell in row if cell)


def _columns(path: Path, header: Row, rows: Sequence[Row]) -> tuple[int | None, int]:
    """The column of the files and that of the labels: by their titles, or else by what they hold."""
    used = [column for column in range(len(rows[0])) if any(row[column] for row in rows)]
    if len(used) == 1:
        return None, used[0]

    titles = [title.lower() for title in header]
    if titles.count("file") == titles.count("label") == 1:
        return titles.index("file"), titles.index("label")

    def titled(title: re.Pattern[str]) -> list[int]:
        return [column for column in used if header and title.fullmatch(header[column].lower())]

    numeric = [column for column in used if all(whole_number(row[column]) is not None for row in rows if row[column])]
    with_suffix = [column for column in used if _SUFFIX.search(rows[-1][column])]
    files = with_suffix or titled(_FILE_TITLE) or [column for column in used if column not in numeric][:1]
    labels = [column for column in titled(_LABEL_TITLE) or used if column not in files]
    if len(labels) > 1 and _say_the_same(rows, labels):  # Such as a class's name beside its number.
        labels = [column for column in labels if column in numeric]
    if len(files) != 1 or len(labels) != 1:
        raise UsageError(f"In {path}, it cannot be told which columns to read. Give two the titles 'file' and 'label'.")
    return files[0], labels[0]


def _say_the_same(rows: Sequence[Row], columns: Sequence[int]) -> bool:
    """Whether the columns sort the rows into the same classes."""
    combinations = {tuple(row[column] for column in columns) for row in rows}
    return all(len({row[column] for row in rows}) == len(combinations) for column in columns)


def _check_alike(path: Path, labels: Sequence[tuple[int, str]]) -> None:
    """One stray word among numbers would make every number a name."""
    words = [(line, label) for line, label in labels if whole_number(label) is None]
    if words and len(words) < len(labels) / 2:
        raise UsageError(f"{path}, line {words[0][0]}: {words[0][1]!r} is no class number, as the other labels are.")
