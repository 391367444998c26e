"""A case for a terminal and as JSON, and its progress while it runs."""

import dataclasses
import itertools
import re
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from blackboard._api.views import assertions_of, evidence_of, objections_of, rebuttals_of
from blackboard._board.session import Awaited, Order
from blackboard._cases.brief import RETRYABLE, Candidate, Handoff, Point, handoff_of
from blackboard._cases.case import CaseFile, RoundFile
from blackboard._cases.story import Part, Stated, Try, tries_of
from blackboard._cases.wording import (
    RULINGS,
    STEERED,
    VERDICTS,
    explained,
    particulars,
    plural,
    short,
    speaker,
    waiting_for,
)
from blackboard._files.git import split_range
from blackboard._records.bodies import Citation, Claim, Evidence, Objection, Request, Ruling
from blackboard._records.charter import Member
from blackboard._records.envelope import Record

from .terminal import Line, console, dim, one_line, printable, say, styled

_EXCERPT_LINES = 12
_EXCERPT_WIDTH = 240
_BRIEF_LINES = 4
_QUESTION_LINES = 40
BRIEF_CAUSES_MAX = 3
_NAMES_MAX = 5
_NOTES_MAX = 12
# A verifier's own remark among a program's output, such as [added: test_floor].
_NOTE = re.compile(r"\[[a-z][^\[\] ]* .*\]")


def as_json(file: CaseFile, awaited: Sequence[Awaited] = ()) -> dict[str, Any]:
    verdict, claim, decision = file.standing, file.claim, file.decision
    evidence = file.evidence()
    answers = {each.body.request: each.id for each in evidence}
    requests = [each for round_ in file.rounds for each in round_.requests]
    return {
        "case": file.id,
        "outcome": verdict and verdict.outcome,
        "reason": verdict and verdict.reason,
        "rounds": file.rounds_run,
        "claim": claim and claim.id,
        "feedback": file.feedback,
        "goal": file.opening.goal,
        "policy": file.opening.policy,
        "labels": list(file.labels),
        "statement": claim.body.statement if claim else "",
        "files": [
            {"path": f.path, "mode": f.mode, "sha256": f.sha256} for f in (claim.body.files if claim else ())
        ],
        "commits": claim and claim.body.commits,
        "rules": file.rules,
        "checks": file.judgement.checks if file.judgement else [],
        "evidence": [
            dataclasses.asdict(view) | {"attachments": record.body.attachments}
            for view, record in zip(evidence_of(file), evidence, strict=True)
        ],
        "objections": objections_of(file),
        "assertions": assertions_of(file),
        "rebuttals": rebuttals_of(file),
        "requests": [
            {"round": asked.round, "critic": asked.author, "verifier": asked.verifier, "text": asked.text}
            for asked in (each.body for each in requests)
            if not asked.tool
        ],
        "tool_calls": [
            {
                "round": each.body.round,
                "agent": each.body.author,
                "tool": each.body.verifier,
                "text": each.body.text,
                "evidence": answers.get(each.id),
            }
            for each in requests
            if each.body.tool
        ],
        "lessons": [
            {"round": each.body.round, "text": lesson.text, "evidence": lesson.evidence}
            for each in file.claims()
            for lesson in each.body.lessons
        ],
        "failures": [
            {"round": round_.number, "agent": failure.body.author, "error": failure.body.error}
            for round_ in (file.triage, *file.rounds)
            for failure in round_.failures
        ],
        "verdicts": [
            {
                "id": each.id,
                "round": each.body.round,
                "outcome": each.body.outcome,
                "reason": each.body.reason,
            }
            for each in file.verdicts()
            if not (decision and each is file.verdict)
        ],
        "steering": [
            {
                "round": round_.number,
                "by": body.author,
                "action": body.action,
                "reason": body.reason,
                "verdict": body.verdict,
            }
            for round_ in file.rounds
            for body in (each.body for each in round_.steering)
        ],
        "decision": decision
        and {"by": decision.body.author, "approve": decision.body.approve, "reason": decision.body.reason},
        "awaited": awaited,
        "handoff": handoff_of(file),
    }


