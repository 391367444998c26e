"""Which review steps earn their cost, and what in a ledger calls for attention.

Of each step of a policy, an audit asks three questions: what it knows that the generator does not, whether it can
stop a claim, and whether it is of the generator's model family. The terms alone answer those. The other remarks
weigh a `TrackRecord`. docs/guides/audit.md has the thresholds.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from blackboard._cases.wording import plural
from blackboard._records.charter import Member, Policy, with_needs
from blackboard._records.fields import Label
from blackboard._rules import CitableEvidence, is_stale, matching_labels

from .track_record import EXAMPLES_MAX, Gate, Mark, TrackRecord

FLAKY_PERCENT = 5
INVENTED_PERCENT = 5
OVERRIDES_MIN = 3
UNBOUNDED_AGE_DAYS = 30

_DAY_MS = 24 * 3_600_000
_SIGN_OFFS = ("label", "asked", "review-path")  # there, a person's approval is what was wanted
_CHECKS_CHEAPEST_FIRST = {
    "static": "a static check, such as a parser, a linter or `json-schema`",
    "test": "a test run, with the `command` verifier",
    "data": "a run on real data, such as `postgres`",
}

Family = Literal["shared", "distinct", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What is known of an agent beyond the charter. Settings may be secret: compare them, never report them."""

    configured: bool = False  # whether its settings were at hand
    model: str = field(default="", repr=False)
    context: Mapping[str, frozenset[str]] = field(default_factory=dict, repr=False)  # by setting
    sees: frozenset[str] | None = field(default=None, repr=False)  # patterns of input files; None for all
    labels: tuple[Label, ...] | None = field(default=None, repr=False)  # those it can give; None for any


@dataclass(frozen=True, kw_only=True)
class Terms:
    members: Mapping[str, Member]
    policies: Mapping[str, Policy]
    traits: Mapping[str, Traits] = field(default_factory=dict)

    def traits_of(self, agent: str | None) -> Traits:
        return self.traits.get(agent or "", Traits())


@dataclass(frozen=True)
class Input:
    """`source` is the step's tier for `execution`, a setting's name for `setting`, and otherwise a verifier."""

    kind: Literal["execution", "evidence", "request", "setting"]
    source: str


@dataclass(frozen=True, kw_only=True)
class Step:
    policy: str
    agent: str
    kind: str  # triage, require, consult, subscribe, needs, tool, on_request or critic
    tier: str | None
    inputs: list[Input]
    veto: bool
    veto_by: list[str]
    family: Family

    @property
    def is_self_review(self) -> bool:
        """Triage comes before any claim, so it reviews nobody's work."""
        return self.kind != "triage" and self.family == "shared" and not (self.inputs or self.veto)


def steps_of(name: str, terms: Terms) -> list[Step]:
    """In the order in which a case meets them."""
    policy = terms.policies[name]
    verifiers = list(_verifiers(policy, terms))
    executed = [(kind, agent) for kind, agent in verifiers if terms.members[agent].tier != "opinion"]
    citable = {agent for _, agent in executed if terms.members[agent].citable != ()}
    required = _required(policy, terms)
    needed = _needed_by(required, terms)
    steps = []
    for kind, agent in (*verifiers, *(("critic", critic) for critic in policy.critics)):
        tier = terms.members[agent].tier
        if kind == "critic":
            inputs = list(_shown_to_critics(executed))
            ways = {"citing": bool(citable), "uncited": policy.uncited == "escalate"}
        else:
            inputs = [Input("execution", tier)] if tier and tier != "opinion" else []
            ways = {
                "required": kind in ("require", "subscribe") and agent in required,
                "needed": kind in ("consult", "subscribe", "needs") and agent in needed,
                "cited": agent in citable and bool(policy.critics),
                "labels": _labels_escalate(terms.traits_of(agent), policy),
            }
        inputs += _own_context(terms.traits_of(agent), terms.traits_of(policy.generator))
        veto_by = [way for way, holds in ways.items() if holds]
        steps.append(
            Step(
                policy=name,
                agent=agent,
                kind=kind,
                tier=tier,
                inputs=inputs,
                veto=bool(veto_by),
                veto_by=veto_by,
                family=_family(agent, policy.generator, terms),
            )
        )
    return steps


