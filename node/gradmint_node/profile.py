"""What a node's folder says of the run that it last mined, for commands that report on it."""

from pathlib import Path
from typing import Literal

from gradmint_protocol.errors import BadInput
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import Address, MiningKey, Record

PROFILE_FILE = "node.json"


class Profile(Record):
    """`routed` means through Tor or a proxy, so that nothing later dials out directly for this identity."""

    version: Literal[1] = 1
    invite: Invite
    rpc_urls: tuple[str, ...]
    wallet: Address
    miner: MiningKey
    routed: bool


def read_profile(folder: Path) -> Profile:
    if not (folder / PROFILE_FILE).is_file():
        raise BadInput(f"no node has run in {folder}; start one with 'gradmint node run', or give its --dir")
    return Profile.decode((folder / PROFILE_FILE).read_bytes())
