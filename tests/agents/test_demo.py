import shutil
import sys

import pytest

from blackboard import Board
from tests.support.folder import ROOT


@pytest.fixture
def example(folder):
    shutil.copytree(ROOT / "examples", folder.path / "examples", ignore=shutil.ignore_patterns(".*"))
    return folder.path / "examples/unique_emails"


async def test_the_three_rounds(example):
    result = await Board.open(example).run("Make e-mail addresses unique")

    ran = "up.sql ran, and a second spelling of an address is now refused"
    assert sorted((e.round, e.verifier, e.outcome, e.output) for e in result.evidence) == [
        (1, "dry-run", "fail", "IntegrityError: UNIQUE constraint failed: index 'users_email_lower'"),
        (1, "rows", "info", "no count: the migration did not run"),
        (2, "dry-run", "pass", ran),
        (2, "rows", "info", "users: 100 rows before, 97 after"),
        (3, "dry-run", "pass", ran),
        (3, "rows", "info", "users: 100 rows before, 100 after"),
    ]
    assert [(o.round, o.text, o.blocking, o.standing, o.reason) for o in result.objections] == [
        (2, "It deletes 3 accounts.", True, "upheld", "cited"),
        (3, "This might be slow on a large table.", True, "advisory", "no-citation"),
    ]
    assert (result.outcome, result.rounds) == ("verified", 3)


def test_the_demo_clears_an_earlier_run_and_leaves_the_example_as_it_was(folder, example):
    before = sorted(example.rglob("*"))
    earlier = folder.write(".demo/export/earlier", "")

    demo = folder.start(example / "demo.py", program=[sys.executable])

    assert demo.wait() == 0
    for said in ("drafts are prepared", "3 verdicts derived again", "Cases: 1 verified", "To gate your own"):
        assert said in demo.stdout
    assert (earlier.parent.exists(), earlier.exists()) == (True, False)
    assert sorted(example.rglob("*")) == before
