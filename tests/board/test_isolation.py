"""`isolate = true`: each call has a process that can be killed."""

import fcntl
import sys
from pathlib import Path

import pytest

from blackboard import Agent, Board, ConfigError, Finding, Policy
from tests.support.waiting import until

from .isolated import measure, misbehave, review, write
from .team import CANDIDATE, errors, gate, payloads, verifier


async def test_an_isolated_agent_has_the_whole_of_its_work():
    agents = [
        Agent("writer", write, role="generator", isolate=True),
        verifier("check", measure, isolate=True),
        Agent("critic", review, role="critic", isolate=True),
    ]
    board = Board(agents, Policy(generator="writer", require=["check"], critics=["critic"]))

    result = await board.run("Go", inputs={"in.txt": "x"})

    assert await errors(board) == []
    assert (result.outcome, result.rounds, dict(result.files)) == ("verified", 2, {"a.txt": b"xx"})
    assert result.objections[0].text == "cited quote-not-found"
    assert [claim["usage"]["tokens"] for claim in await payloads(board, "claim")] == [3, 3]


@pytest.mark.parametrize(
    ("goal", "error"),
    [
        ("exit", "Its process exited with status 0 before it answered."),
        ("crash", "Its process was killed by signal 11"),
        ("regex", "It did not answer within its timeout of 2 s."),
        ("raise", "ZeroDivisionError: division by zero (at isolated.py:"),
        ("unsendable", "Its answer can't be used: "),
    ],
)
async def test_whatever_happens_to_its_process_is_a_failure_that_keeps_its_charges(tmp_path, goal, error):
    timeout = "2s" if goal == "regex" else None
    board = gate(misbehave, isolate=True, retries=0, timeout=timeout, settings={"notes": tmp_path})

    assert (await board.run(goal, candidate=CANDIDATE)).outcome == "escalated"

    [failure] = await payloads(board, "failure")
    assert (failure["error"][: len(error)], failure["usage"]["tokens"]) == (error, 5)
    assert not Path((tmp_path / "checkout").read_text()).exists()


def test_no_process_outlives_a_worker_that_is_killed(folder):
    agent = 'role = "verifier", tier = "test", uses = "team.py:check", isolate = true'
    folder.write(
        "blackboard.toml", f'board.name = "b"\nagents.v = {{ {agent} }}\npolicies.default.require = ["v"]'
    )
    folder.write(
        "team.py",
        """
        import fcntl, re, subprocess, sys
        def check(work):
            fcntl.flock(held := open("held", "w"), fcntl.LOCK_EX)
            subprocess.Popen(["sleep", "100"], stdout=held)
            print("stuck", file=sys.stderr)
            re.match(r"(a+)+$", "a" * 60 + "b")
        """,
    )

    def is_free():
        with (folder.path / "held").open() as file:
            try:
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None
            except BlockingIOError:
                return False

    run = folder.start("run", "Go", "--candidate", folder.write("a.txt", ""), TMPDIR=str(folder.path))
    run.says("stuck")
    assert not is_free()
    run.kill()

    until(is_free)


@pytest.mark.parametrize(
    ("guard", "said"), [('__name__ == "__main__"', "verified"), ("True", "Put that part under")]
)
def test_a_function_of_the_main_program_needs_the_usual_guard(folder, guard, said):
    program = f"""
        import asyncio
        from blackboard import Agent, Board, Finding, Policy
        def check(work):
            return Finding("pass")
        async def main():
            agent = Agent("v", check, role="verifier", tier="test", isolate=True, retries=0)
            board = Board([agent], Policy(require=["v"]))
            await board.run("Go", candidate={{"a": ""}})
            print([entry.payload async for entry in board.watch(follow=False, kind=["failure", "verdict"])])
        if {guard}:
            asyncio.run(main())
    """
    process = folder.start(folder.write("app.py", program), program=[sys.executable])

    assert process.wait() == 0
    assert said in process.stdout


async def test_a_function_that_no_other_process_can_import_is_refused():
    with pytest.raises(ConfigError, match=r"agents\.check\.isolate: .* top level of a module"):
        await gate(lambda work: Finding("pass"), isolate=True).run("Go", candidate=CANDIDATE)
