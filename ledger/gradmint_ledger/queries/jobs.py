"""Jobs, each with the explanation of its pay that the miner's own `node status` gives."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select

from gradmint_ledger.models import Job, Page
from gradmint_ledger.queries.paging import Window
from gradmint_ledger.schema import jobs, runs, stints
from gradmint_protocol.records import NOBODY
from gradmint_protocol.verdicts import Outcome, Verdict, job_pay

STINT_FIELDS = ("round", "outcome", "reason", "pay", "lost", "evidence")

_other = stints.alias()
_latest = (
    select(_other)
    .where(*(_other.c[name] == jobs.c[name] for name in ("run", "first_round", "miner")))
    .order_by(_other.c.round.desc(), _other.c.place.desc())
    .limit(1)
    .correlate(jobs)
)
_is_latest = [
    stints.c[name] == _latest.with_only_columns(_other.c[name]).scalar_subquery() for name in ("round", "place")
]
_JOBS = select(
    jobs,
    select(runs.c.abandoned).where(runs.c.run == jobs.c.run).scalar_subquery().label("abandoned"),
    *(stints.c[name].label(f"stint_{name}") for name in STINT_FIELDS),
).outerjoin_from(jobs, stints, (stints.c.run == jobs.c.run) & _is_latest[0] & _is_latest[1])


def _job(row: Row[Any]) -> Job:
    fields = row._asdict()
    verdict, stint = Verdict(**{name: fields[name] for name in Verdict.model_fields if name in fields}), None
    if row.stint_outcome:
        changes = {name: fields[f"stint_{name}"] for name in ("round", "reason", "pay", "lost")}
        stint = verdict.but(**changes, outcome=Outcome(row.stint_outcome))
    explained = job_pay(verdict, stint, closed=bool(row.abandoned))
    fields.update(
        verdict=verdict.outcome,
        auditor=None if verdict.auditor == NOBODY else verdict.auditor,
        training_tokens=verdict.tokens,
        state=explained.state,
        pay=explained.pay,
        why=explained.why,
        vests_round=verdict.vests_round if explained.state == "vesting" else None,
        evidence=row.stint_evidence,
    )
    return Job.model_validate(fields)


def _page(
    connection: Connection, window: Window, same: dict[str, Any], order: Sequence[ColumnElement[Any]]
) -> Page[Job]:
    query = _JOBS.where(*(jobs.c[name] == value for name, value in same.items()))
    rows, cursor = window.read(connection, query, f"jobs {same}", *order)
    return Page[Job](items=[_job(row) for row in rows], next=cursor)


def account_jobs(connection: Connection, window: Window, address: str) -> Page[Job]:
    return _page(connection, window, {"wallet": address}, list(jobs.c["block", "run", "round", "place"]))


def round_jobs(connection: Connection, window: Window, run: int, round: int) -> Page[Job]:
    return _page(connection, window, {"run": run, "round": round}, [jobs.c.place])
