"""The installed onnx package's node conformance cases."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests


@dataclass(frozen=True)
class NodeCase:
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list

    def bound(self, live=1):
        """The model with all but its first inputs as constants, as exports have weights and axes, and its feeds."""
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        del model.graph.input[:]
        feeds = {}
        for index, (info, data) in enumerate(zip(self.model.graph.input, self.inputs)):
            if index < live or not info.type.HasField("tensor_type"):
                model.graph.input.append(info)
                feeds[info.name] = data
            else:
                model.graph.initializer.append(numpy_helper.from_array(data, info.name))
        return model, feeds


def node_cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        loaded = load_model_tests(kind="node")
    return [_in_memory(case) if case.model else _on_disk(case) for case in sorted(loaded, key=lambda case: case.name)]


def _in_memory(case):
    def array(data):
        if isinstance(data, onnx.TensorProto):
            return numpy_helper.to_array(data)
        return data if data is None or isinstance(data, list) else np.asarray(data)

    inputs, outputs = case.data_sets[0]
    return NodeCase(case.name.removeprefix("test_"), case.model, [*map(array, inputs)], [*map(array, outputs)])


def _on_disk(case):
    """Older releases ship the cases as files."""
    folder = Path(case.model_dir)
    model = onnx.load(folder / "model.onnx")

    def arrays(kind, infos):
        files = [folder / "test_data_set_0" / f"{kind}_{index}.pb" for index in range(len(infos))]
        plain = [info.type.HasField("tensor_type") for info in infos]
        return [numpy_helper.to_array(onnx.load_tensor(file)) if ok else None for file, ok in zip(files, plain)]

    inputs, outputs = arrays("input", model.graph.input), arrays("output", model.graph.output)
    return NodeCase(case.name.removeprefix("test_"), model, inputs, outputs)
