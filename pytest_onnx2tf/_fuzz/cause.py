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
# A drawn graph is valid, so a converter that says otherwise has tripped over itself.
_CALLED_INVALID = "This is not valid ONNX"
_WRONG_NODE = "Checked by itself"
_WORD = re.compile(r"\w+")
_LONGEST = 200
WRONG_VALUES, _WRONG_SHAPE = "wrong values", "wrong shape"

ANY_NODE = "*"
"""Stands for a node that has to be there, whichever operator it is."""
# Where a fault takes several nodes, converters treat the operators of each row alike.
_ROLES = {
    "activation": "Relu LeakyRelu PRelu Clip Elu Selu Celu Sigmoid Tanh HardSigmoid HardSwish Gelu Mish Swish Softplus",
    "arithmetic": "Add Sub Mul Div Max Min Sum Mean Pow Mod",
    "comparison": "Equal Less Greater LessOrEqual GreaterOrEqual",
    "reduction": "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum "
    "ReduceLogSumExp",
    "reshape": "Reshape Flatten Squeeze Unsqueeze",
    "softmax": "Softmax LogSoftmax",
    "extreme": "ArgMax ArgMin",
    "window": "Conv ConvTranspose MaxPool AveragePool LpPool Resize Upsample",
}
_ROLE_OF = {op_type: role for role, names in _ROLES.items() for op_type in names.split()}


@dataclass(frozen=True)
class Cause:
    kind: str
    """An outcome, or "refused", or "budget"."""
    symptom: str
    """The message without the names and numbers of one graph."""
    operators: tuple[str, ...] = ()
    """Those of the shrunk graph, or their roles, where the symptom does not tell faults apart."""

    @classmethod
    def of(cls, record: Record) -> Cause:
        if record.outcome == "pass":
            return cls("budget" if record.violations else "pass", ", ".join(v.rule for v in record.violations))
        if record.outcome == "mismatch" and (not record.message or record.message.startswith(_WRONG_NODE)):
            reshaped = any(output.actual_shape != output.expected_shape for output in record.outputs)
            return cls(SILENT, _WRONG_SHAPE if reshaped else WRONG_VALUES)
        headline = " ".join(record.message.split("\n", 1)[0].split())
        refused = record.refused and _CALLED_INVALID not in record.message
        return cls(REFUSED if refused else record.outcome, _PARTICULARS.sub("_", headline)[:_LONGEST])

    @property
    def was_compared(self) -> bool:
        return self.kind in ("pass", SILENT, "budget")

    @property
    def is_specific(self) -> bool:
        """Whether the symptom alone identifies the fault, so that a repeat need not be shrunk."""
        return self.kind != "budget" and not _UNSPECIFIC.search(self.symptom)

    def includes(self, other: Cause) -> bool:
        """Whether `other` is this failure, or a part of it, as one unsupported operator is of a list of them."""
        words, other_words = (set(_WORD.findall(cause._merged().symptom)) for cause in (self, other))
        return self.kind == other.kind and other_words <= words

    def located(self, operators: Iterable[str]) -> Cause:
        """The fault that this failure is, given the operators of its shrunk graph."""
        if self.is_specific:
            return self
        names = set(operators)
        if len(names - {ANY_NODE}) > 1:
            names = {_ROLE_OF.get(name, name) for name in names}
        return dataclasses.replace(self._merged(), operators=tuple(sorted(names)))

    def _merged(self) -> Cause:
        """A wrong axis gives a wrong shape at unequal sizes, and wrong values at equal ones."""
        return dataclasses.replace(self, symptom=WRONG_VALUES) if self.symptom == _WRONG_SHAPE else self

    def was_stored_as(self, digest: str, operators: Iterable[str]) -> bool:
        """Whether a finding is of this fault. Some digests name the very operators, and tell shapes from values."""
        names = tuple(sorted(set(operators)))
        symptoms = (WRONG_VALUES, _WRONG_SHAPE) if self.symptom == WRONG_VALUES else (self.symptom,)
        exact = [Cause(self.kind, symptom, names) for symptom in symptoms]
        return digest == self.digest or any(c.digest == digest and c.located(names) == self for c in exact)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(dataclasses.astuple(self)).encode()).hexdigest()[:8]
