"""What the rules remember: who may sign, the time, and each open case. Every version shares these types.

    State -> CaseState -> Round -> Sample -> Task

A round has one sample for each claim that it asks for, and a task is what one agent owes one sample.
Nothing here is stored. A referee that restarts builds it again by stepping the records of the open cases.
"""

import heapq
import shlex
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, NamedTuple

from blackboard._records.bodies import (
    Answer,
    Body,
    Case,
    Claim,
    Evidence,
    Rebuttal,
    Request,
    Review,
    Ruling,
    Verdict,
)
from blackboard._records.charter import Charter, Holder, Member, Policy
from blackboard._records.envelope import Record
from blackboard._records.errors import Refusal
from blackboard._records.fields import REFEREE

CLOCK_SKEW_MS_MAX = 5 * 60_000


@dataclass(slots=True)
class Membership:
    """A charter in force, with what its predecessors settled for good."""

    board: str
    charter_id: str
    charter: Charter
    holders: dict[str, Holder]
    ever_held: dict[str, Holder]
    revoked: frozenset[str]
    signers: Mapping[str, tuple[str, ...]]  # by kind of record, the roles that may sign it
    subscribers: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        members = self.charter.members.items()
        self.subscribers = tuple(sorted(name for name, member in members if member.subscribe is not None))

    @property
    def referee_keys_ever(self) -> list[str]:
        return [key for key, holder in self.ever_held.items() if holder.role == REFEREE]

    def check_key(self, key: str, name: str) -> Refusal | None:
        """Say why `key` can't speak for `name` now, if it can't."""
        holder = self.holders.get(key)
        if key in self.revoked:
            return Refusal(
                "revoked-key",
                f"The key of {name!r} ({key}) is revoked. "
                f"Make another with `blackboard key new {shlex.quote(name)} --rotate`, then run `blackboard apply`.",
            )
        if holder is None and key in self.ever_held:
            return Refusal(
                "unknown-signer",
                f"The board has retired this key of {name!r} ({key}). If it was rotated, restart with the new one.",
            )
        if holder is None:
            return Refusal(
                "unknown-signer",
                f"The board does not know the key of {name!r} ({key}). "
                "Put it in blackboard.toml as that member's public_key, then run `blackboard apply`.",
            )
        if holder.name != name:
            return Refusal("wrong-author", f"This key belongs to {holder.name!r}, not to {name!r}.")
        return None

    def check_signer(self, record: Record[Body]) -> Refusal | None:
        """Say why a record's signer may not make it on this board, if so."""
        body = record.body
        if body.board != self.board:
            return Refusal("wrong-board", f"The {record.kind} is for another board than {self.board}.")
        if refusal := self.check_key(record.key, body.author):
            return refusal
        role = self.holders[record.key].role
        if role not in self.signers.get(record.kind, ()):
            return Refusal(
                "wrong-role", f"{body.author!r} has the role {role}, which signs no {record.kind}."
            )
        return None


@dataclass(slots=True)
class CitableEvidence:
    """Evidence that can still be cited, with its verifier's terms."""

    record: Record[Evidence]
    terms: Member
    order: int = 0
    void: bool = False
    asked_by: str | None = None  # the key, if this answers a request
    searchable: tuple[str, str] | None = None  # its output as quotes see it, with and without boilerplate


def is_flaky(citable: CitableEvidence, citables: Iterable[CitableEvidence]) -> bool:
    """Answers to different requests may well differ."""
    this = citable.record.body
    outcomes = {
        that.outcome
        for other in citables
        if (that := other.record.body).author == this.author
        and (that.claim, that.request) == (this.claim, this.request)
        and not other.void
    }
    return are_flaky(outcomes)


def are_flaky(outcomes: Container[str]) -> bool:
    """Of all that one verifier said in answer to one question."""
    return "flaky" in outcomes or ("pass" in outcomes and "fail" in outcomes)


def is_void(evidence: Record[Evidence], requests: Iterable[Record[Request]], revoked: Container[str]) -> bool:
    """Evidence falls with the key that signed it, and with the key that asked for it."""
    asked_by = (request.key for request in requests if request.id == evidence.body.request)
    return any(key in revoked for key in (evidence.key, *asked_by))


