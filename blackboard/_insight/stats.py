"""A ledger's statistics, kept up to date a record at a time.

    tally = Tally()
    for entry in checked.records:
        tally.add(entry)
    stats = tally.snapshot()  # more records may follow

The tally holds the file of each open case. When a case ends, it is added to the sums and forgotten, so memory
grows only with the open cases, the members and the policies. A snapshot adds the open cases to a copy of the
sums. In the figures, a rate is a fraction, or None where there was nothing to count.
"""

import copy
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from blackboard._cases.case import CaseFile, outcome_of
from blackboard._ledger.block import CheckedEntry
from blackboard._records.bodies import (
    Answer,
    Case,
    Decision,
    Erasure,
    Evidence,
    Failure,
    Request,
    Review,
    Verdict,
)
from blackboard._records.charter import Charter
from blackboard._records.envelope import Record
from blackboard._records.fields import Label
from blackboard._records.files import fold_ascii
from blackboard._rules import PASSING

from .versions import VersionStats, VersionTally

GOAL_CHARS_KEPT = 200
# Values have a limit for each key, so that one such as a ticket's number crowds out no other.
LABEL_KEYS_MAX = 100
LABEL_VALUES_MAX = 50
_BY_A_PERSON = ("decision", "cancelled")  # the reasons of verdicts that judge nothing
INVENTED = ("unknown-evidence", "quote-not-found")
# `escalated` here is a case that still waits for a person, and `open` one that is still being worked on.
STANDINGS = ("verified", "unchecked", "rejected", "approved", "declined", "escalated", "open")


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """Of a group of cases. A case is settled once it has ended or has been escalated."""

    cases: int
    settled: int
    outcomes: dict[str, int]  # each of STANDINGS, in that order
    escalations: int  # the cases that ever were, however often
    escalation_rate: float | None  # of the settled cases
    escalation_reasons: dict[str, int]  # the cases that each stopped, the commonest first
    verdict_reasons: dict[str, int]  # of every verdict
    retries: int


@dataclass(frozen=True, kw_only=True)
class RoundLift:
    """Of a policy's cases that have had any verdict. Polish rounds are left out: their case had passed already."""

    round: int
    cases: int  # those that had a claim judged in this round
    accepted: int  # those that stand passed, having first passed in this round
    lift: float  # `accepted`, of all the cases that have had a verdict
    cumulative: float
    tokens: int


@dataclass(frozen=True, kw_only=True)
class Polish:
    rounds: int
    kept: int  # those whose claim took the earlier one's place
    tokens: int


@dataclass(frozen=True, kw_only=True)
class PolicyStats(Outcomes):
    policy: str
    rounds: list[RoundLift]
    polish: Polish
    passed_over: dict[str, int]  # samples and polishes that no verdict was about, by reason


@dataclass(frozen=True, kw_only=True)
class LabelStats(Outcomes):
    key: str
    value: str | None  # None stands for all of the key's values past the limit


@dataclass(frozen=True, kw_only=True)
class CriticStats:
    """Objections count once a verdict has ruled on them."""

    critic: str
    reviews: int
    requests: int
    upheld: int
    advisory: int
    advisory_reasons: dict[str, int]
    citations: int
    invented: int  # citations of evidence that does not exist, or of words that are not in it
    invented_rate: float | None


@dataclass(frozen=True, kw_only=True)
class VerifierStats:
    """A check is all that the verifier said of one claim, or in one case's triage."""

    verifier: str
    checks: int
    passed: int
    failed: int
    info: int
    flaky: int
    failure_rate: float | None  # of the checks
    flake_rate: float | None
    requests: int  # answers to agents. They are no checks: a critic asks for what it expects to fail
    errors: int  # attempts that gave no evidence
    skipped: int  # this and the next: verdicts that list it so
    blocked: int


@dataclass(frozen=True, kw_only=True)
class ClaimantStats:
    """Of a generator or a submitter. Assertions and rebuttals count once a verdict has ruled on them."""

    agent: str
    assertions: int
    assertions_held: int
    rebuttals: int
    rebuttals_held: int
    citations: int
    invented: int
    invented_rate: float | None


@dataclass(frozen=True, kw_only=True)
class AgentCost:
    """Tokens and time are as the agent reported them."""

    agent: str
    role: str
    answers: int  # errors too
    errors: int
    tokens: int
    time_ms: int
    tool_calls: int  # those that it made


@dataclass(frozen=True, kw_only=True)
class CaseCost:
    case: str
    goal: str  # its start
    policy: str
    outcome: str  # one of STANDINGS
    rounds: int
    tokens: int
    time_ms: int  # its agents', summed
    elapsed_ms: int  # from its opening to its latest record, a person's decision apart


