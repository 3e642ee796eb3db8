import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gradmint_engine.config import Rates, parts, tensor_specs
from gradmint_engine.hashing import hash_state, hash_view
from gradmint_engine.state import TensorState
from support.engines import RATES, SMALL, engine_for, normal

CONFIG = replace(SMALL, width=96, hidden=200)
ENGINE, PARTS, SPECS = engine_for(CONFIG), parts(CONFIG), tensor_specs(CONFIG)
EXTREMES = [0.0, -0.0, 1e-44, -1e-38, 1e-20, 1.0, -255.0, 1e19, -3e38, math.inf, -math.inf, math.nan]


def test_adam_matches_pytorch():
    weight = torch.nn.Parameter(normal(*SPECS[0].shape).double())
    theirs = torch.optim.AdamW([weight], 0.01, (0.9, 0.95), 1e-10, 0.1)
    ours = TensorState(weight.detach().float(), torch.zeros(weight.shape), torch.zeros(weight.shape))
    for age in range(1, 21):
        weight.grad = normal(*weight.shape, seed=age).double()
        theirs.step()
        ours = ENGINE.advance(PARTS[0], ours, weight.grad.float(), Rates(0.0, 0.01, age))
    assert (ours.weight - weight).abs().max() < 1e-5


@pytest.mark.parametrize("index", [2, 3, 5, 6])
def test_muon_matches_float64(index):
    rows, columns = shape = SPECS[index].shape
    weight, momentum, gradient = (normal(*shape, seed=seed) * normal(rows, 1, seed=9).exp() for seed in range(3))
    after = ENGINE.advance(PARTS[index], TensorState(weight, momentum, None), gradient, Rates(0.5, 0.0, 1))
    assert torch.equal(after.momentum, momentum * 0.9 + gradient)
    x = (gradient + 0.9 * after.momentum).double()
    x = x / x.norm()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    found = (weight * 0.95 - after.weight) / (0.5 * math.sqrt(max(1, rows / columns)))
    assert (found - x).norm() < 0.04 * x.norm()


@pytest.mark.parametrize("magnitude", [1e-14, 1e-10, 1e-9, 1e-6, 1e5])
@pytest.mark.parametrize("rank", [1, 96])
def test_muons_step_is_never_longer_than_its_rate(magnitude, rank):
    gradient = normal(96, rank) @ normal(rank, 200, seed=1) * magnitude
    after = ENGINE.advance(PARTS[6], TensorState(0 * gradient, 0 * gradient, None), gradient, Rates(1.0, 0.0, 1))
    assert (0.6 if magnitude > 1e-10 else 0) < torch.linalg.matrix_norm(after.weight, 2) < 1.25


def extreme(shape, choices, seed):
    return torch.tensor(choices)[(normal(*shape, seed=seed).abs() * 1000).long() % len(choices)]


@given(st.sampled_from([0, 1, 3, 6]), st.tuples(*[st.lists(st.sampled_from(EXTREMES), min_size=1, max_size=3)] * 4))
def test_any_state_and_gradient_give_one_finite_state_whether_or_not_denormals_are_flushed(index, choices):
    *arrays, gradient = (extreme(SPECS[index].shape, each, seed) for seed, each in enumerate(choices))
    state = TensorState(*arrays[:2], arrays[2] if SPECS[index].optimiser == "adam" else None)
    before, found = hash_state(state), set()
    for flush in (True, False):
        torch.set_flush_denormal(flush)
        after = ENGINE.advance(PARTS[index], state, gradient, RATES)
        found.add((hash_state(after), hash_view(ENGINE.view(state.weight))))
    assert len(found) == 1 and hash_state(state) == before
    assert all(array.isfinite().all() for array in vars(after).values() if array is not None)


def test_the_moments_of_a_token_never_seen_again_reach_zero_without_becoming_denormal():
    ones = torch.ones(SPECS[1].shape)
    state = TensorState(ones, ones, ones)
    for age in range(1, 1400):
        state = ENGINE.advance(PARTS[1], state, 0 * ones, Rates(0.0, 0.001, age))
        assert all(value == 0 or value > 1e-37 for value in (state.momentum[0], state.variance[0]))
    assert not state.momentum.any() and not state.variance.any()


def test_a_view_is_close_to_its_weight_and_made_row_by_row():
    weight = normal(20, 33) * normal(20, 1).exp()
    view = ENGINE.view(weight)
    assert ((view.values * view.scales[:, None] - weight).abs() <= 0.5001 * view.scales[:, None]).all()
    assert hash_view(ENGINE.view(weight[3:9])) == hash_view(view.rows(replace(PARTS[0], start=3, stop=9)))


def test_every_nan_gives_the_same_view():
    payloads = torch.tensor([0x7FC00000, 0x7FC00123, -1], dtype=torch.int32).view(torch.float32)
    for shape in ((2, 5), (5,)):
        assert len({hash_view(ENGINE.view(nan.expand(shape))) for nan in payloads}) == 1