def is_stale(citable: CitableEvidence, now_ms: int) -> bool:
    max_age_ms, as_of_ms = citable.terms.max_age_ms, citable.record.body.method.as_of_ms
    if max_age_ms is None:
        return False
    # A date in the future would otherwise stay fresh for as long as its sender liked.
    return as_of_ms is None or not -CLOCK_SKEW_MS_MAX <= now_ms - as_of_ms <= max_age_ms


class Assignment(NamedTuple):
    case: str
    round: int
    agent: str
    attempt: int

    @classmethod
    def answered_by(cls, answer: Answer) -> "Assignment":
        return cls(answer.case, answer.round, answer.author, answer.attempt)


@dataclass(slots=True)
class Task:
    """What one agent owes one sample, over all of its attempts."""

    agent: str
    round: int
    sample: int
    terms: Member
    attempt: int = 0
    open: bool = False
    answer: Record[Body] | None = None
    failures: list[Record[Body]] = field(default_factory=list)
    dropped: bool = False  # it left the charter, or it is a subscriber whose time ran out
    lapses_ms: int | None = None  # only a subscriber's task lapses
    request: Record[Request] | None = None  # the one that a verifier is to answer
    may_request: bool = False  # whether the round had requests left when this critic was assigned
    built_on: tuple[str, ...] = ()  # the evidence of its `needs` when it was assigned
    unfunded: bool = False  # it was due, but the case had spent its tokens

    @property
    def given_up(self) -> bool:
        return self.answer is None and (self.dropped or len(self.failures) > self.terms.retries)

    def has_left(self, membership: Membership) -> bool:
        member = membership.charter.members.get(self.agent)
        return member is None or member.role != self.terms.role


class Stage(NamedTuple):
    """Where a check stands. `blockers` stop the checks that need it: it, or its needs, failed or gave up."""

    state: Literal["skipped", "waiting", "done", "blocked"]
    blockers: tuple[str, ...] = ()


@dataclass(slots=True)
class Sample:
    """One claim, and all that is said about it. Triage is a sample with no claim, and holds what is about none."""

    round: int
    number: int = 1
    claim: Record[Claim] | None = None
    candidate: str | None = None
    identity: str | None = None  # a claim with the same one is a repeat
    order: int = 0
    repeated: bool = False
    protected: tuple[str, ...] = ()
    subscribers: tuple[str, ...] | None = None  # fixed when the checks begin
    tasks: dict[str, Task] = field(default_factory=dict)
    inquiries: list[Task] = field(default_factory=list)  # one for each request that was granted
    citables: dict[str, CitableEvidence] = field(default_factory=dict)
    reviews: dict[str, tuple[Record[Review], int]] = field(default_factory=dict)  # by critic, with order
    # From here on, rules 2.
    asks: list[Task] = field(default_factory=list)  # one for each request to a tool
    required: tuple[str, ...] = ()  # the policy's, and the required subscribers
    stages: dict[str, Stage] = field(default_factory=dict)
    touched: dict[tuple[str, ...], list[str]] = field(default_factory=dict)  # matching paths, by patterns
    rebuttals: tuple[Ruling, ...] = ()
    rebutted: frozenset[str] = frozenset()  # the critics against whom this candidate stands again
    carried: Mapping[str, CitableEvidence] = field(default_factory=dict)  # from the round before

    @property
    def claim_id(self) -> str | None:
        return self.claim.id if self.claim else None

    def all_tasks(self) -> list[Task]:
        return [*self.tasks.values(), *self.inquiries, *self.asks]


@dataclass(slots=True)
class Round:
    number: int
    samples: list[Sample]
    requests: int = 0
    asks: int = 0

    @classmethod
    def of(cls, number: int, samples: int = 1) -> "Round":
        return cls(number, [Sample(number, each + 1) for each in range(samples)])

    def claimed(self) -> list[Sample]:
        """The samples that have their claim, in ledger order."""
        claimed = [sample for sample in self.samples if sample.claim]
        return sorted(claimed, key=attrgetter("order")) if len(claimed) > 1 else claimed

    def sample_about(self, claim: str | None) -> Sample | None:
        for sample in self.samples:
            if sample.claim and sample.claim.id == claim:
                return sample
        return None


