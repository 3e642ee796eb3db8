"""The indexer among RPCs, validators and runs that misbehave."""

import json
import threading

import pytest
from sqlalchemy import func, select

from gradmint_ledger.index import chain, published
from gradmint_ledger.schema import checkpoints
from gradmint_protocol.hashing import digest
from gradmint_protocol.spec import SPEC_LIMIT_BYTES
from support.deployment import CREATOR, OTHER
from support.ledger import Ledger
from support.ports import wait_until


class Provider:
    """An RPC in front of the chain. `meddle` sees each request, and may answer it with the fields that it returns."""

    def __init__(self, world, meddle=lambda method, params: None):
        self.chain, self.meddle, self.methods = world.embedded, meddle, []
        self.url = world.serve_rpc(self)

    def post(self, body):
        request = json.loads(body)
        self.methods.append(request["method"])
        if answer := self.meddle(request["method"], request["params"]):
            return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}).encode()
        return self.chain.post(body)


def refusal(message):
    return {"error": {"code": -32005, "message": message}}


def test_limited_log_ranges_and_small_batches_give_the_same_index(story, site, tmp_path, monkeypatch):
    def limit(method, params):
        is_wide = method == "eth_getLogs" and int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= 3
        return refusal("at most 3 blocks") if is_wide else None

    monkeypatch.setattr(chain, "MAX_BATCH_BLOCKS", 10)
    monkeypatch.setattr(published, "BATCH_ROUNDS", 3)
    monkeypatch.setattr(published, "BATCH_VERDICTS", 6)
    with Ledger(story.world, tmp_path / "index", [Provider(story.world, limit).url]) as ledger:
        assert ledger.catch_up().contents() == site.contents()


def test_it_waits_for_a_chain_that_is_away_and_then_asks_only_for_the_head(story, tmp_path):
    provider = Provider(story.world, lambda *_: refusal("secret-host is down"))
    with Ledger(story.world, tmp_path / "index", [provider.url + "/secret-key"]) as ledger:
        wait_until(lambda: len(provider.methods) > 2, "retries")
        status = ledger.get("/status")
        assert (status["behind"], status["following"], status["indexed_block"]) == (True, False, None)
        assert ledger.http.get("/v1/token").status_code == 503
        assert "can't read the chain" in (page := ledger.http.get("/").text) and "secret" not in page + str(status)
        provider.meddle = lambda *_: None
        assert ledger.catch_up().get("/runs/0")["invite"] == story.world.invite.text()
        provider.methods.clear()
        wait_until(lambda: len(provider.methods) > 3, "polls")
        assert set(provider.methods) == {"eth_getBlockByNumber"}
        provider.meddle = lambda *_: refusal("down again")
        wait_until(lambda: ledger.get("/status")["behind"], "the ledger to notice")
        assert ledger.get("/token")["holders"] > 0


def test_logs_that_an_rpc_left_out_stop_the_index_rather_than_spoil_it(story, tmp_path, monkeypatch, caplog):
    def lose_genesis(method, params):
        return {"result": []} if method == "eth_getLogs" and int(params[0]["fromBlock"], 16) < 4 else None

    monkeypatch.setattr(chain, "MAX_BATCH_BLOCKS", 3)
    with Ledger(story.world, tmp_path / "index", [Provider(story.world, lose_genesis).url]) as ledger:
        wait_until(lambda: "left out logs" in caplog.text, "the complaint")
        assert ledger.get("/status")["behind"]


def test_a_reorganisation_in_the_middle_of_a_batch_or_beyond_every_checkpoint(world, tmp_path, monkeypatch):
    monkeypatch.setattr(chain, "KEPT_CHECKPOINTS", 2)
    receiver, fork = "0x" + "56" * 20, world.network.chain.head()

    def branch(*amounts):
        world.embedded.rewind(fork)
        for amount in amounts:
            world.network.token.transfer(OTHER, receiver, amount)

    def swap_after_logs(method, params):
        if method == "eth_getLogs":
            request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
            stale, provider.meddle = json.loads(world.embedded.post(request.encode())), lambda *_: None
            branch(2)
            return {"result": stale["result"]}
        return None

    branch(1)
    provider = Provider(world, swap_after_logs)
    with Ledger(world, tmp_path / "index", [provider.url]) as ledger:
        wait_until(lambda: not ledger.get("/status")["behind"], "the ledger")
        assert ledger.catch_up().get(f"/accounts/{receiver}")["balance"] == "2"
        for _ in range(3):
            world.embedded.advance(1)
            ledger.catch_up()
        with ledger.database.reading() as connection:
            assert connection.scalar(select(func.count()).select_from(checkpoints)) == 2
        branch()  # looks just like an RPC that is still syncing, which must not cost the index
        wait_until(lambda: not ledger.get("/status")["following"], "the ledger to wait")
        assert ledger.get(f"/accounts/{receiver}")["balance"] == "2"
        branch(10, 10, 10, 10)
        assert ledger.catch_up().get(f"/accounts/{receiver}")["balance"] == "40"


