"""Which passes a validator checks again, on the record of a real run."""

import shutil
from contextlib import contextmanager

from eth_account import Account

from gradmint_cli.options import Route
from gradmint_cli.source import open_source
from gradmint_network.blobs import BlobStore
from gradmint_protocol.chain import Member
from gradmint_validator.casework import Casework
from gradmint_validator.context import Context
from gradmint_validator.evidence_store import EvidenceStore


@contextmanager
def late_peer(devnet, tmp_path, recheck_ppm):
    """Gives a function that starts a second validator after round 2, and the rounds whose passes it checks again."""
    with open_source(str(shutil.copytree(devnet.folder, tmp_path / "devnet")), Route()) as view:
        book = view.book(view.state().but(summary=view.summary_of(2).hash()))
        view.spec = view.spec.but(pay=view.spec.pay.but(recheck_ppm=recheck_ppm))

        def start(key):
            context = Context(Account.from_key(key.to_bytes(32)), view, BlobStore(tmp_path / "blobs"), None, None)
            casework = Casework(context, EvidenceStore(tmp_path / "evidence"))
            joined = Member(address=context.address, stake=1, url="")
            casework.begin_round(book.but(committee=(*book.committee, joined)), undone=False)
            return tuple(name.round for name in casework.rechecking())

        yield start


def test_rounds_that_a_validator_missed_are_checked_again_while_their_fees_are_unvested(small_devnet, tmp_path):
    with late_peer(small_devnet, tmp_path, recheck_ppm=1_000_000) as start:
        assert start(key=1) == (1, 2)


def test_the_draws_depend_on_the_validators_key_and_outlive_a_restart(small_devnet, tmp_path):
    with late_peer(small_devnet, tmp_path, recheck_ppm=300_000) as start:
        first, second = ([start(key) for key in range(1, 25)] for _ in range(2))
        assert first == second and len(set(first)) > 1
