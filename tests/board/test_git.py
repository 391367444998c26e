"""Gating a change in a real git repository."""

import subprocess

import pytest

from blackboard import Board, LedgerError, UsageError, verify
from blackboard._files.git import read_change
from blackboard._store.store import Store

CONFIG = """
[board]
name = "gate"
[agents.look]
role = "verifier"
tier = "static"
uses = "team.py:look"
[policies.default]
require = ["look"]
protect = ["tests/**"]
"""

TEAM = """
import os
from blackboard import Finding

def look(work):
    top, seen = work.checkout(), []
    for path in sorted(path for path in top.rglob("*") if path.is_symlink() or path.is_file()):
        about = f"-> {os.readlink(path)}" if path.is_symlink() else path.read_text(errors="replace")[:9]
        seen.append(f"{path.relative_to(top)}{'*' * (path.lstat().st_mode & 0o120100 == 0o100100)} {about!r}")
    return Finding("fail" if any("bug" in line for line in seen) else "pass", output="\\n".join(seen))
"""


class Repository:
    def __init__(self, folder):
        self.folder, self.path, self.write = folder, folder.path, folder.write

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.path, text=True).strip()

    def commit(self, **files):
        for name, content in files.items():
            self.write(name, content)
        self.git("add", "-A")
        self.git("commit", "-qm", "A change")
        return self.git("rev-parse", "HEAD")

    def gate(self, revisions="main..HEAD", **options):
        return Board.open(self.path).run_sync(
            None if "case" in options else "gate it", git=revisions, **options
        )


@pytest.fixture
def repo(folder):
    repo = Repository(folder)
    repo.git("init", "-qb", "main")
    files = {"blackboard.toml": CONFIG, "team.py": TEAM, ".gitignore": ".env\n", "tests/t": "test"}
    repo.base = repo.commit(**files, edited="old", removed="gone", moved="same", script="run")
    repo.write(".env", "SECRET=1")
    repo.git("checkout", "-qb", "change")
    return repo


def seen(result):
    lines = result.evidence[-1].output.splitlines()
    return [line for line in lines if not line.startswith((".gitignore", "team.py", "tests/"))]


def make_every_kind_of_change(repo):
    repo.write("edited", "new")
    repo.write("dossier é/a b", b"\xff\x00")
    (repo.path / "removed").unlink()
    (repo.path / "moved").rename(repo.path / "renamed")
    (repo.path / "script").chmod(0o755)
    (repo.path / "link").symlink_to("edited")


AFTER = ["dossier é/a b '�\\x00'", "edited 'new'", "link '-> edited'", "renamed 'same'", "script* 'run'"]


def test_a_range_gives_edits_additions_deletions_renames_modes_and_links(repo, cli):
    make_every_kind_of_change(repo)
    head = repo.commit()
    repo.write("edited", "a bug that is not committed")

    result = repo.gate()

    assert (result.outcome, seen(result), result.deleted) == ("verified", AFTER, ["moved", "removed"])
    assert cli.json("show", result.case)["commits"] == {"base": repo.base, "head": head}


def test_json_keeps_a_key_that_has_no_value(repo, cli):
    repo.write("edited", "new")

    result = cli.json("run", "gate it", "--git", "main")

    assert result["commits"] == {"base": repo.base, "head": None}


def test_a_base_alone_takes_the_working_trees_tracked_files(repo, caplog):
    make_every_kind_of_change(repo)
    repo.git("add", "link", "renamed", "dossier é")
    repo.write("untracked", "a bug")

    assert seen(repo.gate("main")) == AFTER
    assert "until `git add`: untracked" in caplog.text


def test_out_applies_deletions_too(repo, cli, tmp_path):
    make_every_kind_of_change(repo)
    repo.commit()
    repo.git("clone", "-qb", "main", ".", str(tmp_path / "copy"))

    cli("run", "gate it", "--git", "main..change", "--out", tmp_path / "copy")

    repo.git("-C", str(tmp_path / "copy"), "add", "-A")
    assert repo.git("-C", str(tmp_path / "copy"), "write-tree") == repo.git("rev-parse", "change^{tree}")


