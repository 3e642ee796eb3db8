"""A copy of a finished devnet, and what damage or a dishonest quorum could do to it."""

import shutil
from contextlib import closing, contextmanager

from gradmint_cli.devnet.chain_rpc import EmbeddedChain
from gradmint_cli.devnet.layout import Layout
from gradmint_contracts import Chain, Network
from gradmint_network.blobs import BlobStore
from gradmint_network.keys import service_wallet
from gradmint_protocol.book import Summary, first_book
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.messages import Seal
from gradmint_protocol.reports import Proposal
from gradmint_protocol.settlement import settle
from gradmint_protocol.spec import Spec
from gradmint_protocol.tally import SealedRound


class History:
    def __init__(self, devnet, folder):
        self.folder = shutil.copytree(devnet.folder, folder, ignore=shutil.ignore_patterns("logs", "miners", "ledger"))
        self.layout = Layout(folder)
        self.plan = self.layout.read_plan()
        self.validators = [self.layout.validator(index) for index in range(len(self.plan.validators))]
        self.honest = next(miner.wallet for miner in self.plan.miners if not miner.cheat)
        self.cheat = next(miner.wallet for miner in self.plan.miners if miner.cheat)
        with self.chain() as (_, run):
            self.state = run.state()
            self.records = [run.round(round) for round in range(self.state.round)]
        self.spec = Spec.load(self.fetch, self.state.spec)
        self.summaries = [Summary.load(self.fetch, record.summary) for record in self.records]

    @contextmanager
    def chain(self):
        with closing(EmbeddedChain(self.layout.chain)) as evm:
            run = self.plan.invite.run
            yield evm, Network.of(Chain(evm.post), run).run(run.number)

    def copies(self, address):
        return list(self.folder.glob(f"validators/*/blobs/*/*/{address.hex()}"))

    def fetch(self, address, limit_bytes=None):
        return self.copies(address)[0].read_bytes()

    def store(self, blob):
        return BlobStore(self.validators[0] / "blobs").put(blob)

    def change(self, address):
        data = self.fetch(address)
        for path in self.copies(address):
            path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))

    def delete(self, *addresses):
        for address in addresses:
            for path in self.copies(address):
                path.unlink()

    def seal(self, round):
        seal = self.summaries[round].seal
        return None if seal == ZERO_HASH else Seal.load(self.fetch, seal)

    def proposal(self, round):
        return Proposal.load(self.fetch, self.summaries[round].proposal)

    def job(self, round, wallet):
        return next(each for each in self.seal(round).commitments if each.job.seat.wallet == wallet)

    def settled(self, round, proposal=None):
        book = (
            self.settled(round - 1).book
            if round
            else first_book(self.plan.invite.run, self.spec, self.state.created_block)
        )
        previous = self.summaries[round].previous
        return settle(self.spec, SealedRound(book, self.seal(round)), proposal or self.proposal(round), previous)

    def end_after(self, round):
        """Takes the chain back to just after a round's settlement."""
        for blob in self.settled(round).blobs:
            self.store(blob)
        with self.chain() as (evm, _):
            evm.rewind(self.records[round].block)

    def reseal(self, round, commitments):
        """The run then ends with this seal."""
        seal = self.store(Seal(run=self.plan.invite.run, round=round, commitments=commitments).encode())
        self.end_after(round - 1)
        with self.chain() as (_, run):
            quorum = list(map(service_wallet, self.validators))
            run.seal(quorum[0], round, seal, [run.sign_seal(account, round, seal) for account in quorum])

    def resettle(self, round, proposal=None, summary=None, **changes):
        """The run then ends with this settlement, which every validator signs."""
        settled = self.settled(round, proposal)
        for blob in settled.blobs:
            self.store(blob)
        settlement = settled.settlement.but(summary=self.store((summary or settled.summary).encode()), **changes)
        with self.chain() as (evm, run):
            evm.rewind(self.records[round].block - 1)
            quorum, seal = list(map(service_wallet, self.validators)), self.records[round].seal
            run.settle(quorum[0], settlement, [run.sign_settlement(account, seal, settlement) for account in quorum])
