"""What `erase` removes and what it leaves, on both buses."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import timedelta

import pytest

from blackboard import (
    Agent,
    BlackboardError,
    Board,
    Finding,
    LedgerError,
    RefusedError,
    UnreachableError,
    UsageError,
    Witness,
    replay,
    tables,
    verify,
)
from blackboard._config.config_file import UP_URL_FILE
from blackboard._config.keyring import Keyring
from blackboard._files.blobs import Blob
from blackboard._files.scratch import Scratch
from blackboard._records.errors import ConfigError
from blackboard._store.locks import WriterLock
from tests.support.folder import ROOT
from tests.support.nats_server import free_port
from tests.support.waiting import eventually

from .traces import AGENTS, POLICY, SECRET, SHARED, TERMS, holding, run


@pytest.fixture(autouse=True)
def _like_most_builds_of_sqlite(monkeypatch):
    """Debian's zeroes what is deleted, which would hide a purge that leaves it."""

    def connect(*arguments, connect=sqlite3.connect, **options):
        (database := connect(*arguments, **options)).execute("PRAGMA secure_delete = OFF")
        return database

    monkeypatch.setattr(sqlite3, "connect", connect)


@pytest.fixture
async def board(tmp_path):
    async with Board(AGENTS, POLICY, path=tmp_path / "board", rules=2) as opened:
        yield opened


async def test_nothing_of_a_case_is_left_and_every_proof_holds(make_board, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))  # the workers' caches
    board, export = await make_board(AGENTS, **TERMS), tmp_path / "export"
    first, secret, last = [await run(board, word) for word in ("apple", SECRET, "pear")]
    receipt = await board.receipt(first)
    await board.export(export)
    kept = shutil.copy(export / "checkpoint", tmp_path / "kept")
    assert {"ledger.db-wal", "ledger.jsonl"} <= holding(tmp_path)

    erased = await board.erase(secret[:8], reason="Request 41.")

    assert (erased.cases, erased.declined, erased.kept) == ([secret], [], {last: ["shared.txt"]})
    assert not holding(tmp_path / "board", *tmp_path.glob("nats-*"))
    await eventually(lambda: not holding(tmp_path / "tmp"))
    await run(board, "plum")
    for folder in (export, tmp_path / "fresh"):
        await board.export(folder)
        found = replay(folder, checkpoint=kept)
        assert (found.outcomes, found.erased, found.absent) == ({"erased": 1, "verified": 3}, [secret], 0)
        assert holding(folder, text=SHARED)
    assert not holding(tmp_path)
    assert (export / "ledger.jsonl").read_bytes() == (tmp_path / "fresh" / "ledger.jsonl").read_bytes()
    assert await board.receipt(first) == receipt
    assert verify(await board.receipt(last), trust=found.board).case == last


async def test_readers_are_told_who_erased_a_case_and_why(board, tmp_path):
    other, case = await run(board, "apple"), await run(board, SECRET)

    await board.erase(case, reason="Request 41.")

    with pytest.raises(RefusedError, match=r"was erased by 'operator' on 20.* UTC: Request 41\. \(erased\)"):
        await board.get(case)
    assert [(row.case, row.goal) for row in await board.cases(outcome="erased")] == [(case, "")]
    assert await board.cases(text=SECRET) == await board.cases(label=("customer", SECRET)) == []
    assert [row.case for row in await board.cases(text="handle")] == [other]
    assert [entry.kind async for entry in board.watch(follow=False) if entry.case == case] == ["erasure"]
    assert (await board.erase(case, reason="Again.")).cases == []
    await board.export(export := tmp_path / "export")
    with pytest.raises(RefusedError, match="was erased by 'operator'"):
        replay(export, case=case[:8])
    assert tables(export, tmp_path / "tables", eval_set=True).rows["cases"] == 1
    row = json.loads((tmp_path / "tables" / "erasures.jsonl").read_text())
    assert (row["case_id"], row["author"], row["reason"]) == (case, "operator", "Request 41.")


async def test_an_open_case_is_ended_first_and_a_late_answer_brings_nothing_back(make_board, tmp_path):
    entered, go = asyncio.Event(), asyncio.Event()

    async def slow(work):
        if work.goal != SECRET:
            return Finding("pass")
        entered.set()
        while not go.is_set():
            await asyncio.wait([asyncio.ensure_future(go.wait())])
        return Finding("pass", attachments={"log": SECRET})

    board = await make_board([Agent("check", slow, role="verifier", tier="test")], require=["check"])
    case = await board.submit(SECRET, candidate={"a": SECRET}, key="request-1")
    await entered.wait()

    assert (await board.erase(case, reason="Leaked.")).declined == [case]

    go.set()
    with pytest.raises(RefusedError, match=r"was erased\. To open one like it, use a new key"):
        await board.submit(SECRET, candidate={"a": SECRET}, key="request-1")
    assert await board.run("Other content.", candidate={"a": "b"}, key="request-1")
    assert not holding(tmp_path / "board", *tmp_path.glob("nats-*"))


