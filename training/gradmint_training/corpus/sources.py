"""Streams documents out of the files that people have: text, JSON Lines and Parquet, compressed or not."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from gradmint_protocol.errors import BadInput
from gradmint_training.corpus.documents import BYTE_ORDER_MARK, Document

# Told the input bytes read so far, and their total.
Progress = Callable[[int, int], None]

RECORD_LIMIT_CHARACTERS = 1 << 26
READ_CHARACTERS = 1 << 18
PARQUET_BATCH_ROWS = 256
JSON_LINES = (".jsonl", ".ndjson", ".jsonlines", ".json")
PARQUET = (".parquet", ".parq", ".pq")
CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "_success")
# Beside records, these describe the data set and are no part of it.
ABOUT_RECORDS = re.compile(
    r"(readme|licen[cs]e|citation)(\.(md|txt|rst|cff|bib))?|dataset_(infos?|dict)\.json|_(common_)?metadata"
)
ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".arrow")
LFS_POINTER = b"version https://git-lfs"
NOT_UTF8 = "not UTF-8 text; if it is text, save it as UTF-8"


def _unzstd(file: IO[bytes]) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".zst": _unzstd,
    ".zstd": _unzstd,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def list_files(path: Path, ancestors: tuple[Path, ...] = ()) -> list[Path]:
    """A folder's files, hidden ones aside, in an order that no file system or letter case changes."""
    if not path.exists():
        raise BadInput(f"{path} doesn't exist")
    if not path.is_dir():
        return [path]
    if (real := path.resolve()) in ancestors:
        raise BadInput(f"{path} is a link to a folder that holds it; remove the link")
    entries = [entry for entry in path.iterdir() if entry.name[0] != "." and entry.name.lower() not in CLUTTER]
    entries.sort(key=lambda entry: (entry.name.casefold(), entry.name))
    return [file for entry in entries for file in list_files(entry, (*ancestors, real))]


def _kind(file: Path) -> str:
    """What the name says that the file holds."""
    suffixes = [suffix.lower() for suffix in file.suffixes[-2:]] or [""]
    if suffixes[0] in PARQUET and suffixes[-1] in (".gzip", ".snappy"):  # as pandas and Spark name them
        return "Parquet"
    suffix = suffixes[0] if suffixes[-1] in DECOMPRESSORS else suffixes[-1]
    if suffix in ARCHIVES:
        raise BadInput(f"{file} is a {suffix} file, which is not read; unpack or convert it, or leave it out")
    return "JSON Lines" if suffix in JSON_LINES else "Parquet" if suffix in PARQUET else "text"


def _refuse_pointer(file: Path) -> None:
    if file.is_file() and file.stat().st_size < 1024 and file.read_bytes().startswith(LFS_POINTER):
        raise BadInput(f"{file} only points to its contents; fetch them with 'git lfs pull'")


