"""Convert each model with dynamic sizes once, and check it at its stored size and at others.

    python benchmarks/second_size.py MODELS

The batch is doubled, and then the other dynamic axes, by repeating the stored inputs.
"""

import sys
from pathlib import Path

import numpy as np
from case_folders import find_cases, graph_of, stored_inputs, true_inputs

from pytest_onnx2tf import check_parity


def samples(case):
    stored, infos = stored_inputs(case), true_inputs(graph_of(case))
    dynamic = {info.name: [dim.dim_value <= 0 for dim in info.type.tensor_type.shape.dim] for info in infos}

    def doubled(batch):
        # A batch is an open axis of size 1, wherever it is.
        return {
            name: np.tile(
                array, [1 + (is_open and (size == 1) == batch) for is_open, size in zip(dynamic[name], array.shape)]
            )
            for name, array in stored.items()
        }

    both = {"batch": doubled(True), "other axes": doubled(False)}
    return {label: new for label, new in both.items() if any(new[n].shape != stored[n].shape for n in stored)}


def main(models):
    for case in find_cases(models):
        for label, inputs in samples(case).items():
            record = check_parity(case / "model.onnx", inputs=inputs)
            print(
                case.name,
                label,
                [list(array.shape) for array in inputs.values()],
                record.outcome,
                record.message[:100],
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
