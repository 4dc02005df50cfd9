import onnx
import pytest

from pytest_onnx2tf._cli import main
from small_network import small_network


@pytest.fixture(autouse=True)
def _model(project):
    onnx.save(small_network(), project.path / "network.onnx")


def test_a_campaign_on_a_models_pieces_finds_and_shrinks_a_fault(fuzz, project):
    code, report = fuzz("--from", "network.onnx", "--converter", "faulty:wrong_tanh", "--seed", "0", "--examples", "20")
    assert (code, [finding["operators"] for finding in report["findings"]]) == (1, [["Tanh"]])
    assert set(report["operators"]) <= {node.op_type for node in small_network().graph.node}
    project.runpytest("--onnx2tf-converter=faulty:wrong_tanh").assert_outcomes(failed=1)


def test_the_fixture_cuts_pieces_from_a_model_beside_the_test(project):
    project.makepyfile("def test_it(onnx2tf_fuzz): onnx2tf_fuzz('network.onnx', examples=15, max_nodes=3)")
    result = project.runpytest("-rP", "--onnx2tf-seed=0")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["covered: * of 9 operators*"])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--from", "absent.onnx"], "absent.onnx"),
        (["--from", "faulty.py"], "faulty.py"),
        (["--from", "network.onnx", "--ranks", "4"], "pieces of a model cannot include 'ranks'"),
        (["--from", "network.onnx", "--operators", "Softmax"], "cannot include 'Softmax'"),
    ],
)
def test_bad_usage_exits_with_2(capsys, arguments, complaint):
    assert main(["fuzz", *arguments]) == 2
    assert complaint in capsys.readouterr().err
