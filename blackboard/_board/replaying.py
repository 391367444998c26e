"""`replay`, with the options that need a config: its policies judge history anew, or its verifiers run again.

Nothing that is run comes from the log, and no candidate is run before the whole log is known to be sound.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack
from contextvars import copy_context
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from blackboard._api.answers import Finding, clean, clip, label_pairs, secrets_in
from blackboard._bus.client import erased
from blackboard._cases.case import CaseFile, RoundFile
from blackboard._cases.story import stated_in
from blackboard._config.config import Config
from blackboard._config.config_file import load_config
from blackboard._config.policy_file import load_policy_file
from blackboard._files.blobs import BlobFolder, BlobSource, Manifests
from blackboard._files.trees import StrPath
from blackboard._ledger.block import CheckedEntry, Checkpoint, origin_of
from blackboard._records import limits
from blackboard._records.bodies import Erasure, Evidence
from blackboard._records.charter import Member, with_needs
from blackboard._records.envelope import Record, blobs_named
from blackboard._records.errors import UsageError
from blackboard._records.files import blobs_of
from blackboard._replay.export import BLOBS
from blackboard._replay.quorum import Demand, demand_of, read_cosignatures
from blackboard._replay.replay import History, Replayer
from blackboard._replay.what_if import WhatIf
from blackboard._rules import holds_quote, matching_labels, matching_paths
from blackboard._tasks import all_of, loop_thread
from blackboard._worker.calling import Failed, Runnable, call, context_over, current_folder
from blackboard._worker.convert import Terms, output_of, unassigned, work_for
from blackboard._worker.lifespan import kept_open
from blackboard._worker.loading import load_agent

from .reading import case_prefix
from .rejudging import rejudge

_EXCERPT_BYTES = 2048


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """One verifier on one recorded claim.

    `result` is `reproduced`, `differs`, `new` (history has no evidence to compare), `failure`, or
    `skipped` (it answered a request, which comes from the log and may be a program, or history
    lacks the evidence that it needs).
    """

    case: str
    round: int
    verifier: str
    result: str
    why: str = ""
    evidence: str | None
    recorded: str | None
    outcome: str | None
    output: str = ""
    verdict: str | None
    """How that round ended."""


class _Trial(NamedTuple):
    agent: Runnable
    before: CaseFile  # as the verifier would have seen it
    whole: CaseFile
    round: RoundFile
    recorded: Record[Evidence] | None
    needed: list[Record[Evidence]]
    lacks: list[str]  # the checks that it needs, and that left no evidence


class Rerunner:
    """Runs a config's own verifiers on recorded candidates."""

    def __init__(self, config: Config, source: BlobSource) -> None:
        self._config = config
        self._source = source
        self._manifests = Manifests()
        verifiers = [
            each for each in config.agents.values() if each.runs_here and each.agent.role == "verifier"
        ]
        if not verifiers:
            raise config.where.error("it has no verifier with `uses`, so there is nothing to run again.")
        self._agents = [load_agent(config, each) for each in verifiers]
        policies = config.policies.values()
        self._terms = {name: each.terms for name, each in config.agents.items()}
        named = (
            name for p in policies for name in (*p.triage, *p.require, *p.consult, *p.on_request, *p.tools)
        )
        listed = with_needs(named, self._terms)
        self._unlisted = [agent.name for agent in self._agents if agent.name not in listed]

    async def run(self, histories: Iterable[History]) -> list[Rerun]:
        async with AsyncExitStack() as stack:
            for agent in self._agents:
                await stack.enter_async_context(kept_open(agent.name, agent.function))
            return await self._run(histories)

    async def _run(self, histories: Iterable[History]) -> list[Rerun]:
        results = []
        for history in histories:
            for trials in self._trials(history):
                with current_folder:
                    results += await all_of(
                        asyncio.create_task(
                            self._try(each), context=context_over(each.agent.imported, copy_context())
                        )
                        for each in trials
                    )
            results += _skipped(history.file())
        return results

    def _trials(self, history: History) -> Iterator[list[_Trial]]:
        """For each round, the verifiers that answered in it, and those that the config would add."""
        whole, ids = history.file(), [record.id for record in history.records]
        policy = self._config.policies.get(whole.opening.policy)
        named = with_needs(
            [*(policy.require + policy.consult if policy else ()), *self._unlisted], self._terms
        )
        for round_ in (whole.triage, *(sample for each in whole.rounds for sample in each.samples())):
            if round_.number and not _was_checked(whole, round_):
                continue
            # A candidate that was brought may be older than the triage, which its checks wait for.
            seen = [round_.claim.id, *(e.id for e in whole.triage.evidence)] if round_.claim else []
            length = 1 + max(map(ids.index, seen), default=0)
            checks = (e for e in round_.evidence if e.body.request is None)
            answers = {e.body.author: e for e in sorted(checks, key=lambda e: e.body.attempt)}
            due = named if round_.number else policy.triage if policy else ()
            trials = (
                self._trial(agent, history.file(length), whole, round_, answers)
                for agent in self._agents
                if agent.name in answers or agent.name in due
            )
            yield [trial for trial in trials if trial]

    def _trial(
        self,
        agent: Runnable,
        before: CaseFile,
        whole: CaseFile,
        round_: RoundFile,
        answers: dict[str, Record[Evidence]],
    ) -> _Trial | None:
        """None if the check would be skipped, or blocked by a failure. It gets its needs' recorded evidence."""
        stages = [agent.name]
        if round_.number and not _applies(self._terms[agent.name], whole, round_):
            return None
        for name in stages if round_.number else ():  # the list grows as it is read
            needs = (need for need in self._terms[name].needs if need not in stages)
            stages += (need for need in needs if _applies(self._terms[need], whole, round_))
        needed = [answers[name] for name in stages[1:] if name in answers]
        if any(each.body.outcome == "fail" for each in needed):
            return None
        for record in (each for each in needed if each.id not in before.records):
            before.add(record)
        lacks = [name for name in stages[1:] if name not in answers]
        return _Trial(agent, before, whole, round_, answers.get(agent.name), needed, lacks)

    async def _try(self, trial: _Trial) -> Rerun:
        value = None if trial.lacks else await self._call(trial)
        recorded = trial.recorded.body if trial.recorded else None
        outcome, output = None, ""
        if trial.lacks:
            result, why = "skipped", f"it needs {', '.join(trial.lacks)}, of which history has no evidence"
        elif isinstance(value, Finding):
            redact = trial.agent.redact
            outcome, output = value.outcome, clip(output_of(value.output, redact), limits.OUTPUT_BYTES_MAX)
            labels = {(clean(key, redact), clean(text, redact)) for key, text in label_pairs(value.labels)}
            why = _difference(trial, value, output, labels)
            result = "new" if recorded is None else "differs" if why else "reproduced"
        else:
            error = value.error if isinstance(value, Failed) else "It did not return a Finding."
            result, why = "failure", clean(error, [*secrets_in(trial.agent.settings), *trial.agent.redact])
        return Rerun(
            case=trial.whole.id,
            round=trial.round.number,
            verifier=trial.agent.name,
            result=result,
            why=why,
            evidence=trial.recorded.id if trial.recorded else None,
            recorded=recorded.outcome if recorded else None,
            outcome=outcome,
            output="" if result == "reproduced" else clip(output, _EXCERPT_BYTES),
            verdict=trial.round.verdict.body.outcome if trial.round.verdict else None,
        )

    async def _call(self, trial: _Trial) -> object:
        try:
            inputs = self._manifests.files(trial.before.opening.inputs, self._source)
            attached = (ref for each in trial.needed for ref in blobs_named(each.body))
            for ref in (*blobs_of([*inputs, *trial.round.files]), *attached):
                self._source.open_blob(ref.sha256).close()
        except FileNotFoundError:
            return Failed("The export lacks one of its files.")
        claim = trial.round.claim
        about, sample = (claim.id, claim.body.sample) if claim else (None, 1)
        job = unassigned(trial.before.id, trial.round.number, about, sample=sample)
        terms = Terms(trial.before.policy, trial.before.members, rules=trial.before.rules)
        work, workspace = work_for(trial.agent, trial.before, job, terms, inputs, self._source)
        seconds = self._config.agents[trial.agent.name].terms.timeout_ms / 1000
        try:
            return await call(trial.agent, work, seconds)
        finally:
            await workspace.close()


