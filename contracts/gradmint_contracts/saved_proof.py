"""All that a claim needs when every validator is gone."""

from pathlib import Path
from typing import Literal

from gradmint_protocol.chain import PayProof, RunId
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import Record

PROOF_FILE = "a proof that 'gradmint wallet show' saved"


def proof_path(wallet_folder: Path, run: RunId, wallet: str) -> Path:
    return wallet_folder / "proofs" / f"{run.hash().hex()[:16]}-{wallet}.json"


class SavedProof(Record):
    """It holds no secret: whoever sends it, the pay goes to its wallet."""

    version: Literal[1] = 1
    invite: Invite
    pay: PayProof
