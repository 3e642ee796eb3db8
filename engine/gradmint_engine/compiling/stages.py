"""Runs each stage eagerly until a compiled twin is ready and has given the same results on real inputs."""

import importlib.util
import logging
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gradmint_engine.compiling.jobs import Job, Layout, fill, outline
from gradmint_engine.compiling.pool import shared_pool
from gradmint_engine.layers import Setting

# A stage is compiled once it has run eagerly for this long. On a GPU that is the time spent launching it.
PATIENCE_SECONDS = {"cpu": 12.0, "cuda": 0.1}
EAGERNESS = {"block": 8.0, "block_back": 8.0}  # these gain the most, so they wait less
LOOK_SECONDS = 1.0

Compiled = Callable[[list[Tensor]], list[Tensor]]
log = logging.getLogger(__name__)


@dataclass
class _Entry:
    job: Job
    path: Path
    patience: float
    next_look: float = 0.0
    settled: bool = False  # its twin has been tried
    compiled: Compiled | None = None
    results: Any = None


class CompiledStages:
    def __init__(self, setting: Setting, device: torch.device, always: bool) -> None:
        self._setting, self._device, self._always = setting, device, always
        self._entries: dict[tuple[Any, ...], _Entry] = {}
        self.refused: list[str] = []

    @property
    def in_use(self) -> list[str]:
        return [entry.job.stage.__name__ for entry in self._entries.values() if entry.compiled]

    def settle(self) -> None:
        """Called between steps: with "always", wait for all that has been asked for."""
        if self._always:
            shared_pool().wait()

    def run(self, stage: Callable[..., Any], *inputs: Any) -> Any:
        tensors: list[Tensor] = []
        key = stage, outline(inputs, tensors), torch.get_num_threads() if self._device.type == "cpu" else 1
        if (entry := self._entries.get(key)) is None:
            layouts = tuple(Layout(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors)
            job = Job(stage, self._setting, key[1], layouts, self._device, key[2])
            patience = 0.0 if self._always else PATIENCE_SECONDS[self._device.type] / EAGERNESS.get(stage.__name__, 1)
            entry = self._entries[key] = _Entry(job, job.path(), patience)
        if entry.compiled:
            return fill(entry.results, iter(entry.compiled(tensors)))
        started = time.monotonic()
        result = stage(self._setting, *inputs)
        if not entry.settled:
            self._consider(entry, tensors, result, started)
        return result

    def _consider(self, entry: _Entry, tensors: list[Tensor], result: Any, started: float) -> None:
        now = time.monotonic()
        if self._always or now >= entry.next_look:
            entry.next_look = now + LOOK_SECONDS
            if os.access(entry.path, os.R_OK):
                self._adopt(entry, tensors, result)
                return
        entry.patience -= now - started
        if entry.patience <= 0:
            entry.patience = torch.inf
            shared_pool().submit(entry.job, entry.path)

    def _adopt(self, entry: _Entry, tensors: list[Tensor], result: Any) -> None:
        expected: list[Tensor] = []
        entry.results = outline(result, expected)
        if not all(torch.equal(tensor, tensor) for tensor in expected):
            return  # NaN proves nothing either way
        entry.settled = True
        try:
            compiled = _load(entry.path)
            found = compiled(tensors)
        except torch.OutOfMemoryError:
            entry.settled = False
            return
        except (RuntimeError, OSError, SyntaxError, AttributeError) as error:
            entry.path.unlink(missing_ok=True)  # so that the next start compiles it afresh
            self._refuse(entry, str(error))
            return
        if len(found) == len(expected) and all(map(torch.equal, found, expected)):
            entry.compiled = compiled
        else:
            self._refuse(entry, "its results differ from the reference's")

    def _refuse(self, entry: _Entry, cause: str) -> None:
        self.refused.append(entry.job.stage.__name__)
        log.warning("Not using %s, so steps will be slower, with the same results: %s", entry.path, cause)


def _load(path: Path) -> Compiled:
    if path.suffix == ".so":
        return torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1).run
    from torch._inductor import config

    spec = importlib.util.spec_from_file_location(path.stem.replace("-", "_"), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with config.patch(compile_threads=1):
        spec.loader.exec_module(module)
    # Inductor's kernels take every pointer to be aligned to 16 bytes.
    return lambda tensors: module.call([_realigned(tensor) if tensor.data_ptr() % 16 else tensor for tensor in tensors])


def _realigned(tensor: Tensor) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)
