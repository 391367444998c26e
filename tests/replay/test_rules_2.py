"""What-if, reruns and receipts, on cases and configs of rules 2."""

import pytest

from blackboard import Assertion, Board, replay, verify
from blackboard._replay.replay import Replayer
from tests.cli import test_shared_board
from tests.rules.machine import UnrulyBoard2, explore
from tests.rules.story import DAY, Story, assertion

from .ledgers import export_of
from .test_what_if import USUAL, config, flips, rejudged  # noqa: F401 (fixtures)

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("policy", "terms", "after"),
    [
        ("", {"tests": 'when.paths = ["*.py"]'}, "unchecked (no-checks)"),
        ('review = ["*.sql"]', {}, "escalated (review-path)"),
        ("require_citations = true\nmax_rounds = 1", {}, "rejected (max-rounds)"),
    ],
)
def test_a_case_of_rules_1_is_judged_by_a_config_of_rules_2(flips, policy, terms, after):
    story = Story()
    story.claim()
    story.evidence("tests")

    assert flips(story, USUAL + policy, **terms) == [
        ("verified", after.split()[0], f"round 1 ends {after}, not verified (checks-passed)")
    ]


def test_citable_lets_a_case_through_that_a_quote_from_a_pass_had_stopped(flips):
    story = Story(critics=("reviewer",), once=True)
    story.claim()
    story.objection(story.evidence("tests"))

    assert [
        flip[:2] for flip in flips(story, USUAL + 'critics = ["reviewer"]', tests='citable = ["fail"]')
    ] == [("rejected", "verified")]


def test_an_answer_that_came_before_what_it_now_needs_still_counts(flips):
    story = Story(consult=("lint",), once=True)
    story.claim()
    story.evidence("tests")
    story.evidence("lint")
    story.open(once=True)
    story.claim()
    story.evidence("tests")
    story.evidence("lint", "fail")

    assert [flip[:2] for flip in flips(story, USUAL, tests='needs = ["lint"]')] == [("verified", "rejected")]


def test_a_retry_and_a_sending_back_are_made_again_where_the_case_still_stops(flips):
    story = Story(rules=2, review=("*.toml",), deadline_ms=DAY)
    story.claim("a.toml")
    story.evidence("tests", "flaky")
    story.wait(30 * DAY)
    story.steer("retry")
    story.evidence("tests")
    story.steer("revise")
    story.claim()
    story.evidence("tests")

    assert flips(story, USUAL + 'review = ["*.toml"]') == []
    assert flips(story, USUAL + 'review = ["*.toml", "*.sql"]')[0][:2] == ("verified", "escalated")
    assert flips(story, USUAL) == [
        (
            "verified",
            "verified",
            "another candidate is accepted: round 1 ends verified (checks-passed), not revise (sent-back)",
        )
    ]


def test_a_draft_that_a_tool_went_into_is_unknown_without_that_tool(flips):
    story = Story(rules=2, tools=("rows",), require_citations=True)
    story.claim(assertions=(assertion(story.answer(story.ask("rows"))),))
    story.evidence("tests")

    assert flips(story, USUAL + 'tools = ["rows"]\nrequire_citations = true') == []
    assert flips(story, USUAL) == [
        ("verified", "unknown", "in round 1, writer asked the tool rows, which the new policy would refuse")
    ]


def test_under_its_own_policies_no_case_of_the_state_machine_flips(tmp_path):
    told = 0
    for number, story in enumerate(explore(runs=10, machine=UnrulyBoard2)):
        for history in Replayer(export_of(story, tmp_path / str(number))).run(lambda case: True):
            found = rejudged(history).flips
            revoked = any(record.key in history.ended_with.revoked for record in history.records)
            assert [flip.after for flip in found] in ([[], ["unknown"]] if revoked else [[]]), found
            told += not found
    assert told > 20


TEAM = test_shared_board.TEAM.replace('"3 passed"', 'work.evidence["build"].attachments["app.whl"]')


def test_a_rerun_gives_a_check_its_needs_and_leaves_out_what_when_skips(cli, folder):
    for name, text in {"blackboard.toml": test_shared_board.CONFIG, "team.py": TEAM, "a.txt": "a"}.items():
        folder.write(name, text)
    case = cli.json("run", "Ship", "--candidate", "a.txt")["case"]
    cli("run", "Revenue?", "--policy", "written")
    cli("export", "log")

    def results():
        found = replay(folder.path / "log", rerun=folder.path, case=case).reruns
        return [(each.verifier, each.result, each.why) for each in found]

    assert results() == [("build", "reproduced", ""), ("e2e", "reproduced", "")]
    assert "Not run: docs, " in cli("replay", "log", "--rerun").stdout
    staged = 'agents.fetch = { role = "verifier", tier = "test", uses = "team.py:docs" }\n'
    folder.write(
        "blackboard.toml",
        test_shared_board.CONFIG.replace('["build"] }\nagents', '["fetch"] }\nagents') + staged,
    )
    assert results()[1:] == [
        ("e2e", "skipped", "it needs fetch, of which history has no evidence"),
        ("fetch", "new", ""),
    ]


async def test_a_receipt_gives_the_words_of_an_answer_that_has_no_files(folder):
    folder.write("blackboard.toml", test_shared_board.CONFIG)
    folder.write("team.py", TEAM)
    async with Board.open(folder.path) as board:
        result = await board.run("Revenue?", statement="41", assertions=[Assertion("It fell.")])
        proof = verify(await board.receipt(result.case), trust=(await anext(board.watch(follow=False))).id)

    assert (proof.statement, proof.checks) == ("41", {"e2e": "pass", "sql": "skipped"})
    assert [(each.text, each.reason) for each in proof.assertions] == [("It fell.", "no-citation")]
