"""Judges an accusation by recomputing it. Nothing in it is taken on trust, so it can be judged offline."""

from collections import deque

from gradmint_protocol.draws import drawn_step
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH, Hash
from gradmint_protocol.records import NOBODY
from gradmint_protocol.reports import Doubt, Evidence, Pass, Report, Vouch
from gradmint_training.replay import Mismatch, OnStep, replay, replayed_jobs
from gradmint_training.spot_check import audit_proof, spot_check
from gradmint_training.task import Workshop


def judge(workshop: Workshop, evidence: Evidence, sealed: bool = False, on_step: OnStep = None) -> str | None:
    """What the accused did wrong, or None if the work holds. Evidence that isn't authentic is BadInput.

    `sealed` says that the caller has found every commitment in its round's seal.
    """
    last, spec = evidence.commitments[-1], workshop.spec.hash()
    if not all(each.job.spec == spec and each.is_signed_by(last.miner) for each in evidence.commitments):
        raise BadInput("a commitment is not signed by the accused miner for this run")
    opening = evidence.opening
    if opening and not (opening.commitment == last.hash() and opening.is_signed_by(last.miner)):
        raise BadInput("the opening is not signed by the accused miner for this job")
    if evidence.vouch:
        return _judge_auditor(workshop, evidence, evidence.vouch, sealed, on_step)
    if opening:
        return spot_check(workshop, last, opening, NOBODY).fraud
    return replay(workshop, evidence.commitments, NOBODY, on_step).fraud


def _judge_auditor(workshop: Workshop, evidence: Evidence, vouch: Vouch, sealed: bool, on_step: OnStep) -> str | None:
    last, report = evidence.commitments[-1], Report.load(workshop.fetch, vouch.report)
    if (report.run, report.round, report.auditor, report.signer()) != (last.job.run, vouch.round, *[vouch.auditor] * 2):
        raise BadInput("the report is not signed by the accused auditor for this round")
    if vouch.by_replay:
        proofs = [each.proof for each in report.replays if each.commitment == last.hash()]
        if not proofs:
            raise BadInput("the report passes no replay of these jobs")
        finding = replay(workshop, evidence.commitments, vouch.auditor, on_step)
        # A report names only the last job. To frame its auditor, a miner could sign a false twin of an earlier one.
        if finding.jobs < len(evidence.commitments) and not sealed:
            raise BadInput(
                "only the chain can show that the false job is one that the auditor passed; name the run too"
            )
    else:
        passes = [each for each in report.passes if each.opening.commitment == last.hash()]
        if not passes or evidence.opening not in (None, passes[0].opening):
            raise BadInput("the report passes no spot check of this job with this opening")
        proofs = [passes[0].proof]
        if last.update == ZERO_HASH:
            return f"the auditor passed work that fails: {Doubt.DIVERGED}"
        if evidence.opening is None:
            recomputed = _proof_by_replay(workshop, evidence, passes[0], vouch.auditor, on_step)
            return "the auditor's proof is not the gradient's" if recomputed not in (None, proofs[0]) else None
        finding = spot_check(workshop, last, evidence.opening, vouch.auditor)
    if finding.fraud or finding.doubt is Doubt.NO_OPENING:
        return f"the auditor passed work that fails: {finding.fraud or finding.doubt}"
    return "the auditor's proof is not the recomputed one" if finding.proof != proofs[0] else None


def _proof_by_replay(
    workshop: Workshop, evidence: Evidence, passed: Pass, auditor: str, on_step: OnStep
) -> Hash | None:
    """For an auditor that keeps the opening to itself. None if the job is false, which needn't be its fault."""
    step = drawn_step(passed.opening.draw, workshop.spec.work.steps)
    try:
        (finished,) = deque(replayed_jobs(workshop, evidence.commitments, {step} - {0}, on_step), maxlen=1)
    except Mismatch:
        return None
    task = finished.task
    view = finished.learner.view(task, finished.state_before(step), step)
    gradient = task.engine.gradient(view, task.batches(step), task.job.seat.lanes, task.seed(step))
    return audit_proof(gradient.tensors, auditor)
