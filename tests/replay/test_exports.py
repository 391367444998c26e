"""The export folder: what it survives, what it says when it is damaged, and how it is brought up to date."""

import codecs
import hashlib
import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from blackboard import LedgerError, UsageError, replay
from blackboard._replay.export import ExportWriter
from blackboard._replay.parallel_verify import read_checking
from tests.board.team import gate
from tests.rules.story import Story

from .ledgers import blocks_of, export_of, lines_of, write_lines


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_report_says_what_was_shown(cli, real):
    alone, pinned = cli("replay", real.path), cli("replay", real.path, "--trust", real.board.upper())

    assert "Only self-consistency was shown" in alone.stdout
    assert "self-consistency" not in pinned.stdout
    assert "4 verdicts derived again" in pinned.stdout
    assert "Cases: 1 declined, 1 verified." in pinned.stdout
    assert cli.json("replay", real.path, "--trust", "a" * 64, status=1) == {
        "ok": False,
        "fault": f"This is the log of board {real.board}, not of {'a' * 64}.",
        "block": None,
        "position": None,
        "reason": None,
    }
    assert "64 hex digits" in cli("replay", real.path, "--trust", real.board[:12], status=2).stderr


def test_one_case_is_narrated(cli, real):
    told = cli("replay", real.path, "--case", real.case[:8]).stdout

    assert all(words in told for words in ("Mend it.", "The disk is full.", "It is too early.", "is intact"))
    assert "Hurry." not in told
    assert cli.json("replay", real.path, "--case", real.case)["case"]["outcome"] == "verified"
    assert "No case in the log" in cli("replay", real.path, "--case", "a" * 12, status=2).stderr


def test_each_damaged_blob_is_a_fault_and_each_absent_one_is_named(cli, copy):
    for blob in list((copy / "blobs").iterdir()):
        content = blob.read_bytes()
        for damaged in (content[:-1], content + b"\n", content.upper()):
            blob.write_bytes(damaged)
            with pytest.raises(
                LedgerError, match=rf"^Block \d+, record .*{blob.name} is damaged.*\(bad-blob\)"
            ):
                replay(copy)
        blob.unlink()
        assert replay(copy).absent_blobs == [blob.name]
        blob.write_bytes(content)

    shutil.rmtree(copy / "blobs")
    assert "4 blobs absent" in (said := cli("replay", copy).stdout)
    assert "the files on that list are not counted" in said


def test_a_kept_checkpoint_catches_a_log_that_was_rolled_back_or_forked(cli, tmp_path):
    story, fork, kept = Story(), Story(), tmp_path / "kept"
    for each, outcome in ((story, "fail"), (fork, "pass")):
        each.claim()
        each.evidence("tests", outcome)
    kept.write_bytes(blocks_of(story.ledger, story.keys["referee"])[-1].checkpoint.encode())
    story.open()
    fork.open()

    def replayed(story, size=None, status=1, **cutting):
        folder = export_of(story, tmp_path / "log", story.ledger[:size], **cutting)
        return cli("replay", folder, "--checkpoint", kept, status=status)

    for ends_block in (lambda: True, lambda: False):
        assert "extends the kept checkpoint of 6" in replayed(story, status=0, ends_block=ends_block).stdout
        assert "has forked: its first 6 records" in replayed(fork, ends_block=ends_block).stderr
    assert replayed(story, 6, status=0)
    assert "rolled back" in replayed(story, 4).stderr
    assert "no referee of this board signed it" in replayed(Story(name="other")).stderr
    kept.write_text(kept.read_text(encoding="utf-8"), encoding="utf-16")
    assert replayed(story, status=0)
    kept.write_text("hello\n")
    assert "is not a checkpoint" in replayed(story, status=2).stderr
    kept.unlink()
    assert "Can't read" in replayed(story, status=2).stderr


def test_the_exports_own_checkpoint_must_match_its_last_block(copy):
    own = copy / "checkpoint"

    own.write_bytes(lines_of(copy)[-2]["checkpoint"].encode())
    with pytest.raises(LedgerError, match="Blocks were cut off or added"):
        replay(copy)
    own.write_bytes(b"")
    with pytest.raises(LedgerError, match="checkpoint file is invalid"):
        replay(copy)
    own.unlink()
    with pytest.raises(LedgerError, match="has no checkpoint file"):
        replay(copy)


