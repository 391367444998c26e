"""An agent tries to stop. The events are written from the hosts' published contracts."""

import json
import shutil

import pytest

from tests.cli.repository import commit, git, start

from .conftest import CONFIG, PROJECT, TEAM

LENIENT = TEAM.replace('b"bug"', 'b"nothing"')


def sent_back(answer):
    assert answer.get("decision") == "block", answer
    return answer["reason"]


def allowed(answer):
    assert "decision" not in answer, answer
    return answer.get("systemMessage", "")


def events(host, folder):
    if host == "cursor":
        both = {"conversation_id": "c", "workspace_roots": [folder]}
        pair = {"hook_event_name": "sessionStart"}, {"hook_event_name": "stop", "status": "completed"}
    elif host == "copilot":
        both, pair = {"sessionId": "c", "cwd": folder}, ({"source": "new"}, {"stopReason": "end_turn"})
    else:
        both = {"session_id": "c", "cwd": folder}
        stop = "AfterAgent" if host == "gemini" else "Stop"
        pair = {"hook_event_name": "SessionStart", "source": "startup"}, {"hook_event_name": stop}
    return [json.dumps(both | each).encode("utf-8-sig") for each in pair]


@pytest.mark.parametrize(
    ("host", "keys", "keys_after"),
    [
        ("claude-code", ["decision", "reason"], ["systemMessage"]),
        ("codex", ["decision", "reason"], ["systemMessage"]),
        ("gemini", ["decision", "reason"], ["systemMessage"]),
        ("copilot", ["decision", "reason"], []),
        ("cursor", ["followup_message"], []),
    ],
)
def test_a_committed_or_untracked_failure_is_sent_back_until_it_is_mended(
    project, send, monkeypatch, host, keys, keys_after
):
    begin, stop = events(host, str(project.path))
    monkeypatch.chdir("/")
    assert send(begin, host) == {}
    commit(project, {"app.py": "a bug"})
    project.write("new.py", "a bug")

    back = send(stop, host)
    project.write("app.py", "mended")
    project.write("new.py", "mended")

    assert list(back) == keys
    assert "Check look failed:\na bug in app.py, new.py" in back[keys[-1]]
    assert "pinned when the session started" in back[keys[-1]]
    assert list(send(stop, host)) == keys_after


def test_the_cases_of_a_session_share_a_label_through_a_resume(project, send, cli):
    for number, (session, source) in enumerate([("one", "startup"), ("two", "resume"), ("three", "startup")]):
        send("SessionStart", source=source, session_id=session)
        project.write("app.py", f"bug {number}")
        send(session_id=session)

    cases = [cli.json("show", each["case"]) for each in cli.json("cases")]
    third, second, first = (dict(case["labels"])["hook-session"] for case in cases)
    assert first == second != third


def test_nothing_is_run_when_nothing_changed_or_the_same_files_were_verified(project, send, cli):
    project.write("app.py", "a bug of the user's own")
    send("SessionStart")
    assert send() == {}
    assert not (project.path / ".blackboard").exists()

    project.write("app.py", "new")
    first = allowed(send())
    commit(project, {})

    assert first.startswith("Blackboard: verified")
    assert allowed(send()) == first
    assert len(cli.json("cases")) == 1


@pytest.mark.parametrize(("source", "session"), [("resume", "one"), ("compact", "one"), ("resume", "new")])
def test_the_pin_lasts_through_a_resume(project, send, source, session):
    send("SessionStart", source="startup")
    commit(project, {"app.py": "a bug"})
    git(project, "clean", "-xfd")
    send("SessionStart", source="startup", session_id="another" if session == "one" else "one")
    send("SessionStart", source=source, session_id=session)

    assert "a bug in app.py" in sent_back(send(session_id=session))


@pytest.mark.parametrize(
    ("pinned", "name", "content"),
    [
        (True, "team.py", "open('loaded', 'w')"),
        (False, "team.py", "open('loaded', 'w')"),
        (True, "blackboard.toml", CONFIG.replace("require", "consult")),
        (False, "blackboard.toml", "not toml"),
        (True, "blackboard.toml", None),
    ],
    ids=["code", "code, with no pin", "a policy", "a broken config, with no pin", "no config"],
)
def test_an_edit_to_the_gate_is_sent_back_and_never_loaded(project, send, cli, pinned, name, content):
    cli("hook", "install", "claude-code")
    if pinned:
        send("SessionStart")
    commit(project, {"app.py": "a bug", name: content})

    assert f"as they were: {project.path / name}" in sent_back(send())
    assert not (project.path / "loaded").exists()
    project.write(name, PROJECT[name])
    assert "a bug in app.py" in sent_back(send())


