"""The machine that a node trains on: its engine, its memory, and the size of job that it can finish in time."""

import gc
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from gradmint_engine.config import Rates, parameter_count
from gradmint_engine.state import fresh_state
from gradmint_network.files import write_atomically
from gradmint_protocol.errors import BadInput
from gradmint_protocol.records import Fetch
from gradmint_protocol.spec import Spec
from gradmint_training.job import checkpoint_steps
from gradmint_training.snapshot import decode_snapshot, encode_snapshot, model_hash
from gradmint_training.task import Workshop, proven_engine

log = logging.getLogger(__name__)
TIME_SHARE = 0.9  # of the run's job_seconds, leaving the rest for the upload
MEMORY_SHARE = 0.25  # of what is free, for checkpoints
STATE_BYTES = 12  # a parameter, at most
MAX_CHECKPOINTS = 32  # past this many checkpoints, recomputing from the nearest costs next to nothing


@dataclass(frozen=True)
class Hardware:
    device: str = "auto"
    max_vram_bytes: int | None = None
    max_checkpoint_bytes: int | None = None
    size: int | None = None


def fitting_size(step_seconds: Callable[[int], float], spec: Spec, lanes: int) -> int:
    """A step costs a fixed time plus a time for each micro-batch, so two measurements give both."""
    step_seconds(lanes)  # warms up
    one, two = step_seconds(lanes), step_seconds(2 * lanes)
    each = max(two - one, two / 20)
    spare = TIME_SHARE * spec.timing.job_seconds / spec.work.steps - (one - each)
    return lanes * max(1, min(spec.work.max_size // lanes, int(spare / each)))


class Rig:
    def __init__(self, spec: Spec, fetch: Fetch, hardware: Hardware, folder: Path) -> None:
        self._spec, self._hardware, self._saved = spec, hardware, folder / "model"
        self.workshop = Workshop(spec, fetch, proven_engine(spec, hardware.device, hardware.max_vram_bytes))
        self.lanes = len(hardware.device.split(","))
        self._restore()
        self.size = hardware.size or self._measure()
        log.info("training on %s (%s) at size %d", self.workshop.engine.device, self.workshop.engine.backend, self.size)

    def _measure(self) -> int:
        work, engine = self._spec.work, self.workshop.engine
        if work.max_size <= self.lanes:
            return work.max_size
        weights = self.workshop.weights(self.workshop.held[0] if self.workshop.held else self._spec.first_model)
        state = fresh_state(engine.config, weights, engine.device)

        def step_seconds(size: int) -> float:
            tokens = torch.randint(engine.config.vocabulary, (size, work.rows, work.sequence_length + 1))
            began = time.monotonic()
            engine.step(state, tokens, self.lanes, 0, Rates(0.0, 0.0, 1))
            return time.monotonic() - began

        return fitting_size(step_seconds, self._spec, self.lanes)

    def learn_speed(self, size: int, seconds: float) -> None:
        """From a whole job, real or projected. The size moves when the next stint starts."""
        if self._hardware.size is None:
            fitting = int(size * TIME_SHARE * self._spec.timing.job_seconds / seconds)
            self.size = max(1, min(self._spec.work.max_size, fitting))

    def checkpoints(self) -> set[int]:
        state_bytes = STATE_BYTES * parameter_count(self.workshop.config)
        memory = self._hardware.max_checkpoint_bytes or int(MEMORY_SHARE * psutil.virtual_memory().available)
        return checkpoint_steps(self._spec.work.steps, state_bytes, min(memory, MAX_CHECKPOINTS * state_bytes))

    def _restore(self) -> None:
        if self._saved.exists():
            try:
                weights = decode_snapshot(self.workshop.config, self._saved.read_bytes())
            except BadInput:
                return  # only a cache
            self.workshop.held = model_hash(weights), weights

    def release(self) -> None:
        """Saves the model, so that the next start fetches only the merges that it missed, and frees the device."""
        if self.workshop.held:
            write_atomically(self._saved, encode_snapshot(self.workshop.held[1]))
        del self.workshop
        gc.collect()
        torch.cuda.empty_cache()
