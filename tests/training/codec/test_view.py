import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gradmint_engine.config import OptimiserConfig, parameter_count
from gradmint_engine.engine import Engine
from gradmint_engine.state import TensorView
from gradmint_protocol.errors import BadInput
from gradmint_protocol.recipe import Recipe
from gradmint_training.codec.update import read_update
from gradmint_training.codec.view import decode_view, encode_view, view_limit
from support.updates import CONFIG, damaged, noise, update_of

PUBLIC = noise(0, scale=0.05)
ENGINE = Engine(CONFIG, OptimiserConfig(), 8, "cpu", "never")


def changes(moves, config=CONFIG):
    return list(read_update(Recipe(), config, update_of(Recipe(), moves, config)))


def bits(view):
    return [
        (array.dtype, array.shape, array.numpy().tobytes())
        for tensor in view
        for array in (tensor.values, tensor.scales)
        if array is not None
    ]


@given(st.integers(0, 1000), st.sampled_from([0, 1e-17, 1e-3, 1e7]))
def test_a_view_of_random_bits_comes_back_and_fits_the_limit(seed, moved):
    random = np.random.default_rng(seed)

    def floats(count):
        values = np.frombuffer(random.bytes(4 * count), np.float32).copy()
        values[:6] = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-44]
        return torch.from_numpy(values)

    view = [
        TensorView(floats(len(weight)), None)
        if weight.ndim == 1
        else TensorView(torch.from_numpy(random.integers(-128, 128, weight.shape, np.int8)), floats(len(weight)))
        for weight in PUBLIC
    ]
    update = changes(noise(seed, moved))
    data = encode_view(view, PUBLIC, update)
    assert bits(decode_view(CONFIG, data, PUBLIC, update)) == bits(view)
    assert len(data) <= view_limit(CONFIG)


@pytest.mark.parametrize(
    ("moved", "update_moves", "most_bits"), [(0, 1e-3, 0.13), (1e-3, -1e-3, 2.1), (4e-3, 0, 4.0), (4e-3, 6e-3, 3.2)]
)
def test_a_view_is_small_near_the_public_model_and_smaller_along_the_update(moved, update_moves, most_bits):
    config = dataclasses.replace(CONFIG, vocabulary=2100, width=512, tied=True)
    public = noise(0, 0.05, config)
    view = [ENGINE.view(weight + change) for weight, change in zip(public, noise(1, moved, config), strict=True)]
    update = changes(noise(1, update_moves, config), config)
    data = encode_view(view, public, update)
    assert bits(decode_view(config, data, public, update)) == bits(view)
    assert len(data) * 8 < most_bits * parameter_count(config)


VIEW = [ENGINE.view(weight + change) for weight, change in zip(PUBLIC, noise(1), strict=True)]
UPDATE = changes(noise(1))


@settings(max_examples=200)
@given(damaged(encode_view(VIEW, PUBLIC, UPDATE)))
def test_a_damaged_view_is_refused_or_has_the_models_shape(data):
    try:
        view = decode_view(CONFIG, data, PUBLIC, UPDATE)
    except BadInput:
        return
    assert [each[:2] for each in bits(view)] == [each[:2] for each in bits(VIEW)]
