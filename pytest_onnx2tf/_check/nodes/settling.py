"""Settle where to cut. A cut that may itself be the reason why a piece fails must not convict the file."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from pytest_onnx2tf._check.nodes.cuts import Cut, before_outputs, fitting_permutations, inner_cuts, recorded_cuts
from pytest_onnx2tf._check.nodes.excerpt import Form
from pytest_onnx2tf._check.nodes.hard_values import Kind
from pytest_onnx2tf._check.nodes.judging import PieceFinding, Status
from pytest_onnx2tf._check.nodes.matching import matched_cuts
from pytest_onnx2tf._check.nodes.passing_on import passes_on
from pytest_onnx2tf._check.nodes.pieces import Piece, Splitter, split
from pytest_onnx2tf._check.nodes.running import run_pieces
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.values import Values
from pytest_onnx2tf._source.model import Sample

Findings = dict[Piece, PieceFinding]
"""In the model's order."""

_MOST_ROUNDS = 6
_FIRST_TENSORS, _FIRST_VALUES, _MOST_BRIDGES = 8, 16, 24
_MOST_NARROWED, _MOST_FOLLOW_UPS = 2, 4


def find_cuts(subject: Subject, sample: Sample) -> tuple[list[Cut], bool]:
    """Those inside the graph, and whether the file records them. If not, they come from matching values."""
    model, file = subject.model, subject.file.in_form(Form.ROUNDED)
    cuts = recorded_cuts(file, model.readable())
    if cuts is not None:
        return inner_cuts(cuts, subject.interface) + before_outputs(cuts, subject.interface, file), True
    tensors = Values(file, subject.interface.feed(sample, file)).stream(file.readable())
    cuts = matched_cuts(model.flow, Values(model, sample).stream(model.readable()), file.flow, tensors)
    return inner_cuts(cuts, subject.interface), False


