"""What is to be planned: a model, groups of like miners, and validators."""

import math
import re
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from gradmint_cli.planning import inputs
from gradmint_engine.config import ARITHMETIC_VERSION, ModelConfig, parameter_count
from gradmint_node.sizing import state_bytes
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.presets import PRESETS
from gradmint_protocol.spec import Settings, Spec

MAX_MINERS = 100_000
MAX_DEVICES = 4096
SUFFIXES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}
SHAPES = {name: ModelConfig(**preset.model.model_dump()) for name, preset in PRESETS.items() if preset.model}


def parse_number(text: str, what: str, least: float, most: float) -> float:
    found = re.fullmatch(r"([0-9]*\.?[0-9]+(?:e\+?[0-9]+)?)([kmbt]?)", text.strip().lower()[:100])
    if not found or not least <= (number := float(found[1]) * SUFFIXES[found[2]]) <= most:
        raise BadInput(f"{text[:40]!r} is not {what}, from {least:,.10g} to {most:,.10g}")
    return number


def parse_whole(text: str, what: str, most: int) -> int:
    if (number := parse_number(text, what, 1, most)) % 1:
        raise BadInput(f"{text[:40]!r} is not a whole number")
    return int(number)


class Link(NamedTuple):
    """In Mbit/s."""

    down: float
    up: float

    @classmethod
    def parse(cls, text: str) -> "Link":
        down, has_up, up = text.partition("/")
        what = "a link's Mbit/s, such as 300, or 300/20 for down and up"
        if re.search("[kmbt]", text.lower()):  # 300M means 300 here, but not in a count
            raise BadInput(f"{text[:40]!r} is not {what}; leave out the unit")
        return cls(*(parse_number(each, what, 0.01, 1e6) for each in (down, up if has_up else down)))


HOME_LINK, SERVER_LINK = Link(300, 300), Link(1000, 1000)


@dataclass(frozen=True)
class Gpu:
    """A known device, or a 4090's memory with a speed that the user measured."""

    name: str
    tokens_per_s: float | None = None

    @classmethod
    def parse(cls, text: str) -> "Gpu":
        name = text.strip().lower()
        if name in inputs.DEVICES:
            return cls(name)
        if not name.endswith("/s"):
            raise BadInput(f"{text[:40]!r} is not one of {', '.join(inputs.DEVICES)}, or tokens a second as in 15000/s")
        return cls(name, parse_number(name.removesuffix("/s"), "a speed in tokens", 0.01, 1e9))

    @property
    def device(self) -> inputs.Device:
        return inputs.DEVICES.get(self.name, inputs.DEVICES["4090"])

    def speed(self, subject: "Subject") -> inputs.Speed:
        """Between two measured models, on a line through their logarithms; past the largest, in inverse proportion."""
        parameters, low, high = subject.parameters, self.device.speeds[0], self.device.speeds[-1]
        within = min(max(parameters, low.parameters), high.parameters)
        along = math.log(within / low.parameters) / (math.log(high.parameters / low.parameters) or 1)
        exact, bf16 = low.exact * (high.exact / low.exact) ** along, low.bf16 * (high.bf16 / low.bf16) ** along
        if subject.spec.model.rotate:
            exact *= inputs.IMPORTED_SPEED
        scale = self.tokens_per_s / exact if self.tokens_per_s else self.device.factor * min(1, within / parameters)
        return inputs.Speed(parameters, exact * scale, bf16 * scale)

    def source(self, parameters: int) -> tuple[str, str, str]:
        label, origin = f"speed of {self.name}", "an H100" if self.device.speeds is inputs.H100 else "two cores"
        if self.tokens_per_s:
            return label, inputs.GIVEN, "its ratio to bf16 is an H100's"
        if self.device.factor != 1:
            return label, inputs.EXTRAPOLATED, f"{self.device.factor} of {origin}; give your own, as in --gpu 15000/s"
        is_measured = any(math.isclose(parameters, each.parameters, rel_tol=0.05) for each in self.device.speeds)
        return label, inputs.MEASURED if is_measured else inputs.EXTRAPOLATED, f"{origin}: docs/speed.md"


@dataclass(frozen=True)
class Group:
    """Miners that are alike. One with several devices is a cluster, which makes one upload."""

    miners: int
    gpu: Gpu
    devices: int = 1
    link: Link = HOME_LINK
    tor: bool = False

    def changed(self, text: str) -> "Group":
        """By a list such as miners=3,gpu=h100,devices=8,link=1000,tor."""
        group = self
        for item in text.split(","):
            match [word.strip() for word in item.split("=")]:
                case ["miners", count]:
                    group = replace(group, miners=parse_whole(count, "a number of miners", MAX_MINERS))
                case ["devices", count]:
                    group = replace(group, devices=parse_whole(count, "a number of devices", MAX_DEVICES))
                case ["gpu", name]:
                    group = replace(group, gpu=Gpu.parse(name))
                case ["link", speed]:
                    group = replace(group, link=Link.parse(speed))
                case ["tor"]:
                    group = replace(group, tor=True)
                case _:
                    raise BadInput(f"--group takes miners=, gpu=, devices=, link= and tor, not {item[:40]!r}")
        return group


@dataclass(frozen=True)
class Validators:
    """Each has `workers` audit workers, with one device each."""

    count: int = 4
    gpu: Gpu = Gpu("4090")
    workers: int = 1
    link: Link = SERVER_LINK


@dataclass(frozen=True)
class Subject:
    """A model, with the settings of its preset or of the preset nearest in size."""

    spec: Spec
    parameters: int
    state_bytes: int

    @classmethod
    def parse(cls, text: str) -> "Subject":
        counts = {name: parameter_count(shape) for name, shape in SHAPES.items()}
        what = f"a preset ({', '.join(SHAPES)}) or a number of parameters such as 7b"
        parameters = counts.get(text.strip().lower()) or round(parse_number(text, what, 1e3, 1e13))
        nearest = min(counts, key=lambda name: abs(math.log(counts[name] / parameters)))
        like = cls.of(PRESETS[nearest].settings, SHAPES[nearest])
        return cls(like.spec, parameters, like.state_bytes * parameters // counts[nearest])

    @classmethod
    def of(cls, settings: Settings, shape: ModelConfig) -> "Subject":
        fixed = {"arithmetic": ARITHMETIC_VERSION, "corpus": ZERO_HASH, "first_model": ZERO_HASH, "imported": False}
        spec = Spec.model_validate(dict(settings) | fixed | {"model": asdict(shape)})
        return cls(spec, parameter_count(shape), state_bytes(shape))


@dataclass(frozen=True)
class Scenario:
    subject: Subject
    groups: tuple[Group, ...]
    validators: Validators

    def __post_init__(self) -> None:
        if self.miners > MAX_MINERS:
            raise BadInput(f"the groups hold {self.miners:,} miners, and a plan goes up to {MAX_MINERS:,}")

    @property
    def miners(self) -> int:
        return sum(group.miners for group in self.groups)
