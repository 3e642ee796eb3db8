"""The process's PyTorch settings: kept out of the arithmetic, and tuned for it."""

import ctypes
import functools
import os
import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from gradmint_engine.errors import EngineError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
THREADED_ELEMENTS = 2**19
_usual_threads = functools.cache(torch.get_num_threads)


@contextmanager
def plain_arithmetic(device: torch.device) -> Iterator[None]:
    """No autograd, no autocast, and float32 products that keep all their bits."""
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        products = (torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn).matmul
        if (precision := products.fp32_precision) not in ("none", "ieee"):
            stack.callback(setattr, products, "fp32_precision", precision)
            products.fp32_precision = "ieee"
        yield


def fit_threads(elements: int) -> None:
    """For work on tensors of about this size. Waking threads for a small one takes longer than the work.

    It lasts for the calling thread and those started later.
    """
    usual = _usual_threads()
    torch.set_num_threads(usual if elements >= THREADED_ELEMENTS else 1)


def check_device(name: str) -> None:
    """For a daemon that may not need its device for hours. It takes none of a GPU's memory."""
    if found := re.fullmatch("cuda(?::([0-9]{1,9}))?", name):
        if int(found[1] or 0) >= (count := torch.cuda.device_count()):
            raise EngineError(f"can't use the device {name!r} (there are {count} GPUs): choose auto, cpu or cuda:N")
    elif name != "auto":
        open_device(name)


def open_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise EngineError(f"can't use the device {name!r} ({cause}): choose auto, cpu or cuda:N") from None
    if device.type == "meta":
        raise EngineError("can't use the device 'meta', which computes nothing: choose auto, cpu or cuda:N")
    _tune_allocator(device.type)
    return device


@functools.cache
def _tune_allocator(kind: str) -> None:
    if kind == "cpu" and platform.libc_ver()[0] == "glibc":
        # By default glibc gives large temporaries back to the kernel, and faulting them in takes a fifth of a step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**28)
    chosen = {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & os.environ.keys()
    if kind == "cuda" and platform.system() == "Linux" and not chosen:
        # Otherwise fragments waste more of a full card than the memory plan leaves spare.
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
