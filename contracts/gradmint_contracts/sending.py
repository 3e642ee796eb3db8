"""Getting one transaction mined exactly once."""

import threading
import time
from typing import Any, cast

from eth_account.signers.local import LocalAccount
from hexbytes import HexBytes
from web3.eth import Eth
from web3.exceptions import TransactionNotFound
from web3.types import TxParams, TxReceipt

from gradmint_contracts.rpc import Reverted, RpcRefusal, raw_block
from gradmint_protocol.errors import BadInput, Unreachable

ATTEMPTS = 4
WAIT_S = 45.0
# A transaction can cost more than its estimate if another lands first: a vote may become the deciding one.
SPARE_GAS = 100_000

_turns: dict[tuple[int, str], threading.Lock] = {}


class NoGas(BadInput):
    def __init__(self, address: str) -> None:
        super().__init__(f"{address} can't pay for gas; send it some of the chain's own coin")


def send(eth: Eth, chain_id: int, account: LocalAccount, request: dict[str, Any]) -> TxReceipt:
    # A sender's turn lasts until its transaction is mined, so that the next one's estimate sees the effect.
    with _turns.setdefault((chain_id, account.address), threading.Lock()):
        receipt = _mine(eth, chain_id, account, request)
    if not receipt["status"]:
        eth.call(cast(TxParams, request), receipt["blockNumber"], ccip_read_enabled=False)  # raises the reason
        raise Reverted(f"transaction {receipt['transactionHash'].to_0x_hex()} failed")
    return receipt


def _mine(eth: Eth, chain_id: int, account: LocalAccount, request: dict[str, Any]) -> TxReceipt:
    spare_wei = eth.get_balance(account.address) - request["value"]
    if spare_wei <= 0:
        raise NoGas(account.address)
    gas = eth.estimate_gas(cast(TxParams, request))
    if request["data"] != "0x":
        gas += gas // 5 + SPARE_GAS
    nonce = eth.get_transaction_count(account.address, "pending")
    fees: dict[str, int] = {}
    sent: list[HexBytes] = []  # all with one nonce, so at most one of them is ever mined
    for attempt in range(1, ATTEMPTS + 1):
        # Nodes replace a waiting transaction only with one that offers at least a tenth more.
        fees = {name: max(fee, fees.get(name, 0) * 5 // 4 + 1) for name, fee in _fees(eth).items()}
        # Checked before signing: an RPC could keep a transaction that it refused, and send it once there is gas.
        if not sent and gas * max(fees.values()) > spare_wei:
            raise NoGas(account.address)
        signed = account.sign_transaction({**request, **fees, "gas": gas, "nonce": nonce, "chainId": chain_id})
        try:
            eth.send_raw_transaction(signed.raw_transaction)
        except RpcRefusal:
            # Failover can deliver a transaction twice, and then the refusal is of the copy.
            if not sent and not _is_known(eth, signed.hash):
                taken, nonce = nonce, eth.get_transaction_count(account.address, "pending")
                if nonce == taken or attempt == ATTEMPTS:
                    raise
                fees = {}
                continue  # another process with this key took the nonce
        except Unreachable as error:
            raise _in_doubt(signed.hash, str(error)) from None
        sent.append(signed.hash)
        if receipt := _wait(eth, sent):
            return receipt
    raise _in_doubt(sent[-1], f"not mined after {ATTEMPTS * WAIT_S:.0f} s")


def _fees(eth: Eth) -> dict[str, int]:
    latest = raw_block(eth.w3, None)
    if latest.get("baseFeePerGas") is None:
        return {"gasPrice": eth.gas_price}
    tip = eth.max_priority_fee
    return {"maxFeePerGas": 2 * int(latest["baseFeePerGas"], 16) + tip, "maxPriorityFeePerGas": tip}


def _is_known(eth: Eth, transaction: HexBytes) -> bool:
    try:
        eth.get_transaction(transaction)
    except TransactionNotFound:
        return False
    return True


def _wait(eth: Eth, transactions: list[HexBytes]) -> TxReceipt | None:
    deadline, pause_s = time.monotonic() + WAIT_S, 0.05
    while time.monotonic() < deadline:
        for transaction in transactions:
            try:
                return eth.get_transaction_receipt(transaction)
            except (TransactionNotFound, Unreachable):
                continue  # giving up now would invite the caller to send it again
        time.sleep(pause_s)
        pause_s = min(2.0, 2 * pause_s)
    return None


def _in_doubt(transaction: HexBytes, cause: str) -> Unreachable:
    return Unreachable(f"transaction {transaction.to_0x_hex()} may yet be mined, so look before repeating it: {cause}")
