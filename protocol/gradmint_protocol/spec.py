"""A run's spec: every number that its jobs, audits and pay depend on. Its hash is fixed on chain."""

from decimal import Decimal
from typing import Literal, Self

from pydantic import Field, model_validator

from gradmint_protocol.chain import Terms
from gradmint_protocol.recipe import Recipe
from gradmint_protocol.records import MILLION, TOKEN, Count, Digest, Record

SPEC_LIMIT_BYTES = 1 << 16
MAX_STEPS = 10_000
MAX_STINT_JOBS = 64


class Model(Record):
    """A Llama's shape."""

    vocabulary: int = Field(ge=2, le=1 << 20)
    width: int = Field(ge=1, le=1 << 16)
    hidden: int = Field(ge=1, le=1 << 18)
    layers: int = Field(ge=1, le=1024)
    heads: int = Field(ge=1, le=1024)
    kv_heads: int = Field(ge=1, le=1024)
    head_size: int = Field(ge=2, le=1024)
    tied: bool = False
    norm_epsilon: float = 1e-5
    rope_theta: float = 10000.0
    rope_scaling: Literal["none", "linear", "llama3"] = "none"
    rope_factor: float = 1.0
    rope_low_frequency_factor: float = 1.0
    rope_high_frequency_factor: float = 4.0
    rope_original_length: int = 8192
    context_length: Count = 0
    rotate: bool = False


class Work(Record):
    rounds: int = Field(ge=1, le=10**9, description="The run ends after this many rounds have changed the model.")
    sequence_length: int = Field(ge=2, le=1 << 17, description="Tokens in a sequence.")
    rows: int = Field(ge=1, le=1 << 12, description="Sequences in a micro-batch.")
    steps: int = Field(ge=1, le=MAX_STEPS, description="Steps in a job. A spot check costs one of them.")
    stint_jobs: int = Field(ge=1, le=MAX_STINT_JOBS, description="Jobs through which a miner may carry its state.")
    max_size: int = Field(
        default=64, ge=1, le=1 << 12, description="The most micro-batches that a miner may take in a step."
    )
    max_miners: int = Field(
        default=1000, ge=1, le=MILLION, description="Seats in a round: what the validators can audit."
    )
    starting_miners: int = Field(default=1, ge=1, le=MILLION, description="The first round waits for this many miners.")
    held_out_rows: int = Field(
        default=64, ge=1, le=1 << 16, description="Held-out sequences that score each round's model."
    )
    opening_bits: float = Field(
        default=1.0, gt=0, le=1024, description="Optimiser state opened by an average spot check, in bits a parameter."
    )

    def sequences(self, size: int) -> int:
        return self.steps * size * self.rows

    def tokens(self, size: int) -> int:
        """Training tokens in one job."""
        return self.sequences(size) * self.sequence_length


class Pay(Record):
    per_million_tokens: Decimal = Field(
        default=Decimal(10),
        gt=0,
        le=10**12,
        decimal_places=9,
        description="Pay for a million verified training tokens.",
    )
    minimum_bond: Decimal = Field(
        default=Decimal(100),
        gt=0,
        le=10**15,
        decimal_places=9,
        description="Bond for each unit of a merged job's size.",
    )
    spot_fee_ppm: int = Field(
        default=50_000, ge=0, le=MILLION, description="An auditor's fee, in millionths of the job's pay."
    )
    replay_fee_ppm: int = Field(
        default=500_000, ge=1, le=MILLION, description="The same for a replay, of the stint's pay."
    )
    recheck_ppm: int = Field(
        default=50_000, ge=1, le=MILLION, description="Millionths of all passes that are checked again."
    )
    newcomer_seats: int = Field(default=8, ge=0, le=MILLION, description="Seats for miners below the minimum bond.")
    newcomer_work_bits: int = Field(
        default=20, ge=0, le=32, description="Proof of work for such a seat: 2^bits hashes."
    )

    @property
    def bond_per_size(self) -> int:
        return int(self.minimum_bond * TOKEN)

    def for_tokens(self, tokens: int) -> int:
        return int(self.per_million_tokens * (TOKEN // MILLION)) * tokens


class Timing(Record):
    """Clocks only decide when a validator stops waiting. No verdict depends on one."""

    job_seconds: float = Field(default=600, gt=0, description="Miners choose their size to finish in this time.")
    grace_seconds: float = Field(
        default=120, gt=0, description="Wait for the rest after most of the bonded size commits."
    )
    opening_seconds: float = Field(default=600, gt=0, description="Wait for an opening before its job is doubted.")
    audit_seconds: float = Field(default=1200, gt=0, description="Wait for an auditor before its jobs go to the next.")
    turn_seconds: float = Field(
        default=30, gt=0, description="Wait for a silent validator before the next takes its turn."
    )
    idle_seconds: float = Field(default=300, gt=0, description="The length of a round that has no jobs.")
    poll_seconds: float = Field(default=2, ge=0.02, description="Pause between two looks at the chain.")

    @model_validator(mode="after")
    def _auditors_outwait_openings(self) -> Self:
        if self.audit_seconds <= self.opening_seconds:
            raise ValueError("audit_seconds must be longer than opening_seconds")
        return self


class Settings(Record):
    """The part of a spec that its author chooses."""

    name: str = Field(min_length=1, max_length=100)
    seed: Count = 0
    work: Work
    recipe: Recipe = Recipe()
    pay: Pay = Pay()
    terms: Terms = Terms(replay_factor=2, replay_floor_ppm=5_000, bounty_ppm=250_000, window_rounds=4)
    timing: Timing = Timing()


class Spec(Settings):
    version: Literal[1] = 1
    arithmetic: Count
    model: Model
    corpus: Digest
    first_model: Digest
    imported: bool = Field(description="The first model is a checkpoint, rather than drawn from the seed.")

    def job_pay(self, size: int) -> int:
        return self.pay.for_tokens(self.work.tokens(size))
