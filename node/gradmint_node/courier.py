"""Carries one round's messages to the validators: a thread for each, so that a slow one holds up no other."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradmint_network.api import Submission
from gradmint_network.peers import Peer
from gradmint_protocol.errors import GradmintError
from gradmint_protocol.hashing import Hash, digest
from gradmint_protocol.messages import Commitment, Opening, Ticket
from gradmint_protocol.spec import Timing

log = logging.getLogger(__name__)
# A validator's first draw and an earlier auditor's that it takes over. More would only waste the miner's time.
OPENINGS_EACH = 2


@dataclass(frozen=True)
class Parcel:
    """A finished job. `open` answers a draw, or gives None to stay silent."""

    commitments: Sequence[Commitment]
    blobs: Sequence[bytes]
    open: Callable[[Hash], tuple[Opening, bytes] | None]


class Courier:
    def __init__(self, peers: Sequence[Peer], timing: Timing, count: Callable[[str, int], None]) -> None:
        self._peers, self._timing, self._count = peers, timing, count
        self._holder: str | None = None
        self._uplink, self._opening = threading.Lock(), threading.Lock()
        self.sealed, self._over = threading.Event(), threading.Event()
        self._ticketed: set[str] = set()
        self.receipts: set[str] = set()
        self.faults: dict[str, str] = {}

    def send(self, ticket: Ticket, parcel: Parcel | None = None) -> None:
        for peer in self._peers:
            self._start(self._serve, peer, ticket, parcel)

    def _start(self, target: Callable[..., None], *arguments: object) -> None:
        threading.Thread(target=target, args=arguments, daemon=True).start()

    def close(self) -> None:
        """On return no opening is being computed, so the device is free."""
        self._over.set()
        self.sealed.set()
        with self._opening:
            pass

    def _serve(self, peer: Peer, ticket: Ticket, parcel: Parcel | None) -> None:
        if parcel:
            self._insist(peer, lambda: self._commit(peer, parcel, ticket), self.sealed)
        if not parcel or peer.url not in self._ticketed:
            self._start(self._insist, peer, lambda: peer.send_ticket(ticket), self._over)
        if parcel:
            self.sealed.wait()
            answered: set[Hash] = set()
            self._insist(peer, lambda: self._answer(peer, parcel, answered), self._over)

    def _insist(self, peer: Peer, attempt: Callable[[], None], until: threading.Event) -> None:
        pause = self._timing.poll_seconds
        while not until.is_set():
            try:
                attempt()
            except (GradmintError, OSError) as error:
                self.faults[peer.url] = str(error)
                until.wait(pause)
                pause = min(1.5 * pause, self._timing.turn_seconds / 2)
            else:
                self.faults.pop(peer.url, None)
                return

    def _commit(self, peer: Peer, parcel: Parcel, ticket: Ticket) -> None:
        # One upload at a time, after which the others can fetch from the first; but a stalled one mustn't block them.
        mine = self._holder is None and self._uplink.acquire(timeout=self._timing.grace_seconds / 4)
        try:
            for commitment in parcel.commitments:
                intake = peer.submit(submission := Submission.of(commitment, parcel.blobs, ticket, self._holder))
                if intake.has_ticket:
                    self._ticketed.add(peer.url)
                self._count("updates", sum(map(len, submission.enclosed)))
                if intake.missing:
                    for blob in parcel.blobs:
                        if digest(blob) in intake.missing:
                            peer.upload(blob)
                            self._count("updates", len(blob))
                    intake = peer.submit(Submission(commitment=commitment))
                receipt = intake.receipt
                if receipt and (receipt.commitment, receipt.signer()) == (commitment.hash(), peer.member.address):
                    self.receipts.add(peer.member.address)
                    self._holder = peer.member.address
        finally:
            if mine:
                self._uplink.release()

    def _answer(self, peer: Peer, parcel: Parcel, answered: set[Hash]) -> None:
        commitment = parcel.commitments[0]
        while not self._over.is_set():
            request = peer.opening_request(commitment.job.round, commitment.miner)
            if request and (request.draw in answered or len(answered) < OPENINGS_EACH):
                answered.add(request.draw)
                with self._opening:
                    opened = None if self._over.is_set() else parcel.open(request.draw)
                if opened and peer.send_opening(opened[0]).missing:
                    peer.upload(opened[1])
                    self._count("openings", len(opened[1]))
                    peer.send_opening(opened[0])
            self._over.wait(self._timing.poll_seconds)
