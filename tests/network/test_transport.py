import gzip
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradmint_network.rpc import rpc_post
from gradmint_network.transport import Refused, Transport
from gradmint_network.urls import is_private, parse_url
from gradmint_protocol.errors import BadInput, Unreachable
from support.ports import free_port

ONION = "http://" + "a" * 56 + ".onion"


@pytest.fixture
def lookups(monkeypatch):
    """Records each name asked for, and answers loopback."""
    asked, real = [], socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host != "127.0.0.1":
            asked.append(host)
        return real("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return asked


def test_answers_and_counters(transport, canned):
    server = canned(200, b"12345")
    assert transport.get(server.url, 5) == transport.post(server.url + "/x?y=1", b"{}", 5) == b"12345"
    assert b"POST /x?y=1 " in server.requests[1] and b"Content-Type: application/json" in server.requests[1]
    assert server.connections == 1
    assert transport.received_bytes == 2 * len(b"HTTP/1.1 200 X\r\nContent-Length: 5\r\n\r\n12345")
    assert transport.sent_bytes >= sum(map(len, server.requests))
    assert transport.get(canned(404).url, 5) is None


def test_threads_share_a_transport(transport, blob_server):
    blobs = [bytes([n]) * 5000 for n in range(48)]
    addresses = list(map(blob_server.store.put, blobs))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda address: transport.download(blob_server.url, address, 5000), addresses)) == blobs


def test_a_refusal_carries_one_harmless_line(transport, canned):
    with pytest.raises(Refused) as refusal:
        transport.post(canned(409, b'{"detail": "too\\nlate\\u001b[2J"}').url, b"{}", 0)
    assert (refusal.value.status, refusal.value.reason) == (409, "too late\\x1b[2J")
    for junk in (b"<html>", b"[" * 4000, b"[]", b"\xff", bytes(5000)):
        with pytest.raises(Refused, match="HTTP status 400"):
            transport.get(canned(400, junk).url, 0)


@pytest.mark.parametrize("status", [408, 429, 500, 503, 507])
def test_passing_troubles_are_unreachable(transport, canned, status):
    with pytest.raises(Unreachable, match="later on"):
        transport.get(canned(status, b'{"detail": "later on"}').url, 10)


def test_redirects_environment_proxies_and_compression_are_never_used(canned, monkeypatch):
    elsewhere = canned()
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, elsewhere.url)
    with Transport(allow_private=True) as transport:
        with pytest.raises(Unreachable, match="redirects"):
            transport.get(canned(302, headers=f"Location: {elsewhere.url}\r\n").url, 10)
        with pytest.raises(Unreachable, match="compressed"):
            transport.get(canned(200, gzip.compress(bytes(1 << 20)), "Content-Encoding: gzip\r\n").url, 1 << 30)
    assert elsewhere.connections == 0


def repeating(head, piece, pause_s=0.0, times=10**9):
    def handle(connection):
        connection.recv(1 << 16)
        connection.sendall(head)
        for _ in range(times):
            time.sleep(pause_s)
            connection.sendall(piece)

    return handle


@pytest.mark.parametrize(
    ("handle", "cause"),
    [
        (repeating(b"", b"", 5), "stalled"),
        (repeating(b"HTTP/1.1 200 OK\r\nX: ", b"x", 0.02), "stalled"),
        (repeating(b"HTTP/1.1 200 OK\r\n\r\n", b"x", 0.02), "stalled"),
        (repeating(b"HTTP/1.1 200 OK\r\n\r\n", bytes(4096)), "more than"),
        (repeating(b"HTTP/1.1 200 OK\r\nContent-Length: 10001\r\n\r\n", b"", 5), "more than"),
        (repeating(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"4\r\nmore\r\n" * 99), "more than"),
        (repeating(b"", b"HTTP/1.1 102 Wait\r\nX: " + b"x" * 999 + b"\r\n\r\n"), "does not end"),
        (repeating(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", b"short", times=1), "complete message"),
        (repeating(b"SSH-2.0\r\n\r\n", b"", times=0), "can't reach"),
    ],
)
def test_a_hostile_server_cannot_hold_or_flood_a_call(raw_server, handle, cause):
    with Transport(allow_private=True, stall_s=0.4) as transport, pytest.raises(Unreachable, match=cause):
        transport.get(raw_server(handle).url, 10_000)
    assert transport.received_bytes < 1 << 20


def test_slowness_is_not_a_stall(raw_server):
    server = raw_server(repeating(b"HTTP/1.1 200 OK\r\n\r\n", bytes(300), pause_s=0.05, times=30))
    with Transport(allow_private=True, stall_s=1) as transport:
        assert transport.get(server.url, 9000) == bytes(9000)


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]", "rebound.test"]
)
def test_private_targets_are_refused_by_default(canned, lookups, host):
    server = canned()
    with pytest.raises(Unreachable, match="is private"):
        Transport().get(f"http://{host}:{server.port}", 10)
    assert server.connections == 0


