"""One real validator process, and miners played by hand."""

import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from gradmint_network.api import Motion, Subject, Submission
from gradmint_network.run_view import RunView
from gradmint_network.transport import Refused, Transport
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import digest
from support.by_hand import Hand, deployed
from support.commands import call
from support.devnet import GRADMINT, TINY, as_json, gradmint
from support.ports import free_port, server_process, wait_until

CHANGES = {"work.starting_miners": 3, "pay.newcomer_work_bits": 0, "timing.job_seconds": 600}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """Round 1 is open, with three seats."""
    folder = tmp_path_factory.mktemp("validator")
    with ExitStack() as stack:
        plan = stack.enter_context(deployed(folder, TINY | CHANGES))
        port, home = plan.validators[0].port, folder / "validators" / "0"
        command = [*GRADMINT, "validator", "run", plan.invite.text(), "--dir", home, "--listen", str(port)]

        def start():
            process = stack.enter_context(server_process(command, port))
            wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").status_code == 200, "health")
            return process

        process, view = start(), RunView(stack.enter_context(Transport(allow_private=True)), plan.invite)
        (peer,), hands = view.peers(), [Hand(plan.invite.run) for _ in range(3)]
        for hand in hands:
            peer.send_ticket(hand.ticket(0))
        wait_until(lambda: view.state().round == 1, "the first roster")
        book = view.book(view.state())
        jobs = [book.job(view.seat(view.state(), hand.miner)) for hand in hands]
        yield SimpleNamespace(view=view, peer=peer, hands=hands, jobs=jobs, process=process, start=start, home=home)


def test_messages_for_another_round_run_chain_or_key_are_refused(network):
    peer, (hand, other, _), job = network.peer, network.hands, network.jobs[0]
    run = hand.run
    for ticket in (
        hand.ticket(0),
        hand.ticket(1, run=run.but(number=1)),
        hand.ticket(1, run=run.but(chain=1)),
        hand.ticket(1).but(size=2),
        hand.ticket(1, delegation=other.delegation),
        hand.ticket(1, delegation=hand.delegation.but(wallet=other.delegation.wallet)),
    ):
        with pytest.raises(Refused):
            peer.send_ticket(ticket)
    for commitment, _ in (
        hand.commit(job.but(round=0)),
        hand.commit(job.but(run=run.but(chain=1))),
        hand.commit(job.but(seat=job.seat.but(shard=job.seat.shard + 1))),
        other.commit(job),
    ):
        with pytest.raises(Refused):
            peer.submit(Submission(commitment=commitment))
    with pytest.raises(Unreachable, match="round 9"):
        peer.send_ticket(hand.ticket(9))
    with pytest.raises(Refused, match="not from a validator"):
        peer.move(Motion(run=run, round=1, subject=Subject.SEAL, draft=digest(b"")).signed(b"\1" * 32))


def test_only_announced_blobs_of_a_possible_size_are_taken(network):
    with pytest.raises(Refused):
        network.peer.upload(b"nobody asked for this")
    commitment, (_, update) = network.hands[2].commit(network.jobs[2], update_bytes=1 << 20)
    assert network.peer.submit(Submission(commitment=commitment)).receipt is None
    with pytest.raises(Refused):
        network.peer.upload(update)
    with pytest.raises(Refused, match="enclosed"):
        network.peer.submit(Submission(commitment=commitment).but(enclosed=(b"not its trace",)))


def test_status_and_metrics_show_the_round(network):
    (run,) = as_json("validator", "status", "--url", network.peer.url)["runs"]
    assert (run["round"], run["seats"], run["waiting_for"]) == (1, 3, "commitments")
    assert 'gradmint_seats{run="0"} 3.0' in httpx.get(f"{network.peer.url}/metrics").text


def test_a_second_service_on_one_folder_is_refused(network):
    done = gradmint("validator", "run", network.view.invite.text(), "--dir", network.home, "--listen", 0, status=2)
    assert len(done.stderr.splitlines()) == 1


def test_no_request_that_the_schema_suggests_breaks_the_service(network, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.run" = 0\n[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "503"]\n'
    )
    options = "--checks", "not_a_server_error,response_schema_conformance", "--max-examples", "10", "--seed", "1"
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{network.peer.url}/openapi.json",
        "--phases",
        "fuzzing",
    ]
    done = subprocess.run([*command, *options], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-4000:] + done.stderr


def test_a_receipt_is_kept_through_a_kill_and_the_seal_closes_the_round(network):
    peer, view, (first, late, third) = network.peer, network.view, network.hands
    commitment, blobs = first.commit(network.jobs[0])
    assert set(peer.submit(Submission(commitment=commitment)).missing) == set(map(digest, blobs))
    for blob in blobs:
        peer.upload(blob)
    intake = peer.submit(Submission(commitment=commitment, ticket=first.ticket(0)))
    assert not intake.has_ticket and (receipt := intake.receipt)
    assert peer.submit(Submission.of(commitment, blobs, first.ticket(1))).has_ticket
    assert (receipt.commitment, receipt.signer()) == (commitment.hash(), peer.member.address)

    network.process.kill()
    network.process.wait()
    network.start()
    for hand in (late, third):
        peer.send_ticket(hand.ticket(1, skips=True))
    assert view.seal(wait_until(lambda: view.state().seal, "the seal")).commitments == (commitment,)
    with pytest.raises(Refused, match="closed"):
        peer.submit(Submission(commitment=late.commit(network.jobs[1])[0]))


def test_a_service_started_before_it_stakes_says_what_it_lacks(tmp_path):
    with deployed(tmp_path, TINY) as plan:
        home, url = tmp_path / "newcomer", f"http://127.0.0.1:{(port := free_port())}"
        call("validator", "init", "--dir", home)
        blobs = tmp_path / "validators" / "0" / "blobs"
        command = [*GRADMINT, "validator", "run", plan.invite.text(), "--dir", home, "--blobs", blobs]
        with server_process([*command, "--listen", str(port)], port):
            wait_until(lambda: "to stake" in httpx.get(f"{url}/v1/status").text, "its reason for waiting")
            wait_until(lambda: "gas" in httpx.get(f"{url}/health").text, "a complaint that it has no gas")
            assert httpx.get(f"{url}/health").status_code == 503
            wait_until(lambda: call("validator", "status", "--url", url).document["blob_bytes"], "its store's size")
            assert "can't pay for gas" in call("validator", "status", "--url", url).text


@pytest.mark.parametrize("command", [("run", "INVITE"), ("worker", "--broker", "redis://127.0.0.1:1")])
def test_a_device_that_is_not_there_is_refused_at_the_start(network, tmp_path, command):
    call("validator", "init", "--dir", tmp_path)
    words = [network.view.invite.text() if word == "INVITE" else word for word in command]
    assert "cuda:99" in gradmint("validator", *words, "--dir", tmp_path, "--device", "cuda:99", status=2).stderr
