"""Frozen records with one canonical encoding, so that equal records have equal hashes on every machine."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError, WithJsonSchema

from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import Hash, digest
from gradmint_protocol.text import read_text

MILLION = 1_000_000
TOKEN = 10**18
MAX_FILE_BYTES = 1 << 16

# Gives the blob with this hash, having checked it, or raises Unreachable. The int is the most bytes to accept.
Fetch = Callable[[Hash, int], bytes]


def _from_hex(value: object) -> object:
    return bytes.fromhex(value) if isinstance(value, str) else value


def _hex_of(length: int) -> Any:
    return WithJsonSchema({"type": "string", "pattern": f"^[0-9a-f]{{{2 * length}}}$"})


_READ_HEX, _WRITE_HEX = BeforeValidator(_from_hex), PlainSerializer(bytes.hex, return_type=str, when_used="json")

Digest = Annotated[Hash, Field(min_length=32, max_length=32), _READ_HEX, _WRITE_HEX, _hex_of(32)]
MiningKey = Annotated[bytes, Field(min_length=32, max_length=32), _READ_HEX, _WRITE_HEX, _hex_of(32)]
Signature = Annotated[bytes, Field(min_length=64, max_length=65), _READ_HEX, _WRITE_HEX, _hex_of(65)]
# Lower case inside the protocol; checksummed only where people or web3 read it.
Address = Annotated[str, Field(pattern="^0x[0-9a-f]{40}$")]
Amount = Annotated[int, Field(ge=0, lt=2**256)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
NOBODY = "0x" + "0" * 40


def explain(error: ValidationError) -> str:
    """The first fault in one line. An unknown key comes first, since a misspelt key also shows as a missing one."""
    first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    cause = "unknown key" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
    place = ".".join(map(str, first["loc"]))[:200]
    return f"{place}: {cause}" if place else cause


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, Mapping):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def encode(self) -> bytes:
        return json.dumps(self.model_dump(mode="json"), sort_keys=True, separators=(",", ":")).encode()

    def hash(self) -> Hash:
        """Also the address of the record as a blob."""
        return digest(self.encode())

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def changed(self, changes: Mapping[str, Any], origin: str) -> Self:
        """A checked copy with some keys, at any depth, replaced by what a person wrote at `origin`."""
        try:
            return self.model_validate(_merged(self.model_dump(), changes))
        except ValidationError as error:
            raise BadInput(f"{origin}: {explain(error)}") from None

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            raise BadInput(f"not a valid {cls.__name__}: {explain(error)}") from None

    @classmethod
    def read(cls, path: Path, what: str) -> Self:
        """From a small file that a person has handled. `what` says what it should be."""
        text = read_text(path, MAX_FILE_BYTES, what)
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise BadInput(f"{path} is not {what}, or is damaged: {explain(error)}") from None

    @classmethod
    def load(cls, fetch: Fetch, address: Hash, limit_bytes: int = 1 << 28) -> Self:
        return cls.decode(fetch(address, limit_bytes))
