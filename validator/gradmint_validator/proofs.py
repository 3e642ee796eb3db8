"""Merkle proofs of what settled rounds say, so that a miner's download doesn't grow with the number of miners."""

import threading
from collections import defaultdict
from functools import lru_cache

from gradmint_network.api import MinerVerdicts
from gradmint_network.run_view import RunView
from gradmint_protocol.book import BOOK_LIMIT_BYTES, Book, Summary
from gradmint_protocol.chain import PayProof
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.hashing import Hash
from gradmint_protocol.messages import SeatProof
from gradmint_protocol.verdicts import VerdictProof, Verdicts

CACHED_ROUNDS = 4


class _BookProofs:
    def __init__(self, book: Book) -> None:
        self._roster, self._pay = book.roster_tree(), book.pay_tree()
        self._seats = {seat.miner: (index, seat) for index, seat in enumerate(book.roster)}
        self._leaves = {pay.wallet: (index, pay) for index, pay in enumerate(book.pay_leaves())}

    def seat(self, miner: bytes) -> SeatProof | None:
        found = self._seats.get(miner)
        return found and SeatProof(seat=found[1], proof=tuple(self._roster.proof(found[0])))

    def pay(self, wallet: str) -> PayProof | None:
        found = self._leaves.get(wallet)
        return found and PayProof(pay=found[1], proof=tuple(self._pay.proof(found[0])))


class _VerdictProofs:
    def __init__(self, verdicts: Verdicts) -> None:
        self._tree, self._all = verdicts.tree(), verdicts.verdicts
        self._places: dict[bytes, list[int]] = defaultdict(list)
        for index, verdict in enumerate(self._all):
            self._places[verdict.miner].append(index)

    def of(self, miner: bytes) -> MinerVerdicts:
        places = self._places.get(miner, [])
        return MinerVerdicts(
            verdicts=tuple(VerdictProof(verdict=self._all[i], proof=tuple(self._tree.proof(i))) for i in places)
        )


class Proofs:
    def __init__(self, view: RunView) -> None:
        self._view = view
        # A round's miners all ask at once, and each tree is built once.
        self._books_lock, self._verdicts_lock = threading.Lock(), threading.Lock()
        self._books = lru_cache(CACHED_ROUNDS)(self._read_book)
        self._verdicts = lru_cache(CACHED_ROUNDS)(lambda blob: _VerdictProofs(Verdicts.load(view.fetch, blob)))

    def _read_book(self, address: Hash) -> _BookProofs:
        return _BookProofs(Book.load(self._view.fetch, address, BOOK_LIMIT_BYTES))

    def _summary(self, round: int) -> Summary:
        seen = self._view.last_state()
        if round >= seen.round:
            seen = self._view.state()
        if round >= seen.round:
            raise Unreachable(f"this validator has not seen round {round} settled")
        return (
            self._view.summary(seen.summary)
            if seen.summary and round == seen.round - 1
            else self._view.summary_of(round)
        )

    def _book(self, round: int) -> _BookProofs:
        if round < self._view.last_state().round - CACHED_ROUNDS:
            raise BadInput(f"round {round}'s book is no longer kept; ask about the latest")
        summary = self._summary(round)
        with self._books_lock:
            return self._books(summary.book)

    def seat(self, round: int, miner: bytes) -> SeatProof | None:
        return self._book(round - 1).seat(miner)

    def pay(self, round: int, wallet: str) -> PayProof | None:
        return self._book(round).pay(wallet)

    def verdicts(self, round: int, miner: bytes) -> MinerVerdicts:
        summary = self._summary(round)
        with self._verdicts_lock:
            return self._verdicts(summary.verdicts).of(miner)
