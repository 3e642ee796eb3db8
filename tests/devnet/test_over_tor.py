"""A whole run on a private Tor network, with the miner able to reach nothing but the SOCKS port."""

import json
import re
import subprocess
import sys

import pytest

from support.devnet import GRADMINT
from support.manual import shown
from support.operators import CURL, ask, create_run, deploy, rpc, serve
from support.ports import wait_until
from support.tor import jail, private_tor

RPC_URL = "http://127.0.0.1:8545"
PUBLISH_CHAIN = """
import sys, time
from pathlib import Path
from gradmint_network.tor import onion_service
with onion_service(Path(sys.argv[1]), 8545) as url:
    print(url, flush=True)
    time.sleep(3600)
"""


@pytest.mark.services
def test_a_miner_enrols_trains_is_audited_and_claims_through_tor_alone(tmp_path):
    validator, node, payout = tmp_path / "validator", tmp_path / "node", "0x" + "12" * 20
    with private_tor() as tor:
        publisher = tor.start([sys.executable, "-c", PUBLISH_CHAIN, tmp_path / "chain"], stdout=subprocess.PIPE)
        identity = ask(tor, "validator", "init", "--dir", validator, "--onion")
        tor.start(["anvil", "--block-time", "0.5", "--mixed-mining"], stdout=subprocess.DEVNULL)
        rpc(tor, RPC_URL, "anvil_setBalance", identity["address"], hex(10**21))
        network = deploy(
            tor, tmp_path, validator, RPC_URL, {identity["address"]: identity["url"]}, [identity["address"]]
        )
        onion_rpc = "--invite-rpc", publisher.stdout.readline().strip()
        invite = create_run(
            tor, tmp_path, validator, RPC_URL, network, validator / "blobs", *onion_rpc, rounds=2, idle_seconds=2
        )
        log = tmp_path / "validator.log"
        line = shown("gradmint validator run INVITE --onion", INVITE=invite)
        serve(tor, log, *line, "--dir", validator, "--rpc", RPC_URL)
        wait_until(lambda: "Published at" in log.read_text(), "the onion service", 180)

        ledger_log = tmp_path / "ledger.log"
        line = shown("gradmint ledger serve INVITE --onion", INVITE=invite)
        serve(tor, ledger_log, *line, "--dir", tmp_path / "ledger", "--proxy", tor.proxy)

        with tor.jail() as cell:
            line = shown("gradmint node run INVITE --tor", INVITE=invite)
            miner = serve(cell, tmp_path / "node.log", *line, "--dir", node, "--payout", payout)
            assert miner.wait(240) == 0, (tmp_path / "node.log").read_text()
            status = ask(cell, "node", "status", "--dir", node, "--tor")
            balance = ask(cell, "wallet", "show", invite, "--address", payout, "--tor")["balance"]
            assert not ask(cell, "node", "status", "--dir", node)["current"]  # it won't ask without Tor
            forgetful = [*GRADMINT, "node", "run", invite, "--dir", node, "--rpc", RPC_URL]
            assert cell.run(forgetful, check=False).returncode == 2
            assert cell.leaks() == [] and not cell.dns_queries()
        ledger_url = wait_until(
            lambda: re.search(r"Over Tor it is at (\S+)", ledger_log.read_text()), "the ledger's onion", 180
        )
        account = [*CURL, "--retry-all-errors", "--proxy", tor.proxy, f"{ledger_url[1]}/v1/accounts/{payout}"]
        wait_until(lambda: json.loads(tor.run(account).stdout)["balance"] == balance, "the ledger to show the claim")

    assert status["current"] and {job["state"] for job in status["jobs"]} == {"paid"}
    assert [job["verdict"] for job in status["jobs"]].count("merged") == 2
    assert int(balance) == int(status["earned"]) > 0

    with jail() as cell:
        log = tmp_path / "offline.log"
        words = {"INVITE": invite, "socks5://127.0.0.1:1080": "socks5://127.0.0.1:9050"}
        miner = serve(
            cell, log, *shown("gradmint node run INVITE --proxy socks5://127.0.0.1:1080", words), "--dir", node
        )
        wait_until(lambda: "trying again" in log.read_text(), "a stated reason")
        assert miner.poll() is None and cell.leaks() == []
