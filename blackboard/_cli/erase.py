"""`erase`: remove what cases hold, and keep the log's proofs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blackboard._cases.wording import plural, short

from .common import Options, folder_type, json_option, print_json
from .terminal import Line, dim, one_line, show

if TYPE_CHECKING:
    from blackboard._board.erasing import Erased
    from blackboard._board.session import Session


@click.command()
@click.argument("cases", metavar="[CASE]...", nargs=-1)
@click.option("--reason", metavar="TEXT", help="Why. It stays in the ledger for good. A dry run needs none.")
@click.option("--label", multiple=True, metavar="KEY=VALUE", help="Every case that has exactly this label.")
@click.option(
    "--older-than", metavar="AGE", help="Every case that was opened longer ago, such as 90d or 12h."
)
@click.option("--dry-run", is_flag=True, help="List the cases, and change nothing.")
@click.option("--archive", type=folder_type, metavar="DIR", help="First write their receipts and files here.")
@json_option
@click.pass_obj
def erase(
    options: Options,
    cases: Sequence[str],
    reason: str | None,
    label: Sequence[str],
    older_than: str | None,
    dry_run: bool,
    archive: Path | None,
    as_json: bool,
) -> None:
    """Remove a case's goal, labels, files and outputs for good. The log still replays.

    It needs an operator's key, and a board on rules 2. An open case is declined first.
    """
    if len(label) > 1 or not all("=" in each for each in label):
        raise click.UsageError("Give --label once, as KEY=VALUE.")
    if reason is None and not dry_run:
        raise click.UsageError("Say why with --reason TEXT.")
    why = "A dry run." if reason is None else reason
    key, _, value = "".join(label).partition("=")

    async def work(session: Session) -> tuple[Erased, list[str]]:
        erased = await session.erase(
            cases, why, (key, value) if label else None, older_than, dry_run, archive
        )
        listed = erased.cases if dry_run and not as_json else ()
        return erased, [(await session.case(case))[0].opening.goal for case in listed]

    erased, goals = options.in_session(work)
    if as_json:
        print_json(erased)
    elif not erased.cases:
        already = (
            "That is on record as erased. Without --dry-run, this makes sure that its bytes are gone."
            if dry_run
            else "That was erased already, and the erasure is finished."
        )
        show([[already if cases else "No case matches."]])
    else:
        show(_planned(erased, goals) if dry_run else _done(erased, archive))


def _planned(erased: Erased, goals: list[str]) -> Iterator[Line]:
    still_open = set(erased.declined)
    for case, goal in zip(erased.cases, goals, strict=True):
        yield [f"{short(case)}  ", one_line(goal, 70), dim("  (still open)" if case in still_open else "")]
    yield [f"This would erase {plural(len(erased.cases), 'case')}. Nothing was changed."]


def _done(erased: Erased, archive: Path | None) -> Iterator[Line]:
    from blackboard._files.trees import some_of

    yield [f"Erased {plural(len(erased.cases), 'case')}: {some_of([short(case) for case in erased.cases])}."]
    if erased.declined:
        yield [f"Declined first, as still open: {some_of([short(case) for case in erased.declined])}."]
    if archive:
        yield [f"Their receipts and files are in {archive}."]
    for case, names in erased.kept.items():
        yield [(f"Kept, because case {short(case)} holds the same content: {some_of(names)}.", "yellow")]
    yield [
        dim("Export again to every folder that you exported to. Other copies are out of the board's reach.")
    ]


COMMANDS = (erase,)
