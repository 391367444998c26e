"""`stats` and `audit`, of a board wherever it is, or of an export."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from blackboard import _log as log
from blackboard._bus.client import erased
from blackboard._config.config import Config, ConfiguredAgent
from blackboard._insight.audit import Audit, Terms, Traits, audit
from blackboard._insight.stats import Stats, Tally
from blackboard._insight.track_record import TrackRecord
from blackboard._ledger.block import Checked, CheckedEntry
from blackboard._records.bodies import Erasure
from blackboard._records.charter import Charter
from blackboard._records.errors import UsageError
from blackboard._rules import Membership

from .embedded import LEDGER_FILE
from .exporting import check_export
from .session import Session, case_prefix

_CONTEXT_SETTINGS = ("context", "context_files")
_GIVE_NO_LABELS = ("command", "json-schema", "postgres", "search", "squawk")


class Subject(NamedTuple):
    """What was read. A board that has never run has no membership, and an export no config."""

    membership: Membership | None
    config: Config | None

    @property
    def name(self) -> str:
        return self.membership.charter.name if self.membership else self.config.name if self.config else ""

    @property
    def board(self) -> str | None:
        return self.membership.board if self.membership else None


Take = Callable[[CheckedEntry], None]


async def read_board(session: Session, take: Take) -> Subject:
    config, membership = session.config, None
    # Asking for a reader would found the board.
    if config.address or (config.state_folder and (config.state_folder / LEDGER_FILE).is_file()):
        async for checked in session.blocks():
            for entry in checked.records:
                take(entry)
            membership = checked.head.membership
    return Subject(membership, config)


def read_export(folder: Path, trust: str | None, take: Take) -> Subject:
    def take_all(checked: Checked) -> None:
        for entry in checked.records:
            take(entry)

    return Subject(check_export(folder, trust, take_all).membership, None)


def stats_of(read: Callable[[Take], Subject], case: str | None, costliest: int) -> tuple[Subject, Stats]:
    tally, prefix = Tally(costliest), None if case is None else case_prefix(case)

    def take(entry: CheckedEntry) -> None:
        record = entry.record
        if prefix and isinstance(record.body, Erasure) and record.body.case.startswith(prefix):
            raise erased(record.body, entry.time_ms)
        if prefix is None or record.kind == "charter" or (record.case or "").startswith(prefix):
            tally.add(entry)

    subject, stats = read(take), tally.snapshot()
    if prefix and stats.total.cases != 1:
        problem = "Several cases start" if stats.total.cases else "No case starts"
        raise UsageError(f"{problem} with {prefix}. `blackboard cases` lists them.")
    return subject, stats


def audit_of(read: Callable[[Take], Subject], acknowledged: Collection[str] = ()) -> tuple[Subject, Audit]:
    """What rested on an `acknowledged` key, which must be a revoked one, is only a note."""
    track = TrackRecord()
    membership, config = subject = read(track.add)
    revoked = {
        key: holder.name
        for key, holder in (membership.ever_held.items() if membership else ())
        if (membership and key in membership.revoked) or (config and key in config.revoked)
    }
    if unknown := [key for key in acknowledged if key not in revoked]:
        raise UsageError(
            f"{unknown[0]!r:.100} is not a revoked key of this board. Copy it from the end of a revoked-key finding."
        )
    return subject, audit(_terms(membership, config), track, revoked, acknowledged)


def _terms(membership: Membership | None, config: Config | None) -> Terms:
    """Those that the next case would be judged by. An embedded board applies its config at each run."""
    agents = config.agents if config else {}
    traits = {name: _traits(each) for name, each in agents.items() if each.runs_here}
    if config and (membership is None or (config.address is None and (agents or config.policies))):
        members = {name: each.terms for name, each in agents.items()}
        return Terms(members=members, policies=config.policies, traits=traits)
    assert membership is not None
    if config and _differs(config, membership.charter):
        log.warning("The config differs from the charter in force, which is what is audited. See `apply`.")
    return Terms(members=membership.charter.members, policies=membership.charter.policies, traits=traits)


def _differs(config: Config, charter: Charter) -> bool:
    members = {name: replace(member, keys=()) for name, member in charter.members.items()}
    return any(members.get(name) != each.terms for name, each in config.agents.items()) or any(
        charter.policies.get(name) != policy for name, policy in config.policies.items()
    )


def _traits(configured: ConfiguredAgent) -> Traits:
    """No agent's code is loaded, so its settings are unchecked and may be of any type."""
    uses, settings = configured.agent.uses, configured.agent.settings
    context = {name: _texts(settings.get(name)) for name in _CONTEXT_SETTINGS}
    if uses != "llm":
        return Traits(configured=True, context=context, labels=() if uses in _GIVE_NO_LABELS else None)
    labels: Mapping[str, Any] = given if isinstance(given := settings.get("labels"), Mapping) else {}
    sees = _texts(settings.get("inputs", "*"))
    return Traits(
        configured=True,
        model=str(settings.get("model", "")),
        context=context,
        sees=None if "*" in sees else sees,
        labels=tuple((key, value) for key, values in labels.items() for value in _texts(values)),
    )


def _texts(value: object) -> frozenset[str]:
    parts = value if isinstance(value, list | tuple) else [value]
    return frozenset(text for part in parts if part and (text := str(part).strip()))
