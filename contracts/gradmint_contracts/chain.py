"""An EVM chain: reading it, and sending transactions to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from eth_account.signers.local import LocalAccount
from eth_utils.address import to_checksum_address
from web3.types import BlockIdentifier, FilterParams, LogReceipt, TxParams, TxReceipt

from gradmint_contracts.rpc import Post, RpcRefusal, connect, raw_block, untrusted_answers
from gradmint_contracts.sending import send
from gradmint_protocol.errors import Unreachable


@dataclass(frozen=True)
class Header:
    number: int
    hash: bytes
    timestamp: int


def address_of(account: LocalAccount) -> str:
    return account.address.lower()


def _at(block: int | None) -> BlockIdentifier:
    return "latest" if block is None else cast(BlockIdentifier, block)


class Chain:
    """Safe to share between threads if `post` is. Wherever a block is optional, None means the latest."""

    def __init__(self, post: Post) -> None:
        self._web3 = connect(post)
        self._eth = self._web3.eth

    @cached_property
    def chain_id(self) -> int:
        with untrusted_answers():
            return int(self._eth.chain_id)

    def head(self) -> int:
        with untrusted_answers():
            return int(self._eth.block_number)

    def confirmed(self, confirmations: int) -> int:
        return max(0, self.head() - confirmations)

    def header(self, block: int | None = None) -> Header:
        with untrusted_answers():
            found = raw_block(self._web3, block)
            return Header(int(found["number"], 16), bytes.fromhex(found["hash"][2:]), int(found["timestamp"], 16))

    def gas_balance(self, address: str) -> int:
        checksummed = to_checksum_address(address)
        with untrusted_answers():
            return int(self._eth.get_balance(checksummed))

    def next_nonce(self, address: str) -> int:
        checksummed = to_checksum_address(address)
        with untrusted_answers():
            return int(self._eth.get_transaction_count(checksummed, "pending"))

    def send_gas(self, account: LocalAccount, to: str, wei: int) -> TxReceipt:
        return self.transact(account, to, b"", wei)

    def call(self, to: str, data: bytes, block: int | None = None) -> bytes:
        request = cast(TxParams, {"to": to_checksum_address(to), "data": "0x" + data.hex()})
        with untrusted_answers():
            return bytes(self._eth.call(request, _at(block), ccip_read_enabled=False))

    def transact(self, account: LocalAccount, to: str | None, data: bytes, wei: int = 0) -> TxReceipt:
        """Returns once it is mined. One that would revert raises Reverted, and is not sent."""
        request: dict[str, Any] = {"from": account.address, "data": "0x" + data.hex(), "value": wei}
        if to is not None:
            request["to"] = to_checksum_address(to)
        with untrusted_answers():
            return send(self._eth, self.chain_id, account, request)

    def logs(self, addresses: list[str], topics: list[Any], first: int, last: int) -> list[LogReceipt]:
        """RPCs limit a query's range or its results, each in its own words, so any refusal halves the range."""
        query = {"address": [to_checksum_address(address) for address in addresses], "topics": topics}
        found: list[LogReceipt] = []
        span = last - first + 1
        while first <= last:
            end = min(last, first + span - 1)
            try:
                with untrusted_answers():
                    logs = self._eth.get_logs(cast(FilterParams, {**query, "fromBlock": first, "toBlock": end}))
                    found += sorted(logs, key=lambda log: (log["blockNumber"], log["logIndex"]))
                first = end + 1
            except RpcRefusal:
                if end == first:
                    raise
                span = (end - first + 1) // 2
        if any(log.get("removed") for log in found):
            raise Unreachable("the chain reorganised while it was being read; try again")
        return found
