"""Finds or runs Tor, for dialling out and for publishing an onion service."""

import base64
import hashlib
import itertools
import logging
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import stem
import stem.connection
from stem.control import Controller

from gradmint_network.files import lock_folder, make_folder, write_atomically
from gradmint_network.keys import ed25519_key
from gradmint_network.urls import parse_proxy
from gradmint_protocol.errors import BadInput, GradmintError, Unreachable

PROXY_VARIABLE = "GRADMINT_TOR_PROXY"
TORRC_VARIABLE = "GRADMINT_TORRC"
USUAL_PORTS = (9050, 9150)  # the system's service, and Tor Browser
ONION_KEY_FILE = "onion-key.json"
STALL_S = 120.0
PUBLISH_S = 300.0
RESTART_S = 2.0
POLL_S = 0.1
log = logging.getLogger(__name__)
logging.getLogger("stem").setLevel(logging.WARNING)  # below that it repeats itself, and even logs the onion's key


def _is_tor(port: int) -> bool:
    """Tor names itself when its SOCKS port is spoken to in HTTP. Any other proxy there would hide nothing."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=2) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        status = connection.recv(100).partition(b"\r\n")[0]
        return status.startswith(b"HTTP/1.0 501") and b"Tor" in status
    return False


def _program() -> str:
    if found := shutil.which("tor") or shutil.which("tor", path="/usr/sbin"):
        return found
    raise BadInput("Tor is not installed; install it (apt install tor, or brew install tor) so that it is on PATH")


def _extra_torrc() -> bytes:
    if not (path := os.environ.get(TORRC_VARIABLE)):
        return b""
    try:
        return Path(path).read_text("utf-8-sig").encode()
    except (OSError, UnicodeDecodeError):
        raise BadInput(
            f"{TORRC_VARIABLE} is {path[:200]!r}; it must name a readable UTF-8 file of torrc lines"
        ) from None


class _Tor:
    """A Tor that reads no system configuration, ends with this process, and is started again if it dies."""

    def __init__(self, folder: Path, socks: str, prepare: Callable[[Controller], None] | None = None) -> None:
        self._folder, self._prepare = folder.absolute(), prepare
        self.socks = socks
        self._stopping = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()

    @contextmanager
    def running(self) -> Iterator[None]:
        supervisor = threading.Thread(target=self._supervise, name="tor", daemon=True)
        try:
            self._start()
            supervisor.start()
            yield
        finally:
            self._stopping.set()
            if supervisor.is_alive():
                supervisor.join(RESTART_S)
            self._held.close()

    def _supervise(self) -> None:
        failed = False
        while not self._stopping.wait(RESTART_S):
            if failed or (self._process and self._process.poll() is not None):
                log.warning("Tor has stopped; starting it again")
                self._held.close()
                try:
                    self._start()
                    failed = False
                except (GradmintError, OSError) as error:
                    log.warning("%s", error)
                    failed = True

    def _start(self) -> None:
        control_file = self._folder / "control-port"
        control_file.unlink(missing_ok=True)
        write_atomically(self._folder / "torrc", _extra_torrc(), private=True)
        write_atomically(self._folder / "no-defaults", b"")
        settings = {
            "defaults-torrc": self._folder / "no-defaults",
            "torrc-file": self._folder / "torrc",
            "DataDirectory": self._folder,
            "SocksPort": self.socks,
            "ControlPort": "127.0.0.1:auto",
            "ControlPortWriteToFile": control_file,
            "CookieAuthentication": 1,
            "RunAsDaemon": 0,
            "Log": "warn stdout",
            "__OwningControllerProcess": os.getpid(),
        }
        command = [
            _program(),
            "--hush",
            *(word for name, value in settings.items() for word in (f"--{name}", str(value))),
        ]
        with (self._folder / "tor.log").open("wb") as output:
            # In a session of its own, Ctrl-C doesn't end it while a miner still has an opening to send.
            self._process = process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        self._held.callback(_end, process)
        try:
            self._wait(process, lambda: (control_file.exists(), ""))
            control_port = int(control_file.read_text().split()[0].rpartition(":")[2])
            controller = self._held.enter_context(Controller.from_port(port=control_port))
            controller.authenticate()
            controller.msg("TAKEOWNERSHIP")  # Tor exits as soon as this connection closes
            self._wait(process, lambda: _bootstrap(controller))
            if self.socks != "0":
                self.socks = controller.get_info("net/listeners/socks").strip('"')  # a restart keeps the port
            if self._prepare:
                self._prepare(controller)
        except (stem.ControllerError, stem.connection.AuthenticationFailure) as error:
            raise Unreachable(f"Tor failed ({error}); see {self._folder / 'tor.log'}") from None

    def _wait(self, process: subprocess.Popen[bytes], check: Callable[[], tuple[bool, str]]) -> None:
        """For as long as the progress that `check` reports keeps changing."""
        last, deadline = "", time.monotonic() + STALL_S
        while process.poll() is None and not self._stopping.wait(POLL_S):
            done, progress = check()
            if done:
                return
            if progress != last:
                log.info("Tor is connecting: %s%%", progress)
                last, deadline = progress, time.monotonic() + STALL_S
            if time.monotonic() > deadline:
                raise Unreachable(
                    f"Tor can't connect (stuck at {last or 0}%); check the link and the clock,"
                    f" or put bridges in a file named by {TORRC_VARIABLE}"
                )
        raise Unreachable(f"Tor ended ({self._last_warning()}); see {self._folder / 'tor.log'}")

    def _last_warning(self) -> str:
        lines = (self._folder / "tor.log").read_text(errors="replace").splitlines()
        return next((line.partition("[warn] ")[2][:200] for line in reversed(lines) if "[warn] " in line), "")


def _bootstrap(controller: Controller) -> tuple[bool, str]:
    percent = controller.get_info("status/bootstrap-phase").partition("PROGRESS=")[2].split()[0]
    return percent == "100", percent


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()


@contextmanager
def _free_state(folder: Path) -> Iterator[Path]:
    """Two Tors can't share a folder. Reusing the first free one keeps its entry guards, as Tor intends."""
    make_folder(folder / "tor", private=True)
    with ExitStack() as stack:
        for number in itertools.count():
            state = folder / "tor" / str(number)
            make_folder(state, private=True)
            with suppress(BadInput):
                stack.enter_context(lock_folder(state))
                break
        yield state


