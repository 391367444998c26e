"""Agents that share a process, and what a worker takes from its own config."""

import urllib.request

import pytest

from tests.support.forked import forked_program
from tests.support.nats_server import free_port

from .conftest import AGENTS, CONFIG


def spares(*names):
    return "".join(f'[agents.{name}]\nrole = "critic"\nuses = "team.py:review"\n' for name in names)


@pytest.fixture
def board(board, nats, monkeypatch):
    monkeypatch.setenv("BLACKBOARD_URL", nats.url)
    board.env["BLACKBOARD_URL"] = nats.url
    return board


def test_an_agent_that_is_dismissed_stops_alone(board, cli):
    ways = ("retired", "revoked", "rotated")
    board.append("blackboard.toml", spares(*ways))
    board.start("serve").says("The referee is at work")
    port = free_port()
    shared = board.start("agent", *ways, *AGENTS, "--http", port).says("The agent is ready", times=6)
    alone = [
        board.start("agent", name, program=[forked_program()]).says("The agent is ready") for name in ways
    ]

    cli("key", "new", "rotated", "--rotate")
    key = cli.json("key", "show", "revoked")["public_key"]
    revoking = CONFIG.replace("[board]", f'[board]\nrevoked = ["{key}"]')
    board.write("blackboard.toml", revoking + spares("revoked", "rotated"))
    cli("apply", "--prune")

    shared.says("the others go on", times=3)
    assert [process.wait() for process in alone] == [2, 2, 2]
    # Too large to ride along, so it goes through the cache that they share.
    assert cli.json("run", "a goal", "--input", board.write("big", "x" * 2**20))["outcome"] == "verified"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/readyz"
    ) as reply:
        assert reply.status == 200
    assert shared.stop() == 0
    board.write("blackboard.toml", CONFIG + spares(*ways))
    board.start("agent", "retired", "revoked", "check").says("the others go on", times=2).says(
        "The agent is ready"
    )


def test_a_worker_keeps_to_its_own_shorter_timeout_and_names_what_the_charter_overrules(board, cli):
    board.start("serve").says("The referee is at work")
    own = CONFIG.replace(
        'team.py:check"', 'team.py:check"\ntimeout = "50ms"\nretry_delay = "0s"\nretries = 0'
    )
    board.write("blackboard.toml", own.replace('team.py:write"', 'team.py:write"\ntimeout = "1h"'))
    workers = board.start("agent", *AGENTS)

    result = cli.json("run", "wait", status=3)

    assert [each["error"] for each in result["failures"]] == [
        "It did not answer within its timeout of 0.05 s."
    ] * 3
    workers.says("agents.check.retries: it has no effect").says("agents.writer.timeout: it has no effect")
