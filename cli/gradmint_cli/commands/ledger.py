"""`gradmint ledger`: the indexer, the API and the dashboard."""

import gc
import math
from contextlib import ExitStack, closing
from pathlib import Path

import click

from gradmint_cli.daemons import LISTEN, stop_on_signals
from gradmint_cli.options import HOME, Route, folder_option, route_options
from gradmint_cli.output import say
from gradmint_protocol.errors import BadInput, CheckFailed

MIN_POLL_S, MAX_POLL_S = 0.02, 3600


@click.group()
def command() -> None:
    """Index the chain and serve the API and dashboard."""


@command.command()
@click.argument("invite_text", metavar="INVITE")
@folder_option(HOME / "ledger", "For the index.")
@click.option("--listen", type=LISTEN, default="127.0.0.1:8600", help="Where to serve.")
@click.option(
    "--database",
    "database_url",
    metavar="URL",
    envvar="GRADMINT_LEDGER_DATABASE",
    show_envvar=True,
    help="postgresql://USER:PASSWORD@HOST/NAME, in place of SQLite in --dir.",
)
@click.option("--poll", type=click.FloatRange(MIN_POLL_S, MAX_POLL_S), default=2.0, help="Seconds between two looks.")
@click.option("--onion", is_flag=True, help="Also publish the ledger as a Tor onion service.")
@click.option("--rebuild", is_flag=True, help="Empty the index first, and read everything again.")
@route_options
def serve(
    invite_text: str,
    folder: Path,
    listen: tuple[str, int],
    database_url: str | None,
    poll: float,
    onion: bool,
    rebuild: bool,
    route: Route,
) -> None:
    """Index every run of the network that INVITE belongs to, and serve the API and the dashboard."""
    from gradmint_protocol.invite import Invite

    if math.isnan(poll):
        raise BadInput(f"--poll must be a number of seconds from {MIN_POLL_S} to {MAX_POLL_S}")
    if onion and listen[0] not in ("127.0.0.1", "localhost", "0.0.0.0"):
        raise BadInput("--onion reaches the ledger at 127.0.0.1; use --listen 127.0.0.1:PORT")
    invite = Invite.parse(invite_text)
    with ExitStack() as stack:
        from gradmint_ledger.app import ledger_app
        from gradmint_ledger.database import FILE, Database
        from gradmint_ledger.index.chain import check_owner, forget_everything
        from gradmint_ledger.indexer import Indexer
        from gradmint_network.files import lock_folder
        from gradmint_network.server import serving

        stack.enter_context(lock_folder(folder))
        database = stack.enter_context(closing(Database(database_url or folder / FILE)))
        if rebuild:
            with database.writing() as connection:
                check_owner(connection, invite.run)
                forget_everything(connection)
        transport = stack.enter_context(route.open("ledger", invite.rpc_urls))
        indexer = Indexer(database, transport, invite, route.rpc_urls, poll, folder / "downloads")
        url = stack.enter_context(serving(ledger_app(database, invite, indexer.status), *listen))
        gc.freeze()  # or each full collection would walk every library again, while a request waits
        stop = stop_on_signals()
        stack.enter_context(indexer.running())
        say(f"The ledger is at {url}")
        if onion:
            from gradmint_network.tor import onion_service

            say(f"Over Tor it is at {stack.enter_context(onion_service(folder, int(url.rpartition(':')[2])))}")
        while not stop.wait(0.5):
            if indexer.stopping.is_set():
                raise CheckFailed("the indexer stopped on the error above; start it again, and report the error")
