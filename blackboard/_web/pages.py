"""The console's routes, and what their addresses may ask for."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from blackboard._board.session import FILTER_CHARS_MAX, CaseFilter, CaseRow, Session, case_prefix
from blackboard._cases.brief import Handoff, handoff_of
from blackboard._cases.case import CaseFile
from blackboard._files.blobs import checked_chunks
from blackboard._insight.stats import STANDINGS
from blackboard._records.bodies import Claim
from blackboard._records.envelope import Record
from blackboard._records.errors import (
    BlackboardError,
    ConfigError,
    RefusedError,
    UnreachableError,
    UsageError,
)
from blackboard._records.fields import ERASED, BlobRef
from blackboard._records.limits import TEXT_CHARS_MAX

from .backlog import BACKLOG_MAX, Backlog
from .case_view import CaseView
from .changes import Window, earlier_claim
from .guard import read_form
from .rendering import link, page, visible
from .source import ANSWERS, NO_ANSWER, Source, time_limit

CASES_PER_PAGE = 50
_BADGE_MAX = 50
_DOWNLOAD = "application/octet-stream"
_ESCALATED = CaseFilter(outcome="escalated")

Values = dict[str, Any]


class Form(NamedTuple):
    """What a person can do about a case from here."""

    csrf: str
    answers: Sequence[str]
    operator: str = ""
    why_not: str = ""  # no operator can sign
    chars_max: int = TEXT_CHARS_MAX


class Console:
    def __init__(self, source: Source, csrf: str) -> None:
        self._source = source
        self._csrf = csrf

    @property
    def _session(self) -> Session:
        return self._source.session

    def app(self) -> Starlette:
        routes = [
            self._page("/", "cases.html", self._cases),
            self._page("/cases/{case}", "case.html", self._case),
            self._page("/cases/{case}/inputs", "inputs.html", self._inputs),
            self._page("/cases/{case}/claims/{claim}", "diff.html", self._diff),
            self._page("/cases/{case}/evidence/{evidence}", "evidence.html", self._evidence),
            self._page("/escalations", "escalations.html", self._escalations),
            self._page("/stats", "stats.html", self._stats),
            self._page("/status", "status.html", self._status),
            Route("/cases/{case}/blobs/{sha256}", self._download),
            Route("/cases/{case}/claims/{claim}/patch", self._patch),
            Route("/cases/{case}/decision", self._decide, methods=["POST"]),
            Mount("/static", StaticFiles(packages=[("blackboard._web", "static")])),
        ]
        errors = (HTTPException, BlackboardError, ClientDisconnect)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, self._error))

    def _page(self, path: str, template: str, gather: Callable[[Request], Awaitable[Values]]) -> Route:
        async def endpoint(request: Request) -> Response:
            async with time_limit(NO_ANSWER):
                await self._source.refresh()
                values = await gather(request)
                waiting = await self._session.search(_ESCALATED, _BADGE_MAX + 1)
            badge = f"{_BADGE_MAX}+" if len(waiting) > _BADGE_MAX else len(waiting)
            response = page(template, self._frame(badge) | values)
            if request.headers.get("if-none-match") == response.headers["etag"]:
                return Response(status_code=304)
            return response

        return Route(path, endpoint)

    def _frame(self, badge: int | str = 0) -> Values:
        membership = self._source.membership
        known = {"charter": membership.charter} if membership else {}
        return {"source": self._source, "badge": badge, **known}

    async def _cases(self, request: Request) -> Values:
        asked, wanted = filters_in(request)
        rows, paging = await self._rows(request, wanted, CASES_PER_PAGE)
        return {"rows": rows, "asked": asked, "outcomes": OUTCOMES, **paging}

    async def _rows(
        self, request: Request, wanted: CaseFilter, size: int
    ) -> tuple[Sequence[CaseRow], Values]:
        before = number_in(request, "before")
        rows = await self._session.search(wanted, size + 1, before)
        return rows[:size], {"before": before, "older": rows[size - 1].position if len(rows) > size else None}

    async def _escalations(self, request: Request) -> Values:
        rows, paging = await self._rows(request, _ESCALATED, BACKLOG_MAX)
        reason, case = (request.query_params.get(name) or None for name in ("reason", "case"))
        file = (await self._session.case(case))[0] if case else None
        backlog = Backlog(rows, reason, file.id if file else None, number_in(request, "after"))
        if file is None and backlog.case:
            file, _ = await self._session.case(backlog.case)
        values = {
            "backlog": backlog,
            "reason": reason,
            "file": file,
            **paging,
            **await self._decided(request),
        }
        if file is None:
            return values
        return values | {"view": CaseView(file, on_its_page=False), **await self._brief(file)}

    async def _case(self, request: Request) -> Values:
        file, awaited = await self._session.case(request.path_params["case"])
        view, preview = CaseView(file, number_in(request, "round")), self._source.changes.preview
        return {
            "file": file,
            "view": view,
            "awaited": awaited,
            "abandoned": await self._source.is_abandoned(file, awaited),
            "changes": {
                claim.id: await preview(file, earlier_claim(file, claim), claim) for claim in view.previewed()
            },
            **await self._brief(file),
            **await self._decided(request),
        }

    async def _brief(self, file: CaseFile) -> Values:
        handoff, changes = handoff_of(file), self._source.changes
        values = {"handoff": handoff, "form": self._form(file, handoff)}
        if handoff is None:
            return values
        offered = handoff.candidate and file.records[handoff.candidate.claim]
        return values | {
            "inputs": await changes.inputs_preview(file),
            "offered": offered and await changes.preview(file, None, offered),
        }

    async def _decided(self, request: Request) -> Values:
        """What confirms a decision is read from the ledger. The address only says which case to look at."""
        if (case := request.query_params.get("decided")) is None:
            return {}
        file, awaited = await self._session.case(case)
        decisions = [record.body for record in file.records.values() if record.kind == "decision"]
        if not decisions:
            return {}
        return {"decided": (file, decisions[-1], await self._source.is_abandoned(file, awaited))}

    async def _diff(self, request: Request) -> Values:
        file, claim = await self._claim(request)
        claims, against = {each.id: each for each in file.claims()}, request.query_params.get("against")
        if against not in (None, "inputs", *claims):
            raise HTTPException(404, "The case has no such claim.")
        base = earlier_claim(file, claim) if against is None else claims.get(against)
        change = await self._source.changes.between(file, base, claim, window_in(request))
        return {"file": file, "claim": claim, "change": change}

    async def _inputs(self, request: Request) -> Values:
        file = await self._file(request)
        return {"file": file, "change": await self._source.changes.inputs(file, window_in(request))}

    async def _evidence(self, request: Request) -> Values:
        file, wanted = await self._file(request), request.path_params["evidence"]
        for round_ in (file.triage, *file.rounds):
            for record in (each for each in round_.evidence if each.id == wanted):
                return {
                    "file": file,
                    "view": CaseView(file, round_.number),
                    "round": round_,
                    "record": record,
                }
        raise HTTPException(404, "The case has no such evidence.")

    async def _stats(self, request: Request) -> Values:
        stats, complete = await self._source.stats.latest()
        return {"stats": stats, "complete": complete}

    async def _status(self, request: Request) -> Values:
        status, current = await self._source.status.latest()
        return {"status": status, "current": current, "witnessing": await self._session.witnesses_now()}

    async def _download(self, request: Request) -> Response:
        async with time_limit(NO_ANSWER):
            await self._source.refresh()
            file = await self._file(request)
        return await download(
            self._session, file, request.path_params["sha256"], request.query_params.get("name")
        )

    async def _patch(self, request: Request) -> Response:
        async with time_limit(NO_ANSWER):
            await self._source.refresh()
            file, claim = await self._claim(request)
        patch = await self._source.changes.patch(file, claim)
        return Response(patch, headers=_saved_as(f"{claim.id[:12]}.patch"), media_type=_DOWNLOAD)

    async def _decide(self, request: Request) -> Response:
        form, case = await read_form(request, self._csrf), case_prefix(request.path_params["case"])
        answer, reason = form.get("answer", ""), form.get("reason", "").replace("\r\n", "\n")
        # Only a cancellation can do without a verdict, since a case that is under way may have none.
        seen = form.get("verdict", None if answer == "cancel" else "")
        try:
            await self._source.decide(case, seen, answer, reason)
        except BlackboardError as error:
            # What the person wrote comes back, with its button if sending it again could work.
            again = answer in ANSWERS and not isinstance(error, RefusedError | ConfigError)
            values = {
                "case": case,
                "seen": seen,
                "reason": reason,
                "message": _words_of(error),
                "form": Form(self._csrf, [answer]) if again else None,
                "query": dict(request.query_params),
            }
            return page("refused.html", self._frame() | values, _status_of(error))
        if "after" not in request.query_params:
            return RedirectResponse(link(f"/cases/{case}", decided=case), 303)
        place = {name: request.query_params.get(name) for name in ("reason", "before", "after")}
        return RedirectResponse(link("/escalations", decided=case, **place), 303)

    def _form(self, file: CaseFile, handoff: Handoff | None) -> Form:
        membership = self._source.membership
        assert membership is not None
        cancel = ["cancel"] if self._session.can_cancel(membership, file) else []
        if handoff is None:
            return Form(self._csrf, cancel)
        try:
            return Form(self._csrf, [*handoff.answers, *cancel], self._session.operator(membership))
        except ConfigError as error:
            return Form(self._csrf, cancel, why_not=str(error))

    async def _claim(self, request: Request) -> tuple[CaseFile, Record[Claim]]:
        file = await self._file(request)
        for claim in (each for each in file.claims() if each.id == request.path_params["claim"]):
            return file, claim
        raise HTTPException(404, "The case has no such claim.")

    async def _file(self, request: Request) -> CaseFile:
        return (await self._session.case(request.path_params["case"]))[0]

    async def _error(self, request: Request, error: Exception) -> Response:
        status, message = _status_of(error), _words_of(error)
        return page("error.html", self._frame() | {"status": status, "message": message}, status)


def _words_of(error: Exception) -> str:
    return error.detail if isinstance(error, HTTPException | RefusedError) else str(error)


def _status_of(error: Exception) -> int:
    match error:
        case HTTPException():
            return error.status_code
        case RefusedError():
            return {"unknown-case": 404, "missing-blob": 404, "erased": 410}.get(error.reason, 409)
        case ConfigError():
            return 403
        case UsageError() | ClientDisconnect():
            return 400
        case UnreachableError():
            return 503
    return 500


OUTCOMES = (*STANDINGS, "revise", ERASED)


def filters_in(request: Request) -> tuple[dict[str, str], CaseFilter]:
    """The list's filters, as they were typed and as the board takes them."""
    asked = {key: request.query_params.get(key, "").strip() for key in ("q", "outcome", "policy", "label")}
    if any(len(value) > FILTER_CHARS_MAX for value in asked.values()):
        raise UsageError(f"A filter may have at most {FILTER_CHARS_MAX} characters.")
    if (outcome := asked["outcome"]) and outcome not in OUTCOMES:
        raise UsageError(f"There is no outcome {outcome!r}. Choose from: {', '.join(OUTCOMES)}.")
    wanted = CaseFilter(
        outcome=None if outcome in ("", "open") else outcome,
        only_open=outcome == "open",
        policy=asked["policy"] or None,
        label=asked["label"] or None,
        text=asked["q"] or None,
    )
    return asked, wanted


