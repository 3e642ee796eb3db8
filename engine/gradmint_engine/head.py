"""The final norm, the logits and the loss. Each token's row stands alone, so logits are made a few rows at a time."""

from typing import NamedTuple

from torch import Tensor

from gradmint_engine import arithmetic
from gradmint_engine.arithmetic import BF16, EXP_ORIGIN, EXP_RANGE, F32, I32, I64, LOG2_E, STEP, merge_rows, over
from gradmint_engine.layers import Quantised, Setting, linear, norm_back, norm_factor, widening_weight_slope

HEAD_SITES = 2
LOSS_UNIT = 2.0**-20  # bits
PEAK = EXP_ORIGIN + EXP_RANGE
PEAK_WEIGHT = 1.5 * 2.0**30


class Guesses(NamedTuple):
    """The gradient of the logits. The target's entry is kept apart, since in int8 it would drown the others."""

    others: Tensor
    scales: Tensor
    target: Tensor


def logits(setting: Setting, x: Tensor, gain: Tensor, weight: Quantised) -> Tensor:
    return linear(setting, (x * norm_factor(setting, x)).mul_(gain), weight)[0]


def _softmax(scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each logit's weight, the target's, their sum, and the loss in LOSS_UNITs."""

    def weigh(below: Tensor) -> Tensor:
        return arithmetic.exponential(below.add_(PEAK).clamp_min_(EXP_ORIGIN))

    hit, scores = scores.gather(1, targets[:, None]).to(F32), scores.to(F32)
    top = scores.amax(1, keepdim=True)
    weights = weigh(scores.sub_(top).mul_(LOG2_E))
    mass = weights.to(I32).sum(1, keepdim=True, dtype=I64).to(F32)
    below = (hit - top) * LOG2_E
    bits = (arithmetic.log2(mass * (1 / PEAK_WEIGHT)) - below).clamp_max_(2.0**20)
    return weights, weigh(below), mass, (bits * (1 / LOSS_UNIT)).round_().to(I64).sum()


def score(setting: Setting, x: Tensor, gain: Tensor, weight: Quantised, targets: Tensor) -> Tensor:
    return _softmax(logits(setting, x, gain, weight), targets)[3]


def guess(
    setting: Setting, x: Tensor, gain: Tensor, weight: Quantised, targets: Tensor, row_keys: Tensor, column_keys: Tensor
) -> tuple[Tensor, Guesses]:
    weights, hit, mass, loss = _softmax(logits(setting, x, gain, weight), targets)
    others = arithmetic.dither(weights.mul_(1 / (PEAK_WEIGHT * STEP)), row_keys, column_keys)
    others = others.scatter_(1, targets[:, None], 0)
    return loss, Guesses(others, over(PEAK_WEIGHT * STEP, mass), hit / mass - 1.0)


def head_back(
    setting: Setting,
    x: Tensor,
    gain: Tensor,
    weight: Quantised,
    backwards: Quantised,
    targets: Tensor,
    guesses: Guesses,
    row_keys: Tensor,
    column_keys: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of x, the gain and the weight, and rows that the weight's gradient lacks, to add at `targets`."""
    factor = norm_factor(setting, x)
    unit, others = x * factor, Quantised(guesses.others, guesses.scales)
    weight_slope = widening_weight_slope(setting, x, factor, gain, others, (row_keys, column_keys))
    target_rows = merge_rows(targets, setting.rotate(unit * gain) * guesses.target, len(weight.values))
    slope = weight.values[targets].to(F32).mul_(weight.scales[targets, None] * guesses.target)
    slope = setting.rotate(slope.add_(setting.kernels.product(*others, *backwards, BF16).to(F32)))
    return *norm_back(unit, factor, gain, slope), weight_slope, target_rows


def look_up_back(setting: Setting, slope: Tensor, tokens: Tensor) -> Tensor:
    """Rows to add to the embedding's gradient at `tokens`."""
    return merge_rows(tokens, setting.rotate(slope), setting.config.vocabulary)
