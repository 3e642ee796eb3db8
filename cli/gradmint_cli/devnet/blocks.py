"""The embedded chain's blocks: py-evm's state, one transaction a block, each on disk before anyone hears of it.

A block is stored with the trie nodes it wrote, so a restart executes nothing. py-evm's own headers are not used: they
make each timestamp later than the last, which would run ahead of the clock.
"""

import json
import sqlite3
import time
from pathlib import Path
from typing import Any, cast

from eth.abc import ComputationAPI, SignedTransactionAPI
from eth.constants import BLANK_ROOT_HASH, ZERO_ADDRESS, ZERO_HASH32
from eth.db.atomic import AtomicDB
from eth.db.backends.memory import MemoryDB
from eth.vm.execution_context import ExecutionContext
from eth.vm.forks import PragueVM
from eth.vm.forks.prague.state import PragueState
from eth_hash.auto import keccak
from eth_typing import Address, BlockNumber, Hash32
from eth_utils import ValidationError

from gradmint_protocol.errors import BadInput

CHAIN_ID = 1337
GAS_LIMIT = 30_000_000
BASE_FEE = 10**9
FUNDED_WEI = 10**24
FORMAT_VERSION = 1

Block = dict[str, Any]  # number, timestamp, parent, state_root, hash, funded, and a transaction or None


def to_hex(data: bytes) -> str:
    return "0x" + data.hex()


def from_hex(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("0x"))


class _Nodes(MemoryDB):
    """Keeps every node, so that every block's state stays readable, and notes which are not yet on disk."""

    def __init__(self, stored: dict[bytes, bytes]) -> None:
        super().__init__(stored)
        self.unsaved: dict[bytes, bytes] = {}

    def __setitem__(self, key: bytes, value: bytes) -> None:
        self.kv_store[key] = self.unsaved[key] = value

    def __delitem__(self, key: bytes) -> None:
        pass


def _open_journal(folder: Path | None) -> sqlite3.Connection:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    try:
        journal = sqlite3.connect(folder / "chain.db" if folder else ":memory:", timeout=2, check_same_thread=False)
        journal.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        if journal.execute("PRAGMA user_version").fetchone()[0] not in (0, FORMAT_VERSION):
            raise BadInput(f"{folder} holds a chain from another version of Gradmint; choose another folder")
        journal.executescript(
            "CREATE TABLE IF NOT EXISTS nodes (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;"
            "CREATE TABLE IF NOT EXISTS blocks (number INTEGER PRIMARY KEY, block TEXT, clock_offset_s INTEGER);"
            f"PRAGMA user_version={FORMAT_VERSION}"
        )
    except sqlite3.DatabaseError as error:
        raise BadInput(f"can't open the chain in {folder} ({error}); is another process running it?") from None
    return journal


