"""A check that answers hours later."""

import asyncio
import re
import shlex

import pytest

from blackboard import (
    Agent,
    Board,
    ConfigError,
    Critique,
    Draft,
    Finding,
    Policy,
    RefusedError,
    UsageError,
    Waiting,
    replay,
)
from tests.support.boards import board_on

ONE, TWO = {"a.txt": "one"}, {"a.txt": "two"}
PASS, FAIL = Finding("pass", "all 12 assays passed"), Finding("fail", "assay 3 failed")
REVIEWER = Agent("reviewer", lambda work: Critique(), role="critic")


def external(name="lab", **keys):
    return Agent(name, "external", **{"role": "verifier", "tier": "test"} | keys)


async def awaited(board, case, count=1):
    """The claims that wait for an external check, once there are so many."""
    async for _ in board.events(case):
        claims = [who.claim for who in (await board.get(case)).waiting if who.state == "external"]
        if len(claims) == count:
            return claims
    raise AssertionError


@pytest.mark.parametrize("rules", [1, 2])
async def test_it_is_answered_after_everything_has_restarted_and_the_case_goes_on(tmp_path, url, rules):
    def opened():
        policy = Policy(require=["lab"], critics=["reviewer"])
        return board_on(url, tmp_path / "board", [external(version="7"), REVIEWER], policy, rules)

    async with opened() as board:
        case = await board.submit("a goal", candidate=ONE)
        [claim] = await awaited(board, case)

    async with opened() as board:
        status = await board.get(case)
        assert (status.waiting, status.result) == ([Waiting("lab", "external", claim)], None)

        await board.answer(case[:8], "lab", PASS, claim=claim[:8])

        events = [event.kind async for event in board.events(case)]
        result = (await board.get(case)).result
        await board.export(tmp_path / "log")

    assert events == ["opened", "claim", "evidence", "review", "verdict"]
    assert (result.outcome, result.checks) == ("verified", {"lab": "pass"})
    assert result.evidence[0].version == ("" if url and rules == 1 else "7")
    assert replay(tmp_path / "log").outcomes == {"verified": 1}


async def test_an_answer_to_one_claim_never_counts_for_the_next(make_board):
    board = await make_board([external()], require=["lab"])
    case = await board.submit("a goal", candidate=ONE)
    [first] = await awaited(board, case)
    status = await board.answer(case, "lab", FAIL, claim=first)
    assert (status.result.outcome, status.result.feedback) == ("revise", "Check lab failed:\nassay 3 failed")
    await board.submit(case=case, candidate=TWO)

    with pytest.raises(RefusedError, match="has answered this claim otherwise, with fail"):
        await board.answer(case, "lab", PASS, claim=first)
    status = await board.answer(case, "lab", FAIL, claim=first)

    [waiting] = status.waiting
    assert (waiting.claim != first, status.result) == (True, None)
    assert await board.answer(case, "lab", PASS, claim=waiting.claim)


async def test_an_answer_that_is_delivered_many_times_is_on_record_once(make_board):
    board = await make_board([external()], require=["lab"])
    case = await board.submit("a goal", candidate=ONE)
    [claim] = await awaited(board, case)

    answers = await asyncio.gather(*(board.answer(case, "lab", PASS, claim=claim) for _ in range(4)))
    answers.append(await board.answer(case, "lab", PASS, claim=claim))

    assert [(each.result.outcome, len(each.result.evidence)) for each in answers] == [("verified", 1)] * 5


async def test_each_sample_gets_its_own_answer(make_board):
    writer = Agent("writer", lambda work: Draft({"a.txt": str(work.sample)}), role="generator")
    board = await make_board([writer, external()], generator="writer", samples=2, require=["lab"])
    case = await board.submit("a goal")
    one, two = await awaited(board, case, 2)

    await board.answer(case, "lab", FAIL, claim=two)
    result = (await board.answer(case, "lab", PASS, claim=one)).result

    assert (result.outcome, result.claim) == ("verified", one)


async def test_it_is_not_taken_before_what_it_needs_nor_after_the_case_was_cancelled(make_board):
    started, go = asyncio.Future(), asyncio.Event()

    async def send(work):
        started.set_result(work.claim)
        await go.wait()
        return Finding("info", "sent to the lab")

    agents = [Agent("send", send, role="verifier", tier="test"), external(needs=["send"])]
    board = await make_board(agents, require=["lab"])
    case = await board.submit("a goal", candidate=ONE)
    claim = await started

    with pytest.raises(RefusedError, match="does not wait for 'lab' now"):
        await board.answer(case, "lab", PASS, claim=claim)
    go.set()
    assert await awaited(board, case) == [claim]
    await board.cancel(case)
    with pytest.raises(RefusedError, match="has ended as declined"):
        await board.answer(case, "lab", PASS, claim=claim)


