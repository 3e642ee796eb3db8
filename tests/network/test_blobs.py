import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gradmint_network.blob_routes import blob_routes
from gradmint_network.blobs import CHUNK_BYTES, BlobCache, BlobStore, _key
from gradmint_network.server import make_app, serving
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.hashing import digest
from support.ports import free_port
from support.redis import redis_server
from support.s3 import s3_server


@pytest.fixture(scope="module")
def bucket():
    with s3_server() as url:
        yield url


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    return BlobStore(tmp_path if request.param == "folder" else f"{request.getfixturevalue('bucket')}/{tmp_path.name}")


@pytest.mark.parametrize("size", [0, 5, 6 << 20])
def test_a_blob_from_put_to_delete(store, size):
    data = random.Random(0).randbytes(size)
    address = digest(data)
    assert (store.get(address), store.has(address), store.size(address)) == (None, False, None)
    assert store.put(data) == store.put(data) == address
    assert (store.get(address), store.has(address), store.size(address)) == (data, True, size)
    [(listed, listed_size, modified)] = store.entries()
    assert (listed, listed_size) == (address, size) and abs(modified - time.time()) < 60
    assert b"".join(store.chunks(address, size // 3, size // 2)) == data[size // 3 : size // 2]
    store.delete(address)
    store.delete(address)
    assert list(store.entries()) == list(store.chunks(address, 0, 1)) == []


def test_a_corrupt_blob_is_dropped_by_get_and_mended_by_put(store):
    address = store.put(b"honest")
    store._storage.write(_key(address), b"hOnest")
    assert store.get(address) is None and not store.has(address)
    store._storage.write(_key(address), b"hOnest")
    store.put(b"honest")
    assert store.get(address) == b"honest"


def test_served_from_either_location(store, tmp_path, transport):
    data, app = random.Random(1).randbytes(3 * CHUNK_BYTES), make_app("blobs")
    app.include_router(blob_routes(store, lambda _: len(data), tmp_path / "uploads"))
    with serving(app) as url:
        transport.upload(url, data)
        assert transport.download(url, digest(data), len(data)) == data


def test_threads_put_the_same_blob(tmp_path):
    store = BlobStore(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: store.get(store.put(b"same")), range(32))) == {b"same"}


def test_drafts_are_not_listed_and_old_ones_are_cleared(tmp_path):
    store = BlobStore(tmp_path)
    shard = (tmp_path / _key(store.put(b"x"))).parent
    for name in (".old.draft", ".new.draft"):
        (shard / name).touch()
    os.utime(shard / ".old.draft", (0, 0))
    assert len(list(store.entries())) == 1
    assert [path.name for path in shard.glob(".*")] == [".new.draft"]


def test_s3_without_credentials_asks_nobody(monkeypatch, canned):
    server = canned(404)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    for name in ("AWS_METADATA_ENDPOINT", "AWS_ENDPOINT_URL"):
        monkeypatch.setenv(name, server.url)
    with pytest.raises(BadInput, match="set AWS_ACCESS_KEY_ID"):
        BlobStore("s3://blobs")
    assert server.connections == 0


def test_s3_faults_name_their_cause(bucket, monkeypatch, canned):
    for use in (lambda store: store.put(b"x"), lambda store: store.get(digest(b"x")), lambda store: [*store.entries()]):
        with pytest.raises(BadInput, match="does not exist"):
            use(BlobStore("s3://absent"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", canned(403).url)
    with pytest.raises(BadInput, match="refused access"):
        BlobStore(bucket).get(digest(b"x"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(Unreachable, match="AWS_ENDPOINT_URL"):
        BlobStore(bucket).has(digest(b"x"))


@pytest.mark.services
def test_a_redis_url_is_a_broker_and_no_place_for_blobs():
    import redis

    with redis_server() as url, redis.Redis.from_url(url) as client:
        assert client.ping()
        with pytest.raises(BadInput, match="give a folder or s3://"):
            BlobStore(url)


def test_the_cache_evicts_the_least_recently_used_across_restarts(tmp_path):
    cache = BlobCache(tmp_path, 300)
    first, second, third = (cache.put(bytes([n]) * 100) for n in range(3))
    cache.get(first)
    fourth = BlobCache(tmp_path, 300).put(b"4" * 100)
    assert [cache.has(address) for address in (first, second, third, fourth)] == [True, False, True, True]


def test_the_cache_stays_within_its_size_but_keeps_the_newest_blob(tmp_path):
    cache, generator = BlobCache(tmp_path, 4000), random.Random(2)
    for _ in range(80):
        assert cache.has(cache.put(generator.randbytes(generator.choice([10, 100, 900]))))
        assert sum(entry.size for entry in cache.entries()) <= 4000
    assert [cache.put(bytes(5000))] == [entry.hash for entry in cache.entries()]
