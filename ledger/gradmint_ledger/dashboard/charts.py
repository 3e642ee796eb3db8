"""A chart's geometry, in percent of its plot, so that a page can stretch it to any screen without stretching text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

TICKS = 4
LARGEST = 1e30


@dataclass(frozen=True)
class Chart:
    line: str
    area: str
    end: tuple[float, float]
    first: float
    last: float
    rounds: list[tuple[float, int]]  # each tick's place and value
    levels: list[tuple[float, float]]


def _step(span: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that covers the span in a few ticks."""
    power = 10.0 ** math.floor(math.log10(span / TICKS))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * TICKS >= span)


def chart(series: Sequence[tuple[int, float | None]], from_zero: bool = False) -> Chart | None:
    """`series` holds rounds in order, each with its value if it has one."""
    points = [(round, value) for round, value in series if value is not None and abs(value) < LARGEST]
    if not points:
        return None
    values = [value for _, value in points]
    low, high = 0.0 if from_zero else min(values), max(values)
    step = _step(max(high - low, abs(high) / 100, 0.01))
    lowest = math.floor(low / step)
    steps = max(1, math.ceil(high / step) - lowest)
    first, width = points[0][0], max(1, points[-1][0] - points[0][0])
    stride = max(1, int(_step(width)))

    def across(round: int) -> float:
        return 100 * (round - first) / width

    placed = [(across(round), 100 - 100 * (value / step - lowest) / steps) for round, value in points]
    line = " ".join(f"{x:.2f},{y:.2f}" for x, y in placed)
    return Chart(
        line=line,
        area=f"0,100 {line} {placed[-1][0]:.2f},100",
        end=placed[-1],
        first=values[0],
        last=values[-1],
        rounds=[(across(round), round) for round in range(-(-first // stride) * stride, points[-1][0] + 1, stride)],
        levels=[(100 - 100 * tick / steps, (lowest + tick) * step) for tick in range(steps + 1)],
    )
