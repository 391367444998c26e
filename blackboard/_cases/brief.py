"""The brief for the person whom a case was escalated to, as plain data that each face lays out in its own way.

It answers three questions: what an approval would accept, whether another candidate did better, and which
records stopped the case.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from blackboard._records.bodies import Check, Citation, Claim, Ruling, Verdict
from blackboard._records.envelope import Record
from blackboard._records.files import tree_digest
from blackboard._rules import RETRYABLE, is_same_candidate, matching_paths, status_of, total_score

from .case import CaseFile, RoundFile
from .story import stated_in
from .wording import explained, plural, short

__all__ = [
    "RETRYABLE",  # for the faces, which may not import the rules
    "Candidate",
    "Handoff",
    "Point",
    "Quoted",
    "escalation_of",
    "handoff_of",
    "question_of",
    "remedy_of",
]

Kind = Literal["claim", "evidence", "objection", "failure", "assertion", "rebuttal"]

_TELLING_FIRST = ("failure", "fail", "flaky", "upheld", "falls", "holds", "advisory", "info", "pass")
_QUESTION_CHARS_MAX = 300
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[\u3002\uff1f])")


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A claim, and how it did. With `model` set, the statement is that model's words."""

    claim: str
    round: int
    author: str
    model: str
    statement: str
    confidence: float | None
    paths: list[str]
    checks: list[Check]  # the required ones; none if they never ran
    score: float | None
    upheld: int

    @property
    def merits(self) -> str:
        """How it did, in a few words."""
        checks = ", ".join(f"{check.verifier} {check.status}" for check in self.checks)
        score = "" if self.score is None else f"; score {self.score:g}"
        return f"{checks or 'no required check ran'}{score}{f'; {self.upheld} upheld' if self.upheld else ''}"


@dataclass(frozen=True)
class Quoted:
    evidence: str
    quote: str
    ruling: str


@dataclass(frozen=True, kw_only=True)
class Point:
    """Something on record that bears on the decision. With `model` set, the text is that model's words."""

    kind: Kind
    record: str
    round: int
    author: str
    model: str
    status: str  # evidence's outcome, the standing of what cites it, "failure", or "asked" for a claim
    text: str
    cause: bool  # it is why the case stopped
    request: str | None = None  # what an agent asked, if this evidence is the answer
    cites: list[Quoted] = field(default_factory=list)
    objection: str | None = None  # its own ID or, for a rebuttal, the one that it answers


@dataclass(frozen=True, kw_only=True)
class Handoff:
    goal: str
    submitter: str
    verdict: str
    reason: str
    why: str  # the reason, in words
    doubts: list[str]
    candidate: Candidate | None  # the latest verdict's claim, which is what an approval accepts
    best: Candidate | None  # the same, unless another did better
    warning: str  # what to know before approving, or ""
    points: list[Point]  # the causes, then the rest about `candidate`, bad news first
    review: list[str]  # the paths of `candidate` that a person must review
    answers: list[str]  # what a person can do: approve, decline, revise, retry


def handoff_of(file: CaseFile) -> Handoff | None:
    """None, unless the case waits for a person."""
    waits = file.verdict and file.verdict.body.outcome == "escalated"
    return escalation_of(file) if waits else None


def escalation_of(file: CaseFile, verdict_id: str | None = None) -> Handoff | None:
    """The brief of one escalation, by default the latest, even if a person has answered since."""
    escalations = (each for each in reversed(file.verdicts()) if each.body.outcome == "escalated")
    if (record := next((each for each in escalations if verdict_id in (None, each.id)), None)) is None:
        return None
    if record is not file.verdict:
        file = file.until(list(file.records).index(record.id) + 1)
    verdict = record.body
    candidates = {claim.id: _candidate(file, claim) for claim in file.claims()}
    offered = candidates.get(verdict.claim or "")
    best = max(candidates.values(), key=lambda each: (_merit(each), each is offered), default=None)
    points = [point for point, shown in _points(file, verdict) if shown or point.cause]
    steering = ["revise", *(["retry"] if verdict.reason in RETRYABLE else [])] if file.rules > 1 else []
    return Handoff(
        goal=file.opening.goal,
        submitter=file.opening.author,
        verdict=record.id,
        reason=verdict.reason,
        why=explained(verdict),
        doubts=list(verdict.doubts),
        candidate=offered,
        best=best,
        warning=_warning(offered, best),
        points=_in_order(points),
        # A verdict names only the first few.
        review=matching_paths(sorted(offered.paths if offered else ()), file.policy.review)
        or list(verdict.review),
        answers=["approve", "decline", *steering],
    )