async def test_work_that_is_under_way_loses_nothing_to_an_erasure(make_board, tmp_path):
    board = await make_board(AGENTS, **TERMS)
    case = await run(board, SECRET)

    *_, erased = await asyncio.gather(
        *(run(board, f"word{number}") for number in range(6)), board.erase(case, reason="Leaked.")
    )

    await board.export(tmp_path / "export")
    found = replay(tmp_path / "export")
    assert (erased.cases, found.outcomes, found.absent) == ([case], {"erased": 1, "verified": 6}, 0)


async def test_a_label_must_match_exactly_and_a_dry_run_changes_nothing(board):
    lower, _ = await run(board, "acme"), await run(board, "ACME")
    acme = {"label": ("customer", "acme"), "reason": "They left."}

    assert (await board.erase(**acme, dry_run=True)).cases == [lower]
    assert (await board.erase(**acme, older_than=timedelta(days=1))).cases == []
    assert (await board.erase(**acme)).cases == [lower]
    assert len((await board.erase(older_than=timedelta(milliseconds=1), reason="Retention.")).cases) == 1
    assert [row.outcome for row in await board.cases()] == ["erased", "erased"]


async def test_an_archive_can_still_be_checked(board, tmp_path):
    case, archive = await run(board, SECRET), tmp_path / "archive"

    await board.erase(case, reason="Retention.", archive=archive)

    await board.export(tmp_path / "export")
    proof = verify(archive / f"{case}.json", trust=replay(tmp_path / "export").board)
    assert (proof.goal, proof.files) == (f"Handle {SECRET}", ["large.txt", f"{SECRET}.txt"])
    contents = {path.read_text() for path in (archive / "blobs").iterdir()}
    assert {f"{SECRET} in round 1", f"input of {SECRET}", f"log of {SECRET}", SHARED} < contents


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, r"Name the cases to erase, or choose them by label or by age\."),
        ({"case": "abcd", "older_than": "1d"}, "but not both"),
        ({"label": ("customer", "")}, "label"),
        ({"older_than": "6m"}, "in days or hours"),
        ({"older_than": "1d", "reason": " "}, "An erasure needs a reason"),
    ],
)
async def test_a_choice_that_is_unclear_erases_nothing(board, arguments, problem):
    with pytest.raises(UsageError, match=problem):
        await board.erase(**{"reason": "Why not."} | arguments)


@pytest.mark.parametrize("trouble", ["Can't write the archive", "No quorum of witnesses"])
async def test_an_archive_that_would_fall_short_leaves_an_open_case_open(tmp_path, trouble):
    (tmp_path / "file").touch()
    key = "w.example+fae41a25+BPGEDCcIle2KlkeEWyaoLnmmELwHelLd5VO2YaqrXeU3"
    down = {"audit": Witness(url=f"http://127.0.0.1:{free_port()}", key=key)}
    board = Board(AGENTS, POLICY, rules=2, witnesses=down)
    case = (await board.run("Handle it", candidate={"a": "b"})).case

    with pytest.raises(BlackboardError, match=f"{trouble}.* Nothing was erased"):
        await board.erase(
            case, reason="Old.", archive=tmp_path / ("file" if "write" in trouble else "archive")
        )

    assert not (await board.get(case)).ended


async def test_a_damaged_blob_that_stops_an_export_keeps_no_erased_case_in_it(board, tmp_path):
    case, export = await run(board, SECRET), tmp_path / "export"
    await board.export(export)
    large = Blob.of(b"pear " * 120_000)
    await board.run("Handle pear", candidate={"a": large.content})
    (stored := tmp_path / "board" / ".blackboard" / "ledger.blobs" / large.ref.sha256).write_text("rot")
    await board.erase(case, reason="Leaked.")

    with pytest.raises(LedgerError, match="is damaged"):
        await board.export(export)

    assert not holding(export)
    stored.write_bytes(large.content)
    await board.export(export)
    assert (replay(export).erased, replay(export).absent) == ([case], 0)


