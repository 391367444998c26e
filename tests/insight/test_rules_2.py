"""`stats` and `audit` on rules 2, and every reader of a case on whatever the state machine makes."""

from dataclasses import astuple
from types import SimpleNamespace

from blackboard._cases.brief import escalation_of
from blackboard._cases.case import CaseFile
from blackboard._cli.markdown import as_markdown
from blackboard._cli.report import as_json, summary
from blackboard._insight.stats import Tally
from blackboard._mcp.tools import reply_of
from blackboard._records.charter import When
from blackboard._web.case_view import CaseView
from blackboard._web.changes import PREVIEW, Change
from blackboard._web.pages import Form
from blackboard._web.rendering import page
from tests.rules.machine import UnrulyBoard2, explore
from tests.rules.story import HOUR, Story, assertion, rebuttal

from .ledgers import fed
from .test_track_record import audited, said

SOURCE = SimpleNamespace(kind="embedded", where="here", pinned=False, session=SimpleNamespace(blobs_absent=0))


def test_a_case_that_people_steer_counts_once():
    story = Story(
        rules=2,
        tools=("rows",),
        critics=("reviewer",),
        require=("tests", "lint"),
        agents={"lint": {"when": When(paths=("*.py",))}},
    )
    found = story.answer(story.ask("rows"))
    facts = (assertion(found), assertion(found, "an invented quote"))
    story.claim(content="same", assertions=facts)
    story.evidence("tests", "flaky")
    story.wait(HOUR)
    story.steer("retry")
    assert fed(Tally(), story).snapshot().total.outcomes["open"] == 1
    story.evidence("tests")
    review = story.objection(found)
    story.claim(content="same", assertions=facts, rebuts=(rebuttal(review, found),))
    story.evidence("tests")
    story.objection(found)
    story.steer("revise")

    stats = fed(Tally(), story).snapshot()

    total, [critic], [claimant] = stats.total, stats.critics, stats.claimants
    assert (total.escalations, total.escalation_rate, total.retries) == (1, 1, 1)
    assert total.escalation_reasons == {"disputed": 1, "flaky": 1}
    assert total.verdict_reasons == {"disputed": 1, "flaky": 1, "objection-upheld": 1, "sent-back": 1}
    assert [(each.round, each.cases) for each in stats.policies[0].rounds] == [(1, 1), (2, 1)]
    assert (critic.critic, critic.upheld, critic.citations) == ("reviewer", 2, 2)
    assert astuple(claimant) == ("writer", 4, 2, 1, 1, 5, 2, 0.4)
    assert [
        (each.verifier, each.checks, each.flaky, each.requests, each.skipped) for each in stats.verifiers
    ] == [
        ("lint", 0, 0, 0, 3),
        ("rows", 0, 0, 1, 0),
        ("tests", 3, 1, 0, 0),
    ]
    assert [(each.answers, each.tool_calls) for each in stats.agents if each.agent == "writer"] == [(2, 1)]
    assert stats.costliest[0].elapsed_ms < HOUR
    assert ("invented-citations", "writer") in said(story)[0]


def test_an_audit_knows_required_subscribers_needs_and_tools():
    agents = {"tests": {"subscribe": {}, "required": True, "needs": ("lint",)}, "rows": {"citable": ()}}
    audit = audited(Story(rules=2, agents=agents, require=(), tools=("rows",), critics=("reviewer",)))

    assert [(step.agent, step.kind, step.veto_by) for step in audit.steps] == [
        ("rows", "tool", []),
        ("lint", "needs", ["needed", "cited"]),
        ("tests", "subscribe", ["required", "cited"]),
        ("reviewer", "critic", ["citing"]),
    ]
    assert audit.findings == audit.notes == []


def test_checks_that_all_have_a_when_get_a_note():
    story = Story(rules=2, agents={"tests": {"when": When(paths=("*.py",))}})

    assert said(story) == ([], [("no-required-check", None)])


def test_no_reader_fails_on_a_case_of_the_state_machine():
    steered = 0
    for story in explore(runs=10, machine=UnrulyBoard2):
        total = fed(Tally(), story).snapshot().total
        assert total.escalations <= total.settled <= total.cases == audited(story).cases
        files, charter = {}, None
        for record, _ in story.ledger:
            if record.kind == "charter":
                charter = record.body
            elif record.kind == "case":
                file = files[record.id] = CaseFile(record)
                file.members, file.rules = charter.members, charter.rules
            elif record.case:
                files[record.case].add(record)
        for file in files.values():
            steered += any(round_.steering for round_ in file.rounds)
            shown = "".join(str(span) for line in summary(file, (), "blackboard") for span in line)
            frame = {"source": SOURCE, "board": story.board, "charter": charter, "badge": 0}
            values = {"file": file, "view": CaseView(file), "awaited": (), "changes": {}}
            values |= {"handoff": escalation_of(file), "form": Form("", ()), "abandoned": False}
            values |= {"inputs": Change(None, (), PREVIEW, False, 0), "offered": None}
            html = page("case.html", frame | values).body.decode()
            for text in (shown, as_markdown(file), html):
                assert [each.id for each in file.evidence() if each.id[:12] not in text] == []
            assert as_json(file)["case"][:12] == reply_of(file, (), []).case
    assert steered
