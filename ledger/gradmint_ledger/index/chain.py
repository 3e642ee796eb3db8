"""Follows the chain's confirmed blocks, a batch to a transaction, and takes back any that the chain drops."""

import json
import logging
from bisect import bisect_left

from sqlalchemy import Connection, delete, select

from gradmint_contracts.events import Settled
from gradmint_contracts.network import Network
from gradmint_ledger import schema
from gradmint_ledger.database import Database
from gradmint_ledger.index.edits import Edits, key_of, upsert
from gradmint_ledger.index.events import apply_events
from gradmint_ledger.index.pay import forget_book
from gradmint_ledger.index.verdicts import forget_rounds
from gradmint_ledger.schema import books, checkpoints, deployment, rounds
from gradmint_protocol.chain import RunId
from gradmint_protocol.errors import BadInput, CheckFailed, Unreachable

KEPT_CHECKPOINTS = 1024  # a reorganisation that is deeper than all of them is met by reading everything again
MAX_BATCH_BLOCKS = 10_000
BATCH_EVENTS = 20_000
Checkpoint = tuple[int, str]
log = logging.getLogger(__name__)


def check_owner(connection: Connection, run: RunId) -> None:
    owner = connection.execute(select(deployment)).first()
    if owner and (owner.chain, owner.contract) != (run.chain, run.contract):
        raise BadInput(
            f"this index is of another network ({owner.contract} on chain {owner.chain});"
            " use another --dir or --database"
        )


def forget_everything(connection: Connection) -> None:
    for table in schema.metadata.tables.values():
        connection.execute(delete(table))


def _checkpoints(connection: Connection, most: int) -> list[Checkpoint]:
    """The newest first."""
    query = select(checkpoints.c.block, checkpoints.c.hash).order_by(checkpoints.c.block.desc()).limit(most)
    return [(row.block, row.hash) for row in connection.execute(query)]


def newest_checkpoint(connection: Connection) -> Checkpoint | None:
    return next(iter(_checkpoints(connection, 1)), None)


def rewind(connection: Connection, block: int) -> None:
    """Leaves the index as it was at the checkpoint of `block`, but for books, which are then read again."""
    dropped = connection.execute(select(rounds.c.run, rounds.c.round).where(rounds.c.block > block)).all()
    for run, first_round in dict(sorted(map(tuple, dropped), reverse=True)).items():
        forget_rounds(connection, run, first_round)
    for run in connection.scalars(select(books.c.run).where(books.c.block > block)).all():
        forget_book(connection, run)
    edits = Edits(connection)
    undos = select(checkpoints.c.undo).where(checkpoints.c.block > block).order_by(checkpoints.c.block.desc())
    for undo in connection.scalars(undos).all():
        for name, rows in json.loads(undo).items():
            for row in rows:
                table = schema.metadata.tables[name]
                edits.row(table, *key_of(table, row)).update(row)
    edits.write()
    for table in (schema.transfers, schema.slashes, schema.specs, rounds, checkpoints):
        connection.execute(delete(table).where(table.c.block > block))


class ChainFollower:
    def __init__(self, database: Database, network: Network) -> None:
        self._database, self._network, self._chain = database, network, network.chain
        self._span = MAX_BATCH_BLOCKS

    def step(self, head: int) -> int | None:
        """Reads one batch, or undoes one reorganisation. Gives the newest block that is indexed, if any is."""
        with self._database.reading() as connection:
            tip = newest_checkpoint(connection)
        first = tip[0] + 1 if tip else self._network.first_block
        last = min(head - self._network.confirmations, first + self._span - 1)
        # The batch's end is read before and after all else, which shows that all of it came from one chain.
        end = (last, self._hash(last)) if first <= last else None
        if tip and not self._holds(tip, head):
            return self._go_back(head)
        if end is None:
            return tip[0] if tip else None
        self._read(tip, first, end)
        return last

    def _hash(self, block: int) -> str:
        return "0x" + self._chain.header(block).hash.hex()

    def _holds(self, checkpoint: Checkpoint, head: int) -> bool:
        return checkpoint[0] <= head and self._hash(checkpoint[0]) == checkpoint[1]

    def _go_back(self, head: int) -> int | None:
        with self._database.reading() as connection:
            known = _checkpoints(connection, KEPT_CHECKPOINTS)
        if len(known) == KEPT_CHECKPOINTS and head < known[-1][0]:
            raise Unreachable(f"the RPC is at block {head}, far behind the index; wait, or try another --rpc")
        dropped = bisect_left(known, True, key=lambda checkpoint: self._holds(checkpoint, head))
        block = known[dropped][0] if dropped < len(known) else None
        log.warning("the chain reorganised; reading it again from block %d", 0 if block is None else block + 1)
        with self._database.writing() as connection:
            if _checkpoints(connection, 1) != known[:1]:
                raise Unreachable("another ledger changed the index meanwhile; trying again")
            if block is None:
                forget_everything(connection)
            else:
                rewind(connection, block)
        return block

    def _read(self, tip: Checkpoint | None, first: int, end: Checkpoint) -> None:
        network, last = self._network, end[0]
        try:
            found = network.events(first, last)
        except Unreachable:
            self._span = max(1, (last - first + 1) // 2)  # the answer may have been too large
            raise
        self._span = max(1, self._span // 2) if len(found) > BATCH_EVENTS else min(MAX_BATCH_BLOCKS, 2 * self._span)
        settled = {event.block for event in found if isinstance(event, Settled)}
        times = {block: self._chain.header(block).timestamp for block in settled}
        supply = None if tip else network.token.supply()
        if self._hash(last) != end[1]:
            raise Unreachable("the chain reorganised while it was being read; trying again")
        with self._database.writing() as connection:
            if newest_checkpoint(connection) != tip:
                raise Unreachable("another ledger changed the index meanwhile; trying again")
            if supply:
                contracts = {"contract": network.address, "token": network.token.address}
                fixed = {"chain": self._chain.chain_id, "cap": supply.cap, "genesis": supply.genesis}
                upsert(connection, deployment, [{**contracts, **fixed, "stakes": network.stakes.address}])
            edits = Edits(connection)
            try:
                apply_events(edits, found, times, network.first_block)
            except CheckFailed as gap:
                raise Unreachable(f"an RPC has left out logs ({gap}); start with another --rpc and --rebuild") from None
            connection.execute(checkpoints.insert(), {"block": last, "hash": end[1], "undo": json.dumps(edits.write())})
            oldest = select(checkpoints.c.block).order_by(checkpoints.c.block.desc()).offset(KEPT_CHECKPOINTS).limit(1)
            connection.execute(delete(checkpoints).where(checkpoints.c.block <= oldest.scalar_subquery()))
