"""Starts a devnet's processes, restarts any that is killed, and ends them all."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gradmint_cli.output import say
from gradmint_network.files import write_atomically
from gradmint_protocol.errors import BadInput, Unreachable

MAX_CRASHES = 2
HONEST = "honest"


@dataclass
class _Child:
    arguments: list[str]
    threads: int
    process: subprocess.Popen[bytes]
    crashes: int = 0


class Processes:
    """Every process is safe to kill at any moment, so that is how they are ended."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._children = folder, dict[str, _Child]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children.values():
            self._kill(child)
        for child in self._children.values():
            child.process.wait()
        (self._folder / "pids.json").unlink(missing_ok=True)

    def _kill(self, child: _Child) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.process.pid, signal.SIGKILL)
        if child.process.stdin:
            child.process.stdin.close()

    def _log(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.log"

    def start(self, name: str, kind: str, *arguments: object, threads: int = 1, crashes: int = 0) -> None:
        words = [kind, *map(str, arguments)]
        self._log(name).parent.mkdir(exist_ok=True)
        with self._log(name).open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "gradmint_cli.devnet.child", *words],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={"OMP_NUM_THREADS": str(threads)} | dict(os.environ),
                process_group=0,  # Ctrl-C reaches only the devnet, which then ends the rest
            )
        self._children[name] = _Child(words, threads, process, crashes)
        pids = {name: child.process.pid for name, child in self._children.items()}
        write_atomically(self._folder / "pids.json", json.dumps(pids).encode())

    def is_running(self, name: str) -> bool:
        return name in self._children and self._children[name].process.poll() != 0

    def watch(self) -> None:
        for name, child in list(self._children.items()):
            status = child.process.poll()
            if not status:
                continue
            self._kill(child)
            last_line = self._log(name).read_text(errors="replace").rstrip().rpartition("\n")[2]
            if status == BadInput.exit_status:
                raise BadInput(f"{name}: {last_line.removeprefix('gradmint: ')}")
            if child.crashes >= MAX_CRASHES:
                raise Unreachable(f"{name} keeps failing ({last_line}); see {self._log(name)}")
            say(f"{name} {'was killed' if status < 0 else 'failed'}; starting it again")
            self.start(name, *child.arguments, threads=child.threads, crashes=child.crashes + (status > 0))
