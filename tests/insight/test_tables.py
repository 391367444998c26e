"""`tables`, and the commands that read an export. test_tables_readers.py opens the tables in DuckDB and pandas."""

import json
import re
import shutil
from collections import Counter

import msgspec
import pytest

from blackboard import LedgerError, UsageError, tables
from blackboard._files.blobs import Blob
from blackboard._insight.rows import TABLES, Time
from blackboard._records.files import File, link
from tests.release.test_format_1 import V1
from tests.release.test_rules import LEDGERS, export
from tests.replay.ledgers import export_of, lines_of, write_lines
from tests.rules.story import HOUR, Story, assertion, objection, rebuttal
from tests.support.folder import ROOT

V1_BOARD = "0c9baf7be4298d3e10a0a4fdaf175e8ad93c8f215530d58622a475192504b6c2"


def read(out):
    """Each table's rows in ledger order, once they are seen to have every column, each of its type."""
    found = {}
    for path in out.glob("*.jsonl"):
        rows = [json.loads(line) for line in path.read_bytes().splitlines()]
        for row in rows:
            assert repr(msgspec.to_builtins(msgspec.convert(row, TABLES[path.stem]))) == repr(row)
        found[path.stem] = sorted(rows, key=lambda row: row.get("position", 0))
    return found


def pick(rows, columns):
    return [tuple(row[column] for column in columns.split()) for row in rows]


@pytest.fixture
def tabulate(tmp_path):
    def run(story):
        tables(export_of(story, tmp_path / "log"), tmp_path / "out", eval_set=True)
        return read(tmp_path / "out")

    return run


@pytest.fixture
def log(folder):
    return shutil.copytree(V1 / "export", folder.path / "log")


def damage_the_end(log):
    write_lines(log, lines_of(log)[:-1])


def test_the_manual_has_every_column_with_its_type():
    words = {str: "text", int: "integer", float: "number", bool: "boolean", Time: "time"}
    words |= {type_ | None: f"{word}?" for type_, word in words.items()}
    shared, *sections = (
        (ROOT / "docs/guides/tables.md").read_text().partition("## The schema")[2].split("\n### ")
    )

    def columns(text):
        return dict(re.findall(r"(?m)^\| `(\w+)` \| (\S+) \|", text))

    documented = {}
    for text in sections:
        named = re.findall(r"`(\w+)`", re.search(r"(?s)It has (.*?) and:", text)[1])
        documented[text.split()[0]] = {name: columns(shared)[name] for name in named} | columns(text)

    assert documented == {
        name: {field.name: words.get(field.type, "list") for field in msgspec.structs.fields(row)}
        for name, row in TABLES.items()
    }


