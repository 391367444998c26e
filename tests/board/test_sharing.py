"""Several holders of one embedded board: their agents, their configs, and what else they do to its files."""

import asyncio
import os
import shutil
import sys
import textwrap

import pytest

from blackboard import Board, ConfigError, Finding, Policy, RefusedError, replay
from blackboard._store.locks import WriterLock
from tests.cli.boards import GATE, set_up
from tests.cli.conftest import cli  # noqa: F401 (a fixture)

from .team import CANDIDATE, check, gate, payloads, verifier

STRICTER = GATE.replace('["check"]', '["check", "secrets"]') + textwrap.dedent("""
    [agents.secrets]
    role = "verifier"
    tier = "static"
    uses = "secrets_check.py:refuse"
    """)


def says(output):
    return lambda work: Finding("pass" if work.files["a.txt"] == b"good" else "fail", output)


class Held:
    """A check that answers once it is released."""

    def __init__(self):
        self.entered, self.released = asyncio.Event(), asyncio.Event()

    async def check(self, work):
        self.entered.set()
        await self.released.wait()
        return check(work)


def make_stricter(folder, cli):  # noqa: F811
    folder.write("secrets_check.py", "from blackboard import Finding\nrefuse = lambda work: Finding('fail')")
    folder.write("blackboard.toml", STRICTER)
    cli("apply")


async def test_each_case_is_checked_by_the_agents_of_whoever_brought_its_candidate(tmp_path):
    async with gate(says("host"), tmp_path) as host, gate(says("guest"), tmp_path) as guest:
        first = await host.run("Say good", candidate={"a.txt": "bad"})
        others = await asyncio.gather(*(b.run("Say good", candidate=CANDIDATE) for b in [guest, host] * 4))
        second = await guest.run(case=first.case, candidate=CANDIDATE)

    assert [result.evidence[0].output for result in others] == ["guest", "host"] * 4
    assert [evidence.output for evidence in second.evidence] == ["host", "guest"]


async def test_a_guest_takes_over_from_a_host_that_leaves_and_does_its_work_once(tmp_path):
    held = Held()
    async with gate(held.check, tmp_path) as guest:
        async with gate(path=tmp_path) as host:
            await host.run("Say good", candidate=CANDIDATE)
            large = CANDIDATE | {"large.bin": bytes(2_000_000)}
            running = asyncio.create_task(guest.run("Say good", candidate=large))
            await held.entered.wait()
            held.entered.clear()
        held.released.set()

        assert (await running).outcome == "verified"
        assert not held.entered.is_set()
        await guest.export(tmp_path / "export")
    assert replay(tmp_path / "export").outcomes == {"verified": 2}


async def test_cases_that_nobody_works_on_do_not_make_a_run_wait_at_the_limit(folder):
    set_up(folder, config=GATE + "[limits]\nopen_cases = 1\n")
    folder.run("run", "Say good", "--candidate", "good/a.txt", "--detach")

    with pytest.raises(RefusedError, match="no agent is working on any"):
        await Board.open(folder.path).run("Say good", candidate=CANDIDATE)


@pytest.mark.parametrize("has_run", [False, True])
def test_an_older_board_follows_the_config_that_was_applied(folder, cli, has_run):  # noqa: F811
    set_up(folder)
    older = Board.open(folder.path)
    assert not has_run or older.run_sync("Say good", candidate=CANDIDATE)

    make_stricter(folder, cli)

    assert older.run_sync("Say good", candidate=CANDIDATE).outcome == "revise"
    assert cli.json("apply", "--dry-run")["changes"] == []


async def test_the_host_follows_a_config_that_a_guest_applies(folder):
    set_up(folder)
    async with Board.open(folder.path) as host:
        assert await host.run("Say good", candidate=CANDIDATE)

        await asyncio.to_thread(make_stricter, folder, folder.run)

        assert (await host.run("Say good", candidate=CANDIDATE)).outcome == "revise"


@pytest.mark.parametrize("command", [["apply"], ["run", "Say good", "--candidate", "good/a.txt", "--detach"]])
async def test_the_host_follows_a_change_that_the_charter_does_not_show(folder, command):
    set_up(folder)
    folder.write("strict.py", "from blackboard import Finding\nrefuse = lambda work: Finding('fail')")
    async with Board.open(folder.path) as host:
        assert await host.run("Say good", candidate=CANDIDATE)

        folder.write("blackboard.toml", GATE.replace("team.py:check", "strict.py:refuse"))
        await asyncio.to_thread(folder.run, *command)

        assert (await host.run("Say good", candidate=CANDIDATE)).outcome == "revise"


