"""A whole run's time, traffic, bond and cost, as the document that `gradmint plan --json` prints."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from gradmint_cli.planning import inputs
from gradmint_cli.planning.scenario import Scenario
from gradmint_cli.planning.timeline import Member, Timeline
from gradmint_protocol.draws import recheck_chance, replay_chance, replay_rate
from gradmint_protocol.enrolment import overlapping_stints, steady_bond
from gradmint_protocol.spec import Spec

GRADIENT_AND_VIEW_BYTES = 5  # a parameter


def replays_each_stint(spec: Spec, size: int, validators: int) -> float:
    """By all validators together, for a miner with the steady bond."""
    jobs = spec.work.stint_jobs
    rate = replay_rate(spec.terms, jobs * spec.job_pay(size), steady_bond(spec, size) // overlapping_stints(spec, jobs))
    return 1.0 if rate == 1 else float(validators * replay_chance(rate, Fraction(1, validators)))


def rechecks_each_pass(spec: Spec, validators: int) -> float:
    peers = validators - 1
    return float(peers * recheck_chance(spec.pay.recheck_ppm, Fraction(1, peers))) if peers else 0.0


def batch_penalty(batch_tokens: float, tokens: float) -> float:
    return 1 + batch_tokens / (inputs.CRITICAL_BATCH * math.sqrt(tokens))


def _worth(trained_tokens: float, batch_tokens: float) -> float:
    """The goal that so many of a run's tokens reach: t, where RECIPE_TOKENS × t × batch_penalty(t) is all of them."""
    half = batch_tokens / inputs.CRITICAL_BATCH / 2
    return (math.sqrt(half * half + trained_tokens / inputs.RECIPE_TOKENS) - half) ** 2


def _group(timeline: Timeline, member: Member) -> dict[str, Any]:
    group, spec, blobs = member.group, timeline.scenario.subject.spec, timeline.blobs
    return {
        "miners": group.miners,
        "gpu": group.gpu.name,
        "devices": group.devices,
        "link_mbit": group.link._asdict(),
        "tor": group.tor,
        "size": member.size,
        "training_share": member.job["train"] / timeline.seconds,
        "checkpoints": member.storage.checkpoints,
        "bytes": {
            "update": round(blobs.update),
            "opening": round(blobs.opening),
            "download": round(blobs.download),
            "text": round(member.text_bytes(member.size)),
            "written": member.written_bytes,
        },
        "pay": str(spec.job_pay(member.size)),
        "bond": str(steady_bond(spec, member.size)),
    }


def _validator(timeline: Timeline) -> dict[str, Any]:
    """Each takes every update, and serves its share of the miners and of the other validators."""
    scenario, blobs = timeline.scenario, timeline.blobs
    spec, count = scenario.subject.spec, scenario.validators.count
    text = sum(member.group.miners * member.text_bytes(member.size) for member in timeline.members)
    replaying = sum(
        m.group.miners * replays_each_stint(spec, m.size, count) * timeline.audit_pace.step_seconds(m.size)
        for m in timeline.members
    )
    return {
        "bytes_in": round(scenario.miners * (blobs.update + blobs.opening / count)),
        "bytes_out": round((scenario.miners * (blobs.download + (count - 1) * blobs.update) + text) / count),
        "replay_devices": replaying * spec.work.steps / count / timeline.seconds,
    }


