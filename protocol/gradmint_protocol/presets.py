"""Ready-made runs, from one that trains on a laptop in minutes up to a billion parameters."""

from dataclasses import dataclass
from decimal import Decimal

from gradmint_protocol.recipe import CONTINUED, Recipe
from gradmint_protocol.spec import Model, Pay, Settings, Timing, Work


@dataclass(frozen=True)
class Preset:
    """A model's vocabulary is replaced by its corpus's. With no model, a checkpoint supplies it."""

    model: Model | None
    tokenizer: str
    settings: Settings


_BPE = "HuggingFaceTB/SmolLM2-135M"
_QUICK = Timing(
    job_seconds=30, grace_seconds=20, opening_seconds=20, audit_seconds=40, turn_seconds=5, idle_seconds=5,
    poll_seconds=0.5,
)  # fmt: skip


def _home_work(rounds: int, sequence_length: int, rows: int) -> Work:
    return Work(rounds=rounds, sequence_length=sequence_length, rows=rows, steps=100, stint_jobs=8)


PRESETS = {
    "nano": Preset(
        Model(vocabulary=256, width=128, hidden=384, layers=4, heads=4, kv_heads=4, head_size=32),
        "bytes",
        Settings(
            name="nano",
            work=Work(rounds=24, sequence_length=64, rows=16, steps=12, stint_jobs=4, max_size=1, held_out_rows=128),
            recipe=Recipe(muon_rate=0.015, adam_rate=0.008, muon_momentum=0.8, adam_beta1=0.7),
            pay=Pay(minimum_bond=Decimal(1), newcomer_work_bits=12),
            timing=_QUICK,
        ),
    ),
    "5m": Preset(
        Model(vocabulary=256, width=256, hidden=768, layers=6, heads=4, kv_heads=4, head_size=64),
        "bytes",
        Settings(name="5m", work=_home_work(rounds=50, sequence_length=256, rows=8)),
    ),
    "135m": Preset(
        Model(vocabulary=49152, width=576, hidden=1536, layers=30, heads=9, kv_heads=3, head_size=64, tied=True),
        _BPE,
        Settings(name="135m", work=_home_work(rounds=200, sequence_length=1024, rows=4)),
    ),
    "1b": Preset(
        Model(vocabulary=49152, width=2048, hidden=8192, layers=16, heads=32, kv_heads=8, head_size=64, tied=True),
        _BPE,
        # Jobs are long, so that a gaming PC trains most of the time and writes few checkpoints: docs/planning.md.
        Settings(
            name="1b",
            work=_home_work(rounds=100, sequence_length=2048, rows=2).but(steps=500, max_size=512),
            timing=Timing(job_seconds=10_800, grace_seconds=600, opening_seconds=1800, audit_seconds=3600),
        ),
    ),
    "continue": Preset(
        None,
        _BPE,
        Settings(name="continue", work=_home_work(rounds=100, sequence_length=1024, rows=4), recipe=CONTINUED),
    ),
}
