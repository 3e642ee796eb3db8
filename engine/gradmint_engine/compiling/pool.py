"""Has jobs compiled in the background. File locks keep the machine's processes from doing the same work twice."""

import functools
import logging
import os
import pickle
import queue
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import torch
from filelock import FileLock

from gradmint_engine.compiling.jobs import Job, cache_folder

NICENESS = 3  # any lower a priority, and a busy machine would never finish compiling
LINGER_SECONDS = 2.0
MOST_WORKERS = 8

log = logging.getLogger(__name__)


def can_compile(device: torch.device) -> bool:
    if device.type == "cpu":
        return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")) is not None
    return device.type == "cuda"


class Pool:
    """Once a compile has failed no more are tried, and the stages concerned stay eager."""

    def __init__(self) -> None:
        self.failure: str | None = None
        self.built = 0
        self._jobs: queue.Queue[tuple[Job, Path]] = queue.Queue()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        for slot in range(min(max(cores // 2, 1), MOST_WORKERS)):
            threading.Thread(target=self._serve, args=(slot,), name="compiler", daemon=True).start()

    def submit(self, job: Job, path: Path) -> None:
        self._jobs.put((job, path))

    def wait(self) -> None:
        self._jobs.join()

    def _serve(self, slot: int) -> None:
        worker: subprocess.Popen[bytes] | None = None
        while True:
            try:
                job, path = self._jobs.get(timeout=LINGER_SECONDS if worker else None)
            except queue.Empty:
                _dismiss(worker)
                worker = None
                continue
            try:
                if not self.failure:
                    worker = self._compile(slot, worker, job, path)
            except OSError as error:
                _dismiss(worker)
                self.failure, worker = str(error), None
                log.warning("Compiling failed, so some steps will be slower, with the same results: %s", error)
            finally:
                self._jobs.task_done()

    def _compile(
        self, slot: int, worker: "subprocess.Popen[bytes] | None", job: Job, path: Path
    ) -> "subprocess.Popen[bytes] | None":
        path.parent.mkdir(parents=True, exist_ok=True)
        notes = path.parent / f"worker-{slot}.log"
        with FileLock(notes.with_suffix(".lock")), FileLock(path.with_suffix(".lock")):
            if path.exists():
                return worker
            worker = worker or _hire(notes)
            assert worker.stdin and worker.stdout
            with suppress(BrokenPipeError):
                worker.stdin.write(pickle.dumps((job, path)))
                worker.stdin.flush()
            if not worker.stdout.readline():
                _dismiss(worker)
                raise ChildProcessError(f"see {notes}")
            self.built += 1
            return worker


def _hire(notes: Path) -> "subprocess.Popen[bytes]":
    # The caller's Inductor settings could change the bits.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TORCHINDUCTOR_")}
    environment["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder() / "inductor")
    with notes.open("wb") as errors:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "gradmint_engine.compiling.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
            process_group=0 if os.name == "posix" else None,  # a new session would escape its niceness
        )
    if hasattr(os, "setpriority"):
        os.setpriority(os.PRIO_PROCESS, worker.pid, min(os.getpriority(os.PRIO_PROCESS, 0) + NICENESS, 19))
    return worker


def _dismiss(worker: "subprocess.Popen[bytes] | None") -> None:
    if worker is not None and worker.returncode is None:
        worker.communicate()


@functools.cache
def shared_pool() -> Pool:
    return Pool()