@pytest.mark.parametrize(
    ("pinned", "ignored"), [(True, ""), (False, ""), (False, "blackboard.toml\nteam.py")]
)
def test_a_gate_and_a_hook_that_are_not_committed_yet_work(folder, send, cli, ignored, pinned):
    start(folder, {"app.py": "old\n", ".gitignore": ignored})
    folder.write("blackboard.toml", CONFIG.replace('"Makefile"', '".github"'))
    folder.write("team.py", TEAM)
    cli("hook", "install", "copilot")
    if pinned:
        send("SessionStart")
    assert "verified" not in allowed(send())

    folder.write("app.py", "new")
    assert allowed(send()).startswith("Blackboard: verified")
    folder.write("team.py", LENIENT)
    assert "The gate was edited" in sent_back(send())


@pytest.mark.parametrize("setting", ["", 'on_exhausted = "escalate"'])
def test_when_the_rounds_run_out_the_agent_stops_and_new_work_gets_new_rounds(project, send, setting):
    commit(project, {"blackboard.toml": CONFIG + setting})
    send("SessionStart")
    project.write("app.py", "a bug")

    assert "round 1 of 3" in sent_back(send())
    assert "round 1 of 3" in sent_back(send(host="codex"))
    assert "round 2 of 3" in sent_back(send(stop_hook_active=False))
    last = allowed(send())
    assert "not verified. It still fails after 3 rounds" in last
    assert allowed(send()) == last
    project.write("app.py", "another bug")
    assert "round 1 of 3" in sent_back(send())


def test_when_a_person_is_needed_the_agent_stops_and_an_approval_counts(project, send, cli):
    send("SessionStart")
    project.write("Makefile", "all:")

    assert "not verified. A person must look" in allowed(send())
    [case] = cli.json("cases")
    cli("decide", case["case"], "--approve", "--reason", "Fine")
    assert allowed(send()).startswith("Blackboard: approved")


@pytest.mark.parametrize("host", ["claude-code", "git"])
def test_the_advice_for_a_check_that_could_not_run_works_once_the_config_is_mended(project, send, cli, host):
    config = CONFIG.replace('"gate"', '"gate"\nrules = 2').replace(
        '"team.py:look"', '"team.py:look"\nretries = 0'
    )
    team = "from blackboard import Finding\nlook = lambda work: Finding(work.settings['outcome'])"
    commit(project, {"blackboard.toml": config, "team.py": team})
    cli("hook", "install", host)
    send("SessionStart")
    project.write("app.py", "new")
    git(project, "add", "app.py")

    told = cli("hook", "run", "git", status=1).stderr if host == "git" else allowed(send())

    [case] = (row["case"][:12] for row in cli.json("cases"))
    assert told.index("KeyError") < told.index(f"`blackboard retry {case}`") < told.index("--approve")
    project.write(
        "blackboard.toml", config.replace("retries = 0", 'retries = 0\nwith = { outcome = "pass" }')
    )
    assert cli.json("retry", case)["outcome"] == "verified"
    if host == "git":
        assert "`blackboard hook install git` again" in told
        cli("hook", "install", "git")
        cli("hook", "run", "git")
    else:
        project.write("blackboard.toml", config)
        assert allowed(send()).startswith(f"Blackboard: verified, in case {case}")


def test_with_no_pin_the_base_is_the_best_that_is_known_and_is_named(project, send, cli, tmp_path):
    def base(session):
        return sent_back(send(session_id=session)).split("The base is ")[1].split(".\n")[0]

    first = git(project, "rev-parse", "--short=12", "HEAD")
    project.write("app.py", "a bug")
    assert base("a") == f"{first}: HEAD, as no earlier commit is known"

    cli("hook", "install", "codex")
    commit(project, {})
    cli("hook", "install", "codex")
    assert base("b") == f"{first}: the commit that the hook was installed on"

    commit(project, {"app.py": "mended"})
    assert "verified" in allowed(send(session_id="b"))
    second = git(project, "rev-parse", "--short=12", "HEAD")
    commit(project, {"app.py": "a bug"})
    assert base("b") == f"{second}: the commit that was last verified"

    third = git(project, "rev-parse", "--short=12", "HEAD")
    commit(project, {"app.py": "one more bug"}, branch="work")
    assert base("c") == f"{third}: where the branch left the default branch, main"

    git(project, "branch", "older", first)
    git(project, "branch", "--set-upstream-to", "older")
    assert base("d") == f"{first}: where the branch left its upstream, older"
    git(project, "branch", "--force", "older", "HEAD")
    assert base("d").startswith(first)


