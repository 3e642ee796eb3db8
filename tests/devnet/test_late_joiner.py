"""A node that joins a running devnet, leaves, and comes back."""

import signal
import threading
from functools import partial

from gradmint_network.run_view import RunView
from gradmint_network.transport import Transport
from gradmint_node.daemon import Setup, mine
from gradmint_node.hours import Hours
from gradmint_node.miner import Miner
from gradmint_node.rig import Hardware
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.invite import Invite
from gradmint_protocol.verdicts import Outcome
from support.devnet import running_devnet
from support.ports import wait_until

# So small that its snapshot is cheaper than five merges.
SPECK = {"model.width": 6, "model.hidden": 8, "model.head_size": 6, "model.tied": "true", "work.steps": 2}
SNAPSHOT_ROUND = 4


def mine_one_job(transport, invite, folder, signal_others, on_arrival=lambda state: None):
    """Gives the job, and the blobs that the node read for its model.

    The other miner is frozen while this one is away, so that only a few rounds are missed.
    """
    jobs, fetched, arrived, stop = [], set(), [], threading.Event()

    class Joiner(Miner):
        def __post_init__(self):
            super().__post_init__()
            fetch = self.view.fetch
            self.view.fetch = lambda address, limit: fetched.add(address) or fetch(address, limit)

        def mine_round(self, state):
            if not arrived:
                arrived.append(on_arrival(state))
            super().mine_round(state)

        def enrol(self, *arguments):
            ticket = super().enrol(*arguments)
            signal_others(signal.SIGCONT)
            return ticket

        def rest(self):
            signal_others(signal.SIGSTOP)
            super().rest()

        def commit(self, finished):
            jobs.append(finished.task.job)
            stop.set()
            return super().commit(finished)

    (give_up := threading.Timer(180, stop.set)).start()
    try:
        mine(Setup(invite, folder, Hardware("cpu"), Hours()), transport, stop, Joiner)
    finally:
        give_up.cancel()
    (job,) = jobs
    return job, fetched


def test_a_late_joiner_takes_the_cheaper_path_even_if_the_round_ends_as_it_arrives(tmp_path):
    arguments = "--miners", 1, "--rounds", 1000
    with running_devnet(tmp_path, *arguments, changes=SPECK) as devnet, Transport(allow_private=True) as transport:
        view = RunView(transport, invite := Invite.parse(devnet.public["invite"]))

        def await_round(round):
            wait_until(lambda: view.state().round >= round, f"round {round}", 180)

        def merges(first, stop):
            return {view.summary_of(round).download for round in range(first, stop)} - {ZERO_HASH}

        # The round that the node has just read from the chain is over before it can act on it.
        await_round(SNAPSHOT_ROUND)
        join = partial(mine_one_job, transport, invite, tmp_path / "late", partial(devnet.signal, "miner-0"))
        first, fetched = join(lambda state: await_round(state.round + 1))
        assert first.model in fetched and not fetched & merges(1, first.round)

        second, fetched = join()
        assert second.model not in fetched and fetched & merges(1, second.round) == merges(first.round, second.round)
        assert second.round > first.round + 1

        for job in (first, second):
            verdict = view.verdicts(view.summary_of(job.round), job.seat.miner)[0]
            assert verdict.outcome is (Outcome.MERGED if job.seat.bonded else Outcome.PASSED)
