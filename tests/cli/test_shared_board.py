"""Rules 2 on the command line: words with citations, steering, and how a case is shown."""

import re

import pytest

from .boards import GOOD, replayed, set_up

CONFIG = """
board = { name = "shared", rules = 2 }
agents.build = { role = "verifier", tier = "test", uses = "team.py:build", retries = 0 }
agents.e2e = { role = "verifier", tier = "test", uses = "team.py:e2e", needs = ["build"] }
agents.sql = { role = "verifier", tier = "data", uses = "team.py:e2e", when.paths = ["*.sql"] }
agents.docs = { role = "verifier", tier = "data", uses = "team.py:docs" }
agents.writer = { role = "generator", uses = "team.py:write" }
agents.reviewer = { role = "critic", uses = "team.py:review" }
policies.default = { require = ["e2e", "sql"], critics = ["reviewer"], review = ["*.toml"] }
policies.cited = { triage = ["docs"], require = ["build"], require_citations = true }
policies.written = { generator = "writer", tools = ["docs"], require = ["build"], samples = 2 }
"""
TEAM = """
from blackboard import Assertion, Citation, Critique, Draft, Finding, Objection

def build(work):
    if (work.folder / "down").exists():
        raise OSError("the runner is down")
    if work.goal == "ask" and work.round == 1:
        return Finding("pass", "Is the old table still read?", needs_human=True)
    return Finding("pass", "first 44 million, then 41 million (restated)", attachments={"app.whl": "zip"})

def e2e(work):
    return Finding("pass", "3 passed")

def docs(work):
    return Finding("info", "revenue: 41 million euros")

def write(work):
    found = work.ask_sync("docs", "revenue")
    return Draft(assertions=[Assertion("It was 41.", [Citation(found.id, "41 million euros")])])

def review(work):
    if work.goal == "insist" or (work.goal == "object" and not work.rebuttals):
        return Critique([Objection("It was 44.", True, [Citation(work.evidence["build"].id, "44 million")])])
    return Critique()
"""
A = ("--candidate", "a.txt")


@pytest.fixture
def board(folder):
    for name, text in {"blackboard.toml": CONFIG, "team.py": TEAM, "a.txt": "a"}.items():
        folder.write(name, text)
    return folder


def without_ids(text):
    return re.sub(r"\b[0-9a-f]{12}\b", "ID", text)


def objected(cli, goal):
    """The command that the report offers, and the evidence to put in it."""
    report = cli("run", goal, *A, status=1).stdout
    offered = re.search(r"  or: blackboard (run --case \w+ --rebut \w+) TEXT --cite EVIDENCE QUOTE", report)
    return offered[1].split(), re.search(r"pass      build  (\w+)", report)[1]


def test_a_rebuttal_is_typed_from_the_report_and_may_be_repeated(cli, board):
    command, evidence = objected(cli, "object")

    for _ in range(2):
        result = cli.json(*command, "Restated.", "--cite", evidence, "41 million (restated)")
        assert (result["outcome"], result["rounds"]) == ("verified", 2)
    assert [(each["text"], each["reason"]) for each in result["rebuttals"]] == [("Restated.", "cited")]
    assert result["objections"][0]["id"].startswith(command[-1])
    assert [(each["verifier"], each["status"]) for each in result["checks"]] == [
        ("e2e", "pass"),
        ("sql", "skipped"),
    ]
    assert [each["name"] for each in result["evidence"][0]["attachments"]] == ["app.whl"]
    log = cli("log").stdout
    assert f"1 objection  [{command[-1]}]" in log
    assert "verified (checks-passed)  [sql skipped, rebuttals that hold: 1 of 1]" in log


def test_a_slip_in_a_rebuttal_costs_no_round(cli, board):
    command, evidence = objected(cli, "object")

    for arguments, problem in [
        ((*command, "No."), "(no-citation)"),
        ((*command, "No.", "--cite", evidence, "40 million (restated)"), "(quote-not-found)"),
        ((*command, "No.", "--cite", "zzzz", "41 million"), "names no one piece of evidence"),
        ((*command[:-1], evidence, "No.", "--cite", evidence, "41 million"), "no one upheld objection"),
        ((*command[:3], "--statement", "It is right."), "Bring the candidate with them"),
        (("run", "new", "--cite", evidence, "41 million", "--assert", "So."), "Put --cite after"),
        (("run", "new", "--assert", "So.", "--cite", evidence, "41 million"), "no evidence to cite yet"),
    ]:
        assert problem in cli(*arguments, status=2).stderr
    assert [(row["outcome"], row["rounds"]) for row in cli.json("cases")] == [("revise", 1)]


def test_the_brief_of_a_dispute_has_both_sides(cli, board):
    command, evidence = objected(cli, "insist")

    report = cli(*command, "Restated.", "--cite", evidence, "41 million (restated)", status=3).stdout

    assert without_ids(report).split("\n\n")[-1].splitlines()[3:] == [
        "  cause     objection by reviewer, round 2: upheld  ID",
        "            | It was 44.",
        '            cites ID (cited): "44 million"',
        "  cause     rebuttal by submitter, round 2: holds  ID",
        "            | Restated.",
        '            cites ID (cited): "41 million (restated)"',
        "  approval  accepts claim ID by submitter, round 2: e2e pass, sql skipped; 1 upheld",
        "Next: blackboard decide ID --approve --reason TEXT  # or --decline, or --revise",
    ]
    assert (
        "Cause: rebuttal by ` submitter `, round 2: **holds**" in cli("show", command[2], "--markdown").stdout
    )


