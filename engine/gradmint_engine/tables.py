"""Rotary angles and rounding noise, made without a maths library or a random number generator."""

import decimal
from decimal import Decimal

import numpy as np
import torch
from blake3 import blake3
from torch import Tensor

from gradmint_engine.config import ModelConfig

TWO_PI = 6.283185307179586


def random_words(label: str, count: int) -> Tensor:
    """`count` int32s: the extended BLAKE3 output for a label, read as little-endian."""
    stream = blake3(f"gradmint {label}".encode()).digest(4 * count)
    return torch.from_numpy(np.frombuffer(stream, "<i4").astype(np.int32))


def column_keys(count: int) -> Tensor:
    """Odd, so that a uniform row key times any of them is uniform."""
    return random_words("columns", count) | 1


def noise_words(seed: int, micro_batch: int, sites: int, tokens: int) -> Tensor:
    return random_words(f"rows {seed} {micro_batch}", sites + tokens)


def row_keys(words: Tensor, sites: int) -> Tensor:
    """A key for each token at each place where a gradient is rounded. The products wrap."""
    return (words[:sites, None] | 1) * words[sites:]


def turns_per_position(config: ModelConfig) -> list[float]:
    """Each rotary pair's frequency in whole turns. Decimal's ln and exp are correctly rounded by definition."""
    exact = decimal.Context(prec=40, rounding=decimal.ROUND_HALF_EVEN)
    logarithm = exact.ln(Decimal(config.rope_theta))
    exponents = (exact.divide(-pair, config.head_size) for pair in range(0, config.head_size, 2))
    return [_stretch(config, float(exact.exp(exact.multiply(logarithm, each))) / TWO_PI) for each in exponents]


def _stretch(config: ModelConfig, turns: float) -> float:
    if config.rope_scaling == "none":
        return turns
    kept = 0.0
    if config.rope_scaling == "llama3":
        low, high = config.rope_low_frequency_factor, config.rope_high_frequency_factor
        kept = min(max((config.rope_original_length * turns - low) / (high - low), 0.0), 1.0)
    return (1.0 - kept) * (turns / config.rope_factor) + kept * turns


def rotary(config: ModelConfig, length: int) -> tuple[Tensor, Tensor]:
    """Cosines and sines, [length, head_size], on a grid of 2**-24. The first half of each row of sines is negated."""
    turns = np.arange(length, dtype=np.float64)[:, None] * np.array(turns_per_position(config))
    angle = (turns - np.rint(turns)) * TWO_PI
    square, cosine, sine = angle * angle, np.ones_like(angle), np.ones_like(angle)
    for n in range(28, 0, -2):
        cosine = 1.0 - cosine * square / (n * (n - 1))
        sine = 1.0 - sine * square / (n * (n + 1))
    sine = sine * angle
    cosines, sines = (
        torch.from_numpy((np.rint(np.hstack(halves) * 2.0**24) * 2.0**-24).astype(np.float32))
        for halves in ((cosine, cosine), (-sine, sine))
    )
    return cosines, sines
