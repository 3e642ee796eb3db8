"""How much of the time do miners train, over home links and at mixed speeds, and does `gradmint plan` foresee it?

    python benchmarks/home_link.py home|slow-up|mixed

A real devnet, in which each miner's every byte crosses a throttled, delayed proxy. Computing time is padding: the model
is small, and each piece of work sleeps until it has taken its share of a round of the 1b preset on a 4090. The links
are slowed to keep the ratio of computing to bytes. The exit status is 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from pydoc_data.topics import topics

import click
from home_link_peers import CASES, FULL, JOBS_FILE, STEPS, Emulation, command
from home_link_proxy import Direction, HomeLink

from gradmint_cli.devnet.devnet import Devnet
from gradmint_cli.devnet.layout import Layout, Options, Plan
from gradmint_cli.devnet.processes import Processes
from gradmint_cli.output import table
from gradmint_cli.planning.timeline import MEGABIT_BYTES
from gradmint_engine.config import ModelConfig, parameter_count
from gradmint_network.run_view import RunView
from gradmint_network.transport import Transport
from gradmint_node.history import TRAFFIC
from gradmint_protocol.verdicts import Outcome

SMALL = {"width": 64, "hidden": 256, "layers": 4, "heads": 2, "kv_heads": 1, "head_size": 32, "tied": True}
PARAMETERS = parameter_count(ModelConfig(vocabulary=256, **SMALL))
TEXT_CHARACTERS = 120_000  # few, since the time to fetch a full-size job's text is padding
# Neither shrinks with the clock, so both count against the miners.
ROUND_TRIP_SECONDS, POLL_SECONDS = 0.01, 0.15
SHARE_TARGETS, PLAN_TARGET, PAY_TARGET = {"home": 0.85, "mixed": 0.8}, 0.1, 0.25


def options(emulation: Emulation, text: Path) -> Options:
    spec, (groups, _, size) = FULL.spec, CASES[emulation.case]
    work = {"steps": STEPS, "sequence_length": 32, "rows": 2, "max_size": size or 64, "held_out_rows": 2}
    timing = {name: seconds / emulation.haste for name, seconds in spec.timing}
    sections = {
        "model": SMALL,
        "work": work | {"stint_jobs": spec.work.stint_jobs},
        "recipe": dict(spec.recipe) | {"warmup": 0},  # or the weights would hardly move, and openings would be small
        "timing": timing | {"poll_seconds": POLL_SECONDS, "turn_seconds": 1},
    }
    changes = [f"{name}.{key}={json.dumps(value)}" for name, keys in sections.items() for key, value in keys.items()]
    counts = {"miners": len(groups), "newcomers": 0, "validators": 1, "rounds": spec.work.rounds}
    unused = dict.fromkeys(("rogue", "rpc", "broker"))
    return Options(model="nano", data=str(text), cheat=(), changes=tuple(changes), **counts, **unused)


def start_peers(stack: ExitStack, emulation: Emulation, layout: Layout, plan: Plan) -> list[HomeLink]:
    def start(role: str | int, *arguments: object) -> None:
        log = stack.enter_context((layout.folder / "logs" / f"{role}.log").open("wb"))
        words, env = command(emulation, role, *arguments, "--device", "cpu"), os.environ | {"OMP_NUM_THREADS": "1"}
        streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        stack.enter_context(subprocess.Popen(words, env=env, start_new_session=True, **streams))

    invite, links, (groups, _, size) = plan.invite.text(), [], CASES[emulation.case]
    start("validator", "validator", "run", invite, "--dir", layout.validator(0), "--listen", plan.validators[0].port)
    scale = MEGABIT_BYTES * emulation.haste * PARAMETERS / FULL.parameters
    for index, group in enumerate(groups):
        links.append(HomeLink(*(Direction(mbit * scale, ROUND_TRIP_SECONDS / 2) for mbit in group.link)))
        given = ["--size", size] if size else []
        start(index, "node", "run", invite, "--dir", layout.miner(index), "--proxy", links[-1].url, *given)
    return links


def await_job(devnet: Devnet, links: list[HomeLink], count: int, seconds: float) -> list[dict]:
    """Each miner's record of starting its job number `count`, with what its link has carried."""

    def started() -> list[dict] | None:
        files = [devnet.layout.miner(index) / JOBS_FILE for index in range(len(links))]
        lines = [file.read_text().split("\n")[:-1] if file.exists() else [] for file in files]
        return [json.loads(each[count - 1]) for each in lines] if min(map(len, lines)) >= count else None

    entries = devnet.wait_for(started, f"job {count}", seconds)
    return [
        e | {"wire": link.up.carried_bytes + link.down.carried_bytes} for e, link in zip(entries, links, strict=True)
    ]


