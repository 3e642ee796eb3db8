"""What clients and servers put up with. docs/request-limits.md states each figure."""

from dataclasses import dataclass

BLOBS_PATH = "/v1/blobs/"
PART_SUFFIX = ".part"

STALL_S = 60.0
FLOOR_BYTES_PER_S = 1024
MAX_PIECE_BYTES = 4 << 20  # of an upload, in one request

MAX_BODY_BYTES = 64 << 10
MAX_JSON_DEPTH = 32
MAX_HEADER_BYTES = 16 << 10
HEADER_S = 30.0
MAX_CONNECTIONS = 512
MAX_AT_ONCE = 256
MAX_AT_ONCE_PER_CLIENT = 32
MAX_BUFFERED_BYTES = 128 << 20
REQUESTS_PER_S = 50.0
LOOPBACK_REQUESTS_PER_S = 2000.0
BURST_S = 10.0
MAX_TRACKED_CLIENTS = 1 << 16
MAX_PARTIAL_UPLOADS = 4096
MAX_PARTIAL_BYTES = 4 << 30


@dataclass(frozen=True)
class Limits:
    body_bytes: int = MAX_BODY_BYTES
    header_s: float = HEADER_S
    stall_s: float = STALL_S
    connections: int = MAX_CONNECTIONS
    at_once: int = MAX_AT_ONCE
    at_once_per_client: int = MAX_AT_ONCE_PER_CLIENT
    buffered_bytes: int = MAX_BUFFERED_BYTES
    requests_per_s: float = REQUESTS_PER_S
    # Behind an onion service or a reverse proxy every client has a loopback address, so all share this allowance.
    loopback_requests_per_s: float = LOOPBACK_REQUESTS_PER_S
    burst_s: float = BURST_S


class Patience:
    """Waiting uses it up and each byte moved earns some back: a slow transfer ends, a stall or a trickle is cut."""

    def __init__(self, stall_s: float) -> None:
        self._stall_s = self.left_s = stall_s

    def spend(self, waited_s: float) -> None:
        self.left_s -= waited_s

    def earn(self, moved_bytes: int) -> None:
        self.left_s = min(self._stall_s, self.left_s + moved_bytes / FLOOR_BYTES_PER_S)
