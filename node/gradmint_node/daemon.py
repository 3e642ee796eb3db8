"""Keeps a miner going for as long as its run does, through whatever can't be reached."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gradmint_contracts.state import RunState
from gradmint_engine.ambient import check_device
from gradmint_network.blobs import BlobCache
from gradmint_network.calls import LONGEST_PAUSE_SECONDS, persist
from gradmint_network.keys import mining_key, service_wallet
from gradmint_network.run_view import RunView
from gradmint_network.transport import Transport
from gradmint_node.clerk import Clerk
from gradmint_node.history import run_folder
from gradmint_node.hours import Hours
from gradmint_node.miner import Miner
from gradmint_node.profile import Profile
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


def mine(setup: Setup, transport: Transport, stop: threading.Event, make_miner: Callable[..., Miner] = Miner) -> None:
    """Returns when stopped, or with the pay claimed once the run has closed or the wallet has its bond back."""
    run, key = setup.invite.run, mining_key(setup.folder)
    public = key.public_key().public_bytes_raw()
    account = None if setup.delegation else service_wallet(setup.folder)
    delegation = setup.delegation or delegate(run, account.key if account else b"", public)
    if delegation.miner != public or not delegation_holds(run, delegation):
        raise BadInput(
            f"the delegation is not for this run and key; make one with 'wallet delegate INVITE {public.hex()}'"
        )
    for device in setup.hardware.devices:
        check_device(device)
    profile = Profile(
        invite=setup.invite, rpc_urls=setup.rpc_urls, wallet=delegation.wallet, miner=public, started_ns=time.time_ns()
    )
    profile.save(setup.folder)
    log.info("mining for wallet %s with key %s", delegation.wallet, public.hex())

    def connect() -> RunView:
        cache = BlobCache(setup.folder / "cache", CACHE_BYTES)
        view = RunView(transport, setup.invite, setup.rpc_urls, cache, setup.folder / "partial", setup.mirrors)
        log.info("joined run %d, %r", run.number, view.spec.name)
        return view

    if view := persist(connect, stop):
        setup.hours.check_fits(view.spec.timing.job_seconds)
        miner = make_miner(view, key, delegation, run_folder(setup.folder, run), setup.hardware, setup.hours, stop)
        _Shift(miner, Clerk(view, miner.history, setup.folder, delegation, account, setup.payout)).work()


class _Shift:
    """Decides, round after round, whether the miner works, rests or is done."""

    def __init__(self, miner: Miner, clerk: Clerk) -> None:
        self._miner, self._clerk, self._clerking = miner, clerk, threading.Thread()
        self._has_unbonded, self._rests_because = False, ""

    def work(self) -> None:
        miner = self._miner
        while not miner.stop.is_set() and not (ended := persist(self._next_round, miner.stop)):
            pass
        miner.rest()
        if not miner.stop.is_set() and ended:
            if self._clerking.is_alive():
                self._clerking.join()
            persist(lambda: self._clerk.update(ended, is_last=True), miner.stop, GradmintError)
            log.info("the run has ended" if ended.closed else "the wallet has its bond back, so mining has ended")

    def _next_round(self) -> RunState | None:
        """The run's state if there is no more to do."""
        miner, view = self._miner, self._miner.view
        block, state, _ = view.look()
        is_leaving = view.run.position(miner.delegation.wallet, block).leaving
        if state.closed or (self._has_unbonded and not is_leaving):
            return state
        self._has_unbonded = is_leaving
        if not self._clerking.is_alive():
            self._clerking = threading.Thread(target=_try_clerk, args=(self._clerk, state), daemon=True)
            self._clerking.start()
        may_start = not is_leaving and miner.hours.allow(datetime.now(), view.spec.timing.job_seconds)
        if may_start or miner.carried or _is_seated(miner, state):
            self._rests_because = ""
            miner.mine_round(state)
        elif is_leaving:
            self._rest("the wallet has asked for its bond, which comes back once its work has vested")
        else:
            self._rest(f"no job would end within --hours; mining starts at {miner.hours.start:%H:%M}")
        return None

    def _rest(self, reason: str) -> None:
        if reason != self._rests_because:
            log.info("resting: %s", reason)
        self._rests_because = reason
        self._miner.rest()
        self._miner.stop.wait(min(LONGEST_PAUSE_SECONDS, 10 * self._miner.view.spec.timing.poll_seconds))


def _is_seated(miner: Miner, state: RunState) -> bool:
    return miner.history.asked_in(state.round - 1) and miner.view.seat(state, miner.delegation.miner) is not None


def _try_clerk(clerk: Clerk, state: RunState) -> None:
    try:
        clerk.update(state)
    except (GradmintError, OSError) as error:
        log.debug("verdicts and pay will be collected next round: %s", error)
