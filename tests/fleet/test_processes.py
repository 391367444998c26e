"""Referee, agents and submitter as separate processes on a real nats-server."""

import json
import re
import shutil
import signal
import urllib.error
import urllib.request

import pytest

from tests.support.folder import ROOT
from tests.support.forked import forked_program
from tests.support.nats_server import free_port
from tests.support.waiting import until

from .conftest import AGENTS, start_fleet


@pytest.fixture
def board(board, nats, monkeypatch):
    monkeypatch.setenv("BLACKBOARD_URL", nats.url)
    board.env["BLACKBOARD_URL"] = nats.url
    return board


def test_the_demo_ends_the_same_in_a_fleet_and_is_exported_with_no_referee(folder, cli, nats, monkeypatch):
    monkeypatch.setenv("BLACKBOARD_URL", nats.url)
    shutil.copytree(
        ROOT / "examples/unique_emails", folder.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*")
    )
    workers = [folder.start("agent", *names) for names in (("writer", "rows"), ("dry-run", "reviewer"))]
    referee = folder.start("serve").says("The referee is at work")

    result = cli.json("run", "Make e-mail addresses unique")

    assert [(verdict["outcome"], verdict["reason"]) for verdict in result["verdicts"]] == [
        ("revise", "check-failed"),
        ("revise", "objection-upheld"),
        ("verified", "checks-passed"),
    ]
    assert [(o["standing"], o["reason"]) for o in result["objections"]] == [
        ("upheld", "cited"),
        ("advisory", "no-citation"),
    ]
    assert [process.stop() for process in (*workers, referee)] == [0] * 3
    assert "No referee answers" in cli("export", "log").stderr
    assert cli.json("replay", "log")["outcomes"] == {"verified": 1}


def test_a_run_under_way_waits_out_restarts_of_the_referee_and_the_server(board, nats):
    referee, _ = start_fleet(board)
    run = board.start("run", "wait", "--json", program=[forked_program()])
    until((board.path / "entered").exists)

    referee.kill()
    nats.stop()
    (board.path / "go").touch()
    nats.start()
    board.start("serve")

    assert run.wait() == 0
    result = json.loads(run.stdout)
    assert (result["outcome"], result["failures"]) == ("verified", [])


def test_sigterm_drains_a_worker(board, cli):
    _, workers = start_fleet(board)
    case = cli("run", "wait", "--detach").stdout.strip()
    until((board.path / "entered").exists)

    workers.send(signal.SIGTERM)
    workers.says("Finishing the work in hand")
    (board.path / "go").touch()

    assert workers.wait() == 0
    # The reviewer's goodbye may still be on its way.
    shown = until(lambda: (found := cli.json("show", case))["awaited"][0]["state"] == "no-worker" and found)
    assert [evidence["outcome"] for evidence in shown["evidence"]] == ["pass"]
    assert shown["awaited"] == [{"agent": "reviewer", "state": "no-worker"}]


def test_status_shows_the_referees_the_workers_and_who_is_awaited_in_vain(board, cli):
    referee = board.start("serve").says("The referee is at work")
    standby = board.start("serve").says("Standing by")
    board.start("agent", "writer").says("The agent is ready")
    cli("run", "a goal", "--detach")

    # The writer is ready before its first poll arrives, so for a moment it too may be awaited in vain.
    status = until(lambda: (found := cli.json("status"))["agents"][1]["queued"] and found)

    assert status["unattended"]
    assert status["referee"].endswith(f":{referee.popen.pid}")
    assert [name.rpartition(":")[2] for name in status["standbys"]] == [str(standby.popen.pid)]
    assert [(a["name"], a["workers"], a["queued"]) for a in status["agents"]] == [
        ("writer", 1, 0),
        ("check", 0, 1),
        ("reviewer", 0, 0),
    ]
    assert "check is awaited, with no worker connected" in cli("status").stdout


def test_an_embedded_board_that_moves_onto_nats_is_sealed(board, cli, nats, monkeypatch):
    monkeypatch.delenv("BLACKBOARD_URL")
    first = cli.json("run", "embedded")
    monkeypatch.setenv("BLACKBOARD_URL", nats.url)
    start_fleet(board)

    assert cli.json("show", first["case"]) == first
    assert cli.json("run", "in the fleet")["outcome"] == "verified"
    board.close()
    monkeypatch.delenv("BLACKBOARD_URL")
    assert "has moved onto NATS" in cli("run", "embedded again", status=2).stderr


def test_json_logs_carry_case_and_record_ids_and_no_secret(board, make_nats):
    nats = make_nats(extra='authorization {user: fleet, password: "pass:word@42"}')
    board.env["BLACKBOARD_URL"] = f"nats://fleet:pass%3Aword%4042@127.0.0.1:{nats.port}"
    referee, workers = start_fleet(board, "--json")

    run = board.run("-v", "run", "a goal", "--json")
    status = board.run("status", "--json")

    result = json.loads(run.stdout)
    workers.says("Answered", times=3)
    events = [json.loads(line) for process in (referee, workers) for line in process.stderr.splitlines()]
    assert {(e["case"], e["record"]) for e in events if "case" in e} >= {
        (result["case"], result["claim"]),
        (result["case"], result["verdicts"][0]["id"]),
    }
    assert not re.search("word(@|%40)42", referee.stderr + workers.stderr + run.stderr + status.stdout)


def test_health_and_metrics(board, cli):
    ports = free_port(), free_port()
    workers = board.start("agent", *AGENTS, "--http", ports[1]).says("Serving /healthz")

    def get(port, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{port}{path}") as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            error.close()
            return error.code, ""

    assert [get(ports[1], path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 503, 404]
    board.start("serve", "--http", f"127.0.0.1:{ports[0]}").says("The referee is at work")
    cli("run", "a goal")

    assert [get(port, "/readyz")[0] for port in ports] == [200, 200]
    assert set(get(ports[0], "/metrics")[1].splitlines()) >= {
        "blackboard_referee_active 1",
        "blackboard_ledger_records 7",
        "# TYPE blackboard_verdicts_total counter",
        'blackboard_verdicts_total{outcome="verified"} 1',
        'blackboard_agent_workers{agent="check"} 1',
    }
    job = 'blackboard_worker_jobs_total{agent="writer",result="claim"} 1'
    until(lambda: job in get(ports[1], "/metrics")[1])
    assert workers.stop() == 0


def test_a_run_warns_of_a_policy_that_was_changed_but_not_applied(board, cli):
    board.start("serve").says("The referee is at work")
    assert "differs" not in cli("run", "a goal", "--detach").stderr

    board.append("blackboard.toml", "max_rounds = 1\n")

    assert "The policy 'default' differs from the board's" in cli("run", "a goal", "--detach").stderr
