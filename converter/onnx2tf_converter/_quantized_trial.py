"""Try a quantized file beside its float32 source. This runs as a script, since XNNPACK aborts on some scales."""

from __future__ import annotations

import json
import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np


class TrialFailed(Exception):
    """The file does not load or run. The message is LiteRT's."""


def try_file(tflite: bytes, source: bytes | None = None, sample: Mapping[str, Any] | None = None) -> dict[str, float]:
    """Load the file. With a sample, run it too, and return each real output's SNR against the source's, in dB."""
    request = pickle.dumps((tflite, source, sample))
    done = subprocess.run([sys.executable, "-P", __file__], input=request, capture_output=True, check=False)
    if done.returncode:
        lines = [line for line in done.stderr.decode(errors="replace").splitlines() if not line.startswith("INFO")]
        raise TrialFailed(lines[-1] if lines else f"it ends the process with status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def _outputs(tflite: bytes, sample: Mapping[str, Any] | None) -> dict[str, Any]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=tflite)
    interpreter.allocate_tensors()
    if sample is None:
        return {}
    runner, feeds = interpreter.get_signature_runner(), dict(sample)
    for name, detail in runner.get_input_details().items():
        scale, zero_point = detail["quantization"]
        if scale:
            feeds[name] = np.clip(np.rint(feeds[name] / scale) + zero_point, -128, 127).astype(detail["dtype"])
    outputs = runner(**feeds)
    for name, detail in runner.get_output_details().items():
        scale, zero_point = detail["quantization"]
        if scale:
            outputs[name] = (outputs[name].astype(np.float32) - zero_point) * scale
    return outputs


def _snr(tflite: bytes, source: bytes | None, sample: Mapping[str, Any] | None) -> dict[str, float]:
    got, found = _outputs(tflite, sample), {}
    for name, wanted in ({} if source is None else _outputs(source, sample)).items():
        if wanted.dtype.kind == "f" and wanted.shape == got[name].shape and wanted.any():
            signal = wanted.astype(np.float64)
            with np.errstate(all="ignore"):
                found[name] = float(10 * np.log10(np.square(signal).sum() / np.square(got[name] - signal).sum()))
    return found


if __name__ == "__main__":
    print(json.dumps(_snr(*pickle.load(sys.stdin.buffer))))