def test_hostile_and_stalled_specs_hold_up_no_other_run(world, tmp_path):
    training = world.train()
    spec, released, stalled = training.game.spec, threading.Event(), [digest(b"%d" % n) for n in range(7)]
    for address in stalled:
        world.app.get(f"/v1/blobs/{address.hex()}")(lambda: released.wait(60))
        world.app.router.routes.insert(0, world.app.router.routes.pop())
    other_terms = spec.but(terms=spec.terms.but(window_rounds=99)).encode()
    hostile = [
        b"[" * 50_000,
        b'{"\\u0000\\u001b<b>": 1}',
        other_terms,
        spec.encode() + b" ",
        b" " * (SPEC_LIMIT_BYTES + 1),
    ]
    for address in [*map(world.store.put, hostile), *stalled]:
        world.network.create_run(OTHER, address, spec.terms)
    miner = training.miner(bond=50)
    with Ledger(world, tmp_path / "index") as ledger:
        training.play()
        training.play()
        wait_until(lambda: ledger.get(f"/accounts/{miner.wallet}")["jobs"], "the honest run's job")
        released.set()
        runs = ledger.catch_up().every("/runs")[::-1]
        assert [run["name"] for run in runs] == [spec.name] + [None] * 12
        assert [bool(run["spec_fault"]) for run in runs] == [False] + [True] * 4 + [False] * 8
        for number in range(7):
            assert ledger.http.get(f"/runs/{number}").status_code == 200


def test_a_spec_and_verdicts_that_come_late_are_awaited(world, tmp_path):
    training = world.train()
    miner = training.miner(bond=50)
    world.store.delete(training.game.spec.hash())
    with Ledger(world, tmp_path / "index") as ledger:
        assert ledger.catch_up().get("/runs/0")["name"] is None
        training.play()
        played = training.play(publish=False)
        world.network.token.transfer(CREATOR, miner.wallet, 1)
        newest = ledger.catch_up(runs_behind=[0]).get("/runs/0/rounds/1")
        assert (newest["summary"], newest["work"]) == (played.settled.summary.hash().hex(), None)
        for page in ("/", "/runs/0/rounds/1"):
            assert "waiting for validators' data on run 0" in ledger.http.get(page).text
        training.publish(played)
        wait_until(lambda: ledger.get(f"/accounts/{miner.wallet}")["jobs"], "the verdicts, even with no spec")
        world.store.put(training.game.spec.encode())
        assert ledger.catch_up().get("/runs/0")["name"] == training.game.spec.name


@pytest.mark.parametrize("root", ["verdicts_root", "pay_root", "model"])
def test_data_that_does_not_match_the_chain_is_not_indexed(world, tmp_path, caplog, root):
    world.train().play(**{root: digest(b"something else")})
    with Ledger(world, tmp_path / "index") as ledger:
        wait_until(lambda: "the chain" in caplog.text, "the complaint")
        stored = ledger.catch_up(runs_behind=[0]).contents()
        assert not stored["books"] and bool(stored["summaries"]) == (root == "pay_root")


@pytest.mark.services
def test_two_ledgers_share_a_postgres_and_outlast_its_restart(world, postgres_server):
    url, training = postgres_server.new_database(), world.train()
    miner = training.miner(bond=50)
    with Ledger(world, url) as one, Ledger(world, url) as two:
        training.play()
        one.catch_up()
        postgres_server.stop()
        try:
            training.play()
            assert one.http.get("/v1/token").status_code == 503
        finally:
            postgres_server.start()
        for ledger in (one, two):
            wait_until(lambda ledger=ledger: not ledger.get("/status")["behind"], "the ledger")
            assert ledger.get(f"/accounts/{miner.wallet}")["jobs"] == 1
