"""What makes two failures the same fault."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_onnx2tf._record.record import Record

SILENT = "mismatch"
REFUSED = "refused"

# In this order: quoted names, paths, the generator's names, lists of sizes, numbers.
_PARTICULARS = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|(?<!\w)/\S+|\b\w*?[A-Za-z]+_\d+(?![A-Za-z])\w*|\b(?:x|c|n|arg)\d+\w*"""
    r"""|[\[(][-\d\s,?]*(?:None[-\d\s,]*)*[\])]|(?<![\w.])-?\d[\w.+-]*"""
)
# These say nothing of where the fault is, so the operators have to.
_UNSPECIFIC = re.compile(r"crashed with|timed out|exited with|ended with code|^wrong (values|shape)$")
_WORD = re.compile(r"\w+")
_LONGEST = 200


@dataclass(frozen=True)
class Cause:
    kind: str
    """An outcome, or "refused", or "budget"."""
    symptom: str
    """The message without the names and numbers of one graph."""
    operators: tuple[str, ...] = ()
    """Those of the shrunk graph, where the symptom does not tell faults apart."""

    @classmethod
    def of(cls, record: Record) -> Cause:
        if record.outcome == "pass":
            return cls("budget" if record.violations else "pass", ", ".join(v.rule for v in record.violations))
        if record.outcome == "mismatch" and not record.message:
            reshaped = any(output.actual_shape != output.expected_shape for output in record.outputs)
            return cls(SILENT, "wrong shape" if reshaped else "wrong values")
        headline = " ".join(record.message.split("\n", 1)[0].split())
        return cls(REFUSED if record.refused else record.outcome, _PARTICULARS.sub("_", headline)[:_LONGEST])

    @property
    def is_specific(self) -> bool:
        """Whether the symptom alone identifies the fault, so that a repeat need not be shrunk."""
        return self.kind != "budget" and not _UNSPECIFIC.search(self.symptom)

    def includes(self, other: Cause) -> bool:
        """Whether `other` is this failure, or a part of it, as one unsupported operator is of a list of them."""
        return self.kind == other.kind and set(_WORD.findall(other.symptom)) <= set(_WORD.findall(self.symptom))

    def located(self, operators: Iterable[str]) -> Cause:
        return self if self.is_specific else dataclasses.replace(self, operators=tuple(sorted(set(operators))))

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(dataclasses.astuple(self)).encode()).hexdigest()[:8]
