"""JSON-RPC over a transport, to whichever of several URLs answers."""

import json
from collections.abc import Callable, Sequence

from gradmint_network.transport import Refused, Transport
from gradmint_network.urls import parse_url
from gradmint_protocol.errors import BadInput, Unreachable

MAX_ANSWER_BYTES = 32 << 20
RATE_LIMITED = 429  # as an error code, which some providers send under HTTP status 200


def _checked(url: str, answer: bytes) -> bytes:
    """A captive portal or a provider's error page must not pass for the chain."""
    try:
        document = json.loads(answer)
    except (ValueError, RecursionError):
        document = None
    for reply in document if isinstance(document, list) and document else [document]:
        if not isinstance(reply, dict) or not reply.keys() & {"result", "error"}:
            raise Unreachable(f"{parse_url(url).origin} does not speak JSON-RPC; check the RPC URL")
        if isinstance(error := reply.get("error"), dict) and error.get("code") == RATE_LIMITED:
            raise Unreachable(f"{parse_url(url).origin} is limiting requests; try again later or add another --rpc")
    return answer


def rpc_post(transport: Transport, urls: Sequence[str]) -> Callable[[bytes], bytes]:
    """Stays with the URL that last answered, so that successive calls see one node's view of the chain."""
    if not urls:
        raise BadInput("no RPC URL is known; give one with --rpc")
    working = 0

    def post(body: bytes) -> bytes:
        nonlocal working
        faults, first = [], working
        for index in (*range(first, len(urls)), *range(first)):
            try:
                answer = _checked(urls[index], transport.post(urls[index], body, MAX_ANSWER_BYTES))
            except (Unreachable, Refused) as fault:
                faults.append(str(fault))
            else:
                working = index
                return answer
        raise Unreachable("no RPC answers: " + " | ".join(faults))

    return post
