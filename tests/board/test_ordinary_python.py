"""What works in a script works in an agent, and can't pass a candidate by accident."""

import asyncio
import contextvars
import enum
import os
import sys
import threading
from pathlib import Path

import pytest

from blackboard import Board, Citation, Critique, Draft, Finding, Objection, UsageError

from .team import CANDIDATE, check, errors, gate, payloads, team

CONFIG = """
[board]
name = "b"
[agents.check]
role = "verifier"
tier = "test"
uses = "{uses}"
retries = 0
[policies.default]
require = ["check"]
"""
PYTHON = [sys.executable]
shop = contextvars.ContextVar("shop", default="nobody")


def python(folder, program):
    process = folder.start(folder.write("app.py", program), program=PYTHON)
    assert process.wait() == 0, process.stderr
    return process.stdout.split()


async def in_gather(leave):
    async def lint():
        leave()

    await asyncio.gather(lint(), return_exceptions=True)


async def in_group(leave):
    async def lint():
        await asyncio.sleep(0)
        leave()

    async with asyncio.TaskGroup() as group:
        group.create_task(lint())


async def in_callback(leave):
    asyncio.get_running_loop().call_soon(leave)
    await asyncio.Future()


async def in_timer(leave):
    asyncio.get_running_loop().call_later(0.001, leave)
    await asyncio.Future()


async def in_thread_under_a_task(leave):
    await asyncio.create_task(asyncio.to_thread(leave))


async def in_itself(leave):
    leave()


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
@pytest.mark.parametrize(
    "where", [in_gather, in_group, in_callback, in_timer, in_thread_under_a_task, in_itself]
)
def test_an_exit_in_what_an_agent_starts_is_its_failure_and_the_applications_loop_goes_on(where, error):
    def leave():
        raise error(0)

    async def agent(work):
        await where(leave)
        return Finding("pass")

    async def main():
        board = gate(agent, retries=0)
        return (await board.run("Go", candidate=CANDIDATE)).outcome, await errors(board)

    outcome, [recorded] = asyncio.run(main())

    assert outcome == "escalated"
    assert recorded.startswith(f"{error.__name__}: 0")


def test_the_applications_own_exit_still_ends_its_loop():
    async def agent(work):
        return check(work)

    async def main():
        async with gate(agent) as board:
            await board.run("Go", candidate=CANDIDATE)
        asyncio.get_running_loop().call_soon(sys.exit, 7)
        await asyncio.Future()

    with pytest.raises(SystemExit, match="7"):
        asyncio.run(main())


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("asyncio.get_running_loop().call_soon(sys.exit, 0)", 3),
        ("os._exit(0)", 3),
        ("asyncio.get_running_loop().add_signal_handler(10, sys.exit, 0); os.kill(os.getpid(), 10)", 2),
    ],
)
def test_an_agents_exit_never_gives_run_status_0(folder, line, status):
    folder.write("blackboard.toml", CONFIG.format(uses="team.py:check"))
    folder.write(
        "team.py", f"import asyncio, os, sys\nasync def check(work):\n {line}\n await asyncio.Future()"
    )

    folder.run("run", "Go", "--candidate", folder.write("a.txt", ""), status=status)


