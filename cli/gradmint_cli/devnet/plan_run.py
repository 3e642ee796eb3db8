"""The run that a devnet trains: its corpus, and a preset cut down to what one machine finishes in minutes."""

import os
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

from gradmint_cli.devnet.layout import Layout, Options
from gradmint_cli.models import resolve_model, resolve_tokenizer, tokenise
from gradmint_cli.options import parse_changes
from gradmint_protocol.errors import BadInput
from gradmint_protocol.presets import PRESETS, Preset
from gradmint_protocol.records import TOKEN
from gradmint_protocol.shards import check_corpus_size
from gradmint_protocol.spec import Model, Settings, Timing
from gradmint_training.corpus.builtin import builtin_text
from gradmint_training.corpus.prepare import is_prepared, open_prepared, prepare
from gradmint_training.corpus.reader import Corpus

if TYPE_CHECKING:
    from gradmint_cli.launch import Launch

NANO_TOKENS, LEAST_ROUNDS = 1_500_000, 8
SMALL_WORK = {"rounds": 3, "sequence_length": 256, "rows": 4, "steps": 4, "max_size": 1, "held_out_rows": 16}
SMALL_WORK |= {"stint_jobs": 1}  # carried state would nearly double each miner's memory
SLOW_CORE_OPERATIONS = 2e10  # a second: few enough that no machine is cut off for being slow
MUON_TOKENS = 2000  # an optimiser step costs about as much as this many tokens


def honest_miners(options: Options) -> int:
    return options.miners or (3 if options.model == "nano" else 2)


def _model(options: Options) -> tuple[Preset, Model | Path]:
    preset = PRESETS.get(options.model)
    if preset and preset.model:
        return preset, preset.model
    if "/" not in options.model and not Path(options.model).exists():
        names = ", ".join(name for name, preset in PRESETS.items() if preset.model)
        raise BadInput(f"there is no model '{options.model}'; give a preset ({names}), a folder or a Hugging Face id")
    return PRESETS["continue"], resolve_model(options.model)


def _corpus(layout: Layout, data: str | None, tokenizer: str) -> Corpus:
    if data and is_prepared(Path(data)):
        return open_prepared(Path(data))
    out = layout.folder / "corpus"
    if data:
        tokenise([Path(data)], out, tokenizer)
    else:
        prepare(builtin_text(), out, resolve_tokenizer(tokenizer))
    return open_prepared(out)


def _timing(settings: Settings, parameters: int, miners: int, validators: int) -> Timing:
    step_tokens = settings.work.max_size * settings.work.rows * settings.work.sequence_length + MUON_TOKENS
    crowding = max(1, (miners + validators) / (os.cpu_count() or 1))
    job = 10 + 6 * parameters * step_tokens * settings.work.steps * crowding / SLOW_CORE_OPERATIONS
    return Timing(
        job_seconds=job,
        grace_seconds=job / 2,
        opening_seconds=job,
        audit_seconds=2 * job,
        turn_seconds=job / 4,
        idle_seconds=0.1,
        poll_seconds=max(0.1, 0.03 * crowding * validators**0.5),  # or looking would crowd out the work
    )


def plan_run(layout: Layout, options: Options) -> "Launch":
    changes, (preset, model) = parse_changes(options.changes), _model(options)
    corpus = _corpus(layout, options.data, str(model) if isinstance(model, Path) else preset.tokenizer)
    miners = honest_miners(options) + options.newcomers + len(options.cheat)
    work = dict(SMALL_WORK)
    if options.model == "nano":  # the same tokens, and so about the same time, however many share them
        work = {"rounds": max(LEAST_ROUNDS, NANO_TOKENS // (honest_miners(options) * preset.settings.work.tokens(1)))}
    work |= {"starting_miners": miners} | ({"rounds": options.rounds} if options.rounds else {})
    small = {"name": f"devnet {preset.settings.name}", "work": work, "terms": {"window_rounds": 2}}
    settings = preset.settings.changed(small | {"pay": {"newcomer_work_bits": 10}}, "the devnet")
    shape_changes = changes.pop("model", {})
    settings = settings.changed(changes, "--set")
    check_corpus_size(settings.work, corpus.manifest.training_tokens, corpus.manifest.held_out_tokens)

    from gradmint_cli.launch import plan_launch

    if isinstance(model, Model):
        model = model.changed(shape_changes, "--set model")
    elif shape_changes:
        raise BadInput("--set can't change a checkpoint's shape")
    launch = plan_launch(settings, model, corpus)
    timing = _timing(settings, sum(weight.numel() for weight in launch.weights), miners, options.validators)
    # One job's pay makes a bond, so that a newcomer's first pay fills it.
    one_job = Decimal(settings.pay.for_tokens(settings.work.tokens(1))) / TOKEN
    spec = launch.spec.changed({"timing": timing.model_dump(), "pay": {"minimum_bond": one_job}}, "the devnet")
    return type(launch)(spec.changed(changes, "--set"), corpus, launch.weights)
