"""Saves evidence files, and judges them with no connection at all."""

from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from gradmint_cli.progress import Progress
from gradmint_engine.config import parameter_count
from gradmint_engine.engine import Engine
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import Hash
from gradmint_protocol.messages import Commitment
from gradmint_protocol.records import Fetch
from gradmint_protocol.reports import Evidence
from gradmint_protocol.spec import SPEC_LIMIT_BYTES, Spec
from gradmint_training.evidence import judge
from gradmint_training.evidence_file import ANY_SIZE, open_evidence, stream_evidence
from gradmint_training.task import Workshop, model_config, proven_engine

LEAST_BYTES_A_PARAMETER = 16  # the public model, a state and a gradient


def checking_engine(spec: Spec, device: str) -> Engine:
    """A stranger's spec is a few hundred bytes, and can ask for any amount of memory."""
    parameters = parameter_count(model_config(spec))
    if (needed := parameters * LEAST_BYTES_A_PARAMETER) > psutil.virtual_memory().total + psutil.swap_memory().total:
        raise BadInput(f"a model of {parameters:,} parameters needs over {needed >> 30} GiB; use a larger machine")
    return proven_engine(spec, device)


def step_counter(spec: Spec, evidence: Evidence) -> Callable[[], None]:
    return Progress("Replayed step", len(evidence.commitments) * spec.work.steps).advance


def save_evidence(path: Path, evidence: Evidence, blobs: Sequence[Hash], fetch: Fetch) -> None:
    draft = path.with_name(f"{path.name}.unfinished")
    try:
        with draft.open("wb") as file:
            file.writelines(stream_evidence(evidence, (fetch(blob, ANY_SIZE) for blob in blobs)))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def judge_file(
    path: Path, device: str, require_sealed: Callable[[Sequence[Commitment]], None] | None = None
) -> tuple[Evidence, str | None]:
    with open_evidence(path) as (evidence, fetch):
        if require_sealed:
            require_sealed(evidence.commitments)
        spec = Spec.load(fetch, evidence.commitments[-1].job.spec, SPEC_LIMIT_BYTES)
        if any(each.job.seat.size > spec.work.max_size for each in evidence.commitments):
            raise BadInput(f"{path} holds a job larger than its run allows, so it proves nothing")
        workshop = Workshop(spec, fetch, checking_engine(spec, device))
        return evidence, judge(workshop, evidence, require_sealed is not None, step_counter(spec, evidence))
