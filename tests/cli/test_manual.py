"""The manual's commands and links are real. What the commands do is tested beside each of them."""

import re
import shlex
from pathlib import Path

import click
import pytest

from gradmint_cli.main import gradmint

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "docs" / "systemd").iterdir())]


def shown_commands(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?m)^(?: {4}|ExecStart=)?(?:\S*/)?gradmint (.*)$", text):
        yield shlex.split(line.partition(" > ")[0], comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_options_and_arguments_shown(page):
    for words in shown_commands(page):
        command, context = gradmint, click.Context(gradmint)
        while isinstance(command, click.Group):
            command = command.get_command(context, words.pop(0))
            assert command, f"{page.name} shows a command that doesn't exist"
        given, left_over, _ = command.make_parser(click.Context(command)).parse_args(list(words))
        missing = [
            each.name
            for each in command.params
            if each.required and not isinstance(given.get(each.name), str | tuple | list)
        ]
        assert not left_over and not missing, f"{command.name} {words}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