class Blocks:
    """Not for two threads at once."""

    def __init__(self, folder: Path | None) -> None:
        self._journal = _open_journal(folder)
        self._nodes = _Nodes(dict(self._journal.execute("SELECT key, value FROM nodes")))
        self._db = AtomicDB(self._nodes)
        self.all: list[Block] = []
        self.by_hash: dict[str, Block] = {}  # under the block's hash, and under its transaction's
        self.clock_offset_s = 0
        for block, offset_s in self._journal.execute("SELECT block, clock_offset_s FROM blocks ORDER BY number"):
            self._index(json.loads(block))
            self.clock_offset_s = offset_s

    def close(self) -> None:
        self._journal.close()

    def state(self, block: Block | None) -> PragueState:
        """After that block; or, for None, as the next block would begin."""
        if block is None:
            last = self.all[-1] if self.all else {"timestamp": 0, "state_root": to_hex(BLANK_ROOT_HASH)}
            now = int(time.time()) + self.clock_offset_s
            block = {**last, "number": len(self.all), "timestamp": max(cast(int, last["timestamp"]), now)}
        number = block["number"]
        context = ExecutionContext(
            coinbase=ZERO_ADDRESS,
            timestamp=block["timestamp"],
            block_number=BlockNumber(number),
            difficulty=0,
            mix_hash=ZERO_HASH32,
            gas_limit=GAS_LIMIT,
            prev_hashes=(Hash32(from_hex(self.all[earlier]["hash"])) for earlier in reversed(range(number))),
            chain_id=CHAIN_ID,
            base_fee_per_gas=BASE_FEE,
            excess_blob_gas=0,
        )
        return PragueState(self._db, context, Hash32(from_hex(block["state_root"])))

    def fund(self, addresses: list[str]) -> None:
        """Gas money, once for each address."""
        new = sorted(set(addresses).difference(*(block["funded"] for block in self.all)))
        if new or not self.all:
            state = self.state(None)
            for address in new:
                state.delta_balance(Address(from_hex(address)), FUNDED_WEI)
            self._append(state, None, new)

    def mine_empty(self) -> None:
        self._append(self.state(None), None, [])

    def mine(self, raw: bytes) -> str:
        transaction = PragueVM.get_transaction_builder().decode(raw)
        state = self.state(None)
        _check(transaction, state)
        state.lock_changes()
        computation = state.apply_transaction(transaction)
        self._append(state, _describe(transaction, computation, state), [])
        return to_hex(transaction.hash)

    def rewind(self, number: int) -> None:
        with self._journal:
            self._journal.execute("DELETE FROM blocks WHERE number > ?", (number,))
        (self.clock_offset_s,) = self._journal.execute("SELECT max(clock_offset_s) FROM blocks").fetchone()
        del self.all[number + 1 :]
        self.by_hash = {key: block for key, block in self.by_hash.items() if block["number"] <= number}

    def _append(self, state: PragueState, transaction: dict[str, Any] | None, funded: list[str]) -> None:
        state.persist()
        block: Block = {
            "number": len(self.all),
            "timestamp": state.timestamp,
            "parent": self.all[-1]["hash"] if self.all else to_hex(ZERO_HASH32),
            "state_root": to_hex(state.state_root),
            "funded": funded,
            "transaction": transaction,
        }
        block["hash"] = to_hex(keccak(json.dumps(block).encode()))
        with self._journal:
            self._journal.executemany("INSERT OR IGNORE INTO nodes VALUES (?, ?)", self._nodes.unsaved.items())
            row = (block["number"], json.dumps(block), self.clock_offset_s)
            self._journal.execute("INSERT INTO blocks VALUES (?, ?, ?)", row)
        self._nodes.unsaved.clear()
        self._index(block)

    def _index(self, block: Block) -> None:
        self.by_hash[block["hash"]] = block
        if block["transaction"]:
            self.by_hash[block["transaction"]["hash"]] = block
        self.all.append(block)


def _check(transaction: SignedTransactionAPI, state: PragueState) -> None:
    """What py-evm leaves to its callers, and the refusals that clients know by geth's words."""
    if transaction.chain_id != CHAIN_ID:
        raise ValidationError(f"invalid chain id: this is chain {CHAIN_ID}")
    if transaction.gas > GAS_LIMIT:
        raise ValidationError("exceeds block gas limit")
    if transaction.nonce != (expected := state.get_nonce(transaction.sender)):
        raise ValidationError("nonce too low" if transaction.nonce < expected else "nonce too high")
    if state.get_balance(transaction.sender) < transaction.gas * transaction.max_fee_per_gas + transaction.value:
        raise ValidationError("insufficient funds for gas * price + value")


def _describe(transaction: SignedTransactionAPI, computation: ComputationAPI, state: PragueState) -> dict[str, Any]:
    created = computation.msg.is_create and computation.is_success
    return {
        "hash": to_hex(transaction.hash),
        "type": hex(transaction.type_id or 0),
        "from": to_hex(transaction.sender),
        "to": to_hex(transaction.to) if transaction.to else None,
        "nonce": hex(transaction.nonce),
        "value": hex(transaction.value),
        "input": to_hex(transaction.data),
        "gas": hex(transaction.gas),
        "gasUsed": hex(PragueVM.finalize_gas_used(transaction, computation)),
        "effectiveGasPrice": hex(state.get_gas_price(transaction)),
        "status": hex(computation.is_success),
        "contractAddress": to_hex(computation.msg.storage_address) if created else None,
        "logs": [
            {"address": to_hex(address), "topics": [f"0x{topic:064x}" for topic in topics], "data": to_hex(data)}
            for address, topics, data in computation.get_log_entries()
        ],
    }
