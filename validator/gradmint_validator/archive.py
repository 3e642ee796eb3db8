"""Keeps a full copy of a run's public record, and deletes what nobody needs any more.

Summaries, seals, proposals, verdicts, traces, merges, the corpus and evidence are kept for ever: every model and book
can be rebuilt from them. Openings, snapshots and books go once their rounds have vested. Updates go, oldest first, only
when the disk limit demands it.
"""

import logging

from gradmint_protocol.book import BOOK_LIMIT_BYTES, Book, Summary
from gradmint_protocol.hashing import ZERO_HASH, Hash
from gradmint_protocol.reports import Proposal
from gradmint_training.codec.download import OUTER_HEADER
from gradmint_training.codec.update import HEADER as UPDATE_HEADER
from gradmint_training.corpus.reader import Corpus
from gradmint_training.merge import merge_limit, outer_limit
from gradmint_training.opening import HEADER as OPENING_HEADER
from gradmint_training.shared_merge import HEADER as SCRATCH_HEADER
from gradmint_training.snapshot import HEADER as SNAPSHOT_HEADER
from gradmint_training.snapshot import snapshot_bytes
from gradmint_validator.context import Context
from gradmint_validator.evidence_store import EvidenceStore

log = logging.getLogger(__name__)
SPARE_ROUNDS = 4  # for peers and miners that are a little behind
# A miner can name any hash as its opening or update, so a blob is deleted only if it really is of that kind.
BEGINNINGS = {
    "opening": OPENING_HEADER,
    "snapshot": SNAPSHOT_HEADER,
    "outer": OUTER_HEADER,
    "book": b'{"accounts":',
    "scratch": SCRATCH_HEADER,
    "update": UPDATE_HEADER,
}


class Archive:
    def __init__(self, context: Context, proven: EvidenceStore) -> None:
        self._context, self._proven = context, proven

    def _keep(self, address: Hash, limit_bytes: int) -> None:
        if address != ZERO_HASH and not self._context.store.has(address):
            self._context.view.fetch(address, limit_bytes)

    def copy_inputs(self) -> None:
        context = self._context
        if not context.journal.number("inputs"):
            if context.spec.imported:
                self._keep(context.spec.first_model, snapshot_bytes(context.config))
            for address, limit_bytes in Corpus(context.spec.corpus, context.view.fetch).blobs():
                self._keep(address, limit_bytes)
            context.journal.set("inputs", 1)

    def copy_rounds(self, book: Book) -> None:
        """Those that this validator didn't sign, or missed."""
        context, journal = self._context, self._context.journal
        for round in range(min(journal.number("copied"), book.round), book.round):
            self._copy_round(context.view.summary_of(round), is_open=round >= book.oldest_open_round() - 1)
            journal.set("copied", round + 1)

    def _copy_round(self, summary: Summary, is_open: bool) -> None:
        context, journal = self._context, self._context.journal
        proposal, seal = Proposal.load(context.view.fetch, summary.proposal), context.view.seal(summary.seal)
        self._keep(summary.verdicts, BOOK_LIMIT_BYTES)
        self._keep(summary.download, merge_limit(context.config))
        for commitment in seal.commitments if seal else ():
            for blob, limit_bytes in context.blob_limits(commitment)[: 2 if is_open else 1]:
                self._keep(Hash(blob), limit_bytes)
            journal.note_disposable(commitment.update, "update", summary.round)
        for report in proposal.reports:
            for passed in report.passes:  # a re-check may have fetched it
                if report.auditor != context.address and context.store.has(passed.opening.contents):
                    journal.note_disposable(passed.opening.contents, "opening", summary.round)
        journal.note_disposable(summary.book, "book", summary.round + 1)
        journal.note_disposable(proposal.merge.outer, "outer", summary.round + 1)
        if summary.model != context.spec.first_model:
            journal.note_disposable(summary.model, "snapshot", summary.round + 1)
            if is_open:
                self._keep(summary.model, snapshot_bytes(context.config))
                self._keep(proposal.merge.outer, outer_limit(context.config))

    def prune(self, book: Book, excess_bytes: int) -> int:
        """Only after copy_rounds has caught up with this book. Returns the bytes freed."""
        vested = book.oldest_open_round() - SPARE_ROUNDS
        self._context.journal.forget_before(book.round - SPARE_ROUNDS)
        freed = sum(self._delete(kind, vested) for kind in ("opening", "snapshot"))
        freed += sum(self._delete(kind, book.round - SPARE_ROUNDS) for kind in ("outer", "book"))
        freed += self._delete("scratch", book.round)
        return freed + (self._delete("update", vested, excess_bytes - freed) if excess_bytes > freed else 0)

    def _delete(self, kind: str, before_round: int, enough_bytes: float = float("inf")) -> int:
        store, freed = self._context.store, 0
        for blob in self._context.journal.disposable(kind, before_round):
            if freed >= enough_bytes:
                break
            beginning = b"".join(store.chunks(blob, 0, len(BEGINNINGS[kind])))
            if beginning == BEGINNINGS[kind] and blob not in self._proven.pinned:
                freed += store.size(blob) or 0
                store.delete(blob)
        return freed
