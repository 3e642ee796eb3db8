"""Turns a spec file into a run on this machine alone: the real jobs and merges, with no chain and no audits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gradmint_cli.launch import Launch, plan_launch
from gradmint_cli.models import resolve_model, tokenise
from gradmint_cli.output import say
from gradmint_cli.progress import Progress
from gradmint_cli.runs.spec_file import SpecFile
from gradmint_protocol.chain import RunId
from gradmint_protocol.errors import BadInput, CheckFailed
from gradmint_protocol.hashing import ZERO_HASH, Hash, digest
from gradmint_protocol.messages import Job, Seat
from gradmint_protocol.records import NOBODY
from gradmint_protocol.reports import Merge
from gradmint_protocol.spec import Spec
from gradmint_training.corpus.prepare import is_prepared, open_prepared
from gradmint_training.job import Carried, train
from gradmint_training.public_model import MergeInputs, Update, next_model
from gradmint_training.task import Task, Workshop, proven_engine

NOWHERE = RunId(chain=0, contract=NOBODY, number=0)


@contextmanager
def launch_of(file: SpecFile) -> Iterator[Launch]:
    if not file.data.exists():
        raise BadInput(f"the spec's data, {file.data}, does not exist; make it with 'gradmint data prepare'")
    with TemporaryDirectory(prefix="gradmint-") as scratch:
        model, folder = resolve_model(file.model) if isinstance(file.model, str) else file.model, file.data
        if not is_prepared(folder):
            say(f"Tokenising {file.data}. 'gradmint data prepare' does that once, with more options.")
            tokenise([file.data], folder := Path(scratch), file.tokenizer)
        yield plan_launch(file.settings, model, open_prepared(folder))


@dataclass(frozen=True)
class Score:
    """Round 0 is the first model."""

    round: int
    eval_loss: float | None
    training_tokens: int


def local_job(spec: Spec, model: Hash, progress: int, miner: int, miners: int, carried: Carried | None = None) -> Job:
    """As a network of equal miners that never fail would give it out."""
    first_round = progress - progress % spec.work.stint_jobs + 1
    seat = Seat(
        miner=miner.to_bytes(32),
        wallet=NOBODY,
        size=1,
        lanes=1,
        first_round=first_round,
        last_round=first_round + spec.work.stint_jobs - 1,
        shard=(progress * miners + miner) * spec.work.sequences(1),
        previous=carried.trace if carried else ZERO_HASH,
        bonded=True,
    )
    return Job(run=NOWHERE, spec=spec.hash(), round=progress + 1, progress=progress, model=model, seat=seat)


def trial(launch: Launch, miners: int, device: str) -> Iterator[Score]:
    spec, blobs = launch.spec, dict[Hash, bytes]()

    def store(blob: bytes) -> Hash:
        blobs[address := digest(blob)] = blob
        return address

    def merged(model: Hash, outer: Hash, progress: int, updates: list[Update]) -> Merge:
        merge = next_model(workshop, MergeInputs(model=model, outer=outer, updates=(*updates,)), store)
        for address in blobs.keys() - {merge.outer}:
            del blobs[address]
        return merge

    say("Testing this machine, then scoring the first model")
    workshop = Workshop(
        spec, lambda at, limit: blobs.get(at) or launch.corpus.fetch(at, limit), proven_engine(spec, device)
    )
    workshop.held = spec.first_model, launch.weights
    merge = merged(spec.first_model, ZERO_HASH, 0, [])
    yield Score(0, merge.eval_loss, 0)
    steps = Progress("Step", spec.work.rounds * miners * spec.work.steps)
    for progress in range(spec.work.rounds):
        if progress % spec.work.stint_jobs == 0:
            carried: list[Carried | None] = [None] * miners
        updates = []
        for miner in range(miners):
            job = local_job(spec, merge.model, progress, miner, miners, carried[miner])
            finished = train(Task(workshop, job), carried[miner], watch=lambda step, record: steps.advance())
            if finished.update is None:
                raise CheckFailed(f"a job diverged in round {job.round}; lower muon_rate and adam_rate")
            carried[miner] = finished.after
            updates.append(Update(miner=job.seat.miner, size=1, blob=store(finished.update)))
        merge = merged(merge.model, merge.outer, progress, updates)
        yield Score(progress + 1, merge.eval_loss, (miners - len(merge.odd)) * spec.work.tokens(1))