async def test_copies_that_a_killed_process_left_go_and_those_in_use_stay(board, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    left = "import os; from blackboard._files.scratch import Scratch; kept = Scratch(); os._exit(0)"
    command = [sys.executable, "-c", left]
    await asyncio.to_thread(subprocess.run, command, env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    with closing(Scratch()) as in_use:
        assert len(list(tmp_path.glob("blackboard-*"))) == 2

        await board.erase(await run(board, "apple"), reason="Leaked.")

        assert list(tmp_path.glob("blackboard-*")) == [in_use.path]


async def test_one_mistyped_id_spares_them_all(board):
    case = await run(board, "apple")

    with pytest.raises(RefusedError, match="No case starts with"):
        await board.erase([case, case[::-1]], reason="Retention.")

    assert await board.get(case)


async def test_it_takes_an_operators_key(tmp_path):
    case = await run(Board(AGENTS, POLICY, path=tmp_path, rules=2), "apple")
    (tmp_path / ".blackboard" / "keys" / "operator.pem").unlink()

    with pytest.raises(ConfigError, match="a current key of any operator"):
        await Board(AGENTS, POLICY, path=tmp_path, rules=2).erase(case, reason="Mine.")
    assert Keyring(tmp_path / ".blackboard").get("operator") is None


async def test_a_reader_that_keeps_the_wal_is_reported_and_the_next_start_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr("blackboard._store.database._READER_SECONDS", 0)
    board = Board(AGENTS, POLICY, path=tmp_path, rules=2)
    case = await run(board, SECRET)

    with closing(sqlite3.connect(tmp_path / ".blackboard" / "ledger.db", isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM entries").fetchone()
        with pytest.raises(UnreachableError, match=r"on record, but some bytes remain\. Another program"):
            await board.erase(case, reason="Leaked.")
    await run(board, "apple")

    assert not holding(tmp_path)


async def test_an_erasure_that_is_killed_at_any_step_finishes_on_the_next_start(tmp_path):
    board = Board(AGENTS, POLICY, path=tmp_path / "before", rules=2)
    case, other = await run(board, SECRET), await run(board, "apple")
    driver = [sys.executable, "-m", "tests.erasure.crash_driver", tmp_path, case]
    await asyncio.to_thread(subprocess.run, driver, cwd=ROOT, check=True)

    finished = 0
    for folder in tmp_path.glob("[0-9]*"):
        async with Board(AGENTS, POLICY, path=folder, rules=2) as board:
            await board.run(case=other)
            await board.submit("Start the referee", candidate={"a": "b"})
            await board.export(folder / "export")
        found = replay(folder / "export")
        assert (found.absent, bool(holding(folder))) == (0, not found.erased)
        finished += len(found.erased)
    assert finished > 8


def test_a_case_that_the_first_release_wrote_is_erased_from_the_command_line(folder, cli):
    stored = ROOT / "tests" / "release" / "v1"
    shutil.copytree(stored / "state", folder.path / ".blackboard")
    shutil.copytree(stored / "export", folder.path / "export")
    for name in ("blackboard.toml", "team.py"):
        shutil.copy(stored / name, folder.path)
    row = max(cli.json("cases"), key=lambda row: len(row["goal"]))
    erase = ("erase", row["case"][:8], "--reason", "Request 41.")
    assert "needs a board on rules 2" in cli(*erase, status=2).stderr
    config = folder.path / "blackboard.toml"
    config.write_text(config.read_text().replace("[board]", "[board]\nrules = 2"))
    cli("apply")
    (streams := folder.path / ".blackboard" / "nats").mkdir()
    (streams / "1.blk").write_text(row["goal"])  # as `up` leaves them
    assert {"ledger.db", "ledger.jsonl", "1.blk"} <= holding(folder.path, text=row["goal"])

    assert "This would erase 1 case." in cli(*erase, "--dry-run").stdout
    assert f"Erased 1 case: {row['case'][:12]}." in cli(*erase).stdout

    cli("export", "export")
    assert not holding(folder.path, text=row["goal"])
    said = cli("replay", "export", "--checkpoint", stored / "export" / "checkpoint").stdout
    assert f"1 case erased by an operator, and so not judged again: {row['case'][:12]}" in said
    assert "operator: erases: Request 41." in cli("log", "--kind", "erasure").stdout
    assert json.loads(cli("stats", "--json").stdout)


async def test_a_damaged_case_keeps_a_purge_from_guessing_but_not_the_board_from_working(tmp_path):
    board = Board(AGENTS, POLICY, path=tmp_path, rules=2)
    await run(board, "apple")
    case, other = await run(board, SECRET), await run(board, "pear")
    with closing(sqlite3.connect(tmp_path / ".blackboard" / "ledger.db")) as database, database:
        database.execute("UPDATE entries SET payload = x'00' WHERE position = 2 AND kind = 'case'")
        database.execute("DELETE FROM notes")  # as in a ledger whose goals are yet to be indexed again

    with pytest.raises(UnreachableError, match=r"some bytes remain\. Record 2 is damaged"):
        await board.erase(case, reason="Leaked.")

    assert [row.case for row in await board.cases(text="pear")] == [other]


async def test_the_streams_of_an_up_that_is_starting_are_left_to_it(board, tmp_path):
    case, state = await run(board, "apple"), tmp_path / "board" / ".blackboard"
    (state / "nats").mkdir()
    starting = WriterLock(state / UP_URL_FILE)
    assert starting.try_acquire()

    await board.erase(case, reason="Leaked.")

    starting.release()
    assert (state / "nats").exists()
