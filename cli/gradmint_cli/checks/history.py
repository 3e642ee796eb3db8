"""Recomputes a run from its first weights to its last settlement, and keeps count of what had to be trusted."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

from gradmint_cli.checks.chain_log import ChainLog
from gradmint_cli.checks.exported import Exported
from gradmint_cli.checks.jobs import Replayer
from gradmint_cli.checks.merges import Merges
from gradmint_cli.checks.places import at
from gradmint_cli.progress import Progress
from gradmint_network.run_view import RunView
from gradmint_network.seals import Seals
from gradmint_protocol.book import BOOK_LIMIT_BYTES, Book, Summary, first_book
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.hashing import ZERO_HASH, Hash
from gradmint_protocol.reports import Proposal
from gradmint_protocol.settlement import Settled, check_proposal, settle
from gradmint_protocol.tally import SealedRound
from gradmint_protocol.units import checksummed
from gradmint_protocol.verdicts import Outcome

FETCHES_AT_ONCE = 8
BATCH_BLOBS = 256


@dataclass(frozen=True)
class Verified:
    model_hash: str
    imported: bool
    corpus_blobs: int
    settlements: int
    merges_recomputed: int
    merges_trusted: int
    jobs_merged: int
    jobs_slashed: int  # merged, and proven false afterwards
    jobs_replayed: int
    exported_round: int | None


class Verifier:
    def __init__(self, view: RunView, device: str) -> None:
        self._view = view
        self._block, self._state, _ = view.look()
        with at("the spec"):
            self._spec = view.spec
        self._replayer = Replayer(view, device)
        self._workshop = self._replayer.follower
        self._merges = Merges(self._workshop, self._state.round)
        self._merged: dict[tuple[bytes, int], list[int]] = {}  # each stint's merged rounds, unless it was slashed
        self._slashed = 0

    def verify(self, sample: int, exported: Exported | None) -> Verified:
        workshop = self._workshop
        with at("the first weights"):
            workshop.weights(self._spec.first_model)
        corpus_blobs = self._check_corpus()
        book = self._check_rounds(exported)
        last_round = max(0, book.round - 1)
        exported_round = exported.conclude(workshop, workshop.weights(book.model), last_round) if exported else None
        return Verified(
            model_hash=book.model.hex(),
            imported=self._spec.imported,
            corpus_blobs=corpus_blobs,
            settlements=book.round,
            merges_recomputed=self._merges.recomputed,
            merges_trusted=self._merges.trusted,
            jobs_merged=sum(map(len, self._merged.values())) + self._slashed,
            jobs_slashed=self._slashed,
            jobs_replayed=self._replay(sample),
            exported_round=exported_round,
        )

    def _check_corpus(self) -> int:
        with at("the corpus's index"):
            total = sum(1 for _ in self._workshop.corpus.blobs())
        blobs, progress = enumerate(self._workshop.corpus.blobs(), 1), Progress("Hashed corpus blob", total)

        def check(numbered: tuple[int, tuple[Hash, int]]) -> None:
            with at(f"the corpus, chunk {numbered[0]:,} of {total:,}"):
                self._view.fetch(*numbered[1])

        with ThreadPoolExecutor(FETCHES_AT_ONCE) as pool:
            while batch := list(islice(blobs, BATCH_BLOBS)):
                for _ in pool.map(check, batch):
                    progress.advance()
        return total

    def _check_rounds(self, exported: Exported | None) -> Book:
        log, progress = ChainLog(self._view, self._block, self._state), Progress("Checked round", self._state.round)
        book = first_book(self._view.run.id, self._spec, self._state.created_block)
        for round in range(self._state.round):
            with at(f"the settlement of round {round}"):
                sealed, proposal, settled = self._check_settlement(log, book)
            self._merges.check(
                book, check_proposal(sealed, proposal).mergeable(sealed), proposal.merge, settled.summary
            )
            if exported and (round == 0 or settled.book.model != book.model):
                exported.offer(self._workshop, self._workshop.weights(settled.book.model), round)
            self._note_jobs(settled)
            book = settled.book
            progress.advance()
        return book

    def _check_settlement(self, log: ChainLog, book: Book) -> tuple[SealedRound, Proposal, Settled]:
        view, round = self._view, book.round
        summary = view.summary(log.settled[round].summary)
        sealed, proposal = SealedRound(book, view.seal(log.seal(round))), Proposal.load(view.fetch, summary.proposal)
        log.check_facts(round, proposal.facts)
        settled = settle(self._spec, sealed, proposal, log.settled[round - 1].summary if round else ZERO_HASH)
        for name in Summary.model_fields:
            if getattr(summary, name) != getattr(settled.summary, name):
                raise CheckFailed(f"its summary's '{name}' is not what the rules give")
        log.check_settlement(settled.settlement)
        # Miners and ledgers read these. Older books are pruned.
        for blob in (summary.verdicts, summary.book) if round == self._state.round - 1 else (summary.verdicts,):
            view.fetch(blob, BOOK_LIMIT_BYTES)
        return sealed, proposal, settled

    def _note_jobs(self, settled: Settled) -> None:
        for verdict in settled.verdicts.verdicts:
            if verdict.outcome is Outcome.MERGED:
                self._merged.setdefault((verdict.miner, verdict.first_round), []).append(verdict.round)
            elif verdict.outcome is Outcome.SLASHED:
                self._slashed += len(self._merged.pop((verdict.miner, verdict.first_round), ()))

    def _replay(self, sample: int) -> int:
        """A drawn job takes its stint's earlier jobs with it. Going in order keeps the model moving forwards."""
        jobs = [(first, miner, round) for (miner, first), rounds in self._merged.items() for round in rounds]
        drawn = sorted(random.SystemRandom().sample(jobs, min(sample, len(jobs))))
        seals, replayed = Seals(self._view), 0
        for (_, miner), round in {(first, miner): round for first, miner, round in drawn}.items():
            job = seals.job(miner, round)
            with at(f"the job of {checksummed(job.job.seat.wallet)} in round {round}"):
                stint = seals.stint_through(job)
                if fraud := self._replayer.audit(stint).fraud:
                    raise CheckFailed(f"it was merged, but is false ({fraud}); 'gradmint audit' saves the evidence")
            replayed += len(stint)
        return replayed