def _running_tor() -> str | None:
    if named := os.environ.get(PROXY_VARIABLE):
        parse_proxy(named)
        return named
    if os.environ.get(TORRC_VARIABLE):  # a Tor found by chance would ignore the user's bridges
        return None
    return next((f"socks5h://127.0.0.1:{port}" for port in USUAL_PORTS if _is_tor(port)), None)


@contextmanager
def tor_proxy(folder: Path) -> Iterator[str]:
    """The proxy URL of a running Tor, or else of one started here with its state under `folder`/tor."""
    if found := _running_tor():
        yield found
        return
    with _free_state(folder) as state:
        tor = _Tor(state, "127.0.0.1:auto")
        with tor.running():
            yield f"socks5h://{tor.socks}"


def onion_address(folder: Path) -> str:
    """The URL that `onion_service` publishes for this folder. Makes the key on first use, and starts nothing."""
    public = ed25519_key(folder / ONION_KEY_FILE).public_key().public_bytes_raw()
    checksum = hashlib.sha3_256(b".onion checksum" + public + b"\x03").digest()[:2]
    return f"http://{base64.b32encode(public + checksum + bytes([3])).decode().lower()}.onion"


def _expanded(secret: bytes) -> str:
    """Tor takes an Ed25519 key hashed and clamped, as in RFC 8032, section 5.1.5."""
    key = bytearray(hashlib.sha512(secret).digest())
    key[0] &= 0b11111000
    key[31] = key[31] & 0b00111111 | 0b01000000
    return base64.b64encode(key).decode()


@contextmanager
def onion_service(folder: Path, port: int) -> Iterator[str]:
    """Publishes 127.0.0.1:`port`, through a Tor of its own, and gives the URL once clients can find it."""
    key = _expanded(ed25519_key(folder / ONION_KEY_FILE).private_bytes_raw())

    def publish(controller: Controller) -> None:
        log.info("publishing the onion service, which can take a minute")
        controller.create_ephemeral_hidden_service(
            {80: f"127.0.0.1:{port}"}, "ED25519-V3", key, await_publication=True, timeout=PUBLISH_S
        )

    with _free_state(folder) as state, _Tor(state, "0", publish).running():
        yield onion_address(folder)
