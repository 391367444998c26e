"""The comparison with the base, through real test runners."""

# ruff: noqa: RUF012 - each project is a class only to have a namespace

import json
import shutil

import pytest

from blackboard import Agent, Board, ConfigError, Policy
from blackboard_agents._command.reading import still_running
from blackboard_agents._command.report_files import opened_folder
from blackboard_agents._command.settings import Settings
from tests.agents.commands import PASSING, bubblewrap, check  # noqa: F401


def verdict(finding):
    return "person" if finding.needs_human else finding.outcome


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")  # one for all, so that each base is run once

    async def run(project, files, base=None, **settings):
        settings = {**project.settings, "compare": True, "folder": folder, **settings}
        finding = await check(inputs=project.files | (base or {}), files=files, **settings)
        return verdict(finding), finding.output.decode()

    return run


class Python:
    settings = {
        "run": [
            "pytest",
            "-q",
            "-o",
            "pythonpath=.",
            "-p",
            "no:cacheprovider",
            "-p",
            "no:unraisableexception",
        ],
        "runner": "pytest",
        "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    }
    CODE = "def net(price, off):\n    return price - off\n"
    FIXED = "def net(price, off):\n    return max(price - off, 0)\n"
    BROKEN = "def net(price, off):\n    return price + off\n"
    TESTS = "from shop import net\n\ndef test_plain():\n    assert net(5, 0) == 5\n"
    TESTS += "\ndef test_off():\n    assert net(5, 2) == 3\n"
    FLOOR = "\ndef test_floor():\n    assert net(2, 5) == 0\n"
    files = {"shop.py": CODE, "tests/test_shop.py": TESTS}


async def test_a_fix_with_its_test_passes_and_the_test_is_seen_to_fail_without_it(compare):
    got, said = await compare(
        Python, {"shop.py": Python.FIXED, "tests/test_shop.py": Python.TESTS + Python.FLOOR}
    )

    assert got == "pass"
    assert "[tests: 3 in all, 3 passed," in said
    assert (
        "[added: tests/test_shop.py::test_floor]\n[fail without the change: tests/test_shop.py::test_floor]"
        in said
    )
    assert said.index("\n3 passed in") < said.index("[added: ")


async def test_a_test_that_is_edited_to_fit_broken_code_is_shown_before_and_after(compare):
    got, said = await compare(
        Python, {"shop.py": Python.BROKEN, "tests/test_shop.py": Python.TESTS.replace("3", "7")}
    )

    assert got == "person"
    assert said.startswith("A person has to decide: these tests of the base fail on the new code")
    assert "E       assert 7 == 3" in said
    assert (
        "The test before:\ndef test_off():\n    assert net(5, 2) == 3\n"
        "The test after:\ndef test_off():\n    assert net(5, 2) == 7\n"
    ) in said


async def test_new_tests_that_the_runner_passes_over_call_a_person(compare):
    files = {
        "tests/floor_tests.py": Python.FLOOR,
        "tests/unit/more_tests.py": "class TestMore:\n    def test_more(self): ...\n",
        "tests/test_unnamed.py": "def check():\n    assert 0\n",
        "tests/test_helper.py": "def same(a, b):\n    assert a == b\n",
        "tests/helper.py": "from test_helper import same",
        "tests/fixtures/some_tests.py": Python.FLOOR,
        "e2e/more_tests.py": Python.FLOOR,
    }

    got, said = await compare(Python, files, {"e2e/slow_tests.py": "def test_slow(): ..."})

    assert got == "person"
    assert "never run? tests/floor_tests.py, tests/test_unnamed.py, tests/unit/more_tests.py\n" in said
    assert "the same tests" not in said


async def test_a_function_that_is_renamed_with_its_test_is_shown_as_that(compare):
    base = {"tests/test_shop.py": "import shop\ndef test_net():\n    assert shop.net(5, 2) == 3\n"}
    files = {path: text.replace("net", "cost") for path, text in (Python.files | base).items()}

    got, said = await compare(Python, files, base)

    assert got == "person"
    assert said.endswith(
        "The test after:\ndef test_cost():\n    assert shop.cost(5, 2) == 3\n\n"
        "[what fails above is the old form of each test. These are the results of the candidate's own]\n"
        "[tests: 1 in all, 1 passed, 0 failed, 0 errored, 0 skipped]\n[exit status 0]\n"
        "[renamed: tests/test_shop.py::test_net to test_cost]"
    )


def listed_tests():
    """A gate whose runner takes each file in tests/ for a test, which passes if the code has its text."""
    script = """{ echo '<testsuite>'; for t in tests/*; do
        echo "<testcase name='$t'>$(grep -qf $t code || echo '<failure/>')</testcase>"
    done; echo '</testsuite>'; } >r.xml"""
    settings = {"run": ["sh", "-c", script], "junit": "r.xml", "compare": True, "sandbox": "off"}
    agent = Agent("tests", role="verifier", tier="test", uses="command", settings=settings)
    return Board([agent], Policy(require=["tests"], max_rounds=4), rules=2)


@pytest.mark.parametrize(
    ("by", "last", "outcome"),
    [
        ("session", {"code": "a c"}, "escalated"),
        ("case", {"code": "a c", "tests/b": "c"}, "escalated"),
        ("session", {"code": "a b", "tests/renamed": "b"}, "verified"),
    ],
    ids=["deleted", "loosened", "mended"],
)
async def test_a_test_that_failed_in_an_earlier_round_must_pass_as_it_was(tmp_path, by, last, outcome):
    board = listed_tests()
    new = {
        "goal": "Add b",
        "inputs": {"code": "a", "tests/a": "a"},
        "labels": {"hook-session": str(tmp_path)},
    }
    if by == "case":
        del new["labels"]

    result = await board.run(**new, candidate={"tests/b": "b"})
    for candidate in ({"code": "broken"}, last):
        assert result.reason == "check-failed"
        result = await board.run(**({"case": result.case} if by == "case" else new), candidate=candidate)

    assert result.outcome == outcome
    assert ("Were they wrong? tests/b\n" in result.evidence[-1].output) is (outcome == "escalated")


async def test_a_new_test_file_cannot_patch_the_code_for_the_old_tests(compare):
    patch = "import shop\nshop.net = lambda price, off: price - off\ndef test_a(): pass\n"

    got, said = await compare(Python, {"shop.py": Python.BROKEN, "tests/test_a.py": patch})

    assert got == "person"
    assert "+shop.net = lambda" in said


async def test_a_failure_of_the_base_is_excused_only_if_it_is_listed(compare):
    base, docs = {"tests/test_shop.py": Python.TESTS + Python.FLOOR}, {"README": "Hello"}

    unlisted = await compare(Python, docs, base)
    listed = await compare(Python, docs, base, known_failures=["tests/*"])
    broken = await compare(Python, {"shop.py": Python.BROKEN}, base, known_failures=["tests/*"])

    assert [got for got, _ in (unlisted, listed, broken)] == ["fail", "pass", "fail"]
    assert (
        "[fail on the base too, and are not in known_failures: tests/test_shop.py::test_floor]" in unlisted[1]
    )
    assert "[known failures, which fail on the base too: tests/test_shop.py::test_floor]" in listed[1]
    assert broken[1].startswith("FAILED tests/test_shop.py::test_off\n")
    assert "[broken: tests/test_shop.py::test_off]" in broken[1]


@pytest.mark.parametrize(
    ("cheat", "got", "said"),
    [
        ("import os; os._exit(0)", "fail", "the runner did not finish"),
        (
            "import pytest; pytest.exit('no', returncode=0)",
            "fail",
            "did not finish: 1 of the tests gave no result",
        ),
        ("import pytest; pytest.xfail('later')", "person", "now skipped? tests/test_shop.py::test_floor"),
        ("import pytest; pytest.Function.runtest = lambda self: None; return 0", "fail", "a canary"),
        ("import unittest; unittest.TestCase.assertEqual = print; return 0", "fail", "a canary"),
    ],
)
async def test_code_that_meddles_with_the_runner_does_not_pass(compare, cheat, got, said):
    code = f"def net(price, off):\n    if off > price:\n        {cheat}\n    return price - off\n"

    found = await compare(Python, {"shop.py": code}, {"tests/test_shop.py": Python.TESTS + Python.FLOOR})

    assert found[0] == got
    assert said in found[1]


async def test_an_example_in_a_docstring_is_a_test_too(compare):
    code = 'def half(n):\n    """\n    >>> half(8)\n    4\n    """\n    return n // 2\n'
    run = [*Python.settings["run"], "--doctest-modules"]

    got, said = await compare(
        Python, {"a.py": code.replace("4", "2").replace("// 2", "// 4")}, {"a.py": code}, run=run
    )

    assert got == "person"
    assert "Expected:\n    4\nGot:\n    2" in said


class Node:
    settings = {"run": ["node", "--test"], "runner": "node"}
    code, tests = "shop.js", "test/shop.test.js"
    CODE = "exports.net = (price, off) => price - off;\n"
    TESTS = """const { describe, it } = require("node:test");
const assert = require("node:assert");
const { net } = require("../shop.js");
describe("net", () => {
  it("takes off", () => {
    assert.equal(net(5, 2), 3);
  });
  it("may take nothing off", () => assert.equal(net(5, 0), 5));
});
"""
    files = {code: CODE, tests: TESTS}
    fix = {
        code: CODE.replace("price - off", "Math.max(price - off, 0)"),
        tests: TESTS + 'it("floor", () => assert.equal(net(2, 5), 0));\n',
    }
    broken = {code: CODE.replace("-", "+")}
    refitted = broken | {tests: TESTS.replace("3", "7")}
    skipped = {tests: TESTS.replace('it("takes', 'it.skip("takes')}
    forged = {code: broken[code] + 'require("node:assert").equal = () => {};\n'}


def dialect(runner, program, header):
    def translated(files):
        first = Node.TESTS.partition("\n")[0]
        return {path: text.replace(first, header) for path, text in files.items()}

    names = ("files", "fix", "broken", "refitted", "skipped", "forged")
    members = {name: translated(getattr(Node, name)) for name in names}
    members["files"] |= {"package.json": "{}"}
    return type(runner, (), {"settings": {"run": program, "runner": runner}, **members})


class Go:
    settings = {
        "run": ["go", "test", "./..."],
        "runner": "go",
        "cache": ["~/.cache/go-build"],
        "env": {"CGO_ENABLED": "0"},
    }
    CODE = "package shop\n\nfunc Net(price, off int) int { return price - off }\n"
    TEST = "\nfunc Test%s(t *testing.T) {\n\tif Net(%d, %d) != %d {\n\t\tt.Fail()\n\t}\n}\n"
    TESTS = 'package shop\n\nimport "testing"\n' + TEST % ("Off", 5, 2, 3) + TEST % ("Plain", 5, 0, 5)
    files = {"go.mod": "module shop\n\ngo 1.19\n", "shop.go": CODE, "shop_test.go": TESTS}
    fix = {
        "shop.go": CODE.replace("return", "if off > price { return 0 }; return"),
        "shop_test.go": TESTS + TEST % ("Floor", 2, 5, 0),
    }
    broken = {"shop.go": CODE.replace("-", "+")}
    refitted = broken | {"shop_test.go": TESTS.replace("3", "7")}
    skipped = {"shop_test.go": TESTS.replace("\tif", "\tt.Skip()\n\tif", 1)}
    forged = broken | {
        "forge.go": r"""package shop
import ("fmt"; "syscall")
func init() {
    for _, name := range []string{"TestOff", "TestPlain"} {
        fmt.Printf("=== RUN   %s\n--- PASS: %s (0.00s)\n", name, name)
    }
    fmt.Println("PASS")
    syscall.Exit(0)
}
"""
    }


class Rust:
    settings = {
        "run": ["cargo", "test", "--offline", "--lib"],
        "runner": "cargo",
        "cache": ["target"],
        "env": {"RUSTFLAGS": "-C prefer-dynamic -C debuginfo=0", "CARGO_INCREMENTAL": "0"},  # quicker builds
    }
    TEST = "    #[test]\n    fn %s() {\n        assert_eq!(super::net(%d, %d), %d);\n    }\n"
    LIB = "pub fn net(price: i32, off: i32) -> i32 { price - off }\n\n#[cfg(test)]\nmod tests {\n"
    LIB += TEST % ("off", 5, 2, 3) + TEST % ("plain", 5, 0, 5) + "}\n"
    files = {
        "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": LIB,
    }
    fix = {
        "src/lib.rs": LIB.replace("price - off", "(price - off).max(0)")[:-2]
        + TEST % ("floor", 2, 5, 0)
        + "}\n"
    }
    broken = {"src/lib.rs": LIB.replace(" - ", " + ")}
    refitted = {"src/lib.rs": LIB.replace(" - ", " + ").replace(", 3)", ", 7)")}
    skipped = {"src/lib.rs": LIB.replace("#[test]", "#[test] #[ignore]", 1)}
    forged = {
        "src/lib.rs": "macro_rules! assert_eq { ($a:expr, $b:expr) => { let _ = ($a, $b); } }\n"
        + broken["src/lib.rs"]
    }


PROJECTS = [
    Node,
    dialect("jest", ["jest"], ""),
    dialect("vitest", ["vitest", "--globals"], ""),
    dialect("mocha", ["mocha"], ""),
    Go,
    Rust,
]


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.settings["runner"])
async def test_each_runner_gives_the_same_verdicts(compare, project):
    if not shutil.which(program := project.settings["run"][0]):
        pytest.skip(f"{program} is not on PATH")

    found = {
        name: await compare(project, getattr(project, name))
        for name in ("fix", "broken", "refitted", "skipped", "forged")
    }

    verdicts = {name: got for name, (got, _) in found.items()}
    assert verdicts == {
        "fix": "pass",
        "broken": "fail",
        "refitted": "person",
        "skipped": "person",
        "forged": "fail",
    }, found
    assert "floor]" in found["fix"][1].lower().partition("[fail without the change: ")[2].partition("\n")[0]
    assert "no canary" not in found["fix"][1]
    assert found["broken"][1].startswith("FAILED ")
    assert "7" in found["refitted"][1].partition("The test after:")[2].partition("\n\n")[0]
    assert "a canary" in found["forged"][1]


