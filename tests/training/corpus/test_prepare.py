import bz2
import gzip
import json
import lzma

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradmint_protocol.errors import BadInput
from gradmint_training.corpus import documents, sources
from gradmint_training.corpus.prepare import open_prepared, prepare
from gradmint_training.corpus.sources import Sources
from gradmint_training.corpus.tokenizer import ByteTokenizer

DOCUMENTS = ["  First line,\nsecond line.", "Ünï\u2028cödé 😀\n\nand a paragraph", "The last one."]
LINES = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in DOCUMENTS).encode()
BOM = "\ufeff".encode()


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def parquet(texts, column="text", **options):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table({"id": range(len(texts)), column: texts}), sink, **options)
    return sink.getvalue().to_pybytes()


def texts(save):
    return {f"{name}.txt": save(text) for name, text in zip(["a", "B/deep", "c"], DOCUMENTS, strict=True)}


def prepare_files(tmp_path, files, text_field="text", progress=None, **options):
    for name, data in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(data)
    return prepare(Sources([tmp_path / "in"], text_field, progress), tmp_path / "out", ByteTokenizer(), **options)


CONTAINERS = {
    "json lines": {"a.jsonl": LINES},
    "capitals": {"A.JSONL.GZ": gzip.compress(LINES)},
    "c4": {"c4-train.00000-of-01024.json.gz": gzip.compress(LINES)},
    "gzip members": {"a.jsonl.gz": gzip.compress(LINES[:30]) + gzip.compress(LINES[30:])},
    "zstd frames": {"a.jsonl.zst": zstd(LINES[:30]) + zstd(LINES[30:])},
    "bzip2": {"a.ndjson.bz2": bz2.compress(LINES)},
    "xz": {"a.jsonl.xz": lzma.compress(LINES)},
    "windows": {"a.jsonl": BOM + LINES.replace(b"\\n", b"\\r\\n").replace(b"\n", b"\r\n")},
    "joined files": {"a.jsonl": BOM + LINES.replace(b"\n", b"\n" + BOM)},
    "blank lines": {"a.jsonl": b"\n" + LINES.replace(b"\n", b'\n \n{"text": " "}\n').rstrip()},
    "parquet": {"a.Parquet": parquet(DOCUMENTS, row_group_size=2)},
    "parquet categories": {"a.parquet": parquet(pyarrow.array(DOCUMENTS).dictionary_encode())},
    "text": texts(str.encode),
    "windows text": texts(lambda text: BOM + f"\n \n{text}\n\n".replace("\n", "\r\n").encode()),
    "old mac text": texts(lambda text: text.replace("\n", "\r").encode()),
    "clutter": {"a.jsonl": LINES, ".DS_Store": b"\0", ".git/HEAD": b"ref", "Thumbs.db": b"\0", "empty.txt": b""},
    "mixed": {"1.txt.gz": gzip.compress(DOCUMENTS[0].encode()), "2.parquet": parquet(DOCUMENTS[1:])},
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_same_documents_give_the_same_corpus(tmp_path, container):
    seen = []
    manifest = prepare_files(tmp_path, CONTAINERS[container], progress=lambda *report: seen.append(report))
    corpus = open_prepared(tmp_path / "out")
    stored = [*corpus.read(0, manifest.training_tokens), *corpus.held_out(0, manifest.held_out_tokens)]
    assert corpus.tokenizer().decode(stored) == "\n\n".join(DOCUMENTS)
    assert manifest.documents == 3
    assert manifest.hash() == corpus.root == prepare_files(tmp_path / "clean", CONTAINERS["json lines"]).hash()
    assert seen == sorted(seen)
    assert seen[-1][0] == seen[-1][1] > 0


@given(st.text("ab \n.", max_size=120), st.integers(1, 30))
def test_cuts_depend_on_the_text_alone(text, read_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "PIECE_CHARACTERS", 12)
        whole = list(documents.pieces(text, False))
        parts = [text[start : start + read_size] for start in range(0, len(text), read_size)]
        assert list(documents.pieces(parts, False)) == whole
    assert "".join(whole).strip() == text.strip()
    assert all(0 < len(piece) <= 12 for piece in whole)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", b"", "is empty"),
        ("a.txt", BOM + b" \r\n", "is empty"),
        ("a.txt", b"a", "too short"),
        ("a.txt", b"fine\n" * 60_000 + b"caf\xe9", "a.txt, line 60001: not UTF-8"),
        ("a.txt", "text".encode("utf-16"), "a.txt, line 1: not UTF-8"),
        ("a.bin", b"text\n\0\1", "a.bin, line 2: not UTF-8 text: it holds a zero byte"),
        ("a.jsonl", LINES + b'\n{"text": "cut', "a.jsonl, line 5: broken JSON"),
        ("a.jsonl", LINES + b'{"text": "caf\xe9"}', "line 4: not UTF-8"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "line 1: 'text' holds half of a surrogate pair"),
        ("a.jsonl", b'{"body": "x", "url": 1}', "there are: body, url.*--text-field"),
        ("a.jsonl", b'{"text": null}', "line 1: 'text' is null"),
        ("a.jsonl", b'{"a":' * 100_000, "line 1: broken JSON"),
        ("a.json", b'[{"text": "x"}]', "line 1: a JSON array"),
        ("a.jsonl", b'"text"', "line 1: not a JSON object"),
        ("a.jsonl.gz", gzip.compress(LINES)[:-9], "a.jsonl.gz is damaged"),
        ("a.jsonl.gz", LINES, "damaged or misnamed"),
        ("a.txt.zst", zstd(LINES)[:-9], "a.txt.zst is damaged"),
        ("a.txt.xz", LINES, "a.txt.xz is damaged"),
        ("a.parquet", parquet(DOCUMENTS)[:-9], "not a readable Parquet file"),
        ("a.parquet", parquet(DOCUMENTS, "body"), "there are: id, body"),
        ("a.parquet", parquet(["text", None]), "a.parquet, row 2: 'text' is null"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, name, data, cause):
    with pytest.raises(BadInput, match=cause):
        prepare_files(tmp_path, {name: data})
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_record_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "RECORD_LIMIT_CHARACTERS", 40)
    with pytest.raises(BadInput, match="line 1: the record is over the limit"):
        prepare_files(tmp_path, {"a.jsonl": LINES})


