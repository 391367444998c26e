"""What each version of an agent did, so that a new one can be compared with the one before."""

from collections import Counter, defaultdict
from dataclasses import dataclass, fields

from blackboard._cases.case import CaseFile
from blackboard._records.bodies import Answer, Evidence, Failure, Verdict
from blackboard._rules import PASSING

VERSIONS_PER_AGENT_MAX = 50


@dataclass(frozen=True, kw_only=True)
class VersionStats:
    agent: str
    version: str | None  # None: its records with no version, or with one from before the latest few
    answers: int  # errors too
    errors: int
    accepted: int  # a generator's claims that a verdict passed
    passed: int  # this and the next: a verifier's evidence, but for answers to requests
    failed: int
    upheld: int  # this and the next: a critic's objections
    advisory: int
    tokens: int
    time_ms: int


_COUNTS = [field.name for field in fields(VersionStats)[2:]]


class VersionTally:
    def __init__(self) -> None:
        # By agent, then by version. The version that answered last comes last.
        self._named: defaultdict[str, dict[str, Counter[str]]] = defaultdict(dict)
        self._others: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add_answer(self, answer: Answer) -> None:
        if version := answer.usage.version:
            named = self._named[answer.author]
            named[version] = named.pop(version, Counter())
            if len(named) > VERSIONS_PER_AGENT_MAX:
                self._others[answer.author] += named.pop(next(iter(named)))
        counts = self._counts_of(answer)
        counts["answers"] += 1
        counts["errors"] += isinstance(answer, Failure)
        counts["tokens"] += answer.usage.tokens
        counts["time_ms"] += answer.usage.time_ms
        if isinstance(answer, Evidence) and not answer.request:
            counts["passed"] += answer.outcome == "pass"
            counts["failed"] += answer.outcome == "fail"

    def add_verdict(self, file: CaseFile, verdict: Verdict) -> None:
        if verdict.outcome in PASSING and (claim := file.records.get(verdict.claim or "")):
            self._counts_of(claim.body)["accepted"] += 1

    def add_ruling(self, review: Answer, standing: str) -> None:
        self._counts_of(review)[standing] += 1

    def figures(self) -> list[VersionStats]:
        """Of the agents that ever had a version, by name."""
        return [
            VersionStats(agent=agent, version=version, **{name: counts[name] for name in _COUNTS})
            for agent, named in sorted(self._named.items())
            for version, counts in ((None, self._others.get(agent)), *named.items())
            if counts
        ]

    def _counts_of(self, answer: Answer) -> Counter[str]:
        counts = self._named.get(answer.author, {}).get(answer.usage.version)
        return self._others[answer.author] if counts is None else counts