def remedy_of(file: CaseFile, program: str = "blackboard") -> str:
    """What to try before deciding, if the case waits only for want of a sound answer from its agents."""
    verdict = file.standing
    if not (verdict and verdict.outcome == "escalated" and verdict.reason in RETRYABLE):
        return ""
    again = (
        f"run `{program} retry {short(file.id)}`" if file.rules > 1 else "run the work again as a new case"
    )
    return f"Mend the cause, then {again}. Decide this case only if that can't be done."


class Question(NamedTuple):
    text: str
    asker: Point | None = None  # whose words it has, unless they are all the board's


def question_of(handoff: Handoff) -> Question:
    """What the person has to decide, in one sentence."""
    causes = [point for point in handoff.points if point.cause]
    for point in (each for each in causes if each.status == "asked"):
        line = point.text.strip().partition("\n")[0].removeprefix("A person has to decide: ")
        sentences = _SENTENCE_END.split(line[:_QUESTION_CHARS_MAX])
        if asked := next((each for each in sentences if each.endswith(("?", "\uff1f"))), None):
            return Question(asked, point)
        if line and point.kind == "evidence":
            return Question(f"Is this acceptable: {sentences[0].rstrip('.')}?", point)
    sides = {point.kind: point.author for point in reversed(causes)}
    if handoff.reason == "disputed" and {"objection", "rebuttal"} <= sides.keys():
        return Question(
            f"Who is right: {sides['objection']}, who objects, or {sides['rebuttal']}, who rebuts?"
        )
    if handoff.reason == "review-path" and (paths := handoff.review):
        others = f" and {plural(len(paths) - 1, 'more path')} under review" if paths[1:] else ""
        return Question(f"Is the change to {paths[0]}{others} right?")
    if "retry" in handoff.answers:
        return Question("Should the agents be asked again?")
    if handoff.candidate is None:
        return Question("No agent has answered this case, so how should it end?")
    if handoff.reason == "label":
        return Question(
            f"Is this candidate right for a case that is labelled {handoff.why.partition(': ')[2]}?"
        )
    if any(check.status not in ("pass", "skipped") for check in handoff.candidate.checks):
        return Question("Should this candidate be accepted, though a required check did not pass?")
    return Question("Should this candidate be accepted?")


def _candidate(file: CaseFile, record: Record[Claim]) -> Candidate:
    claim = record.body
    # A repeated candidate is not checked again, so it did as well as the first with its bytes.
    tried = _first_like(file, record)
    sample = file.round(tried.body.round).about(tried.id)
    checks = _checks(file, tried.id, sample)
    answers = {check.evidence for check in checks}
    return Candidate(
        claim=record.id,
        round=claim.round,
        author=claim.author,
        model=claim.usage.model,
        statement=claim.statement,
        confidence=claim.confidence,
        paths=[each.path for each in claim.files],
        checks=checks,
        score=total_score(each.body.score for each in sample.evidence if each.id in answers),
        upheld=sum(ruling.standing == "upheld" for _, _, ruling in sample.objections()),
    )


def _first_like(file: CaseFile, record: Record[Claim]) -> Record[Claim]:
    if any(each.body.claim == record.id for each in file.round(record.body.round).evidence):
        return record
    if any(each.body.claim == record.id and each.body.checks for each in file.verdicts()) and file.rules > 1:
        return record  # its checks were all skipped
    return next(claim for claim in file.claims() if _are_alike(claim.body, record.body, file.rules))


def _are_alike(one: Claim, other: Claim, rules: int) -> bool:
    if rules == 1:
        return tree_digest(one.files) == tree_digest(other.files)
    return is_same_candidate(one, other) and one.assertions == other.assertions


def _checks(file: CaseFile, claim: str, sample: RoundFile) -> list[Check]:
    verdicts = [record.body for record in reversed(file.verdicts())]
    if ruled := next((each.checks for each in verdicts if each.claim == claim and each.checks), None):
        return list(ruled)
    # No verdict is about a sample that was passed over, so its checks are read from its evidence.
    required = next((each.checks for each in verdicts if each.checks), ())
    citables = [each for each in sample.citables(file.members).values() if each.record.body.request is None]
    answers = {each.record.body.author: each for each in citables if each.record.body.attempt}
    # A file has no times, so the verdict's word is taken for what was stale.
    stale = sample.passed_over(claim) == "stale"

    def check(verifier: str) -> Check:
        if (answer := answers.get(verifier)) is None:
            return Check(verifier, "unavailable")
        status = status_of(answer, citables, stale=stale and answer.terms.max_age_ms is not None)
        return Check(verifier, status, answer.record.id)

    def was_due(verifier: str) -> bool:
        terms = file.members.get(verifier)
        return verifier in answers or not (terms and (terms.when or terms.needs))

    return [check(each.verifier) for each in required if answers and was_due(each.verifier)]


def _merit(candidate: Candidate) -> tuple[int, int, bool, float]:
    passed = sum(check.status == "pass" for check in candidate.checks)
    return passed, -candidate.upheld, bool(candidate.checks), candidate.score or 0


