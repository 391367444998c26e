"""Checking without the board: `replay`, `tables`, `receipt` and `verify`, and what each prints."""

from __future__ import annotations

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from blackboard._cases.wording import plural, short
from blackboard._records.errors import LedgerError

from .common import (
    EXIT_STATUS,
    Options,
    folder_type,
    git_options,
    json_option,
    path_type,
    print_json,
    reserve_stdout,
    trust_option,
)
from .terminal import Line, console, dim, one_line, say, show, styled, table

if TYPE_CHECKING:
    from blackboard._board.receipts import Proof
    from blackboard._board.replaying import Replay, Rerun
    from blackboard._replay.replay import History
    from blackboard._replay.what_if import WhatIf


_witness_option = click.option(
    "--witness", "witnesses", multiple=True, metavar="KEY", help="A witness's verifier key. May be repeated."
)
_quorum_option = click.option(
    "--quorum", type=int, metavar="N", help="How many of those must have cosigned. [default: all]"
)


@click.command()
@click.argument("folder", metavar="DIR", type=path_type)
@trust_option
@click.option(
    "--checkpoint",
    type=path_type,
    metavar="FILE",
    help="One kept elsewhere, or a receipt, which the log must extend.",
)
@_witness_option
@_quorum_option
@click.option("--case", metavar="ID", help="Tell this case's story, and keep --what-if and --rerun to it.")
@click.option(
    "--what-if", type=path_type, metavar="TOML", help="Judge the history by the policies in this file."
)
@click.option("--rerun", is_flag=True, help="Run your own config's verifiers on the recorded candidates.")
@json_option
@click.pass_obj
def replay(
    options: Options,
    folder: Path,
    trust: str | None,
    checkpoint: Path | None,
    witnesses: Sequence[str],
    quorum: int | None,
    case: str | None,
    what_if: Path | None,
    rerun: bool,
    as_json: bool,
) -> int:
    """Check an export, and derive every verdict again. It needs no server or key.

    Exit status 1 if the log fails its check or, with --rerun, if evidence does not reproduce.
    """
    from blackboard._board.replaying import replay_with_history
    from blackboard._replay.export import LEDGER
    from blackboard._replay.quorum import demand_of

    from . import report

    demand = demand_of(witnesses or None, quorum)
    stdout = reserve_stdout() if rerun else sys.stdout
    with _faults_as_json(as_json, stdout, with_position=True), _progress_bar(folder / LEDGER) as advance:
        found, history = replay_with_history(
            folder,
            trust,
            checkpoint,
            what_if,
            options.folder if rerun else None,
            case,
            advance,
            demand=demand,
        )
    reproduces = all(each.result in ("reproduced", "skipped") for each in found.reruns or () if each.evidence)
    if as_json:
        story = {"case": report.as_json(history.file())} if history else {}
        print_json({"ok": reproduces, **dataclasses.asdict(found), **story}, stdout)
    else:
        show(replay_lines(found, history), stdout)
    return 0 if reproduces else 1


@click.command()
@click.argument("case")
@click.option(
    "--in-toto", is_flag=True, help="Print a verified case as an in-toto Statement in DSSE instead."
)
@click.option("--json", is_flag=True, expose_value=False, help="Changes nothing: a receipt is always JSON.")
@click.pass_obj
def receipt(options: Options, case: str, in_toto: bool) -> None:
    """Print a case's verdict, with all that `verify` needs to check it offline."""
    import json

    print_json(json.loads(options.in_session(lambda session: session.receipt(case, in_toto))))


@click.command()
@click.argument("path", metavar="RECEIPT", type=path_type)
@click.option(
    "--trust", required=True, metavar="BOARD_ID", help="The board that must have given the verdict."
)
@click.option("--policy", metavar="NAME", help="The policy that it must have been judged by.")
@click.option("--candidate", multiple=True, type=path_type, help="The files that must be the ones judged.")
@click.option(
    "--input", "inputs", multiple=True, type=path_type, help="The inputs that they must have been judged on."
)
@git_options
@_witness_option
@_quorum_option
@json_option
@click.pass_obj
def verify(
    options: Options,
    path: Path,
    trust: str,
    policy: str | None,
    candidate: Sequence[Path],
    inputs: Sequence[Path],
    git: str | None,
    repo: Path | None,
    witnesses: Sequence[str],
    quorum: int | None,
    as_json: bool,
) -> int:
    """Check a receipt offline. Exit status 0 only if it holds, and says verified or approved."""
    from blackboard._board.receipts import examine
    from blackboard._records.fields import ACCEPTED
    from blackboard._replay.quorum import demand_of

    demand = demand_of(witnesses or None, quorum)
    with _faults_as_json(as_json, sys.stdout):
        proof = examine(
            path,
            trust,
            policy,
            list(candidate) or None,
            list(inputs) or None,
            git,
            repo,
            options.folder,
            demand,
        )
    if as_json:
        print_json({"ok": proof.outcome in ACCEPTED, **dataclasses.asdict(proof)})
    else:
        show(proof_lines(proof, files_compared=bool(candidate or git)))
    return EXIT_STATUS[proof.outcome]


