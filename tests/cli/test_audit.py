import io
import shutil
import socket

import pytest

from gradmint_cli.hiding import keep_cover
from gradmint_cli.options import Route
from gradmint_contracts.events import Challenged
from gradmint_protocol.bookkeeper import Bookkeeper
from gradmint_protocol.hashing import digest
from gradmint_protocol.reports import Evidence
from gradmint_protocol.units import checksummed
from gradmint_training.evidence_file import stream_evidence
from support.commands import call
from support.history import History
from support.manual import shown
from support.tiny import KEY, OTHER_KEY


@pytest.fixture
def history(small_devnet, tmp_path):
    return History(small_devnet, tmp_path / "devnet")


def audit(history, round, miner, *options, **expected):
    return call("audit", history.folder, "--round", round, "--miner", miner, *options, **expected)


def offline(monkeypatch, path, status):
    def refuse(*arguments):
        raise AssertionError("a socket was opened")

    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "__init__", refuse)
        return call("audit", "--evidence", path, status=status)


def test_an_honest_job_holds_with_every_snapshot_pruned_and_so_does_its_file(history, tmp_path, monkeypatch):
    history.delete(*(summary.model for summary in history.summaries))
    words = {
        "SOURCE": history.folder,
        "12": 4,
        "0xADDRESS": checksummed(history.honest),
        "job.tar": tmp_path / "job.tar",
    }
    found = call(*shown("gradmint audit SOURCE --round 12 --miner 0xADDRESS --save job.tar", words)).document
    (job,) = found["jobs"]
    assert found["honest"] and (job["first_round"], job["round"], job["fraud"]) == (3, 4, None)
    assert offline(monkeypatch, tmp_path / "job.tar", 0).document["evidence"] == job["evidence"]
    assert "exists already" in audit(history, 4, history.honest, "--save", tmp_path / "job.tar", status=2).text


def test_a_false_job_fails_and_its_file_is_confirmed_offline(history, tmp_path, monkeypatch):
    found = audit(history, 1, history.cheat, "--save", tmp_path / "fraud.tar", status=1)
    assert not found.document["honest"] and "round 1: step 0" in found.text
    assert offline(monkeypatch, tmp_path / "fraud.tar", 1).document["fraud"] == found.document["jobs"][0]["fraud"]


def test_a_slashs_evidence_is_confirmed_and_a_changed_copy_is_rejected(history, monkeypatch):
    (path,) = (history.folder / "evidence").iterdir()
    found = offline(monkeypatch, path, 1).document
    assert (found["wallet"], found["evidence"], found["sealed"]) == (checksummed(history.cheat), path.stem, None)
    line = shown("gradmint audit SOURCE --evidence FILE", SOURCE=history.folder, FILE=path)
    assert call(*line, status=1).document["sealed"]
    path.write_bytes(path.read_bytes().replace(history.cheat.encode(), history.honest.encode()))
    assert "not signed" in offline(monkeypatch, path, 2).text


def strangers(commitment, key, **job):
    seat = commitment.job.seat.but(miner=key.public_key().public_bytes_raw())
    return commitment.but(job=commitment.job.but(seat=seat, **job)).signed(key)


def evidence_file(path, commitment, *blobs):
    path.write_bytes(b"".join(stream_evidence(Evidence(commitments=(commitment,)), blobs)))
    return path


def test_a_strangers_key_that_names_an_honest_wallet_is_exposed_by_the_chain(history, tmp_path):
    forged = strangers(history.job(1, history.honest).but(trace=digest(b"junk")), KEY)
    path = evidence_file(tmp_path / "forged.tar", forged, history.spec.encode(), b"junk")
    assert "the mining key's own word" in call("audit", "--evidence", path, status=1).text
    assert "never sealed" in call("audit", history.folder, "--evidence", path, status=2).text


def test_a_small_file_cannot_ask_for_all_memory(history, tmp_path):
    huge = history.spec.changed({"model": {"layers": 256, "width": 8192, "hidden": 32768}}, "the test")
    forged = strangers(history.job(1, history.honest), KEY, spec=huge.hash())
    path = evidence_file(tmp_path / "huge.tar", forged, huge.encode())
    assert "GiB" in call("audit", "--evidence", path, status=2).text


def test_every_machine_of_a_wallet_is_audited_even_before_the_settlement(history):
    true = history.job(1, history.honest)
    false = strangers(true.but(update=history.job(1, history.cheat).update), OTHER_KEY)
    history.reseal(1, (true, false))
    jobs = audit(history, 1, history.honest, status=1).document["jobs"]
    assert [(job["mining_key"], bool(job["fraud"])) for job in jobs] == [
        (true.miner.hex(), False),
        (false.miner.hex(), True),
    ]
    assert audit(history, 1, true.miner.hex()).document["honest"]


def test_missing_or_changed_data_is_no_verdict_on_a_miner(history):
    history.delete(history.job(1, history.honest).trace)
    history.change(history.job(3, history.honest).trace)
    assert "no validator supplies" in audit(history, 2, history.honest, status=3).text
    assert "has been changed" in audit(history, 3, history.honest, status=3).text


def test_a_job_that_does_not_exist_is_bad_input(history):
    assert "committed no job in round 0" in audit(history, 0, history.honest, status=2).text
    assert "is not sealed" in audit(history, 2**300, history.honest, status=2).text
    assert "--round and --miner" in call("audit", history.folder, status=2).text
    assert "No such file" in call("audit", "--evidence", history.folder / "none", status=2).text


def test_a_wallet_that_should_not_or_cannot_challenge_is_refused_before_the_replay(history, small_devnet, tmp_path):
    history.end_after(3)
    wallet = shutil.copytree(small_devnet.folder / "miners" / "0", tmp_path / "node")
    options = 3, history.honest, "--challenge", "--yes", "--wallet", wallet
    assert "more than the wallet holds" in audit(history, *options, status=2).text
    keep_cover(wallet, Route(tor=True))
    assert "add --tor" in audit(history, *options, status=2).text


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_challenge_is_asked_about_and_then_sends_a_deposit_that_the_rules_take_up(history, monkeypatch):
    options = 3, history.honest, "--challenge", "--wallet", history.folder / "creator"
    assert "can't be challenged" in audit(history, *options, "--yes", status=2).text
    history.end_after(3)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert "add --yes" in audit(history, *options, status=2).text
    monkeypatch.setattr("sys.stdin", Terminal("n\n"))
    declined = audit(history, *options)
    assert "expect to lose the deposit" in declined.text and not declined.document["challenges"]

    (sent,) = audit(history, *options, "--yes").document["challenges"]
    book = history.settled(3).book
    with history.chain() as (_, run):
        (event,) = run.events([Challenged], 0, block := run.state().facts_block)
        facts = run.facts(book.block, block)
    Bookkeeper(history.spec, book, facts, ()).take_challenges()
    (stint,) = (stint for stint in book.stints if stint.challenge)
    assert (stint.wallet, stint.first_round, str(event.deposit)) == (history.honest, 3, sent["deposit"])