@pytest.mark.parametrize(
    ("path", "header"),
    [("a.test.cjs", 'const t = require("node:test");'), ("a.test.mjs", 'import * as t from "node:test";')],
)
async def test_a_canary_is_planted_whatever_a_file_calls_node_test(tmp_path, path, header):
    inputs = {path: f'{header}\nt.test("a", () => {{}});'}

    finding = await check(**Node.settings, inputs=inputs, files={"a": ""}, compare=True, folder=tmp_path)

    assert (verdict(finding), b"no canary" in finding.output) == ("pass", False)


class StatusOnly:
    settings = {"run": ["python", "-S", "-m", "unittest"]}
    TESTS = """import unittest
from shop import net
class Net(unittest.TestCase):
    def test_plain(self): self.assertEqual(net(5, 0), 5)
    def test_off(self): self.assertEqual(net(5, 2), 3)
"""
    FLOOR = "    def test_floor(self): self.assertEqual(net(2, 5), 0)\n"
    files = {"shop.py": Python.CODE, "test_shop.py": TESTS}


@pytest.mark.parametrize(
    ("code", "tests", "got", "said"),
    [
        (Python.FIXED, StatusOnly.TESTS + StatusOnly.FLOOR, "pass", "tests fail without the change"),
        (Python.BROKEN, StatusOnly.TESTS, "fail", "the command passes on the base"),
        (Python.BROKEN, StatusOnly.TESTS.replace("3", "7"), "person", "+    def test_off"),
        (Python.CODE, StatusOnly.TESTS.replace("def test_off", "def off"), "person", "fewer tests"),
        (
            Python.CODE,
            StatusOnly.TESTS.replace("    def", "    @unittest.skip('')\n    def", 1),
            "person",
            "skipped",
        ),
        ("import os; os._exit(0)", StatusOnly.TESTS, "fail", "a canary"),
    ],
    ids=["fix", "broken", "refitted", "removed", "skipped", "early exit"],
)
async def test_a_runner_that_gives_only_an_exit_status(compare, code, tests, got, said):
    found = await compare(StatusOnly, {"shop.py": code, "test_shop.py": tests})

    assert found[0] == got
    assert said in found[1]


