"""`init --template migration`, in a repository."""

import subprocess
import tomllib

import pytest

from blackboard._config.config_file import load_config
from blackboard._rules.matching import matching_paths
from blackboard._worker.loading import load_agent
from tests.postgres.test_own_command import ALEMBIC, DJANGO


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run(["git", "-C", folder.path, *identity, *arguments], check=True, capture_output=True)


def commit(folder, files):
    for path, text in files.items():
        folder.write(path, text)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "A change")


@pytest.mark.parametrize(
    ("files", "expected", "next_one"),
    [
        (
            {"api/db/migration/2026/V1__a.sql": "", **{f"src/test/db/V{n}__a.sql": "" for n in "123"}},
            {"runner": "flyway", "files": "/api/db/migration/**"},
            "java/db/migrations/V2_1__B.java",
        ),
        (
            {f"migrations/{name}/001_a.sql": "-- +goose Up" for name in ("mysql", "postgres", "sqlite")},
            {"runner": "goose", "files": "/migrations/postgres/**"},
            "migrations/postgres/002_b.go",
        ),
        (
            {"db/[x]/2026_a.sql": "-- migrate:up", "db/schema.sql": ""},
            {"runner": "dbmate", "files": "/db/\\[x\\]/**"},
            "db/[x]/2027_b.sql",
        ),
        ({"1_a.up.sql": "", "1_a.down.sql": ""}, {"runner": "golang-migrate", "files": "/**"}, "2_b.up.sql"),
        (
            {"prisma/migrations/0_init/migration.sql": ""},
            {"runner": "prisma", "files": "/prisma/migrations/**"},
            "prisma/migrations/1_b/migration.sql",
        ),
        (
            {"sql/1_a.up.sql": "", "sql/2_b.up.sql": "", **DJANGO},
            {"runner": "golang-migrate", "files": "/sql/**"},
            "shop/migrations/0002_b.py",
        ),
        ({"db/migrations/001_a.sql": ""}, {"files": "/db/migrations/**"}, "db/migrations/002_b.sql"),
        (
            DJANGO,
            {"run": ["python3", "manage.py", "migrate", "--no-input"]},
            "blog/migrations/0001_initial.py",
        ),
        (
            {f"backend/{path}": text for path, text in ALEMBIC.items()},
            {"run": ["alembic", "upgrade", "head"], "cwd": "backend"},
            "backend/db/versions/second.py",
        ),
        ({"db/migrate/2026_a.rb": "class A < ActiveRecord::Migration[7.1]"}, {}, "db/migrate/2027_b.rb"),
    ],
)
def test_init_finds_the_runner_and_scopes_the_check(cli, folder, files, expected, next_one):
    commit(folder, files)

    cli("init", "--template", "migration")

    check = tomllib.loads((folder.path / "blackboard.toml").read_text())["agents"]["dry-run"]
    assert check["with"] == {"snapshot": "snapshot.sql", "on_data_loss": "review", **expected}
    others = ["README.md", "app/models.py", "app/migrations/__init__.py"]
    assert matching_paths([next_one, *others], tuple(check["when"]["paths"])) == [next_one]
    config = load_config(folder.path)
    assert all(load_agent(config, agent) for agent in config.agents.values() if agent.runs_here)


def test_the_config_gates_a_migration_and_skips_any_other_change(cli, folder):
    commit(folder, {"db/1_a.up.sql": "CREATE TABLE t (a int);", ".gitignore": "snapshot.sql"})
    assert "Found 1 migration (golang-migrate) in db." in cli("init", "--template", "migration").stdout
    commit(folder, {"snapshot.sql": "CREATE TABLE t AS SELECT 1 a;"})

    def outcome(files, status):
        commit(folder, files)
        return cli.json("run", "A change", "--git", "HEAD~1..HEAD", "--once", status=status)["outcome"]

    assert outcome({"db/2_b.up.sql": "ALTER TABLE t ADD b int;"}, 0) == "verified"
    assert outcome({"db/3_c.up.sql": "ALTER TABLE t DROP a;"}, 3) == "escalated"
    assert outcome({"README.md": "Words."}, None) == "unchecked"
