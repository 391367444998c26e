"""A board with no bus and no disk: signed records go straight to the rules, on a clock that tests move."""

import copy
import dataclasses
import hashlib
from contextlib import contextmanager
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from blackboard._records.bodies import (
    Assertion,
    Case,
    Citation,
    Claim,
    Decision,
    Evidence,
    Failure,
    Method,
    Objection,
    Rebuttal,
    Request,
    Review,
    Usage,
    objection_id,
)
from blackboard._records.charter import Charter, Member, Policy
from blackboard._records.envelope import Record, SigningKey, open_envelope, seal
from blackboard._records.errors import Refusal, RefusedError
from blackboard._records.files import File
from blackboard._rules import State, due_tick, start_tick, step

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

CAST = {
    "writer": {"role": "generator"},
    "tests": {"role": "verifier", "tier": "test"},
    "lint": {"role": "verifier", "tier": "static"},
    "rows": {"role": "verifier", "tier": "data"},
    "judge": {"role": "verifier", "tier": "opinion"},
    "sorter": {"role": "verifier", "tier": "static"},
    "reviewer": {"role": "critic"},
    "skeptic": {"role": "critic"},
    "alice": {"role": "submitter"},
    "bob": {"role": "submitter"},
    "olga": {"role": "operator"},
}


class Entry(NamedTuple):
    record: Record
    time_ms: int


def key_of(name):
    return SigningKey(hashlib.sha256(name.encode()).digest())


def objection(cites=None, quote=None, *, blocking=True, text="It deletes accounts."):
    """`cites` is an evidence record, whose whole output is the default quote, or any string."""
    if isinstance(cites, Record):
        cites, quote = cites.id, cites.body.output if quote is None else quote
    return Objection(text, blocking, () if cites is None else (Citation(cites, quote or ""),))


def cite(evidence, quote=None):
    return (Citation(evidence.id, evidence.body.output if quote is None else quote),)


def assertion(evidence=None, quote=None, text="Revenue was 41 million."):
    return Assertion(text, cite(evidence, quote) if evidence else ())


def rebuttal(review, evidence=None, quote=None, index=0):
    return Rebuttal(
        objection_id(review.id, index), "It was restated.", cite(evidence, quote) if evidence else ()
    )


def snapshot(state):
    """All that a state means. The heap of alarms sheds outdated ones whenever it is read."""
    alarm = state.next_alarm()
    return copy.deepcopy(dataclasses.replace(state, _alarms=[])), alarm and (alarm[0], alarm[1].id)


def replay(ledger):
    """Step a ledger through a fresh state, as a new referee would."""
    state = State()
    for record, time_ms in ledger:
        if isinstance(refusal := step(state, record, time_ms), Refusal):
            raise RefusedError(*refusal)
    return state


