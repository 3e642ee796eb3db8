"""Calls and logs as bytes, from the shipped artifacts.

Addresses come back in lower case. Strings come back as bytes: anyone can put invalid UTF-8 on a chain, and that must
not stop everyone else from reading it.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import eth_abi
from eth_abi.exceptions import DecodingError, EncodingError
from eth_hash.auto import keccak
from eth_utils.abi import collapse_if_tuple

from gradmint_protocol.errors import BadInput, Unreachable

ARTIFACTS = Path(__file__).parent / "artifacts"

Parameter = dict[str, Any]


def _types(parameters: Sequence[Parameter]) -> list[str]:
    return [collapse_if_tuple(parameter) for parameter in parameters]


def _signature_hash(entry: dict[str, Any]) -> bytes:
    return keccak(f"{entry['name']}({','.join(_types(entry['inputs']))})".encode())


def _named(parameter: Parameter, value: Any) -> Any:
    kind = parameter["type"]
    if kind.endswith("[]"):
        return [_named({**parameter, "type": kind[:-2]}, item) for item in value]
    if kind == "tuple":
        return {part["name"]: _named(part, item) for part, item in zip(parameter["components"], value, strict=True)}
    if kind == "string":
        return value.decode(errors="replace")
    return value.lower() if kind == "address" else value


def _decode(parameters: Sequence[Parameter], data: bytes) -> list[Any]:
    try:
        values = eth_abi.decode([kind.replace("string", "bytes") for kind in _types(parameters)], data)
    except (DecodingError, OverflowError):
        raise Unreachable("the chain's RPC gave an answer that no Gradmint contract gives; try another --rpc") from None
    return [_named(parameter, value) for parameter, value in zip(parameters, values, strict=True)]


def _encode(entry: dict[str, Any], arguments: Sequence[Any]) -> bytes:
    try:
        return eth_abi.encode(_types(entry["inputs"]), arguments)
    except EncodingError:
        raise BadInput(f"a value for '{entry.get('name', 'deploy')}' is negative, too large or malformed") from None


class Artifact:
    def __init__(self, name: str) -> None:
        artifact = json.loads((ARTIFACTS / f"{name}.json").read_bytes())
        self.abi: list[dict[str, Any]] = artifact["abi"]
        self._bytecode = bytes.fromhex(artifact["bytecode"][2:])
        self._functions = {entry["name"]: entry for entry in self.abi if entry["type"] == "function"}
        self._events = {_signature_hash(entry): entry for entry in self.abi if entry["type"] == "event"}
        self.topics = {entry["name"]: topic for topic, entry in self._events.items()}

    def encode_deployment(self, *arguments: Any) -> bytes:
        return self._bytecode + _encode(next(e for e in self.abi if e["type"] == "constructor"), arguments)

    def encode_call(self, function: str, *arguments: Any) -> bytes:
        entry = self._functions[function]
        return _signature_hash(entry)[:4] + _encode(entry, arguments)

    def decode_result(self, function: str, data: bytes) -> Any:
        """A struct comes back as a dict, and several results as a list."""
        values = _decode(self._functions[function]["outputs"], data)
        return values[0] if len(values) == 1 else values

    def decode_log(self, topics: Sequence[bytes], data: bytes) -> tuple[str, dict[str, Any]]:
        entry = self._events.get(topics[0]) if topics else None
        if entry is None:
            raise Unreachable("the chain's RPC gave a log that no Gradmint contract writes; try another --rpc")
        indexed = [parameter for parameter in entry["inputs"] if parameter["indexed"]]
        plain = [parameter for parameter in entry["inputs"] if not parameter["indexed"]]
        values = _decode(indexed, b"".join(topics[1:])) + _decode(plain, data)
        return entry["name"], {p["name"]: value for p, value in zip(indexed + plain, values, strict=True)}


@cache
def artifact(name: str) -> Artifact:
    return Artifact(name)
