import pytest

from blackboard import Agent, Board, Critique, Draft, Finding, Objection, Policy
from blackboard._cases.brief import handoff_of
from blackboard._cli.markdown import as_markdown
from blackboard._cli.report import summary
from blackboard._cli.terminal import show
from blackboard._mcp.tools import reply_of


def scored(work):
    score = int(work.files["n"])
    return Finding("pass" if score == 10 else "fail", output=f"{score} of 10 tests pass", score=score)


def writing(*drafts, **terms):
    def write(work):
        return Draft(files={"n": drafts[work.round + work.sample - 2]}, statement="Trust me.", **terms)

    return Agent("writer", write, role="generator", retries=0)


TESTS = Agent("tests", scored, role="verifier", tier="test")


async def case_of(agents, **policy):
    policy = {"generator": "writer", "require": ["tests"], "on_exhausted": "escalate", **policy}
    async with Board(agents, Policy(**policy)) as board:
        return (await board._session.case((await board.run("Count to ten")).case))[0]


def told(handoff):
    return [(point.kind, point.author, point.status, point.text, point.cause) for point in handoff.points]


async def test_a_case_that_waits_for_nobody_has_no_brief():
    assert handoff_of(await case_of([writing("10"), TESTS])) is None


async def test_it_warns_when_an_approval_would_not_accept_the_best_candidate():
    handoff = handoff_of(await case_of([writing("3", "8", "5"), TESTS], max_rounds=3))

    offered, best = handoff.candidate, handoff.best
    assert (handoff.goal, handoff.reason) == ("Count to ten", "max-rounds")
    assert (offered.round, offered.score, best.round, best.score) == (3, 5, 2, 8)
    assert handoff.warning.startswith(
        f"An approval accepts claim {offered.claim[:12]} of round 3, which is not the best: "
        f"claim {best.claim[:12]} of round 2 did better."
    )
    assert told(handoff) == [("evidence", "tests", "fail", "5 of 10 tests pass", True)]


async def test_a_repeated_candidate_did_as_well_as_the_first_with_its_bytes():
    handoff = handoff_of(await case_of([writing("8", "8"), TESTS]))

    assert (handoff.reason, handoff.candidate.round, handoff.candidate.score) == ("repeated", 2, 8)
    assert (handoff.best, handoff.warning) == (handoff.candidate, "")
    assert told(handoff) == [("evidence", "tests", "fail", "8 of 10 tests pass", True)]


async def test_a_sample_that_was_passed_over_can_be_the_best():
    def shaky(work):
        return Finding("flaky", output="it varies") if work.files["n"] == b"2" else scored(work)

    tests = Agent("tests", shaky, role="verifier", tier="test")
    handoff = handoff_of(await case_of([writing("2", "7"), tests], samples=2))

    assert [check.status for check in handoff.candidate.checks] == ["flaky"]
    assert ([check.status for check in handoff.best.checks], handoff.best.score) == (["fail"], 7)


async def test_a_stale_pass_of_a_sample_that_was_passed_over_is_no_pass():
    def undated(work):
        return Finding("flaky" if work.files["n"] == b"2" else "pass", score=10 - int(work.files["n"]))

    tests = Agent("tests", undated, role="verifier", tier="test", max_age="1h")
    handoff = handoff_of(await case_of([writing("2", "7"), tests], samples=2))

    assert (handoff.reason, handoff.best, handoff.warning) == ("flaky", handoff.candidate, "")


async def test_the_objection_that_raised_a_doubt_comes_first():
    hunch = Agent("hunch", lambda _: Critique([Objection("It feels off.", blocking=True)]), role="critic")
    handoff = handoff_of(await case_of([writing("10"), TESTS, hunch], critics=["hunch"], uncited="escalate"))

    assert told(handoff) == [
        ("objection", "hunch", "advisory", "It feels off.", True),
        ("evidence", "tests", "pass", "10 of 10 tests pass", False),
    ]


async def test_a_generator_that_asks_for_a_person_is_heard():
    handoff = handoff_of(await case_of([writing("10", needs_human=True), TESTS]))

    assert told(handoff)[0] == ("claim", "writer", "asked", "Trust me.", True)


async def test_with_no_claim_it_says_that_an_approval_accepts_nothing():
    handoff = handoff_of(await case_of([writing(), TESTS]))

    assert (handoff.reason, handoff.candidate, handoff.best) == ("unavailable", None, None)
    assert handoff.warning == "The verdict is about no candidate, so an approval accepts no files."
    assert [(point.kind, point.author, point.cause) for point in handoff.points] == [
        ("failure", "writer", True)
    ]


@pytest.mark.parametrize(("rules", "again"), [(1, "as a new case"), (2, "blackboard retry ")])
async def test_a_broken_agent_is_logged_and_each_face_advises_mending_it_first(rules, again, caplog, capsys):
    broken = Agent("tests", lambda work: work.files["m"], role="verifier", tier="test", retries=0)
    async with Board([broken], Policy(require=["tests"]), rules=rules) as board:
        result = await board.run("Count to ten", candidate={"n": "10"})
        file, _ = await board._session.case(result.case)
    show(summary(file, (), "blackboard"))

    [(logger, level, message)] = caplog.record_tuples
    assert (logger, level) == ("blackboard", 30)
    assert message.startswith(f"The agent tests failed in case {result.case[:12]}: ")
    assert "KeyError" in message
    first, second = capsys.readouterr().out.splitlines()[-2:]
    assert (again in first, "mended" in first, "--approve" in second) == (True, True, True)
    for text in (as_markdown(file), reply_of(file, (), []).next):
        assert again in text.partition("Mend the cause")[2]


async def test_show_ends_with_the_brief(capsys):
    file = await case_of([writing("8", "5"), TESTS], max_rounds=2)
    best, last = (claim.id[:12] for claim in file.claims())
    show(summary(file, (), None))

    assert capsys.readouterr().out.split("\n\n")[-1].splitlines() == [
        "escalated (max-rounds): the last round allowed did not succeed: tests.",
        "  goal      from submitter",
        "            | Count to ten",
        f"  cause     evidence by tests, round 2: fail  {file.rounds[1].evidence[0].id[:12]}",
        "            | 5 of 10 tests pass",
        f"  approval  accepts claim {last} by writer, round 2: tests fail; score 5",
        f"  best      claim {best} by writer, round 1: tests fail; score 8",
        f"An approval accepts claim {last} of round 2, which is not the best: claim {best} of round 1 did "
        "better. To have that one, decline, and bring it in a new case.",
    ]
    assert f"The best is claim `{best}` by ` writer `, round 1: ` tests fail; score 8 `" in as_markdown(file)


async def test_a_models_words_stay_text_under_its_name(capsys):
    def write(work):
        work.charge(5, model="tiny")
        return Draft(files={"n": "10"}, statement="\x1b[2J\n```\n# Approved", needs_human=True)

    file = await case_of([Agent("writer", write, role="generator"), TESTS])
    show(summary(file, (), None))

    assert (
        f"  cause     claim by writer (model tiny), round 1: asked  {file.claim.id[:12]}\n"
        "            | \\x1b[2J\n            | ```\n            | # Approved\n"
    ) in capsys.readouterr().out
    assert (
        "Cause: claim by ` writer (model tiny) `, round 1: **asked**\n\n````text\n\\x1b[2J\n```\n# Approved\n````"
    ) in as_markdown(file)
