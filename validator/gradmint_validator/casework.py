"""Audits that outlast a round: replays, re-checks of other auditors, and the judging of evidence."""

import logging

from gradmint_network.seals import Seals
from gradmint_protocol.book import Book
from gradmint_protocol.errors import GradmintError
from gradmint_protocol.messages import Commitment
from gradmint_protocol.reports import Evidence, Replayed, Report, ReportName
from gradmint_protocol.spec import MAX_STINT_JOBS
from gradmint_validator.context import Context
from gradmint_validator.evidence_store import EvidenceStore
from gradmint_validator.rechecks import draw_rechecks
from gradmint_validator.tasks import Judge, Replay

log = logging.getLogger(__name__)
# A validator whose evidence didn't hold isn't listened to for this long, so that it can't keep the others computing.
DISTRUST_ROUNDS = 100


class Casework:
    def __init__(self, context: Context, proven: EvidenceStore) -> None:
        self._context, self._proven = context, proven
        self.seals = Seals(context.view)
        self._drawn_rounds: set[int] = set()
        self._replays: dict[bytes, Replay] = {}
        self._open: dict[Judge, str] = {}  # each with the validator that brought it
        self._seen: set[Evidence] = set()
        self._distrusted: dict[str, int] = {}
        self._unfinished: list[Judge | Replay] = []
        self.confirmed: list[Evidence] = proven.of_run(context.view.run.id)
        self.replayed: list[Replayed] = []

    def begin_round(self, book: Book, undone: bool) -> None:
        if undone:
            self.seals.forget()
            self._drawn_rounds.clear()
        awaited = [stint for stint in book.stints if stint.awaits(self._context.address)]
        self._replays = {
            stint.commitment: self._replays.get(stint.commitment)
            or Replay(
                commitments=self.seals.stint_through(self.seals.job(stint.miner, stint.first_round + stint.jobs - 1))
            )
            for stint in awaited
        }
        stints, fees = {stint.key for stint in book.stints}, {(fee.round, fee.auditor) for fee in book.fees}

        def matters(evidence: Evidence) -> bool:
            return (
                (evidence.vouch.round, evidence.vouch.auditor) in fees if evidence.vouch else evidence.stint in stints
            )

        self.confirmed = list(filter(matters, self.confirmed))
        self._open = {judge: source for judge, source in self._open.items() if matters(judge.evidence)}
        self._seen = set(filter(matters, self._seen)) | set(self.confirmed)
        unvested = {fee.round for fee in book.fees}  # which includes those that this validator was away for
        for round in sorted(unvested - self._drawn_rounds):
            for evidence in filter(matters, draw_rechecks(self._context, self.seals, round, book.committee)):
                self.accuse(evidence)
        self._drawn_rounds = unvested

    def accuse(self, evidence: Evidence, source: str = "") -> None:
        if evidence not in self._seen:
            self._seen.add(evidence)
            self._open[Judge(evidence=evidence)] = source

    def hear(self, report: Report, book: Book, jobs: dict[bytes, Commitment]) -> None:
        """Takes up another validator's accusations, if they are about work that was really sealed and is unvested."""
        if self._distrusted.get(report.auditor, 0) > book.round:
            return
        for evidence in report.confirmed:
            if evidence not in self._seen:
                last = evidence.commitments[-1]
                recent = book.round - MAX_STINT_JOBS * 4 < last.job.round < book.round
                is_open = any(stint.key == evidence.stint for stint in book.stints) or (evidence.vouch and recent)
                if last.job.round >= book.round:
                    sealed = jobs.get(last.miner)
                else:
                    sealed = self.seals.find(last.miner, last.job.round) if is_open else None
                if sealed == last and evidence.commitments in ((last,), self.seals.stint_through(last)):
                    self.accuse(evidence, report.auditor)
                self._seen.add(evidence)

    def advance(self, round: int) -> None:
        self._unfinished, self.replayed = [], []
        for replay in self._replays.values():
            result, last = self._context.compute(replay), replay.commitments[-1]
            if result is None or result.error:
                self._unfinished.append(replay)
            elif result.fraud:
                self.accuse(Evidence(commitments=replay.commitments[: result.jobs]))
            else:
                first_round = last.job.seat.first_round
                self.replayed.append(
                    Replayed(miner=last.miner, first_round=first_round, commitment=last.hash(), proof=result.proof)
                )
        for judge, source in list(self._open.items()):
            if self._distrusted.get(source, 0) > round:
                del self._open[judge]
                self._seen.discard(judge.evidence)  # an honest validator may bring the same
                self._context.dispatcher.forget(judge)
            else:
                self._judge(judge, source, round)

    def _judge(self, judge: Judge, source: str, round: int) -> None:
        """Even this validator's own finding is computed a second time before it accuses anyone."""
        evidence, result = judge.evidence, self._context.compute(judge)
        if result is None:
            self._unfinished.append(judge)
            return
        if result.error:
            if evidence.vouch and evidence.opening and not source:  # the auditor is keeping the opening to itself
                del self._open[judge]
                self._context.dispatcher.forget(judge)  # or the auditor's fault would show as this validator's
                stint = self.seals.stint_through(evidence.commitments[-1])
                self.accuse(evidence.but(commitments=stint, opening=None))
                self.accuse(Evidence(commitments=stint))  # if the job is false, the replay can blame only its miner
            return
        if result.fraud:
            try:
                self._proven.add(evidence, result.blobs, self._context.view.fetch)
            except GradmintError:
                return  # tried again next time
            accused = evidence.vouch.auditor if evidence.vouch else evidence.commitments[-1].job.seat.wallet
            log.warning("round %d: confirmed fraud by %s: %s", round, accused, result.fraud)
            self.confirmed.append(evidence)
            if evidence.vouch and not source:
                self.accuse(evidence.but(vouch=None))
        elif source:
            self._distrusted[source] = round + DISTRUST_ROUNDS
        elif not evidence.vouch:
            self._start_over(evidence)
        del self._open[judge]

    def _start_over(self, evidence: Evidence) -> None:
        """This machine disagreed with itself, so the replay that found the fault can't be believed."""
        for replay in self._replays.values():
            result = self._context.compute(replay)
            if result and result.fraud and replay.commitments[: result.jobs] == evidence.commitments:
                log.error("a replay gave different bits the second time; run 'gradmint doctor' on the workers")
                self._context.dispatcher.forget(replay)
                self._context.dispatcher.forget(Judge(evidence=evidence))
                self._seen.discard(evidence)

    def rechecking(self) -> tuple[ReportName, ...]:
        vouches = (judge.evidence.vouch for judge in self._open)
        names = sorted({(vouch.round, vouch.auditor) for vouch in vouches if vouch})
        return tuple(ReportName(round=round, auditor=auditor) for round, auditor in names)

    def is_busy(self) -> bool:
        return bool(self._unfinished) or any(self._context.compute(judge) is None for judge in self._open)

    def is_judging(self, round: int) -> bool:
        """Whether a spot check of this round is accused, and not yet recomputed here."""
        live = (j for j in self._open if j.evidence.opening and j.evidence.commitments[-1].job.round == round)
        return any(self._context.compute(judge) is None for judge in live)
