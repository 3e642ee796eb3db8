import json

import pytest

from gradmint_cli import fitness
from gradmint_cli.main import run
from gradmint_cli.planning.scenario import Subject
from gradmint_engine import selftest
from gradmint_engine.compiling.pool import shared_pool
from support.devnet import running_devnet


@pytest.fixture(autouse=True)
def first_vectors_only(monkeypatch):
    """The engine's own tests run all hundred steps."""
    first = {name: digests[:1] for name, digests in selftest.stored_vectors().items()}
    monkeypatch.setattr(selftest, "STEPS", selftest.QUICK_STEPS)
    monkeypatch.setattr(selftest, "stored_vectors", lambda: first)
    return first


def doctor(capsys, *arguments):
    status = run(["doctor", "--device", "cpu", *arguments, "--json"])
    out, err = capsys.readouterr()
    return status, json.loads(out) if out else None, err


def test_wrong_bits_fail_and_the_digest_is_the_computed_one(capsys, first_vectors_only):
    status, right, _ = doctor(capsys)
    assert (status, right["ok"]) == (0, True)
    assert all(backend["ok"] for backend in right["backends"])
    assert len({backend["digest"] for backend in right["backends"]}) == 1
    first_vectors_only["plain"] = ["0" * 64]
    status, wrong, err = doctor(capsys)
    assert (status, wrong["ok"]) == (1, False)
    assert wrong["backends"] == [{**backend, "ok": False} for backend in right["backends"]]
    assert "wrong bits" in err


@pytest.mark.parametrize("arguments", [["gradmint:cut"], ["no-such-folder"], ["--device", "abacus"]])
def test_bad_input_gets_one_line(capsys, arguments):
    status, document, err = doctor(capsys, *arguments)
    assert (status, document, err.count("\n")) == (2, None, 1)


def test_an_invite_adds_memory_speed_and_link(tmp_path, capsys, monkeypatch):
    with running_devnet(tmp_path, "--rounds", 1, "--miners", 1, "--keep") as devnet:
        devnet.finish()
        invite = devnet.public["invite"]
        status, document, err = doctor(capsys, invite)
        assert (status, document["ok"]) == (0, True)
        assert document["memory"]["peak_bytes"] > 0
        assert document["speed"]["tokens_per_s"] > 0 and document["speed"]["size"] >= 1
        assert [seconds > 0 for seconds in document["link"]["round_trip_seconds"].values()] == [True]
        assert document["link"]["download_bytes_per_s"] > 0
        assert document["link"]["update_limit_bytes"] < document["link"]["model_bytes"]
        assert "tokens/s" in err and "Mbit/s" in err

        monkeypatch.setattr(fitness, "free_bytes", lambda device: 1000)
        status, document, err = doctor(capsys, invite)
        assert (status, document["ok"], document["speed"]) == (1, False, None)
        assert "doesn't fit" in err
    status, document, err = doctor(capsys, invite)
    assert (status, document, err.count("\n")) == (3, None, 1)


def test_the_speed_is_that_of_the_compiled_step(monkeypatch):
    spec = Subject.parse("nano").spec
    batch_seconds = [spec.timing.job_seconds, 0.5]
    monkeypatch.setattr(fitness, "trial_step_seconds", lambda engine, work, state, lanes, size: size * batch_seconds[0])
    monkeypatch.setattr(shared_pool(), "wait", lambda: batch_seconds.pop(0))
    _, speed = fitness.try_steps(spec, "cpu", None)
    assert speed.tokens_per_s == spec.work.rows * spec.work.sequence_length / 0.5
    assert speed.smallest_job_seconds < speed.allowed_job_seconds
