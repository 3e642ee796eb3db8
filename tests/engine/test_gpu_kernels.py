import pytest
import torch
from hypothesis import given, settings

from gradmint_engine.backend import candidate_kernels
from gradmint_engine.hashing import hash_gradient
from gradmint_engine.kernels import Kernels
from gradmint_engine.selftest import compute_vectors, stored_vectors
from support.engines import engine_for, integers, magnitudes, normal, odd_configs, odd_lengths, python, two_steps


@pytest.mark.parametrize("check", ["interpret_steps", "interpret_long_products", "interpret_hashes"])
def test_kernels_match_their_references_in_the_interpreter(check):
    python(f"from support.triton_on_cpu import {check}; {check}()", TRITON_INTERPRET="1")


def test_kernels_compile_for_a_consumer_card_and_fit_its_shared_memory(tmp_path):
    code = "from support.triton_on_cpu import compile_for_a_consumer_card as check; check([128, 256])"
    assert len(set(python(code, TRITON_CACHE_DIR=str(tmp_path)).split())) == 7


@pytest.mark.gpu
def test_cuda_gives_the_stored_vectors():
    candidates = candidate_kernels(torch.device("cuda", 0))
    assert [kernels.name for kernels in candidates] == ["triton", "float"]
    for kernels in candidates:
        assert compute_vectors("cuda", kernels) == stored_vectors()


@pytest.mark.gpu
@settings(max_examples=5)
@given(odd_configs(), odd_lengths, magnitudes)
def test_cuda_matches_the_cpu_on_odd_shapes_and_extreme_weights(config, length, magnitude):
    assert two_steps(engine_for(config, length, "cuda"), magnitude) == two_steps(engine_for(config, length), magnitude)


@pytest.mark.gpu
def test_cuda_adds_long_products_without_wrapping():
    a = torch.full((20, 140_000), 127, dtype=torch.int8)
    found = candidate_kernels(torch.device("cuda", 0))[0].product(a.cuda(), None, a.cuda(), None)
    assert torch.equal(found.cpu(), Kernels().product(a, None, a, None))


@pytest.mark.gpu
@pytest.mark.parametrize("key", [None, bytes(range(32))])
def test_cuda_hashes_as_the_blake3_package_does(key):
    arrays = [integers(size) for size in (0, 1, 1024, 1025, 131073, 3 << 20)] + [normal(777, 333)]
    assert hash_gradient([array.cuda()[1:] for array in arrays], key) == hash_gradient([a[1:] for a in arrays], key)
    assert hash_gradient([array.cuda() for array in arrays], key) == hash_gradient(arrays, key)
