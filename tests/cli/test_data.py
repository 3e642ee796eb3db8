import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from gradmint_cli.main import run
from gradmint_network.blobs import BlobStore
from gradmint_training.corpus.prepare import open_prepared
from gradmint_training.corpus.reader import Corpus
from support.s3 import s3_server

GRADMINT = [sys.executable, "-c", "from gradmint_cli.main import main; main()"]
TEXT = "".join(f"Line {number} of the text.\n" for number in range(20_000))


@pytest.fixture
def corpus(tmp_path, capsys):
    (tmp_path / "text.txt").write_text(TEXT)
    assert run(["data", "prepare", str(tmp_path / "text.txt"), "--out", str(tmp_path / "corpus"), "--json"]) == 0
    result, prepared = json.loads(capsys.readouterr().out), open_prepared(tmp_path / "corpus")
    assert (result["root"], result["documents"], result["tokens"]) == (prepared.root.hex(), 1, len(TEXT) - 1)
    return tmp_path / "corpus"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.txt"], "absent.txt doesn't exist"),
        (["a.jsonl"], "a.jsonl, line 1: no field 'text'"),
        (["a.jsonl", "--text-field", "body", "--held-out", "0"], "held-out share"),
        (["a.jsonl", "--tokenizer", "./absent"], "neither a path"),
        (["a.jsonl", "--tokenizer", "."], "no tokenizer.json"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jsonl").write_text('{"body": "some text"}')
    assert run(["data", "prepare", *arguments, "--out", "out", "--json"]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert not (tmp_path / "out").exists()


def test_a_terminated_prepare_leaves_nothing(tmp_path):
    command = [*GRADMINT, "data", "prepare", "/dev/stdin", "--out", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(TEXT.encode() * 8)
        process.stdin.flush()
        while not list(tmp_path.glob("*/blobs")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
        process.stdin.close()
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == []


def publish_and_read_back(corpus, location, capsys):
    def publish():
        assert run(["data", "publish", str(corpus), "--to", location, "--yes", "--json"]) == 0
        out, err = capsys.readouterr()
        assert err.startswith("The corpus becomes public")
        return json.loads(out)

    first, local, store = publish(), open_prepared(corpus), BlobStore(location)
    assert first["bytes_sent"] > len(TEXT)
    remote, count = Corpus(local.root, lambda address, limit: store.get(address)), local.manifest.training_tokens
    assert (remote.read(0, count) == local.read(0, count)).all()
    assert (remote.held_out(0, 100) == local.held_out(0, 100)).all()
    address, length = next(local.blobs())
    store.delete(address)
    assert publish() == {**first, "bytes_sent": length}


def test_publishing_to_a_folder_sends_only_what_is_missing(corpus, tmp_path, capsys):
    publish_and_read_back(corpus, str(tmp_path / "blobs"), capsys)


@pytest.mark.services
def test_publishing_to_a_bucket(corpus, capsys):
    with s3_server() as bucket:
        publish_and_read_back(corpus, f"{bucket}/corpora", capsys)


def test_a_damaged_corpus_is_never_published_under_its_root(corpus, tmp_path):
    local = open_prepared(corpus)
    next(corpus.rglob(next(local.blobs())[0].hex())).unlink()
    assert run(["data", "publish", str(corpus), "--to", str(tmp_path / "blobs"), "--yes"]) == 3
    assert not BlobStore(tmp_path / "blobs").has(local.root)


@pytest.mark.parametrize(("typed", "status"), [(b"y\n", 0), (b"\n", 130), (None, 2)])
def test_nothing_is_published_without_consent(corpus, tmp_path, typed, status):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed or b"")
    command = [*GRADMINT, "data", "publish", corpus, "--to", tmp_path / "blobs"]
    result = subprocess.run(command, stdin=terminal if typed else subprocess.DEVNULL, capture_output=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert result.returncode == status
    assert (tmp_path / "blobs").exists() == (status == 0)