@dataclass(slots=True)
class CaseState:
    id: str
    opening: Case
    membership: Membership  # the one that the case opened with
    policy: Policy
    deadline_ms: int
    labels: dict[tuple[str, str], None]  # an ordered set
    triage: Sample = field(default_factory=lambda: Sample(0))
    round: Round = field(init=False)
    # By round and agent. They count across samples and requests, so that no two assignments are alike.
    attempts: dict[tuple[int, str], int] = field(default_factory=dict)
    assigned: dict[Assignment, Task] = field(default_factory=dict)  # the open tasks, as of the last record
    records: int = 0
    ticks: int = 0
    due_ms: int | None = None
    latest_claim: tuple[str, str] | None = None  # its ID, and its candidate's digest
    latest_verdict: str | None = None
    escalated: bool = False
    candidates: set[str] = field(default_factory=set)
    past_evidence: set[str] = field(default_factory=set)
    asked_for_person: bool = False
    doubts: list[str] = field(default_factory=list)
    tokens: int = 0
    best_score: float | None = None
    stalled_rounds: int = 0
    polishes: int = 0
    unpolished: Sample | None = None  # the passing claim that this round polishes
    # From here on, rules 2.
    objected: Sample | None = None  # the last round's, if an objection to it was upheld
    upheld: dict[str, str] = field(default_factory=dict)  # the critic of each such objection, by its ID
    last_brought: tuple[str | None, tuple[Rebuttal, ...]] | None = None  # an identity, and its rebuttals
    escalation: Verdict | None = None
    retried: str | None = None  # the decision, until the next verdict

    def __post_init__(self) -> None:
        self.begin_round(1)

    def begin_round(self, number: int) -> None:
        self.round = Round.of(number, 1 if self.brought else self.policy.samples)

    @property
    def brought(self) -> bool:
        return self.opening.brought or self.policy.generator is None

    @property
    def awaits_submitter(self) -> bool:
        return self.brought and self.round.samples[0].claim is None and not self.escalated

    def tasks(self) -> list[Task]:
        tasks = list(self.triage.tasks.values())
        for sample in self.round.samples:
            tasks += sample.tasks.values()
            tasks += sample.inquiries
            tasks += sample.asks
        return tasks

    def sample_of(self, task: Task) -> Sample:
        return self.round.samples[task.sample - 1] if task.round else self.triage

    def assignments(self) -> list[Assignment]:
        return list(self.assigned)

    def awaited(self) -> list[str]:
        agents = list(dict.fromkeys(task.agent for task in self.tasks() if task.open))
        return [*agents, self.opening.author] if self.awaits_submitter else agents

    def terms_of(self, agent: str, role: str, current: Membership) -> Member | None:
        """A member's terms as the case opened with them or, if it joined later, as they are now."""
        for membership in (self.membership, current):
            member = membership.charter.members.get(agent)
            if member and member.role == role:
                return member
        return None


@dataclass(slots=True)
class State:
    membership: Membership | None = None
    epoch: int = 0
    now_ms: int = 0
    idle_ms: int = 0
    cases: dict[str, CaseState] = field(default_factory=dict)
    owed: Verdict | None = None  # derived, and due as the very next record
    _alarms: list[tuple[int, str]] = field(default_factory=list)

    @property
    def clock_ms(self) -> int:
        """The time that deadlines run on. It stands still while there is no referee."""
        return self.now_ms - self.idle_ms

    def set_alarm(self, case: CaseState, due_ms: int | None) -> None:
        if due_ms == case.due_ms:
            return
        case.due_ms = due_ms
        if due_ms is not None:
            heapq.heappush(self._alarms, (due_ms, case.id))
        # Outdated alarms stay in the heap, so shed them before they outnumber the open cases.
        if len(self._alarms) > 4 * len(self.cases) + 64:
            self._alarms = sorted((c.due_ms, c.id) for c in self.cases.values() if c.due_ms is not None)

    def lapse(self, case: CaseState, task: Task, clock_ms: int) -> None:
        """Bring forward the time at which a subscriber's task lapses."""
        task.lapses_ms = clock_ms
        self.set_alarm(case, clock_ms)

    def next_alarm(self) -> tuple[int, CaseState] | None:
        """The case in which something falls due first, and when by the wall clock."""
        while self._alarms:
            due_ms, case_id = self._alarms[0]
            case = self.cases.get(case_id)
            if case and case.due_ms == due_ms:
                return due_ms + self.idle_ms, case
            heapq.heappop(self._alarms)
        return None