def test_a_case_of_two_rounds(tabulate):
    story = Story(critics=("reviewer",), triage=("sorter",), consult=("lint",), labels={"team": "db"})
    sorted_ = story.evidence("sorter", "info", labels={"team": "db", "priority": "sev3"})
    first = story.claim(content="DELETE FROM users", tokens=70, confidence=1)
    story.failure("tests", tokens=1)
    rows = story.evidence("tests", output="100 rows before, 97 after", score=3, as_of=0)
    story.evidence("lint", "fail")
    story.review(
        objection(rows, "rows before, 97 after"), objection(rows, "no rows are left", text="All gone.")
    )
    story.wait(HOUR)
    second = story.claim(content="UPDATE users", tokens=30)
    story.volunteer("rows")
    story.evidence("tests")
    story.evidence("lint")
    story.review()

    found = tabulate(story)

    assert found["cases"] == [
        {
            "case_id": story.case,
            "position": 2,
            "opened_at": "2023-11-14T22:13:20.000Z",
            "ended_at": "2023-11-14T23:13:20.000Z",
            "submitter": "alice",
            "goal": "Migrate the users.",
            "policy": "default",
            "rules": 1,
            "priority": 0,
            "inputs_sha256": None,
            "outcome": "verified",
            "reason": "checks-passed",
            "claim_id": second.id,
            "rounds": 2,
            "escalations": 0,
            "failures": 1,
            "tokens": 101,
            "duration_ms": 0,
        }
    ]
    assert set(pick(found["labels"], "key value author evidence_id")) == {
        ("team", "db", "alice", None),
        ("priority", "sev3", "sorter", sorted_.id),
    }
    assert pick(found["claims"], "claim_id paths bytes confidence outcome reason accepted tokens") == [
        (first.id, "up.sql", 17, 1.0, "revise", "objection-upheld", False, 70),
        (second.id, "up.sql", 12, None, "verified", "checks-passed", True, 30),
    ]
    assert pick(found["evidence"], "round author tier kind required outcome score data_at")[:4] == [
        (0, "sorter", "static", "triage", False, "info", None, None),
        (1, "tests", "test", "check", True, "pass", 3.0, "1970-01-01T00:00:00.000Z"),
        (1, "lint", "static", "check", False, "fail", None, None),
        (2, "rows", "data", "volunteered", False, "info", None, None),
    ]
    assert pick(found["objections"], "text evidence_id quote citations_held standing reason") == [
        ("It deletes accounts.", rows.id, "rows before, 97 after", 1, "upheld", "cited"),
        ("All gone.", rows.id, "no rows are left", 0, "advisory", "quote-not-found"),
    ]
    assert pick(found["verdicts"], "claim_id outcome final") == [
        (first.id, "revise", False),
        (second.id, "verified", True),
    ]
    feedback = "Objection by reviewer: It deletes accounts.\nEvidence: rows before, 97 after"
    assert pick(found["drafts"], "earlier_feedback feedback") == [("", feedback), (feedback, "")]
    assert [row["files"][0]["text"] for row in found["drafts"]] == ["DELETE FROM users", "UPDATE users"]


def test_open_cases_have_rows_with_no_verdict(tabulate):
    story = Story(critics=("reviewer", "skeptic"))
    story.claim()
    story.objection(story.evidence("tests"))
    story.open(brought=True)
    story.claim(by="alice")
    story.evidence("tests", "fail")

    found = tabulate(story)

    assert pick(found["cases"], "outcome reason ended_at") == [("open", None, None)] * 2
    assert pick(found["claims"], "outcome reason") == [(None, None), ("revise", "check-failed")]
    assert pick(found["objections"], "verdict_id standing citations citations_held") == [(None, None, 1, 0)]
    assert pick(found["verdicts"], "failed_checks") == [("tests",)]


def test_a_sample_that_lost_and_a_polish_that_failed_are_passed_over(tabulate):
    story = Story(samples=2, critics=("reviewer",), polish_rounds=1)
    bad, good = story.claim(sample=1), story.claim(sample=2)
    story.evidence("tests", "fail", on=bad)
    story.evidence("tests", on=good)
    story.review(suggestions=("Name it better.",))
    objected, failed = story.claim(sample=1), story.claim(sample=2)
    story.evidence("tests", "fail", on=failed)
    story.objection(story.evidence("tests", on=objected))

    assert pick(tabulate(story)["drafts"], "round sample outcome reason accepted feedback") == [
        (1, 1, "passed-over", "check-failed", False, ""),
        (1, 2, "verified", "checks-passed", True, "Suggestion by reviewer: Name it better."),
        (2, 1, "passed-over", "objection-upheld", False, ""),
        (2, 2, "passed-over", "check-failed", False, ""),
    ]


def test_a_draft_is_verified_when_the_budget_ends_its_polish(tabulate):
    story = Story(rules=2, critics=("reviewer",), polish_rounds=1, max_tokens=10)
    story.claim()
    story.evidence("tests")
    story.review(suggestions=("Name it better.",))
    story.failure("writer", tokens=11)

    assert pick(tabulate(story)["claims"], "outcome accepted") == [("verified", True)]


