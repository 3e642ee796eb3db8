"""The machine that a node trains on: its engine, its memory, and the size of job that it can finish in time."""

import gc
import logging
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil
import torch

from gradmint_engine.compiling.pool import shared_pool
from gradmint_engine.config import Rates, parameter_count
from gradmint_engine.engine import Engine, StepHashes
from gradmint_engine.state import fresh_state
from gradmint_network.files import write_atomically
from gradmint_node.shelf import shelve, shelve_state
from gradmint_node.sizing import Pace, Storage, measure_pace, memory_storage, state_bytes, storage
from gradmint_protocol.errors import BadInput
from gradmint_protocol.records import Fetch
from gradmint_protocol.spec import Spec, Work
from gradmint_training.job import Carried, Finished, Learner, State, checkpoint_steps, train
from gradmint_training.snapshot import decode_snapshot, encode_snapshot, model_hash
from gradmint_training.task import Task, Workshop, proven_engine
from gradmint_training.trace import Step

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """With `max_checkpoint_bytes`, checkpoints take that much memory and no disk."""

    device: str = "auto"
    max_vram_bytes: int | None = None
    max_checkpoint_bytes: int | None = None
    size: int | None = None

    @property
    def devices(self) -> list[str]:
        return [name.strip() for name in self.device.split(",")]


def trial_step_seconds(engine: Engine, work: Work, state: State, lanes: int, size: int) -> float:
    """A step on random tokens, which moves no weight."""
    tokens = torch.randint(engine.config.vocabulary, (size, work.rows, work.sequence_length + 1))
    began = time.monotonic()
    engine.step(state, tokens, lanes, 0, Rates(0.0, 0.0, 1))
    return time.monotonic() - began


def compiled_pace(step_seconds: Callable[[int], float], spec: Spec, lanes: int) -> Pace:
    """The first steps start the compiler. Sized by them, a whole stint would be several times too small."""
    measure_pace(step_seconds, spec, lanes)
    shared_pool().wait()
    return measure_pace(step_seconds, spec, lanes)


class _Attended(Learner):
    """Another learner, with its steps timed and the state before some of them put on disk."""

    def __init__(self, learner: Learner, shelved_steps: set[int], folder: Path) -> None:
        self._learner, self._shelved_steps, self._folder = learner, shelved_steps, folder
        self.start, self.compress = learner.start, learner.compress  # type: ignore[method-assign]
        self.checkpoints: dict[int, State] = {}
        self.seconds: list[float] = []

    def step(self, task: Task, state: State, step: int) -> StepHashes:
        if step in self._shelved_steps:
            try:
                self.checkpoints[step] = shelve_state(state, self._folder)
            except OSError as error:
                log.warning("no checkpoint of step %d, so the opening may be slow: %s", step, error)
        began = time.monotonic()
        hashes = self._learner.step(task, state, step)
        self.seconds.append(time.monotonic() - began)
        return hashes


class Rig:
    def __init__(self, spec: Spec, fetch: Fetch, hardware: Hardware, folder: Path) -> None:
        self._spec, self._hardware, self._folder, self._saved = spec, hardware, folder, folder / "model"
        log.info("testing that this machine computes the right bits")
        self.workshop = Workshop(spec, fetch, proven_engine(spec, hardware.device, hardware.max_vram_bytes))
        self.lanes = len(hardware.devices)
        self.storage = self._storage()
        self._restore()
        self._pace = None if hardware.size or spec.work.max_size <= self.lanes else self._measure()
        self._step_seconds: list[float] = []
        self.size = self._pace.size(spec) if self._pace else hardware.size or spec.work.max_size
        log.info("using %s, which can take jobs of size %d", self.workshop.engine.backend, self.size)

    def _storage(self) -> Storage:
        parameters, state = parameter_count(self.workshop.config), state_bytes(self.workshop.config)
        if self._hardware.max_checkpoint_bytes:
            return memory_storage(self._spec, state, self._hardware.max_checkpoint_bytes)
        free = psutil.virtual_memory().available, shutil.disk_usage(self._folder).free
        chosen = storage(self._spec, parameters, state, *free)
        if chosen.on_disk:
            gigabytes = chosen.on_disk * state / 1e9
            log.info("memory is short, so each job writes %.1f GB of checkpoints to %s", gigabytes, self._folder)
        return chosen

    def _measure(self) -> Pace:
        engine = self.workshop.engine
        weights = self.workshop.weights(self.workshop.held[0] if self.workshop.held else self._spec.first_model)
        state = fresh_state(engine.config, weights, engine.device)
        step_seconds = partial(trial_step_seconds, engine, self._spec.work, state, self.lanes)
        log.info("timing this machine; the first time, compiling can take a few minutes")
        return compiled_pace(step_seconds, self._spec, self.lanes)

    def train(
        self, task: Task, carried: Carried | None, learner: Learner, watch: Callable[[int, Step], None]
    ) -> Finished:
        steps = sorted(checkpoint_steps(task.spec.work.steps, state_bytes=1, memory_bytes=self.storage.checkpoints))
        in_memory = self.storage.in_memory
        attended = _Attended(learner, set(steps[in_memory:]), self._folder)
        self._step_seconds = attended.seconds
        finished = train(task, carried, attended, steps[:in_memory], watch)
        finished.learner = learner
        finished.checkpoints |= attended.checkpoints
        if (after := finished.after) and self.storage.carries_on_disk:
            try:
                state, errors = shelve_state(after.state, self._folder), shelve(after.errors, self._folder)
                finished.after = replace(after, state=state, errors=errors)
            except OSError as error:
                log.warning("the stint's state stays in memory: %s", error)
        return finished

    def learn_speed(self, size: int, seconds: float) -> None:
        """From the last job, whose whole time is real or projected. The size moves when the next stint starts."""
        if self._pace and self._step_seconds:
            step_seconds = sum(self._step_seconds) / len(self._step_seconds)
            self._pace = self._pace.having_taken(size, step_seconds)
            self.size = self._pace.size(self._spec, max(0.0, seconds - step_seconds * self._spec.work.steps))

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
