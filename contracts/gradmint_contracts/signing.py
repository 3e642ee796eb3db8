"""The EIP-712 messages that Runs checks. Nothing here reads the chain."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from coincurve.utils import GROUP_ORDER_INT
from eth_account.messages import encode_typed_data
from eth_account.signers.local import LocalAccount
from eth_hash.auto import keccak
from pydantic import model_validator

from gradmint_protocol.chain import PayProof, RunId, Settlement
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.records import Address, Amount, Count, Record, Signature
from gradmint_protocol.signing import DOMAIN_NAME, DOMAIN_VERSION, recover, sign_hash

FIELDS = {
    "Seal": "uint256 run,uint256 round,bytes32 seal",
    "Settlement": "uint256 run,bytes32 seal,uint256 round,bytes32 summary,bytes32 model,bytes32 verdicts_root,"
    "bytes32 roster_root,bytes32 pay_root,uint256 pay_total,bool closes,Order[] orders",
    "Order": "uint8 kind,address account,uint256 own,uint256 granted,uint256 retained,address beneficiary,"
    "uint256 bounty,bytes32 reference",
    "Bond": "uint256 run,address wallet,uint256 amount,uint256 nonce,uint256 deadline",
    "Unbond": "uint256 run,address wallet,uint256 nonce,uint256 deadline",
    "Claim": "uint256 run,address wallet,uint256 released,uint256 retained,address to,uint256 nonce,uint256 deadline",
}


def _digest(run: RunId, kinds: tuple[str, ...], fields: Mapping[str, Any]) -> bytes:
    domain = {"name": DOMAIN_NAME, "version": DOMAIN_VERSION, "chainId": run.chain, "verifyingContract": run.contract}
    types = {
        kind: [dict(zip(("type", "name"), field.split(), strict=True)) for field in FIELDS[kind].split(",")]
        for kind in kinds
    }
    message = encode_typed_data(domain, types, {**fields, "run": run.number})
    return keccak(b"\x19" + message.version + message.header + message.body)


def seal_digest(run: RunId, round: int, seal: bytes) -> bytes:
    return _digest(run, ("Seal",), {"round": round, "seal": seal})


def settlement_digest(run: RunId, seal: bytes | None, settlement: Settlement) -> bytes:
    fields = settlement.model_dump()
    return _digest(run, ("Settlement", "Order"), {**fields, "orders": [*fields["orders"]], "seal": seal or ZERO_HASH})


def sign(account: LocalAccount, digest: bytes) -> bytes:
    signature = sign_hash(account.key, digest)
    return signature[:64] + bytes([signature[64] + 27])


def signer(digest: bytes, signature: bytes) -> str:
    """Accepts exactly the signatures that the contract does."""
    canonical = signature[64:] in (b"\x1b", b"\x1c") and int.from_bytes(signature[32:64]) <= GROUP_ORDER_INT // 2
    if canonical and (address := recover(digest, signature[:64] + bytes([signature[64] - 27]))):
        return address
    raise BadInput("a signature is malformed")


def in_signer_order(digest: bytes, signatures: Iterable[bytes]) -> list[bytes]:
    by_signer = {signer(digest, signature): signature for signature in signatures}
    return [by_signer[address] for address in sorted(by_signer)]


class Relayed(Record):
    """A wallet's signed order to bond, unbond or claim, for which someone else pays the gas."""

    version: Literal[1] = 1
    action: Literal["bond", "unbond", "claim"]
    run: RunId
    wallet: Address
    nonce: Count
    deadline: Count
    amount: Amount | None = None
    pay: PayProof | None = None
    to: Address | None = None
    signature: Signature = bytes(65)

    @model_validator(mode="after")
    def _has_its_own_fields(self) -> Self:
        given = (self.amount is not None, self.pay is not None, self.to is not None)
        if given != (self.action == "bond", self.action == "claim", self.action == "claim"):
            raise ValueError("a bond takes 'amount', a claim 'pay' and 'to', and an unbond none of them")
        if self.pay and self.pay.pay.wallet != self.wallet:
            raise ValueError("the pay is another wallet's")
        return self

    def digest(self) -> bytes:
        fields = {**self.model_dump(), **(self.pay.pay.model_dump() if self.pay else {})}
        return _digest(self.run, (self.action.capitalize(),), fields)
