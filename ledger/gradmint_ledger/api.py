"""The API under /v1. Each route only names its inputs and hands them to a query."""

from collections.abc import Callable
from typing import Annotated

from fastapi import FastAPI, Path

from gradmint_ledger.database import Database
from gradmint_ledger.models import Account, Status, Token
from gradmint_ledger.queries import accounts, network
from gradmint_protocol.invite import Invite
from gradmint_protocol.units import parse_address


def add_api(app: FastAPI, database: Database, invite: Invite, current_status: Callable[[], Status]) -> None:
    @app.get("/v1/accounts/{address}")
    async def account(address: Annotated[str, Path()]) -> Account:
        return await database.ask(accounts.account, parse_address(address))

    @app.get("/v1/status")
    async def status() -> Status:
        return current_status()

    @app.get("/v1/token")
    async def token() -> Token:
        return await database.ask(network.token)