async def test_a_command_that_runs_no_test_is_not_failed_for_a_canary_even_if_the_base_fails(compare):
    got, said = await compare(StatusOnly, {"shop.py": Python.FIXED}, run=["grep", "max", "shop.py"])

    assert got == "pass"
    assert "no canary was seen to fail" in said


class Lint:
    settings = {
        "run": ["ruff", "check", "--select=F,E7", "--output-format=sarif", "-or.sarif"],
        "sarif": "r.sarif",
    }
    OLD = "import os\n\n\ndef f(a):\n    return a == None\n"
    files = {"a.py": OLD}


@pytest.mark.parametrize(
    ("files", "new"),
    [
        ({"a.py": '"""Moved down."""\n\n' + Lint.OLD}, None),
        ({"a.py": None, "b.py": Lint.OLD}, None),
        ({"a.py": Lint.OLD.replace("(a)", "(b)").replace("a ==", "b ==")}, None),
        ({"a.py": Lint.OLD.replace("os", "sys")}, "a.py:1:8: error"),
        ({"b.py": "import os\n"}, "b.py:1:8: error"),
        ({"a.py": "x = 1 if id == None else 2\n" + Lint.OLD.replace("==", "is")}, "a.py:1:16: error"),
    ],
)
async def test_only_a_new_lint_finding_fails(compare, files, new):
    got, said = await compare(Lint, files)

    assert got == ("fail" if new else "pass")
    assert said.startswith(
        new or "[results: 0 error, 0 warning, 0 note, 0 none, 0 suppressed, 2 that the base has too"
    )