def measure(emulation: Emulation, rounds: int, folder: Path) -> list[dict]:
    layout, timeline = Layout(folder), emulation.timeline
    with Processes(folder) as processes, Transport(allow_private=True) as transport, ExitStack() as stack:
        devnet = Devnet(layout, processes, transport)
        (text := folder / "text.txt").write_text("\n".join(topics.values())[:TEXT_CHARACTERS], "utf-8")
        plan = devnet.open(options(emulation, text), "cpu")
        links = start_peers(stack, emulation, layout, plan)
        firsts = await_job(devnet, links, 1, 120)
        lasts = await_job(devnet, links, rounds + 1, 30 + 2 * rounds * timeline.seconds / emulation.haste)
        view = RunView(transport, plan.invite)
        summaries = map(view.summary_of, range(firsts[0]["round"], lasts[0]["round"]))
        merged = [v for summary in summaries for v in view.all_verdicts(summary) if v.outcome is Outcome.MERGED]

    rows = []
    for member, miner, first, last in zip(timeline.members, plan.miners, firsts, lasts, strict=True):
        jobs = [verdict for verdict in merged if verdict.wallet == miner.wallet]
        if not len(jobs) == last["round"] - first["round"] == rounds:
            sys.exit(f"only {len(jobs)} of a miner's {rounds} jobs were merged")
        training = rounds * STEPS * emulation.step_seconds(member, first["size"]) / emulation.haste
        bits = {name: 8 * (last[name] - first[name]) / rounds / PARAMETERS for name in (*TRAFFIC, "wire")}
        shares = {"share": training / (last["at"] - first["at"]), "plan": member.job["train"] / timeline.seconds}
        earned = {"tokens": sum(job.tokens for job in jobs), "pay": sum(job.pay for job in jobs)}
        rows.append({"member": member, "size": emulation.full_size(first["size"])} | shares | bits | earned)
    return rows


def misses(case: str, rows: list[dict]) -> list[str]:
    fast, slow = rows[0], rows[-1]
    apart = slow["member"].pace.batch_seconds / fast["member"].pace.batch_seconds
    timed = rows[:1] if case == "mixed" else rows
    checks = {
        "share of time": min(row["share"] for row in timed) >= SHARE_TARGETS.get(case, 0),
        "prediction": all(abs(row["plan"] / row["share"] - 1) <= PLAN_TARGET for row in timed),
        "pay follows tokens": all(row["pay"] * fast["tokens"] == fast["pay"] * row["tokens"] for row in rows),
        "tokens follow speed": abs(fast["tokens"] / slow["tokens"] / apart - 1) <= PAY_TARGET,
    }
    return [name for name, holds in checks.items() if not holds]


@click.command(help=__doc__)
@click.argument("case", type=click.Choice(list(CASES)))
@click.option("--rounds", type=click.IntRange(1, 7), default=2)
@click.option("--haste", type=click.FloatRange(1), default=160, help="Full-size seconds in one of the benchmark's.")
@click.option("--dir", "folder", type=click.Path(path_type=Path), help="A new folder, to keep the logs in.")
def main(case: str, rounds: int, haste: float, folder: Path | None) -> None:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := folder or Path(scratch)).mkdir(exist_ok=True)
        rows = measure(Emulation(case, haste), rounds, folder)
    header = ["miner", "Mbit/s", "size", "trains", "plan", "update", "opening", "download", "all", "tokens", "pay"]
    cells = [
        [row["member"].group.gpu.name, "{:g}/{:g}".format(*row["member"].group.link), row["size"]]
        + [f"{row[name]:.1%}" for name in ("share", "plan")]
        + [f"{row[name]:.2f}" for name in (*TRAFFIC, "wire")]
        + [f"{row[name] / rows[-1][name]:.2f}" for name in ("tokens", "pay")]
        for row in rows
    ]
    print(*table(header, cells), sep="\n")
    print(f"Traffic in bits a parameter a round; tokens and pay over the last row's. {time.monotonic() - began:.0f} s")
    if missed := misses(case, rows):
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
