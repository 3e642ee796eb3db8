"""One digest over 100 steps, however the CPU computes it. test_compiling.py and test_gpu_kernels.py add their rows."""

from dataclasses import dataclass

import pytest
import torch

from gradmint_engine import selftest
from gradmint_engine.errors import EngineError
from gradmint_engine.kernels import Kernels
from support.engines import SMALL, engine_for, python, two_steps

VECTORS = """
import torch
from gradmint_engine.engine import Engine
from gradmint_engine.selftest import *
assert compute_vectors("cpu", compile="auto") == stored_vectors()
backend = Engine(CASES["plain"].config, OPTIMISER, 8).backend
print(torch.get_num_threads(), torch.backends.cpu.get_cpu_capability(), backend)
"""
NO_COMPILER = {"CXX": "/no/compiler", "CUDA_VISIBLE_DEVICES": ""}


def test_every_backend_gives_the_stored_vectors():
    results = selftest.check_backends("cpu")
    assert all(result.ok for result in results) and len({result.digest for result in results}) == 1
    assert results[-1].name == "cpu-float-eager"
    assert all(len(digests) == 10 for digests in selftest.stored_vectors().values())


@pytest.mark.parametrize(
    ("environment", "sign"),
    [
        ({"OMP_NUM_THREADS": "2"}, "2 "),
        ({"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}, "AVX2"),
        ({"ATEN_CPU_CAPABILITY": "default"}, "DEFAULT"),
        ({"ONEDNN_MAX_CPU_ISA": "AVX2"}, "cpu-float-eager"),
    ],
)
def test_threads_and_instruction_sets_change_no_bit_with_no_compiler(environment, sign):
    assert sign in python(VECTORS, **environment, **NO_COMPILER)


@dataclass(frozen=True)
class Faulty(Kernels):
    """Wrong in products that have at least so many terms."""

    terms: int

    def integers(self, a, b):
        return super().integers(a, b) + 1000 * (a.shape[-1] >= self.terms)


@pytest.mark.parametrize(("terms", "rows"), [(1, 2), (500, 60)], ids=["the vectors", "the run's own shapes"])
def test_faulty_kernels_give_way_to_sound_ones(terms, rows):
    engine, expected = engine_for(kernels=Faulty(terms)), two_steps(engine_for(), rows=rows)
    assert two_steps(engine, rows=rows) != expected
    engine.prove(rows)
    assert two_steps(engine, rows=rows) == expected


def test_a_device_with_no_sound_kernels_is_refused(monkeypatch):
    monkeypatch.setattr(selftest, "candidate_kernels", lambda device: [Faulty(1)])
    with pytest.raises(EngineError, match="fails the arithmetic's self-test"):
        selftest.proven_kernels(SMALL, 9, 2, torch.device("cpu"), Faulty(2))
    assert [result.ok for result in selftest.check_backends("cpu")] == [False]


def test_small_work_takes_one_thread_and_large_work_gets_the_rest_back():
    code = "import torch; from gradmint_engine.ambient import fit_threads as fit"
    code += "; print([fit(elements) or torch.get_num_threads() for elements in (1, 2**20)])"
    assert python(code, OMP_NUM_THREADS="2") == "[1, 2]"
