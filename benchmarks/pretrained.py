"""A pretrained model's loss and gradient in exact arithmetic, beside float32 `transformers` on the same text.

    python benchmarks/pretrained.py TEXT_FILE [--model HuggingFaceTB/SmolLM2-135M] [--length 512] [--rows 4]

Rows are spread evenly through the file. Exit status 1 if the loss is over 0.5% off or the median cosine under 0.99.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from gradmint_engine.checkpoint import load_checkpoint
from gradmint_engine.config import OptimiserConfig
from gradmint_engine.engine import Engine
from gradmint_engine.weights import to_llama

LOSS_TARGET, COSINE_TARGET = 0.005, 0.99


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    folder, length = Path(options.model), options.length
    if not folder.is_dir():
        folder = Path(snapshot_download(options.model, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
    text, tokenizer = options.text.read_text(encoding="utf-8"), AutoTokenizer.from_pretrained(folder)
    starts = (len(text) * row // options.rows for row in range(options.rows))
    rows = [tokenizer(text[start : start + 16 * length]).input_ids[: length + 1] for start in starts]
    if len(rows[-1]) <= length:
        parser.error("the text is too short for so many rows of that length")
    batches = torch.tensor(rows)[:, None]

    config, weights = load_checkpoint(folder)
    engine = Engine(config, OptimiserConfig(), length, options.device, "never")
    exact = engine.gradient([engine.view(weight) for weight in weights], batches, 1, 0)
    found = to_llama(config, exact.tensors)
    model, true_loss = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), 0.0
    for batch in batches:
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits[0], batch[0, 1:]) / len(batches)
        loss.backward()
        true_loss += loss.item()
    cosines = {
        name: float(torch.cosine_similarity(found[name].flatten().double(), tensor.grad.flatten().double(), 0))
        for name, tensor in model.named_parameters()
    }
    excess, median = exact.loss / true_loss - 1, statistics.median(cosines.values())
    worst = dict(sorted(cosines.items(), key=lambda item: item[1])[:3])
    print(json.dumps({"exact": exact.loss, "float32": true_loss, "excess": excess, "median": median, "worst": worst}))
    sys.exit(0 if abs(excess) <= LOSS_TARGET and median >= COSINE_TARGET else 1)


if __name__ == "__main__":
    main()
