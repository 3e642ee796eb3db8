"""JSON-RPC through one function that the caller supplies, so that web3 never opens a connection of its own."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from web3 import Web3
from web3.exceptions import Web3Exception
from web3.providers import JSONBaseProvider
from web3.types import RPCEndpoint, RPCResponse

from gradmint_protocol.errors import BadInput, Unreachable

Post = Callable[[bytes], bytes]
REASON_SELECTOR = "0x08c379a0"


class Reverted(BadInput):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"the contract refused: {self.reason}"


class RpcRefusal(Unreachable):
    """The RPC answered with an error that is no verdict of a contract's."""


def _failure(method: str, error: Any) -> Reverted | RpcRefusal:
    message, data = str(error["message"])[:300], error.get("data")
    if isinstance(data, str) and data.startswith(REASON_SELECTOR):
        encoded = bytes.fromhex(data.removeprefix(REASON_SELECTOR))
        length = min(int.from_bytes(encoded[32:64]), 300)
        return Reverted(encoded[64 : 64 + length].decode(errors="replace"))
    if "execution reverted" in message.lower():
        return Reverted(message.partition("reverted")[2].strip(": ") or "no reason given")
    return RpcRefusal(f"the chain's RPC refused {method}: {message}")


class _Provider(JSONBaseProvider):
    def __init__(self, post: Post) -> None:
        super().__init__()
        self._post = post

    def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        try:
            response = json.loads(self._post(self.encode_rpc_request(method, params)))
        except OSError as error:
            raise Unreachable(f"can't reach the chain's RPC ({error}); check --rpc") from None
        # Raised here, a revert never reaches the part of web3 that would fetch the URLs it names.
        if response.get("error"):
            raise _failure(method, response["error"])
        return response


def connect(post: Post) -> Web3:
    provider = _Provider(post)
    provider.global_ccip_read_enabled = False
    return Web3(provider, middleware=[], ens=None)


def raw_block(web3: Web3, block: int | None) -> dict[str, Any]:
    """Not through get_block, which refuses the long extraData of proof-of-authority chains."""
    tag = "latest" if block is None else hex(block)
    found = web3.provider.make_request(RPCEndpoint("eth_getBlockByNumber"), [tag, False])["result"]
    if found is None:
        raise Unreachable(f"the chain's RPC has no block {block}; wait, or try another --rpc")
    return found


@contextmanager
def untrusted_answers() -> Iterator[None]:
    """web3 trips over a malformed answer in many ways. All of them mean that this RPC is of no use."""
    try:
        yield
    except (Web3Exception, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise Unreachable(f"the chain's RPC gave an unusable answer ({str(error)[:100]}); try another --rpc") from None
