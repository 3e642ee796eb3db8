"""BLAKE3 names everything off chain. Keccak-256 is kept for what a contract must recompute."""

from collections.abc import Iterable
from typing import NewType

from blake3 import blake3

Hash = NewType("Hash", bytes)
ZERO_HASH = Hash(bytes(32))


def digest(data: bytes | memoryview) -> Hash:
    """The address of a blob."""
    return Hash(blake3(data).digest())


def digest_all(pieces: Iterable[bytes | memoryview]) -> Hash:
    """The digest of the pieces joined, without joining them."""
    hasher = blake3()
    for piece in pieces:
        hasher.update(piece)
    return Hash(hasher.digest())


def derive(purpose: str, *fields: bytes | int | str) -> Hash:
    """A hash that no other purpose, and no other split of the same bytes into fields, can share."""
    hasher = blake3(derive_key_context=f"gradmint 1 {purpose}")
    for field in fields:
        if isinstance(field, int):
            field = field.to_bytes(32, "big")
        elif isinstance(field, str):
            field = field.encode()
        hasher.update(len(field).to_bytes(8, "big") + field)
    return Hash(hasher.digest())
