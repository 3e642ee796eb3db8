"""Records signed by a miner's Ed25519 key or a validator's Ethereum key.

The signed hash covers the record's type and every field, and every such record names its run and round, so a
signature can't be moved to another message, round, run or chain.
"""

from typing import Self

import coincurve
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from eth_hash.auto import keccak

from gradmint_protocol.hashing import Hash, derive
from gradmint_protocol.records import Record, Signature

UNSIGNED = bytes(64)
DOMAIN_NAME, DOMAIN_VERSION = "Gradmint", "1"  # of everything signed as EIP-712


def sign_hash(secret: bytes, statement: bytes) -> bytes:
    return coincurve.PrivateKey(bytes(secret)).sign_recoverable(statement, hasher=None)


def recover(statement: bytes, signature: bytes) -> str | None:
    """The address that signed, or None if the bytes are no signature."""
    try:
        key = coincurve.PublicKey.from_signature_and_message(signature, statement, hasher=None)
    except ValueError:
        return None
    return "0x" + keccak(key.format(compressed=False)[1:])[-20:].hex()


class Signed(Record):
    signature: Signature = UNSIGNED

    def statement(self) -> Hash:
        return derive("message", type(self).__name__, self.but(signature=UNSIGNED).encode())


class FromMiner(Signed):
    def signed(self, key: Ed25519PrivateKey) -> Self:
        return self.but(signature=key.sign(self.statement()))

    def is_signed_by(self, miner: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(miner).verify(self.signature, self.statement())
        except InvalidSignature:
            return False
        return True


class FromValidator(Signed):
    def signed(self, secret: bytes) -> Self:
        return self.but(signature=sign_hash(secret, self.statement()))

    def signer(self) -> str | None:
        return recover(self.statement(), self.signature)
