"""`gradmint verify`: a model's whole history, for someone who trusts nobody's dashboard."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gradmint_cli.options import Route, device_option, mirror_option, route_options
from gradmint_cli.output import json_option, report
from gradmint_protocol.errors import CheckFailed

if TYPE_CHECKING:
    from gradmint_cli.checks.history import Verified


@click.command("verify")
@click.argument("source")
@click.option("--sample", default=1, type=click.IntRange(min=0), metavar="K", help="Merged jobs to draw and replay.")
@click.option(
    "--model",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also check that this folder, from 'gradmint export', holds one of the run's models.",
)
@device_option("Where to recompute")
@mirror_option
@route_options
@json_option
def command(
    source: str, sample: int, model: Path | None, device: str, mirrors: tuple[str, ...], route: Route, as_json: bool
) -> None:
    """Check a model's whole history: first weights, corpus, every settlement and merge, and K jobs replayed.

    SOURCE is an invite or a devnet's folder. The exit status is 0 if all holds, 1 if something is false, and 3 if
    something is missing, which is no verdict.
    """
    from gradmint_cli.source import open_source

    with open_source(source, route, mirrors) as view:
        from gradmint_cli.checks.exported import Exported
        from gradmint_cli.checks.history import Verifier

        exported = Exported(model) if model else None
        try:
            verified = Verifier(view, device).verify(sample, exported)
        except CheckFailed as failure:
            report(as_json, {"ok": False, "failure": str(failure)}, [])
            raise
    recomputed, trusted = _recomputed(verified, model), _trusted(verified)
    lines = [f"The history of model {verified.model_hash} holds.", "Recomputed:", *(f"  {each}" for each in recomputed)]
    lines += ["Trusted:", *(f"  {each}" for each in trusted)]
    if verified.jobs_slashed:
        lines.append(f"Merged jobs whose stints were slashed later: {verified.jobs_slashed:,}. They stay in the model.")
    report(as_json, {"ok": True, **asdict(verified), "recomputed": recomputed, "trusted": trusted}, lines)


def _recomputed(found: "Verified", model: Path | None) -> list[str]:
    return [
        "the hash of the first weights" if found.imported else "the first weights, from the seed",
        f"the hashes of the corpus's blobs: {found.corpus_blobs:,}",
        f"settlements, each against the chain and the rules: {found.settlements:,}",
        f"merges, each from its updates and with its held-out loss: {found.merges_recomputed:,}",
        f"jobs, step by step: {found.jobs_replayed:,} ({found.jobs_merged:,} were merged)",
        *([f"every weight in {model}, which round {found.exported_round} made"] if model else []),
    ]


def _trusted(found: "Verified") -> list[str]:
    pruned = (
        f"merges applied as published, since updates have been pruned: {found.merges_trusted:,}; "
        "a --mirror that keeps the updates lets them be recomputed"
    )
    return [
        "the RPC's account of the chain",
        "the validators' spot checks, replays and slashes, for every job not replayed here",
        *(["how the checkpoint that the run began from was trained"] if found.imported else []),
        *([pruned] if found.merges_trusted else []),
    ]
