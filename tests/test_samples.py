"""The samples in the docs that have placeholders, or stand among commands that no test runs."""

import http.client
import json
import os
import re
import shlex
import shutil
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from benchmarks.reflection.__main__ import main as reflection
from tests.agents.commands import bubblewrap  # noqa: F401
from tests.benchmarks.test_reflection_command import TASK
from tests.cli import boards, repository
from tests.cli.conftest import cli  # noqa: F401
from tests.llm.server import ModelServer, Status
from tests.postgres.conftest import server_url  # noqa: F401
from tests.postgres.test_snapshot import make_databases
from tests.postgres.test_snapshot_command import USERS
from tests.support.docs import SHELL, VENV_PATH, blocks, not_printed, runnable
from tests.support.folder import ROOT
from tests.support.forked import forked_path
from tests.support.nats_server import free_port, program
from tests.support.waiting import SECONDS, until

databases = pytest.fixture(make_databases, name="databases")


def samples(page, mark):
    return [text for _, text in blocks(ROOT / page, mark)]


def filled(text, placeholder, value):
    assert placeholder in text
    return text.replace(placeholder, str(value))


def words(line):
    return shlex.split(line, comments=True)


def start(folder, line, *more, path=VENV_PATH):
    return folder.start(*words(line), *more, program=[], PATH=path)


def shell(folder, script, **env):
    process = folder.start(script, program=SHELL, PATH=forked_path(), **env)
    assert process.wait() == 0, process.stderr
    return process.stdout


def copy(folder, *names):
    for name in names:
        left_out = shutil.ignore_patterns(".*", "board", "nats", "node_modules")
        shutil.copytree(ROOT / name, folder.path / name, ignore=left_out)


@pytest.fixture
def blackboard(cli, folder):  # noqa: F811
    """The command, in a folder whose board has one verified case."""
    boards.set_up(folder)
    cli.case, cli.board = cli.json("run", *boards.GOOD)["case"], cli.json("status")["board"]
    return cli


def test_the_demo(folder):
    command, shown = samples("README.md", "demo")
    [make] = runnable(command)
    copy(folder, "examples/unique_emails")
    shutil.copy(ROOT / "Makefile", folder.path)

    # With this virtualenv, so that it installs nothing.
    demo = start(folder, make, "--assume-old=.venv/installed", f"BIN={Path(sys.executable).parent}")

    assert demo.wait() == 0, demo.stderr
    assert not_printed(shown, demo.stdout) == []
    assert "Cases: 1 verified" in demo.stdout


def test_a_receipt_is_checked(blackboard, folder):
    [verify] = samples("docs/guides/ci.md", "receipt")
    folder.write("receipt.json", blackboard("receipt", blackboard.case).stdout)

    assert "verified" in shell(folder, filled(verify, "BOARD_ID", blackboard.board))


def test_the_console_serves_a_board_and_an_export(blackboard, folder):
    [sample] = samples("docs/guides/console.md", "console")
    blackboard("export", "export")
    lines = runnable(filled(sample, "BOARD_ID", blackboard.board))

    # On any port, since the default one may be taken.
    for ui in [start(folder, line, "--http", "0") for line in lines]:
        link = urlsplit(until(lambda ui=ui: re.search(r"http://\S+(?=\s)", ui.stdout))[0])
        with closing(http.client.HTTPConnection(link.netloc, timeout=SECONDS)) as visit:
            visit.request("GET", f"/?{link.query}")
            with visit.getresponse() as signed_in:
                signed_in.read()
            visit.request("GET", "/", headers={"Cookie": signed_in.headers["Set-Cookie"].partition(";")[0]})
            assert b"Say good" in visit.getresponse().read()


def test_someone_is_paged(blackboard, folder):
    [notify] = samples("docs/guides/escalations.md", "pager")
    folder.write("page-someone", "#!/bin/sh\ncat > paged\n").chmod(0o755)
    case = blackboard.json("run", *boards.GOOD, "--label", "priority=sev1", status=3)["case"]

    start(folder, notify).says("Told of an escalation")

    assert json.loads((folder.path / "paged").read_text())["case"] == case


