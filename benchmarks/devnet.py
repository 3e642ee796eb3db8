"""The devnet as a new user meets it: time, memory, traffic, and its model scored by transformers beside a trigram.

    python benchmarks/devnet.py TEXT [devnet options]

It trains on the first nine tenths of TEXT with empty compile caches, and scores on the last tenth.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

GRADMINT = [sys.executable, "-c", "from gradmint_cli.main import main; main()"]


def trigram_loss(training: bytes, held_out: bytes) -> float:
    """Nats a character, with Witten-Bell interpolation down to a uniform guess."""
    counts = [Counter(training[at - n : at + 1] for at in range(n, len(training))) for n in range(3)]
    seen, kinds = [Counter[bytes]() for _ in counts], [Counter[bytes]() for _ in counts]
    for n, grams in enumerate(counts):
        for gram, count in grams.items():
            seen[n][gram[:-1]] += count
            kinds[n][gram[:-1]] += 1
    total = 0.0
    for at in range(2, len(held_out)):
        chance = 1 / 256
        for n in range(3):
            if (before := held_out[at - n : at]) in seen[n]:
                chance = (counts[n][held_out[at - n : at + 1]] + kinds[n][before] * chance) / (
                    seen[n][before] + kinds[n][before]
                )
        total -= math.log(chance)
    return total / (len(held_out) - 2)


def exported_loss(folder: Path, text: str) -> float:
    """Nats a token, in windows that don't overlap."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    length = model.config.max_position_embeddings
    rows = torch.tensor(tokenizer(text)["input_ids"]).unfold(0, length + 1, length)
    with torch.no_grad():
        losses = [
            torch.nn.functional.cross_entropy(
                model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten(), reduction="sum"
            )
            for batch in rows.split(max(1, 4096 // length))
        ]
    return float(sum(losses)) / rows[:, 1:].numel()


def run(folder: Path, options: list[str]) -> tuple[dict, dict[str, float]]:
    caches = {name: str(folder / name) for name in ("GRADMINT_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")}
    command = [
        *GRADMINT,
        "devnet",
        "--dir",
        str(folder / "net"),
        "--data",
        str(folder / "text.txt"),
        *options,
        "--json",
    ]
    began, figures = time.monotonic(), {"peak GB, summed RSS": 0.0}
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | caches)

    def watch_memory() -> None:
        while process.poll() is None:
            with suppress(psutil.Error):
                total = sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
                figures["peak GB, summed RSS"] = max(figures["peak GB, summed RSS"], total / 1e9)
            time.sleep(0.5)

    threading.Thread(target=watch_memory, daemon=True).start()
    for line in process.stderr:
        print(line, end="", file=sys.stderr)
        if " round 1 " in line:
            figures.setdefault("seconds to the first round", time.monotonic() - began)
    result = json.loads(process.stdout.read())
    process.wait()
    return result, figures | {"seconds in all": time.monotonic() - began}


def main() -> None:
    text = Path(sys.argv[1]).read_text()
    training, held_out = text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "text.txt").write_text(training)
        result, figures = run(folder, sys.argv[2:])
        subprocess.run([*GRADMINT, "export", folder / "net", "--out", folder / "model"], check=True, stdout=sys.stderr)
        figures["exported model, nats a token"] = exported_loss(folder / "model", held_out)
    figures["trigram, nats a character"] = trigram_loss(training.encode(), held_out.encode())
    figures["training tokens"] = sum(each["training_tokens"] for each in result["rounds"])
    honest = [miner for miner in result["miners"] if not miner["cheat"]]
    for name in ("updates", "openings", "downloaded"):
        bits = 8 * sum(miner["bytes"][name] for miner in honest) / sum(miner["jobs"] for miner in honest)
        figures[f"{name}, bits a parameter a round"] = bits / result["parameters"]
    for name, value in figures.items():
        print(f"{name:40} {value:,.3f}")


if __name__ == "__main__":
    main()
