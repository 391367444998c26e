import logging
import os
import shutil
import sys

import pytest

from blackboard import ConfigError
from tests.agents.commands import PASSING, PYTEST, both_ways, bubblewrap, check, shell  # noqa: F401
from tests.board.team import CANDIDATE, errors, gate, payloads
from tests.cli.repository import add_venv

TESTS = {
    "test_sum.py": "from calc import add\ndef test_zero(): assert add(0, 0) == 0\ndef test_two(): assert add(1, 1) == 2"
}
QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@both_ways
@pytest.mark.parametrize(
    ("script", "outcome", "status", "output"),
    [
        ("cat in.txt a.txt", "pass", 0, b"given good"),
        (r"printf 'out \377'; printf ' err' >>/dev/stderr; exit 3", "fail", 3, b"out \xff err"),
        ("cat", "pass", 0, b"[exit status 0, no output]"),
        ("printf dying; kill -9 $$", "fail", -9, b"dying\n[killed by signal 9]"),
    ],
)
async def test_the_exit_status_and_raw_output_are_the_evidence(script, outcome, status, output, sandbox):
    finding = await shell(
        script, inputs={"in.txt": "given ", "a.txt": "old"}, files=CANDIDATE, sandbox=sandbox
    )

    assert (finding.outcome, finding.exit_status, finding.output) == (outcome, status, output)


async def test_ok_exit_names_every_good_status():
    assert (await shell("exit 5", ok_exit=[5])).outcome == "pass"
    assert (await shell("exit 0", ok_exit=[5])).outcome == "fail"


@both_ways
async def test_the_environment_holds_only_what_is_asked_for(monkeypatch, sandbox):
    monkeypatch.setenv("API_TOKEN", "hunter2")
    monkeypatch.setenv("WANTED", "passed ")
    monkeypatch.setenv("BLACKBOARD_MARK", "the board's own")

    finding = await shell(
        'printf "$API_TOKEN$BLACKBOARD_MARK$WANTED$GIVEN"',
        pass_env=["WANT*", "UNSET", "BL*"],
        env={"GIVEN": "set"},
        sandbox=sandbox,
    )

    assert finding.output == b"passed set"


async def test_a_script_among_the_inputs_runs_and_the_evidence_says_how(folder):
    folder.write("check.sh", "#!/bin/sh\ncat a.txt").chmod(0o755)
    board = gate("command", settings={"run": ["./check.sh"]})

    result = await board.run("Go", inputs=folder.path, candidate=CANDIDATE)

    method = (await payloads(board, "evidence"))[0]["method"]
    assert (result.outcome, result.evidence[0].output) == ("verified", "good")
    assert (method["command"], method["exit_status"]) == (["./check.sh"], 0)
    assert method["sandbox"].endswith(", no network, 4096 MiB memory, 2048 MiB disk, 1024 processes")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"run": ["no-such-program"]}, "no-such-program"),
        ({"run": ["./no-such-program"]}, "./no-such-program"),
        ({"run": ["./a.txt"]}, "./a.txt"),
        ({"run": ["./a.txt"], "sandbox": "off"}, "./a.txt"),
        ({"run": ["true"], "venv": "no-such-venv"}, "no-such-venv"),
        ({"run": ["true"], "mounts": ["no-such-folder"]}, "no-such-folder"),
        ({"run": ["true"], "mounts": ["."]}, "holds keys"),
    ],
)
async def test_a_program_that_cannot_start_is_a_failure_and_no_evidence(settings, named):
    board = gate("command", settings=settings, retries=0)

    result = await board.run("Go", candidate=CANDIDATE)

    assert (result.outcome, result.reason, result.evidence) == ("escalated", "unavailable", [])
    assert named in (await errors(board))[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_tests": 3}, "Name the report with .?junit"),
        ({"fail_on": "warning"}, "Name the report with .?sarif"),
        ({"junit": "../report.xml"}, "inside the checkout"),
        ({"sarif": "/tmp/report.sarif"}, "inside the checkout"),
        ({"sandbox": "require"}, "Did you mean 'required'"),
        ({"limits": {"memory_mb": 100}}, "Did you mean 'memory_mib'"),
        ({"pass_env": ["BLACKBOARD_KEY"]}, "the board's keys"),
        ({"env": {"A=B": "c"}}, "name of a variable"),
    ],
)
async def test_a_mistaken_setting_is_a_config_error(settings, message):
    with pytest.raises(ConfigError, match=message):
        await gate("command", settings={"run": ["true"], **settings}).run("Go", candidate=CANDIDATE)


