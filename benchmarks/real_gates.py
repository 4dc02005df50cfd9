"""Gate real models as a release would: on photos, by boxes, and over the steps of a stream.

    python benchmarks/real_gates.py MODELS [classifier] [detector] [voice] [decoder]

MODELS is the folder that models.py builds. The photos are crops of scikit-image's pictures, and the speech is what
the Piper voice says for its stored input.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import skimage.data
from bare import onnx_session
from case_folders import find_cases, stored_inputs
from PIL import Image

from onnx2tf_converter import convert
from pytest_onnx2tf import BoxAgreement, check_parity

PICTURES = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "retina")
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
STEPS = 50
VOICE_RATE, DETECTOR_RATE = 22_050, 16_000
FRAME, CONTEXT = 512, 64


def photos(count, side, seed):
    random = np.random.default_rng(seed)
    for name in itertools.islice(itertools.cycle(PICTURES), count):
        picture = Image.fromarray(getattr(skimage.data, name)())
        size = np.array(picture.size) * random.uniform(0.6, 1)
        corner = random.uniform(0, picture.size - size)
        crop = picture.resize((side, side), Image.BILINEAR, box=(*corner, *(corner + size)))
        yield ((np.asarray(crop, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def case(models, name):
    (folder,) = find_cases(models, [name])
    return folder


def show(title, record, figures):
    coverage = "outputs only" if record.coverage.skipped else f"coverage {record.coverage.percent}"
    print(f"{title}: {record.outcome}, {figures}, {coverage}", flush=True)


def classifier(models):
    options = {"quantize": "int8", "calibration": list(photos(32, 224, seed=0))}
    model, inputs = case(models, "resnet18") / "model.onnx", list(photos(48, 224, seed=1))
    record = check_parity(model, convert_options=options, inputs=inputs, min_agreement=0.9)
    show("resnet18 in int8", record, f"top-1 agreement {record.agreement:.1%} on {record.samples} photos")


def detector(models):
    model, inputs = case(models, "detr") / "model.onnx", list(photos(4, 320, seed=1))
    boxes = BoxAgreement(classes="labels", box_format="cxcywh", threshold=0.7, margin=0.15)
    tflite = convert(model, quantize="dynamic_int8").tflite
    record = check_parity(model, tflite=tflite, inputs=inputs, metric=boxes, min_metric=0.9)
    show("detr in dynamic_int8", record, f"box agreement {record.metric:.3f}")

    person, cat = 1, 17
    swapped = convert(with_classes_swapped(model, person, cat), quantize="dynamic_int8").tflite
    record = check_parity(model, tflite=swapped, inputs=inputs, metric=boxes, min_metric=0.9, find_culprit=False)
    show("  with two classes swapped", record, f"box agreement {record.metric:.3f}")


def with_classes_swapped(path, first, second):
    import onnx

    model = onnx.load(path)
    classes = 92
    for tensor in model.graph.initializer:
        if classes in tensor.dims:
            order = np.arange(classes)
            order[[first, second]] = second, first
            values = np.take(onnx.numpy_helper.to_array(tensor), order, axis=list(tensor.dims).index(classes))
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return model


def speech(models):
    folder = case(models, "piper_vits")
    sound = onnx_session(folder / "model.onnx").run(None, stored_inputs(folder))[0].ravel()
    times = np.arange(0, len(sound), VOICE_RATE / DETECTOR_RATE)
    return np.resize(np.interp(times, np.arange(len(sound)), sound).astype(np.float32), STEPS * FRAME + CONTEXT)


def voice(models):
    folder, sound = case(models, "silero_vad"), speech(models)
    session, state, steps = onnx_session(folder / "model.onnx"), stored_inputs(folder)["state"], []
    for start in range(0, STEPS * FRAME, FRAME):
        frame = sound[None, start : start + FRAME + CONTEXT]
        steps.append({"input": frame, "state": state, "sr": np.array(DETECTOR_RATE)})
        state = session.run(["stateN"], steps[-1])[0]

    tflite = convert(folder / "model.onnx", quantize="dynamic_int8").tflite
    for title, feedback in (("on the model's state", None), ("on its own state", {"stateN": "state"})):
        record = check_parity(folder / "model.onnx", tflite=tflite, inputs=steps, feedback=feedback, min_snr=15)
        errors = ", ".join(f"{output.name} {output.max_abs_error:.3g}" for output in record.outputs)
        show(f"silero_vad in dynamic_int8, {title}", record, f"largest errors {errors}")


def decoder(models):
    folder = case(models, "smollm2_kv")
    steps = [stored_inputs(folder)]
    caches = [name for name in steps[0] if name.startswith("past_key_values")]
    seen = steps[0]["attention_mask"].shape[1]
    for position, token in enumerate(np.random.default_rng(0).integers(1000, 20_000, STEPS - 1), seen):
        mask = np.ones((1, position + 1), np.int64)
        steps.append({"input_ids": np.array([[token]]), "attention_mask": mask, "position_ids": np.array([[position]])})
    feedback = {name.replace("past_key_values", "present"): name for name in caches}
    record = check_parity(folder / "model.onnx", inputs=steps, feedback=feedback, depth="outputs")
    show("smollm2_kv in float32", record, f"{len(record.steps)} steps, relative error {record.relative_error:.2g}")


def main():
    gates = {gate.__name__: gate for gate in (classifier, detector, voice, decoder)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("gates", nargs="*", default=gates)
    args = parser.parse_args()
    for name in args.gates:
        gates[name](args.models)


if __name__ == "__main__":
    main()
