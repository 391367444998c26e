"""Several processes on one embedded board, and processes that are stopped or killed."""

import json
import os
import platform
import signal

import pytest

from tests.support.forked import forked_program
from tests.support.waiting import until

from .boards import BAD, GOOD, replayed, set_up

HANG_IF_TOLD = """
if os.environ.get("HANG"):
    print("hanging", flush=True)
    threading.Event().wait()
"""
WAIT_FOR_A_BYTE = """
with open("pipe", "rb", buffering=0) as pipe:
    print("waiting for a byte", flush=True)
    pipe.read(1)
"""
POISON = """
if work.goal == "poison":
    os.kill(os.getpid(), signal.SIGKILL)
"""


def hanging_run(folder):
    set_up(folder, HANG_IF_TOLD)
    return folder.start("run", *GOOD, HANG="1").says("hanging")


def test_a_run_that_hangs_holds_up_no_other_command(cli, folder):
    hanging_run(folder)

    escalated = cli.json("run", *GOOD, "--label", "priority=sev1", status=3)
    cli("decide", escalated["case"], "--approve", "--reason", "Read it.")

    assert cli.json("run", *GOOD)["outcome"] == "verified"
    assert replayed(cli) == {"approved": 1, "open": 1, "verified": 1}


def test_eight_runs_overlap_and_outlive_the_host(cli, folder):
    set_up(folder, WAIT_FOR_A_BYTE)
    os.mkfifo(pipe := folder.path / "pipe")
    with pipe.open("r+b", buffering=0) as release:
        host = folder.start("run", *GOOD).says("waiting")
        guests = [folder.start("run", *GOOD, "--json", program=[forked_program()]) for _ in range(7)]
        for guest in guests:
            guest.says("waiting")
        host.kill()
        release.write(bytes(8))

        assert [guest.wait() for guest in guests] == [0] * 7
        [left] = cli.json("cases", "--open")
        cli("run", "--case", left["case"])

    assert [guest.stderr.count("waiting for a byte") for guest in guests] == [1] * 7
    assert replayed(cli) == {"verified": 8}


def test_a_guest_that_is_killed_leaves_its_case_to_whoever_else_waits_for_it(cli, folder):
    hanging_run(folder)
    guest = folder.start("run", *GOOD, HANG="1").says("hanging")
    second = folder.start("run", "--case", cli.json("cases")[0]["case"]).says("is on record")

    guest.kill()

    assert second.wait() == 0


def test_a_case_that_kills_its_process_takes_no_other_with_it(cli, folder):
    set_up(folder, POISON)
    for goal in ("poison", *["healthy"] * 6):
        cli("run", goal, *GOOD[1:], "--detach")

    for _ in range(3):
        folder.run("serve", status=-signal.SIGKILL)
    folder.start("serve")

    until(lambda: all(row["outcome"] for row in cli.json("cases")))
    outcomes = sorted((row["goal"], row["outcome"]) for row in cli.json("cases"))
    assert outcomes == [("healthy", "verified")] * 6 + [("poison", "escalated")]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_leaves_a_case_that_run_picks_up(cli, folder, how):
    run = hanging_run(folder)

    assert run.stop(how) == 130
    advice = run.stderr.strip().splitlines()[-1].removeprefix("Stopped. Pick the case up with: blackboard ")

    result = cli.json(*advice.split())
    assert (result["outcome"], result["failures"]) == ("verified", [])


def test_advice_names_the_folder_that_the_command_was_given(cli, folder, monkeypatch):
    set_up(folder)
    monkeypatch.chdir(folder.path / "bad")

    shown = cli("-C", "..", "run", "Say good", "--candidate", "a.txt", "--out", "out", status=1)

    assert "Next: blackboard -C .. run --case " in shown.stdout
    assert "To see it: blackboard -C .. show " in shown.stderr