def _skipped(case: CaseFile) -> Iterator[Rerun]:
    for round_ in case.rounds:
        for answer in (record for record in round_.evidence if record.body.request):
            yield Rerun(
                case=case.id,
                round=round_.number,
                verifier=answer.body.author,
                result="skipped",
                why="it answered a request, and nothing from the log is run",
                evidence=answer.id,
                recorded=answer.body.outcome,
                outcome=None,
                verdict=round_.verdict.body.outcome if round_.verdict else None,
            )


def _applies(terms: Member, case: CaseFile, sample: RoundFile) -> bool:
    if terms.when is None:
        return True
    given = (
        label for each in case.evidence() if each.body.round <= sample.number for label in each.body.labels
    )
    if terms.when.labels and not matching_labels([*case.opening.labels, *given], terms.when.labels):
        return False
    return not terms.when.paths or bool(
        matching_paths((file.path for file in sample.files), terms.when.paths)
    )


def _was_checked(case: CaseFile, sample: RoundFile) -> bool:
    if sample.claim is None or sample.verdict is None:
        return sample.claim is not None
    verdict = sample.verdict.body
    if verdict.reason == "sent-back":
        verdict = case.records[sample.steering[-1].body.verdict or ""].body
    if passed_over := sample.passed_over(sample.claim.id):
        return passed_over not in ("repeated", "protected-path")
    return not verdict.protected and verdict.reason != "repeated"


