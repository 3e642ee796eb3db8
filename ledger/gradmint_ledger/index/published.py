"""Fetches what validators published about a run, and checks it against the chain before any of it is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, func, select

from gradmint_ledger.database import Database
from gradmint_ledger.index.edits import upsert
from gradmint_ledger.index.pay import PayTree, store_book
from gradmint_ledger.index.verdicts import PublishedRound, newest_summary, store_rounds
from gradmint_ledger.schema import books, rounds, runs, specs
from gradmint_protocol.book import BOOK_LIMIT_BYTES, SUMMARY_LIMIT_BYTES, Book, Summary
from gradmint_protocol.chain import Terms
from gradmint_protocol.errors import BadInput, CheckFailed, GradmintError, Unreachable
from gradmint_protocol.hashing import Hash
from gradmint_protocol.records import Fetch
from gradmint_protocol.spec import SPEC_LIMIT_BYTES, Spec
from gradmint_protocol.verdicts import Verdicts

BATCH_ROUNDS = 256
BATCH_VERDICTS = 20_000


def unread_runs(connection: Connection, only: int | None = None) -> dict[int, int]:
    """Each run that lacks its spec or its latest book, with its number of settlements."""
    lacking = specs.c.run.is_(None) | (func.coalesce(books.c.round + 1, 0) != runs.c.round)
    joined = runs.outerjoin(specs, specs.c.run == runs.c.run).outerjoin(books, books.c.run == runs.c.run)
    query = select(runs.c.run, runs.c.round).select_from(joined).where(lacking)
    if only is not None:
        query = query.where(runs.c.run == only)
    return {row.run: row.round for row in connection.execute(query)}


def _address(digits: str) -> Hash:
    return Hash(bytes.fromhex(digits))


def _settlements(connection: Connection, run: int, first_round: int, most: int) -> Sequence[Row[Any]]:
    query = select(rounds).where(rounds.c.run == run, rounds.c.round >= first_round)
    return connection.execute(query.order_by(rounds.c.round).limit(most)).all()


def _first_unread(connection: Connection, run: int) -> int:
    newest = newest_summary(connection, run)
    return newest["round"] + 1 if newest else 0


@dataclass(frozen=True)
class RunReader:
    """Nothing is fetched inside a transaction, so each write first sees whether the chain has changed its mind."""

    database: Database
    fetch: Fetch
    terms_of: Callable[[int], Terms]
    run: int

    def step(self) -> None:
        """Reads a batch of rounds, and after the last of them the book. A missing spec holds up neither."""
        try:
            self._read_spec()
        except Unreachable:
            if not self._read_rounds():
                raise
        else:
            self._read_rounds()

    def _read_spec(self) -> None:
        created = select(runs.c.spec, runs.c.created_block).where(runs.c.run == self.run)
        with self.database.reading() as connection:
            run = connection.execute(created).first()
            if run is None or connection.scalar(select(specs.c.run).where(specs.c.run == self.run)) is not None:
                return
        data, terms = self.fetch(_address(run.spec), SPEC_LIMIT_BYTES), self.terms_of(self.run)
        found: dict[str, str | None]
        try:
            spec = Spec.decode(data)
            if spec.terms != terms or spec.hash().hex() != run.spec:
                raise BadInput("not the one whose terms the contract checked")
            found = {"name": spec.name, "spec": spec.encode().decode(), "fault": None}
        except BadInput as fault:
            found = {"name": None, "spec": None, "fault": str(fault)[:300]}
        with self.database.writing() as connection:
            if connection.execute(created).first() == run:
                upsert(connection, specs, [{"run": self.run, "block": run.created_block, **found}])

    def _read_rounds(self) -> bool:
        """Gives whether there was anything to read."""
        with self.database.reading() as connection:
            first = _first_unread(connection, self.run)
            # It starts with the last round that is stored, whose book may be all that is missing.
            settlements = _settlements(connection, self.run, first - 1, BATCH_ROUNDS)
            book_round = connection.scalar(select(books.c.round).where(books.c.run == self.run))
        if not settlements or settlements[-1].round == book_round:
            return False
        batch: list[PublishedRound] = []
        unread, tree, fault = settlements[1:] if first else settlements, None, None
        try:
            for settlement in unread:
                if sum(len(published.verdicts) for published in batch) < BATCH_VERDICTS:
                    batch.append(self._round(settlement))
            if len(batch) == len(unread) and len(settlements) < BATCH_ROUNDS:
                tree = self._pay_tree(settlements[-1], batch[-1].summary if batch else self._summary(settlements[-1]))
        except GradmintError as error:
            fault = error
        if batch or tree:
            with self.database.writing() as connection:
                now = _settlements(connection, self.run, first - 1, len(settlements))
                if now != settlements or _first_unread(connection, self.run) != first:
                    return True
                store_rounds(connection, self.run, batch)
                if tree:
                    store_book(connection, self.run, settlements[-1].round, settlements[-1].block, tree)
        if fault:
            raise fault
        return True

    def _summary(self, settlement: Row[Any]) -> Summary:
        summary = Summary.load(self.fetch, _address(settlement.summary), SUMMARY_LIMIT_BYTES)
        if (summary.round, summary.model.hex()) != (settlement.round, settlement.model):
            raise CheckFailed(f"the summary of round {settlement.round} is not of what the chain settled")
        return summary

    def _round(self, settlement: Row[Any]) -> PublishedRound:
        summary = self._summary(settlement)
        verdicts = Verdicts.load(self.fetch, summary.verdicts)
        if not verdicts.tree().root.hex() == summary.verdicts_root.hex() == settlement.verdicts_root:
            raise CheckFailed(f"the verdicts of round {settlement.round} don't match their root on the chain")
        return PublishedRound(settlement.block, summary, verdicts.verdicts)

    def _pay_tree(self, settlement: Row[Any], summary: Summary) -> PayTree:
        book = Book.load(self.fetch, summary.book, BOOK_LIMIT_BYTES)
        tree = PayTree.of(book)
        if (tree.root.hex(), book.pay_total) != (settlement.pay_root, settlement.pay_total):
            raise CheckFailed(f"the pay in the book of round {settlement.round} doesn't match its root on the chain")
        return tree
