"""A small model, and updates to it as miners send them."""

import numpy as np
import torch
from hypothesis import strategies as st

from gradmint_engine.config import ModelConfig, parts, tensor_specs
from gradmint_training.codec.update import compress_part, pack_update
from gradmint_training.merge import Contribution

CONFIG = ModelConfig(vocabulary=96, width=64, hidden=96, layers=1, heads=2, kv_heads=1, head_size=32)


def noise(seed, scale=1e-3, config=CONFIG):
    """Bell-shaped, and made from integers so that it is the same everywhere."""
    words = np.random.PCG64(seed)

    def draw(shape):
        summed = words.random_raw(int(np.prod(shape))).astype("<u8").view(np.uint8).reshape(-1, 8).sum(1)
        return torch.from_numpy((summed.astype(np.float32) - 1020) * np.float32(scale / 209)).view(shape)

    return [draw(spec.shape) for spec in tensor_specs(config)]


def update_of(recipe, changes, config=CONFIG):
    rows = (changes[part.tensor][part.start : part.stop] for part in parts(config))
    return pack_update([compress_part(recipe, torch.zeros_like(change), change, None)[0] for change in rows])


def contributions(updates, sizes=None):
    sizes = sizes or [1] * len(updates)
    return [Contribution(size, lambda update=update: update) for size, update in zip(sizes, updates, strict=True)]


@st.composite
def damaged(draw, data):
    """`data` with a few bytes replaced, added or dropped, most often among the counts and scales at its start."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, 60) | st.integers(0, len(data)))
        new = draw(st.binary(min_size=1, max_size=4))
        data[at : at + draw(st.sampled_from([len(new)] * 6 + [0, 5]))] = new
    return bytes(data)
