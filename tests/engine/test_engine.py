import math
import struct
from dataclasses import replace

import pytest
import torch
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

from gradmint_engine.config import ModelConfig, OptimiserConfig, Part, Rates, check_bounds, parts, tensor_specs
from gradmint_engine.engine import Engine
from gradmint_engine.errors import EngineError
from gradmint_engine.hashing import hash_gradient, hash_state, hash_view
from gradmint_engine.kernels import Kernels
from gradmint_engine.weights import from_llama, initial_weights, to_llama
from support.engines import (
    RATES,
    SMALL,
    batches_for,
    engine_for,
    magnitudes,
    normal,
    odd_configs,
    odd_lengths,
    state_for,
    two_steps,
    view_of,
)


def test_an_auditor_reaches_a_steps_hashes_part_by_part():
    config = replace(SMALL, vocabulary=50_000, tied=True)
    engine = engine_for(config)
    state, batches = state_for(engine), batches_for(engine, size=2)
    engine.step(state, batches, 1, 0, RATES)
    before = list(state)
    hashes = engine.step(state, batches, 2, 7, RATES)
    gradient = engine.gradient(view_of(engine, before), batches, 2, 7)
    assert (hashes.loss, hashes.gradient) == (gradient.loss, hash_gradient(gradient.tensors))
    assert len(parts(config)) == len(tensor_specs(config)) + 1
    for part, view_hash, state_hash in zip(parts(config), hashes.views, hashes.states, strict=True):
        rows, slope = before[part.tensor].rows(part), gradient.tensors[part.tensor][part.start : part.stop]
        assert hash_view(engine.view(rows.weight)) == view_hash
        assert hash_state(engine.advance(part, rows, slope, RATES)) == state_hash


def test_lanes_computed_apart_join_to_the_same_gradient():
    engine = engine_for()
    view, batches = view_of(engine, state_for(engine)), batches_for(engine, size=6)
    joined = engine.join_lanes([engine.lane_gradient(view, batches[at : at + 2], at, 3) for at in (0, 2, 4)])
    whole = [
        hash_gradient(engine.gradient(view, batches, lanes, seed).tensors) for lanes, seed in ((3, 3), (1, 3), (3, 4))
    ]
    assert hash_gradient(joined.tensors) == whole[0] and len(set(whole)) == 3


@given(odd_configs(), odd_lengths, magnitudes, st.integers(1, 2))
def test_kernels_memory_options_and_flushing_change_no_bit(config, length, magnitude, rows):
    expected = two_steps(engine_for(config, length), magnitude, rows=rows)
    other = engine_for(config, length, kernels=Kernels(), recompute=True, offload=True, logits_at_once=5000)
    torch.set_flush_denormal(True)
    try:
        assert two_steps(other, magnitude, rows=rows) == expected
    finally:
        torch.set_flush_denormal(False)
    assert magnitude > 1 or expected[1].finite


@pytest.mark.parametrize("config", [SMALL, replace(SMALL, width=64, hidden=128, rotate=True)])
def test_the_callers_settings_change_no_bit_and_are_kept(config):
    expected = two_steps(engine_for(config, 64))
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16), torch.device("meta"):
            assert two_steps(engine_for(config, 64)) == expected
            assert torch.is_autocast_enabled("cpu") and torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")


@settings(max_examples=60)
@given(
    st.integers(0, 14), st.sampled_from([math.nan, math.inf, -1.0, 0.0, 1e-44, 1e-14, 4.0, 256.0, 3e38]), st.booleans()
)
def test_a_hostile_view_gives_one_result_or_none(index, value, everywhere):
    engines = engine_for(), engine_for(kernels=Kernels())
    view = view_of(engines[0], state_for(engines[0]))
    numbers = view[index].values if view[index].scales is None else view[index].scales
    numbers[slice(None) if everywhere else 1] = value
    view[2].values[0] = -128
    first, second = (engine.gradient(view, batches_for(engine), 1, 0) for engine in engines)
    assert (first.finite, first.loss) == (second.finite, second.loss) and first.finite == math.isfinite(first.loss)
    assert hash_gradient(first.tensors) == hash_gradient(second.tensors)
    assert all(tensor.isfinite().all() for tensor in first.tensors)
    assert not first.finite or abs(value) <= 256


