"""What a devnet keeps in its folder."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gradmint_network.files import lock_folder, make_folder
from gradmint_protocol.errors import BadInput
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import Address, Record

PLAN = "plan.json"
UNFINISHED = "setting-up"
PARTS = ("chain", "corpus", "creator", "ledger", "logs", "miners", "validators", "evidence")


class Options(Record):
    data: str | None = None
    model: str = "nano"
    miners: int | None = None
    newcomers: int = 0
    validators: int = 1
    rounds: int | None = None
    cheat: tuple[str, ...] = ()
    rogue: str | None = None
    changes: tuple[str, ...] = ()
    rpc: str | None = None
    broker: str | None = None


class MinerPlan(Record):
    wallet: Address
    cheat: str | None


class ValidatorPlan(Record):
    address: Address
    port: int
    rogue: str | None


class Plan(Record):
    """Ports are kept, since the invite and the chain name them."""

    version: Literal[1] = 1
    options: Options
    invite: Invite
    chain_port: int | None
    ledger_port: int
    validators: tuple[ValidatorPlan, ...]
    miners: tuple[MinerPlan, ...]


@dataclass(frozen=True)
class Layout:
    folder: Path

    @property
    def chain(self) -> Path:
        return self.folder / "chain"

    def validator(self, index: int) -> Path:
        return self.folder / "validators" / str(index)

    def miner(self, index: int) -> Path:
        return self.folder / "miners" / str(index)

    def read_plan(self) -> Plan | None:
        try:
            return Plan.decode((self.folder / PLAN).read_bytes())
        except OSError:
            return None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the folder. If it is made here and the options prove bad, it is taken away again."""
        is_new = not self.folder.exists()
        make_folder(self.folder)
        with lock_folder(self.folder):
            try:
                yield
            finally:
                if is_new and not any((self.folder / name).exists() for name in PARTS):
                    shutil.rmtree(self.folder)

    @contextmanager
    def planning(self) -> Iterator[None]:
        """Clears what an interrupted set-up left, and nothing else; and the same again if planning fails."""
        taken = [name for name in PARTS if (self.folder / name).exists()]
        if taken and not (self.folder / UNFINISHED).exists():
            raise BadInput(f"{self.folder} already holds '{taken[0]}' but no network; give another --dir")
        self._clear()
        (self.folder / UNFINISHED).touch()
        with ExitStack() as on_failure:
            on_failure.callback(self._clear)
            yield
            on_failure.pop_all()

    def _clear(self) -> None:
        for name in PARTS:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / UNFINISHED).unlink(missing_ok=True)
