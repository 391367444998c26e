"""A request that is repeated, and one that is urgent."""

import asyncio
import json

import pytest

from blackboard import Agent, Assertion, Board, Draft, Finding, Policy, RefusedError, UsageError, replay
from tests.support.boards import board_on
from tests.support.forked import forked_program
from tests.support.waiting import eventually

GOOD, BAD = {"a.txt": "good"}, {"a.txt": "bad"}
POLICY = Policy(require=["check"])


def check(work):
    return Finding("pass" if work.files["a.txt"] == b"good" else "fail", json.dumps(dict(work.labels)))


AGENTS = [Agent("check", check, role="verifier", tier="test")]


@pytest.mark.parametrize("rules", [1, 2])
async def test_the_same_key_gives_the_same_case_after_a_restart_too(tmp_path, url, rules):
    order = {"candidate": GOOD, "key": "order/7 ☃", "labels": {"team": "a", "size": "s"}}
    async with board_on(url, tmp_path / "board", AGENTS, POLICY, rules) as board:
        first = await board.run("a goal", **order)
        assert await board.submit("a goal", **order | {"labels": {"size": "s", "team": "a"}}) == first.case
        other = await board.submit("a goal", **order | {"key": "Order/7 ☃"})

    async with board_on(url, tmp_path / "board", AGENTS, POLICY, rules) as board:
        assert await board.run("a goal", **order, priority=5) == first
        assert [row.case for row in await board.cases()] == [other, first.case]
        await board.export(tmp_path / "log")

    assert first.outcome == "verified"
    assert b"order/7" not in (tmp_path / "log/ledger.jsonl").read_bytes()
    assert replay(tmp_path / "log").outcomes["verified"] >= 1


async def test_the_same_key_with_any_other_content_is_refused():
    order = {"goal": "a goal", "candidate": GOOD, "key": "k"}
    others = [
        {"goal": "another goal"},
        {"candidate": BAD},
        {"candidate": {"b.txt": "good"}},
        {"candidate": None},
        {"inputs": {"b.txt": ""}},
        {"labels": {"team": "a"}},
        {"policy": "other"},
        {"once": True},
        {"statement": "Trust me."},
        {"assertions": [Assertion("It is good.")]},
    ]
    agents = [*AGENTS, Agent("writer", lambda work: Draft(GOOD), role="generator")]
    policy = Policy(generator="writer", require=["check"])
    async with Board(agents, policy, policies={"other": policy}, rules=2) as board:
        case = await board.submit(**order)

        for other in others:
            with pytest.raises(RefusedError, match=f"opened case {case[:12]}, with other content") as refusal:
                await board.submit(**order | other)
            assert refusal.value.reason == "key-conflict"
        assert len(await board.cases()) == 1


async def test_of_callers_that_race_with_one_key_only_one_content_gets_a_case(make_board):
    board = await make_board(AGENTS, require=["check"])
    await board.run("Start the workers", candidate=GOOD)
    orders = [(files, priority) for priority in (0, 0, 1, 2) for files in (GOOD, BAD)]

    answers = await asyncio.gather(
        *(board.submit("raced", candidate=files, key="k", priority=n) for files, n in orders),
        return_exceptions=True,
    )

    [row] = await board.cases(text="raced")
    said = [getattr(answer, "reason", answer) for answer in answers]
    assert said in ([row.case, "key-conflict"] * 4, ["key-conflict", row.case] * 4)


async def test_the_referee_holds_each_submitter_to_its_own_keys_across_a_restart(rig):
    def keyed(author):
        return rig.case(author=author, labels=((" key", "same"),))

    await rig.client.submit([keyed("ci")])
    await rig.stop()
    await rig.start()

    await rig.client.submit([keyed("submitter")])
    for author in ("ci", "submitter"):
        with pytest.raises(RefusedError, match="key-conflict"):
            await rig.client.submit([keyed(author)])