@dataclass(frozen=True, kw_only=True)
class Stats:
    records: int
    tokens: int
    time_ms: int
    total: Outcomes
    policies: list[PolicyStats]  # by name
    labels: list[LabelStats]  # by key, then the commonest value first
    labels_left_out: int  # how often a label was met whose key is past the limit
    critics: list[CriticStats]  # by name
    verifiers: list[VerifierStats]  # by name
    claimants: list[ClaimantStats]  # by name
    agents: list[AgentCost]  # the costliest first: by tokens, then by time
    costliest: list[CaseCost]  # likewise
    versions: list[VersionStats]  # by agent, then the latest to answer last


@dataclass(slots=True)
class _Group:
    """The sums behind `Outcomes`."""

    standings: Counter[str] = field(default_factory=Counter)
    escalations: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    cases: Counter[str] = field(default_factory=Counter)  # settled, escalated; and their retries

    def count(self, standing: str, verdicts: list[Verdict], retries: int) -> None:
        self.standings[standing] += 1
        self.reasons.update(verdict.reason for verdict in verdicts)
        if stopped_by := {verdict.reason for verdict in verdicts if verdict.outcome == "escalated"}:
            self.escalations.update(stopped_by)
            self.cases["escalated"] += 1
        self.cases["settled"] += standing != "open" or bool(stopped_by)
        self.cases["retries"] += retries

    def copy(self) -> "_Group":
        return _Group(self.standings.copy(), self.escalations.copy(), self.reasons.copy(), self.cases.copy())

    def figures(self) -> dict[str, Any]:
        settled, escalated = self.cases["settled"], self.cases["escalated"]
        return {
            "cases": self.standings.total(),
            "settled": settled,
            "outcomes": {standing: self.standings[standing] for standing in STANDINGS},
            "escalations": escalated,
            "escalation_rate": _rate(escalated, settled),
            "escalation_reasons": _commonest_first(self.escalations),
            "verdict_reasons": _commonest_first(self.reasons),
            "retries": self.cases["retries"],
        }


@dataclass(slots=True)
class _PolicySums:
    group: _Group = field(default_factory=_Group)
    judged: int = 0  # cases with a verdict. A gate that failed often stays at `revise` for good
    ran: Counter[int] = field(default_factory=Counter)  # this and the next two by round
    accepted: Counter[int] = field(default_factory=Counter)
    tokens: Counter[int] = field(default_factory=Counter)
    polish: Counter[str] = field(default_factory=lambda: Counter(rounds=0, kept=0, tokens=0))
    passed_over: Counter[str] = field(default_factory=Counter)

    def count(self, verdicts: list[Verdict], claimed: set[int], tokens: Counter[int]) -> None:
        self.judged += bool(verdicts)
        passed_in, before = None, None
        for verdict, following in pairwise([*verdicts, None]):
            assert verdict is not None
            if following and following.round == verdict.round and following.reason not in _BY_A_PERSON:
                continue  # it was retried or sent back, so the next is the round's verdict
            number, passes = verdict.round, verdict.reason == "polish" or verdict.outcome in PASSING
            passed_in = (passed_in or number) if passes else None
            for claim in verdict.passed_over:
                self.passed_over[claim.reason] += 1
            # A person's decision on an escalated round is that round's second verdict.
            if number in claimed and not (before and before.round == number):
                if before and before.reason == "polish":
                    kept = passes and verdict.claim != before.claim
                    self.polish.update(rounds=1, kept=int(kept), tokens=tokens[number])
                else:
                    self.ran[number] += 1
                    self.tokens[number] += tokens[number]
            before = verdict
        if passed_in:
            self.accepted[passed_in] += 1

    def figures(self, policy: str) -> PolicyStats:
        rounds, so_far = [], 0
        for number in sorted(self.ran):
            so_far += self.accepted[number]
            rounds.append(
                RoundLift(
                    round=number,
                    cases=self.ran[number],
                    accepted=self.accepted[number],
                    lift=self.accepted[number] / self.judged,
                    cumulative=so_far / self.judged,
                    tokens=self.tokens[number],
                )
            )
        return PolicyStats(
            **self.group.figures(),
            policy=policy,
            rounds=rounds,
            polish=Polish(**self.polish),
            passed_over=_commonest_first(self.passed_over),
        )


