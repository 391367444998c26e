"""A submitter's assertions and rebuttals as they are typed, with the short IDs that reports print."""

import time
from collections.abc import Collection, Sequence

from blackboard._api.answers import Assertion, Citation, Rebuttal, clean
from blackboard._api.quotes import snap
from blackboard._api.views import objections_of
from blackboard._cases.case import CaseFile
from blackboard._cases.wording import RULINGS, short
from blackboard._records import bodies
from blackboard._records.errors import UsageError, needs_rules_2
from blackboard._rules import CitableEvidence, CitationScope, rule_on_citations

from .orders import Order

_PREFIX_MIN = 4


def with_whole_ids(order: Order, file: CaseFile) -> Order:
    """Raises UsageError for an ID that names nothing, and for a rebuttal that would fall."""
    if file.rules < 2:
        raise UsageError(needs_rules_2("An assertion" if order.assertions else "A rebuttal"))
    evidence = [each.id for each in file.evidence()]
    upheld = [each.id for each in objections_of(file) if each.standing == "upheld"]

    def cited(cites: Sequence[Citation]) -> list[Citation]:
        return [
            Citation(whole_id(each.evidence, evidence, "piece of evidence"), each.quote) for each in cites
        ]

    rebuts = [
        Rebuttal(whole_id(each.objection, upheld, "upheld objection"), each.text, cited(each.cites))
        for each in order.rebuts
    ]
    for rebuttal in rebuts:
        _check_holds(rebuttal, file)
    return order._replace(
        assertions=[Assertion(each.text, cited(each.cites)) for each in order.assertions], rebuts=rebuts
    )


def whole_id(given: str, ids: Collection[str], what: str) -> str:
    prefix = given.strip().lower()
    found = [each for each in ids if each.startswith(prefix)] if len(prefix) >= _PREFIX_MIN else []
    if len(found) != 1:
        latest = ", ".join(map(short, list(ids)[-5:]))
        advice = f"Give {_PREFIX_MIN} or more digits of an ID, such as: {latest}." if ids else "It has none."
        raise UsageError(f"{given!r:.100} names no one {what} of this case. {advice}")
    return found[0]


def _check_holds(rebuttal: Rebuttal, file: CaseFile) -> None:
    """On the same candidate, a rebuttal that falls ends the case as `repeated`. A slip should not cost that."""
    if file.claim is None or any(each.objection == rebuttal.objection for each in file.claim.body.rebuts):
        return  # the same command is being run again
    last = file.round(file.claim.body.round).about(file.claim.id)
    if rebuttal.objection not in dict(last.objections_by_id()):
        raise UsageError(
            f"Objection {short(rebuttal.objection)} is of an earlier round, so it no longer blocks."
        )
    citables: dict[str, CitableEvidence] = {}
    for round_ in (file.triage, *(each.gathered() for each in file.rounds), last):
        citables |= round_.citables(file.members)
    outputs = {each.id: each.body.output for each in file.evidence()}
    scope = CitationScope(citables, outputs.keys() - citables.keys(), file.policy.require_quote)
    cites = (bodies.Citation(c.evidence, snap(clean(c.quote), outputs[c.evidence])) for c in rebuttal.cites)
    ruling = rule_on_citations(cites, scope, time.time_ns() // 1_000_000)
    if ruling.standing != "upheld":
        raise UsageError(
            f"The rebuttal of {short(rebuttal.objection)} would fall, because {RULINGS[ruling.reason]} "
            f"({ruling.reason}). Nothing was sent. Quote the evidence that answers it, or change the candidate."
        )
