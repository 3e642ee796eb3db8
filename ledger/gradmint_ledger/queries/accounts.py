"""What one wallet holds, is owed and can claim."""

from typing import Any

from sqlalchemy import Connection, bindparam, select, true, union

from gradmint_ledger.columns import ChainHex
from gradmint_ledger.index.pay import proof_of
from gradmint_ledger.models import Account, Claim, Holdings, Page, Transfer
from gradmint_ledger.queries.paging import Missing, Window
from gradmint_ledger.schema import balances, books, earnings, pay_leaves, positions, runs, transfers, validators
from gradmint_protocol.chain import PayLeaf

HOLDINGS = tuple(Holdings.model_fields)


def _account_query() -> Any:
    """One statement, built once: a row for each of the wallet's runs, or one row with no run."""
    wallet, parts = bindparam("wallet", type_=ChainHex), (positions, earnings, pay_leaves)
    mine = union(*(select(part.c.run).where(part.c.wallet == wallet, part.c.run >= 0) for part in parts)).subquery()
    joined = select(wallet.label("address")).subquery().outerjoin(mine, true())
    for table in (balances, validators):
        joined = joined.outerjoin(table, table.c.address == wallet)
    for table in (runs, books):
        joined = joined.outerjoin(table, table.c.run == mine.c.run)
    for table in parts:
        joined = joined.outerjoin(table, (table.c.wallet == wallet) & (table.c.run == mine.c.run))
    return select(
        mine.c.run,
        balances.c.balance,
        validators.c.stake,
        validators.c.slashed.label("stake_slashed"),
        *runs.c["pay_total", "paid_out", "closed", "abandoned"],
        (books.c.pay_root == runs.c.pay_root).label("is_latest"),
        *positions.c["own", "granted", "claimed", "slashed", "leaving"],
        *earnings.c["jobs", "tokens", "pay", "vesting", "forfeited"],
        *pay_leaves.c["released", "retained"],
    ).select_from(joined)


_ACCOUNT = _account_query()


def _position(row: dict[str, int]) -> dict[str, int]:
    """As the contract reckons a claim: retained pay needs a closed run's last root."""
    is_freed = row["closed"] and row["is_latest"]
    due = row["released"] + (row["retained"] if is_freed else 0)
    retained = 0 if is_freed else row["retained"]
    return {
        "run": row["run"],
        "leaving": row["leaving"],
        "bonded": row["own"] + row["granted"] + retained,
        "own_bond": row["own"],
        "granted_bond": row["granted"],
        "retained": retained,
        "vesting": 0 if row["abandoned"] else row["vesting"],
        "claimable": min(max(0, due - row["claimed"]), row["pay_total"] - row["paid_out"]),
        "claimed": row["claimed"],
        "earned": row["pay"] - row["vesting"],
        "forfeited": row["forfeited"],
        "slashed": row["slashed"],
        "jobs": row["jobs"],
        "training_tokens": row["tokens"],
    }


def account(connection: Connection, address: str) -> Account:
    rows = connection.execute(_ACCOUNT, {"wallet": address}).all()
    first, names = rows[0], rows[0]._fields
    found = ({name: value or 0 for name, value in zip(names, row, strict=True)} for row in rows if row.run is not None)
    held = sorted(map(_position, found), key=lambda position: position["run"])
    sums = {name: sum([position[name] for position in held]) for name in HOLDINGS}
    sums["slashed"] += first.stake_slashed or 0
    own = {"address": address, "balance": first.balance or 0, "staked": first.stake or 0, "runs": held}
    return Account.model_validate(own | sums)


def claim(connection: Connection, address: str, run: int) -> Claim:
    query = select(*pay_leaves.c["wallet", "run", "released", "retained"], *books.c["round", "pay_root"])
    query = query.where(pay_leaves.c.wallet == address, pay_leaves.c.run == run, books.c.run == pay_leaves.c.run)
    if (row := connection.execute(query).first()) is None:
        raise Missing(f"{address} has no vested pay in run {run}")
    proof = proof_of(connection, run, PayLeaf(wallet=address, released=row.released, retained=row.retained))
    claimable = next(position.claimable for position in account(connection, address).runs if position.run == run)
    return Claim(**row._asdict(), claimable=claimable, proof=[node.hex() for node in proof])


def transfer_page(connection: Connection, window: Window, address: str | None = None) -> Page[Transfer]:
    """An account's are those that it sent merged with those that it received, each read in its own index."""
    listing, order = f"transfers {address}", (transfers.c.block, transfers.c.place)
    sides = [transfers.c.sender == address, transfers.c.receiver == address] if address else [true()]
    found = {
        (row.block, row.place): row
        for side in sides
        for row in connection.execute(window.narrow(select(transfers).where(side), listing, order))
    }
    rows, cursor = window.cut([found[key] for key in sorted(found, reverse=True)], listing, order)
    return Page[Transfer](items=[Transfer(**row._asdict()) for row in rows], next=cursor)
