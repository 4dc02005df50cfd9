"""Fuzz one reduced precision: each file must run, and each of its nodes be right to within its rounding.

    python benchmarks/fuzz_precisions.py PRECISION FINDINGS [--examples N] [--first N] [--seed N]

A campaign draws a precision for few of its graphs. Here every graph gets it, and is calibrated on its own samples.
Each failing graph is shrunk, and saved in FINDINGS. What is refused or cannot be judged is counted by its reason.
"""

import argparse
import random
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from onnx2tf_converter._quantize import MODES
from pytest_onnx2tf._fuzz.campaign import make_plan
from pytest_onnx2tf._fuzz.cause import Cause
from pytest_onnx2tf._fuzz.example import Reproducer
from pytest_onnx2tf._fuzz.findings import Findings
from pytest_onnx2tf._fuzz.manifest import CALIBRATED
from pytest_onnx2tf._fuzz.shrinking import Shrinker
from pytest_onnx2tf._fuzz.trial import Trial

REPORT_EVERY = 250


def draw_options(precision, rng):
    options = {"quantize": precision}
    if precision == "int8":
        options["io_dtype"] = rng.choice((None, "uint8", "float32", "float32"))
    if precision in (*CALIBRATED, "dynamic_int8") and rng.random() < 0.2:
        options["per_channel"] = False
    return {name: value for name, value in options.items() if value is not None}


def check(trial):
    """A second size that the model does not take is left out."""
    record = trial.check()
    if trial.second_sample is not None and (record is None or record.outcome == "inconclusive"):
        return check(replace(trial, second_sample=None))
    return trial, record


def run_example(plan, number, precision, findings):
    rng = random.Random(f"{plan.seed}/{number}")
    drawn = plan.source.draw(plan.source.recipe(rng))
    keywords = {**plan.keywords, "io_layout": rng.choice(plan.layouts)}
    trial, record = check(Trial(drawn.case(), keywords, drawn.second_sample(), draw_options(precision, rng)))
    if record is None:
        return Cause("unfit", "the graph's own samples cannot calibrate it")
    cause = trial.cause(record)
    if plan.is_failure(cause):
        shrinker = Shrinker(drawn, trial, record)
        shrinker.cut_nodes()
        cause = shrinker.cause()
        saved = findings.save(cause, Reproducer(shrinker.trial, shrinker.record, {}), plan.seed, number)
        print(f"graph {number}: {saved.path}", flush=True)
    return cause


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("precision", choices=MODES)
    parser.add_argument("findings", type=Path)
    parser.add_argument("--examples", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first graph")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    plan, findings = make_plan(args.seed, {}, {}), Findings(args.findings)
    causes, kinds = Counter(), Counter()
    for number in range(args.first, args.first + args.examples):
        cause = run_example(plan, number, args.precision, findings)
        causes[cause] += 1
        kinds[cause.kind] += 1
        if kinds.total() % REPORT_EVERY == 0:
            print(f"{kinds.total()} graphs: {dict(kinds)}", flush=True)
    for cause, count in causes.most_common():
        print(count, cause.kind, cause.symptom, *cause.operators)
    sys.exit(1 if any(map(plan.is_failure, causes)) else 0)


if __name__ == "__main__":
    main()