async def test_an_export_survives_git_with_autocrlf(tmp_path):
    def git(*arguments):
        settings = ("core.autocrlf=true", "user.name=a", "user.email=a@example.com")
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
        alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(command, cwd=tmp_path, env=alone, check=True, capture_output=True)

    async with gate() as board:
        await board.run("Say good", candidate={"a.txt": "good", "unix": "1\n2\n", "dos": "1\r\n2\r\n"})
        await board.export(tmp_path / "repo" / "log")
    (tmp_path / "repo" / "control").write_bytes(b"1\n")
    git("init", "repo")
    git("-C", "repo", "add", ".")
    git("-C", "repo", "commit", "-m", "Add the log")
    git("clone", "repo", "clone")

    assert (tmp_path / "clone" / "control").read_bytes() == b"1\r\n"
    assert contents(tmp_path / "clone" / "log") == contents(tmp_path / "repo" / "log")
    assert replay(tmp_path / "clone" / "log").blobs == 3


SAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "no last newline": lambda data: data[:-1],
    "blank lines at the end": lambda data: data + b"\n\n",
    "all": lambda data: codecs.BOM_UTF8 + data[:-1].replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("saved", SAVED)
async def test_how_an_editor_saves_it_changes_nothing(tmp_path, saved):
    async with gate() as board:
        await board.run("Say good", candidate={"a.txt": "good"})
        await board.export(tmp_path)
        before = replay(tmp_path)
        for path in (tmp_path / "ledger.jsonl", tmp_path / "checkpoint"):
            path.write_bytes(SAVED[saved](path.read_bytes()))
        assert replay(tmp_path) == before

        await board.run("Say good", candidate={"a.txt": "bad"}, once=True)
        await board.export(tmp_path)
    assert replay(tmp_path).outcomes == {"rejected": 1, "verified": 1}


def test_a_line_that_is_cut_off_anywhere_says_so(cli, tmp_path):
    ledger = export_of(Story(), tmp_path / "log") / "ledger.jsonl"
    first, second, _ = ledger.read_bytes().splitlines(keepends=True)
    # Deep inside base64, one place is like the next.
    alike = {
        at for run in re.finditer(rb"[\w+/]{20,}", second) for at in range(run.start() + 4, run.end() - 4)
    }

    for length in sorted(set(range(1, len(second) - 1)) - alike):
        ledger.write_bytes(first + second[:length] + b"\r\n" * (length % 2))
        with pytest.raises(LedgerError, match=r"^Block 1: its line in ledger.jsonl is cut off"):
            replay(ledger.parent)
    assert "cut off" in cli("replay", ledger.parent, status=1).stderr


def test_a_wrong_folder_a_newer_format_and_a_wrong_encoding_say_so(cli, copy):
    ledger, lines = copy / "ledger.jsonl", lines_of(copy)
    for wrong in (copy / "blobs", copy / "nowhere", copy.parent):
        assert f"{wrong} is not an export" in cli("replay", wrong, status=2).stderr
    assert "Give the folder" in cli("replay", ledger, status=2).stderr

    ledger.write_text(ledger.read_text(encoding="utf-8"), encoding="utf-16")
    assert "Save it as UTF-8" in cli("replay", copy, status=1).stderr
    write_lines(copy, [lines[0], {"format": 3, "frames": []}])
    assert "format 3, which is newer" in cli("replay", copy, status=1).stderr
    write_lines(copy, [])
    assert "holds no block" in cli("replay", copy, status=1).stderr


async def test_an_export_is_brought_up_to_date_wherever_it_stopped(tmp_path):
    async with gate() as board:
        await board.run("Say good", candidate={"a.txt": "good"}, inputs={"b.txt": "input"})
        assert await board.export(tmp_path / "old") == 6
        await board.run("Say good", candidate={"a.txt": "bad"})
        assert await board.export(tmp_path / "fresh") == 10
        ledger = tmp_path / "old" / "ledger.jsonl"
        size, fresh = ledger.stat().st_size, contents(tmp_path / "fresh")

        for length in (size, size + 1, size + 300, size - 1, size - 2, 5, 0, 10**6):
            ledger.write_bytes(ledger.read_bytes()[:length])
            assert await board.export(tmp_path / "old") == 10
            assert contents(tmp_path / "old") == fresh


