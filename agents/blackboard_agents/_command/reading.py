"""Reads what a program has left: its reports and its output, and the signs that it ended before its tests did."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .._process import plain_text
from .diagnostics import read_diagnostics
from .junit import read_junit
from .report_files import ReportError, decode, read_reports
from .results import Case, Results, Run, Tests
from .runners import PROGRESS, REPORT, RUNNERS, Runner
from .sarif import read_sarif
from .settings import Settings

# Pytest's last words after pytest.exit(), whose caller chooses the exit status.
_PYTEST_EXIT = re.compile(r"^!+ (?:_pytest\.outcomes\.)?(Exit: .*?) !+\n(?:.*\n?){0,2}\Z", re.MULTILINE)
_SCRIPT = re.compile(r".*\.[cm]?[jt]sx?")
_CALLS_NODE_TEST = re.compile(
    r"""^(?:await )?(?:test|it|describe|suite|require\(.node:test.\))(?:\.test)?\(""", re.MULTILINE
)


@dataclass(frozen=True)
class Outputs:
    """`checkout` and `runner` are folders as the program left them, open. `place` is what it called the first."""

    checkout: int
    place: str
    runner: int = -1
    source: Callable[[str], str] = lambda path: ""
    """A file's text before the run."""


def read_run(settings: Settings, status: int, log: bytes, outputs: Outputs) -> Run:
    run = Run(log, status)
    if settings.runner:
        run.tests = _from_runner(RUNNERS[settings.runner], run, outputs)
    elif settings.junit:
        tests = Tests()
        if _read(outputs.checkout, settings.in_cwd(settings.junit), partial(read_junit, tests=tests), run):
            run.tests = tests
            if ended := _PYTEST_EXIT.search(plain_text(log[-4096:])):
                tests.unfinished = ended[1]
    if run.tests:
        run.tests = _placed(run.tests, settings, outputs)
    cwd = posixpath.normpath(f"{outputs.place}/{settings.cwd}")
    if settings.sarif:
        results = Results()
        if _read(
            outputs.checkout,
            settings.in_cwd(settings.sarif),
            partial(read_sarif, results=results, checkout=cwd),
            run,
        ):
            run.results = results
    elif settings.diagnostics:
        run.results = read_diagnostics(plain_text(log), cwd)
    for each in run.results.found if run.results else ():
        each.message = each.message.replace(f"{outputs.place}/", "")
    return run


def still_running(settings: Settings, log: bytes, place: str, runner_folder: int) -> list[str]:
    """What a program that was stopped had started and not ended."""
    if not settings.runner:
        return []
    if read_running := RUNNERS[settings.runner].read_running:
        return read_running(plain_text(log))
    try:
        progress = read_reports(runner_folder, PROGRESS)[PROGRESS] if runner_folder >= 0 else b""
    except ReportError:
        return []
    lines = progress.decode(errors="backslashreplace").replace(f"{place}/", "").split("\n")
    unended = Counter(line[1:] for line in lines if line[:1] == "+")
    unended -= Counter(line[1:] for line in lines if line[:1] == "-")
    explained = {name.partition("::")[0] for name in unended if "::" in name}
    return [name for name in unended if name not in explained]


def _from_runner(runner: Runner, run: Run, outputs: Outputs) -> Tests | None:
    if runner.read_log:
        tests, readable = runner.read_log(plain_text(run.log))
        run.log = readable.encode()
        return tests
    assert runner.read_report is not None
    try:
        return runner.read_report(decode(read_reports(outputs.runner, REPORT)[REPORT]))
    except ReportError as error:
        why = str(error).replace(f" at {REPORT}", "")
        run.problems.append(f"the runner did not finish, or did not start: {why}")
        return None


def _read(checkout: int, pattern: str, read: Callable[[bytes], None], run: Run) -> bool:
    try:
        reports = read_reports(checkout, pattern)
    except ReportError as error:
        run.problems.append(str(error))
        return False
    unreadable = 0
    for name, data in reports.items():
        try:
            read(data)
        except ReportError as error:
            run.problems.append(f"{name} can't be read: {error}")
            unreadable += 1
    return unreadable < len(reports)


def _placed(found: Tests, settings: Settings, outputs: Outputs) -> Tests:
    """With paths from the top of the checkout, so that a test has one name in every run."""
    tests, top = Tests(flaky=found.flaky, unfinished=found.unfinished), f"{outputs.place}/"
    for name, case in found.cases.items():
        is_absolute = case.title.startswith(top)
        case.title, case.file, case.text = (
            each.replace(top, "") for each in (case.title, case.file, case.text)
        )
        if _is_silent_file(case, case.title if is_absolute else settings.in_cwd(case.title), outputs):
            case = Case(
                "errored", text="Its process ended before any of its tests gave a result.", is_test=False
            )
        tests.add(name.replace(top, ""), case)
    return tests


def _is_silent_file(case: Case, path: str, outputs: Outputs) -> bool:
    """`node --test` passes a file that exits with 0 and reports nothing. That is right only for a plain script."""
    if case.outcome != "passed" or not _SCRIPT.fullmatch(path):
        return False
    source = outputs.source(path)
    return "node:test" in source and bool(_CALLS_NODE_TEST.search(source))
