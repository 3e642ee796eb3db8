"""Recomputes each round's merge from its updates, as far as validators must still keep them."""

from collections.abc import Sequence

from gradmint_cli.checks.places import at
from gradmint_network.transport import Damaged
from gradmint_protocol.book import Book, Summary
from gradmint_protocol.errors import CheckFailed, Unreachable
from gradmint_protocol.hashing import ZERO_HASH, Hash, digest
from gradmint_protocol.messages import Commitment
from gradmint_protocol.reports import Merge
from gradmint_protocol.units import checksummed
from gradmint_training.codec.download import OUTER_HEADER
from gradmint_training.codec.update import update_limit
from gradmint_training.merge import merge_limit, outer_limit
from gradmint_training.public_model import MergeInputs, apply_round, next_model, updates_of
from gradmint_training.task import Workshop
from gradmint_validator.archive import SPARE_ROUNDS


class Merges:
    """Takes the rounds in order, and leaves each one's model in the workshop.

    A validator short of disk prunes updates, oldest first and never those of recent rounds. Any other gap is missing
    data. A merge also needs the outer state that the one before left, so pruning costs more merges than it touches.
    """

    def __init__(self, follower: Workshop, settled_rounds: int) -> None:
        self._follower, self._prunable_before = follower, settled_rounds - SPARE_ROUNDS
        self._outer: dict[Hash, bytes] = {}
        self._idle: Merge | None = None
        self.recomputed = self.trusted = 0

    def check(self, book: Book, jobs: Sequence[Commitment], claimed: Merge, summary: Summary) -> None:
        follower = self._follower
        has_updates = sum(map(self._has_update, jobs)) == len(jobs)
        if jobs and has_updates:
            self._prunable_before = 0
        with at(f"the merge of round {book.round}"):
            if jobs and not (has_updates and self._has_outer(book.outer)):
                follower.held = summary.model, apply_round(follower, follower.weights(book.model), summary)
                self.trusted += 1
                return
            merge = self._merge(book, jobs) if jobs else self._unchanged(book)
            for name in Merge.model_fields:
                if getattr(merge, name) != getattr(claimed, name):
                    raise CheckFailed(f"its '{name}' is not what the round's updates give")
            if merge.download != ZERO_HASH:
                follower.fetch(merge.download, merge_limit(follower.config))
            self.recomputed += bool(jobs)

    def _is_kept(self, address: Hash, limit_bytes: int, may_be_pruned: bool) -> bool:
        try:
            self._follower.fetch(address, limit_bytes)
        except Unreachable as fault:
            if isinstance(fault, Damaged) or not may_be_pruned:
                raise
            return False
        return True

    def _has_update(self, commitment: Commitment) -> bool:
        job, limit_bytes = commitment.job, update_limit(self._follower.spec.recipe, self._follower.config)
        with at(f"the update of {checksummed(job.seat.wallet)} in round {job.round}"):
            return self._is_kept(commitment.update, limit_bytes, job.round < self._prunable_before)

    def _has_outer(self, outer: Hash) -> bool:
        is_at_hand = outer == ZERO_HASH or outer in self._outer
        return is_at_hand or self._is_kept(outer, outer_limit(self._follower.config), may_be_pruned=True)

    def _unchanged(self, book: Book) -> Merge:
        """Most such rounds follow one another, and scoring the same model again would cost most of their time."""
        if self._idle is None or self._idle.model != book.model:
            self._idle = self._merge(book.but(outer=ZERO_HASH), ())
        return self._idle.but(outer=book.outer)

    def _merge(self, book: Book, jobs: Sequence[Commitment]) -> Merge:
        follower, outer = self._follower, self._outer

        def store(blob: bytes) -> Hash:
            if blob.startswith(OUTER_HEADER):
                self._outer = {digest(blob): blob}
            return digest(blob)

        workshop = Workshop(
            follower.spec, lambda at, limit: outer.get(at) or follower.fetch(at, limit), follower.engine
        )
        workshop.held, workshop.corpus = follower.held, follower.corpus
        inputs = MergeInputs(model=book.model, outer=book.outer, updates=updates_of(jobs))
        merge = next_model(workshop, inputs, store)
        follower.held = workshop.held
        return merge
