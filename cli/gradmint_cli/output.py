"""What commands print. With --json, standard output holds one document and nothing else."""

import json
from collections.abc import Iterable
from typing import Any

import click

from gradmint_protocol.text import plain

INTERRUPTED = 130  # the exit status
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document.")


def say(line: str) -> None:
    """Progress, which never mixes with a result."""
    click.echo(plain(line), err=True)


def report(as_json: bool, document: Any, lines: Iterable[str]) -> None:
    if as_json:
        click.echo(json.dumps(document))
    for line in lines:
        click.echo(plain(line), err=as_json)


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> list[str]:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
