"""One dry run: clone the snapshot, migrate it, examine it, take the way back, and say what happened."""

import re
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from blackboard import Finding, Work

from .._secrets import Secrets
from . import catalog, report
from .catalog import Connection
from .commands import committed, statements
from .judge import Judge, UnreadableError
from .plans import plan_for
from .report import Problem
from .runner import Run
from .scratch import Clone, connect
from .settings import Settings

Way = Callable[[Clone, Connection], Run]

_NAME_BYTES_MAX = 200
_FINDINGS_MAX = 100
_NO_ERROR = "The migration ran with no error."
_UP, _DOWN = "Statements:", "The way back:"
_UNDATED = "To date it for max_age, make its first line: -- blackboard snapshot, as of YYYY-MM-DDTHH:MM:SSZ"
_NO_PERSON = "A person must decide this. Rules 1 can't call one, so it fails: set `rules = 2` under [board]."


def dry_run(work: Work, settings: Settings, stop: threading.Event) -> Finding:
    started = time.monotonic()
    plan = plan_for(work, settings, stop)
    # The observer connects first, so nothing that the migration does to its role or database affects it.
    with plan.clone() as clone, connect(clone.owner_url) as observer:
        if plan.faults:
            return Finding("fail", "\n\n".join([*plan.faults, *plan.stops]), as_of=clone.snapshot.as_of)
        observer.execute(catalog.STEADY)
        trial = _Trial(settings, clone, observer, plan.secrets)
        trial.stops += plan.stops
        trial.notes += plan.notes
        try:
            if trial.go_up(plan.up) and plan.has_way_back and not trial.faults:
                trial.go_down(plan.down)
        except UnreadableError as error:
            trial.stops.append(str(error))
        if stop.is_set() and trial.seconds_migrating < (time.monotonic() - started) / 2:
            raise TimeoutError(
                "The time went on the snapshot, not on the migration. Raise the agent's `timeout`."
            )
        return trial.finding(work.rules)


class _Trial:
    def __init__(self, settings: Settings, clone: Clone, observer: Connection, secrets: Secrets) -> None:
        self.faults: list[str] = []
        self.stops: list[str] = []
        self.notes: list[str] = []
        self.seconds_migrating = 0.0
        self._settings = settings
        self._clone = clone
        self._snapshot = clone.snapshot
        self._observer = observer
        self._secrets = secrets
        self._judge = Judge(settings, clone, observer)
        self._doubt = ""
        self._empty = ""  # the altered tables that have no rows, if the first line is to name them
        self._headline = _NO_ERROR
        self._sections: list[list[str]] = []

    def go_up(self, way: Way) -> bool:
        """Whether it ran to its end."""
        run = self._run(way, _UP)
        if run.fault:
            return False
        judgement = self._judge.way_up(run)
        self._sections.insert(0, judgement.facts or ["No table changed."])
        self._take(judgement.problems, self._sections[0])
        altered = judgement.altered
        empty = ", ".join(change.old.label for change in altered if change.old and not change.before.rows)
        if not any(step.statement.line for step in run.steps):
            self._doubt = "The candidate has no statement to run on the way up, so nothing was checked."
        elif _all_rolled_back(run):
            self._doubt = "It ran, but all its work is rolled back, so it changes nothing."
        elif altered and not any(change.before.rows for change in altered):
            self._doubt = f"It ran, but every table that it alters is empty in the snapshot: {empty}"
            self._empty = empty
        elif empty:
            self._headline += f" That proves nothing for what is empty in the snapshot: {empty}"
            self._empty = empty
        return True

    def go_down(self, way: Way) -> None:
        run = self._run(way, _DOWN)
        if not run.fault:
            judgement = self._judge.way_back(run)
            self._sections[-1] += judgement.facts
            self._take(judgement.problems, self._sections[-1])

    def finding(self, rules: int) -> Finding:
        snapshot, as_of = self._snapshot, self._snapshot.as_of
        if gaps := self._clone.gaps:  # neither a pass nor a failure speaks for the source
            self.stops = [*(f"NOT LIKE THE SOURCE: {gap}" for gap in gaps), *self.faults, *self.stops]
            self.faults = []
        needs_human = bool(self.stops) and not self.faults and rules >= 2
        failed = self.faults or (self.stops and not needs_human)
        outcome: Literal["pass", "fail", "info"] = (
            "fail" if failed else "info" if self._doubt or self.stops else "pass"
        )
        age = f"as of {as_of:%Y-%m-%dT%H:%M:%SZ}" if as_of else "which does not say when it was taken"
        version = (self._observer.info.parameter_status("server_version") or "").partition(" ")[0]
        source = f"Ran on PostgreSQL {version}, on {Path(self._settings.snapshot).name}, {age}."
        parts = [*self.faults, *self.stops] or [self._doubt or self._headline]
        if len(parts) > _FINDINGS_MAX:
            parts[_FINDINGS_MAX:] = [f"and {report.counted(len(parts) - _FINDINGS_MAX, 'more finding')}"]
        if failed and not self.faults:
            parts.append(_NO_PERSON)
        output = "\n\n".join([*parts, *map("\n".join, self._sections), *self.notes, source])
        output += "" if as_of else f"\n{_UNDATED}"
        output = self._secrets.blank_text(output)
        attachments = _empty_tables(self._empty) if self._empty and not self.faults else {}
        return Finding(
            outcome,
            output,
            as_of=as_of,
            data_sha256=snapshot.sha256,
            attachments=attachments,
            needs_human=needs_human,
            boilerplate=[
                line
                for line in (_NO_ERROR, _UP, _DOWN, _NO_PERSON, source, _UNDATED)
                if line in output.splitlines()
            ],
        )

    def _run(self, way: Way, title: str) -> Run:
        run = way(self._clone, self._observer)
        self.seconds_migrating += sum(step.reply.seconds for step in run.steps)
        self._sections.append([title, *report.steps(run, self._secrets)])
        problems = [Problem("fail", run.fault)] if run.fault else []
        problems += self._judge.invalid_indexes(run)
        doubts = self._judge.broken_off(run) if run.fault else []
        if doubts or run.excused:
            problems = [each._replace(level="stop") if each.level == "fail" else each for each in problems]
        self._take([*doubts, *problems], self._sections[-1])
        self.stops += run.stops
        return run

    def _take(self, problems: Iterable[Problem], facts: list[str]) -> None:
        on_data_loss = self._settings.on_data_loss
        for level, text in dict.fromkeys(problems):
            if level != "loss":
                {"fail": self.faults, "stop": self.stops, "fact": facts}[level].append(text)
            elif on_data_loss != "allow":
                line = (
                    f'NAMED LOSS: {text}. The migration asks for this, and on_data_loss is "{on_data_loss}".'
                )
                (self.stops if on_data_loss == "review" else self.faults).append(line)


def _empty_tables(names: str) -> dict[str, str]:
    """The attachment that `blackboard audit` looks for. It reads only the name, which must be a valid path."""
    safe = re.sub(r'[^\w ,."$-]', "_", names).encode()[:_NAME_BYTES_MAX].decode(errors="ignore")
    return {f"empty-tables/{safe}.txt": names}


def _all_rolled_back(run: Run) -> bool:
    commands = [each for each in statements(run.steps) if each.tokens[0].key not in ("set", "reset")]
    return not committed(commands) and any(each.tokens[0].key in ("rollback", "abort") for each in commands)
