"""Turns a run's spec and a job's description into the tensors and numbers that the engine takes."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradmint_engine.ambient import fit_threads
from gradmint_engine.config import ARITHMETIC_VERSION, ModelConfig, OptimiserConfig, Rates, check_bounds, parts
from gradmint_engine.engine import Engine
from gradmint_engine.lanes import Lanes
from gradmint_engine.weights import initial_weights
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH, Hash, derive
from gradmint_protocol.messages import Job
from gradmint_protocol.records import Fetch
from gradmint_protocol.shards import check_corpus_size, sequence_starts
from gradmint_protocol.spec import Spec
from gradmint_training.corpus.reader import Corpus
from gradmint_training.snapshot import decode_snapshot, model_hash, snapshot_bytes
from gradmint_training.trace import Trace, trace_limit


def model_config(spec: Spec) -> ModelConfig:
    if spec.arithmetic != ARITHMETIC_VERSION:
        raise BadInput(
            f"the run uses arithmetic version {spec.arithmetic} and this release has {ARITHMETIC_VERSION}; "
            "install the release that the run names"
        )
    config = ModelConfig(**spec.model.model_dump())
    check_bounds(config, spec.work.sequence_length, spec.work.rows)
    return config


def optimiser_config(spec: Spec) -> OptimiserConfig:
    recipe = spec.recipe
    return OptimiserConfig(recipe.muon_momentum, recipe.adam_beta1, recipe.adam_beta2, recipe.weight_decay)


def _fit_threads(spec: Spec) -> None:
    fit_threads(spec.model.width * max(spec.model.hidden, spec.work.rows * spec.work.sequence_length))


def make_engine(spec: Spec, device: str = "auto", **options: Any) -> Engine:
    _fit_threads(spec)
    return Engine(model_config(spec), optimiser_config(spec), spec.work.sequence_length, device, **options)


def proven_engine(spec: Spec, device: str, max_vram_bytes: int | None = None) -> Engine:
    """An engine that has shown the right bits on this machine. `device` may name several, with commas."""
    _fit_threads(spec)
    shapes = model_config(spec), optimiser_config(spec), spec.work.sequence_length
    devices, limit = [name.strip() for name in device.split(",")], max_vram_bytes
    engine = Lanes(*shapes, devices, memory_limit=limit) if devices[1:] else Engine(*shapes, device, memory_limit=limit)
    engine.prove(spec.work.rows)
    return engine


class Workshop:
    """One run on one device. Holds the corpus reader and the last model used. Not for sharing between threads."""

    def __init__(self, spec: Spec, fetch: Fetch, engine: Engine) -> None:
        self.spec, self.fetch, self.engine = spec, fetch, engine
        self.config = engine.config
        self.parts = parts(self.config)
        self.held: tuple[Hash, list[Tensor]] | None = None

    @cached_property
    def corpus(self) -> Corpus:
        corpus = Corpus(self.spec.corpus, self.fetch)
        check_corpus_size(self.spec.work, corpus.manifest.training_tokens, corpus.manifest.held_out_tokens)
        return corpus

    def weights(self, model: Hash) -> list[Tensor]:
        """On the CPU, and not to be changed."""
        if self.held is None or self.held[0] != model:
            is_drawn = model == self.spec.first_model and not self.spec.imported
            snapshot = None if is_drawn else self.fetch(model, snapshot_bytes(self.config))
            self.held = None  # frees the old model, but not before the new one is sure to come
            self.held = model, self._drawn_weights() if snapshot is None else decode_snapshot(self.config, snapshot)
        return self.held[1]

    def _drawn_weights(self) -> list[Tensor]:
        weights = initial_weights(self.config, self.spec.seed)
        if model_hash(weights) != self.spec.first_model:
            raise BadInput("the run's first model is not the one that its seed gives")
        return weights

    def trace(self, address: Hash) -> Trace | None:
        """None if the miner's bytes are no trace. A failure to fetch them is raised, since it proves nothing."""
        if address == ZERO_HASH:  # nobody is asked to store it, so waiting for it would put the verdict off for ever
            return None
        return Trace.decode(self.fetch(address, trace_limit(self.spec.work.steps)))

    def held_out_loss(self, weights: list[Tensor]) -> float:
        """Exact, like everything else, over sequences spread evenly through the held-out text."""
        work, tokens = self.spec.work, self.corpus.manifest.held_out_tokens
        count = min(work.held_out_rows, (tokens - 1) // work.sequence_length)
        starts = range(0, (tokens - 1) // count * count, (tokens - 1) // count)
        rows = torch.from_numpy(np.stack([self.corpus.held_out(start, work.sequence_length + 1) for start in starts]))
        view, total = [self.engine.view(weight) for weight in weights], 0.0
        for batch in rows.split(work.rows):
            total += self.engine.loss(view, batch) * len(batch)
        return total / count


class Task:
    """One job's inputs."""

    def __init__(self, workshop: Workshop, job: Job) -> None:
        self.workshop, self.job = workshop, job
        self.spec, self.engine, self.parts = workshop.spec, workshop.engine, workshop.parts
        self.public = workshop.weights(job.model)

    @cached_property
    def _starts(self) -> np.ndarray:
        starts = sequence_starts(self.spec, self.job.seat, self.workshop.corpus.manifest.training_tokens)
        return np.array(starts).reshape(self.spec.work.steps, -1)

    def chunks(self) -> list[int]:
        """The corpus's chunks that the job reads, in the order that it first does."""
        ends = self._starts.reshape(-1, 1) + np.array([0, self.spec.work.sequence_length])
        return list(dict.fromkeys((ends // self.workshop.corpus.manifest.chunk_tokens).reshape(-1).tolist()))

    def batches(self, step: int) -> Tensor:
        """[size, rows, sequence_length + 1]"""
        work = self.spec.work
        rows = np.stack(
            [self.workshop.corpus.read(int(start), work.sequence_length + 1) for start in self._starts[step]]
        )
        return torch.from_numpy(rows).view(self.job.seat.size, work.rows, -1)

    def seed(self, step: int) -> int:
        return int.from_bytes(derive("rounding", self.spec.seed, self.job.seat.shard, step)[:8]) >> 1

    def rates(self, step: int) -> Rates:
        job, work = self.job, self.spec.work
        muon, adam = self.spec.recipe.rates(job.progress * work.steps + step, work.rounds * work.steps)
        return Rates(muon, adam, age=(job.round - job.seat.first_round) * work.steps + step + 1)
