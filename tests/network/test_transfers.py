import errno
import random
from concurrent.futures import ThreadPoolExecutor

import httpcore
import pytest

from gradmint_network import blob_routes
from gradmint_network.blobs import _key
from gradmint_network.transport import Refused, Transport
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import digest
from support.links import cutting_link

SIZE = 2_000_000
DATA = random.Random(0).randbytes(SIZE)
ADDRESS = digest(DATA)


def put(server, piece, offset=0, total=SIZE, upload="0" * 32):
    url = f"{server.url}/v1/blobs/{ADDRESS.hex()}?upload={upload}&offset={offset}&total={total}"
    return httpcore.request("PUT", url, content=piece)


@pytest.mark.parametrize("size", [0, 1, 40_000, 9 << 20])
def test_there_and_back_and_not_sent_twice(blob_server, transport, size):
    data = random.Random(1).randbytes(size)
    assert transport.download(blob_server.url, digest(data), size) is None
    blob_server.expected[digest(data)] = size
    transport.upload(blob_server.url, data)
    assert transport.download(blob_server.url + "/", digest(data), size) == data
    blob_server.expected.clear()
    transport.upload(blob_server.url, data)
    assert transport.sent_bytes < size + 5000


def test_a_download_resumes_after_cuts(blob_server, transport):
    blob_server.store.put(DATA)
    with cutting_link(blob_server.port, 300_000) as link:
        assert transport.download(link.url, ADDRESS, SIZE) == DATA
    assert link.cuts == 6 and transport.received_bytes < SIZE + 5000


def test_a_download_resumes_in_another_transport_from_another_server(blob_server, transport, tmp_path):
    blob_server.store.put(DATA)
    with cutting_link(blob_server.port, 1_500_000) as link, pytest.raises(Unreachable):
        link.down_after_cuts = 1
        Transport(allow_private=True).download(link.url, ADDRESS, SIZE, tmp_path / "parts")
    assert transport.download(blob_server.url, ADDRESS, SIZE, tmp_path / "parts") == DATA
    assert transport.received_bytes < 510_000 and not any((tmp_path / "parts").iterdir())


@pytest.mark.parametrize("head", [b"junk", DATA, DATA + b"junk", DATA * 3], ids=len)
def test_whatever_the_scratch_holds_the_blob_is_right(blob_server, transport, tmp_path, head):
    blob_server.store.put(DATA)
    (tmp_path / f"{ADDRESS.hex()}.part").write_bytes(head)
    assert transport.download(blob_server.url, ADDRESS, 2 * SIZE, tmp_path) == DATA


def test_threads_download_one_blob_through_one_scratch(blob_server, transport, tmp_path):
    blob_server.store.put(DATA)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: transport.download(blob_server.url, ADDRESS, 1 << 21, tmp_path), range(8))) == {
            DATA
        }


def test_a_plain_mirror_works_and_a_false_or_oversized_blob_does_not(canned, transport, tmp_path):
    (tmp_path / f"{ADDRESS.hex()}.part").write_bytes(DATA[:99])
    assert transport.download(canned(200, DATA).url, ADDRESS, SIZE, tmp_path) == DATA
    with pytest.raises(Unreachable, match="damaged"):
        transport.download(canned(200, b"other").url, ADDRESS, SIZE, tmp_path)
    with pytest.raises(Unreachable, match="more than"):
        transport.download(canned(200, DATA).url, ADDRESS, SIZE - 1)


def test_a_corrupt_blob_is_dropped_when_served_and_replaced_when_uploaded(blob_server, transport):
    blob_server.store._storage.write(_key(ADDRESS), DATA[::-1])
    with pytest.raises(Unreachable, match="damaged"):
        transport.download(blob_server.url, ADDRESS, SIZE)
    assert not blob_server.store.has(ADDRESS)
    blob_server.store._storage.write(_key(ADDRESS), DATA[::-1])
    blob_server.expected[ADDRESS] = SIZE
    transport.upload(blob_server.url, DATA)
    assert blob_server.store.get(ADDRESS) == DATA


