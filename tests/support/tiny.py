"""A run on a model so small that a step takes milliseconds, with its blobs in a dict."""

from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gradmint_engine.config import ARITHMETIC_VERSION
from gradmint_engine.weights import initial_weights
from gradmint_protocol.book import Summary
from gradmint_protocol.chain import RunId
from gradmint_protocol.draws import drawn_step
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import ZERO_HASH, derive, digest
from gradmint_protocol.messages import Commitment, Job, Opening, Seat
from gradmint_protocol.reports import Merge
from gradmint_protocol.spec import Model, Spec, Work
from gradmint_training.corpus.prepare import open_prepared, prepare
from gradmint_training.corpus.tokenizer import ByteTokenizer
from gradmint_training.job import Finished, train
from gradmint_training.opening import open_job
from gradmint_training.public_model import MergeInputs, next_model, updates_of
from gradmint_training.snapshot import encode_snapshot, model_hash
from gradmint_training.task import Task, Workshop, make_engine, model_config

STEPS = 4
MODEL = Model(vocabulary=256, width=32, hidden=64, layers=1, heads=1, kv_heads=1, head_size=32)
WORK = Work(rounds=20, sequence_length=16, rows=2, steps=STEPS, stint_jobs=3, max_size=4, held_out_rows=2)
EVERY_PART = {"work": {"opening_bits": 1024}}
RUN = RunId(chain=1, contract="0x" + "11" * 20, number=0)
WALLET, AUDITOR = "0x" + "22" * 20, "0x" + "33" * 20
KEY, OTHER_KEY = (Ed25519PrivateKey.from_private_bytes(digest(name)) for name in (b"miner", b"other"))


@cache
def _corpus():
    with TemporaryDirectory() as folder:
        prepare([topics["specialnames"][:20_000]], Path(folder), ByteTokenizer(), chunk_tokens=4096)
        corpus = open_prepared(Path(folder))
        return corpus.root, {address: corpus.fetch(address, limit) for address, limit in corpus.blobs()}


def draws(step=None):
    """An endless supply, the same each time."""
    every = (derive("test draw", number) for number in count())
    return (draw for draw in every if step is None or drawn_step(draw, STEPS) == step)


@dataclass
class Done:
    commitment: Commitment
    finished: Finished


class TinyRun:
    """`edit` changes the first weights in place, which makes them an imported checkpoint."""

    def __init__(self, changes=None, edit=None):
        root, blobs = _corpus()
        self.blobs, self.fetched = dict(blobs), []
        inputs = {"arithmetic": ARITHMETIC_VERSION, "corpus": root, "first_model": ZERO_HASH, "imported": bool(edit)}
        spec = Spec(name="tiny", work=WORK, model=MODEL, **inputs).changed(changes or {}, "the test")
        weights = initial_weights(model_config(spec), spec.seed)
        if edit:
            edit(weights)
            self.store(encode_snapshot(weights))
        self.spec = spec.but(first_model=model_hash(weights))
        self.store(self.spec.encode())
        self.engine = make_engine(self.spec, "cpu", compile="never")
        self.miner, self.auditor = self.workshop(), self.workshop()
        self.summaries, self.merge = [], Merge(model=self.spec.first_model, eval_loss=None)
        self._settle()

    def store(self, blob):
        self.blobs[digest(blob)] = blob
        return digest(blob)

    def fetch(self, address, limit_bytes):
        if address not in self.blobs or len(self.blobs[address]) > limit_bytes:
            raise Unreachable(f"no blob {address.hex()} within {limit_bytes} bytes")
        self.fetched.append(address)
        return self.blobs[address]

    def workshop(self):
        return Workshop(self.spec, self.fetch, self.engine)

    def job(self, before=None, **seat):
        round, last = len(self.summaries), self.summaries[-1]
        fresh = Seat(
            miner=KEY.public_key().public_bytes_raw(),
            wallet=WALLET,
            size=1,
            lanes=1,
            first_round=round,
            last_round=round + self.spec.work.stint_jobs - 1,
            shard=0,
            bonded=True,
        )
        placed = before.commitment.job.seat.but(previous=before.commitment.trace) if before else fresh
        placed = placed.but(**{"shard": round * WORK.sequences(WORK.max_size)} | seat)
        return Job(run=RUN, spec=self.spec.hash(), round=round, progress=last.progress, model=last.model, seat=placed)

    def work(self, learner=None, before=None, keep=(), **seat):
        """One job of the open round, which goes on from `before`."""
        job = self.job(before, **seat)
        finished = train(Task(self.miner, job), before and before.finished.after, learner, keep)
        update = self.store(finished.update) if finished.update else ZERO_HASH
        return Done(Commitment(job=job, trace=self.store(finished.trace.encode()), update=update).signed(KEY), finished)

    def stint(self, *learners, **options):
        """A job for each learner, None being the honest one, with each round merged."""
        jobs = []
        for learner in learners:
            jobs.append(self.work(learner, jobs[-1] if jobs else None, **options))
            self.settle(jobs[-1])
        return jobs

    def settle(self, *jobs):
        updates = updates_of([job.commitment for job in jobs])
        inputs = MergeInputs(model=self.merge.model, outer=self.merge.outer, updates=updates)
        self.merge = next_model(self.miner, inputs, self.store)
        self._settle()

    def _settle(self):
        last = self.summaries[-1] if self.summaries else None
        summary = Summary(
            round=len(self.summaries),
            previous=last.hash() if last else ZERO_HASH,
            progress=(last.progress if last else 0) + (self.merge.download != ZERO_HASH),
            training_tokens=0,
            **self.merge.model_dump(include={"model", "download", "download_bytes", "eval_loss"}),
            **dict.fromkeys(("seal", "proposal", "book", "verdicts", "verdicts_root"), ZERO_HASH),
        )
        self.store(summary.encode())
        self.summaries.append(summary)

    def opening(self, commitment, draw, contents):
        return Opening(commitment=commitment.hash(), draw=draw, contents=self.store(contents)).signed(KEY)

    def open(self, job, draw):
        return self.opening(job.commitment, draw, open_job(job.finished, draw))


def commitments(jobs):
    return tuple(job.commitment for job in jobs)


def out_of_range(weights):
    """An edit after which every job diverges."""
    weights[1].fill_(300.0)