def test_the_address_checked_is_the_address_dialled(transport, canned, lookups):
    assert transport.get(f"http://name.test:{canned(200, b'ok').port}", 2) == b"ok"
    assert lookups == ["name.test"]


def test_is_private(lookups):
    private = ["10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "0x7f.1"]
    private += ["[::]", "[::1]", "[fe80::1]", "[fd00::1]", "[fec0::1]", "[64:ff9b::a00:1]", "[2002:a00:1::]"]
    public = ["11.0.0.1", "[2600::1]", "[64:ff9b::b00:1]", "name.test", "localhost.test", "x.onion"]
    assert [host for host in private + public if is_private(f"http://{host}/")] == private
    assert not is_private(ONION, look_up=True) and lookups == []
    assert is_private("http://name.test", look_up=True)


@pytest.mark.parametrize(
    "url",
    [
        ONION,
        ONION.upper() + ".:80",
        "http://x.i2p",
        "file:///x",
        "ftp://x.test",
        "http://",
        "http://[",
        "",
        "http://a..b",
        "http://x.test:99999",
        "http://x.test/\r\nX: 1",
        "http://x%2eonion",
        "http://é.test",
    ],
)
def test_unusable_urls_fail_without_a_lookup(transport, lookups, url):
    with pytest.raises(Unreachable):
        transport.get(url, 10)
    assert lookups == []


@given(st.text("a1:/[]@.%?#\\ -\0é", max_size=20))
def test_any_url_parses_or_is_bad_input(rest):
    with suppress(BadInput):
        target = parse_url("http://" + rest)
        assert parse_url(target.origin)[:3] == target[:3]
        assert is_private(target.origin) in (True, False)


def test_a_login_is_sent_but_no_secret_is_shown(transport, canned):
    server = canned(500)
    with pytest.raises(Unreachable) as fault:
        transport.get(f"http://me:secret@127.0.0.1:{server.port}/secret", 1)
    assert b"Authorization: Basic bWU6c2VjcmV0" in server.requests[0] and "secret" not in str(fault.value)


def test_https_checks_the_certificate(raw_server, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            repeating(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", b"ok", times=1)(secured)

    url = f"https://127.0.0.1:{raw_server(handle).port}"
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        Transport(allow_private=True).get(url, 2)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Transport(allow_private=True) as transport:
        assert transport.get(url, 2) == b"ok"


@pytest.mark.parametrize("method", [0, 2])
def test_a_proxy_gets_the_name_and_a_login_for_each_identity(raw_server, lookups, method):
    logins, requests = [], []

    def socks(connection):
        connection.recv(99)
        connection.sendall(bytes([5, method]))
        if method:
            logins.append(connection.recv(999))
            connection.sendall(b"\1\0")
        requests.append(connection.recv(999))
        connection.sendall(b"\5\0\0\1" + bytes(6))
        repeating(b"HTTP/1.1 200 OK\r\n\r\n", b"ok", times=1)(connection)

    proxy = f"socks5://127.0.0.1:{raw_server(socks).port}"
    for identity in ("alice", "alice", "bob"):
        assert Transport(proxy, identity).get("http://name.test:81", 2) == b"ok"
    assert requests == [b"\5\1\0\3\x09name.test\0\x51"] * 3 and lookups == []
    assert not method or (logins[0] == logins[1] != logins[2] and b"alice" not in logins[0])


def test_a_dead_silent_or_false_proxy_is_never_bypassed(raw_server, canned, lookups):
    target = canned()
    silent, false = raw_server(repeating(b"", b"", 5)), raw_server(repeating(b"HTTP/1.1", b"", 5))
    for port, cause in [(free_port(), "not running"), (silent.port, "stalled"), (false.port, "not speak SOCKS5")]:
        with pytest.raises(Unreachable, match=cause):
            Transport(f"socks5://127.0.0.1:{port}", allow_private=True, stall_s=0.4).get(
                f"http://a.test:{target.port}", 1
            )
    assert (target.connections, lookups) == (0, [])
    for proxy in ("", "127.0.0.1:1", "http://127.0.0.1:1"):
        with pytest.raises(BadInput, match="socks5://"):
            Transport(proxy)


def test_rpc_fails_over_and_stays_with_what_works(transport, canned):
    answer = b'{"id": 1, "error": {"code": 3, "message": "reverted"}}'
    bad = [canned(502), canned(401), canned(200, b"<html>"), canned(200, b'{"error": {"code": 429}}')]
    urls = [f"http://127.0.0.1:{free_port()}", *(server.url for server in bad)]
    post = rpc_post(transport, [*urls, canned(200, answer).url])
    assert post(b"{}") == post(b"{}") == answer
    assert [len(server.requests) for server in bad] == [1, 1, 1, 1]
    with pytest.raises(Unreachable, match=r"no RPC answers.*does not speak JSON-RPC"):
        rpc_post(transport, urls)(b"{}")
