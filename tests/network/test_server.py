import errno
import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpcore
import pytest
from fastapi import Request
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from gradmint_network.guards import client_of, json_depth
from gradmint_network.limits import MAX_BODY_BYTES, MAX_JSON_DEPTH, Limits
from gradmint_network.server import make_app, serving
from gradmint_protocol.errors import BadInput, CheckFailed, Unreachable
from gradmint_protocol.records import Count, Record
from support.ports import wait_until

FAULTS = {400: BadInput("a\nb"), 422: CheckFailed("a b"), 503: Unreachable("a b"), 507: OSError(errno.ENOSPC, "")}


class Ticket(Record):
    size: Count


def example(**limits):
    app = make_app("example", {"/large": 1 << 20}, Limits(**limits))
    app.state.sizes, app.state.release, app.state.entered = [], threading.Event(), threading.Semaphore(0)

    @app.post("/small")
    @app.post("/large")
    async def measure(request: Request):
        app.state.sizes.append(len(await request.body()))

    @app.post("/ticket")
    def enrol(ticket: Ticket):
        return ticket.size

    @app.post("/fail/{status}")
    def fail(status: int):
        raise FAULTS[status]

    @app.post("/hold")
    def hold():
        app.state.entered.release()
        app.state.release.wait(30)

    @app.get("/endless")
    def endless():
        return StreamingResponse(iter(lambda: bytes(1 << 16), None))

    return app


@pytest.fixture(scope="module")
def url():
    with serving(example()) as url:
        yield url


def post(url, body=b"", **headers):
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): text for name, text in headers.items()}
    response = httpcore.request("POST", url, content=body, headers=headers)
    return response.status, json.loads(response.content)


def connect(url, first_bytes=b""):
    connection = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=20)
    connection.sendall(first_bytes)
    return connection


def head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode()


def is_closed(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


@pytest.mark.parametrize("status", FAULTS)
def test_errors_become_one_line(url, status):
    assert post(f"{url}/fail/{status}") == (status, {"detail": "the server's disk is full" if status == 507 else "a b"})


def test_invalid_requests_get_the_same_form(url):
    assert post(f"{url}/ticket", b'{"size": 3}') == (200, 3)
    assert post(f"{url}/ticket", b'{"sise": 3}') == (400, {"detail": "body.sise: Extra inputs are not permitted"})
    for body in (b'{"size"', b"\xff", b'{"size": NaN}', b'{"\\ud800": 1}', b'{"size": %s}' % (b"9" * 9000)):
        status, answer = post(f"{url}/ticket", body)
        assert status == 400 and answer["detail"].isprintable()


def test_the_schema_describes_refusals_and_no_page_needs_a_cdn(url):
    schema = json.loads(httpcore.request("GET", f"{url}/openapi.json").content)
    assert set(schema["paths"]["/ticket"]["post"]["responses"]) == {"200", "4XX", "5XX"}
    assert {httpcore.request("GET", f"{url}/{page}").status for page in ("docs", "redoc")} == {404}


def test_oversized_requests(url):
    assert post(f"{url}/small", bytes(MAX_BODY_BYTES))[0] == post(f"{url}/large", bytes(1 << 20))[0] == 200
    assert post(f"{url}/small", bytes(MAX_BODY_BYTES + 1))[0] == 413
    assert post(f"{url}/large", iter([bytes(1 << 19)] * 3))[0] == 413
    with connect(url, head("/large", 10**18)) as connection:
        assert b" 413 " in connection.recv(99)
    with connect(url, b"GET / HTTP/1.1\r\nHost: x\r\nX: %s\r\n\r\n" % (b"x" * 20_000)) as connection:
        assert b" 431 " in connection.recv(99)
    with connect(url, b"GET /" + b"x" * 20_000) as connection:
        assert b" 400 " in connection.recv(99)


def test_compressed_and_nested_bodies(url):
    assert post(f"{url}/small", gzip.compress(bytes(1 << 20)), Content_Encoding="gzip")[0] == 415
    assert post(f"{url}/small", b"[" * MAX_JSON_DEPTH + b"]" * MAX_JSON_DEPTH)[0] == 200
    assert post(f"{url}/small", b" " + b"[" * 60_000) == (400, {"detail": "the JSON is nested deeper than 32 levels"})
    assert post(f"{url}/ticket", ("[" * 30_000).encode("utf-16"))[0] == 400


TEXT = st.text('[]{}"\\a', max_size=6)


@given(st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3)))
def test_depth_ignores_brackets_in_strings(document):
    def depth(value):
        items = value.values() if isinstance(value, dict) else value
        return 0 if isinstance(value, str) else 1 + max(map(depth, items), default=0)

    assert json_depth(json.dumps(document).encode()) == depth(document)