def test_a_draft_keeps_its_verdict_when_the_next_round_has_no_claim(tabulate):
    story = Story()
    story.claim()
    story.evidence("tests", "fail", "1 failed")
    story.give_up("writer")
    story.decide(approve=True, reason="That test is wrong.")

    assert pick(tabulate(story)["drafts"], "outcome feedback accepted case_outcome decision_reason") == [
        ("revise", "Check tests failed:\n1 failed", True, "approved", "That test is wrong.")
    ]


def test_tools_rebuttals_and_steering(tabulate):
    story = Story(rules=2, tools=("rows",), critics=("reviewer",), review=("*.toml",))
    fact = story.answer(story.ask("rows", "How many?"))
    story.claim(content="same", assertions=(assertion(fact), assertion(text="A guess.")))
    review = story.objection(story.evidence("tests"))
    story.claim(content="same", rebuts=(rebuttal(review, fact),))
    story.evidence("tests", "flaky")
    story.steer("retry")
    story.evidence("tests", "flaky")
    story.steer("revise", reason="Use a fixed seed.")

    found = tabulate(story)

    assert pick(found["cases"], "rules outcome escalations") == [(2, "open", 2)]
    assert pick(found["evidence"], "kind asked_by request claim_id")[0] == (
        "tool",
        "writer",
        "How many?",
        None,
    )
    assert pick(found["claims"], "assertions assertions_held") == [(2, 1), (0, 0)]
    assert pick(found["objections"], "standing rebutted") == [("upheld", True)]
    assert pick(found["verdicts"], "reason decided_by decision_reason") == [
        ("objection-upheld", None, None),
        ("flaky", None, None),
        ("flaky", None, None),
        ("sent-back", "olga", "Use a fixed seed."),
    ]
    assert [each["standing"] for each in found["drafts"][0]["assertions"]] == ["holds", "falls"]
    assert found["drafts"][1]["feedback"] == "Sent back by olga: Use a fixed seed."


def test_a_drafts_file_is_whole_or_says_why_it_is_left_out(tabulate):
    story, files = Story(), [File("gone", "deleted"), link("link", "a0")]
    contents = {f"a{n}": str(n).encode() * 2**18 for n in range(5)}
    contents = {
        "text": "é\r\n".encode(),
        "latin": b"\xe9",
        "nul": b"a\0",
        "big": b"a" * (2**18 + 1),
    } | contents
    for path, content in (contents | {"lost": b"lost"}).items():
        ref = Blob.of(content).ref
        files.append(File(path, "file", ref.sha256, ref.size))
        story.blobs |= {} if path == "lost" else {ref.sha256: content}
    story.claim(files=tuple(files))

    [draft] = tabulate(story)["drafts"]

    assert {each["path"]: each["left_out"] or each["text"] for each in draft["files"]} == {
        "gone": "",
        "link": "a0",
        "text": "é\r\n",
        "latin": "binary",
        "nul": "binary",
        "big": "too-large",
        "a0": "0" * 2**18,
        "a1": "1" * 2**18,
        "a2": "2" * 2**18,
        "a3": "too-large",
        "a4": "too-large",
        "lost": "absent",
    }


def test_no_reported_figure_outgrows_its_column(tabulate):
    story = Story()
    story.claim(tokens=2**53)
    story.evidence("tests", tokens=2**53, as_of=2**53)

    found = tabulate(story)

    assert pick(found["cases"], "tokens") == [(2**53,)]
    assert pick(found["evidence"], "data_at") == [("9999-12-31T23:59:59.999Z",)]


def test_the_tables_agree_with_replay_on_recorded_ledgers(tmp_path):
    def logs():
        yield V1 / "export"
        yield from (export(tmp_path, each["blocks"], each["blobs"]) for each in LEDGERS[::5])

    total = Counter()
    for log in logs():
        wrote = tables(log, tmp_path / "out", eval_set=True)
        found, outcomes = read(tmp_path / "out"), wrote.replay.outcomes
        assert wrote.rows == {name: len(rows) for name, rows in found.items()}
        assert Counter(row["outcome"] for row in found["cases"]) == outcomes
        assert len(found["verdicts"]) == wrote.replay.verdicts
        accepted = {row["claim_id"] for row in found["cases"] if row["outcome"] in ("verified", "approved")}
        assert {row["claim_id"] for row in found["claims"] if row["accepted"]} == accepted - {None}
        verified = sum(row["outcome"] == "verified" for row in found["claims"])
        assert verified == outcomes.get("verified", 0)
        total.update(wrote.rows)
    assert total.pop("erasures") == 0
    assert min(total.values()) > 10


