"""The numbers that a network starts with, which no one can change later, and its deployment."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import rlp
from eth_account.signers.local import LocalAccount
from eth_hash.auto import keccak
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, ValidationInfo, model_validator

from gradmint_contracts.abi import artifact
from gradmint_contracts.chain import Chain, address_of
from gradmint_contracts.network import Network
from gradmint_contracts.stakes import MAX_URL_BYTES
from gradmint_protocol.chain import MAX_VALIDATORS
from gradmint_protocol.errors import BadInput
from gradmint_protocol.records import NOBODY, TOKEN, Record, explain
from gradmint_protocol.text import parse_toml, read_text
from gradmint_protocol.units import format_tokens, parse_address, parse_tokens

DAY_S = 86_400
MAX_FILE_BYTES = 1 << 20
AS_WRITTEN = "as written by a person"


def _base_units(value: Any, info: ValidationInfo) -> Any:
    if info.context != AS_WRITTEN:
        return value
    plain = isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 60
    try:
        return parse_tokens(f"{value:f}" if plain else str(value))
    except BadInput as error:
        raise ValueError(str(error)) from None


def _address(text: str) -> str:
    if text == NOBODY:
        raise ValueError("the zero address belongs to no one")
    try:
        return parse_address(text)
    except BadInput as error:
        raise ValueError(str(error)) from None


# Under 2^128, the contracts' product of two amounts can't overflow.
Tokens = Annotated[int, Field(gt=0, lt=2**128), BeforeValidator(_base_units)]
Holder = Annotated[str, AfterValidator(_address)]
Days = Annotated[int, Field(strict=True, ge=1, le=36_500)]


class Founder(Record):
    address: Holder
    stake: Tokens
    url: Annotated[str, Field(pattern=r"^https?://[!-~]+$", max_length=MAX_URL_BYTES)]


class Allocation(Record):
    address: Holder
    amount: Tokens


class Genesis(Record):
    """Amounts are base units here, and whole tokens in a file."""

    version: Literal[1] = 1
    validators: Annotated[tuple[Founder, ...], Field(min_length=1, max_length=MAX_VALIDATORS)]
    allocations: Annotated[tuple[Allocation, ...], Field(max_length=256)] = ()
    cap: Tokens = 1_000_000_000 * TOKEN
    min_stake: Tokens = 100_000 * TOKEN
    period_days: Days = 1
    halving_periods: Days = 1461
    lock_days: Annotated[Days, Field(ge=180)] = 365
    leave_delay_days: Days = 14
    dead_timeout_days: Days = 30
    confirmations: Annotated[int, Field(strict=True, ge=0, le=10_000)] = 12

    @property
    def staked(self) -> int:
        return sum(validator.stake for validator in self.validators)

    @property
    def free(self) -> int:
        return sum(allocation.amount for allocation in self.allocations)

    def released(self, days: int) -> int:
        """The emission after this many days, as the token counts it."""
        emission = self.cap - self.staked - self.free
        halvings, periods = divmod(days // self.period_days + 1, self.halving_periods)
        unreleased = emission >> halvings
        return emission - unreleased + unreleased // 2 * periods // self.halving_periods

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if len({validator.address for validator in self.validators}) < len(self.validators):
            raise ValueError("a validator is listed twice")
        if any(validator.stake < self.min_stake for validator in self.validators):
            raise ValueError("a validator's stake is below min_stake")
        if self.staked + self.free >= self.cap:
            raise ValueError("stakes and allocations leave nothing under the cap to pay for work")
        loose = self.free + self.released(self.lock_days)
        if 2 * loose >= self.staked:
            raise ValueError(
                f"allocations and the emission of the first {self.lock_days} days come to {format_tokens(loose)} "
                f"tokens, which could buy a blocking third against stakes of {format_tokens(self.staked)}; "
                "stake over twice that, allocate less or slow the emission"
            )
        return self

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        table = parse_toml(read_text(path, MAX_FILE_BYTES, "a genesis file"), path, Decimal)
        try:
            return cls.model_validate(table, context=AS_WRITTEN)
        except ValidationError as error:
            cause, place = explain(error), error.errors()[0]["loc"]
            if any(fault["loc"][2:] and fault["loc"][-1] in cls.model_fields for fault in error.errors()):
                cause += "; it belongs above the first table"
            elif error.errors()[0]["type"] == "tuple_type":
                cause += f"; write [[{place[0]}]], with two brackets, above each"
            raise BadInput(f"{path}: {cause}") from None


def _created_address(sender: str, nonce: int) -> str:
    return "0x" + keccak(rlp.encode([bytes.fromhex(sender[2:]), nonce]))[12:].hex()


def deploy(chain: Chain, account: LocalAccount, genesis: Genesis) -> Network:
    """Three transactions, which leave the account with no power over the network.

    The contracts name one another by addresses worked out beforehand. If the account sends anything else meanwhile,
    their constructors refuse.
    """
    nonce = chain.next_nonce(address_of(account))
    token, stakes, runs = (_created_address(address_of(account), nonce + i) for i in range(3))
    holders = [(stakes, genesis.staked), *((entry.address, entry.amount) for entry in genesis.allocations)]
    founders = [(founder.address, founder.stake, founder.url) for founder in genesis.validators]
    constructors = {
        "Token": (stakes, runs, genesis.cap, genesis.period_days * DAY_S, genesis.halving_periods, holders),
        "Stakes": (token, genesis.min_stake, genesis.leave_delay_days * DAY_S, genesis.lock_days * DAY_S, founders),
        "Runs": (token, genesis.confirmations, genesis.dead_timeout_days * DAY_S),
    }
    for name, arguments in constructors.items():
        chain.transact(account, None, artifact(name).encode_deployment(*arguments))
    return Network(chain, runs)
