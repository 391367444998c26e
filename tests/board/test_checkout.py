"""What is checked is what git would check out. Where it can, a test holds the gate to a real checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from blackboard import Agent, Board, Finding, LedgerError, Policy, UsageError, verify
from blackboard._files.git import read_change, repository_for
from blackboard._records.files import overlay
from tests.support.docs import VENV_PATH
from tests.support.folder import ROOT
from tests.support.forked import forked_program

from .test_git import Repository


@pytest.fixture(autouse=True)
def _plain_git(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{ROOT / '.tools/bin'}")


@pytest.fixture
def make_repo(make_folder):
    def make(name, **files):
        repo = Repository(make_folder(name))
        repo.git("init", "-qb", "main")
        repo.commit(**files)
        return repo

    return make


@pytest.fixture
def repo(make_repo):
    return make_repo("repo", **{"a.txt": "a\n", "lib/b.txt": "b\n"})


def checked(repo, revisions="HEAD~1..HEAD", **options):
    change = read_change(repo.path.resolve(), revisions, **options)
    blobs = {blob.ref: blob for blob in (*change.inputs.blobs, *change.candidate.blobs)}
    found = {}
    for file in overlay(change.inputs.files, change.candidate.files):
        with blobs[file.blob].open() as content:
            found[file.path] = content.read()
    return found


def changed(repo, revisions="HEAD", **options):
    files = read_change(repo.path.resolve(), revisions, **options).candidate.files
    return {file.path: file.mode for file in files}


def checkout(repo, commit="HEAD"):
    repo.git(
        "worktree", "add", "-q", "--detach", str(top := repo.path.with_name(f"checkout-{commit}")), commit
    )
    paths = (path for path in top.rglob("*") if path.is_file() and path.name != ".git")
    return {path.relative_to(top).as_posix(): path.read_bytes() for path in paths}


def passing_board(path=None):
    agent = Agent("ok", lambda work: Finding("pass", output="fine"), role="verifier", tier="static")
    return Board([agent], Policy(require=["ok"]), path=path)


def use_lfs(repo):
    repo.git("lfs", "install", "--local")
    repo.commit(**{".gitattributes": "*.csv filter=lfs -text\n", "rows.csv": "4\n5\n"})


CONVERSIONS = {
    "eol": ("*.txt eol=crlf", {}, b"a\r\n"),
    "core.eol": ("*.txt text", {"core.eol": "crlf"}, b"a\r\n"),
    "autocrlf": ("lib/* -text", {"core.autocrlf": "true"}, b"a\r\n"),
    "encoding": ("a.txt working-tree-encoding=UTF-16LE", {}, b"a\0\n\0"),
    "filter": ("*.txt filter=up", {"filter.up.smudge": "tr a-z A-Z; echo %f"}, b"A\na.txt\n"),
    "a filter that is not set up": ("*.txt filter=up", {}, b"a\n"),
    "macro": ("[attr]dos eol=crlf\n*.txt dos", {}, b"a\r\n"),
}


@pytest.mark.parametrize(("attributes", "config", "expected"), CONVERSIONS.values(), ids=CONVERSIONS)
def test_files_are_converted_by_their_own_commits_attributes(repo, attributes, config, expected):
    repo.write(".gitattributes", f"{attributes}\nid ident\n")
    repo.write("id", "$Id$\n")
    repo.git("add", ".gitattributes", "id")
    repo.git("commit", "-qm", "Attributes")
    repo.git("checkout", "-qf", "--detach", "main~1")
    repo.write(".gitattributes", "* -text -filter -ident")
    for name, value in config.items():
        repo.git("config", name, value)

    found = checked(repo, "main~1..main")

    assert (found["a.txt"], found["id"][:5]) == (expected, b"$Id: ")
    assert found == checkout(repo, "main")
    assert checked(repo, "main..main~1") == checkout(repo, "main~1")


def test_a_new_file_is_converted_by_the_attributes_of_its_folders(repo):
    repo.commit(**{".gitattributes": "*.txt eol=crlf", "lib/.gitattributes": "c.* eol=lf"})
    repo.commit(**{"lib/c.txt": "c\n", "lib/d.txt": "d\n"})

    assert changed(repo, "HEAD~1..HEAD") == {"lib/c.txt": "file", "lib/d.txt": "file"}
    assert [checked(repo)[name] for name in ("lib/c.txt", "lib/d.txt")] == [b"c\n", b"d\r\n"]


def test_a_filter_runs_at_the_top_and_one_that_fails_gives_no_pass(repo):
    repo.commit(**{".gitattributes": "a.txt filter=f", "smudge.sh": "tr a z"})
    repo.git("config", "filter.f.smudge", "sh smudge.sh")
    assert checked(repo)["a.txt"] == b"z\n"

    repo.git("config", "filter.f.smudge", "false")
    with pytest.raises(UsageError, match="can't check the files out"):
        checked(repo)


def test_lfs_gives_contents_in_commits_and_in_the_working_tree(repo):
    use_lfs(repo)
    repo.commit(**{"a.txt": "new"})
    assert (checked(repo)["rows.csv"], changed(repo, "HEAD~1")) == (b"4\n5\n", {"a.txt": "file"})

    repo.write("rows.csv", "6\n")
    assert checked(repo, "HEAD")["rows.csv"] == b"6\n"


@pytest.mark.parametrize("fault", ["not fetched", "not installed"])
def test_an_lfs_pointer_gives_no_pass(repo, fault):
    use_lfs(repo)
    shutil.rmtree(repo.path / ".git/lfs/objects")
    (repo.path / "rows.csv").unlink()
    if fault == "not installed":
        repo.git("lfs", "uninstall", "--local")

    with pytest.raises(UsageError, match="git lfs fetch"):
        checked(repo)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_was_told_to_overlook_is_seen_and_the_repository_is_left_alone(repo, flag):
    repo.git("update-index", flag, "a.txt", "lib/b.txt")
    repo.write("a.txt", "z\n")
    (repo.path / "lib/b.txt").unlink()
    before = {path: path.read_bytes() for path in (repo.path / ".git").rglob("*") if path.is_file()}

    assert checked(repo, "HEAD") == {"a.txt": b"z\n"}
    assert {path: path.read_bytes() for path in (repo.path / ".git").rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_a_sparse_checkout_is_checked_whole(repo, index):
    repo.commit(**{"docs/c.txt": "c\n"})
    repo.git("sparse-checkout", "set", "--cone", index, "docs")
    repo.write("docs/c.txt", "new")
    repo.write("outside/d.txt", "d")

    assert not (repo.path / "lib").exists()
    assert changed(repo, untracked=True) == {"docs/c.txt": "file", "outside/d.txt": "file"}
    assert checked(repo, "HEAD")["lib/b.txt"] == b"b\n"


def test_where_the_disk_has_no_modes_the_index_has_them(repo):
    repo.git("config", "core.fileMode", "false")
    repo.git("update-index", "--chmod=+x", "a.txt")
    repo.git("update-index", "--split-index")
    repo.write("lib/b.txt", "new").chmod(0o755)

    assert changed(repo) == {"a.txt": "executable", "lib/b.txt": "file"}


def test_the_staged_change_is_not_the_working_trees(repo):
    with pytest.raises(UsageError, match="Nothing is staged"):
        changed(repo, staged=True)
    repo.write("a.txt", "staged")
    repo.git("add", "a.txt")
    repo.write("a.txt", "not staged")
    repo.write("later", "")
    repo.git("add", "--intent-to-add", "later")

    assert checked(repo, "HEAD", staged=True) == {"a.txt": b"staged", "lib/b.txt": b"b\n"}


def test_untracked_files_are_brought_but_for_what_is_ignored_or_this_machines_own(repo, make_repo, caplog):
    make_repo("repo/nested", file="")
    for name in ("new/c.py", "c.log", ".env", "env/pyvenv.cfg", "env/x.py", "new/__pycache__/c.pyc"):
        repo.write(name, "")
    repo.write(".git/info/exclude", "*.log")
    (repo.path / "result").symlink_to(sys.prefix)

    assert changed(repo, untracked=True) == {"new/c.py": "file"}
    assert "left out: .env, env, nested, result" in caplog.text


@pytest.fixture
def with_submodule(repo, make_repo):
    library = make_repo("library", **{"lib.py": "one"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.path), "vendor")
    repo.commit()
    return repo


def test_a_submodules_files_are_checked_as_it_moves_is_edited_and_goes(with_submodule):
    repo = with_submodule
    repo.write("vendor/lib.py", "two")
    repo.write("vendor/new.py", "")
    assert changed(repo, untracked=True) == {"vendor/lib.py": "file", "vendor/new.py": "file"}

    repo.git("-C", "vendor", "commit", "-qam", "Two")
    repo.commit()
    repo.write("vendor/lib.py", "not committed")
    assert (checked(repo)["vendor/lib.py"], changed(repo, "HEAD~1..HEAD")) == (
        b"two",
        {"vendor/lib.py": "file"},
    )

    repo.git("rm", "-qf", "vendor")
    assert changed(repo) == {".gitmodules": "file", "vendor/lib.py": "deleted"}


def test_a_submodule_that_is_not_here_is_empty_and_one_that_is_behind_gives_no_pass(
    with_submodule, make_folder, caplog
):
    repo, clone = with_submodule, Repository(make_folder("clone"))
    repo.commit(**{"a.txt": "new"})
    clone.git("clone", "-q", str(repo.path), ".")
    assert sorted(checked(clone)) == [".gitmodules", "a.txt", "lib/b.txt"]
    assert "until `git submodule update --init`: vendor" in caplog.text

    repo.git("update-index", "--cacheinfo", f"160000,{'1' * 40},vendor")
    with pytest.raises(UsageError, match="'vendor' lacks commit 111111111111"):
        changed(repo, staged=True)


UNFIT = {
    "twins": (lambda top: (top / "A.txt").write_text(""), "A.txt", "differ only by case"),
    "twin folders": (lambda top: shutil.copytree(top / "lib", top / "Lib"), "Lib", "differ only by case"),
    "a link out": (lambda top: (top / "out").symlink_to("/usr"), "out", "leaves the tree"),
    "a backslash": (lambda top: (top / "a\\b").write_text(""), "a\\b", "holds a backslash"),
}


@pytest.mark.parametrize(("make", "name", "why"), UNFIT.values(), ids=UNFIT)
def test_a_base_that_no_tree_can_hold_gives_no_pass_until_a_change_mends_it(repo, make, name, why):
    make(repo.path)
    repo.commit()
    repo.commit(other="")
    with pytest.raises(UsageError, match=why):
        checked(repo)

    repo.git("--literal-pathspecs", "rm", "-qr", name)
    repo.commit(other="new")

    assert checked(repo) == checkout(repo)
    assert passing_board().run_sync("Mend it", git="HEAD~1..HEAD", repo=repo.path).outcome == "verified"


def test_a_partial_clone_fetches_what_it_lacks_at_once_or_says_that_it_can_not(repo, make_folder):
    repo.commit(**{f"f{number}": str(number) for number in range(9)})
    repo.commit(**{"a.txt": "new"})
    repo.git("config", "uploadpack.allowFilter", "true")
    online, offline = (Repository(make_folder(name)) for name in ("online", "offline"))
    for clone in (online, offline):
        clone.git("clone", "-q", "--no-checkout", "--filter=blob:none", repo.path.as_uri(), ".")
    offline.git("remote", "set-url", "origin", str(repo.path / "gone"))

    assert checked(online) == checkout(repo)
    assert len(list(online.path.glob(".git/objects/pack/*.pack"))) == 3  # the clone, the base, the change
    with pytest.raises(UsageError, match="partial clone lacks 11 of the files"):
        checked(offline)


@pytest.mark.parametrize("in_worktree", [False, True])
def test_in_a_hook_the_index_of_the_commit_is_gated_by_a_board_in_a_subfolder(repo, make_folder, in_worktree):
    config = """
        board.name = "b"
        policies.default.require = ["c"]
        agents.c = { role = "verifier", tier = "test", uses = "command", with.run = ["grep", "good", "a.txt"] }
    """
    repo.commit(**{"gate/blackboard.toml": config})
    command = f"PATH='{VENV_PATH}' {forked_program()} -C {repo.path}/gate run Commit --staged --once"
    repo.write(".git/hooks/pre-commit", f"#!/bin/sh\n{command}").chmod(0o755)
    if in_worktree:
        repo.git("worktree", "add", "-q", str((linked := make_folder("linked")).path))
        repo = Repository(linked)

    repo.write("a.txt", "bad")
    with pytest.raises(subprocess.CalledProcessError):
        repo.git("commit", "-qam", "Bad")
    repo.write("a.txt", "good")
    repo.git("commit", "-qam", "Good")


def test_git_dir_does_not_mislead(repo, make_repo, make_folder, monkeypatch):
    other, bare = make_repo("other", file=""), Repository(make_folder("bare"))
    repo.commit(**{"a.txt": "new"})
    bare.git("clone", "-q", "--bare", str(repo.path), ".")
    monkeypatch.chdir(other.path)
    monkeypatch.setenv("GIT_DIR", ".git")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")

    assert repository_for(repo.path / "lib", None) == repo.path.resolve()
    assert changed(repo, "HEAD~1", staged=True) == {"a.txt": "file"}

    monkeypatch.chdir(bare.path)
    monkeypatch.setenv("GIT_DIR", ".")
    assert repository_for(None, Path("/")) == bare.path.resolve()
    assert changed(bare, "main~1..main") == {"a.txt": "file"}


def test_a_base_that_was_hashed_before_is_read_only_if_the_board_lacks_it(repo, tmp_path):
    def gate(content):
        repo.write("a.txt", content)
        return passing_board(tmp_path / "board").run_sync("Gate it", git="HEAD", repo=repo.path).outcome

    assert gate("one") == "verified"
    for path in (tmp_path / "board/.blackboard").glob("ledger.db*"):
        path.unlink()
    assert gate("two") == "verified"

    unchanged = repo.git("rev-parse", "HEAD:lib/b.txt")
    (repo.path / ".git/objects" / unchanged[:2] / unchanged[2:]).unlink()
    assert gate("three") == "verified"


@pytest.mark.parametrize("in_git", [True, False])
def test_a_folder_leaves_out_what_git_ignores(repo, make_repo, caplog, in_git):
    repo.commit(**{"kept.log": ""})
    make_repo("repo/nested", **{".gitignore": "*.tmp", "x.tmp": ""})
    for name in ("lib/x.log", "dist/app.js", "lib/new.txt"):
        repo.write(name, "")
    repo.write(".gitignore", "*.log\ndist/\n")
    if not in_git:
        shutil.rmtree(repo.path / ".git")

    def inputs(folder):
        look = Agent(
            "look", lambda w: Finding("pass", output=" ".join(w.inputs)), role="verifier", tier="static"
        )
        result = Board([look], Policy(require=["look"])).run_sync("a", inputs=folder, candidate={"c": ""})
        return result.evidence[0].output.split()

    tracked = ["kept.log"] if in_git else []
    assert inputs(repo.path) == [
        ".gitignore",
        "a.txt",
        *tracked,
        "lib/b.txt",
        "lib/new.txt",
        "nested/.gitignore",
    ]
    assert "unless named by itself: dist, " in caplog.text
    assert inputs(repo.path / "dist") == ["app.js"]
    if in_git:
        assert inputs(repo.path / "lib") == ["b.txt", "new.txt"]


async def test_a_receipt_about_raw_files_still_holds(repo):
    repo.commit(**{".gitattributes": "*.txt eol=crlf", ".gitignore": "*.log"})
    repo.commit(**{"a.txt": "new\n"})
    repo.write("lib/x.log", "")
    stored = {".gitattributes": "*.txt eol=crlf", ".gitignore": "*.log", "a.txt": "a\n", "lib/b.txt": "b\n"}
    async with passing_board() as board:

        async def receipt_for(inputs):
            return await board.receipt(
                (await board.run("a", inputs=inputs, candidate={"a.txt": "new\n"})).case
            )

        of_git, of_folder = await receipt_for(stored), await receipt_for({"b.txt": "b\n", "x.log": ""})
        trust = [entry.id async for entry in board.watch(follow=False)][0]  # noqa: RUF015

    assert verify(of_git, trust=trust, git="HEAD~1..HEAD", repo=repo.path).files == ["a.txt"]
    assert verify(of_folder, trust=trust, inputs=repo.path / "lib").files == ["a.txt"]
    with pytest.raises(LedgerError, match="not the change"):
        verify(of_folder, trust=trust, git="HEAD~2..HEAD", repo=repo.path)