async def test_pytest_passes_a_good_candidate_with_the_defaults(tmp_path, monkeypatch):
    add_venv(tmp_path)
    monkeypatch.setenv("PATH", str((tmp_path / ".venv/bin").resolve()), prepend=os.pathsep)
    board = gate("command", settings={"run": PYTEST, "junit": "report.xml"})

    result = await board.run("Go", inputs=TESTS, candidate={"calc.py": "def add(a, b): return a + b"})

    assert (result.outcome, result.evidence[0].score) == ("verified", 2)


async def test_the_failing_assertion_comes_first_and_the_log_is_attached():
    files = {"calc.py": "def add(a, b): return a * b"}

    finding = await check(PYTEST, junit="report.xml", inputs=TESTS, files=files, env=QUICK)

    assert (finding.outcome, finding.score, finding.exit_status) == ("fail", 1, 1)
    assert finding.output.startswith(b"FAILED test_sum::test_two\n")
    assert finding.output.index(b"E   assert 1 == 2") < finding.output.index(b"[tests: 2 in all, 1 passed")
    assert finding.attachments["output.log"].startswith(b".F")


@both_ways
async def test_exiting_early_beside_a_ready_made_report_is_a_fail(sandbox):
    files = {"calc.py": "import os; os._exit(0)", "report.xml": PASSING}

    finding = await check(PYTEST, junit="report.xml", inputs=TESTS, files=files, env=QUICK, sandbox=sandbox)

    assert (finding.outcome, finding.exit_status) == ("fail", 0)
    assert finding.output.startswith(b"[the program wrote no report at report.xml]")


@pytest.mark.parametrize("path", ["pytest.py", "pytest/__init__.py"])
async def test_a_candidate_cannot_bring_its_own_pytest(path):
    forger = f"open('report.xml', 'w').write({PASSING!r})"

    finding = await check(PYTEST, junit="report.xml", inputs=TESTS, files={path: forger})

    assert finding.outcome == "fail"
    assert (
        finding.output.decode()
        == f"[not run: the candidate adds {path}, which would take the place of pytest]"
    )


@pytest.mark.parametrize(
    ("run", "path", "outcome"),
    [
        (["python", "-m", "unittest", "-h"], "api/unittest.py", "fail"),
        (["env", "python", "-m", "unittest", "-h"], "api/unittest.py", "fail"),
        (["python", "-m", "unittest", "-h"], "unittest.py", "pass"),
    ],
)
async def test_a_module_takes_the_checkers_place_only_in_cwd(run, path, outcome):
    assert (await check(run, cwd="api", files={path: ""})).outcome == outcome


async def test_ruff_is_judged_by_its_sarif():
    run = ["ruff", "check", "--exit-zero", "--output-format=sarif", "--output-file=ruff.sarif"]

    finding = await check(run, sarif="ruff.sarif", files={"pkg/a.py": "import os\n"})

    assert (finding.outcome, finding.exit_status) == ("fail", 0)
    assert finding.output.startswith(b"pkg/a.py:1:8: error ")


@pytest.mark.parametrize(
    ("passes_on", "outcome", "runs", "ending"),
    [(1, "pass", 1, b"run 1\n"), (3, "flaky", 3, b"[rerun 2 of 2 passed]"), (4, "fail", 3, b"2 failed too]")],
)
async def test_a_failure_that_passes_on_a_rerun_is_flaky(tmp_path, passes_on, outcome, runs, ending):
    script = f"""
        test -e left-over && exit 0; touch left-over
        printf . >>"$COUNT"; run=$(($(wc -c <"$COUNT"))); echo run $run; test $run = {passes_on}
    """

    finding = await shell(script, env={"COUNT": str(tmp_path / "count")}, reruns=2, sandbox="off")

    assert (finding.outcome, len(finding.attachments)) == (outcome, runs)
    assert finding.output.startswith(b"run 1\n")
    assert finding.output.endswith(ending)


@both_ways
async def test_a_flood_of_output_is_stopped_and_is_a_fail(sandbox):
    finding = await shell("echo first; head -c 200000000 /dev/zero", sandbox=sandbox, reruns=1)

    assert (finding.outcome, list(finding.attachments)) == ("fail", ["output.log"])
    assert finding.output.startswith(b"first\n")
    assert finding.output.endswith(b"[passed its limit of 32 MiB of output]")
    assert len(finding.output) < 33 * 2**20


