"""What `command` keeps between checks: what `setup` installs, caches, and a large base."""

import asyncio
import os
import shutil
import socket

import pytest

from blackboard_agents._command import store
from blackboard_agents._command.dependencies import SetupError
from blackboard_agents._command.sandbox import find_bubblewrap
from tests.agents.commands import both_ways, bubblewrap, check, python, shell  # noqa: F401

INSTALL = "mkdir node_modules dist; cat package.json code >node_modules/dep; date +%N >node_modules/when"


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/blackboard"


@pytest.fixture(params=["copy", "overlay"])
async def layering(request, monkeypatch, bubblewrap):  # noqa: F811
    if request.param == "copy":
        monkeypatch.setattr("blackboard_agents._command.sandbox._OVERLAY_SINCE", (99, 0))
        monkeypatch.setattr("blackboard_agents._command.sandbox._working", {})
    elif not (await find_bubblewrap()).overlays:
        pytest.skip("overlays need bubblewrap 0.11 or newer")


@both_ways
async def test_setup_runs_once_for_each_lock_file_and_only_its_packages_are_kept(sandbox):
    async def gate(files):
        script = (
            "cat node_modules/when node_modules/dep; ls -d dist 2>/dev/null; echo spoilt >node_modules/dep"
        )
        inputs = {"package.json": "1", "code": "old"}
        finding = await shell(
            script, inputs=inputs, files=files, setup=["sh", "-c", INSTALL], sandbox=sandbox
        )
        return finding.output.split()

    first, second = await asyncio.gather(gate({"code": "new"}), gate({"node_modules/dep": "forged"}))
    upgraded = await gate({"package.json": "2"})

    assert first == second == [first[0], b"1old"]
    assert upgraded[1:] == [b"2old"]


