"""Every figure that a plan rests on, and how far to trust it."""

from dataclasses import dataclass
from typing import NamedTuple


class Speed(NamedTuple):
    """Tokens a second of a whole step."""

    parameters: int
    exact: float
    bf16: float


@dataclass(frozen=True)
class Device:
    """`factor` scales the measured `speeds` to this device. `ram_bytes` is what its host has free for each one."""

    speeds: tuple[Speed, ...]
    factor: float
    vram_bytes: float
    ram_bytes: float


H100 = (Speed(134_515_008, 208_296, 311_802), Speed(1_235_814_400, 50_215, 58_687))
TWO_CORES = (Speed(5_507_328, 12_784, 12_687),)
IMPORTED_SPEED = 0.65  # of the same shape's from scratch, on those two cores
DEVICES = {
    "h100": Device(H100, 1, 80e9, 200e9),
    "5090": Device(H100, 0.4, 32e9, 60e9),
    "4090": Device(H100, 0.3, 24e9, 28e9),
    "3090": Device(H100, 0.15, 24e9, 28e9),
    "3060": Device(H100, 0.05, 12e9, 28e9),
    "cpu": Device(TWO_CORES, 1, 28e9, 28e9),
}
# For each parameter, on one core: benchmarks/recipe_speed.py.
NANOSECONDS = {"compress": 10, "encode_view": 9, "decode_view": 11, "merge": 51, "merge_each": 14, "apply_merge": 5}
DOWNLOAD_BITS, VIEW_BITS = 2.05, 6.0
# For each token that one machine needs to reach the same loss with the same batch. Short runs give 1.2, a long one 1.
RECIPE_TOKENS = 1.2
SETTLE_SECONDS_EACH = 0.00054

OPTIMISER_TOKENS = 2000  # a step's fixed cost, in tokens
CRITICAL_BATCH = 40  # times the root of the run's tokens: the batch at which a run needs twice the tokens
BLOCK_SECONDS, CONFIRMATIONS = 2, 12
ROUND_TRIP_SECONDS, ROUND_TRIPS = 0.03, 30
TOR_MBIT, TOR_ROUND_TRIP_SECONDS = 10, 0.6
DISK_BYTES_PER_S, FREE_DISK_BYTES = 1.5e9, 500e9

MEASURED, EXTRAPOLATED, ASSUMED, GIVEN = "measured", "extrapolated", "assumed", "given"
IMPORTED_SOURCE = "pretrained weights", EXTRAPOLATED, f"a step at {IMPORTED_SPEED} of the speed, as at 5m on two cores"
SOURCES = [
    ("update, download", MEASURED, "bits a parameter that small models send: docs/planning.md"),
    ("opening", EXTRAPOLATED, "from small models and short jobs; a view that has moved further costs up to 8 bits"),
    ("codec, merge", EXTRAPOLATED, "in proportion, from one layer of 1b on one core: docs/recipe.md"),
    ("settlement", EXTRAPOLATED, "in proportion, from 10,000 miners"),
    ("recipe's tokens", EXTRAPOLATED, "from 0.14M parameters and 8 miners: docs/recipe.md"),
    ("batch's tokens", ASSUMED, f"twice as many at a batch of {CRITICAL_BATCH} × √tokens"),
    ("chain", ASSUMED, f"{CONFIRMATIONS} confirmations of {BLOCK_SECONDS} s"),
    ("round trip", ASSUMED, f"{ROUND_TRIP_SECONDS} s; Tor {TOR_ROUND_TRIP_SECONDS} s and at most {TOR_MBIT} Mbit/s"),
    ("disk", ASSUMED, f"{DISK_BYTES_PER_S / 1e9} GB/s, with {FREE_DISK_BYTES / 1e9:.0f} GB free"),
]
