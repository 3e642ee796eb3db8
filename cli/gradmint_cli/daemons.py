"""What the long-running commands share: a way to stop, sizes, and an address to listen on."""

import os
import re
import signal
import threading
from types import FrameType

from gradmint_cli.options import Parsed
from gradmint_cli.output import INTERRUPTED
from gradmint_protocol.errors import BadInput


def stop_on_signals() -> threading.Event:
    """The first interrupt asks for an orderly stop. The second ends the process, which is always safe."""
    stop = threading.Event()

    def interrupted(number: int, frame: FrameType | None) -> None:
        if stop.is_set():
            os._exit(INTERRUPTED)
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupted)
    return stop


def _parse_listen(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[?(.*?)\]?:)?([0-9]{1,5})", text)
    if not found or int(found[2]) > 65535:
        raise BadInput(f"{text!r} is not an address to listen on; write PORT or HOST:PORT")
    return found[1] or "127.0.0.1", int(found[2])


def _parse_bytes(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(?:([KMGT])(i?)B?)?", text.strip(), re.IGNORECASE)
    if not found or not float(found[1]):
        raise BadInput(f"{text!r} is not a size; write it like 8GB or 500MiB")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("KMGT".index((found[2] or "G").upper()) + 1))


LISTEN = Parsed("[host:]port", _parse_listen)
BYTES = Parsed("size", _parse_bytes)  # a bare number is in GB