def _limits(timeline: Timeline, replay_devices: float) -> Iterator[str]:
    """What would keep the run from going as planned."""
    scenario, phases = timeline.scenario, timeline.phases
    subject, timing, work = scenario.subject, scenario.subject.spec.timing, scenario.subject.spec.work
    if scenario.miners > work.max_miners:
        yield f"a round seats {work.max_miners:,} miners: --set work.max_miners={scenario.miners}"
    needed = subject.state_bytes + GRADIENT_AND_VIEW_BYTES * subject.parameters
    for gpu in dict.fromkeys([*(group.gpu for group in scenario.groups), scenario.validators.gpu]):
        if needed > gpu.device.vram_bytes and not gpu.tokens_per_s:
            yield f"every device holds the whole model, over {needed / 1e9:,.0f} GB, which is too much for {gpu.name}"
    for member in timeline.members:
        name = member.group.gpu.name
        if (taken := sum(member.job.values())) > timing.job_seconds + timing.grace_seconds:
            yield f"{name} commits after {taken:,.0f} s, and may miss the seal: raise timing.job_seconds"
        if (opening := member.opening_seconds(1)) > timing.opening_seconds:
            yield f"{name} takes up to {opening:,.0f} s to open, and would be held: raise timing.opening_seconds"
        if member.size + member.group.devices > work.max_size and member.job["train"] < timing.job_seconds / 2:
            yield f"{name} could take larger jobs than {member.size}: raise work.max_size"
    if (auditing := phases["openings"] + phases["spot_checks"]) > timing.audit_seconds:
        yield f"audits take {auditing:,.0f} s, past timing.audit_seconds: add --workers, --validators or their link"
    if replay_devices > scenario.validators.workers:
        yield f"replays keep {replay_devices:,.1f} of each validator's devices busy: add --workers"
    if phases["merge"] > phases["train"] / 4:
        yield f"the merge takes {phases['merge']:,.0f} s: add --workers, or join devices"


def estimate(scenario: Scenario, tokens: float | None) -> dict[str, Any]:
    """To reach the loss that the same devices reach on `tokens` in a data centre: in bf16, and never idle.

    With no `tokens`, the run lasts for the rounds of its spec.
    """
    timeline, subject = Timeline(scenario), scenario.subject
    spec, work, members = subject.spec, subject.spec.work, timeline.members
    devices = [group.miners * group.devices for group in scenario.groups]
    speeds = [group.gpu.speed(subject) for group in scenario.groups]
    exact = sum(count * speed.exact for count, speed in zip(devices, speeds, strict=True))
    bf16 = sum(count * speed.bf16 for count, speed in zip(devices, speeds, strict=True))

    round_tokens = sum(member.group.miners * work.tokens(member.size) for member in members)
    rounds = 0 if tokens else work.rounds
    tokens = tokens or _worth(rounds * round_tokens, round_tokens / work.steps)
    # The data centre pays for a large batch too, but needs only one micro-batch on each device.
    least_batch = sum(devices) * work.rows * work.sequence_length
    extra = inputs.RECIPE_TOKENS * batch_penalty(round_tokens / work.steps, tokens) / batch_penalty(least_batch, tokens)
    centre_tokens = tokens * batch_penalty(least_batch, tokens)
    rounds = rounds or math.ceil(centre_tokens * extra / round_tokens)

    count, validator = scenario.validators.count, _validator(timeline)
    replayed = sum(m.group.miners * work.tokens(m.size) * replays_each_stint(spec, m.size, count) for m in members)
    factors = {
        "idle": exact * timeline.seconds / round_tokens,
        "exact_arithmetic": bf16 / exact,
        "audits": 1 + (1 / work.steps + replayed / round_tokens) * (1 + rechecks_each_pass(spec, count)),
        "extra_tokens": rounds * round_tokens / centre_tokens,
    }
    gpus = dict.fromkeys([*(group.gpu for group in scenario.groups), scenario.validators.gpu])
    sources = [*(gpu.source(subject.parameters) for gpu in gpus), *inputs.SOURCES]
    if spec.model.rotate:
        sources.append(inputs.IMPORTED_SOURCE)
    return {
        "parameters": subject.parameters,
        "preset": spec.name,
        "miners": scenario.miners,
        "rounds": rounds,
        "tokens": rounds * round_tokens,
        "seconds": rounds * timeline.seconds,
        "data_centre": {"tokens": round(centre_tokens), "seconds": centre_tokens / bf16},
        "round": {"seconds": timeline.seconds, "steps": work.steps, "tokens": round_tokens, "phases": timeline.phases},
        "groups": [_group(timeline, member) for member in members],
        "validator": validator,
        "cost": {"multiple": math.prod(factors.values()), "factors": factors},
        "limits": list(dict.fromkeys(_limits(timeline, validator["replay_devices"]))),
        "inputs": [{"name": name, "basis": basis, "source": source} for name, basis, source in sources],
    }
