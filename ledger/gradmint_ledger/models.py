"""What the API answers with. Amounts are whole numbers in Python, and decimal strings of base units in JSON."""

from typing import Annotated, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

from gradmint_protocol.verdicts import Outcome

Item = TypeVar("Item")


def _text(pattern: str, description: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "pattern": f"^{pattern}$", "description": description})


Amount = Annotated[int, PlainSerializer(str, return_type=str), _text("[0-9]+", "Base units: 10^18 make a token.")]
Address = Annotated[str, _text("0x[0-9a-f]{40}", "An address, in lower case.")]
Digest = Annotated[str, _text("[0-9a-f]{64}", "32 bytes.")]
Transaction = Annotated[str, _text("0x[0-9a-f]{64}", "A transaction's hash.")]
Time = Annotated[int, Field(description="Unix time of the block.")]


class Answer(BaseModel):
    model_config = ConfigDict(frozen=True, json_schema_serialization_defaults_required=True)


class Page(Answer, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="Pass it as `cursor` for the following page. Null on the last.")


class Status(Answer):
    indexed_block: int | None = Field(default=None, description="Events are indexed up to this block.")
    head_block: int | None = Field(default=None, description="The chain's newest block when it last answered.")
    head_age_s: float | None = Field(default=None, description="Seconds since then.")
    confirmed_block: int | None = Field(default=None, description="The head less the confirmations.")
    behind: bool = Field(default=True, description="Until events and published data reach the confirmed block.")
    following: bool = Field(default=False, description="Whether the last attempt to index the chain succeeded.")
    runs_behind: list[int] = Field(default=[], description="The first hundred runs whose published data is awaited.")


class Token(Answer):
    address: Address
    name: str = "Gradmint"
    symbol: str = "GRAD"
    decimals: int = 18
    chain: int
    runs_contract: Address
    stakes_contract: Address
    cap: Amount
    genesis: Amount
    minted: Amount
    burned: Amount
    total_supply: Amount
    bonded: Amount = Field(description="Miners' bonds: those on the chain, and pay retained in open runs.")
    retained: Amount = Field(description="The part of `bonded` that is retained pay.")
    staked: Amount = Field(description="Validators' stakes, with those that wait to be withdrawn.")
    holders: int


class Holdings(Answer):
    bonded: Amount = Field(description="own_bond + granted_bond + retained.")
    own_bond: Amount
    granted_bond: Amount
    retained: Amount = Field(description="Vested pay that serves as bond. It turns claimable when the run closes.")
    vesting: Amount = Field(description="The pay of jobs that have not vested.")
    claimable: Amount = Field(description="What a claim would pay now.")
    claimed: Amount
    earned: Amount = Field(description="The pay of jobs that have vested. An auditor's fees are not in it.")
    forfeited: Amount = Field(description="The pay of jobs in slashed stints.")
    slashed: Amount = Field(description="Bond, or stake, that slashes took.")
    jobs: int
    training_tokens: int


class Position(Holdings):
    run: int
    leaving: bool


class Account(Holdings):
    address: Address
    balance: Amount
    staked: Amount
    runs: list[Position]


class Claim(Answer):
    run: int
    round: int = Field(description="The settlement whose root the proof leads to.")
    pay_root: Digest
    claimable: Amount
    wallet: Address
    released: Amount
    retained: Amount
    proof: list[Digest]


class Job(Answer):
    run: int
    round: int
    wallet: Address
    miner: Digest = Field(description="The mining key.")
    first_round: int = Field(description="Of the job's stint.")
    verdict: Outcome
    reason: str
    auditor: Address | None = Field(description="Whose spot check passed it.")
    training_tokens: int
    state: Literal["vesting", "paid", "unpaid"]
    pay: Amount = Field(description="What it has paid or will pay.")
    why: str
    vests_round: int | None = Field(description="The earliest round in which it vests, while it is vesting.")
    evidence: Digest | None = Field(description="Of the fraud for which its stint was slashed.")


class Transfer(Answer):
    """From the zero address: genesis or minted. To it: burned."""

    block: int
    transaction: Transaction
    sender: Address
    receiver: Address
    amount: Amount


class Work(Answer):
    training_tokens: int = Field(description="Of merged jobs.")
    jobs: int = Field(description="That were committed.")
    merged: int
    held: int
    spot_checks: int = Field(description="That passed.")
    replays: int = Field(description="That began.")
    frauds: int = Field(description="Stints that were slashed.")


class Run(Answer):
    id: int
    name: str | None = Field(description="Null until the spec is read. Control characters are spelt out.")
    state: Literal["waiting", "running", "closed", "abandoned"]
    creator: Address
    created_block: int
    spec_hash: Digest
    spec_fault: str | None = Field(description="Why the published spec can't be used.")
    round: int = Field(description="The open one, which is also the number of settlements.")
    sealed: bool
    published_rounds: int = Field(description="Settlements whose verdicts are indexed.")
    progress: int = Field(description="Rounds that have changed the model.")
    seats: int = Field(description="On the open round's roster.")
    model: Digest
    pay_root: Digest
    escrow: Amount
    reserved: Amount
    minted: Amount
    pay_total: Amount
    paid_out: Amount
    bonded: Amount
    work: Work


class RunDetail(Run):
    invite: str


class Round(Answer):
    run: int
    round: int
    block: int
    time: Time
    transaction: Transaction
    summary: Digest
    model: Digest
    verdicts_root: Digest
    roster_root: Digest
    pay_root: Digest
    pay_total: Amount
    minted: Amount
    eval_loss: float | None
    training_tokens: int | None
    download_bytes: int | None
    work: Work | None = Field(description="Null, like the three before it, until the round's verdicts are indexed.")


class Point(Answer):
    round: int
    time: Time
    eval_loss: float | None
    total_training_tokens: int
    tokens_per_s: float | None = Field(description="Since the point before.")
    jobs: int


class Curve(Answer):
    points: list[Point]


class Validator(Answer):
    address: Address
    stake: Amount
    active: bool
    url: str
    unlocks_at: int | None = Field(description="For one that has left: the Unix time from which it can withdraw.")
    slashed: Amount


class Slash(Answer):
    id: str
    block: int
    transaction: Transaction
    run: int
    round: int = Field(description="Of the settlement that carried it out.")
    role: Literal["miner", "validator"]
    account: Address
    amount: Amount = Field(description="own_bond + granted_bond + retained + stake.")
    own_bond: Amount
    granted_bond: Amount
    retained: Amount
    stake: Amount
    bounty: Amount = Field(description="The part of `amount` that went to the challenger. The rest burned.")
    challenger: Address | None
    forfeited: Amount | None = Field(description="The stint's pay. Null for a validator, or until it is indexed.")
    reason: str | None
    evidence: Digest
    evidence_url: str = Field(description="A path on this ledger that redirects to a validator.")


class SlashDetail(Slash):
    evidence_urls: list[str] = Field(description="Where each validator serves the evidence file.")


class Leader(Answer):
    address: Address
    pay: Amount = Field(description="Of jobs that have vested or still may.")
    vesting: Amount
    jobs: int
    training_tokens: int