async def test_an_export_never_overwrites_what_is_not_its_own(copy, tmp_path):
    async with gate() as board:
        await board.run("Say good", candidate={"a.txt": "good"})

        async def refused(error, words):
            before = contents(copy)
            with pytest.raises(error, match=words):
                await board.export(copy)
            assert contents(copy) == before

        await refused(LedgerError, "not a beginning of this board's")
        first = lines_of(copy)[0]
        write_lines(copy, [first])
        await refused(LedgerError, "not a beginning of this board's")
        write_lines(copy, [first | {"checkpoint": first["checkpoint"].replace("\n2\n", f"\n{10**19 - 1}\n")}])
        await refused(LedgerError, "not a beginning of this board's")
        (copy / "ledger.jsonl").write_bytes(b'{"format":3,"frames":[]}')
        await refused(LedgerError, "format 3, which is newer")
        (copy / "ledger.jsonl").write_bytes(b'{"rent": 900')
        await refused(LedgerError, "can't be read")
        (copy / "ledger.jsonl").unlink()
        await refused(UsageError, "neither empty nor an export")


async def test_a_board_that_was_rolled_back_leaves_its_export_alone(tmp_path):
    await gate(path=tmp_path / "board").run("Say good", candidate={"a.txt": "good"})
    shutil.copytree(tmp_path / "board", tmp_path / "backup")
    await gate(path=tmp_path / "board").run("Say good", candidate={"a.txt": "bad"})
    await gate(path=tmp_path / "board").export(tmp_path / "log")

    with pytest.raises(LedgerError, match="rolled back"):
        await gate(path=tmp_path / "backup").export(tmp_path / "log")


async def test_two_exports_do_not_write_to_one_folder_at_once(tmp_path):
    with closing(ExportWriter(tmp_path)), pytest.raises(UsageError, match="Another export"):
        await gate().export(tmp_path)


async def test_a_blob_that_the_board_has_lost_does_not_keep_the_log_from_leaving(tmp_path):
    large = b"x" * 600_000
    digest = hashlib.sha256(large).hexdigest()
    await gate(path=tmp_path / "board").run("Say good", candidate={"a.txt": "good", "large": large})
    next((tmp_path / "board").rglob(digest)).unlink()

    await gate(path=tmp_path / "board").export(tmp_path / "log")

    found = replay(tmp_path / "log")
    assert (found.blobs, found.absent_blobs) == (1, [digest])


@pytest.fixture
def second_core(monkeypatch):
    monkeypatch.setattr("blackboard._replay.parallel_verify.WORTHWHILE_BYTES", 0)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1}, raising=False)


def test_a_second_core_vouches_for_no_block_from_a_forged_one_on(copy, second_core):
    assert all(genuine for _, genuine, _ in read_checking(copy))
    lines = lines_of(copy)
    signatures = [line["entries"][0]["envelope"]["signatures"][0] for line in lines]
    signatures[2]["sig"] = signatures[3]["sig"]
    write_lines(copy, lines)

    assert [genuine for _, genuine, _ in read_checking(copy)][:4] == [True, True, False, False]
    with pytest.raises(LedgerError, match=r"Block 2, .*bad-signature"):
        replay(copy)


def test_replay_checks_the_signatures_itself_if_no_second_process_starts(
    copy, real, second_core, monkeypatch
):
    monkeypatch.setattr("sys.executable", "/no/such/python")

    assert not any(genuine for _, genuine, _ in read_checking(copy))
    assert replay(copy).size == len(real.ledger)


def test_a_fault_has_its_place_and_code_as_keys(cli, copy):
    def place():
        found = cli.json("replay", copy, status=1)
        return found["block"], found["position"], found["reason"]

    lines = lines_of(copy)
    write_lines(copy, [lines[0], *lines[2:]])
    assert place() == (1, None, "out-of-order")

    write_lines(copy, lines)
    for blob in (copy / "blobs").iterdir():
        blob.write_bytes(b"damaged")
    block, position, reason = place()
    assert reason == "bad-blob"
    assert f"Block {block:d}, record {position:d} (" in cli("replay", copy, status=1).stderr


def test_export_does_not_vouch_for_lines_that_it_wrote_earlier(cli):
    cli("init")
    cli("run", "Go")
    cli("export", "log")
    lines = lines_of(Path("log"))
    write_lines(Path("log"), [lines[0], *lines[2:]])

    said = cli("export", "log").stdout

    assert said.startswith(
        f"log ends at the last of the board's {cli.json('status')['size']} records. Check that"
    )


def test_what_if_says_that_settings_are_ignored(cli):
    cli("init")
    cli("export", "log")

    assert (
        "changes to `with` or to an agent's code are ignored" in cli("replay", "log", "--what-if", ".").stdout
    )
