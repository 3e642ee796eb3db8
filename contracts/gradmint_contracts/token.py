"""The ERC-20."""

from eth_account.signers.local import LocalAccount
from web3.types import TxReceipt

from gradmint_contracts.contract import Contract
from gradmint_protocol.records import Amount, Record


class Supply(Record):
    cap: Amount
    genesis: Amount
    minted: Amount
    burned: Amount
    released: Amount  # of the emission, minted or not

    @property
    def total(self) -> int:
        return self.genesis + self.minted - self.burned


class Token:
    def __init__(self, contract: Contract) -> None:
        self.contract, self.address = contract, contract.address

    def balance_of(self, address: str, block: int | None = None) -> int:
        return self.contract.read("balanceOf", address, block=block)

    def supply(self, block: int | None = None) -> Supply:
        return Supply(**self.contract.read("supply", block=block))

    def transfer(self, account: LocalAccount, to: str, amount: int) -> TxReceipt:
        return self.contract.write(account, "transfer", to, amount)

    def burn(self, account: LocalAccount, amount: int) -> TxReceipt:
        return self.contract.write(account, "burn", amount)
