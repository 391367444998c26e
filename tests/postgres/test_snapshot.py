"""Snapshots of real databases, loaded back with psql."""

import re
import secrets
import subprocess
import tracemalloc

import psycopg
import pytest

from blackboard import UsageError
from blackboard_agents.postgres.installed import program
from blackboard_agents.postgres.snapshot import Choices, UnmaskedError, take_snapshot

KEY = b"k" * 32


class Databases:
    """A source, and a copy to load its snapshot into."""

    def __init__(self, server_url, path):
        self.path = path
        self.server_url = server_url
        self.names = []
        self.source = self.create()

    def create(self, options=""):
        self.names.append(f"snapshot_{secrets.token_hex(6)}")
        run(self.server_url, f"CREATE DATABASE {self.names[-1]} STRATEGY file_copy {options}")
        return f"{self.server_url.rpartition('/')[0]}/{self.names[-1]}"

    def fill(self, sql):
        run(self.source, sql)

    def take(self, on_table=lambda name: None, **choices):
        return take_snapshot(self.source, self.path, KEY, Choices(**choices), on_table)

    def problems(self, **choices):
        with pytest.raises(UnmaskedError) as stopped:
            self.take(**choices)
        assert list(self.path.parent.iterdir()) == []
        return stopped.value.problems

    def load(self, warning=""):
        copy = self.create()
        command = [program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", self.path, copy]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        assert warning in done.stderr if warning else not done.stderr
        return copy


def run(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def make_databases(server_url, tmp_path):
    made = Databases(server_url, tmp_path / "out" / "snapshot.sql")
    yield made
    for name in made.names:
        run(server_url, f"DROP DATABASE {name} WITH (FORCE)")


databases = pytest.fixture(make_databases, name="databases")


def test_every_kind_of_column_is_masked_and_loads(databases):
    databases.fill(r"""
        CREATE EXTENSION citext;
        CREATE DOMAIN address AS varchar(40) CHECK (VALUE LIKE '%@%');
        CREATE TYPE mood AS ENUM ('calm');
        CREATE TYPE card AS (holder text, pin int, more text[]);
        CREATE TABLE "Odd % name" (
          id int GENERATED ALWAYS AS IDENTITY, gone text, "a""b" text, c char(12), ci citext, d address,
          ds address[], grid text[], j json, jb jsonb, raw bytea, ip inet, net cidr, mac macaddr, u uuid,
          words tsvector, card card, cards card[], n name, mood mood, price numeric, born date, span int4range,
          loud text GENERATED ALWAYS AS (upper("a""b")) STORED);
        ALTER TABLE "Odd % name" DROP gone;
        INSERT INTO "Odd % name" VALUES (DEFAULT, E'secret\t\\N\n\\.\r', 'secret', 'Secret', 'secret@x.org',
          '{secret@x.org}', '{{secret,NULL},{"a, \"secret\\",""}}', '{"secret": ["secret\n", 1]}',
          '{"secret": {"b": "\u0073ecret"}}', 'secret', '192.0.2.77', '198.51.100.0/24', '08:00:2b:01:02:03',
          'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', $$secret:1A 'it''s \\ secret'$$,
          ROW('a "secret"', 7, '{secret,"x y"}'), ARRAY[ROW('secret\', NULL, NULL)::card], 'secret',
          'calm', 1.50, '1990-02-03', '[1,5)');
        INSERT INTO "Odd % name" DEFAULT VALUES;
        CREATE MATERIALIZED VIEW seen AS SELECT d FROM "Odd % name";
        CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES;
        CREATE TABLE parent (a text); CREATE TABLE child () INHERITS (parent);
        INSERT INTO child VALUES ('secret');
        COMMENT ON TABLE parent IS 'secret';
        SELECT lo_from_bytea(0, 'secret');
    """)

    summary = databases.take()

    text = databases.path.read_text()
    for value in ("ecret", b"secret".hex(), "192.0.2", "198.51.100", "08:00:2b", "a0eebc99"):
        assert value not in text
    assert re.match(r"-- blackboard snapshot, as of \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\n", text)
    assert not re.search(r"^\\[a-z]|OWNER TO|GRANT", text, re.MULTILINE)
    assert (summary.tables, summary.rows) == (4, 4)
    assert summary.notes == ["Large objects are left out. The columns that point to them stay."]
    copy = databases.load()
    for query in (
        """SELECT id, length("a""b"), length(c), length(raw), array_dims(grid), grid[1][2], length(grid[2][1]),
             (card).pin, length((cards[1]).holder), (cards[1]).more, length(words), masklen(net), mood, price,
             born, span, loud = upper("a""b"), d = ds[1], ci = c::citext, j -> n ->> 1, jb ? n, num_nulls(d, j, u)
           FROM "Odd % name" ORDER BY id""",
        'SELECT count(*) FROM seen JOIN "Odd % name" USING (d)',
        "SELECT (SELECT count(*) FROM bare), (SELECT count(*) FROM parent)",
        'INSERT INTO "Odd % name" DEFAULT VALUES RETURNING id',
    ):
        assert run(copy, query) == run(databases.source, query)


def test_unique_indexes_foreign_keys_and_partitions_still_hold(databases):
    databases.fill("""
        CREATE EXTENSION citext;
        CREATE TABLE users (email text UNIQUE, login varchar(9), code char(6) UNIQUE, nick citext UNIQUE);
        CREATE UNIQUE INDEX ON users (lower(login));
        INSERT INTO users SELECT (ARRAY['Desk', 'desk'])[n % 2 + 1] || n / 2, initcap(to_hex(n)), n, 'N' || n
          FROM generate_series(1, 300) n;
        CREATE TABLE orders (email varchar(30) REFERENCES users (email), code varchar REFERENCES users (code),
          nick citext REFERENCES users (nick), year int) PARTITION BY LIST (year);
        CREATE TABLE recent PARTITION OF orders FOR VALUES IN (2025) PARTITION BY HASH (email);
        CREATE TABLE even PARTITION OF recent FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF recent FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO orders SELECT email, code, lower(nick), 2025 FROM users;
    """)

    assert databases.take().notes == []

    copy = databases.load()
    assert run(copy, "SELECT count(*), count(DISTINCT lower(email)) FROM orders") == [(300, 151)]
    databases.path.unlink()
    [problem] = databases.problems(keep=["users.email"])
    assert "orders_email_fkey would break: orders.email is masked, and users.email is kept" in problem


def test_a_column_that_cannot_be_masked_is_named_until_it_is_kept_or_blanked(databases):
    databases.fill("""
        CREATE SCHEMA app;
        CREATE TYPE app.text AS RANGE (subtype = text);
        CREATE TABLE app.places (page xml NOT NULL, spot point, names app.text, area txid_snapshot NOT NULL, born date);
        INSERT INTO app.places VALUES ('<a>secret</a>', '(1,2)', '[a,b]', '10:20:', '1990-02-03');
    """)

    problems = databases.problems(blank=["places.area"])

    assert [problem.split()[0] for problem in problems] == [
        f"app.places.{name}" for name in ("page", "spot", "names", "area")
    ]
    assert "Add --blank app.places.page, or --keep app.places.page" in problems[0]
    assert "it is NOT NULL, and txid_snapshot has no empty value" in problems[3]
    databases.take(keep=["app.places.*"], blank=["places.page", "*.spot", "places.born"])
    assert "\n\t\\N\t[a,b]\t10:20:\t\\N\n" in databases.path.read_text()
    databases.load()


def test_rules_that_masks_would_break_are_all_named_at_once(databases):
    databases.fill("""
        CREATE DOMAIN country AS text CONSTRAINT known CHECK (VALUE IN ('Norway'));
        CREATE DOMAIN tag AS text CONSTRAINT tagged CHECK (VALUE LIKE 'tag%');
        CREATE TABLE t (state text CONSTRAINT states CHECK (state IN ('open')), land country, tags tag[],
          email text CHECK (email ~ '^[a-z]+@[a-z.]+$'), stage text, seat int, flag text, doc jsonb,
          kind text NOT NULL GENERATED ALWAYS AS (doc ->> 'kind') STORED);
        CREATE UNIQUE INDEX live ON t (seat) WHERE stage <> 'deleted';
        CREATE INDEX flags ON t ((flag::boolean));
        INSERT INTO t SELECT 'open', 'Norway', '{tagged}', 'a@b.org', 'deleted', 1, 'true', '{"kind": "x"}'
          FROM generate_series(1, 2);
        CREATE TABLE sales (region text) PARTITION BY LIST (region);
        CREATE TABLE north PARTITION OF sales FOR VALUES IN ('north');
        INSERT INTO sales VALUES ('north');
    """)

    problems = databases.problems()

    assert sorted(problem.partition(". To go on")[0] for problem in problems) == [
        "The check known would not hold for masked t.land",
        "The check states would not hold for masked t.state",
        "The check tagged would not hold for masked t.tags",
        "The generated column t.kind would not hold for masked t.doc",
        "The index flags would not hold for masked t.flag",
        "The index live would not hold for masked t.stage",
        "The partitioning of public.sales would not hold for masked sales.region",
    ]
    summary = databases.take(
        keep=["t.stage", "t.flag", "sales.region"],
        keep_keys=["t.doc"],
        drop_checks=["known", "states", "tagged"],
    )
    assert summary.kept == ["sales.region", "t.flag", "t.stage"]
    assert run(databases.load(), "SELECT count(*) FROM t WHERE land <> 'Norway' AND kind IS NOT NULL") == [
        (2,)
    ]


def test_what_cannot_be_tried_beforehand_gets_a_note_or_a_warning(databases):
    databases.source = databases.create("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    databases.fill("""
        CREATE TABLE t (name text CONSTRAINT named CHECK (name <> ''), day text UNIQUE,
          again text GENERATED ALWAYS AS (day) STORED CONSTRAINT back REFERENCES t (day));
        INSERT INTO t VALUES ('Éloïse Müller-Nuñez', '3 March 2020');
        CREATE UNIQUE INDEX initial ON t (left(day, 1));
        CREATE MATERIALIZED VIEW days AS SELECT day::date FROM t;
    """)

    back, initial, named = databases.take().notes

    assert back.startswith("The foreign key back joins a generated column")
    assert initial.startswith("The index initial is unique over an expression")
    assert named.startswith("The check named could not be tried")
    copy = databases.load(warning="The materialized view public.days is left empty")
    assert run(copy, "SELECT length(name) FROM t") == [(19,)]


def test_an_invalid_index_stays_invalid(databases):
    databases.fill("CREATE TABLE t (a text); INSERT INTO t VALUES ('x'), ('x')")
    with pytest.raises(psycopg.errors.UniqueViolation):
        databases.fill("CREATE UNIQUE INDEX CONCURRENTLY half ON t (a)")

    databases.take()

    assert run(databases.load(), "SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid") == [
        ("half",)
    ]


def test_a_policy_keeps_its_roles_and_no_foreign_login_is_copied(databases):
    databases.fill("""
        CREATE TABLE t (a int); CREATE POLICY "my TO rule" ON t FOR SELECT TO pg_monitor USING (a > 0);
        GRANT SELECT ON t TO pg_monitor;
        CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER far FOREIGN DATA WRAPPER nothing;
        CREATE USER MAPPING FOR PUBLIC SERVER far OPTIONS (password 'secret');
    """)

    databases.take()

    assert "secret" not in databases.path.read_text()
    assert run(databases.load(), "SELECT policyname, roles FROM pg_policies") == [
        ("my TO rule", ["pg_monitor"])
    ]


def test_rows_written_meanwhile_are_not_seen_and_the_source_is_read_only(databases):
    databases.fill("""
        CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int REFERENCES a);
        CREATE SEQUENCE calls;
        CREATE TABLE c (t text CONSTRAINT counted CHECK (nextval('calls') > 0 AND t <> ''));
        INSERT INTO c VALUES ('x');
    """)

    def write(table):
        if table == "public.b":
            databases.fill("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)")

    summary = databases.take(write)

    assert summary.rows == 1
    assert run(databases.source, "SELECT count(*), (SELECT last_value FROM calls) FROM b") == [(1, 1)]
    assert "counted could not be tried on masked rows" in summary.notes[0]


def test_a_lost_connection_leaves_the_last_snapshot_whole(databases):
    databases.fill("CREATE TABLE t (a text)")
    databases.path.parent.mkdir()
    databases.path.write_text("the last one")

    def cut(table):
        databases.fill(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND application_name = 'blackboard snapshot'"
        )

    with pytest.raises(UsageError, match="Can't read the source"):
        databases.take(cut)

    assert [path.read_text() for path in databases.path.parent.iterdir()] == ["the last one"]


def test_rows_hidden_by_row_security_are_an_error(databases):
    databases.fill("""
        CREATE TABLE t (a text); INSERT INTO t VALUES ('x');
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO pg_monitor;
    """)
    databases.source += "?options=-crole%3Dpg_monitor"

    with pytest.raises(UsageError, match=r"row-level security.*BYPASSRLS"):
        databases.take()


def test_memory_does_not_grow_with_the_table(databases):
    databases.fill("CREATE TABLE t AS SELECT repeat('x', 20000)::bytea AS a FROM generate_series(1, 1500)")
    tracemalloc.start()
    try:
        databases.take()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 25_000_000 < databases.path.stat().st_size / 2


@pytest.mark.parametrize(
    ("choices", "advice"),
    [
        ({"keep": ["users.emial"]}, "Did you mean users.email?"),
        ({"blank": ["email"]}, "Write TABLE.COLUMN"),
        ({"blank": ["users.email"]}, "users_pkey needs its values to differ"),
        ({"drop_checks": ["users_pkey"]}, "names no validated CHECK"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(databases, choices, advice):
    databases.fill("CREATE TABLE users (email text PRIMARY KEY)")

    with pytest.raises(UsageError, match=re.escape(advice)):
        databases.take(**choices)
