"""`gradmint plan`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gradmint_cli.options import Parsed, changes_option, parse_changes
from gradmint_cli.output import json_option, report, table
from gradmint_cli.planning.estimate import estimate
from gradmint_cli.planning.inputs import DEVICES
from gradmint_cli.planning.scenario import (
    MAX_DEVICES,
    MAX_MINERS,
    Gpu,
    Group,
    Link,
    Scenario,
    Subject,
    Validators,
    parse_number,
)
from gradmint_protocol.errors import BadInput
from gradmint_protocol.records import TOKEN

TOKENS_EACH_PARAMETER = 20
GPU, LINK = Parsed("gpu", Gpu.parse), Parsed("mbit[/up]", Link.parse)
COUNT = Parsed("count", lambda text: parse_number(text, "a number of tokens such as 20b", 1e3, 1e16))
SECONDS = {" s": 1, " min": 60, " h": 3600, " days": 86_400, " years": 31_557_600}
BYTES = {" B": 1, " kB": 1e3, " MB": 1e6, " GB": 1e9, " TB": 1e12}
COUNTS = {"": 1, "k": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}


@click.command("plan", epilog="For example: gradmint plan --group miners=3,gpu=h100,devices=8 --group miners=20,tor")
@click.argument("spec", type=click.Path(dir_okay=False, path_type=Path), required=False)
@click.option("--model", type=Parsed("model", Subject.parse), help="A preset, or parameters: 7b.  [default: 1b]")
@click.option("--miners", type=click.IntRange(1, MAX_MINERS), default=8)
@click.option("--gpu", type=GPU, default="4090", help=f"{', '.join(DEVICES)}, or your own tokens a second: 15000/s.")
@click.option("--devices", type=click.IntRange(1, MAX_DEVICES), default=1, help="In each miner. Several are a cluster.")
@click.option("--link", type=LINK, default="300", help="Each miner's, in Mbit/s; 300/20 is down and up.")
@click.option("--tor", is_flag=True, help="Miners connect through Tor.")
@click.option("--group", "groups", multiple=True, metavar="LIST", help="Miners that differ from the above. Repeatable.")
@click.option("--validators", type=click.IntRange(1, 1000), default=4)
@click.option("--validator-gpu", type=GPU, help="[default: the fastest miner's]")
@click.option("--validator-link", type=LINK, default="1000")
@click.option("--workers", type=click.IntRange(1, 10**6), default=1, help="Audit devices of each validator.")
@click.option(
    "--tokens", type=COUNT, help=f"The goal, as one machine's tokens.  [default: {TOKENS_EACH_PARAMETER} a parameter]"
)
@changes_option("timing.job_seconds=3600")
@json_option
def command(
    spec: Path | None,
    model: Subject | None,
    groups: tuple[str, ...],
    validators: int,
    validator_gpu: Gpu | None,
    validator_link: Link,
    workers: int,
    tokens: float | None,
    changes: tuple[str, ...],
    as_json: bool,
    **miner: Any,
) -> None:
    """What a run would cost in time, traffic and bond, beside a data-centre cluster of the same devices.

    SPEC is a run's spec file, which gives the model, its settings and its rounds.
    """
    if spec and model:
        raise click.UsageError("A spec names its own model, so it takes no --model.")
    model = _subject_of(spec) if spec else model or Subject.parse("1b")
    usual = Group(**miner)
    fleet = tuple(map(usual.changed, groups)) or (usual,)
    fastest = max((group.gpu for group in fleet), key=lambda gpu: gpu.speed(model).exact)
    auditors = Validators(validators, validator_gpu or fastest, workers, validator_link)
    if "model" in (changed := parse_changes(changes)):
        raise BadInput("a plan needs only the model's size; give it with --model")
    subject = replace(model, spec=model.spec.changed(changed, "--set"))
    sets_rounds = "rounds" in changed.get("work", {})
    if sets_rounds and tokens:
        raise BadInput("--tokens and work.rounds each set the run's length; give only one")
    if not (tokens or spec or sets_rounds):
        tokens = TOKENS_EACH_PARAMETER * model.parameters
    document = estimate(Scenario(subject, fleet, auditors), tokens)
    report(as_json, document, [] if as_json else _lines(document))


def _subject_of(path: Path) -> Subject:
    from gradmint_cli.models import resolve_shape
    from gradmint_cli.runs.spec_file import read_spec_file
    from gradmint_engine.config import ModelConfig
    from gradmint_training.corpus.prepare import is_prepared, open_prepared

    file = read_spec_file(path)
    if isinstance(file.model, str):
        return Subject.of(file.settings, resolve_shape(file.model))
    vocabulary = open_prepared(file.data).manifest.vocabulary if is_prepared(file.data) else file.model.vocabulary
    return Subject.of(file.settings, ModelConfig(**file.model.but(vocabulary=vocabulary).model_dump()))


def _short(value: float, units: dict[str, Any]) -> str:
    name = next((name for name in reversed(units) if value >= units[name]), next(iter(units)))
    scaled = value / units[name]
    return f"{scaled:,.0f}{name}" if scaled >= 100 else f"{scaled:.3g}{name}"


def _length(run: dict[str, Any]) -> str:
    return f"{_short(run['seconds'], SECONDS)} for {_short(run['tokens'], COUNTS)} tokens"


def _group_row(group: dict[str, Any]) -> list[object]:
    sent, link = group["bytes"], "{down:g}/{up:g}".format(**group["link_mbit"]) + " Tor" * group["tor"]
    traffic = sent["update"] + sent["opening"], sent["download"] + sent["text"], sent["written"]
    return [
        f"{group['miners']:,}",
        f"{group['devices']} × {group['gpu']}",
        link,
        group["size"],
        f"{group['training_share']:.0%}",
        *(_short(each, BYTES) for each in traffic),
        *(_short(int(group[name]) / TOKEN, COUNTS) for name in ("pay", "bond")),
    ]


def _lines(plan: dict[str, Any]) -> list[str]:
    round, validator = plan["round"], plan["validator"]
    taken, served = (_short(validator[name], BYTES) for name in ("bytes_in", "bytes_out"))
    factors = " × ".join(f"{name.replace('_', ' ')} {value:,.2f}" for name, value in plan["cost"]["factors"].items())
    phases = [
        [f"  {name.replace('_', ' ')}", _short(seconds, SECONDS), f"{seconds / round['seconds']:.1%}"]
        for name, seconds in round["phases"].items()
    ]
    header = ["miners", "devices", "Mbit/s", "size", "training", "up", "down", "to disk", "pay", "bond"]
    return [
        f"{_short(plan['parameters'], COUNTS)} parameters, with the settings of {plan['preset']}",
        f"time         {_length(plan)}, in {plan['rounds']:,} rounds",
        f"data centre  {_length(plan['data_centre'])}, on the same devices in bf16",
        f"cost         {plan['cost']['multiple']:,.1f} × the data centre's: {factors}",
        *(f"LIMIT        {limit}" for limit in plan["limits"]),
        "",
        *table([f"A round of {round['steps']} steps", _short(round["seconds"], SECONDS), ""], phases),
        "",
        "Each miner, each round (the bond is put up once, and keeps replays at their floor):",
        *table(header, map(_group_row, plan["groups"])),
        f"Each validator, each round: {taken} in, {served} out; replays use {validator['replay_devices']:,.2f} devices",
        "",
        *table(["input", "is", ""], (each.values() for each in plan["inputs"])),
    ]