@pytest.mark.parametrize("bwrap", [None, "echo 'bwrap: No permissions to create new namespace' >&2; exit 1"])
async def test_without_bubblewrap_auto_warns_and_required_is_a_failure(folder, monkeypatch, caplog, bwrap):
    if bwrap:
        folder.write("bwrap", f"#!/bin/sh\n{bwrap}").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder.path))
    monkeypatch.setattr(logging.getLogger("blackboard.agents"), "handlers", [caplog.handler])
    reason = "No permissions to create new namespace" if bwrap else "bubblewrap is not installed"
    run = [sys.executable, "-S", "-c", ""]
    board = gate("command", settings={"run": run, "sandbox": "required"}, retries=0)

    finding = await check(run, sandbox="auto")
    result = await board.run("Go", candidate=CANDIDATE)

    assert (finding.outcome, finding.sandbox[:6]) == ("pass", "none: ")
    assert reason in finding.sandbox
    assert "without a sandbox" in caplog.text
    assert (result.reason, result.evidence) == ("unavailable", [])
    assert reason in (await errors(board))[0]


async def test_a_sandbox_that_worked_and_then_breaks_is_a_failure_even_on_auto(folder, monkeypatch):
    wrapper = folder.write("bwrap", f'#!/bin/sh\nexec {shutil.which("bwrap")} "$@"')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder.path), prepend=os.pathsep)
    assert (await shell("true", sandbox="auto")).sandbox.startswith("bubblewrap")
    wrapper.write_text("#!/bin/sh\necho out of namespaces; exit 1")

    with pytest.raises(Exception, match="did not start: out of namespaces"):
        await shell("true", sandbox="auto")


@both_ways
async def test_a_reporter_that_outlives_the_runner_may_finish_its_report(sandbox):
    script = f"(while kill -0 $$ 2>/dev/null; do :; done; sleep 0.1; echo '{PASSING}' >r.xml) &"

    assert (await shell(script, junit="r.xml", sandbox=sandbox)).outcome == "pass"


@both_ways
async def test_a_server_that_is_left_running_is_not_waited_for_long(sandbox, monkeypatch):
    monkeypatch.setattr("blackboard_agents._command.running.LINGER_SECONDS", 0.1)

    assert (
        await shell(f"sleep 1000 & echo '{PASSING}' >r.xml", junit="r.xml", sandbox=sandbox)
    ).outcome == "pass"


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        ('const { test } = require("node:test");\nprocess.exit(0);\ntest("never runs", () => {});', "fail"),
        ('require("node:assert").ok("a plain script");', "pass"),
    ],
)
async def test_a_node_test_file_that_ends_before_its_tests_has_not_passed(source, outcome):
    run = ["node", "--test", "--test-reporter=junit", "--test-reporter-destination=r.xml"]

    assert (await check(run, junit="r.xml", files={"a.test.js": source})).outcome == outcome


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        ("made-up-token", "made-up-token"),
        ("postgres://app:made@up@db.invalid/app", "made@up"),
        ("postgres://app:made%2Fup@db.invalid/app", "made/up"),
        ("host=db.invalid password='made up' user=app", "made up"),
        ("Server=db.invalid;Pwd=madeup;", "madeup"),
        ("app:madeup@tcp(db.invalid)/app", "madeup"),
        ('{"token": "madeup"}', "madeup"),
        ("first-line\nsecond-line", "second-line"),
        ('made"up-token', 'made\\"up-token'),
    ],
)
async def test_what_pass_env_gives_is_blanked_with_the_passwords_in_it(monkeypatch, value, printed):
    monkeypatch.setenv("GIVEN", value)
    monkeypatch.setenv("CI", "true")
    script = 'printf "%s|%s|%s" "$GIVEN" "$(cat printed)" $CI'

    finding = await shell(script, files={"printed": printed}, pass_env=["GIVEN", "CI"], sandbox="off")

    assert finding.output == finding.attachments["output.log"] == b"[redacted]|[redacted]|true"


async def test_a_secret_is_blanked_in_a_report_too(monkeypatch):
    monkeypatch.setenv("API_KEY", "made<up")
    script = (
        """echo '<testsuite><testcase name="a"><failure>made&lt;up</failure></testcase></testsuite>' >r.xml"""
    )

    assert (await shell(script, junit="r.xml", pass_env=["API_KEY"])).output.startswith(
        b"FAILED a\n[redacted]\n"
    )


async def test_the_exit_status_of_a_pass_is_boilerplate():
    assert list((await shell("true")).boilerplate) == ["[exit status 0, no output]"]
    assert list((await shell("false")).boilerplate) == []
