"""Crashes, partitions and damage. Each time the run goes on, nobody is slashed, and pay is neither lost nor doubled."""

import random
import signal
import time
from contextlib import suppress

import psutil
import pytest

from gradmint_cli.options import Route
from gradmint_cli.source import open_source
from gradmint_network.run_view import RunView
from gradmint_network.transport import Transport
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.invite import Invite
from gradmint_protocol.verdicts import Outcome
from support.anvil import anvil
from support.devnet import gradmint, running_devnet
from support.ports import free_port, wait_until
from support.redis import redis_server

QUICK = {
    "timing.job_seconds": 4,
    "timing.grace_seconds": 2,
    "timing.opening_seconds": 3,
    "timing.audit_seconds": 6,
    "timing.turn_seconds": 1.5,
}


def open_round(devnet):
    """From the chain, since the devnet's own lines can lag behind it."""

    def look():
        with suppress(Unreachable), Transport(allow_private=True) as transport:
            return RunView(transport, Invite.parse(devnet.public["invite"])).state()

    return wait_until(look, "the chain").round


def await_another_round(devnet):
    before = open_round(devnet)
    wait_until(lambda: open_round(devnet) > before, "another round", 180)


def assert_sound(finished, rounds):
    result = finished.result
    assert len(result["rounds"]) == rounds
    assert {each["slashed"] for each in result["miners"] + result["validators"]} == {"0"}
    with open_source(str(finished.folder), Route()) as view:
        verdicts = [v for round in range(view.state().round) for v in view.all_verdicts(view.summary_of(round))]
    for miner in result["miners"]:
        own = [verdict for verdict in verdicts if verdict.wallet == miner["address"].lower()]
        owed = sum(verdict.pay for verdict in own if verdict.tokens)
        fees = sum(verdict.lost for verdict in own if verdict.outcome is Outcome.VESTED)
        assert int(miner["balance"]) == int(miner["earned"]) == owed - fees > 0
    gradmint("verify", finished.folder, "--sample", 2)


def test_the_run_outlives_partitions_kills_and_damaged_blobs(tmp_path):
    arguments, rng = ("--validators", 4, "--miners", 2, "--rounds", 24), random.Random(0)
    with running_devnet(tmp_path, *arguments, changes=QUICK) as devnet:
        devnet.await_progress(" round 1 ")
        for name in ("validator-0", "validator-1"):
            devnet.signal(name, signal.SIGSTOP)
        time.sleep(2)  # for signatures that were already given
        before = open_round(devnet)
        time.sleep(4)
        assert open_round(devnet) == before
        devnet.signal("validator-0", signal.SIGCONT)
        await_another_round(devnet)
        devnet.signal("validator-1", signal.SIGCONT)

        for name in ("miner-0", "validator-2", "chain", "ledger"):
            time.sleep(rng.random() / 3)
            devnet.signal(name)
            await_another_round(devnet)

        time.sleep(rng.random() / 3)
        children = psutil.Process(devnet.process.pid).children()
        for process in (devnet.process, *children):
            process.kill()
        psutil.wait_procs(children, timeout=10)

    blobs = sorted(path for path in (tmp_path / "validators" / "3" / "blobs").rglob("*") if path.is_file())
    for path in blobs[::3]:
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    with running_devnet(tmp_path, *arguments, changes=QUICK) as devnet:
        finished = devnet.finish()
        devnet.process.wait(30)
    assert_sound(finished, rounds=24)


@pytest.mark.services
def test_on_anvil_and_redis_the_run_outlives_a_broker_restart(tmp_path):
    port = free_port()
    with anvil() as rpc_url:
        arguments = "--miners", 2, "--rounds", 6, "--rpc", rpc_url, "--broker", f"redis://127.0.0.1:{port}/0"
        with running_devnet(tmp_path, *arguments) as devnet:
            with redis_server(port):
                devnet.await_progress(" round 2 ")
            time.sleep(1)
            with redis_server(port):
                finished = devnet.finish()
        assert "starting it again" not in devnet.progress
        assert_sound(finished, rounds=6)