def _verifiers(policy: Policy, terms: Terms) -> Iterator[tuple[str, str]]:
    subscribers = [
        name
        for name, member in terms.members.items()
        if member.subscribe is not None and name not in policy.require + policy.consult
    ]
    checks = [*policy.require, *policy.consult, *subscribers]
    for kind, agents in (
        ("triage", policy.triage),
        ("tool", policy.tools if policy.max_asks else ()),
        ("needs", [name for name in _needed_by(checks, terms) if name not in checks]),
        ("require", policy.require),
        ("consult", policy.consult),
        ("subscribe", sorted(subscribers)),
        ("on_request", policy.on_request if policy.max_requests else ()),
    ):
        yield from ((kind, agent) for agent in agents)


def _required(policy: Policy, terms: Terms) -> list[str]:
    subscribers = (name for name, member in terms.members.items() if member.required)
    return list(dict.fromkeys([*policy.require, *subscribers]))


def _needed_by(checks: Iterable[str], terms: Terms) -> list[str]:
    return with_needs((need for name in checks for need in terms.members[name].needs), terms.members)


def _shown_to_critics(executed: list[tuple[str, str]]) -> Iterator[Input]:
    for kind, agent in executed:
        if kind != "triage":  # the generator has that too
            yield Input("request" if kind in ("on_request", "tool") else "evidence", agent)


def _own_context(step: Traits, generator: Traits) -> Iterator[Input]:
    for setting, parts in step.context.items():
        if parts - generator.context.get(setting, frozenset()):
            yield Input("setting", setting)
    if step.configured and generator.sees is not None and (step.sees is None or step.sees - generator.sees):
        yield Input("setting", "inputs")


def _labels_escalate(traits: Traits, policy: Policy) -> bool:
    if traits.labels is None:
        return bool(policy.escalate_on)
    return bool(matching_labels(traits.labels, policy.escalate_on))


def _family(agent: str, generator: str | None, terms: Terms) -> Family:
    if generator is None:
        return "unknown"
    # One model is one family, whatever the config calls it.
    model = terms.traits_of(agent).model.lower()
    if model and model == terms.traits_of(generator).model.lower():
        return "shared"
    own, theirs = terms.members[agent].family, terms.members[generator].family
    if own is None or theirs is None:
        return "unknown"
    return "shared" if own.lower() == theirs.lower() else "distinct"


@dataclass(frozen=True, kw_only=True)
class Remark:
    """A finding or a note."""

    kind: str
    policy: str | None = None
    agent: str | None = None
    text: str
    advice: str
    cases: list[str] = field(default_factory=list)  # examples


@dataclass(frozen=True, kw_only=True)
class Audit:
    cases: int
    generators: dict[str, str | None]  # by policy
    steps: list[Step]
    findings: list[Remark]
    notes: list[Remark]


class _Weighed(NamedTuple):
    remark: Remark
    is_finding: bool = True


def audit(
    terms: Terms, track: TrackRecord, revoked: Mapping[str, str], acknowledged: Collection[str] = ()
) -> Audit:
    """`revoked` gives each revoked key's holder. Agents and policies that have been retired are left out."""
    recorded = {
        name: dataclasses.replace(terms.traits_of(name), model=model)
        for name, model in track.models.items()
        if not terms.traits_of(name).model
    }
    terms = dataclasses.replace(terms, traits={**terms.traits, **recorded})
    steps = {name: steps_of(name, terms) for name in sorted(terms.policies)}
    weighed = [each for name in steps for each in _of_policy(name, steps[name], terms)]
    for name, member in sorted(terms.members.items()):
        weighed += (*_flaky(name, track), *_stale(name, member, track), *_empty(name, track))
        weighed += _inventing(name, track)
    for gate, marks in track.overrides.items():
        if gate.policy in steps and gate.agent in (None, *(step.agent for step in steps[gate.policy])):
            weighed += _overridden(gate, marks)
    for key, holder in sorted(revoked.items()):
        weighed += _rested_on(key, holder, track, is_finding=key not in acknowledged)
    return Audit(
        cases=track.cases,
        generators={name: terms.policies[name].generator for name in steps},
        steps=[step for each in steps.values() for step in each],
        findings=[each.remark for each in weighed if each.is_finding],
        notes=[each.remark for each in weighed if not each.is_finding],
    )


