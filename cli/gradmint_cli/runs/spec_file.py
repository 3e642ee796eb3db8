"""The TOML file in which a run's author writes its spec."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from gradmint_protocol.errors import BadInput
from gradmint_protocol.presets import PRESETS
from gradmint_protocol.records import Record, explain
from gradmint_protocol.spec import SPEC_LIMIT_BYTES, Model, Settings
from gradmint_protocol.text import parse_toml, read_text

LINE_LENGTH = 120
# For the fields whose records don't describe them.
NOTES = {
    "name": "Shown on dashboards.",
    "seed": "Fixes the first weights and the order of the data.",
    "width": "The residual stream's width.",
    "hidden": "The MLP's width.",
    "layers": "Transformer blocks.",
    "heads": "Query heads.",
    "kv_heads": "Key and value heads.",
    "head_size": "The width of each head.",
    "tied": "The head shares the embedding's weights.",
    "replay_factor": "A stint is replayed with probability replay_factor × pay / bond.",
    "replay_floor_ppm": "The least such probability, in millionths.",
    "bounty_ppm": "A challenger's share of a forfeited bond, in millionths.",
    "window_rounds": "Rounds from a stint's end until its pay vests.",
}


class Head(Record):
    """The keys that say where a run's parts come from. The others are those of Settings, and [model]."""

    version: Literal[1] = Field(default=1, description="Of this file's format.")
    preset: str = Field(description="Supplies any key left out.")
    data: str = Field(min_length=1, description="A folder from 'gradmint data prepare', or text to prepare each time.")
    checkpoint: str | None = Field(default=None, description="The model to continue: a folder or a Hugging Face id.")

    @field_validator("preset")
    @classmethod
    def _is_known(cls, preset: str) -> str:
        if preset not in PRESETS:
            raise ValueError(f"there is no '{preset[:40]}'; choose from {', '.join(PRESETS)}")
        return preset


@dataclass(frozen=True)
class SpecFile:
    """`model` is a shape, or a checkpoint's folder or id."""

    settings: Settings
    model: Model | str
    data: Path
    tokenizer: str


def _refuse_conversions(written: dict[str, Any], read: Record, path: Path, prefix: str = "") -> None:
    """Validation takes true for 1, and 1.0 too."""
    for key, value in written.items():
        found = getattr(read, key)
        if isinstance(found, Record):
            _refuse_conversions(value, found, path, f"{prefix}{key}.")
        elif isinstance(value, bool) != isinstance(found, bool) or (type(found) is int and type(value) is not int):
            cure = "true or false" if isinstance(found, bool) else "a number in plain digits, such as 1000"
            raise BadInput(f"{path}: {prefix}{key}: write {cure}")


def read_spec_file(path: Path) -> SpecFile:
    table = parse_toml(read_text(path, SPEC_LIMIT_BYTES, "a spec"), path)
    shape = table.pop("model", None)
    chosen = {key: table.pop(key) for key in list(table) if key in Settings.model_fields}
    try:
        head = Head.model_validate(table)
    except ValidationError as error:
        raise BadInput(f"{path}: {explain(error)}") from None
    if not f"{head.data}{head.checkpoint}".isprintable():
        raise BadInput(f"{path}: a backslash in a path has made a control character; write paths with /")
    preset = PRESETS[head.preset]
    settings, data = preset.settings.changed(chosen, str(path)), path.parent / Path(head.data).expanduser()
    _refuse_conversions(chosen, settings, path)
    if head.checkpoint:
        if shape is not None:
            raise BadInput(f"{path}: a checkpoint brings its own shape; remove [model] or checkpoint")
        folder = path.parent / Path(head.checkpoint).expanduser()
        checkpoint = str(folder) if folder.exists() or head.checkpoint.startswith(".") else head.checkpoint
        return SpecFile(settings, checkpoint, data, checkpoint)
    if preset.model is None or not isinstance(shape, dict | None):
        raise BadInput(f'{path}: name the model to continue, as in checkpoint = "{PRESETS["continue"].tokenizer}"')
    if shape and "vocabulary" in shape:
        raise BadInput(f"{path}: model.vocabulary comes from the corpus; remove it")
    model = preset.model.changed(shape or {}, f"{path}: [model]")
    _refuse_conversions(shape or {}, model, path, "model.")
    return SpecFile(settings, model, data, preset.tokenizer)


def _lines(record: Record) -> Iterator[str]:
    for name, field in type(record).model_fields.items():
        value, note = getattr(record, name), field.description or NOTES.get(name)
        if note and value is not None and not isinstance(value, Record):
            line = f"{name} = {json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else value}"
            yield f"{line:<30} # {note}" if max(30, len(line)) + 3 + len(note) <= LINE_LENGTH else f"# {note}\n{line}"


def _from_folder_of(file: Path, path: str) -> str:
    """A relative path is typed from the working folder, and read from the file's."""
    if Path(path).expanduser().is_absolute():
        return path
    return Path(os.path.relpath(Path(path).resolve(), file.resolve().parent)).as_posix()


def write_spec_file(path: Path, preset_name: str, data: str, checkpoint: str | None) -> None:
    preset = PRESETS[preset_name]
    if checkpoint and Path(checkpoint).exists():
        checkpoint = _from_folder_of(path, checkpoint)
    checkpoint = checkpoint or (None if preset.model else preset.tokenizer)
    head = Head(preset=preset_name, data=_from_folder_of(path, data), checkpoint=checkpoint)
    lines = ["# A Gradmint run. Paths are relative to this file. Nothing can be changed once the run is created."]
    name = f"{Path(checkpoint).name[:80]}, continued" if checkpoint else preset.settings.name
    lines += [*_lines(head), *_lines(preset.settings.but(name=name))]
    for name, section in {"model": None if checkpoint else preset.model, **dict(preset.settings)}.items():
        if isinstance(section, Record):
            lines += ["", f"[{name}]", *([f"# {section.__doc__}"] if section.__doc__ else []), *_lines(section)]
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
    except FileExistsError:
        raise BadInput(f"{path} exists already, and is never overwritten; give another name") from None
