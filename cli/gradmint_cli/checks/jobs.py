"""Replays a run's jobs from public data."""

from dataclasses import dataclass

from gradmint_cli.checks.evidence import checking_engine, step_counter
from gradmint_network.run_view import RunView
from gradmint_protocol.book import Summary
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.hashing import Hash
from gradmint_protocol.messages import Commitment
from gradmint_protocol.reports import Evidence
from gradmint_training.evidence_file import judge_and_list
from gradmint_training.public_model import catch_up
from gradmint_training.snapshot import encode_snapshot
from gradmint_training.task import Workshop


@dataclass(frozen=True)
class Audit:
    """`blobs` are those that an evidence file needs."""

    evidence: Evidence
    fraud: str | None
    blobs: list[Hash]


class Replayer:
    """Validators prune old snapshots, so `fetch` rebuilds each model that a job began from."""

    def __init__(self, view: RunView, device: str) -> None:
        self._view, self._settled_in = view, dict[Hash, Summary]()
        self.follower = Workshop(view.spec, view.fetch, checking_engine(view.spec, device))

    def fetch(self, address: Hash, limit_bytes: int) -> bytes:
        if address not in self._settled_in:
            return self._view.fetch(address, limit_bytes)
        catch_up(self.follower, self._settled_in[address])
        return encode_snapshot(self.follower.weights(address))

    def audit(self, stint: tuple[Commitment, ...]) -> Audit:
        for job in (each.job for each in stint):
            before = self._view.summary_of(job.round - 1)
            if (job.model, job.progress) != (before.model, before.progress):
                raise CheckFailed(f"round {job.round}'s seal holds a job that didn't start from the public model")
            self._settled_in[job.model] = before
        spec, evidence = self._view.spec, Evidence(commitments=stint)
        workshop = Workshop(spec, self.fetch, self.follower.engine)
        return Audit(evidence, *judge_and_list(workshop, evidence, step_counter(spec, evidence)))
