"""`gradmint export`."""

from pathlib import Path

import click

from gradmint_cli.options import Route, mirror_option, route_options
from gradmint_cli.output import json_option, report
from gradmint_protocol.errors import BadInput


@click.command("export")
@click.argument("source")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="A new or empty folder.")
@mirror_option
@route_options
@json_option
def command(source: str, out: Path, mirrors: tuple[str, ...], route: Route, as_json: bool) -> None:
    """Save a run's latest model as a folder that transformers loads, tokenizer included.

    SOURCE is an invite or a devnet's folder.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} already holds something; give a new or empty folder")
    from gradmint_cli.source import open_source

    with open_source(source, route, mirrors) as view:
        from gradmint_cli.latest import export_model, latest_model

        workshop, weights, summary = latest_model(view)
        export_model(workshop, weights, out)
        model, round = (summary.model, summary.round) if summary else (view.spec.first_model, 0)
    document = {"out": str(out), "round": round, "model_hash": model.hex()}
    report(
        as_json, document, [f"Saved the model as it stood after round {round} to {out}", f"model hash {model.hex()}"]
    )