class Tally:
    """Takes checked records in ledger order: all of them, or the charters and those of some cases."""

    def __init__(self, costliest: int = 10) -> None:
        self._costliest_max = costliest
        self._records = 0
        self._roles: dict[str, str] = {}
        self._revoked: frozenset[str] = frozenset()
        self._open: dict[str, CaseFile] = {}
        self._opened_ms: dict[str, int] = {}  # a file has no times
        self._latest_ms: dict[str, int] = {}
        self._label_values: dict[str, set[str]] = {}
        self._labels_left_out = 0
        # Of the cases that have ended:
        self._total = _Group()
        self._policies: defaultdict[str, _PolicySums] = defaultdict(_PolicySums)
        self._labels: defaultdict[tuple[str, str | None], _Group] = defaultdict(_Group)
        self._costliest: list[CaseCost] = []
        # By agent:
        self._costs: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._verifiers: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._critics: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._claimants: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._advisory: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._versions = VersionTally()

    def add(self, entry: CheckedEntry) -> None:
        record: Record[Any] = entry.record
        body, time_ms = entry.record.body, entry.time_ms
        self._records += 1
        if isinstance(body, Charter):
            self._roles |= {name: member.role for name, member in body.members.items()}
            self._revoked = frozenset(body.revoked)
        elif isinstance(body, Case):
            self._open[record.id] = CaseFile(record)
            self._opened_ms[record.id] = self._latest_ms[record.id] = time_ms
            self._admit_labels(body.own_labels)
        elif isinstance(body, Erasure):
            # The case is still open here if it was erased while its records were being read.
            for of_open_cases in (self._open, self._opened_ms, self._latest_ms):
                of_open_cases.pop(body.case, None)
        elif file := self._open.get(record.case or ""):
            if isinstance(body, Answer):
                self._count_answer(body)
                self._latest_ms[file.id] = time_ms
            elif isinstance(body, Verdict):
                self._count_checks(file)
                self._count_rulings(file, body)
                self._versions.add_verdict(file, body)
                if body.reason not in _BY_A_PERSON:
                    self._latest_ms[file.id] = time_ms
            elif isinstance(body, Decision) and body.action in ("revise", "retry"):
                self._opened_ms[file.id] += time_ms - self._latest_ms[file.id]  # the wait does not count
                self._latest_ms[file.id] = time_ms
            file.add(record)
            if file.is_final:
                self._count_case(file)
                del self._open[file.id], self._opened_ms[file.id], self._latest_ms[file.id]

    def snapshot(self) -> Stats:
        """Plain data that later records leave alone. It takes time in step with the open cases."""
        sums = copy.copy(self)
        sums._total, sums._costliest = self._total.copy(), self._costliest.copy()
        sums._policies, sums._verifiers = copy.deepcopy((self._policies, self._verifiers))
        sums._labels = defaultdict(_Group, {label: group.copy() for label, group in self._labels.items()})
        for file in self._open.values():
            sums._count_checks(file)
            sums._count_case(file)
        return sums._figures()

    def _admit_labels(self, labels: Iterable[Label]) -> None:
        for key, value in map(_folded, labels):
            if key not in self._label_values and len(self._label_values) == LABEL_KEYS_MAX:
                self._labels_left_out += 1
            elif len(values := self._label_values.setdefault(key, set())) < LABEL_VALUES_MAX:
                values.add(value)

    def _count_answer(self, answer: Answer) -> None:
        agent, costs = answer.author, self._costs[answer.author]
        is_tool_call = isinstance(answer, Request) and answer.tool
        costs["tool_calls" if is_tool_call else "answers"] += 1
        costs["tokens"] += answer.usage.tokens
        costs["time_ms"] += answer.usage.time_ms
        if not is_tool_call:
            self._versions.add_answer(answer)
        match answer:
            case Evidence():
                self._admit_labels(answer.labels)
                self._verifiers[agent]["requests"] += bool(answer.request)
            case Review():
                self._critics[agent]["reviews"] += 1
            case Request(tool=False):
                self._critics[agent]["requests"] += 1
            case Failure():
                costs["errors"] += 1
                if self._roles.get(agent) == "verifier":
                    self._verifiers[agent]["errors"] += 1

    def _count_checks(self, file: CaseFile) -> None:
        for check in file.unjudged_checks():
            # What a revoked key said counts only until it is said again, by another.
            said = (each for each in check if each.key == check[-1].key or each.key not in self._revoked)
            self._verifiers[check[0].body.author][outcome_of(said)] += 1

    def _count_rulings(self, file: CaseFile, verdict: Verdict) -> None:
        for check in verdict.checks if verdict.reason != "sent-back" else ():
            if check.status in ("skipped", "blocked"):
                self._verifiers[check.verifier][check.status] += 1
        verdict = file.first_rulings(verdict)
        for kind, ruled in (("assertions", verdict.assertions), ("rebuttals", verdict.rebuttals)):
            for ruling in ruled:
                counts = self._claimants[file.records[verdict.claim or ""].body.author]
                counts.update({kind: 1, f"{kind}_held": int(ruling.standing == "upheld")})
                counts.update(
                    citations=len(ruling.citations), invented=sum(why in INVENTED for why in ruling.citations)
                )
        for review, rulings in file.rulings(verdict):
            for ruling in rulings:
                invented = sum(why in INVENTED for why in ruling.citations)
                self._critics[review.author].update(citations=len(ruling.citations), invented=invented)
                self._versions.add_ruling(review, ruling.standing)
                if ruling.standing == "upheld":
                    self._critics[review.author]["upheld"] += 1
                else:
                    self._advisory[review.author][ruling.reason] += 1

    def _count_case(self, file: CaseFile) -> None:
        verdicts = [record.body for record in file.verdicts()]
        tokens: Counter[int] = Counter()  # by round
        time_ms = 0
        for record in file.records.values():
            if isinstance(answer := record.body, Answer):
                tokens[answer.round] += answer.usage.tokens
                time_ms += answer.usage.time_ms
        standing = file.verdict.body.outcome if file.verdict else "revise"
        retries = sum(each.body.action == "retry" for round_ in file.rounds for each in round_.steering)
        cost = CaseCost(
            case=file.id,
            goal=file.opening.goal[:GOAL_CHARS_KEPT],
            policy=file.opening.policy,
            outcome="open" if standing == "revise" else standing,
            rounds=claims[-1].body.round if (claims := file.claims()) else 0,
            tokens=tokens.total(),
            time_ms=time_ms,
            elapsed_ms=self._latest_ms[file.id] - self._opened_ms[file.id],
        )
        for group in (self._total, self._policies[cost.policy].group):
            group.count(cost.outcome, verdicts, retries)
        self._policies[cost.policy].count(verdicts, {claim.body.round for claim in claims}, tokens)
        known, labels = self._label_values, map(_folded, file.labels)
        for label in {(key, value if value in known[key] else None) for key, value in labels if key in known}:
            self._labels[label].count(cost.outcome, verdicts, retries)
        self._costliest.append(cost)
        if len(self._costliest) > 2 * self._costliest_max:
            self._costliest = heapq.nlargest(self._costliest_max, self._costliest, key=_cost)

    def _figures(self) -> Stats:
        agents = sorted(map(self._agent_cost, sorted(self._costs)), key=_cost, reverse=True)
        labels = [LabelStats(**group.figures(), key=k, value=v) for (k, v), group in self._labels.items()]
        return Stats(
            records=self._records,
            tokens=sum(agent.tokens for agent in agents),
            time_ms=sum(agent.time_ms for agent in agents),
            total=Outcomes(**self._total.figures()),
            policies=[self._policies[name].figures(name) for name in sorted(self._policies)],
            labels=sorted(labels, key=lambda each: (each.key, each.value is None, -each.cases, each.value)),
            labels_left_out=self._labels_left_out,
            critics=[self._critic(name) for name in sorted(self._critics)],
            verifiers=[self._verifier(name) for name in sorted(self._verifiers)],
            claimants=[self._claimant(name) for name in sorted(self._claimants)],
            agents=agents,
            versions=self._versions.figures(),
            costliest=heapq.nlargest(self._costliest_max, self._costliest, key=_cost),
        )

    def _critic(self, name: str) -> CriticStats:
        counts, advisory = self._critics[name], self._advisory[name]
        return CriticStats(
            critic=name,
            reviews=counts["reviews"],
            requests=counts["requests"],
            upheld=counts["upheld"],
            advisory=advisory.total(),
            advisory_reasons=_commonest_first(advisory),
            citations=counts["citations"],
            invented=counts["invented"],
            invented_rate=_rate(counts["invented"], counts["citations"]),
        )

    def _verifier(self, name: str) -> VerifierStats:
        counts = self._verifiers[name]
        checks = counts["pass"] + counts["fail"] + counts["info"] + counts["flaky"]
        return VerifierStats(
            verifier=name,
            checks=checks,
            passed=counts["pass"],
            failed=counts["fail"],
            info=counts["info"],
            flaky=counts["flaky"],
            failure_rate=_rate(counts["fail"], checks),
            flake_rate=_rate(counts["flaky"], checks),
            requests=counts["requests"],
            errors=counts["errors"],
            skipped=counts["skipped"],
            blocked=counts["blocked"],
        )

    def _claimant(self, name: str) -> ClaimantStats:
        counts = self._claimants[name]
        kinds = ("assertions", "assertions_held", "rebuttals", "rebuttals_held", "citations", "invented")
        rate = _rate(counts["invented"], counts["citations"])
        return ClaimantStats(agent=name, **{kind: counts[kind] for kind in kinds}, invented_rate=rate)

    def _agent_cost(self, name: str) -> AgentCost:
        counts = {
            each: self._costs[name][each] for each in ("answers", "errors", "tokens", "time_ms", "tool_calls")
        }
        return AgentCost(agent=name, role=self._roles[name], **counts)


def _folded(label: Label) -> Label:
    """The rules match labels in any ASCII letter case."""
    return fold_ascii(label[0]), fold_ascii(label[1])


def _rate(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _commonest_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _cost(spender: AgentCost | CaseCost) -> tuple[int, int]:
    return spender.tokens, spender.time_ms