def test_missing_paths_and_link_loops_are_refused(tmp_path):
    with pytest.raises(BadInput, match="doesn't exist"):
        prepare(Sources([tmp_path / "absent"], "text"), tmp_path / "out", ByteTokenizer())
    (tmp_path / "loop").symlink_to(tmp_path)
    with pytest.raises(BadInput, match="a link to a folder that holds it"):
        prepare(Sources([tmp_path], "text"), tmp_path / "out", ByteTokenizer())


@pytest.mark.parametrize("share", [0, -0.1, 0.6, float("nan")])
def test_a_useless_held_out_share_is_refused(tmp_path, share):
    with pytest.raises(BadInput, match="held-out share"):
        prepare_files(tmp_path, {"a.jsonl": LINES}, held_out=share)


def test_an_existing_out_is_never_destroyed(tmp_path):
    (tmp_path / "out").mkdir()
    with pytest.raises(BadInput, match="broken JSON"):
        prepare_files(tmp_path, {"a.jsonl": b"{"})
    assert list((tmp_path / "out").iterdir()) == []
    root = prepare_files(tmp_path, {"a.jsonl": LINES}).hash()
    with pytest.raises(BadInput, match="already exists"):
        prepare_files(tmp_path, {"b.txt": b"more"})
    assert open_prepared(tmp_path / "out").root == root


def test_what_describes_a_data_set_is_left_out_beside_records_and_kept_among_text(tmp_path):
    about = dict.fromkeys(["README.md", "LICENSE", "dataset_infos.json", "data/_common_metadata", "in.py"], b"About.")
    whole = prepare_files(tmp_path / "whole", about | {"data/train-0.parquet.gzip": parquet(DOCUMENTS)})
    assert whole == prepare_files(tmp_path / "bare", {"a.jsonl": LINES})
    assert prepare_files(tmp_path / "text", {"README.md": b"About.", "a.txt": b"Text."}).documents == 2


@pytest.mark.parametrize("name", ["citation.jsonl", "LICENSE.json", "readme.parquet"])
def test_records_are_read_whatever_they_are_about(tmp_path, name):
    files = {"a.jsonl": LINES, name: parquet(DOCUMENTS) if name.endswith("parquet") else LINES}
    assert prepare_files(tmp_path, files).documents == 2 * len(DOCUMENTS)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.tar.gz", gzip.compress(bytes(512)), "unpack"),
        ("a.ZIP", b"PK\x03\x04", "unpack"),
    ],
)
def test_a_file_that_only_wraps_its_text_is_named(tmp_path, name, data, cause):
    with pytest.raises(BadInput, match=f"{name} .*{cause}"):
        prepare_files(tmp_path, {name: data})
