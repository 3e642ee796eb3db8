"""Merkle trees over Keccak-256, in the one form that the contracts check too.

Pairs are sorted before hashing, so a proof is only a list of siblings. A leaf is hashed twice, so that none can pass
for an inner node. A leaf whose position matters must hold its own index.
"""

from collections.abc import Iterable, Sequence

from eth_hash.auto import keccak

from gradmint_protocol.hashing import ZERO_HASH, Hash


def leaf_hash(leaf: bytes) -> Hash:
    return Hash(keccak(keccak(leaf)))


def _parent(left: bytes, right: bytes) -> Hash:
    return Hash(keccak(left + right if left < right else right + left))


class MerkleTree:
    def __init__(self, leaves: Iterable[bytes]) -> None:
        level = [leaf_hash(leaf) for leaf in leaves]
        self._levels = [level]
        while len(level) > 1:
            odd_one_out = level[-1:] if len(level) % 2 else []
            level = [_parent(level[i], level[i + 1]) for i in range(0, len(level) - 1, 2)] + odd_one_out
            self._levels.append(level)

    @property
    def root(self) -> Hash:
        """All zeros for a tree with no leaves."""
        return self._levels[-1][0] if self._levels[-1] else ZERO_HASH

    def proof(self, index: int) -> list[Hash]:
        siblings = []
        for level in self._levels[:-1]:
            if index ^ 1 < len(level):
                siblings.append(level[index ^ 1])
            index //= 2
        return siblings


def proves(root: bytes, leaf: bytes, proof: Sequence[bytes]) -> bool:
    node = leaf_hash(leaf)
    for sibling in proof:
        node = _parent(node, sibling)
    return node == root