def summary(
    file: CaseFile,
    awaited: Sequence[Awaited],
    program: str | None,
    *,
    full: bool = False,
    order: Order | None = None,
) -> Iterator[Line]:
    labels = "".join(f", {key}={value}" for key, value in file.labels)
    yield [("case ", "bold"), (short(file.id), "bold"), "  ", one_line(file.opening.goal, 200)]
    yield [dim(f"policy {file.opening.policy}{labels}")]
    for round_ in (file.triage, *file.rounds):
        if lines := list(_round(file, round_, full)):
            yield []
            yield [(f"round {round_.number}" if round_.number else "triage", "bold")]
            yield from lines
    yield []
    if decision := file.decision:
        yield [f"{decision.body.author} {STEERED[decision.body.action]}:"]
        yield from excerpt(decision.body.reason, full, "  ")
    if verdict := file.standing:
        yield [styled(verdict.outcome, "bold"), f" ({verdict.reason}): {explained(verdict)}."]
    if handoff := handoff_of(file):
        yield from _brief(handoff, full)
    if awaited and not (verdict and [who.state for who in awaited] == ["submitter"]):
        yield [f"Waiting for {waiting_for((who.agent, who.state) for who in awaited)}."]
        for who in awaited:
            if program and (claim := getattr(who, "claim", None)):
                about = f"{short(file.id)} {shlex.quote(who.agent)} --claim {short(claim)}"
                yield [f"Next: {program} answer {about} --outcome pass --output TEXT  # or fail"]
    elif program and verdict and (commands := list(_next_commands(file, handoff, order))):
        for index, command in enumerate(commands):
            yield [f"{'  or:' if index else 'Next:'} {program} {command}"]


def _next_commands(file: CaseFile, handoff: Handoff | None, order: Order | None) -> Iterator[str]:
    case, verdict = short(file.id), file.standing
    if handoff:
        others = "--decline, or --revise" if "revise" in handoff.answers else "--decline"
        if "retry" in handoff.answers:
            yield f"retry {case}  # once the cause is mended"
        elif handoff.reason in RETRYABLE:
            yield "run ...  # the same work as a new case, once the cause is mended"
        yield f"decide {case} --approve --reason TEXT  # or {others}"
    elif verdict and verdict.outcome == "revise" and not file.opening.brought:
        yield f"run --case {case}"
    elif verdict and verdict.outcome == "revise":
        words = " --assert TEXT --cite EVIDENCE QUOTE" if verdict.uncited else ""
        yield f"run --case {case} {_next_candidate(file, order)}{words}"
        ruled = file.round(verdict.round).objections_by_id() if file.rules > 1 else ()
        if upheld := [id_ for id_, (_, _, ruling) in ruled if ruling.standing == "upheld"]:
            rebuts = (f"--rebut {short(id_)} TEXT --cite EVIDENCE QUOTE" for id_ in upheld[:_NAMES_MAX])
            yield f"run --case {case} {' '.join(rebuts)}"


def _next_candidate(file: CaseFile, order: Order | None) -> str:
    """The ledger has commits, not branches, so only the `order` that was just given can name one."""
    commits = file.claim.body.commits if file.claim else None
    if commits is None:
        is_text = (
            file.claim
            and not file.claim.body.files
            and (file.claim.body.statement or file.claim.body.assertions)
        )
        return "--statement TEXT" if is_text else "--candidate PATH"
    revisions = short(commits.base)
    if commits.head:
        named = (split_range(order.git)[2] or "HEAD") if order and order.git else ""
        # A commit's own ID would bring the same candidate again.
        revisions += f"..{'BRANCH' if commits.head.startswith(named) else named}"
    words = ["--git", revisions, *(["--staged"] if order and order.staged else [])]
    return shlex.join([*words, *(["--repo", str(order.repo)] if order and order.repo else [])])


def when(point: Point) -> str:
    return f"round {point.round}" if point.round else "triage"


def _brief(handoff: Handoff, full: bool) -> Iterator[Line]:
    """The rounds are above, so this repeats only what stopped the case."""
    yield [f"  goal      from {handoff.submitter}"]
    yield from excerpt(handoff.goal, full, lines_max=_BRIEF_LINES)
    causes = [point for point in handoff.points if point.cause]
    for point in causes if full else causes[:BRIEF_CAUSES_MAX]:
        said = f"  cause     {point.kind} by {speaker(point)}, {when(point)}: "
        yield [
            said,
            styled(point.status),
            "  ",
            dim(short(point.objection or point.record) if point.kind == "objection" else short(point.record)),
        ]
        # A question is what the person has to answer, so it is not cut short.
        yield from excerpt(
            point.text, full, lines_max=_QUESTION_LINES if point.status == "asked" else _BRIEF_LINES
        )
        yield from (_citation(each.evidence, each.quote, each.ruling) for each in point.cites)
    if not full and len(causes) > BRIEF_CAUSES_MAX:
        yield [dim(f"{'':12}({len(causes) - BRIEF_CAUSES_MAX} more causes; `show --full` has them)")]
    if handoff.review:
        yield [f"  review    {_listed(handoff.review, full)}"]
    if handoff.doubts:
        yield [f"  doubts    {', '.join(handoff.doubts)}"]
    if offered := handoff.candidate:
        yield [f"  approval  accepts {_candidate(offered)}"]
    if handoff.best and handoff.best is not offered:
        yield [f"  best      {_candidate(handoff.best)}"]
    if handoff.warning:
        yield [(handoff.warning, "bold")]


