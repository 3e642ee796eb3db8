"""`gradmint doctor`: does this machine compute the right bits, and does it suit a run?"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from gradmint_cli.daemons import BYTES
from gradmint_cli.options import Route, device_option, mirror_option, route_options
from gradmint_cli.output import json_option, report, say, table
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.units import format_tokens

if TYPE_CHECKING:
    from gradmint_cli.fitness import Link, Memory, Speed
    from gradmint_protocol.spec import Spec

WRONG_BITS = (
    "{} computes the wrong bits, so its work would be refused; "
    "undo any overclocking, update its driver, or choose another --device"
)
NO_ROOM = "a step of this run doesn't fit in memory; close other programs, raise --max-vram or choose another --device"


@click.command("doctor")
@click.argument("invite", required=False)
@device_option("One, or several with commas")
@click.option("--compiled", is_flag=True, help="Test the compiled backend too, which takes minutes the first time.")
@click.option("--max-vram", type=BYTES, help="With an invite: the most GPU memory to use, such as 8GB.")
@mirror_option
@route_options
@json_option
def command(
    invite: str | None,
    device: str,
    compiled: bool,
    max_vram: int | None,
    mirrors: tuple[str, ...],
    route: Route,
    as_json: bool,
) -> None:
    """Test that this device computes the right bits. With INVITE, also its memory, speed and link for that run.

    Exit status 1 if no backend passes, or if the run's step doesn't fit in memory.
    """
    run = None
    if invite is not None:  # First, so that a bad invite or link is known at once.
        from gradmint_cli.source import open_source

        with open_source(invite, route, mirrors) as view:
            spec = view.spec
            from gradmint_cli.fitness import try_link, try_steps

            run = spec, try_link(view)
    backends, fault = _self_test(device.split(","), compiled)
    document: dict[str, Any] = {"backends": backends}
    rows = [[each["device"], each["name"], "passes" if each["ok"] else "FAILS", each["digest"]] for each in backends]
    lines = table(["device", "backend", "result", "digest"], rows)
    if run and not fault:
        spec, link = run
        say("Taking steps at the run's shapes; the first time, compiling can take a few minutes")
        memory, speed = try_steps(spec, device, max_vram)
        fault = None if speed else NO_ROOM
        document |= {"memory": asdict(memory), "speed": speed and asdict(speed), "link": asdict(link)}
        lines += ["", f"run       {spec.name}", *_pay_lines(spec), *_machine_lines(memory, speed), *_link_lines(link)]
    report(as_json, {"ok": not fault, **document}, lines)
    if fault:
        raise CheckFailed(fault)


def _self_test(devices: list[str], compiled: bool) -> tuple[list[dict[str, Any]], str | None]:
    """Every backend's result, and what is wrong if some device has none that passes."""
    from gradmint_engine.ambient import fit_threads, open_device
    from gradmint_engine.selftest import check_backends

    backends, fault = [], None
    fit_threads(0)  # the stored vectors' models are tiny
    for device in dict.fromkeys([str(open_device(name.strip())) for name in devices]):
        say(f"Training on the stored vectors with each backend of {device}")
        results = check_backends(device, compiled)
        backends += [{**asdict(result), "device": device} for result in results]
        if not any(result.ok for result in results):
            fault = WRONG_BITS.format(device)
    return backends, fault


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.2f} MB"


def _pay_lines(spec: "Spec") -> list[str]:
    pay, bond = spec.job_pay(1), spec.pay.bond_per_size
    return [
        f"pay       {format_tokens(pay)} tokens a job, and a bond of {format_tokens(bond)}, for each unit of size",
        f"          with no tokens, the first {-(-bond // pay):,} jobs are of size 1 and their pay fills that bond",
    ]


def _machine_lines(memory: "Memory", speed: "Speed | None") -> list[str]:
    if speed is None or memory.peak_bytes is None:
        return [f"memory    too little: {_size(memory.free_bytes)} free"]
    late = speed.smallest_job_seconds > speed.allowed_job_seconds
    return [
        f"memory    a step peaks at {_size(memory.peak_bytes)}; {_size(memory.free_bytes)} was free",
        f"speed     {speed.tokens_per_s:,.0f} tokens/s at size {speed.size} ({speed.backend})",
        f"          the smallest job would take {speed.smallest_job_seconds:,.1f} s of the "
        f"{speed.allowed_job_seconds:,g} s allowed" + (": TOO SLOW, and late jobs are not paid" if late else ""),
    ]


def _link_lines(link: "Link") -> list[str]:
    merge = "" if link.merge_bytes is None else f", the last merge was {_size(link.merge_bytes)} down"
    return [
        *(
            f"validator {url} " + ("doesn't answer" if seconds is None else f"answers in {seconds * 1000:,.0f} ms")
            for url, seconds in sorted(link.round_trip_seconds.items())
        ),
        f"link      at least {link.download_bytes_per_s * 8e-6:,.1f} Mbit/s down; upload is not tested",
        f"traffic   an update is at most {_size(link.update_limit_bytes)} up{merge}, "
        f"and the whole model is {_size(link.model_bytes)}",
    ]
