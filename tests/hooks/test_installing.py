import json
import subprocess

import pytest

from tests.cli.repository import add_venv, git, start
from tests.support.docs import SHELL, blocks
from tests.support.folder import ROOT
from tests.support.forked import forked_path

from .conftest import CONFIG, TEAM

THEIRS = {"type": "command", "command": "make tidy"}


def grouped(host, timeout):
    return {"hooks": [{"type": "command", "command": f"bb hook run {host}", "timeout": timeout}]}


CURSOR = {"command": "bb hook run cursor", "timeout": 3600}
COPILOT = {"type": "command", "bash": "bb hook run copilot", "timeoutSec": 3600}
HOSTS = {
    "claude-code": (".claude/settings.json", "SessionStart", "Stop", grouped("claude-code", 3600)),
    "codex": (".codex/hooks.json", "SessionStart", "Stop", grouped("codex", 3600)),
    "gemini": (".gemini/settings.json", "SessionStart", "AfterAgent", grouped("gemini", 3_600_000)),
    "copilot": (".github/hooks/blackboard.json", "sessionStart", "agentStop", COPILOT),
    "cursor": (".cursor/hooks.json", "sessionStart", "stop", CURSOR),
}


@pytest.mark.parametrize("host", HOSTS)
def test_installing_keeps_other_settings_and_can_be_repeated_and_undone(project, cli, host):
    name, begin, stop, ours = HOSTS[host]
    theirs = {"hooks": [THEIRS]} if "hooks" in ours else THEIRS
    settings = {"version": 1, "thème": "é", "hooks": {stop: [theirs], "Other": []}}
    before = json.dumps(settings, indent="\t", ensure_ascii=False).replace("\n", "\r\n").encode() + b"\r\n"
    (path := project.write(name, before)).chmod(0o600)

    cli("hook", "install", host, "--timeout", "5")
    cli("hook", "install", host, "--program", "bb")
    once = path.read_bytes()
    cli("hook", "install", host, "--program", "bb")

    at_stop = ours | ({"loop_limit": None} if host == "cursor" else {})
    assert json.loads(once) == settings | {"hooks": {stop: [theirs, at_stop], "Other": [], begin: [ours]}}
    assert path.read_bytes() == once
    cli("hook", "uninstall", host)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (before, 0o600)


@pytest.mark.parametrize("host", [*HOSTS, "git"])
def test_undoing_a_first_install_leaves_nothing(project, cli, host):
    before = sorted(project.path.iterdir()), sorted((project.path / ".git/hooks").iterdir())

    cli("hook", "install", host)
    assert "Removed" in cli("hook", "uninstall", host).stdout

    assert (sorted(project.path.iterdir()), sorted((project.path / ".git/hooks").iterdir())) == before
    assert "not installed" in cli("hook", "uninstall", host).stdout


@pytest.mark.parametrize(
    "content", [b"{", b"[]", b'{"hooks": []}', b'{"hooks": {"Stop": {}}}', b"\xff\xfe{\0"]
)
def test_settings_that_can_not_be_read_are_left_as_they_are(project, cli, content):
    path = project.write(".claude/settings.json", content)

    assert "left as it is" in cli("hook", "install", "claude-code", status=2).stderr
    assert path.read_bytes() == content


def test_the_installed_command_works_from_any_folder_and_loads_nothing_from_it(folder, cli):
    files = {"my gate/blackboard.toml": CONFIG, "my gate/team.py": TEAM, "src/click.py": "raise SystemExit"}
    start(folder, files)
    cli("-C", "my gate", "hook", "install", "copilot")
    [entry] = json.loads((folder.path / HOSTS["copilot"][0]).read_text())["hooks"]["agentStop"]
    folder.write("src/app.py", "a bug")

    answer = subprocess.check_output(entry["bash"], shell=True, cwd=folder.path / "src", input=b"{}")

    assert "a bug in src/app.py" in json.loads(answer)["reason"]


def try_commit(folder, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *who, "commit", "-qm", "Change", *arguments]
    return subprocess.run(command, cwd=folder.path, capture_output=True, text=True)


def test_git_commits_only_what_is_verified_or_approved(project, cli):
    cli("hook", "install", "git")
    project.write("app.py", "a bug")
    assert "a bug in app.py" in try_commit(project, "--all").stderr

    project.write("Makefile", "all:")
    git(project, "add", "Makefile")
    assert "A person must look" in try_commit(project).stderr
    assert git(project, "rev-list", "--count", "HEAD") == "1"

    cli("decide", cli.json("cases")[0]["case"], "--approve", "--reason", "Fine")
    assert try_commit(project).returncode == 0


def test_git_refuses_a_gate_that_was_edited_though_that_is_not_staged(project, cli):
    cli("hook", "install", "git")
    project.write("app.py", "a bug")
    git(project, "add", "app.py")
    project.write("team.py", TEAM.replace('b"bug"', 'b"nothing"'))

    assert "The gate was edited" in cli("hook", "run", "git", status=1).stderr


@pytest.mark.parametrize(
    "earlier",
    [
        '#!/usr/bin/env sh\nset -e\necho "ran as $(basename "$0")"\ntest ! -e veto\nexit 0\n',
        "#!/usr/bin/env python3\nimport os\nprint('ran as pre-commit')\nexit(os.path.exists('veto'))\n",
    ],
    ids=["shell", "python"],
)
def test_an_earlier_git_hook_still_runs_and_is_put_back(project, cli, earlier):
    git(project, "config", "core.hooksPath", ".husky")
    (hook := project.write(".husky/pre-commit", earlier)).chmod(0o755)
    for _ in range(2):
        cli("hook", "install", "git", "--program", "echo then")

    assert try_commit(project, "--allow-empty").stderr == "ran as pre-commit\nthen hook run git\n"
    project.write("veto", "")
    vetoed = try_commit(project, "--allow-empty")
    assert (vetoed.returncode, vetoed.stderr) == (1, "ran as pre-commit\n")
    cli("hook", "uninstall", "git")
    assert (list(hook.parent.iterdir()), hook.read_text()) == ([hook], earlier)


def test_hooks_that_other_repositories_share_are_left_alone(project, cli, tmp_path):
    git(project, "config", "core.hooksPath", str(tmp_path / "shared"))

    assert "other repositories may share" in cli("hook", "install", "git", status=2).stderr


def test_the_guides_commands_work(folder):
    start(folder, {"test_a.py": "def test_a():\n    pass\n", ".gitignore": ".venv\n"})
    add_venv(folder.path)
    sample = "".join(text for _, text in blocks(ROOT / "docs/guides/hooks.md", "hook"))

    process = folder.start(sample, program=SHELL, PATH=forked_path())

    assert process.wait() == 0, process.stderr
    assert "hook run claude-code" in (folder.path / ".claude/settings.json").read_text()
    answer = json.loads(process.stdout.splitlines()[-1])
    assert (answer["decision"], "test_trial" in answer["reason"]) == ("block", True)