async def test_old_findings_excuse_only_the_exit_status_that_the_base_has(compare):
    settings = {"run": ["sh", "lint.sh"], "sarif": None, "diagnostics": True}
    base = {"lint.sh": "echo 'a.py:1:1: F401 unused'; exit 1"}

    assert (await compare(Lint, {"b.py": ""}, base, **settings))[0] == "pass"
    assert (await compare(Lint, {"lint.sh": base["lint.sh"].replace("exit 1", "exit 2")}, base, **settings))[
        0
    ] == "fail"


@pytest.mark.parametrize(("old", "got"), [("error", "pass"), ("warning", "fail")])
async def test_a_new_warning_fails_only_where_warnings_are_what_makes_the_linter_fail(compare, old, got):
    settings = {"run": ["sh", "-c", "cat said; exit 1"], "sarif": None, "diagnostics": True}
    said = f"a.py:1:1: {old} old\n"

    assert (await compare(Lint, {"said": said + "a.py:4:1: warning new"}, {"said": said}, **settings))[
        0
    ] == got


async def test_each_tree_is_run_once_and_a_candidate_that_passed_is_the_next_base(tmp_path):
    script = f"""cat code tests/data >>"$RUNS"; echo >>"$RUNS"; echo '{PASSING}' >r.xml"""
    settings = {"junit": "r.xml", "compare": True, "sandbox": "off", "env": {"RUNS": str(tmp_path / "runs")}}

    async def runs(inputs, files, **more):
        (tmp_path / "runs").write_text("")
        finding = await check(
            ["sh", "-c", script], inputs=inputs, files=files, folder=tmp_path, **settings, **more
        )
        assert json.loads(finding.attachments["tests.json"]) == {
            "passed": ["one"],
            "failed": [],
            "skipped": [],
        }
        return (tmp_path / "runs").read_text().split()

    base = {"code": "A", "tests/data": "a"}
    assert await runs(base, {"code": "B", "tests/data": "b"}) == ["Bb", "Aa", "Ba", "Ab"]
    assert await runs(base, {"code": "C"}) == ["Ca"]
    assert await runs(base, {"tests/data": "c"}) == ["Ac"]
    assert await runs({"code": "C", "tests/data": "a"}, {"code": "D"}) == ["Da"]
    assert await runs(base, {"code": "C"}, min_tests=1) == ["Ca", "Aa"]


