"""Long campaigns, with what else is known of their graphs and findings.

    python benchmarks/fuzz_campaign.py FINDINGS [--examples N] [--seed N] [--workers N]
    python benchmarks/fuzz_campaign.py FINDINGS --models MODELS --examples 2000
    python benchmarks/fuzz_campaign.py FINDINGS --converter onnx2tf:PYTHON --minutes 30

With MODELS, a folder of folders that each hold a model.onnx, the examples are pieces of those, as many of each.
ONNX's full checker is run on generated graphs of the same seed, and each silent finding's own script is run.
"""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import onnx
from tqdm import tqdm

from pytest_onnx2tf._fuzz.campaign import Budget, make_plan, run_campaign

GRAPHS_VALIDATED = 1000


def count_invalid(plan):
    rng, invalid = random.Random(plan.seed), 0
    for _ in range(GRAPHS_VALIDATED):
        try:
            onnx.checker.check_model(plan.source.draw(plan.source.recipe(rng)).case().model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            print(f"a graph is not valid: {error}")
            invalid += 1
    return invalid


def shows_its_fault(finding):
    done = subprocess.run([sys.executable, finding.saved.path / "reproduce.py"], capture_output=True, text=True)
    return "differs from ONNX Runtime's" in done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("findings", type=Path)
    parser.add_argument("--examples", type=int, default=20_000)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--models", type=Path)
    parser.add_argument("--converter")
    parser.add_argument("--depth", choices=("nodes", "outputs"))
    parser.add_argument("--convert-options", type=json.loads, metavar="JSON")
    args = parser.parse_args()
    models = sorted(args.models.glob("*/model.onnx")) if args.models else [None]
    budget = Budget(-(-args.examples // len(models)), args.minutes and 60 * args.minutes / len(models))
    keywords = {"converter": args.converter, "convert_options": args.convert_options, "depth": args.depth}
    outcomes, findings, invalid = Counter(), [], 0
    for model in models:
        plan = make_plan(args.seed, keywords, {}, model=model)
        with tqdm(total=budget.examples, disable=None, leave=False) as bar:
            report = run_campaign(plan, budget, args.findings, args.workers, lambda _: bar.update())
        print(model or "generated", report, sep="\n", end="\n\n", flush=True)
        outcomes.update(report.outcomes)
        findings += report.findings.values()
        invalid += 0 if model else count_invalid(plan)
    for kind, count in outcomes.items():
        print(f"{kind}: {count} ({count / outcomes.total():.2%})")
    silent = [finding for finding in findings if finding.cause.kind == "mismatch"]
    shown = sum(map(shows_its_fault, silent))
    print(f"{len(findings)} findings; {len(silent)} are silently wrong, and the scripts of {shown} show that")
    if not args.models:
        print(f"fail ONNX's full checker: {invalid} of {GRAPHS_VALIDATED}")
    sys.exit(1 if findings or invalid else 0)


if __name__ == "__main__":
    main()
