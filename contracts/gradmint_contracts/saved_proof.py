"""All that a claim needs when every validator is gone."""

from pathlib import Path
from typing import Literal, Self

from gradmint_protocol.chain import PayProof, RunId
from gradmint_protocol.errors import BadInput
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import Record

MAX_FILE_BYTES = 1 << 16


def proof_path(wallet_folder: Path, run: RunId, wallet: str) -> Path:
    return wallet_folder / "proofs" / f"{run.hash().hex()[:16]}-{wallet}.json"


class SavedProof(Record):
    """It holds no secret: whoever sends it, the pay goes to its wallet."""

    version: Literal[1] = 1
    invite: Invite
    pay: PayProof

    @classmethod
    def read(cls, path: Path) -> Self:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES)
        try:
            return cls.decode(data.decode("utf-8-sig").encode())
        except (BadInput, UnicodeDecodeError) as error:
            raise BadInput(f"{path} is not a proof that 'gradmint wallet show' saved, or is damaged: {error}") from None