def test_a_step_that_overflows_or_meets_nan_leaves_the_state_alone():
    deep = engine_for(replace(SMALL, layers=12))
    exploding = state_for(deep, 7000.0)
    exploding[0].weight.zero_()  # so nothing grows on the way forward, and every norm multiplies the way back
    assert math.isfinite(deep.loss(view_of(deep, exploding), batches_for(deep)[0]))
    shallow = engine_for()
    poisoned = state_for(shallow)
    poisoned[3].weight[2, 2] = math.nan
    for engine, state in ((deep, exploding), (shallow, poisoned)):
        before = list(map(hash_state, state))
        assert not engine.step(state, batches_for(engine), 1, 0, RATES).finite
        assert list(map(hash_state, state)) == before


def test_training_learns_a_pattern_that_needs_attention():
    engine = engine_for(ModelConfig(16, 32, 32, 1, heads=2, kv_heads=1, head_size=16), 12)
    state = state_for(engine)
    for age in range(1, 151):
        pairs = (normal(1, 16, 3, seed=age).abs() * 1000).long() % 16
        loss = engine.step(state, pairs.repeat(1, 1, 5)[..., :13], 1, age, Rates(0.02, 0.01, age)).loss
    assert loss < 0.7 * math.log(16)  # the last token alone says next to nothing


def test_hashes_cover_labels_shapes_and_raw_bytes():
    tensor, key = normal(2, 3), bytes(range(32))
    for each in (None, key):
        inner = blake3(tensor.numpy().tobytes(), key=each).digest()
        outer = blake3(b"gradmint gradient\0" + struct.pack("<BBQQ", 4, 2, 2, 3) + inner, key=each).digest()
        assert hash_gradient([tensor], each) == hash_gradient([tensor.T.contiguous().T], each) == outer
    with pytest.raises(EngineError, match="32 bytes"):
        hash_gradient([tensor], b"short")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"width": 0}, "width"),
        ({"vocabulary": 2**21}, "vocabulary"),
        ({"heads": 3}, "multiple"),
        ({"head_size": 7}, "even"),
        ({"norm_epsilon": math.nan}, "norm_epsilon"),
        ({"rope_scaling": "yarn"}, "yarn"),
        ({"rope_scaling": "llama3", "rope_low_frequency_factor": 4.0}, "less than"),
    ],
)
def test_a_bad_model_is_refused_by_name(change, cause):
    with pytest.raises(EngineError, match=cause):
        check_bounds(replace(SMALL, **change), 8, 1)


def test_bad_input_is_refused_by_name():
    engine = engine_for()
    state, batches = state_for(engine), batches_for(engine, size=3)
    view, llama = view_of(engine, state), to_llama(SMALL, initial_weights(SMALL, 0))
    for cause, call in {
        "rows of a micro-batch": lambda: check_bounds(SMALL, 2048, 65),
        "can't use the device": lambda: engine_for(device="abacus"),
        "adam_beta2": lambda: Engine(SMALL, OptimiserConfig(adam_beta2=1.0), 8),
        "2 lanes": lambda: engine.gradient(view, batches, 2, 0),
        "outside the model's vocabulary": lambda: engine.gradient(view, batches - 50, 1, 0),
        "sequence length": lambda: engine.loss(view, batches[0, :, 1:]),
        "14 tensors": lambda: engine.gradient(view[1:], batches, 1, 0),
        "embedding is": lambda: engine.gradient([view[2], *view[1:]], batches, 1, 0),
        "not a part": lambda: engine.advance(Part(0, 0, 3), state[0], state[0].weight, RATES),
        "variance": lambda: engine.advance(parts(SMALL)[0], replace(state[0], variance=None), state[0].weight, RATES),
        "age": lambda: engine.step(state, batches, 1, 0, Rates(0.1, 0.1, 0)),
        "no tensor": lambda: from_llama(SMALL, {}),
        "model.norm.weight holds": lambda: from_llama(SMALL, llama | {"model.norm.weight": normal(24) * math.nan}),
    }.items():
        with pytest.raises(EngineError, match=cause):
            call()
