"""Blackboard and LangGraph in turn: cases a second, one case alone, bytes stored, and time to import."""

import shutil
import sys
from pathlib import Path

from . import boards, peer
from .fleet import new_fleet
from .harness import expect, fresh_process, in_turn, kib_in, timed

_STARTS = {
    "python": (sys.executable, "-c", "pass"),
    "import": (sys.executable, "-c", "import blackboard"),
    "langgraph": (sys.executable, "-c", "import langgraph.graph"),
    "board": (sys.executable, "-c", "from blackboard import Board"),
    "help": (Path(sys.executable).with_name("blackboard"), "--help"),
}


def _embedded(folder, seconds):
    found = fresh_process(boards.run_trial, boards.write_board(folder), seconds)
    # Besides the cases' records, there are the charter and the referee's start.
    expect("records stored", boards.status(folder)["size"], 2 + found["cases"] * boards.RECORDS_PER_CASE)
    return found, kib_in((folder / ".blackboard").rglob("*"))


def _fleet(folder, seconds):
    with new_fleet(folder) as fleet:
        fleet.start_agents()
        found = fresh_process(boards.run_trial, fleet.folder.path, seconds)
        expect("verdicts given", fleet.metric("verdicts_total"), found["cases"])
        return found, kib_in(fleet.stream.rglob("*"))


def _langgraph(api):
    def run(folder, seconds):
        found = fresh_process(peer.run_trial, api, folder / "checkpoints.db", seconds)
        return found, kib_in(folder.iterdir())

    return run


def cases(plan, scratch, cache):
    contenders = {
        "embedded": _embedded,
        "threads": _langgraph("threads"),
        "fleet": _fleet,
        "asyncio": _langgraph("asyncio"),
    }
    for name in in_turn(list(contenders), plan.repeats):
        (folder := scratch / name).mkdir()
        found, kib = contenders[name](folder, plan.seconds)
        shutil.rmtree(folder)
        yield f"{name}.rate", found["rate"]
        yield f"{name}.alone_ms", found["alone_ms"]
        yield f"{name}.kib", kib / found["cases"]


def imports(plan, scratch, cache):
    for command in _STARTS.values():
        timed(*command, cwd=scratch)  # so that its byte code is compiled, and its files are cached
    for name in in_turn(list(_STARTS), plan.short_repeats):
        yield f"start.{name}_ms", 1000 * timed(*_STARTS[name], cwd=scratch)[0]
