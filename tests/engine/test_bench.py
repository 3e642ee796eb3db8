from functools import partial

import pytest
import torch

from gradmint_engine import bench
from gradmint_engine.baseline import Baseline
from gradmint_engine.config import ModelConfig, OptimiserConfig, Rates, parameter_count
from gradmint_engine.engine import Engine
from gradmint_engine.errors import EngineError
from gradmint_engine.state import fresh_state
from gradmint_engine.weights import initial_weights
from support.commands import call

CONFIG = ModelConfig(40, 32, 48, 2, heads=4, kv_heads=2, head_size=8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_baseline_takes_the_same_steps_as_the_engine(dtype):
    optimiser, weights = OptimiserConfig(weight_decay=0.5), initial_weights(CONFIG, 0)
    engine, state = Engine(CONFIG, optimiser, 16, "cpu", "never"), fresh_state(CONFIG, weights, "cpu")
    baseline = Baseline(CONFIG, optimiser, weights, 16, "cpu", dtype, compiled=False)
    steps = torch.randint(40, (3, 2, 8, 17), generator=torch.Generator().manual_seed(0))
    for age, batches in enumerate(steps, 1):
        rates = Rates(0.003, 0.001, age)
        assert baseline.step(batches, rates) == pytest.approx(engine.step(state, batches, 1, age, rates).loss, rel=2e-3)
    for first, exact, ordinary in zip(weights, state, baseline.weights, strict=True):
        ours, theirs = (exact.weight - first).flatten(), (ordinary.detach() - first).flatten()
        assert torch.cosine_similarity(ours, theirs, 0) > 0.9  # Muon magnifies rounding in weak directions.
        assert float(ours.norm() / theirs.norm()) == pytest.approx(1, abs=0.1)


def test_every_mode_is_timed_and_the_step_stated(monkeypatch):
    monkeypatch.setattr(bench, "TURN_SECONDS", 0.01)
    monkeypatch.setattr(bench, "TURNS", 2)
    engine, said = Engine(CONFIG, OptimiserConfig(), 16, "cpu", "never"), []
    result = bench.measure(engine, bench.StepShape(CONFIG, 16, 2, 3), bench.MODES, said.append, False)
    assert [line.split()[1] for line in said] == ["exact,", "bf16,", "fp32,"] * bench.TURNS
    assert all(result.tokens_per_s[mode] > 0 and result.peak_memory_bytes[mode] > 0 for mode in bench.MODES)
    assert result.step == {"tokens": 96, "micro_batches": 3, "rows": 2, "sequence_length": 16}


def test_the_sizes_are_what_their_names_say():
    counts = {name: parameter_count(shape.config) for name, shape in bench.SIZES.items()}
    assert (counts["5m"] // 10**6, counts["135m"], counts["1b"]) == (5, 134_515_008, 1_235_814_400)
    with pytest.raises(EngineError, match="choose from"):
        bench.measure_step("7b")


def test_the_command_reports_each_speed(monkeypatch):
    monkeypatch.setenv("CXX", "none")  # compiling takes minutes, and has tests of its own
    monkeypatch.setattr(bench, "measure", partial(bench.measure, compile_baselines=False))
    for name, value in {"TURN_SECONDS": 0.01, "TURNS": 1, "CPU_MICRO_BATCH_TOKENS": 32}.items():
        monkeypatch.setattr(bench, name, value)
    monkeypatch.setitem(bench.SIZES, "5m", bench.StepShape(CONFIG, 16, 2, 3))
    speeds = call("bench", "step", "--size", "5m", "--device", "cpu", "--pretrained").document["tokens_per_s"]
    assert speeds.keys() == {"exact", "bf16", "fp32"} and all(speeds.values())
