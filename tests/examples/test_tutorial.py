"""Run the tutorial's commands in order, and hold each to the output that the page shows."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "tutorial"
PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")


def steps():
    """Each command with the lines below it. "..." stands for lines that the page leaves out."""
    session = "".join(re.findall(r"^```console\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, *shown = step.splitlines()
        yield command, [line for line in shown if line != "..."]


def without_fractions(line):
    """Rounding errors, times and sizes differ between machines, and so do the widths of their columns."""
    return " ".join(re.sub(r"\d+\.\d+(e[-+]\d+)?|\d+e-\d+", "#", line).split())


def test_the_page_shows_the_whole_test():
    assert f"```python\n{(EXAMPLE / 'test_model.py').read_text()}```" in PAGE


@pytest.mark.skipif(not shutil.which("bash"), reason="the page's commands are written for a Unix shell")
def test_each_command_prints_what_the_page_shows(tmp_path):
    for name in ("make_files.py", "pytest.ini", "test_model.py"):  # Not what a reader's own run has left there.
        shutil.copy(EXAMPLE / name, tmp_path)
    environment = {**os.environ, "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}

    exit_codes = []
    for command, shown in steps():
        done = subprocess.run(["bash", "-c", command], cwd=tmp_path, env=environment, capture_output=True, text=True)
        printed = set(map(without_fractions, done.stdout.splitlines()))
        missing = [line for line in shown if without_fractions(line) not in printed]
        assert missing == [], f"$ {command}\n{done.stdout}{done.stderr}"
        exit_codes.append(done.returncode)
    assert exit_codes == [0, 1, 0, 0, 0, 0, 0, 1]
    assert "smooth (AveragePool)" in (tmp_path / "report.html").read_text(encoding="utf-8")
