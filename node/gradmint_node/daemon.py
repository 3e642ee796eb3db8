"""Keeps a miner going for as long as its run does, through whatever can't be reached."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gradmint_contracts.state import RunState
from gradmint_network.blobs import BlobCache
from gradmint_network.calls import LONGEST_PAUSE_SECONDS, persist
from gradmint_network.files import write_atomically
from gradmint_network.keys import mining_key, service_wallet
from gradmint_network.run_view import RunView
from gradmint_network.transport import Transport
from gradmint_node.clerk import Clerk
from gradmint_node.history import run_folder
from gradmint_node.hours import Hours
from gradmint_node.miner import Miner
from gradmint_node.profile import PROFILE_FILE, Profile
from gradmint_node.rig import Hardware
from gradmint_protocol.errors import BadInput, GradmintError
from gradmint_protocol.invite import Invite
from gradmint_protocol.messages import Delegation, delegate, delegation_holds

log = logging.getLogger(__name__)
CACHE_BYTES = 2 << 30


@dataclass(frozen=True)
class Setup:
    invite: Invite
    folder: Path
    hardware: Hardware
    hours: Hours
    rpc_urls: tuple[str, ...] = ()
    mirrors: tuple[str, ...] = ()
    payout: str | None = None
    delegation: Delegation | None = None
    routed: bool = False


def mine(setup: Setup, transport: Transport, stop: threading.Event, make_miner: Callable[..., Miner] = Miner) -> None:
    """Returns when the run has closed and the pay is claimed, or when stopped."""
    run, key = setup.invite.run, mining_key(setup.folder)
    public = key.public_key().public_bytes_raw()
    account = None if setup.delegation else service_wallet(setup.folder)
    delegation = setup.delegation or delegate(run, account.key if account else b"", public)
    if delegation.miner != public or not delegation_holds(run, delegation):
        raise BadInput(
            f"the delegation is not for this run and key; make one with 'wallet delegate INVITE {public.hex()}'"
        )
    profile = Profile(
        invite=setup.invite, rpc_urls=setup.rpc_urls, wallet=delegation.wallet, miner=public, routed=setup.routed
    )
    write_atomically(setup.folder / PROFILE_FILE, profile.encode())
    log.info("mining for wallet %s with key %s", delegation.wallet, public.hex())

    def connect() -> RunView:
        cache = BlobCache(setup.folder / "cache", CACHE_BYTES)
        view = RunView(transport, setup.invite, setup.rpc_urls, cache, setup.folder / "partial", setup.mirrors)
        log.info("joined run %d, %r", run.number, view.spec.name)
        return view

    if view := persist(connect, stop):
        miner = make_miner(view, key, delegation, run_folder(setup.folder, run), setup.hardware, setup.hours, stop)
        _work(miner, Clerk(view, miner.history, setup.folder, delegation, account, setup.payout))


def _work(miner: Miner, clerk: Clerk) -> None:
    view, stop = miner.view, miner.stop
    clerking = threading.Thread()

    def next_round() -> RunState:
        nonlocal clerking
        state = view.state()
        if state.closed:
            return state
        if not clerking.is_alive():
            clerking = threading.Thread(target=_try_clerk, args=(clerk, state), daemon=True)
            clerking.start()
        if miner.carried or miner.hours.allow(datetime.now(), view.spec.timing.job_seconds) or _is_seated(miner, state):
            miner.mine_round(state)
        else:
            miner.rest()
            stop.wait(min(LONGEST_PAUSE_SECONDS, view.spec.timing.job_seconds))
        return state

    while (state := persist(next_round, stop)) and not state.closed:
        pass
    miner.rest()
    if state:
        if clerking.is_alive():
            clerking.join()
        persist(lambda: clerk.update(state), stop, GradmintError)
        log.info("the run has ended")


def _is_seated(miner: Miner, state: RunState) -> bool:
    return miner.history.asked_in(state.round - 1) and miner.view.seat(state, miner.delegation.miner) is not None


def _try_clerk(clerk: Clerk, state: RunState) -> None:
    try:
        clerk.update(state)
    except (GradmintError, OSError) as error:
        log.info("verdicts and pay will be collected next round: %s", error)
