"""A validator's HTTP interface, for miners, other validators, workers and operators."""

from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from gradmint_contracts.signing import Relayed
from gradmint_network.api import (
    Intake,
    KnownReports,
    MinerVerdicts,
    Motion,
    OpeningRequest,
    Reports,
    Submission,
    Vote,
    run_path,
)
from gradmint_network.blob_routes import blob_routes
from gradmint_network.server import make_app
from gradmint_network.status import Status
from gradmint_protocol.chain import PayProof
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import Hash
from gradmint_protocol.messages import Opening, SeatProof, Ticket
from gradmint_validator.dispatch import Wanted, Word
from gradmint_validator.metrics import exposition
from gradmint_validator.service import Duty, Service
from gradmint_validator.worker import WORKER_PATH

Hex = Annotated[str, Path(pattern="^[0-9a-f]{64}$")]
Wallet = Annotated[str, Path(pattern="^0x[0-9a-f]{40}$")]
Round = Annotated[int, Path(ge=0, lt=2**63)]
Found = TypeVar("Found")
RESULT_BYTES = 8 << 20


def _found(value: Found | None, what: str) -> Found:
    if value is None:
        raise HTTPException(404, f"there is no such {what}")
    return value


def _run_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix=run_path("{run}"))

    async def duty_of(run: int) -> Duty:
        if run not in service.duties:  # not 404, which would mean that a miner has no seat or no pay
            raise Unreachable(f"this validator doesn't serve run {run}, or is still starting")
        return service.duties[run]

    Served = Annotated[Duty, Depends(duty_of)]

    @router.post("/tickets")
    def take_ticket(duty: Served, ticket: Ticket) -> Intake:
        duty.keeper.desk_for(ticket.round).take_ticket(ticket)
        return Intake()

    @router.post("/commitments")
    def take_commitment(duty: Served, submission: Submission) -> Intake:
        return duty.keeper.desk_for(submission.commitment.job.round).take_submission(submission)

    @router.get("/rounds/{round}/requests/{miner}")
    async def opening_request(duty: Served, round: Round, miner: Hex) -> OpeningRequest:
        desk = duty.keeper.desk
        return _found(desk.request(bytes.fromhex(miner)) if desk and desk.book.round == round else None, "request")

    @router.post("/openings")
    def take_opening(duty: Served, opening: Opening) -> Intake:
        return _found(duty.keeper.desk, "round").take_opening(opening)

    @router.get("/rounds/{round}/seats/{miner}")
    def seat(duty: Served, round: Round, miner: Hex) -> SeatProof:
        return _found(duty.proofs.seat(round, bytes.fromhex(miner)), "seat")

    @router.get("/rounds/{round}/verdicts/{miner}")
    def verdicts(duty: Served, round: Round, miner: Hex) -> MinerVerdicts:
        return duty.proofs.verdicts(round, bytes.fromhex(miner))

    @router.get("/rounds/{round}/pay/{wallet}")
    def pay(duty: Served, round: Round, wallet: Wallet) -> PayProof:
        return _found(duty.proofs.pay(round, wallet), "pay")

    @router.post("/relay")
    def relay(duty: Served, relayed: Relayed) -> Intake:
        duty.relay.send(relayed)
        return Intake()

    @router.post("/motions")
    def vote(duty: Served, motion: Motion) -> Vote:
        return duty.keeper.vote(motion)

    @router.get("/drafts/{name}", response_class=Response)
    async def draft(duty: Served, name: Hex) -> Response:
        return Response(
            _found(duty.keeper.drafts.get(Hash(bytes.fromhex(name))), "draft"), media_type="application/json"
        )

    @router.post("/reports")
    async def reports(duty: Served, known: KnownReports) -> Reports:
        auditor = duty.keeper.auditor
        return (
            auditor.board.newer_than(known) if auditor and auditor.report.round == known.round else Reports(reports=())
        )

    return router


def validator_app(service: Service) -> FastAPI:
    app = make_app("Gradmint validator", {WORKER_PATH: RESULT_BYTES})
    app.include_router(_run_routes(service))
    app.include_router(blob_routes(service.store, service.expects, service.folder / "partial"))

    @app.get("/v1/evidence/{name}", response_class=StreamingResponse)
    def evidence(name: Hex) -> StreamingResponse:
        file = _found(service.proven.file(Hash(bytes.fromhex(name)), service.read_blob), "evidence")
        return StreamingResponse(file, media_type="application/x-tar")

    @app.post(WORKER_PATH)
    async def hear_worker(word: Word) -> Wanted:
        return service.dispatcher.hear(word)

    @app.get("/v1/status")
    def status() -> Status:
        return service.status()

    @app.get("/health", response_class=PlainTextResponse)
    async def health() -> str:
        if fault := service.fault():
            raise Unreachable(fault)
        return "ok"

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> bytes:
        return exposition(service.status())

    return app
