"""The validators and their stakes."""

from eth_account.signers.local import LocalAccount
from web3.types import TxReceipt

from gradmint_contracts.contract import Contract
from gradmint_protocol.chain import Member
from gradmint_protocol.errors import BadInput
from gradmint_protocol.records import Amount, Count, Record

MAX_URL_BYTES = 192


class Seat(Record):
    """Stake that is not active is leaving, and can be withdrawn from the Unix time `unlocks_at`."""

    stake: Amount
    active: bool
    unlocks_at: Count
    url: str


def _fitting(url: str) -> str:
    if len(url.encode()) > MAX_URL_BYTES:
        raise BadInput(f"a validator's URL can be at most {MAX_URL_BYTES} bytes long")
    return url


class Stakes:
    def __init__(self, contract: Contract) -> None:
        self.contract, self.address = contract, contract.address

    def committee(self, block: int | None = None) -> tuple[Member, ...]:
        """Sorted by address. The URLs are whatever their owners wrote."""
        seats = sorted(self.contract.read("committee", block=block), key=lambda seat: seat["validator"])
        return tuple(Member(address=seat["validator"], stake=seat["stake"], url=seat["url"]) for seat in seats)

    def status(self, address: str, block: int | None = None) -> Seat:
        return Seat(**self.contract.read("seats", address, block=block))

    def min_stake(self) -> int:
        return self.contract.read("min_stake")

    def join(self, account: LocalAccount, stake: int, url: str) -> TxReceipt:
        return self.contract.write(account, "join", stake, _fitting(url))

    def add_stake(self, account: LocalAccount, amount: int) -> TxReceipt:
        return self.contract.write(account, "add_stake", amount)

    def set_url(self, account: LocalAccount, url: str) -> TxReceipt:
        return self.contract.write(account, "set_url", _fitting(url))

    def leave(self, account: LocalAccount) -> TxReceipt:
        return self.contract.write(account, "leave")

    def withdraw(self, account: LocalAccount) -> TxReceipt:
        return self.contract.write(account, "withdraw")
