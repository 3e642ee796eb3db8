import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradmint_protocol.errors import BadInput, CheckFailed, Unreachable
from gradmint_protocol.hashing import digest
from gradmint_training.corpus import split
from gradmint_training.corpus.builtin import builtin_text
from gradmint_training.corpus.prepare import is_prepared, open_prepared, prepare
from gradmint_training.corpus.reader import Corpus
from gradmint_training.corpus.tokenizer import ByteTokenizer
from gradmint_training.corpus.tree import Manifest, TreeWriter, token_type


class Blobs(dict):
    def __init__(self):
        self.fetched = []

    def store(self, data):
        self[digest(data)] = data
        return digest(data)

    def fetch(self, address, limit):
        self.fetched.append(address)
        return self[address]

    def corpus(self, tokens, vocabulary=1 << 20, chunk_tokens=4, page_hashes=3, **claims):
        writer = TreeWriter(self.store, token_type(vocabulary), chunk_tokens, page_hashes)
        for part in np.array_split(np.asarray(tokens), 3):
            writer.write(part)
        top = writer.finish()
        manifest = Manifest(
            tokenizer="bytes",
            vocabulary=vocabulary,
            documents=1,
            training_tokens=len(tokens),
            held_out_tokens=len(tokens),
            chunk_tokens=chunk_tokens,
            page_hashes=page_hashes,
            training_index=top,
            held_out_index=top,
        )
        return Corpus(self.store(manifest.but(**claims).encode()), self.fetch)


def test_trees_of_every_shape_read_back_and_list_their_blobs():
    for length in range(1, 120):
        blobs = Blobs()
        corpus = blobs.corpus(range(length))
        assert corpus.read(0, length).tolist() == list(range(length))
        assert corpus.read(length // 3, length // 2).tolist() == list(range(length // 3, length // 3 + length // 2))
        limits = dict(corpus.blobs())
        assert limits.keys() == blobs.keys()
        assert all(len(blobs[address]) <= limit for address, limit in limits.items())
        assert list(corpus.blobs())[-1][0] == corpus.root


@pytest.mark.parametrize("vocabulary", [256, 257, 65536, 65537])
def test_the_highest_token_survives_storage(vocabulary):
    tokens = Blobs().corpus([0, vocabulary - 1], vocabulary).read(0, 2)
    assert tokens.dtype == np.int64
    assert tokens.tolist() == [0, vocabulary - 1]


def test_a_read_fetches_only_its_chunk_and_proof_once():
    blobs = Blobs()
    corpus = blobs.corpus(range(4 * 27))
    corpus.read(41, 2)
    corpus.read(40, 4)
    assert len(blobs.fetched) == 5  # The manifest, three pages and a chunk.


def test_the_cache_is_bounded():
    blobs = Blobs()
    corpus = blobs.corpus(range(4000))
    corpus.read(0, 4000)
    blobs.fetched.clear()
    corpus.read(0, 1)
    assert blobs.fetched


@pytest.mark.parametrize(("start", "count"), [(-1, 2), (0, -1), (9, 2), (11, 0)])
def test_reads_outside_the_corpus_are_refused(start, count):
    with pytest.raises(BadInput, match="has 10 training tokens"):
        Blobs().corpus(range(10)).read(start, count)


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"training_tokens": 29}, "manifest implies"),
        ({"training_tokens": 2**59}, "manifest implies"),
        ({"version": 2}, "version"),
        ({"documents": 0}, "documents"),
    ],
)
def test_a_manifest_that_misdescribes_its_tree_is_refused(claims, cause):
    with pytest.raises(BadInput, match=cause):
        Blobs().corpus(range(30), **claims).read(0, 29)


def test_a_token_outside_the_vocabulary_is_refused():
    with pytest.raises(BadInput, match="token 300"):
        Blobs().corpus([1, 300], vocabulary=300).read(0, 1)


def test_a_tokenizer_that_disagrees_with_the_manifest_is_refused():
    with pytest.raises(BadInput, match="has 256 tokens"):
        Blobs().corpus([1, 2], vocabulary=300).tokenizer()


def test_every_blob_is_checked_against_its_hash():
    for victim in range(len(set(Blobs().corpus(range(30)).blobs()))):
        blobs = Blobs()
        root = blobs.corpus(range(30)).root
        address = list(blobs)[victim]
        blobs[address] = bytes([blobs[address][0] ^ 1]) + blobs[address][1:]
        with pytest.raises(CheckFailed):
            Corpus(root, blobs.fetch).read(0, 30)


def divide(length, share, parts):
    sides = [bytearray(), bytearray()]
    writers = [TreeWriter(side.extend, token_type(1 << 24), length, 2) for side in sides]
    splitter = split.Splitter(*writers, share)
    for part in np.array_split(np.arange(length), parts):
        splitter.write(part)
    splitter.finish()
    for writer in writers:
        writer.finish()
    return [np.frombuffer(side, "<u4") for side in sides]


@given(st.integers(2, 400_000), st.sampled_from([0.001, 0.02, 0.1, 0.5]), st.integers(1, 40))
def test_each_token_goes_to_one_side_in_the_asked_share(length, share, parts):
    training, held_out = divide(length, share, parts)
    assert np.array_equal(np.sort(np.concatenate([training, held_out])), np.arange(length))
    assert abs(len(held_out) - share * length) <= 1
    assert len(held_out) >= 1
    assert np.array_equal(held_out, divide(length, share, 1)[1])


def test_capped_held_out_text_still_spans_the_corpus(monkeypatch):
    monkeypatch.setattr(split, "MAX_BLOCKS", 8)
    training, held_out = divide(1_000_000, 0.2, 77)
    assert 4 * split.BLOCK_TOKENS <= len(held_out) <= 8 * split.BLOCK_TOKENS
    assert set(held_out // 250_000) == {0, 1, 2, 3}
    assert np.array_equal(np.sort(np.concatenate([training, held_out])), np.arange(1_000_000))
    assert np.array_equal(training, divide(1_000_000, 0.2, 1)[0])


def test_the_stored_format_is_stable(tmp_path):
    manifest = prepare(["to be", "or not to be" * 9], tmp_path, ByteTokenizer(), 0.25, 8, 4)
    assert manifest.hash().hex() == "778a4e536fd2850451d037a54d6204258f69b5e3c824f7c880b3948a587556fa"


def test_a_damaged_folder_names_the_blob(tmp_path):
    manifest = prepare(["some text"], tmp_path, ByteTokenizer())
    next(tmp_path.rglob(manifest.training_index.hex())).write_bytes(b"same tex")
    with pytest.raises(Unreachable, match=manifest.training_index.hex()):
        open_prepared(tmp_path).read(0, 1)


def test_another_folder_is_not_a_corpus(tmp_path):
    assert not is_prepared(tmp_path)
    with pytest.raises(BadInput, match="data prepare"):
        open_prepared(tmp_path)


def test_builtin_text_is_a_megabyte_of_english():
    documents = builtin_text()
    with tempfile.TemporaryDirectory() as folder:
        manifest = prepare(documents, Path(folder), ByteTokenizer())
    assert manifest.training_tokens > 1_000_000
    assert sum(document.count(" the ") for document in documents) > 5000
