"""`gradmint data`: text into a corpus, and a corpus into a blob store."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from gradmint_cli.asking import confirm, yes_option
from gradmint_cli.output import json_option, report, say
from gradmint_cli.progress import progress_bar

SHOWN_FILES = 10


@click.group("data")
def command() -> None:
    """Prepare and publish a corpus."""


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """So that a job scheduler's SIGTERM cleans up as Ctrl-C does."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@command.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="PATH...")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="A new or empty folder.")
@click.option(
    "--tokenizer",
    default="bytes",
    metavar="bytes|NAME_OR_PATH",
    help="A Hugging Face id, a tokenizer.json or its folder. To continue a pretrained model, name that model.",
)
@click.option("--text-field", default="text", help="The field or column that holds a record's text.")
@click.option("--held-out", default=0.02, metavar="SHARE", help="Kept for scoring, up to 2M tokens.")
@json_option
def prepare(
    paths: tuple[Path, ...], out: Path, tokenizer: str, text_field: str, held_out: float, as_json: bool
) -> None:
    """Turn text files, folders, JSON Lines and Parquet into a tokenised, hashed corpus.

    Text and JSON Lines may be compressed with gzip, zstd, bzip2 or xz.
    """
    from gradmint_cli.models import tokenise

    with _termination_as_interrupt():
        manifest, sources = tokenise(paths, out, tokenizer, text_field=text_field, held_out=held_out)
    root = manifest.hash().hex()
    counts = manifest.model_dump(include={"documents", "training_tokens", "held_out_tokens", "vocabulary"})
    lines = [
        f"Prepared {out}",
        "files      " + ", ".join(f"{count:,} of {kind}" for kind, count in sources.kinds.items()),
        *(f"left out   {file}" for file in sources.passed_over[:SHOWN_FILES]),
        f"documents  {manifest.documents:,}",
        f"tokens     {manifest.tokens:,} ({manifest.held_out_tokens:,} held out)",
        f"root       {root}",
    ]
    report(as_json, {"root": root, "tokens": manifest.tokens, **counts}, lines)


@command.command()
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
@click.option(
    "--to", "location", required=True, metavar="LOCATION", help="A validator's blobs folder, or s3://BUCKET/PREFIX."
)
@yes_option
@json_option
def publish(folder: Path, location: str, yes: bool, as_json: bool) -> None:
    """Copy a prepared corpus to where miners fetch it. It becomes public.

    An interrupted copy goes on from where it stopped.
    """
    from gradmint_cli.publishing import copy_corpus
    from gradmint_network.blobs import BlobStore
    from gradmint_training.corpus.prepare import open_prepared

    corpus = open_prepared(folder)
    say(
        f"The corpus becomes public: anyone can turn its {corpus.manifest.tokens:,} tokens back into the text, "
        "and copies can't be recalled."
    )
    confirm("Publish it?", yes)
    with progress_bar("Publishing", "blob") as progress:
        copied = copy_corpus(corpus, BlobStore(location), progress)
    root = corpus.root.hex()
    lines = [f"Published {root}", f"{copied.blobs:,} blobs, {copied.bytes_sent:,} bytes sent"]
    report(as_json, {"root": root, **copied._asdict()}, lines)
