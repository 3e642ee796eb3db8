"""Calls to validators. None of them is trusted: callers check each answer against the chain."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from gradmint_contracts.signing import Relayed
from gradmint_network.api import (
    LARGE_BYTES,
    SMALL_BYTES,
    Intake,
    KnownReports,
    MinerVerdicts,
    Motion,
    OpeningRequest,
    Reports,
    Submission,
    Vote,
    run_path,
)
from gradmint_network.calls import Fault, in_background
from gradmint_network.transport import Transport
from gradmint_protocol.chain import Member, PayProof
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import Hash, digest
from gradmint_protocol.messages import Opening, SeatProof, Ticket
from gradmint_protocol.records import Record

Answer = TypeVar("Answer")
Body = TypeVar("Body", bound=Record)


@dataclass(frozen=True)
class Peer:
    """One validator's service for one run."""

    transport: Transport
    member: Member
    run: int

    @property
    def url(self) -> str:
        return self.member.url.rstrip("/")

    def _get(self, path: str, kind: type[Body]) -> Body | None:
        data = self.transport.get(self.url + run_path(self.run) + path, SMALL_BYTES)
        return None if data is None else kind.decode(data)

    def _post(self, path: str, body: Record, limit_bytes: int = SMALL_BYTES) -> bytes:
        return self.transport.post(self.url + run_path(self.run) + path, body.encode(), limit_bytes)

    def send_ticket(self, ticket: Ticket) -> None:
        self._post("/tickets", ticket)

    def seat(self, round: int, miner: bytes) -> SeatProof | None:
        return self._get(f"/rounds/{round}/seats/{miner.hex()}", SeatProof)

    def submit(self, submission: Submission) -> Intake:
        return Intake.decode(self._post("/commitments", submission))

    def opening_request(self, round: int, miner: bytes) -> OpeningRequest | None:
        return self._get(f"/rounds/{round}/requests/{miner.hex()}", OpeningRequest)

    def send_opening(self, opening: Opening) -> Intake:
        return Intake.decode(self._post("/openings", opening))

    def upload(self, blob: bytes) -> None:
        self.transport.upload(self.url, blob)

    def verdicts(self, round: int, miner: bytes) -> MinerVerdicts | None:
        return self._get(f"/rounds/{round}/verdicts/{miner.hex()}", MinerVerdicts)

    def pay(self, round: int, wallet: str) -> PayProof | None:
        return self._get(f"/rounds/{round}/pay/{wallet}", PayProof)

    def relay(self, relayed: Relayed) -> None:
        self._post("/relay", relayed)

    def move(self, motion: Motion) -> Vote:
        return Vote.decode(self._post("/motions", motion, LARGE_BYTES))

    def draft(self, address: Hash) -> bytes:
        data = self.transport.get(f"{self.url}{run_path(self.run)}/drafts/{address.hex()}", LARGE_BYTES)
        if data is None or digest(data) != address:
            raise Unreachable("the proposer no longer offers that draft")
        return data

    def reports(self, known: KnownReports) -> Reports:
        return Reports.decode(self._post("/reports", known, LARGE_BYTES))


def ask_all(peers: Sequence[Peer], call: Callable[[Peer], Answer]) -> Iterator[tuple[Peer, Answer | Fault]]:
    """Answers as they arrive, so that a stalled validator delays nobody who has heard enough."""
    asked = {in_background(partial(call, peer)): peer for peer in peers}
    return ((asked[done], done.result()) for done in as_completed(asked))