@pytest.mark.parametrize(
    ("uses", "helper", "most", "pool"),
    [
        ("team.py:check", "rules.py", "from rules import MOST", "second spawn"),
        ("team:check", "rules.py", "import rules; MOST = rules.MOST", "first forkserver"),
        ("team.py:check", "rules.py", "from between import MOST", "second forkserver"),
        ("team.py:check", "shop/rules.py", "import shop.rules; MOST = shop.rules.MOST", "first spawn"),
        (
            "team.py:check",
            "rules/__init__.py",
            "import importlib; MOST = importlib.import_module('rules').MOST",
            "first forkserver",
        ),
        ("team.py:check", "rules.py", "sys.path.insert(0, str(HERE)); from rules import MOST", "first spawn"),
        (
            "team.py:check",
            "lib/rules.py",
            "sys.path.insert(0, str(HERE / 'lib')); from rules import MOST",
            "second spawn",
        ),
    ],
)
def test_each_board_gets_its_own_helpers_even_late_and_in_a_process_pool(folder, uses, helper, most, pool):
    for name in ("first", "second"):
        folder.write(f"{name}/blackboard.toml", CONFIG.format(uses=uses))
        folder.write(f"{name}/{helper}", f"MOST = {name!r}")
        folder.write(f"{name}/between.py", "from rules import MOST")
        folder.write(
            f"{name}/team.py",
            f"""
            import multiprocessing, pathlib, sys
            from concurrent.futures import ProcessPoolExecutor
            from blackboard import Finding
            HERE = pathlib.Path(__file__).parent

            def most():
                {most}
                return MOST

            def check(work):
                if work.goal == "load":
                    return Finding("pass", "loaded")
                if work.goal == "here":
                    return Finding("pass", most())
                with ProcessPoolExecutor(1, multiprocessing.get_context(work.goal)) as pool:
                    return Finding("pass", pool.submit(most).result())
            """,
        )

    said = python(
        folder,
        f"""
        from blackboard import Board
        if __name__ == "__main__":
            for step in ("first load", "second here", "first here", "{pool}"):
                name, goal = step.split()
                print(Board.open(name).run_sync(goal, candidate={{"a": ""}}).evidence[0].output)
        """,
    )

    assert said == ["loaded", "second", "first", pool.split()[0]]


def test_a_board_gets_neither_the_applications_helper_nor_one_that_only_another_board_has(folder):
    folder.write("rules.py", "NAME = 'application'")
    folder.write("first/extra.py", "")
    for name in ("first", "second"):
        folder.write(f"{name}/blackboard.toml", CONFIG.format(uses="team.py:check"))
        folder.write(f"{name}/rules.py", f"NAME = {name!r}")
        folder.write(
            f"{name}/team.py",
            """
            import rules
            from blackboard import Finding
            try:
                import extra
            except ImportError:
                extra = None
            def check(work):
                return Finding("pass", f"{rules.NAME} {bool(extra)}")
            """,
        )

    said = python(
        folder,
        """
        import rules
        from blackboard import Board
        for name in ("first", "second"):
            print(Board.open(name).run_sync("Go", candidate={"a": ""}).evidence[0].output)
        import rules
        print(rules.NAME)
        """,
    )

    assert said == ["first", "True", "second", "False", "application"]


