import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradmint_protocol.errors import BadInput
from gradmint_training.codec import wire


@given(st.lists(st.binary(max_size=300), max_size=5))
def test_frames_come_back(frames):
    data = wire.pack(b"ABC\x01", frames)
    assert wire.unpack(b"ABC\x01", data, len(frames), "test") == frames
    assert len(data) <= wire.packed_limit(map(len, frames))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "cut short"),
        (b"XYZ\x01\x00", "header"),
        (b"ABC\x02\x00", "version 2"),
        (b"ABC\x01\x05ab", "cut short"),
        (b"ABC\x01\x00\x00", "left over"),
        (b"ABC\x01\x80\x00", "padded"),
        (b"ABC\x01" + b"\x80" * 100, "padded"),
        (b"ABC\x01" + b"\xff" * 100, "above its limit"),
    ],
)
def test_bad_framing_names_its_cause(data, cause):
    with pytest.raises(BadInput, match=cause):
        wire.unpack(b"ABC\x01", data, 1, "test")


@pytest.mark.parametrize("value", [math.nan, math.inf, 0.0, -1.0, 1e-40, 1e30])
def test_a_scale_out_of_range_is_refused(value):
    with pytest.raises(BadInput, match="scale"):
        wire.Reader(wire.scale(value), "test").scale()
