"""Reads and writes cases: folders in ONNX's backend-test layout.

    NAME/model.onnx
    NAME/test_data_set_N/input_K.pb     in the order of the model's inputs
    NAME/test_data_set_N/output_K.pb    optional
    NAME/tolerance                      optional: the error that score.py allows, as a share of an output's range

It imports nothing of the project, so it also runs where only the packages that export the models are installed.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

FIRST_DATA_SET = "test_data_set_0"
DEFAULT_TOLERANCE = 1e-4


def find_cases(folder: Path, names=()) -> list[Path]:
    """The named cases, from the folder or its `extra`; without names, all that are in the folder itself."""
    found = {file.parent.name: file.parent for file in sorted(folder.glob("*/model.onnx"))}
    if not names:
        return list(found.values()) or sys.exit(f"{folder} has no NAME/model.onnx: see docs/figures.md")
    found = {file.parent.name: file.parent for file in folder.glob("extra/*/model.onnx")} | found
    if missing := [name for name in names if name not in found]:
        sys.exit(f"{folder} does not have {', '.join(missing)}: see docs/figures.md")
    return [found[name] for name in names]


def graph_of(case: Path) -> onnx.GraphProto:
    return onnx.load(case / "model.onnx", load_external_data=False).graph


def true_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old models list their weights among the inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    return [info for info in graph.input if info.name not in weights]


def read_arrays(data_set: Path, kind: str, infos) -> dict[str, np.ndarray]:
    """The "input" or "output" files of a data set by name, or nothing if it has none of that kind."""
    if not (data_set / f"{kind}_0.pb").exists():
        return {}
    return {
        info.name: onnx.numpy_helper.to_array(onnx.load_tensor(data_set / f"{kind}_{number}.pb"))
        for number, info in enumerate(infos)
    }


def write_arrays(data_set: Path, kind: str, arrays: dict[str, np.ndarray]) -> None:
    data_set.mkdir(parents=True, exist_ok=True)
    for number, (name, array) in enumerate(arrays.items()):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.asarray(array), name), data_set / f"{kind}_{number}.pb")


def stored_inputs(case: Path) -> dict[str, np.ndarray]:
    """Those of the first data set."""
    return read_arrays(case / FIRST_DATA_SET, "input", true_inputs(graph_of(case)))


def data_sets(case: Path) -> list[tuple[dict[str, np.ndarray], dict[str, np.ndarray]]]:
    """The inputs and the stored outputs of each."""
    graph = graph_of(case)
    return [
        (read_arrays(folder, "input", true_inputs(graph)), read_arrays(folder, "output", graph.output))
        for folder in sorted(case.glob("test_data_set_*"))
    ]


def shapes_of(arrays: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}


def shapes_to_fix(case: Path) -> dict[str, tuple[int, ...]]:
    """The shapes of the stored inputs, or nothing if the model leaves no size open."""
    dims = [dim for info in true_inputs(graph_of(case)) for dim in info.type.tensor_type.shape.dim]
    return shapes_of(stored_inputs(case)) if any(dim.dim_value <= 0 for dim in dims) else {}


def tolerance_of(case: Path) -> float:
    file = case / "tolerance"
    return float(file.read_text()) if file.exists() else DEFAULT_TOLERANCE


def find_file(folder: Path, case: Path) -> Path | None:
    """The case's file in a folder of another converter's files."""
    candidates = (folder / f"{case.name}{ending}.tflite" for ending in ("_float32", ""))
    return next((file for file in candidates if file.exists()), None)