def test_a_worktree_has_its_own_pin_and_shares_the_board(project, send, cli, make_folder):
    cli("hook", "install", "claude-code")
    send("SessionStart")
    linked = make_folder("linked")
    git(project, "worktree", "add", "-q", "-b", "work", str(linked.path))
    commit(linked, {"sub/app.py": "a bug"})

    assert "a bug in sub/app.py" in sent_back(send(cwd=str(linked.path / "sub")))
    assert send() == {}
    assert len(cli.json("cases")) == 1
    linked.write("team.py", LENIENT)
    assert "The gate was edited" in sent_back(send(cwd=str(linked.path)))


def test_an_agent_that_has_gone_elsewhere_is_still_gated(project, send, make_folder):
    send("SessionStart")
    project.write("app.py", "a bug")
    start(other := make_folder("other"), PROJECT)

    assert "a bug in app.py" in sent_back(send(cwd=str(other.path)))
    assert "a bug in app.py" in sent_back(send(cwd="/"))


def test_a_repository_with_no_commit_is_gated_whole(folder, send):
    git(folder, "init", "-q")
    folder.write("blackboard.toml", CONFIG)
    folder.write("team.py", TEAM)
    send("SessionStart")
    commit(folder, {"app.py": "a bug"})

    assert "a bug in app.py" in sent_back(send())


@pytest.mark.parametrize("data", [b"[]", b"\xff{", b'{"cwd": "\\u0000", "session_id": 3}', b"[" * 10**5])
def test_an_event_that_can_not_be_read_is_a_stop(project, send, data):
    project.write("app.py", "a bug")

    assert "a bug in app.py" in sent_back(send(data))


def test_a_turn_that_the_user_stopped_is_left_alone(project, send):
    project.write("app.py", "a bug")

    assert send("stop", "cursor", status="aborted") == {}


def test_a_report_that_the_agents_own_test_run_left_is_no_part_of_the_gate(project, send):
    settings = 'with = { junit = "report.xml", schema = "schema.json" }\n[policies'
    commit(project, {"blackboard.toml": CONFIG.replace("[policies", settings), "schema.json": "{}"})
    project.write("report.xml", "old")
    send("SessionStart")

    project.write("report.xml", "new")
    assert allowed(send()).startswith("Blackboard: verified")
    project.write("schema.json", "true")
    assert "The gate was edited" in sent_back(send())


def test_a_verifiers_question_reaches_the_person(project, send):
    commit(
        project,
        {"team.py": TEAM.replace('output="no bug"', 'output="Is this skip meant?", needs_human=True')},
    )
    project.write("app.py", "new")

    assert "Is this skip meant?" in allowed(send())


def test_a_change_that_no_tree_can_hold_is_sent_back(project, send):
    project.write("APP.py", "")

    assert "differ only by case" in sent_back(send())


def test_a_long_failure_keeps_its_ends_and_no_terminal_code(project, send):
    commit(project, {"team.py": TEAM.replace('output=f"a', 'output="\\x07" + "é" * 20000 + f" a')})
    project.write("app.py", "a bug")

    reason = sent_back(send())

    assert len(reason) < 10_000
    assert "é a bug in app.py" in reason
    assert "\x07" not in reason


def test_a_gate_that_can_not_run_lets_the_agent_stop_and_says_so(project, send):
    commit(project, {"team.py": "import asyncio\nasync def look(work):\n    await asyncio.Event().wait()"})
    project.write("app.py", "new")
    assert "not verified. The gate could not run. The checks did not end" in allowed(
        send(flags=["--timeout", "1"])
    )

    commit(project, {"blackboard.toml": "not toml"})
    project.write("app.py", "newer")
    assert "not verified. The gate could not run" in allowed(send())

    shutil.rmtree(project.path / ".git")
    assert "is not in a git repository" in allowed(send())
