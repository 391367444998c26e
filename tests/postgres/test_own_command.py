"""Real Django and Alembic projects, migrated by their own commands in the sandbox."""

import sys

import pytest

from blackboard import ConfigError

from .test_runners import gate, verdict

LONG_NAME = "002_".ljust(50, "a")  # on the wire its size comes first, and reads as a digit
BUYERS = """
CREATE TABLE shop_buyer (id int PRIMARY KEY, email varchar(80));
INSERT INTO shop_buyer VALUES (1, 'ada@example.com'), (2, NULL);
"""


def django_migration(after, *operations):
    return f"""from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = {[("shop", after)] if after else []}
    operations = [{", ".join(operations)}]
"""


DJANGO = {
    "manage.py": """import os, sys
from django.core.management import execute_from_command_line
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
execute_from_command_line(sys.argv)
""",
    # As on a developer's machine. The gate's clone answers there, to any name and password.
    "settings.py": """INSTALLED_APPS = ["shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "shop", "USER": "dev", "HOST": "localhost"}}
""",
    "shop/__init__.py": "",
    "shop/migrations/__init__.py": "",
    "shop/migrations/0001_initial.py": django_migration(
        None,
        """migrations.CreateModel("Buyer", [("id", models.IntegerField(primary_key=True)),
        ("email", models.CharField(max_length=80, null=True))])""",
    ),
}
REQUIRE_EMAIL = 'migrations.AlterField("buyer", "email", models.CharField(max_length=80))'
FILL_EMAIL = """migrations.RunPython(
    lambda apps, _: apps.get_model("shop", "Buyer").objects.filter(email=None).update(email="unknown"))"""


def alembic_revision(name, after, body):
    return f"""import sqlalchemy as sa
from alembic import op

revision: str = "{name}"
down_revision = {after!r}

def upgrade():
    {body}
"""


ALEMBIC = {
    "alembic.ini": "[alembic]\nscript_location = db\n",
    "db/env.py": """import os
from alembic import context
from sqlalchemy import create_engine

with create_engine(os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")).connect() as connection:
    context.configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()
""",
    "db/versions/first.py": alembic_revision("a1", None, "raise AssertionError('it is applied already')"),
}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    path = tmp_path_factory.mktemp("frameworks") / "s.sql"
    path.write_text(f"""{BUYERS}
        CREATE TABLE alembic_version (version_num varchar(32) PRIMARY KEY); INSERT INTO alembic_version VALUES ('a1');
        CREATE TABLE django_migrations (id serial PRIMARY KEY, app text, name text, applied timestamptz);
        INSERT INTO django_migrations (app, name) VALUES ('shop', '0001_initial');""")
    return path


def django(snapshot, files, base=DJANGO):
    return gate(snapshot, files, base, run=["python", "manage.py", "migrate"], venv=sys.prefix)


def alembic(snapshot, body):
    files = {"db/versions/second.py": alembic_revision("b2", "a1", body)}
    return gate(
        snapshot, files, ALEMBIC, run=["alembic", "upgrade", "head"], venv=sys.prefix, on_data_loss="review"
    )


def script(snapshot, code, **settings):
    """A runner of a team's own, which records its migration once `code` has run."""
    text = f"""import psycopg
db = psycopg.connect(autocommit=True)
{code}
db.execute("INSERT INTO django_migrations (name) VALUES (%s)", ["{LONG_NAME}"])
"""
    files = {f"migrations/{LONG_NAME}.py": text}
    return gate(snapshot, files, run=["python", *files], venv=sys.prefix, **settings)


def test_a_django_migration_that_meets_a_null_fails_in_the_servers_words(snapshot):
    files = {
        "shop/migrations/0002_email.py": django_migration("0001_initial", REQUIRE_EMAIL),
        "report.sql": "SELECT 1",
    }

    finding = django(snapshot, files)

    assert verdict(finding) == "fail"
    assert "SQLSTATE: 23502" in finding.output
    assert 'ALTER COLUMN "email" SET NOT NULL' in finding.output
    assert "THE COMMAND ended with exit status 1" in finding.output


def test_a_right_django_migration_passes_after_those_that_the_snapshot_lacks(snapshot):
    base = DJANGO | {"shop/migrations/0002_fill.py": django_migration("0001_initial", FILL_EMAIL)}

    finding = django(
        snapshot, {"shop/migrations/0003_email.py": django_migration("0002_fill", REQUIRE_EMAIL)}, base
    )

    assert verdict(finding) == "pass", finding.output
    assert "these ran first: shop/migrations/0002_fill.py" in finding.output
    assert "shop_buyer: AccessExclusiveLock" in finding.output