def _candidate(each: Candidate) -> str:
    return f"claim {short(each.claim)} by {speaker(each)}, round {each.round}: {each.merits}"


def _listed(names: Sequence[str], full: bool) -> str:
    if full or len(names) <= _NAMES_MAX:
        return ", ".join(names)
    return ", ".join([*names[: _NAMES_MAX - 1], f"and {len(names) - _NAMES_MAX + 1} more"])


def _round(file: CaseFile, round_: RoundFile, full: bool) -> Iterator[Line]:
    for each in tries_of(file, round_):
        for part in each.parts:
            yield from _part(part, file.members, full)
        yield from _end(each, round_, full)


def _end(try_: Try, round_: RoundFile, full: bool) -> Iterator[Line]:
    # Retries mostly fail alike, so each error is shown once.
    for agent, error in dict.fromkeys((failure.body.author, failure.body.error) for failure in try_.failures):
        yield ["  ", styled("failure   "), f"{agent} could not do its work"]
        yield from excerpt(error, full)
    for verifier, status, why in try_.not_run:
        yield ["  ", styled(f"{status:<10}"), f"{verifier}: {why}"]
    if try_.verdict:
        verdict = try_.verdict.body
        yield ["  verdict   ", styled(verdict.outcome), f" ({verdict.reason})", particulars(verdict)]
        if verdict.passed_over and verdict.claim:
            stands = (
                "" if any(each.id == verdict.claim for each in round_.claims) else ", from before the polish"
            )
            yield [dim(f"{'':12}on claim {short(verdict.claim)}{stands}")]
    if try_.steering:
        decision = try_.steering.body
        yield [f"  {decision.action:<10}{decision.author} {STEERED[decision.action]}"]
        yield from excerpt(decision.reason if decision.action == "revise" else "", full)


def _part(part: Part, members: Mapping[str, Member], full: bool) -> Iterator[Line]:
    sample = part.sample
    if sample.claim and part.is_new:
        yield from _claim(sample.claim, full)
        for stated in part.stated:
            yield from _stated(stated, full)
    elif sample.claim:
        yield [dim(f"  claim     {short(sample.claim.id)}, again")]
    for request, evidence in part.exchanges():
        if request:
            yield from _request(request.body, full, "" if evidence else ", with no answer")
        if evidence:
            yield from _evidence(evidence, members.get(evidence.body.author), full)
    for id_, (review, objection, ruling) in sample.objections_by_id():
        yield from _objection(id_, speaker(review), objection, ruling, full)
    for review in (record.body for record in sample.reviews):
        if not (review.objections or review.suggestions):
            yield [f"  review    {speaker(review)} has no objection"]
        for kind, remarks in (
            ("strength", review.strengths if full else ()),
            ("suggestion", review.suggestions),
        ):
            for remark in remarks:
                yield [f"  review    {kind} by {speaker(review)}"]
                yield from excerpt(remark, full)
    if sample.claim and (why := sample.passed_over(sample.claim.id)):
        yield [dim(f"  set aside ({why}): {VERDICTS.get(why, why)}")]


def _request(request: Request, full: bool, note: str) -> Iterator[Line]:
    yield [
        f"  {'tool call' if request.tool else 'request':<10}{speaker(request)} asks {request.verifier}{note}"
    ]
    yield from excerpt(request.text, full)


def _claim(record: Record[Claim], full: bool) -> Iterator[Line]:
    claim = record.body
    paths = [f"{file.path} (deleted)" if file.mode == "deleted" else file.path for file in claim.files]
    listed = _listed(paths, full)
    confidence = "" if claim.confidence is None else f", confidence {claim.confidence:.2f}"
    yield [f"  claim     {speaker(claim)}: {listed or 'no files'}{confidence}  ", dim(short(record.id))]
    if commits := claim.commits:
        yield [dim(f"{'':12}git {short(commits.base)}..{short(commits.head or 'working tree')}")]
    yield from excerpt(claim.statement, full)
    for lesson in claim.lessons:
        yield [f"  lesson    by {speaker(claim)}, from ", dim(short(lesson.evidence))]
        yield from excerpt(lesson.text, full)


def _evidence(record: Record[Evidence], terms: Member | None, full: bool) -> Iterator[Line]:
    evidence = record.body
    notes = ", an opinion" if terms and terms.tier == "opinion" else ""
    notes += ", volunteered" if evidence.attempt == 0 else ""
    notes += ", asks for a person" if evidence.needs_human else ""
    notes += "" if evidence.score is None else f", score {evidence.score:g}"
    yield ["  ", styled(f"{evidence.outcome:<10}"), f"{speaker(evidence)}{notes}  ", dim(short(record.id))]
    lines_max = 4 if evidence.outcome == "pass" else _EXCERPT_LINES
    yield from excerpt(evidence.output, full, lines_max=lines_max, keep_notes=True)
    if evidence.attachments:
        yield [dim(f"{'':12}attached: "), _listed([each.name for each in evidence.attachments], full)]