def test_a_fault_leaves_no_tables_and_keeps_the_earlier_ones(cli, log, folder):
    out = folder.path / "out"
    assert cli.json("tables", log, "--out", out, "--trust", V1_BOARD)["rows"]["cases"] == 9
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    damage_the_end(log)

    assert cli.json("tables", log, "--out", out, "--eval-set", status=1)["ok"] is False
    assert "Blocks were cut off" in cli("tables", log, "--out", "new", status=1).stderr
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before
    assert not (folder.path / "new").exists()


def test_the_log_of_another_board_is_refused(tmp_path):
    with pytest.raises(LedgerError, match=f"not of {V1_BOARD}"):
        tables(export_of(Story(), tmp_path / "log"), tmp_path / "out", trust=V1_BOARD)
    assert not (tmp_path / "out").exists()


def test_a_second_run_replaces_only_its_own_files(log, folder):
    out = folder.write("out/notes.txt", "mine").parent
    tables(log, out, eval_set=True)
    tables(log, out)

    assert sorted(path.stem for path in out.iterdir()) == [
        *("cases", "claims", "erasures", "evidence", "labels", "notes", "objections", "verdicts", "views")
    ]
    mine = folder.write("data/drafts.jsonl", "mine")
    with pytest.raises(UsageError, match=r"has a drafts\.jsonl that is not from an earlier run"):
        tables(log, mine.parent)
    with pytest.raises(UsageError, match="Can't write the tables to"):
        tables(log, mine)
    assert mine.read_text() == "mine"


READERS = [("log",), ("show", "430617232a67"), ("cases",), ("stats",)]


@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
def test_a_command_reads_an_export_as_it_reads_the_board(cli, log, tmp_path, command):
    board = shutil.copytree(V1, tmp_path / "v1")
    (board / "state").rename(board / ".blackboard")
    cli("-C", board, "export", "fresh")

    for flags in ((), ("--json",)):
        read = cli(*command, *flags, "--export", "fresh", "--trust", V1_BOARD)
        assert (read.stdout, read.stderr) == (cli("-C", board, *command, *flags).stdout, "")
    assert "not of 000" in cli(*command, "--export", log, "--trust", "0" * 64, status=1).stderr
    assert "is an export, not a board" in cli("-C", log, *command, status=2).stderr
    shutil.rmtree(log / "blobs")
    assert "The export lacks 9 blobs" in cli(*command, "--export", log).stderr
    damage_the_end(log)
    refused = cli(*command, "--export", log, status=1)
    assert (refused.stdout, "Blocks were cut off" in refused.stderr) == ("", True)


def test_an_export_gives_its_candidates_and_no_next_step(cli, log, folder):
    cli("show", "430617232a67", "--export", log, "--out", "out")
    assert (folder.path / "out/a.txt").read_text() == "good 2.1"
    assert "Next:" not in cli("show", "d6f65301d13a", "--export", log).stdout

    (log / "blobs" / Blob.of(b"good 2.1").ref.sha256).unlink()
    refused = cli("show", "430617232a67", "--export", log, "--out", "again", status=2)
    assert "The export lacks a.txt" in refused.stderr
    assert not (folder.path / "again").exists()


def test_flags_that_do_not_go_with_an_export_are_refused(cli, log):
    assert "drop --follow" in cli("log", "--export", log, "--follow", status=2).stderr
    assert "--trust goes with --export" in cli("cases", "--trust", V1_BOARD, status=2).stderr
    assert "Give one of" in cli("stats", log, "--export", log, status=2).stderr
    assert "is not an export" in cli("cases", "--export", ".", status=2).stderr
