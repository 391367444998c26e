"""Judges a candidate beside its base. `changes.py` has the rules; this decides which runs they need.

A tree is run once, however many roles it has. If only code changed, the base's tests on the candidate's code are
the candidate itself, and if only tests changed they are the base. Runs of the base are kept between checks.
"""

import json
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

import msgspec

from blackboard import Work

from . import canary, changes, store
from .changes import Question, listed
from .earlier import Earlier
from .excerpts import excerpts, renamed
from .judging import Excuses, Judgement, judge
from .mixing import Mixer
from .old_findings import old_findings
from .results import LEVELS, Case, Run, Tests
from .running import Launcher
from .trees import Tree, differing
from .uncollected import uncollected

# The candidate may be the fix for a test that hangs, so the other runs have a time limit: a multiple of the
# candidate's own time, plus some seconds.
_PATIENCE = 10, 120
_PATIENCE_FOR_EVIDENCE = 3, 30


class Comparison:
    def __init__(self, work: Work, launcher: Launcher) -> None:
        self._launcher = launcher
        self._settings = launcher.settings
        self._trees = launcher.trees
        self._earlier = Earlier(work, launcher.settings, launcher.trees)
        self._runs: list[tuple[Tree, Run]] = []
        self._seconds = 0.0

    async def attempt(self) -> Judgement:
        """Run the candidate's own tests, and excuse what the base has too."""
        settings, trees = self._settings, self._trees
        after = await self._launcher.run_candidate()
        self._runs = [
            (trees.candidate, after),
            *(each for each in self._runs if each[0] is not trees.candidate),
        ]
        self._seconds = max(self._seconds, after.seconds)
        judgement = judge(settings, after)
        if after.stopped or after.problems or (judgement.passed and not settings.reads_tests):
            return judgement
        before = await self._base()
        failing = [name for name, case in after.cases.items() if case.is_bad and changes.is_bad(before, name)]
        known = [name for name in failing if any(_fits(name, each) for each in settings.known_failures)]
        old = set()
        if after.results and before.results:
            found = before.results.found, after.results.found
            old = await store.in_thread(lambda: old_findings(*found, trees, settings.in_cwd))
        judgement = judge(
            settings, after, Excuses(known, old, self._excuses_status(before, after, known, old))
        )
        if known:
            judgement.notes.append(f"known failures, which fail on the base too: {listed(known)}")
        if unknown := [name for name in failing if name not in known]:
            judgement.notes.append(f"fail on the base too, and are not in known_failures: {listed(unknown)}")
        if not judgement.passed and settings.reads_tests:
            judgement.notes += changes.summary(before, after, None)
        elif not (judgement.passed or settings.reads_lint):
            judgement.notes.append(
                f"the command {'passes' if self._is_ok(before) else 'fails too'} on the base"
            )
        return judgement

    def _excuses_status(self, before: Run, after: Run, known: list[str], old: set[int]) -> bool:
        assert after.status is not None
        if known:  # some runners exit with the number of failures
            return before.status is not None and 0 < after.status <= max(before.status, 1)
        # The status is put down to the worst findings, so none of those may be new.
        found = after.results.found if after.results else []
        worst = min((each.level for each in found), key=LEVELS.index, default=None)
        all_old = all(number in old for number, each in enumerate(found) if each.level == worst)
        return bool(found) and all_old and after.status == before.status

    async def complete(self, judgement: Judgement) -> None:
        """For a candidate that has passed: hold it to the base's tests, and to the canaries."""
        settings, trees, after = self._settings, self._trees, judgement.run
        await self._keep(trees.candidate, after)  # once it is merged, it is the next base
        if settings.reads_lint and not settings.reads_tests:
            return
        before = await self._base() if settings.reads_tests else Run()
        cases = [*before.cases.values(), *after.cases.values()]
        mixer = Mixer(trees, settings.tests, {case.file for case in cases})
        old_tree = await store.in_thread(lambda: mixer.mix(trees.candidate, trees.base))
        if not all(case.file for case in before.cases.values()):
            await store.in_thread(lambda: mixer.restore_examples(old_tree))
        new_tree = await store.in_thread(lambda: mixer.mix(trees.base, trees.candidate))
        has_old_tests = (
            bool(before.cases) or after.silenced or any(map(mixer.may_hold_tests, self._in_cwd(trees.base)))
        )

        successors: dict[str, Case] = {}
        if not settings.reads_tests:
            asked = await self._by_status(judgement, mixer, old_tree, new_tree) if has_old_tests else []
        else:
            old_tests = await self._old_tests(judgement, mixer, old_tree, before) if has_old_tests else after
            asked = list(changes.questions(before, after, old_tests))
            if unrun := await store.in_thread(
                lambda: list(uncollected(trees, before, after, self._in_cwd, mixer.may_hold_tests))
            ):
                text = f"is it right that the tests in these new files are never run? {listed(unrun)}"
                asked.append(Question(text))
            # Where the old tests don't fit the new code, it shows nothing that the new don't fit the old.
            is_telling = judgement.passed and not _any_fails(asked)
            new_tests = await self._run(new_tree, _PATIENCE_FOR_EVIDENCE) if is_telling else None
            names = await store.in_thread(lambda: renamed(*changes.removed_and_added(before, after), trees))
            judgement.notes += changes.summary(before, after, new_tests, names)
            successors = {was: after.cases[now] for was, now in names.items()}
        if judgement.passed and asked:
            await self._ask(judgement, asked, old_tree, successors)
        if judgement.passed:
            await self._hold_to_earlier_rounds(judgement, before, asked)
        if judgement.needs_human:
            judgement.notes = [note for note in judgement.notes if note != changes.UNCHANGED]
        judgement.notes_last = settings.reads_tests and judgement.passed and not judgement.needs_human

    async def _ask(
        self, judgement: Judgement, asked: list[Question], old_tree: Tree, successors: dict[str, Case]
    ) -> None:
        judgement.needs_human = True
        if _any_fails(asked) and changes.OWN_RUN not in judgement.notes:
            judgement.notes.insert(0, changes.OWN_RUN)
        named = {name: case for question in asked for name, case in question.tests.items()}
        judgement.failures[:0] = [
            *(f"A person has to decide: {question.text}" for question in asked),
            *await store.in_thread(lambda: list(excerpts(named, self._trees, old_tree, successors))),
        ]

    async def _hold_to_earlier_rounds(self, judgement: Judgement, before: Run, asked: list[Question]) -> None:
        """The tests that failed then must pass as they were written, like the base's."""
        settings, trees, after = self._settings, self._trees, judgement.run
        seen = {name for question in asked for name in question.tests}
        for failure, then in await store.in_thread(self._earlier.failures):
            if not (edited := differing(then, trees.candidate)):
                continue
            # In Rust, a file holds code as well.
            whole = [path for path in edited if not path.endswith(".rs") or path not in trees.candidate]
            tree = Mixer(trees, settings.tests, whole, edited).mix(trees.candidate, then)
            run = await self._run(tree)
            if settings.reads_tests:
                found = list(changes.questions_of_earlier_tests(before, after, failure.tests, run))
            else:
                found = [] if self._is_ok(run) else [Question(changes.EARLIER)]
            if found and not (found[0].tests and found[0].tests.keys() <= seen):
                return await self._ask(judgement, found, tree, {})
        return None

    async def note_failure(self, judgement: Judgement) -> bytes:
        """For a candidate whose own run failed: the attachment that later rounds are held to."""
        if self._settings.reads_lint and not self._settings.reads_tests:
            return b""
        return await store.in_thread(lambda: self._earlier.note(judgement.run))

    async def _old_tests(self, judgement: Judgement, mixer: Mixer, tree: Tree, before: Run) -> Run:
        """The base's tests on the new code. One run serves for the canaries too, unless it finds something."""
        trees, after = self._trees, judgement.run
        if after.silenced and before.silenced and before.tests and before.tests.executed:
            judgement.notes.append(canary.UNSEEN)
        elif after.silenced:
            judgement.fail(canary.SILENCED)
        if self._launcher.runner_plants_canary or not trees.changed:
            return await self._run(tree)
        subject, ran = (trees.candidate, after) if tree == trees.base else (tree, before)
        planted, names = await self._plant(subject, mixer, ran)
        if not names:
            judgement.notes.append(canary.UNSEEN)
            return await self._run(tree)
        run = await self._launcher.run(planted, self._limit(_PATIENCE))
        outcomes = _take_canaries(run, names)
        # A test that crashes or is left out takes its file's canary with it. That is a question of its own.
        is_whole = not any(changes.questions_of_old_tests(before, after, run))
        if silent := [
            path for path, outcome in outcomes.items() if outcome == "passed" or (is_whole and not outcome)
        ]:
            live = await self._live_canaries(mixer, before)
            if silenced := [path for path in silent if path in live]:
                judgement.fail(f"{canary.SILENCED}: {listed(silenced)}")
        if judgement.passed and "failed" not in outcomes.values():
            judgement.notes.append(canary.UNSEEN)
        return run if is_whole and tree not in (trees.candidate, trees.base) else await self._run(tree)

    async def _by_status(
        self, judgement: Judgement, mixer: Mixer, old_tree: Tree, new_tree: Tree
    ) -> list[Question]:
        """With no report, the whole suite is one test."""
        trees = self._trees
        if not self._is_ok(old_tests := await self._run(old_tree)):
            on_base = "pass on the base" if self._is_ok(await self._base()) else "fail on the base too"
            judgement.failures.append(old_tests.log.decode(errors="backslashreplace") + old_tests.stopped)
            text = (
                f"the base's tests fail on the new code, and were edited, removed or patched. They {on_base}."
            )
            return [Question(f"{text} Is their new form right?")]
        planted, names = await self._plant(trees.candidate, mixer, Run())
        if names and trees.changed and self._is_ok(await self._launcher.run(planted, self._limit(_PATIENCE))):
            if await self._live_canaries(mixer, Run()):
                judgement.fail(canary.SILENCED)
                return []
            judgement.notes.append(canary.UNSEEN)
        edited = self._in_cwd(differing(old_tree, trees.candidate))
        if edited and new_tree != trees.candidate:
            passes = self._is_ok(await self._run(new_tree, _PATIENCE_FOR_EVIDENCE))
            judgement.notes.append(f"the candidate's tests {'pass' if passes else 'fail'} without the change")
        old, new = (
            [trees.text(tree, path) for path in edited if path in tree]
            for tree in (old_tree, trees.candidate)
        )
        return list(changes.questions_of_source(old, new))

    async def _plant(self, tree: Tree, mixer: Mixer, run: Run) -> tuple[Tree, dict[str, str]]:
        ran = [case for case in run.cases.values() if case.was_executed]
        paths = sorted({case.file for case in ran} & tree.keys()) or filter(
            mixer.may_hold_tests, self._in_cwd(tree)
        )
        return await store.in_thread(
            lambda: canary.plant(self._trees, tree, paths, {case.title for case in ran})
        )

    async def _live_canaries(self, mixer: Mixer, before: Run) -> list[str]:
        """The files whose canary fails on the base."""
        if (kept := await self._launcher.recall(self._trees.base, list[str])) is not None:
            return kept
        planted, names = await self._plant(self._trees.base, mixer, before)
        run = await self._launcher.run(planted, self._limit(_PATIENCE))
        if self._settings.reads_tests:
            live = [path for path, outcome in _take_canaries(run, names).items() if outcome == "failed"]
        else:  # the base may fail for reasons of its own
            live = [path for path, name in names.items() if name.encode() in run.log and not self._is_ok(run)]
        if not run.stopped:
            await self._launcher.remember(self._trees.base, live)
        return live

    async def _base(self) -> Run:
        return await self._run(self._trees.base)

    async def _run(self, tree: Tree, patience: tuple[int, int] = _PATIENCE) -> Run:
        if known := next((run for each, run in self._runs if each == tree), None):
            return known
        is_base = tree == self._trees.base
        run = await self._launcher.recall(tree, Run) if is_base else None
        if run is None:
            run = await self._launcher.run(tree, self._limit(patience))
            if is_base:
                await self._keep(tree, run)
        self._runs.append((tree, run))
        return run

    async def _keep(self, tree: Tree, run: Run) -> None:
        """A run that may have been cut short by this machine is not kept."""
        if not run.gaps and (run.status or 0) >= 0:
            await self._launcher.remember(tree, msgspec.structs.replace(run, log=run.log[-16384:]))

    def _limit(self, patience: tuple[int, int]) -> float:
        return patience[0] * self._seconds + patience[1]

    def _is_ok(self, run: Run) -> bool:
        return run.status in self._settings.ok_exit

    def _in_cwd(self, paths: Iterable[str]) -> list[str]:
        start = f"{self._settings.in_cwd('.')}/".removeprefix("./")
        return [path for path in paths if path.startswith(start)]


def names_by_outcome(tests: Tests) -> bytes:
    names: dict[str, list[str]] = {"passed": [], "failed": [], "skipped": []}
    for name, case in tests.cases.items():
        names["failed" if case.is_bad else case.outcome].append(name)
    return json.dumps(names, indent=1, ensure_ascii=False).encode()


def _any_fails(asked: list[Question]) -> bool:
    return any(case.is_bad for question in asked for case in question.tests.values())


def _fits(name: str, pattern: str) -> bool:
    """Only * is special: the names of tests are full of brackets."""
    return fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", pattern))


def _take_canaries(run: Run, names: dict[str, str]) -> dict[str, str]:
    """Take them out of the run. Return each file's outcome, which is empty if it has none."""
    found = canary.take(run, names.values())
    return {path: found.get(name, "") for path, name in names.items()}
