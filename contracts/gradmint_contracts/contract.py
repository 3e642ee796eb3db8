"""One deployed contract."""

from typing import Any

from eth_account.signers.local import LocalAccount
from web3.types import LogReceipt, TxReceipt

from gradmint_contracts import events
from gradmint_contracts.abi import artifact
from gradmint_contracts.chain import Chain
from gradmint_contracts.rpc import untrusted_answers
from gradmint_protocol.errors import BadInput


class Contract:
    def __init__(self, chain: Chain, name: str, address: str) -> None:
        self.chain, self.address, self.artifact = chain, address.lower(), artifact(name)

    def missing(self) -> BadInput:
        return BadInput(f"this chain has no Gradmint contract at {self.address}; check the address and --rpc")

    def read(self, function: str, *arguments: Any, block: int | None = None) -> Any:
        answer = self.chain.call(self.address, self.artifact.encode_call(function, *arguments), block)
        if not answer:
            raise self.missing()
        return self.artifact.decode_result(function, answer)

    def write(self, account: LocalAccount, function: str, *arguments: Any) -> TxReceipt:
        return self.chain.transact(account, self.address, self.artifact.encode_call(function, *arguments))

    def event(self, log: LogReceipt) -> events.Event:
        with untrusted_answers():
            name, fields = self.artifact.decode_log([bytes(topic) for topic in log["topics"]], bytes(log["data"]))
            return getattr(events, name)(
                block=log["blockNumber"],
                index=log["logIndex"],
                block_hash=bytes(log["blockHash"]),
                transaction=bytes(log["transactionHash"]),
                **fields,
            )

    def events_in(self, receipt: TxReceipt) -> list[events.Event]:
        return [self.event(log) for log in receipt["logs"] if log["address"].lower() == self.address]
