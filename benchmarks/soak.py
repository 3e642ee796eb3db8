"""A long run of four validators, with mixed backends, kills and pauses: is anyone slashed, and does anything grow?

    python benchmarks/soak.py [ROUNDS]

Two miners run on other instruction sets than the validators. Every few rounds a process is killed or paused, which
makes its messages late. One validator and one miner are spared, so that their memory can be followed.
"""

import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from gradmint_cli.options import Route
from gradmint_cli.source import open_source
from gradmint_network.blobs import BlobStore
from gradmint_validator.archive import BEGINNINGS
from support.devnet import GRADMINT, running_devnet

BACKENDS = [
    {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"},
    {"ATEN_CPU_CAPABILITY": "default"},
]
CHANGES = {
    "timing.job_seconds": 2,
    "timing.grace_seconds": 1,
    "timing.opening_seconds": 2,
    "timing.audit_seconds": 4,
    "timing.turn_seconds": 1,
    "terms.replay_floor_ppm": 50_000,
    "pay.recheck_ppm": 200_000,
}
VICTIMS = ["miner-1", "miner-2", "validator-1", "validator-2", "validator-3", "chain"]
FAULT_ROUNDS = 12


def disk(folder: Path) -> tuple[int, int]:
    """Bytes of the kinds that are pruned by age, and of the permanent record."""
    store, sizes = BlobStore(folder), Counter[bool]()
    pruned = tuple(beginning for kind, beginning in BEGINNINGS.items() if kind != "update")
    for entry in store.entries():
        sizes[b"".join(store.chunks(entry.hash, 0, 16)).startswith(pruned)] += entry.size
    return sizes[True], sizes[False]


def main() -> None:
    rounds, rng, faults = int(sys.argv[1]) if sys.argv[1:] else 300, random.Random(0), Counter[str]()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        arguments = "--validators", 4, "--miners", 3, "--rounds", rounds, "--keep"
        devnet = stack.enter_context(running_devnet(folder, *arguments, changes=CHANGES))
        for index, backend in enumerate(BACKENDS):
            command = [*GRADMINT, "node", "run", devnet.public["invite"], "--dir", folder / f"other{index}"]
            stack.callback(subprocess.Popen(command, env=os.environ | backend, stderr=subprocess.DEVNULL).kill)
        print("round  validator MB  miner MB  pruned kinds MB  permanent MB", flush=True)
        shown, fault_at = 0, FAULT_ROUNDS
        while not (folder / "result.json").read_text() and devnet.process.poll() is None:
            time.sleep(0.5)
            settled = max(map(int, re.findall(r" round (\d+) +held-out", devnet.progress)), default=0)
            if settled >= shown + max(1, rounds // 6):
                shown = settled
                memory = [psutil.Process(devnet.pids[name]).memory_info().rss for name in ("validator-0", "miner-0")]
                sizes = (*memory, *disk(folder / "validators" / "0" / "blobs"))
                print(f"{settled:5}", *(f"{size / 1e6:13.1f}" for size in sizes), flush=True)
            if fault_at <= settled < rounds:
                time.sleep(rng.random())
                victim, kind = rng.choice(VICTIMS), rng.choice(["kills", "pauses"])
                with suppress(ProcessLookupError):
                    devnet.signal(victim, signal.SIGKILL if kind == "kills" else signal.SIGSTOP)
                    faults[kind] += 1
                    if kind == "pauses":
                        time.sleep(4 * rng.random())
                        devnet.signal(victim, signal.SIGCONT)
                fault_at = settled + FAULT_ROUNDS
        result = devnet.finish().result
        with open_source(str(folder), Route()) as view:
            verdicts = [v for round in range(view.state().round) for v in view.all_verdicts(view.summary_of(round))]
        crashes = devnet.progress.count("failed; starting")
    jobs, miners = sum(v.tokens > 0 for v in verdicts), {v.miner for v in verdicts}
    print(f"{jobs} audited jobs of {len(miners)} miners; {dict(faults)}")
    print("verdicts:", dict(Counter(str(verdict.outcome) for verdict in verdicts)), "crashes:", crashes)
    print("validators slashed:", sum(each["slashed"] != "0" for each in result["validators"]))


if __name__ == "__main__":
    main()
