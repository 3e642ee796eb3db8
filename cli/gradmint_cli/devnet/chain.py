"""The embedded chain as a process: `python -m gradmint_cli.devnet.chain --dir DIR --port N --fund ADDRESS...`.

It listens on loopback only, and prints its URL once it does. Tests can use EmbeddedChain.post with no socket at all.
"""

import argparse
import contextlib
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from gradmint_cli.devnet.chain_rpc import EmbeddedChain
from gradmint_protocol.errors import BadInput
from gradmint_protocol.units import parse_address

MAX_REQUEST_BYTES = 1 << 20


class ChainServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, chain: EmbeddedChain, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.chain = chain
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    server: ChainServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 300

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a client that was killed
            super().handle()

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if "Origin" in self.headers:
            # Any page open in a browser can post to loopback, and browsers always mark such requests.
            self.send_error(HTTPStatus.FORBIDDEN, "Requests from web pages are refused")
        elif not length.isdecimal():
            self.send_error(HTTPStatus.LENGTH_REQUIRED)
        elif len(length) > 9 or int(length) > MAX_REQUEST_BYTES:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            answer = self.server.chain.post(self.rfile.read(int(length)))
            self.send_response_only(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def main() -> int:
    parser = argparse.ArgumentParser(description="An EVM chain on loopback that survives restarts.")
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--port", type=int, default=0, help="0 picks a free one")
    parser.add_argument("--fund", nargs="+", action="extend", default=[], metavar="ADDRESS", help="gets gas, once")
    options = parser.parse_args()
    try:
        server = ChainServer(EmbeddedChain(options.dir, [parse_address(a) for a in options.fund]), options.port)
    except (BadInput, OSError, OverflowError) as error:
        print(f"gradmint: can't start the chain on port {options.port}: {error}", file=sys.stderr)
        return BadInput.exit_status
    print(server.url, flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
    return 0


if __name__ == "__main__":
    sys.exit(main())