async def test_only_setup_has_the_network_and_its_home_is_kept(layering):
    code = """
        import os, socket, sys
        with open(os.path.expanduser("~/log"), "a") as log:
            print(socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))) == 0, file=log)
        print(open(log.name).read(), end="")
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        program = python(code, listener.getsockname()[1])
        findings = [await check(program, setup=program) for _ in range(2)]

    assert [finding.output for finding in findings] == [b"True\nFalse\n"] * 2


@both_ways
async def test_a_virtualenv_that_setup_makes_imports_each_candidate(sandbox):
    script = (
        'python3 -m venv --without-pip .venv && cd .venv/lib/*/site-packages && echo "$OLDPWD/src" >shop.pth'
    )
    settings = {
        "setup": ["sh", "-c", script],
        "sandbox": sandbox,
        "cwd": "api",
        "inputs": {"api/src/shop.py": ""},
    }

    for word in ("one", "two"):
        files = {"api/src/shop.py": f"print({word!r})"}
        assert (
            await check([".venv/bin/python", "-c", "import shop"], files=files, **settings)
        ).output.split() == [word.encode()]


async def test_a_candidate_cannot_replace_a_checker_that_setup_installs():
    script = (
        "python3 -m venv --without-pip .venv && cd .venv/lib/*/site-packages && echo 'exit(1)' >linter.py"
    )

    finding = await check(
        [".venv/bin/python", "-m", "linter"], setup=["sh", "-c", script], files={"linter.py": ""}
    )

    assert finding.outcome == "fail"
    assert b"adds linter.py, which would take the place of linter" in finding.output


async def test_lock_files_says_which_changes_run_setup_again():
    settings = {"setup": ["sh", "-c", "cat pins package.json >~/seen"], "lock_files": ["pins"]}
    inputs = {"pins": "a", "package.json": "1"}

    other = await shell("cat ~/seen", inputs=inputs, files={"package.json": "2"}, **settings)
    locked = await shell("cat ~/seen", inputs=inputs, files={"pins": "b"}, **settings)

    assert (other.output, locked.output) == (b"a1", b"b1")


async def test_setup_that_fails_is_the_candidates_fault_only_if_it_changed_a_lock_file():
    setup = ["sh", "-c", "grep good package.json || { echo no such version; exit 7; }"]

    finding = await shell("true", inputs={"package.json": "good"}, files={"package.json": "bad"}, setup=setup)

    assert (finding.outcome, finding.output) == (
        "fail",
        b"no such version\n\n[setup ended with exit status 7]",
    )
    with pytest.raises(SetupError, match=r"base's lock files.*\nno such version"):
        await shell("true", inputs={"package.json": "bad"}, files={"code": ""}, setup=setup)


async def test_setup_may_not_install_a_copy_of_the_project():
    script = """mkdir -p v/lib/python3/site-packages/shop-1.dist-info; touch v/pyvenv.cfg
        echo '{"dir_info": {}, "url": "file://'$PWD'"}' >v/lib/python3/site-packages/shop-1.dist-info/direct_url.json"""

    with pytest.raises(SetupError, match="a copy of shop-1"):
        await shell("true", setup=["sh", "-c", script])


@both_ways
async def test_a_cache_lasts_and_the_candidate_cannot_bring_its_own(sandbox):
    script = "echo run >>target/log; cat target/log"
    settings = {
        "cache": ["target"],
        "cwd": "web",
        "sandbox": sandbox,
        "files": {"web/target/log": "forged\n"},
    }

    assert [(await shell(script, **settings)).output for _ in range(2)] == [b"run\n", b"run\nrun\n"]


async def test_a_cache_in_home_lasts_too():
    script = "echo run >>~/.cache/tool/log; mkdir ~/.cache/other; cat ~/.cache/tool/log"

    assert [(await shell(script, cache=["~/.cache/tool"])).output for _ in range(2)] == [
        b"run\n",
        b"run\nrun\n",
    ]


async def test_reports_are_found_from_cwd():
    script = """cat here; echo '<testsuite><testcase name="a"/></testsuite>' >r.xml"""

    finding = await shell(script, inputs={"web/here": "in web"}, cwd="web", junit="r.xml")

    assert (finding.outcome, finding.attachments["output.log"]) == ("pass", b"in web")


async def test_a_large_base_is_kept_and_each_run_still_sees_exactly_its_own_tree(
    layering, cache, monkeypatch
):
    monkeypatch.setattr("blackboard_agents._command.mirror.FILES_MIN", 1)
    script = "find . -mindepth 1 -type d | sort; grep -r . | sort; echo spoilt >same; mkdir made; rm -r keep"

    async def seen(inputs, files):
        finding = await shell(script, inputs={"same": "s", "keep/k": "k", **inputs}, files=files)
        assert finding.outcome == "pass", finding.output
        return [
            each for each in finding.output.decode().split() if each not in ("./keep", "keep/k:k", "same:s")
        ], finding.output.count(b"\n")

    base = {"a": "1", "gone/deep/b": "2", "swap": "3"}
    files = {"a": "new", "gone/deep/b": None, "swap": None, "swap/c": "4"}
    assert await seen(base, files) == (["./swap", "a:new", "swap/c:4"], 6)
    assert await seen(base, {}) == (["./gone", "./gone/deep", "a:1", "gone/deep/b:2", "swap:3"], 8)
    [kept] = cache.glob("trees/*/files")
    untouched = (kept / "a").stat().st_ino, (kept / "a").stat().st_ctime_ns
    (kept / "same").write_text("x")
    shutil.rmtree(kept / "keep")
    (kept / "stray").write_text("x")

    assert await seen({"a": "1", "gone": "5"}, {}) == (["a:1", "gone:5"], 5)
    [kept] = cache.glob("trees/*/files")
    assert ((kept / "a").stat().st_ino, (kept / "a").stat().st_ctime_ns) == untouched


async def test_what_is_written_to_an_overlay_counts_as_disk(layering, monkeypatch):
    monkeypatch.setattr("blackboard_agents._command.mirror.FILES_MIN", 1)

    finding = await shell("head -c 20000000 /dev/zero >big", inputs={"a": ""}, limits={"disk_mib": 8})

    assert finding.output == b"[passed its limit of 8 MiB of disk]"


def test_the_least_recently_used_entries_go_unless_they_are_held(cache, monkeypatch):
    monkeypatch.setitem(store.ENTRIES_MAX, "caches", 2)
    with store.ExitStack() as long:
        os.utime(store.try_hold("caches", "held", long), (0, 0))
        for number in (1, 2, 3):
            with store.ExitStack() as brief:
                os.utime(store.try_hold("caches", str(number), brief), (number, number))

        assert store.try_hold("caches", "held", long) is None
    assert sorted(path.name for path in (cache / "caches").iterdir()) == ["2", "3", "held"]


async def test_a_worker_with_no_writable_home_still_works(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/cache")

    assert (await shell("touch target/a", cache=["target"])).outcome == "pass"
