"""The token, the validators, slashes and the leaderboard."""

import random
import re
from typing import Any

from sqlalchemy import Connection, Row, select

from gradmint_ledger.index.edits import blank
from gradmint_ledger.models import Leader, Page, Slash, SlashDetail, Token, Validator
from gradmint_ledger.queries.paging import Missing, Window
from gradmint_ledger.schema import EVERY_RUN, books, deployment, earnings, runs, slashes, stints, totals, validators
from gradmint_network.urls import is_private, parse_url
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.records import NOBODY

EVIDENCE_PATH = "/v1/evidence/"
SLASH_ID = "([0-9]{1,18})-([0-9]{1,18})"
FALSE_PASS = "it passed a job with a hash that recomputation does not give"


def token(connection: Connection) -> Token:
    if (fixed := connection.execute(select(deployment)).first()) is None:
        raise Unreachable("the ledger has not read the chain yet; try again shortly")
    found = connection.execute(select(totals)).first()
    sums = found._asdict() if found else blank(totals, (0,))
    still_retained = ~runs.c.closed | (books.c.pay_root != runs.c.pay_root)
    retained = sum(connection.scalars(select(books.c.retained).where(books.c.run == runs.c.run, still_retained)))
    return Token(
        **fixed._asdict(),
        **sums,
        address=fixed.token,
        runs_contract=fixed.contract,
        stakes_contract=fixed.stakes,
        total_supply=fixed.genesis + sums["minted"] - sums["burned"],
        bonded=sums["bonds"] + retained,
        retained=retained,
    )


def validator_page(connection: Connection, window: Window, active: bool = True) -> Page[Validator]:
    query = select(validators).where(validators.c.active == active)
    rows, cursor = window.read(connection, query, f"validators {active}", validators.c.stake, validators.c.address)
    items = [Validator.model_validate(row._asdict() | ({"unlocks_at": None} if active else {})) for row in rows]
    return Page[Validator](items=items, next=cursor)


def leaderboard(connection: Connection, window: Window, run: int | None = None) -> Page[Leader]:
    query = select(earnings).where(earnings.c.run == (EVERY_RUN if run is None else run))
    rows, cursor = window.read(connection, query, f"leaders {run}", earnings.c.pay, earnings.c.wallet)
    items = [Leader(**row._asdict(), address=row.wallet, training_tokens=row.tokens) for row in rows]
    return Page[Leader](items=items, next=cursor)


def _of_stint(column: str) -> Any:
    same = (stints.c.evidence == slashes.c.evidence) & (stints.c.wallet == slashes.c.account)
    return select(stints.c[column]).where(same).limit(1).scalar_subquery()


_SLASHES = select(slashes, _of_stint("reason").label("reason"), _of_stint("pay").label("forfeited"))


def _slash(row: Row[Any]) -> dict[str, Any]:
    return row._asdict() | {
        "id": f"{row.block}-{row.place}",
        "amount": row.own + row.granted + row.retained + row.stake,
        "own_bond": row.own,
        "granted_bond": row.granted,
        "challenger": None if row.beneficiary == NOBODY else row.beneficiary,
        "reason": FALSE_PASS if row.role == "validator" else row.reason,
        "evidence_url": EVIDENCE_PATH + row.evidence,
    }


def slash_page(
    connection: Connection, window: Window, run: int | None = None, account: str | None = None, block: int | None = None
) -> Page[Slash]:
    filters = {"run": run, "account": account, "block": block}
    query = _SLASHES.where(*(slashes.c[name] == value for name, value in filters.items() if value is not None))
    rows, cursor = window.read(connection, query, f"slashes {filters}", slashes.c.block, slashes.c.place)
    return Page[Slash](items=[Slash(**_slash(row)) for row in rows], next=cursor)


def _evidence_sources(connection: Connection, evidence: str) -> dict[str, int]:
    """Each link with its validator's stake. A validator's URL is whatever it wrote, so only web addresses are kept."""
    sources = {}
    for row in connection.execute(select(validators).where(validators.c.active).order_by(validators.c.address)):
        try:
            target = parse_url(row.url)
        except BadInput:
            continue
        sources[target.origin + target.path.rstrip("/") + EVIDENCE_PATH + evidence] = row.stake
    # Unless the whole network is private, a validator must not send a visitor's browser into the visitor's own home.
    return {url: stake for url, stake in sources.items() if not is_private(url)} or sources


def slash(connection: Connection, id: str) -> SlashDetail:
    if not (match := re.fullmatch(SLASH_ID, id)):
        raise BadInput(f"{id[:60]!r} is not a slash's id; one is a block and a place in it, as in 120-3")
    query = _SLASHES.where(slashes.c.block == int(match[1]), slashes.c.place == int(match[2]))
    if (row := connection.execute(query).first()) is None:
        raise Missing(f"there is no slash {id}")
    return SlashDetail(**_slash(row), evidence_urls=list(_evidence_sources(connection, row.evidence)))


def evidence_source(connection: Connection, evidence: str) -> str:
    """Drawn by stake, so that asking again gets past a validator that is away."""
    if connection.scalar(select(slashes.c.block).where(slashes.c.evidence == evidence).limit(1)) is None:
        raise Missing(f"no slash names the evidence {evidence}")
    if not (sources := _evidence_sources(connection, evidence)):
        raise Missing("no validator has an address from which the evidence could be fetched")
    return random.choices(list(sources), [float(stake) + 1 for stake in sources.values()])[0]
