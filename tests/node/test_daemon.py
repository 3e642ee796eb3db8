"""Nodes that a user starts beside a running network."""

import json
import signal
import stat
import subprocess
from contextlib import ExitStack
from datetime import datetime, timedelta

import pytest

from gradmint_node.profile import Profile
from gradmint_protocol.chain import RunId
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import NOBODY
from support.commands import call
from support.devnet import GRADMINT, as_json, gradmint, running_devnet
from support.manual import shown
from support.ports import free_port, wait_until


def test_two_rigs_share_a_wallet_stop_cleanly_and_keep_their_hours(tmp_path):
    wallet, rigs = tmp_path / "net" / "creator", [tmp_path / name for name in ("one", "two", "asleep")]
    later = "-".join(f"{datetime.now() + timedelta(hours=hours):%H:%M}" for hours in (2, 3))
    with running_devnet(tmp_path / "net", "--miners", 1, "--rounds", 1000) as devnet, ExitStack() as stack:
        invite, nodes = devnet.public["invite"], []
        gradmint("wallet", "bond", invite, 100, "--wallet", wallet, "--yes")
        for rig in rigs:
            key = call(*shown("gradmint node key"), "--dir", rig).document["key"]
            line = shown("gradmint wallet delegate INVITE KEY", INVITE=invite, KEY=key)
            delegation = call(*line, "--wallet", wallet, "--yes").document
            (rig / "delegation.json").write_text(json.dumps(delegation))
            line = shown("gradmint node run INVITE --delegation delegation.json", INVITE=invite)
            hours = ["--hours", later] if rig.name == "asleep" else []
            log = stack.enter_context((rig / "log").open("w"))
            nodes.append(subprocess.Popen([*GRADMINT, *line, "--dir", rig, *hours], cwd=rig, stderr=log))
            stack.callback(nodes[-1].kill)
        wait_until(
            lambda: all((rig / "log").read_text().count("job merged") >= 2 for rig in rigs[:2]), "merged jobs", 120
        )
        for node in nodes:
            node.send_signal(signal.SIGTERM)
        assert [node.wait(60) for node in nodes] == [0, 0, 0]

        def statuses():
            found = [call(*shown("gradmint node status"), "--dir", rig).document for rig in rigs]
            return found if all(each["vesting"] == "0" for each in found) else None

        one, two, asleep = wait_until(statuses, "the pay to vest")
        assert f"mining starts at {later[:5]}" in (rigs[2] / "log").read_text()
        assert asleep["jobs"] == [] and one["address"] == two["address"]
        assert {job["verdict"] for each in (one, two) for job in each["jobs"] if job["tokens"]} == {"merged"}
        assert as_json("wallet", "show", invite, "--wallet", wallet)["claimable"] == str(
            int(one["earned"]) + int(two["earned"])
        )
        assert stat.S_IMODE(rigs[0].stat().st_mode) == 0o700 and not (rigs[0] / "wallet.json").exists()


def test_a_node_that_reaches_nothing_says_why_and_keeps_trying(tmp_path):
    invite = Invite(run=RunId(chain=1, contract=NOBODY, number=0), rpc_urls=(f"http://127.0.0.1:{free_port()}",))
    words = {"INVITE": invite.text(), "/var/lib/gradmint-node": tmp_path / "node"}
    command = [*GRADMINT, *shown("gradmint node run INVITE --dir /var/lib/gradmint-node", words)]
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


def invite_at(url, number=0):
    return Invite(run=RunId(chain=1, contract=NOBODY, number=number), rpc_urls=(url,)).text()


@pytest.mark.parametrize("role", ["node", "validator"])
def test_a_daemon_that_has_hidden_is_not_revealed_by_a_forgotten_option(tmp_path, role):
    call("validator", "init", "--dir", tmp_path)
    command = role, "run", invite_at(f"http://127.0.0.1:{free_port()}"), "--dir", tmp_path, "--device", "cuda:99"
    assert "cuda:99" in gradmint(*command, "--proxy", f"socks5://127.0.0.1:{free_port()}", status=2).stderr
    assert "would reveal its address" in gradmint(*command, status=2).stderr
    assert "would reveal" in call("validator", "leave", command[2], "--dir", tmp_path, status=2).text


def test_an_onion_invite_without_tor_is_refused_at_once(tmp_path):
    invite = invite_at(f"http://{'a' * 56}.onion")
    assert "add --tor" in gradmint("node", "run", invite, "--dir", tmp_path, status=2).stderr


def test_joining_another_run_hides_no_earlier_one(tmp_path):
    invites = [invite_at(f"http://127.0.0.1:{free_port()}", number) for number in (0, 1)]
    for number, invite in enumerate(map(Invite.parse, invites)):
        Profile(invite=invite, rpc_urls=(), wallet=NOBODY, miner=bytes(32), started_ns=number).save(tmp_path)
    latest, earlier = (call("node", "status", *named, "--dir", tmp_path).document for named in ([], invites[:1]))
    assert (latest["run"], latest["other_runs"], earlier["run"]) == (1, invites[:1], 0)