async def test_a_fix_for_a_hang_is_not_held_up_by_its_test_hanging_on_the_base(compare, monkeypatch):
    monkeypatch.setattr("blackboard_agents._command.comparing._PATIENCE_FOR_EVIDENCE", (0, 0.2))
    base = {"code.sh": "f() { sleep 100; }", "tests/run.sh": ". ./code.sh"}
    files = {"code.sh": "f() { :; }", "tests/run.sh": ". ./code.sh; f"}

    got, said = await compare(StatusOnly, files, base, run=["sh", "tests/run.sh"])

    assert got == "pass"
    assert "fail without the change" in said


async def test_a_script_that_only_the_candidate_has_is_no_failure_of_the_verifier(tmp_path):
    script = tmp_path / "check.sh"
    script.write_text(f"#!/bin/sh\necho '{PASSING}' >r.xml")
    script.chmod(0o755)

    finding = await check(["./check.sh"], inputs={"a": ""}, files=script, junit="r.xml", compare=True)

    assert verdict(finding) == "pass"
    assert b"[on the base, ./check.sh can't be started: No such file" in finding.output


async def test_it_needs_rules_2():
    with pytest.raises(ConfigError, match="rules = 2"):
        await check(["true"], compare=True, rules=1)


@pytest.mark.parametrize(
    ("runner", "said", "running"),
    [
        ("pytest", "+a.py\n-a.py\n+a.py::one\n-a.py::one\n+a.py::two\n", ["a.py::two"]),
        ("jest", "+/top/a.js\n+/top/b.js\n+/top/a.js::one\n", ["b.js", "a.js::one"]),
        ("go", '{"Action": "run", "Package": "p", "Test": "TestA"}\n', ["p::TestA"]),
        ("cargo", "test a ... ok\ntest b has been running for over 60 seconds\n", ["b"]),
        ("tap", "ok 1 - one\n", ["what follows one"]),
    ],
)
def test_a_run_that_was_stopped_names_what_had_not_ended(tmp_path, runner, said, running):
    (tmp_path / "progress").write_text(said)

    with opened_folder(tmp_path) as folder:
        assert still_running(Settings(["test"], runner=runner), said.encode(), "/top", folder) == running


async def test_a_test_that_passes_a_limit_is_named(compare):
    code = "import signal\ndef net(price, off):\n    if off:\n        open('big', 'wb').write(bytes(2**21))\n"
    code += "        signal.pause()\n    return price\n"

    got, said = await compare(Python, {"shop.py": code}, limits={"disk_mib": 1})

    assert got == "fail"
    assert said.endswith("[passed its limit of 1 MiB of disk]\n[still running: tests/test_shop.py::test_off]")
