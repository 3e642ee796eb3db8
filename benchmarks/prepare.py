"""`data prepare` beside the tokenizer alone, and its peak memory as the input grows.

    python benchmarks/prepare.py speed [--tokenizer NAME_OR_PATH] [--megabytes 10]
    python benchmarks/prepare.py memory

Exit status 1 if preparing takes over 1.5 times the tokenizer's own time, or 1 GB over 1.1 times the memory of 100 MB.
"""

import argparse
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

SPEED_TARGET, MEMORY_TARGET = 1.5, 1.1
FORMATS = ("txt", "jsonl", "json.gz", "parquet")
BATCH = 1000


def documents(megabytes: int) -> Iterator[str]:
    """Different documents of about 2 kB, the size of a web page's text, cut from real English."""
    from gradmint_training.corpus.builtin import builtin_text

    text, draws, size = "\n\n".join(builtin_text()), random.Random(0), 0
    while size < megabytes * 10**6:
        start, length = draws.randrange(len(text) - 4000), draws.randrange(200, 4000)
        size += length
        yield text[start : start + length]


def write(file: Path, megabytes: int) -> None:
    texts = documents(megabytes)
    if file.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.table({"text": list(texts)}), file)  # One row group, the hardest case.
        return
    with gzip.open(file, "wt", 1) if file.suffix == ".gz" else file.open("w", encoding="utf-8") as out:
        out.writelines(text + "\n" if file.suffix == ".txt" else json.dumps({"text": text}) + "\n" for text in texts)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def speed(folder: Path, name: str, megabytes: int) -> bool:
    import tokenizers

    from gradmint_cli.models import resolve_tokenizer
    from gradmint_training.corpus.prepare import prepare
    from gradmint_training.corpus.sources import Sources

    tokenizer, texts = resolve_tokenizer(name), list(documents(megabytes))
    bare = tokenizers.Tokenizer.from_str(tokenizer.stored().definition)

    def encode_only() -> None:
        remaining = iter(texts)
        while batch := list(islice(remaining, BATCH)):
            bare.encode_batch_fast(batch, add_special_tokens=False)

    def prepare_from(kind: str) -> Callable[[], object]:
        write(file := folder / f"text.{kind}", megabytes)
        return lambda: prepare(Sources([file], "text"), Path(tempfile.mkdtemp(dir=folder)), tokenizer)

    contenders = {"tokenizer alone": encode_only} | {kind: prepare_from(kind) for kind in FORMATS}
    turns = [[seconds(work) for work in contenders.values()] for _ in range(3)]
    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    for label, median in zip(contenders, medians, strict=True):
        print(f"{label:16} {megabytes / median:6.1f} MB/s  {median / medians[0]:.2f}×")
    return max(medians) <= SPEED_TARGET * medians[0]


def peak_megabytes(kind: str, megabytes: int) -> float:
    """Of the whole command. A child's peak starts at its parent's, so the input is written by another process."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"text.{kind}")
        subprocess.run([sys.executable, __file__, "write", "--file", file, "--megabytes", str(megabytes)], check=True)
        command = [Path(sys.executable).with_name("gradmint"), "data", "prepare", file, "--out", Path(folder, "out")]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"data prepare failed on {file.name}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        print(f"{kind:8} {megabytes:5} MB  {time.perf_counter() - start:5.1f} s  peak {peak:4.0f} MB", flush=True)
        return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["speed", "memory", "write"])
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--megabytes", type=int, default=10)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["txt", "jsonl", "parquet"])
    parser.add_argument("--file", type=Path, help="where `write` puts its sample input")
    options = parser.parse_args()
    if options.task == "write":
        write(options.file, options.megabytes)
    elif options.task == "memory":
        peaks = [(peak_megabytes(kind, 100), peak_megabytes(kind, 1000)) for kind in options.formats]
        sys.exit(any(large > MEMORY_TARGET * small for small, large in peaks))
    else:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(not speed(Path(folder), options.tokenizer, options.megabytes))


if __name__ == "__main__":
    main()
