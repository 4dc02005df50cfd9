import signal
import sys

import pytest

from slow_runs import stop_while_hanging


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_campaign_that_is_stopped_leaves_no_process_and_no_passing_report(tmp_path, name):
    report = tmp_path / "report.json"
    report.write_text('{"passed": true}')
    command = "pytest_onnx2tf fuzz --workers 2 --converter slow:always --operators Relu --json report.json"
    assert stop_while_hanging(tmp_path, command.split(), getattr(signal, name)) != 0
    assert not report.exists() or '"passed": false' in report.read_text()
