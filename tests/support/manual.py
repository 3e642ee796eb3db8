"""The commands that the manual shows. A test runs one through `shown`, and test_manual.py sees that none is missed."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "docs" / "systemd").iterdir())]


def lines_of(page):
    """Each command on a line of its own, less any comment or redirection."""
    found = re.findall(r"(?m)^(?: {4}|ExecStart=)?(?:\S*/)?(gradmint .*)$", page.read_text())
    return [re.split(" +[#>] ", line)[0] for line in found]


def shown(line, words=None, **placeholders):
    """The line's arguments, with whole words replaced."""
    assert any(line in lines_of(page) for page in PAGES), f"the manual no longer shows: {line}"
    replaced = (words or {}) | placeholders
    return [str(replaced.get(word, word)) for word in shlex.split(line)[1:]]
