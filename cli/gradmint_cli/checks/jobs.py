"""Finds a run's jobs in its seals, and replays them from public data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from gradmint_cli.checks.evidence import checking_engine, step_counter
from gradmint_network.run_view import RunView
from gradmint_protocol.book import Summary
from gradmint_protocol.errors import BadInput, CheckFailed
from gradmint_protocol.hashing import Hash
from gradmint_protocol.messages import Commitment
from gradmint_protocol.reports import Evidence
from gradmint_protocol.spec import MAX_STINT_JOBS
from gradmint_training.evidence_file import judge_and_list
from gradmint_training.public_model import catch_up
from gradmint_training.snapshot import encode_snapshot
from gradmint_training.task import Workshop


class Seals:
    def __init__(self, view: RunView) -> None:
        self._view = view
        self.of_round = lru_cache(MAX_STINT_JOBS)(self._read)

    def _read(self, round: int) -> tuple[Commitment, ...]:
        block, state, _ = self._view.look()
        address = self._view.run.round(round, block).seal if round <= state.round else None
        if address is None and round >= state.round:
            raise BadInput(f"round {round} is not sealed; the run has settled {state.round} rounds, from round 0")
        seal = self._view.seal(address) if address else None
        return seal.commitments if seal else ()

    def jobs_of(self, miner: str, round: int) -> list[Commitment]:
        """`miner` is a wallet, which may have several machines, or one machine's mining key."""
        found = [each for each in self.of_round(round) if miner in (each.job.seat.wallet, each.miner.hex())]
        if not found:
            raise BadInput(f"{miner} committed no job in round {round}; check --round and --miner")
        return found

    def stint_through(self, last: Commitment) -> tuple[Commitment, ...]:
        earlier = range(last.job.seat.first_round, last.job.round)
        return (*(self.jobs_of(last.miner.hex(), round)[0] for round in earlier), last)

    def require_sealed(self, commitments: Sequence[Commitment]) -> None:
        for each in commitments:
            if each.job.run != self._view.run.id or each not in self.of_round(each.job.round):
                raise BadInput(f"the evidence's job of round {each.job.round} was never sealed in this run")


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
