"""What a node's folder says of the runs that it has mined, for commands that report on them."""

from pathlib import Path
from typing import Literal

from gradmint_network.files import write_atomically
from gradmint_node.history import run_folder
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import Address, MiningKey, Record

PROFILE_FILE = "profile.json"


class Profile(Record):
    version: Literal[1] = 1
    invite: Invite
    rpc_urls: tuple[str, ...]
    wallet: Address
    miner: MiningKey
    started_ns: int

    def save(self, folder: Path) -> None:
        write_atomically(run_folder(folder, self.invite.run) / PROFILE_FILE, self.encode())


def read_profiles(folder: Path) -> list[Profile]:
    """The latest first."""
    found = (Profile.decode(path.read_bytes()) for path in folder.glob(f"runs/*/{PROFILE_FILE}"))
    return sorted(found, key=lambda profile: -profile.started_ns)
