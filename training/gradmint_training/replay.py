"""Recomputes a stint from public data alone, stopping at the first wrong hash."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH, digest
from gradmint_protocol.messages import Commitment
from gradmint_training.job import Carried, Finished, train
from gradmint_training.spot_check import Finding, audit_proof
from gradmint_training.task import Task, Workshop
from gradmint_training.trace import Step, Trace

OnStep = Callable[[], None] | None  # called after each step that holds, to show progress


class Mismatch(Exception):
    """Recomputed bits differ from those committed to."""


def _check_chain(commitments: Sequence[Commitment]) -> None:
    """Replaying from anywhere but the stint's start would make honest work look false."""
    first, previous = commitments[0].job, ZERO_HASH
    for index, commitment in enumerate(commitments):
        job, seat = commitment.job, commitment.job.seat
        expected = first.run, first.spec, first.seat.miner, first.round, first.round + index, previous
        if (job.run, job.spec, seat.miner, seat.first_round, job.round, seat.previous) != expected:
            raise BadInput("the commitments are not the consecutive jobs of one stint, from its first")
        previous = commitment.trace


def _compare(claimed: Trace, on_step: OnStep, step: int, recomputed: Step) -> None:
    if step >= len(claimed.steps):
        raise Mismatch(f"the job did not diverge at step {step}")
    for name, ours, theirs in zip(Step._fields, recomputed, claimed.steps[step], strict=True):
        if ours != theirs:
            raise Mismatch(f"step {step} differs in its {name}")
    if on_step:
        on_step()


def replayed_jobs(
    workshop: Workshop, commitments: Sequence[Commitment], keep: Collection[int] = (), on_step: OnStep = None
) -> Iterator[Finished]:
    """Each job that holds, or Mismatch for the first that doesn't."""
    _check_chain(commitments)
    carried: Carried | None = None
    for commitment in commitments:
        if (claimed := workshop.trace(commitment.trace)) is None:
            raise Mismatch("the trace is malformed")
        finished = train(Task(workshop, commitment.job), carried, keep=keep, watch=partial(_compare, claimed, on_step))
        if digest(finished.trace.encode()) != commitment.trace:
            raise Mismatch("the job's first state, last step or error differs")
        if (digest(finished.update) if finished.update else ZERO_HASH) != commitment.update:
            raise Mismatch("the update is not the one that the last state gives")
        yield finished
        carried = finished.after


def replay(workshop: Workshop, commitments: Sequence[Commitment], auditor: str, on_step: OnStep = None) -> Finding:
    done, proof = 0, ZERO_HASH
    try:
        for finished in replayed_jobs(workshop, commitments, on_step=on_step):
            done += 1
            if done == len(commitments):
                state = finished.after.state if finished.after else finished.state_before(len(finished.trace.steps))
                proof = audit_proof([tensor.momentum for tensor in state], auditor)
    except Mismatch as mismatch:
        return Finding(fraud=f"round {commitments[done].job.round}: {mismatch}", jobs=done + 1)
    return Finding(proof=proof, jobs=done)
