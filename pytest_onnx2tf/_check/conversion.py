"""Convert the model of a check."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnx2tf_converter._for_plugin import calibration_samples, with_fixed_batches
from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._converters import Converter
from pytest_onnx2tf._converters.bundled import Bundled
from pytest_onnx2tf._converters.running import convert
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._source.model import Model
from pytest_onnx2tf._worker.client import Worker
from pytest_onnx2tf._worker.functions import local_function


def converted(worker: Worker, converter: Converter, model: Model, options: Options) -> Candidate:
    """Raises ``TaskFailed`` if the converter does."""
    with _convert_options(converter, model, options) as keywords:
        interface = {"io_layout": options.io_layout, "input_shapes": options.input_shapes}
        return worker.call(convert, converter, model.source, options=keywords, **interface)


@contextlib.contextmanager
def _convert_options(converter: Converter, model: Model, options: Options) -> Iterator[Mapping[str, Any]]:
    """The user's functions run in this process, so calibration samples reach the worker through a folder."""
    keywords = options.convert_options or {}
    if not isinstance(converter, Bundled) or keywords.get("calibration") is None:
        yield keywords
        return
    keywords = dict(keywords)
    named = keywords.pop("preprocess", None) or options.preprocess
    preprocess = None if named is None else local_function(named, "preprocess")
    inputs = with_fixed_batches(model.inputs, options.input_shapes)
    samples = calibration_samples(
        keywords["calibration"], inputs, model.outputs, preprocess, options.seed, options.label_files
    )
    with tempfile.TemporaryDirectory(prefix="pytest-onnx2tf-") as folder:
        for number, sample in enumerate(samples):
            # By position, since a model may call an input "file".
            np.savez(Path(folder, f"sample {number}"), *sample.arrays.values())
        yield {**keywords, "calibration": Path(folder)}
