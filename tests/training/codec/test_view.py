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
from gradmint_training.codec.view import decode_view, encode_view, view_limit
from support.updates import CONFIG, damaged, noise

PUBLIC = noise(0, scale=0.05)
ENGINE = Engine(CONFIG, OptimiserConfig(), 8, "cpu", "never")


def bits(view):
    return [
        (array.dtype, array.shape, array.numpy().tobytes())
        for tensor in view
        for array in (tensor.values, tensor.scales)
        if array is not None
    ]


@given(st.integers(0, 1000))
def test_a_view_of_random_bits_comes_back_and_fits_the_limit(seed):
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
    data = encode_view(view, PUBLIC)
    assert bits(decode_view(data, PUBLIC)) == bits(view)
    assert len(data) <= view_limit(CONFIG)


@pytest.mark.parametrize(("moved", "most_bits"), [(0, 0.13), (1e-3, 2.1)])
def test_a_view_near_the_public_model_is_small(moved, most_bits):
    config = dataclasses.replace(CONFIG, vocabulary=2100, width=512, tied=True)
    public = noise(0, 0.05, config)
    view = [ENGINE.view(weight + change) for weight, change in zip(public, noise(1, moved, config), strict=True)]
    data = encode_view(view, public)
    assert bits(decode_view(data, public)) == bits(view)
    assert len(data) * 8 < most_bits * parameter_count(config)


VIEW = [ENGINE.view(weight + change) for weight, change in zip(PUBLIC, noise(1), strict=True)]


@settings(max_examples=200)
@given(damaged(encode_view(VIEW, PUBLIC)))
def test_a_damaged_view_is_refused_or_has_the_models_shape(data):
    try:
        view = decode_view(data, PUBLIC)
    except BadInput:
        return
    assert [each[:2] for each in bits(view)] == [each[:2] for each in bits(VIEW)]
