"""JUnit XML and SARIF, as real tools write them and as code under test might."""

import json
import os

import msgspec
import pytest

from blackboard_agents._command.judging import judge
from blackboard_agents._command.junit import read_junit
from blackboard_agents._command.reading import Outputs, read_run
from blackboard_agents._command.report_files import ReportError, is_report, opened_folder
from blackboard_agents._command.results import Results
from blackboard_agents._command.results import Tests as Counts
from blackboard_agents._command.sarif import read_sarif
from blackboard_agents._command.settings import Settings
from tests.agents.commands import PASSING
from tests.shared_data import VECTORS

FAILING = '<testsuite><testcase name="two"><failure message="1 != 2"/></testcase></testsuite>'


def samples(kind):
    folder = VECTORS.parent / kind
    if not folder.is_dir():
        pytest.skip(f"real tools' reports are not in this repository, and {folder} is absent")
    expected = json.loads((folder / "expected.json").read_text())
    return [(name, (folder / name).read_bytes(), answer) for name, answer in expected.items()]


@pytest.fixture
def judged(folder):
    def run(files, status=0, log=b"", **settings):
        for name, content in files.items():
            folder.write(name, content if isinstance(content, bytes) else content.encode())
        settings = msgspec.convert({"run": ["x"], **settings}, Settings)
        with opened_folder(folder.path) as top:
            return judge(settings, read_run(settings, status, log, Outputs(top, "/work")))

    return run


def suite(*cases):
    return f"<testsuite>{''.join(cases)}</testsuite>"


def sarif(*results, **run):
    return json.dumps({"version": "2.1.0", "runs": [{"tool": {"driver": {}}, "results": results, **run}]})


def rule(name, level):
    return {"id": name, "defaultConfiguration": {"level": level}}


def test_real_junit_reports_give_the_expected_counts(judged):
    for name, data, expected in samples("junit"):
        tests = Counts()
        if name == "pytest-interrupted.xml":  # its second case is a test that started, and has no result
            expected |= {"testcases": 1, "outcome": "fail"}
        if expected["testcases"] is None:
            with pytest.raises(ReportError):
                read_junit(data, tests)
        else:
            read_junit(data, tests)
            counts = {"testcases": tests.counts.total(), "flaky": tests.flaky}
            counts |= {key: tests.counts[key] for key in ("failed", "errored", "skipped")}
            assert counts == {key: expected[key] for key in counts}, name
        outcome = expected.get("outcome_with_exit_code", expected["outcome"])
        assert judged({name: data}, junit=name).passed == (expected["outcome"] == "pass"), name
        assert judged({}, expected.get("exit_code", 0), junit=name).passed == (outcome == "pass"), name


def test_real_sarif_reports_give_the_expected_counts(judged):
    for name, data, expected in samples("sarif"):
        results = Results()
        read_sarif(data, results)
        for level in ("error", "warning", "note", "none"):
            # In some entries, a remark has taken the key `note`.
            assert isinstance(expected[level], str) or results.counts[level] == expected[level], (name, level)
        assert results.suppressed == expected["suppressed"], name
        assert bool(results.problems) == (expected["outcome"] == "error"), name
        assert judged({name: data}, sarif=name).passed == (expected["outcome"] == "pass"), name


@pytest.mark.parametrize(
    "report",
    [
        b"\xef\xbb\xbf\r\n" + PASSING.encode(),
        f'<?xml version="1.0" encoding="utf-8"?>{PASSING}'.encode("utf-16"),
        f'<?xml version="1.0" encoding="utf-16"?>{PASSING}',
        PASSING.encode("utf-16-be"),
        ('<?xml version="1.0" encoding="Shift_JIS"?>' + suite('<testcase name="試験"/>')).encode("shift_jis"),
        '<j:testsuites xmlns:j="urn:x"><j:testcase/></j:testsuites>',
        f'<!DOCTYPE testsuite SYSTEM "junit.dtd">{PASSING}',
        f'<testsuites tests="9" failures="9"><testsuite>{PASSING}</testsuite></testsuites>',
        suite('<testcase name="\x1b[32mok\x1b[0m">\x00\x08&#27;&#x1B;&#x0;<!-- \x1b --></testcase>'),
        suite("<testcase/>", '<testcase><skipped type="todo"/><failure>not yet</failure></testcase>'),
        suite("<testcase><flakyFailure>once</flakyFailure></testcase>"),
        suite("<testcase><system-out><![CDATA[<failure/>]]></system-out></testcase>"),
    ],
)
def test_a_report_of_one_passed_test_passes(judged, report):
    judgement = judged({"r.xml": report}, junit="r.xml")

    assert (judgement.passed, judgement.score) == (True, 1)


