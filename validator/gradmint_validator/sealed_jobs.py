"""The jobs of a run's settled rounds, read from their seals."""

from functools import lru_cache

from gradmint_network.run_view import RunView
from gradmint_protocol.messages import Commitment
from gradmint_protocol.reports import Replayed
from gradmint_protocol.spec import MAX_STINT_JOBS


class SealedJobs:
    def __init__(self, view: RunView) -> None:
        self._view = view
        self.of_round = lru_cache(2 * MAX_STINT_JOBS)(self._read)

    def _read(self, round: int) -> dict[bytes, Commitment]:
        seal = self._view.seal(self._view.summary_of(round).seal)
        return {commitment.miner: commitment for commitment in seal.commitments} if seal else {}

    def stint_through(self, last: Commitment) -> tuple[Commitment, ...]:
        earlier = range(last.job.seat.first_round, last.job.round)
        return (*(self.of_round(round)[last.miner] for round in earlier), last)

    def last_replayed(self, passed: Replayed, reported_round: int) -> Commitment | None:
        for round in range(passed.first_round, min(reported_round + 1, passed.first_round + MAX_STINT_JOBS)):
            commitment = self.of_round(round).get(passed.miner)
            if commitment is None or commitment.hash() == passed.commitment:
                return commitment
        return None
