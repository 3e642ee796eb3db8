"""How much memory a device has free, and the most that some work took."""

import threading
from typing import Self

import torch

SAMPLE_SECONDS = 0.005


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    import psutil

    return psutil.virtual_memory().available


class PeakMemory:
    """On CUDA, the peak of all tensors. Elsewhere, that of the whole process, sampled."""

    def __init__(self, device: torch.device) -> None:
        self.bytes, self._device = 0, device
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> Self:
        if self._device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._device)
        else:
            self._sampler.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._device.type == "cuda":
            self.bytes = torch.cuda.max_memory_allocated(self._device)
        else:
            self._done.set()
            self._sampler.join()

    def _sample(self) -> None:
        import psutil

        process = psutil.Process()
        self.bytes = process.memory_info().rss
        while not self._done.wait(SAMPLE_SECONDS):
            self.bytes = max(self.bytes, process.memory_info().rss)
