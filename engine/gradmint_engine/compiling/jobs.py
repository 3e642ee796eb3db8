"""What to compile, and where the result is kept."""

import functools
import os
import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from blake3 import blake3
from torch import Tensor

from gradmint_engine.layers import Setting

STAGE_SOURCES = ("arithmetic", "attention", "head", "kernels", "layers", "optimisers", "tiles")


class Layout(NamedTuple):
    """Stands for a tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def outline(value: Any, tensors: list[Tensor]) -> Any:
    """Nested tuples with a Layout for each tensor. The tensors are appended to `tensors`."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return Layout(value.shape, value.stride(), value.dtype)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [outline(item, tensors) for item in value])
    return value


def fill(shape: Any, tensors: Iterator[Tensor]) -> Any:
    """The inverse of `outline`."""
    if type(shape) is Layout:
        return next(tensors)
    if isinstance(shape, tuple):
        return tuple.__new__(type(shape), [fill(item, tensors) for item in shape])
    return shape


def cache_folder() -> Path:
    if chosen := os.environ.get("GRADMINT_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gradmint"


@functools.cache
def _build(device: torch.device) -> str:
    """Changes with anything, besides a job's own fields, that compiled code depends on."""
    package = Path(__file__).parents[1]
    sources = [package / f"{name}.py" for name in (*STAGE_SOURCES, "compiling/worker")]
    if device.type == "cuda":
        sources += [package / "compiling/rows.py", *sorted(package.glob("gpu/*.py"))]
        chip = f"{torch.cuda.get_device_name(device)} {device.index}"
    else:
        listing = Path("/proc/cpuinfo")
        lines = listing.read_text().splitlines() if listing.exists() else []
        features = next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())
        chip = f"{features} {torch.backends.cpu.get_cpu_capability()}"
    text = b"".join(source.read_bytes() for source in sources)
    return blake3(text + f"{torch.__version__} {sys.version} {chip}".encode()).hexdigest(8)


@dataclass(frozen=True)
class Job:
    stage: Callable[..., Any]
    setting: Setting
    inputs: tuple[Any, ...]
    layouts: tuple[Layout, ...]
    device: torch.device
    threads: int

    def path(self) -> Path:
        name = blake3(repr((self.setting, self.inputs, self.threads)).encode()).hexdigest(12)
        suffix = "so" if self.device.type == "cpu" else "py"
        return cache_folder() / "stages" / _build(self.device) / f"{self.stage.__name__}-{name}.{suffix}"
