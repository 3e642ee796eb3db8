"""Each client and service runs in a network namespace that has no way out."""

import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from gradmint_network.tor import onion_address
from support.ports import wait_until
from support.tor import jail, private_tor

pytestmark = pytest.mark.services

PRELUDE = """
import pathlib, random, socket, sys, threading
import psutil
from gradmint_cli.options import Route
from gradmint_network.tor import tor_proxy
from gradmint_network.transport import Transport
from gradmint_protocol.errors import GradmintError
from gradmint_protocol.hashing import digest
from support.ports import wait_until

def fault(call):
    try:
        call()
    except GradmintError as error:
        return str(error)

def reach(transport, onion):
    wait_until(lambda: not fault(lambda: transport.get(onion + "/cuts", 9)), "the onion", 100)
"""
HERE = Path(__file__).parent
IMPORTS = {"PYTHONPATH": str(HERE.parent)}


def run(namespace, script, *arguments, **env):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *arguments]
    return namespace.run(command, IMPORTS | env).stdout.strip()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Host:
    def __init__(self, tor, folder):
        self.tor, self.folder = tor, folder
        self.start()

    def start(self):
        command = [sys.executable, HERE / "onion_host.py", self.folder]
        self.process = self.tor.start(command, IMPORTS, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.url = self.process.stdout.readline().strip()
        assert self.url.endswith(".onion")


@pytest.fixture(scope="module")
def tor():
    with private_tor() as network:
        yield network


@pytest.fixture(scope="module")
def host(tor, tmp_path_factory):
    return Host(tor, tmp_path_factory.mktemp("onion") / "Zoë's #1 folder")


def test_transfers_resume_through_tor_and_nothing_else_is_dialled(tor, host):
    script = """
        onion, data = sys.argv[1], random.Random(0).randbytes(1 << 20)
        with Route(tor=True).open("miner", [onion, "http://rpc.test"]) as transport:
            reach(transport, onion)
            transport.upload(onion, data)
            before = transport.received_bytes
            assert transport.download(onion, digest(data), len(data)) == data
            assert transport.received_bytes - before < 1.01 * len(data)
            assert not psutil.Process().children(), "the running Tor was not found"
            print(transport.get(onion + "/cuts", 9).decode())
    """
    with tor.jail() as cell:
        assert int(run(cell, script, host.url)) >= 4
        assert cell.leaks() == []


def test_identities_never_share_a_circuit(tor, host):
    script = """
        from stem.control import Controller
        onion, proxy, control_port = sys.argv[1:]
        transports, seen = [], set()
        with Controller.from_port(port=int(control_port)) as controller:
            controller.authenticate()
            for identity in ("alice", "bob", "alice"):
                transports.append(Transport(proxy, identity))  # kept, so that its stream stays open
                reach(transports[-1], onion)
                [stream] = [stream for stream in controller.get_streams() if stream.id not in seen]
                seen.add(stream.id)
                print(stream.circ_id)
    """
    alice, bob, alice_again = run(tor, script, host.url, tor.proxy, tor.control_port).split()
    assert alice == alice_again != bob


def test_the_address_survives_a_kill_and_a_started_tor_survives_its_own(tor, host, tmp_path):
    before, [its_tor] = host.url, psutil.Process(host.process.pid).children()
    host.process.kill()
    wait_until(lambda: has_ended(its_tor), "Tor to end with its owner")
    host.start()
    assert host.url == before == onion_address(host.folder)
    script = """
        with tor_proxy(pathlib.Path(sys.argv[2])) as proxy:
            [started] = psutil.Process().children()
            reach(Transport(proxy), sys.argv[1])
            started.kill()
            reach(Transport(proxy), sys.argv[1])
            assert psutil.Process().children() != [started]
        print(len(psutil.Process().children()))
    """
    assert run(tor, script, host.url, tmp_path) == "0"


def test_with_tor_down_nothing_is_dialled(tmp_path):
    script = """
        for route in (Route(proxy="socks5://127.0.0.1:9050"), Route(tor=True)):
            with route.open(rpc_urls=["http://rpc.test", "http://127.0.0.1:8545"]) as transport:
                for url in ("http://rpc.test", "http://127.0.0.1:8545", "https://" + "a" * 56 + ".onion"):
                    assert "not running" in fault(lambda: transport.get(url, 1))
    """
    with jail() as cell:
        run(cell, script, GRADMINT_TOR_PROXY="socks5://127.0.0.1:9050")
        assert cell.leaks() == []


def test_the_jail_sees_leaks():
    script = """
        socket.socket().connect_ex(("127.0.0.1", 80))
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"?", ("127.0.0.1", 53))
    """
    with jail() as cell:
        run(cell, script)
        assert cell.leaks() == [("tcp", "127.0.0.1", 80), ("udp", "127.0.0.1", 53)]
        assert len(cell.dns_queries()) == 1


def test_a_proxy_that_is_not_tor_is_not_taken_for_it():
    script = """
        from gradmint_network.tor import _running_tor
        listener = socket.create_server(("127.0.0.1", 9050))
        threading.Thread(target=lambda: listener.accept()[0].sendall(bytes([5, 0]))).start()
        print(_running_tor())
    """
    with jail() as cell:
        assert run(cell, script) == "None"


def test_a_mistake_in_the_torrc_is_named(tmp_path):
    (tmp_path / "torrc").write_bytes(b"\xef\xbb\xbfDisableNetwork 1\r\nUseBrigdes 1\r\n")
    script = "print(fault(tor_proxy(pathlib.Path(sys.argv[1])).__enter__))"
    with jail() as cell:
        assert "Unknown option 'UseBrigdes'" in run(cell, script, tmp_path, GRADMINT_TORRC=str(tmp_path / "torrc"))
        assert "must name a readable" in run(cell, script, tmp_path, GRADMINT_TORRC=str(tmp_path / "absent"))
