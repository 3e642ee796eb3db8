"""What a validator says of itself. Asking needs no chain, so this imports none."""

from gradmint_network.transport import Transport
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.records import Address, Count, Record

STATUS_BYTES = 1 << 16


class RunStatus(Record):
    run: Count
    round: Count
    phase: str
    seats: Count
    commitments: Count
    waiting_for: str


class Status(Record):
    address: Address
    gas_wei: str
    blob_bytes: Count
    backlog: Count
    fault: str | None
    runs: tuple[RunStatus, ...]


def status_at(transport: Transport, url: str) -> Status:
    try:
        answer = transport.get(url.rstrip("/") + "/v1/status", STATUS_BYTES)
    except Unreachable as error:
        raise Unreachable(f"no validator answers at --url; is 'gradmint validator run' running? ({error})") from None
    if answer is None:
        raise Unreachable(f"{url} is not a validator; check --url")
    return Status.decode(answer)
