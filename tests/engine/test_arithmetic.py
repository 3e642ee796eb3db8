import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gradmint_engine import arithmetic, tables
from gradmint_engine.backend import candidate_kernels
from support.engines import SMALL, integers, normal

KERNELS = candidate_kernels(torch.device("cpu"))
sizes = st.sampled_from([1, 2, 17, 256, 257, 1500])


def worst_ratio(found, true):
    return float((found.double() / true - 1).abs().max())


def test_elementary_functions_are_as_accurate_as_stated():
    x = torch.linspace(-30, 30, 100_001)
    assert worst_ratio(arithmetic.exponential(x + arithmetic.EXP_ORIGIN), 1.5 * x.double().exp2()) < 0.0036
    positive = (3 * x).exp2()
    assert worst_ratio(arithmetic.rsqrt(positive), positive.double().rsqrt()) < 5e-6
    assert (arithmetic.log2(positive) - positive.double().log2()).abs().max() < 1e-5
    extreme = torch.cat([x, torch.tensor([-1e38, 1e38])])
    assert (arithmetic.sigmoid(extreme) - extreme.double().sigmoid()).abs().max() < 1e-3


@given(sizes, st.integers(0, 99), st.sampled_from([1e-9, 1.0, 1e30]))
def test_sums_are_close_and_ignore_order(terms, seed, magnitude):
    x = normal(3, terms, seed=seed) * magnitude
    found = arithmetic.total(x, 1)
    assert torch.equal(found, arithmetic.total(x.flip(1), 1))
    assert torch.equal(found.T, arithmetic.total(x.T.contiguous(), 0))
    assert (found - x.double().sum(1, keepdim=True)).abs().max() <= 2**-16 * terms * x.abs().max()
    true = (x.double().square().mean(1, keepdim=True) + 1e-5).rsqrt()
    assert worst_ratio(arithmetic.inverse_rms(x, 1e-5), true) < 1e-3


@pytest.mark.parametrize("terms", [256, 257, 2**17])
def test_the_largest_sums_do_not_overflow(terms):
    x = torch.full((1, terms), 1.9999999)
    assert float(arithmetic.total(x, 1)) == 2.0 * terms
    assert float(arithmetic.inverse_rms(x, 1e-12)) == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_no_cast_hides_a_value_that_is_not_finite(bad):
    x = normal(2, 320)
    x[0, 5] = bad
    results = arithmetic.total(x, 1), arithmetic.quantise(x, 1)[1], arithmetic.rotate(x)
    assert all(not result[0].isfinite().any() and result[1].isfinite().all() for result in results)
    assert not arithmetic.merge_rows(torch.tensor([0, 1]), x, 2).isfinite().any()


def test_rows_of_very_different_sizes_are_merged_accurately():
    count = 2**17
    index = torch.arange(count) % 1000
    rows = normal(count, 2) * torch.where(index == 0, 1e5, 1e-1)[:, None]
    found = torch.zeros(1000, 2).index_add_(0, index, arithmetic.merge_rows(index, rows, 1000))
    true = torch.zeros(1000, 2, dtype=torch.float64).index_add_(0, index, rows.double())
    assert ((found - true).norm(dim=1) / true.norm(dim=1)).max() < 1e-3


def rounded_up(seed, site, value):
    keys = tables.row_keys(tables.noise_words(seed, 0, 2, 256), 2)[site], tables.column_keys(4096)
    return arithmetic.dither(torch.full((256, 4096), value), *keys).float()


@pytest.mark.parametrize("value", [0.001, -0.3, 126.9])
def test_dither_is_unbiased_and_stays_in_range(value):
    rounded = rounded_up(0, 0, value)
    assert float(rounded.double().mean()) == pytest.approx(value, abs=5 * math.sqrt(min(abs(value), 0.25) / 2**20))
    assert (rounded - value).abs().max() < 1


def test_dither_is_uncorrelated_between_rows_columns_sites_and_seeds():
    rows = torch.cat([rounded_up(0, 0, 0.5), rounded_up(0, 1, 0.5), rounded_up(1, 0, 0.5)])
    assert (torch.corrcoef(rows) - torch.eye(768)).abs().max() < 0.09  # chance alone gives 0.07
    assert (torch.corrcoef(rows.T[:512]) - torch.eye(512)).square().mean().sqrt() < 1.1 / math.sqrt(768)


@pytest.mark.parametrize("size", [1, 6, 40, 192])
def test_rotation_is_orthonormal_and_its_own_inverse(size):
    x = normal(5, size)
    turned = arithmetic.rotate(x)
    assert torch.allclose(turned.norm(dim=1), x.norm(dim=1), rtol=1e-4)
    assert torch.allclose(arithmetic.rotate(turned), x, atol=1e-4)
    assert torch.equal(arithmetic.rotate(x.T.contiguous(), 0).T, turned)


def test_rotary_tables_match_the_maths_library():
    cosines, sines = tables.rotary(replace(SMALL, head_size=16, rope_theta=5e5), 5000)
    angles = torch.arange(5000).double()[:, None] * 5e5 ** (-torch.arange(8).double() / 8)
    assert (cosines - angles.cos().repeat(1, 2)).abs().max() < 4e-8
    assert (sines - torch.cat([-angles.sin(), angles.sin()], 1)).abs().max() < 4e-8


@given(st.sampled_from(KERNELS), sizes, sizes, sizes, st.booleans(), st.booleans())
def test_products_are_exact_in_any_layout(kernels, height, width, depth, turn_a, turn_b):
    height, width = min(height, 40), min(width, 40)
    a = integers(depth, height).T if turn_a else integers(height, depth)
    b = integers(depth, width, seed=1).T if turn_b else integers(width, depth, seed=1)
    assert torch.equal(kernels.product(a, None, b, None), (a.double() @ b.double().T).float())


@pytest.mark.parametrize("kernels", KERNELS)
def test_long_products_do_not_wrap(kernels):
    a, b = torch.full((2, 300_001), 127, dtype=torch.int8), torch.full((3, 300_001), -128, dtype=torch.int8)
    assert kernels.product(a, None, b, None).eq(torch.tensor(-127.0 * 128 * 300_001)).all()