def _objection(id_: str, critic: str, objection: Objection, ruling: Ruling, full: bool) -> Iterator[Line]:
    said = f"objection by {critic} ({ruling.reason}): {RULINGS.get(ruling.reason, '')}  "
    yield ["  ", styled(f"{ruling.standing:<10}"), said, dim(short(id_))]
    yield from excerpt(objection.text, full)
    yield from _citations(objection.cites, ruling)


def _stated(stated: Stated, full: bool) -> Iterator[Line]:
    what = f"rebuttal of {short(stated.answers)}" if stated.kind == "rebuttal" else stated.kind
    why = f" ({ruling.reason}): {RULINGS.get(ruling.reason, '')}" if (ruling := stated.ruling) else ""
    yield ["  ", styled(f"{stated.standing:<10}"), what + why]
    yield from excerpt(stated.said.text, full)
    yield from _citations(stated.said.cites, ruling)


def _citations(cites: Sequence[Citation], ruling: Ruling | None) -> Iterator[Line]:
    for index, each in enumerate(cites):
        yield _citation(each.evidence, each.quote, ruling.citations[index] if ruling else "unruled")


def _citation(evidence: str, quote: str, result: str) -> Line:
    return [dim(f"{'':12}cites {short(evidence)} ({result}): "), f'"{one_line(quote, 100)}"']


def excerpt(
    text: str,
    full: bool,
    indent: str = " " * 12,
    lines_max: int = _EXCERPT_LINES,
    *,
    keep_notes: bool = False,
) -> Iterator[Line]:
    """Someone else's words, each line behind a bar so that none can pass for the board's."""
    lines = text.replace("\r\n", "\n").strip("\n").split("\n") if text.strip() else []
    rows, head = range(len(lines)), lines_max // 4
    notes = [row for row in rows if keep_notes and _NOTE.fullmatch(lines[row])][-_NOTES_MAX:]
    kept = {*(rows if full else rows[:head]), *rows[head - lines_max :], *notes}
    for is_kept, group in itertools.groupby(rows, kept.__contains__):
        part = [lines[row] for row in group]
        if not is_kept and len(part) > 1:
            yield [dim(f"{indent}({len(part)} more lines; `show --full` has them)")]
            continue
        for line in part:
            yield [
                dim(f"{indent}| "),
                line if full or len(line) <= _EXCERPT_WIDTH else f"{line[:_EXCERPT_WIDTH]}...",
            ]


# Piped, a wait gets a line only once it has lasted this long.
_NOTABLE_SECONDS = 1.0
_RECENT_MAX = 8


class Progress:
    """On stderr: a line for each event or, on a terminal, a spinner with who is awaited."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._spinner = console(self._stream).status("") if self._stream.isatty() else None
        self._shown: set[str] = set()
        self._recent: list[str] = []
        self._waiting, self._since, self._said = "", 0.0, False

    def __enter__(self) -> Self:
        if self._spinner:
            self._spinner.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._spinner:
            self._spinner.stop()

    def update(self, file: CaseFile, awaited: Sequence[Awaited]) -> None:
        updates = {record: line for record, line in _events(file) if record not in self._shown}
        self._shown.update(updates)
        waiting = waiting_for((who.agent, who.state) for who in awaited)
        if self._spinner:
            from rich.text import Text

            # The summary repeats the events, so on a terminal they are shown only while the case runs.
            self._recent = [*self._recent, *updates.values()][-_RECENT_MAX:]
            self._spinner.update(Text("\n".join(map(printable, [f"waiting for {waiting}", *self._recent]))))
            return
        say(*updates.values(), stream=self._stream)
        if waiting != self._waiting or updates:
            self._waiting, self._since, self._said = waiting, time.monotonic(), False
        elif waiting and not self._said and time.monotonic() - self._since >= _NOTABLE_SECONDS:
            self._said = True
            say(f"waiting for {waiting}", stream=self._stream)


def _events(file: CaseFile) -> Iterator[tuple[str, str]]:
    for id_, record in file.records.items():
        body = record.body
        match record.kind:
            case "claim":
                event = f"{body.author} made a claim"
            case "request":
                event = f"{body.author} asks {body.verifier}"
            case "evidence":
                event = f"{body.author}: {body.outcome}"
            case "failure":
                event = f"{body.author} could not do its work: {one_line(body.error, 200)}"
            case "review":
                event = f"{body.author} raised {plural(len(body.objections), 'objection')}"
            case "verdict":
                event = f"{body.outcome} ({body.reason})"
            case "decision":
                yield id_, f"{body.author} {STEERED[body.action]}"
                continue
            case _:
                continue
        yield id_, f"round {body.round}: {event}" if body.round else f"triage: {event}"
