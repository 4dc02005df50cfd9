"""Writes the files to ship to dist/. Any converter can take its place."""

from pathlib import Path

from preprocessing import load_photo

from onnx2tf_converter import convert

INT8 = {"quantize": "int8", "preprocess": load_photo, "io_layout": "channels_last"}
OPTIONS = {
    "classifier": {**INT8, "calibration": "data/photos"},
    "detector": {**INT8, "calibration": "data/scenes", "io_dtype": "float32"},
    "stream": {"quantize": "float16"},
}

Path("dist").mkdir(exist_ok=True)
for name, options in OPTIONS.items():
    conversion = convert(f"models/{name}.onnx", **options)
    conversion.save(f"dist/{name}.tflite")
    for note in conversion.notes:
        print(f"{name}: {note}")
