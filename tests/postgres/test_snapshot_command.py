"""`blackboard snapshot`, as a user runs it."""

import base64
import os
import re
import shutil
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from blackboard import UsageError
from blackboard_agents.postgres import installed
from blackboard_agents.postgres.snapshot import Choices, load_key, take_snapshot
from tests.support.waiting import until

from .test_snapshot import KEY, make_databases

databases = pytest.fixture(make_databases, name="databases")

ADDRESSES = ["Marguerite.Okafor@clinic.example", "marguerite.okafor@clinic.example", "tobias@harbour.example"]
USERS = f"""
CREATE TABLE users (id bigserial PRIMARY KEY, email text NOT NULL UNIQUE);
INSERT INTO users (email) SELECT unnest(ARRAY{ADDRESSES});
"""
BOARD = """
[board]
name = "migrations"

[agents.writer]
role = "generator"
uses = "team.py:write"

[agents.dry_run]
role = "verifier"
tier = "data"
uses = "postgres"
with = { snapshot = "snapshot.sql", url = "SCRATCH" }

[policies.default]
generator = "writer"
require = ["dry_run"]
"""
TEAM = """
from blackboard import Draft

INDEX = "CREATE UNIQUE INDEX CONCURRENTLY users_lower ON users (lower(email));"
REPAIR = '''UPDATE users u SET email = id || '.' || email
WHERE EXISTS (SELECT FROM users o WHERE lower(o.email) = lower(u.email) AND o.id < u.id);'''


def write(work):
    if work.round == 1:
        return Draft(files={"up.sql": INDEX}, statement="Safe.")
    (work.folder / "heard.txt").write_text(work.feedback)
    return Draft(files={"up.sql": REPAIR + INDEX}, statement="Duplicates are marked first.")
"""


def password_of(url):
    return conninfo_to_dict(url)["password"]


