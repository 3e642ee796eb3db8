"""Brings documents to one form, so that their tokens don't depend on the file they came in."""

from collections.abc import Iterable, Iterator

# A long document may come in parts of any size, already with "\n" for line ends, so that it is never in memory whole.
Document = str | Iterable[str]

PIECE_CHARACTERS = 1 << 14
BYTE_ORDER_MARK = "\ufeff"


def pieces(document: Document, drop_space: bool) -> Iterator[str]:
    """The text without blank lines before it or white space after it, cut between words into tokenizer-sized pieces.

    Where the cuts fall depends only on the text. A piece after the first begins with the space that it was cut at,
    unless `drop_space` says that the tokenizer will put that space back.
    """
    if isinstance(document, str):
        text = document.removeprefix(BYTE_ORDER_MARK)
        document = [text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text]
    pending, blank = "", []
    for part in document:
        if not (body := part.rstrip()):
            blank.append(part)
            continue
        text = "".join([pending, *blank, body])
        start = 0 if pending else text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1
        while len(text) - start > PIECE_CHARACTERS:
            cut = _cut(text, start + PIECE_CHARACTERS)
            yield text[start:cut]
            start = cut + (drop_space and text[cut] == " ")
        pending, blank = text[start:], [part[len(body) :]]
    if pending:
        yield pending


def _cut(text: str, end: int) -> int:
    """The last place before `end` where a lone space, or failing that a lone line end, divides two words."""
    for gap in " \n":
        cut = end
        while (cut := text.rfind(gap, end - PIECE_CHARACTERS // 2, cut)) >= 0:
            if text[cut + 1].isalpha() and not text[cut - 1].isspace():
                return cut + (gap == "\n")
    return end