def _of_policy(name: str, steps: list[Step], terms: Terms) -> Iterator[_Weighed]:
    policy = terms.policies[name]
    checks = {verifier: terms.members[verifier] for verifier in _required(policy, terms)}
    required = {member.tier for member in checks.values()}
    lacking = (check for tier, check in _CHECKS_CHEAPEST_FIRST.items() if tier not in required)
    cheapest = next(lacking, "one more test, of what the step was meant to catch")
    polish = policy.polish_rounds > 0
    as_polish = f"The policy declares itself polish. To make it a gate, require {cheapest}."
    if not checks:
        text = f"The policy {name} requires no check, so its cases can end unchecked, but never verified."
        advice = as_polish if polish else f"Add one to require. The cheapest is {cheapest}."
        yield _Weighed(Remark(kind="no-required-check", policy=name, text=text, advice=advice), not polish)
    elif all(each.when or (each.subscribe and agent not in policy.require) for agent, each in checks.items()):
        text = (
            f"Each required check of the policy {name} applies only to some cases. The others end unchecked."
        )
        advice = f"If every case should be checked, require one with no `when`. The cheapest is {cheapest}."
        yield _Weighed(Remark(kind="no-required-check", policy=name, text=text, advice=advice), False)
    for agent in dict.fromkeys(step.agent for step in steps if step.is_self_review):
        text = (
            f"In the policy {name}, {agent} knows nothing that {policy.generator} does not, "
            "can block nothing, and is of the same model family."
        )
        if not terms.traits_of(agent).configured:
            text += " Its settings are not at hand, so context of its own would not show."
        advice = as_polish if polish else f"Drop it. The cheapest check to put there is {cheapest}."
        yield _Weighed(
            Remark(kind="self-review", policy=name, agent=agent, text=text, advice=advice), not polish
        )


def _flaky(name: str, track: TrackRecord) -> Iterator[_Weighed]:
    marks = track.flakes.get(name, ())
    if bad := _bad(marks):
        text = f"{name} was flaky in {bad} of its latest {plural(len(marks), 'check')}."
        advice = "Mend it or set the unsteady part aside: flaky evidence neither verifies nor blocks."
        remark = Remark(kind="flaky-verifier", agent=name, text=text, advice=advice, cases=_examples(marks))
        yield _Weighed(remark, 100 * bad >= FLAKY_PERCENT * len(marks))


def _stale(name: str, member: Member, track: TrackRecord) -> Iterator[_Weighed]:
    if name not in track.readings:
        return
    record, time_ms = track.readings[name]
    as_of_ms, cases = record.body.method.as_of_ms, [record.body.case]
    age_ms = time_ms - (time_ms if as_of_ms is None else as_of_ms)
    if is_stale(CitableEvidence(record, member), time_ms):
        if as_of_ms is None:
            fault, advice = "had no date, which max_age needs", "Have it state as_of, or remove max_age."
        elif age_ms < 0:
            fault, advice = f"was dated {_spelled(-age_ms)} in the future", "Check its clock and time zone."
        else:
            fault = f"was {_spelled(age_ms)} old, past its max_age of {_spelled(member.max_age_ms or 0)}"
            advice = "Refresh the data, and schedule that."
        text = f"The data that {name} last judged by {fault}."
        yield _Weighed(Remark(kind="stale-data", agent=name, text=text, advice=advice, cases=cases))
    elif member.max_age_ms is None and age_ms > UNBOUNDED_AGE_DAYS * _DAY_MS:
        text = f"The data that {name} last judged by was {_spelled(age_ms)} old, and it has no max_age."
        advice = "If this data can go out of date, refresh it and set max_age."
        yield _Weighed(Remark(kind="stale-data", agent=name, text=text, advice=advice, cases=cases), False)


