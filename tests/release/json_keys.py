"""The keys that `--json` prints, found by running the commands on copies of the recorded boards."""

import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.in_process import command_in
from tests.witnesses.servers import Scripted

# The keys within these are data, or are listed elsewhere: a record's in schemas/, and a case's under `show`.
OPAQUE = {
    *("outcomes", "escalation_reasons", "advisory_reasons", "passed_over", "generators", "before", "after"),
    *("verify.checks", "log.payload", "replay.case", "verdict_reasons", "kept", "tables.replay"),
}
# With this, a label no longer escalates, and the audit has something to find.
LAX = """
board.name = "format 1"
agents.writer = { role = "generator", uses = "team.py:write" }
policies.default.generator = "writer"
"""


def json_keys():
    return {*_keys_on("v1", _first_commands), *_keys_on("v2", _second_commands)}


def _keys_on(version, commands):
    def ask(*arguments):
        lines = run(*arguments, "--json", status=None).stdout.splitlines()
        assert lines, f"{arguments} printed nothing"
        return arguments[0], [json.loads(line) for line in lines]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(Path(__file__).with_name(version), Path(scratch, "board")))
        (folder / "state").rename(folder / ".blackboard")
        with command_in(folder) as run:
            return {f"json {key}" for name, value in commands(ask) for key in _keys(name, value)}


def _first_commands(ask):
    [rows], [status] = ask("cases")[1], ask("status")[1]
    case = {row["goal"]: row["case"] for row in rows}
    yield from (("cases", rows), ("status", status))
    yield from (ask("show", each) for each in case.values())
    yield ask("verify", "receipt.json", "--trust", status["board"])
    yield ask("verify", "receipt.json", "--trust", "0" * 64)
    yield ask("replay", "export", "--trust", "0" * 64)
    yield ask("replay", "export", "--rerun", "--case", case["two rounds"])
    yield from (ask("log"), ask("stats"), ask("audit"), ask("apply"), ask("export", "again"))
    yield ask("key", "show", "check")
    yield ask("run", "two rounds")
    yield ask("decide", case["waits for a person"], "--decline", "--reason", "No.")
    Path("blackboard.toml").write_text(LAX)
    yield from (ask("replay", "export", "--what-if", "."), ask("audit"))


def _second_commands(ask):
    [rows], [status] = ask("cases", "--limit", 100)[1], ask("status")[1]
    case = {row["goal"]: row["case"] for row in rows}
    shown = ("rebutted", "disputed", "sent-back", "review-path", "every ruling", "waits for the lab")
    yield from (ask("show", case[goal]) for goal in shown)
    yield from (ask("stats"), ask("audit"), ask("tables", "export", "--out", "tables", "--eval-set"))
    yield ask("verify", "receipts/rebutted.json", "--trust", status["board"])
    [lab] = ask("show", case["waits for the lab"])[1]
    yield ask("answer", lab["case"], "lab", "--claim", lab["claim"], "--outcome", "fail")
    yield ask("cancel", lab["case"])
    yield ask("retry", "--reason", "unavailable")
    yield ask("erase", case["disputed"], "--reason", "Retention.", "--dry-run")
    with closing(Scripted("witness")) as server, Path("blackboard.toml").open("a", buffering=1) as config:
        config.write(f'[witnesses.audit]\nurl = "{server.url}"\nkey = "{server.key}"\n')
        yield ask("witnesses")


def _keys(path, value):
    if isinstance(value, list):
        for each in value:
            yield from _keys(path, each)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            if OPAQUE.isdisjoint([key, f"{path}.{key}"]):
                yield from _keys(f"{path}.{key}", inner)
