"""Templates, the way they write numbers, and the headers that every page carries."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gradmint_ledger.models import Status
from gradmint_protocol.hashing import digest
from gradmint_protocol.records import NOBODY, TOKEN
from gradmint_protocol.units import checksummed, format_tokens

FOLDER = Path(__file__).parent
STYLE = (FOLDER / "style.css").read_bytes()
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none';"
        " frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
SHOWN_DECIMALS = 4
WHOLE_FROM = 100_000 * TOKEN
LAST_TIME = 253_402_300_799  # the end of the year 9999


def rounded_tokens(base_units: int) -> str:
    """Rounded down, so that nobody is shown more than they have."""
    smallest = TOKEN if base_units >= WHOLE_FROM else TOKEN // 10**SHOWN_DECIMALS
    if 0 < base_units < smallest:
        return f"<{format_tokens(smallest)}"
    whole, point, fraction = format_tokens(base_units - base_units % smallest).partition(".")
    return f"{int(whole):,}{point}{fraction}"


def compact(number: float, digits: int = 3) -> str:
    """A few digits and a suffix, as in 12.3M."""
    number = float(f"{number:.{digits}g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return f"{number:g}"


def _when(unix_time: int) -> str:
    return f"{datetime.fromtimestamp(min(unix_time, LAST_TIME), UTC):%Y-%m-%d %H:%M} UTC"


class Renderer:
    def __init__(self, current_status: Callable[[], Status]) -> None:
        self._current_status = current_status
        self._templates = Environment(
            loader=FileSystemLoader(FOLDER / "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.globals.update(NOBODY=NOBODY, style_version=digest(STYLE)[:6].hex())
        self._templates.filters.update(
            tokens=rounded_tokens,
            exact=format_tokens,
            checksummed=lru_cache(4096)(checksummed),
            compact=compact,
            commas="{:,}".format,
            when=_when,
        )

    def page(self, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
        text = self._templates.get_template(f"{template}.html").render(values, status=self._current_status())
        return HTMLResponse(text, status_code, HEADERS)
