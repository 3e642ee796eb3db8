"""Real devnets, on a model so small that a round takes under a second."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.ports import wait_until

GRADMINT = [sys.executable, "-c", "from gradmint_cli.main import main; main()"]
TINY = {
    "model.width": 32,
    "model.hidden": 64,
    "model.layers": 1,
    "model.heads": 1,
    "model.kv_heads": 1,
    "work.sequence_length": 16,
    "work.rows": 4,
    "work.steps": 4,
    "work.stint_jobs": 2,
    "work.held_out_rows": 8,
}


def gradmint(*arguments, status=0, timeout_s=240, **options):
    done = subprocess.run(
        [*GRADMINT, *map(str, arguments)], capture_output=True, text=True, timeout=timeout_s, **options
    )
    assert status in (None, done.returncode), done.stderr
    return done


def as_json(*arguments, **options):
    return json.loads(gradmint(*arguments, "--json", **options).stdout)


def prose(path):
    from pydoc_data.topics import topics

    path.write_text("\n".join(topics.values())[:200_000])
    return path


def tiny_options(folder, *arguments, changes=None):
    """`arguments` may be a whole line of the manual, whose book is this text."""
    folder.mkdir(parents=True, exist_ok=True)
    sets = [f"--set={key}={value}" for key, value in (TINY | (changes or {})).items() if value is not None]
    arguments = arguments[1:] if arguments[:1] == ("devnet",) else arguments
    return ["devnet", "--dir", folder, *sets, *arguments, "--data", prose(folder / "text.txt"), "--json"]


@dataclass
class Finished:
    """`result` is what `devnet --json` printed."""

    folder: Path
    result: dict

    def miners(self, cheat):
        return [miner for miner in self.result["miners"] if miner["cheat"] == cheat]


def run_devnet(folder, *arguments, changes=None, **options):
    return Finished(folder, json.loads(gradmint(*tiny_options(folder, *arguments, changes=changes), **options).stdout))


@dataclass
class Running:
    folder: Path
    process: subprocess.Popen

    @property
    def public(self):
        return json.loads((self.folder / "devnet.json").read_text())

    @property
    def pids(self):
        return json.loads((self.folder / "pids.json").read_text())

    @property
    def progress(self):
        return (self.folder / "progress.txt").read_text()

    def await_progress(self, text, timeout_s=180):
        wait_until(lambda: text in self.progress or self.process.poll() is not None, repr(text), timeout_s)
        assert text in self.progress, self.progress

    def signal(self, name, number=signal.SIGKILL):
        os.kill(self.pids[name], number)

    def finish(self, timeout_s=300):
        """Waits for the result, which comes before the end under --keep."""
        output = self.folder / "result.json"
        wait_until(lambda: output.read_text().endswith("\n") or self.process.poll() is not None, "the end", timeout_s)
        assert output.read_text(), self.progress
        return Finished(self.folder, json.loads(output.read_text()))


@contextmanager
def running_devnet(folder, *arguments, changes=None, prefix=(), **options):
    command = [*prefix, *GRADMINT, *map(str, tiny_options(folder, *arguments, changes=changes))]
    (folder / "devnet.json").unlink(missing_ok=True)
    with (
        (folder / "result.json").open("w") as output,
        (folder / "progress.txt").open("w") as progress,
        subprocess.Popen(command, stdout=output, stderr=progress, **options) as process,
    ):
        try:
            devnet = Running(folder, process)
            devnet.await_progress("Up:")
            yield devnet
        finally:
            process.terminate()