def _difference(trial: _Trial, finding: Finding, output: str, labels: set[tuple[str, str]]) -> str:
    """Logs hold times and paths, so output is compared only where it is all that mattered."""
    if trial.recorded is None:
        return ""
    recorded, outcome = trial.recorded.body, finding.outcome
    if outcome != recorded.outcome:
        return f"it was {recorded.outcome}, and is now {outcome}"
    if finding.needs_human != recorded.needs_human:
        return f"it {'now' if finding.needs_human else 'no longer'} asks for a person"
    if labels != set(recorded.labels):
        was, now = (", ".join(sorted(map("=".join, each))) or "none" for each in (recorded.labels, labels))
        return f"its labels were {was}, and are now {now}"
    for round_ in trial.whole.rounds:
        quoting = [("an objection", said.cites, ruling) for _, said, ruling in round_.objections()]
        for each in stated_in(round_.claim, round_.verdict) if round_.claim else ():
            quoting += [("the claim", each.said.cites, each.ruling)] if each.ruling else []
        for who, cites, ruling in quoting:
            for citation, held in zip(cites, ruling.citations, strict=True):
                if (
                    citation.evidence == trial.recorded.id
                    and held == "cited"
                    and not holds_quote(output, citation.quote)
                ):
                    return f"the words that {who} quoted are no longer in its output"
    if outcome == "info" and output.split() != recorded.output.split():
        return "its output is not the same"
    return ""


@dataclass(frozen=True, kw_only=True)
class Replay:
    """What a log that passed every check holds. Unless `trusted`, only its self-consistency was shown."""

    board: str
    trusted: bool
    extends: int | None
    """The size of the kept checkpoint that it was shown to extend."""
    blocks: int
    size: int
    verdicts: int
    outcomes: dict[str, int]
    """Cases by their final outcome. Those that have none yet count as `escalated` or `open`."""
    blobs: int
    absent: int
    """How many blobs the export lacks. `absent_blobs` names the first thousand."""
    absent_blobs: list[str] = field(repr=False)
    erased: list[str] = field(default_factory=list, repr=False)
    """The cases that an operator has erased. Only their places in the log are left to check."""
    what_if: WhatIf | None = None
    reruns: list[Rerun] | None = field(default=None, repr=False)
    witnessed: int | None = None
    """How many records the quorum that you demanded covers, which is all of them."""
    witnesses: list[str] = field(default_factory=list)
    """Those of the witnesses that you named that vouch for them."""


