"""A run's latest model, checked against the chain, and what can be done with it."""

from pathlib import Path

import torch
from torch import Tensor

from gradmint_engine.checkpoint import save_checkpoint
from gradmint_network.run_view import RunView
from gradmint_protocol.book import Summary
from gradmint_training.public_model import catch_up
from gradmint_training.task import Workshop, make_engine

TEMPERATURE = 0.7


def latest_model(view: RunView, device: str = "cpu") -> tuple[Workshop, list[Tensor], Summary | None]:
    workshop, state = Workshop(view.spec, view.fetch, make_engine(view.spec, device, compile="never")), view.state()
    summary = view.summary(state.summary) if state.summary else None
    if summary:
        catch_up(workshop, summary)
    return workshop, workshop.weights(summary.model if summary else view.spec.first_model), summary


def export_model(workshop: Workshop, weights: list[Tensor], out: Path) -> None:
    tokenizer, length = workshop.corpus.tokenizer(), workshop.spec.work.sequence_length
    save_checkpoint(out, workshop.config, weights, length, tokenizer.start_of_text, tokenizer.end_of_text)
    tokenizer.save(out)


def sample_text(workshop: Workshop, weights: list[Tensor], tokens: int) -> str:
    """The model's continuation of a few held-out tokens."""
    engine, length, known = workshop.engine, workshop.spec.work.sequence_length, workshop.corpus.manifest.vocabulary
    view, generator = [engine.view(weight) for weight in weights], torch.Generator().manual_seed(0)
    text = torch.from_numpy(workshop.corpus.held_out(0, min(16, length)))
    for _ in range(tokens):
        chances = (engine.logits(view, text[-length:]).cpu()[:known] / TEMPERATURE).softmax(0)
        text = torch.cat([text, chances.multinomial(1, generator=generator)])
    return workshop.corpus.tokenizer().decode(text[-tokens:].tolist())