class Sources:
    """The documents under some paths. Files are listed at once, and read as the documents are asked for."""

    def __init__(self, paths: Sequence[Path], text_field: str, progress: Progress | None = None) -> None:
        self.passed_over: list[Path] = []
        self._files = [(path, self._data_under(path)) for path in paths]
        self.kinds = Counter(_kind(file) for _, files in self._files for file in files)
        self._text_field, self._progress = text_field, progress
        self._total_bytes = sum(file.stat().st_size for _, files in self._files for file in files)
        self._read_bytes = 0
        self._found_text = False

    def _data_under(self, path: Path) -> list[Path]:
        files = list_files(path)
        loader = f"{path.resolve().name}.py"
        data = [file for file in files if not (ABOUT_RECORDS.fullmatch(file.name.lower()) or file.name == loader)]
        if all(_kind(file) == "text" for file in data):
            return files
        self.passed_over += sorted(set(files) - set(data))
        return data

    def __iter__(self) -> Iterator[Document]:
        for path, files in self._files:
            self._found_text = False
            for file in files:
                _refuse_pointer(file)
                if (kind := _kind(file)) == "text":
                    yield self._text(file)
                else:
                    yield from self._parquet(file) if kind == "Parquet" else self._json_lines(file)
            if not self._found_text:
                raise BadInput(f"{path} is empty; give a file or folder that holds text")

    def _note(self, text: str) -> str:
        self._found_text = self._found_text or bool(text.strip())
        return text

    def _report(self, position: int) -> None:
        if self._progress:
            self._progress(self._read_bytes + position, self._total_bytes)

    @contextmanager
    def _open(self, path: Path) -> Iterator[tuple[IO[str], Callable[[], None]]]:
        """The file as text, and a call that reports how far it has been read."""
        with path.open("rb") as file:
            seekable = file.seekable()
            try:
                stream = DECOMPRESSORS.get(path.suffix.lower(), lambda plain: plain)(file)
                # Bad bytes become lone surrogates, so that they are found along with their line.
                with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape") as text:
                    yield text, lambda: self._report(os.lseek(file.fileno(), 0, os.SEEK_CUR) if seekable else 0)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise BadInput(f"{path} is damaged or misnamed ({error}); get it again") from None
        self._finished(path)

    def _finished(self, path: Path) -> None:
        self._read_bytes += path.stat().st_size
        self._report(0)

    def _text(self, path: Path) -> Iterator[str]:
        with self._open(path) as (file, report):
            line = 1
            while part := file.read(READ_CHARACTERS):
                if (fault := _first_not_text(part)) is not None:
                    line += part.count("\n", 0, fault)
                    raise BadInput(f"{path}, line {line}: {_why_not_text(part[fault])}")
                line += part.count("\n")
                yield self._note(part)
                report()

    def _json_lines(self, path: Path) -> Iterator[str]:
        with self._open(path) as (file, report):
            for number, line in enumerate(iter(lambda: file.readline(RECORD_LIMIT_CHARACTERS), ""), 1):
                try:
                    yield self._note(_text_of(line, self._text_field))
                except BadInput as fault:
                    raise BadInput(f"{path}, line {number}: {fault}") from None
                if number % 256 == 0:
                    report()

    def _parquet(self, path: Path) -> Iterator[str]:
        from pyarrow import ArrowException
        from pyarrow.parquet import ParquetFile

        row, size = 0, path.stat().st_size
        try:
            with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                if self._text_field not in (columns := file.schema_arrow.names):
                    raise BadInput(f"{path}: {_no_such_field(self._text_field, columns)}")
                for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=[self._text_field], use_threads=False):
                    for text in batch.column(0).to_pylist():
                        row += 1
                        if not isinstance(text, str):
                            raise BadInput(f"{path}, row {row}: {_not_a_string(self._text_field, text)}")
                        yield self._note(text)
                    self._report(size * row // file.metadata.num_rows)
        except UnicodeDecodeError:
            raise BadInput(f"{path}, within {PARQUET_BATCH_ROWS} rows of row {row + 1}: {NOT_UTF8}") from None
        except (OSError, ArrowException) as error:
            raise BadInput(f"{path} is not a readable Parquet file ({error}); get it again") from None
        self._finished(path)


def _first_surrogate(text: str) -> int | None:
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def _first_not_text(text: str) -> int | None:
    return text.index("\0") if "\0" in text else _first_surrogate(text)


def _why_not_text(character: str) -> str:
    if character == "\0":
        return "not UTF-8 text: it holds a zero byte, as binary and UTF-16 files do; leave it out or save it as UTF-8"
    return NOT_UTF8


def _text_of(line: str, field: str) -> str:
    """The document in one line of JSON Lines, which is empty for a blank line."""
    if len(line) == RECORD_LIMIT_CHARACTERS:
        raise BadInput(f"the record is over the limit of {RECORD_LIMIT_CHARACTERS:,} characters; split it")
    if (fault := _first_not_text(line)) is not None:
        raise BadInput(_why_not_text(line[fault]))
    line = line.removeprefix(BYTE_ORDER_MARK)  # Files joined end to end keep each one's mark.
    if not line or line.isspace():
        return ""
    if line.lstrip().startswith("["):
        raise BadInput("a JSON array where JSON Lines needs one object a line; convert it, as with jq -c '.[]'")
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"broken JSON ({getattr(error, 'msg', error)}); each line must be one whole object") from None
    if not isinstance(record, dict):
        raise BadInput("not a JSON object; each line must be one whole object")
    if field not in record:
        raise BadInput(_no_such_field(field, list(record)))
    if not isinstance(text := record[field], str):
        raise BadInput(_not_a_string(field, text))
    if _first_surrogate(text) is not None:
        raise BadInput(f"'{field}' holds half of a surrogate pair, which is no character; mend or remove the record")
    return text


def _no_such_field(field: str, present: list[str]) -> str:
    return f"no field '{field}' (there are: {', '.join(present)[:200] or 'none'}); name the right one with --text-field"


def _not_a_string(field: str, value: object) -> str:
    kind = "null" if value is None else f"of type {type(value).__name__}"
    return f"'{field}' is {kind}, not text; mend or remove the record, or name another field with --text-field"
