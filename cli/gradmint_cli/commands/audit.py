"""`gradmint audit`: recompute one job, or check a fraud's evidence."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gradmint_cli.asking import require_answer, yes_option
from gradmint_cli.options import Parsed, Route, device_option, mirror_option, route_options, wallet_option
from gradmint_cli.output import json_option, report, say
from gradmint_protocol.errors import BadInput, CheckFailed
from gradmint_protocol.units import checksummed, format_tokens, parse_address, parse_mining_key

if TYPE_CHECKING:
    from gradmint_cli.checks.challenge import Challenger
    from gradmint_cli.checks.jobs import Audit
    from gradmint_protocol.reports import Evidence

FILE = click.Path(dir_okay=False, path_type=Path)
MINER = Parsed("address", lambda text: parse_mining_key(text).hex() if len(text) >= 64 else parse_address(text))


@click.command("audit")
@click.argument("source", required=False)
@click.option("--round", type=click.IntRange(min=0), metavar="N", help="The job's round.")
@click.option("--miner", type=MINER, help="A wallet, for all of its machines' jobs, or one machine's mining key.")
@click.option("--evidence", type=FILE, help="Judge this file. With no SOURCE, nothing is contacted.")
@click.option("--save", type=FILE, help="Write an evidence file of the job, which anyone can judge offline.")
@click.option("--challenge", is_flag=True, help="Then force the validators' replay, with a deposit from --wallet.")
@yes_option
@device_option("Where to recompute")
@wallet_option
@mirror_option
@route_options
@json_option
def command(
    source: str | None,
    round: int | None,
    miner: str | None,
    evidence: Path | None,
    save: Path | None,
    challenge: bool,
    yes: bool,
    device: str,
    wallet: Path,
    mirrors: tuple[str, ...],
    route: Route,
    as_json: bool,
) -> None:
    """Recompute a job bit for bit from public data, or judge an evidence file.

    SOURCE is an invite or a devnet's folder. The exit status is 0 if the work is honest and 1 if it is not; 2 means bad
    input, such as forged evidence, and 3 missing data.

    \b
        gradmint audit SOURCE --round N --miner ADDRESS
        gradmint audit --evidence FILE
    """
    if evidence:
        if round is not None or miner or save or challenge:
            raise click.UsageError(
                "--evidence names its own job, so it takes no --round, --miner, --save, --challenge."
            )
        return _audit_file(evidence, source, mirrors, route, device, as_json)
    if source is None or round is None or miner is None:
        raise click.UsageError("Give SOURCE with --round and --miner, or give --evidence.")
    if save and (save.exists() or not save.parent.is_dir()):
        raise BadInput(f"{save} exists already, or its folder doesn't; give another --save")
    if challenge:
        require_answer("A challenge costs a deposit.", yes)
    from gradmint_cli.source import open_source

    with open_source(source, route, mirrors) as view:
        from gradmint_cli.checks.challenge import Challenger
        from gradmint_cli.checks.evidence import save_evidence
        from gradmint_cli.checks.jobs import Replayer
        from gradmint_network.seals import Seals

        seals = Seals(view)
        jobs = seals.jobs_of(miner, round)
        challenger = Challenger(view, wallet, route, jobs) if challenge else None
        replayer = Replayer(view, device)
        audits = [replayer.audit(seals.stint_through(job)) for job in jobs]
        suspects = [audit for audit in audits if audit.fraud] or audits
        lines = [line for audit in audits for line in _lines(audit.evidence, audit.fraud)]
        if save:
            save_evidence(save, suspects[0].evidence, suspects[0].blobs, replayer.fetch)
            lines.append(f"Saved the evidence in {save}")
        sent = _challenge(challenger, suspects, yes) if challenger else []
    documents = [_document(audit.evidence, audit.fraud) for audit in audits]
    lines += [f"Sent challenge {each['number']}. The validators will replay the stint." for each in sent]
    _conclude(as_json, {"jobs": documents, "challenges": sent}, lines, suspects[0].fraud)
    return None


def _audit_file(
    path: Path, source: str | None, mirrors: Sequence[str], route: Route, device: str, as_json: bool
) -> None:
    from gradmint_cli.checks.evidence import judge_file

    with ExitStack() as stack:
        require_sealed = None
        if source:
            from gradmint_cli.source import open_source
            from gradmint_network.seals import Seals

            require_sealed = Seals(stack.enter_context(open_source(source, route, mirrors))).require_sealed
        evidence, fraud = judge_file(path, device, require_sealed)
    lines = [*_lines(evidence, fraud), f"evidence    {evidence.hash().hex()}"]
    if not source:
        lines.append("The run and the wallet are the mining key's own word. Give SOURCE too, to check them on chain.")
    _conclude(as_json, _document(evidence, fraud) | {"sealed": True if source else None}, lines, fraud)


def _challenge(challenger: "Challenger", audits: Sequence["Audit"], yes: bool) -> list[dict[str, Any]]:
    sent = []
    for audit in audits:
        job = audit.evidence.commitments[-1]
        deposit = challenger.deposits([job]).get(job)
        if deposit is None:
            say(f"The job of mining key {job.miner.hex()} can't be challenged any more.")
            continue
        outlook = "is false, so the deposit comes back" if audit.fraud else "holds, so expect to lose the deposit"
        say(f"The job of mining key {job.miner.hex()} {outlook}.")
        if yes or click.confirm(f"Challenge it with {format_tokens(deposit)} tokens?", err=True):
            number = challenger.send(job, deposit)
            sent.append({"number": number, "mining_key": job.miner.hex(), "deposit": str(deposit)})
    return sent


def _document(evidence: "Evidence", fraud: str | None) -> dict[str, Any]:
    job = evidence.commitments[-1].job
    return {
        "run": job.run.model_dump(),
        "round": job.round,
        "first_round": job.seat.first_round,
        "wallet": checksummed(job.seat.wallet),
        "mining_key": job.seat.miner.hex(),
        "auditor": checksummed(evidence.vouch.auditor) if evidence.vouch else None,
        "evidence": evidence.hash().hex(),
        "fraud": fraud,
    }


def _lines(evidence: "Evidence", fraud: str | None) -> list[str]:
    job = evidence.commitments[-1].job
    method = "a spot check" if evidence.opening else f"a replay from round {job.seat.first_round}"
    return [
        f"job         round {job.round} of run {job.run.number} on chain {job.run.chain}, by {method}",
        f"wallet      {checksummed(job.seat.wallet)}",
        f"mining key  {job.seat.miner.hex()}",
        *([f"accused     its auditor, {checksummed(evidence.vouch.auditor)}"] if evidence.vouch else []),
        f"verdict     {f'fraud: {fraud}' if fraud else 'no fraud found'}",
    ]


def _conclude(as_json: bool, document: dict[str, Any], lines: list[str], fraud: str | None) -> None:
    report(as_json, {"honest": fraud is None, **document}, lines)
    if fraud:
        raise CheckFailed(f"fraud confirmed: {fraud}")
