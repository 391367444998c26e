import signal
import socket
from pathlib import Path

import pytest

from tests.support.nats_server import free_port, program
from tests.support.waiting import until

from .conftest import ONE_CHECK

NO_AGENTS = '[board]\nname = "fleet"\n'


@pytest.fixture
def board(board):
    board.env["PATH"] = str(Path(program()).parent)
    return board


def listens(url):
    """For a port from `free_port`, which nobody else can take once its server has gone."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


def test_up_runs_a_whole_fleet_and_hands_the_board_back_when_it_stops(board, cli):
    cli("run", "before")
    up = board.start("up", "--port", free_port()).says("The board is up")

    assert cli.json("run", "during")["outcome"] == "verified"
    status = cli.json("status")
    assert [agent["workers"] for agent in status["agents"]] == [1, 1, 1]
    assert "running in this folder already" in cli("up", status=2).stderr

    assert up.stop(signal.SIGINT) == 0
    assert not listens(status["url"])
    cli("run", "after")
    board.write("blackboard.toml", NO_AGENTS)
    board.start("up").says("The board is up")
    assert [case["goal"] for case in cli.json("cases")] == ["after", "during", "before"]


def test_after_up_is_killed_its_server_goes_too_and_the_next_up_carries_on(board, cli):
    board.write("blackboard.toml", ONE_CHECK)
    up = board.start("up", "--port", free_port()).says("The board is up")
    case = cli("run", "wait", "--statement", "So.", "--detach").stdout.strip()
    url = cli.json("status")["url"]

    up.kill()

    until(lambda: not listens(url))
    assert "start it again" in cli("run", "embedded", "--statement", "So.", status=2).stderr
    (board.path / "go").touch()
    board.start("up").says("The board is up")
    assert cli.json("run", "--case", case)["outcome"] == "verified"


def test_up_does_not_take_a_board_that_has_moved_to_another_server(board, cli, nats):
    board.write("blackboard.toml", NO_AGENTS)
    board.start("up").says("The board is up").kill()
    board.start("serve", BLACKBOARD_URL=nats.url).says("The referee is at work").stop()

    assert "would fork its ledger" in board.run("up", status=2).stderr
    assert "may be behind" in cli("status").stderr
