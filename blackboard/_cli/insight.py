"""`stats` and `audit`, of a board or of an export, and what each prints."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blackboard._cases.wording import duration, percent, plural, short
from blackboard._records.errors import LedgerError

from .common import Options, export_options, json_option, path_type, print_json
from .terminal import Line, dim, one_line, printable, show, table

if TYPE_CHECKING:
    from blackboard._board.insight import Subject, Take
    from blackboard._insight.audit import Audit, Remark, Step
    from blackboard._insight.stats import LabelStats, Outcomes, PolicyStats, Stats


TOP_MAX = 10_000

_export_argument = click.argument("folder", metavar="[DIR]", type=path_type, required=False)


@click.command()
@_export_argument
@export_options
@click.option("--case", metavar="ID", help="Count only this case.")
@click.option(
    "--top",
    type=click.IntRange(1, TOP_MAX),
    default=10,
    show_default=True,
    metavar="N",
    help="How many of the costliest cases, and of the commonest labels, to list.",
)
@json_option
@click.pass_obj
def stats(
    options: Options,
    folder: Path | None,
    export: Path | None,
    trust: str | None,
    case: str | None,
    top: int,
    as_json: bool,
) -> None:
    """Show outcomes, the lift of each round, and what each agent did and cost.

    Reads the board or, with --export DIR or just DIR, that export.
    """
    from blackboard._board.insight import stats_of

    subject, found = stats_of(_reader(options, folder, export, trust), case, top)
    if as_json:
        print_json({"name": subject.name, "board": subject.board, **vars(found)})
    else:
        show(stats_lines(subject, found, top, one_case=case is not None))


@click.command()
@_export_argument
@export_options
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is a finding.")
@click.option(
    "--acknowledge", multiple=True, metavar="KEY", help="Make this revoked key's finding only a note."
)
@json_option
@click.pass_obj
def audit(
    options: Options,
    folder: Path | None,
    export: Path | None,
    trust: str | None,
    strict: bool,
    acknowledge: Sequence[str],
    as_json: bool,
) -> int:
    """Show what each review step adds, and flag weak gates.

    Reads the config and the board or, with --export DIR or just DIR, that export. It runs no agent.
    """
    from blackboard._board.insight import audit_of

    subject, found = audit_of(_reader(options, folder, export, trust), acknowledge)
    if as_json:
        print_json({"ok": not found.findings, "name": subject.name, "board": subject.board, **vars(found)})
    else:
        show(audit_lines(subject, found))
    return 1 if strict and found.findings else 0


def _reader(
    options: Options, folder: Path | None, export: Path | None, trust: str | None
) -> Callable[[Take], Subject]:
    from blackboard._board.insight import read_board, read_export
    from blackboard._config.config import CONFIG_FILE
    from blackboard._replay.export import LEDGER
    from blackboard._replay.replay import board_id

    if folder and export:
        raise click.UsageError("Give one of DIR and --export.")
    export = export or folder
    trusted = None if trust is None else board_id(trust)
    if export and (export / CONFIG_FILE).exists() and not (export / LEDGER).exists():
        raise click.UsageError("DIR is for an export. A board's folder goes before the command, with -C.")

    def read(take: Take) -> Subject:
        if export:
            options.show_logs("warning")
            return read_export(export, trusted, take)
        subject = options.in_session(lambda session: read_board(session, take))
        if trusted not in (None, subject.board):
            whose = f"board {subject.board}" if subject.board else "a board that has never run"
            raise LedgerError(f"This is the log of {whose}, not of {trusted}.")
        return subject

    return read


_BAR_WIDTH = 20
# The column `escalated` counts every case that ever was, so those that still are get another heading.
_STANDING_WORDS = {"escalated": "waiting"}


def stats_lines(subject: Subject, stats: Stats, top: int, *, one_case: bool) -> Iterator[Line]:
    title = [(subject.name, "bold"), dim(f"  board {short(subject.board)}" if subject.board else "")]
    if not stats.total.cases:
        yield [*title, "  no cases yet"]
        return
    spent = f"{plural(stats.tokens, 'token')}, {duration(stats.time_ms)} of agents' time"
    yield [*title, f"  {plural(stats.total.cases, 'case')}, {spent}"]
    if one_case:
        yield from _cases("Case", stats)
    else:
        yield from _outcomes(stats, top)
    for policy in stats.policies:
        yield from _rounds(policy)
    yield from _agents(stats)
    yield from _versions(stats)
    if not one_case:
        yield from _cases("Costliest cases", stats)


def _outcomes(stats: Stats, top: int) -> Iterator[Line]:
    from blackboard._insight.stats import STANDINGS

    standings = [standing for standing in STANDINGS if stats.total.outcomes[standing]]
    header = ("cases", *(_STANDING_WORDS.get(each, each) for each in standings), "escalated", "rate")

    def row(name: str, group: Outcomes) -> Sequence[str]:
        counts = (group.cases, *(group.outcomes[each] for each in standings), group.escalations)
        return (name, *_numbers(*counts), percent(group.escalation_rate))

    rows = [row(policy.policy, policy) for policy in stats.policies]
    rows += [row("(all)", stats.total)] if len(rows) > 1 else []
    yield from _section("Outcomes by policy", ("policy", *header), rows)
    if stats.total.escalations:
        yield [dim("  Escalated for: "), _listed(stats.total.escalation_reasons)]
    if stats.total.verdict_reasons:
        yield [dim("  Verdicts: "), _listed(stats.total.verdict_reasons)]
    if stats.total.retries:
        yield [dim("  Retries: "), f"{stats.total.retries:,}"]
    commonest = {(each.key, each.value) for each in sorted(stats.labels, key=lambda each: -each.cases)[:top]}
    rows = [row(_label(each), each) for each in stats.labels if (each.key, each.value) in commonest]
    yield from _section("Outcomes by label", ("label", *header), rows)
    if more := len(stats.labels) - len(rows):
        yield [dim(f"  and {more:,} more; raise --top to list them")]
    if stats.labels_left_out:
        yield [dim(f"  Not counted, being past the limit on keys: {plural(stats.labels_left_out, 'label')}")]


def _rounds(policy: PolicyStats) -> Iterator[Line]:
    rows = [
        (
            *_numbers(each.round, each.cases, each.accepted, each.tokens),
            ("+" if each.round > 1 else "") + percent(each.lift),
            percent(each.cumulative),
            "#" * round(each.cumulative * _BAR_WIDTH),
        )
        for each in policy.rounds
    ]
    header = ("round", "cases", "accepted", "tokens", "lift", "so far", "")
    yield from _section(f"Rounds of {policy.policy}", header, rows, words=(0, 6))
    if (polish := policy.polish).rounds:
        spent = plural(polish.tokens, "token")
        yield [dim("  Polish: "), f"{plural(polish.rounds, 'round')}, {polish.kept:,} kept, {spent}"]
    if policy.passed_over:
        yield [dim("  Claims passed over: "), _listed(policy.passed_over)]


def _agents(stats: Stats) -> Iterator[Line]:
    yield from _section(
        "Critics",
        ("critic", "reviews", "requests", "upheld", "advisory", "citations", "invented", "rate"),
        [
            (
                each.critic,
                *_numbers(each.reviews, each.requests, each.upheld, each.advisory),
                *_numbers(each.citations, each.invented),
                percent(each.invented_rate),
            )
            for each in stats.critics
        ],
    )
    yield from _section(
        "Verifiers",
        ("verifier", "checks", "failed", "rate", "flaky", "rate", "requests", "errors"),
        [
            (
                each.verifier,
                *_numbers(each.checks, each.failed),
                percent(each.failure_rate),
                *_numbers(each.flaky),
                percent(each.flake_rate),
                *_numbers(each.requests, each.errors),
            )
            for each in stats.verifiers
        ],
    )
    for status in ("skipped", "blocked"):
        if counts := {each.verifier: count for each in stats.verifiers if (count := getattr(each, status))}:
            yield [dim(f"  {status.capitalize()}: "), _listed(counts)]
    yield from _section(
        "Assertions and rebuttals",
        ("agent", "assertions", "held", "rebuttals", "held", "citations", "invented", "rate"),
        [
            (
                each.agent,
                *_numbers(each.assertions, each.assertions_held, each.rebuttals, each.rebuttals_held),
                *_numbers(each.citations, each.invented),
                percent(each.invented_rate),
            )
            for each in stats.claimants
        ],
    )
    yield from _section(
        "Cost by agent",
        ("agent", "role", "answers", "errors", "tokens", "time"),
        [
            (
                each.agent,
                each.role,
                *_numbers(each.answers, each.errors, each.tokens),
                duration(each.time_ms),
            )
            for each in stats.agents
        ],
        words=(0, 1),
    )
    if calls := {each.agent: each.tool_calls for each in stats.agents if each.tool_calls}:
        yield [dim("  Tool calls: "), _listed(calls)]


def _versions(stats: Stats) -> Iterator[Line]:
    counts = ("answers", "errors", "accepted", "passed", "failed", "upheld", "advisory", "tokens")
    rows = [
        (
            each.agent,
            one_line(each.version or "(others)", 24),
            *_numbers(*(getattr(each, name) for name in counts)),
            duration(each.time_ms),
        )
        for each in stats.versions
    ]
    yield from _section("By version", ("agent", "version", *counts, "time"), rows, words=(0, 1))


def _cases(title: str, stats: Stats) -> Iterator[Line]:
    rows = [
        (
            short(each.case),
            each.outcome,
            *_numbers(each.rounds, each.tokens),
            duration(each.time_ms),
            duration(each.elapsed_ms),
            one_line(each.goal, 36),
        )
        for each in stats.costliest
    ]
    header = ("case", "outcome", "rounds", "tokens", "time", "elapsed", "goal")
    yield from _section(title, header, rows, words=(0, 1, 6))


def _section(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]], words: Sequence[int] = (0,)
) -> Iterator[Line]:
    """Nothing if there are no rows. Columns hold numbers, set to the right, unless they are among `words`."""
    if not rows:
        return
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [0 if n in words else max(map(len, column)) for n, column in enumerate(zip(*cells, strict=True))]
    aligned = [[cell.rjust(width) for cell, width in zip(row, widths, strict=True)] for row in cells]
    yield []
    yield [(title, "bold")]
    yield from (["  ", *line] for line in table(aligned[0], aligned[1:]))


def _label(label: LabelStats) -> str:
    return one_line(f"{label.key}={'(others)' if label.value is None else label.value}", 40)


def _numbers(*counts: int) -> Iterable[str]:
    return (f"{count:,}" for count in counts)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in counts.items())


_WIDTH = 100
_CASES_SHOWN = 5
_KINDS = {
    "require": "required",
    "consult": "consulted",
    "subscribe": "subscriber",
    "needs": "needed",
    "on_request": "on request",
}
_VETOES = {
    "required": "must pass",
    "needed": "must not fail",
    "cited": "if cited",
    "labels": "by a label",
    "citing": "by citing",
    "uncited": "by escalating",
}
_EXECUTIONS = {"static": "a static check", "test": "a test run", "data": "real data"}
_INPUTS = {"evidence": "evidence from", "request": "can ask", "setting": "its own"}


def audit_lines(subject: Subject, audit: Audit) -> Iterator[Line]:
    board = f"  board {short(subject.board)}" if subject.board else ""
    yield [
        (subject.name, "bold"),
        dim(board),
        f"  {plural(audit.cases, 'case') if audit.cases else 'no cases yet'}",
    ]
    for policy, generator in audit.generators.items():
        yield []
        source = f"generator {generator}" if generator else "submitters bring the candidates"
        yield [(f"Policy {policy}", "bold"), dim(f"  {source}")]
        rows = [_row(step) for step in audit.steps if step.policy == policy]
        header = ("step", "kind", "veto", "family", "inputs beyond the generator's")
        yield from (["  ", *line] for line in (table(header, rows) if rows else [["no review step"]]))
    for word, style, remarks in (("finding", "bold red", audit.findings), ("note", "yellow", audit.notes)):
        for remark in remarks:
            yield []
            yield [(word, style), "  ", (remark.kind, "bold")]
            yield from _remark(remark)
    yield []
    findings = plural(len(audit.findings), "finding") if audit.findings else "No findings"
    notes = f", {plural(len(audit.notes), 'note')}" if audit.notes else ""
    yield [(f"{findings}{notes}.", "bold red" if audit.findings else "bold green")]


def _row(step: Step) -> tuple[str, ...]:
    inputs = [_EXECUTIONS[each.source] for each in step.inputs if each.kind == "execution"]
    for kind, words in _INPUTS.items():
        if sources := [each.source for each in step.inputs if each.kind == kind]:
            inputs.append(f"{words} {', '.join(sources)}")
    return (
        printable(step.agent),
        _KINDS.get(step.kind, step.kind) + (" opinion" if step.tier == "opinion" else ""),
        f"yes, {_VETOES[step.veto_by[0]]}" if step.veto else "no",
        step.family,
        "; ".join(inputs) or "none",
    )


def _remark(remark: Remark) -> Iterator[Line]:
    for text in (remark.text, remark.advice):
        lines = textwrap.wrap(printable(text), _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
        yield from ([f"  {line}"] for line in lines)
    if remark.cases:
        more = " ..." if len(remark.cases) > _CASES_SHOWN else ""
        yield [dim(f"  See: {' '.join(map(short, remark.cases[:_CASES_SHOWN]))}{more}")]


COMMANDS = (stats, audit)