def fake_pg_dump(folder, script):
    folder.write("bin/pg_dump", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return f"{folder.path / 'bin'}{os.pathsep}{os.environ['PATH']}"


def all_that_is_in(export):
    """Every file, and what each run of base64 in it decodes to."""
    raw = b"\n".join(path.read_bytes() for path in export.rglob("*") if path.is_file())
    runs = re.findall(rb"[A-Za-z0-9+/]{24,}", raw)
    return b"\n".join([raw, *(base64.b64decode(run + b"==") for run in runs if len(run) % 4 != 1)])


def test_the_duplicate_reaches_the_generator_and_no_address_reaches_the_export(folder, cli, databases):
    databases.fill(USERS)
    # Under the same URL, later tests in this process would no longer have the server as their private one.
    scratch = f"{databases.server_url}?application_name=scratch"
    folder.write("blackboard.toml", BOARD.replace("SCRATCH", scratch))
    folder.write("team.py", TEAM)

    done = folder.run("snapshot", BLACKBOARD_SOURCE_URL=databases.source)
    result = cli.json("run", "Make addresses unique, ignoring case")
    cli("export", "log")

    as_of = re.match(r"Wrote snapshot.sql: 3 rows in 1 table, as of (\S+)Z\.\n", done.stdout)[1]
    masked = re.search(r"^2\t(.*)", (folder.path / "snapshot.sql").read_text(), re.MULTILINE)[1]
    heard = (folder.path / "heard.txt").read_text()
    assert "23505" in heard
    assert f"Key (lower(email))=({masked}) is duplicated." in heard
    assert (result["outcome"], result["rounds"]) == ("verified", 2)
    assert result["evidence"][0]["as_of"].startswith(as_of)
    exported = all_that_is_in(folder.path / "log").lower()
    assert masked.encode() in exported
    assert b"duplicates are marked first" in exported
    for word in (b"marguerite", b"okafor", b"clinic", b"tobias", b"harbour"):
        assert word not in exported


def test_the_key_stays_in_the_state_folder_and_decides_the_masks(folder, databases):
    databases.fill(USERS)
    parts = conninfo_to_dict(databases.source)
    libpq = {f"PG{name.replace('dbname', 'database').upper()}": value for name, value in parts.items()}

    report = folder.json("snapshot", "--out", "a.sql", **libpq)

    assert (report["masked"], report["unmasked"]) == (["users.email"], ["users.id"])
    key_file, first = folder.path / ".blackboard" / "snapshot.key", (folder.path / "a.sql").read_text()
    assert key_file.stat().st_mode & 0o077 == 0
    assert (key_file.parent / ".gitignore").read_text() == "*\n"
    assert key_file.read_text().strip() not in first
    assert parts["password"] not in first
    take_snapshot(databases.source, databases.path, load_key(key_file), Choices())
    assert databases.path.read_text().partition("\n")[2] == first.partition("\n")[2]


def test_a_key_from_the_environment_needs_no_file_and_must_be_long(tmp_path, monkeypatch):
    monkeypatch.setenv("BLACKBOARD_SNAPSHOT_KEY", "a" * 32)
    assert load_key(tmp_path / "one") == load_key(tmp_path / "two")
    assert list(tmp_path.iterdir()) == []

    monkeypatch.setenv("BLACKBOARD_SNAPSHOT_KEY", "short")
    with pytest.raises(UsageError, match="at least 32"):
        load_key(tmp_path / "one")


def test_each_column_that_needs_a_choice_gets_a_line(folder, cli, databases, monkeypatch):
    databases.fill("CREATE TABLE t (a xml, b point)")
    monkeypatch.setenv("BLACKBOARD_SOURCE_URL", databases.source)

    lines = cli("snapshot", status=2).stderr.splitlines()

    assert [line.split()[0] for line in lines] == ["t.a", "t.b", "error:"]
    assert [path.name for path in folder.path.iterdir()] == [".blackboard"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_command_line_holds_the_password_and_sigterm_leaves_no_file(folder, databases):
    databases.fill(USERS)
    with psycopg.connect(databases.source) as blocker:
        blocker.execute("LOCK users")
        path = fake_pg_dump(folder, f'echo "$@" >> calls; exec {shutil.which("pg_dump")} "$@"')
        process = folder.start("snapshot", databases.source, PATH=path).says("warning: Others may see")
        until(lambda: blocker.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)

        command_line = Path(f"/proc/{process.popen.pid}/cmdline").read_text()

        assert process.stop() == 130
    assert "snapshot\0***" in command_line
    assert password_of(databases.source) not in command_line + process.stderr
    assert sorted(path.name for path in folder.path.iterdir()) == [".blackboard", "bin", "calls"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'pg_dump (PostgreSQL) 9.6.1'", "is version 9, and can't read a PostgreSQL"),
        ('[ "$1" = --version ] || { echo "$PGPASSWORD: $*" >&2; exit 1; }', "the schema: ***: --section"),
    ],
)
def test_a_pg_dump_that_cannot_do_it_is_named(folder, databases, monkeypatch, script, message):
    monkeypatch.setenv("PATH", fake_pg_dump(folder, script))

    with pytest.raises(UsageError, match=re.escape(message)) as error:
        databases.take()

    assert str(error.value).count("***") <= 1  # the password was in its environment, not in its arguments


def test_a_missing_pg_dump_or_extra_says_what_to_install(databases, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(installed, "_HOMES", ())
    with pytest.raises(UsageError, match="`pg_dump` is not on PATH"):
        databases.take()

    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match="needs the extra `postgres`"):
        databases.take()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda url, _: make_conninfo(url, password="hunter2"), "password authentication failed"),
        (lambda url, _: make_conninfo(url, dbname="absent"), 'database "absent" does not exist'),
        (lambda url, empty: make_conninfo(url, host=empty, password="hunter2"), "Can't connect"),
        (lambda url, _: make_conninfo(url, sslpassword="hunter2"), "service file"),
        (lambda url, _: url.replace("postgresql:", "mysql:"), "not a PostgreSQL URL"),
        (lambda url, _: url.replace("@", "%zzhunter2@"), "percent-encode"),
        (lambda url, empty: url.replace("@", "@hunter2@") + f"?host={empty}", "percent-encode"),
        (lambda url, empty: url.replace("@", "/hunter2@") + f"?host={empty}", "percent-encode"),
    ],
)
def test_a_wrong_source_is_explained_without_its_password(server_url, tmp_path, change, message):
    with pytest.raises(UsageError, match=message) as error:
        take_snapshot(change(server_url, str(tmp_path)), tmp_path / "snapshot.sql", KEY, Choices())

    assert not re.search(f"hunter2|{password_of(server_url)}", str(error.value))
    assert list(tmp_path.iterdir()) == []


def test_only_a_regular_file_is_replaced(server_url, tmp_path):
    os.mkfifo(tmp_path / "pipe")

    with pytest.raises(UsageError, match="not a regular file"):
        take_snapshot(server_url, tmp_path / "pipe", KEY, Choices())