def test_slow_and_truncated_requests_never_reach_a_route():
    app = example(header_s=0.5, stall_s=0.5)
    with serving(app) as url:
        connect(url, head("/small", 10) + b"short").close()
        with connect(url) as silent, connect(url, head("/small", 10) + b"short") as stalled:
            assert is_closed(silent) and b" 408 " in stalled.recv(99)
        for start in (b"POST /small HTTP/1.1\r\nX: ", head("/small", 9999)):
            with connect(url, start) as trickle, pytest.raises(ConnectionError):
                wait_until(lambda: trickle.sendall(b"x"), "the server to hang up", 20)
        assert app.state.sizes == []


def test_a_route_may_take_longer_than_the_deadline_for_headers():
    app = example(header_s=0.3)
    with serving(app) as url, connect(url, head("/hold", 0)) as waiting, connect(url) as silent:
        assert is_closed(silent)
        app.state.release.set()
        assert b" 200 " in waiting.recv(99)


def test_a_client_that_stops_reading_is_cut_off(monkeypatch):
    monkeypatch.setattr("gradmint_network.server.FLOOR_BYTES_PER_S", 1 << 30)
    with serving(example(stall_s=0.2)) as url, connect(url, b"GET /endless HTTP/1.1\r\nHost: x\r\n\r\n") as deaf:
        assert b" 200 " in deaf.recv(99)
        with pytest.raises(ConnectionError):
            wait_until(lambda: deaf.sendall(b" "), "the server to hang up", 20)


def test_slow_clients_make_way_for_a_prompt_one():
    with serving(example(connections=8, at_once=2)) as url, ExitStack() as stack:
        slow = [stack.enter_context(connect(url, head("/small", 9) * (number % 2))) for number in range(20)]
        assert post(f"{url}/small")[0] == 200
        assert all(map(is_closed, slow[:12]))


def test_stalled_uploads_make_way_within_the_memory_budget():
    app = example(buffered_bytes=1 << 20)
    with serving(app) as url, connect(url, head("/large", 1 << 20) + bytes(900_000)) as stalled:
        stalled.setblocking(False)

        def evicted():
            post(f"{url}/large", bytes(900_000))
            with suppress(BlockingIOError):
                return stalled.recv(99)

        assert b" 408 " in wait_until(evicted, "the stalled upload to be dropped")
        assert [post(f"{url}/large", bytes(1 << 20))[0] for _ in range(3)] == [200] * 3  # nothing stays reserved


def test_stopping_in_the_middle_of_transfers_is_quiet(caplog):
    with ExitStack() as clients, serving(example()) as url:
        clients.enter_context(connect(url, head("/small", 9)))
        assert clients.enter_context(connect(url, b"GET /endless HTTP/1.1\r\nHost: x\r\n\r\n")).recv(1)
    assert caplog.text == ""


def test_too_many_at_once():
    app = example(at_once=2)
    with serving(app) as url, ThreadPoolExecutor() as pool:
        held = [pool.submit(post, f"{url}/hold") for _ in range(2)]
        assert all(app.state.entered.acquire(timeout=20) for _ in held)
        assert post(f"{url}/small")[0] == 503
        app.state.release.set()
        assert [call.result()[0] for call in held] + [post(f"{url}/small")[0]] == [200] * 3


def test_each_address_has_its_own_rate_and_loopback_a_larger_one():
    app = example(requests_per_s=0.001, loopback_requests_per_s=0.002, burst_s=3500)

    def accepted(address):  # in process: the address is only a label
        return sum(TestClient(app, client=(address, 1)).post("/small").status_code == 200 for _ in range(9))

    assert list(map(accepted, ["192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"])) == [3, 3, 3, 0]
    assert accepted("127.0.0.1") == 7
    assert client_of("::ffff:192.0.2.1") == client_of("192.0.2.1")


def test_a_forwarded_address_buys_no_new_allowance():
    with serving(example(loopback_requests_per_s=0.001, burst_s=1500)) as url:
        assert [post(f"{url}/small", X_Forwarded_For=f"192.0.2.{n}")[0] for n in (1, 2)] == [200, 429]


def test_a_taken_port_is_bad_input_and_a_freed_one_is_usable_at_once():
    with serving(example()) as url:
        port = int(url.rpartition(":")[2])
        post(f"{url}/small")
        with pytest.raises(BadInput, match=f"port {port} .* is taken"), serving(example(), port=port):
            pass
    with serving(example(), port=port) as again:
        assert post(f"{again}/small")[0] == 200
    with pytest.raises(BadInput, match="not a port"), serving(example(), port=70_000):
        pass
