import onnx
import pytest

import gate_project
import onnx2tf_converter

WASTEFUL = """
<ir_version: 10, opset_import: ["": 18]>
net (float[N,3,4] x) => (float[N,3,4] y) {
    there = Transpose<perm = [0, 2, 1]>(x)
    active = Tanh(there)
    y = Transpose<perm = [0, 2, 1]>(active)
}
"""


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_the_passes_are_listed(command):
    assert [line.split()[0] for line in command("optimize --list-passes").out.splitlines()] == [
        *onnx2tf_converter.PASSES
    ]


def test_the_result_is_verified_and_passes_can_be_switched_off(command):
    onnx.save(gate_project.parse(WASTEFUL), "wasteful.onnx")
    done = command("optimize wasteful.onnx -o lean.onnx")
    assert done.out == (
        "wrote lean.onnx: 1 node, 0 transposes (before: 3 nodes, 2 transposes); verified against the original\n"
    )
    assert op_types("lean.onnx") == ["Tanh"]
    assert command(f"optimize wasteful.onnx -o same.onnx --disable {','.join(onnx2tf_converter.PASSES)}").code == 0
    assert op_types("same.onnx") == op_types("wasteful.onnx")


@pytest.mark.parametrize("positions", [[1], [0, -1]])
def test_the_passes_that_break_a_model_are_named_and_nothing_is_written(command, folder, monkeypatch, positions):
    broken = [list(onnx2tf_converter.PASSES)[position] for position in positions]

    def optimize(model, *, disable):
        return gate_project.network(faulty=not set(broken) <= set(disable))

    monkeypatch.setattr(onnx2tf_converter, "optimize", optimize)
    done = command("optimize net.onnx -o lean.onnx")
    assert done.code == 1
    assert done.err.endswith(f"Run again with --disable {','.join(broken)}. Nothing was written.\n")
    assert not (folder / "lean.onnx").exists()
    assert command(f"optimize net.onnx -o lean.onnx --disable {','.join(broken)}").code == 0


def test_a_model_that_cannot_be_run_is_written_only_on_request(command, folder):
    onnx.save(gate_project.unsupported(), "odd.onnx")
    done = command("optimize odd.onnx -o lean.onnx")
    assert (done.code, "--no-verify" in done.err, (folder / "lean.onnx").exists()) == (1, True, False)
    assert command("optimize odd.onnx -o lean.onnx --no-verify").out.endswith("not verified\n")
    assert op_types("lean.onnx") == ["Warp", "Weft"]


@pytest.mark.parametrize("options", ["", "net.onnx", "net.onnx -o net.onnx", "net.onnx -o out --disable nothing"])
def test_bad_usage_exits_2(command, options):
    assert command(f"optimize {options}").code == 2


def test_sparse_initializers_are_refused_as_such(command):
    model = gate_project.parse(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2] x) => (float[2] y) {y = Add(x, k)}'
    )
    values = onnx.helper.make_tensor("k", onnx.TensorProto.FLOAT, [1], [3])
    indices = onnx.helper.make_tensor("", onnx.TensorProto.INT64, [1], [0])
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2]))
    onnx.save(model, "sparse.onnx")
    done = command("optimize sparse.onnx -o out.onnx")
    assert (done.code, "sparse initializers" in done.err) == (1, True)
