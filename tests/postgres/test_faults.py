"""Migrations that were judged wrongly, many of them re-created from public reports, each beside its fix."""

import json

import pytest

from blackboard_agents.postgres.installed import program
from tests.postgres.gate import judged
from tests.postgres.test_snapshot import make_databases, run
from tests.support.folder import ROOT

databases = pytest.fixture(make_databases, name="databases")

CASES = ROOT.parent / "shared" / "data" / "faults" / "migrations"
ABSENT = pytest.mark.skip(reason=f"the cases are not in this repository, and {CASES} is absent")
SHARED = [pytest.param(path.parent, id=path.parent.name) for path in sorted(CASES.glob("*/case.json"))]
WANTED = {"stop": {"fail", "person"}, "pass": {"pass"}, "pass-or-person": {"pass", "person"}}


@pytest.fixture(scope="module")
def first_with():
    """Many cases have the same snapshot, and the gate loads each path once."""
    return {}


@pytest.mark.parametrize("case", SHARED or [pytest.param(None, marks=ABSENT)])
def test_a_case_gets_its_verdict_and_its_fix_is_not_refused(case, server_url, first_with, request):
    about = json.loads((case / "case.json").read_text())
    snapshot = first_with.setdefault((case / "snapshot.sql").read_bytes(), case / "snapshot.sql")
    for extension in about["with"].get("extensions", []):
        if not run(server_url, f"SELECT 1 FROM pg_available_extensions WHERE name = '{extension}'"):
            pytest.skip(f"{program('initdb').parent} has no {extension}; `make test-postgres` does")
    if about["sqlstate"] == "42883" and run(server_url, "SELECT 1 FROM pg_proc WHERE proname = 'uuidv7'"):
        pytest.skip("it needs a source that lacks uuidv7()")
    if about["masked"]:
        databases = request.getfixturevalue("databases")
        if not run(server_url, "SELECT 1 FROM pg_roles WHERE rolname = 'kiosk'"):
            run(server_url, "CREATE ROLE kiosk")
        databases.fill(snapshot.read_text())
        databases.take()
        snapshot = databases.path
    name, candidate = about.get("name", "up.sql"), case / about["candidate"]
    files = {name: (case / "migration.sql").read_bytes()}
    if candidate.is_dir():
        files = {path.name: path.read_bytes() for path in candidate.iterdir()}

    verdict, output = judged(snapshot, files, **about["with"])
    fixed, fixed_output = judged(snapshot, {name: (case / "fixed.sql").read_bytes()}, **about["with"])

    assert verdict in WANTED[about["want"]], output
    # Only masks can leave a right migration to a person.
    assert fixed == "pass" or (fixed == "person" and fixed_output.startswith("MASKED")), fixed_output
