"""`gradmint run`: write, try, create and watch a training run."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from gradmint_cli.asking import confirm, unlock, yes_option
from gradmint_cli.commands.run_funds import approve, fund, grant, refund
from gradmint_cli.hiding import require_cover
from gradmint_cli.options import (
    ADDRESS,
    INVITE,
    URL,
    Route,
    device_option,
    mirror_option,
    route_options,
)
from gradmint_cli.output import json_option, report, say, table
from gradmint_cli.spending import chain_options
from gradmint_protocol.enrolment import job_cost
from gradmint_protocol.errors import BadInput, CheckFailed
from gradmint_protocol.invite import Invite
from gradmint_protocol.presets import PRESETS
from gradmint_protocol.units import format_tokens

spec_argument = click.argument("path", metavar="[SPEC]", default="run.toml", type=click.Path(path_type=Path))
invite_rpc_option = click.option(
    "--invite-rpc",
    type=URL,
    multiple=True,
    help="A public RPC URL for the invite to carry instead of --rpc. Repeatable.",
)


def contract_option(required: bool = True) -> Callable[..., Any]:
    help = "The network's address, which 'network deploy' prints."
    return click.option("--contract", "--network", "contract", type=ADDRESS, required=required, help=help)


@click.group("run", commands=[fund, approve, grant, refund])
def command() -> None:
    """Write, try, create and fund a training run. Amounts are whole tokens, as in 12.5."""


@command.command()
@spec_argument
@click.option("--preset", type=click.Choice(list(PRESETS)), help="[default: nano, or continue with --model]")
@click.option("--data", default="corpus", metavar="PATH", help="A prepared corpus, or text.")
@click.option("--model", metavar="NAME_OR_PATH", help="A Llama to continue: a Hugging Face id or a folder.")
@json_option
def init(path: Path, preset: str | None, data: str, model: str | None, as_json: bool) -> None:
    """Write a commented spec to edit, by default run.toml."""
    from gradmint_cli.runs.spec_file import write_spec_file

    if model in PRESETS and not preset:  # as 'devnet --model' takes it
        preset, model = model, None
    preset = preset or ("continue" if model else "nano")
    write_spec_file(path, preset, data, model)
    report(as_json, {"path": str(path), "preset": preset}, [f"Wrote {path}. Edit it, then: gradmint run try {path}"])


@command.command("try")
@spec_argument
@click.option("--rounds", default=3, type=click.IntRange(min=1), help="The schedule is squeezed into this many.")
@click.option("--miners", default=2, type=click.IntRange(1, 1024), help="Jobs of size 1 in each round.")
@click.option("--steps", type=click.IntRange(min=1), help="Shorten each job.  [default: the spec's]")
@device_option("Where to train")
@json_option
def try_(path: Path, rounds: int, miners: int, steps: int | None, device: str, as_json: bool) -> None:
    """Train a few rounds on this machine, with the real jobs and merges. Exit 1 if the model gets no better."""
    from gradmint_cli.runs.spec_file import read_spec_file

    file = read_spec_file(path)
    work = {"rounds": rounds, "steps": steps or file.settings.work.steps}
    file = replace(file, settings=file.settings.changed({"work": work}, "--rounds or --steps"))
    from gradmint_cli.runs.trial import launch_of, trial

    with launch_of(file) as launch:
        scores = []
        for score in trial(launch, miners, device):
            scores.append(score)
            say(f"round {score.round}  held-out loss {_loss(score.eval_loss)}")
    first, last = scores[0].eval_loss, scores[-1].eval_loss
    improved = first is not None and last is not None and last < first
    parameters, tokens = sum(w.numel() for w in launch.weights), sum(score.training_tokens for score in scores)
    change = f"held-out loss went from {_loss(first)} to {_loss(last)} on {tokens:,} tokens"
    document = {"improved": improved, "parameters": parameters, "rounds": list(map(asdict, scores))}
    report(as_json, document, [f"The model of {parameters:,} parameters improves: {change}."] * improved)
    if not improved:
        raise CheckFailed(f"the model does not improve: {change}; try lower rates, or more --rounds")


def _loss(loss: float | None) -> str:
    return "not finite" if loss is None else f"{loss:.4f}"


@command.command()
@spec_argument
@contract_option()
@click.option("--publish", required=True, metavar="LOCATION", help="A validator's blobs folder, or s3://BUCKET/PREFIX.")
@invite_rpc_option
@yes_option
@chain_options
def create(
    path: Path,
    contract: str,
    publish: str,
    invite_rpc: tuple[str, ...],
    yes: bool,
    wallet: Path,
    route: Route,
    as_json: bool,
) -> None:
    """Publish a run's spec, first model and corpus, put the run on chain, and print its invite.

    The corpus becomes public. The other validators copy everything from the one that LOCATION belongs to.
    """
    from gradmint_cli.connecting import open_network
    from gradmint_cli.runs.on_chain import invite_to, warn_of_keys
    from gradmint_cli.runs.spec_file import read_spec_file
    from gradmint_network.blobs import BlobStore

    require_cover(wallet, route)
    file, account = read_spec_file(path), unlock(wallet)
    with open_network(contract, route) as (network, _):
        # Publishing can't be undone, so first find out whatever the chain would refuse.
        network.contract.read("create", bytes(32), tuple(file.settings.terms.model_dump().values()))
        if not network.chain.gas_balance(account.address):
            raise BadInput(f"{account.address} has none of the chain's coin to pay for gas; send it some")
        invite = invite_to(network.run(0).id, invite_rpc or route.rpc_urls)
        from gradmint_cli.runs.trial import launch_of

        with launch_of(file) as launch:
            spec, what = launch.spec, "corpus and the checkpoint become" if launch.spec.imported else "corpus becomes"
            tokens = launch.corpus.manifest.tokens
            say(f"The {what} public: anyone can read all {tokens:,} tokens as text, and copies can't be recalled.")
            warn_of_keys(invite)
            confirm(f"Publish it, and create the run '{spec.name}' on chain {network.chain.chain_id}?", yes)
            launch.publish(BlobStore(publish))
        run = network.create_run(account, spec.hash(), spec.terms).id
    text, cost = invite.but(run=run).text(), spec.work.rounds * job_cost(spec, 1)
    say(f"Created run {run.number}. It starts once the validators serve this invite and it has funds:")
    say(f"'run fund' or 'run approve'. Each miner of size 1 costs {format_tokens(cost)} tokens in all, before replays.")
    document = {"invite": text, "number": run.number, "spec_hash": spec.hash().hex(), "cost_per_miner": str(cost)}
    report(as_json, document, [text])


@command.command()
@click.argument("number", type=click.IntRange(min=0))
@contract_option()
@invite_rpc_option
@route_options
@json_option
def invite(number: int, contract: str, invite_rpc: tuple[str, ...], route: Route, as_json: bool) -> None:
    """Print the invite of run NUMBER: all that a miner, a validator or a ledger needs."""
    from gradmint_cli.connecting import open_network
    from gradmint_cli.runs.on_chain import invite_to, warn_of_keys

    with open_network(contract, route) as (network, _):
        if number >= network.run_count():
            raise BadInput(f"the network has no run {number}; see 'gradmint run list'")
        made = invite_to(network.run(number).id, invite_rpc or route.rpc_urls)
    warn_of_keys(made)
    report(as_json, {"invite": made.text()}, [made.text()])


@command.command()
@click.argument("source")
@mirror_option
@route_options
@json_option
def show(source: str, mirrors: tuple[str, ...], route: Route, as_json: bool) -> None:
    """A run's funds, progress and spec. SOURCE is an invite or a devnet's folder."""
    from gradmint_cli.runs.on_chain import describe, spec_if_served
    from gradmint_cli.source import open_source

    with open_source(source, route, mirrors) as view:
        state = view.state()
        spec = spec_if_served(view, state)
        summary = view.summary(state.summary) if spec and state.summary else None
    document = describe(view.run.id.number, state, spec)
    shown = document | {
        "funds": f"{format_tokens(state.funds)} tokens",
        "paid": f"{format_tokens(state.pay_total)} tokens",
    }
    progress = summary.progress if summary else 0 if spec else None
    if spec:
        shown["progress"] = f"{progress} of {spec.work.rounds} rounds"
        if progress == spec.work.rounds and not state.closed:
            shown["progress"] += "; the run closes once the last pay has vested, in a few empty rounds"
        shown["job"] = f"{spec.work.tokens(1):,} training tokens for {format_tokens(spec.job_pay(1))} tokens, at size 1"
        shown["minimum_bond"] = f"{format_tokens(spec.pay.bond_per_size)} tokens, at size 1"
    else:
        say("No validator supplies the run's spec, so this is only what the chain holds.")
    if summary:
        shown |= {"held-out loss": _loss(summary.eval_loss), "model_hash": summary.model.hex()}
    document |= {"progress": progress, "spec": spec.model_dump(mode="json") if spec else None}
    document |= {"eval_loss": summary and summary.eval_loss, "model_hash": summary and summary.model.hex()}
    report(as_json, document, [f"{key.replace('_', ' '):<14}{each}" for key, each in shown.items() if each is not None])


@command.command("list")
@click.argument("invite", type=INVITE, required=False)
@contract_option(required=False)
@route_options
@json_option
def list_(invite: Invite | None, contract: str | None, route: Route, as_json: bool) -> None:
    """Every run of a network, which is named by any of its invites or by --contract and --rpc."""
    from gradmint_cli.connecting import open_network
    from gradmint_cli.runs.on_chain import describe, invite_to, spec_if_served
    from gradmint_network.run_view import RunView

    if (invite and contract) or not (named_by := invite or contract):
        raise click.UsageError("Give either an invite or --contract.")
    with open_network(named_by, route) as (network, transport), ThreadPoolExecutor(8) as pool:
        states, runs = [network.run(number).state() for number in range(network.run_count())], []
        if states:
            view = RunView(transport, invite or invite_to(network.run(0).id, route.rpc_urls[:1]), route.rpc_urls)
            specs = pool.map(lambda state: spec_if_served(view, state), states)
            runs = list(map(describe, range(len(states)), states, specs))
    rows = [
        (
            run["number"],
            run["name"] or "?",
            run["state"],
            state.round,
            *map(format_tokens, (state.funds, state.pay_total)),
        )
        for run, state in zip(runs, states, strict=True)
    ]
    report(as_json, {"runs": runs}, table(("run", "name", "state", "settlements", "funds", "paid"), rows))
