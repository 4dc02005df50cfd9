"""The CPU time of drawing and checking default graphs, as a ratio to another release's in the same run.

    python benchmarks/fuzz_cost_release.py OTHER_PYTHON [--examples N] [--rounds N]

OTHER_PYTHON has the other release installed. The two take turns, each on its own default graphs and with its own
default check: first as a campaign, then as a Hypothesis test that calls `check_parity`.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile

HYPOTHESIS_TEST = """
import sys
import hypothesis
from pytest_onnx2tf import check_parity
from pytest_onnx2tf.strategies import graphs

@hypothesis.seed(int(sys.argv[4]))
@hypothesis.settings(
    max_examples=int(sys.argv[2]), database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
@hypothesis.given(graphs())
def test(case):
    check_parity(case.model, inputs=case.inputs)

test()
"""
WAYS = {"campaign": ["-m", "pytest_onnx2tf", "fuzz"], "Hypothesis test": ["-c", HYPOTHESIS_TEST]}


def cpu_seconds(python, way, examples, seed):
    """Of a process and of the worker that it starts."""
    # Isolated, since a PYTHONPATH would give both sides the same release.
    command = [os.path.abspath(python), "-I", *WAYS[way], "--examples", str(examples), "--seed", str(seed)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other_python")
    parser.add_argument("--examples", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    for way in WAYS:
        ours = theirs = 0
        for seed in range(args.rounds):
            ours += cpu_seconds(sys.executable, way, args.examples // args.rounds, seed)
            theirs += cpu_seconds(args.other_python, way, args.examples // args.rounds, seed)
        print(f"{way:16}{ours:6.1f} s against {theirs:6.1f} s: ratio {ours / theirs:.2f}", flush=True)


if __name__ == "__main__":
    main()
