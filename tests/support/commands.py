"""Runs `gradmint` inside the test's own process, which saves importing PyTorch for each command."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from gradmint_cli import main


class Printed(NamedTuple):
    document: dict | None
    text: str


def call(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        ended = main.run([*map(str, arguments), "--json"])
    assert ended == status, err.getvalue()
    return Printed(json.loads(out.getvalue()) if out.getvalue() else None, err.getvalue())
