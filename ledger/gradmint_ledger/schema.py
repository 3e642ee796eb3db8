"""The index. It depends only on the chain and what validators published, never on when it was read.

After a change here, add a revision under migrations/versions.
"""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, LargeBinary, MetaData, Table, Text

from gradmint_ledger.columns import ChainHex, Hex, Printable, Whole

metadata = MetaData()
EVERY_RUN = -1  # in `earnings`: a wallet's sum over all runs


def _table(name: str, key: str, /, *indexes: str, **kinds: Any) -> Table:
    """A kind that is followed by None may be missing."""
    columns = [
        Column(column, kind[0], nullable=True)
        if isinstance(kind, tuple)
        else Column(column, kind, nullable=False, primary_key=column in key.split(), autoincrement=False)
        for column, kind in kinds.items()
    ]
    ordered = [Index(f"{name}_by_{index.split()[0]}", *index.split()) for index in indexes]
    return Table(name, metadata, *columns, *ordered, sqlite_with_rowid=False)


def _each(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_EVENT = {"block": BigInteger, "place": BigInteger, "transaction": ChainHex}
_VERDICT = {
    **_each(BigInteger, "run round place block first_round tokens vests_round"),
    **_each(ChainHex, "wallet auditor"),
    **_each(Whole, "pay lost"),
    "miner": Hex,
    "outcome": Text,
    "reason": Printable,
}

# The one network that this index belongs to, and how far it has been read.

deployment = _table(
    "deployment",
    "contract",
    contract=ChainHex,
    chain=BigInteger,
    **_each(ChainHex, "token stakes"),
    **_each(Whole, "cap genesis"),
)
checkpoints = _table("checkpoints", "block", block=BigInteger, hash=ChainHex, undo=Text)

# From the chain: rows that events edit. A checkpoint's `undo` holds what they were before.

totals = _table("totals", "id", id=BigInteger, holders=BigInteger, **_each(Whole, "minted burned bonds staked"))
balances = _table("balances", "address", address=ChainHex, balance=Whole)
validators = _table(
    "validators",
    "address",
    "active stake address",
    address=ChainHex,
    active=Boolean,
    url=Printable,
    unlocks_at=BigInteger,
    **_each(Whole, "stake slashed"),
)
runs = _table(
    "runs",
    "run",
    **_each(BigInteger, "run created_block round"),
    creator=ChainHex,
    **_each(Hex, "spec model pay_root"),
    **_each(Whole, "escrow reserved minted pay_total paid_out bonds"),
    **_each(Boolean, "sealed closed abandoned"),
)
positions = _table(
    "positions",
    "wallet run",
    wallet=ChainHex,
    run=BigInteger,
    leaving=Boolean,
    **_each(Whole, "own granted claimed slashed"),
)

# From the chain: rows that are only ever added.

transfers = _table(
    "transfers",
    "block place",
    "sender block place",
    "receiver block place",
    **_EVENT,
    **_each(ChainHex, "sender receiver"),
    amount=Whole,
)
slashes = _table(
    "slashes",
    "block place",
    "account block place",
    "run block place",
    "evidence",
    **_EVENT,
    **_each(BigInteger, "run round"),
    **_each(ChainHex, "account beneficiary"),
    **_each(Whole, "own granted retained stake bounty"),
    role=Text,
    evidence=Hex,
)
rounds = _table(
    "rounds",
    "run round",
    "block",
    **_each(BigInteger, "run round block time"),
    transaction=ChainHex,
    **_each(Hex, "summary model verdicts_root roster_root pay_root"),
    **_each(Whole, "pay_total minted"),
)

# From validators, checked against the chain. `block` is that of the event which vouches for the row.

specs = _table(
    "specs", "run", **_each(BigInteger, "run block"), **_each((Printable, None), "name fault"), spec=(Text, None)
)
COUNTS = ("training_tokens", "jobs", "merged", "held", "spot_checks", "replays", "frauds")
summaries = _table(
    "summaries",
    "run round",
    **_each(BigInteger, "run round block progress download_bytes"),
    book=Hex,
    eval_loss=(Double, None),
    **dict.fromkeys([*COUNTS, *(f"total_{count}" for count in COUNTS)], Whole),
)
jobs = _table("jobs", "run round place", "wallet block run round place", **_VERDICT)
stints = _table(
    "stints", "run round place", "run first_round miner", **_VERDICT, evidence=(Hex, None)
)  # a row for each verdict on a stint
Index("stints_by_evidence", stints.c.evidence)
earnings = _table(
    "earnings",
    "wallet run",
    "run pay wallet",
    wallet=ChainHex,
    **_each(BigInteger, "run jobs"),
    **_each(Whole, "tokens pay vesting forfeited"),  # `pay` has vested or still may
)

# From each run's latest book.

books = _table("books", "run", **_each(BigInteger, "run round block seats"), pay_root=Hex, retained=Whole)
pay_leaves = _table(
    "pay_leaves", "wallet run", "run", wallet=ChainHex, run=BigInteger, **_each(Whole, "released retained")
)
pay_groups = _table(
    "pay_groups", "run first_wallet", run=BigInteger, first_wallet=ChainHex, **_each(LargeBinary, "leaves proof")
)