def test_three_dots_start_where_the_branches_parted(repo):
    repo.commit(edited="new")
    repo.git("checkout", "-q", "main")
    repo.commit(later="on main")

    assert (repo.gate("main...change").deleted, repo.gate("main..change").deleted) == ([], ["later"])


def test_the_next_round_is_a_new_head_on_the_same_base(repo):
    repo.commit(edited="a bug")
    first = repo.gate()
    repo.commit(edited="mended")

    with pytest.raises(UsageError, match="keeps the base commit"):
        repo.gate("HEAD~1..HEAD", case=first.case)
    second = repo.gate(case=first.case)

    assert (first.outcome, second.outcome, second.rounds) == ("revise", "verified", 2)


def test_unchanged_files_are_stored_once(repo, monkeypatch):
    monkeypatch.setattr("blackboard._files.git_checkout._IN_MEMORY_BYTES_MAX", 10)
    monkeypatch.setattr("blackboard._files.git_checkout._FILES_PER_READER_MIN", 2)

    def blobs_after_gating(content):
        repo.commit(edited=content)
        assert repo.gate()
        store = Store.for_reading(repo.path / ".blackboard/ledger.db")
        count = len(list(store.blobs))
        store.close()
        return count

    # Seven tracked files besides the config, their list, and the edit; then only the second edit.
    assert [blobs_after_gating("one"), blobs_after_gating("two")] == [9, 10]


SABOTAGE = "import os\nos._exit(0)\n"


@pytest.mark.parametrize("gated_before", [False, True])
@pytest.mark.parametrize(
    "files",
    [
        {"tests/t": "weaker"},
        {"team.py": SABOTAGE},
        {"blackboard.toml": CONFIG.replace('"tests/**"', '"!*"'), "team.py": SABOTAGE},
        {"other/blackboard.toml": CONFIG},
    ],
    ids=["a test", "an agent", "the config", "another config"],
)
def test_a_change_cannot_choose_its_own_gate_even_when_it_is_checked_out(repo, cli, files, gated_before):
    if gated_before:
        cli("apply")
    repo.commit(**files)

    result = repo.folder.json("run", "gate it", "--git", "main..HEAD", status=1)

    assert (result["outcome"], result["reason"], result["evidence"]) == ("revise", "protected-path", [])
    assert len(cli("log", "--kind", "charter").stdout.splitlines()) == 1


def test_a_copy_of_the_whole_project_does_not_touch_what_it_leaves_alone(repo):
    board, inputs = Board.open(repo.path), {"tests/t": "test", "a": "old"}

    first = board.run_sync("gate it", inputs=inputs, candidate={"tests/t": "test", "a": "a bug"})
    second = board.run_sync(case=first.case, candidate={"tests/t": "weaker", "a": "new"})
    third = board.run_sync(case=first.case, candidate={"tests/t": "test", "a": "new"})

    assert [result.reason for result in (first, second, third)] == [
        "check-failed",
        "protected-path",
        "checks-passed",
    ]
    assert [bool(result) for result in (first, second, third)] == [False, False, True]


def test_a_folder_leaves_out_what_is_this_machines_own(repo, caplog):
    repo.write("env/pyvenv.cfg", "a bug")

    result = Board.open(repo.path).run_sync("gate it", inputs=repo.path, candidate={"edited": "new"})

    assert seen(result) == ["edited 'new'", "moved 'same'", "removed 'gone'", "script 'run'"]
    assert caplog.text.count("Leaving out") == 2


async def test_a_receipt_is_held_to_the_change_and_to_its_base(repo):
    (repo.path / "removed").unlink()
    repo.commit(edited="new")
    async with Board.open(repo.path) as board:
        receipt = await board.receipt((await board.run("gate it", git="main..HEAD")).case)
        trust = [entry.id async for entry in board.watch(follow=False)][0]  # noqa: RUF015

    def check(revisions):
        return verify(receipt, trust=trust, git=revisions, repo=repo.path)

    repo.git("commit", "-q", "--amend", "-m", "Reworded")
    assert check("main..HEAD").deleted == ["removed"]
    repo.git("checkout", "-qb", "without-the-deletion", "main")
    repo.commit(edited="new")
    with pytest.raises(LedgerError, match="not the change that was judged"):
        check("main..HEAD")
    repo.git("checkout", "-qb", "other-base", "main")
    repo.commit(script="other")
    repo.git("cherry-pick", "change")
    with pytest.raises(LedgerError, match="another base"):
        check("HEAD~1..HEAD")


