"""Other models of the list, as ONNX Runtime's optimizer and quantizers leave them."""

import onnx
from case_folders import stored_inputs
from onnxruntime import __version__, quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model

from real_models.inputs import picture
from real_models.zoo import QUANTIZED_TOLERANCE, Built


def made_from(case, tool: str, **more) -> Built:
    source = f"{case.name} through {tool} of ONNX Runtime {__version__}"
    return Built(list(stored_inputs(case).values()), source, "Apache-2.0", **more)


def minilm_fused(zoo, file):
    case = zoo.case("minilm")
    fused = optimize_model(onnx.load(case / "model.onnx"), "bert", num_heads=12, hidden_size=384, opt_level=0)
    fused.save_model_to_file(str(file))
    return made_from(case, "the transformer optimizer")


def minilm_q4(zoo, file):
    case = zoo.case("minilm")
    packer = MatMulNBitsQuantizer(onnx.load(case / "model.onnx"), block_size=32, is_symmetric=True)
    packer.process()
    packer.model.save_model_to_file(str(file))
    return made_from(case, "MatMulNBitsQuantizer")


class Photos(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = ["chelsea", "rocket", "coffee", "astronaut"]

    def get_next(self):
        return {"input": picture(self.left.pop(), 224, 224)} if self.left else None


def resnet18_in_int8(zoo, file, form, activations) -> Built:
    case = zoo.case("resnet18")
    # Given a path, the quantizer would write a second model beside it.
    model = onnx.load(case / "model.onnx")
    quantization.quantize_static(model, file, Photos(), form, per_channel=True, activation_type=activations)
    return made_from(case, "quantize_static", tolerance=QUANTIZED_TOLERANCE)


def resnet18_qdq(zoo, file):
    return resnet18_in_int8(zoo, file, quantization.QuantFormat.QDQ, quantization.QuantType.QInt8)


def resnet18_qoperator(zoo, file):
    return resnet18_in_int8(zoo, file, quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8)
