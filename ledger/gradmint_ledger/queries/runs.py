"""Runs, their rounds and their curves."""

from itertools import pairwise
from typing import Any

from sqlalchemy import Connection, Row, func, select

from gradmint_ledger.models import Curve, Page, Point, Round, Run, RunDetail
from gradmint_ledger.queries.paging import Missing, Window
from gradmint_ledger.schema import COUNTS, books, rounds, runs, specs, summaries
from gradmint_protocol.invite import Invite

DEFAULT_POINTS, MAX_POINTS = 120, 500

_other = summaries.alias()
_newest = select(func.max(_other.c.round)).where(_other.c.run == runs.c.run).correlate(runs).scalar_subquery()
_RUNS = select(
    runs,
    *specs.c["name", "fault"],
    *books.c["seats", "retained"],
    books.c.pay_root.label("book_root"),
    summaries.c.round.label("published"),
    summaries.c.progress,
    *(summaries.c[f"total_{name}"] for name in COUNTS),
).select_from(
    runs.outerjoin(specs, specs.c.run == runs.c.run)
    .outerjoin(books, books.c.run == runs.c.run)
    .outerjoin(summaries, (summaries.c.run == runs.c.run) & (summaries.c.round == _newest))
)
_SAME_ROUND = (summaries.c.run == rounds.c.run) & (summaries.c.round == rounds.c.round)
_ROUNDS = select(rounds, *summaries.c["eval_loss", "download_bytes", *COUNTS]).outerjoin(summaries, _SAME_ROUND)


def _run(row: Row[Any]) -> dict[str, Any]:
    fields = row._asdict()
    is_freed = row.closed and row.book_root == row.pay_root
    open_state = "running" if row.total_jobs or row.seats else "waiting"
    return fields | {
        "id": row.run,
        "state": "abandoned" if row.abandoned else "closed" if row.closed else open_state,
        "spec_hash": row.spec,
        "spec_fault": row.fault,
        "published_rounds": 0 if row.published is None else row.published + 1,
        "progress": row.progress or 0,
        "seats": row.seats or 0,
        "bonded": row.bonds + (0 if is_freed else row.retained or 0),
        "work": {name: fields[f"total_{name}"] or 0 for name in COUNTS},
    }


def run_page(connection: Connection, window: Window) -> Page[Run]:
    rows, cursor = window.read(connection, _RUNS, "runs", runs.c.run)
    return Page[Run](items=[Run(**_run(row)) for row in rows], next=cursor)


def require_run(connection: Connection, number: int) -> None:
    if connection.scalar(select(runs.c.run).where(runs.c.run == number)) is None:
        raise Missing(f"there is no run {number} in the blocks that are indexed")


def invite_to(number: int, invite: Invite) -> Invite:
    """It names the RPCs of the ledger's own invite, never those of --rpc, which may hold a key."""
    return invite.but(run=invite.run.but(number=number))


def run(connection: Connection, number: int, invite: Invite) -> RunDetail:
    require_run(connection, number)
    row = connection.execute(_RUNS.where(runs.c.run == number)).one()
    return RunDetail(**_run(row), invite=invite_to(number, invite).text())


def spec_text(connection: Connection, number: int) -> str | None:
    return connection.scalar(select(specs.c.spec).where(specs.c.run == number))


def _round(row: Row[Any]) -> Round:
    fields = row._asdict()
    return Round.model_validate(fields | {"work": None if row.jobs is None else fields})


def round_page(connection: Connection, window: Window, number: int) -> Page[Round]:
    require_run(connection, number)
    rows, cursor = window.read(connection, _ROUNDS.where(rounds.c.run == number), f"rounds {number}", rounds.c.round)
    return Page[Round](items=[_round(row) for row in rows], next=cursor)


def one_round(connection: Connection, number: int, round: int) -> Round:
    if (row := connection.execute(_ROUNDS.where(rounds.c.run == number, rounds.c.round == round)).first()) is None:
        raise Missing(f"run {number} has no settled round {round}")
    return _round(row)


def curve(connection: Connection, number: int, points: int = DEFAULT_POINTS) -> Curve:
    """Evenly spaced rounds, with the first and the newest among them."""
    require_run(connection, number)
    last = connection.scalar(select(func.max(summaries.c.round)).where(summaries.c.run == number)) or 0
    wanted = sorted({step * last // (points - 1) for step in range(points)})
    query = select(*rounds.c["round", "time"], *summaries.c["eval_loss", "total_training_tokens", "jobs"])
    query = query.join_from(summaries, rounds, _SAME_ROUND).where(summaries.c.run == number)
    rows = connection.execute(query.where(summaries.c.round.in_(wanted)).order_by(summaries.c.round)).all()
    rates = {
        now.round: (now.total_training_tokens - before.total_training_tokens) / (now.time - before.time)
        for before, now in pairwise(rows)
        if now.time > before.time
    }
    return Curve(points=[Point(**row._asdict(), tokens_per_s=rates.get(row.round)) for row in rows])
