"""The home-link benchmark's miners and validator: the real ones on a small model, slowed to the pace of the 1b preset.

Each does its true work and sleeps for what `gradmint plan` says that the same piece takes at full size.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gradmint_cli.planning import inputs
from gradmint_cli.planning.scenario import Gpu, Group, Link, Scenario, Subject, Validators
from gradmint_cli.planning.timeline import Member, Timeline, codec_seconds

FULL = Subject.parse("1b")
STEPS = 24  # stand for the preset's
FAST = Gpu("4090")
JOBS_FILE = "jobs.jsonl"


def slower(times: int) -> Group:
    return Group(1, Gpu(f"4090/{times}", FAST.speed(FULL).exact / times))


# With each, the full-size micro-batches that a small one stands for, and the size that miners are given, if any.
CASES = {
    "home": ([Group(1, FAST)] * 4, 40, 2),
    "slow-up": ([Group(1, FAST, link=Link(300, 20))] * 4, 40, 2),
    "mixed": ([Group(1, FAST), slower(3), slower(8)], 3, None),
}


@dataclass(frozen=True)
class Emulation:
    """Its clock runs `haste` times as fast as the full-size run's."""

    case: str
    haste: float

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(Scenario(FULL, tuple(CASES[self.case][0]), Validators(count=1)))

    def full_size(self, size: int) -> int:
        return CASES[self.case][1] * size

    def step_seconds(self, member: Member, size: int) -> float:
        return member.pace.step_seconds(self.full_size(size)) * FULL.spec.work.steps / STEPS

    def sleep(self, full_seconds: float) -> None:
        time.sleep(max(0.0, full_seconds / self.haste))

    @contextmanager
    def lasting(self, full_seconds: float) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.sleep(full_seconds - (time.monotonic() - began) * self.haste)


def miner_kind(emulation: Emulation, member: Member) -> Callable:
    from gradmint_node import rig
    from gradmint_node.history import TRAFFIC
    from gradmint_node.miner import Miner
    from gradmint_node.rig import Rig
    from gradmint_training.job import Learner

    class PaddedLearner(Learner):
        def step(self, task, state, step):
            with emulation.lasting(emulation.step_seconds(member, task.job.seat.size)):
                return super().step(task, state, step)

    def padded_trial(*arguments, true=rig.trial_step_seconds):
        began = time.monotonic()
        with emulation.lasting(emulation.step_seconds(member, size=arguments[-1])):
            true(*arguments)
        return time.monotonic() - began

    rig.trial_step_seconds = padded_trial

    class PaddedRig(Rig):
        def _storage(self):
            return member.storage

        def train(self, task, carried, learner, watch):
            emulation.sleep(member.text_seconds(emulation.full_size(task.job.seat.size)))
            finished = super().train(task, carried, learner, watch)
            emulation.sleep(member.disk_seconds + codec_seconds(FULL, "compress"))
            return finished

    class PaddedMiner(Miner):
        @cached_property
        def rig(self):
            return PaddedRig(self.view.spec, self.view.fetch, self.hardware, self.folder)

        def job(self, state, seat):
            job = super().job(state, seat)
            emulation.sleep(codec_seconds(FULL, "apply_merge"))
            entry = {"at": time.time(), "round": state.round, "size": seat.size}
            with (self.folder.parents[1] / JOBS_FILE).open("a") as file:
                print(json.dumps(entry | {name: self.history.number(name) for name in TRAFFIC}), file=file)
            return job

        def open(self, finished, commitment, draw):
            # A small step stands for about twenty, and the drawn one may be any of them.
            within = draw[0] / 256 * (1 - STEPS / FULL.spec.work.steps)
            recomputing = within * emulation.step_seconds(member, finished.task.job.seat.size)
            emulation.sleep(recomputing + member.reload_seconds + codec_seconds(FULL, "encode_view"))
            return super().open(finished, commitment, draw)

    return lambda *arguments: PaddedMiner(*arguments, learner=PaddedLearner())


def pad_validator(emulation: Emulation) -> None:
    from gradmint_contracts.run import Run
    from gradmint_validator.tasks import MergeUpdates, SpotCheck

    timeline = emulation.timeline

    def pad(kind: type, seconds: Callable) -> None:
        def do(work, *arguments, true=kind.do):
            with emulation.lasting(seconds(work)):
                return true(work, *arguments)

        kind.do = do

    def delay(name: str) -> None:
        def send(*arguments, true=getattr(Run, name)):  # noqa: B008
            emulation.sleep((inputs.CONFIRMATIONS + 1) * inputs.BLOCK_SECONDS)
            return true(*arguments)

        setattr(Run, name, send)

    pad(SpotCheck, lambda work: timeline.check_seconds(emulation.full_size(work.commitment.job.seat.size)))
    pad(MergeUpdates, lambda work: timeline.merge_seconds() * bool(work.inputs.updates))
    delay("seal")
    delay("settle")


def command(emulation: Emulation, role: str | int, *arguments: object) -> list[str]:
    """`role` is "validator" or a miner's number. The process ends when its standard input closes."""
    return list(map(str, [sys.executable, Path(__file__), emulation.case, emulation.haste, role, *arguments]))


def main(case: str, haste: str, role: str, *arguments: str) -> int:
    from gradmint_cli.main import run

    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    emulation = Emulation(case, float(haste))
    if role == "validator":
        pad_validator(emulation)
        return run(list(arguments))
    return run(list(arguments), miner_kind(emulation, emulation.timeline.members[int(role)]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
