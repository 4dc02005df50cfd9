"""How many injected faults does `graphs()` catch, and how small are the reproducers?

    python benchmarks/fuzz_faults.py [--seed N] [--examples N] [FAULT ...]

Each fault gets an ordinary Hypothesis test. It is caught by a graph that fails with the fault and passes without.
"""

import argparse
import functools
import statistics

import hypothesis
from fuzz_fault_list import FAULTS

from onnx2tf_converter import convert
from pytest_onnx2tf import check_parity
from pytest_onnx2tf.strategies import graphs


class Caught(Exception):
    pass


def faulty_convert(name, model, io_layout):
    fault = FAULTS[name]
    if fault.on_file:
        return fault.rewrite_file(convert(model, io_layout=io_layout).tflite)
    return convert(fault.rewrite_model(model), io_layout=io_layout)


def plays_a_part(fault, case):
    """Where a rewrite of the model changes nothing, the check would be that of the sound converter."""
    try:
        return bool(fault.on_file or fault.rewrite_model(case.model))
    except IndexError:  # The injected crash.
        return True


def verdict(fault, case):
    """The outcome with the fault, if the fault is what makes this graph fail."""
    if not plays_a_part(fault, case):
        return None
    check = functools.partial(check_parity, case.model, inputs=case.inputs, io_layout="onnx", find_culprit=False)
    converter = functools.partial(faulty_convert, fault.name)
    if fault.costs_transposes:
        sound = check()
        over = sound.passed and check(converter=converter, max_transposes=sound.facts.transposes).violations
        return "budget" if over else None
    record = check(converter=converter)
    # A rewrite may leave a model that is not valid. That the converter refuses it is no credit to the fuzzer.
    failed = not record.passed and not record.refused and record.outcome != "inconclusive"
    return record.outcome if failed and check().passed else None


def hunt(fault, seed, examples):
    """Return how many examples it took, the outcome and the shrunk case; or None."""
    drawn, first = [], []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(graphs())
    def test(case):
        drawn.append(None)
        if outcome := verdict(fault, case):
            first.append(len(drawn))
            raise Caught(outcome, case)

    try:
        test()
    except Caught as caught:
        return first[0], *caught.args
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("faults", nargs="*", default=list(FAULTS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--examples", type=int, default=1000)
    args = parser.parse_args()
    needed, sizes = [], []
    for name in args.faults:
        found = hunt(FAULTS[name], args.seed, args.examples)
        if found is None:
            print(f"{name:45} missed", flush=True)
            continue
        count, outcome, case = found
        needed.append(count)
        sizes.append(len(case.operators))
        print(f"{name:45} example {count:4}  {outcome:16} {', '.join(case.operators)}", flush=True)
    print(f"caught {len(sizes)} of {len(args.faults)} ({len(sizes) / len(args.faults):.0%})")
    if sizes:
        print(f"examples needed: median {statistics.median(needed):g}, most {max(needed)}")
        print(f"nodes in the reproducer: median {statistics.median(sizes):g}, most {max(sizes)}")


if __name__ == "__main__":
    main()