def _warning(offered: Candidate | None, best: Candidate | None) -> str:
    if offered is None:
        return "The verdict is about no candidate, so an approval accepts no files."
    if best is None or best is offered:
        return ""
    return (
        f"An approval accepts claim {offered.claim[:12]} of round {offered.round}, which is not the best: "
        f"claim {best.claim[:12]} of round {best.round} did better. "
        "To have that one, decline, and bring it in a new case."
    )


def _points(file: CaseFile, verdict: Verdict) -> Iterator[tuple[Point, bool]]:
    """All that could be a point, each with whether it is about the case as a whole or the offered claim."""
    claim = next((each for each in file.claims() if each.id == verdict.claim), None)
    tried = _first_like(file, claim) if claim else None
    about = {None, tried.id if tried else None}
    checks, judged = verdict.checks, verdict.claim
    if tried and verdict.reason == "repeated":  # what stood in the first one's way stands in this one's
        checks, judged = tuple(_candidate(file, tried).checks), tried.id
    statuses = () if verdict.reason in ("label", "asked") else ("fail", verdict.reason)
    at_fault = {check.evidence for check in checks if check.status in statuses}
    labels, asked = set(verdict.labels), verdict.reason == "asked"
    rebutted = {each.objection for each in claim.body.rebuts} if claim else ()
    if claim:
        yield from ((point, True) for point in _stated(claim, file.round(claim.body.round).verdict, verdict))
    for round_ in (file.triage, *file.rounds):
        latest = round_.number == verdict.round
        for asking in (each for each in round_.claims if each.body.needs_human):
            yield _point("claim", asking, "asked", asking.body.statement, latest and asked), True
        current = round_.citables(file.members)
        for found in round_.evidence:
            body = found.body
            # An answer that a retry replaced says nothing now, though its labels stay.
            shown = body.claim in about and (found.id in current or body.author not in file.members)
            cause = found.id in at_fault or not labels.isdisjoint(body.labels)
            status = "asked" if body.needs_human else body.outcome
            point = _point(
                "evidence", found, status, body.output, cause or (shown and asked and body.needs_human)
            )
            request = round_.request_for(body)
            yield replace(point, request=request.body.text) if request else point, shown
        reviews = {id(record.body): record for record in round_.reviews}
        for id_, (review, objection, ruling) in round_.objections_by_id():
            if ruling.standing == "upheld":
                cause = review.claim == judged
            else:
                unsound = latest and verdict.reason in ruling.citations
                cause = objection.blocking and (unsound or verdict.reason == "uncited")
            point = _point("objection", reviews[id(review)], ruling.standing, objection.text, cause)
            point = replace(point, cites=_quoted(objection.cites, ruling), objection=id_)
            yield point, review.claim in about or id_ in rebutted
        # Retries mostly fail alike, so each agent's last failure stands for them.
        for failure in {each.body.author: each for each in round_.failures}.values():
            cause = (latest or not round_.number) and failure.body.author in verdict.waited_for
            yield _point("failure", failure, "failure", failure.body.error, cause), False


def _stated(claim: Record[Claim], ruled: Record[Verdict] | None, verdict: Verdict) -> Iterator[Point]:
    for each in stated_in(claim, ruled):
        if each.kind == "assertion":
            cause = verdict.uncited and each.standing == "falls"
        else:
            cause = (verdict.reason, each.standing) in (("disputed", "holds"), ("repeated", "falls"))
        point = _point(each.kind, claim, each.standing, each.said.text, cause)
        yield replace(point, cites=_quoted(each.said.cites, each.ruling), objection=each.answers or None)


def _quoted(cites: tuple[Citation, ...], ruling: Ruling | None) -> list[Quoted]:
    ruled = zip_longest(cites, ruling.citations if ruling else ())
    return [Quoted(each.evidence, each.quote, why or "unruled") for each, why in ruled]


def _in_order(points: list[Point]) -> list[Point]:
    """The sides of a dispute take turns, so that a face that shows only the first few has both."""
    points = sorted(points, key=lambda point: _place(point.status))
    rebuttals = [point for point in points if point.cause and point.kind == "rebuttal"]
    others = [point for point in points if point.cause and point.kind != "rebuttal"]
    causes = [point for pair in zip_longest(others, rebuttals) for point in pair if point]
    return causes + [point for point in points if not point.cause]


def _point(kind: Kind, record: Record[Any], status: str, text: str, cause: bool) -> Point:
    body = record.body
    return Point(
        kind=kind,
        record=record.id,
        round=body.round,
        author=body.author,
        model=body.usage.model,
        status=status,
        text=text,
        cause=cause,
    )


def _place(status: str) -> int:
    return _TELLING_FIRST.index(status) if status in _TELLING_FIRST else -1
