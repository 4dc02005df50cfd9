"""Models of timm, transformers and MONAI, exported from PyTorch."""

import numpy as np
import timm
import torch
import transformers
from scipy.ndimage import gaussian_filter

from real_models.inputs import SAMPLE_RATE, SENTENCE, picture, speech
from real_models.pytorch import Wrapped, export, seed_weights
from real_models.zoo import Built

APACHE, SEEDED = "Apache-2.0", "seeded random"


def with_seeded_weights(file, architecture: str, size: int = 224, *, dynamo: bool, fold_branches=False) -> Built:
    model = timm.create_model(architecture)
    pictures = [picture(name, size, size) for name in ("chelsea", "astronaut", "coffee", "page")]
    seed_weights(model, np.concatenate(pictures))
    if fold_branches:
        model = timm.utils.reparameterize_model(model)
    exporter = export(model, file, {"input": pictures[0]}, dynamo=dynamo)
    return Built(pictures[:1], f"timm {timm.__version__}: {architecture}, by {exporter}", APACHE, SEEDED)


def convnext_atto(zoo, file):
    return with_seeded_weights(file, "convnext_atto", dynamo=True)


def fastvit_mci0(zoo, file):
    return with_seeded_weights(file, "fastvit_mci0", 256, dynamo=False, fold_branches=True)


def mobilenetv3(zoo, file):
    return with_seeded_weights(file, "mobilenetv3_small_100", dynamo=True)


def swin_t(zoo, file):
    return with_seeded_weights(file, "swin_tiny_patch4_window7_224", dynamo=True)


def resnet18(zoo, file):
    model, cat = timm.create_model("resnet18.a1_in1k", pretrained=True), picture("chelsea", 224, 224)
    open_batch = {name: {0: "batch"} for name in ("input", "output")}
    exporter = export(model, file, {"input": cat}, dynamo=False, dynamic_axes=open_batch)
    return Built([cat], f"Hugging Face: timm/resnet18.a1_in1k, by {exporter}", APACHE)


def unet3d(zoo, file):
    import monai  # Slow to import.

    model = monai.networks.nets.UNet(3, 1, 3, channels=(8, 16, 32, 64), strides=(2, 2, 2), num_res_units=2)
    blobs = gaussian_filter(np.random.default_rng(0).normal(size=(32, 48, 64)), sigma=2)
    volume = np.float32(blobs / blobs.std())[None, None]
    seed_weights(model, volume)
    exporter = export(model, file, {"volume": volume}, dynamo=False)
    return Built([volume], f"MONAI {monai.__version__}: UNet, by {exporter}", APACHE, SEEDED)


def from_transformers(file, repository: str, model, inputs, outputs=("output",), **options) -> Built:
    exporter = export(model, file, inputs, outputs, **options)
    source = f"Hugging Face: {repository}, by transformers {transformers.__version__} and {exporter}"
    return Built([np.asarray(array) for array in inputs.values()], source, APACHE)


def whisper_tiny_enc(zoo, file):
    repository = "openai/whisper-tiny"
    to_spectrogram = transformers.WhisperFeatureExtractor.from_pretrained(repository)
    features = to_spectrogram(speech(zoo), sampling_rate=SAMPLE_RATE, return_tensors="np").input_features
    encoder = transformers.WhisperModel.from_pretrained(repository).encoder
    model = Wrapped(encoder, lambda encoder, features: encoder(features).last_hidden_state)
    return from_transformers(file, repository, model, {"input_features": features}, dynamo=False)


def distilgpt2(zoo, file):
    repository = "distilbert/distilgpt2"
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(SENTENCE, return_tensors="np")
    gpt = transformers.AutoModelForCausalLM.from_pretrained(repository, use_cache=False)
    model = Wrapped(gpt, lambda gpt, ids, mask: gpt(input_ids=ids, attention_mask=mask).logits)
    inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    return from_transformers(file, repository, model, inputs, dynamo=True)


def confident_boxes(detector, pixels):
    """The boxes, scores and labels that an app would show, best first. Their number depends on the picture."""
    found = detector(pixel_values=pixels)
    scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)  # The last class is "nothing".
    scores, ranking = scores.topk(detector.config.num_queries)
    kept = scores > 0.5
    return found.pred_boxes[0][ranking][kept], scores[kept], labels[ranking][kept]


def detr(zoo, file):
    repository = "facebook/detr-resnet-50"
    model = Wrapped(transformers.DetrForObjectDetection.from_pretrained(repository), confident_boxes)
    inputs = {"pixel_values": picture("coffee", 320, 320)}
    return from_transformers(file, repository, model, inputs, ("boxes", "scores", "labels"), dynamo=False)


def decoding_step(decoder, ids, mask, positions, *past):
    """The logits and the grown cache. A cache is the keys and the values of each layer in turn."""
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
        cache.update(keys, values, layer)
    logits = decoder(ids, mask, positions, past_key_values=cache, use_cache=True).logits
    return logits, *(tensor.contiguous() for layer in cache.layers for tensor in (layer.keys, layer.values))


def smollm2_kv(zoo, file):
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    decoder = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).eval()
    chat = "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n"
    ids = transformers.AutoTokenizer.from_pretrained(repository)(chat, return_tensors="pt").input_ids
    slots = [f"{layer}.{kind}" for layer in range(decoder.config.num_hidden_layers) for kind in ("key", "value")]

    @torch.no_grad()
    def inputs_for_last(count):
        """The prompt's last tokens are new, and the others are in the cache."""
        seen = ids.shape[1] - count
        _, *past = decoding_step(decoder, ids[:, :seen], None, None)
        return {
            "input_ids": ids[:, seen:].clone(),
            "attention_mask": torch.ones_like(ids),
            "position_ids": torch.arange(seen, seen + count).reshape(1, count),
            **{f"past_key_values.{slot}": tensor for slot, tensor in zip(slots, past)},
        }

    # The exporter would fix a size of 1, so it sees three new tokens. The stored input has one, as decoding does.
    open_sizes = ({1: "seq"}, {1: "total"}, {1: "seq"}, *[{2: "past"}] * len(slots))
    model, outputs = Wrapped(decoder, decoding_step), ["logits", *(f"present.{slot}" for slot in slots)]
    built = from_transformers(
        file, repository, model, inputs_for_last(3), outputs, dynamo=True, dynamic_shapes=(open_sizes,)
    )
    return Built([tensor.numpy() for tensor in inputs_for_last(1).values()], built.source, built.licence)
