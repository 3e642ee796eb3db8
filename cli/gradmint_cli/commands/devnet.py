"""`gradmint devnet`."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gradmint_cli.devnet.kinds import CHEATS, ROGUES
from gradmint_cli.options import HOME, URL, changes_option, device_option
from gradmint_cli.output import json_option
from gradmint_protocol.errors import BadInput


@click.command("devnet", epilog="Cheats: " + "; ".join(f"{name} {what}" for name, what in CHEATS.items()) + ".")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"Resumes if it holds a network.  [default: a new folder in {HOME}/devnets]",
)
@click.option(
    "--data", type=click.Path(path_type=Path), help="Text or a prepared corpus.  [default: Python's own docs]"
)
@click.option("--model", default="nano", metavar="NAME_OR_PATH", help="A preset, a Hugging Face id or a folder.")
@click.option("--miners", type=click.IntRange(1, 64), help="Honest ones, with bonds.  [default: 3 for nano, else 2]")
@click.option("--newcomers", type=click.IntRange(0, 8), default=0, help="Honest miners with no tokens and no gas.")
@click.option("--validators", type=click.IntRange(1, 16), default=1)
@click.option("--rounds", type=click.IntRange(1, 10**6), help="The run's length.  [default: the model's own]")
@click.option("--cheat", type=click.Choice(list(CHEATS)), multiple=True, metavar="KIND", help="Add a dishonest miner.")
@click.option("--rogue", type=click.Choice(list(ROGUES)), help="Make the last validator dishonest. Takes four.")
@changes_option("work.steps=20")
@device_option("Where miners train and validators audit")
@click.option("--keep", is_flag=True, help="Keep serving after the last round, until interrupted.")
@click.option("--rpc", type=URL, help="A development chain with an unlocked account.  [default: an embedded one]")
@click.option("--broker", metavar="URL", help="Redis, for the audit queue.  [default: a folder]")
@json_option
@click.pass_context
def command(context: click.Context, folder: Path | None, device: str, keep: bool, as_json: bool, **chosen: Any) -> None:
    """Run a whole network on this machine, as separate processes: chain, validators, miners and ledger."""
    from gradmint_cli.devnet.layout import Layout, Options

    data = chosen["data"]
    options = Options.model_validate(chosen | {"data": data and str(data.expanduser().absolute())})
    if options.rogue and options.validators < 4:
        raise BadInput("a network survives a dishonest validator only with three honest ones; add --validators 4")
    if options.broker:
        from gradmint_validator.broker import check_redis_url

        check_redis_url(options.broker)
    folder = folder or HOME / "devnets" / f"{datetime.now():%Y-%m-%d-%H%M%S}"
    layout = Layout(folder.expanduser().absolute())
    if plan := layout.read_plan():
        for name in chosen:
            given = context.get_parameter_source(name) is not ParameterSource.DEFAULT
            if given and name != "broker" and getattr(options, name) != getattr(plan.options, name):
                raise BadInput(
                    f"{folder} holds a network made with another --{name}; leave it out, or give a new --dir"
                )
        options = plan.options.but(broker=options.broker or plan.options.broker)

    from gradmint_cli.devnet.devnet import run_devnet

    run_devnet(layout, options, device, keep, as_json)
