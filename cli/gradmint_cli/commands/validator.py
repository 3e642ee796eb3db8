"""`gradmint validator`: the service and its workers."""

import os
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from gradmint_cli.commands.validator_stake import init, join, leave, validator_folder
from gradmint_cli.daemons import BYTES, LISTEN, stop_on_signals
from gradmint_cli.hiding import keep_cover
from gradmint_cli.options import HOME, URL, Route, device_option, folder_option, mirror_option, route_options
from gradmint_cli.output import json_option, report, say, table
from gradmint_network.urls import is_private
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.units import checksummed

PORT = 8640
service_option = click.option(
    "--url", type=URL, default=f"http://127.0.0.1:{PORT}", help="Where the validator listens."
)


@click.group("validator", commands=[init, join, leave])
def command() -> None:
    """Stake, audit and settle."""


@command.command()
@click.argument("invites", nargs=-1, required=True, metavar="INVITE...")
@validator_folder
@click.option("--listen", type=LISTEN, default=str(PORT), help="Loopback, unless a host is given.")
@click.option("--onion", is_flag=True, help="Publish the service over Tor, and dial out through Tor.")
@click.option("--blobs", metavar="LOCATION", help="A folder or s3://BUCKET/PREFIX.  [default: DIR/blobs]")
@click.option("--broker", metavar="URL", help="Redis, for workers on other machines.  [default: a folder in DIR]")
@click.option("--no-worker", is_flag=True, help="Leave all audits to 'validator worker' processes.")
@click.option("--max-disk", type=BYTES, help="Past this, old rounds' updates are deleted, oldest first.")
@device_option("Where audits are computed")
@mirror_option
@route_options
@click.pass_obj
def run(
    service_kind: Any,
    invites: tuple[str, ...],
    folder: Path,
    listen: tuple[str, int],
    onion: bool,
    blobs: str | None,
    broker: str | None,
    no_worker: bool,
    max_disk: int | None,
    device: str,
    mirrors: tuple[str, ...],
    route: Route,
) -> None:
    """Seal, audit and settle the runs that the invites name."""
    from gradmint_network.files import lock_folder
    from gradmint_network.keys import wallet_file
    from gradmint_protocol.invite import Invite

    served = tuple(dict.fromkeys(map(Invite.parse, invites)))
    if no_worker and not broker:
        raise BadInput("separate workers need a --broker to share with the validator")
    if not folder.is_dir() or not wallet_file(folder).exists():
        raise BadInput(f"{folder} holds no validator; make one with 'gradmint validator init'")
    rpc_urls = route.rpc_urls or served[0].rpc_urls
    has_own_chain = onion and not route.is_hidden and all(map(is_private, rpc_urls))
    if onion and not route.proxy:
        route = Route(True, None, route.rpc_urls)  # dialling out directly would show peers where the onion is
    keep_cover(folder, route)
    stop = stop_on_signals()
    with ExitStack() as stack:
        stack.enter_context(lock_folder(folder))
        transport = stack.enter_context(route.open(str(folder), rpc_urls))
        direct = stack.enter_context(Route().open(rpc_urls=rpc_urls)) if has_own_chain else None
        from gradmint_network.server import serving
        from gradmint_network.tor import onion_service
        from gradmint_validator.api import validator_app
        from gradmint_validator.service import Service, Setup

        setup = Setup(
            served, folder, route.rpc_urls, mirrors, blobs, broker, None if no_worker else device, max_disk, direct
        )
        service = (service_kind or Service)(setup, transport, stop)
        url = stack.enter_context(serving(validator_app(service), *listen))
        say(f"Validator {service.account.address} listens at {url}")
        if onion:
            say(f"Published at {stack.enter_context(onion_service(folder, int(url.rpartition(':')[2])))}")
        service.run()
    os._exit(0)  # an audit may be under way, and Python can't end its thread


@command.command()
@click.option("--broker", required=True, metavar="URL", help="The validator's Redis.")
@service_option
@folder_option(HOME / "worker", "A cache of blobs.")
@click.option("--queue", type=click.Choice(["live", "behind"]), multiple=True, help="Only rounds' audits, or replays.")
@click.option("--cache", type=BYTES, default="20GB", help="The most disk that the cache takes.")
@device_option("Where audits are computed")
@route_options
def worker(broker: str, url: str, folder: Path, queue: tuple[str, ...], cache: int, device: str, route: Route) -> None:
    """Compute audits and merges for a validator, on any machine that reaches it and its Redis."""
    from gradmint_engine.ambient import check_device
    from gradmint_network.blobs import BlobCache
    from gradmint_network.calls import persist
    from gradmint_network.status import status_at
    from gradmint_validator.broker import Broker, check_redis_url
    from gradmint_validator.tasks import BEHIND, LIVE
    from gradmint_validator.worker import Home, Worker

    check_redis_url(broker)
    check_device(device)
    stop = stop_on_signals()
    with route.open(str(folder), [url]) as transport:
        if validator := persist(lambda: status_at(transport, url), stop):
            home = Home.remote(transport, url.rstrip("/"), BlobCache(folder / "cache", cache))
            queues, threads = Broker(broker, validator.address), []
            for name in queue or (LIVE, BEHIND):
                consume = Worker(home, transport, device, folder / "partial").consume
                threads.append(threading.Thread(target=consume, args=(queues, name), daemon=True))
            for thread in threads:
                thread.start()
            say(f"Working for validator {checksummed(validator.address)}")
            while not stop.wait(0.5):
                if not all(thread.is_alive() for thread in threads):
                    raise Unreachable("the worker lost its broker for good; see the error above")
    os._exit(0)  # the validator queues unfinished work again


@command.command()
@service_option
@route_options
@json_option
def status(url: str, route: Route, as_json: bool) -> None:
    """Show what a running validator is doing, and what it is waiting for."""
    from gradmint_network.status import status_at

    with route.open(rpc_urls=[url]) as transport:
        found = status_at(transport, url)
    lines = [
        f"validator  {checksummed(found.address)}",
        f"gas        {int(found.gas_wei) / 1e18:.4f}",
        f"blobs      {found.blob_bytes / 1e6:,.1f} MB",
        f"backlog    {found.backlog} tasks",
        *([f"FAULT      {found.fault}"] if found.fault else []),
        "",
        *table(
            ["run", "round", "phase", "committed", "waiting for"],
            [[run.run, run.round, run.phase, f"{run.commitments}/{run.seats}", run.waiting_for] for run in found.runs],
        ),
    ]
    report(as_json, found.model_dump(mode="json"), lines)
