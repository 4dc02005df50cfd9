"""The converted model, whatever its format. The functions that touch its content run in the worker."""

from __future__ import annotations

import os
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest_onnx2tf._candidate.saved_model as saved_model
import pytest_onnx2tf._candidate.tflite_file as tflite_file
import pytest_onnx2tf._source.references as references
from onnx2tf_converter._for_plugin import read_origins
from pytest_onnx2tf._candidate.artifact import Artifact, ConverterFailed
from pytest_onnx2tf._candidate.narrowing import Narrowing, narrowings
from pytest_onnx2tf._candidate.patching import with_main_signature
from pytest_onnx2tf._candidate.precision import Storage
from pytest_onnx2tf._candidate.runtimes import RUNTIMES, Runner, Runtime
from pytest_onnx2tf._candidate.signatures import Signature, choose, read_signatures
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.layout import Permutation
from pytest_onnx2tf._options.options import FilePath
from pytest_onnx2tf._record.record import FileFacts, Port
from pytest_onnx2tf._source.model import Declaration, Model
from pytest_onnx2tf._worker.client import TaskFailed, Worker


@dataclass(frozen=True)
class Candidate:
    """A converted model, with what can be read from it."""

    artifact: Artifact
    facts: FileFacts
    input_aliases: Sequence[str | None] = ()
    output_aliases: Sequence[str | None] = ()
    """The ports' names in the signature, where they have one."""
    layouts: Mapping[str, Permutation] | None = None
    """By ONNX name, if the file records them. It then records its intermediate values too."""
    versions: Mapping[str, str] = field(default_factory=dict)
    inner_ports: Mapping[int, Port] = field(default_factory=dict)
    """By position, what an input becomes where the file quantizes it first thing."""
    output_precisions: Sequence[Storage] = ()
    """In the file's order. Empty for the formats that are not quantized."""
    signatures: Sequence[Signature] = ()
    """All that the file came with, even once it has been cut down to one."""
    signature: str | None = None
    """The one that is run, if there was a choice."""
    stateful: bool = False
    narrowings: Sequence[Narrowing] = ()


@dataclass(frozen=True)
class Format:
    """One row of ``FORMATS``."""

    describe: Callable[[Artifact], Candidate]
    load: Callable[[Artifact, Runtime], Runner]
    runtime_label: str | None = None
    """Set where the ``runtime`` option has no say."""


def content(artifact: Artifact) -> bytes:
    return artifact.data if isinstance(artifact.data, bytes) else artifact.data.read_bytes()


