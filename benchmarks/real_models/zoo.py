"""The list of models, and the folder that they are built in."""

import importlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from case_folders import FIRST_DATA_SET, graph_of, true_inputs, write_arrays


@dataclass(frozen=True)
class Entry:
    """The recipe is the function with the model's name in `module`, which is imported only when it is needed."""

    module: str
    description: str
    extra: bool = False

    def folder(self, name: str) -> Path:
        return Path("extra", name) if self.extra else Path(name)


@dataclass(frozen=True)
class Built:
    """What a recipe returns, once it has written the model's file."""

    inputs: list[np.ndarray]
    """In the order of the model's inputs."""
    source: str
    licence: str
    weights: str = "pretrained"
    tolerance: float = 1e-3
    """For score.py. Rounding adds up over a deep network, so this is ten times that of a small case."""


# A quantized model's outputs move by a few percent in ONNX Runtime itself, when a value rounds the other way.
QUANTIZED_TOLERANCE = 0.05

CATALOG = {
    "magika": Entry("published", "File types from bytes"),
    "minilm": Entry("published", "Sentence embeddings"),
    "minilm_quant": Entry("published", "minilm, dynamically quantized"),
    "picodet_layout": Entry("published", "Page layout detection"),
    "piper_vits": Entry("published", "Text to speech, with sizes that depend on values"),
    "ppocr_cls": Entry("published", "Text orientation"),
    "ppocr_det": Entry("published", "Text detection"),
    "ppocr_rec": Entry("published", "Text recognition"),
    "silero_vad": Entry("published", "Voice detection, with state and branches"),
    "convnext_atto": Entry("exported", "Image classifier, random weights"),
    "distilgpt2": Entry("exported", "Language model without a cache"),
    "fastvit_mci0": Entry("exported", "MobileCLIP's image encoder, random weights"),
    "mobilenetv3": Entry("exported", "Image classifier, random weights"),
    "resnet18": Entry("exported", "Image classifier"),
    "swin_t": Entry("exported", "Vision transformer, random weights"),
    "unet3d": Entry("exported", "3-D segmentation, random weights"),
    "whisper_tiny_enc": Entry("exported", "Speech encoder"),
    "yolov8n": Entry("published", "Object detection; AGPL-3.0", extra=True),
    "detr": Entry("exported", "Object detection with a score threshold", extra=True),
    "smollm2_kv": Entry("exported", "One step of a language model with a key-value cache", extra=True),
    "minilm_fused": Entry("derived", "minilm with ONNX Runtime's fused operators", extra=True),
    "minilm_q4": Entry("derived", "minilm with 4-bit weights", extra=True),
    "resnet18_qdq": Entry("derived", "resnet18 in int8, with QuantizeLinear and DequantizeLinear", extra=True),
    "resnet18_qoperator": Entry("derived", "resnet18 in int8, with QLinear operators", extra=True),
}


class Zoo:
    def __init__(self, folder: Path):
        self.folder, self.cache = folder, folder / ".cache"
        self.cache.mkdir(parents=True, exist_ok=True)

    def case(self, name: str) -> Path:
        """The model's folder. It appears whole or not at all, so one that exists is finished."""
        entry = CATALOG[name]
        case = self.folder / entry.folder(name)
        if not (case / "model.onnx").exists():
            recipe = getattr(importlib.import_module(f"real_models.{entry.module}"), name)
            with tempfile.TemporaryDirectory(dir=self.cache) as scratch:
                draft = Path(scratch, name)
                draft.mkdir()
                describe(draft, recipe(self, draft / "model.onnx"))
                case.parent.mkdir(exist_ok=True)
                draft.rename(case)
        return case


def describe(case: Path, built: Built) -> None:
    names = [info.name for info in true_inputs(graph_of(case))]
    write_arrays(case / FIRST_DATA_SET, "input", dict(zip(names, built.inputs, strict=True)))
    (case / "tolerance").write_text(f"{built.tolerance}\n")
    facts = {"source": built.source, "licence": built.licence, "weights": built.weights}
    (case / "meta.json").write_text(json.dumps(facts, indent=1) + "\n")