def test_each_cite_backs_the_assertion_before_it(cli, board):
    first = cli.json("run", "Revenue?", "--policy", "cited", "--statement", "41", status=1)
    again, evidence = ("run", "--case", first["case"]), first["evidence"][0]["id"][:6]
    assert "--statement TEXT --assert TEXT --cite EVIDENCE QUOTE" in cli("show", first["case"]).stdout

    second = cli.json(*again, "--assert", "A", "--assert", "B", "--cite", evidence, "41 million", status=1)

    assert [(each["text"], each["reason"]) for each in second["assertions"]] == [
        ("A", "no-citation"),
        ("B", "cited"),
    ]
    report = cli(*again, "--assert", "B", "--cite", evidence, "41 million").stdout
    assert "  falls     assertion (no-citation): it cites no evidence\n            | A\n" in report


def test_a_generators_tool_calls_are_shown_once_and_before_its_claims(cli, board):
    result = cli.json("run", "Revenue?", "--policy", "written")
    report, markdown = (cli("show", result["case"], *flag).stdout for flag in ((), ["--markdown"]))

    assert {(each["agent"], each["tool"]) for each in result["tool_calls"]} == {("writer", "docs")}
    assert result["requests"] == []
    assert (
        report.count("tool call writer asks docs")
        == markdown.count("**tool call**")
        == len(result["tool_calls"])
    )
    assert report.rindex("tool call") < report.index("  claim ")


def test_a_retried_round_shows_each_try(cli, board):
    down = board.write("down", "")
    case = cli.json("run", "Ship", *A, status=3)["case"]
    again = cli("retry", case, status=3)
    assert f"Next: blackboard retry {case[:12]}  # once the cause is mended\n" in again.stdout
    assert "failed" not in again.stderr  # the report has it
    down.unlink()

    report = cli("retry", case[:8]).stdout

    outage = [
        "  failure   build could not do its work",
        "  blocked   e2e: it needs build",
        "  skipped   sql: its `when` does not match",
        "  verdict   escalated (unavailable): build",
        "  retry     operator had it asked again",
    ]
    assert [line for line in without_ids(report).split("\n\n")[1].splitlines() if "| " not in line] == [
        "round 1",
        "  claim     submitter: a.txt  ID",
        *outage,
        *outage,
        "  claim     ID, again",
        "  pass      build  ID",
        "            attached: app.whl",
        "  pass      e2e  ID",
        "  review    reviewer has no objection",
        "  skipped   sql: its `when` does not match",
        "  verdict   verified (checks-passed)",
    ]
    shown = cli.json("show", case)
    assert [each["reason"] for each in shown["verdicts"]] == ["unavailable", "unavailable", "checks-passed"]
    assert ([each["action"] for each in shown["steering"]], shown["handoff"]) == (["retry", "retry"], None)
    assert replayed(cli) == {"verified": 1}


def test_retrying_by_reason_says_which_cases_it_left(cli, board):
    set_up(board, "raise OSError('down')")
    old = cli.json("run", *GOOD, status=3)["case"]
    for name, text in {"blackboard.toml": CONFIG, "team.py": TEAM, "down": ""}.items():
        board.write(name, text)
    new = [cli.json("run", "Ship", *A, status=3)["case"] for _ in range(2)]
    (board.path / "down").unlink()
    cli("run", "ask", *A, status=3)

    assert cli("retry", new[0], "--detach").stdout == f"{new[0]}\n"
    assert cli.json("show", new[0])["handoff"] is None
    done = cli.json("retry", "--reason", "unavailable", status=3)

    assert done["retried"] == [{"case": new[1], "outcome": "verified", "reason": "checks-passed"}]
    assert [(each["case"], "needs rules 2" in each["why"]) for each in done["left"]] == [(old, True)]
    assert "Asking again in 0 cases." in cli("retry", "--reason", "flaky").stderr
    assert "one of: unavailable, flaky" in cli("retry", "--reason", "asked", status=2).stderr


def test_a_case_that_is_sent_back_is_escalated_again_with_a_new_brief(cli, board):
    first = cli.json("run", "ask", *A, status=3)
    case, paths = first["case"], [f"{number}.toml" for number in range(6)]
    assert [p["text"] for p in first["handoff"]["points"] if p["cause"]] == ["Is the old table still read?"]

    back = cli("decide", case, "--revise", "--reason", "Keep the table.", status=1).stdout
    assert "  revise    operator sent it back\n            | Keep the table.\n" in back
    assert back.endswith(f"Next: blackboard run --case {case[:12]} --candidate PATH\n")
    assert cli.json("show", case)["handoff"] is None
    for path in paths:
        board.write(f"next/{path}", "")
    handoff = cli.json("run", "--case", case, "--candidate", "next", status=3)["handoff"]

    assert (handoff["reason"], handoff["review"]) == ("review-path", paths)
    assert handoff["answers"] == ["approve", "decline", "revise"]
    assert (
        "submitter cancelled it:\n  | Too late.\ndeclined (cancelled)"
        in cli("cancel", case, "--reason", "Too late.", status=1).stdout
    )
    assert "operator: sent it back: Keep the table." in cli("log").stdout
