import subprocess
import sys

import psutil
import pytest
import torch

from gradmint_engine.config import ModelConfig, OptimiserConfig, Rates
from gradmint_engine.engine import Engine
from gradmint_engine.errors import EngineError
from gradmint_engine.lanes import Lanes
from gradmint_engine.state import fresh_state
from gradmint_engine.weights import initial_weights

CONFIG = ModelConfig(40, 32, 48, 1, heads=4, kv_heads=2, head_size=8, tied=True)
SETTINGS = CONFIG, OptimiserConfig(), 8
WEIGHTS = initial_weights(CONFIG, 0)
BATCHES = torch.randint(40, (12, 1, 9), generator=torch.Generator().manual_seed(0))


def workers():
    return [child for child in psutil.Process().children() if "gradmint_engine.lane_worker" in child.cmdline()]


def steps(engine, lanes, weights=WEIGHTS):
    state = fresh_state(CONFIG, weights, "cpu")
    return [engine.step(state, BATCHES, lanes, 2**62 + age, Rates(0.01, 0.003, age)) for age in (1, 2)]


@pytest.fixture(scope="module")
def one():
    return Engine(*SETTINGS, "cpu", "never")


@pytest.fixture(scope="module")
def three():
    engine = Lanes(*SETTINGS, ["cpu"] * 3, compile="never")
    engine.prove(1)
    yield engine
    engine.close()
    assert not workers()


@pytest.mark.parametrize("lanes", [1, 3, 2, 4])
def test_several_devices_give_the_bits_of_one(one, three, lanes):
    assert steps(three, lanes) == steps(one, lanes)


def test_the_order_of_lanes_matters_and_workers_stay_on_loopback(three):
    assert steps(three, 3) != steps(three, 1)
    assert len(workers()) == 2
    assert {link.laddr.ip for worker in workers() for link in worker.net_connections()} == {"127.0.0.1"}


def test_a_diverged_step_ends_as_on_one_device(one, three):
    broken = [WEIGHTS[0] * torch.inf, *WEIGHTS[1:]]
    assert steps(three, 3, broken) == steps(one, 3, broken)
    assert not steps(three, 3, broken)[0].finite


def test_bad_input_is_refused_before_it_is_sent(three):
    view = [three.view(weight) for weight in WEIGHTS]
    with pytest.raises(EngineError, match="equally"):
        three.gradient(view, BATCHES, 5, 0)
    with pytest.raises(EngineError, match="this model needs"):
        three.gradient(view[::-1], BATCHES, 3, 0)


def test_a_failed_lane_is_named_and_the_next_step_is_right(one, three):
    view, bad = [three.view(weight) for weight in WEIGHTS], BATCHES.clone()
    bad[-1, 0, 0] = 40
    with pytest.raises(EngineError, match=r"the lane on cpu failed: .*vocabulary"):
        three.gradient(view, bad, 2, 0)
    assert steps(three, 2) == steps(one, 2)
    (worker,) = workers()
    worker.kill()
    with pytest.raises(EngineError, match="its process ended"):
        steps(three, 2)


def test_every_device_is_proven_before_the_first_step():
    engine = Lanes(*SETTINGS, ["cpu", "abacus"], compile="never")
    with pytest.raises(EngineError, match="the lane on abacus failed"):
        engine.prove(1)


def test_workers_die_with_a_killed_parent():
    script = (
        "import runpy, sys; test = runpy.run_path(sys.argv[1]);"
        "engine = test['Lanes'](*test['SETTINGS'], ['cpu'] * 2, compile='never'); test['steps'](engine, 2);"
        "print(test['workers']()[0].pid, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    _, alive = psutil.wait_procs([worker], timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