@pytest.mark.parametrize(
    "line",
    [
        "WORD = asyncio.run(fetch())",
        "loop = asyncio.get_event_loop(); WORD = loop.run_until_complete(fetch()); loop.close()",
        "WORD = asyncio.new_event_loop().run_until_complete(fetch())",
        "WORD = asyncio.get_running_loop() and 'fetched'",
    ],
)
async def test_a_file_may_use_an_event_loop_as_it_is_imported(folder, line):
    folder.write("blackboard.toml", CONFIG.format(uses="team.py:check"))
    folder.write(
        "team.py",
        f"""
        import asyncio, contextvars
        from blackboard import Finding
        async def fetch():
            return await asyncio.sleep(0, "fetched")
        {line}
        word = contextvars.ContextVar("word")
        word.set(WORD)
        def check(work):
            return Finding("pass", word.get())
        """,
    )

    result = await Board.open(folder.path).run("Go", candidate=CANDIDATE)

    assert [evidence.output for evidence in result.evidence] == ["fetched"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_each_case_sees_its_own_callers_context(is_async):
    def whose(work):
        seen = shop.get()
        shop.set("an agent")
        return Finding("pass", seen)

    async def whose_async(work):
        return whose(work)

    async def request(name, how):
        if name:
            shop.set(name)
        return (await how()).evidence[0].output

    async with gate(whose_async if is_async else whose) as board:

        async def submitted():
            case = await board.submit("Go", candidate=CANDIDATE)
            return await asyncio.create_task(board.run(case=case), context=contextvars.Context())

        ways = [
            lambda: board.run("Go", candidate=CANDIDATE),
            lambda: asyncio.to_thread(board.run_sync, "Go", candidate=CANDIDATE),
            submitted,
        ]
        seen = await asyncio.gather(
            *(request(name, how) for name in ("alder", "birch", None) for how in ways)
        )

    assert seen == ["alder"] * 3 + ["birch"] * 3 + ["nobody"] * 3


def test_every_run_sync_has_the_same_loop_and_an_agent_may_call_it_too():
    loops = []

    async def note(work):
        loops.append(asyncio.get_running_loop())
        return Finding("pass" if gate().run_sync("Inside", candidate=CANDIDATE) else "fail")

    board = gate(note)

    assert all(each.run_sync("Go", candidate=CANDIDATE) for each in (board, board, gate(note)))
    assert loops == [loops[0]] * 3


async def test_an_agents_chdir_moves_none_of_its_callers_paths(tmp_path, monkeypatch):
    def wander(work):
        os.chdir(work.checkout())
        return Finding("pass", attachments={"seen": Path("a.txt")})

    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("good")
    board = gate(wander, path="board")

    assert await board.run("Go", candidate="a.txt")
    assert await board.run("Again", candidate={"a.txt": Path("a.txt")})
    await board.export("log")

    assert (tmp_path / "log/ledger.jsonl").is_file()


def test_a_chdir_as_a_file_is_imported_moves_no_path_of_a_command(folder):
    folder.write("b/blackboard.toml", CONFIG.format(uses="team.py:check"))
    folder.write(
        "b/team.py",
        "import os, blackboard\nos.chdir(os.path.dirname(__file__))\ncheck = lambda work: blackboard.Finding('pass')",
    )
    folder.write("change/a.txt", "new")

    folder.run("-C", "b", "run", "Go", "--candidate", "change", "--out", "accepted")
    folder.run("-C", "b", "export", "log")

    assert (folder.path / "accepted/a.txt").read_text() == "new"
    assert folder.json("-C", "b", "replay", "log", "--rerun", "--checkpoint", "log/checkpoint")["ok"]


class Scalar:
    """As numpy's scalars and arrays are."""

    dtype = None

    def __init__(self, value):
        self.tolist = lambda: value


class Word(enum.StrEnum):
    PASS = "pass"
    PATH = "a.txt"


async def test_scalars_of_numpy_and_subclasses_of_str_are_taken_as_plain_values():
    def write(work):
        work.charge(Scalar(5), model=Word.PASS)
        return Draft({Word.PATH: "x"}, confidence=Scalar(0.5), needs_human=Scalar(False), tokens=Scalar(2))

    def measure(work):
        labels = {Word.PASS: Scalar(["a", "b"])}
        return Finding(Word.PASS, "it took 410 ms", score=Scalar(1.5), exit_status=Scalar(0), labels=labels)

    def review(work):
        cites = [Citation(work.evidence["check"].id, "it took 410 ms")]
        return Critique([Objection("Slow.", Scalar(True), cites)], strengths=Scalar(["short"]))

    board = team(write, measure, review, max_rounds=1)
    result = await board.run("Go")

    assert [objection.standing for objection in result.objections] == ["upheld"]
    assert [(each.outcome, each.score, each.exit_status) for each in result.evidence] == [("pass", 1.5, 0)]
    [claim] = await payloads(board, "claim")
    assert (claim["confidence"], claim["usage"]["tokens"]) == (0.5, 7)
    with pytest.raises(UsageError, match=r"must be bool, not threading\.Event"):
        Objection("No.", threading.Event())


def test_after_a_fork_an_idle_board_works_and_one_in_use_is_refused(folder):
    said = python(
        folder,
        """
        import os, threading
        from blackboard import Agent, Board, Finding, Policy, UsageError
        inside, go = threading.Event(), threading.Event()

        def check(work):
            if work.goal == "wait":
                inside.set()
                go.wait()
            return Finding("pass")

        idle, busy = (Board([Agent("v", check, role="verifier", tier="test")], Policy(require=["v"])) for _ in "ab")
        idle.run_sync("Go", candidate={"a": ""})
        thread = threading.Thread(target=lambda: print(busy.run_sync("wait", candidate={"a": ""}).outcome))
        thread.start()
        inside.wait()
        if not (child := os.fork()):
            for board in (idle, busy):
                try:
                    print(board.run_sync("Go", candidate={"a": ""}).outcome, flush=True)
                except UsageError as error:
                    print("refused" if "Make a new Board" in str(error) else error, flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        go.set()
        thread.join()
        """,
    )

    assert said == ["verified", "refused", "verified"]