@click.command()
@click.argument("export", type=path_type)
@click.option("--out", required=True, type=folder_type, metavar="DIR", help="Write the tables here.")
@click.option(
    "--eval-set", is_flag=True, help="Add drafts.jsonl: each draft with its files, verdict and feedback."
)
@trust_option
@json_option
def tables(export: Path, out: Path, eval_set: bool, trust: str | None, as_json: bool) -> None:
    """Check an export, and write its cases as tables for DuckDB and pandas.

    Exit status 1 if the log fails its check. No table is written then.
    """
    from blackboard._board.tabulating import VIEWS, write_tables
    from blackboard._replay.export import LEDGER

    with _faults_as_json(as_json, sys.stdout, with_position=True), _progress_bar(export / LEDGER) as advance:
        found = write_tables(export, out, trust, eval_set, advance)
    if as_json:
        print_json({"ok": True, **dataclasses.asdict(found)})
        return
    show(replay_lines(found.replay, None))
    written = (f"  {f'{name}.jsonl':<18}{plural(count, 'row')}" for name, count in found.rows.items())
    say("", f"Wrote to {out}:", *written, f"To query them, run this in that folder: duckdb -init {VIEWS}")


@contextmanager
def _faults_as_json(as_json: bool, stdout: TextIO, *, with_position: bool = False) -> Iterator[None]:
    try:
        yield
    except LedgerError as fault:
        if as_json:
            place = {
                key: getattr(fault, key, None) for key in ("block", "position", "reason") if with_position
            }
            print_json({"ok": False, "fault": str(fault), **place}, stdout)
        raise


@contextmanager
def _progress_bar(ledger: Path) -> Iterator[Callable[[int], None] | None]:
    if not (sys.stderr.isatty() and ledger.is_file()):
        yield None
        return
    from rich.progress import Progress

    with Progress(console=console(sys.stderr), transient=True) as bar:
        task = bar.add_task("Replaying", total=ledger.stat().st_size)
        yield lambda done: bar.update(task, completed=done)


def replay_lines(found: Replay, history: History | None) -> Iterator[Line]:
    from .report import summary

    if history:
        yield from summary(history.file(), (), None)
        yield []
    yield [("The log is intact.", "green bold"), f" Board {found.board}"]
    yield [
        f"  {plural(found.size, 'record')} in {plural(found.blocks, 'block')}: every signature and hash holds."
    ]
    yield [f"  {plural(found.verdicts, 'verdict')} derived again, each as recorded."]
    if found.outcomes:
        yield [
            "  Cases: " + ", ".join(f"{count:,} {outcome}" for outcome, count in found.outcomes.items()) + "."
        ]
    if erased := found.erased:
        named = ", ".join(map(short, erased[:20])) + (
            ", ... (--json has them all)" if len(erased) > 20 else ""
        )
        yield [f"  {plural(len(erased), 'case')} erased by an operator, and so not judged again: {named}"]
    yield [f"  {plural(found.blobs, 'blob')} checked."]
    if found.extends is not None:
        yield [f"  It extends the kept checkpoint of {plural(found.extends, 'record')}."]
    if found.witnessed is not None:
        yield [f"  The quorum covers all {plural(found.witnessed, 'record')}: {', '.join(found.witnesses)}."]
    if found.absent:
        examples = ", ".join(map(short, found.absent_blobs[:5])) + (", ..." if found.absent > 5 else "")
        yield [(f"  {plural(found.absent, 'blob')} absent, and so not checked: {examples}", "yellow")]
        yield [("  If one is the list of a case's inputs, the files on that list are not counted.", "yellow")]
    if not found.trusted:
        yield [("Only self-consistency was shown. Pass --trust BOARD_ID to show whose log it is.", "yellow")]
    if found.what_if:
        yield from _what_if_lines(found.what_if)
    if found.reruns is not None:
        yield from _rerun_lines(found.reruns)


