"""Small models, and ways to run them, for the engine's tests."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from hypothesis import strategies as st

from gradmint_engine.config import ModelConfig, OptimiserConfig, Rates
from gradmint_engine.engine import Engine
from gradmint_engine.selftest import sample_tokens
from gradmint_engine.state import fresh_state
from gradmint_engine.weights import initial_weights

SMALL = ModelConfig(50, 24, 40, 2, heads=4, kv_heads=2, head_size=6)
RATES = Rates(0.02, 0.004, 3)


def engine_for(config=SMALL, length=9, device="cpu", **options):
    return Engine(config, OptimiserConfig(weight_decay=0.1), length, device, "never", **options)


def batches_for(engine, size=1, rows=2):
    return sample_tokens("test", engine.config.vocabulary, size, rows, engine.sequence_length + 1)


def state_for(engine, magnitude=1.0):
    weights = [weight * magnitude if weight.ndim == 2 else weight for weight in initial_weights(engine.config, 1)]
    return fresh_state(engine.config, weights, engine.device)


def view_of(engine, state):
    return [engine.view(tensor.weight) for tensor in state]


def two_steps(engine, magnitude=1.0, size=1, rows=2, lanes=1):
    state, batches = state_for(engine, magnitude), batches_for(engine, size, rows)
    return [engine.step(state, batches, lanes, seed, RATES) for seed in (5, 2**63 - 1)]


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def integers(*shape, seed=0):
    return torch.randint(-128, 128, shape, generator=torch.Generator().manual_seed(seed), dtype=torch.int8)


def python(code, **environment):
    """Run code in a new process that can import `support`, and return what it printed."""
    path = os.pathsep.join([*filter(None, [os.environ.get("PYTHONPATH")]), str(Path(__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"} | environment
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


@st.composite
def odd_configs(draw):
    kv_heads = draw(st.integers(1, 2))
    return ModelConfig(
        vocabulary=draw(st.sampled_from([1, 2, 31, 300])),
        width=draw(st.sampled_from([1, 7, 48, 258])),
        hidden=draw(st.sampled_from([1, 5, 72])),
        layers=draw(st.integers(1, 2)),
        heads=kv_heads * draw(st.integers(1, 3)),
        kv_heads=kv_heads,
        head_size=draw(st.sampled_from([2, 10, 32])),
        tied=draw(st.booleans()),
        rotate=draw(st.booleans()),
    )


odd_lengths = st.sampled_from([1, 2, 63, 65, 130])
magnitudes = st.sampled_from([0.0, 1e-38, 1e-12, 1.0, 50.0, 7000.0])