def test_serve_picks_up_stopped_and_detached_cases_and_lets_other_writers_in(cli, folder):
    hanging_run(folder).stop(signal.SIGINT)

    serve = folder.start("serve").says("Verdict.")
    cli("run", *GOOD, "--detach")

    until(lambda: [row["outcome"] for row in cli.json("cases")] == ["verified", "verified"])
    assert serve.stop() == 0


def test_work_that_keeps_killing_the_process_ends_as_a_failure(cli, folder):
    set_up(folder, "os.kill(os.getpid(), signal.SIGKILL)")
    case = cli("run", *GOOD, "--detach").stdout.strip()

    for _ in range(3):
        folder.run("run", "--case", case, status=-signal.SIGKILL)
    result = folder.json("run", "--case", case, status=3)

    assert result["reason"] == "unavailable"
    assert (
        result["failures"][0]["error"] == "3 workers died while they held this work, so it is not run again."
    )


@pytest.mark.parametrize("last_round", [1, 3, 4])
def test_a_run_killed_from_outside_keeps_what_it_reported_and_ends_once(cli, folder, last_round):
    folder.write(
        "blackboard.toml",
        f"""
        board.name = "long"
        agents.check = {{ role = "verifier", tier = "test", uses = "command", with.run = ["test", "-e", "8"] }}
        policies.default = {{ generator = "writer", require = ["check"], max_rounds = 8 }}
        [agents.writer]
        role = "generator"
        uses = "drafts"
        with.drafts = [{", ".join(f'{{ files.{number} = "" }}' for number in range(1, 9))}]
        """,
    )
    run = folder.start("run", "Count to 8").says(f"round {last_round}: ")
    run.kill()

    [row] = cli.json("cases")
    assert len(cli.json("show", row["case"])["evidence"]) >= run.stderr.count("check: fail")
    cli("run", "--case", row["case"])

    log = map(json.loads, cli("log", "--json").stdout.splitlines())
    assert [e["payload"]["outcome"] for e in log if e["kind"] == "verdict"] == ["revise"] * 7 + ["verified"]
    assert replayed(cli) == {"verified": 1}


TERMINATES_CHILDREN = """
import multiprocessing, time
forks = multiprocessing.get_context("fork")
with forks.Pool(1) as pool:
    pool.apply_async(time.sleep, [600])
for _ in range(10):
    child = forks.Process(target=time.sleep, args=[600])
    child.start()
    child.terminate()
    child.join()
    assert child.exitcode == -signal.SIGTERM
"""


def test_an_agent_that_terminates_its_forked_children_stops_neither_run_nor_serve(cli, folder):
    set_up(folder, TERMINATES_CHILDREN)

    assert folder.json("run", *GOOD)["outcome"] == "verified"

    serve = folder.start("serve")
    for _ in range(2):
        cli("run", *GOOD, "--detach")
        until(lambda: {row["outcome"] for row in cli.json("cases")} == {"verified"})
    assert serve.stop() == 0


glibc_only = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the guard needs glibc")


@glibc_only
@pytest.mark.parametrize("library", ["CDLL", "PyDLL"])
def test_a_native_exit_does_not_pass_for_a_verdict(folder, library):
    set_up(folder, f"import ctypes; ctypes.{library}(None).exit(0)")

    done = folder.run("run", *GOOD, status=2)

    assert "error: An agent's native code called exit(). Set isolate = true" in done.stderr


@pytest.mark.parametrize("end", ["os._exit", pytest.param("ctypes.CDLL(None).exit", marks=glibc_only)])
def test_an_exit_after_the_verdict_keeps_the_commands_status(folder, end):
    set_up(folder, f"import atexit, ctypes; atexit.register({end}, 0)")

    done = folder.run("run", *BAD, "--json", status=1)

    assert json.loads(done.stdout)["outcome"] == "revise"
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("end", ["os._exit", "ctypes.CDLL(None).exit"])
def test_a_forked_child_chooses_its_own_status(folder, end):
    set_up(folder, f"import ctypes\nassert os.waitpid(os.fork() or {end}(7), 0)[1] >> 8 == 7")

    assert folder.json("run", *GOOD)["outcome"] == "verified"
