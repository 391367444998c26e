"""Members and their keys change while a fleet runs, and its history still replays."""

import asyncio
import dataclasses
import shutil

import pytest

from blackboard import RefusedError
from blackboard._config.charters import draft_charter, sign_charter
from tests.support.forked import forked_program
from tests.support.in_process import command_in
from tests.support.waiting import until

from .conftest import start_fleet


@pytest.fixture
def board(board, nats, monkeypatch):
    monkeypatch.setenv("BLACKBOARD_URL", nats.url)
    board.env["BLACKBOARD_URL"] = nats.url
    return board


def under_board(folder, line):
    config = folder.path / "blackboard.toml"
    config.write_text(config.read_text().replace("[board]", f"[board]\n{line}"))


def replayed(cli):
    cli("export", "log")
    return cli.json("replay", "log", "--trust", cli.json("status")["board"])["outcomes"]


async def test_of_two_applies_that_race_one_wins(rig):
    membership = rig.client.trust.membership
    configs = [dataclasses.replace(rig.config, name=name) for name in ("one", "other")]
    charters = [
        sign_charter(draft_charter(c, rig.keyring, membership, prune=False), rig.keyring, membership)
        for c in configs
    ]

    results = await asyncio.gather(
        *(rig.client.submit([charter]) for charter in charters), return_exceptions=True
    )

    assert [result.reason for result in results if isinstance(result, RefusedError)] == ["stale-charter"]
    assert await rig.kinds() == ["charter", "tick", "charter"]


def test_root_referee_and_agent_keys_rotate_with_no_restart_of_the_referee(board, cli):
    referee, workers = start_fleet(board)
    cli("run", "before")

    for name in ("root", "referee", "check"):
        cli("key", "new", name, "--rotate")
    changes = cli.json("apply")["changes"]

    assert changes == ["change board: root_keys", "change board: referee_keys", "change member check: keys"]
    workers.says("has retired this key")
    for retired in (board.path / ".blackboard/keys").glob("*.1.pem"):
        retired.unlink()
    board.start("agent", "check")
    cli("run", "after")
    assert referee.popen.poll() is None
    assert replayed(cli) == {"verified": 2}


def test_revoking_a_key_voids_its_answer_in_an_open_case(board, cli):
    board.start("serve").says("The referee is at work")
    compromised = board.start("agent", "check", program=[forked_program()])
    case = cli("run", "a goal", "--candidate", board.write("a.txt", "text"), "--detach").stdout.strip()
    until(lambda: cli.json("show", case)["evidence"])

    under_board(board, f'revoked = ["{cli.json("key", "show", "check")["public_key"]}"]')
    cli("key", "new", "check", "--rotate")
    cli("apply")

    assert compromised.wait() == 2
    assert "is revoked" in compromised.stderr
    board.start("agent", "check", "reviewer")
    assert [evidence["verifier"] for evidence in cli.json("run", "--case", case)["evidence"]] == [
        "check",
        "check",
    ]
    assert replayed(cli) == {"verified": 1}


def test_a_lost_referee_key_and_replica_are_replaced_from_the_root_key_and_the_stream(board, cli):
    referee, _ = start_fleet(board)
    cli("run", "before")
    referee.kill()

    for lost in [board.path / ".blackboard/keys/referee.pem", *board.path.glob(".blackboard/ledger.db*")]:
        lost.unlink()
    board.start("serve").says("The referee is at work")

    cli("run", "after")
    assert replayed(cli) == {"verified": 2}


def test_ci_submits_with_nothing_but_a_submitters_key_in_the_environment(
    board, cli, make_folder, monkeypatch
):
    start_fleet(board)
    elsewhere = make_folder("elsewhere")
    with command_in(elsewhere.path) as there:
        board.append("blackboard.toml", there("key", "new", "ci", "--role", "submitter").stdout)
    cli("apply")
    key = (elsewhere.path / ".blackboard/keys/ci.pem").read_text()
    ci = make_folder("ci", BLACKBOARD_KEY=key.replace("\n", "\\n"), **board.env)
    ci.write("blackboard.toml", f'[board]\nname = "fleet"\nid = "{cli.json("status")["board"]}"\n')
    ci.write("change.txt", "a change")

    result = ci.json("run", "gate it", "--candidate", "change.txt")

    assert result["outcome"] == "verified"
    assert sorted(path.name for path in ci.path.iterdir()) == ["blackboard.toml", "change.txt"]
    monkeypatch.setenv("BLACKBOARD_KEY", ci.env["BLACKBOARD_KEY"])
    with command_in(ci.path) as there:
        escalated = there("run", "wait", "--detach").stdout.strip()
        assert "any operator" in there("decide", escalated, "--decline", "--reason", "no", status=2).stderr


def test_a_member_refuses_a_board_that_is_not_the_one_it_pins(board, make_folder):
    board.start("serve").says("The referee is at work")
    member = make_folder("member")
    shutil.copytree(board.path, member.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("ledger*"))
    under_board(member, f'id = "{"0" * 64}"')

    with command_in(member.path) as there:
        for command in (["agent", "check"], ["run", "a goal"], ["serve"]):
            assert f"pins {'0' * 64}" in there(*command, status=2).stderr
