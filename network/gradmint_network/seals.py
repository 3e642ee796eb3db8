"""Finds a run's jobs in its seals."""

from collections.abc import Sequence
from functools import lru_cache

from gradmint_network.run_view import RunView
from gradmint_protocol.errors import BadInput
from gradmint_protocol.messages import Commitment
from gradmint_protocol.spec import MAX_STINT_JOBS


class Seals:
    def __init__(self, view: RunView) -> None:
        self._view = view
        self._by_key = lru_cache(2 * MAX_STINT_JOBS)(self._read)

    def _read(self, round: int) -> dict[bytes, list[Commitment]]:
        block, state, _ = self._view.look()
        address = self._view.run.round(round, block).seal if round <= state.round else None
        if address is None and round >= state.round:
            raise BadInput(f"round {round} is not sealed; the run has settled {state.round} rounds, from round 0")
        seal = self._view.seal(address) if address else None
        by_key: dict[bytes, list[Commitment]] = {}
        for commitment in seal.commitments if seal else ():
            by_key.setdefault(commitment.miner, []).append(commitment)
        return by_key

    def forget(self) -> None:
        self._by_key.cache_clear()

    def find(self, key: bytes, round: int) -> Commitment | None:
        """A miner can sign one commitment twice, and a settlement counts the first."""
        return next(iter(self._by_key(round).get(key, ())), None)

    def job(self, key: bytes, round: int) -> Commitment:
        if found := self.find(key, round):
            return found
        raise _no_job(key.hex(), round)

    def jobs_of(self, miner: str, round: int) -> list[Commitment]:
        """`miner` is a wallet, which may have several machines, or one machine's mining key."""
        sealed = (each for signed in self._by_key(round).values() for each in signed)
        if found := [each for each in sealed if miner in (each.job.seat.wallet, each.miner.hex())]:
            return found
        raise _no_job(miner, round)

    def stint_through(self, last: Commitment) -> tuple[Commitment, ...]:
        earlier = range(last.job.seat.first_round, last.job.round)
        return (*(self.job(last.miner, round) for round in earlier), last)

    def require_sealed(self, commitments: Sequence[Commitment]) -> None:
        for each in commitments:
            if each.job.run != self._view.run.id or each not in self._by_key(each.job.round).get(each.miner, ()):
                raise BadInput(f"the evidence's job of round {each.job.round} was never sealed in this run")


def _no_job(miner: str, round: int) -> BadInput:
    return BadInput(f"{miner} committed no job in round {round}; check --round and --miner")
