"""What a devnet keeps in its folder."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gradmint_protocol.errors import BadInput
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import Address, Record

PLAN = "plan.json"
UNFINISHED = "setting-up"
PARTS = ("chain", "corpus", "creator", "ledger", "logs", "miners", "validators", "evidence")


class Options(Record):
    data: str | None
    model: str
    miners: int | None
    newcomers: int
    validators: int
    rounds: int | None
    cheat: tuple[str, ...]
    rogue: str | None
    changes: tuple[str, ...]
    rpc: str | None
    broker: str | None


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

    def begin_setup(self) -> None:
        """Clears what an interrupted set-up left, and nothing else."""
        taken = [name for name in PARTS if (self.folder / name).exists()]
        if taken and not (self.folder / UNFINISHED).exists():
            raise BadInput(f"{self.folder} already holds '{taken[0]}' but no network; give another --dir")
        (self.folder / UNFINISHED).touch()
        for name in taken:
            shutil.rmtree(self.folder / name)
