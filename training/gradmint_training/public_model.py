"""Moves the public model on: validators make each round's, and everyone else follows."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from gradmint_protocol.book import SUMMARY_LIMIT_BYTES, Summary
from gradmint_protocol.errors import CheckFailed, Unreachable
from gradmint_protocol.hashing import ZERO_HASH, Hash
from gradmint_protocol.messages import Commitment
from gradmint_protocol.records import Digest, MiningKey, Record
from gradmint_protocol.reports import Merge
from gradmint_training.codec.update import update_limit
from gradmint_training.merge import Contribution, Merged, apply_merge, merge, merge_limit, outer_limit
from gradmint_training.snapshot import encode_snapshot, model_hash, snapshot_bytes
from gradmint_training.task import Workshop


class Update(Record):
    miner: MiningKey
    size: int
    blob: Digest


class MergeInputs(Record):
    model: Digest
    outer: Digest
    updates: tuple[Update, ...]


def updates_of(commitments: Sequence[Commitment]) -> tuple[Update, ...]:
    return tuple(Update(miner=each.miner, size=each.job.seat.size, blob=each.update) for each in commitments)


def contributions(workshop: Workshop, inputs: MergeInputs) -> list[Contribution]:
    limit = update_limit(workshop.spec.recipe, workshop.config)
    return [Contribution(update.size, partial(workshop.fetch, update.blob, limit)) for update in inputs.updates]


def outer_state(workshop: Workshop, inputs: MergeInputs) -> bytes | None:
    return None if inputs.outer == ZERO_HASH else workshop.fetch(inputs.outer, outer_limit(workshop.config))


def next_model(workshop: Workshop, inputs: MergeInputs, store: Callable[[bytes], Hash]) -> Merge:
    spec, outer, updates = workshop.spec, outer_state(workshop, inputs), contributions(workshop, inputs)
    merged = merge(spec.recipe, workshop.config, outer, updates)
    return publish_merge(workshop, inputs, merged, store)


def publish_merge(workshop: Workshop, inputs: MergeInputs, merged: Merged, store: Callable[[bytes], Hash]) -> Merge:
    """Applies a merge, stores its blobs and scores the new model."""
    config, weights = workshop.config, workshop.weights(inputs.model)
    result = Merge(model=inputs.model, outer=inputs.outer, eval_loss=None)
    if merged.download and merged.outer:
        weights = apply_merge(config, weights, merged.download)
        result = Merge(
            model=store(encode_snapshot(weights)),
            outer=store(merged.outer),
            download=store(merged.download),
            download_bytes=len(merged.download),
            eval_loss=None,
        )
        workshop.held = result.model, weights
    loss = workshop.held_out_loss(weights)
    odd = tuple(inputs.updates[index].miner for index in sorted(merged.odd))
    return result.but(odd=odd, eval_loss=loss if math.isfinite(loss) else None)


def apply_round(workshop: Workshop, weights: list[Tensor], summary: Summary) -> list[Tensor]:
    """The weights after a settled round, checked against its hash."""
    if summary.download != ZERO_HASH:
        weights = apply_merge(workshop.config, weights, workshop.fetch(summary.download, merge_limit(workshop.config)))
    if model_hash(weights) != summary.model:
        raise CheckFailed(f"round {summary.round}'s merge does not lead to the model that it names")
    return weights


def catch_up(workshop: Workshop, latest: Summary) -> int:
    """Brings the workshop's model to that of `latest` the cheaper way, and returns the bytes that this took."""
    snapshot = snapshot_bytes(workshop.config)
    if workshop.held and workshop.held[0] == latest.model:
        return 0
    base, missed = _missed_merges(workshop, latest, snapshot)
    if base is None:
        try:
            workshop.weights(latest.model)
        except Unreachable:  # old snapshots are pruned, and merges never are
            base, missed = _missed_merges(workshop, latest, math.inf)
        else:
            return snapshot
    spent = snapshot if workshop.spec.imported and not (workshop.held and workshop.held[0] == base) else 0
    weights = workshop.weights(base or workshop.spec.first_model)
    for summary in missed:
        weights = apply_round(workshop, weights, summary)
        workshop.held = summary.model, weights
    return spent + sum(summary.download_bytes for summary in missed)


def _missed_merges(workshop: Workshop, latest: Summary, budget_bytes: float) -> tuple[Hash | None, list[Summary]]:
    """A model at hand and the merges from it to `latest`, or None if they cost more than the budget."""
    spec, held = workshop.spec, workshop.held and workshop.held[0]
    summary, missed = latest, list[Summary]()
    while summary.model not in (held, spec.first_model):
        budget_bytes -= summary.download_bytes + SUMMARY_LIMIT_BYTES // 4
        if budget_bytes < 0:
            return None, []
        if summary.download != ZERO_HASH:
            missed.append(summary)
        summary = Summary.load(workshop.fetch, summary.previous, SUMMARY_LIMIT_BYTES)
    if missed and summary.model != held and spec.imported and budget_bytes < math.inf:
        return None, []
    return summary.model, missed[::-1]
