"""Which passes a validator checks again, on the record of a real run."""

import shutil
from types import SimpleNamespace

import pytest
from eth_account import Account

from gradmint_cli.options import Route
from gradmint_cli.source import open_source
from gradmint_contracts.chain import address_of
from gradmint_network.blobs import BlobStore
from gradmint_protocol.chain import Member
from gradmint_protocol.tally import SealedRound
from gradmint_validator.auditor import Auditor
from gradmint_validator.board import Board
from gradmint_validator.casework import Casework
from gradmint_validator.context import Context
from gradmint_validator.desk import Desk
from gradmint_validator.evidence_store import EvidenceStore
from gradmint_validator.journal import Journal
from gradmint_validator.settling import Settler


@pytest.fixture(scope="module")
def run(small_devnet, tmp_path_factory):
    """As it stood after round 2, but with no miners left. `start` gives the auditor of a second validator."""
    folder = tmp_path_factory.mktemp("rechecks")
    with open_source(str(shutil.copytree(small_devnet.folder, folder / "devnet")), Route()) as view:
        settled, spec = view.book(view.state().but(summary=view.summary_of(2).hash())), view.spec
        store, journal = BlobStore(folder / "blobs"), Journal(folder / "journal.sqlite")

        def start(key, recheck_ppm):
            account = Account.from_key(key.to_bytes(32))
            committee = (*settled.committee, Member(address=address_of(account), stake=1, url=""))
            view.spec, view.committee = spec.changed({"pay": {"recheck_ppm": recheck_ppm}}, "test"), lambda: committee
            context, book = Context(account, view, store, journal, None), settled.but(committee=committee, roster=())
            casework = Casework(context, EvidenceStore(folder / "evidence"))
            casework.begin_round(book, undone=False)
            auditor = Auditor(context, Desk(context, book), Board(context, SealedRound(book, None)), casework, None)
            auditor.publish()
            return auditor

        yield SimpleNamespace(view=view, start=start)


def rounds_rechecked(auditor):
    return tuple(name.round for name in auditor.report.rechecking)


def test_rounds_that_a_validator_missed_are_checked_again_while_their_fees_are_unvested(run):
    assert rounds_rechecked(run.start(key=1, recheck_ppm=1_000_000)) == (1, 2)


def test_the_draws_depend_on_the_validators_key_and_outlive_a_restart(run):
    first, second = ([rounds_rechecked(run.start(key, 300_000)) for key in range(1, 25)] for _ in range(2))
    assert first == second and len(set(first)) > 1


def test_an_empty_round_waits_for_a_peers_recheck_for_as_long_as_a_job_takes(run):
    checker, bystander = run.start(key=1, recheck_ppm=1_000_000), run.start(key=2, recheck_ppm=1)
    run.view.committee = lambda: checker.desk.book.committee
    run.view.spec = run.view.spec.changed({"timing": {"idle_seconds": 300, "job_seconds": 600}}, "test")
    settler = Settler(bystander, run.view.state())
    bystander.desk.began -= 301
    assert settler.obstacle() is None
    bystander.board.post(checker.report)
    assert "checking a pass again" in settler.obstacle()
    bystander.desk.began -= 300
    assert settler.obstacle() is None