async def test_the_host_goes_on_with_a_key_that_a_guest_rotates(folder):
    set_up(folder)
    async with Board.open(folder.path) as host:
        assert await host.run("Say good", candidate=CANDIDATE)

        await asyncio.to_thread(folder.run, "key", "new", "check", "--rotate")
        await asyncio.to_thread(folder.run, "apply")

        assert await host.run("Say good", candidate=CANDIDATE)


def test_an_older_board_applies_neither_its_config_nor_a_later_edit(folder, cli):  # noqa: F811
    set_up(folder)
    older = Board.open(folder.path)
    make_stricter(folder, cli)
    folder.write("blackboard.toml", GATE + "max_rounds = 1")

    with pytest.raises(ConfigError, match=r"a newer config was applied.*change policy default.*restart"):
        older.run_sync("Say good", candidate=CANDIDATE)
    assert len(cli("log", "--kind", "charter", "--json").stdout.splitlines()) == 1


async def test_of_two_boards_made_in_code_the_older_does_not_undo_the_newer(tmp_path):
    older = gate(path=tmp_path)
    agents = [verifier("check", check), verifier("more", check)]
    newer = Board(agents, Policy(require=["check", "more"]), path=tmp_path)

    assert await older.run("Say good", candidate=CANDIDATE)
    assert await newer.run("Say good", candidate=CANDIDATE)
    with pytest.raises(ConfigError, match="Make a new Board"):
        await older.run("Say good", candidate=CANDIDATE)
    assert await gate(path=tmp_path).run("Say good", candidate=CANDIDATE)


async def test_a_run_retires_an_agent_only_once_no_other_run_needs_it(tmp_path):
    held = Held()
    async with gate(held.check, tmp_path) as older:
        running = asyncio.create_task(older.run("Say good", candidate=CANDIDATE))
        await held.entered.wait()
        newer = Board([verifier("other", check)], Policy(require=["other"]), path=tmp_path)
        assert await newer.run("Say good", candidate=CANDIDATE)
        held.released.set()

        assert await running
        assert await newer.run("Say good", candidate=CANDIDATE)
    assert "check" not in (await payloads(newer, "charter"))[-1]["members"]


async def test_a_host_that_copies_its_own_folder_keeps_its_lock_and_its_records(folder, tmp_path):
    set_up(folder)
    probe = "import sqlite3; sqlite3.connect('.blackboard/ledger.lock', timeout=0).execute('BEGIN IMMEDIATE')"
    async with Board.open(folder.path) as board:
        await board.run("first", candidate=CANDIDATE)

        shutil.copytree(folder.path, tmp_path / "backup")
        folder.run("cases")
        await board.run("second", candidate=CANDIDATE)

        cases = folder.json("cases")
        assert [row["goal"] for row in cases] == ["second", "first"]
        assert folder.start("-c", probe, program=[sys.executable]).says("database is locked")
        folder.processes.pop().wait()
    assert not (folder.path / ".blackboard/ledger.db-wal").exists()


FORKS = """
import asyncio, os, sys
from blackboard import Board, UsageError

async def main():
    async with Board.open() as board:
        await board.run("first", candidate={"a.txt": "good"})
        if os.fork():
            await asyncio.Future()
        try:
            Board.open().run_sync("in the child", candidate={"a.txt": "good"})
        except UsageError as error:
            print(os.getpid(), error, file=sys.stderr, flush=True)
        with open("pipe") as pipe:
            pipe.read()
        os._exit(0)

asyncio.run(main())
"""


def test_a_forked_child_is_refused_its_parents_ledger_and_does_not_keep_its_lock(folder):
    set_up(folder)
    os.mkfifo(folder.path / "pipe")
    parent = folder.start("-c", FORKS, program=[sys.executable]).says("This process was forked")

    with (folder.path / "pipe").open("w"):
        parent.kill()

        lock = WriterLock(folder.path / ".blackboard/ledger.db")
        assert lock.try_acquire()
        lock.release()
        assert folder.json("run", "Say good", "--candidate", "good/a.txt")["outcome"] == "verified"
