"""Does the check agree with the independent scorer about another converter's files?

    python benchmarks/agreement.py CASES FILES [NAME ...] [--io-layout either] [--default-inputs]

FILES holds a file for each case, as onnx2tf_files.py writes them. The scorer compares outputs on the stored inputs
alone, so the check may rightly fail a file that the scorer passes: --verbose shows why. Exits 1 if the two differ.
"""

import argparse
import collections
import sys
from pathlib import Path

from case_folders import find_cases, find_file
from score import score

from pytest_onnx2tf import check_parity

SAME_VERDICT = {"pass": "pass", "wrong": "mismatch", "crash": "runtime_error"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("files", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--io-layout")
    parser.add_argument("--default-inputs", action="store_true", help="generate inputs, and ignore the stored ones")
    parser.add_argument("--verbose", action="store_true", help="explain each failure")
    args = parser.parse_args()
    files = {case: file for case in find_cases(args.cases, args.names) if (file := find_file(args.files, case))}
    # The scorer forks, so it goes first, before the check has a worker.
    verdicts = {case: score(case, args.files)[0] for case in files}
    outcomes, differences = collections.Counter(), 0
    for case, file in files.items():
        inputs = None if args.default_inputs else case
        record = check_parity(case / "model.onnx", tflite=file, inputs=inputs, io_layout=args.io_layout)
        outcomes[record.outcome] += 1
        differs = SAME_VERDICT[verdicts[case]] != record.outcome
        differences += differs
        remark = f"  SCORER: {verdicts[case]}" if differs else ""
        print(f"{case.name:45} {record.outcome:14} {record.seconds:6.2f} s  {record.culprit or ''}{remark}", flush=True)
        if args.verbose and (record.warnings or not record.passed):
            print(record)
    print(*(f"{count} {outcome}," for outcome, count in outcomes.items()), f"{differences} differ from the scorer")
    return int(differences > 0 or not files)


if __name__ == "__main__":
    sys.exit(main())
