"""One round in the steady state, as the node and the validator carry it out. All times are in seconds."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

from gradmint_cli.planning import inputs
from gradmint_cli.planning.scenario import Gpu, Group, Scenario, Subject
from gradmint_network.limits import MAX_PIECE_BYTES
from gradmint_node.sizing import PREFETCHED_CHUNKS, Pace, Storage, storage
from gradmint_protocol.errors import BadInput
from gradmint_protocol.shards import BLOCK_TOKENS
from gradmint_validator.slices import slices_for

MEGABIT_BYTES = 125_000
CHUNKS_EACH_BLOCK = 2  # a block of text is as long as a corpus chunk, and straddles two
STORED_BYTES = 7  # a parameter, by each merge: the snapshot and the outer state
FORWARD_SHARE = 1 / 3  # of a step


def codec_seconds(subject: Subject, stage: str) -> float:
    return inputs.NANOSECONDS[stage] * subject.parameters / 1e9


def pace_of(subject: Subject, gpu: Gpu, lanes: int = 1) -> Pace:
    work, speed = subject.spec.work, gpu.speed(subject).exact
    return Pace(inputs.OPTIMISER_TOKENS / speed, work.rows * work.sequence_length / speed, lanes)


@dataclass(frozen=True)
class Blobs:
    """In bytes."""

    update: float
    download: float
    opening: float

    @classmethod
    def of(cls, subject: Subject) -> "Blobs":
        density = subject.spec.recipe.density
        positions = -sum(share * math.log2(share) for share in (density, 1 - density) if share)
        bits = positions + density, inputs.DOWNLOAD_BITS, inputs.VIEW_BITS + subject.spec.work.opening_bits
        return cls(*(each * subject.parameters / 8 for each in bits))


class Member:
    """One miner of a group."""

    def __init__(self, scenario: Scenario, group: Group) -> None:
        self.group, self._scenario, subject = group, scenario, scenario.subject
        self._spec, self._blobs = subject.spec, Blobs.of(subject)
        self.round_trip = inputs.TOR_ROUND_TRIP_SECONDS if group.tor else inputs.ROUND_TRIP_SECONDS
        self._down, self._up = (MEGABIT_BYTES * min(way, inputs.TOR_MBIT if group.tor else way) for way in group.link)
        free = int(group.gpu.device.ram_bytes * group.devices), int(inputs.FREE_DISK_BYTES)
        self.storage: Storage = storage(self._spec, subject.parameters, subject.state_bytes, *free)
        self.pace = pace_of(subject, group.gpu, min(group.devices, self._spec.work.max_size))
        fetching = self.fetch_seconds(self.pace.lanes) / self._spec.work.steps
        slowed = Pace(self.pace.fixed_seconds, max(self.pace.batch_seconds, fetching), self.pace.lanes)
        self.size = slowed.size(self._spec, self.disk_seconds + codec_seconds(subject, "compress"))
        self.step_seconds = self.pace.step_seconds(self.size)

    def text_bytes(self, size: int) -> float:
        return self._spec.work.tokens(size) * CHUNKS_EACH_BLOCK * (1 if self._spec.model.vocabulary <= 256 else 2)

    def fetch_seconds(self, size: int) -> float:
        chunks = CHUNKS_EACH_BLOCK * self._spec.work.tokens(size) / BLOCK_TOKENS
        return chunks / PREFETCHED_CHUNKS * self.round_trip + self.text_bytes(size) / self._down

    def text_seconds(self, size: int) -> float:
        """Text arrives while the steps run, but the first needs a chunk for each of its sequences."""
        work, fetching = self._spec.work, self.fetch_seconds(size)
        first = min(1.0, size * work.rows * BLOCK_TOKENS / work.tokens(size))
        return max(first * fetching, fetching - work.steps * self.pace.step_seconds(size))

    @property
    def written_bytes(self) -> int:
        subject = self._scenario.subject
        carried = subject.state_bytes + 4 * subject.parameters
        return self.storage.on_disk * subject.state_bytes + self.storage.carries_on_disk * carried

    @property
    def disk_seconds(self) -> float:
        return self.written_bytes / inputs.DISK_BYTES_PER_S

    def _upload_seconds(self, size_bytes: float) -> float:
        return size_bytes / self._up + math.ceil(size_bytes / MAX_PIECE_BYTES) * self.round_trip

    @cached_property
    def job(self) -> dict[str, float]:
        """From the settlement before to the commitment. Every validator takes every update."""
        subject, blobs, miners = self._scenario.subject, self._blobs, self._scenario.miners
        validators = self._scenario.validators
        serving = blobs.download * miners / validators.count / (MEGABIT_BYTES * validators.link.up)
        taking = blobs.update * miners / (MEGABIT_BYTES * validators.link.down)
        return {
            "download": max(blobs.download / self._down, serving) + codec_seconds(subject, "apply_merge"),
            "text": self.text_seconds(self.size),
            "train": self._spec.work.steps * self.step_seconds,
            "checkpoints": self.disk_seconds,
            "upload": codec_seconds(subject, "compress") + max(self._upload_seconds(blobs.update), taking),
        }

    @property
    def reload_seconds(self) -> float:
        return bool(self.storage.on_disk) * self._scenario.subject.state_bytes / inputs.DISK_BYTES_PER_S

    def opening_seconds(self, luck: float) -> float:
        """`luck` is how far the drawn step lies from one checkpoint to the next, from 0 to 1."""
        gap = self._spec.work.steps / (self.storage.checkpoints + 1)
        recomputed = min(max(0.0, luck * gap - 0.5), math.ceil(gap) - 1)
        encoding = self.reload_seconds + codec_seconds(self._scenario.subject, "encode_view")
        return recomputed * self.step_seconds + encoding + self._upload_seconds(self._blobs.opening)


class Timeline:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.blobs = scenario, Blobs.of(scenario.subject)
        self.members = [Member(scenario, group) for group in scenario.groups]
        self.audit_pace = pace_of(scenario.subject, scenario.validators.gpu)
        timing = scenario.subject.spec.timing
        for member in self.members:
            if member.job["train"] > timing.job_seconds + timing.grace_seconds:
                raise BadInput(
                    f"the smallest job takes {member.job['train']:,.0f} s on {member.group.gpu.name}, but must take "
                    f"{timing.job_seconds:,.0f}; give a faster --gpu, or --set timing.job_seconds or work.steps"
                )

    def check_seconds(self, size: int) -> float:
        return codec_seconds(self.scenario.subject, "decode_view") + self.audit_pace.step_seconds(size)

    def merge_seconds(self) -> float:
        """Each validator merges every update, with one core for each worker that gets a slice."""
        subject, work = self.scenario.subject, self.scenario.subject.spec.work
        scoring = FORWARD_SHARE * work.held_out_rows / work.rows * self.audit_pace.batch_seconds
        storing = STORED_BYTES * subject.parameters / inputs.DISK_BYTES_PER_S
        share = self.scenario.miners / min(self.scenario.validators.workers, slices_for(self.scenario.miners))
        pooling = codec_seconds(subject, "merge") + share * codec_seconds(subject, "merge_each")
        return pooling + scoring + storing

    def chain_seconds(self) -> float:
        """From a transaction's sending until everyone has seen it confirmed."""
        return (inputs.CONFIRMATIONS + 1) * inputs.BLOCK_SECONDS + self.scenario.subject.spec.timing.poll_seconds

    def _audits(self) -> dict[str, float]:
        """The round waits for the unluckiest draw, and for the validator that was dealt the most jobs."""
        miners, validators = self.scenario.miners, self.scenario.validators
        first = min(member.opening_seconds(1 / (miners + 1)) for member in self.members)
        last = max(member.opening_seconds(miners / (miners + 1)) for member in self.members)
        excess = NormalDist().inv_cdf((validators.count - 0.375) / (validators.count + 0.25))  # Blom's largest of n
        dealt = min(miners, miners / validators.count + excess * math.sqrt(miners / validators.count))
        last = max(last, dealt * self.blobs.opening / (MEGABIT_BYTES * validators.link.down))
        checks = [self.check_seconds(member.size) for member in self.members]
        mean = sum(member.group.miners * check for member, check in zip(self.members, checks, strict=True)) / miners
        return {"openings": last, "spot_checks": max(*checks, first + dealt * mean / validators.workers - last)}

    @cached_property
    def phases(self) -> dict[str, float]:
        """One after another. The first five are those of the miner that commits last."""
        last = max(self.members, key=lambda member: sum(member.job.values()))
        talk = inputs.ROUND_TRIPS * max(member.round_trip for member in self.members)
        settling = inputs.SETTLE_SECONDS_EACH * self.scenario.miners
        ending = {"merge": self.merge_seconds(), "chain": 2 * self.chain_seconds() + settling + talk}
        return last.job | self._audits() | ending

    @property
    def seconds(self) -> float:
        return sum(self.phases.values())