def _empty(name: str, track: TrackRecord) -> Iterator[_Weighed]:
    marks = track.empties.get(name, ())
    if bad := _bad(marks):
        tables = f" Last named as empty: {track.empty_tables[name]}" if name in track.empty_tables else ""
        text = f"{name} had no data to judge by in {bad} of its latest {plural(len(marks), 'check')}.{tables}"
        advice = "Give it data with rows in it: a run on nothing proves nothing."
        yield _Weighed(
            Remark(kind="empty-data", agent=name, text=text, advice=advice, cases=_examples(marks))
        )


def _inventing(name: str, track: TrackRecord) -> Iterator[_Weighed]:
    marks = track.inventions.get(name, ())
    if bad := _bad(marks):
        text = (
            f"{name} invented {bad} of its latest {plural(len(marks), 'citation')}: "
            "the evidence does not exist, or does not hold the quote."
        )
        advice = "Those carried nothing, but don't trust its other words. Change its prompt or its model."
        remark = Remark(
            kind="invented-citations", agent=name, text=text, advice=advice, cases=_examples(marks)
        )
        yield _Weighed(remark, 100 * bad >= INVENTED_PERCENT * len(marks))


def _overridden(gate: Gate, marks: Collection[Mark]) -> Iterator[_Weighed]:
    approved = _bad(marks)
    if approved < OVERRIDES_MIN or 2 * approved <= len(marks):
        return
    stopped = f"{gate.agent}'s {gate.reason} stopped" if gate.agent else f"were escalated ({gate.reason})"
    text = (
        f"In the policy {gate.policy}, people approved {approved} of the latest {len(marks)} "
        f"decided cases that {stopped}."
    )
    sign_off = gate.reason in _SIGN_OFFS
    advice = (
        "If that sign-off is wanted, all is well. If not, narrow what asks for it."
        if sign_off
        else "Read their reasons. Then mend the gate, or stop waving cases past it."
    )
    about = {"policy": gate.policy, "agent": gate.agent}
    remark = Remark(kind="overridden-gate", text=text, advice=advice, cases=_examples(marks), **about)
    yield _Weighed(remark, not sign_off)


def _rested_on(key: str, holder: str, track: TrackRecord, *, is_finding: bool) -> Iterator[_Weighed]:
    ended, waiting = track.reliance[key], track.waiting_on(key)
    if total := ended.cases + len(waiting):
        text = (
            f"The verdict on {plural(total, 'case')} rested on a key of {holder} that is now revoked. "
            f"Verified or approved: {ended.accepted:,}. Waiting for a person: {len(waiting):,}. The key: {key}"
        )
        advice = "If the key may have been misused by then, put those candidates through new cases."
        advice += " Then pass the key to --acknowledge." if is_finding else ""
        cases = [*reversed(ended.latest_accepted), *reversed(waiting), *reversed(ended.latest)]
        remark = Remark(kind="revoked-key", agent=holder, text=text, advice=advice, cases=_first(cases))
        yield _Weighed(remark, is_finding)


def _bad(marks: Iterable[Mark]) -> int:
    return sum(mark.bad for mark in marks)


def _examples(marks: Iterable[Mark]) -> list[str]:
    return _first(reversed([mark.case for mark in marks if mark.bad]))


def _first(cases: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(cases))[:EXAMPLES_MAX]


def _spelled(ms: int) -> str:
    for unit, length in (("day", _DAY_MS), ("hour", 3_600_000), ("minute", 60_000), ("second", 1000)):
        if ms >= 2 * length or ms == length:
            return plural(ms // length, unit)
    return f"{ms:,} ms"
