"""`run init`, the spec file and `run try`."""

import tomllib
from decimal import Decimal
from pathlib import Path

import pytest

from gradmint_cli.runs.spec_file import read_spec_file
from gradmint_protocol.errors import BadInput
from gradmint_protocol.presets import PRESETS
from gradmint_protocol.records import Record
from support.commands import call
from support.devnet import TINY, prose
from support.llamas import tiny_llama

LEAST = 'preset = "nano"\ndata = "text.txt"\n'
SMALL = LEAST + "".join(f"{key} = {value}\n" for key, value in TINY.items())


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, encoding="utf-8"):
    Path("run.toml").write_bytes(text.encode(encoding))
    return read_spec_file(Path("run.toml"))


@pytest.mark.parametrize("name", PRESETS)
def test_init_writes_every_setting_of_a_preset_with_a_comment(name):
    call("run", "init", "--preset", name)
    preset, file, text = PRESETS[name], read_spec_file(Path("run.toml")), Path("run.toml").read_text("utf-8")
    settings = preset.settings if preset.model else preset.settings.but(name="SmolLM2-135M, continued")
    assert file.settings.encode() == settings.encode() and file.model == (preset.model or preset.tokenizer)
    for key, value in settings:
        written = tomllib.loads(text)[key]
        assert written.keys() == dict(value).keys() if isinstance(value, Record) else written == value
    lines = text.splitlines()
    assert all("#" in line or lines[index - 1].startswith("#") for index, line in enumerate(lines) if " = " in line)
    assert "never overwritten" in call("run", "init", status=2).text


def test_paths_are_typed_from_the_working_folder_and_read_from_the_files(monkeypatch, tmp_path):
    for folder in ("specs", "my model", 'the "tëxt"\\'):
        Path(folder).mkdir()
    assert (
        call("run", "init", "specs/a.toml", "--data", 'the "tëxt"\\', "--model", "my model").document["preset"]
        == "continue"
    )
    monkeypatch.chdir("my model")
    file = read_spec_file(Path("../specs/a.toml"))
    assert file.data.samefile(tmp_path / 'the "tëxt"\\') and Path(file.model).samefile(".")


def test_a_key_left_out_takes_the_presets_value_and_amounts_are_exact():
    settings = read(LEAST + "[terms]\nwindow_rounds = 9\n[pay]\nper_million_tokens = 0.1").settings
    assert settings.terms == PRESETS["nano"].settings.terms.but(window_rounds=9)
    assert settings.pay.per_million_tokens == Decimal("0.1") and settings.work == PRESETS["nano"].settings.work


def test_a_file_saved_on_windows_reads_the_same():
    assert read(SMALL.replace("\n", "\r\n"), "utf-8-sig") == read(SMALL)
    with pytest.raises(BadInput, match="save it as UTF-8"):
        read(SMALL, "utf-16")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (LEAST + "nmae = 'x'", "nmae: unknown key"),
        (LEAST + "[wrok]\nsteps = 1", "wrok: unknown key"),
        (LEAST + "[work]\nstep = 1", "work.step: unknown key"),
        (LEAST + "[model]\nlayer = 1", "layer: unknown key"),
        (LEAST + "steps = 1", "steps: unknown key"),
        (LEAST.replace("data", "date"), "date: unknown key"),
        (LEAST.replace("nano", "nanno"), "there is no 'nanno'"),
        (LEAST.replace("nano", "continue"), "name the model to continue"),
        (LEAST + "model = 'some/llama'", "checkpoint = "),
        (LEAST + "checkpoint = 'some/llama'\n[model]\nlayers = 1", "its own shape"),
        (LEAST + "[model]\nvocabulary = 9", "comes from the corpus"),
        (LEAST + "version = 2", "version"),
        (LEAST + "work = 3", "work: "),
        (LEAST + "[work]\nsteps = 0", "work.steps: "),
        (LEAST + "[work]\nsteps = true", "work.steps: "),
        (LEAST + "[work]\nrounds = 1.000", "write 1 or 1000"),
        (LEAST + "[work]\nrounds = 2.0", "work.rounds: "),
        (LEAST + "[pay]\nminimum_bond = 2.500", "write 2.5 or 2500"),
        (LEAST + "name = “mine”", "“mine”; use straight quotes"),
        (LEAST + 'checkpoint = "C:\\Users"', "/ in paths"),
        (LEAST + 'checkpoint = "models\\tiny"', "write paths with /"),
        (LEAST + "[work]\nrounds = 1,000", "line 4"),
        (LEAST + "[recipe]\nmuon_rate = nan", "recipe.muon_rate: "),
        (LEAST + "a = " + "[" * 5000, "not valid TOML"),
        (LEAST + "#" * 70_000, "too large"),
        ("", "preset: "),
    ],
    ids=lambda value: value[-24:],
)
def test_a_fault_in_a_spec_is_named(text, named):
    with pytest.raises(BadInput) as refusal:
        read(text)
    assert named in str(refusal.value) and str(refusal.value).startswith("run.toml")


def test_try_shows_a_model_improving_from_text_or_a_prepared_corpus_alike():
    prose(Path("text.txt"))
    read(SMALL)
    found = call("run", "try", "--rounds", 3).document
    losses = [score["eval_loss"] for score in found["rounds"]]
    assert found["improved"] and losses == sorted(losses, reverse=True) and losses[-1] < losses[0] - 0.5
    assert [score["training_tokens"] for score in found["rounds"]] == [0, 512, 512, 512]
    call("data", "prepare", "text.txt", "--out", "corpus")
    read(SMALL.replace("text.txt", "corpus"))
    assert call("run", "try", "--rounds", 3).document == found


def test_try_fails_when_the_model_gets_worse_or_has_no_data():
    read(SMALL + "recipe.muon_rate = 1\nrecipe.adam_rate = 1\nrecipe.outer_rate = 2")
    assert "text.txt, does not exist" in call("run", "try", status=2).text
    prose(Path("text.txt"))
    found = call("run", "try", "--rounds", 1, "--miners", 1, "--steps", 2, status=1)
    assert not found.document["improved"] and "lower rates" in found.text


@pytest.mark.parametrize(("tokenizer", "status"), [("llama", 0), ("other", 2), ("bytes", 2)])
def test_a_checkpoint_is_continued_only_on_text_in_its_own_tokens(tokenizer, status):
    tiny_llama(Path("llama"))
    tiny_llama(Path("other"), "types", 300)
    call("data", "prepare", prose(Path("text.txt")), "--out", "corpus", "--tokenizer", tokenizer)
    work = "sequence_length = 16, rows = 4, steps = 4, held_out_rows = 8"
    read(f'preset = "continue"\ndata = "corpus"\ncheckpoint = "llama"\nwork = {{ {work} }}')
    assert ("another model" in call("run", "try", "--rounds", 1, status=status).text) == bool(status)
