"""One settlement's CPU time, with every signature checked afresh and a stint's worth of history behind it.

python benchmarks/settle.py [MINERS...]
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gradmint_protocol.messages import delegation_holds
from gradmint_protocol.settlement import settle
from gradmint_protocol.tally import SealedRound
from support.rules import Game, make_spec

TARGET_SECONDS = 8
# Every stint ends in the same round, so that all are drawn for and begun again at once, and later all vest at once.
HARDEST = {3: "draws and enrols everyone", 7: "vests everyone"}


def measure(miners: int) -> float:
    game = Game(make_spec(max_miners=miners, pay={"newcomer_work_bits": 0}))
    for _ in range(miners):
        game.miner(bond=10_000)
    slowest = 0.0
    for round in range(max(HARDEST) + 1):
        draft = game.draft()
        if round in HARDEST:
            delegation_holds.cache_clear()
            began = time.process_time()
            settled = settle(game.spec, SealedRound(game.book, draft.seal), draft.proposal, game.spec.hash())
            seconds, megabytes = time.process_time() - began, sum(map(len, settled.blobs)) / 1e6
            stints = len(game.book.stints)
            print(f"{miners:>7,} miners {stints:>7,} stints {seconds:6.2f} s {megabytes:5.1f} MB  {HARDEST[round]}")
            slowest = max(slowest, seconds)
        game.settle(draft)
        del game.rounds[:-1]
        game.blobs.clear()
    return slowest


if __name__ == "__main__":
    if max(measure(int(miners)) for miners in sys.argv[1:] or (1_000, 10_000)) > TARGET_SECONDS:
        sys.exit(f"slower than {TARGET_SECONDS} s")
