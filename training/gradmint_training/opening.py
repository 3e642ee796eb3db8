"""What a spot check asks a miner to show, and how that travels.

An opening is the drawn step's view, seven lists of part hashes, and the tensors of each drawn item.
"""

import math
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor

from gradmint_engine.config import ModelConfig, Part, parameter_count, parts, tensor_specs
from gradmint_engine.state import TensorState, TensorView
from gradmint_protocol.draws import drawn_step, drawn_within
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH, Hash
from gradmint_protocol.messages import Job
from gradmint_protocol.spec import Spec
from gradmint_training.codec import wire
from gradmint_training.codec.blocks import flat
from gradmint_training.codec.entropy import decode_floats, encode_floats, floats_limit
from gradmint_training.codec.update import read_update
from gradmint_training.codec.view import decode_view, encode_view, view_limit
from gradmint_training.job import Finished, State
from gradmint_training.task import Task

HEADER = b"GMS\x01"
HASH_BYTES = 32


class Place(Enum):
    STEP = "the state before the drawn step"
    START = "the state that the job before ended with"
    END = "the last state, and the error that the job before left"


@dataclass(frozen=True)
class Item:
    """`arrays` tensors, each of one part's shape. A stint's first job starts from zeros, which needn't be sent."""

    place: Place
    index: int
    part: Part
    shape: tuple[int, ...]
    arrays: int
    has_variance: bool

    @property
    def bytes(self) -> int:
        """Before coding."""
        return 4 * self.arrays * math.prod(self.shape)

    def decode(self, frame: memoryview) -> list[Tensor]:
        reader = wire.Reader(frame, "opening")
        arrays = [decode_floats(reader, math.prod(self.shape)) for _ in range(self.arrays)]
        reader.finish()
        return [torch.from_numpy(array).view(self.shape) for array in arrays]

    def state(self, tensors: list[Tensor]) -> TensorState:
        return TensorState(tensors[0], tensors[1], tensors[2] if self.has_variance else None)


class Lists(NamedTuple):
    start: list[bytes]
    before: list[bytes]
    after: list[bytes]
    last: list[bytes]
    errors: list[bytes]
    carried: list[bytes]
    carried_errors: list[bytes]


@dataclass(frozen=True)
class Opened:
    view: list[TensorView]
    lists: Lists
    items: list[tuple[Item, list[Tensor]]]


def drawn_items(spec: Spec, config: ModelConfig, job: Job, draw: Hash) -> list[Item]:
    carries, specs, items = job.seat.previous != ZERO_HASH, tensor_specs(config), []
    for index, part in enumerate(parts(config)):
        tensor = specs[part.tensor]
        adam, shape = tensor.optimiser == "adam", (part.stop - part.start, *tensor.shape[1:])
        arrays = {Place.STEP: 2 + adam, Place.START: (2 + adam) * carries, Place.END: 2 + adam + carries}
        items += [Item(place, index, part, shape, count, adam) for place, count in arrays.items()]
    budget = int(spec.work.opening_bits * parameter_count(config) / 8)
    return [items[index] for index in drawn_within(draw, [item.bytes for item in items], budget)]


def opening_limit(spec: Spec, config: ModelConfig, job: Job, draw: Hash) -> int:
    lists = [HASH_BYTES * len(parts(config))] * len(Lists._fields)
    items = (item.arrays * floats_limit(math.prod(item.shape)) for item in drawn_items(spec, config, job, draw))
    return wire.packed_limit([view_limit(config), *lists, *items])


def _arrays(state: State, part: Part) -> list[Tensor]:
    rows = state[part.tensor].rows(part)
    return [tensor for tensor in (rows.weight, rows.momentum, rows.variance) if tensor is not None]


def open_job(finished: Finished, draw: Hash) -> bytes:
    task, before, after, hashes = finished.task, finished.before, finished.after, finished.state_hashes
    if after is None or finished.update is None:
        raise BadInput("a job that diverged has no opening")
    step = drawn_step(draw, task.spec.work.steps)
    state = finished.state_before(step)
    carried = (before.state_hashes, before.error_hashes) if before else ([], [])
    lists = Lists(hashes[0], hashes[step], hashes[step + 1], hashes[-1], after.error_hashes, *carried)

    def tensors(item: Item) -> list[Tensor]:
        if item.place is Place.STEP:
            return _arrays(state, item.part)
        if item.place is Place.START:
            return _arrays(before.state, item.part) if before else []
        return _arrays(after.state, item.part) + ([before.errors[item.index]] if before else [])

    spec, config = task.spec, task.workshop.config
    changes = read_update(spec.recipe, config, finished.update)
    view = encode_view(finished.learner.view(task, state, step), task.public, changes)
    items = [
        b"".join(encode_floats(flat(tensor)) for tensor in tensors(item))
        for item in drawn_items(spec, config, task.job, draw)
    ]
    return wire.pack(HEADER, [view, *map(b"".join, lists), *items])


def read_opening(task: Task, draw: Hash, data: bytes, update: bytes) -> Opened:
    spec, config, count = task.spec, task.workshop.config, len(Lists._fields)
    items = drawn_items(spec, config, task.job, draw)
    view, *frames = wire.unpack(HEADER, data, 1 + count + len(items), "opening")
    lists = [
        [bytes(frame[at : at + HASH_BYTES]) for at in range(0, len(frame), HASH_BYTES)] for frame in frames[:count]
    ]
    opened = [(item, item.decode(frame)) for item, frame in zip(items, frames[count:], strict=True)]
    changes = read_update(spec.recipe, config, update)
    return Opened(decode_view(config, bytes(view), task.public, changes), Lists(*lists), opened)
