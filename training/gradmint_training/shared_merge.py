"""A large round's merge as passes over slices of its updates, for many workers. The bits are those of one worker.

Passes hand their results on as scratch blobs, so each task is small and can be done anywhere, or twice.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gradmint_protocol.hashing import Hash
from gradmint_protocol.records import Digest, Record
from gradmint_protocol.reports import Merge
from gradmint_training import pooling
from gradmint_training.codec.blocks import blocks
from gradmint_training.merge import Merged, step_model
from gradmint_training.public_model import MergeInputs, contributions, outer_state, publish_merge
from gradmint_training.task import Workshop

HEADER = b"GMX\x01"
MEASURES = 3
Store = Callable[[bytes], Hash]


class Progress(Record):
    """Slice i holds every `slices`-th update from the i-th. `left_out` are updates found to be odd."""

    inputs: Digest
    slices: int
    surveys: tuple[Digest, ...] = ()
    left_out: tuple[int, ...] = ()
    sums: tuple[Digest, ...] = ()


def scratch_inputs(inputs: MergeInputs) -> bytes:
    return HEADER + inputs.encode()


class Passes:
    def __init__(self, workshop: Workshop, progress: Progress, store: Store) -> None:
        self._workshop, self._progress, self._store = workshop, progress, store
        self._inputs = MergeInputs.decode(workshop.fetch(progress.inputs, 1 << 28)[len(HEADER) :])
        self._updates = contributions(workshop, self._inputs)
        self._shape = workshop.spec.recipe, workshop.config
        self._counts = [block.count for block in blocks(workshop.config)]

    def _indices(self, slice: int) -> range:
        return range(slice, len(self._updates), self._progress.slices)

    def _read(self, blob: Hash, kind: str, count: int) -> NDArray:
        return np.frombuffer(self._workshop.fetch(blob, len(HEADER) + 4 * count), kind, count, len(HEADER))

    @cached_property
    def _surveys(self) -> dict[int, pooling.Survey]:
        found: dict[int, NDArray] = {}
        for slice, blob in enumerate(self._progress.surveys):
            indices = self._indices(slice)
            rows = self._read(blob, "<f4", len(indices) * MEASURES * len(self._counts))
            found.update(zip(indices, rows.reshape(len(indices), MEASURES, -1), strict=True))
        kept = sorted(found.keys() - set(self._progress.left_out))
        return {i: pooling.Survey(self._updates[i], found[i]) for i in kept if not np.isnan(found[i]).any()}

    @cached_property
    def _bounds(self) -> pooling.Bounds:
        return pooling.bounds(list(self._surveys.values()))

    def _total(self) -> pooling.Sum:
        flats = (self._read(blob, "<i4", sum(self._counts)) for blob in self._progress.sums)
        return pooling.combine(pooling.Sum(np.split(flat, np.cumsum(self._counts)[:-1])) for flat in flats)

    def _store_sum(self, total: pooling.Sum) -> Hash:
        return self._store(b"".join([HEADER, *(block.astype("<i4").tobytes() for block in total.blocks)]))

    def survey(self, slice: int) -> tuple[Hash, int]:
        """The slice's measures, NaN for an update that doesn't decode, and how many do."""
        found = [pooling.survey(*self._shape, self._updates[index]) for index in self._indices(slice)]
        rows = [each.measures if each else np.full((MEASURES, len(self._counts)), np.nan) for each in found]
        return self._store(HEADER + np.array(rows, "<f4").tobytes()), sum(each is not None for each in found)

    def add(self, slice: int) -> Hash:
        own = (self._surveys[index] for index in self._indices(slice) if index in self._surveys)
        return self._store_sum(pooling.partial_sum(*self._shape, self._bounds, own))

    def combine(self) -> Hash:
        return self._store_sum(self._total())

    def agreements(self, slice: int) -> dict[int, float]:
        total, own = self._total(), (index for index in self._indices(slice) if index in self._surveys)
        return {index: pooling.agreement(*self._shape, self._bounds, total, self._surveys[index]) for index in own}

    def finish(self) -> Merge:
        outer, odd = (
            outer_state(self._workshop, self._inputs),
            frozenset(range(len(self._updates))) - self._surveys.keys(),
        )
        merged = Merged(None, outer, odd)
        if self._surveys:
            merged = Merged(*step_model(self._workshop.spec.recipe, outer, self._bounds, self._total()), odd)
        return publish_merge(self._workshop, self._inputs, merged, self._store)
