"""Divides a stream of tokens between training and held-out text, without knowing how long the stream will be.

The stream is cut into periods, and the last block of each is held out, so one small file and a million documents
both get their share, spread evenly. At the cap, every other block goes back to training and the period doubles.
"""

import numpy as np

from gradmint_protocol.errors import BadInput
from gradmint_training.corpus.tree import Tokens, TreeWriter

HELD_OUT_SHARE = 0.02
BLOCK_TOKENS = 2048
MAX_BLOCKS = 1024


def check_share(share: float) -> None:
    if not 1e-9 <= share <= 0.5:
        raise BadInput(f"the held-out share must be above 0 and at most 0.5, not {share:g}: runs are scored on it")


class Splitter:
    def __init__(self, training: TreeWriter, held_out: TreeWriter, share: float) -> None:
        self._training, self._held_out = training, held_out
        self._period = round(BLOCK_TOKENS / share)
        self._seen = 0  # Tokens of the current period, the tail among them.
        self._tail: Tokens = np.empty(0, np.uint8)
        # One array: small ones kept among the large passing batches would fragment the heap.
        self._blocks, self._held = np.empty((MAX_BLOCKS, BLOCK_TOKENS), training.dtype), 0

    def write(self, tokens: Tokens) -> None:
        while len(tokens):
            part, tokens = np.split(tokens, [min(len(tokens), self._period - self._seen)])
            self._seen += len(part)
            self._keep_tail(np.concatenate([self._tail, part]), BLOCK_TOKENS)
            if self._seen == self._period:
                self._end_period()

    def finish(self) -> None:
        share_of_last_period = -(-self._seen * BLOCK_TOKENS // self._period)
        self._keep_tail(self._tail, share_of_last_period)
        for block in (*self._blocks[: self._held], self._tail):
            self._held_out.write(block)

    def _keep_tail(self, tokens: Tokens, count: int) -> None:
        cut = max(0, len(tokens) - count)
        self._training.write(tokens[:cut])
        self._tail = tokens[cut:].copy()

    def _end_period(self) -> None:
        self._blocks[self._held] = self._tail
        self._held += 1
        self._tail, self._seen = np.empty(0, np.uint8), 0
        if self._held == MAX_BLOCKS:
            for block in self._blocks[::2]:
                self._training.write(block)
            self._held //= 2
            self._blocks[: self._held] = self._blocks[1::2]
            self._period *= 2
