"""Times the exact step, hashing included, beside the baseline on the same tokens.

The contenders take turns, so that a machine's changing load falls on all alike. Only one holds memory at a time, so
that each one's peak is its own and a card that can mine a model can also time it.
"""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gradmint_engine.baseline import Baseline
from gradmint_engine.config import ModelConfig, OptimiserConfig, Rates, parameter_count
from gradmint_engine.engine import Engine
from gradmint_engine.errors import EngineError
from gradmint_engine.peak_memory import PeakMemory, free_bytes
from gradmint_engine.state import fresh_state
from gradmint_engine.weights import initial_weights

MODES = ("exact", "bf16", "fp32")
BASELINE_TYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
RATES = Rates(muon=0.005, adam=0.001, age=100)
TURNS = 3
TURN_SECONDS = 2.0
CPU_BYTES_A_PARAMETER = 32  # First weights, state, gradient and working copies.
CPU_MICRO_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class StepShape:
    config: ModelConfig
    sequence_length: int
    rows: int
    micro_batches: int

    @property
    def tokens(self) -> int:
        return self.micro_batches * self.rows * self.sequence_length


# The larger two are the shapes of SmolLM2-135M and Llama-3.2-1B.
SIZES = {
    "5m": StepShape(ModelConfig(4096, 256, 768, 4, heads=4, kv_heads=4, head_size=64), 256, 8, 4),
    "135m": StepShape(ModelConfig(49152, 576, 1536, 30, heads=9, kv_heads=3, head_size=64, tied=True), 1024, 16, 4),
    "1b": StepShape(ModelConfig(128256, 2048, 8192, 16, heads=32, kv_heads=8, head_size=64, tied=True), 2048, 4, 8),
}


@dataclass(frozen=True)
class Measurement:
    """A baseline that doesn't fit in the device's memory has None for its figures."""

    tokens_per_s: dict[str, float | None]
    peak_memory_bytes: dict[str, int | None]
    device: str
    backend: str
    parameters: int
    step: dict[str, int]


def measure_step(
    size: str,
    device: str = "auto",
    modes: Sequence[str] = MODES,
    say: Callable[[str], None] = lambda line: None,
    pretrained: bool = False,
) -> Measurement:
    if size not in SIZES:
        raise EngineError(f"there is no size {size!r}; choose from {', '.join(SIZES)}")
    shape = replace(SIZES[size], config=replace(SIZES[size].config, rotate=pretrained))
    engine = Engine(shape.config, OptimiserConfig(), shape.sequence_length, device, compile="always")
    if engine.device.type == "cpu":
        shape = replace(shape, rows=CPU_MICRO_BATCH_TOKENS // shape.sequence_length, micro_batches=4)
        if (needed := CPU_BYTES_A_PARAMETER * parameter_count(shape.config)) > free_bytes(engine.device):
            raise EngineError(f"timing {size} on a CPU needs about {needed >> 30} GiB free; choose a smaller size")
    return measure(engine, shape, modes, say)


def measure(
    engine: Engine, shape: StepShape, modes: Sequence[str], say: Callable[[str], None], compile_baselines: bool = True
) -> Measurement:
    config, device = shape.config, engine.device
    weights = initial_weights(config, 0)
    dimensions = shape.micro_batches, shape.rows, shape.sequence_length + 1
    generator = torch.Generator().manual_seed(0)

    def draw() -> Tensor:
        return torch.randint(config.vocabulary, dimensions, generator=generator)

    def stepper(mode: str) -> Callable[[Tensor], object]:
        if mode == "exact":
            state = fresh_state(config, weights, device)
            return lambda batches: engine.step(state, batches, 1, 0, RATES)
        dtype = BASELINE_TYPES[mode]
        baseline = Baseline(config, engine.optimiser, weights, shape.sequence_length, device, dtype, compile_baselines)
        return lambda batches: baseline.step(batches, RATES)

    seconds: dict[str, list[float]] = {mode: [] for mode in modes}
    peaks: dict[str, int] = {}
    for turn in range(TURNS):
        for mode in list(seconds):
            say(f"Timing {mode}, turn {turn + 1} of {TURNS}" + ("" if turn else " (compiling first)"))
            try:
                times, peaks[mode] = _take_turn(stepper(mode), draw, device)
                seconds[mode] += times
            except torch.OutOfMemoryError:
                if mode == "exact":
                    raise EngineError(f"this step doesn't fit in {device}'s memory; choose a smaller size") from None
                del seconds[mode]
            gc.collect()
    return Measurement(
        {mode: shape.tokens / statistics.median(seconds[mode]) if mode in seconds else None for mode in modes},
        {mode: peaks[mode] if mode in seconds else None for mode in modes},
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device}, {torch.get_num_threads()} threads",
        engine.backend,
        parameter_count(config),
        {
            "tokens": shape.tokens,
            "micro_batches": shape.micro_batches,
            "rows": shape.rows,
            "sequence_length": shape.sequence_length,
        },
    )


def _take_turn(
    step: Callable[[Tensor], object], draw: Callable[[], Tensor], device: torch.device
) -> tuple[list[float], int]:
    """Seconds for each step, and the peak memory. A step ends by reading its result, so the device has finished."""
    with PeakMemory(device) as peak:
        for _ in range(2):  # Two micro-batches reach the peak, and the second step has the optimiser's state too.
            step(draw()[:2])
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        batches = draw()
        start = time.perf_counter()
        step(batches)
        times.append(time.perf_counter() - start)
    return times, peak.bytes
