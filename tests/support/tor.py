"""A private Tor network in a network namespace of its own, and a jail that reaches nothing but its SOCKS port.

    with private_tor() as tor:
        service = tor.start([...])    # in the network's namespace; a Tor started there joins the private network
        with tor.jail() as jail:      # a second namespace, with Tor at 127.0.0.1:9050, where --tor looks first
            jail.run([...])
            assert jail.leaks() == []

Neither namespace has a link to anything outside it. Run as a program, this file is the jail's gate.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SOCKS_PORT = 9050
RELAYS = 3
ENVIRONMENT = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}


def _kill_group(leader):
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


class Namespace:
    """A network with only loopback. `close` ends what was started in it."""

    def __init__(self, environment):
        self.environment, self._stack = ENVIRONMENT | environment, ExitStack()
        as_root = os.geteuid() == 0
        holder = subprocess.Popen(
            [
                "unshare",
                "--net",
                *([] if as_root else ["--map-root-user"]),
                "sh",
                "-c",
                "ip link set lo up && echo && cat",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ENVIRONMENT,
        )
        self._stack.enter_context(holder)
        assert holder.stdout.readline(), "this machine does not allow network namespaces"
        self.pid, self.prefix = holder.pid, ["nsenter", f"--target={holder.pid}", "--net"]
        self.prefix += [] if as_root else ["--user", "--preserve-credentials"]

    def start(self, command, env=None, **options):
        """A Popen, in text mode, whose pid is the command's own."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GRADMINT_TOR")}
        env = inherited | self.environment | (env or {})
        process = subprocess.Popen([*self.prefix, *map(str, command)], env=env, text=True, process_group=0, **options)
        self._stack.enter_context(process)
        self._stack.callback(_kill_group, process.pid)
        return process

    def run(self, command, env=None, timeout_s=120, check=True, stdin_text=""):
        process = self.start(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate(stdin_text, timeout_s)
        assert not check or process.returncode == 0, output + errors
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def close(self):
        self._stack.close()


class Jail(Namespace):
    """Every address is made local, so that an attempt on any of them shows up as a packet on loopback."""

    def __init__(self, socks_socket, home):
        super().__init__({"HOME": str(home)})
        self.run(["ip", "route", "add", "local", "default", "dev", "lo"])
        self.run(["ip", "-6", "route", "add", "local", "default", "dev", "lo"], check=False)  # IPv6 may be off
        command = [sys.executable, "-I", __file__, socks_socket or ""]
        self._gate = self.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._gate.stdout.readline(), "the jail's gate did not start"

    def leaks(self):
        """Each TCP connection tried, other than to the SOCKS port, and each UDP packet, as ("udp", address, port)."""
        print(file=self._gate.stdin, flush=True)
        return [tuple(leak) for leak in json.loads(self._gate.stdout.readline())]

    def dns_queries(self):
        return [leak for leak in self.leaks() if leak[2] == 53]


@contextmanager
def jail(socks_socket=None):
    """Without a socket, Tor is down: nothing listens at the SOCKS port."""
    with tempfile.TemporaryDirectory() as home:
        namespace = Jail(socks_socket, home)
        try:
            yield namespace
        finally:
            namespace.close()


class TorNetwork(Namespace):
    """One authority, three more relays, and a client at `proxy`."""

    proxy = f"socks5h://127.0.0.1:{SOCKS_PORT}"
    control_port = 9051  # the client's, with no password

    def __init__(self, folder):
        self.folder, self.torrc = folder, folder / "torrc"
        super().__init__({"GRADMINT_TORRC": str(self.torrc), "HOME": str(folder)})

    def jail(self):
        return jail(self.folder / "client" / "socks")

    def launch(self):
        (self.folder / "empty").touch()
        self.torrc.write_text(
            "TestingTorNetwork 1\nPathsNeededToBuildCircuits 0.67\nShutdownWaitLength 0\n"
            # A client that can't use its first consensus would otherwise wait over a minute for the next.
            "FetchDirInfoEarly 1\nFetchDirInfoExtraEarly 1\n"
            f"DirAuthority a0 orport=5000 no-v2 v3ident={self._certify()} 127.0.0.1:7000 {self._fingerprint()}\n"
        )
        for number in range(1 + RELAYS):
            self.start(self._tor(f"relay{number}", self._relay(number) + (self._authority() if number == 0 else [])))
        consensus = self.folder / "relay0" / "cached-microdesc-consensus"
        self._await(consensus, lambda text: len(re.findall("(?m)^s .*Fast .*HSDir .*Stable", text)) == 1 + RELAYS)
        lines = [
            f"SocksPort 127.0.0.1:{SOCKS_PORT}",
            f"SocksPort unix:{self.folder}/client/socks",
            f"ControlPort 127.0.0.1:{self.control_port}",
        ]
        self.client = self.start(self._tor("client", lines))
        self._await(self.folder / "client" / "log", lambda text: "Bootstrapped 100%" in text)

    def _await(self, path, condition):
        deadline = time.monotonic() + 120
        while not (path.exists() and condition(path.read_text())):
            assert time.monotonic() < deadline, (path.parent / "log").read_text()[-3000:]
            time.sleep(0.1)

    def _tor(self, name, lines):
        state = self.folder / name
        state.mkdir(0o700, exist_ok=True)
        shared = self.torrc.read_text() if self.torrc.exists() else ""
        own = [f"DataDirectory {state}", f"Log notice file {state}/log", f"__OwningControllerProcess {os.getpid()}"]
        (state / "torrc").write_text(shared + "\n".join(own + lines) + "\n")
        return ["tor", "--quiet", "--defaults-torrc", self.folder / "empty", "-f", state / "torrc"]

    def _relay(self, number):
        return [
            f"Nickname a{number}",
            "Address 127.0.0.1",
            f"ORPort 127.0.0.1:{5000 + number} IPv4Only",
            "SocksPort 0",
            "AssumeReachable 1",
            "ExitRelay 0",
            "ServerDNSDetectHijacking 0",
            f"ServerDNSResolvConfFile {self.folder}/empty",
        ]

    def _authority(self):
        return [
            "DirPort 127.0.0.1:7000",
            "AuthoritativeDirectory 1",
            "V3AuthoritativeDirectory 1",
            "ContactInfo none",
            "V3AuthVotingInterval 20",
            "V3AuthVoteDelay 4",
            "V3AuthDistDelay 4",
            "TestingV3AuthInitialVotingInterval 5",
            "TestingV3AuthInitialVoteDelay 2",
            "TestingV3AuthInitialDistDelay 2",
            *(f"TestingDirAuthVote{flag} *" for flag in ("Guard", "HSDir", "Exit")),
            # These flags otherwise go by rank, and a Tor that finds too few relays with both builds no circuit.
            "AuthDirFastGuarantee 1",
            "AuthDirVoteStableGuaranteeMinUptime 0",
            "AuthDirVoteStableGuaranteeMTBF 0",
        ]

    def _certify(self):
        keys = self.folder / "relay0" / "keys"
        keys.parent.mkdir(0o700)
        keys.mkdir(0o700)
        files = ["-i", keys / "authority_identity_key", "-s", keys / "authority_signing_key"]
        files += ["-c", keys / "authority_certificate"]
        self.run(["tor-gencert", "--create-identity-key", "--passphrase-fd", 0, *files], stdin_text="test\n")
        return re.search(r"fingerprint (\w+)", (keys / "authority_certificate").read_text())[1]

    def _fingerprint(self):
        self.run([*self._tor("relay0", [*self._relay(0), "DisableNetwork 1"]), "--list-fingerprint"])
        return (self.folder / "relay0" / "fingerprint").read_text().split()[1]


@contextmanager
def private_tor():
    with tempfile.TemporaryDirectory() as folder:  # short, as the path of a Unix socket must be
        network = TorNetwork(Path(folder))
        try:
            network.launch()
            yield network
        finally:
            network.close()


def _attempt(packet):
    """Where an IP packet that opens a TCP connection, or any UDP packet, is going."""
    if packet[0] >> 4 == 4:
        protocol, address, payload = packet[9], socket.inet_ntoa(packet[16:20]), packet[4 * (packet[0] & 15) :]
    else:
        protocol, address, payload = packet[6], socket.inet_ntop(socket.AF_INET6, packet[24:40]), packet[40:]
    if protocol == socket.IPPROTO_UDP or (protocol == socket.IPPROTO_TCP and payload[13] & 0x12 == 0x02):
        return "udp" if protocol == socket.IPPROTO_UDP else "tcp", address, int.from_bytes(payload[2:4])
    return None


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _in_thread(target, *arguments):
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def _relay_to_tor(inside, socks_socket):
    with inside, socket.socket(socket.AF_UNIX) as outside, suppress(OSError):
        outside.connect(socks_socket)
        back = _in_thread(_pump, outside, inside)
        _pump(inside, outside)
        back.join()


def _gate(socks_socket):
    leaks, marked, marker = [], threading.Semaphore(0), ("udp", "127.0.0.1", 9)
    sniffer = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
    sniffer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 26)

    def watch():
        while True:
            packet, (_, _, direction, *_) = sniffer.recvfrom(128)
            attempt = None if direction == socket.PACKET_OUTGOING else _attempt(packet)
            if attempt == marker:
                marked.release()
            elif attempt not in (None, ("tcp", "127.0.0.1", SOCKS_PORT)):
                leaks.append(attempt)

    def accept(listener):
        while True:
            _in_thread(_relay_to_tor, listener.accept()[0], socks_socket)

    _in_thread(watch)
    if socks_socket:
        _in_thread(accept, socket.create_server(("127.0.0.1", SOCKS_PORT)))
    print(flush=True)
    for _ in sys.stdin:
        with socket.socket(type=socket.SOCK_DGRAM) as sender:  # once this is seen, so is all that went before
            sender.sendto(b".", marker[1:])
        assert marked.acquire(timeout=10), "the sniffer sees nothing"
        print(json.dumps(leaks), flush=True)


if __name__ == "__main__":
    _gate(sys.argv[1])
