import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest
import torch

from gradmint_engine import optimisers
from gradmint_engine.compiling.jobs import Job, outline
from gradmint_engine.compiling.stages import CompiledStages
from gradmint_engine.kernels import Kernels
from gradmint_engine.layers import Setting
from support.engines import SMALL, normal, python

pytestmark = pytest.mark.skipif(not shutil.which("g++") and not os.environ.get("CI"), reason="needs a C++ compiler")

HOSTILE = {
    "TORCHINDUCTOR_CPP_ENABLE_UNSAFE_MATH_OPT_FLAG": "1",
    "TORCHINDUCTOR_CPP_ENABLE_FLOATING_POINT_CONTRACT_FLAG": "fast",
    "TORCHINDUCTOR_EMULATE_PRECISION_CASTS": "0",
}
TRAIN = """
import sys
from support.engines import two_steps
from gradmint_engine.compiling.pool import shared_pool
from gradmint_engine.selftest import *
case = CASES["plain"]
engine, eager = (Engine(case.config, OPTIMISER, case.length, "cpu", way) for way in ("{way}", "never"))
assert list(islice(digests(engine, case), 9, 100, 10)) == stored_vectors()["plain"]
assert engine.backend.endswith("compiled") and not engine.refused_stages
for magnitude in (0.0, 1e-38, 1e-12, 50.0, 7000.0):
    assert two_steps(engine, magnitude) == two_steps(eager, magnitude)
assert "torch._inductor" not in sys.modules
print(shared_pool().built, len(engine.compiled_stages), len(set(engine.compiled_stages)))
"""
ROTATED = """
import torch
from support.engines import *
from gradmint_engine import layers
from gradmint_engine.backend import Backend, candidate_kernels
from gradmint_engine.selftest import CASES
config, cpu = CASES["rotated"].config, torch.device("cpu")
backend, engine = Backend(config, cpu, candidate_kernels(cpu)[0], "always"), engine_for(config)
view = view_of(engine, state_for(engine, 5.0))[1:7]
weights = layers.Block(*(v.values if v.scales is None else layers.Quantised(v.values, v.scales) for v in view))
for _ in range(2):
    backend.run(layers.block, normal(3 * 67, config.width), weights, *backend.rotary(67))
    backend.stages.settle()
print(torch.get_num_threads(), *backend.stages.in_use)
"""
STALLED = """
import sys, time, torch
from gradmint_engine.compiling import stages
from gradmint_engine.selftest import *
stages.PATIENCE_SECONDS["cpu"] = 0.0
case = CASES["plain"]
found = list(islice(digests(Engine(case.config, OPTIMISER, case.length, "cpu"), case), 10))
print(found[-1] == stored_vectors()["plain"][0], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


def test_compiled_stages_give_the_stored_vectors_and_a_second_start_compiles_nothing(cache):
    built, used, kinds = map(int, python(TRAIN.format(way="always"), GRADMINT_CACHE=cache, **HOSTILE).split())
    assert built == used and kinds == 12
    assert python(TRAIN.format(way="auto"), GRADMINT_CACHE=cache).split() == ["0", str(used), "12"]


def test_a_rotated_block_of_odd_shapes_compiles_to_the_same_bits_on_two_threads(cache):
    assert python(ROTATED, GRADMINT_CACHE=cache, OMP_NUM_THREADS="2") == "2 block"


def fake_compiler(folder, script):
    path = folder / "compiler"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"CXX": str(path), "GRADMINT_CACHE": str(folder), "OMP_NUM_THREADS": "1"}


@pytest.mark.parametrize("fault", [{}, {"GRADMINT_CACHE": "/dev/null/cache"}], ids=["compiler", "cache"])
def test_a_compiler_or_cache_that_fails_costs_only_speed(tmp_path, fault):
    code = """
from support.engines import *
engine = Engine(SMALL, engine_for().optimiser, 9, "cpu", "always")
assert two_steps(engine) == two_steps(engine_for())
print(engine.backend)
"""
    assert python(code, **fake_compiler(tmp_path, "exit 1") | fault).endswith("eager")


def test_a_compiler_that_hangs_stalls_nobody_runs_once_and_dies_with_its_parent(tmp_path):
    environment = os.environ | fake_compiler(tmp_path, "exec sleep 600")
    command, pipe = [sys.executable, "-c", STALLED], subprocess.PIPE
    parents = [psutil.Popen(command, env=environment, stdin=pipe, stdout=pipe) for _ in range(2)]
    try:
        assert [parent.stdout.readline() for parent in parents] == [b"True\n"] * 2
        deadline, family = time.monotonic() + 120, []
        while not any(child.name() == "sleep" for child in family):
            assert time.monotonic() < deadline
            time.sleep(0.2)
            family = [child for parent in parents for child in parent.children(recursive=True)]
        workers = [child for parent in parents for child in parent.children()]
        assert len(workers) <= max(1, len(psutil.Process().cpu_affinity()) // 2)
        assert all(worker.nice() > psutil.Process().nice() or worker.nice() == 19 for worker in workers)
    finally:
        for parent in parents:
            parent.kill()
            parent.communicate()
    _, alive = psutil.wait_procs(family, timeout=20)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


def test_a_damaged_or_wrong_library_is_not_used(cache, monkeypatch):
    monkeypatch.setenv("GRADMINT_CACHE", cache)
    setting, cpu, weight = Setting(Kernels(), SMALL), torch.device("cpu"), normal(4, 8)
    right = CompiledStages(setting, cpu, always=True)
    right.run(optimisers.view_matrix, weight)
    right.settle()
    right.run(optimisers.view_matrix, weight)
    assert right.in_use == ["view_matrix"]

    def path(stage):
        return Job(stage, setting, outline((weight,), []), (), cpu, torch.get_num_threads()).path()

    def doubled(setting, weight):
        return optimisers.view_matrix(setting, 2 * weight)

    def damaged(setting, weight):
        return doubled(setting, weight)

    shutil.copy(path(optimisers.view_matrix), path(doubled))
    path(damaged).write_bytes(b"not a library")
    stages = CompiledStages(setting, cpu, always=False)
    for stage in (doubled, damaged) * 2:
        assert torch.equal(stages.run(stage, weight)[1], doubled(setting, weight)[1])
    assert (stages.in_use, stages.refused) == ([], ["doubled", "damaged"]) and not path(damaged).exists()
