"""Agents that act out a case's goal, written against the release that made format 2."""

import os
from datetime import UTC, datetime

from blackboard import Assertion, Citation, Critique, Draft, Finding, Lesson, Objection, Rebuttal, Request

HEADER = "the check's own header"
# By the start of a goal, the round from which the drafts are good. In others, they are good at once.
GOOD_FROM = {
    "two rounds": 2,
    "every ruling": 2,
    "repeated": 9,
    "max-rounds": 9,
    "budget": 9,
    "no-progress": 9,
}
PATHS = {"protected-path": "tests/a.txt", "review-path": "pyproject.toml", "stages": "a.sql"}


async def write(work):
    goal = work.goal.partition(",")[0]
    work.charge(1000 if goal == "budget" else 10, model="a model")
    if goal in ("rebutted", "disputed", "uncited-assertion"):
        return await answer(work, goal)
    good = work.round >= GOOD_FROM.get(goal, 1) and (goal != "polish" or (work.round, work.sample) == (1, 2))
    text = "bad" if goal == "repeated" else f"{'good' if good else 'bad'} {work.round}.{work.sample}"
    return Draft(
        {PATHS.get(goal, "a.txt") if work.round == 1 else "a.txt": text},
        statement="A draft.",
        confidence=0.1 if goal == "low-confidence" else 0.9,
        lessons=[Lesson("Say good.", work.evidence["check"].id)]
        if (goal, work.round) == ("two rounds", 2)
        else [],
    )


async def answer(work, goal):
    found = await work.ask("docs", "revenue in 2025")
    invented = (goal, work.round) == ("uncited-assertion", 1)
    proof = [Citation(found.id, "99 million euros" if invented else "41 million euros (restated)")]
    objections = [each.id for each in work.history[-1].objections] if work.history else []
    return Draft(
        {"a.txt": "good"},
        assertions=[Assertion("Revenue was 41 million euros.", proof)],
        rebuts=[
            Rebuttal(id_, "That was restated.", proof) for id_ in objections + ["0" * 64] * len(objections)
        ],
    )


def check(work):
    if work.goal.startswith("unavailable") and "OUTAGE" in os.environ:
        raise RuntimeError("The disk is full.")
    text = b"".join(work.files.values()).decode()
    outcome = {"flaky": "flaky", "inconclusive": "info"}.get(work.goal, "pass" if "good" in text else "fail")
    return Finding(
        outcome,
        f"{HEADER}\nthe file says {text}",
        as_of=datetime(2000, 1, 1, tzinfo=UTC) if work.goal == "stale" else datetime.now(UTC),
        labels={"checked": "yes"},
        score=0 if work.goal.startswith("no-progress") else work.round,
        attachments={"run.log": f"the whole log of {text}"},
        command=["grep", "good"],
        exit_status=0,
        needs_human=work.goal == "asked",
        boilerplate=[HEADER],
    )


def sort(work):
    return Finding("info", "this is about billing", labels={"topic": "billing"})


def build(work):
    broken = (work.goal, work.round) == ("stages", 1)
    return Finding("fail" if broken else "pass", "the build has ended", attachments={"app.whl": "a wheel"})


def e2e(work):
    return Finding("pass" if work.evidence["build"].attachments["app.whl"] == b"a wheel" else "fail")


def say(work):
    return Finding("pass", "nothing to report")


def shaky(work):
    return Finding("flaky", "it passed once in two runs")


def docs(work):
    return Finding("info", "Revenue: first reported as 44 million euros; 41 million euros (restated)")


def review(work):
    def citing(verifier, quote=None):
        found = work.evidence[verifier]
        return Objection("It is wrong.", True, [Citation(found.id, quote or found.output)])

    if work.goal == "polish":
        return Critique(strengths=["Short."], suggestions=["Warmer."])
    if work.goal == "uncited":
        return Critique([Objection("It might be slow.", blocking=True)])
    if work.goal == "disputed" or (work.goal.startswith("rebutted") and not work.rebuttals):
        work.ask_sync("docs", "revenue in 2025")
        return Critique([citing("check" if "submitter" in work.goal else "docs")])
    if work.goal == "revoked-signer":
        found = work.ask_sync("docs", "revenue") if work.round == 1 else work.history[0].evidence["docs"]
        return Critique([Objection("It is wrong.", True, [Citation(found.id, found.output)])])
    if work.goal != "every ruling":
        return Critique()
    if work.on_request:
        return Request("docs", "anything else?")
    earlier = work.history[0].evidence["check"]
    return Critique(
        [
            Objection("A matter of taste."),
            Objection("It might be slow.", blocking=True),
            Objection("It is wrong.", True, [Citation("invented", "an invented quote")]),
            Objection("It was wrong.", True, [Citation(earlier.id, "the file says bad")]),
            *(citing(verifier) for verifier in ("judge", "build", "old", "shaky")),
            *(citing("check", quote) for quote in ("says", "an invented quote", HEADER)),
        ]
    )
