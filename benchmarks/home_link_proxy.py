"""A home link: a SOCKS5 proxy on loopback that is slow, and reaches only loopback."""

import asyncio
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

LOOPBACK = "127.0.0.1"
PACKET_BYTES = 4096


@dataclass
class Direction:
    """One queue for all connections, as at a modem."""

    bytes_per_s: float
    delay_seconds: float
    carried_bytes: int = 0
    free_at: float = 0.0

    def arrival(self, size: int) -> float:
        self.carried_bytes += size
        self.free_at = max(self.free_at, time.monotonic()) + size / self.bytes_per_s
        return self.free_at + self.delay_seconds

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        packets: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def take() -> None:
            with suppress(OSError):
                while packet := await reader.read(PACKET_BYTES):
                    packets.put_nowait((self.arrival(len(packet)), packet))
            packets.put_nowait((0, b""))

        taking = asyncio.create_task(take())
        while (due := await packets.get())[1] and not writer.is_closing():
            await asyncio.sleep(due[0] - time.monotonic())
            writer.write(due[1])
        writer.close()
        await taking


class HomeLink:
    def __init__(self, down: Direction, up: Direction) -> None:
        self.down, self.up, self._connections = down, up, set[asyncio.Task | None]()
        loop = asyncio.new_event_loop()
        self._server = loop.run_until_complete(asyncio.start_server(self._serve, LOOPBACK))
        self.url = f"socks5://{LOOPBACK}:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """As much of RFC 1928 as a node speaks: no login, and a host given by name."""
        self._connections.add(asyncio.current_task())
        with suppress(OSError, EOFError):
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(bytes([5, 0]))
            target = await reader.readexactly((await reader.readexactly(5))[4] + 2)
            if target[:-2] == LOOPBACK.encode():
                await asyncio.sleep(self.down.delay_seconds + self.up.delay_seconds)
                far_reader, far_writer = await asyncio.open_connection(LOOPBACK, int.from_bytes(target[-2:]))
                writer.write(bytes([5, 0, 0, 1, *bytes(6)]))
                await asyncio.gather(self.up.carry(reader, far_writer), self.down.carry(far_reader, writer))
        writer.close()
        self._connections.discard(asyncio.current_task())
