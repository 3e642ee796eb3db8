"""The log: a daemon's account of its work, and any command's long waits on the network."""

import logging
import os

from gradmint_cli.output import say

LOG_LEVEL_VARIABLE = "GRADMINT_LOG"


class _Say(logging.Handler):
    """Messages quote peers, whose text must not drive the terminal or forge lines."""

    def emit(self, record: logging.LogRecord) -> None:
        lines = self.format(record)
        for line in lines.splitlines() if record.exc_info else [lines]:
            say(line)


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=[_Say()])
    level = logging.DEBUG if os.environ.get(LOG_LEVEL_VARIABLE) == "debug" else logging.INFO
    for package in ("gradmint_node", "gradmint_validator", "gradmint_ledger", "gradmint_network"):
        logging.getLogger(package).setLevel(level)
