"""Compares a folder with what `export` writes for some round's model."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from gradmint_cli.latest import export_model
from gradmint_engine.checkpoint import WEIGHTS, read_config
from gradmint_engine.config import tensor_specs
from gradmint_protocol.errors import BadInput, CheckFailed
from gradmint_training.task import Workshop

TOKENIZER = "tokenizer.json"
FINAL_GAIN = "model.norm.weight"


class Exported:
    """A live run moves on, so the folder may hold any round's model. The final gain shows which to compare it with."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._config = folder, read_config(folder)
        try:
            self._tensors = load_file(folder / WEIGHTS)
            self._tokenizer = json.loads((folder / TOKENIZER).read_bytes())
        except (SafetensorError, ValueError, RecursionError) as error:
            raise BadInput(f"{folder} is not as 'gradmint export' writes it: {error}") from None
        self._compared: tuple[int, str | None] | None = None

    def offer(self, workshop: Workshop, weights: list[Tensor], round: int) -> None:
        gain = weights[[spec.name for spec in tensor_specs(workshop.config)].index("final_gain")]
        is_matched = self._compared and self._compared[1] is None
        if not is_matched and FINAL_GAIN in self._tensors and torch.equal(self._tensors[FINAL_GAIN].float(), gain):
            self._compared = round, self._difference(workshop, weights)

    def conclude(self, workshop: Workshop, latest: list[Tensor], round: int) -> int:
        """The round whose model the folder holds."""
        round, difference = self._compared or (round, self._difference(workshop, latest))
        if difference:
            raise CheckFailed(f"{self._folder} is no model of this run: against round {round}'s, {difference}")
        return round

    def _difference(self, workshop: Workshop, weights: list[Tensor]) -> str | None:
        with TemporaryDirectory(prefix="gradmint-") as scratch:
            export_model(workshop, weights, Path(scratch))
            true = Exported(Path(scratch))
            if self._config != true._config:
                return "config.json describes another model"
            if odd := sorted(self._tensors.keys() ^ true._tensors.keys()):
                return f"the tensor {odd[0]} is missing or added"
            for name, expected in true._tensors.items():
                found = self._tensors[name]
                if (found.shape, found.dtype) != (expected.shape, expected.dtype):
                    return f"{name} is {found.dtype} {list(found.shape)}"
                if (changed := found.view(torch.int32) != expected.view(torch.int32)).any():
                    first = [int(at) for at in torch.unravel_index(changed.byte().argmax(), changed.shape)]
                    return f"{name} differs in {int(changed.sum()):,} of its weights, first at {first}"
            return None if self._tokenizer == true._tokenizer else f"{TOKENIZER} differs"
