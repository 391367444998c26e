"""What users stored with the second release opens, whole, for ever."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from blackboard import Board, Citation, Finding, LedgerError, Rebuttal, replay, verify
from tests.cli.conftest import cli  # noqa: F401 (a fixture)
from tests.witnesses.servers import Scripted

from .test_rules import KINDS, REASONS_2, RULINGS_2, reached

V2 = Path(__file__).with_name("v2")
BOARD = "9194354f1c71348ce4140ac227889e5ef386c66c9aa0441c815e525e86214701"
ERASED = "6dd9dc78dc77d7bfb19f9337f7ba62271f828eedae1ff221dc4e9d03742f03d0"
WITNESS = (V2 / "witness.key").read_text().strip()
EXHAUSTED = {"repeated": 2, "max-rounds": 3, "budget": 1, "no-progress": 2}
AT_ONCE = (
    "review-path",
    "low-confidence",
    "asked",
    "flaky",
    "stale",
    "inconclusive",
    "uncited",
    "unavailable",
)
CASES = {
    "on rules 1": ("unchecked", "no-checks", 1),
    "on rules 1, waits for a person": ("escalated", "label", 1),
    **dict.fromkeys(
        ("skipped", "answered late", "unavailable, then retried"), ("verified", "checks-passed", 1)
    ),
    **dict.fromkeys(
        ("two rounds", "stages", "polish", "protected-path", "uncited-assertion", "rebutted"),
        ("verified", "checks-passed", 2),
    ),
    **{reason: ("rejected", reason, rounds) for reason, rounds in EXHAUSTED.items()},
    **{f"{reason}, to a person": ("escalated", reason, rounds) for reason, rounds in EXHAUSTED.items()},
    **{reason: ("escalated", reason, 1) for reason in (*AT_ONCE, "deadline")},
    "no-checks": ("unchecked", "no-checks", 1),
    "disputed": ("escalated", "disputed", 2),
    "revoked-signer": ("escalated", "revoked-signer", 2),
    "every ruling": ("escalated", "flaky", 2),
    "sent-back": ("escalated", "label", 2),
    "approved": ("approved", "decision", 1),
    "declined": ("declined", "decision", 1),
    "cancelled": ("declined", "cancelled", 1),
    "rebutted by its submitter": ("revise", "objection-upheld", 1),
    "waits for the lab": (None, None, 1),
    "waits for its generator": (None, None, 0),
}


@pytest.fixture
def board(folder):
    for name in ("blackboard.toml", "team.py"):
        shutil.copy(V2 / name, folder.path)
    shutil.copytree(V2 / "state", folder.path / ".blackboard")
    return folder.path


def test_the_export_replays_with_its_gaps_and_its_cosignature():
    found = replay(V2 / "export", trust=BOARD, checkpoint=V2 / "checkpoint-before", witnesses=[WITNESS])

    assert found.outcomes == {
        "verified": 9,
        "unchecked": 2,
        "rejected": 4,
        "approved": 1,
        "declined": 2,
        "escalated": 18,
        "open": 3,
        "erased": 1,
    }
    assert (found.erased, found.absent, found.extends) == ([ERASED], 0, 282)
    assert (found.witnesses, found.witnessed) == (["witness.example/audit"], found.size)


@pytest.mark.parametrize("goal", [goal for goal, (outcome, _, _) in CASES.items() if outcome])
def test_each_receipt_gives_its_verdict(goal):
    receipt = V2 / "receipts" / f"{goal.replace(',', '').replace(' ', '-')}.json"
    outcome, reason, _ = CASES[goal]

    if outcome in ("verified", "approved"):
        proof = verify(receipt, trust=BOARD, witnesses=[WITNESS])
        assert (proof.goal, proof.outcome, proof.reason) == (goal, outcome, reason)
    else:
        with pytest.raises(LedgerError, match=rf"is genuine, but its verdict is {outcome} \({reason}\)"):
            verify(receipt, trust=BOARD, witnesses=[WITNESS])


def test_the_receipts_reach_every_reason_and_ruling():
    receipts = (json.loads(path.read_text()) for path in (V2 / "receipts").iterdir())

    assert reached(record for receipt in receipts for record in receipt["records"]) == (REASONS_2, RULINGS_2)


def test_the_archive_of_the_erased_case_verifies():
    inputs, candidate = {"in.txt": "a made-up secret"}, {"a.txt": "good 1.1"}

    proof = verify(V2 / f"archive/{ERASED}.json", trust=BOARD, inputs=inputs, candidate=candidate)

    assert (proof.goal, proof.outcome) == ("erased: a made-up secret", "verified")


def test_the_ledger_shows_every_case_and_exports_the_same_bytes(board, folder, cli):  # noqa: F811
    shown = [
        cli.json("show", row["case"]) for row in cli.json("cases", "--limit", 100) if row["case"] != ERASED
    ]
    with closing(Scripted("is never asked")) as server:
        folder.append("blackboard.toml", f'[witnesses.audit]\nurl = "{server.url}"\nkey = "{WITNESS}"\n')
        cli("export", "again")

    assert {case["goal"]: (case["outcome"], case["reason"], case["rounds"]) for case in shown} == CASES
    assert {json.loads(line)["kind"] for line in cli("log", "--json").stdout.splitlines()} == {
        *KINDS,
        "erasure",
    }
    for path in (path for path in (V2 / "export").rglob("*") if path.is_file()):
        assert (board / "again" / path.relative_to(V2 / "export")).read_bytes() == path.read_bytes()


async def test_its_keys_carry_its_open_cases_on(board):
    async with Board.open(board) as opened:
        case = {row.goal: row.case for row in await opened.cases(limit=100)}
        [waiting] = (await opened.get(case["waits for the lab"])).waiting
        await opened.answer(case["waits for the lab"], "lab", Finding("pass"), claim=waiting.claim)
        objected = (await opened.get(case["rebutted by its submitter"])).result
        proof = [Citation(objected.evidence[0].id, "the file says good")]
        large = {"large.txt": "more than one chunk " * 30_000, "small.txt": "small"}
        results = [
            await opened.run(case=case["waits for the lab"]),
            await opened.run(case=case["waits for its generator"]),
            await opened.run(case=objected.case, rebuts=[Rebuttal(objected.objections[0].id, "No.", proof)]),
            await opened.retry(case["unavailable"]),
            await opened.run("two rounds", inputs=large, labels={"team": "db"}, key="a key"),
            await opened.decide(case["on rules 1, waits for a person"], approve=True, reason="Read it."),
        ]
        await opened.erase(case["stages"], reason="Retention.")
        await opened.export(shutil.copytree(V2 / "export", board / "longer"))

    assert [result.outcome for result in results] == [*["verified"] * 5, "approved"]
    assert results[4].case == case["two rounds"]
    assert replay(board / "longer", trust=BOARD, checkpoint=V2 / "export/checkpoint").outcomes["erased"] == 2


def test_its_notifier_tells_of_no_escalation_twice(board, cli):  # noqa: F811
    for name in ("pager", "new"):
        cli("notify", "--once", "--name", name, "--", "touch", f"told {name}")

    assert [path.name for path in board.glob("told*")] == ["told new"]
