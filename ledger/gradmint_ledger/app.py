"""The ledger as a web application: the API and the dashboard over one index."""

from collections.abc import Callable

from fastapi import FastAPI

from gradmint_ledger.api import add_api
from gradmint_ledger.database import Database
from gradmint_ledger.models import Status
from gradmint_network.server import make_app
from gradmint_protocol.invite import Invite


def ledger_app(database: Database, invite: Invite, current_status: Callable[[], Status]) -> FastAPI:
    app = make_app("Gradmint ledger")
    add_api(app, database, invite, current_status)
    return app
