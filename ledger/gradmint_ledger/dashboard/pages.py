"""The dashboard's routes."""

from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import RedirectResponse

from gradmint_ledger.api import Number, RunFilter
from gradmint_ledger.dashboard import views
from gradmint_ledger.dashboard.rendering import FOLDER, STYLE, Renderer
from gradmint_ledger.database import Database
from gradmint_ledger.queries import jobs, network, runs
from gradmint_ledger.queries.paging import Window
from gradmint_protocol.chain import MAX_VALIDATORS
from gradmint_protocol.invite import Invite
from gradmint_protocol.units import parse_address

KEEP = {"Cache-Control": "max-age=86400", "X-Content-Type-Options": "nosniff"}


async def _window(cursor: str | None = None) -> Window:
    return Window(cursor)


Paged = Annotated[Window, Depends(_window)]


def add_dashboard(app: FastAPI, database: Database, invite: Invite, renderer: Renderer) -> None:
    router, ask, page = APIRouter(include_in_schema=False), database.ask, renderer.page
    icon = (FOLDER / "icon.svg").read_bytes()

    @router.get("/")
    async def home() -> Response:
        values = await ask(views.home, invite)
        return page("run" if values["run"] else "starting", **values)

    @router.get("/style.css")
    async def style() -> Response:
        return Response(STYLE, media_type="text/css", headers=KEEP)

    @router.get("/icon.svg")
    async def favicon() -> Response:
        return Response(icon, media_type="image/svg+xml", headers=KEEP)

    @router.get("/search")
    async def search(q: str = "") -> Response:
        return RedirectResponse(f"/accounts/{parse_address(q)}", 303)

    @router.get("/join")
    async def join(run: RunFilter = None) -> Response:
        return page("join", run=await ask(runs.run, invite.run.number if run is None else run, invite))

    @router.get("/runs")
    async def all_runs(window: Paged) -> Response:
        return page("list", kind="runs", page=await ask(runs.run_page, window))

    @router.get("/runs/{id}")
    async def run(id: Number) -> Response:
        return page("run", **await ask(views.run, id, invite))

    @router.get("/runs/{id}/rounds")
    async def rounds(id: Number, window: Paged) -> Response:
        return page("list", kind="rounds", run=id, page=await ask(runs.round_page, window, id))

    @router.get("/runs/{id}/rounds/{round}")
    async def one_round(id: Number, round: Number, window: Paged) -> Response:
        return page("round", **await ask(views.round, window, id, round, invite))

    @router.get("/accounts/{address}")
    async def account(address: str) -> Response:
        return page("account", **await ask(views.account, parse_address(address)))

    @router.get("/accounts/{address}/jobs")
    async def account_jobs(address: str, window: Paged) -> Response:
        address = parse_address(address)
        return page("list", kind="jobs", address=address, page=await ask(jobs.account_jobs, window, address))

    @router.get("/accounts/{address}/transfers")
    async def account_transfers(address: str, window: Paged) -> Response:
        address = parse_address(address)
        return page("list", kind="transfers", address=address, **await ask(views.transfers, window, address))

    @router.get("/token")
    async def token(window: Paged) -> Response:
        return page("token", **await ask(views.transfers, window))

    @router.get("/miners")
    async def miners(window: Paged, run: RunFilter = None) -> Response:
        return page("list", kind="miners", run=run, page=await ask(network.leaderboard, window, run))

    @router.get("/validators")
    async def validators() -> Response:
        every = Window(limit=MAX_VALIDATORS)
        active, left = [await ask(network.validator_page, every, active) for active in (True, False)]
        return page("validators", active=active, left=left)

    @router.get("/slashes")
    async def slashes(window: Paged, run: RunFilter = None, account: str | None = None) -> Response:
        address = None if account is None else parse_address(account)
        found = await ask(network.slash_page, window, run, address)
        return page("list", kind="slashes", run=run, address=address, page=found)

    @router.get("/slashes/{id}")
    async def slash(id: str) -> Response:
        return page("slash", slash=await ask(network.slash, id))

    app.include_router(router)
