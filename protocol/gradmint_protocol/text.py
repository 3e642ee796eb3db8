"""Text that comes from outside: a person's small files, and strangers' words on their way to a screen."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gradmint_protocol.errors import BadInput


def plain(text: str) -> str:
    """One line that can't drive a terminal, whoever wrote the text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def read_text(path: Path, limit_bytes: int, what: str) -> str:
    with path.open("rb") as file:
        data = file.read(limit_bytes + 1)
    if len(data) > limit_bytes:
        raise BadInput(f"{path} is over {limit_bytes:,} bytes, too large for {what}")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from None


def parse_toml(text: str, origin: object, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    def unless_thousands(number: str) -> Any:
        if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9][0-9]0", number):
            either = f"{float(number):g} or {number.replace('.', '')}"
            raise BadInput(f"{origin}: {number} means different amounts in different countries; write {either}")
        return parse_float(number)

    try:
        return tomllib.loads(text, parse_float=unless_thousands)
    except (ValueError, ArithmeticError, RecursionError) as error:
        place = re.search(r"at line ([0-9]+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip()[:80] if place else ""
        cure = "; use straight quotes, plain spaces, and / in paths" * (not line.isascii() or "\\" in line)
        raise BadInput(f"{origin} is not valid TOML: {error}" + f" in: {line}{cure}" * bool(line)) from None