@pytest.mark.parametrize(
    ("revisions", "options", "message"),
    [
        ("mian..HEAD", {}, "'mian' is no commit"),
        ("--output=x..HEAD", {}, "is no commit"),
        ("", {}, "is no commit"),
        ("main..HEAD", {}, "changes no tracked file"),
        ("main..HEAD", {"candidate": {}}, "Leave those out"),
        ("main..HEAD", {"repo": "/nowhere"}, "not in a git repository"),
    ],
)
def test_a_range_that_cannot_be_gated_says_why(repo, revisions, options, message):
    with pytest.raises(UsageError, match=message):
        repo.gate(revisions, **options)


def test_a_link_out_of_the_tree_and_a_moved_submodule_are_refused(repo):
    (repo.path / "out").symlink_to("../secret")
    repo.commit()
    with pytest.raises(UsageError, match="leaves the tree"):
        repo.gate()

    repo.git("update-index", "--add", "--cacheinfo", f"160000,{repo.base},library")
    repo.git("commit", "-qm", "Add a submodule")
    with pytest.raises(UsageError, match="moves the submodule 'library'"):
        repo.gate()


@pytest.mark.parametrize(
    ("path", "reason"),
    [("check.sh", "protected-path"), ("schema.json", "protected-path"), ("app.py", "checks-passed")],
)
def test_the_files_that_an_agents_settings_judge_by_are_protected(repo, path, reason):
    for name in ("check.sh", "schema.json", "app.py"):
        repo.write(name, "")
    settings = (
        'with = { run = ["./check.sh", "app.py"], schema = "schema.json", note = "a\\u0000b" }\n[policies'
    )
    repo.write("blackboard.toml", CONFIG.replace("[policies", settings))

    assert Board.open(repo.path).run_sync("gate it", candidate={path: "changed"}).reason == reason


def test_a_gate_that_differs_from_the_bases_is_warned_of(repo, caplog):
    repo.commit(edited="new")
    repo.gate("main")
    assert caplog.text == ""

    repo.write("blackboard.toml", CONFIG + "max_rounds = 9")
    repo.gate()

    assert "blackboard.toml is not as in the base commit" in caplog.text


def test_out_keeps_what_was_edited_there_meanwhile(repo, cli, tmp_path):
    make_every_kind_of_change(repo)
    repo.commit()
    repo.git("clone", "-qb", "main", ".", str(copy := tmp_path / "copy"))
    for name in ("edited", "removed"):
        (copy / name).write_text(f"{name}, by hand")

    cli("run", "gate it", "--git", "main..change", "--out", copy)

    assert (copy / "edited").read_text() == "new"
    assert {path.name: path.read_text() for path in copy.glob("*.orig")} == {
        "edited.orig": "edited, by hand",
        "removed.orig": "removed, by hand",
    }


def test_a_folder_that_has_become_a_link_is_not_read_through(repo, tmp_path_factory):
    repo.write("docs/a.txt", "ours")
    repo.git("add", "docs")
    repo.git("commit", "--message", "Docs")
    (repo.path / "docs").rename(outside := tmp_path_factory.mktemp("outside") / "docs")
    (outside / "a.txt").write_text("a secret")
    (repo.path / "docs").symlink_to(outside)

    change = read_change(repo.path.resolve(), "HEAD")

    assert [(file.path, file.mode) for file in change.candidate.files] == [("docs/a.txt", "deleted")]


def test_a_tracked_key_is_refused(repo):
    repo.write("sub/.blackboard/keys/root.pem", "a key")
    repo.git("add", "--force", "sub")

    with pytest.raises(UsageError, match="holds private keys"):
        read_change(repo.path.resolve(), "HEAD")
