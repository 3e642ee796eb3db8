"""Addresses, mining keys and token amounts as people write them."""

import re

from gradmint_protocol.errors import BadInput

DECIMALS = 18


def checksummed(address: str) -> str:
    """The EIP-55 spelling, whose capitals reveal a typing mistake."""
    from eth_hash.auto import keccak

    digits = address[2:].lower()
    marks = keccak(digits.encode()).hex()
    return "0x" + "".join(digit.upper() if mark >= "8" else digit for digit, mark in zip(digits, marks, strict=False))


def parse_address(text: str) -> str:
    """Accepts lower case or the right checksum, and gives lower case."""
    text = text.strip()
    if not re.fullmatch("0x[0-9a-fA-F]{40}", text):
        raise BadInput(f"{text[:60]!r} is not an address; one is 0x followed by 40 hexadecimal digits")
    if text != text.lower() and text != checksummed(text):
        raise BadInput(f"the capitals in {text} don't match its checksum, so it may be mistyped; copy it again")
    return text.lower()


def parse_mining_key(text: str) -> bytes:
    if not (digits := re.fullmatch("(?:0x)?([0-9a-fA-F]{64})", text.strip())):
        raise BadInput("that is not a mining key; one is 64 hexadecimal digits, as 'gradmint node key' prints")
    return bytes.fromhex(digits[1])


def parse_tokens(text: str) -> int:
    """Whole tokens to base units, exactly. Commas are refused: 1,500 means different amounts in different countries."""
    match = re.fullmatch(r"(?=\.?[0-9])([0-9]{0,100})(?:\.([0-9]{0,100}))?", text.strip())
    if not match:
        raise BadInput(f"{text[:60]!r} is not an amount of tokens; use digits and at most one point, as in 1500.25")
    fraction = (match[2] or "").rstrip("0")
    if len(fraction) > DECIMALS:
        raise BadInput(f"{match[0]} is finer than the token's smallest unit; use at most {DECIMALS} decimals")
    base_units = int(match[1] + fraction.ljust(DECIMALS, "0"))
    if base_units >= 2**256:
        raise BadInput(f"{match[0]} is more tokens than can exist; give a smaller amount")
    return base_units


def format_tokens(base_units: int) -> str:
    """Every digit and no trailing zeros, so that `parse_tokens` gives the amount back."""
    whole, fraction = divmod(abs(base_units), 10**DECIMALS)
    return ("-" if base_units < 0 else "") + f"{whole}.{fraction:0{DECIMALS}}".rstrip("0").rstrip(".")
