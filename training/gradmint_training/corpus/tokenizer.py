"""Text to tokens and back. A corpus carries its tokenizer, so that a model trained on it can be exported whole."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal, Self

import numpy as np
import tokenizers

from gradmint_protocol.errors import BadInput
from gradmint_protocol.records import Record
from gradmint_training.corpus.tree import MAX_VOCABULARY, Tokens

TOKENIZER_LIMIT_BYTES = 64 << 20
BLANK_LINE = "\n\n"

Role = Literal["bos_token", "eos_token", "unk_token", "pad_token"]
ROLES: tuple[Role, ...] = ("bos_token", "eos_token", "unk_token", "pad_token")


class Tokenizer(ABC):
    vocabulary: int
    start_of_text: int | None = None
    end_of_text: int | None = None
    # True when every text is encoded as if it began with a space, as SentencePiece does.
    adds_space = False

    @abstractmethod
    def encode_all(self, texts: Sequence[str | None]) -> Tokens:
        """The texts' tokens end to end, with a document separator for each None."""

    @abstractmethod
    def decode(self, tokens: Iterable[int]) -> str: ...

    @abstractmethod
    def stored(self) -> "StoredTokenizer": ...

    def encode(self, text: str) -> list[int]:
        return self.encode_all([text]).tolist()

    def save(self, folder: Path) -> None:
        """Write the files that `transformers.AutoTokenizer` loads."""
        stored = self.stored()
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "clean_up_tokenization_spaces": False,
            "model_input_names": ["input_ids", "attention_mask"],
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tokenizer.json").write_bytes(_load(stored.definition, folder).to_str().encode())
        (folder / "tokenizer_config.json").write_text(json.dumps({**settings, **stored.special}, indent=2) + "\n")


class StoredTokenizer(Record):
    version: Literal[1] = 1
    definition: str  # A tokenizer.json.
    special: dict[Role, str]


class ByteTokenizer(Tokenizer):
    """A token is a byte of UTF-8."""

    vocabulary = 256

    def encode_all(self, texts: Sequence[str | None]) -> Tokens:
        return np.frombuffer(b"".join([(BLANK_LINE if text is None else text).encode() for text in texts]), np.uint8)

    def decode(self, tokens: Iterable[int]) -> str:
        return bytes(map(int, tokens)).decode(errors="replace")

    def stored(self) -> StoredTokenizer:
        # ByteLevel shows a visible Latin-1 byte as itself, and gives the other bytes the characters from U+0100 on.
        alphabet = set(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        stand_ins = iter(sorted(symbol for symbol in alphabet if ord(symbol) > 255))
        symbols = {chr(byte) if chr(byte) in alphabet else next(stand_ins): byte for byte in range(256)}
        twin = tokenizers.Tokenizer(tokenizers.models.BPE(symbols, []))
        twin.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        twin.decoder = tokenizers.decoders.ByteLevel()
        return StoredTokenizer(definition=twin.to_str(), special={})


class TrainedTokenizer(Tokenizer):
    """Anything that a Hugging Face tokenizer.json describes."""

    def __init__(self, stored: StoredTokenizer, origin: object = "the corpus's tokenizer") -> None:
        self._stored = stored
        self._inner = inner = _load(stored.definition, origin)
        self.vocabulary = max(inner.get_vocab().values(), default=-1) + 1
        if not 0 < self.vocabulary <= MAX_VOCABULARY:
            raise BadInput(f"{origin} has {self.vocabulary:,} tokens; the limits are 1 and {MAX_VOCABULARY:,}")
        ends = (stored.special.get("bos_token"), stored.special.get("eos_token"))
        self.start_of_text, self.end_of_text = (inner.token_to_id(text) if text else None for text in ends)
        whole, first, spaced, bare, blank_line = self._encode(["a a", "a", " a", "a", BLANK_LINE])
        self.adds_space = whole != first + spaced and whole == first + bare
        self._separator = blank_line if self.end_of_text is None else [self.end_of_text]

    @classmethod
    def from_blob(cls, blob: bytes) -> Self:
        return cls(StoredTokenizer.decode(blob))

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """From a tokenizer.json or its folder, with the special tokens that the files beside it name."""
        file = path / "tokenizer.json" if path.is_dir() else path
        if not file.is_file():
            raise BadInput(f"{path} has no tokenizer.json; saving the tokenizer again with transformers writes one")
        special: dict[Role, str] = {}
        for name in ("special_tokens_map.json", "tokenizer_config.json"):
            if file.with_name(name).is_file():
                special |= _special_tokens(file.with_name(name))
        return cls(StoredTokenizer(definition=_read(file), special=special), file)

    def has_tokens_of(self, other: Tokenizer) -> bool:
        """Whether each of the other's ids means the same here."""
        ours = self._inner.get_vocab().items()
        return isinstance(other, TrainedTokenizer) and other._inner.get_vocab().items() <= ours

    def _encode(self, texts: list[str]) -> list[list[int]]:
        try:
            return [encoding.ids for encoding in self._inner.encode_batch_fast(texts, add_special_tokens=False)]
        except Exception as error:  # noqa: BLE001 (the library raises plain Exception)
            raise BadInput(f"the tokenizer can't encode this text ({str(error)[:200]}); use another") from None

    def encode_all(self, texts: Sequence[str | None]) -> Tokens:
        encoded = iter(self._encode([text for text in texts if text is not None]))
        parts = (self._separator if text is None else next(encoded) for text in texts)
        return np.fromiter(chain.from_iterable(parts), np.uint32)

    def decode(self, tokens: Iterable[int]) -> str:
        return self._inner.decode([int(token) for token in tokens], skip_special_tokens=False)

    def stored(self) -> StoredTokenizer:
        return self._stored


def _load(definition: str, origin: object) -> tokenizers.Tokenizer:
    try:
        tokenizer = tokenizers.Tokenizer.from_buffer(definition.encode())
    except ValueError as error:
        raise BadInput(f"{origin} is not a valid tokenizer.json: {str(error)[:200]}") from None
    # Left on, these would cut documents short, pad them, or give the same text different tokens each time.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if isinstance(tokenizer.model, tokenizers.models.BPE):
        tokenizer.model.dropout = None
    return tokenizer


def _read(file: Path) -> str:
    if file.stat().st_size > TOKENIZER_LIMIT_BYTES:
        raise BadInput(f"{file} is over {TOKENIZER_LIMIT_BYTES >> 20} MiB, the limit for a tokenizer")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{file} is not UTF-8 text; a tokenizer.json is needed") from None


def _special_tokens(file: Path) -> dict[Role, str]:
    try:
        settings = json.loads(_read(file))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file} is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise BadInput(f"{file} should hold a JSON object")
    named = {role: settings.get(role) for role in ROLES}
    texts = {role: token.get("content") if isinstance(token, dict) else token for role, token in named.items()}
    return {role: text for role, text in texts.items() if isinstance(text, str)}
