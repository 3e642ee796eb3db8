"""What each page shows. All of it is read at one moment, by the queries that the API answers with."""

from typing import Any

from sqlalchemy import Connection

from gradmint_ledger.dashboard.charts import chart
from gradmint_ledger.queries import accounts, jobs, network, runs
from gradmint_ledger.queries.paging import Missing, Window
from gradmint_protocol.invite import Invite
from gradmint_protocol.spec import Spec

Values = dict[str, Any]
GLANCE = Window(limit=8)


def run(connection: Connection, number: int, invite: Invite) -> Values:
    found, points = runs.run(connection, number, invite), runs.curve(connection, number).points
    text = runs.spec_text(connection, number)
    # A round in which nothing was merged, such as those that end a run, says nothing about its speed.
    rates = [(point.round, point.tokens_per_s) for point in points if point.tokens_per_s or point.jobs]
    return {
        "run": found,
        "spec": Spec.decode(text.encode()) if text else None,
        "loss": chart([(point.round, point.eval_loss) for point in points]),
        "throughput": chart(rates, from_zero=True),
        "leaders": network.leaderboard(connection, GLANCE, number),
        "rounds": runs.round_page(connection, GLANCE, number),
        "slashes": network.slash_page(connection, GLANCE, number),
    }


def home(connection: Connection, invite: Invite) -> Values:
    try:
        return run(connection, invite.run.number, invite)
    except Missing:
        return {"run": None}


def round(connection: Connection, window: Window, number: int, round: int, invite: Invite) -> Values:
    found = runs.one_round(connection, number, round)
    return {
        "run": runs.run(connection, number, invite),
        "round": found,
        "jobs": jobs.round_jobs(connection, window, number, round),
        "slashes": network.slash_page(connection, Window(), number, block=found.block),
    }


def account(connection: Connection, address: str) -> Values:
    return {
        "account": accounts.account(connection, address),
        "jobs": jobs.account_jobs(connection, GLANCE, address),
        "transfers": accounts.transfer_page(connection, GLANCE, address),
        "slashes": network.slash_page(connection, GLANCE, account=address),
        "token": network.token(connection),
    }


def transfers(connection: Connection, window: Window, address: str | None = None) -> Values:
    return {"page": accounts.transfer_page(connection, window, address), "token": network.token(connection)}
