"""`gradmint validator`: stake, audit and settle."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gradmint_cli.daemons import BYTES, LISTEN, start_logging, stop_on_signals
from gradmint_cli.options import HOME, TOKENS, URL, Route, folder_option, mirror_option, route_options, unlock
from gradmint_cli.output import json_option, report, say, table
from gradmint_network.urls import is_private
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.units import checksummed, format_tokens

if TYPE_CHECKING:
    from gradmint_contracts.network import Network
    from gradmint_network.api import Status
    from gradmint_network.transport import Transport

PORT = 8640
validator_folder = folder_option(HOME / "validator", "The validator's wallet, journal and blobs.")
device_option = click.option("--device", default="auto", help="Where audits are computed: cpu, cuda, cuda:1.")
service_option = click.option(
    "--url", type=URL, default=f"http://127.0.0.1:{PORT}", help="Where the validator listens."
)


@click.group("validator")
def command() -> None:
    """Stake, audit and settle."""


@command.command()
@validator_folder
@click.option("--onion", is_flag=True, help="Also show the onion address that 'run --onion' will publish.")
@json_option
def init(folder: Path, onion: bool, as_json: bool) -> None:
    """Make a validator's wallet, and show the address to fund or to name in a genesis file."""
    from gradmint_network.files import make_folder
    from gradmint_network.keys import service_wallet
    from gradmint_network.tor import onion_address

    make_folder(folder, private=True)
    document = {"address": service_wallet(folder).address} | ({"url": onion_address(folder)} if onion else {})
    report(as_json, document, [*(f"{name:8}{value}" for name, value in document.items()), f"Back up {folder}."])


@contextmanager
def _network(invite: str, route: Route) -> Iterator["Network"]:
    from gradmint_contracts import Chain, Network
    from gradmint_network.rpc import rpc_post
    from gradmint_protocol.invite import Invite

    parsed = Invite.parse(invite)
    with route.open(rpc_urls=parsed.rpc_urls) as transport:
        yield Network.of(Chain(rpc_post(transport, route.rpc_urls or parsed.rpc_urls)), parsed.run)


@command.command()
@click.argument("invite")
@click.option("--stake", type=TOKENS, help="Whole tokens to stake, or to add to a stake.")
@click.option("--url", type=URL, help="Where miners and other validators will reach this one.")
@validator_folder
@route_options
@json_option
def join(invite: str, stake: int | None, url: str | None, folder: Path, route: Route, as_json: bool) -> None:
    """Stake on the network that INVITE's run is on. For a validator that has, add stake or change the URL.

    Start the service first: a validator that is absent counts against the quorum.
    """
    account = unlock(folder)
    with _network(invite, route) as network:
        stakes, address = network.stakes, account.address.lower()
        if stakes.status(address).active:
            if stake:
                stakes.add_stake(account, stake)
            if url:
                stakes.set_url(account, url)
        elif stake and url:
            stakes.join(account, stake, url)
        else:
            raise BadInput(f"joining takes --url and a --stake of at least {format_tokens(stakes.min_stake())}")
        seat = stakes.status(address)
    document = {"address": account.address, "stake": str(seat.stake), "url": seat.url}
    report(as_json, document, [f"{account.address} has {format_tokens(seat.stake)} tokens at stake, at {seat.url}"])


@command.command()
@click.argument("invite")
@validator_folder
@route_options
@json_option
def leave(invite: str, folder: Path, route: Route, as_json: bool) -> None:
    """Stop validating. Run it again after the delay, to withdraw the stake."""
    account = unlock(folder)
    with _network(invite, route) as network:
        stakes, address = network.stakes, account.address.lower()
        before = stakes.status(address)
        if not before.stake:
            raise BadInput(f"{account.address} has no stake on this network")
        if before.active:
            stakes.leave(account)
        elif max(time.time(), network.chain.header().timestamp) >= before.unlocks_at:
            stakes.withdraw(account)
        seat = stakes.status(address)
    line = f"Withdrew {format_tokens(before.stake)} tokens."
    if seat.stake:
        when = datetime.fromtimestamp(seat.unlocks_at, UTC)
        line = f"{format_tokens(seat.stake)} tokens unlock on {when:%Y-%m-%d at %H:%M} UTC; run this again then."
    report(as_json, {"address": account.address, "stake": str(seat.stake), "unlocks_at": seat.unlocks_at}, [line])


@command.command()
@click.argument("invites", nargs=-1, required=True, metavar="INVITE...")
@validator_folder
@click.option("--listen", type=LISTEN, default=str(PORT), help="Loopback, unless a host is given.")
@click.option("--onion", is_flag=True, help="Publish the service over Tor, and dial out through Tor.")
@click.option("--blobs", metavar="LOCATION", help="A folder or s3://BUCKET/PREFIX.  [default: DIR/blobs]")
@click.option("--broker", metavar="URL", help="Redis, for workers on other machines.  [default: a folder in DIR]")
@click.option("--no-worker", is_flag=True, help="Leave all audits to 'validator worker' processes.")
@click.option("--max-disk", type=BYTES, help="Past this, old rounds' updates are deleted, oldest first.")
@device_option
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
    has_own_chain = onion and not (route.tor or route.proxy) and all(map(is_private, rpc_urls))
    if onion and not route.proxy:
        route = Route(True, None, route.rpc_urls)  # dialling out directly would show peers where the onion is
    start_logging()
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


def _status(transport: "Transport", url: str) -> "Status":
    from gradmint_network.api import SMALL_BYTES, Status

    if (answer := transport.get(url.rstrip("/") + "/v1/status", SMALL_BYTES)) is None:
        raise Unreachable(f"{url} is not a validator; check --url")
    return Status.decode(answer)


@command.command()
@click.option("--broker", required=True, metavar="URL", help="The validator's Redis.")
@service_option
@folder_option(HOME / "worker", "A cache of blobs.")
@click.option("--queue", type=click.Choice(["live", "behind"]), multiple=True, help="Only rounds' audits, or replays.")
@click.option("--cache", type=BYTES, default="20GB", help="The most disk that the cache takes.")
@device_option
@route_options
def worker(broker: str, url: str, folder: Path, queue: tuple[str, ...], cache: int, device: str, route: Route) -> None:
    """Compute audits and merges for a validator, on any machine that reaches it and its Redis."""
    from gradmint_network.blobs import BlobCache
    from gradmint_node.daemon import persist
    from gradmint_validator.broker import Broker, check_redis_url
    from gradmint_validator.tasks import BEHIND, LIVE
    from gradmint_validator.worker import Home, Worker

    check_redis_url(broker)
    start_logging()
    stop = stop_on_signals()
    with route.open(str(folder), [url]) as transport:
        if validator := persist(lambda: _status(transport, url), stop):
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
    with route.open(rpc_urls=[url]) as transport:
        found = _status(transport, url)
    lines = [
        f"validator  {checksummed(found.address)}",
        f"gas        {int(found.gas_wei) / 1e18:.4f}",
        f"blobs      {found.blob_bytes / 1e9:.2f} GB",
        f"backlog    {found.backlog} tasks",
        "",
        *table(
            ["run", "round", "phase", "committed", "waiting for"],
            [[run.run, run.round, run.phase, f"{run.commitments}/{run.seats}", run.waiting_for] for run in found.runs],
        ),
    ]
    report(as_json, found.model_dump(mode="json"), lines)