@pytest.mark.parametrize("cut_after_bytes", [200_000, 700_000])
def test_an_upload_gets_through_a_link_that_keeps_breaking(blob_server, transport, cut_after_bytes):
    blob_server.expected[ADDRESS] = SIZE
    with cutting_link(blob_server.port, cut_after_bytes) as link:
        transport.upload(link.url, DATA)
    assert link.cuts > 1 and blob_server.store.get(ADDRESS) == DATA


def test_a_later_upload_skips_what_arrived(blob_server, transport):
    blob_server.expected[ADDRESS] = SIZE
    with cutting_link(blob_server.port, 1_000_000) as link:
        link.down_after_cuts = 1
        with pytest.raises(Unreachable):
            transport.upload(link.url, DATA)
        link.down_after_cuts, link.cut_after_bytes, before = 99, 1 << 30, transport.sent_bytes
        transport.upload(link.url, DATA)
    assert blob_server.store.get(ADDRESS) == DATA and transport.sent_bytes - before < SIZE - 250_000


def test_junk_from_someone_else_does_not_spoil_an_upload(blob_server, transport):
    blob_server.expected[ADDRESS] = SIZE
    assert put(blob_server, b"junk").content == b'{"received":4,"stored":false}'
    transport.upload(blob_server.url, DATA)
    assert blob_server.store.get(ADDRESS) == DATA


def test_only_the_expected_bytes_are_stored(blob_server, transport, tmp_path):
    for limit, status in [(None, 403), (SIZE - 1, 413)]:
        blob_server.expected[ADDRESS] = limit
        with pytest.raises(Refused) as refusal:
            transport.upload(blob_server.url, DATA)
        assert refusal.value.status == status and transport.sent_bytes < 2000
    assert put(blob_server, b"false", total=5).status == 422
    assert [put(blob_server, b"ab", offset, total=4).status for offset in (0, 3, 2)] == [200, 400, 422]
    assert put(blob_server, b"x", upload="../" * 10 + "xx").status == 400
    assert list(blob_server.store.entries()) == list((tmp_path / "uploads").iterdir()) == []


def test_unfinished_uploads_are_bounded(blob_server, tmp_path, monkeypatch):
    blob_server.expected[ADDRESS] = SIZE
    monkeypatch.setattr(blob_routes, "MAX_PARTIAL_UPLOADS", 3)
    for number in range(6):
        put(blob_server, bytes(100), upload=f"{number:032}")
    assert sorted(path.stem[-1] for path in (tmp_path / "uploads").iterdir()) == ["3", "4", "5"]
    monkeypatch.setattr(blob_routes, "MAX_PARTIAL_BYTES", 250)
    put(blob_server, bytes(100), 100, upload=f"{3:032}")
    assert [path.stat().st_size for path in (tmp_path / "uploads").iterdir()] == [200]


@pytest.mark.parametrize("received", [0, 1, 10**9])
def test_a_server_that_never_finishes_cannot_hold_an_upload(canned, transport, received):
    with pytest.raises(Unreachable, match="no progress"):
        transport.upload(canned(200, b'{"received": %d, "stored": false}' % received).url, b"data")


def test_a_full_disk_is_reported_and_the_upload_works_later(blob_server, transport, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    blob_server.expected[ADDRESS] = SIZE
    with monkeypatch.context() as patch, pytest.raises(Unreachable, match="disk is full"):
        patch.setattr("os.fsync", full)
        transport.upload(blob_server.url, DATA)
    assert not blob_server.store.has(ADDRESS)
    transport.upload(blob_server.url, DATA)
    assert blob_server.store.has(ADDRESS)


def test_ranges_and_no_listing(blob_server):
    url = f"{blob_server.url}/v1/blobs/{blob_server.store.put(b'0123456789').hex()}"
    wanted = {"2-4": b"234", "7-": b"789", "-2": b"89", "8-99": b"89", "0-1,3-4": b"0123456789", "-": b"0123456789"}
    for span, content in wanted.items():
        assert httpcore.request("GET", url, headers={"Range": f"bytes={span}"}).content == content
    assert httpcore.request("GET", url, headers={"Range": "bytes=10-"}).status == 416
    paths = ["", "/", "/..%2f..%2fx", "/" + "A" * 64, "/" + "0" * 64 + "%0a"]
    assert [httpcore.request("GET", f"{blob_server.url}/v1/blobs{path}").status for path in paths] == [404] * 3 + [
        400
    ] * 2