def proof_lines(proof: Proof, *, files_compared: bool) -> Iterator[Line]:
    yield [
        styled(proof.outcome, "bold"),
        f" ({proof.reason}). The receipt is genuine, and the rules give its verdict.",
    ]
    yield [dim("board      "), proof.board]
    yield [dim("case       "), f"{short(proof.case)}  {one_line(proof.goal, 100)}"]
    yield [dim("judged     "), f"{proof.time:%Y-%m-%d %H:%M} UTC, by the policy {proof.policy}"]
    yield [
        dim("checks     "),
        ", ".join(f"{name}: {status}" for name, status in proof.checks.items()) or "none",
    ]
    compared = "the same as yours" if files_compared else "not compared with yours; pass --candidate PATH"
    yield [dim("candidate  "), f"{plural(len(proof.files), 'file')}, {compared}"]
    if proof.witnessed is not None:
        covered = f"the log's first {plural(proof.witnessed, 'record')}, with this verdict"
        yield [dim("witnessed  "), f"{covered}, by {', '.join(proof.witnesses)}"]
    if proof.statement:
        yield [dim("states     "), one_line(proof.statement, 400)]
    for each in proof.assertions:
        yield [dim("asserts    "), f"({each.reason}) {one_line(each.text, 400)}"]
    if proof.deleted:
        yield [dim("deletes    "), one_line(", ".join(proof.deleted), 400)]


def _what_if_lines(found: WhatIf) -> Iterator[Line]:
    from blackboard._replay.what_if import UNKNOWN

    yield []
    outcomes = sorted(found.before | found.after)
    rows = [(each, f"{found.before.get(each, 0):,}", f"{found.after.get(each, 0):,}") for each in outcomes]
    yield from table(("outcome", "recorded", "what if"), rows)
    if "revise" in outcomes:
        yield [dim("revise: an open case that waits for its submitter's next candidate")]
    yield [dim("No agent ran, so changes to `with` or to an agent's code are ignored. See --rerun.")]
    unknown = sum(flip.after == UNKNOWN for flip in found.flips)
    yield []
    yield [
        (f"{plural(len(found.flips) - unknown, 'case')} would flip, and {unknown:,} can't be told.", "bold")
    ]
    for flip in sorted(found.flips, key=lambda flip: flip.after == UNKNOWN):
        labels = "".join(f" [{key}={value}]" for key, value in flip.labels)
        yield [
            f"  {short(flip.case)}  ",
            styled(flip.before),
            " -> ",
            styled(flip.after),
            f"  {one_line(flip.goal, 60)}{labels}",
        ]
        yield [f"{'':16}{flip.why}"]


def _rerun_lines(reruns: Sequence[Rerun]) -> Iterator[Line]:
    from .report import excerpt

    yield []
    counts = Counter(
        (each.verifier, each.result if each.result != "new" else each.outcome == "pass") for each in reruns
    )
    columns = ("reproduced", "differs", "failure", True, False)
    rows = [
        (name, *(str(counts[name, column]) for column in columns))
        for name in sorted({r.verifier for r in reruns})
    ]
    yield from table(("verifier", "reproduced", "differs", "could not run", "new: pass", "new: other"), rows)
    for (verifier, why), count in Counter(
        (r.verifier, r.why) for r in reruns if r.result == "skipped"
    ).items():
        yield [(f"Not run: {verifier}, {plural(count, 'time')}, because {why}.", "yellow")]
    for each in reruns:
        if each.result in ("reproduced", "skipped") or (each.result == "new" and each.outcome == "pass"):
            continue
        what = {"differs": f"does not reproduce: {each.why}", "failure": f"could not run: {each.why}"}.get(
            each.result,
            f"would say {each.outcome}, in a round that ended {each.verdict or 'with no verdict'}",
        )
        yield []
        yield [f"case {short(each.case)}, round {each.round}: {each.verifier} {what}"]
        yield from excerpt(each.output, False, "  ")


COMMANDS = (replay, tables, receipt, verify)
