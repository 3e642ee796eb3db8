import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gradmint_engine.config import parameter_count
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.hashing import digest
from gradmint_protocol.recipe import Recipe
from gradmint_training import pooling
from gradmint_training.codec.update import read_update
from gradmint_training.merge import Contribution, Merged, apply_merge, merge, merge_limit, outer_limit
from support.updates import CONFIG, contributions, damaged, noise, update_of

RECIPE = Recipe(density=0.25, outer_rate=1, outer_momentum=0.5)
SIGNAL, ZEROS = noise(0), noise(0, scale=0)
MATRIX = 3


def honest(seed, signal=0.7, factor=1.0):
    return update_of(
        RECIPE, [(signal * shared + own) * factor for shared, own in zip(SIGNAL, noise(seed), strict=True)]
    )


HONEST = [honest(seed) for seed in range(1, 9)]


def merged(updates, sizes=None, outer=None, recipe=RECIPE):
    return merge(recipe, CONFIG, outer, contributions(updates, sizes))


def joined(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def move(result):
    return joined(apply_merge(CONFIG, ZEROS, result.download))


def sent(update):
    changes = read_update(RECIPE, CONFIG, update)
    return joined(torch.from_numpy(each.entries.dense(each.block.count)).float() * each.step for each in changes)


def pooled(updates, sizes=None):
    surveys = [pooling.survey(RECIPE, CONFIG, update) for update in contributions(updates, sizes)]
    limits = pooling.bounds(surveys)
    return surveys, limits, pooling.partial_sum(RECIPE, CONFIG, limits, surveys)


def shares(updates, sizes=None):
    """What each update adds to one matrix's mean."""
    surveys, limits, _ = pooled(updates, sizes)
    sums = (pooling.partial_sum(RECIPE, CONFIG, limits, [each]).blocks[MATRIX] for each in surveys)
    return [summed.reshape(64, 64) * float(limits.units[MATRIX]) for summed in sums]


@pytest.mark.parametrize("threads", [1, 2])
def test_stored_vector(threads):
    """Other bytes here mean that validators would disagree: give the formats a new version."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        second = merged(HONEST[3:], outer=merged(HONEST[:3], [1, 2, 3]).outer)
    finally:
        torch.set_num_threads(before)
    weights = joined(apply_merge(CONFIG, SIGNAL, second.download)).numpy().astype("<f4").tobytes()
    assert (
        digest(b"".join([*HONEST, second.download, second.outer, weights])).hex()[:32]
        == "27fdb54ce33de9e76c4a9a80b31b3ae6"
    )


@settings(max_examples=8)
@given(st.permutations(range(8)), st.integers(0, 8))
def test_neither_order_nor_grouping_changes_a_bit(order, cut):
    sizes = [1, 5, 2, 64, 7, 30, 30, 3]
    assert merged([HONEST[i] for i in order], [sizes[i] for i in order]) == merged(HONEST, sizes)
    surveys, limits, whole = pooled(HONEST, sizes)
    groups = [[surveys[i] for i in group] for group in (order[:cut], order[cut:])]
    combined = pooling.combine(pooling.partial_sum(RECIPE, CONFIG, limits, group) for group in groups)
    assert all(map(np.array_equal, combined.blocks, whole.blocks))


def test_downloads_add_up_to_the_outer_optimisers_path():
    outer, velocity, expected, travelled = None, 0, 0, 0
    for update in HONEST:
        result = merged([update], outer=outer)
        velocity = 0.5 * velocity + sent(update)
        expected, travelled = expected + sent(update) + 0.5 * velocity, travelled + move(result)
        outer = result.outer
    # One round's rounding is left, however many rounds there were.
    assert (travelled - expected).norm() < 0.33 * move(result).norm() < 0.1 * expected.norm()


def test_weight_follows_size():
    small, large = shares(HONEST[:2], [1, 3])
    assert np.linalg.norm(large) / np.linalg.norm(small) == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("shape", ["loud", "one weight", "one direction"])
def test_one_sender_does_no_more_than_an_honest_one(shape):
    changes = noise(99, scale=1e3)
    if shape == "one weight":
        changes[MATRIX].view(-1)[1:] = 0
    elif shape == "one direction":
        changes[MATRIX] = torch.outer(changes[MATRIX][0].sign(), changes[MATRIX][1])
    *others, poison = shares([*HONEST[:7], update_of(RECIPE, changes)])
    for measure in (lambda x: np.abs(x).max(), np.linalg.norm, lambda x: np.linalg.norm(x, 2)):
        assert 0 < measure(poison) <= 1.1 * max(map(measure, others))


@pytest.mark.parametrize("count", [2, 3, 7])
def test_a_flipped_sign_is_odd_and_leaves_no_trace(count):
    result = merged([honest(99, factor=-1), *HONEST[:count]])
    clean = merged(HONEST[:count])
    assert result == Merged(clean.download, clean.outer, frozenset({0}))


def test_of_two_that_disagree_neither_is_odd():
    assert not merged([HONEST[0], honest(99, factor=-1)], [1, 9]).odd


@pytest.mark.parametrize("sizes", [[1], [1, 1], [1, 1, 1], [1, 1, 4096], [1] * 12])
@pytest.mark.parametrize("signal", [0, 0.3, 10])
def test_honest_miners_are_not_odd_even_with_nothing_in_common(sizes, signal):
    assert not merged([honest(seed + 1, signal) for seed in range(len(sizes))], sizes).odd


def test_updates_that_do_not_decode_are_odd():
    denser = update_of(Recipe(density=0.5), SIGNAL)
    result = merged([b"", HONEST[0], HONEST[1][:-1], denser])
    assert result.odd == {0, 2, 3} and result.download == merged(HONEST[:1]).download


@pytest.mark.parametrize("updates", [[], [b"junk"]])
def test_with_nothing_to_merge_the_outer_state_stays(updates):
    assert merged(updates, outer=b"as it was") == Merged(None, b"as it was", frozenset(range(len(updates))))


def test_an_update_that_cannot_be_fetched_gets_no_verdict():
    def load():
        raise Unreachable("gone")

    with pytest.raises(Unreachable):
        merge(RECIPE, CONFIG, None, [Contribution(1, load)])


@pytest.mark.parametrize("count", [1, 2, 32])
def test_the_download_does_not_grow_with_the_miners(count):
    result = merged([honest(seed + 1) for seed in range(count)])
    assert len(result.download) * 8 <= 2.2 * parameter_count(CONFIG)
    assert len(result.download) <= merge_limit(CONFIG) and len(result.outer) <= outer_limit(CONFIG)


def test_memory_does_not_grow_with_the_miners():
    def peak(count):
        updates = [Contribution(1, lambda i=i: bytes(bytearray(HONEST[i % 8]))) for i in range(count)]
        tracemalloc.start()
        merge(RECIPE, CONFIG, None, updates)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(40) - peak(4) < 36 * len(HONEST[0]) / 4


@pytest.mark.parametrize("scale", [0, 1e-40, 1e-18, 1e-12, 1e30])
def test_extreme_updates_give_the_same_finite_weights_even_if_denormals_are_flushed(scale):
    recipe = Recipe(density=0.25, outer_rate=2, outer_momentum=0.99)

    def weights_after_three_rounds():
        outer, weights = None, start
        for _ in range(3):
            result = merged(updates, outer=outer, recipe=recipe)
            outer, weights = result.outer, apply_merge(CONFIG, weights, result.download)
            assert len(result.download) <= merge_limit(CONFIG)
        assert joined(weights).abs().max() <= 256
        return outer, joined(weights).numpy().tobytes()

    start, updates = noise(0, scale), [update_of(recipe, noise(seed, scale)) for seed in range(3)]
    plain = weights_after_three_rounds()
    torch.set_flush_denormal(True)
    try:
        assert weights_after_three_rounds() == plain
    finally:
        torch.set_flush_denormal(False)


FIRST = merged(HONEST[:2])


def test_applying_a_merge_leaves_the_old_weights_alone():
    weights = noise(0)
    assert not torch.equal(joined(apply_merge(CONFIG, weights, FIRST.download)), joined(SIGNAL))
    assert torch.equal(joined(weights), joined(SIGNAL))


@settings(max_examples=200)
@given(damaged(FIRST.download))
def test_a_damaged_download_is_refused_or_finite(download):
    try:
        weights = apply_merge(CONFIG, SIGNAL, download)
    except BadInput:
        return
    assert joined(weights).isfinite().all()


@given(damaged(FIRST.outer), damaged(HONEST[2]))
def test_a_damaged_outer_state_is_refused_and_a_damaged_update_does_no_harm(outer, update):
    assert move(merged([*HONEST[:2], update])).norm() < 1.5 * move(FIRST).norm()
    try:
        result = merged(HONEST[:1], outer=outer)
    except BadInput:
        return
    assert move(result).isfinite().all()
