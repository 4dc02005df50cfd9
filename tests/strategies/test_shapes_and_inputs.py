import inspect

import numpy as np
import onnx
import pytest
from hypothesis.errors import InvalidArgument

from hypothesis_examples import examples
from onnx2tf_fixtures import BUILDERS
from pytest_onnx2tf import UsageError
from pytest_onnx2tf._source.references import ONNXRUNTIME
from pytest_onnx2tf.strategies import broadcast_pairs, builder_arguments, fixture_cases, model_inputs, shapes


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')


def test_shapes_have_every_rank_and_kind():
    drawn = examples(shapes(), 150)
    assert {len(shape) for shape in drawn} == {1, 2, 3, 4, 5, 6}
    long = [shape for shape in drawn if len(shape) >= 4]
    assert any(len(set(shape)) == 1 and shape[0] > 1 for shape in long)
    assert any(len(set(shape)) == len(shape) for shape in long)
    assert any(shape.count(1) >= 2 and max(shape) > 1 for shape in long)


def test_pairs_broadcast_in_both_directions():
    pairs = examples(broadcast_pairs(min_rank=2, max_rank=4), 150)
    assert {len(np.broadcast_shapes(*pair)) for pair in pairs} == {2, 3, 4}
    assert any(len(a) < len(b) for a, b in pairs)
    assert any(len(a) > len(b) for a, b in pairs)
    assert any(np.broadcast_shapes(*pair) not in pair for pair in pairs)


@pytest.mark.parametrize("builder", BUILDERS.values(), ids=BUILDERS)
def test_a_builder_takes_all_the_arguments_that_are_drawn_for_it(builder):
    assert set(examples(builder_arguments(builder), 1)[0]) == set(inspect.signature(builder).parameters)
    for case in examples(fixture_cases(builder), 15):
        onnx.checker.check_model(case.model, full_check=True)
        assert ONNXRUNTIME.evaluate(case.model, case.inputs)


def test_bad_arguments_are_named():
    with pytest.raises(InvalidArgument, match="min_rank=4 <= max_rank=2"):
        shapes(min_rank=4, max_rank=2)
    with pytest.raises(InvalidArgument, match="not one of the builders"):
        builder_arguments(print)


def test_inputs_keep_to_a_constraint_that_the_model_does_not_declare():
    model = parse("g (float[N,1,H,W] x) => (float[N,16,?,?] y) { y = SpaceToDepth <blocksize = 4> (x) }")
    drawn = {sample["x"].shape for sample in examples(model_inputs(model, max_side=20), 25)}
    assert all(height % 4 == width % 4 == 0 for _, _, height, width in drawn)
    assert len({shape[0] for shape in drawn}) > 1
    assert any(height != width for _, _, height, width in drawn)


def test_inputs_share_their_symbols_and_stay_inside_a_table():
    model = parse("""
        g (int64[?,?] ids, float[?,?] mask) => (float[?,?] y) <float[5] table = {1, 2, 3, 4, 5}> {
            rows = Gather (table, ids)
            y = Mul (rows, mask)
        }""")
    samples = examples(model_inputs(model, max_side=9), 15)
    assert all(sample["ids"].shape == sample["mask"].shape and sample["ids"].max() < 5 for sample in samples)
    assert len({sample["ids"].shape for sample in samples}) > 3


def test_a_model_that_nothing_runs_is_an_error():
    with pytest.raises(UsageError, match="Cannot draw inputs"):
        model_inputs(parse("g (float[N] x) => (float[N] y) { y = NoSuchOperator (x) }"))
