"""The workflow's shell steps, on a local repository. Those that install things are stood in for by links."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.cli.repository import BUG, GOOD, add_venv, commit, git, start
from tests.support.folder import ROOT
from tests.support.forked import forked_program
from tests.support.in_process import command_in

WORKFLOW = yaml.safe_load((ROOT / "deploy/github/blackboard.yml").read_text())
JOB = WORKFLOW["jobs"]["gate"]
STEPS = {step["id"]: step for step in JOB["steps"] if "run" in step}
TITLE = '--help "$(touch injected)"'
CONTEXT = {
    "${{ github.event.pull_request.title }}": TITLE,
    "${{ github.event.merge_group.base_sha }}": "",
    "${{ github.token }}": "a-token",
    "${{ steps.approval.outputs.approval }}": "",
}
NO_CHECKS = """
board.name = "mine"
agents.yes = { role = "verifier", tier = "test", uses = "command", with = { run = ["true"] } }
policies.default.require = ["yes"]
"""


@pytest.fixture
def runner(make_folder, tmp_path):
    change, workspace, summary = make_folder("workspace/change"), tmp_path / "workspace", tmp_path / "summary"
    (tmp_path / "blackboard").symlink_to(forked_program().parents[1])
    start(change)

    def step(name, path=(), **more):
        env = {
            "PATH": os.pathsep.join([*path, str(Path(sys.executable).parent), *os.get_exec_path()]),
            "RUNNER_TEMP": str(tmp_path),
            "GITHUB_STEP_SUMMARY": str(summary),
            **WORKFLOW["env"],
            **{key: CONTEXT[value] for key, value in STEPS[name].get("env", {}).items()},
            **more,
        }
        shell = [shutil.which("bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[name]["run"]]
        return subprocess.run(shell, cwd=workspace, env=env, capture_output=True, text=True)

    def gate(files, config=None, **more):
        add_venv(change.path)
        if config:
            change.write("blackboard.toml", config)
        else:
            with command_in(change.path) as cli:
                cli("init", "--template", "code", "--no-trial")
        commit(change, {})
        commit(change, files, branch="pull")
        git(change, "checkout", "--quiet", "main")
        commit(change, {"tests/test_later.py": "def test_later():\n    pass\n"})
        git(change, "checkout", "--quiet", "--detach")
        git(change, "merge", "--quiet", "--no-ff", "--no-edit", "pull")
        assert step("base").returncode == 0
        add_venv(workspace / "base")
        status = step("gate", **more).returncode
        return status, json.loads((workspace / "results/case.json").read_text())

    def report():
        assert step("report").returncode == 0
        return summary.read_text()

    return SimpleNamespace(
        step=step, gate=gate, report=report, change=change, workspace=workspace, summary=summary
    )


def test_a_good_pull_request_passes_and_leaves_a_receipt(runner):
    status, case = runner.gate(GOOD)

    summary = runner.report()
    assert (status, case["goal"]) == (0, f"Merge: {TITLE}")
    assert summary.startswith("## Blackboard: verified")
    assert "3 passed" in summary
    with command_in(runner.change.path) as cli:
        cli("verify", "../results/receipt.json", "--trust", summary.split()[-1], "--git", "main..HEAD")
    assert any((runner.workspace / "results/export").iterdir())


def test_a_pull_request_can_not_choose_its_own_gate(runner):
    status, case = runner.gate({**BUG, "blackboard.toml": NO_CHECKS})

    assert (status, case["outcome"], case["evidence"]) == (1, "rejected", [])
    assert "blackboard.toml" in case["feedback"]
    assert runner.report().startswith("## Blackboard: rejected")


APPROVAL = "ada approved commit 1111: https://github.example/review"


def asks_for_review(program):
    config = NO_CHECKS.replace('"true"] }', f'"{program}"] }}, retries = 0')
    return config + 'policies.default.review = ["Makefile"]\npolicies.default.on_exhausted = "escalate"\n'


@pytest.mark.parametrize(("approval", "status", "outcome"), [("", 3, "escalated"), (APPROVAL, 0, "approved")])
def test_an_approval_turns_the_check_green(runner, approval, status, outcome):
    ended, case = runner.gate({"Makefile": "all:"}, asks_for_review("true"), APPROVAL=approval)

    summary = runner.report()
    assert (ended, case["outcome"]) == (status, outcome)
    assert summary.startswith(f"## Blackboard: {outcome}")
    assert (APPROVAL in summary) == (outcome == "approved")


@pytest.mark.parametrize("program", ["false", "no-such-program"])
def test_an_approval_does_not_stand_in_for_a_check(runner, program):
    ended, case = runner.gate({"Makefile": "all:"}, asks_for_review(program), APPROVAL=APPROVAL)

    assert (ended, case["outcome"]) == (3, "escalated")


PULL = {"number": 7, "user": {"login": "author"}, "head": {"sha": "1111"}}
QUEUED = {"merge_group": {"head_ref": "refs/heads/gh-readonly-queue/main/pr-7-abcd"}}


def review(login, state="APPROVED", commit="1111", kind="User"):
    user = login and {"login": login, "type": kind}
    return {"user": user, "state": state, "commit_id": commit, "html_url": "https://github.example/review"}


@pytest.mark.parametrize(
    ("reviews", "event", "counts"),
    [
        ([review("ada")], None, True),
        ([review("ada")], QUEUED, True),
        ([review("ada", "CHANGES_REQUESTED"), review("ada"), review("ada", "COMMENTED")], None, True),
        ([review(None), review("reader", "CHANGES_REQUESTED"), review("ada")], None, True),
        ([], None, False),
        ([review("ada", commit="0000")], None, False),
        ([review("ada"), review("ada", "DISMISSED")], None, False),
        ([review("ada"), review("bob", "CHANGES_REQUESTED", commit="0000")], None, False),
        ([review("reader"), review("author"), review("robot", kind="Bot")], None, False),
    ],
)
def test_an_approval_is_of_the_latest_commit_by_another_person_who_may_write(
    runner, tmp_path, reviews, event, counts
):
    class GitHub(BaseHTTPRequestHandler):
        """Two reviews to a page."""

        def do_GET(self):
            assert self.headers["Authorization"] == "Bearer a-token"
            path, _, page = self.path.removeprefix("/repos/us/ours/").partition("?per_page=100&page=")
            if path == "pulls/7/reviews":
                answer = reviews[2 * int(page) - 2 :][:2]
            else:
                answer = (
                    PULL if path == "pulls/7" else {"permission": "read" if "reader" in path else "write"}
                )
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    (tmp_path / "event").write_text(json.dumps(event or {"pull_request": PULL}))
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        done = runner.step(
            "approval",
            GITHUB_API_URL=f"http://127.0.0.1:{server.server_port}",
            GITHUB_REPOSITORY="us/ours",
            GITHUB_EVENT_PATH=str(tmp_path / "event"),
            GITHUB_OUTPUT=str(tmp_path / "output"),
        )
        server.shutdown()

    assert done.returncode == 0, done.stderr
    assert (tmp_path / "output").read_text() == (f"approval={APPROVAL}\n" if counts else "")


def test_a_base_with_no_config_fails_and_still_reports(runner):
    commit(runner.change, {"blackboard.toml": NO_CHECKS})

    done = runner.step("base")

    assert (done.returncode, runner.step("report").returncode) == (1, 1)
    assert "has no blackboard.toml" in done.stdout
    assert "no verdict" in runner.summary.read_text()


def test_a_runner_whose_sandbox_is_broken_stops_before_the_gate(runner, make_folder):
    broken = make_folder("broken").write("bwrap", "#!/bin/sh\necho no user namespaces >&2; exit 1\n")
    broken.chmod(0o755)

    done = runner.step("sandbox", path=[str(broken.parent)])

    assert done.returncode == 3
    assert "no user namespaces" in done.stdout
    assert list(STEPS).index("sandbox") < list(STEPS).index("gate")


def test_it_always_runs_with_few_rights_and_no_expression_in_a_shell():
    triggers = WORKFLOW[True]  # YAML reads `on` as true

    assert set(triggers) == {"pull_request", "merge_group"}
    assert set(triggers["pull_request"]) == {"types"}
    assert WORKFLOW["permissions"] == {"contents": "read", "pull-requests": "read"}
    assert not {"if", "permissions", "continue-on-error"} & {*JOB, *STEPS["gate"], *STEPS["sandbox"]}
    assert JOB["steps"][0]["with"]["persist-credentials"] is False
    assert STEPS["dependencies"]["working-directory"] == "base"
    assert [name for name, step in STEPS.items() if "${{" in step["run"]] == []
