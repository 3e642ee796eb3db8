"""Amounts and addresses as people write them."""

import re

from eth_hash.auto import keccak

from gradmint_protocol.errors import BadInput
from gradmint_protocol.records import NOBODY, TOKEN


def parse_tokens(text: str) -> int:
    """Whole tokens, such as 12.5, into base units. A comma is refused: it means two things."""
    match = re.fullmatch(r"([0-9]{0,40})(?:\.([0-9]{1,18}))?", re.sub(r"(?<=\d)_(?=\d)", "", text.strip()))
    if not match or not match[0]:
        raise BadInput(f"{text[:60]!r} is not an amount; write whole tokens such as 12.5, with at most 18 decimals")
    return int(match[1] or 0) * TOKEN + int((match[2] or "").ljust(18, "0"))


def format_tokens(amount: int) -> str:
    """Exact, and readable by parse_tokens."""
    return f"{amount // TOKEN}.{amount % TOKEN:018d}".rstrip("0").rstrip(".")


def checksummed(address: str) -> str:
    """EIP-55."""
    digits = address[2:].lower()
    marks = keccak(digits.encode()).hex()
    return "0x" + "".join(digit.upper() if mark >= "8" else digit for digit, mark in zip(digits, marks, strict=False))


def parse_address(text: str) -> str:
    """In lower case. Mixed case is a checksum, and must be right."""
    text = text.strip()
    if not re.fullmatch("0x[0-9a-fA-F]{40}", text):
        raise BadInput(f"{text[:60]!r} is not an address; one is 0x and 40 hexadecimal digits")
    if text[2:] not in (text[2:].lower(), text[2:].upper(), checksummed(text)[2:]):
        raise BadInput(f"{text} fails its checksum, so a character is wrong; copy it again")
    if text == NOBODY:
        raise BadInput("the zero address belongs to no one")
    return text.lower()