def window_in(request: Request) -> Window:
    if (alone := number_in(request, "file")) is not None:
        return Window(files=1, rows=10_000, skip=alone)
    return Window(files=20, rows=400, skip=number_in(request, "skip") or 0)


def number_in(request: Request, name: str) -> int | None:
    if (text := request.query_params.get(name)) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise UsageError(f"In the address, {name} must be a whole number.")
    return int(text)


async def download(session: Session, file: CaseFile, sha256: str, wanted: str | None) -> Response:
    """Several files may have this content, and `wanted` says whose name to save it under."""
    found = [(name, ref) for name, ref in _named(file) if ref.sha256 == sha256 and wanted in (None, name)]
    if not found:
        raise HTTPException(404, "The case names no such file.")
    name, ref = found[0]
    async with session.blobs([ref]) as source:
        chunks = checked_chunks(source, ref)
        try:
            first = next(chunks)  # it opens the file, which then outlasts the cache's clearing
        except FileNotFoundError:
            raise HTTPException(404, "This copy of the ledger lacks the file's content.") from None
    headers = _saved_as(name) | {"Content-Length": str(ref.size)}
    return StreamingResponse(_one_behind(first, chunks), headers=headers, media_type=_DOWNLOAD)


def _saved_as(path: str) -> dict[str, str]:
    name = quote(str(visible(path.rpartition("/")[2])), safe="")
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}


def _one_behind(held: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The last chunk goes out only once the digest is known to be right, so a damaged file never arrives whole."""
    for chunk in chunks:
        yield held
        held = chunk
    yield held


def _named(file: CaseFile) -> Iterator[tuple[str, BlobRef]]:
    for claim in file.claims():
        yield from ((each.path, each.blob) for each in claim.body.files if each.blob)
    for evidence in file.evidence():
        yield from ((each.name, BlobRef(each.sha256, each.size)) for each in evidence.body.attachments)
