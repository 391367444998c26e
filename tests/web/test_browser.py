"""The console in a real Chromium."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from blackboard import Agent, Board, Citation, Critique, Finding, Objection, Policy, Rebuttal, replay
from blackboard._bus import caller
from blackboard._web import source
from tests.cli import boards as gate
from tests.support.folder import ROOT
from tests.support.nats_server import NatsServer, program
from tests.support.waiting import SECONDS, until

from . import boards
from .serving import console

# The headless shell takes much less CPU than a whole browser. Debian's binary of that comes before its launcher,
# which needs /etc/chromium.d: `make gate`'s sandbox hides that.
PROGRAMS = (
    "chromium-headless-shell",
    "/usr/lib/chromium/chromium",
    "chromium",
    "chromium-browser",
    "google-chrome",
)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-site-isolation-trials",
    "--process-per-site",
]
HELD_CHECK = """

def held(work):
    import time
    while not (work.folder / "go").exists():
        time.sleep(0.02)
    return dry_run(work)
"""
# The text of each element that reaches past the screen, or past a box that hides or scrolls what overflows it.
CUT_OFF = """() => [...document.querySelectorAll("html, main *:not(.unseen)")]
    .filter((each) => each.getBoundingClientRect().right > innerWidth
        || each.scrollWidth > each.clientWidth + 1 && each.clientWidth)
    .map((each) => each.textContent.slice(0, 80))"""


@pytest.fixture(scope="module")
def tab():
    """One for all the tests: a new window costs Chromium seconds."""
    chromium = next(filter(None, map(shutil.which, PROGRAMS)), None)
    assert chromium, "These tests need Chromium. Run `make programs`."
    expect.set_options(timeout=SECONDS * 1000)
    with sync_playwright() as playwright:
        # As root, Chromium starts only without its sandbox.
        browser = playwright.chromium.launch(
            executable_path=chromium, args=FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        page, problems = browser.new_page(), []
        page.set_default_timeout(SECONDS * 1000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield page, problems


@pytest.fixture
def page(tab):
    page, problems = tab
    problems.clear()
    page.set_viewport_size({"width": 1100, "height": 600})
    yield page
    page.goto("about:blank")
    assert problems == []


@contextmanager
def with_console(folder, url):
    with boards.running(folder, url) as board, console(folder, config=board._config) as board.visitor:
        board.folder = folder
        yield board


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """One board and its console, for all the tests that can share them."""
    server = NatsServer(tmp_path_factory.mktemp("nats")).start()
    try:
        with with_console(tmp_path_factory.mktemp("fleet"), server.url) as board:
            yield board
    finally:
        server.stop()


@pytest.fixture
def shared(request, tmp_path):
    """The fleet, unless a test asks for an embedded board, to which a decision takes another way."""
    if getattr(request, "param", "fleet") == "fleet":
        yield request.getfixturevalue("fleet")
    else:
        with with_console(tmp_path, None) as board:
            yield board


@pytest.fixture
def visit(page, shared):
    return lambda path: page.goto(shared.visitor.link_to(path))


def outcome(board, case):
    return board.wait(board.get(case)).result.outcome


def review(board, goal):
    """A case that waits for a person, as `review-path`."""
    return board.run_sync(goal, candidate={"a.toml": goal}).case


def arrives(page, heading):
    expect(page.locator("h1")).to_have_text(heading)
    page.wait_for_load_state()  # and so its scripts have run


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


@pytest.mark.parametrize("shared", ["embedded", "fleet"], indirect=True)
def test_a_click_decides_the_case_that_was_read_and_only_once(page, shared, visit):
    earlier, read = boards.escalate(shared, "Earlier"), boards.escalate(shared, "Read")
    visit("/escalations?reason=label")
    page.get_by_label("Your reason").fill("A long thought")
    page.locator("#waiting").get_by_text("Read").click()
    arrives(page, "Read")
    page.get_by_label("Your reason").fill("I read it.\nTwice.")
    box = button(page, "Approve").bounding_box()

    later = boards.escalate(shared, "Later")
    shared.wait(shared.decide(boards.escalate(shared, "Brief"), approve=False, reason="No."))
    expect(page.locator("#waiting span")).to_have_text(["Earlier", "Read", "Later"])
    assert button(page, "Approve").bounding_box() == box
    page.mouse.dblclick(box["x"] + 5, box["y"] + 5)

    expect(page.locator("#decided")).to_have_text("Approved: Read")
    arrives(page, "Later")
    # The second click of a slower pair finds the next case, and even a reason for it.
    page.get_by_label("Your reason").fill("Not sure yet")
    button(page, "Approve").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.locator("#waiting").get_by_text("Earlier").click()
    expect(page.get_by_label("Your reason")).to_have_value("A long thought")
    assert [outcome(shared, each) for each in (earlier, read, later)] == [
        "escalated",
        "approved",
        "escalated",
    ]

    # The first in the list is decided by someone else, and the next does not take its place.
    visit("/escalations?reason=label")
    shared.wait(shared.decide(earlier, approve=False, reason="No."))
    expect(page.get_by_text("This case has moved on")).to_be_visible()
    expect(page.locator("h1")).to_have_text("Earlier")
    expect(button(page, "Approve")).to_be_disabled()
    expect(page.get_by_label("Your reason")).to_have_value("A long thought")
    shared.wait(shared.cancel(later))


def test_a_click_never_answers_a_verdict_that_came_after_the_one_that_was_read(page, shared, visit):
    case = review(shared, "First")
    visit(f"/cases/{case}")
    page.get_by_label("Your reason").fill("Fine.")
    form = shared.visitor.form(case)

    shared.wait(shared.send_back(case, reason="Again."))
    shared.run_sync(case=case, candidate={"b.toml": ""})

    expect(page.locator("#round-2 > header .pill")).to_have_text("escalated")
    expect(page.locator(".question h2")).to_have_text("Is the change to a.toml right?")
    expect(button(page, "Approve")).to_be_disabled()
    for answer in ("approve", "revise", "cancel"):
        shared.visitor.post(f"/cases/{case}/decision", form | {"answer": answer}, 409)
    page.get_by_role("link", name="See how it stands").click()
    expect(page.locator(".question h2")).to_have_text("Is the change to b.toml right?")
    form = shared.visitor.form(case, reason="Fine.")
    button(page, "Approve").click()
    expect(page.locator("#standing .words")).to_have_text("Fine.")
    # Sent again, it is confirmed again. Another answer, or another reason, is not.
    shared.visitor.post(f"/cases/{case}/decision", form)
    for other in ({"answer": "decline"}, {"reason": "Mine."}):
        shared.visitor.post(f"/cases/{case}/decision", form | other, 409)


def test_a_backlog_is_cleared_from_the_keyboard(page, shared, visit):
    (shared.folder / "down").touch()
    down = shared.run_sync("Down", candidate={"a": ""}).case
    (shared.folder / "down").unlink()
    cases = [review(shared, goal) for goal in ("One", "Two", "Three", "Four")]

    def press(key, then):
        page.keyboard.press(key)
        arrives(page, then)

    def answer(key, reason, then):
        page.keyboard.type(key + reason)
        press("Control+Enter", then)

    visit("/escalations")
    press(page.locator("#reasons a", has_text="review-path").get_attribute("data-key"), "One")
    press("j", "Two")
    answer("d", "Not a good idea.", "Three")
    answer("s", "Add a comment.", "Four")
    expect(page.locator("#decided")).to_contain_text("Sent back: Three")
    answer("x", "Done elsewhere.", "One")
    answer("a", "Agreed.", "Nothing waits for a person for this reason")
    press(page.locator("#reasons a", has_text="unavailable").get_attribute("data-key"), "Down")
    expect(page.locator(".question h2")).to_have_text("Should the agents be asked again?")
    answer("t", "", re.compile("Nothing waits"))

    results = [shared.run_sync(case=each) for each in (*cases, down)]
    assert [result.reason for result in results] == [
        "decision",
        "decision",
        "sent-back",
        "cancelled",
        "checks-passed",
    ]
    assert [result.outcome for result in results[:2]] == ["approved", "declined"]
    assert results[2].feedback == "Sent back by operator: Add a comment."
    visit(f"/cases/{cases[2]}")
    expect(page.get_by_label("Your reason")).to_have_value("")
    answer("x", "Given up.", "Three")
    expect(page.locator("#standing")).to_contain_text("submitter cancelled it.")


def test_a_brief_starts_with_its_question_and_has_what_there_is_to_judge(page, shared, visit):
    def brief(result, question):
        visit(f"/escalations?case={result.case}")
        expect(page.locator(".question h2")).to_have_text(question)
        return page.locator("#handoff")

    ticket = shared.run_sync("Answer", inputs={"ticket.txt": "I can see another customer's orders."})
    shown = brief(ticket, "Is this candidate right for a case that is labelled priority=sev1?")
    expect(shown.get_by_text("I can see another customer's orders.")).to_be_visible()

    shown = brief(shared.run_sync("Compare", candidate={"a": ""}), "Is the new behaviour meant?")
    expect(shown.locator(".finding").last).to_have_text("[broken: test_floor]")
    lost = "DATA LOST: lockers was dropped and made again, without 2 of its 3 rows"
    shown = brief(shared.run_sync("Migrate", candidate={"a": ""}), f"Is this acceptable: {lost}?")
    expect(shown.locator(".finding")).to_contain_text(lost)

    first = shared.run_sync("Insist", candidate={"a": ""})
    [objection] = first.objections
    rebuttal = Rebuttal(
        objection.id, "Restated.", [Citation(objection.cites[0].evidence, "41 million (restated)")]
    )
    question = f"Who is right: {objection.critic}, who objects, or submitter, who rebuts?"
    shown = brief(shared.run_sync(case=first.case, rebuts=[rebuttal]), question)
    expect(shown.locator(".objection .words")).to_contain_text(["It was 44.", "Restated."])
    shown.locator(".is-holds .cites a").click()
    expect(page.locator("mark:target")).to_have_text("41 million (restated)")
    expect(page.locator("#round-2 .rebutted .words")).to_have_text("It was 44.")

    visit(f"/cases/{shared.run_sync('Revenue?').case}")
    expect(page.locator(".request")).to_contain_text("writer asks the tool docs")
    expect(page.locator(".stages li")).to_have_text(["pass build skipped sql", f"pass {boards.LONG_NAME}"])
    page.locator(".is-holds .cites a").click()
    expect(page.locator("mark:target")).to_have_text("41 million euros")


def test_a_change_lists_its_files_and_each_is_saved_under_its_own_name(page, shared, visit, tmp_path):
    lines = [f"    call({number % 150})\n" for number in range(14_000)]
    longer = "".join(line * (2 if number % 140 == 70 else 1) for number, line in enumerate(lines))
    inputs = {"large.py": "".join(lines), "old.txt": "one\ntwo\nthree\n"}
    candidate = {
        "a.txt": "same",
        "b.txt": "same",
        "large.py": longer,
        "old.txt": None,
        "new.txt": "one\ntwo\nthree\n4\n",
    }
    result = shared.run_sync("Edit", inputs=inputs, candidate=candidate)
    visit(f"/cases/{result.case}/claims/{result.claim}")

    listed = ["a.txt new +1", "b.txt new +1", "large.py +100", "old.txt → new.txt renamed +1"]
    expect(page.locator(".listing li")).to_have_text([f"{each} \N{MINUS SIGN}0" for each in listed])
    with page.expect_download() as second:
        page.locator("#file-1").get_by_role("link", name="Download").click()
    assert second.value.suggested_filename == "b.txt"
    with page.expect_download() as patch:
        page.get_by_role("link", name="Download as a patch").click()
    assert "rename from old.txt\nrename to new.txt\n" in patch.value.path().read_text()

    shared.wait(shared.export(tmp_path))
    assert replay(tmp_path).outcomes["verified"]
    next(path for path in (tmp_path / "blobs").iterdir() if path.read_bytes() == b"same").unlink()
    with console(tmp_path, export=True) as visitor:
        page.goto(visitor.link)
        expect(page.locator("#absent")).to_contain_text("This export lacks the content of 1 file.")
        visitor.get(f"/cases/{result.case}/claims/{result.claim}/patch", 404)


def test_a_word_of_a_japanese_goal_is_found_and_back_restores_the_filter(page, shared, visit):
    for goal in ("データベースの移行を確認する", "修复登录页面的错误"):
        shared.run_sync(goal, candidate={"a": ""})
    visit("/?q=登录")
    expect(page.locator(".goal a")).to_have_text(["修复登录页面的错误"])

    page.get_by_label("Outcome").select_option("verified")
    page.get_by_label("Goal or ID").fill("移行")
    page.keyboard.press("Enter")
    expect(page.locator(".goal a")).to_have_text(["データベースの移行を確認する"])
    page.go_back()

    expect(page.locator(".goal a")).to_have_text(["修复登录页面的错误"])
    assert [page.get_by_label(name).input_value() for name in ("Goal or ID", "Outcome")] == ["登录", ""]


def test_an_erased_case_leaves_every_page(page, shared, visit):
    case = shared.run_sync("Secret", labels={**boards.URGENT, "customer": "secret"}, candidate={"a": ""}).case
    waiting, declined = review(shared, "Still waiting"), review(shared, "Declined by another")
    assert "secret" in shared.visitor.get("/stats").words
    for each in (waiting, declined, case):
        visit(f"/cases/{each}")
        page.get_by_label("Your reason").fill("Never sent.")

    shared.wait(shared.decide(declined, approve=False, reason="No."))
    shared.wait(shared.erase(case, reason="Asked to."))

    expect(page.locator("h1")).to_have_text("The case was erased")
    drafts = "cases => cases.map((each) => localStorage.getItem(`reason ${each}`))"
    until(lambda: page.evaluate(drafts, [waiting, declined, case]) == ["Never sent.", None, None])
    shared.wait(shared.decide(waiting, approve=False, reason="No."))
    expect(page.locator("main [role=alert]")).to_have_text(
        re.compile("erased by 'operator' on .*: Asked to.")
    )
    assert "erased Who erased it, and why" in shared.visitor.get("/?outcome=erased").words
    for path in ("/", "/stats", "/escalations", "/status"):
        assert "secret" not in shared.visitor.get(path).words.lower()


def test_long_names_can_be_read_on_a_phone(page, shared, visit):
    case = shared.run_sync("Compare", candidate={"a": ""}).case
    page.set_viewport_size({"width": 360, "height": 700})

    for path in ("/stats", "/status", f"/cases/{case}", f"/escalations?case={case}"):
        visit(path)
        expect(page.locator("main")).to_contain_text(boards.LONG_NAME)
        assert page.evaluate(CUT_OFF) == [], path


def test_a_console_follows_up_through_a_crash_and_a_restart_and_tells_of_a_deleted_folder(
    page, folder, monkeypatch
):
    monkeypatch.setattr(source, "WAIT_SECONDS", 1)
    gate.set_up(folder)
    folder.env["PATH"] = str(Path(program()).parent)

    with console(folder.path) as visitor:
        page.goto(visitor.link_to("/status"))
        up = folder.start("up")
        server = page.locator("main").get_by_text("nats://")
        expect(server).to_be_visible()
        up.kill()
        expect(page.locator("#outage")).to_contain_text("The board does not answer.")
        expect(page.locator("#link")).to_have_text("Out of reach")

        up = folder.start("up").says("The board is up")
        expect(server).to_have_text((folder.path / ".blackboard/up.url").read_text())
        expect(page.locator("#outage")).to_be_hidden()
        up.stop()
        expect(page.get_by_text("Embedded: it runs inside")).to_be_visible()
        expect(page.locator("#link")).to_have_text("Live")

        shutil.rmtree(folder.path / ".blackboard")
        expect(page.locator("#outage")).to_contain_text("is gone. Restore it")
        assert not (folder.path / ".blackboard").exists()


def test_a_console_that_starts_before_its_fleet_waits_for_it(page, folder, nats, monkeypatch):
    monkeypatch.setattr(caller, "FIRST_CONTACT_SECONDS", 0)
    gate.set_up(folder, config=gate.GATE.replace("[board]", f'[board]\nurl = "{nats.url}"'))

    with console(folder.path) as visitor:
        page.goto(visitor.link)
        expect(page.locator("main")).to_contain_text("No referee serves the board")
        folder.start("serve")
        expect(page.get_by_text("No cases yet")).to_be_visible()

        case = boards.call(Board.open(folder.path).submit("Say good", candidate={"a.txt": "good"}))
        assert "check is awaited, with no worker connected" in visitor.get("/status").words
        page.goto(visitor.link_to(f"/cases/{case}"))
        expect(page.locator("#abandoned")).to_have_text(
            "Nobody is working on this case. Start a worker with blackboard agent check."
        )
        folder.start("agent", "check")
        expect(page.locator("#standing h2")).to_have_text("Verified")
        assert re.search(r"check verifier test tier 1 \d \d", visitor.get("/status").words)

        shutil.rmtree(folder.path)
        expect(page.locator("#outage")).to_contain_text("is gone. Restore it")


def test_a_case_that_another_process_runs_is_followed_live(page, folder):
    shutil.copytree(ROOT / "examples/unique_emails", folder.path, dirs_exist_ok=True)
    folder.append("team.py", HELD_CHECK)
    folder.write(
        "blackboard.toml", (folder.path / "blackboard.toml").read_text().replace(":dry_run", ":held")
    )
    ui = folder.start("ui", "--http", "0")
    page.goto(until(lambda: ui.stdout).split()[-1])
    expect(page.get_by_text("No cases yet")).to_be_visible()
    assert "token" not in page.url
    search = page.get_by_label("Goal or ID")
    search.fill("half a wo")

    run = folder.start("run", "Make addresses unique")
    case = page.get_by_role("link", name="Make addresses unique")
    expect(case).to_be_visible()
    expect(search).to_be_focused()
    expect(search).to_have_value("half a wo")
    case.click()
    expect(page.locator("#standing")).to_contain_text("Waiting for dry-run.")
    expect(page.locator("#abandoned")).to_have_count(0)
    run.kill()
    expect(page.locator("#abandoned")).to_contain_text("Nobody is working on this case.")
    run = folder.start(*page.locator("#abandoned code").text_content().split()[1:])
    expect(page.locator("#abandoned")).to_have_count(0)
    diff = page.locator("#round-1 summary")
    diff.press("Enter")
    folder.write("go", "")

    expect(page.locator("#standing h2")).to_have_text("Verified")
    expect(page.locator(".round > header .pill")).to_have_text(["revise", "revise", "verified"])
    expect(page.locator("#round-2 mark")).to_have_text("100 rows before, 97 after")
    expect(page.locator("#round-3 .ruling")).to_have_text("It does not block: it cites no evidence.")
    expect(diff).to_be_focused()
    expect(page.locator("#round-1 .diff")).to_be_hidden()
    followed = page.locator("main").text_content().split()
    page.reload()
    assert "".join(page.locator("main").text_content().split()) == "".join(followed)
    assert (run.wait(), ui.stop()) == (0, 0)
    expect(page.locator("#link")).to_have_text("Disconnected")


def test_an_objection_leads_to_its_quote_deep_in_a_long_output(page, tmp_path):
    lines = [f"table {number}: no rows lost" for number in range(2000)]
    lines[1200] = "users:   100 rows before,\n\t97 after"

    def review(work):
        rows = work.evidence["rows"].id
        return Critique(
            [
                Objection("It deletes accounts.", True, [Citation(rows, "100 rows before, 97 after")]),
                Objection("It deletes orders.", True, [Citation(rows, "orders: 5 rows lost")]),
            ]
        )

    rows = Agent("rows", lambda work: Finding("pass", "\n".join(lines)), role="verifier", tier="data")
    policy = Policy(require=["rows"], critics=["reviewer"])
    board = Board([rows, Agent("reviewer", review, role="critic")], policy, path=tmp_path)
    case = board.run_sync("Migrate", candidate={"up.sql": ""}).case

    with console(tmp_path) as visitor:
        page.goto(visitor.link_to(f"/cases/{case[:8]}"))
        upheld, fallen = page.locator(".objection").all()
        expect(page.locator("mark")).not_to_be_in_viewport()
        upheld.get_by_role("link").press("Enter")

        quote = page.locator("mark:target")
        expect(quote).to_be_in_viewport()
        expect(quote).to_be_focused()
        assert page.locator("mark").all_text_contents() == ["100 rows before,\n\t97 after"]
        expect(fallen).to_contain_text("It does not block: its quote is not in the evidence.")
        page.locator(".left-out").first.click()
        expect(page.locator(".output")).to_contain_text("table 600: no rows lost")


def test_hostile_text_stays_text_and_every_page_fits_a_phone(page, tmp_path):
    result = boards.hostile(tmp_path)
    case, evidence = f"/cases/{result.case}", next(e.id for e in result.evidence if e.verifier == "check")
    paths = [
        "/",
        "/escalations",
        "/stats",
        f"{case}/claims/{result.claim}",
        f"{case}/evidence/{evidence}",
        case,
    ]
    page.set_viewport_size({"width": 360, "height": 700})

    with console(tmp_path) as visitor:
        page.goto(visitor.link)
        for path in paths:
            page.goto(visitor.origin + path)
            assert boards.SHOWN.lower() in page.locator("main").text_content().lower(), path
            assert not {"\x1b", "\u202e"} & set(page.content()), path
            assert page.locator("main img, [onerror]").count() == 0, path
            assert page.evaluate("() => document.documentElement.scrollWidth") == 360, path
        # The statement, lesson, request, objection, suggestion and strength; then its model's name and the quote.
        assert page.locator("#round-2 .words").all_text_contents() == [boards.SHOWN] * 6
        assert set(page.locator(".model bdi").all_text_contents()) == {boards.SHOWN}
        assert page.locator("#round-2 mark").text_content() == boards.SHOWN.replace("\\x1b[31m", "")
        # The brief, too, shows a request beside its answer.
        assert page.locator("#handoff .request .words").text_content() == boards.SHOWN
        page.get_by_label("Your reason").fill(boards.HOSTILE)
        page.get_by_role("button", name="Decline").click()
        expect(page.locator("#standing .banner .words")).to_have_text(boards.SHOWN)


def test_on_a_phone_a_link_outlasts_signing_in_and_the_lesser_pages_fit(page, tmp_path):
    board, long = boards.gate(tmp_path), "x" * 200
    case = board.run_sync("Rotate", labels=boards.URGENT, inputs={long: long}, candidate={"a": ""}).case
    page.set_viewport_size({"width": 360, "height": 700})

    def shows(heading):
        expect(page.locator("h1")).to_have_text(heading)
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360, heading

    with console(tmp_path) as visitor:
        link = f"{visitor.origin}/?outcome=escalated&label=priority%3Dsev1"
        page.goto(link)
        for token in ("wrong", visitor.link.partition("=")[2]):
            shows("This console needs its token")
            page.get_by_label("Token").fill(token)
            with page.expect_navigation():
                page.get_by_role("button", name="Sign in").click()
        assert page.url == link

        page.goto(f"{visitor.origin}/cases/{case}/inputs")
        shows("Inputs")
        page.goto(f"{visitor.origin}/cases/{case}")
        page.get_by_label("Your reason").fill(long)
        page.evaluate(
            "() => { window.fetch = () => new Promise(() => {}); }"
        )  # so the page does not hear of it
        boards.call(board.decide(case, approve=False, reason="No."))
        page.get_by_role("button", name="Approve").click()
        shows("The decision was refused")
        expect(page.locator("main [role=alert]")).to_have_text(f"Case {case[:12]} has ended as declined.")
        expect(page.locator(".words")).to_have_text(long)
