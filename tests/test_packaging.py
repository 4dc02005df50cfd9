"""What pyproject.toml declares is what tox tests."""

import configparser
import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_lowest_environment_pins_each_lower_bound():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini", encoding="utf-8")
    pinned = [line for line in tox["testenv:lowest"]["deps"].splitlines() if "==" in line]
    assert pinned == [re.sub(r">=([\d.]+).*", r"==\1", requirement) for requirement in declared]