class Settling:
    """Tries the pieces on one sample, and merges or splits those that leave a doubt."""

    def __init__(self, subject: Subject, sample: Sample, kinds: Collection[Kind] = tuple(Kind)) -> None:
        self._subject, self._sample, self._kinds = subject, sample, kinds
        self._tried: Findings = {}
        self._trusted: set[Cut] = set()
        self._follow_ups = _MOST_FOLLOW_UPS
        cuts, self.recorded = find_cuts(subject, sample)
        self.cuts = set(cuts)

    def findings(self) -> Findings:
        findings = self._settled()
        wrong = [piece for piece, finding in findings.items() if finding.status is Status.WRONG]
        if not self.recorded:
            for piece in wrong[:_MOST_NARROWED]:
                self._narrow(piece)
        return self._run(self.cuts) if wrong else findings

    def _run(self, cuts: Collection[Cut]) -> Findings:
        subject = self._subject
        pieces = split(subject.model.flow, subject.file.flow, subject.interface, cuts)
        self._try(pieces)
        return {piece: self._tried[piece] for piece in pieces}

    def _try(self, pieces: Sequence[Piece]) -> None:
        if new := [piece for piece in pieces if piece not in self._tried]:
            self._tried.update(run_pieces(self._subject, self._sample, new, self._kinds))

    def _settled(self) -> Findings:
        for _ in range(_MOST_ROUNDS):
            findings = self._run(self.cuts)
            useless = self.cuts.intersection(cut for finding in findings.values() for cut in finding.useless_cuts)
            useless -= {piece.output for piece, finding in findings.items() if finding.status is Status.WRONG}
            doubtful = self._doubtful(findings)
            if useless:
                self.cuts -= useless
            elif doubtful:
                self._resolve(doubtful, findings)
            else:
                return findings
        # With only the cuts that are beyond doubt, no more can arise.
        self.cuts = {cut for cut in self.cuts if not cut.guessed or cut in self._trusted}
        return self._run(self.cuts)

    def _doubtful(self, findings: Findings) -> dict[Cut, bool]:
        """The cuts that may be mispaired, each with whether the pieces after it speak for it."""
        after = defaultdict(list)
        for piece, finding in findings.items():
            for cut in piece.inputs:
                after[cut].append(finding.status)
        doubtful = {}
        for piece, finding in findings.items():
            cut, wrong_after = piece.output, Status.WRONG in after[piece.output]
            if cut not in self.cuts or cut in self._trusted or finding.status is Status.RIGHT:
                continue
            wrong = finding.status is Status.WRONG
            if (wrong and wrong_after) or (cut.guessed and (wrong or wrong_after)):
                doubtful[cut] = not wrong_after
        return doubtful

    def _resolve(self, doubtful: Mapping[Cut, bool], findings: Findings) -> None:
        """If the pieces on both sides of a cut are right together, it was the cut that was wrong.

        Unless the error only drowns in the larger piece.
        """
        merged = self._run(self.cuts - doubtful.keys())
        still_wrong = {
            step for piece, finding in merged.items() if finding.status is Status.WRONG for step in piece.model.steps
        }
        for cut, supported in doubtful.items():
            stays_wrong = self._subject.model.flow.producer[cut.value] in still_wrong
            if (stays_wrong and not cut.guessed) or (supported and (stays_wrong or self._is_passed_on(cut, findings))):
                self._trusted.add(cut)
            else:
                self.cuts.remove(cut)

    def _is_passed_on(self, cut: Cut, findings: Findings) -> bool:
        evidence = next(finding.evidence for piece, finding in findings.items() if piece.output == cut)
        after = next((piece for piece in findings if cut in piece.inputs), None)
        if evidence is None or after is None or findings[after].status is not Status.RIGHT or not self._follow_ups:
            return False
        self._follow_ups -= 1
        with self._subject.watchdog.over([after.output.value]):
            return passes_on(self._subject, self._sample, after, cut, evidence)

    def _narrow(self, piece: Piece) -> None:
        """After a gross fault no value matches. But a cut is right if, given the model's value there, the rest is."""
        subject = self._subject
        tails = {}
        for cut in itertools.islice(self._candidates(piece), _MOST_BRIDGES):
            tail = Splitter(subject.model.flow, subject.file.flow, subject.interface, {*self.cuts, cut}).piece(
                piece.output
            )
            if cut in tail.inputs:
                tails[tail] = cut
        for tail, cut in tails.items():
            ((_, finding),) = run_pieces(subject, self._sample, [tail], (Kind.SAMPLE, Kind.PLAIN))
            if finding.status is Status.RIGHT:
                findings = self._run({*self.cuts, cut})
                if any(p.output == cut and f.status is Status.WRONG for p, f in findings.items()):
                    self.cuts.add(cut)
                return

    def _candidates(self, piece: Piece) -> Iterator[Cut]:
        """Pairs of the first tensors and values inside the piece that have the same sizes."""
        model, file = self._subject.model, self._subject.file
        names = [name for node in model.nodes(piece.model) for name in node.output if name != piece.output.value]
        written = (index for step in piece.file.steps for index in file.flow.steps[step].writes)
        readable_values, readable_tensors = model.readable(), file.readable() - {piece.output.tensor}
        names = [name for name in names if name in readable_values][:_FIRST_VALUES]
        indices = [index for index in written if index in readable_tensors][:_FIRST_TENSORS]
        if not names or not indices:
            return
        values, tensors = Values(model, self._sample), Values(file, self._subject.interface.feed(self._sample, file))
        values.fetch(names)
        tensors.fetch(indices)
        used = {cut.value for cut in self.cuts} | {cut.tensor for cut in self.cuts}
        for index, name in itertools.product(indices, names):
            if name in values.known and not {name, index} & used:
                perms = fitting_permutations(values.known[name].shape, tensors.known[index].shape)
                yield from (Cut(name, index, perm, guessed=True) for perm in perms[:3])
