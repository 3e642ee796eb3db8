"""`gradmint bench`: what exactness costs on this machine."""

from dataclasses import asdict

import click

from gradmint_cli.options import device_option
from gradmint_cli.output import json_option, report, say, table


@click.group("bench")
def command() -> None:
    """Time a miner's step beside compiled PyTorch."""


@command.command()
@click.option("--size", type=click.Choice(["5m", "135m", "1b"], case_sensitive=False), default="5m", help="Parameters.")
@device_option("What to time")
@click.option("--pretrained", is_flag=True, help="With the extra arithmetic that an imported checkpoint needs.")
@json_option
def step(size: str, device: str, pretrained: bool, as_json: bool) -> None:
    """A miner's whole step, hashing included, beside the same step in bf16 and fp32.

    The first run compiles all three, which takes minutes.
    """
    from gradmint_engine.bench import measure_step

    result = measure_step(size, device, say=say, pretrained=pretrained)
    exact, shape, rows = result.tokens_per_s["exact"], result.step, []
    for mode, speed in result.tokens_per_s.items():
        if exact and speed and (peak := result.peak_memory_bytes[mode]):
            rows.append([mode, f"{speed:,.0f}", f"{exact / speed:.2f}", f"{peak / 1e9:.1f} GB"])
        else:
            rows.append([mode, "out of memory", "", ""])
    lines = [
        f"{result.parameters:,} parameters on {result.device} ({result.backend})",
        f"A step is {shape['tokens']:,} tokens: {shape['micro_batches']} micro-batches "
        f"of {shape['rows']} × {shape['sequence_length']}",
        *table(["", "tokens/s", "exact ÷ this", "peak memory"], rows),
    ]
    report(as_json, {"size": size, **asdict(result)}, lines)
