"""The manual's commands are run by tests, and its links lead somewhere."""

import ast
import json
import re
import shlex
from pathlib import Path

import click
import pyarrow
import pyarrow.parquet
import pytest

from gradmint_cli.main import gradmint
from support.commands import call
from support.devnet import TINY, prose
from support.llamas import tiny_llama
from support.manual import PAGES, ROOT, lines_of, shown

EVERY_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
SMALL_JOBS = "[work]\nsequence_length = 16\nrows = 4\nsteps = 4\nheld_out_rows = 8\n"


def test_every_command_on_a_line_of_its_own_is_run_by_some_test():
    calls = (node for file in (ROOT / "tests").rglob("*.py") for node in ast.walk(ast.parse(file.read_text())))
    run = {node.args[0].value for node in calls if isinstance(node, ast.Call) and ast.unparse(node.func) == "shown"}
    assert {line for page in PAGES for line in lines_of(page)} == run


@EVERY_PAGE
def test_commands_named_in_a_sentence_exist_with_their_options(page):
    for line in re.findall(r"`gradmint ([a-z][^`]*)`", page.read_text().replace("\n", " ")):
        command, words = gradmint, shlex.split(line)
        while isinstance(command, click.Group) and words:
            command = command.get_command(click.Context(gradmint), words.pop(0))
            assert command, line
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


@EVERY_PAGE
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A working folder, where the manual's model is a tiny one of the same name."""
    monkeypatch.chdir(tmp_path)
    tiny_llama(Path("HuggingFaceTB/SmolLM2-135M"))
    for folder in ("books", "texts"):
        Path(folder).mkdir()
        prose(Path(folder, "prose.txt"))


def test_a_corpus_is_prepared_and_published(lab):
    Path("crawl.jsonl.zst").write_bytes(
        pyarrow.compress(json.dumps({"text": "A page."}).encode(), "zstd", asbytes=True)
    )
    line = shown("gradmint data prepare books/ crawl.jsonl.zst --out corpus --tokenizer HuggingFaceTB/SmolLM2-135M")
    prepared = call(*line).document
    assert (prepared["documents"], prepared["vocabulary"]) == (2, 320)
    published = call(*shown("gradmint data publish corpus --to validator/blobs"), "--yes").document
    assert published["root"] == prepared["root"]


def test_a_run_is_written_tried_and_planned(lab):
    call(*shown("gradmint data prepare texts/ --out corpus"))
    call(*shown("gradmint run init --preset nano --data corpus"))
    spec = Path("run.toml").read_text()
    for key, value in TINY.items():
        spec = re.sub(rf"(?m)^{key.partition('.')[2]} = \d+", f"{key.partition('.')[2]} = {value}", spec)
    Path("run.toml").write_text(spec)
    tried = call(*shown("gradmint run try run.toml")).document
    assert tried["improved"] and call(*shown("gradmint plan run.toml")).document["parameters"] == tried["parameters"]


def test_a_checkpoint_is_continued_on_parquet_files(lab):
    Path("shards").mkdir()
    paragraphs = Path("texts/prose.txt").read_text().split("\n\n")
    pyarrow.parquet.write_table(pyarrow.table({"text": paragraphs}), "shards/train-0.parquet")
    Path("shards/README.md").write_text("About this data set.")
    prepared = call(*shown("gradmint data prepare shards/ --out corpus --tokenizer HuggingFaceTB/SmolLM2-135M"))
    assert "1 of Parquet" in prepared.text and "left out   shards/README.md" in prepared.text
    call(*shown("gradmint run init --model HuggingFaceTB/SmolLM2-135M --data corpus"))
    Path("run.toml").write_text(Path("run.toml").read_text().partition("[work]")[0] + SMALL_JOBS)
    assert call("run", "try").document["improved"]


def test_plans_are_made():
    assert call(*shown("gradmint plan --model 1b --miners 8 --gpu 4090 --link 300/20")).document["miners"] == 8
    mixed = shown("gradmint plan --group miners=3,gpu=h100,devices=8,link=10000 --group miners=20,tor")
    assert call(*mixed).document["miners"] == 23
