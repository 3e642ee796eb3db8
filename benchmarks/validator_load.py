"""One validator takes in, seals and settles a round of many miners, over HTTP and on the embedded chain.

    python benchmarks/validator_load.py [--upload] [MINERS...]

Updates are 2 kB and travel inside the commitment's request, or with --upload on their own, as a large one does.
Audits are left aside: the validator passes each job unchecked, and the miners are newcomers, so nothing is merged.
The miners are one other process on the same cores, which signs everything before the clock starts.
"""

import multiprocessing
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from gradmint_cli.devnet.layout import Layout
from gradmint_network.api import Submission
from gradmint_network.run_view import RunView
from gradmint_network.server import serving
from gradmint_network.transport import Transport
from gradmint_protocol.draws import spot_draw
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.messages import Opening
from gradmint_protocol.reports import Pass
from gradmint_validator.api import validator_app
from gradmint_validator.auditor import Auditor
from gradmint_validator.keeper import Keeper
from gradmint_validator.service import Service, Setup
from support.by_hand import Hand, deployed
from support.devnet import TINY
from support.ports import wait_until

CONNECTIONS = 8


class Unchecking(Auditor):
    def check(self, miner, drawn_by, link, asked_at):
        sealed = self.board.sealed
        opening = Opening(
            commitment=sealed.commitment_hashes[miner], draw=spot_draw(link, sealed.seal, miner), contents=link
        )
        return Pass(miner=miner, drawn_by=drawn_by, link=link, opening=opening, proof=link)


class UncheckingService(Service):
    keeper_kind = type("UncheckingKeeper", (Keeper,), {"auditor_kind": Unchecking})


def miners(invite, count, upload, times) -> None:
    view = RunView(Transport(allow_private=True), invite)
    (peer,) = view.peers()
    hands = {hand.miner: hand for hand in (Hand(invite.run) for _ in range(count))}

    def insist(call, *arguments):
        while True:
            try:
                return call(*arguments)
            except Unreachable:  # over the rate limit
                time.sleep(0.05)

    def prepared(seat):
        commitment, (trace, update) = hands[seat.miner].commit(book.job(seat))
        enclosed = [trace] if upload else [trace, update]
        return Submission.of(commitment, enclosed, hands[seat.miner].ticket(1)), update

    def commit(work):
        submission, update = work
        if not insist(peer.submit, submission).receipt:
            insist(peer.upload, update)
            assert insist(peer.submit, Submission(commitment=submission.commitment)).receipt

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(lambda hand: insist(peer.send_ticket, hand.ticket(0)), hands.values()))
        wait_until(lambda: view.state().round == 1, "the roster", 600)
        book = view.book(view.state())
        work = [prepared(seat) for seat in book.roster]
        began = time.monotonic()
        list(pool.map(commit, work))
    taken = time.monotonic()
    wait_until(lambda: view.state().seal or view.state().round > 1, "the seal", 600)
    sealed = time.monotonic()
    wait_until(lambda: view.state().round > 1, "the settlement", 600)
    times.put((taken - began, sealed - taken, time.monotonic() - sealed))
    assert sum(verdict.tokens > 0 for verdict in view.all_verdicts(view.summary_of(1))) == count


def measure(folder: Path, count: int, upload: bool, times) -> None:
    changes = TINY | dict.fromkeys(("work.max_miners", "work.starting_miners", "pay.newcomer_seats"), count)
    changes |= {"pay.newcomer_work_bits": 0, "timing.job_seconds": 600, "timing.poll_seconds": 0.5}
    changes["work.rounds"] = 10 * count  # the devnet funds a run by its length
    with deployed(folder, changes) as plan:
        setup = Setup((plan.invite,), Layout(folder).validator(0))
        service = UncheckingService(setup, Transport(allow_private=True), threading.Event())
        threading.Thread(target=service.run, daemon=True).start()
        with serving(validator_app(service), port=plan.validators[0].port):
            client = multiprocessing.get_context("spawn").Process(
                target=miners, args=(plan.invite, count, upload, times)
            )
            client.start()
            client.join()
        os._exit(client.exitcode)


def main() -> None:
    context = multiprocessing.get_context("spawn")
    upload, counts = "--upload" in sys.argv, [word for word in sys.argv[1:] if word != "--upload"]
    print("miners  take in    seal  settle  seconds in all")
    for count in map(int, counts or (1000, 10_000)):
        with tempfile.TemporaryDirectory() as folder:
            validator = context.Process(target=measure, args=(Path(folder), count, upload, times := context.Queue()))
            validator.start()
            validator.join()
        assert validator.exitcode == 0
        seconds = times.get()
        print(f"{count:6}", *(f"{each:7.1f}" for each in (*seconds, sum(seconds))), flush=True)


if __name__ == "__main__":
    main()
