"""`optimize` on fuzzed graphs that are rich in transposes, beside tf2onnx's optimizer and ONNX Runtime's.

    python benchmarks/optimizer_peers.py --examples 10000        (needs tf2onnx in the same environment)

A peer handles a graph if it returns, within 10 seconds, a model that runs and gives the same results. Exits 1 if
`optimize` changes a result or adds a transpose.
"""

import argparse
import logging
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import hypothesis
import numpy as np
import onnx
import onnxruntime as ort
from bare import count_transposes, onnx_session
from tf2onnx.graph import GraphUtil
from tqdm import tqdm

from onnx2tf_converter import optimize
from pytest_onnx2tf.strategies import graphs


def by_onnxruntime(model):
    """At the basic level, which has the transpose optimizer and writes standard operators."""
    with tempfile.TemporaryDirectory() as folder:
        onnx_session(model, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC, str(Path(folder, "model.onnx")))
        return onnx.load(Path(folder, "model.onnx"))


def by_tf2onnx(model):
    return GraphUtil.optimize_model_proto(onnx.ModelProto.FromString(model.SerializeToString()), catch_errors=False)


def same(got, wanted):
    if got.shape != wanted.shape or got.dtype != wanted.dtype or wanted.dtype.kind != "f":
        return got.dtype == wanted.dtype and np.array_equal(got, wanted)
    share = 1e-2 if wanted.dtype == np.float16 else 1e-4
    scale = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0)
    return np.allclose(got, wanted, rtol=share, atol=share * scale + 1e-6, equal_nan=True)


def give_up(*_):
    raise TimeoutError


def transposes_after(optimizer, case, expected):
    """None if the optimizer failed or changed a result."""
    # tf2onnx's optimizer never ends on some graphs, and can swallow the first interruption.
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, 10, 1)
    try:
        model = optimizer(case.model)
        results = onnx_session(model).run([output.name for output in case.model.graph.output], dict(case.inputs))
    except Exception:  # Any optimizer may fail in any way: that is what is counted.
        return None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return count_transposes(model.graph) if all(map(same, results, expected)) else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--examples", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="a folder for the graphs that `optimize` fails on")
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    ort.set_default_logger_severity(4)
    counts, progress = Counter(), tqdm(total=args.examples, mininterval=10)

    @hypothesis.seed(args.seed)
    @hypothesis.settings(
        max_examples=args.examples, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(graphs(focus="transposes", min_nodes=3))
    def compare(case):
        counts["graphs"] += 1
        progress.update()
        try:
            expected = onnx_session(case.model).run(None, dict(case.inputs))
        except Exception:  # ONNX Runtime's errors have no common base class.
            counts["with no reference"] += 1
            return
        before, ours = count_transposes(case.model.graph), transposes_after(optimize, case, expected)
        if ours is None or ours > before:
            counts["FAILED"] += 1
            if args.save:
                args.save.mkdir(parents=True, exist_ok=True)
                onnx.save(case.model, args.save / f"{counts['graphs']}.onnx")
                np.savez(args.save / f"{counts['graphs']}.npz", **case.inputs)
            return
        counts.update({"transposes before": before, "transposes after": ours})
        for name, peer in (("tf2onnx", by_tf2onnx), ("ONNX Runtime", by_onnxruntime)):
            if (theirs := transposes_after(peer, case, expected)) is not None:
                counts.update({f"{name} handles": 1, f"{name} leaves": theirs, f"{name}'s graphs, we leave": ours})

    compare()
    print(*(f"{name}: {count}" for name, count in counts.items()), sep="\n")
    sys.exit(bool(counts["FAILED"]))


if __name__ == "__main__":
    main()