async def test_silence_runs_into_the_deadline(make_board):
    board = await make_board([external()], require=["lab"], deadline="50ms")

    result = await board.run("a goal", candidate=ONE)

    assert (result.outcome, result.reason) == ("escalated", "deadline")
    with pytest.raises(RefusedError, match="passed its deadline"):
        await board.answer(result.case, "lab", PASS, claim=result.claim)


async def test_outside_a_block_an_answer_does_the_work_that_follows_and_waits_for_no_other(tmp_path):
    unit = Agent("unit", lambda work: PASS, role="verifier", tier="test", needs=["lab"])
    policy = Policy(require=["unit", "ci"], critics=["reviewer"])
    board = Board([external(), external("ci"), unit, REVIEWER], policy, path=tmp_path)
    case = await board.submit("a goal", candidate=ONE)
    claim = (await board.get(case)).waiting[0].claim

    assert (await board.answer(case, "lab", PASS, claim=claim)).waiting == [Waiting("ci", "external", claim)]
    assert (await board.answer(case, "ci", PASS, claim=claim)).result.outcome == "verified"


async def test_wrong_answers_are_named_and_change_nothing():
    unit = Agent("unit", lambda work: PASS, role="verifier", tier="test")
    async with Board([external(), unit], Policy(require=["lab"])) as board:
        case, other = [await board.submit("a goal", candidate=ONE) for _ in range(2)]
        [claim], [elsewhere] = await awaited(board, case), await awaited(board, other)

        for verifier, finding, about, problem in [
            ("lab", PASS, elsewhere, "names no one claim of case"),
            ("lab", PASS, "", "names no one claim of case"),
            ("lab", PASS, None, "names no one claim of case"),
            ("labb", PASS, claim, "no verifier 'labb'. Did you mean 'lab'"),
            ("unit", PASS, claim, "runs here, so it gives its own answers"),
            ("lab", "pass", claim, "returns a Finding, not str"),
        ]:
            with pytest.raises(UsageError, match=problem):
                await board.answer(case, verifier, finding, claim=about)
        assert (await board.get(case)).waiting == [Waiting("lab", "external", claim)]


@pytest.mark.parametrize(
    ("keys", "policy", "problem"),
    [
        ({"role": "critic", "tier": None}, {}, "is a verifier, not a critic"),
        ({"timeout": "2h"}, {}, "has until the case's deadline"),
        ({"isolate": True}, {}, "runs no code here"),
        ({"settings": {"url": "x"}}, {}, "takes no settings"),
        ({}, {"triage": ["lab"]}, "only checks claims"),
        ({}, {"tools": ["lab"], "critics": ["reviewer"]}, "only checks claims"),
    ],
)
def test_a_config_that_could_not_work_is_refused(keys, policy, problem):
    with pytest.raises(ConfigError, match=problem):
        Board([external(**keys), REVIEWER], Policy(**policy))


CONFIG = """
board.name = "lab"
agents."wet lab" = { role = "verifier", tier = "test", uses = "external", redact = ["hunter22"] }
agents.reviewer = { role = "critic", uses = "team.py:review" }
policies.default = { require = ["wet lab"], critics = ["reviewer"] }
"""


@pytest.mark.parametrize("a_run_waits", [False, True])
def test_show_says_how_to_answer_and_that_command_works(cli, folder, a_run_waits):
    folder.write("blackboard.toml", CONFIG)
    folder.write("team.py", "from blackboard import Critique\nreview = lambda work: Critique()")
    folder.write("a.txt", "text")
    folder.write("log.txt", "\x1b[32mall good\x1b[0m hunter22")
    order = ("run", "a goal", "--candidate", "a.txt")
    if a_run_waits:
        run = folder.start(*order).says("waiting for wet lab (to answer from outside)")
        case = re.search(r"case (\w+) is on record", run.stderr)[1]
    else:
        case = cli(*order, "--detach").stdout.strip()

    shown = cli("show", case).stdout
    assert "Waiting for wet lab (to answer from outside)." in shown
    command = shlex.split(re.search(r"Next: blackboard (.*) --output TEXT", shown)[1])
    answered = cli.json(*command, "--output-file", "log.txt", "--attach", "a.txt")

    assert (answered["outcome"], answered["evidence"][0]["output"]) == ("verified", "all good [redacted]")
    assert not a_run_waits or run.wait() == 0
