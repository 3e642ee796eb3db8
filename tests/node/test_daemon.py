"""Nodes that a user starts beside a running network."""

import signal
import stat
import subprocess
from contextlib import ExitStack
from datetime import datetime, timedelta

import pytest

from gradmint_protocol.chain import RunId
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import NOBODY
from support.devnet import GRADMINT, as_json, gradmint, running_devnet
from support.ports import free_port, wait_until


def test_two_rigs_share_a_wallet_stop_cleanly_and_keep_their_hours(tmp_path):
    wallet, rigs = tmp_path / "net" / "creator", [tmp_path / name for name in ("one", "two", "asleep")]
    later = "-".join(f"{datetime.now() + timedelta(hours=hours):%H:%M}" for hours in (2, 3))
    with running_devnet(tmp_path / "net", "--miners", 1, "--rounds", 1000) as devnet, ExitStack() as stack:
        invite, nodes = devnet.public["invite"], []
        gradmint("wallet", "bond", invite, 100, "--wallet", wallet, "--yes")
        for rig in rigs:
            key = as_json("node", "key", "--dir", rig)["key"]
            (rig / "delegation.json").write_text(gradmint("wallet", "delegate", invite, key, "--wallet", wallet).stdout)
            options = ["--delegation", rig / "delegation.json", *(["--hours", later] if rig.name == "asleep" else [])]
            log = stack.enter_context((rig / "log").open("w"))
            nodes.append(subprocess.Popen([*GRADMINT, "node", "run", invite, "--dir", rig, *options], stderr=log))
            stack.callback(nodes[-1].kill)
        wait_until(
            lambda: all((rig / "log").read_text().count("job merged") >= 2 for rig in rigs[:2]), "merged jobs", 120
        )
        for node in nodes:
            node.send_signal(signal.SIGTERM)
        assert [node.wait(60) for node in nodes] == [0, 0, 0]

        def statuses():
            found = [as_json("node", "status", "--dir", rig) for rig in rigs]
            return found if all(each["vesting"] == "0" for each in found) else None

        one, two, asleep = wait_until(statuses, "the pay to vest")
        assert asleep["jobs"] == [] and one["address"] == two["address"]
        assert {job["verdict"] for each in (one, two) for job in each["jobs"] if job["tokens"]} == {"merged"}
        assert as_json("wallet", "show", invite, "--wallet", wallet)["claimable"] == str(
            int(one["earned"]) + int(two["earned"])
        )
        assert stat.S_IMODE(rigs[0].stat().st_mode) == 0o700 and not (rigs[0] / "wallet.json").exists()


def test_a_node_that_reaches_nothing_says_why_and_keeps_trying(tmp_path):
    invite = Invite(run=RunId(chain=1, contract=NOBODY, number=0), rpc_urls=(f"http://127.0.0.1:{free_port()}",))
    command = [*GRADMINT, "node", "run", invite.text(), "--dir", tmp_path / "node"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
        assert "no RPC answers" in next(line for line in node.stderr if "trying again" in line)
        node.terminate()
        assert node.wait(30) == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "node").glob("wallet.*")} == {0o600}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "gradmint:abc"], "cut short"),
        (["run", "hello"], "not an invite"),
        (["run", "x", "--hours", "night"], "23:00-07:00"),
        (["run", "x", "--max-vram", "lots"], "8GB"),
        (["status"], "no node has run"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, arguments, cause):
    done = gradmint("node", *arguments, "--dir", tmp_path, status=2)
    assert len(done.stderr.splitlines()) == 1 and cause in done.stderr
