import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gradmint_engine.config import parameter_count, parts
from gradmint_protocol.errors import BadInput
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec import wire
from gradmint_training.codec.blocks import blocks
from gradmint_training.codec.entropy import encode_levels
from gradmint_training.codec.update import compress_part, pack_update, read_update, unpack_update, update_limit
from support.updates import CONFIG, damaged, noise, update_of

RECIPE = Recipe()
UPDATE = update_of(RECIPE, noise(0))
GAIN, MATRIX = 1, 3  # indices of parts


def received(recipe, update, config=CONFIG):
    return [
        change.entries.dense(change.block.count).astype(np.float32) * np.float32(change.step)
        for change in read_update(recipe, config, update)
    ]


def with_piece(index, piece):
    pieces = unpack_update(CONFIG, UPDATE)
    pieces[index] = piece
    return pack_update(pieces)


@pytest.mark.parametrize("index", [GAIN, MATRIX])
def test_what_is_sent_and_the_error_add_up_to_what_was_owed(index):
    start, end, error = (noise(seed)[index] for seed in range(3))
    piece, new_error = compress_part(RECIPE, start, end, error)
    sent = torch.from_numpy(received(RECIPE, with_piece(index, piece))[index]).view(start.shape)
    owed = (end - start) + error * RECIPE.error_decay
    assert torch.equal(new_error, owed - sent)
    assert new_error.norm() < (0.2 if index == GAIN else 0.6) * owed.norm()
    assert torch.equal(error, noise(2)[index])


def test_no_error_is_the_same_as_zeros():
    start, end = noise(0)[MATRIX], noise(1)[MATRIX]
    (first, one), (second, other) = (compress_part(RECIPE, start, end, error) for error in (None, start * 0))
    assert first == second and one.numpy().tobytes() == other.numpy().tobytes()


def test_ties_go_to_the_first_columns():
    change = torch.ones(64, 64)
    change[:, ::2], change[:, -1] = -1, 1.5
    sent = received(RECIPE, with_piece(MATRIX, compress_part(RECIPE, change * 0, change, None)[0]))[MATRIX]
    assert all(np.flatnonzero(row).tolist() == [*range(15), 63] for row in sent.reshape(64, 64))


def test_fast_rows_do_not_crowd_out_slow_ones():
    changes = noise(0)
    changes[-1][24:] *= 20
    head = received(RECIPE, update_of(RECIPE, changes))[-1].reshape(96, 64)
    assert (np.count_nonzero(head, axis=1) == 16).all()


FINITE = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, -0.0, 2.0**-149, 2.0**-60])


@settings(max_examples=100)
@given(arrays(np.float32, (3, 64, 64), elements=FINITE), st.sampled_from([0.0, 1e-42, 0.5, 1.0]))
def test_any_finite_input_gives_one_valid_update_even_if_denormals_are_flushed(tensors, decay):
    recipe, tensors = Recipe(error_decay=decay), torch.from_numpy(tensors)
    piece, error = compress_part(recipe, *tensors)
    torch.set_flush_denormal(True)
    try:
        flushed_piece, flushed_error = compress_part(recipe, *tensors)
    finally:
        torch.set_flush_denormal(False)
    assert piece == flushed_piece and error.numpy().tobytes() == flushed_error.numpy().tobytes()
    assert error.isfinite().all() and np.isfinite(received(recipe, with_piece(MATRIX, piece))[MATRIX]).all()


def test_strided_tensors_give_the_same_bytes():
    start, end = noise(0)[MATRIX].T, noise(1)[MATRIX].T
    packed = start.contiguous(), end.contiguous()
    assert compress_part(RECIPE, start, end, None)[0] == compress_part(RECIPE, *packed, None)[0]


@pytest.mark.parametrize("end", [torch.full((4, 4), torch.nan), torch.zeros(4, 5), torch.zeros(4, 4).double()])
def test_an_unusable_state_is_refused(end):
    with pytest.raises(BadInput):
        compress_part(RECIPE, torch.zeros(4, 4), end, None)


@pytest.mark.parametrize("density", [0.001, 0.04, 0.25, 0.5, 0.9, 1])
def test_honest_updates_fit_their_limit(density):
    recipe = Recipe(density=density)
    changes = [(change.movedim(0, -1) * 0.7 ** (torch.arange(len(change)) % 15)).movedim(-1, 0) for change in noise(0)]
    assert len(update_of(recipe, changes)) <= update_limit(recipe, CONFIG)


def test_parts_of_several_blocks_arrive_in_place_within_the_traffic_target():
    config = dataclasses.replace(CONFIG, vocabulary=2100, width=512, hidden=1100, tied=True)
    assert len(blocks(config)) > len(parts(config)) > 8
    changes = noise(0, config=config)
    update = update_of(RECIPE, changes, config)
    sent = np.concatenate(received(RECIPE, update, config))
    assert (sent * torch.cat([change.flatten() for change in changes]).numpy() >= 0).all()
    assert np.count_nonzero(sent) >= len(sent) / 4
    assert len(update) * 8 <= 1.1 * parameter_count(config)


@pytest.mark.parametrize(("grade", "in_first_row"), [(1, 17), (-1, 1), (15, 1)])
def test_a_row_outside_the_recipe_is_refused(grade, in_first_row):
    signs = (np.arange(64 * 64) < in_first_row).astype(np.int8)
    piece = wire.scale(1.0) + encode_levels(np.full(64, grade, np.int8)) + encode_levels(signs)
    with pytest.raises(BadInput):
        received(RECIPE, with_piece(MATRIX, piece))


@settings(max_examples=300)
@given(damaged(UPDATE))
def test_a_damaged_update_is_refused_or_finite(update):
    try:
        sent = received(RECIPE, update)
    except BadInput:
        return
    assert all(np.isfinite(block).all() for block in sent)
