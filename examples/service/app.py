"""A web service with a board inside: it releases a recipe once a local check and a lab have both passed it."""

import dataclasses
import hmac
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from blackboard import Agent, Board, CaseStatus, Finding, Policy, RefusedError, UsageError, Work


def has_amounts(work: Work) -> Finding:
    lines = work.files["recipe.txt"].decode().splitlines()
    if vague := [line for line in lines if not line[:1].isdigit()]:
        return Finding("fail", f"no amount in: {vague[0]}")
    return Finding("pass" if lines else "fail", f"{len(lines)} ingredients, each with an amount")


board = Board(
    [
        Agent("amounts", has_amounts, role="verifier", tier="static", version="1"),
        Agent("lab", "external", role="verifier", tier="test", needs=["amounts"]),
    ],
    Policy(require=["amounts", "lab"], deadline="3d"),
    path=os.environ.get("BOARD_FOLDER", "."),
)
LAB_TOKEN = os.environ["LAB_TOKEN"]


class Batch(msgspec.Struct):
    name: str
    recipe: str
    priority: int = 0


class Assay(msgspec.Struct):
    claim: str
    passed: bool
    report: str


async def submit(request: Request) -> Response:
    batch = msgspec.json.decode(await request.body(), type=Batch)
    case = await board.submit(
        f"Release {batch.name}",
        candidate={"recipe.txt": batch.recipe},
        key=request.headers.get("Idempotency-Key"),
        priority=batch.priority,
        once=True,
    )
    return JSONResponse({"case": case}, 202)


async def show(request: Request) -> Response:
    return described(await board.get(request.path_params["case"]))


async def progress(request: Request) -> Response:
    """Server-sent events. A browser that reconnects says which one it saw last."""
    # An unknown case fails here, before the stream begins.
    case = (await board.get(request.path_params["case"])).case
    seen = request.headers.get("Last-Event-ID", "")

    async def lines() -> AsyncIterator[str]:
        async for event in board.events(case, start=int(seen) + 1 if seen.isdecimal() else 0):
            data = json.dumps(dataclasses.asdict(event), default=str)
            yield f"id: {event.position}\nevent: {event.kind}\ndata: {data}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


async def answer(request: Request) -> Response:
    # This handler signs with the lab's key, so it must know that the lab is calling.
    if not hmac.compare_digest(
        request.headers.get("Authorization", "").encode(), f"Bearer {LAB_TOKEN}".encode()
    ):
        raise HTTPException(401)
    assay = msgspec.json.decode(await request.body(), type=Assay)
    finding = Finding("pass" if assay.passed else "fail", assay.report)
    return described(await board.answer(request.path_params["case"], "lab", finding, claim=assay.claim))


async def cancel(request: Request) -> Response:
    result = await board.cancel(request.path_params["case"])
    return described(await board.get(result.case))


def described(status: CaseStatus) -> Response:
    result = status.result
    return JSONResponse(
        {
            "case": status.case,
            "outcome": None if result is None else result.outcome,
            "reason": None if result is None else result.reason,
            "waiting": [dataclasses.asdict(who) for who in status.waiting],
        }
    )


def refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RefusedError):
        return JSONResponse(
            {"error": error.detail, "reason": error.reason}, 404 if error.reason == "unknown-case" else 409
        )
    return JSONResponse({"error": str(error)}, 400)


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    async with board:
        before = None
        while page := await board.cases(open=True, before=before):
            for row in page:  # what the last run left unfinished
                await board.submit(case=row.case)
            before = page[-1].position
        yield


app = Starlette(
    routes=[
        Route("/batches", submit, methods=["POST"]),
        Route("/batches/{case}", show),
        Route("/batches/{case}", cancel, methods=["DELETE"]),
        Route("/batches/{case}/events", progress),
        Route("/batches/{case}/assay", answer, methods=["POST"]),
    ],
    exception_handlers=dict.fromkeys([RefusedError, UsageError, msgspec.DecodeError], refuse),
    lifespan=lifespan,
)
