"""English that every Python installation has, so that a network can be tried with nothing to download."""

import inspect
import re
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

LEFT_OUT = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings", "pydoc_data", "__pycache__"}
# A pattern finds these much faster than parsing the library would.
DOCSTRING = re.compile(r'(?:\A|:\n)\s*r?"""(.*?)"""', re.DOTALL)


def builtin_text() -> list[str]:
    """The language reference's topics, then the docstrings of each module of the standard library."""
    library = Path(sysconfig.get_path("stdlib"))
    folders = [folder for folder in library.iterdir() if folder.is_dir() and folder.name not in LEFT_OUT]
    modules = [*library.glob("*.py"), *(module for folder in folders for module in folder.rglob("*.py"))]
    documents = [topics[name] for name in sorted(topics)]
    for module in sorted(modules):
        if LEFT_OUT.isdisjoint(module.relative_to(library).parts):
            docstrings = DOCSTRING.findall(module.read_text(encoding="utf-8", errors="replace"))
            documents.append("\n\n".join(map(inspect.cleandoc, docstrings)))
    # Repeats would put the same text in both the training and the held-out split.
    seen: set[str] = set()
    return [text for document in documents if (text := _new_paragraphs(document, seen))]


def _new_paragraphs(document: str, seen: set[str]) -> str:
    paragraphs = [text for text in dict.fromkeys(document.split("\n\n")) if text.strip() and text not in seen]
    seen.update(paragraphs)
    return "\n\n".join(paragraphs)
