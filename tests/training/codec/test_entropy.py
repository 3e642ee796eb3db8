from contextlib import suppress
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gradmint_protocol.errors import BadInput
from gradmint_training.codec import entropy, wire
from support.updates import damaged


def decode(data, count, **limits):
    reader = wire.Reader(data, "test")
    entries = entropy.decode_levels(reader, count, **limits)
    reader.finish()
    return entries.dense(count)


@given(arrays(np.int8, st.integers(1, 300)))
def test_any_levels_come_back(levels):
    assert np.array_equal(decode(entropy.encode_levels(levels), len(levels)), levels)


@pytest.mark.parametrize("spread", [0.16, 0.4, 1, 5, 1000])
def test_levels_cost_their_entropy(spread):
    levels = np.random.default_rng(0).normal(0, spread, 200_000).round().astype(np.int64).astype(np.int8)
    counts = np.unique(levels, return_counts=True)[1]
    bits = -(counts * np.log2(counts / len(levels))).sum()
    data = entropy.encode_levels(levels)
    assert len(data) < bits / 8 * 1.005 + 30
    assert np.array_equal(decode(data, len(levels)), levels)


@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=256).filter(any), st.integers(0, 100))
def test_the_library_codes_exactly_as_integer_rans_does(counts, seed):
    """So the bytes depend on no rounding inside the library, and a release that changed them would fail here."""
    symbols = np.random.default_rng(seed).integers(len(counts), size=200).astype(np.uint8)
    widths = entropy.frequencies(counts)
    starts, state, words = [0, *accumulate(widths)], 0, []
    assert starts[-1] == 2**24
    for symbol in reversed(symbols.tolist()):
        if state >> 40 >= widths[symbol]:
            words.append(state % 2**32)
            state >>= 32
        state = (state // widths[symbol] << 24) + state % widths[symbol] + starts[symbol]
    while state:
        words.append(state % 2**32)
        state >>= 32
    assert entropy._encode_symbols(symbols, counts) == wire.sized(np.array(words, "<u4").tobytes())


SAMPLE = np.random.default_rng(1).normal(0, 2, 101).round().astype(np.int8)


@settings(max_examples=400)
@given(damaged(entropy.encode_levels(SAMPLE)) | st.binary(max_size=40))
def test_damaged_levels_are_refused_or_within_limits(data):
    try:
        levels = decode(data, len(SAMPLE), top=9, most=90)
    except BadInput:
        return
    assert np.abs(levels.astype(int)).max() <= 9 and np.count_nonzero(levels) <= 90


def test_every_truncation_is_refused():
    data = entropy.encode_levels(SAMPLE)
    for length in range(len(data)):
        with pytest.raises(BadInput, match="cut short"):
            decode(data[:length], len(SAMPLE))


def test_a_position_in_the_bitmaps_padding_is_refused():
    bitmap = entropy._encode_symbols(np.array([0, 1], np.uint8), entropy._bitmap_counts(1, 9))
    with pytest.raises(BadInput, match="positions"):
        decode(bytes([1, 0, 1, 0]) + bitmap, 9)


@pytest.mark.parametrize("limits", [{"top": 2}, {"most": 5}])
def test_levels_past_a_limit_are_refused(limits):
    with pytest.raises(BadInput, match="above its limit"):
        decode(entropy.encode_levels(SAMPLE), len(SAMPLE), **limits)


@given(arrays(np.uint32, st.integers(1, 300)))
def test_any_floats_come_back_bit_for_bit_within_their_limit(bits):
    data = entropy.encode_floats(bits.view(np.float32))
    assert np.array_equal(entropy.decode_floats(wire.Reader(data, "test"), len(bits)).view(np.uint32), bits)
    assert len(data) <= entropy.floats_limit(len(bits))


def test_bell_shaped_floats_take_under_27_bits():
    values = np.random.default_rng(0).normal(0, 1e-3, 10_000).astype(np.float32)
    assert len(entropy.encode_floats(values)) * 8 < 27 * len(values)


@settings(max_examples=200)
@given(damaged(entropy.encode_floats(SAMPLE[:12].astype(np.float32))))
def test_damaged_floats_are_refused_or_have_their_count(data):
    with suppress(BadInput):
        assert entropy.decode_floats(wire.Reader(data, "test"), 12).shape == (12,)