async def test_a_repeat_gets_the_verdict_on_its_own_candidate(make_board):
    board = await make_board(AGENTS, require=["check"])
    first = await board.run("a goal", candidate=BAD, key="k")
    assert (await board.run(case=first.case, candidate=GOOD)).outcome == "verified"

    again = await board.run("a goal", candidate=BAD, key="k")

    assert (again.case, again.outcome, again.files) == (first.case, "revise", {"a.txt": b"bad"})


async def test_nobody_sees_a_key_or_a_priority_among_the_labels_or_can_set_one(make_board):
    board = await make_board(AGENTS, require=["check"])

    result = await board.run("a goal", candidate=GOOD, key="k", priority=9, labels={" priority": "50"})

    status = await board.get(result.case)
    assert result.evidence[0].output == '{"priority": "50"}'
    assert (dict(status.labels), status.priority) == ({"priority": "50"}, 9)


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        *(({"key": key}, "A key is text of 1 to 1,024") for key in ("", " ", 7, b"k", "k" * 1025)),
        *(({"priority": n}, "from -100 to 100") for n in (101, -101, "high", 1.0, True)),
        ({"key": "k", "case": "abcd"}, "A key opens a case"),
        ({"key": "k", "labels": {"n": list(map(str, range(64)))}}, "a key and a priority count as one each"),
    ],
)
async def test_a_wrong_key_or_priority_is_named(wrong, problem):
    with pytest.raises(UsageError, match=problem):
        await Board(AGENTS, POLICY).submit("a goal", candidate=GOOD, **wrong)


async def test_a_case_keeps_its_priority():
    async with Board(AGENTS, POLICY) as board:
        case = (await board.run("a goal", candidate=BAD, priority=3)).case

        with pytest.raises(UsageError, match="keeps the priority"):
            await board.run(case=case, candidate=GOOD, priority=4)
        assert await board.run(case=case, candidate=GOOD, priority=3)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("rules", [1, 2])
async def test_urgent_work_goes_first(tmp_path, url, rules, restart):
    seen, go = [], asyncio.Event()

    async def slow(work):
        seen.append(work.goal)
        await go.wait()
        return Finding("pass")

    def opened():
        agent = Agent("check", slow, role="verifier", tier="test", concurrency=1)
        return board_on(url, tmp_path / "board", [agent], POLICY, rules)

    async def finish(board):
        # On an embedded board, this picks them up. The first is under way before the others are.
        await board.submit(case=cases[0])
        await eventually(lambda: seen)
        for case in cases[1:]:
            await board.submit(case=case)
        go.set()
        await asyncio.gather(*(board.run(case=case) for case in cases))

    async with opened() as board:
        cases = [await board.submit("first", candidate=GOOD, priority=100)]
        await eventually(lambda: seen)
        for goal, priority in (("low", -1), ("usual", None), ("high", 1), ("highest", 50)):
            cases.append(await board.submit(goal, candidate=GOOD, priority=priority))
        if not restart:
            await finish(board)
    if restart:
        seen.clear()
        async with opened() as board:
            await finish(board)

    assert seen == ["first", "highest", "high", "usual", "low"]


def test_processes_that_race_with_one_key_share_a_case_and_check_it_once(cli, folder):
    folder.write("a.txt", "text")
    folder.write("team.py", "from blackboard import Finding\ncheck = lambda work: Finding('pass')")
    folder.write(
        "blackboard.toml",
        """
        board.name = "keys"
        agents.check = { role = "verifier", tier = "test", uses = "team.py:check" }
        policies.default.require = ["check"]
        """,
    )
    command = ("run", "a goal", "--candidate", "a.txt", "--key", "k", "--priority", "-5", "--json")

    runs = [folder.start(*command, program=[forked_program()]) for _ in range(3)]

    assert [run.wait() for run in runs] == [0, 0, 0]
    [shown] = {run.stdout for run in runs}
    assert (json.loads(shown)["labels"], len(json.loads(shown)["evidence"])) == ([], 1)
    assert "key-conflict" in cli("run", "other", *command[2:], status=2).stderr
