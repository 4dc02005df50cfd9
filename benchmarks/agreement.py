"""Check existing TFLite files against a folder of cases, one verdict a line.

    python benchmarks/agreement.py CASES FILES [--judge SCRIPT] [--io-layout either] [--default-inputs]

CASES holds folders in ONNX's backend-test layout, and FILES holds <case>.tflite from any converter. With --judge,
an independent scorer is run as `SCRIPT CASES --tflite FILES --list`, and the cases on which the two differ are counted.
"""

import argparse
import collections
import json
import subprocess
import sys
from pathlib import Path

from pytest_onnx2tf import check_parity

SAME_VERDICT = {"pass": "pass", "wrong": "mismatch", "crash": "runtime_error"}


def judged(script: Path, cases: Path, files: Path) -> dict[str, str]:
    command = [sys.executable, script, cases, "--tflite", files, "--list"]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()[:-1]
    return {name: json.loads(result)["verdict"] for name, result in (line.split(" ", 1) for line in lines)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("files", type=Path)
    parser.add_argument("--judge", type=Path)
    parser.add_argument("--io-layout")
    parser.add_argument("--default-inputs", action="store_true", help="generate inputs, and ignore the stored ones")
    parser.add_argument("--verbose", action="store_true", help="explain each failure")
    args = parser.parse_args()
    verdicts = judged(args.judge, args.cases, args.files) if args.judge else {}
    counts: collections.Counter[str] = collections.Counter()
    for file in sorted(args.files.glob("*.tflite")):
        case = args.cases / file.stem
        inputs = None if args.default_inputs else case
        record = check_parity(case / "model.onnx", tflite=file, inputs=inputs, io_layout=args.io_layout)
        counts[record.outcome] += 1
        differs = bool(verdicts) and SAME_VERDICT[verdicts[file.stem]] != record.outcome
        counts["differ from the judge"] += differs
        remark = f"  JUDGE: {verdicts[file.stem]}" if differs else ""
        print(f"{file.stem:45} {record.outcome:14} {record.seconds:6.2f} s  {record.culprit or ''}{remark}", flush=True)
        if args.verbose and (record.warnings or not record.passed):
            print(record)
    print(", ".join(f"{count} {name}" for name, count in counts.items() if verdicts or count))
    return int(counts["differ from the judge"] > 0)


if __name__ == "__main__":
    sys.exit(main())
