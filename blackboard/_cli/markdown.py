"""A case as GitHub-flavoured Markdown, for a job summary. All that a member wrote goes in code spans and fences."""

import re
from collections.abc import Iterable, Iterator

from blackboard._api.answers import clip
from blackboard._cases.brief import Handoff, Quoted, handoff_of, remedy_of
from blackboard._cases.case import CaseFile, RoundFile
from blackboard._cases.story import Part, tries_of
from blackboard._cases.wording import RULINGS, STEERED, explained, plural, short, speaker
from blackboard._records.bodies import Citation, Ruling

from .report import BRIEF_CAUSES_MAX, when
from .terminal import one_line, printable

# GitHub drops a job summary that is larger than 1 MiB.
SUMMARY_BYTES_MAX = 900_000
_OUTPUT_BYTES_MAX = 16_000
_CAUSE_BYTES_MAX = 1_000
_NAMES_MAX = 10


def as_markdown(file: CaseFile) -> str:
    verdict = file.standing
    head = [
        f"## Blackboard: {verdict.outcome if verdict else 'no verdict yet'}",
        *([f"**{verdict.reason}**: {_span(explained(verdict))}"] if verdict else []),
        f"Case `{short(file.id)}`, policy {_span(file.opening.policy)}: {_span(file.opening.goal)}",
    ]
    if decision := file.decision:
        verb = "Cancelled" if decision.body.action == "cancel" else "Decided"
        head += [f"{verb} by {_span(decision.body.author)}:", _fence(decision.body.reason)]
    if handoff := handoff_of(file):
        head += _brief(handoff, remedy_of(file))
    parts, size = [], 0
    # The latest round first: it is what a reader came for, and what must survive the cut.
    for part in (
        *head,
        *(part for round_ in (*reversed(file.rounds), file.triage) for part in _round(file, round_)),
    ):
        size += len(part.encode()) + 2
        if size > SUMMARY_BYTES_MAX:
            parts.append("The rest is left out. `blackboard show --full` has it.")
            break
        parts.append(part)
    return "\n\n".join(parts)


def _brief(handoff: Handoff, remedy: str) -> Iterator[str]:
    yield "### For a person to decide"
    if remedy:
        yield remedy
    if handoff.warning:
        yield f"**{handoff.warning}**"
    best = None if handoff.best is handoff.candidate else handoff.best
    for role, each in (("An approval accepts", handoff.candidate), ("The best is", best)):
        if each:
            whose = f"claim `{short(each.claim)}` by {_span(speaker(each))}, round {each.round}"
            yield f"{role} {whose}: {_span(each.merits)}"
    if handoff.review:
        yield f"To review: {_names(handoff.review)}"
    if handoff.doubts:
        yield f"Doubts: {_span(', '.join(handoff.doubts))}"
    for point in [point for point in handoff.points if point.cause][:BRIEF_CAUSES_MAX]:
        yield f"Cause: {point.kind} by {_span(speaker(point))}, {when(point)}: **{point.status}**"
        text = point.text if point.status == "asked" else clip(point.text, _CAUSE_BYTES_MAX)
        yield _fence(text) + _quotes(point.cites)


def _round(file: CaseFile, round_: RoundFile) -> Iterator[str]:
    if not (round_.answers() or round_.steering):
        return
    ended = f": {round_.verdict.body.outcome} ({round_.verdict.body.reason})" if round_.verdict else ""
    yield f"### Round {round_.number}{ended}" if round_.number else "### Triage"
    for each in tries_of(file, round_):
        for part in each.parts:
            yield from _part(part)
        for agent, error in dict.fromkeys(
            (failure.body.author, failure.body.error) for failure in each.failures
        ):
            yield f"**failure** {_span(agent)} could not do its work:\n\n{_fence(error)}"
        for verifier, status, why in each.not_run:
            yield f"**{status}** {_span(verifier)}: {_span(why)}"
        if each.steering and each.verdict:
            decision = each.steering.body
            yield f"**escalated** ({each.verdict.body.reason}). {_span(decision.author)} {STEERED[decision.action]}."
            if decision.action == "revise":
                yield _fence(decision.reason)


def _part(part: Part) -> Iterator[str]:
    sample = part.sample
    if (claim := sample.claim) and part.is_new:
        paths = _names([file.path for file in claim.body.files])
        aside = f" (set aside: {why})" if (why := sample.passed_over(claim.id)) else ""
        yield f"{plural(len(claim.body.files), 'file')} from {_span(speaker(claim.body))}{aside}: {paths}"
        if claim.body.statement and not claim.body.files:
            yield _fence(claim.body.statement)
    for stated in part.stated:
        what = f"rebuttal of {_span(short(stated.answers))}" if stated.kind == "rebuttal" else stated.kind
        yield _ruled(f"**{stated.standing}** {what}", stated.said.text, stated.said.cites, stated.ruling)
    for request, evidence in part.exchanges():
        if request:
            kind = f"**tool call** to {_span(request.body.verifier)}" if request.body.tool else "**request**"
            unanswered = "" if evidence else ", with no answer"
            yield f"{kind} by {_span(speaker(request.body))}{unanswered}:\n\n{_fence(request.body.text)}"
        if evidence:
            body = evidence.body
            shown = " open" if body.outcome in ("fail", "flaky") or body.needs_human else ""
            notes = ", asks for a person" if body.needs_human else ""
            notes += (
                f", attached: {_names([each.name for each in body.attachments])}" if body.attachments else ""
            )
            yield (
                f"**{body.outcome}** {_span(speaker(body))}{notes}\n\n"
                f"<details{shown}><summary>evidence {short(evidence.id)}</summary>\n\n"
                f"{_fence(body.output)}\n\n</details>"
            )
    for id_, (review, objection, ruling) in sample.objections_by_id():
        head = f"**{ruling.standing}** objection by {_span(speaker(review))}, `{short(id_)}`"
        yield _ruled(head, objection.text, objection.cites, ruling)


def _ruled(head: str, text: str, cites: Iterable[Citation], ruling: Ruling | None) -> str:
    why = f" ({ruling.reason}: {RULINGS[ruling.reason]})" if ruling else ""
    return f"{head}{why}\n\n{_fence(text)}{_quotes(cites)}"


def _quotes(cites: Iterable[Citation | Quoted]) -> str:
    return "".join(f"\n\nIt quotes {_span(short(each.evidence))}: {_span(each.quote)}" for each in cites)


def _names(names: list[str]) -> str:
    more = f", and {len(names) - _NAMES_MAX:,} more" if len(names) > _NAMES_MAX else ""
    return ", ".join(map(_span, names[:_NAMES_MAX])) + more


def _span(text: str) -> str:
    line = printable(one_line(text, 300))
    ticks = _ticks(line, 1)
    return f"{ticks} {line} {ticks}"


def _fence(text: str) -> str:
    lines = clip(text, _OUTPUT_BYTES_MAX).replace("\r\n", "\n").strip("\n").split("\n")
    ticks = _ticks("\n".join(lines), 3)
    return "\n".join([f"{ticks}text", *map(printable, lines), ticks])


def _ticks(text: str, least: int) -> str:
    """More backticks than any run in the text."""
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
