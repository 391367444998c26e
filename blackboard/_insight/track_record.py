"""What an audit keeps of a ledger: how each agent and gate did lately, and what rests on each key.

It holds the file of each open case, and of an ended one only marks in windows of a fixed length. So memory
grows with the open cases and the charters, not with the ledger.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from blackboard._cases.case import CaseFile, outcome_of
from blackboard._ledger.block import CheckedEntry
from blackboard._records.bodies import Answer, Case, Evidence, Failure, Verdict
from blackboard._records.charter import Charter, Member
from blackboard._records.envelope import Record
from blackboard._records.fields import ACCEPTED

from .stats import INVENTED

# Only the latest count, so that a fault that was mended stops being reported.
CHECKS_KEPT = 100
CITATIONS_KEPT = 100
DECISIONS_KEPT = 20
EXAMPLES_MAX = 20

# A data verifier that met tables with no rows attaches a file in this folder, named after them.
EMPTY_TABLES = "empty-tables/"
# Older ledgers have no such file: there, the `postgres` verifier said it only in its first line.
_EMPTY_IN_WORDS = re.compile(r"[^\n]*is empty in the snapshot: ([^\n]{1,200})")


class Mark(NamedTuple):
    bad: bool
    case: str


class Gate(NamedTuple):
    """What stopped a case: an agent's check or objection, or else the verdict's reason."""

    policy: str
    agent: str | None
    reason: str


class Reading(NamedTuple):
    """Evidence, and when it was last relied on."""

    record: Record[Evidence]
    time_ms: int


@dataclass(slots=True)
class Reliance:
    """The cases whose last verdict rests on one key."""

    cases: int = 0
    accepted: int = 0
    latest: deque[str] = field(default_factory=lambda: deque(maxlen=EXAMPLES_MAX))
    latest_accepted: deque[str] = field(default_factory=lambda: deque(maxlen=EXAMPLES_MAX))


class TrackRecord:
    """Takes a ledger's checked records, in order."""

    def __init__(self) -> None:
        self.models: dict[str, str] = {}
        self.readings: dict[str, Reading] = {}  # each verifier's latest
        self.flakes: defaultdict[str, deque[Mark]] = defaultdict(lambda: deque(maxlen=CHECKS_KEPT))
        self.empties: defaultdict[str, deque[Mark]] = defaultdict(lambda: deque(maxlen=CHECKS_KEPT))
        self.empty_tables: dict[str, str] = {}  # the latest that each verifier named
        self.inventions: defaultdict[str, deque[Mark]] = defaultdict(lambda: deque(maxlen=CITATIONS_KEPT))
        self.overrides: defaultdict[Gate, deque[Mark]] = defaultdict(lambda: deque(maxlen=DECISIONS_KEPT))
        self.reliance: defaultdict[str, Reliance] = defaultdict(Reliance)  # of the cases that have ended
        self.cases = 0
        self._open: dict[str, CaseFile] = {}
        self._members: dict[str, Member] = {}
        self._revoked: frozenset[str] = frozenset()
        self._root_keys: dict[str, str] = {}  # by charter
        self._data: dict[str, str] = {}  # the digest of what each verifier last read

    def add(self, entry: CheckedEntry) -> None:
        record: Record[Any] = entry.record
        body = entry.record.body
        if isinstance(body, Charter):
            self._members |= body.members
            self._revoked, self._root_keys[record.id] = frozenset(body.revoked), record.key
        elif isinstance(body, Case):
            self.cases += 1
            self._open[record.id] = CaseFile(record)
        elif file := self._open.get(record.case or ""):
            if isinstance(body, Verdict):
                self._take_verdict(file, body, entry.time_ms)
            elif isinstance(body, Answer) and not isinstance(body, Failure):
                self.models[body.author] = body.usage.model
                if isinstance(body, Evidence):
                    self._take_evidence(record, entry.time_ms)
            file.add(record)
            if file.is_final:
                self._close(self._open.pop(file.id))

    def waiting_on(self, key: str) -> list[str]:
        """The cases that wait for a person, with a verdict that rests on this key."""
        return [
            file.id for file in self._open.values() if _escalation(file) and key in self._keys_behind(file)
        ]

    def _take_evidence(self, record: Record[Evidence], time_ms: int) -> None:
        evidence, verifier = record.body, record.body.author
        # A check may fail before it has read any data.
        if evidence.outcome != "fail" or evidence.method.as_of_ms is not None:
            self.readings[verifier] = Reading(record, time_ms)
        if evidence.request or verifier not in self._members or self._members[verifier].tier != "data":
            return
        if (data := evidence.method.data_sha256) and data != self._data.get(verifier):
            self._data[verifier] = data
            self.empties.pop(verifier, None)
            self.empty_tables.pop(verifier, None)
        if tables := _empty_tables(evidence):
            self.empty_tables[verifier] = tables
        says_nothing = evidence.outcome == "info" and not evidence.output.strip()
        self.empties[verifier].append(Mark(bool(tables) or says_nothing, evidence.case))

    def _take_verdict(self, file: CaseFile, verdict: Verdict, time_ms: int) -> None:
        """The file does not hold this verdict yet."""
        for said in file.unjudged_checks():
            if sound := [record for record in said if record.key not in self._revoked]:
                self.flakes[sound[0].body.author].append(Mark(outcome_of(sound) == "flaky", file.id))
        for check in verdict.checks:
            reading = self.readings.get(check.verifier)
            if reading and reading.record.id == check.evidence:
                self.readings[check.verifier] = Reading(reading.record, time_ms)
        first = file.first_rulings(verdict)
        ruled = [(review.author, rulings) for review, rulings in file.rulings(first)]
        if stated := first.assertions + first.rebuttals:
            ruled.append((file.records[verdict.claim or ""].body.author, stated))
        for author, rulings in ruled:
            citations = (why for ruling in rulings for why in ruling.citations)
            self.inventions[author].extend(Mark(why in INVENTED, file.id) for why in citations)
        if (stopped := _escalation(file)) and verdict.reason != "cancelled":
            for gate in list(_gates(file, stopped)) or [Gate(stopped.policy, None, stopped.reason)]:
                self.overrides[gate].append(Mark(verdict.outcome == "approved", file.id))

    def _close(self, file: CaseFile) -> None:
        assert file.verdict is not None
        for key in self._keys_behind(file):
            reliance = self.reliance[key]
            reliance.cases += 1
            reliance.latest.append(file.id)
            if file.verdict.body.outcome in ACCEPTED:
                reliance.accepted += 1
                reliance.latest_accepted.append(file.id)

    def _keys_behind(self, file: CaseFile) -> set[str]:
        """A decision, or a polish that failed, leaves the claim standing on the verdict before, so that counts too."""
        keys, verdicts = set(), file.verdicts()
        for record in reversed(verdicts):
            if record.body.claim != verdicts[-1].body.claim:
                break
            grounds = (file.records[id_] for id_ in record.body.rests_on)
            keys.update([record.key, self._root_keys[record.body.charter]])
            keys.update(each.key for each in grounds if each.kind != "verdict")
        return keys


def _escalation(file: CaseFile) -> Verdict | None:
    return file.verdict.body if file.verdict and file.verdict.body.outcome == "escalated" else None


def _empty_tables(evidence: Evidence) -> str:
    for attachment in evidence.attachments:
        if attachment.name.startswith(EMPTY_TABLES):
            return attachment.name.removeprefix(EMPTY_TABLES).removesuffix(".txt")
    return said[1] if (said := _EMPTY_IN_WORDS.match(evidence.output)) else ""


def _gates(file: CaseFile, verdict: Verdict) -> Iterator[Gate]:
    if verdict.protected:
        yield Gate(verdict.policy, None, "protected-path")
    for check in verdict.checks:
        if check.status not in ("pass", "skipped", "blocked"):
            yield Gate(verdict.policy, check.verifier, "check")
    for review, rulings in file.rulings(verdict):
        if review.claim == verdict.claim and any(each.standing == "upheld" for each in rulings):
            yield Gate(verdict.policy, review.author, "objection")
