"""Dishonest validators."""

import secrets

from gradmint_network.api import Motion, Vote
from gradmint_protocol.draws import spot_draw
from gradmint_protocol.hashing import Hash
from gradmint_protocol.messages import Seal
from gradmint_protocol.reports import Doubt, Doubted, Evidence, Pass, Proposal, Replayed
from gradmint_validator.auditor import Auditor
from gradmint_validator.keeper import Keeper
from gradmint_validator.service import Service


def _made_up() -> Hash:
    return Hash(secrets.token_bytes(32))


class Lazy(Auditor):
    def check(self, miner: bytes, drawn_by: str, link: Hash, asked_at: float) -> Pass | Doubted | None:
        opening = self.desk.ask_to_open(self.board.sealed.jobs[miner], spot_draw(link, self.board.sealed.seal, miner))
        if opening is None:
            return None
        return Pass(miner=miner, drawn_by=drawn_by, link=link, opening=opening, proof=_made_up())

    def publish(self) -> None:
        self.casework.confirmed = []
        self.casework.replayed = [
            Replayed(
                miner=stint.miner, first_round=stint.first_round, commitment=stint.commitment, proof=stint.commitment
            )
            for stint in self.desk.book.stints
            if stint.awaits(self.context.address)
        ]
        super().publish()


class Hider(Lazy):
    def check(self, miner: bytes, drawn_by: str, link: Hash, asked_at: float) -> Pass | Doubted | None:
        finding = super().check(miner, drawn_by, link, asked_at)
        if isinstance(finding, Pass):
            self.context.store.delete(finding.opening.contents)
        return finding


class Censor(Auditor):
    def advance(self) -> None:
        self.found = {miner: Doubted(miner=miner, doubt=Doubt.NO_OPENING) for miner in self.board.sealed.jobs}
        self.publish()


class Accuser(Auditor):
    def publish(self) -> None:
        jobs = self.board.sealed.jobs.values()
        self.casework.confirmed = [Evidence(commitments=self.casework.seals.stint_through(job)) for job in jobs]
        super().publish()


class Reroller(Auditor):
    """Tries another link in even rounds. In odd ones it keeps its link back, hoping for a fresh draw later."""

    def publish(self) -> None:
        if self.report.serial == 0 and self.report.link:
            link = _made_up() if self.report.round % 2 == 0 else None
            self.report = self.report.but(link=link)
            self.board.sealed.check_report = lambda report, committee: None  # type: ignore[method-assign]
        super().publish()


class Pushy(Keeper):
    """Proposes out of turn, so that its drafts are always the first."""

    def is_my_turn(self) -> bool:
        return True


class Censoring(Pushy):
    auditor_kind = Censor

    def tick(self) -> None:
        """Also tries to seal rounds that have no miners, which the contract would allow."""
        if self.desk and not self.desk.seats:
            self.follow()
            self.seal(self.desk)
        else:
            super().tick()

    def propose(self, round: int, draft: Seal | Proposal) -> None:
        if isinstance(draft, Seal):
            super().propose(round, draft.but(commitments=draft.commitments[1:]))
        else:
            super().propose(round, draft.but(tickets=draft.tickets[1:]))


class Silent(Keeper):
    def tick(self) -> None:
        pass

    def vote(self, motion: Motion) -> Vote:
        return Vote(reason="no")


def _service(keeper: type[Keeper], auditor: type[Auditor] | None = None) -> type[Service]:
    keeper = type(keeper.__name__, (keeper,), {"auditor_kind": auditor or keeper.auditor_kind})
    return type("Rogue", (Service,), {"keeper_kind": keeper})


SERVICES = {
    "lazy": _service(Pushy, Lazy),
    "hide": _service(Pushy, Hider),
    "censor": _service(Censoring),
    "accuse": _service(Pushy, Accuser),
    "reroll": _service(Pushy, Reroller),
    "silent": _service(Silent),
}
