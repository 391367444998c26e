"""Judges one run from its exit status and reports, and writes what critics and the generator will read."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from .changes import listed
from .results import LEVELS, Results, Run, Tests
from .settings import Settings

# Together under the 64 KiB of citable output, so that no cut falls among the failures.
_FAILURES_BYTES_MAX = 44 * 1024
_FAILURE_BYTES_MIN = 2 * 1024
_NOTES_BYTES_MAX = 6 * 1024
_LOG_BYTES_MAX = 12 * 1024
# Where to cut, best first: half of a secret would slip past `redact`.
_BREAKS = (rb"\n", rb"\s", rb"""["',;<>(){}]""", rb"[^\x80-\xbf]")


@dataclass
class Judgement:
    """`failures` are the reports' own words, and `notes` are ours. `boilerplate` are notes that show nothing."""

    run: Run
    passed: bool = True
    needs_human: bool = False
    score: int | None = None
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    boilerplate: list[str] = field(default_factory=list)
    from_reports: bool = False
    notes_last: bool = False
    """Short views show the end of the output, and the log of a pass says less than the notes do."""

    def fail(self, reason: str) -> None:
        self.passed = False
        self.notes.append(reason)

    def output(self, blank: Callable[[bytes], bytes] = bytes) -> bytes:
        notes = _clip(blank(_encode("\n".join(f"[{note}]" for note in self.notes))), _NOTES_BYTES_MAX)
        log = blank(self.run.log)
        if not (self.from_reports or self.failures):
            return b"\n".join(filter(None, (log, notes)))
        # Beside a question, the log of a run that passed would only seem to deny it.
        parts = (
            self._failures(blank),
            notes,
            b"" if self.needs_human else _clip(_encode(log), _LOG_BYTES_MAX),
        )
        return b"\n\n".join(filter(None, parts[::-1] if self.notes_last else parts))

    def _failures(self, blank: Callable[[bytes], bytes]) -> bytes:
        """Each gets a share of the room, so that one long traceback does not crowd out the rest."""
        share = max(_FAILURES_BYTES_MAX // (len(self.failures) or 1) - 2, _FAILURE_BYTES_MIN)
        shown, room = [], _FAILURES_BYTES_MAX
        for number, failure in enumerate(self.failures):
            text = _clip(blank(_encode(failure)), share)
            if (room := room - len(text) - 2) < 0:
                shown.append(b"[and %d more]" % (len(self.failures) - number))
                break
            shown.append(text)
        return b"\n\n".join(shown)


@dataclass(frozen=True)
class Excuses:
    """What the base has too: known failures by name, lint findings by index, and the exit status that they cause."""

    tests: Collection[str] = ()
    findings: Collection[int] = ()
    status: bool = False


def judge(settings: Settings, run: Run, excuses: Excuses | None = None) -> Judgement:
    if run.status is None:
        running = [f"still running: {listed(run.running)}"] * bool(run.running)
        return Judgement(run, passed=False, notes=[run.stopped, *running])
    excuses = excuses or Excuses()
    judgement = Judgement(run, run.status in settings.ok_exit or excuses.status)
    judgement.from_reports = settings.reads_tests or settings.reads_lint
    for problem in run.problems:
        judgement.fail(problem)
    if run.tests:
        _judge_tests(run.tests, settings.min_tests or 1, excuses.tests, judgement)
    if run.results:
        _judge_results(run.results, settings.fail_on or "error", excuses.findings, judgement)
    if run.status < 0:
        judgement.notes.append(f"killed by signal {-run.status}")
    elif judgement.from_reports or not run.log.strip():
        judgement.notes.append(f"exit status {run.status}" + ", no output" * (not judgement.from_reports))
        if run.status in settings.ok_exit or judgement.passed:
            judgement.boilerplate.append(judgement.notes[-1])
    return judgement


def _judge_tests(tests: Tests, min_tests: int, known: Collection[str], judgement: Judgement) -> None:
    counts = tests.counts
    bad = {name: case for name, case in tests.bad.items() if name not in known}
    judgement.score = counts["passed"]
    judgement.failures += [case.describe(name) for name, case in bad.items()]
    judgement.passed &= not bad
    retried = f" ({tests.flaky} on a retry)" if tests.flaky else ""
    judgement.notes.append(
        f"tests: {counts.total()} in all, {counts['passed']} passed{retried}, {counts['failed']} failed, "
        f"{counts['errored']} errored, {counts['skipped']} skipped"
    )
    if not all(case.is_test for case in bad.values()):
        judgement.fail("a suite has an error outside its tests")
    if tests.unfinished:
        judgement.fail(f"the run did not finish: {tests.unfinished}")
    if not tests.executed:
        judgement.fail("no test was executed")
    elif tests.executed < min_tests:
        judgement.fail(f"only {tests.executed} executed, and min_tests is {min_tests}")


def _judge_results(results: Results, fail_on: str, old: Collection[int], judgement: Judgement) -> None:
    failing = LEVELS[: LEVELS.index(fail_on) + 1]
    new = Results([each for number, each in enumerate(results.found) if number not in old])
    judgement.failures += [str(each) for level in LEVELS[:-1] for each in new.found if each.level == level]
    counts = new.counts
    judgement.passed &= not any(counts[level] for level in failing)
    by_level = ", ".join(f"{counts[level]} {level}" for level in LEVELS)
    shared = f", {len(old)} that the base has too" if old else ""
    judgement.notes.append(
        f"results: {by_level}, {results.suppressed} suppressed{shared}; fail_on is {fail_on}"
    )
    for problem in results.problems:
        judgement.fail(problem)


def _encode(text: str | bytes) -> bytes:
    """As it will be stored, with escapes for what is not UTF-8, so that its length is the stored one."""
    text = text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
    return text.encode(errors="backslashreplace")


def _clip(text: bytes, bytes_max: int) -> bytes:
    if len(text) <= bytes_max:
        return text
    half = (bytes_max - 40) // 2
    head = text[: half - 1 - _first_break(text[:half][::-1])]
    tail = text[len(text) - half + _first_break(text[-half:]) :].removeprefix(b"\n")
    return b"%s\n[... %d bytes cut ...]\n%s" % (head, len(text) - len(head) - len(tail), tail)


def _first_break(text: bytes) -> int:
    """Within the first half, so that one long line is shortened and not dropped."""
    found = (re.search(pattern, text[: len(text) // 2]) for pattern in _BREAKS)
    return next((match.start() for match in found if match), 0)
