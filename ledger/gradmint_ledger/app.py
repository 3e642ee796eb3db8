"""The ledger as a web application: the API and the dashboard over one index."""

import json
from collections.abc import Callable

from fastapi import FastAPI, Request, Response

from gradmint_ledger.api import add_api
from gradmint_ledger.dashboard.pages import add_dashboard
from gradmint_ledger.dashboard.rendering import Renderer
from gradmint_ledger.database import Database
from gradmint_ledger.models import Status
from gradmint_ledger.queries.paging import Missing
from gradmint_network.guards import problem
from gradmint_network.server import make_app
from gradmint_protocol.errors import GradmintError
from gradmint_protocol.invite import Invite


def ledger_app(database: Database, invite: Invite, current_status: Callable[[], Status]) -> FastAPI:
    app, renderer = make_app("Gradmint ledger"), Renderer(current_status)
    add_api(app, database, invite, current_status)
    add_dashboard(app, database, invite, renderer)
    explain: Callable = app.exception_handlers[GradmintError]

    async def refuse(request: Request, error: Exception) -> Response:
        """The same words for a program and for a browser."""
        refusal = problem(404, str(error)) if isinstance(error, Missing) else await explain(request, error)
        if request.scope["path"].startswith("/v1/") or refusal.status_code == 405:
            return refusal
        return renderer.page("refusal", refusal.status_code, detail=json.loads(bytes(refusal.body))["detail"])

    for kind, handler in list(app.exception_handlers.items()):
        if handler is explain:
            app.add_exception_handler(kind, refuse)
    return app
