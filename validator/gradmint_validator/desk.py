"""Takes in one round's tickets, commitments and openings from miners, and decides when the round may be sealed."""

import threading
import time
from collections import defaultdict
from contextlib import suppress

from gradmint_network.api import Intake, OpeningRequest, Submission
from gradmint_protocol.book import Book
from gradmint_protocol.enrolment import check_ticket
from gradmint_protocol.errors import BadInput, CheckFailed, GradmintError, Unreachable
from gradmint_protocol.hashing import Hash, digest
from gradmint_protocol.messages import Commitment, Opening, Receipt, Ticket, has_work
from gradmint_training.opening import opening_limit
from gradmint_validator.context import Context

SPARE_TICKETS = 4096
# With most of the bonded size missing, a round is sealed after this many times the length of a job.
PATIENCE_JOBS = 4


class Desk:
    """Called from many threads."""

    def __init__(self, context: Context, book: Book) -> None:
        self._context, self.book, self.began = context, book, time.monotonic()
        self.seats = {seat.miner: seat for seat in book.roster}
        self._lock = threading.RLock()
        self._tickets: dict[bytes, tuple[Ticket, float]] = {}
        self._offered: dict[bytes, set[Commitment]] = defaultdict(set)
        self._stored: dict[bytes, set[Commitment]] = defaultdict(set)
        self._expected: dict[bytes, int] = {}
        self._requests: dict[bytes, tuple[Commitment, Hash]] = {}
        self._requested: dict[Hash, bytes] = {}
        self._announced: dict[bytes, Opening] = {}
        self._openings: dict[bytes, Opening] = {}
        self._unbonded = 0
        self._most_at: float | None = None
        # A promise made for another book belongs to a round that a reorganisation undid.
        promised = map(Commitment.decode, context.journal.promises(book.round, "receipt"))
        self.receipted = {each for each in promised if self._is_this_rounds(each)}
        for commitment in self.receipted:
            self._stored[commitment.miner].add(commitment)
        self.closed = book.model in context.journal.promises(book.round, "closed")

    def expects(self, blob: Hash) -> int | None:
        return self._expected.get(blob)

    def take_ticket(self, ticket: Ticket) -> None:
        known = self._tickets.get(ticket.miner)
        if known and known[0] == ticket:
            return
        check_ticket(self.book, ticket)
        spec, account = self._context.spec, self.book.accounts.get(ticket.delegation.wallet)
        is_stranger = ticket.miner not in self.seats and not ticket.leaves
        if is_stranger and not has_work(ticket, spec.pay.newcomer_work_bits):
            raise BadInput("a miner with no seat in this round must send its ticket with proof of work")
        with self._lock:
            known = self._tickets.get(ticket.miner)
            if not known and ticket.miner not in self.seats:
                if ticket.leaves:
                    return
                if len(self._tickets) >= SPARE_TICKETS + 4 * spec.work.max_miners or (
                    not (account and account.bond) and self._unbonded >= SPARE_TICKETS + spec.pay.newcomer_seats
                ):
                    raise Unreachable("this round has all the tickets that it can take; try the next")
                self._unbonded += not (account and account.bond)
            if not known or known[0].serial < ticket.serial:
                self._tickets[ticket.miner] = ticket, time.monotonic()
        self._context.wake.set()

    def tickets(self, before: float = float("inf")) -> list[Ticket]:
        with self._lock:
            return [ticket for _, (ticket, arrived) in sorted(self._tickets.items()) if arrived < before]

    def _is_this_rounds(self, commitment: Commitment) -> bool:
        return commitment.miner in self.seats and commitment.job == self.book.job(self.seats[commitment.miner])

    def check_commitment(self, commitment: Commitment) -> None:
        if commitment not in self._stored.get(commitment.miner, ()):
            if not self._is_this_rounds(commitment):
                raise CheckFailed(f"the commitment is not for a job of round {self.book.round} of this run")
            if not commitment.is_signed_by(commitment.miner):
                raise CheckFailed("the commitment is not signed by its mining key")

    def gather(self, commitment: Commitment, holder: str | None) -> list[Hash]:
        """Keeps a checked commitment if its blobs are here or at the validator `holder`. Returns those that aren't."""
        if commitment in self._stored.get(commitment.miner, ()):
            return []
        context, missing = self._context, []
        for blob, limit in context.blob_limits(commitment):
            if holder and not context.store.has(Hash(blob)):
                with suppress(Unreachable):
                    urls = [peer.url for peer in context.view.peers() if peer.member.address == holder]
                    context.view.sources.download(Hash(blob), limit, urls)
            size = context.store.size(Hash(blob))
            if size is None:
                missing.append(Hash(blob))
            elif size > limit:
                raise BadInput("the trace or update is larger than any job of this run can make it")
        if not missing:
            with self._lock:
                self._stored[commitment.miner].add(commitment)
            context.wake.set()
        return missing

    def take_submission(self, submission: Submission) -> Intake:
        """A ticket that is refused, as under a delegation in its last round, must not cost the miner its job."""
        has_ticket = False
        with suppress(GradmintError):
            if submission.ticket:
                self.take_ticket(submission.ticket)
                has_ticket = True
        return self._take_commitment(submission).but(has_ticket=has_ticket)

    def _take_commitment(self, submission: Submission) -> Intake:
        commitment = submission.commitment
        self.check_commitment(commitment)
        with self._lock:
            offered = self._offered[commitment.miner]
            if commitment not in offered and len(offered) >= 2:
                raise BadInput("this miner has already signed two different commitments, which voids its job")
            self._refuse_if_closed(commitment)
            offered.add(commitment)
            self._expected.update(self._context.blob_limits(commitment))
        limits = dict(self._context.blob_limits(commitment))
        for blob in submission.enclosed:
            if len(blob) > limits.get(digest(blob), -1):
                raise BadInput("an enclosed blob is not the commitment's, or is larger than any job can make it")
            self._context.store.put(blob)
        is_whole = len(set(submission.enclosed)) == len(limits)
        if not is_whole and (missing := self.gather(commitment, submission.holder)):
            return Intake(missing=tuple(missing))
        with self._lock:
            self._refuse_if_closed(commitment)
            self._stored[commitment.miner].add(commitment)
            self.receipted.add(commitment)
        self._context.wake.set()
        self._context.journal.promise(self.book.round, "receipt", commitment.encode())
        return Intake(receipt=Receipt(commitment=commitment.hash()).signed(self._context.secret))

    def _refuse_if_closed(self, commitment: Commitment) -> None:
        if self.closed and commitment not in self.receipted:
            raise BadInput(f"round {self.book.round} is closed to commitments")

    def commitments(self) -> list[Commitment]:
        """At most two for each miner, which is enough to void its job."""
        with self._lock:
            stored = [list(each) for _, each in sorted(self._stored.items())]
        return [one for each in stored for one in (each if len(each) < 2 else sorted(each, key=Commitment.hash)[:2])]

    def is_due(self) -> bool:
        """Whether every miner has had its time."""
        timing, now = self._context.spec.timing, time.monotonic()
        with self._lock:
            done = self._stored.keys() | {miner for miner, (ticket, _) in self._tickets.items() if ticket.skips}
        if self.closed or done >= self.seats.keys():
            return True
        bonded = [seat for seat in self.seats.values() if seat.bonded] or list(self.seats.values())
        if self._most_at is None and 2 * sum(s.size for s in bonded if s.miner in done) > sum(s.size for s in bonded):
            self._most_at = max(now, self.began + timing.job_seconds)
        latest = self.began + PATIENCE_JOBS * timing.job_seconds
        return now > min(latest, self._most_at or latest) + timing.grace_seconds

    def close_around(self, commitments: tuple[Commitment, ...]) -> list[Commitment]:
        """Stops giving receipts, if these keep every promise made. Otherwise returns the commitments that they lack."""
        sealed: dict[bytes, list[Commitment]] = defaultdict(list)
        for commitment in commitments:
            sealed[commitment.miner].append(commitment)
        with self._lock:
            lacking = [
                each for each in self.receipted if len(sealed[each.miner]) < 2 and each not in sealed[each.miner]
            ]
            if not lacking and not self.closed:
                self._context.journal.promise(self.book.round, "closed", self.book.model)
                self.closed = True
        return lacking

    def ask_to_open(self, commitment: Commitment, draw: Hash) -> Opening | None:
        """The opening, once it has arrived."""
        if commitment.miner not in self._requests:
            self._requested[commitment.hash()] = commitment.miner
            self._requests[commitment.miner] = commitment, draw
        return self._openings.get(commitment.miner)

    def request(self, miner: bytes) -> OpeningRequest | None:
        if miner not in self._requests or miner in self._openings:
            return None
        commitment, draw = self._requests[miner]
        return OpeningRequest(commitment=commitment.hash(), draw=draw)

    def take_opening(self, opening: Opening) -> Intake:
        miner, context = self._requested.get(opening.commitment, b""), self._context
        if miner not in self._requests or self._requests[miner][1] != opening.draw or not opening.is_signed_by(miner):
            raise CheckFailed("nobody asked for this opening, or its miner didn't sign it")
        if self._announced.setdefault(miner, opening) != opening:
            raise BadInput("this miner has already sent another opening")
        limit = opening_limit(context.spec, context.config, self._requests[miner][0].job, opening.draw)
        size = context.store.size(opening.contents)
        if size is None:
            context.journal.note_disposable(opening.contents, "opening", self.book.round)
            self._expected[opening.contents] = limit
            return Intake(missing=(opening.contents,))
        if size > limit:
            raise BadInput("the opening is larger than its draw allows")
        self._openings[miner] = opening
        context.wake.set()
        return Intake()
