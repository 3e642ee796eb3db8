"""What the long-running commands share: a log, a way to stop, and an address to listen on."""

import logging
import os
import re
import signal
import threading
from types import FrameType

from gradmint_cli.options import Parsed
from gradmint_cli.output import INTERRUPTED
from gradmint_protocol.errors import BadInput
from gradmint_protocol.text import plain

LOG_LEVEL_VARIABLE = "GRADMINT_LOG"


class _OneLine(logging.Formatter):
    """Messages quote peers, whose text must not drive the terminal or forge lines."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return plain(super().formatMessage(record))


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    level = logging.DEBUG if os.environ.get(LOG_LEVEL_VARIABLE) == "debug" else logging.INFO
    for package in ("gradmint_node", "gradmint_validator", "gradmint_ledger", "gradmint_network"):
        logging.getLogger(package).setLevel(level)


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
