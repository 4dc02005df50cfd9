"""Choose which signature of a TFLite file to check."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from pytest_onnx2tf._candidate.quick_tables import root
from pytest_onnx2tf._candidate.tflite_file import text
from pytest_onnx2tf._errors import UsageError, suggest

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class Signature:
    """An entry point of a file."""

    name: str
    subgraph: int
    ports: frozenset[str]
    """The names of its inputs and outputs."""


def read_signatures(data: bytes) -> list[Signature]:
    model, found = root(data), []
    for entry in map(model.SignatureDefs, range(model.SignatureDefsLength())):
        ports = [*map(entry.Inputs, range(entry.InputsLength())), *map(entry.Outputs, range(entry.OutputsLength()))]
        names = frozenset(text(port.Name()) for port in ports)
        found.append(Signature(text(entry.SignatureKey()), entry.SubgraphIndex(), names))
    return found


def choose(signatures: Collection[Signature], wanted: str | None, model_ports: Collection[str]) -> Signature | None:
    """The ``wanted`` signature; or else the default one, the only one, or the only one with the model's names."""
    by_name = {signature.name: signature for signature in signatures}
    if wanted is not None and wanted not in by_name:
        hint = suggest(wanted, by_name) if by_name else "It has none."
        raise UsageError(f"The file has no signature {wanted!r}. {hint}")
    if not by_name or (wanted or DEFAULT_SIGNATURE) in by_name:
        return by_name.get(wanted or DEFAULT_SIGNATURE)
    fitting = [each for each in signatures if len(signatures) == 1 or each.ports == set(model_ports)]
    if len(fitting) != 1:
        raise UsageError(
            f"The file has the signatures {', '.join(map(repr, by_name))}, and no {DEFAULT_SIGNATURE!r}. "
            "Say which to check with signature=."
        )
    return fitting[0]