def test_a_right_alembic_migration_passes_and_its_history_is_not_judged(snapshot):
    finding = alembic(snapshot, 'op.add_column("shop_buyer", sa.Column("phone", sa.Text))')

    assert verdict(finding) == "pass", finding.output
    assert "shop_buyer.phone: column added" in finding.output


def test_an_alembic_migration_that_cuts_values_with_no_error_is_caught(snapshot):
    finding = alembic(
        snapshot,
        'op.alter_column("shop_buyer", "email", type_=sa.String(5), postgresql_using="email::varchar(5)")',
    )

    assert verdict(finding) in ("fail", "person")
    assert "shop_buyer.email: 1 value" in finding.output


def test_a_migration_that_the_command_does_not_record_is_not_verified(snapshot):
    files = {"other/migrations/0001_initial.py": django_migration(None)}

    finding = gate(snapshot, files, run=["true"])

    assert verdict(finding) == "person"
    assert "recorded no migration other/migrations/0001_initial.py" in finding.output
    assert verdict(gate(snapshot, {"shop/models.py": ""}, DJANGO, run=["true"])) != "pass"
    assert "APPLIED MIGRATION EDITED" in django(snapshot, {"shop/migrations/0001_initial.py": ""}).output


def test_a_command_that_passes_a_limit_of_the_gates_needs_a_person(snapshot, monkeypatch):
    monkeypatch.setattr("blackboard_agents.postgres.plans.relay.STATEMENTS_MAX", 3)

    finding = script(snapshot, 'while True: db.execute("SELECT 1")')

    assert verdict(finding) == "person"
    assert "THE COMMAND sent more than 3 statements" in finding.output


def test_the_command_gets_its_folder_mounts_and_variables_and_no_secret_reaches_the_evidence(
    snapshot, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_KEY", "tangerine-42")
    (tmp_path / "note").write_text("mounted")
    code = f"""import os, psycopg
key, db = os.environ["SHOP_KEY"], psycopg.connect(autocommit=True)
print(*os.listdir(), open("{tmp_path}/note").read(), os.environ["STAGE"], key)
db.execute(f"SELECT '{{key:.>118}}'::int")  # the list of statements cuts this inside the key
"""
    settings = {"cwd": "api", "mounts": [str(tmp_path)], "env": {"STAGE": "test"}, "pass_env": ["SHOP_*"]}

    finding = gate(
        snapshot,
        {"api/migrations/2_a.py": code},
        run=["python", "migrations/2_a.py"],
        venv=sys.prefix,
        **settings,
    )

    assert verdict(finding) == "fail"
    assert "migrations mounted test [redacted]" in finding.output
    assert "tanger" not in finding.output


def test_a_command_that_is_not_there_is_not_the_candidates_fault(snapshot):
    with pytest.raises(ConfigError, match="migrate is not an executable file"):
        gate(snapshot, {"migrations/002_a.py": ""}, run=["bin/migrate"])


def test_each_statement_is_seen_however_it_is_sent(snapshot):
    code = """
db.execute("CREATE EXTENSION pg_buffercache; CREATE TABLE a (n int); ALTER TABLE a OWNER TO app")
with db.pipeline():
    for n in range(2):
        db.execute("INSERT INTO a VALUES (%s)", [n], prepare=True)
with db.cursor().copy("COPY a FROM stdin") as copy:
    copy.write_row([7])
try:
    db.execute("SELECT 1/0")
except psycopg.DataError:
    assert db.execute("SELECT sum(n) FROM a").fetchone() == (8,)
"""

    finding = script(snapshot, code, roles=["app"], extensions=["pg_buffercache"])

    assert verdict(finding) == "pass", finding.output
    for line in (
        "CREATE TABLE a (n int); -> CREATE TABLE",
        "($1) -> INSERT 0 1",
        "-> COPY 1",
        "1/0 -> failed",
    ):
        assert line in finding.output


def test_the_command_cannot_lift_the_time_out(snapshot):
    code = 'db.execute("SET statement_timeout = 0"); db.execute("SELECT pg_sleep(600)")'

    finding = script(snapshot, code, statement_timeout="100ms")

    assert verdict(finding) == "fail"
    assert "SQLSTATE: 57014" in finding.output
