"""The API under /v1. Each route only names its inputs and hands them to a query."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, FastAPI, Path, Query, Response
from fastapi.responses import RedirectResponse

from gradmint_contracts.saved_proof import SavedProof
from gradmint_ledger import models
from gradmint_ledger.database import Database
from gradmint_ledger.models import Page
from gradmint_ledger.queries import accounts, jobs, network, runs
from gradmint_ledger.queries.paging import DEFAULT_LIMIT, MAX_LIMIT, Missing, Window
from gradmint_protocol.chain import PayLeaf, PayProof
from gradmint_protocol.invite import Invite
from gradmint_protocol.spec import Spec
from gradmint_protocol.units import parse_address

LARGEST = 2**53 - 1  # that every JSON reader holds exactly
ADDRESS_HELP = "In lower case, or checksummed."
AN_ADDRESS = {"pattern": "^0x[0-9a-fA-F]{40}$"}  # for the schema only: parse_address explains a fault better

Number = Annotated[int, Path(ge=0, le=LARGEST)]
AddressText = Annotated[str, Path(description=ADDRESS_HELP, json_schema_extra=AN_ADDRESS)]
RunFilter = Annotated[int | None, Query(ge=0, le=LARGEST, description="Only this run.")]


async def _window(
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT,
) -> Window:
    return Window(cursor, limit)


Paged = Annotated[Window, Depends(_window)]


def add_api(app: FastAPI, database: Database, invite: Invite, current_status: Callable[[], models.Status]) -> None:
    _add_accounts(app, database, invite)
    _add_network(app, database, current_status)
    _add_runs(app, database, invite)


def _add_accounts(app: FastAPI, database: Database, invite: Invite) -> None:
    @app.get("/v1/accounts/{address}", tags=["accounts"])
    async def account(address: AddressText) -> models.Account:
        """Summed over all runs, and run by run. An address that was never seen holds zeros."""
        return await database.ask(accounts.account, parse_address(address))

    @app.get("/v1/accounts/{address}/jobs", tags=["accounts"])
    async def account_jobs(address: AddressText, window: Paged) -> Page[models.Job]:
        """Newest first, each with its verdict, its pay, and why."""
        return await database.ask(jobs.account_jobs, window, parse_address(address))

    @app.get("/v1/accounts/{address}/transfers", tags=["accounts"])
    async def account_transfers(address: AddressText, window: Paged) -> Page[models.Transfer]:
        """Sent and received, newest first."""
        return await database.ask(accounts.transfer_page, window, parse_address(address))

    @app.get("/v1/accounts/{address}/claims/{id}", tags=["accounts"])
    async def claim_proof(address: AddressText, id: Number) -> models.Claim:
        """The wallet's leaf in run `id`'s latest pay tree, with the proof that the contract's `claim` takes."""
        return await database.ask(accounts.claim, parse_address(address), id)

    @app.get("/v1/accounts/{address}/claims/{id}/file", tags=["accounts"], response_model=SavedProof)
    async def claim_file(address: AddressText, id: Number) -> Response:
        """The same as a file for `gradmint wallet claim --proof`, which then needs no validator and no ledger."""
        found = await database.ask(accounts.claim, parse_address(address), id)
        leaf = PayLeaf(wallet=found.wallet, released=found.released, retained=found.retained)
        pay = PayProof.model_validate({"pay": leaf, "proof": found.proof})
        name = {"Content-Disposition": f'attachment; filename="proof-{id}-{found.wallet}.json"'}
        return Response(SavedProof(invite=runs.invite_to(id, invite), pay=pay).encode(), 200, name, "application/json")

    @app.get("/v1/leaderboard", tags=["accounts"])
    async def leaderboard(window: Paged, run: RunFilter = None) -> Page[models.Leader]:
        """Miners by their pay, the highest first."""
        return await database.ask(network.leaderboard, window, run)


def _add_network(app: FastAPI, database: Database, current_status: Callable[[], models.Status]) -> None:
    @app.get("/v1/status", tags=["network"])
    async def status() -> models.Status:
        """How far the index is behind the chain."""
        return current_status()

    @app.get("/v1/token", tags=["network"])
    async def token() -> models.Token:
        return await database.ask(network.token)

    @app.get("/v1/transfers", tags=["network"])
    async def transfers(window: Paged) -> Page[models.Transfer]:
        """Newest first."""
        return await database.ask(accounts.transfer_page, window)

    @app.get("/v1/validators", tags=["network"])
    async def validators(window: Paged, active: bool = True) -> Page[models.Validator]:
        """The largest stake first. With `active=false`, those that have left."""
        return await database.ask(network.validator_page, window, active)

    @app.get("/v1/slashes", tags=["network"])
    async def slashes(
        window: Paged, run: RunFilter = None, account: Annotated[str | None, Query(description=ADDRESS_HELP)] = None
    ) -> Page[models.Slash]:
        """Of miners and of validators, newest first."""
        return await database.ask(network.slash_page, window, run, None if account is None else parse_address(account))

    @app.get("/v1/slashes/{id}", tags=["network"])
    async def slash(
        id: Annotated[str, Path(json_schema_extra={"pattern": f"^{network.SLASH_ID}$"})],
    ) -> models.SlashDetail:
        return await database.ask(network.slash, id)

    @app.get(network.EVIDENCE_PATH + "{hash}", tags=["network"], status_code=307, response_class=RedirectResponse)
    async def evidence(hash: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]) -> RedirectResponse:
        """Redirects to a validator's copy of a slash's evidence file, which `gradmint audit --evidence` checks."""
        return RedirectResponse(await database.ask(network.evidence_source, hash))


def _add_runs(app: FastAPI, database: Database, invite: Invite) -> None:
    @app.get("/v1/runs", tags=["runs"])
    async def all_runs(window: Paged) -> Page[models.Run]:
        """Newest first."""
        return await database.ask(runs.run_page, window)

    @app.get("/v1/runs/{id}", tags=["runs"])
    async def run(id: Number) -> models.RunDetail:
        return await database.ask(runs.run, id, invite)

    @app.get("/v1/runs/{id}/spec", tags=["runs"], response_model=Spec)
    async def spec(id: Number) -> Response:
        """The very bytes whose BLAKE3 hash is on the chain."""
        if (text := await database.ask(runs.spec_text, id)) is None:
            raise Missing(f"no usable spec of run {id} has been published")
        return Response(text, media_type="application/json")

    @app.get("/v1/runs/{id}/curve", tags=["runs"])
    async def curve(
        id: Number, points: Annotated[int, Query(ge=2, le=runs.MAX_POINTS)] = runs.DEFAULT_POINTS
    ) -> models.Curve:
        """Held-out loss and throughput at evenly spaced rounds, oldest first."""
        return await database.ask(runs.curve, id, points)

    @app.get("/v1/runs/{id}/rounds", tags=["runs"])
    async def rounds(id: Number, window: Paged) -> Page[models.Round]:
        """Settled rounds, newest first."""
        return await database.ask(runs.round_page, window, id)

    @app.get("/v1/runs/{id}/rounds/{round}", tags=["runs"])
    async def one_round(id: Number, round: Number) -> models.Round:
        return await database.ask(runs.one_round, id, round)

    @app.get("/v1/runs/{id}/rounds/{round}/jobs", tags=["runs"])
    async def round_jobs(id: Number, round: Number, window: Paged) -> Page[models.Job]:
        await database.ask(runs.one_round, id, round)
        return await database.ask(jobs.round_jobs, window, id, round)
