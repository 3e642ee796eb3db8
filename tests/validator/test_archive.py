"""Pruning, on the record of a real run."""

import shutil

import pytest
from eth_account import Account

from gradmint_cli.options import Route
from gradmint_cli.source import open_source
from gradmint_network.blobs import BlobStore
from gradmint_training.corpus.reader import Corpus
from gradmint_validator import archive
from gradmint_validator.context import Context
from gradmint_validator.evidence_store import EvidenceStore
from gradmint_validator.journal import Journal
from support.devnet import gradmint


@pytest.mark.parametrize("excess_bytes", [0, 10**12])
def test_pruning_keeps_the_record_the_evidence_and_what_a_miner_misnames(
    small_devnet, tmp_path, monkeypatch, excess_bytes
):
    folder = shutil.copytree(small_devnet.folder, tmp_path / "devnet")
    home = folder / "validators" / "0"
    store, proven = BlobStore(home / "blobs"), EvidenceStore(home / "evidence")
    monkeypatch.setattr(archive, "SPARE_ROUNDS", 0)
    with open_source(str(folder), Route()) as view:
        journal = Journal(next((home / "journals").glob("*.sqlite")))
        keeper = archive.Archive(Context(Account.create(), view, store, journal, None), proven)
        book, second = view.book(view.state()), view.summary_of(2)
        corpus = [blob for blob, _ in Corpus(view.spec.corpus, view.fetch).blobs()]
        for blob in (*corpus, second.download):
            journal.note_disposable(blob, "opening", 0)
        keeper.copy_rounds(book)
        assert keeper.prune(book, excess_bytes) > 0

        assert all(map(store.has, [*corpus, *proven.pinned, book.model, book.hash(), second.download]))
        assert not store.has(second.model) and not store.has(second.book)
        for commitment in view.seal(second.seal).commitments:
            assert store.has(commitment.trace) and store.has(commitment.update) == (not excess_bytes)
    gradmint("audit", folder, "--round", 3, "--miner", small_devnet.miners(None)[0]["address"])