def _describe_tflite(artifact: Artifact) -> Candidate:
    data = content(artifact)
    try:
        origins, precisions = read_origins(data), tflite_file.output_precisions(data)
        return Candidate(
            artifact,
            tflite_file.facts(data, precisions),
            *tflite_file.signature_names(data),
            layouts=origins.layouts if origins and origins.layouts else None,
            inner_ports=tflite_file.quantized_at_once(data),
            output_precisions=precisions,
            signatures=read_signatures(data),
            stateful=tflite_file.has_state(data),
            narrowings=narrowings(data),
        )
    except (struct.error, AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise ConverterFailed(f"The TFLite file ({len(data)} bytes) is truncated or damaged.") from error


def _load_tflite(artifact: Artifact, runtime: Runtime) -> Runner:
    return runtime.load(content(artifact))


def _onnx_port(spec: Declaration) -> Port:
    return Port(spec.name, tuple(dim if isinstance(dim, int) else -1 for dim in spec.dims or ()), str(spec.dtype))


def _describe_onnx(artifact: Artifact) -> Candidate:
    model = Model(artifact.data)
    inputs, outputs = (tuple(map(_onnx_port, specs.values())) for specs in (model.inputs, model.outputs))
    widest = max(inputs + outputs, key=lambda port: len(port.shape))
    operators = dict(sorted(Counter(node.op_type for node in model.graph.every_node).items()))
    facts = FileFacts("onnx", len(content(artifact)), inputs, outputs, operators)
    return Candidate(artifact, replace(facts, max_rank=len(widest.shape), max_rank_tensor=widest.name))


def _load_onnx(artifact: Artifact, runtime: Runtime) -> Runner:
    evaluate = references.onnxruntime(artifact.data)
    names = list(Model(artifact.data).inputs)
    return lambda arrays: list(evaluate(dict(zip(names, arrays))).values())


FORMATS: Mapping[str, Format] = {
    "tflite": Format(_describe_tflite, _load_tflite),
    "onnx": Format(_describe_onnx, _load_onnx, "ONNX Runtime"),
    "saved_model": Format(
        lambda artifact: Candidate(artifact, saved_model.saved_model_facts(artifact.data)),
        lambda artifact, _: saved_model.load_saved_model(artifact.data),
        "TensorFlow",
    ),
}


def runtime_label(candidate: Candidate, runtime: Runtime) -> str:
    return FORMATS[candidate.artifact.kind].runtime_label or runtime.label


def can_run_on(candidate: Candidate, runtime: Runtime) -> bool:
    """Other formats have one runtime each, which stands in for the default and for no other."""
    kind = candidate.artifact.kind
    stands_in = runtime is RUNTIMES["xnnpack"] or (kind == "saved_model" and runtime is RUNTIMES["tensorflow"])
    return kind == "tflite" or stands_in


def load(artifact: Artifact, runtime: Runtime) -> Runner:
    return FORMATS[artifact.kind].load(artifact, runtime)


def load_for_each_sample(artifact: Artifact, runtime: Runtime) -> Runner:
    """For a file with state. Loading it again is the one way to reset it that every runtime has."""
    return lambda arrays: load(artifact, runtime)(arrays)


def describe(artifact: Artifact) -> Candidate:
    return FORMATS[artifact.kind].describe(artifact)


def at_signature(worker: Worker, candidate: Candidate, wanted: str | None, model: Model) -> Candidate:
    """The candidate as if it had only the signature to check, so that no later step need know of the others."""
    signatures = candidate.signatures
    if wanted == model.signature and len(signatures) < 2:
        wanted = None  # It chose among the source's, and a conversion of one signature gives it another name.
    if wanted is not None and candidate.artifact.kind != "tflite":
        raise UsageError(f"signature={wanted!r} is for TFLite, and the candidate is {candidate.artifact.kind!r}.")
    chosen = choose(signatures, wanted, [*model.inputs, *model.outputs])
    if chosen is None or (len(signatures) == 1 and not chosen.subgraph):
        return candidate
    alone = worker.call(_describe_signature, candidate.artifact, signatures.index(chosen))
    facts = replace(alone.facts, transpose_reasons=candidate.facts.transpose_reasons)
    return replace(alone, facts=facts, versions=candidate.versions, signatures=signatures, signature=chosen.name)


def _describe_signature(artifact: Artifact, position: int) -> Candidate:
    return _describe_tflite(replace(artifact, data=with_main_signature(content(artifact), position)))


def open_finished(worker: Worker, file: FilePath | bytes, model: Model) -> Candidate:
    """A TFLite file, a SavedModel's folder, or the ONNX file that was made of a model that is not ONNX."""
    path = Path(file).absolute() if isinstance(file, str | os.PathLike) else None
    if path is not None and (path / "saved_model.pb").is_file():
        artifact = Artifact("saved_model", path)
    elif path is not None and path.suffix == ".onnx" and model.reference is not None:
        artifact = Artifact("onnx", path)
    else:
        return open_tflite(worker, file)
    try:
        return worker.call(describe, artifact)
    except TaskFailed as failure:
        raise UsageError(f"{label_of(file)} cannot be checked: {failure}") from None


def open_tflite(worker: Worker, file: FilePath | bytes) -> Candidate:
    """Describe a file that the user gave, or say why it is no TFLite file."""
    data = Path(file).absolute() if isinstance(file, str | os.PathLike) else bytes(file)
    label = label_of(file)
    head = _head(data, label)
    if head[4:8] != b"TFL3":
        raise UsageError(f"{label} {_what_instead(head)}.")
    try:
        return worker.call(_describe_tflite, Artifact("tflite", data))
    except TaskFailed as failure:
        detail = "" if isinstance(failure.error, ConverterFailed) else f" ({failure})"
        raise UsageError(f"{label} is truncated or damaged{detail}.") from None


def label_of(file: FilePath | bytes) -> str:
    return os.fspath(file) if isinstance(file, str | os.PathLike) else "the given TFLite file"


def _head(data: Path | bytes, label: str) -> bytes:
    if isinstance(data, bytes):
        return data[:64]
    try:
        with data.open("rb") as stream:
            return stream.read(64)
    except FileNotFoundError:
        raise UsageError(f"{label} does not exist.") from None
    except OSError as error:
        raise UsageError(f"{label} cannot be read: {error.strerror}.") from None


def _what_instead(head: bytes) -> str:
    if not head:
        return "is empty"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself. Run `git lfs pull`"
    return "is not a TFLite file" + (". It looks like an ONNX model" if head[0] == 8 else "")