def replay(
    export: StrPath,
    *,
    trust: str | None = None,
    checkpoint: StrPath | None = None,
    what_if: StrPath | None = None,
    rerun: StrPath | None = None,
    case: str | None = None,
    witnesses: Iterable[str] | None = None,
    quorum: int | None = None,
) -> Replay:
    """Check an export, and derive every verdict again. Raises LedgerError at the first fault.

    `trust` is the ID of the board that it must be the log of, and `checkpoint` a kept one, or a receipt,
    that it must extend. `what_if` is a file whose policies judge the history anew. `rerun` is a config
    whose verifiers run on the recorded candidates. `case` keeps those two to one case.
    `witnesses` are verifier keys, of which `quorum`, or all, must have cosigned the whole log.
    """
    demand = demand_of(witnesses, quorum)
    return replay_with_history(export, trust, checkpoint, what_if, rerun, case, demand=demand)[0]


def replay_with_history(
    export: StrPath,
    trust: str | None,
    checkpoint: StrPath | None,
    what_if: StrPath | None,
    rerun: StrPath | None,
    case: str | None,
    on_progress: Callable[[int], None] | None = None,
    on_case: Callable[[History | CheckedEntry], None] | None = None,
    demand: Demand | None = None,
) -> tuple[Replay, History | None]:
    """`replay`, and the history of `case` if one is named.

    With no `case` or `what_if`, `on_case` gets each case's history, or its erasure, as the log is read. If this
    then raises, discard what `on_case` got.
    """
    # Paths are made absolute before any agent's code runs, since it may change the current folder.
    here = Path() if rerun is None else Path.cwd()
    folder, kept = here / export, None if checkpoint is None else here / checkpoint
    other = None if what_if is None else load_policy_file(_existing(what_if)) or _config(what_if)
    rerunner = None if rerun is None else Rerunner(_config(rerun), BlobFolder(folder / BLOBS))
    prefix = "" if case is None else case_prefix(case)

    def wanted(case_id: str) -> bool:
        return case_id.startswith(prefix)

    replayer = Replayer(folder, trust, kept)
    histories = replayer.run(wanted if prefix or other or on_case else None, on_progress)
    chosen = [_only(list(histories), replayer.erased, prefix)] if prefix else None
    rehearsed = rejudge(chosen or histories, other, replayer) if other else None
    cases: Iterable[History | CheckedEntry] = chain(histories, replayer.erased)
    for history in cases:
        if on_case:
            on_case(history)
    board, tree = replayer.membership.board, replayer.head.tree
    end = Checkpoint(origin_of(board), tree.size, tree.root)
    witnesses = demand.check(end, read_cosignatures(folder, end.size), "export") if demand else []
    # A second pass, so that no candidate is run before the whole log is known to be sound.
    reruns = (
        loop_thread.call(rerunner.run(chosen or Replayer(folder, board).run(wanted))) if rerunner else None
    )
    found = Replay(
        board=board,
        trusted=trust is not None,
        extends=replayer.kept_size,
        blocks=replayer.head.blocks,
        size=replayer.head.tree.size,
        verdicts=replayer.verdicts,
        outcomes=dict(sorted(replayer.outcomes.items())),
        blobs=replayer.blobs.present,
        absent=replayer.blobs.absent,
        absent_blobs=replayer.blobs.absent_named,
        erased=[each.record.case or "" for each in replayer.erased],
        what_if=rehearsed,
        reruns=reruns,
        witnessed=end.size if demand else None,
        witnesses=witnesses,
    )
    return found, chosen[0] if chosen else None


def _config(path: StrPath) -> Config:
    return load_config(_existing(path), connect=False)


def _existing(path: StrPath) -> Path:
    if not Path(path).exists():
        raise UsageError(f"There is no {path}. Give a config file, or the folder of a blackboard.toml.")
    return Path(path)


def _only(histories: list[History], erasures: list[CheckedEntry], prefix: str) -> History:
    for _, time_ms, record in () if histories else erasures:
        if isinstance(record.body, Erasure) and record.body.case.startswith(prefix):
            raise erased(record.body, time_ms)
    if len(histories) != 1:
        problem = "Several cases in the log start" if histories else "No case in the log starts"
        raise UsageError(f"{problem} with {prefix}. Give more of the right ID.")
    return histories[0]