@pytest.mark.parametrize(
    ("report", "said"),
    [
        ("", "it is empty"),
        (PASSING[:-3], "not well-formed"),
        (PASSING + FAILING, "not well-formed"),
        (b"<testsuite><testcase name='\xff'/></testsuite>", "not valid utf-8"),
        (f'<?xml version="1.0" encoding="zip"?>{PASSING}', "is unknown"),
        ("<html><testcase/></html>", "its root is <html>"),
        ('<testsuite tests="6"/>', "no test was executed"),
        (suite("<testcase><skipped/></testcase>", '<testcase status="notrun"/>'), "no test was executed"),
        (suite("<testcase><skipped/><failure/><error/></testcase>"), "0 failed, 1 errored, 0 skipped"),
        (suite('<testcase name="a" status="failed"/>'), "FAILED a"),
        (suite('<testcase name="a"/><testcase time="0.001"/>'), "the run did not finish"),
        (suite('<testcase name="a"><failure>\x1b[31mred\x1b[0m\x07</failure></testcase>'), "FAILED a\nred"),
        (suite("<testcase/><error>no database</error>"), "no database"),
        ('<!DOCTYPE t [<!ENTITY e "<testcase/>">]><testsuite>&e;</testsuite>', "never expanded"),
        ("<testsuite>" * 300 + "<testcase/>" + "</testsuite>" * 300, "nest more than"),
    ],
    ids=lambda value: value[:24],
)
def test_a_faulty_junit_report_never_passes(judged, report, said):
    judgement = judged({"r.xml": report}, junit="r.xml")

    assert not judgement.passed
    assert said in judgement.output().decode()


def test_a_pass_needs_a_good_exit_status_and_a_good_report(judged):
    assert not judged({"r.xml": PASSING}, 2, junit="r.xml").passed
    assert not judged({"r.xml": FAILING}, 1, junit="r.xml", ok_exit=[0, 1]).passed
    assert not judged({"r.xml": PASSING}, junit="r.xml", sarif="missing.sarif").passed


def test_min_tests_counts_executed_tests_over_every_file_that_matches(judged):
    files = {"out/a.xml": PASSING, "m/out/b.xml": suite("<testcase/><testcase><skipped/></testcase>")}
    files |= {"out/empty.xml": suite(), "out/deeper/c.xml": FAILING, "out/a.txt": FAILING}

    assert judged(files, junit="**/out/*.xml", min_tests=2).passed
    assert b"only 2 executed, and min_tests is 3" in judged({}, junit="**/out/*.xml", min_tests=3).output()
    assert not judged({"out/cut.xml": "<testsuite"}, junit="**/out/*.xml").passed


def test_links_pipes_and_huge_files_are_not_read(judged, folder, make_folder):
    outside = make_folder("outside").write("r.xml", PASSING)
    (folder.path / "link.xml").symlink_to(outside)
    (folder.path / "out").symlink_to(outside.parent)
    os.mkfifo(folder.path / "pipe.xml")
    os.truncate(folder.write("huge.xml", PASSING), 2**30)

    assert b"is a link" in judged({}, junit="link.xml").output()
    assert b"wrote no report" in judged({}, junit="out/r.xml").output()
    assert b"special file" in judged({}, junit="pipe.xml").output()
    assert b"past 64 MiB" in judged({}, junit="huge.xml").output()


def test_a_glob_names_the_same_files_in_a_tree_as_on_disk():
    paths = ["r.xml", "out/r.xml", "m/out/r.xml", "out/deeper/r.xml", "out/r.txt"]

    assert [path for path in paths if is_report(path, "**/out/*.xml")] == ["out/r.xml", "m/out/r.xml"]
    assert [path for path in paths if is_report(path, "out/**")] == [
        "out/r.xml",
        "out/deeper/r.xml",
        "out/r.txt",
    ]
    assert [path for path in paths if is_report(path, "r.xml")] == ["r.xml"]


def test_long_failures_share_the_citable_output_and_keep_their_ends(judged):
    trace = "frame\n" * 20_000
    cases = (
        f'<testcase name="t{n}"><failure>{trace}assert {n} &lt; 0</failure></testcase>' for n in range(40)
    )

    output = judged({"r.xml": suite(*cases)}, 1, b"\xff\n" * 100_000 + b"the end", junit="r.xml").output()

    assert output.startswith(b"FAILED t0\nframe\n")
    assert b"assert 15 < 0" in output
    assert b" more]\n\n[tests: 40 in all, 0 passed, 40 failed" in output
    assert output.endswith(b"the end")
    assert len(output) < 64 * 1024


