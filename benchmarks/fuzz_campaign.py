"""A long campaign on the bundled converter, with ONNX's full checker run on the very same graphs.

python benchmarks/fuzz_campaign.py FINDINGS_FOLDER [--examples N] [--seed N] [--workers N]
"""

import argparse
import sys
from pathlib import Path

import onnx
from tqdm import tqdm

from pytest_onnx2tf._fuzz.campaign import Budget, make_plan, run_campaign
from pytest_onnx2tf.strategies._recipe import grow


def is_valid(plan, number):
    try:
        onnx.checker.check_model(grow(plan.space, plan.draw(number)[0]).case().model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        print(f"example {number} is not valid: {error}")
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("findings", type=Path)
    parser.add_argument("--examples", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    plan = make_plan(args.seed, {}, {})
    with tqdm(total=args.examples, disable=None, leave=False) as bar:
        report = run_campaign(plan, Budget(args.examples), args.findings, args.workers, lambda _: bar.update())
    print(report, end="\n\n")
    for kind in ("inconclusive", "refused"):
        print(f"{kind}: {report.outcomes[kind] / report.examples:.2%}")
    valid = sum(is_valid(plan, number) for number in range(report.examples))
    print(f"pass ONNX's full checker: {valid} of {report.examples}")
    sys.exit(0 if report.passed and valid == report.examples else 1)


if __name__ == "__main__":
    main()