class Story:
    """Starts a board and opens a case. By default `writer` drafts, and `tests` must pass.

    `agents` changes or adds to the cast, as in `{"rows": {"max_age_ms": HOUR}}`. Other keywords are
    the policy's. Each answer goes to its author's open assignment in `case`, unless `fields` differ.
    Of several, it goes to the first, or to the one about the claim `on`.
    """

    def __init__(
        self, *, agents=None, labels=None, brought=False, once=False, name="payments", rules=1, **policy
    ):
        self.state = State()
        self.now = 1_700_000_000_000
        self.ledger = []  # every admitted Entry, in order
        self.blobs = {}  # by SHA-256, the content of each file that a claim names
        self.assignments = []  # the open ones, as told by each step
        self.keys = {}
        self._serial = 0
        self._claims = {}

        agents = agents or {}
        members = {agent: self.enrol(agent, **agents.get(agent, {})) for agent in CAST | agents}
        self.keys |= {"root": key_of("root"), "referee": key_of("referee")}
        first = Charter(
            author="root",
            nonce="0" * 32,
            name=name,
            rules=rules,
            root_keys=(self.keys["root"].public,),
            referee_keys=(self.keys["referee"].public,),
            members=members,
            policies={"default": Policy(**{"generator": "writer", "require": ("tests",)} | policy)},
        )
        self.charter = self.send(first)
        self.board = self.charter.id
        self.restart()
        self.open(labels=labels, brought=brought, once=once)

    # The referee

    def sign(self, body, signer=None):
        return open_envelope(seal(body, self.keys[signer or body.author]).envelope)

    def step(self, record):
        """Step one record, and leave any verdict that it causes unsigned."""
        result = step(self.state, record, self.now)
        if isinstance(result, Refusal):
            raise RefusedError(*result)
        self.ledger.append(Entry(record, self.now))
        for assignment in result.closed:
            self.assignments.remove(assignment)
        self.assignments += result.opened
        if record.kind == "claim":
            self._claims[record.case] = record
        return result

    def admit(self, record):
        verdict = self.step(record).verdict
        while verdict:
            verdict = self.step(self.sign(verdict)).verdict
        return record

    def send(self, body, signer=None):
        return self.admit(self.sign(body, signer))

    def wait(self, ms):
        """Let time pass with a referee running, which signs each tick as it falls due."""
        end = self.now + ms
        while (alarm := self.state.next_alarm()) and alarm[0] <= end:
            self.now = max(self.now, alarm[0])
            self.send(due_tick(self.state, self.now))
        self.now = end

    def restart(self, after=0):
        """Let time pass with no referee, then start one."""
        self.now += after
        self.send(start_tick(self.state, self.now))

    @contextmanager
    def refuses(self, reason):
        before = snapshot(self.state)
        with pytest.raises(RefusedError) as refused:
            yield
        assert refused.value.reason == reason, refused.value
        assert snapshot(self.state) == before, "a refusal changed the state"

    # The root

    def enrol(self, name, **terms):
        """Give `name` a new key to sign with, and return its entry for a charter."""
        self.keys[name] = key_of(f"{name} {self._next()}")
        usual = CAST.get(name, {} if "role" in terms else {"role": "verifier", "tier": "test"})
        return Member(keys=(self.keys[name].public,), **usual | terms)

    def successor(self, members=None, **fields):
        """The next charter. A member that is set to None leaves."""
        old = self.charter.body
        members = {name: member for name, member in (old.members | (members or {})).items() if member}
        chain = {"board": self.board, "nonce": None, "replaces": self.charter.id}
        return replace(old, members=members, **chain | fields)

    def amend(self, members=None, **fields):
        self.charter = self.send(self.successor(members, **fields))
        self.wait(0)

    def rotate(self, *names, revoke=False):
        """Give members new keys. Each old one, retired or revoked, stays in `keys` as "old NAME"."""
        members, revoked = {}, self.charter.body.revoked
        for name in names:
            old = self.keys[f"old {name}"] = self.keys[name]
            self.keys[name] = key_of(f"{name} {self._next()}")
            members[name] = replace(self.charter.body.members[name], keys=(self.keys[name].public,))
            revoked += (old.public,) if revoke else ()
        self.amend(members, revoked=revoked)

    def revoke(self, *names):
        self.rotate(*names, revoke=True)

    # The members

    def open(self, by="alice", *, labels=None, signer=None, **fields):
        defaults = {"board": self.board, "nonce": f"{self._next():032x}", "policy": "default"}
        body = Case(author=by, goal="Migrate the users.", labels=_pairs(labels), **defaults | fields)
        self.case = self.send(body, signer).id
        return self.case

    def claim(self, path="up.sql", content=None, *, by="writer", **fields):
        """Claim one file. Unless it is given, its content is new each time."""
        data = (f"draft {self._next()}" if content is None else content).encode()
        digest = hashlib.sha256(data).hexdigest()
        self.blobs[digest] = data
        return self._answer(Claim, by, {"files": (File(path, "file", digest, len(data)),)} | fields)

    def request(self, verifier="rows", text="SELECT count(*) FROM users", *, by="reviewer", **fields):
        return self._answer(
            Request, by, {"claim": self._claim_id(), "verifier": verifier, "text": text} | fields
        )

    def ask(self, tool="docs", text=None, *, by="writer", **fields):
        about = {"claim": None if by == "writer" else self._claim_id(), "tool": True}
        text = text or f"question {self._next()}"
        return self._answer(Request, by, about | {"verifier": tool, "text": text} | fields)

    def answer(self, request, output=None, outcome="info", **fields):
        """As a tool. By default the answer is about the whole case."""
        tool = request.body.verifier
        [task] = [task for task in self.tasks(tool) if task.request == request]
        said = {"outcome": outcome, "output": output or f"{tool} found answer {self._next()}"}
        turn = {"board": self.board, "case": self.case, "round": task.round, "attempt": task.attempt}
        return self.send(Evidence(author=tool, request=request.id, **said | turn | fields))

    def evidence(self, by, outcome="pass", output=None, *, labels=None, as_of=None, **fields):
        output = f"{by} says {outcome}, run {self._next()}" if output is None else output
        in_triage = fields.get("round", self._assignment(by)[0]) == 0
        said = {"outcome": outcome, "output": output, "labels": _pairs(labels)}
        about = {"claim": None if in_triage else self._claim_id(), "method": Method(as_of_ms=as_of)}
        return self._answer(Evidence, by, said | about | fields)

    def volunteer(self, by, outcome="info", output=None, **fields):
        return self.evidence(by, outcome, output, **{"round": self._round(), "attempt": 0} | fields)

    def review(self, *objections, by="reviewer", **fields):
        return self._answer(Review, by, {"claim": self._claim_id(), "objections": objections} | fields)

    def objection(self, cites=None, quote=None, *, blocking=True, by="reviewer"):
        return self.review(objection(cites, quote, blocking=blocking), by=by)

    def failure(self, by, **fields):
        return self._answer(Failure, by, {"error": "The worker was killed."} | fields)

    def give_up(self, by):
        """Fail the first attempt, and both of the default retries."""
        for _ in range(3):
            self.failure(by)

    def decide(self, *, approve, by="olga", signer=None, **fields):
        latest = self.verdicts[-1].id if self.verdicts else None
        defaults = {"board": self.board, "case": self.case, "verdict": latest, "reason": "I read it."}
        return self.send(Decision(author=by, approve=approve, **defaults | fields), signer)

    def steer(self, action, *, by="olga", **fields):
        return self.decide(approve=False, action=action, by=by, **fields)

    # What happened in `case`

    @property
    def verdicts(self):
        return [record for record, _ in self.ledger if record.kind == "verdict" and record.case == self.case]

    @property
    def verdict(self):
        return self.verdicts[-1].body

    @property
    def results(self):
        return [(record.body.outcome, record.body.reason) for record in self.verdicts]

    @property
    def result(self):
        return self.results[-1] if self.verdicts else None

    @property
    def rulings(self):
        return [(r.standing, r.reason) for review in self.verdict.rulings for r in review.objections]

    @property
    def checks(self):
        return {check.verifier: check.status for check in self.verdict.checks}

    @property
    def asked(self):
        return sorted(assignment.agent for assignment in self.assignments if assignment.case == self.case)

    def _answer(self, kind, by, fields):
        signer, usage = fields.pop("signer", None), Usage(tokens=fields.pop("tokens", 0))
        round_, attempt = self._assignment(by)
        defaults = {"board": self.board, "case": self.case, "round": round_, "attempt": attempt}
        on, assigned = fields.pop("on", None), self.tasks(by)
        case = self.state.cases.get(self.case)
        for task in (
            assigned
            if case and case.policy.samples + len(case.policy.on_request + case.policy.tools) > 1
            else ()
        ):
            sample = case.sample_of(task)
            if on in (None, sample.claim) and fields.get("sample", task.sample) == task.sample:
                told = {
                    "sample": task.sample,
                    "claim": sample.claim_id,
                    "request": task.request and task.request.id,
                }
                fields |= {key: told[key] for key in told if key in kind.__struct_fields__}
                defaults["attempt"] = task.attempt
                break
        return self.send(kind(author=by, **{"usage": usage} | defaults | fields), signer)

    def tasks(self, agent):
        case = self.state.cases.get(self.case)
        return [task for task in case.tasks() if task.open and task.agent == agent] if case else []

    def _assignment(self, agent):
        mine = ((a.round, a.attempt) for a in self.assignments if (a.case, a.agent) == (self.case, agent))
        return next(mine, None) or (self._round(), 1)

    def _round(self):
        case = self.state.cases.get(self.case)
        return case.round.number if case else 1

    def _claim_id(self):
        return self._claims[self.case].id if self.case in self._claims else "0" * 64

    def _next(self):
        self._serial += 1
        return self._serial


def _pairs(labels):
    return tuple(labels.items() if isinstance(labels, dict) else labels or ())
