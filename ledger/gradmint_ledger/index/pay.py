"""A run's latest pay tree in the index.

Every proof changes with every settlement. So leaves are stored in small groups, each with the one proof that leads from
its subtree to the root, and the rest of a leaf's proof is computed when it is asked for.
"""

from dataclasses import dataclass

from sqlalchemy import Connection, delete, select

from gradmint_ledger.index.edits import Fields, remove, upsert
from gradmint_ledger.schema import books, pay_groups, pay_leaves
from gradmint_protocol.book import Book
from gradmint_protocol.chain import PayLeaf
from gradmint_protocol.merkle import MerkleTree

GROUP_LEAVES = 32  # a power of two, so that a group is a whole subtree
LEAF_BYTES, HASH_BYTES = 96, 32


@dataclass(frozen=True)
class PayTree:
    root: bytes
    leaves: list[PayLeaf]
    groups: list[Fields]
    seats: int

    @classmethod
    def of(cls, book: Book) -> "PayTree":
        leaves = book.pay_leaves()
        encoded = [pay.leaf() for pay in leaves]
        tree, groups = MerkleTree(encoded), []
        for start in range(0, len(leaves), GROUP_LEAVES):
            group = encoded[start : start + GROUP_LEAVES]
            above = tree.proof(start)[(len(group) - 1).bit_length() :]
            groups.append({"first_wallet": leaves[start].wallet, "leaves": b"".join(group), "proof": b"".join(above)})
        return cls(tree.root, leaves, groups, len(book.roster))


def _split(joined: bytes, length: int) -> list[bytes]:
    return [joined[start : start + length] for start in range(0, len(joined), length)]


def proof_of(connection: Connection, run: int, pay: PayLeaf) -> list[bytes]:
    """Of a leaf that is stored."""
    query = select(pay_groups).where(pay_groups.c.run == run, pay_groups.c.first_wallet <= pay.wallet)
    group = connection.execute(query.order_by(pay_groups.c.first_wallet.desc()).limit(1)).one()
    leaves = _split(group.leaves, LEAF_BYTES)
    return [*MerkleTree(leaves).proof(leaves.index(pay.leaf())), *_split(group.proof, HASH_BYTES)]


def store_book(connection: Connection, run: int, round: int, block: int, tree: PayTree) -> None:
    stored = select(pay_leaves.c.wallet, pay_leaves.c.released, pay_leaves.c.retained).where(pay_leaves.c.run == run)
    before = {wallet: (released, retained) for wallet, released, retained in connection.execute(stored)}
    changed = [pay for pay in tree.leaves if before.pop(pay.wallet, None) != (pay.released, pay.retained)]
    upsert(connection, pay_leaves, [{**vars(pay), "run": run} for pay in changed])
    remove(connection, pay_leaves, [(wallet, run) for wallet in before])
    connection.execute(delete(pay_groups).where(pay_groups.c.run == run))
    upsert(connection, pay_groups, [{**group, "run": run} for group in tree.groups])
    head = {"pay_root": tree.root.hex(), "retained": sum(pay.retained for pay in tree.leaves), "seats": tree.seats}
    upsert(connection, books, [{"run": run, "round": round, "block": block, **head}])


def forget_book(connection: Connection, run: int) -> None:
    for table in (books, pay_leaves, pay_groups):
        connection.execute(delete(table).where(table.c.run == run))
