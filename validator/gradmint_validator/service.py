"""A validator process: a keeper and an archive for each run that it serves, over one store and one queue."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gradmint_contracts.chain import address_of
from gradmint_contracts.sending import NoGas
from gradmint_engine.ambient import check_device
from gradmint_network.blobs import BlobStore
from gradmint_network.keys import service_wallet
from gradmint_network.run_view import RunView
from gradmint_network.status import Status
from gradmint_network.transport import Transport
from gradmint_protocol.errors import BadInput, GradmintError, Unreachable
from gradmint_protocol.hashing import Hash
from gradmint_protocol.invite import Invite
from gradmint_validator.archive import Archive
from gradmint_validator.broker import Broker
from gradmint_validator.context import Context
from gradmint_validator.dispatch import Dispatcher
from gradmint_validator.evidence_store import EvidenceStore
from gradmint_validator.journal import Journal
from gradmint_validator.keeper import Keeper
from gradmint_validator.proofs import Proofs
from gradmint_validator.relay import Relay
from gradmint_validator.tasks import BEHIND, LIVE
from gradmint_validator.worker import Home, Worker

log = logging.getLogger(__name__)
COMPLAINT_SECONDS = GAS_SECONDS = 10
MEASURING_SHARE = 0.005
SHORTEST_TICK_SHARE = 0.2  # of poll_seconds, however often messages arrive


@dataclass(frozen=True)
class Setup:
    invites: tuple[Invite, ...]
    folder: Path
    rpc_urls: tuple[str, ...] = ()
    mirrors: tuple[str, ...] = ()
    blobs: str | None = None
    broker: str | None = None
    device: str | None = "auto"  # None leaves all the work to separate workers
    max_disk_bytes: int | None = None
    rpc_transport: Transport | None = None  # for a chain node on this machine, which Tor can't reach


@dataclass(frozen=True)
class Duty:
    keeper: Keeper
    proofs: Proofs
    relay: Relay


class Service:
    keeper_kind = Keeper

    def __init__(self, setup: Setup, transport: Transport, stop: threading.Event) -> None:
        if len({(invite.run.chain, invite.run.contract) for invite in setup.invites}) > 1:
            raise BadInput("the invites are for different networks; run a validator for each")
        if setup.device:
            check_device(setup.device)
        self._setup, self._transport, self._stop, self.folder = setup, transport, stop, setup.folder
        self.account = service_wallet(setup.folder)
        self.store = BlobStore(setup.blobs or setup.folder / "blobs")
        self.proven = EvidenceStore(setup.folder / "evidence")
        self._broker = Broker(setup.broker or setup.folder / "queue", address_of(self.account))
        self.dispatcher = Dispatcher(self._broker)
        self.duties: dict[int, Duty] = {}
        self._threads: list[threading.Thread] = []
        self._faults: dict[str, tuple[float, str]] = {}
        self._blob_bytes, self._measure_at = 0, 0.0
        self._gas_wei, self._gas_at = 0, 0.0

    def run(self) -> None:
        """Until stopped. A thread that dies of a bug takes the process with it, for its supervisor to restart."""
        if self._setup.device:
            home = Home(self.dispatcher.hear, self.store)
            for queue in (LIVE, BEHIND):
                worker = Worker(home, self._transport, self._setup.device, self.folder / "partial")
                self._start(f"{queue} worker", partial(worker.consume, self._broker, queue))
        for invite in self._setup.invites:
            self._start(f"run {invite.run.number}", partial(self._serve, invite))
        while not self._stop.wait(0.5):
            self._attempt("audits", self.dispatcher.check)
            for thread in self._threads:
                if not thread.is_alive() and not self._stop.is_set():
                    raise Unreachable(f"the validator's {thread.name} thread has died; see the error above")

    def _start(self, name: str, target: Callable[[], None]) -> None:
        thread = threading.Thread(target=target, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _attempt(self, name: str, action: Callable[[], object]) -> bool:
        """Whatever can't be reached, or written, may work next time. A fault is told once it has lasted."""
        try:
            action()
        except (GradmintError, OSError) as error:
            since, _ = self._faults.get(name, (time.monotonic(), ""))
            self._faults[name] = since, str(error)
            log.debug("%s: %s", name, error)
            if time.monotonic() - since > COMPLAINT_SECONDS:
                log.warning("%s: %s; still trying", name, error)
                self._faults[name] = time.monotonic(), str(error)
            return False
        self._faults.pop(name, None)
        return True

    def _connect(self, invite: Invite) -> None:
        setup, scratch = self._setup, self.folder / "partial"
        me = address_of(self.account)
        view = RunView(
            self._transport, invite, setup.rpc_urls, self.store, scratch, setup.mirrors, me, setup.rpc_transport
        )
        log.info("serving run %d, %r", invite.run.number, view.spec.name)
        journal = Journal(self.folder / "journals" / f"{invite.run.hash().hex()[:16]}.sqlite")
        context = Context(self.account, view, self.store, journal, self.dispatcher)
        log.debug("model: %s", context.config)  # refuses a run that this release can't compute
        self.duties[invite.run.number] = Duty(self.keeper_kind(context, self.proven), Proofs(view), Relay(context))

    def _serve(self, invite: Invite) -> None:
        name = f"run {invite.run.number}"
        while not self._attempt(name, partial(self._connect, invite)):
            if self._stop.wait(1):
                return
        keeper = self.duties[invite.run.number].keeper
        self._start(f"{name} archive", partial(self._archive, f"{name} archive", keeper))
        wake, pause = keeper.context.wake, keeper.context.spec.timing.poll_seconds
        while not self._stop.wait(SHORTEST_TICK_SHARE * pause):
            wake.clear()
            self._attempt(name, keeper.tick)
            wake.wait((1 - SHORTEST_TICK_SHARE) * pause)

    def _archive(self, name: str, keeper: Keeper) -> None:
        archive, done = Archive(keeper.context, self.proven), None

        def keep_up() -> None:
            nonlocal done
            if (desk := keeper.desk) and desk is not done:
                archive.copy_rounds(desk.book)
                freed = archive.prune(desk.book, self._excess_bytes())  # which may measure the store afresh
                self._blob_bytes -= freed
                archive.copy_inputs()
                done = desk

        while not self._stop.wait(2 * keeper.context.spec.timing.poll_seconds):
            self._attempt(name, keep_up)
            self._attempt("gas", partial(self._check_gas, keeper.context.view))

    def _check_gas(self, view: RunView) -> None:
        if time.monotonic() > self._gas_at:
            self._gas_wei = view.network.chain.gas_balance(address_of(self.account))
            self._gas_at = time.monotonic() + GAS_SECONDS
        if not self._gas_wei:
            raise NoGas(self.account.address)

    def _excess_bytes(self) -> int:
        """Listing the store takes longer as it grows, so it gets only a small share of the time."""
        limit, began = self._setup.max_disk_bytes, time.monotonic()
        if began > self._measure_at:
            self._blob_bytes, now = sum(entry.size for entry in self.store.entries()), time.monotonic()
            self._measure_at = now + (now - began) / MEASURING_SHARE
        return self._blob_bytes - limit if limit else 0

    def expects(self, blob: Hash) -> int | None:
        desks = (duty.keeper.desk for duty in list(self.duties.values()))
        return next(filter(None, (desk.expects(blob) for desk in desks if desk)), None) or self.dispatcher.expects(blob)

    def read_blob(self, address: Hash, limit_bytes: int) -> bytes:
        if (data := self.store.get(address)) is None:
            raise Unreachable(f"blob {address.hex()} is missing here; ask another validator")
        return data

    def fault(self) -> str | None:
        starting = len(self.duties) < len(self._setup.invites)
        return next(
            (f"{name}: {fault}" for name, (_, fault) in list(self._faults.items())), "starting" if starting else None
        )

    def status(self) -> Status:
        return Status(
            address=address_of(self.account),
            gas_wei=str(self._gas_wei),
            blob_bytes=max(0, self._blob_bytes),
            backlog=self.dispatcher.backlog(),
            fault=self.fault(),
            runs=tuple(duty.keeper.status() for duty in list(self.duties.values())),
        )
