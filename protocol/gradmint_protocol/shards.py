"""Which text a job trains on.

A run has one endless stream of sequences, and each seat takes the next stretch of it. An epoch visits every sequence
of the corpus once, in an order that the seed fixes.
"""

from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import derive
from gradmint_protocol.messages import Seat
from gradmint_protocol.spec import Spec, Work

# Past this size a corpus is dealt in blocks of neighbouring sequences, so that a miner fetches few chunks.
SMALL_CORPUS_TOKENS = 1 << 25
BLOCK_TOKENS = 1 << 16
FEISTEL_ROUNDS = 4


def shuffled(index: int, count: int, key: bytes) -> int:
    """A keyed permutation of range(count), with no table: a Feistel network, repeated until it lands in range."""
    half = max(1, ((count - 1).bit_length() + 1) // 2)
    mask = (1 << half) - 1
    while True:
        left, right = index >> half, index & mask
        for turn in range(FEISTEL_ROUNDS):
            left, right = right, left ^ int.from_bytes(derive("shuffle", key, turn, right)[:8]) & mask
        index = left << half | right
        if index < count:
            return index


def check_corpus_size(work: Work, training_tokens: int, held_out_tokens: int) -> None:
    needed = work.tokens(work.max_size) + work.sequence_length
    if training_tokens < needed or held_out_tokens <= work.sequence_length:
        raise BadInput(
            f"the corpus is too small: it has {training_tokens:,} training and {held_out_tokens:,} held-out tokens, and"
            f" this run needs {needed:,} and {work.sequence_length + 1:,}; give it more text, or lower"
            " work.max_size, steps, rows or sequence_length"
        )


def sequence_starts(spec: Spec, seat: Seat, training_tokens: int) -> list[int]:
    """The first token of each of a job's sequences, in training order."""
    length = spec.work.sequence_length
    per_block = 1 if training_tokens <= SMALL_CORPUS_TOKENS else max(1, BLOCK_TOKENS // length)
    blocks = (training_tokens - length) // length // per_block
    block_starts: dict[int, int] = {}
    starts = []
    for place in range(seat.shard, seat.shard + spec.work.sequences(seat.size)):
        block, within = divmod(place, per_block)
        if block not in block_starts:
            epoch, turn = divmod(block, blocks)
            key = derive("epoch", spec.seed, epoch)
            shift = int.from_bytes(key[:8]) % length  # so that each epoch cuts the text in other places
            block_starts[block] = shift + shuffled(turn, blocks, key) * per_block * length
        starts.append(block_starts[block] + within * length)
    return starts if per_block == 1 else sorted(starts, key=lambda start: derive("mix", seat.shard, start))