@pytest.mark.parametrize("filler", [b"12345,", b"x", "é".encode()])
def test_one_long_line_keeps_its_start_and_its_end(judged, filler):
    output = judged({"r.xml": PASSING}, 1, b"start" + filler * 50_000 + b"E4711\n", junit="r.xml").output()

    assert "\nstart" in output.decode()
    assert output.endswith(b"E4711\n")
    assert 6_000 < len(output) < 13_000


def test_pytest_that_is_ended_between_two_tests_has_not_finished(judged):
    log = b".\n!!!!!! _pytest.outcomes.Exit: enough !!!!!!\n1 passed in 0.01s\n"

    assert (
        b"[the run did not finish: Exit: enough]"
        in judged({"r.xml": PASSING}, 0, log, junit="r.xml").output()
    )
    assert judged({}, 0, log + b"as printed by a test\n" * 5, junit="r.xml").passed


TOOL = {
    "driver": {"rules": [rule("A", "error"), rule("B", "note")]},
    "extensions": [{"name": "pack", "rules": [rule("C", "note"), rule("D", "error")]}],
}
OVERRIDE = {"descriptor": {"index": 1}, "configuration": {"level": "error"}}


@pytest.mark.parametrize(
    ("result", "level"),
    [
        ({}, "warning"),
        ({"ruleId": "A", "level": "note"}, "note"),
        ({"ruleId": "A", "kind": "pass"}, "none"),
        ({"ruleId": "A/sub", "ruleIndex": -1}, "error"),
        ({"ruleId": "other", "ruleIndex": 0}, "error"),
        ({"rule": {"index": 1, "toolComponent": {"index": 0}}}, "error"),
        ({"ruleIndex": 0, "rule": {"id": "C", "toolComponent": {"name": "pack"}}}, "note"),
        ({"ruleId": "D"}, "error"),
        ({"ruleId": "B", "provenance": {"invocationIndex": 0}}, "note"),
        ({"ruleId": "B", "provenance": {"invocationIndex": 1}}, "error"),
        ({"ruleId": "A", "suppressions": []}, "error"),
        ({"ruleId": "A", "suppressions": [{"kind": "inSource"}]}, None),
        ({"ruleId": "A", "suppressions": [{"status": "accepted"}, {"status": "rejected"}]}, "error"),
    ],
)
def test_a_result_has_its_effective_level(result, level):
    results = Results()

    read_sarif(
        sarif(result, tool=TOOL, invocations=[{}, {"ruleConfigurationOverrides": [OVERRIDE]}]).encode(),
        results,
    )

    assert results.counts == ({level: 1} if level else {})


def test_fail_on_is_the_mildest_level_that_fails(judged):
    place = {"artifactLocation": {"uri": "file:///work/a%20b.py"}, "region": {"startLine": 3}}
    result = {
        "ruleId": "W",
        "message": {"id": "m", "arguments": ["x"]},
        "locations": [{"physicalLocation": place}],
    }
    tool = {"driver": {"rules": [{"id": "W", "messageStrings": {"m": {"text": "{0} is unused"}}}]}}

    assert judged({"r": sarif(result, tool=tool).encode("utf-16")}, sarif="r").passed
    strict = judged({}, sarif="r", fail_on="warning")
    assert not strict.passed
    assert strict.output().startswith(b"a b.py:3: warning W: x is unused\n")


@pytest.mark.parametrize(
    ("report", "said"),
    [
        (sarif()[:-2], "not SARIF"),
        ("[]", "not SARIF"),
        (sarif({"level": "fatal"}), "not SARIF"),
        ('{"x": ' + "[" * 100_000, "not SARIF"),
        ('{"version": "1.0.0", "runs": [{"results": []}]}', "version is '1.0.0'"),
        ('{"version": "2.1.0", "runs": []}', "holds no run"),
        (sarif(results=None), "no list of results"),
        (sarif(externalPropertyFileReferences={"results": [{}]}), "external files"),
        (sarif(invocations=[{"executionSuccessful": False}]), "did not succeed"),
        (sarif(invocations=[{"toolConfigurationNotifications": [{"level": "error"}]}]), "reported an error"),
    ],
    ids=lambda value: value[:24],
)
def test_a_faulty_sarif_report_never_passes(judged, report, said):
    judgement = judged({"r": report}, sarif="r")

    assert not judgement.passed
    assert said in judgement.output().decode()
