"""Ethereum's JSON-RPC over the embedded chain."""

import json
import threading
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, cast

from eth.abc import SignedTransactionAPI
from eth.exceptions import PyEVMError, Revert
from eth.vm.forks import PragueVM
from eth.vm.spoof import SpoofTransaction
from eth_keys.exceptions import BadSignature
from eth_typing import Address
from eth_utils import ValidationError
from rlp.exceptions import RLPException

from gradmint_cli.devnet.blocks import BASE_FEE, CHAIN_ID, GAS_LIMIT, Block, Blocks, from_hex, to_hex

NO_ONE = "0x" + "00" * 20
EMPTY_BLOOM = "0x" + "00" * 256
MAX_BATCH = 100
MAX_CLOCK_STEP_S = 2**40


class Refusal(Exception):
    def __init__(self, code: int, message: str, data: str | None = None) -> None:
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


class Outcome(NamedTuple):
    output: str
    gas: int
    error: tuple[int, str, str | None] | None


class EmbeddedChain:
    """With no folder it lives in memory. Safe to share between threads."""

    def __init__(self, folder: Path | None = None, fund: Iterable[str] = ()) -> None:
        self._blocks = Blocks(folder)
        self._lock = threading.RLock()
        self._cached_call = lru_cache(maxsize=2048)(self._execute)
        self.fund(*fund)
        self._methods: dict[str, Callable[..., Any]] = {
            "web3_clientVersion": lambda: "gradmint-embedded",
            "net_version": lambda: str(CHAIN_ID),
            "eth_chainId": lambda: hex(CHAIN_ID),
            "eth_accounts": list,
            "eth_syncing": lambda: False,
            "eth_gasPrice": lambda: hex(BASE_FEE),
            "eth_maxPriorityFeePerGas": lambda: "0x0",
            "eth_blockNumber": lambda: hex(len(self._blocks.all) - 1),
            "eth_getBalance": lambda who, at="latest": hex(self._account("get_balance", who, at)),
            "eth_getTransactionCount": lambda who, at="latest": hex(self._account("get_nonce", who, at)),
            "eth_getCode": lambda who, at="latest": to_hex(self._account("get_code", who, at)),
            "eth_getBlockByNumber": lambda at, full=False: _block_json(self._find(at), full),
            "eth_getBlockByHash": lambda key, full=False: _block_json(self._blocks.by_hash.get(key.lower()), full),
            "eth_getTransactionByHash": lambda key: _transaction_json(self._blocks.by_hash.get(key.lower())),
            "eth_getTransactionReceipt": lambda key: _transaction_json(self._blocks.by_hash.get(key.lower())),
            "eth_getLogs": self._logs,
            "eth_call": lambda call, at="latest": self._call(call, at).output,
            # py-evm runs it once, not in a search, so allow for the 64th that each nested call holds back.
            "eth_estimateGas": lambda call, at=None: hex(min(GAS_LIMIT, self._call(call, "pending").gas * 16 // 15)),
            "eth_sendRawTransaction": self._send,
            "evm_increaseTime": lambda step: self.advance(int(step, 16) if isinstance(step, str) else step),
            "evm_mine": lambda: self.advance(0),
        }

    def fund(self, *addresses: str) -> None:
        with self._lock:
            self._blocks.fund([address.lower() for address in addresses])

    def advance(self, seconds: int) -> None:
        """Move the clock on for good, and mine an empty block."""
        if not isinstance(seconds, int) or not 0 <= seconds < MAX_CLOCK_STEP_S:
            raise ValueError("the clock moves only forwards, by whole seconds")
        with self._lock:
            self._blocks.clock_offset_s += seconds
            self._blocks.mine_empty()

    def rewind(self, block: int) -> None:
        """Drop every later block, as a reorganisation would, and any time that they added to the clock."""
        with self._lock:
            self._blocks.rewind(block)

    def close(self) -> None:
        with self._lock:
            self._blocks.close()

    def post(self, body: bytes) -> bytes:
        try:
            request = json.loads(body)
        except (ValueError, RecursionError):
            return b'{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"parse error"}}'
        batch = isinstance(request, list) and 0 < len(request) <= MAX_BATCH
        return json.dumps([self._answer(one) for one in request] if batch else self._answer(request)).encode()

    def _answer(self, request: Any) -> dict[str, Any]:
        reply = {"jsonrpc": "2.0", "id": request.get("id") if isinstance(request, dict) else None}
        try:
            if request["method"] not in self._methods:
                raise Refusal(-32601, f"the method {request['method'][:60]} does not exist")
            return reply | {"result": self._methods[request["method"]](*request.get("params") or ())}
        except Refusal as refusal:
            return reply | {"error": refusal.error}
        except (ValidationError, PyEVMError, RLPException, BadSignature) as error:
            return reply | {"error": {"code": -32000, "message": str(error)[:300]}}
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            return reply | {"error": {"code": -32602, "message": f"invalid request: {error}"[:300]}}

    def _number(self, tag: str) -> int:
        if tag in ("latest", "pending", "safe", "finalized"):
            return len(self._blocks.all) - 1
        return 0 if tag == "earliest" else int(tag, 16)

    def _find(self, tag: str) -> Block | None:
        number = self._number(tag)
        return self._blocks.all[number] if 0 <= number < len(self._blocks.all) else None

    def _require(self, tag: str) -> Block:
        if block := self._find(tag):
            return block
        raise Refusal(-32000, "header not found")

    def _account(self, getter: str, address: str, tag: str) -> Any:
        with self._lock:
            return getattr(self._blocks.state(self._require(tag)), getter)(from_hex(address))

    def _send(self, raw: str) -> str:
        with self._lock:
            return self._blocks.mine(from_hex(raw))

    def _call(self, call: dict[str, str], tag: str) -> Outcome:
        data = call.get("input") or call.get("data") or "0x"
        message = (call.get("from") or NO_ONE, call.get("to") or "0x", data, call.get("value") or "0x0")
        if tag == "pending":
            outcome = self._execute(None, *message)
        else:
            execute = self._cached_call if len(data) < 4096 else self._execute
            outcome = execute(self._require(tag)["hash"], *message)
        if outcome.error:
            raise Refusal(*outcome.error)
        return outcome

    def _execute(self, block_hash: str | None, sender: str, to: str, data: str, value: str) -> Outcome:
        with self._lock:
            state = self._blocks.state(self._blocks.by_hash[block_hash] if block_hash else None)
            caller, calldata, wei = Address(from_hex(sender)), from_hex(data), int(value, 16)
            if wei > state.get_balance(caller):
                raise Refusal(-32000, "insufficient funds for transfer")
            state.delta_balance(caller, GAS_LIMIT * BASE_FEE)  # a call is free, and this state is thrown away
            unsigned = PragueVM.create_unsigned_transaction(
                nonce=state.get_nonce(caller),
                gas_price=BASE_FEE,
                gas=GAS_LIMIT,
                to=Address(from_hex(to)),
                value=wei,
                data=calldata,
            )
            state.lock_changes()
            done = state.apply_transaction(cast(SignedTransactionAPI, SpoofTransaction(unsigned, from_=caller)))
        output, gas = to_hex(done.output), GAS_LIMIT - done.get_gas_remaining() + done.data_floor_gas
        if done.is_success:
            return Outcome(output, gas, None)
        if not isinstance(done.error, Revert):
            return Outcome(output, gas, (-32000, f"execution failed: {done.error}"[:300], None))
        reason = done.output[68:].rstrip(b"\0").decode(errors="replace")
        return Outcome(output, gas, (3, f"execution reverted: {reason}".removesuffix(": "), output))

    def _logs(self, query: dict[str, Any]) -> list[dict[str, Any]]:
        def choices(given: str | list[str] | None) -> set[str]:
            return {choice.lower() for choice in ([given] if isinstance(given, str) else given or ())}

        if "blockHash" in query:
            blocks = [self._blocks.by_hash[query["blockHash"].lower()]]
        else:
            first, last = (self._number(query.get(end) or "latest") for end in ("fromBlock", "toBlock"))
            blocks = self._blocks.all[max(first, 0) : max(last + 1, 0)]
        addresses, topics = choices(query.get("address")), [choices(topic) for topic in query.get("topics") or ()]
        return [
            log
            for block in blocks
            for log in _logs_json(block)
            if (not addresses or log["address"] in addresses)
            and len(topics) <= len(log["topics"])
            and all(not wanted or topic in wanted for wanted, topic in zip(topics, log["topics"], strict=False))
        ]


def _place(block: Block) -> dict[str, str]:
    return {
        "blockNumber": hex(block["number"]),
        "blockHash": block["hash"],
        "transactionHash": block["transaction"]["hash"],
        "transactionIndex": "0x0",
    }


def _logs_json(block: Block) -> list[dict[str, Any]]:
    logs = block["transaction"]["logs"] if block["transaction"] else ()
    return [log | _place(block) | {"logIndex": hex(index), "removed": False} for index, log in enumerate(logs)]


def _transaction_json(block: Block | None) -> dict[str, Any] | None:
    """A transaction and its receipt in one object."""
    if not block or not (transaction := block["transaction"]):
        return None
    receipt = {"logs": _logs_json(block), "cumulativeGasUsed": transaction["gasUsed"], "logsBloom": EMPTY_BLOOM}
    return transaction | _place(block) | receipt


def _block_json(block: Block | None, full: bool) -> dict[str, Any] | None:
    if block is None:
        return None
    transaction = block["transaction"]
    return {
        "number": hex(block["number"]),
        "hash": block["hash"],
        "parentHash": block["parent"],
        "stateRoot": block["state_root"],
        "timestamp": hex(block["timestamp"]),
        "miner": NO_ONE,
        "difficulty": "0x0",
        "extraData": "0x",
        "gasLimit": hex(GAS_LIMIT),
        "gasUsed": transaction["gasUsed"] if transaction else "0x0",
        "baseFeePerGas": hex(BASE_FEE),
        "transactions": [_transaction_json(block) if full else transaction["hash"]] if transaction else [],
    }