def test_a_server_starts_on_the_generated_config(folder):
    [sample] = samples("docs/guides/fleet.md", "access")
    address = f"127.0.0.1:{free_port()}"
    write, serve = runnable(filled(sample, "nats.example.com", address))
    boards.set_up(folder)
    path = f"{Path(program()).parent}{os.pathsep}{VENV_PATH}"

    assert start(folder, write, path=path).wait() == 0
    server = start(folder, serve, path=path).says("Server is ready")

    assert f"Listening for client connections on {address}" in server.stderr
    assert "TLS required" in server.stderr


async def test_an_mcp_client_starts_the_server_from_its_config(folder):
    setup, config = (
        filled(text, "/path/to/project", folder.path) for text in samples("docs/guides/mcp.md", "mcp")
    )
    repository.start(folder)
    repository.add_venv(folder.path)
    shell(folder, "\n".join(runnable(setup)))
    [server] = json.loads(config)["mcpServers"].values()

    async with Client(StdioServerParameters(**server, env={"PATH": VENV_PATH})) as client:
        assert "submit_change" in [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.parametrize(
    ("target", "host"), [(0, "nats-0"), (1, "nats-0.nats")], ids=["compose", "kubernetes"]
)
def test_a_deployment_is_prepared(folder, target, host):
    first, *targets = samples("docs/guides/deployment.md", "deploy")
    copy(folder, "deploy", "examples/unique_emails")

    assert "Prepared board" in shell(folder, "\n".join(runnable(first + targets[target])))
    assert f'url = "tls://{host}:4222,' in (folder.path / "deploy/board/blackboard.toml").read_text()


def test_a_costly_limit_is_tried_in_full(folder):
    [sample] = samples("docs/reference/limits.md", "limits")

    # With a word that picks one limit of them all.
    said = shell(folder, f"{sample.strip()} 'config size'", PYTHONPATH=str(ROOT), TMPDIR=str(folder.path))

    assert json.loads(said)["at"] is None


def test_the_reflection_benchmark_calls_the_model_as_its_flags_say(folder, monkeypatch):
    [[line]] = map(runnable, samples("docs/internals/reflection-benchmark.md", "reflection"))
    tasks = [TASK | {"task_id": f"double-{number}"} for number in range(30)]
    monkeypatch.setattr("benchmarks.reflection.__main__.read_human_eval", lambda: tasks)

    with ModelServer() as server:
        server.script(*[Status(401)] * 30)  # which stops it. tests/benchmarks has a whole run
        command = words(filled(line, "http://127.0.0.1:8080", server.url))
        result = CliRunner().invoke(reflection, [*command[3:], "--results", str(folder.path / "results")])

    assert command[:3] == ["python", "-m", "benchmarks.reflection"]
    assert "openai:smol failed: HTTP 401" in result.stderr
    assert (server.calls[0].body["model"], server.calls[0].body["temperature"]) == ("smol", 0.6)


def test_a_snapshot_is_taken_and_says_what_the_docs_show(cli, folder, databases, monkeypatch):  # noqa: F811
    session, first_line, large_table = samples("docs/guides/snapshots.md", "snapshot")
    session = filled(session, "postgresql://reader@db.internal/shop", databases.source)
    script = "\n".join(re.findall(r"^\$ (.*)", session, re.MULTILINE))
    databases.fill(USERS)

    said = shell(folder, script)

    [as_of] = re.findall(r"as of (\S+Z)", said)
    shown = re.sub(r"(?m)^\$ .*\n", "", session)
    assert said == filled(shown, "2026-01-31T12:00:00Z", as_of)
    assert (
        (folder.path / "snapshot.sql")
        .read_text()
        .startswith(filled(first_line, "2026-01-31T12:00:00Z", as_of))
    )

    databases.fill(f"DROP TABLE users; {filled(large_table, '1000000', 100)}")
    monkeypatch.setenv("BLACKBOARD_SOURCE_URL", databases.source)
    assert "100 rows in 1 table" in cli("snapshot").stdout
