"""A quantized file is never silently worse: what the result and the command say of it."""

import io
import sys

import numpy as np
import onnx
import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from onnx2tf_converter._quantize import running
from pytest_onnx2tf._cli import main
from quantizing import assert_quantizes, lowest_snr, weights
from tampering import net


def int8(g, *outputs, **options):
    return convert(g.model(*outputs), quantize="int8", calibration=[g.feeds], **options)


def losses(conversion):
    return [note for note in conversion.notes if " lost " in note]


def test_every_float_operator_is_listed_and_the_note_names_the_first():
    g = Graph()
    x = g.input(normal(4, 8))
    for _ in range(7):
        x = g.Sin(x)
    conversion = int8(g, x)
    assert [(each.node, each.op_type) for each in conversion.float_operators] == [(f"sin{n}", "Sin") for n in range(7)]
    assert str(conversion.float_operators[0]).startswith("Sin 'sin0' stays in float: there is no int8 kernel")
    assert "Left in float: Sin 'sin0', as there is no int8 kernel" in conversion.notes[-1]
    assert "and 2 more, which float_operators (--why-float) lists" in conversion.notes[-1]


@pytest.mark.parametrize(("mode", "db"), [("dynamic_int8", 35), ("dynamic_int4", 15), ("int8", 30), ("int16", 35)])
def test_the_worst_layer_comes_first(mode, db):
    g = Graph()
    x = g.input(normal(16, 64))
    for layer in range(3):
        matrix = weights(64, 64, seed=layer)
        if layer == 1:
            matrix[:, ::32] = 1.0  # The other weights get coarse steps.
        x = g.Abs(g.Gemm(x, matrix, transB=1))
    worst = assert_quantizes(g, x, mode=mode, db=db - 5).worst_layers
    assert (worst[0].node, worst[0].op_type) == ("gemm2", "Gemm")
    assert [layer.snr_db for layer in worst] == sorted(layer.snr_db for layer in worst)
    assert db - 5 < worst[0].snr_db < db + 10


def test_a_lost_output_is_named_and_the_advice_saves_it():
    g = Graph()
    x = g.input(normal(16, 16))
    # Beside the offset, the signal is less than a step.
    drowned = g.Sub(g.Abs(g.Add(g.Gemm(x, weights(8, 16), transB=1), 500.0)), 500.0)
    outputs = g.Gemm(x, weights(4, 16), transB=1), drowned
    (note,) = losses(int8(g, *outputs))
    assert note.startswith("The output 'sub3_0' is mostly lost in int8")
    assert "Try min_snr=20 with io_dtype='float32', or dynamic_int8." in note
    assert not losses(assert_quantizes(g, *outputs, db=20, min_snr=20, io_dtype="float32"))
    assert_quantizes(g, *outputs, mode="dynamic_int8")


def test_a_lost_part_of_a_concat_is_named_and_the_advice_saves_it():
    g = Graph()
    x = g.input(normal(16, 16))
    result = g.Concat(g.Gemm(x, weights(4, 16) * 200, transB=1), g.Sigmoid(g.Gemm(x, weights(3, 16), transB=1)), axis=1)
    (note,) = losses(int8(g, result))
    assert note.startswith("Part of the output 'concat3_0' is lost in int8: Concat 'concat3'")
    assert "'sigmoid2_0' spans only" in note
    assert "io_dtype='float32'" in note
    assert not losses(int8(g, result, io_dtype="float32"))


def test_lost_channels_of_an_output_are_named_and_the_advice_saves_them():
    g, gains = Graph(), np.float32([1, 1e-3, 1, 1e-3, 1e-3, 1e-3])
    result = g.Conv(g.input(normal(1, 4, 8, 8)), weights(6, 4, 1, 1) * gains[:, None, None, None])
    (note,) = losses(int8(g, result, io_layout="channels_last"))
    assert "entries 1, 3 to 5 of its axis 1" in note
    assert "io_dtype='float32' with keep_float=['conv0']" in note
    assert not losses(int8(g, result, io_layout="channels_last", io_dtype="float32", keep_float=["conv0"]))


def test_lost_indices_are_named():
    g = Graph()
    (note,) = losses(int8(g, g.ArgMax(g.Add(g.input(normal(64, 16)), 2000.0), axis=1)))
    assert note.startswith("The output 'argmax1_0' is mostly lost in int8")


def test_unlikely_classes_that_round_to_zero_are_no_loss():
    g = Graph()
    logits = g.Gemm(g.input(normal(32, 16)), weights(4, 16), [0.0, 0.0, 0.0, -12.0], transB=1)
    assert not losses(int8(g, g.Softmax(logits)))


def test_the_command_takes_the_options_and_says_why_nodes_are_in_float(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    samples = normal(3, 4, 6, 8)
    onnx.save(net(), "net.onnx")
    np.save("samples.npy", samples)
    line = "convert net.onnx -o net.tflite --quantize int8 --calibration samples.npy"
    flags = "--keep-float conv0,Tanh --per-tensor --io-dtype float32 --io-dtype x0=uint8 --min-snr 20 --why-float"
    assert main(f"{line} {flags}".split()) == 0
    options = {"keep_float": ["conv0", "Tanh"], "per_channel": False, "io_dtype": ["float32", {"x0": "uint8"}]}
    expected = convert(net(), quantize="int8", calibration=samples, **options)
    assert (tmp_path / "net.tflite").read_bytes() == expected.tflite
    assert lowest_snr(expected.tflite, net(), {"x0": samples[:1]}) > 30
    printed = capsys.readouterr().out
    assert "Tanh 'tanh3' stays in float: keep_float names it" in printed
    assert str(expected.worst_layers[0]) in printed

    assert main(f"{line} -o strict.tflite --min-snr 90".split()) == 1
    assert "min_snr=90 cannot be met" in capsys.readouterr().err
    assert not (tmp_path / "strict.tflite").exists()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_progress_on_a_terminal_only(is_terminal, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(sys, "stderr", Stream())
    monkeypatch.setattr(running, "_SECONDS_BEFORE_PROGRESS", 0)
    convert(net(), quantize="int8", calibration=normal(4, 4, 6, 8))
    shown = sys.stderr.getvalue()
    assert ("calibrating" in shown, "choosing ranges" in shown) == (is_terminal, is_terminal)
