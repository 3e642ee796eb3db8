"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, LargeBinary, PrimaryKeyConstraint, Text

from gradmint_ledger.columns import ChainHex, Hex, Printable, Whole

revision = "0001"
down_revision = None


def _table(table: str, key: str, optional: str = "", /, **kinds: Any) -> None:
    columns = [Column(n, kind, nullable=n in optional.split(), autoincrement=False) for n, kind in kinds.items()]
    op.create_table(table, *columns, PrimaryKeyConstraint(*key.split()), sqlite_with_rowid=False)


def upgrade() -> None:
    _table(
        "deployment",
        "contract",
        contract=ChainHex,
        chain=BigInteger,
        token=ChainHex,
        stakes=ChainHex,
        cap=Whole,
        genesis=Whole,
    )
    _table("checkpoints", "block", block=BigInteger, hash=ChainHex, undo=Text)
    _table("totals", "id", id=BigInteger, holders=BigInteger, minted=Whole, burned=Whole, bonds=Whole, staked=Whole)
    _table("balances", "address", address=ChainHex, balance=Whole)
    _table(
        "validators",
        "address",
        address=ChainHex,
        active=Boolean,
        url=Printable,
        unlocks_at=BigInteger,
        stake=Whole,
        slashed=Whole,
    )
    op.create_index("validators_by_active", "validators", ["active", "stake", "address"])
    _table(
        "runs",
        "run",
        run=BigInteger,
        created_block=BigInteger,
        round=BigInteger,
        creator=ChainHex,
        spec=Hex,
        model=Hex,
        pay_root=Hex,
        escrow=Whole,
        reserved=Whole,
        minted=Whole,
        pay_total=Whole,
        paid_out=Whole,
        bonds=Whole,
        sealed=Boolean,
        closed=Boolean,
        abandoned=Boolean,
    )
    _table(
        "positions",
        "wallet run",
        wallet=ChainHex,
        run=BigInteger,
        leaving=Boolean,
        own=Whole,
        granted=Whole,
        claimed=Whole,
        slashed=Whole,
    )
    _table(
        "transfers",
        "block place",
        block=BigInteger,
        place=BigInteger,
        transaction=ChainHex,
        sender=ChainHex,
        receiver=ChainHex,
        amount=Whole,
    )
    op.create_index("transfers_by_receiver", "transfers", ["receiver", "block", "place"])
    op.create_index("transfers_by_sender", "transfers", ["sender", "block", "place"])
    _table(
        "slashes",
        "block place",
        block=BigInteger,
        place=BigInteger,
        transaction=ChainHex,
        run=BigInteger,
        round=BigInteger,
        account=ChainHex,
        beneficiary=ChainHex,
        own=Whole,
        granted=Whole,
        retained=Whole,
        stake=Whole,
        bounty=Whole,
        role=Text,
        evidence=Hex,
    )
    op.create_index("slashes_by_account", "slashes", ["account", "block", "place"])
    op.create_index("slashes_by_evidence", "slashes", ["evidence"])
    op.create_index("slashes_by_run", "slashes", ["run", "block", "place"])
    _table(
        "rounds",
        "run round",
        run=BigInteger,
        round=BigInteger,
        block=BigInteger,
        time=BigInteger,
        transaction=ChainHex,
        summary=Hex,
        model=Hex,
        verdicts_root=Hex,
        roster_root=Hex,
        pay_root=Hex,
        pay_total=Whole,
        minted=Whole,
    )
    op.create_index("rounds_by_block", "rounds", ["block"])
    _table(
        "specs", "run", "name fault spec", run=BigInteger, block=BigInteger, name=Printable, fault=Printable, spec=Text
    )
    _table(
        "summaries",
        "run round",
        "eval_loss",
        run=BigInteger,
        round=BigInteger,
        block=BigInteger,
        progress=BigInteger,
        download_bytes=BigInteger,
        book=Hex,
        eval_loss=Double,
        training_tokens=Whole,
        jobs=Whole,
        merged=Whole,
        held=Whole,
        spot_checks=Whole,
        replays=Whole,
        frauds=Whole,
        total_training_tokens=Whole,
        total_jobs=Whole,
        total_merged=Whole,
        total_held=Whole,
        total_spot_checks=Whole,
        total_replays=Whole,
        total_frauds=Whole,
    )
    _table(
        "jobs",
        "run round place",
        run=BigInteger,
        round=BigInteger,
        place=BigInteger,
        block=BigInteger,
        first_round=BigInteger,
        tokens=BigInteger,
        vests_round=BigInteger,
        wallet=ChainHex,
        auditor=ChainHex,
        pay=Whole,
        lost=Whole,
        miner=Hex,
        outcome=Text,
        reason=Printable,
    )
    op.create_index("jobs_by_wallet", "jobs", ["wallet", "block", "run", "round", "place"])
    _table(
        "stints",
        "run round place",
        "evidence",
        run=BigInteger,
        round=BigInteger,
        place=BigInteger,
        block=BigInteger,
        first_round=BigInteger,
        tokens=BigInteger,
        vests_round=BigInteger,
        wallet=ChainHex,
        auditor=ChainHex,
        pay=Whole,
        lost=Whole,
        miner=Hex,
        outcome=Text,
        reason=Printable,
        evidence=Hex,
    )
    op.create_index("stints_by_evidence", "stints", ["evidence"])
    op.create_index("stints_by_run", "stints", ["run", "first_round", "miner"])
    _table(
        "earnings",
        "wallet run",
        wallet=ChainHex,
        run=BigInteger,
        jobs=BigInteger,
        tokens=Whole,
        pay=Whole,
        vesting=Whole,
        forfeited=Whole,
    )
    op.create_index("earnings_by_run", "earnings", ["run", "pay", "wallet"])
    _table(
        "books",
        "run",
        run=BigInteger,
        round=BigInteger,
        block=BigInteger,
        seats=BigInteger,
        pay_root=Hex,
        retained=Whole,
    )
    _table("pay_leaves", "wallet run", wallet=ChainHex, run=BigInteger, released=Whole, retained=Whole)
    op.create_index("pay_leaves_by_run", "pay_leaves", ["run"])
    _table(
        "pay_groups", "run first_wallet", run=BigInteger, first_wallet=ChainHex, leaves=LargeBinary, proof=LargeBinary
    )
