"""The CPU time of one fuzzed graph (draw, convert, run both, compare), against one warm onnx2tf conversion.

    python benchmarks/fuzz_cost.py PEER_PYTHON [--rounds N]

PEER_PYTHON has onnx2tf installed. The two sides take turns, on the same graphs of up to 8 nodes.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import hypothesis
import onnx

from pytest_onnx2tf import check_parity
from pytest_onnx2tf._worker.client import Worker
from pytest_onnx2tf.strategies import graphs

GRAPHS_PER_ROUND, PEER_GRAPHS_PER_ROUND = 300, 20

# The first conversion warms it up. Only those that succeed are timed.
PEER = """
import pathlib, time, onnx2tf
times = []
for model in sorted(pathlib.Path().glob("*.onnx")):
    started = time.process_time()
    try:
        onnx2tf.convert(str(model), output_folder_path="out", non_verbose=True, not_use_onnxsim=True)
    except (Exception, SystemExit):
        continue
    times.append(time.process_time() - started)
pathlib.Path("times").write_text(" ".join(map(str, times[1:])))
"""


def cpu_seconds():
    """Of this process and of the check's worker together."""
    with Worker(60) as worker:
        return time.process_time() + worker.call(time.process_time)


def fuzz(seed):
    """Return the CPU seconds per graph, Hypothesis's own included, and the graphs."""
    cases = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=GRAPHS_PER_ROUND, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(graphs(max_nodes=8))
    def test(case):
        check_parity(case.model, inputs=case.inputs)
        cases.append(case)

    started = cpu_seconds()
    test()
    return (cpu_seconds() - started) / len(cases), cases


def peer_seconds(python, cases):
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(cases):
            onnx.save(case.model, Path(folder, f"{number}.onnx"))
        subprocess.run([os.path.abspath(python), "-c", PEER], cwd=folder, capture_output=True, check=True)
        return [float(word) for word in Path(folder, "times").read_text().split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer_python")
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    fuzz(seed=0)
    ours, theirs, nodes = [], [], []
    for seed in range(1, args.rounds + 1):
        seconds, cases = fuzz(seed)
        ours.append(seconds)
        nodes += [len(case.operators) for case in cases]
        theirs += peer_seconds(args.peer_python, cases[:: GRAPHS_PER_ROUND // PEER_GRAPHS_PER_ROUND])
    one, other = statistics.mean(ours), statistics.mean(theirs)
    print(
        f"one fuzzed graph:       {1000 * one:6.1f} ms (mean of {len(nodes)}, {statistics.mean(nodes):.1f} nodes each)"
    )
    print(f"one onnx2tf conversion: {1000 * other:6.1f} ms (mean of {len(theirs)})")
    print(f"ratio: {one / other:.3f}")


if __name__ == "__main__":
    main()
